"""Ideal shots at any width, drawn around the means of another engine."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import PauliList

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bases import Basis, measurement_bases
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import Call, Engine, Estimate, Ledger
from qxor_qiskit.execution.ideal.shifted import ShiftedEngine
from qxor_qiskit.execution.measurement.parameter_shift import ShiftRule
from qxor_qiskit.execution.noisy import channels
from qxor_qiskit.execution.noisy import shots as shot_noise
from qxor_qiskit.execution.noisy.channels import SIGN

# Shots are drawn for so many entries of covariance matrices at once.
_ENTRIES_AT_ONCE = 2**21


class DrawingEngine(ShiftedEngine):
    """Ideal shots around another engine's means. `noisy.shots` says how they are drawn."""

    def __init__(self, means: Engine, n_random_bases: int | None) -> None:
        self._means, self._n_random = means, n_random_bases

    def plan(self, query: Query, n_rows: int, shots: int, gradient: bool) -> Plan:
        drawing = self._drawing(query)
        count = n_rows * (1 + query.derived(ShiftRule).n_shifts if gradient else 1)
        simulating = self._means.plan(drawing.query, count, 0, False)
        return drawing.cost(count, shots) + simulating

    def estimate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> Estimate:
        drawing = self._drawing(query)
        call.spend(drawing.cost(len(rows), shots))
        # No counts are drawn, so there are none to keep.
        call.log.room = -1
        rng, found = np.random.default_rng(call.ledger.next_seed()), []
        step = max(64, _ENTRIES_AT_ONCE // max(query.circuit.num_qubits**2, drawing.query.n_values))
        for first in range(0, max(1, len(rows)), step):
            means = self._means.estimate(drawing.query, rows[first:][:step], weights, 0, call)
            found.append(drawing.measured(means, shots, rng))
        return Estimate(*map(np.vstack, zip(*found, strict=True)))

    def can_run(self, query: Query) -> bool:
        """Whether the engine behind this one takes the query."""
        own = self._drawing(query).query
        try:
            rows, weights = np.empty((0, len(own.inputs))), np.ones(len(own.weights))
            self._means.estimate(own, rows, weights, 0, Call(Ledger()))
        except ValueError:
            return False
        return True

    def _drawing(self, query: Query) -> "_Drawing":
        known = query.derived(_drawings)
        if self._n_random not in known:
            known[self._n_random] = _Drawing(query, measurement_bases(query, self._n_random))
        return known[self._n_random]


class _Drawing:
    """A query's bases. Its own `query` adds the means that correlate the shots in each."""

    def __init__(self, query: Query, bases: Sequence[Basis]) -> None:
        self._bases, self._size, read = bases, query.n_values, query.observables
        self._gates = query.normal_circuit.num_nonlocal_gates()
        self._reads = np.zeros(self._size)
        for basis in bases:
            self._reads[basis.members] += 1
        self.query, self._moments = query, []
        if isinstance(read, BitStrings):
            return
        near = _near_pairs(query.normal_circuit)
        axes = list(read.x + 2 * read.z.astype(np.int8))
        known = {one.tobytes(): at for at, one in enumerate(axes) if not read.phase[at]}
        for basis in bases:
            bit = {qubit: at for at, qubit in enumerate(basis.qubits)}
            pairs = [pair for pair in near if bit.keys() >= set(pair)]
            columns = []
            for qubits in (*zip(bit), *pairs):
                wanted = np.zeros(read.num_qubits, np.int8)
                wanted[list(qubits)] = (basis.pauli.x + 2 * basis.pauli.z)[list(qubits)]
                columns.append(known.setdefault(wanted.tobytes(), len(axes)))
                axes += [wanted] * (columns[-1] == len(axes))
            acts = (read.x | read.z)[basis.members][:, basis.qubits]
            products = [tuple((k, SIGN) for k in np.flatnonzero(one).tolist()) for one in acts]
            bits = np.array([[bit[one] for one in pair] for pair in pairs], np.intp).reshape(-1, 2)
            self._moments.append((shot_noise.ProductTable(products), np.array(columns), bits))
        table = np.array(axes)
        phases = np.pad(read.phase, (0, len(table) - len(read)))
        paulis = PauliList.from_symplectic(table >= 2, table % 2 == 1, phases)
        self.query = Query(query.circuit, paulis, query.inputs, query.weights)
        self._signs = 1 - read.phase

    def cost(self, n_rows: int, shots: int) -> Plan:
        count = n_rows * len(self._bases)
        if not count:
            return NOTHING
        gates = count * self._gates
        return Plan(
            circuits=count, shots=count * shots, jobs=1, two_qubit_gates=gates, device_seconds=None
        )

    def measured(self, exact: Estimate, shots: int, rng: np.random.Generator) -> Estimate:
        means, errors = (part[:, : self._size] for part in exact)
        if not self._moments:
            found = rng.binomial(shots, means.clip(0, 1)) / shots
            if shot_noise.are_exclusive(self.query.observables):
                found = shot_noise.counted(means, shots, rng)
            return Estimate(found, np.sqrt(found * (1 - found) / shots + errors**2))
        sums = np.zeros_like(means)
        for basis, (table, columns, pairs) in zip(self._bases, self._moments, strict=True):
            members, moments = basis.members, exact.values[:, columns]
            singles, products = np.split(moments, [len(basis.qubits)], axis=1)
            normals = shot_noise.normals_like(table, singles, pairs, products, rng)
            signs = self._signs[members]
            sums[:, members] += signs * shot_noise.measured(
                signs * means[:, members], table, normals, shots
            )
        # Only the identity is read from no basis.
        reads = self._reads.clip(min=1)
        found = np.where(self._reads, sums / reads, means)
        return Estimate(found, np.sqrt((1 - found**2).clip(min=0) / (shots * reads) + errors**2))


def _near_pairs(circuit: QuantumCircuit) -> list[tuple[int, int]]:
    """The qubits that share a gate, or a partner. Others count as independent in a shot."""
    partners = [{qubit} for qubit in range(circuit.num_qubits)]
    for step, qubits in channels.numbered(circuit):
        for qubit in qubits if len(qubits) > 1 and not step.is_directive() else ():
            partners[qubit].update(qubits)
    return sorted({pair for group in partners for pair in combinations(sorted(group), 2)})


def _drawings(query: Query) -> dict[int | None, _Drawing]:
    return {}
