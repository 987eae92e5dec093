"""How a model's features compare with their shot noise, and how many shots the model needs.

Everything is computed without noise, for ideal shots. No device is used.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from qiskit.quantum_info import PauliList
from scipy.special import ndtr
from sklearn.base import BaseEstimator, is_regressor
from sklearn.pipeline import Pipeline

from qxor_common.checks import check_choice, check_positive, check_positive_int, invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.analysis.quantumness import Quantumness, quantumness
from qxor_qiskit.circuits.bases import measurement_bases
from qxor_qiskit.circuits.observables import pauli_names
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.display import COLORS, GREY, Table, notebook_axes, notebook_html
from qxor_qiskit.models.width import ideal_executor

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Up to these sizes, all features are taken together by default.
MAX_QUBITS, MAX_JOINT_FEATURES = 16, 1_000
MAX_FEATURES = 5_000
_GROUP_SIZES = {"qubits": 1, "pairs": 2}
MAX_ROWS = 1_000
# `shots_needed` keeps the share of labels, or of a regressor's variance, due to noise below this.
NOISE_SHARE = 0.01
_SHOT_CHOICES = 2 ** np.arange(31)
# Features lie in [-1, 1], so a smaller spread is rounding error.
_NO_SPREAD = 1e-9
_MOST_LABELLED_FEATURES = 36

# The indices of the features on each group of qubits.
Groups = Mapping[tuple[int, ...], list[int]]


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """What `diagnose` found.

    Attributes
    ----------
    features : DataFrame
        Each feature's `spread` (standard deviation over the rows), its `shot_noise` (root mean
        square standard error at `shots`) and their ratio, `signal_to_noise`.
    rank : int
        The number of linearly independent features that vary.
    noise_to_signal : array
        beta_k^2 of each eigentask, rising from 0 for the constant function. These solve
        V r = beta^2 G r, for the features' Gram matrix G and their mean one-shot covariance V.
    shots : int
        The shots for which `features` is given.
    shots_needed : int or None
        The smallest power of two at which shot noise should change under 1% of a classifier's
        predictions, or add under 1% to the variance of a regressor's. None unless the readout is
        linear, or if no number of shots will do.
    is_regression : bool
        Whether `shots_needed` is by the rule for regressors.
    eigentasks : DataFrame
        For each eigentask but the constant: the `qubits` of its group, its `noise_to_signal`, and a
        column for each feature with that feature's weight in it.
    is_approximate : bool
        Whether the values are from the approximate engine.
    quantum : Quantumness
        Entanglement, concentration, the Fourier spectrum, a surrogate, and a `conclusion`.

    Examples
    --------
    >>> import pandas as pd
    >>> Diagnostics(pd.DataFrame(), 1, np.array([0.0, 100.0]), 100, None).capacity()
    1.5
    """

    features: pd.DataFrame
    rank: int
    noise_to_signal: FloatArray
    shots: int
    shots_needed: int | None
    is_regression: bool = False
    eigentasks: pd.DataFrame = field(default_factory=pd.DataFrame)
    is_approximate: bool = False
    quantum: Quantumness | None = None

    def capacity(self, shots: float | None = None) -> float:
        """How many functions of the input can be resolved: sum_k 1 / (1 + beta_k^2 / shots).

        This is the resolvable expressive capacity of Hu et al., arXiv:2307.16083.

        Parameters
        ----------
        shots : float or None
            None takes the `shots` of the diagnosis.

        Returns
        -------
        float
            It counts the constant function, so it grows from 1 to `rank + 1`. Groups of qubits
            count as independent, so with several it may be higher.
        """
        shots = self.shots if shots is None else check_positive("shots", shots)
        return float(np.sum(1 / (1 + self.noise_to_signal / shots)))

    def plot(self, ax: "Axes | None" = None, kind: str = "features") -> "Axes":
        """Draw one of the report's two figures.

        Parameters
        ----------
        ax : matplotlib Axes or None
            Where to draw. None makes a new figure.
        kind : "features" or "capacity"
            Each feature's spread beside its shot noise, or the capacity as the shots grow.

        Returns
        -------
        matplotlib Axes
        """
        plots = {"features": _plot_features, "capacity": _plot_capacity}
        check_choice("kind", kind, plots)
        return plots[kind](self, ax)

    def _repr_html_(self) -> str:
        return notebook_html(diagnostics_summary(self))


def diagnose(
    model: BaseEstimator, X: ArrayLike, shots: int = 1024, *, groups: str | None = None
) -> Diagnostics:
    """Set a fitted model's features against their shot noise, and say what is quantum about it.

    Parameters
    ----------
    model : a fitted QELM or VQC estimator, or a Pipeline that ends in one
        Of up to 5,000 features. Its backend is not used, unless that is "approximate", which also
        stands in where the exact engine cannot reach.
    X : array of shape (rows, columns)
        Typical rows. Of more than 1,000, a fixed sample is taken.
    shots : int
        For each circuit.
    groups : "qubits", "pairs" or None
        Find the eigentasks of each qubit alone, or of (0, 1), (2, 3) and so on. Groups then count
        as independent. None takes all features together, up to 16 qubits and 1,000 features, and
        beyond that is "pairs".

    Returns
    -------
    Diagnostics

    Examples
    --------
    >>> from qxor_qiskit import make_xor, xor_qelm
    >>> X, y = make_xor(random_state=0)
    >>> diagnose(xor_qelm().fit(X, y), X).rank
    12
    """
    shots = check_positive_int("shots", shots)
    if isinstance(model, Pipeline):
        rows = model[:-1].transform(X) if len(model) > 1 else X
        return diagnose(model[-1], rows, shots, groups=groups)
    if not hasattr(model, "angles"):
        raise invalid("model", "a QELM or VQC estimator", model)
    rows, query, weights = model.angles(X), model.query_, model.circuit_weights_
    if type(query) is not Query or not isinstance(query.observables, PauliList):
        raise ValueError("diagnostics take single Paulis, read at one time from ordinary rows")
    members = _grouped(query.observables, groups)
    if len(rows) > MAX_ROWS:
        rows = np.random.default_rng(0).choice(rows, MAX_ROWS, replace=False)
    executor = ideal_executor(query, model.backend)
    one_shot = _OneShotNoise(
        query, members, partial(executor.expectations, rows=rows, weights=weights)
    )
    values, covariance = one_shot.values, one_shot.mean_covariance()
    names = pauli_names(query.observables)
    features = pd.DataFrame(
        {
            "feature": names,
            "spread": values.std(axis=0),
            "shot_noise": np.sqrt(covariance.diagonal().clip(min=0) / shots),
        }
    )
    features["signal_to_noise"] = features["spread"] / features["shot_noise"]
    tasks = _eigentask_table(members, names, values, covariance)
    return Diagnostics(
        features,
        int(np.linalg.matrix_rank((values - values.mean(axis=0)) / len(values) ** 0.5, _NO_SPREAD)),
        np.sort(np.append(0.0, tasks["noise_to_signal"])),
        shots,
        _shots_needed(model, values, one_shot),
        is_regressor(model),
        tasks,
        not executor.is_exact,
        quantumness(model, rows, values, executor),
    )


def _grouped(paulis: PauliList, groups: str | None) -> Groups:
    """The features by the groups of qubits that they act on."""
    check_choice("groups", groups, (None, *_GROUP_SIZES))
    if len(paulis) > MAX_FEATURES:
        raise ValueError(
            f"diagnostics take at most {MAX_FEATURES:,} features, but the model has {len(paulis):,}"
        )
    width = paulis.num_qubits
    is_joint = groups is None and width <= MAX_QUBITS and len(paulis) <= MAX_JOINT_FEATURES
    size, found = width if is_joint else _GROUP_SIZES[groups or "pairs"], defaultdict(list)
    for index, acts in enumerate(paulis.x | paulis.z):
        own = np.isin(np.arange(width) // size, np.flatnonzero(acts) // size) | is_joint
        found[tuple(np.flatnonzero(own).tolist())].append(index)
    return found


def _eigentask_table(
    groups: Groups, names: list[str], values: FloatArray, covariance: FloatArray
) -> pd.DataFrame:
    labels, blocks = [], []
    for qubits, own in groups.items():
        # In the basis that whitens the signal, V r = beta^2 G r is an ordinary eigenproblem.
        centered = (values[:, own] - values[:, own].mean(axis=0)) / np.sqrt(len(values))
        _, spreads, axes = np.linalg.svd(centered, full_matrices=False)
        whitening = axes[spreads > _NO_SPREAD] / spreads[spreads > _NO_SPREAD, None]
        variances, directions = np.linalg.eigh(covariance[np.ix_(own, own)])
        # Singular values keep the small ratios accurate beside ones that are 1e18 times larger.
        noise = whitening @ (directions * np.sqrt(variances.clip(min=0)))
        mixing, ratios, _ = np.linalg.svd(noise, full_matrices=False)
        blocks.append(np.zeros((len(ratios), len(names))))
        blocks[-1][:, own] = (mixing.T @ whitening)[::-1]
        labels += [(qubits, ratio**2) for ratio in ratios[::-1]]
    table = pd.DataFrame(labels, columns=["qubits", "noise_to_signal"])
    return pd.concat([table, pd.DataFrame(np.vstack(blocks), columns=names)], axis=1)


class _OneShotNoise:
    """Each row's covariance of the features in one shot: overlap_ij (<P_i P_j> - <P_i><P_j>).

    `overlap_ij` is nonzero where features i and j come from the same shots. The covariance is never
    built row by row, since pairs of features far outnumber their distinct products.
    """

    def __init__(self, query: Query, groups: Groups, run: Callable[[Query], FloatArray]) -> None:
        bases, paulis = measurement_bases(query), query.observables
        shares = np.zeros((len(bases), len(paulis)))
        for share, basis in zip(shares, bases, strict=True):
            share[basis.members] = 1
        # A feature that several circuits determine is the mean of their readings.
        shares /= shares.sum(axis=0).clip(min=1)
        self._overlap = np.zeros((len(paulis), len(paulis)))
        for own in groups.values():
            self._overlap[np.ix_(own, own)] = shares[:, own].T @ shares[:, own]
        self._pairs = first, second = np.nonzero(self._overlap)
        codes = np.packbits(np.hstack([paulis.z, paulis.x]), axis=1)
        distinct, inverse = np.unique(codes[first] ^ codes[second], axis=0, return_inverse=True)
        bits = np.unpackbits(distinct, axis=1, count=2 * paulis.num_qubits).astype(bool)
        products = PauliList.from_symplectic(*np.hsplit(bits, 2))
        self._product = inverse.ravel()
        found = run(replace(query, observables=paulis + products))
        self.values, self._moments = np.split(found, [len(paulis)], axis=1)

    def mean_covariance(self) -> FloatArray:
        covariance = -self.values.T @ self.values / len(self.values)
        covariance[self._pairs] += self._moments.mean(axis=0)[self._product]
        return self._overlap * covariance

    def variances(self, weights: FloatArray, rows: NDArray[np.bool_]) -> FloatArray:
        """The one-shot variance of `features @ weights` in each of the chosen rows."""
        form = self._overlap * np.outer(weights, weights)
        moments = self._moments[rows] @ np.bincount(self._product, form[self._pairs])
        return moments - np.sum(self.values[rows] @ form * self.values[rows], axis=1)


def _shots_needed(model: BaseEstimator, values: FloatArray, one_shot: _OneShotNoise) -> int | None:
    readout = getattr(model, "readout_", model)
    if getattr(readout, "coef_", None) is None:
        return None
    slopes = np.atleast_2d(readout.coef_)
    scores = values @ slopes.T + readout.intercept_
    if is_regressor(model):
        noise = np.sum(slopes @ one_shot.mean_covariance() * slopes, axis=1)
        shares = np.max(noise / scores.var(axis=0).clip(min=_NO_SPREAD**4)) / _SHOT_CHOICES
    elif hasattr(readout, "predict_proba") and len(slopes) in (1, len(model.classes_)):
        shares = _changed_labels(slopes, scores, one_shot)
    else:
        return None
    enough = _SHOT_CHOICES[shares < NOISE_SHARE]
    return int(enough[0]) if len(enough) else None


def _changed_labels(slopes: FloatArray, scores: FloatArray, one_shot: _OneShotNoise) -> FloatArray:
    """The share of labels that shot noise changes, at each of `_SHOT_CHOICES`.

    The margin between a row's two highest class scores is taken as normally distributed.
    """
    if len(slopes) == 1:
        slopes, scores = np.vstack([0 * slopes, slopes]), np.hstack([0 * scores, scores])
    runner_up, winner = np.argsort(scores, axis=1)[:, -2:].T
    margins = np.diff(np.sort(scores, axis=1)[:, -2:])[:, 0]
    variances = np.empty(len(scores))
    for first, second in set(zip(winner, runner_up, strict=True)):
        rows = (winner == first) & (runner_up == second)
        variances[rows] = one_shot.variances(slopes[first] - slopes[second], rows)
    sigmas = margins / np.sqrt(variances.clip(min=np.finfo(float).tiny))
    return ndtr(-np.outer(np.sqrt(_SHOT_CHOICES), sigmas)).mean(axis=1)


def diagnostics_summary(found: Diagnostics) -> tuple[str, Table]:
    """The findings in words, and the table of features."""
    features = found.features
    text = (
        f"The {len(features)} features have rank {found.rank}. At {found.shots:,} shots, the "
        f"median feature varies {features['signal_to_noise'].median():.3g} times as much as its "
        f"shot noise, and the eigentask capacity is {found.capacity():.1f} of "
        f"{len(found.noise_to_signal)}."
    )
    if len(found.eigentasks) > found.rank:
        text += " That is a sum over groups of qubits, and counts some functions more than once."
    if found.shots_needed:
        effect = "add under {} to the variance of" if found.is_regression else "change under {} of"
        text += (
            f" With {found.shots_needed:,} shots, shot noise alone should"
            f" {effect.format(f'{NOISE_SHARE:.0%}')} the predictions."
        )
    if found.quantum:
        text += f" {found.quantum.conclusion}"
    engine = "approximate" if found.is_approximate else "exact"
    return text, Table("features", f"Each feature, on the {engine} engine.", features, max_rows=36)


def _plot_features(found: Diagnostics, ax: "Axes | None") -> "Axes":
    """Each feature's spread over the rows, beside its shot noise."""
    axes = notebook_axes(ax, (6.4, 3.6))
    features, positions = found.features, np.arange(len(found.features))
    axes.bar(positions, features["spread"], color=COLORS[0], label="spread over the rows")
    label = f"shot noise at {found.shots:,} shots"
    axes.plot(positions, features["shot_noise"], "_", color=COLORS[1], mew=2, label=label)
    if len(features) <= _MOST_LABELLED_FEATURES:
        axes.set_xticks(positions, features["feature"], rotation=90, fontsize=8)
    axes.set(xlabel="feature", ylabel="standard deviation")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return axes


def _plot_capacity(found: Diagnostics, ax: "Axes | None") -> "Axes":
    """The eigentask capacity as the shots grow, up to its limit."""
    axes, shots = notebook_axes(ax, (4.8, 3.6)), np.geomspace(1, 1e8, 80)
    axes.semilogx(shots, [found.capacity(count) for count in shots], color=COLORS[0])
    axes.plot(found.shots, found.capacity(), "o", color=COLORS[1])
    axes.axhline(len(found.noise_to_signal), color=GREY, lw=0.8, ls=":")
    axes.set(xlabel="shots", ylabel="eigentask capacity", ylim=(0, None))
    return axes
