"""Correct for the coupling that goes on acting during pulses."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from qiskit.circuit import Barrier, Gate
from qiskit.circuit.library import RGate, RZGate, RZZGate
from qiskit.dagcircuit import DAGCircuit, DAGOpNode
from qiskit.quantum_info import Operator
from scipy.optimize import least_squares

from qxor_nmr.compiler.passes import DevicePass
from qxor_nmr.device import NMRDevice
from qxor_nmr.gates import TrimmedRGate, TrimmedRZZGate
from qxor_nmr.molecule import Coupling
from qxor_nmr.physics.spins import spin_system
from qxor_nmr.physics.unitaries import propagators
from qxor_nmr.pulse.sequencer import CircuitShape, Operation, schedule_circuit

# A gate's name, its spins within the pair, and its angles.
Step = tuple[str, tuple[int, ...], tuple[float, ...]]

_PLAIN = {"r": RGate, "rzz": RZZGate, "rz": RZGate}
_TRIMMED = {"r": TrimmedRGate, "rzz": TrimmedRZZGate, "rz": RZGate}
_TRIM_COUNTS = {"r": 2, "rzz": 3, "rz": 0}
_DELAYS_PER_BLOCK = 6
_RIDGE = 0.02  # a trim of 1 rad costs as much as an error of 0.02 rad
_STEP = 1e-6


class TrimForCoupling(DevicePass):
    """Adjust the pulses and delays of each fixed two-qubit block until, with J on, they are right.

    The fit uses the believed device alone.
    The gates keep their ideal matrices, so the circuit stays equivalent to what was written.
    """

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        for block in list(_blocks(dag)):
            pair = next(node.qargs for node in block if node.name == "rzz")
            a, b = (dag.find_bit(qubit).index for qubit in pair)
            steps = tuple(
                (node.name, tuple(map(pair.index, node.qargs)), tuple(map(float, node.params)))
                for node in block
            )
            if all(name != "r" for name, _, _ in steps):
                continue
            two_spins = NMRDevice(
                name="pair",
                spins=(self._device.spins[a], self._device.spins[b]),
                couplings=(Coupling(spins=(0, 1), j_hz=self._device.j_hz(a, b)),),
            )
            # The trims hold for this timing only, so barriers keep other pulses out of the block.
            trimmed = DAGCircuit()
            trimmed.add_qubits(pair)
            trimmed.apply_operation_back(Barrier(2), pair)
            for (name, spins, _), arguments in zip(steps, _fit(steps, two_spins), strict=True):
                trimmed.apply_operation_back(_TRIMMED[name](*arguments), [pair[k] for k in spins])
            trimmed.apply_operation_back(Barrier(2), pair)
            whole = dag.replace_block_with_op(block, Gate("block", 2, []), {pair[0]: 0, pair[1]: 1})
            dag.substitute_node_with_dag(whole, trimmed)
        return dag


def _blocks(dag: DAGCircuit) -> Iterator[list[DAGOpNode]]:
    """Runs of fixed pulses, frame changes and J delays on one pair, short enough to fit quickly."""
    for run in dag.collect_2q_runs():
        block: list[DAGOpNode] = []
        delays = 0
        for node in run:
            if node.name not in _PLAIN or (node.name == "rzz" and delays == _DELAYS_PER_BLOCK):
                if delays:
                    yield block
                block, delays = [], 0
            if node.name in _PLAIN:
                block.append(node)
                delays += node.name == "rzz"
        if delays:
            yield block


@lru_cache(maxsize=1024)
def _fit(steps: tuple[Step, ...], device: NMRDevice) -> list[list[float]]:
    """Each step's angles followed by its trims."""
    ideal = Operator(np.eye(4))
    operations = []
    free: list[int] = []
    written: list[float] = []
    for name, spins, angles in steps:
        ideal = ideal.compose(Operator(_PLAIN[name](*angles)), qargs=list(spins))
        first = len(written)
        written += [*angles, *[0.0] * _TRIM_COUNTS[name]]
        free += range(first + len(angles), len(written))
        played = name if name == "rz" else f"{name}_trim"
        operations.append(Operation(played, spins, range(first, len(written))))
    shape = CircuitShape(tuple(operations), ())

    def residuals(trims: np.ndarray) -> np.ndarray:
        arguments = np.tile(written, (len(trims), 1))
        arguments[:, free] = trims
        segments = schedule_circuit(shape, arguments, device).segments()
        errors = ideal.data.conj().T @ propagators(spin_system(device), segments)
        errors *= np.exp(-1j * np.angle(np.einsum("raa->r", errors)))[:, None, None]
        return np.hstack([(errors - np.eye(4)).view(float).reshape(len(trims), -1), _RIDGE * trims])

    def jacobian(trims: np.ndarray) -> np.ndarray:
        table = residuals(trims + _STEP * np.eye(len(free) + 1, len(free)))
        return (table[:-1] - table[-1]).T / _STEP

    fit = least_squares(
        lambda trims: residuals(trims[None])[0],
        np.zeros(len(free)),
        jacobian,
        ftol=1e-2,
        max_nfev=20,
    )
    arguments = np.array(written)
    arguments[free] = fit.x
    return [arguments[operation.arguments].tolist() for operation in operations]
