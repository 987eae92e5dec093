"""The map from raw columns to angles between -pi and pi, where rotations do not wrap round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.fft import dct
from sklearn.utils import gen_batches
from sklearn.utils.extmath import svd_flip

from qxor_qiskit._typing import FloatArray

# Values beyond this many standard deviations are compressed, and never reach twice as many.
LINEAR_RANGE = 3.0
# Radians per standard deviation: the largest round figure that keeps every angle inside (-pi, pi).
SPREAD = 0.5
# Whitening treats an axis as having at least this share of the mean variance.
_WHITENING_FLOOR = 0.003
_VALUES_PER_BATCH = 2**16


@dataclass(frozen=True, eq=False)
class Scaling:
    """Standardise the `kept` columns, compress outliers, and project onto `components` if any.

    The angles are linear within `linear_range` standard deviations, and stay within twice that.
    `fitted_for` has the number of columns, the most angles and whether they were to be whitened.
    """

    kept: np.ndarray
    center: FloatArray
    width: FloatArray
    components: FloatArray | None
    description: str
    linear_range: float = LINEAR_RANGE
    fitted_for: Sequence[int] = ()

    @property
    def n_angles(self) -> int:
        return len(self.kept) if self.components is None else self.components.shape[1]

    @classmethod
    def from_lists(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `as_lists`."""
        arrays = ("kept", "center", "width", "components")
        parsed = {name: np.array(stored[name]) for name in arrays if stored[name] is not None}
        return cls(**{**stored, **parsed})

    def as_lists(self) -> dict[str, Any]:
        """Its fields as JSON, for a record of measurements."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    def apply(self, X: FloatArray) -> FloatArray:
        angles = np.empty((len(X), self.n_angles))
        step = max(1, _VALUES_PER_BATCH // X.shape[1])
        for start in range(0, len(X), step):
            scores = _standardise(X[start : start + step, self.kept], self.center, self.width)
            if self.components is not None:
                scores = _ease(scores) @ self.components
            np.multiply(_ease(scores, self.linear_range), SPREAD, out=angles[start : start + step])
        return angles


def fit_scaling(
    X: FloatArray,
    max_angles: int,
    sample_weight: FloatArray | None = None,
    whiten: bool = False,
    blend: bool = False,
) -> Scaling:
    """Learn a map from the columns of `X` to at most `max_angles` angles.

    A weight of k counts as k copies of the row. `whiten` gives every principal axis a similar
    spread, so that thin directions of the data rise above shot noise. Otherwise `blend` shares the
    principal components evenly among the angles, and gives the strongest the spread of one
    column, so that a fixed circuit responds to all of them almost linearly.
    """
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    if not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    center, width = np.array([_center_and_width(column, weights) for column in X.T]).T
    varies = width > 0
    description = "Standardised each column and eased outliers in"
    if not varies.all():
        description += f"; {np.sum(~varies)} of {len(varies)} columns were constant and are unused"
    if not varies.any():
        return Scaling(np.array([0]), center[:1], np.ones(1), np.zeros((1, 1)), description + ".")

    kept = np.flatnonzero(varies)
    center, width, components = center[kept], width[kept], None
    if whiten or len(kept) > max_angles:
        scores = np.empty((len(X), len(kept)))
        for rows in gen_batches(len(X), max(1, _VALUES_PER_BATCH // len(kept))):
            scores[rows] = _ease(_standardise(X[rows, kept], center, width))
        axes, variances = _principal_axes(scores, weights)
        held = variances[:max_angles]
        components = axes[:, :max_angles] @ _gains(held, whiten, blend)
        verb = "reduced" if len(held) < len(kept) else "turned"
        kind = "whitened principal" if whiten else "principal"
        description += (
            f"; {verb} {len(kept)} columns to {len(held)} {kind} components,"
            f" which hold {held.sum() / variances.sum():.1%} of their variance"
        )
    return Scaling(kept, center, width, components, description + ".")


def _gains(variances: FloatArray, whiten: bool, blend: bool) -> FloatArray:
    """The matrix from principal components with these variances to standard scores."""
    if blend and not whiten:
        return dct(np.eye(len(variances)), type=4, norm="ortho") / np.sqrt(variances[0])
    gains = np.ones(len(variances))
    if whiten:
        gains /= np.sqrt(variances + _WHITENING_FLOOR * variances.mean())
    return np.diag(gains) / np.sqrt(np.mean(variances * gains**2))


def _center_and_width(column: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """A winsorised mean and standard deviation, robust to outliers in a tenth of the rows."""
    median = np.quantile(column, 0.5, weights=weights, method="inverted_cdf")
    offsets = column - median
    # Rows at the median are left out, or a column of mostly zeros would have no width.
    away = np.abs(offsets) > 8 * np.spacing(abs(median))
    if not away.any():
        return median, 0.0
    reach = np.quantile(np.abs(offsets[away]), 0.9, weights=weights[away], method="inverted_cdf")
    offsets = np.clip(offsets, -3 * reach, 3 * reach) / reach
    mean = np.average(offsets, weights=weights)
    variance = np.average((offsets - mean) ** 2, weights=weights)
    return median + reach * mean, reach * np.sqrt(variance)


def _standardise(X: FloatArray, center: FloatArray, width: FloatArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return (X - center) / width


def _ease(scores: FloatArray, limit: float = LINEAR_RANGE) -> FloatArray:
    """Compress values beyond `limit` to within twice that, smoothly and in order. In place."""
    far = np.abs(scores) > limit
    scores[far] = np.sign(scores[far]) * 2 * limit - limit**2 / scores[far]
    return scores


def _principal_axes(scores: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The axes along which the rows vary, as columns, and their variances. Overwrites `scores`."""
    scores -= weights @ scores / weights.sum()
    scores *= np.sqrt(weights / weights.sum())[:, None]
    # The covariance is the cheaper route for tall data, and too large for wide data.
    if len(scores) > scores.shape[1]:
        variances, columns = np.linalg.eigh(scores.T @ scores)
        variances, axes = variances[::-1], columns.T[::-1]
    else:
        _, singular, axes = np.linalg.svd(scores, full_matrices=False)
        variances = singular**2
    _, axes = svd_flip(None, axes, u_based_decision=False)
    real = variances > 1e-12 * variances[0]
    return axes[real].T, variances[real]
