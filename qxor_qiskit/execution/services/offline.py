"""IQM's Garnet and IonQ's Forte as Amazon Braket listed them, without any provider's package.

The figures are from github.com/amazon-braket/amazon-braket-examples, in the folder
test/integ_tests/default_data: iqm_garnet_device_capabilities.json at commit a2024fd, and
ionq_forte_enterprise_device_capabilities.json at commit 8516d44.
"""

import numpy as np
from qiskit.circuit import Measure, Parameter
from qiskit.circuit.library import CZGate, RGate
from qiskit.providers import QubitProperties
from qiskit.transpiler import InstructionProperties, Target

from qxor_qiskit.execution.cost import Prices
from qxor_qiskit.execution.device import Device, Terms
from qxor_qiskit.execution.services.braket import TASK_PRICE
from qxor_qiskit.execution.services.ions import TrapFigures, with_figures
from qxor_qiskit.execution.simulators.device_noise import StatedNoise
from qxor_qiskit.execution.simulators.rehearsal import Rehearsal

# For QB1 to QB20. In percent: the error of a rotation, of reading a 0 and of reading a 1.
# Then T1 and T2 in microseconds. T2 is that with an echo, as IBM states it too.
_GARNET_QUBITS = """
    0.069 1.07 1.32 36.5 15.8   0.068 0.84 1.41 29.0 12.8   0.083 0.94 3.74 22.8 15.7
    0.567 0.61 6.74 25.5  1.7   0.086 1.62 3.65 52.9 18.1   0.118 1.38 2.55 30.6 13.6
    0.223 1.40 2.33 40.9 17.4   0.064 0.67 1.29 18.5 16.5   0.059 1.44 2.20 46.0 20.4
    0.512 1.28 2.55 41.6 18.0   0.053 0.99 2.02 39.1 21.7   0.373 8.03 7.39 24.4 20.7
    0.105 2.17 4.47 47.7 20.3   0.056 1.48 2.04 45.5 21.4   0.049 0.76 2.62 30.0 24.4
    0.325 1.00 1.25 33.7  8.5   0.059 1.37 1.34 45.0 21.0   0.052 1.65 3.50 31.9 21.5
    0.038 2.61 1.23 46.4 24.2   0.037 1.86 1.81 48.8 35.3
"""
# Two qubits, numbered from 1, and the error of their CZ in percent.
_GARNET_COUPLERS = """
     1  2 0.403    1  4 0.434    2  5 0.405    3  4 1.988    3  8 0.780    4  5 0.276
     4  9 1.997    5  6 0.512    5 10 0.512    6  7 0.420    6 11 0.499    7 12 0.813
     8  9 0.708    8 13 0.406    9 10 0.399    9 14 0.336   10 11 1.229   10 15 0.374
    11 12 1.771   11 16 0.374   12 17 1.428   13 14 0.535   14 15 0.307   14 18 0.363
    15 16 1.074   15 19 0.343   16 17 0.332   16 20 0.218   18 19 0.319   19 20 0.231
"""


def garnet() -> Rehearsal:
    """Braket states no durations. Those of the gates are IQMFakeGarnet's, in iqm-client 36.0.0."""
    qubits = np.array(_GARNET_QUBITS.split(), float).reshape(-1, 5) * [0.01, 0.01, 0.01, 1e-6, 1e-6]
    lifetimes = [QubitProperties(t1=t1, t2=t2) for t1, t2 in qubits[:, 3:]]
    rotations, readouts, couplers, confusions = {}, {}, {}, {}
    for qubit, (error, up, down) in enumerate(qubits[:, :3].tolist()):
        rotations[qubit,] = InstructionProperties(20e-9, error)
        readouts[qubit,] = InstructionProperties(0.0, (up + down) / 2)
        confusions[qubit] = np.array([[1 - up, down], [up, 1 - down]])
    for a, b, percent in np.array(_GARNET_COUPLERS.split(), float).reshape(-1, 3).tolist():
        pair = int(a) - 1, int(b) - 1
        couplers[pair] = couplers[pair[::-1]] = InstructionProperties(40e-9, percent / 100)
    target = Target(num_qubits=len(qubits), qubit_properties=lifetimes)
    target.add_instruction(RGate(Parameter("theta"), Parameter("phi")), rotations)
    target.add_instruction(CZGate(), couplers)
    target.add_instruction(Measure(), readouts)
    prices = Prices(per_job=TASK_PRICE, per_shot=0.00145)
    terms = Terms(max_shots=20_000, max_circuits=100, max_executions=200_000, prices=prices)
    source = (
        "Amazon Braket's listing of IQM Garnet, 2026-05-05. Assumed: the gate times of "
        "iqm-client 36.0.0's fake Garnet, and no time for readout"
    )
    noise = StatedNoise(target)
    noise.confusions = confusions
    return Rehearsal(
        Device(name="fake_garnet", target=target, terms=terms, source=source, is_hardware=True),
        noise,
    )


def forte() -> Rehearsal:
    """IonQ's GPI2 and GPI are SX and X between turns about z, which cost nothing."""
    target = Target.from_configuration(["rz", "sx", "x", "rzz", "measure"], 36)
    prices = Prices(per_job=TASK_PRICE, per_shot=0.08)
    terms = Terms(min_shots=100, max_shots=5000, max_circuits=1, prices=prices)
    figures = TrapFigures(
        "Amazon Braket's listing of IonQ Forte Enterprise 1, 2026-05-03",
        rotations=[0.9999] * target.num_qubits,
        entangler=0.9925,
        readout=0.9955,
        rotation_seconds=63e-6,
        entangler_seconds=650e-6,
        readout_seconds=250e-6,
        t1=188.0,
        t2=0.95,
    )
    device = with_figures(
        Device(name="fake_forte", target=target, terms=terms, is_hardware=True), figures
    )
    return Rehearsal(device, StatedNoise(device.target))


DEVICES = {"garnet": garnet, "forte": forte}
