"""All the bases of a circuit, from one transpilation.

They then share every gate but each qubit's last few, so they measure the same noisy state.
"""

from collections.abc import Sequence

from qiskit.circuit import CircuitInstruction, Gate, QuantumCircuit
from qiskit.circuit.library import HGate, SdgGate
from qiskit.quantum_info import Pauli

from qxor_qiskit.execution.transpilation.transpiler import Transpiler

# The gates that turn X, Z and Y into Z, by x + 2 z.
_TURNS = {1: [HGate()], 2: [], 3: [SdgGate(), HGate()]}
# For each bit, some gates on its qubit and then its measurement.
_Tails = Sequence[list[CircuitInstruction]]


class Splicer:
    """For a compiled circuit that was `fenced` before its measurements.

    With `merges`, a change of basis is multiplied into the gates before it.
    """

    def __init__(self, compiled: QuantumCircuit, transpiler: Transpiler, merges: bool) -> None:
        self._head, tails = _split(compiled)
        self._tails = {
            axis: _turned(self._head, tails, turn, transpiler, merges)
            for axis, turn in _TURNS.items()
        }

    def in_basis(self, basis: Pauli) -> QuantumCircuit:
        """For a basis on all the measured qubits. It is repeated for copies side by side."""
        circuit, axes = self._head.copy(), (basis.x + 2 * basis.z)[basis.x | basis.z].tolist()
        for bit in range(circuit.num_clbits):
            for step in self._tails[axes[bit % len(axes)]][bit]:
                circuit.append(step, copy=False)
        return circuit


def fenced(circuit: QuantumCircuit, qubits: Sequence[int]) -> QuantumCircuit:
    """A copy that ends in a barrier, or else gates that a Z basis cannot see would be dropped."""
    copy = circuit.copy()
    copy.barrier(qubits)
    return copy


def _split(circuit: QuantumCircuit) -> tuple[QuantumCircuit, _Tails]:
    """The circuit without its fence and without each measured qubit's last one-qubit gates."""
    head = circuit.copy()
    tails: list[list[CircuitInstruction]] = [[] for _ in circuit.clbits]
    open_tails, unfenced = {}, set()
    for index in reversed(range(len(circuit))):
        step = circuit.data[index]
        first, *others = step.qubits or [None]
        if step.name == "measure":
            open_tails[first] = tails[circuit.find_bit(step.clbits[0]).index]
            unfenced.add(first)
        if step.name == "barrier" and unfenced.intersection(step.qubits):
            unfenced.difference_update(step.qubits)
        elif first in open_tails and not others and (step.name == "measure" or _is_plain(step)):
            open_tails[first].insert(0, step)
        else:
            for qubit in step.qubits:
                open_tails.pop(qubit, None)
            continue
        del head.data[index]
    return head, tails


def _is_plain(step: CircuitInstruction) -> bool:
    """Whether it is a gate that may be merged with a change of basis."""
    return step.is_standard_gate() and not (step.label or step.is_parameterized())


def _turned(
    head: QuantumCircuit, tails: _Tails, turn: Sequence[Gate], transpiler: Transpiler, merges: bool
) -> _Tails:
    """The tails in native gates, with `turn` before each measurement."""
    ends = QuantumCircuit(head.num_qubits)
    places = [head.find_bit(tail[-1].qubits[0]).index for tail in tails]
    for place, tail in zip(places, tails, strict=True):
        for gate in (*(step.operation for step in tail[:-1]), *turn):
            ends.append(gate, [place], copy=False)
    ends = transpiler.translate(ends, merges)
    turned: dict[int, list[CircuitInstruction]] = {place: [] for place in places}
    for step in ends.data:
        place = ends.find_bit(step.qubits[0]).index
        turned[place].append(step.replace(qubits=[head.qubits[place]]))
    return [[*turned[place], tail[-1]] for place, tail in zip(places, tails, strict=True)]
