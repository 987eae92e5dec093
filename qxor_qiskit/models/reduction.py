"""From standardised columns to fewer angles: by their variance, or with the targets in view."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.extmath import svd_flip

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.models.linear.ridge import Moments

# Whitening treats an axis as having at least this share of the mean variance.
_WHITENING_FLOOR = 0.003
# It is worth trying when some direction has less than this share.
THIN = 0.1
# Maps are compared on at least and at most so many different rows. The best is fitted to more.
FEWEST_ROWS, _COMPARED_ROWS, _FITTED_ROWS = 60, 1_500, 20_000
# A map must take away this share of the usual one's held-out error, and so many standard errors.
# One that looks at the targets fits its own rows too well, and so must gain more.
_WHITENED_GAIN, _AIMED_GAIN, _STANDARD_ERRORS = 0.1, 0.3, 2.5
# The chance of taking any useless column for one that matters.
_FALSE_ALARMS = 0.01
# Products of different columns are screened among at most so many.
_MOST_PAIRED = 300
# In units of the features' mean variance. The least is about what shot noise leaves of a feature.
_PENALTIES = (0.003, 0.05, 1.0)
# Maps are judged with this share of the targets clipped at either end.
_TAIL = 0.05
MOST_CLASSES = 32
# Beyond so many angles a quadratic model of them is too large to judge by.
_MOST_JUDGED = 24


class Aim(NamedTuple):
    """The `targets` as columns of numbers, and what the circuit allows.

    A circuit of the user's own `is_fixed`: it takes a set number of angles, and only too many
    columns are mixed for it.
    """

    targets: FloatArray
    is_fixed: bool = False


class Reduction(NamedTuple):
    """A matrix from standardised columns to standard scores. `words` may name "{columns}"."""

    components: FloatArray
    words: str


# From standardised rows, their weights and their centred targets. None is no such map.
Method = Callable[[FloatArray, FloatArray, FloatArray], Reduction | None]


def target_columns(y: np.ndarray, is_class: bool) -> FloatArray:
    """Numbers as they are, and a column for each of the commonest classes."""
    if not is_class:
        return np.asarray(y, dtype=float).reshape(len(y), -1)
    _, labels, counts = np.unique(np.ravel(y), return_inverse=True, return_counts=True)
    classes = [1] if len(counts) <= 2 else np.argsort(-counts, kind="stable")[:MOST_CLASSES]
    return np.equal.outer(labels, classes).astype(float)


def principal_components(
    scores: FloatArray, weights: FloatArray, count: int, whiten: bool, blend: bool
) -> Reduction:
    """The leading `count` of them, as `fit_scaling` describes. Overwrites `scores`."""
    axes, variances = _principal_axes(scores, weights)
    held, width = variances[:count], scores.shape[1]
    words = (
        f"{'reduced' if len(held) < width else 'turned'} {width} columns to {len(held)}"
        f"{' whitened' * whiten} principal components, which hold"
        f" {held.sum() / variances.sum():.1%} of their variance"
    )
    return Reduction(axes[:, :count] @ _gains(held, whiten, blend), words)


def reduce_towards(
    aim: Aim,
    X: FloatArray,
    weights: FloatArray,
    standardised: Callable[[FloatArray], FloatArray],
    count: int,
    blend: bool,
) -> Reduction | None:
    """A map to at most `count` angles that clearly beats the usual one, if there is any.

    Each is judged by the held-out error of a quadratic ridge regression on its angles.
    """
    width = standardised(X[:1]).shape[1]
    is_wide, size = width > count, min(width, count)
    if len(X) < FEWEST_ROWS or size > _MOST_JUDGED or (aim.is_fixed and not is_wide):
        return None
    data = _distinct_sample(X, weights, aim.targets, standardised, _FITTED_ROWS)
    if len(data[0]) < FEWEST_ROWS or not data[2].any():
        return None

    def usual(scores: FloatArray, weights: FloatArray, _: FloatArray, whiten: bool) -> Reduction:
        if not (is_wide or whiten):
            return Reduction(np.eye(width), "")
        return principal_components(scores.copy(), weights, count, whiten, blend)

    methods: list[Method] = []
    if is_wide:
        methods += [partial(_columns, count=count, fills=aim.is_fixed)]
        sizes = [True] if aim.is_fixed else [False, True]
        methods += [partial(_directions, count=count, fills=fills) for fills in sizes]
    elif (variances := _principal_axes(data[0].copy(), data[1])[1])[-1] < THIN * variances.mean():
        methods += [partial(usual, whiten=True)]
    if not methods:
        return None
    some = [part[:_COMPARED_ROWS] for part in data]
    some[2] = _without_tails(some[2])
    before = _held_out_errors(partial(usual, whiten=False), *some)
    errors = [_held_out_errors(method, *some) for method in methods]
    best = int(np.argmin(np.mean(errors, axis=1)))
    gain = before - errors[best]
    needed = (_AIMED_GAIN if is_wide else _WHITENED_GAIN) * before.mean()
    # Where the usual map explains next to nothing, half as much again is a clear gain too.
    needed = min(needed, (1 - before.mean()) / 2)
    is_clear = gain.mean() > max(needed, _STANDARD_ERRORS * gain.std() / len(gain) ** 0.5)
    return methods[best](*data) if is_clear else None


def _distinct_sample(
    X: FloatArray,
    weights: FloatArray,
    targets: FloatArray,
    standardised: Callable[[FloatArray], FloatArray],
    most: int,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Shuffled scores, weights and standardised targets. Copies would give each other away."""
    rng = np.random.default_rng(0)
    taken = rng.choice(len(X), most, replace=False) if len(X) > most else slice(None)
    scores, targets = standardised(X[taken]), targets[taken]
    keys = np.hstack([scores, targets]) @ rng.normal(size=scores.shape[1] + targets.shape[1])
    _, firsts, owners = np.unique(keys.round(9), return_index=True, return_inverse=True)
    order = rng.permutation(len(firsts))
    rows, weights = firsts[order], np.bincount(owners, weights[taken])[order].astype(float)
    centred = targets[rows] - np.average(targets[rows], axis=0, weights=weights)
    spreads = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    return scores[rows], weights / weights.mean(), centred / np.where(spreads > 0, spreads, 1)


def _without_tails(targets: FloatArray) -> FloatArray:
    """Clipped and standardised again, so that a few rows do not decide. A class stays as it is."""
    low, high = np.quantile(targets, [_TAIL, 1 - _TAIL], axis=0)
    clipped = np.where(low < high, targets.clip(low, high), targets)
    return clipped / np.where((spreads := clipped.std(axis=0)) > 0, spreads, 1)


def _held_out_errors(
    method: Method, scores: FloatArray, weights: FloatArray, targets: FloatArray
) -> FloatArray:
    """Each row's weighted squared error, at the best penalty."""
    errors = np.zeros((len(_PENALTIES), len(scores)))
    for train, test in KFold(3).split(scores):
        own = weights[train] / weights[train].sum()
        found = method(scores[train], weights[train], targets[train])
        angles = 0.7 * scores @ found.components if found else 0 * scores[:, :1]
        features = PolynomialFeatures(include_bias=False).fit_transform(angles)
        means = own @ features[train], own @ targets[train]
        centred = features[train] - means[0]
        moments = Moments(*means, centred.T * own @ centred, centred.T * own @ targets[train])
        unit = moments.covariance.diagonal().mean() or 1.0
        for error, (slopes, offsets) in zip(
            errors, moments.path(np.multiply(_PENALTIES, unit)), strict=True
        ):
            error[test] = np.mean((features[test] @ slopes + offsets - targets[test]) ** 2, axis=1)
    return min(errors * weights, key=np.sum)


def _columns(
    scores: FloatArray, weights: FloatArray, targets: FloatArray, count: int, fills: bool
) -> Reduction | None:
    """The columns that correlate with a target, alone, squared or times another column."""
    width, strengths = scores.shape[1], []
    # By its ranks, since a few large targets would hide how clear a correlation is.
    for column in rankdata(targets, axis=0).T:
        own = (column - np.average(column, weights=weights)) * weights
        # Each sum over the rows is in units of what chance alone would make it.
        terms = [scores - scores.mean(axis=0), scores**2 - np.mean(scores**2, axis=0)]
        strengths += [abs(own @ one) / np.sqrt(own**2 @ one**2 + 1e-300) for one in terms]
        if width <= _MOST_PAIRED:
            squares = scores**2
            chance = np.sqrt(squares.T * own**2 @ squares + 1e-300)
            strengths.append((abs(scores.T * own @ scores) / chance).max(axis=0))
    strength = np.max(strengths, axis=0)
    n_tests = targets.shape[1] * width * (2 + width / 2 * (width <= _MOST_PAIRED))
    n_clear = int(np.sum(strength > -ndtri(_FALSE_ALARMS / 2 / n_tests)))
    if not n_clear:
        return None
    chosen = np.sort(
        np.argsort(-strength, kind="stable")[: count if fills else min(count, n_clear)]
    )
    words = f"kept the {len(chosen)} of {width} columns that say most of the target: {{columns}}"
    return Reduction(np.equal.outer(np.arange(width), chosen).astype(float), words)


def _directions(
    scores: FloatArray, weights: FloatArray, targets: FloatArray, count: int, fills: bool
) -> Reduction | None:
    """Those of a ridge regression. If it `fills`, the principal axes of what is left follow."""
    penalties = len(scores) * np.logspace(-3, 1, 5)
    slopes = RidgeCV(penalties).fit(scores, targets, weights).coef_.reshape(-1, scores.shape[1]).T
    mixing, variances = _principal_axes(scores @ slopes, weights)
    if not len(variances):
        return None
    aimed = (slopes @ mixing / np.sqrt(variances))[:, :count]
    words = f"reduced {scores.shape[1]} columns to {aimed.shape[1]} along which the target varies"
    if not fills or aimed.shape[1] == count:
        return Reduction(aimed, words)
    centred = scores - np.average(scores, axis=0, weights=weights)
    rest = np.eye(len(aimed)) - aimed @ np.linalg.lstsq(centred @ aimed, centred)[0]
    axes, variances = _principal_axes(scores @ rest, weights)
    others = (rest @ axes)[:, : count - aimed.shape[1]] / np.sqrt(variances[:1])
    return Reduction(np.hstack([aimed, others]), f"{words}, and {others.shape[1]} principal axes")


def _gains(variances: FloatArray, whiten: bool, blend: bool) -> FloatArray:
    """The matrix from principal components with these variances to standard scores."""
    if blend and not whiten:
        return dct(np.eye(len(variances)), type=4, norm="ortho") / np.sqrt(variances[0])
    gains = np.ones(len(variances))
    if whiten:
        gains /= np.sqrt(variances + _WHITENING_FLOOR * variances.mean())
    return np.diag(gains) / np.sqrt(np.mean(variances * gains**2))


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
