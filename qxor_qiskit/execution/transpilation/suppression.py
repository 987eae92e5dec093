"""Pauli twirling and dynamical decoupling of a circuit on physical qubits."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from qiskit.circuit import CircuitInstruction, QuantumCircuit
from qiskit.circuit.library import XGate, YGate, ZGate
from qiskit.quantum_info import Pauli
from qiskit.transpiler import PassManager, Target, TranspilerError
from qiskit.transpiler.passes import ALAPScheduleAnalysis, PadDynamicalDecoupling

from qxor_qiskit._typing import IndexArray

# A Pauli on one qubit is numbered x + 2 z, and on two as the first plus four times the second.
_GATES = (None, XGate(), ZGate(), YGate())
_LETTERS = "IXZY"
_PAIRS = np.array([Pauli(b + a).to_matrix() for b, a in product(_LETTERS, repeat=2)])


class Twirl(NamedTuple):
    """A circuit that does what another does, but gives the `flips` bits the wrong way round."""

    circuit: QuantumCircuit
    flips: tuple[int, ...]


def twirls(circuit: QuantumCircuit, count: int, seed: int) -> list[Twirl]:
    """Copies with Paulis around each two-qubit gate, and an X before half of the measurements.

    Over the copies, each gate meets every X part and every Z part of its Paulis equally often, and
    each bit is flipped in half of them. So the commonest coherent errors cancel to first order,
    where independent draws would leave one part in the root of `count`.
    """
    # RandomState's stream is frozen, so an interrupted run gets the same circuits again.
    random = np.random.RandomState(seed)
    copies = [circuit.copy_empty_like() for _ in range(count)]
    flips: list[list[int]] = [[] for _ in copies]
    for step in circuit.data:
        before = after = np.zeros(count, dtype=np.intp)
        if step.name == "measure":
            before = _evenly(2, count, random)
            for number in np.flatnonzero(before):
                flips[number].append(circuit.find_bit(step.clbits[0]).index)
        elif (images := _images(step)) is not None:
            before = _frames(np.flatnonzero(images >= 0), count, random)
            after = images[before]
        for copy, first, last in zip(copies, before.tolist(), after.tolist(), strict=True):
            _append_pauli(copy, first, step)
            copy.append(step, copy=False)
            _append_pauli(copy, last, step)
    return [Twirl(copy, tuple(sorted(own))) for copy, own in zip(copies, flips, strict=True)]


def decoupled(circuit: QuantumCircuit, target: Target) -> QuantumCircuit:
    """Scheduled as late as possible, with two X pulses in each wait that has room for them.

    A circuit stays as it is where the target has no X gate, delay or durations.
    """
    if "x" not in target or "delay" not in target or not target.dt:
        return circuit
    try:
        padding = PadDynamicalDecoupling(
            target=target, dd_sequence=[XGate(), XGate()], pulse_alignment=target.pulse_alignment
        )
        padded = PassManager([ALAPScheduleAnalysis(target=target), padding]).run(circuit)
    except TranspilerError:
        return circuit
    # Qiskit also pads the qubits that the circuit never uses, and the time before each one starts.
    used = {qubit for step in circuit.data if not step.is_directive() for qubit in step.qubits}
    kept, started = circuit.copy_empty_like(), set()
    for step in padded.data:
        if step.name not in ("delay", "barrier"):
            started.update(used.intersection(step.qubits))
        if step.name == "barrier" or step.qubits[0] in started:
            kept.append(step, copy=False)
    return kept


def _append_pauli(circuit: QuantumCircuit, number: int, step: CircuitInstruction) -> None:
    for qubit, own in zip(step.qubits, (number % 4, number // 4), strict=False):
        if own:
            circuit.append(CircuitInstruction(_GATES[own], [qubit]), copy=False)


def _evenly(size: int, count: int, random: np.random.RandomState) -> IndexArray:
    """`count` numbers below `size`, each about equally often, in a random order."""
    return random.permutation(np.resize(random.permutation(size), count))


def _frames(allowed: IndexArray, count: int, random: np.random.RandomState) -> IndexArray:
    """`count` of the allowed Paulis, with their X parts spread evenly, and their Z parts too."""
    if len(allowed) < 16:
        return allowed[_evenly(len(allowed), count, random)]
    # A pair of complements, as 00 and 11 are, already balances each qubit.
    x, z = (
        random.permutation(np.resize([0, 5, 1, 4], count) ^ random.choice([0, 1, 4, 5]))
        for _ in range(2)
    )
    return x + 2 * z


def _images(step: CircuitInstruction) -> IndexArray | None:
    """For a two-qubit gate G and each Pauli P: the Pauli G P G^-1, or -1 where that is none."""
    if len(step.qubits) != 2 or step.is_directive():
        return None
    gate = step.operation
    if step.is_parameterized():
        # Paulis that pass the gate at these odd angles pass it at any.
        gate = gate.base_class(*np.sqrt(2 + np.arange(len(gate.params))))
    if not hasattr(gate, "__array__"):
        return None
    return _conjugates(np.asarray(gate, dtype=complex).tobytes())


@lru_cache(maxsize=1024)
def _conjugates(matrix_bytes: bytes) -> IndexArray:
    matrix = np.frombuffer(matrix_bytes, complex).reshape(4, 4)
    overlaps = abs(np.einsum("qij,pji->pq", _PAIRS, matrix @ _PAIRS @ matrix.conj().T)) / 4
    return np.where(overlaps.max(axis=1) > 1 - 1e-13, overlaps.argmax(axis=1), -1)
