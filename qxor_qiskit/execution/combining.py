"""Answering a `CombinedQuery` from the answers to its parts."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import CombinedQuery, Query
from qxor_qiskit.execution.estimate import Estimate


def combine(
    query: CombinedQuery, rows: FloatArray, estimate: Callable[[Query, FloatArray], Estimate]
) -> Estimate:
    """The values at `rows`, where `estimate` answers a plain query at plain rows."""
    plain, shares, owners = query.unmixed(rows)
    mixing = csr_array((shares, (owners, np.arange(len(plain)))), (len(rows), len(plain)))
    values, variances = [], []
    for part in query.parts:
        found, errors = estimate(part, plain)
        if query.sums is not None:
            found, errors = found @ query.sums, _errors_of_sums(part, errors, query.sums)
        values.append(mixing @ found)
        variances.append(mixing.power(2) @ errors**2)
    return Estimate(np.hstack(values), np.sqrt(np.hstack(variances)))


def _errors_of_sums(query: Query, errors: FloatArray, sums: FloatArray) -> FloatArray:
    """An upper bound: terms that share their shots are taken to err together."""
    variances = np.zeros((len(errors), sums.shape[1]))
    if not errors.any():
        return variances
    from qxor_qiskit.execution.measurement.bases import measurement_bases

    bases = [basis.members for basis in query.derived(measurement_bases)]
    # An observable that several circuits determine is the mean of their readings.
    reads = np.bincount(np.concatenate(bases), minlength=len(sums))
    for members in bases:
        variances += (errors[:, members] / np.sqrt(reads[members]) @ np.abs(sums[members])) ** 2
    return np.sqrt(variances)
