"""Checking one time series or several, and giving results back in the same form."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from qxor_qiskit._typing import FloatArray

# One time series, shaped (steps, columns), or a list of them.
Series: TypeAlias = ArrayLike | Sequence[ArrayLike]
PerSeries: TypeAlias = FloatArray | list[FloatArray]
_KEPT_STEPS = 500


def is_several(X: Series) -> bool:
    """Whether `X` is a list of tables or a 3-D array, and not one table."""
    if isinstance(X, list | tuple):
        return bool(X) and np.ndim(X[0]) == 2
    return getattr(X, "ndim", None) == 3


def check_series(model: BaseEstimator, X: Series, *, reset: bool) -> list[FloatArray]:
    """Each time series as a table of finite numbers. With `reset`, the first fixes the columns."""
    checked = []
    for index, one in enumerate(_listed(X, is_several(X))):
        is_first = reset and index == 0
        if hasattr(one, "to_frame"):
            one = one.to_frame()
        elif isinstance(one, np.ndarray | list) and len(one) and np.isscalar(one[0]):
            raise ValueError(
                "`X` must be shaped (steps, inputs), but has one dimension. Reshape your data with"
                " `np.reshape(X, (-1, 1))` if it is one series of single values"
            )
        rows = validate_data(model, one, reset=is_first, dtype=np.float64, ensure_all_finite=False)
        checked.append(_without_gaps(one, rows, f"X[{index}]" if is_several(X) else "X"))
    return checked


def check_targets(y: Series, series: list[FloatArray], several: bool) -> list[FloatArray]:
    """The targets of each time series, shaped (steps,) or (steps, targets) as they were given."""
    listed, checked = _listed(y, several), []
    if len(listed) != len(series):
        raise ValueError(f"`y` must have {len(series)} series, as `X` has, but has {len(listed)}")
    for index, (one, rows) in enumerate(zip(listed, series, strict=True)):
        name = f"y[{index}]" if several else "y"
        values = check_array(
            one, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name="y"
        )
        if len(values) != len(rows):
            raise ValueError(
                f"`{name}` must have a value for each of the {len(rows):,} steps,"
                f" but has {len(values):,}"
            )
        checked.append(_without_gaps(one, values, name))
        if values.shape[1:] != checked[0].shape[1:]:
            raise ValueError(f"`{name}` must have the same number of targets as `y[0]`")
    return checked


def like(X: Series, results: list[FloatArray]) -> PerSeries:
    """The `results` of each time series in the form of `X`: one table, a list or a 3-D array."""
    if not is_several(X):
        return results[0]
    return results if isinstance(X, list | tuple) else np.array(results)


def _listed(given: Series, several: bool) -> list[ArrayLike]:
    return list(given) if several else [given]  # type: ignore[arg-type, list-item]


def _without_gaps(given: ArrayLike, values: FloatArray, name: str) -> FloatArray:
    bad = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1))
    if len(bad):
        raise ValueError(
            f"`{name}` has a gap (NaN or infinity) at step {bad[0]:,}, and {len(bad):,} in all."
            " Fill the gaps, or pass the parts between them as a list of series"
        )
    # Only an index of dates or durations is checked, since integers that skip may be ids.
    if hasattr(given, "iloc") and hasattr(index := getattr(given, "index", None), "freq"):
        check_even_times(index, f"The index of `{name}` (which `.to_numpy()` leaves out)")
    return values


def check_even_times(index: object, subject: str) -> None:
    """Refuse a pandas index of times that is out of order, or that skips some."""
    import pandas as pd

    times = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if not isinstance(times, pd.Index) or len(times) < 3:
        return
    steps = np.diff(getattr(times, "asi8", times))
    if (steps <= 0).any():
        at = np.argmax(steps <= 0)
        raise ValueError(f"{subject} must rise, but {times[at + 1]} follows {times[at]}")
    # Months differ in length, and written times are rounded.
    uneven = abs(steps / np.median(steps) - 1) > 0.25
    if uneven.any() and not (getattr(times, "freq", None) or getattr(times, "inferred_freq", None)):
        at = np.argmax(uneven)
        raise ValueError(f"{subject} has a gap: {times[at + 1]} follows {times[at]}")


def paired(
    series: list[FloatArray], X: Series, y: Series | None
) -> tuple[list[FloatArray], list[FloatArray]]:
    """The steps that have a target, and their targets."""
    if y is None:
        return [rows[:-1] for rows in series], [rows[1:] for rows in series]
    return series, check_targets(y, series, is_several(X))


def history_of(series: list[FloatArray], targets: list[FloatArray]) -> FloatArray | None:
    """The end of the last series, if the targets are the next inputs, give or take some noise."""
    rows, values = series[-1], targets[-1]
    if rows.shape != values.shape or len(rows) < 2:
        return None
    ahead, level = (np.mean((one - values[:-1]) ** 2, axis=0) for one in (rows[1:], rows[:-1]))
    if (ahead > 0.1 * rows.var(axis=0)).any() or ahead.sum() > level.sum():
        return None
    return np.vstack([rows[1 - _KEPT_STEPS :], values[-1:]])
