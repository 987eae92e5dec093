"""Probabilities seen as products of Z, on which noise acts simply."""

from dataclasses import replace

import numpy as np
from qiskit.quantum_info import PauliList

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.observables import value_names
from qxor_qiskit.circuits.preparation import walsh
from qxor_qiskit.circuits.query import CombinedQuery, Query
from qxor_qiskit.execution.estimate import Estimate
from qxor_qiskit.models.shot_noise import with_shot_noise

# Some error follows no pattern, so that a filter trusts no combination of values without limit.
_UNSHARED = 0.3


class PauliView:
    """`query` reads products of Z in place of a whole distribution, and anything else as it is.

    Readout error moves probability between bit strings, but only scales and shifts each Z.
    """

    def __init__(self, query: Query) -> None:
        self.query, self._size, strings = query, 1, query.observables
        qubits = query.read_qubits
        if not isinstance(strings, BitStrings) or len(strings) != 2 ** len(qubits):
            return
        every = BitStrings.every(qubits, strings.num_qubits)
        if np.array_equal(strings.ones, every.ones) and np.array_equal(strings.z, every.z):
            paulis, self._size = PauliList.from_symplectic(every.ones, every.x), len(strings)
            self.query = replace(query, observables=paulis)
            if isinstance(self.query, CombinedQuery):
                names = value_names(paulis) * len(self.query.parts)
                labels = [
                    name + old.partition(")")[2]
                    for name, old in zip(names, query.names, strict=True)
                ]
                self.query = replace(self.query, labels=tuple(labels))

    def enter(self, values: FloatArray) -> FloatArray:
        """From the values of the original query to those of `query`."""
        return walsh(values.reshape(-1, self._size)).reshape(values.shape)

    def leave(self, values: FloatArray) -> FloatArray:
        """The inverse of `enter`."""
        return self.enter(values) / self._size

    def enter_estimate(self, estimate: Estimate) -> Estimate:
        """With the mean of the products' variances for each."""
        values, errors = estimate
        variances = np.sum(errors.reshape(-1, self._size) ** 2, axis=1).repeat(self._size)
        return Estimate(self.enter(values), np.sqrt(variances).reshape(values.shape))

    def with_noise(self, estimate: Estimate, rng: np.random.Generator) -> FloatArray:
        """Values of `query`, each moved by noise of about its standard error."""
        if self._size == 1:
            return with_shot_noise(self.query, estimate, rng)
        # A whole distribution says exactly how the errors of its products go together.
        values, errors = estimate
        chances = self.leave(values).reshape(-1, self._size).clip(min=0)
        counts = np.sqrt(chances) * rng.standard_normal(chances.shape)
        counts -= chances * counts.sum(axis=1, keepdims=True)
        shared = self.enter(counts).reshape(values.shape)
        shared *= np.sqrt(np.mean(errors**2) / np.maximum(np.mean(shared**2), 1e-12))
        return values + shared + _UNSHARED * errors * rng.standard_normal(values.shape)
