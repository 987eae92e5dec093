"""The map from raw columns to angles between -pi and pi, where rotations do not wrap round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import gen_batches

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.models.reduction import Aim, principal_components, reduce_towards

# Values beyond this many standard deviations are compressed, and never reach twice as many.
LINEAR_RANGE = 3.0
# Radians per standard deviation: the largest round figure that keeps every angle inside (-pi, pi).
SPREAD = 0.5
_VALUES_PER_BATCH = 2**16


@dataclass(frozen=True, eq=False)
class Scaling:
    """Standardise the `kept` columns, compress outliers, and project onto `components` if any.

    The angles are linear within `linear_range` standard deviations, and stay within twice that.
    `fitted_for` has the number of columns, the most angles and whether they were to be whitened.
    It `is_aimed` if the targets have shaped it.
    """

    kept: np.ndarray
    center: FloatArray
    width: FloatArray
    components: FloatArray | None
    description: str
    linear_range: float = LINEAR_RANGE
    fitted_for: Sequence[int] = ()
    is_aimed: bool = False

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
    aim: Aim | None = None,
) -> Scaling:
    """Learn a map from the columns of `X` to at most `max_angles` angles.

    A weight of k counts as k copies of the row. `whiten` gives every principal axis a similar
    spread, so that thin directions of the data rise above shot noise. Otherwise `blend` shares the
    principal components evenly among the angles, and gives the strongest the spread of one
    column, so that a fixed circuit responds to all of them almost linearly. With an `aim`, another
    map is taken if it predicts the targets clearly better.
    """
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    if not weights.all():
        aim = aim and aim._replace(targets=aim.targets[weights > 0])
        X, weights = X[weights > 0], weights[weights > 0]
    center, width = np.array([_center_and_width(column, weights) for column in X.T]).T
    varies = width > 0
    description = "Standardised each column and eased outliers in"
    if not varies.all():
        description += f"; {np.sum(~varies)} of {len(varies)} columns were constant and are unused"
    if not varies.any():
        return Scaling(np.array([0]), center[:1], np.ones(1), np.zeros((1, 1)), description + ".")

    kept = np.flatnonzero(varies)
    center, width = center[kept], width[kept]

    def standardised(rows: FloatArray) -> FloatArray:
        scores = np.empty((len(rows), len(kept)))
        for part in gen_batches(len(rows), max(1, _VALUES_PER_BATCH // len(kept))):
            scores[part] = _ease(_standardise(rows[part, kept], center, width))
        return scores

    found = None
    if aim and not whiten:
        found = reduce_towards(aim, X, weights, standardised, max_angles, blend)
    is_aimed = found is not None
    if found is None and (whiten or len(kept) > max_angles):
        found = principal_components(standardised(X), weights, max_angles, whiten, blend)
    if found is None:
        return Scaling(kept, center, width, None, description + ".")
    used = found.components.any(axis=1)
    description += f"; {found.words.format(columns=', '.join(map(str, kept[used])))}."
    components = found.components[used]
    return Scaling(
        kept[used], center[used], width[used], components, description, is_aimed=is_aimed
    )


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
