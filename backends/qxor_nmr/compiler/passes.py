"""Passes that keep the layout, and rewrite gates as few and short rectangular pulses and delays."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy import pi
from qiskit import QuantumCircuit
from qiskit.circuit import Barrier, Gate
from qiskit.circuit.library import RGate, RZGate
from qiskit.circuit.parameterexpression import ParameterValueType
from qiskit.converters import circuit_to_dag
from qiskit.dagcircuit import DAGCircuit, DAGOpNode
from qiskit.synthesis import OneQubitEulerDecomposer
from qiskit.transpiler import Layout, TransformationPass
from qiskit.transpiler.passes import ApplyLayout

from qxor_nmr.device import NMRDevice
from qxor_nmr.gates import TrimmedRGate, TrimmedRZZGate

_PULSES = {"rx", "ry", "r", "r_trim"}
_NEGLIGIBLE = 1e-12
_EULER = OneQubitEulerDecomposer("ZYZ")
_WORTHWHILE = 1e-6  # radians of pulse that a flip must save


class DevicePass(TransformationPass):
    """A pass that needs the device, as its controller believes it to be."""

    def __init__(self, device: NMRDevice) -> None:
        super().__init__()
        self._device = device

    def _sign_of_j(self, dag: DAGCircuit, node: DAGOpNode) -> float:
        return np.sign(self._device.j_hz(*(dag.find_bit(qubit).index for qubit in node.qargs)))


class KeepNuclei(DevicePass):
    """Undo the transpiler's choice of layout, unless the couplings need it.

    The spins are different nuclei, so a pulse, a wait or a spectrum that was written for one means
    something else on another.
    """

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        layout = self.property_set["layout"]
        if layout is None:
            return dag
        written = self.property_set["original_qubit_indices"]
        home = {qubit: written[layout[spin]] for spin, qubit in enumerate(dag.qubits)}
        pairs = {(home[node.qargs[0]], home[node.qargs[1]]) for node in dag.two_qubit_ops()}
        moved = list(home.values()) != list(range(len(home)))
        if not moved or not all(self._device.j_hz(*pair) for pair in pairs):
            return dag
        self.property_set["post_layout"] = Layout(home)
        apply = ApplyLayout()
        apply.property_set = self.property_set
        return apply.run(dag)


class OnePulsePerGate(TransformationPass):
    """Write each fixed gate that is not native, such as H, as one pulse and a frame change."""

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        compiled = dag.copy_empty_like()
        for node in dag.topological_op_nodes():
            foreign = node.is_standard_gate() and node.name not in (*_PULSES, "rz", "id")
            if foreign and len(node.qargs) == 1 and not node.is_parameterized():
                _append_matrix(compiled, node.matrix, node.qargs)
            else:
                compiled.apply_operation_back(node.op, node.qargs, node.cargs)
        return compiled


class PlayInTurn(TransformationPass):
    """Put barriers between pulses on different spins, so that only one channel is on at a time.

    They go in the order in which the circuit is drawn, since the transpiler keeps no other.
    A pulse that follows a delay, or that is already compiled, keeps the time that it has.
    """

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        compiled = dag.copy_empty_like()
        sounding: set[object] = set()
        timed: set[object] = set()
        for node in _in_layers(dag):
            qubits = set(node.qargs)
            if node.name in _PULSES - {"r_trim"}:
                if sounding - qubits and not qubits <= timed:
                    compiled.apply_operation_back(Barrier(dag.num_qubits()), dag.qubits)
                sounding = qubits
            elif len(qubits) == dag.num_qubits() > 1:
                sounding = set()
            if node.name != "rz":
                timed = timed | qubits if node.name == "delay" else timed - qubits
            compiled.apply_operation_back(node.op, node.qargs, node.cargs)
        return compiled


class MergePulses(TransformationPass):
    """Play each run of fixed rotations as one pulse of at most 180 degrees and a frame change.

    Rotations by free parameters merge where they share an axis, and go the short way once bound.
    """

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        compiled = dag.copy_empty_like()
        runs: dict[object, list[Gate]] = {qubit: [] for qubit in dag.qubits}

        def flush(qubits: Sequence[object]) -> None:
            for qubit in qubits:
                for part in _merged(runs[qubit]):
                    if isinstance(part, Gate):
                        compiled.apply_operation_back(part, [qubit])
                    else:
                        _append_matrix(compiled, part, [qubit])
                runs[qubit] = []

        for node in dag.topological_op_nodes():
            if node.name in _PULSES or node.name == "rz":
                runs[node.qargs[0]].append(node.op)
            else:
                flush(node.qargs)
                compiled.apply_operation_back(node.op, node.qargs, node.cargs)
        flush(dag.qubits)
        return compiled


class ShortestCouplings(DevicePass):
    """Write CNOT and every ZZ rotation with a J delay of at most 1 / 2J."""

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        for node in dag.named_nodes("cx", "rzz", "rzz_trim"):
            sign = self._sign_of_j(dag, node)
            circuit = QuantumCircuit(2)
            if node.name == "cx":
                circuit = cnot_as_zz(sign)
            elif node.is_parameterized():
                circuit.append(TrimmedRZZGate(node.params[0]), [0, 1])
            else:
                _append_zz(circuit, float(node.params[0]), sign)
            dag.substitute_node_with_dag(node, circuit_to_dag(circuit))
        return dag


class FewestFlips(TransformationPass):
    """Move half turns through J delays where that shortens the merged pulses on their two sides.

    Flipping both spins commutes with ZZ. Flipping one does too, up to frames, at a quarter turn.
    """

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        # J delays and barriers cut each wire into gaps. angles[n] is the one pulse in the n-th gap.
        angles = [0.0] * dag.num_qubits()
        gap = {qubit: index for index, qubit in enumerate(dag.qubits)}
        delays = []
        for node in dag.topological_op_nodes():
            if node.name == "r":
                angles[gap[node.qargs[0]]] = float(node.params[0])
            elif node.name != "rz":
                sides = [[gap[qubit], len(angles) + k] for k, qubit in enumerate(node.qargs)]
                gap |= {qubit: side[1] for qubit, side in zip(node.qargs, sides, strict=True)}
                angles += [0.0] * len(sides)
                if node.name == "rzz" and not node.is_parameterized():
                    delays.append((node, np.array(sides)))

        pulses = np.array(angles)
        for node, gaps in delays:
            theta = float(node.params[0])
            savings = (2 * pulses[gaps] - pi).sum(axis=1)  # a flip turns angle a into pi - a
            if abs(abs(theta) - pi / 2) > _NEGLIGIBLE:
                savings[:] = savings.sum()
            if spins := np.flatnonzero(savings > _WORTHWHILE).tolist():
                pulses[gaps[spins]] = pi - pulses[gaps[spins]]
                circuit = QuantumCircuit(2)
                circuit.rx(pi, spins)
                circuit.rzz(theta, 0, 1)
                if len(spins) == 1:
                    circuit.rz(-2 * theta, [0, 1])
                    circuit.global_phase = -theta
                circuit.rx(-pi, spins)
                dag.substitute_node_with_dag(node, circuit_to_dag(circuit))
        return dag


class EchoCouplings(TransformationPass):
    """Flip both spins halfway through each J delay, which cancels detuning and keeps J."""

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        for node in dag.named_nodes("rzz", "rzz_trim"):
            half: ParameterValueType = node.params[0] / 2
            gate = node.op.base_class(half)
            circuit = QuantumCircuit(2)
            circuit.append(gate, [0, 1])
            circuit.rx(pi, [0, 1])
            circuit.append(gate, [0, 1])
            circuit.rx(-pi, [0, 1])
            dag.substitute_node_with_dag(node, circuit_to_dag(circuit))
        return dag


def cnot_as_zz(sign: float) -> QuantumCircuit:
    """CNOT from one quarter turn of ZZ, in the direction in which a J of this `sign` turns."""
    circuit = QuantumCircuit(2, global_phase=-sign * pi / 4)
    circuit.ry(-pi / 2, 1)
    circuit.rzz(sign * pi / 2, 0, 1)
    circuit.rz(-sign * pi / 2, [0, 1])
    circuit.ry(pi / 2, 1)
    return circuit


def _in_layers(dag: DAGCircuit) -> Iterator[DAGOpNode]:
    """The operations column by column, as the circuit is drawn."""
    for layer in dag.multigraph_layers():
        nodes = (node for node in layer if isinstance(node, DAGOpNode))
        yield from sorted(nodes, key=lambda node: [dag.find_bit(q).index for q in node.qargs])


def _merged(run: list[Gate]) -> Iterator[Gate | np.ndarray]:
    """The gates of `run` that have free parameters, and the matrices of what lies between them."""
    joined: list[Gate] = []
    for gate in map(_as_r, run):
        last = joined[-1] if joined else None
        if last and last.name == gate.name == "r" and last.params[1] == gate.params[1]:
            joined[-1] = RGate(last.params[0] + gate.params[0], gate.params[1])
        else:
            joined.append(gate)
    matrix = np.eye(2)
    for gate in joined:
        if gate.is_parameterized():
            yield matrix
            yield TrimmedRGate(*gate.params) if gate.name == "r" else gate
            matrix = np.eye(2)
        else:
            matrix = gate.to_matrix() @ matrix
    yield matrix


def _as_r(gate: Gate) -> Gate:
    if gate.name == "rz":
        return gate
    axes: dict[str, ParameterValueType] = {"rx": 0.0, "ry": pi / 2}
    return RGate(gate.params[0], axes[gate.name] if gate.name in axes else gate.params[1])


def _append_matrix(dag: DAGCircuit, matrix: np.ndarray, qubits: Sequence[object]) -> None:
    theta, phi, lam, phase = _EULER.angles_and_phase(matrix)
    dag.global_phase += phase
    axis, frame = pi / 2 - lam, phi + lam
    if pi - theta < _NEGLIGIBLE:
        # A half turn needs no frame. With one, the errors of a train of X gates would cancel.
        axis, frame = axis + frame / 2, 0.0
    if theta > _NEGLIGIBLE:
        dag.apply_operation_back(RGate(theta, axis), qubits)
    if abs(frame) > _NEGLIGIBLE:
        dag.apply_operation_back(RZGate(frame), qubits)


def _append_zz(circuit: QuantumCircuit, theta: float, sign: float) -> None:
    # Half turns of ZZ are frame changes. A tie at a quarter turn goes the way that J turns.
    half_turns = sign * np.ceil(sign * theta / pi - 0.5 - _NEGLIGIBLE)
    rest = theta - pi * half_turns
    circuit.global_phase += pi / 2 * half_turns
    circuit.rz(pi * half_turns, [0, 1])
    if sign * rest > _NEGLIGIBLE:
        circuit.rzz(rest, 0, 1)
    elif sign * rest < -_NEGLIGIBLE:
        circuit.rx(pi, 0)
        circuit.rzz(-rest, 0, 1)
        circuit.rx(-pi, 0)
