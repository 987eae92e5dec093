"""Play a circuit as designed pulses and frame changes.

A designed pulse stays right after any frame change if it rotates at most one spin on each channel.
That holds for any block where spins have their own channels, and otherwise for a ZZ rotation or a
one-spin rotation. Every other gate, even with free angles, is written as z rotations between those.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce

import numpy as np
from numpy import pi
from qiskit.circuit import Gate, QuantumCircuit, Qubit
from qiskit.circuit.library import RXGate, RZGate, RZZGate, UnitaryGate
from qiskit.converters import circuit_to_dag
from qiskit.dagcircuit import DAGCircuit, DAGOpNode
from qiskit.quantum_info import Operator
from qiskit.synthesis import OneQubitEulerDecomposer
from qiskit.transpiler import TranspilerError

from qxor_nmr.compiler import cache
from qxor_nmr.compiler.passes import DevicePass, cnot_as_zz
from qxor_nmr.control.design import design_pulse
from qxor_nmr.device import NMRDevice
from qxor_nmr.gates import DesignedPulse

_EULER = OneQubitEulerDecomposer("ZYZ")
_NEGLIGIBLE = 1e-9
_UNUSABLE = 0.01  # the infidelity above which a design is refused
_READOUT = ("measure", "detect")


class FreeAnglesToFrames(DevicePass):
    """Leave free angles only in z rotations. On shared channels, leave ZZ the only coupling."""

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        while rewritten := [(n, new) for n in dag.gate_nodes() if (new := self._rewrite(dag, n))]:
            for node, circuit in rewritten:
                dag.substitute_node_with_dag(node, circuit_to_dag(circuit))
        return dag

    def _rewrite(self, dag: DAGCircuit, node: DAGOpNode) -> QuantumCircuit | None:
        circuit, is_free = QuantumCircuit(len(node.qargs)), node.is_parameterized()
        shared = self._device.shares_channels
        if node.name in ("r", "r_trim") and is_free:
            theta, phi = node.params[:2]
            circuit.rz(-phi, 0)
            circuit.ry(-pi / 2, 0)
            circuit.rz(theta, 0)
            circuit.ry(pi / 2, 0)
            circuit.rz(phi, 0)
        elif node.name in ("rzz", "rzz_trim") and is_free:
            circuit.cx(0, 1)
            circuit.rz(node.params[0], 1)
            circuit.cx(0, 1)
        elif shared and node.name == "cx":
            return cnot_as_zz(self._sign_of_j(dag, node))
        elif shared and len(node.qargs) == 2 and node.name != "rzz":
            return node.op.definition
        return circuit if circuit.data else None


class DesignPulses(DevicePass):
    """Replace each fixed block, ZZ rotation and turn by its design."""

    def __init__(self, device: NMRDevice, robust: bool) -> None:
        super().__init__(device)
        self._robust = robust

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        if not self._device.shares_channels:
            for block in dag.collect_2q_runs():
                pair = next(node.qargs for node in block if len(node.qargs) == 2)
                matrix = Operator(np.eye(4))
                for node in block:
                    matrix = matrix.compose(Operator(node.op), [*map(pair.index, node.qargs)])
                dag.replace_block_with_op(block, UnitaryGate(matrix), {pair[0]: 0, pair[1]: 1})
        player = _Player(dag.copy_empty_like(), self._device, self._robust)
        # Readout comes last, so that the spins' final turns can be played together.
        for node in dag.topological_op_nodes(key=lambda n: str(getattr(n, "name", 0) in _READOUT)):
            player.add(node)
        player.flush(dag.qubits)
        return player.dag


class _Player:
    """Collects each spin's one-qubit gates, and plays them only when another operation follows."""

    def __init__(self, dag: DAGCircuit, device: NMRDevice, robust: bool) -> None:
        self.dag, self._device, self._robust = dag, device, robust
        self._fixed = {qubit: np.eye(2) for qubit in dag.qubits}
        self._waiting: dict[Qubit, list[RZGate | RXGate]] = {qubit: [] for qubit in dag.qubits}

    def add(self, node: DAGOpNode) -> None:
        qubits = node.qargs
        if node.name == "rz" and node.is_parameterized():
            self._settle(qubits[0])
            self._waiting[qubits[0]].append(node.op)
        elif len(qubits) == 1 and isinstance(node.op, Gate):
            self._fixed[qubits[0]] = Operator(node.op).data @ self._fixed[qubits[0]]
        elif node.name == "rzz":
            # Half turns of ZZ are frame changes. A tie at a quarter turn goes the way that J turns.
            sign = np.sign(self._device.j_hz(*self._spins(qubits)))
            half_turns = sign * np.ceil(sign * float(node.params[0]) / pi - 0.5 - _NEGLIGIBLE)
            if abs(rest := float(node.params[0]) - pi * half_turns) > _NEGLIGIBLE:
                self.flush(qubits)
                self._play(RZZGate(rest).to_matrix(), sorted(qubits, key=self.dag.qubits.index))
            self.dag.global_phase += pi / 2 * half_turns
            for qubit in qubits:
                self._fixed[qubit] = RZGate(pi * half_turns).to_matrix() @ self._fixed[qubit]
        else:
            self.flush(self.dag.qubits if node.name in _READOUT else qubits)
            if node.name == "unitary":
                self._play(node.op.to_matrix(), qubits)
            else:
                self.dag.apply_operation_back(node.op, qubits, node.cargs)

    def flush(self, qubits: Iterable[Qubit]) -> None:
        queues = {
            qubit: self._waiting[qubit] for qubit in sorted(qubits, key=self.dag.qubits.index)
        }
        for qubit in queues:
            self._settle(qubit)
        while any(queues.values()):
            for qubit, queue in queues.items():
                while queue and queue[0].name == "rz":
                    self.dag.apply_operation_back(queue.pop(0), [qubit])
            ready = [qubit for qubit, queue in queues.items() if queue]
            if ready := ready[:1] if self._device.shares_channels else ready:
                turns = [queues[qubit].pop(0).to_matrix() for qubit in reversed(ready)]
                self._play(reduce(np.kron, turns), ready)

    def _settle(self, qubit: Qubit) -> None:
        """Queue the fixed gates so far, as quarter or half turns about x between frame changes."""
        theta, phi, lam, phase = _EULER.angles_and_phase(self._fixed[qubit])
        self._fixed[qubit] = np.eye(2)
        self.dag.global_phase += phase
        if theta < _NEGLIGIBLE:
            frames, turn = [phi + lam], 0.0
        elif abs(theta - (turn := pi if theta > 2 else pi / 2)) < _NEGLIGIBLE:
            frames = [lam - pi / 2, phi + pi / 2]
        else:
            frames, turn = [lam, theta - pi, phi + pi], pi / 2
        for index, frame in enumerate(frames):
            self._waiting[qubit] += [RXGate(turn)] * (index > 0)
            self._waiting[qubit] += [RZGate(frame)] * bool(abs(frame) > _NEGLIGIBLE)

    def _play(self, matrix: np.ndarray, qubits: Sequence[Qubit]) -> None:
        # The cache key ignores global phase and rounding, so that a gate is designed only once.
        lead = matrix.flat[np.argmax(np.abs(matrix) > 0.2)]
        key = tuple(((matrix * abs(lead) / lead).round(9).ravel() + 0j).tolist())
        spins = self._spins(qubits)
        slices, frames = _designed(key, spins, self._device, self._robust)
        self.dag.apply_operation_back(
            DesignedPulse(matrix, np.array(spins), slices, frames), qubits
        )

    def _spins(self, qubits: Sequence[Qubit]) -> tuple[int, ...]:
        return tuple(self.dag.find_bit(qubit).index for qubit in qubits)


@lru_cache(maxsize=1024)
def _designed(
    elements: tuple[complex, ...], spins: tuple[int, ...], device: NMRDevice, robust: bool
) -> cache.Pulses:
    beliefs = device.model_dump_json(include={"spins", "couplings"}, exclude_defaults=True)
    request = repr((elements, spins, beliefs, robust))
    if (pulses := cache.recall(request)) is None:
        cache.keep(request, pulses := _design(elements, spins, device, robust))
    return pulses


def _design(
    elements: tuple[complex, ...], spins: tuple[int, ...], device: NMRDevice, robust: bool
) -> cache.Pulses:
    # Selective pulses are long, so relaxation would undo what a closer fit gains.
    target = (2e-4 if robust else 1e-4) if device.shares_channels else 3e-5
    design = design_pulse(
        np.reshape(elements, (2 ** len(spins), -1)),
        device,
        spins,
        detuning_hz=50.0 * robust,
        amplitude_error=0.05 * robust,
        target_infidelity=target,
        virtual_z=True,
    )
    if design.infidelity > _UNUSABLE:
        raise TranspilerError(
            f"no pulses were found that act on spins {list(spins)} of device {device.name!r} "
            f"alone: the best have an infidelity of {design.infidelity:.2g}. Its spins may be too "
            "close in frequency; optimization_level=0 plays plain pulses"
        )
    slices = [
        (spin, pulse.width_s, pulse.amplitude, pulse.phase_rad)
        for spin, channel in enumerate(design.sequence.channels)
        for pulse in channel
    ]
    return np.array(slices), np.array(design.sequence.frames_rad)
