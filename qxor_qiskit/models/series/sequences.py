"""Checking one time series or several, and giving results back in the same form."""

from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from qxor_qiskit._typing import FloatArray

# One time series, shaped (steps, columns), a list of them, or a long table with a MultiIndex.
Series: TypeAlias = ArrayLike | Sequence[ArrayLike]
PerSeries: TypeAlias = FloatArray | list[FloatArray]
_KEPT_STEPS = 500


def is_several(X: Series) -> bool:
    """Whether `X` is a list of series, a 3-D array or a long table. A list of lists is rows."""
    if isinstance(X, list | tuple):
        return bool(X) and np.ndim(X[0]) > (1 if isinstance(X[0], list | tuple) else 0)
    return getattr(X, "ndim", None) == 3 or _is_long(X)


def list_series(X: Series) -> list[Any]:
    """Each series of `X` as a table. Those of a long table come in the order of their names."""
    if _is_long(X):
        table: Any = X
        return [table.iloc[rows] for rows in _rows_by_name(table).values()]
    if not is_several(X):
        return [X]
    return [_as_column(one) for one in cast(Sequence[Any], X)]


def check_series(model: BaseEstimator, X: Series, *, reset: bool) -> list[FloatArray]:
    """Each time series as a table of finite numbers. With `reset`, the first fixes the columns."""
    checked = []
    # In a list, the name of a pandas Series is that of the series, and not of a column.
    is_named = not isinstance(X, list | tuple) if reset else hasattr(model, "feature_names_in_")
    for index, one in enumerate(list_series(X)):
        table = one
        if hasattr(one, "to_frame"):
            table = one.to_frame() if is_named else one.to_frame(name=0)
        elif isinstance(one, np.ndarray | list) and len(one) and np.isscalar(one[0]):
            raise ValueError(
                "`X` must be shaped (steps, inputs), but has one dimension. Reshape your data with"
                " `np.reshape(X, (-1, 1))` if it is one series of single values"
            )
        is_first = reset and index == 0
        rows = validate_data(
            model, table, reset=is_first, dtype=np.float64, ensure_all_finite=False
        )
        checked.append(_without_gaps(one, rows, f"X[{index}]" if is_several(X) else "X"))
    return checked


def pasts_of(X: Series, after: Series) -> Series:
    """The series of `after` in the order of those of `X`. Long tables are matched by name."""
    table: Any = after
    if _is_long(X) and _is_long(after):
        names, known = _rows_by_name(X), _rows_by_name(after)
        if lacking := [name for name in names if name not in known]:
            raise ValueError(f"`after` must have each series of `X`, but lacks {lacking[0]!r}")
        table = table.iloc[np.concatenate([known[name] for name in names])]
    for past, one in zip(list_series(table), list_series(X), strict=False):
        if _has_dates(past) and _has_dates(one) and _times(past)[-1] >= _times(one)[0]:
            raise ValueError(
                f"`after` must end before `X` begins at {_times(one)[0]}, but ends at"
                f" {_times(past)[-1]}"
            )
    return table


def _times(table: Any) -> Any:
    return table.index.get_level_values(-1)


def _has_dates(table: Any) -> bool:
    return hasattr(table, "iloc") and len(table) > 0 and _times(table).dtype.kind == "M"


def labels_of(X: Series, y: Any) -> FloatArray | None:
    """`y` in the order of the series, if it has one number for each series and not each step."""
    if y is None or not is_several(X) or hasattr(y, "columns") or np.ndim(next(iter(y), ())):
        return None
    if _is_long(X):
        if len(y) == len(cast(Sequence, X)):
            return None
        names = list(_rows_by_name(X))
        y = y.loc[names] if hasattr(y, "loc") and set(y.index) == set(names) else y
    if isinstance(next(iter(y)), str):
        raise ValueError(
            "`y` must be numbers, but is text. For a class for each series, put"
            " `QRCFeatures(summary='mean')` before a classifier"
        )
    return check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")


def check_targets(series: list[FloatArray], X: Series, y: Any) -> list[FloatArray]:
    """The targets of each time series, shaped (steps,) or (steps, targets) as they were given.

    One label for a series is repeated for each of its steps.
    """
    several, labels, checked = is_several(X), labels_of(X, y), []
    if labels is not None:
        listed = list(labels)
    elif _is_long(X) and len(y) == sum(map(len, series)):
        listed = [np.take(y, rows, axis=0) for rows in _rows_by_name(X).values()]
    else:
        listed = list(y) if several else [y]
    if len(listed) != len(series):
        raise ValueError(f"`y` must have {len(series)} series, as `X` has, but has {len(listed)}")
    if labels is not None:
        return [np.full(len(rows), label) for rows, label in zip(series, labels, strict=True)]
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
    """The `results` of each time series in the form of `X`. A long table's keep to its rows."""
    if _is_long(X):
        places = np.concatenate(list(_rows_by_name(X).values()))
        return np.concatenate(results)[np.argsort(places)]
    if not is_several(X):
        return results[0]
    return results if isinstance(X, list | tuple) else np.array(results)


def _as_column(one: Any) -> Any:
    return one[:, None] if isinstance(one, np.ndarray) and one.ndim == 1 else one


def _is_long(X: Series) -> bool:
    return getattr(getattr(X, "index", None), "nlevels", 1) > 1


def _rows_by_name(table: Any) -> dict[object, np.ndarray]:
    """The places of each series' rows. The index's last level is time, and the others name it."""
    from qxor_qiskit.models.series.times import as_times

    levels = table.index.levels[:-1]
    if as_times(table.index.levels[-1]) is None and any(as_times(x) is not None for x in levels):
        raise ValueError(
            "The last level of a MultiIndex must be the time, and the others must name the series,"
            " but the dates are in an earlier level: use `swaplevel()`, or `to_numpy()`"
        )
    numbers = table.groupby(level=list(range(len(levels))), dropna=False).ngroup().to_numpy()
    places = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    names = table.index.droplevel(-1)
    return {names[rows[0]]: rows for rows in places}


def _without_gaps(given: Any, values: FloatArray, name: str) -> FloatArray:
    bad = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1))
    if len(bad):
        raise ValueError(
            f"`{name}` has a gap (NaN or infinity) at step {bad[0]:,}, and {len(bad):,} in all."
            " Fill the gaps, or pass the parts between them as a list of series"
        )
    if hasattr(given, "iloc"):
        # It imports pandas, which arrays do not need.
        from qxor_qiskit.models.series.times import check_index

        check_index(given.index, f"The index of `{name}` (which `.to_numpy()` leaves out)")
    return values


def paired(
    series: list[FloatArray], X: Series, y: Series | None
) -> tuple[list[FloatArray], list[FloatArray]]:
    """The steps that have a target, and their targets."""
    if y is None:
        return [rows[:-1] for rows in series], [rows[1:] for rows in series]
    return series, check_targets(series, X, y)


def find_horizon(rows: FloatArray, targets: FloatArray) -> int | None:
    """How many steps ahead of `rows` the `targets` lie, give or take some noise, if they do."""
    if rows.shape != targets.shape or len(rows) < 2:
        return None
    rows, targets = rows[-2 * _KEPT_STEPS :], targets[-2 * _KEPT_STEPS :]
    leads = range(len(rows) // 2 + 1)
    errors = np.array([np.mean((rows[k:] - targets[: len(rows) - k]) ** 2, axis=0) for k in leads])
    totals = errors.sum(axis=1)
    # In a periodic series many leads fit, up to noise and rounding. The first of them is meant.
    fits = totals <= 2 * totals.min() + 1e-12 * rows.var(axis=0).sum()
    horizon = 1 if fits[1] and totals[1] <= totals[0] else int(fits.argmax())
    return horizon if (errors[horizon] <= 0.1 * rows.var(axis=0)).all() else None


def history_of(rows: FloatArray, targets: FloatArray) -> FloatArray:
    """The end of a series whose targets are its next rows, up to and with the last target."""
    return np.vstack([rows[1 - _KEPT_STEPS :], targets[-1:]])
