"""A quantum reservoir beside classical models of the same time series, split in time order."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils import gen_batches

from qxor_common.checks import invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.models.linear.ridge import fit_moments
from qxor_qiskit.models.series.regressor import QRCRegressor
from qxor_qiskit.models.series.sequences import (
    Series,
    check_series,
    check_targets,
    labels_of,
    list_series,
)

_LAGS = (5, 10, 20, 40)
# Spectral radius, and the scale of the inputs.
_ECHO_SETTINGS = tuple(product((0.5, 0.9), (0.1, 0.5, 1.5)))
_TUNING_STEPS, _STEPS_AT_ONCE = 10_000, 4_096
_FEWEST_STEPS = 20

# The features of a whole time series, in blocks of `_STEPS_AT_ONCE` steps.
_Features = Callable[[FloatArray], Iterator[FloatArray]]


class _SplitSeries(NamedTuple):
    """A series whose first `n_fitted` steps are for training."""

    rows: FloatArray
    targets: FloatArray
    n_fitted: int

    def for_tuning(self) -> "_SplitSeries":
        """Its latest training steps, of which the last quarter is held out."""
        steps = slice(max(0, self.n_fitted - _TUNING_STEPS), self.n_fitted)
        return _SplitSeries(self.rows[steps], self.targets[steps], len(self.rows[steps]) * 3 // 4)


def compare_series(
    model: QRCRegressor, X: Series, y: Series, *, test_share: float = 0.25
) -> pd.DataFrame:
    """Fit a reservoir and classical rivals to the start of a time series, and test on its end.

    The rivals are a ridge regression on the latest inputs, and an echo state network with as many
    nodes as the reservoir has features. Each takes the best of a few settings, judged on the last
    quarter of the training steps. The reservoir is not tuned.

    Parameters
    ----------
    model : QRCRegressor
        It is left fitted to the training steps.
    X : array shaped (steps, inputs), or a list of them
        Each of several series is split in the same proportion.
    y : array shaped (steps,), or a list of them
    test_share : float
        The share of the steps, at the end, that is held out.

    Returns
    -------
    DataFrame
        For each model, its number of features and its test error: the root of the mean squared
        error, and the mean squared error over the variance (NMSE).

    Examples
    --------
    >>> from qxor_qiskit import QRCRegressor
    >>> u = np.random.default_rng(0).uniform(-1, 1, 400)
    >>> table = compare_series(QRCRegressor(4), u[:, None], u * np.roll(u, 1))
    >>> table.set_index("model")["nmse"].round().to_dict()
    {'quantum reservoir': 0.0, 'linear': 1.0, 'echo state network': 0.0}
    """
    series = _split(X, y, test_share)
    heads, tails = _heads_and_tails(X, series)
    model.fit(heads, [one.targets[: one.n_fitted] for one in series])
    known, n_features = np.vstack([one.rows[: one.n_fitted] for one in series]), model.coef_.size
    mean, spread = known.mean(axis=0), known.std(axis=0)
    series = [one._replace(rows=(one.rows - mean) / np.where(spread, spread, 1)) for one in series]
    rivals = {
        "linear": [_lagged(lags) for lags in _LAGS],
        "echo state network": [_echoes(n_features, *one) for one in _ECHO_SETTINGS],
    }
    past = [one.for_tuning() for one in series]

    def error(features: _Features) -> float:
        washout = min(model.washout_, *(one.n_fitted // 2 for one in past))
        return float(np.mean((_fit_and_predict(features, past, washout) - _held_out(past)) ** 2))

    found = {"quantum reservoir": (n_features, np.concatenate(model.predict(tails, after=heads)))}
    for name, choices in rivals.items():
        best = min(choices, key=error)
        found[name] = next(best(known[:1])).shape[1], _fit_and_predict(best, series, model.washout_)
    true = _held_out(series)
    errors = np.array([np.mean((predicted - true) ** 2) for _, predicted in found.values()])
    return pd.DataFrame(
        {
            "model": list(found),
            "features": [size for size, _ in found.values()],
            "rmse": np.sqrt(errors),
            "nmse": errors / (true.var() or np.nan),
        }
    )


def plan_compare_series(
    model: QRCRegressor, X: Series, y: Series, *, test_share: float = 0.25
) -> Plan:
    """What `compare_series` would cost with the same arguments. Nothing is submitted."""
    series = _split(X, y, test_share)
    heads, tails = _heads_and_tails(X, series)
    fitting = model.plan_fit(heads, [one.targets[: one.n_fitted] for one in series])
    return sum(map(model.plan_steps, heads, map(len, tails)), fitting)


def count_training_steps(n_steps: int, test_share: float) -> int:
    """How many steps come before the test steps."""
    if not 0 < test_share < 1:
        raise invalid("test_share", "between 0 and 1", test_share)
    n_fitted = round(n_steps * (1 - test_share))
    if n_fitted < _FEWEST_STEPS or n_steps - n_fitted < 2:
        raise ValueError(
            f"The series must have at least {_FEWEST_STEPS} steps to fit and 2 to test, but has"
            f" {n_fitted:,} and {n_steps - n_fitted:,}"
        )
    return n_fitted


def _split(X: Series, y: Series, test_share: float) -> list[_SplitSeries]:
    series = check_series(QRCRegressor(), X, reset=True)
    targets = check_targets(series, X, y)
    if targets[0].ndim > 1 or labels_of(X, y) is not None:
        raise ValueError("`y` must have one number for each step")
    sizes = [count_training_steps(len(rows), test_share) for rows in series]
    return list(map(_SplitSeries, series, targets, sizes))


def _heads_and_tails(X: Series, series: list[_SplitSeries]) -> tuple[list, list]:
    """The training steps and the test steps of each series, with the names of their columns."""
    heads, tails = [], []
    for given, one in zip(list_series(X), series, strict=True):
        rows = given.iloc if isinstance(given, pd.DataFrame) else one.rows
        heads.append(rows[: one.n_fitted])
        tails.append(rows[one.n_fitted :])
    return heads, tails


def _held_out(series: list[_SplitSeries]) -> FloatArray:
    return np.concatenate([one.targets[one.n_fitted :] for one in series])


def _fit_and_predict(features: _Features, series: list[_SplitSeries], washout: int) -> FloatArray:
    """The predictions for the held-out steps, from the same ridge readout as the reservoir's."""

    def blocks() -> Iterator[tuple[FloatArray, FloatArray]]:
        for rows, targets, n_fitted in series:
            parts = gen_batches(n_fitted, _STEPS_AT_ONCE)
            for part, values in zip(parts, features(rows[:n_fitted]), strict=True):
                if part.stop > washout:
                    skip = max(0, washout - part.start)
                    yield values[skip:], targets[part, None][skip:]

    moments, penalties = fit_moments(blocks(), sum(one.n_fitted - washout for one in series))
    weights, intercept = moments.solve(penalties)

    def predicted(one: _SplitSeries) -> FloatArray:
        whole = np.concatenate([block @ weights + intercept for block in features(one.rows)])
        return whole[one.n_fitted :, 0]

    return np.concatenate(list(map(predicted, series)))


def _lagged(lags: int) -> _Features:
    def features(rows: FloatArray) -> Iterator[FloatArray]:
        windows = sliding_window_view(np.pad(rows, ((lags - 1, 0), (0, 0))), lags, axis=0)
        for part in gen_batches(len(rows), _STEPS_AT_ONCE):
            yield windows[part].reshape(part.stop - part.start, -1)

    return features


def _echoes(n_nodes: int, radius: float, scale: float) -> _Features:
    def features(rows: FloatArray) -> Iterator[FloatArray]:
        rng, state = np.random.default_rng(0), np.zeros(n_nodes)
        # By the circular law, this matrix has about that spectral radius.
        recurrent = rng.normal(0, radius / n_nodes**0.5, (n_nodes, n_nodes))
        feeding = rng.uniform(-scale, scale, (rows.shape[1], n_nodes)) / rows.shape[1] ** 0.5
        bias = rng.uniform(-0.5, 0.5, n_nodes)
        for part in gen_batches(len(rows), _STEPS_AT_ONCE):
            values = rows[part] @ feeding + bias
            for drive in values:
                state = np.tanh(drive + recurrent @ state, out=drive)
            yield values

    return features
