"""Qubits that keep far less of their signal than the others, whatever the device states."""

import warnings
from collections.abc import Collection, Mapping

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.exceptions import WeakSignalWarning
from qxor_qiskit.execution.engine import Estimate, Visits

# A bad qubit keeps under this share of what the median one does, by so many standard errors.
BAD_SHARE, SURE = 0.5, 2.5


def find_bad_qubits(visits: Visits, exact: FloatArray) -> dict[int, float]:
    """Each with the share of its signal that it keeps. The last rows have these `exact` values."""
    values, errors = visits.values[-len(exact) :], visits.errors[-len(exact) :]
    is_single = np.sum(list(visits.touches.values()), axis=0) == 1
    overlaps, sizes = np.einsum("rpo,ro->po", values, exact), np.sum(exact**2, axis=0)
    variances = np.einsum("rpo,ro->po", errors**2, exact**2)
    kept = {}
    for qubit, touched in visits.touches.items():
        # A product blames each of its qubits, so it counts only where there is nothing else.
        own = touched & is_single if (touched & is_single).any() else touched
        if (size := (sizes * own).sum()) > 0.1:
            scale = visits.contrasts.get(qubit, 1.0) / size
            kept[qubit] = scale * overlaps[own].sum(), scale * np.sqrt(variances[own].sum())
    usual = np.quantile([share for share, _ in kept.values()] or [0], 0.5, method="higher")
    found = {
        q: max(0.0, float(s))
        for q, (s, error) in kept.items()
        if s + SURE * error < BAD_SHARE * usual
    }
    # Where most of the signal is gone everywhere, no other qubit would be better.
    return found if usual > 0.2 else {}


def without_qubits(measured: Estimate, qubits: Collection[int]) -> Estimate:
    """From the other places on the chip, for each value that has any."""
    visits = getattr(measured, "visits", None)
    return visits.without(set(qubits)) if qubits and visits else measured


def warn_of_bad_qubits(shares: Mapping[int, float]) -> None:
    listed = " and ".join(f"qubit {qubit} keeps {share:z.0%}" for qubit, share in shares.items())
    warnings.warn(
        f"The device is worse than it states: {listed} of its signal. The model does without it "
        "as far as it can, and later calls avoid it where there is room.",
        WeakSignalWarning,
        stacklevel=6,
    )
