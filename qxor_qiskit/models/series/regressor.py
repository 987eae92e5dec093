"""A quantum reservoir with memory under a linear readout."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from qxor_common.checks import check_positive, check_positive_int
from qxor_qiskit._docstrings import shares_parameters
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.models.base import all_or_nothing
from qxor_qiskit.models.linear.ridge import MAX_FEATURES, Moments, fit_moments
from qxor_qiskit.models.measuring.correction import (
    Correction,
    Training,
    coarsened,
    evenly,
    typical_rows,
)
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.measuring.series import CarriedSeries, ReplayedSeries, SeriesReader
from qxor_qiskit.models.measuring.signal import WEAK_SIGNAL, warn_of_weak_signal
from qxor_qiskit.models.series.base import QRCBase, check_count
from qxor_qiskit.models.series.features import QRCFeatures
from qxor_qiskit.models.series.sequences import (
    PerSeries,
    Series,
    check_series,
    find_horizon,
    history_of,
    is_several,
    labels_of,
    like,
    list_series,
    paired,
)

_LONGEST_WASHOUT = 100
# Earlier rows are dropped if they move so many predictions by under this share of their range.
_COMPARED_STEPS, _FORGOTTEN = 8, 1e-6
# A readout that fits one step to the last digit magnifies its own errors when it runs freely. So
# its penalty is at least this share of the largest variance among the features.
_FREE_RUNNING_PENALTY = 1e-9
_RANGE_MARGIN = 0.1
_NO_TRENDS = (
    "A reservoir cannot follow a trend: if there is one, model the changes from step to step"
)
# Up to here, finding a window's error takes seconds at most.
_PROBED_QUBITS = 8
# The share of a window's scatter that is taken to lie along directions that the trial rows missed.
_UNSEEN_SCATTER = 0.1


@shares_parameters(QRCFeatures)
@dataclass(repr=False, eq=False, kw_only=True)
class QRCRegressor(RegressorMixin, QRCBase):
    """A model of a time series: `QRCFeatures` under a ridge regression for each step.

    A readout of exact features leans on differences that noise would drown. So where the model is
    moved to shots, a window or a device, it solves for the readout again, allowing for their error.
    A fit under noise also solves for exact features, and starts from those on any other backend.

    Parameters
    ----------
    washout : int or None
        The first steps of each series, which drive the reservoir but are not fitted or scored.
        None is 100, or a fifth of the shortest series if that is less.
    penalty : float or None
        Multiplies the squared weights, which are added to the mean squared error. None chooses it
        for each target, by leaving out long stretches of the series in turn.
    adapt : bool
        Wherever the model runs, correct the features to be like those that it was fitted to. On a
        noisy backend that takes a few reference windows. It may change on a fitted model.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        The readout as fitted, shaped as in `Ridge`.
    penalty_ : ndarray of shape (targets,)
    washout_ : int
    horizon_ : int or None
        How many steps ahead of the inputs the targets lie, if they are the same series.
    steps_per_label_ : float or None
        For a model of one label for each series, how many steps a label was fitted to.
    history_ : ndarray or None
        For a model of the next input, the end of the series, where `forecast` starts. It has as
        many rows as the reservoir remembers, and at most 500.

    Examples
    --------
    >>> wave = np.sin(np.arange(420) / 4)[:, None]
    >>> model = QRCRegressor().fit(wave[:400])
    >>> bool(abs(model.forecast(20) - wave[400:]).max() < 0.01)
    True
    """

    washout: int | None = None
    penalty: float | None = None
    adapt: bool = True

    # Model files of earlier releases lack these.
    horizon_ = None
    steps_per_label_ = None

    @all_or_nothing
    def fit(self, X: Series, y: Series | None = None) -> Self:
        """Fit the readout, in memory that does not grow with the number of steps.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them
            In time order, without gaps.
        y : array shaped (steps,) or (steps, targets), a list of them, or None
            What to predict at each step. None is the next row of `X`. One number for each series
            is its label, which is fitted to its mean features after the washout.

        Returns
        -------
        self
        """
        self._begin_fit()
        series, targets = paired(check_series(self, X, reset=True), X, y)
        self.washout_ = skip = self._washout(series)
        if self.penalty is not None:
            check_positive("penalty", self.penalty)
        columns = [one.reshape(len(one), -1) for one in targets]
        n_steps = sum(len(rows) - skip for rows in series)
        self.steps_per_label_ = None if labels_of(X, y) is None else n_steps / len(series)
        self.horizon_ = None if self.steps_per_label_ else find_horizon(series[-1], columns[-1])
        self.history_ = history_of(series[-1], columns[-1]) if self.horizon_ == 1 else None
        with self._fitting(series) as (executor, reader):
            if reader.n_features > MAX_FEATURES:
                raise ValueError(
                    f"The readout takes at most {MAX_FEATURES:,} features, but there are"
                    f" {reader.n_features:,}: lower `n_readouts`, or list fewer `observables`"
                )
            with executor.call_scope(self._plan(reader, [(rows, skip) for rows in series])):
                moments, self.penalty_ = self._fit_moments(reader, series, columns)
            self.moments_, self.noise_, self.exact_fit_ = tuple(moments), reader.noise, None
            self.fitted_window_, self.fitted_shots_ = reader.window, executor.shots
            self.fitted_on_ = self.fitted_distortion_ = None
            if isinstance(reader, ReplayedSeries):
                windows, features = reader.sample or (series[0], None)
                self._note_backend(reader.meter_for(reader.window), windows, features)
            if self.fitted_distortion_ is not None:
                # Noise shortens a reservoir's memory, which no line for each feature imitates.
                exact = CarriedSeries(reader.step, self.settle)
                exact_moments, penalty = self._fit_moments(exact, series, columns)
                self.exact_fit_ = tuple(exact_moments), penalty
            extremes = [extreme(np.vstack(columns), 0) for extreme in (np.min, np.max)]
            self.target_range_ = coarsened(np.array(extremes))
            weights, intercepts = moments.solve(self.penalty_)
            shape = targets[0].shape[1:]
            self.coef_, self.intercept_ = weights.T.reshape(*shape, -1), intercepts.reshape(shape)
            if self.history_ is not None:
                self.history_ = self._remembered(self.history_, reader)
        return self

    def predict(self, X: Series, *, after: Series | None = None) -> PerSeries:
        """One value for each step of `X`, using no later step.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them
        after : the same, or None
            The steps that came just before `X`. They cost nothing on a backend. None is rest.

        Returns
        -------
        array shaped like the targets, or a list of them
            After a fit to one label for each series, it has one for each.
        """
        readout = self._readout(self._reader)
        for rows in self._check_series(X):
            angles = self._to_angles(rows[:: 1 + len(rows) // 10_000])
            if (share := _is_outside(angles, self.angle_range_).any(axis=1).mean()) > 0.05:
                warnings.warn(
                    f"{share:.0%} of these steps lie well outside the fitted range. {_NO_TRENDS}",
                    stacklevel=2,
                )
        predicted = self._map_features(X, after, readout)
        if self.steps_per_label_:
            return np.array([one[min(self.washout_, len(one) // 2) :].mean() for one in predicted])
        return like(X, predicted)

    def score(self, X: Series, y: Series | None = None, sample_weight: None = None) -> float:
        """R^2 of the predictions for `X` after each series' washout.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them
        y : array, a list of them, or None
            As in `fit`.
        sample_weight : None
            Weights are refused.

        Returns
        -------
        float
        """
        if sample_weight is not None:
            raise ValueError("`sample_weight` must be None: a series is scored on all its steps")
        whole = self._check_series(X)
        if self.steps_per_label_:
            if (labels := labels_of(X, y)) is None:
                raise ValueError("`y` must have one label for each series, as it had in `fit`")
            return float(r2_score(labels, self.predict(X)))
        series, targets = paired(whole, X, y)
        shortest = min(map(len, series))
        skip = min(self.washout_, shortest // 2) if self.washout is None else self._washout(series)
        predicted = self.predict(list_series(X))
        pairs = [(y[skip:], p[skip : len(y)]) for y, p in zip(targets, predicted, strict=True)]
        return float(r2_score(*map(np.concatenate, zip(*pairs, strict=True))))

    def forecast(self, n_steps: int, history: ArrayLike | None = None) -> FloatArray:
        """Run freely: each prediction is the next input. The model must be one of the next input.

        Parameters
        ----------
        n_steps : int
        history : array shaped (steps, inputs), or None
            The series to continue. None is the last fitted one, up to and with its last target.

        Returns
        -------
        ndarray
            The `n_steps` rows that follow, shaped like the targets. They stay within the range of
            the fitted targets, widened by a tenth on each side.
        """
        reader, angles = self._reader, self._forecast_start(n_steps, history)
        readout, intercept = self._readout(reader), self.intercept_
        values = np.empty((n_steps, *intercept.shape))
        low, high = self.target_range_.reshape(2, *intercept.shape)
        margin = _RANGE_MARGIN * (high - low)
        with self.meter_.executor.call_scope(self.plan_forecast(n_steps, history)):
            state, row = reader.skip(reader.at_rest(), angles[:-1]), angles[-1:]
            for index in range(n_steps):
                features, state = reader.read(state, row)
                # The readout knows nothing far from the fitted values, and would run away there.
                values[index] = np.clip(readout(features)[0], low - margin, high + margin)
                row = self._to_angles(values[index].reshape(1, -1))
        held = np.flatnonzero(((values == low - margin) | (values == high + margin)) & (margin > 0))
        if len(held):
            warnings.warn(
                f"At step {held[0] // intercept.size + 1} the forecast left the fitted range, and"
                f" was held at its edge. {_NO_TRENDS}",
                stacklevel=2,
            )
        return values

    def plan_fit(self, X: Series, y: Series | None = None) -> Plan:
        """What `fit(X, y)` would cost. Nothing is submitted, and the washout costs nothing.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them
        y : array, a list of them, or None
            As in `fit`.

        Returns
        -------
        Plan
        """
        reader, series = self._plan_fit(X)
        series, _ = paired(series, X, y)
        skip = self._washout(series)
        return self._plan(reader, [(rows, skip) for rows in series])

    def plan_forecast(self, n_steps: int, history: ArrayLike | None = None) -> Plan:
        """What `forecast` would cost. Each step waits for the last, so it takes jobs of its own.

        Parameters
        ----------
        n_steps, history
            As in `forecast`.

        Returns
        -------
        Plan
        """
        reader, known = self._reader, len(self._forecast_start(n_steps, history)) - 1
        n_early = min(n_steps, reader.window or 0)
        early = sum((reader.plan(known + index, 1) for index in range(n_early)), Plan())
        return early + reader.plan(known + n_early, 1) * (n_steps - n_early)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.required = True, False
        # scikit-learn's test has ten inputs, of which the input qubits take only a few components.
        tags.regressor_tags.poor_score = True
        return tags

    def _forecast_start(self, n_steps: int, history: ArrayLike | None) -> FloatArray:
        self.check_fitted()
        check_positive_int("n_steps", n_steps, at_most=10**8)
        if self.history_ is None:
            ahead = f", but those {self.horizon_} steps ahead" if self.horizon_ else ""
            raise ValueError(
                "`forecast` feeds each prediction back as the next input, but this model's targets"
                f" were not the next rows of `X`{ahead}: fit it with `fit(X)`"
            )
        if history is not None and is_several(history):
            raise ValueError("`history` must be one series, but is several")
        return self._to_angles(self.history_ if history is None else self._check_series(history)[0])

    def _washout(self, series: list[FloatArray]) -> int:
        shortest = min(map(len, series))
        washout = min(_LONGEST_WASHOUT, shortest // 5) if self.washout is None else self.washout
        if check_count("washout", washout) >= shortest:
            raise ValueError(
                f"A series must be longer than its washout of {washout:,} steps, but one has"
                f" {shortest:,} with a target (n_samples={shortest}): lower `washout`, or give"
                " more steps"
            )
        return int(washout)

    def _fit_moments(
        self, reader: SeriesReader, series: list[FloatArray], targets: list[FloatArray]
    ) -> tuple[Moments, FloatArray]:
        """The moments of the features that `reader` gives, and the penalty for each target."""
        blocks = self._labelled(reader, series, targets)
        n_steps = sum(len(rows) - self.washout_ for rows in series)
        n_targets = len(series) if self.steps_per_label_ else n_steps
        moments, chosen = fit_moments(blocks, n_targets, self.penalty is None)
        if self.history_ is not None:
            chosen = chosen.clip(min=_FREE_RUNNING_PENALTY * moments.covariance.diagonal().max())
        return moments, np.full_like(chosen, self.penalty) if self.penalty else chosen

    def _labelled(
        self, reader: SeriesReader, series: list[FloatArray], targets: list[FloatArray]
    ) -> Iterator[tuple[FloatArray, FloatArray]]:
        for rows, values in zip(series, targets, strict=True):
            rest, blocks = values[self.washout_ :], self._stream(reader, rows, self.washout_)
            if self.steps_per_label_:
                total = np.sum([one.sum(axis=0) for one in blocks], axis=0, keepdims=True)
                blocks = iter([total / len(rest)])
            for block in blocks:
                yield block, rest[: len(block)]
                rest = rest[len(block) :]

    def _typical_rows(self, count: int) -> FloatArray:
        return typical_rows(evenly(*self.angle_range_), None, count)

    def _training(self, meter: Meter) -> Training | None:
        training = super()._training(meter)
        if training and self.adapt and self.exact_fit_ and meter.origin != self.fitted_on_:
            return replace(training, origin=None, distortion=None, shots=None)
        return training

    def _filters(self) -> bool:
        # Solving for the readout again does that, from the features' true covariance.
        return False

    def _scores(self, values: FloatArray) -> FloatArray:
        return self._readout(self._reader)(values).reshape(len(values), -1)

    def _readout(self, reader: SeriesReader) -> Callable[[FloatArray], FloatArray]:
        """From the features that `reader` gives to predictions, within one call."""
        meter, solved = self.meter_, cache(partial(self._solve, reader))

        def readout(features: FloatArray) -> FloatArray:
            # The correction is known only once the first features have been measured.
            weights, intercept = solved(meter.latest)
            return features @ weights + intercept

        return readout

    def _solve(
        self, reader: SeriesReader, correction: Correction | None
    ) -> tuple[FloatArray, FloatArray]:
        """The weights and intercepts, allowing for whatever error the fitted features lacked."""
        fit, fitted_noise, window = (self.moments_, self.penalty_), self.noise_, self.fitted_window_
        training = self.meter_.training
        if is_away := self.exact_fit_ and training and training.origin is None:
            fit, fitted_noise, window = self.exact_fit_ or fit, 0.0, None
        noise = correction.excess if correction else max(0.0, reader.noise - fitted_noise)
        # Shot noise averages out over the steps that share a label.
        noise = noise / (self.steps_per_label_ or 1)
        moments, size = Moments(*fit[0]), reader.n_features
        if reader.window != window and self.query_.circuit.num_qubits <= _PROBED_QUBITS:
            # A window shifts the features, and scatters them mostly along a few directions.
            deviations = reader.deviations(window, self.angle_range_)
            if training and training.distortion:
                deviations = deviations * training.distortion.slopes
            scatter = np.atleast_2d(np.cov(deviations.T))
            noise = noise + _UNSEEN_SCATTER * scatter.diagonal().mean()
            moments = moments._replace(
                feature_mean=moments.feature_mean + deviations.mean(axis=0),
                covariance=moments.covariance + scatter,
            )
        elif not (is_away or np.any(noise)):
            return self.coef_.T, self.intercept_
        noisy = moments._replace(covariance=moments.covariance + np.eye(size) * noise)
        weights, intercepts = noisy.solve(fit[1])
        # For a ridge regression, weights times covariances are the variance that it explains.
        clean = Moments(*fit[0]).solve(fit[1])[0]
        left, whole = (np.sum(one * moments.cross_covariance, axis=0) for one in (weights, clean))
        if (share := np.min((left + 1e-12) / (whole + 1e-12))) < WEAK_SIGNAL:
            warn_of_weak_signal(
                f"With this window and noise, at most {share:.0%} of the model's signal is left."
            )
        return weights.reshape(self.coef_.T.shape), intercepts.reshape(self.intercept_.shape)

    def _remembered(self, history: FloatArray, reader: SeriesReader) -> FloatArray:
        """The end of `history`, without the rows that no longer change a prediction."""
        if reader.window or self.is_molecule_:
            return history[-(reader.window or len(history)) :]
        exact, angles = CarriedSeries(reader.step, self.settle), self._to_angles(history)

        def predicted(rows: FloatArray) -> FloatArray:
            state = exact.skip(exact.at_rest(), rows[:-_COMPARED_STEPS])
            return exact.read(state, rows[-_COMPARED_STEPS:])[0] @ self.coef_.T

        whole, allowed = predicted(angles), _FORGOTTEN * np.ptp(self.target_range_, axis=0)
        for count in (32, 48, 64, 96, 128, 192, 256):
            if (abs(predicted(angles[-count:]) - whole) <= allowed).all():
                return history[-count:]
        return history


def _is_outside(values: FloatArray, bounds: FloatArray) -> np.ndarray:
    low, high = bounds
    return abs(values - (low + high) / 2) > (0.5 + _RANGE_MARGIN) * (high - low)
