"""What Qiskit's transpiler is told about a device."""

from typing import cast

import numpy as np
from qiskit.circuit import Delay, Gate, Instruction, Measure, Parameter, QuantumCircuit
from qiskit.circuit.library import CXGate, IGate, RGate, RXGate, RYGate, RZGate, RZZGate
from qiskit.providers import QubitProperties
from qiskit.quantum_info import Operator
from qiskit.transpiler import InstructionProperties, Target

from qxor_common.expressions import evaluate
from qxor_nmr.device import NMRDevice
from qxor_nmr.gates import DesignedPulse, Detect, IsingGate, Play, TrimmedRGate, TrimmedRZZGate
from qxor_nmr.physics.spins import spin_system
from qxor_nmr.physics.unitaries import propagators
from qxor_nmr.pulse.sequencer import read_circuit, schedule_circuit


class NMRTarget(Target):
    """A `Target` that carries its device's beliefs to the pulse compiler."""

    device: NMRDevice

    @property
    def operations(self) -> list[Instruction]:
        """All but `r`, which `operation_names` still lists.

        Randomised benchmarking writes its Cliffords in these, and cannot analyse an `r`.
        """
        return [one for one in super().operations if not isinstance(one, RGate)]

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "device": self.device}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self.device = cast(NMRDevice, state["device"])


def build_target(device: NMRDevice) -> NMRTarget:
    """The native gates, with the duration and error of each at a quarter turn.

    Errors count J during pulses, relaxation and the spreads, but no miscalibration, which the
    controller does not know of.
    """
    target = NMRTarget(
        description=f"NMR device {device.name}",
        num_qubits=device.n_spins,
        qubit_properties=[
            QubitProperties(t1=spin.t1_s, t2=spin.t2_s, frequency=spin.larmor_hz)
            for spin in device.spins
        ],
    )
    target.device = device.nominal()
    a, b, c, d = map(Parameter, "abcd")
    singles = [(spin,) for spin in range(device.n_spins)]

    pulses = {spins: _properties(RXGate(np.pi / 2), spins, device) for spins in singles}
    for gate in (RXGate(a), RYGate(a), RGate(a, b), TrimmedRGate(a, b, c, d)):
        target.add_instruction(gate, pulses)
    target.add_instruction(DesignedPulse, name="designed")
    free = {spins: InstructionProperties(duration=0.0, error=0.0) for spins in singles}
    for instruction in (RZGate(a), IGate(), Detect(a)):
        target.add_instruction(instruction, free)
    for instruction in (Delay(a), Play(a, b, c, d)):
        target.add_instruction(instruction, dict.fromkeys(singles))
    target.add_instruction(
        Measure(),
        {
            (index,): InstructionProperties(duration=device.dead_time_s, error=spin.readout_error)
            for index, spin in enumerate(device.spins)
        },
    )
    if not device.couplings:
        return target

    cx, rzz = {}, {}
    for coupling in device.couplings:
        for pair in (coupling.spins, coupling.spins[::-1]):
            cx[pair] = _properties(CXGate(), pair, device)
            rzz[pair] = _properties(RZZGate(np.copysign(np.pi / 2, coupling.j_hz)), pair, device)
    target.add_instruction(CXGate(), cx)
    target.add_instruction(RZZGate(a), rzz)
    target.add_instruction(TrimmedRZZGate(a, b, c, d), rzz)
    if len(device.couplings) == 1:
        ising = IsingGate(1, 1, 1, 1)
        ising.params = [a, b, c, d]
        target.add_instruction(ising, rzz)
    return target


def _properties(gate: Gate, spins: tuple[int, ...], device: NMRDevice) -> InstructionProperties:
    """The gate's duration, and its average infidelity with the noise taken to leading order."""
    circuit = QuantumCircuit(device.n_spins)
    circuit.append(gate, spins)
    shape, arguments = read_circuit(circuit, device)
    segments = schedule_circuit(shape, evaluate(arguments, [], [[]]), device).segments()
    duration = float(segments.width_s.sum())
    played = propagators(spin_system(device.nominal()), segments)[0]
    fidelity = abs(np.vdot(Operator(circuit).data, played) / len(played)) ** 2
    system = spin_system(device)
    for spin in spins:
        spread = 2 * np.pi * system.detuning_spread_hz[spin] * duration
        transverse = np.exp(-duration / system.t2_s[spin] - spread**2 / 2)
        fidelity *= (1 + 2 * transverse + np.exp(-duration * system.down_rate[spin])) / 4
        turns = system.nutation_hz[spin] * (segments.amplitude[spin] * segments.width_s).sum()
        fidelity *= (1 + np.exp(-2 * (np.pi * turns * system.amplitude_spread[spin]) ** 2)) / 2
    size = 2 ** len(spins)
    return InstructionProperties(duration, max(0.0, float(1 - fidelity) * size / (size + 1)))
