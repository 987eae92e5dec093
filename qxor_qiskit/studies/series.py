"""A quantum reservoir beside classical models of the same time series, split in time order."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from sklearn.utils import check_array, gen_batches

from qxor_common.checks import invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.models.linear.ridge import fit_moments
from qxor_qiskit.models.series.regressor import QRCRegressor

_LAGS = (5, 10, 20, 40)
# Spectral radius, and the scale of the inputs.
_ECHO_SETTINGS = tuple(product((0.5, 0.9), (0.1, 0.5, 1.5)))
_TUNING_STEPS, _STEPS_AT_ONCE = 10_000, 4_096
_FEWEST_STEPS = 20

# The features of a whole time series, in blocks of `_STEPS_AT_ONCE` steps.
_Features = Callable[[FloatArray], Iterator[FloatArray]]


def compare_series(
    model: QRCRegressor, X: ArrayLike, y: ArrayLike, *, test_share: float = 0.25
) -> pd.DataFrame:
    """Fit a reservoir and classical rivals to the start of a time series, and test on its end.

    The rivals are a ridge regression on the latest inputs, and an echo state network with as many
    nodes as the reservoir has features. Each takes the best of a few settings, judged on the last
    quarter of the training steps. The reservoir is not tuned.

    Parameters
    ----------
    model : QRCRegressor
        It is left fitted to the training steps.
    X : array shaped (steps, inputs)
    y : array shaped (steps,)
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
    n_fitted = count_training_steps(len(np.asarray(X)), test_share)
    targets = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
    if targets.shape != np.shape(X)[:1]:
        raise invalid("y", "shaped (steps,)", targets.shape)
    head, tail = _split(X, n_fitted)
    model.fit(head, targets[:n_fitted])
    rows, n_features = check_array(X, dtype=np.float64), model.coef_.size
    spread = rows[:n_fitted].std(axis=0)
    rows = (rows - rows[:n_fitted].mean(axis=0)) / np.where(spread, spread, 1)
    rivals = {
        "linear": [_lagged(lags) for lags in _LAGS],
        "echo state network": [_echoes(n_features, *one) for one in _ECHO_SETTINGS],
    }
    past, known = rows[:n_fitted][-_TUNING_STEPS:], targets[:n_fitted][-_TUNING_STEPS:]
    cut = len(past) * 3 // 4

    def error(features: _Features) -> float:
        predicted = _fit_and_predict(features, past, known, cut, min(model.washout_, cut // 2))
        return float(np.mean((predicted - known[cut:]) ** 2))

    found = {"quantum reservoir": (n_features, model.predict(tail, after=head))}
    for name, choices in rivals.items():
        best = min(choices, key=error)
        predicted = _fit_and_predict(best, rows, targets, n_fitted, model.washout_)
        found[name] = next(best(rows[:1])).shape[1], predicted
    true = targets[n_fitted:]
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
    model: QRCRegressor, X: ArrayLike, y: ArrayLike, *, test_share: float = 0.25
) -> Plan:
    """What `compare_series` would cost with the same arguments. Nothing is submitted."""
    n_fitted = count_training_steps(len(np.asarray(X)), test_share)
    head, tail = _split(X, n_fitted)
    fitting = model.plan_fit(head, np.asarray(y)[:n_fitted])
    return fitting + model.plan_steps(head, len(np.asarray(tail)))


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


def _split(X: ArrayLike, at: int) -> tuple[ArrayLike, ArrayLike]:
    rows = X.iloc if isinstance(X, pd.DataFrame) else np.asarray(X)
    return rows[:at], rows[at:]


def _fit_and_predict(
    features: _Features, rows: FloatArray, targets: FloatArray, n_fitted: int, washout: int
) -> FloatArray:
    """The predictions after step `n_fitted`, from the same ridge readout as the reservoir's."""

    def blocks() -> Iterator[tuple[FloatArray, FloatArray]]:
        parts = gen_batches(n_fitted, _STEPS_AT_ONCE)
        for part, values in zip(parts, features(rows[:n_fitted]), strict=True):
            if part.stop > washout:
                skip = max(0, washout - part.start)
                yield values[skip:], targets[part, None][skip:]

    moments, penalties = fit_moments(blocks(), n_fitted - washout)
    weights, intercept = moments.solve(penalties)
    return np.concatenate([one @ weights + intercept for one in features(rows)])[n_fitted:, 0]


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
