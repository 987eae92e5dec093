"""How much a QELM's features say about the data, and how many shots it takes to hear it.

Everything is computed on the exact engine, for ideal shot noise. No backend is used.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from qiskit.quantum_info import PauliList
from scipy.special import ndtr

from qxor_nmr.checks import check_positive_int, invalid
from qxor_qiskit.circuits.paulis import pauli_names
from qxor_qiskit.execution.bases import measurement_bases
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.query import FloatArray, Query

MAX_QUBITS = 16
MAX_FEATURES = 1_000
MAX_ROWS = 1_000
# `shots_needed` keeps the expected share of predictions that shot noise changes below this.
CHANGED_PREDICTIONS = 0.01
_SHOT_CHOICES = 2 ** np.arange(31)
# Features lie in [-1, 1], so a smaller spread is rounding error.
_NO_SPREAD = 1e-9


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """What `diagnose` found.

    Attributes:
        features: Each feature's `spread` (standard deviation over the rows), its `shot_noise`
            (root mean square standard error at `shots`) and their ratio, `signal_to_noise`.
        rank: The number of linearly independent features that vary.
        noise_to_signal: beta_k^2 of each eigentask, rising from 0 for the constant function.
        shots_needed: The smallest power of two at which shot noise is expected to change under
            1% of the predictions. None unless the model is a classifier with a linear readout,
            or if no number of shots will do.
    """

    features: pd.DataFrame
    rank: int
    noise_to_signal: FloatArray
    shots: int
    shots_needed: int | None

    def capacity(self, shots: float | None = None) -> float:
        """How many functions of the input can be resolved: sum_k 1 / (1 + beta_k^2 / shots).

        This is the resolvable expressive capacity of Hu et al., arXiv:2307.16083. It counts the
        constant function, so it grows from 1 to `rank + 1`.
        """
        return float(np.sum(1 / (1 + self.noise_to_signal / (shots or self.shots))))


def diagnose(model: Any, X: ArrayLike, shots: int = 1024) -> Diagnostics:
    """Diagnose a fitted QELM on the rows `X`, or on a fixed sample of 1,000 of them."""
    shots = check_positive_int("shots", shots)
    if not hasattr(model, "observables"):
        raise invalid("model", "a QELM estimator", model)
    rows, query = model.angles(X), model.query_
    if query.circuit.num_qubits > MAX_QUBITS or len(query.observables) > MAX_FEATURES:
        raise ValueError(
            f"diagnostics take at most {MAX_QUBITS} qubits and {MAX_FEATURES:,} features, but the "
            f"model has {query.circuit.num_qubits} and {len(query.observables):,}"
        )
    if len(rows) > MAX_ROWS:
        rows = np.random.default_rng(0).choice(rows, MAX_ROWS, replace=False)
    values = Executor().expectations(query, rows)
    pairs, covariances = _single_shot_covariances(query, rows, values)
    mean_covariance = np.zeros((values.shape[1],) * 2)
    mean_covariance[*pairs] = covariances.mean(axis=0)

    # In the basis that whitens the signal, V r = beta^2 G r is an ordinary eigenproblem.
    centered = (values - values.mean(axis=0)) / np.sqrt(len(values))
    _, spreads, axes = np.linalg.svd(centered, full_matrices=False)
    whitening = axes[spreads > _NO_SPREAD] / spreads[spreads > _NO_SPREAD, None]
    variances, directions = np.linalg.eigh(mean_covariance)
    # Singular values keep the small ratios accurate beside ones that are 1e18 times larger.
    noise = whitening @ (directions * np.sqrt(variances.clip(min=0)))
    ratios = np.linalg.svd(noise, compute_uv=False)[::-1] ** 2

    features = pd.DataFrame(
        {
            "feature": pauli_names(query.observables),
            "spread": values.std(axis=0),
            "shot_noise": np.sqrt(mean_covariance.diagonal().clip(min=0) / shots),
        }
    )
    features["signal_to_noise"] = features["spread"] / features["shot_noise"]
    needed = _shots_needed(model, values, pairs, covariances)
    return Diagnostics(features, len(whitening), np.append(0.0, ratios), shots, needed)


def _single_shot_covariances(
    query: Query, rows: FloatArray, values: FloatArray
) -> tuple[NDArray[np.intp], FloatArray]:
    """The pairs of features that share a circuit, and each row's covariance of their estimates."""
    bases = measurement_bases(query)
    shares = np.zeros((len(bases), values.shape[1]))
    for share, basis in zip(shares, bases, strict=True):
        share[basis.members] = 1
    # A feature that several circuits determine is the mean of their readings.
    shares /= shares.sum(axis=0).clip(min=1)
    overlap = shares.T @ shares
    first, second = pairs = np.array(np.nonzero(overlap))
    bits = np.hstack([query.observables.z, query.observables.x])
    distinct, which = np.unique(bits[first] ^ bits[second], axis=0, return_inverse=True)
    products = Query(
        query.circuit, PauliList.from_symplectic(*np.hsplit(distinct, 2)), query.inputs
    )
    moments = Executor().expectations(products, rows)[:, which]
    return pairs, overlap[first, second] * (moments - values[:, first] * values[:, second])


def _shots_needed(
    model: Any, values: FloatArray, pairs: NDArray[np.intp], covariances: FloatArray
) -> int | None:
    """From the normal approximation to the margin between each row's two likeliest classes."""
    if not hasattr(model, "classes_") or not hasattr(model.readout_, "predict_proba"):
        return None
    slopes = getattr(model.readout_, "coef_", None)
    if slopes is None or len(slopes) not in (1, len(model.classes_)):
        return None
    scores = values @ slopes.T + model.readout_.intercept_
    if len(slopes) == 1:
        slopes, scores = np.vstack([0 * slopes, slopes]), np.hstack([0 * scores, scores])
    runner_up, winner = np.argsort(scores, axis=1)[:, -2:].T
    margins = np.diff(np.sort(scores, axis=1)[:, -2:])[:, 0]
    contrast = slopes[winner] - slopes[runner_up]
    variances = np.sum(contrast[:, pairs[0]] * covariances * contrast[:, pairs[1]], axis=1)
    sigmas = margins / np.sqrt(variances.clip(min=np.finfo(float).tiny))
    changed = ndtr(-np.outer(np.sqrt(_SHOT_CHOICES), sigmas)).mean(axis=1)
    enough = _SHOT_CHOICES[changed < CHANGED_PREDICTIONS]
    return int(enough[0]) if len(enough) else None
