"""Shot noise: drawing it from probabilities, and imitating it around expectation values."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from qiskit.quantum_info import PauliList

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.engine import Estimate


def draw_shares(chances: FloatArray, shots: int, rng: np.random.Generator) -> FloatArray:
    """The share of `shots` that falls on each outcome. The last axis has their probabilities."""
    chances = np.maximum(chances, 0)
    return rng.multinomial(shots, chances / chances.sum(axis=-1, keepdims=True)) / shots


def with_shot_noise(query: Query, estimate: Estimate, rng: np.random.Generator) -> FloatArray:
    """The values, each moved by normal noise of about its standard error.

    Z0 Z1 is read from the same shots as Z0 and Z1, so their errors add up in a readout where
    independent ones would cancel. The covariances taken here are those of unentangled qubits.
    """
    values, errors = (np.ascontiguousarray(part.T) for part in estimate)
    normal = rng.standard_normal(values.shape)
    noisy, unshared = values.copy(), errors**2
    for single, rests, products in query.derived(find_factors):
        shared = values[rests] * errors[single]
        noisy[products] += shared * normal[single]
        unshared[products] -= shared**2
    return (noisy + np.sqrt(unshared.clip(min=0)) * normal).T


def imitate_shots(
    query: Query, means: FloatArray, shots: int, rng: np.random.Generator
) -> Estimate:
    """Paulis with these means as `shots` might find them. This is quicker than drawing shots."""
    errors = np.sqrt((1 - means**2).clip(min=0) / shots)
    return Estimate(with_shot_noise(query, Estimate(means, errors), rng), errors)


def multinomial_noise(chances: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Normal noise with the covariance of one shot, for each row of outcome probabilities."""
    chances = chances.clip(min=0)
    noise = np.sqrt(chances) * rng.standard_normal(chances.shape)
    return noise - chances * noise.sum(axis=1, keepdims=True)


class Factor(NamedTuple):
    """Indices of observables: `single` is on one qubit, and times `rests` it gives `products`."""

    single: int
    rests: IndexArray
    products: IndexArray


def find_factors(query: Query) -> list[Factor]:
    """Every one-qubit observable that is a factor of others. Use it through `query.derived`."""
    paulis = query.observables
    if not _reads_paulis(query):
        return []
    axes = paulis.x + 2 * paulis.z.astype(np.int8)
    terms = [frozenset((q, int(row[q])) for q in np.flatnonzero(row).tolist()) for row in axes]
    place = {term: at for at, term in enumerate(terms)}
    found = defaultdict(list)
    for at, term in enumerate(terms):
        for single in (frozenset([one]) for one in term):
            if single in place and term - single in place:
                found[place[single]].append((place[term - single], at))
    starts = range(0, query.n_values, len(paulis))
    return [
        Factor(single + at, *np.transpose(found[single]) + at)
        for at in starts
        for single in sorted(found)
    ]


def value_sizes(query: Query) -> IndexArray:
    """For each value, the number of qubits that its Pauli acts on, or 0 if it is no Pauli."""
    if not _reads_paulis(query):
        return np.zeros(query.n_values, dtype=np.intp)
    sizes = np.count_nonzero(query.observables.x | query.observables.z, axis=1)
    return np.resize(sizes, query.n_values)


def _reads_paulis(query: Query) -> bool:
    return isinstance(query.observables, PauliList) and getattr(query, "sums", None) is None
