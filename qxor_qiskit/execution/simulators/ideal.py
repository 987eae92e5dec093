"""Shots with no backend named: counts that are drawn from the exact engine's probabilities."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from qxor_qiskit.circuits.bit_strings import BitStrings, all_outcomes
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.adapter import CircuitsDone, Outcome
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Parts
from qxor_qiskit.execution.exact.engine import compile_query
from qxor_qiskit.execution.raw.outcomes import Counts, Outcomes
from qxor_qiskit.execution.simulators.aer import AerAdapter

# On more qubits, listing every outcome takes longer than drawing each shot.
MAX_LISTED_QUBITS = 13
_CHANCES_AT_ONCE = 2**20


class IdealAdapter(AerAdapter):
    """It compiles for Aer, and leaves to Aer the circuits that are wide or not unitary."""

    @property
    def name(self) -> str:
        return "ideal shots"

    def simulate(self, parts: Parts, shots: int, seed: int, report: CircuitsDone) -> list[Outcome]:
        if not all(self._is_listed(compiled) for compiled, _ in parts):
            return super().simulate(parts, shots, seed, report)
        rng, outcomes = np.random.default_rng(seed), []
        for compiled, values in parts:
            query = compiled.derived(IdealAdapter, partial(_every_outcome, compiled))
            bits = np.packbits(all_outcomes(compiled.circuit.num_clbits), 1, bitorder="little")
            step = _CHANCES_AT_ONCE // len(bits)
            for rows in np.split(values, range(step, len(values), step)):
                chances = query.derived(compile_query).expectations(rows, np.empty(0))
                counts = rng.multinomial(shots, chances / chances.sum(axis=1, keepdims=True))
                drawn = counts.nonzero()
                sizes = np.count_nonzero(counts, axis=1)
                outcomes += Counts(
                    bits[drawn[1]], counts[drawn].astype(np.uint32), sizes
                ).to_outcomes()
        return outcomes

    def gather(
        self, compiled: CompiledCircuit, outcomes: Sequence[Outcome], shots: int
    ) -> Outcomes:
        if "bits" in outcomes[0]:
            return Counts.from_outcomes(outcomes)
        return super().gather(compiled, outcomes, shots)

    def _is_listed(self, compiled: CompiledCircuit) -> bool:
        return compiled.circuit.num_qubits <= MAX_LISTED_QUBITS and not self._is_mixed(compiled)


def _every_outcome(compiled: CompiledCircuit) -> Query:
    gates = compiled.circuit.remove_final_measurements(inplace=False)
    strings = BitStrings.every(compiled.measured_qubits, gates.num_qubits)
    return Query(gates, strings, compiled.parameters)
