"""The one object that measures, for every model, layer, search and study."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import inf
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Pullback, Query, stack_rows
from qxor_qiskit.exceptions import NotMeasured
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fourier import FourierSeries, measure_series, plan_series, series_rows
from qxor_qiskit.models.measuring.correction import (
    ROW_COUNTS,
    Adaptation,
    Correction,
    Training,
    distortion_of,
    rows_worth_measuring,
)
from qxor_qiskit.models.measuring.response import Distortion
from qxor_qiskit.models.measuring.rounds import (
    TYPICAL_SAVING,
    measure_until_settled,
    shots_by_round,
)
from qxor_qiskit.models.measuring.signal import (
    FEWEST_CHECKED,
    MOST_CHECKED,
    WEAK_SIGNAL,
    Outputs,
    warn_of_weak_signal,
)
from qxor_qiskit.models.width import widest_cone

T = TypeVar("T")
# A fit on a noisy backend simulates at most this many of its rows.
_SIMULATED_ROWS = 64
_NO_ROWS = np.empty((0, 0))


@dataclass
class MeasuredGrid:
    """A Fourier series, with the executor's `conditions` when it was measured.

    One that was read from a file has the `Meter.origin` of its values instead. `is_trained_on` says
    that the model's readout was fitted to this very series.
    """

    series: FourierSeries | None = None
    conditions: str | None = None
    origin: str | None = None
    is_trained_on: bool = False


@dataclass(eq=False)
class Meter:
    """Measures a query at fixed weights on an executor.

    With `once`, every row is taken from the Fourier series in `grid`, which is measured at the
    first need. With a `training`, values are corrected to be like those of the training rows, and
    `adaptation` reports on the `latest` correction. Without one, they stay as measured.

    `simulate` gives the exact values of rows in place of the exact engine. A fit under noise finds
    them only if no light cone is wider than `simulated_qubits`.
    """

    executor: Executor
    query: Query
    weights: ArrayLike = ()
    once: bool = False
    training: Training | None = None
    grid: MeasuredGrid = field(default_factory=MeasuredGrid)
    simulate: Callable[[FloatArray], FloatArray] | None = None
    simulated_qubits: int = 20
    latest: Correction | None = None
    adaptation: Adaptation | None = None
    _recent: Outputs | None = field(default=None, init=False)

    @property
    def origin(self) -> str | None:
        """A hash of the noisy backend and options that values come from, or None without noise."""
        if self.once and self.grid.origin:
            return self.grid.origin
        return self.executor.conditions() if self.executor.is_noisy else None

    def of(self, query: Query, weights: ArrayLike = ()) -> "Meter":
        """A meter for another query, which shares this one's backend, usage and budget."""
        return Meter(self.executor, query, weights)

    def plan(self, n_rows: int, *, labels_only: bool = False, gradient: bool = False) -> Plan:
        """The most that `read`, or a `gradient`, could spend on this many plain rows."""
        if gradient:
            return self.executor.plan(self.query, n_rows, gradient=True)
        rounds = self._rounds(labels_only)
        references = self._references(n_rows, rounds) if self.needs_correction() else _NO_ROWS
        return self._plan(n_rows, len(references), rounds)

    def measure(self, angles: FloatArray) -> FloatArray:
        """The values that the model expects, shaped (rows, observables)."""
        return self.read([angles], len(self.query.plain_rows(angles)), np.asarray)[0]

    def read(
        self,
        batches: Iterable[FloatArray],
        n_rows: int,
        use: Callable[[FloatArray], T],
        labels_only: bool = False,
    ) -> list[T]:
        """What `use` makes of the values of each batch of angles, in one call on `n_rows` in all.

        With `labels_only`, adaptive shots may stop as soon as a row's class is settled.
        """
        rounds, executor = self._rounds(labels_only), self.executor
        corrects = self.needs_correction()
        references = self._references(n_rows, rounds) if corrects else _NO_ROWS
        # A call that is already open has been planned as a whole.
        plan = NOTHING if executor.is_in_call else self._plan(n_rows, len(references), rounds)
        if corrects:
            # This comes first, so that a circuit too wide to simulate costs nothing.
            _ = self._exact
        results = []
        with executor.call_scope(plan) as call:
            # One correction serves a whole call, such as all the steps of a forecast.
            correction = cast(Correction | None, call.kept.get(self))
            for angles in batches:
                if corrects and not self.once and (values := self._by_call(angles)) is not None:
                    results.append(use(values))
                    continue
                series = self.fourier_series(angles) if self.once else None
                is_due = corrects and not correction
                if is_due and (series or rounds or self._began_apart(angles, references)):
                    correction = call.kept[self] = self.calibrate(references)
                if series:
                    values = series.evaluate(angles)
                elif rounds:
                    scores = partial(self._scores, correction)
                    values = measure_until_settled(
                        self.estimate, self.query, angles, rounds, scores
                    )
                elif corrects and not correction:
                    rows = stack_rows(angles, references)
                    measured = executor.estimate(self.query, rows, self.weights)
                    call.log.mark_references(len(references), len(self.query.parts))
                    values = measured.values[: len(angles)]
                    correction = call.kept[self] = self.correction(measured, references)
                else:
                    values = executor.expectations(self.query, angles, self.weights)
                if correction:
                    self._check(correction, angles, values, bool(rounds))
                results.append(use(correction.apply(values) if correction else values))
                # Or two batches would be in memory at once.
                del values
        return results

    def submit(self, angles: FloatArray) -> None:
        """Within `Executor.record`: have measured what `measure` would, and compute nothing."""
        executor, references = self.executor, _NO_ROWS
        with executor.call_scope(NOTHING) as call:
            if self.once:
                angles, references = series_rows(executor, self.query, angles, self.weights)
            elif self in call.kept:
                pass
            elif self.needs_correction():
                references = self._references(len(self.query.plain_rows(angles)), [])
            elif call.mode == "prepare" and self.training and self.training.adapts:
                # Nobody knows yet what will run these circuits.
                references = self.reference_rows(len(self.query.plain_rows(angles)))
            call.kept[self] = None
            executor.submit(
                self.query, stack_rows(angles, references), self.weights, len(references)
            )

    def estimate(self, angles: FloatArray, shots: int | None = None) -> Estimate:
        """The values as measured, with their standard errors. `shots` replaces the executor's."""
        if self.once:
            return self.fourier_series(angles).estimate(angles)
        return self.executor.estimate(self.query, angles, self.weights, shots=shots)

    def differentiate(self, angles: FloatArray, weights: FloatArray) -> tuple[FloatArray, Pullback]:
        """The values as measured at these weights, and their pullback."""
        return self.executor.differentiate(self.query, angles, weights)

    def differentiator(self) -> Callable[[FloatArray, FloatArray], tuple[FloatArray, Pullback]]:
        """`differentiate` for a training loop, without its checks and copies."""
        return self.executor.differentiator(self.query)

    def spend(self, cost: Plan) -> None:
        """Book the cost of values that were computed here in place of running circuits."""
        with self.executor.call_scope(NOTHING) as call:
            call.spend(cost)

    def exact_values(self, angles: FloatArray) -> FloatArray:
        """The values without any noise."""
        if self.simulate:
            return self.simulate(angles)
        return Executor().expectations(self.query, angles, self.weights)

    def distortion(self, angles: FloatArray, values: FloatArray) -> Distortion | None:
        """How the backend distorted `values`. None without noise, or if simulating is too slow."""
        if self.origin is None or widest_cone(self.query) > self.simulated_qubits:
            return None
        some = slice(None, None, 1 + len(angles) // _SIMULATED_ROWS)
        exact = self.exact_values(angles[some])
        return distortion_of(self.query, exact, values[some], self.executor.shots)

    def needs_correction(self) -> bool:
        """Whether the values may be unlike those that the model was trained on."""
        training, executor = self.training, self.executor
        if not (training and training.adapts) or (self.once and self._is_grid_of_training):
            return False
        if training.origin and training.distortion is None:
            if self.origin != training.origin:
                warnings.warn(
                    "The model cannot adapt to this backend, so it reads values as measured. It was"
                    " fitted on another, noisy one, and could not be simulated to learn how that"
                    " distorts them. Fit it here, or set `adapt=False`.",
                    stacklevel=4,
                )
            return False
        # More shot noise than in training calls for a filter, or at least for a check.
        has_fewer_shots = (executor.shots or inf) < (training.shots or inf)
        if training.origin is None and not self._is_noisy:
            # A model that was fitted with shots may be beyond the exact engine.
            is_simulable = not training.shots or widest_cone(self.query) <= self.simulated_qubits
            return has_fewer_shots and is_simulable and (training.filters or training.classifies)
        # A real device drifts, so it is never known to be as it was.
        may_drift = executor.is_remote or (self.once and self.grid.origin)
        if (
            executor.replay
            and not self.once
            and len(executor.replay.references(self.query, self.weights))
        ):
            may_drift = any(call.is_remote for call in executor.replay.record.calls)
        return bool(
            (has_fewer_shots and training.filters) or may_drift or self.origin != training.origin
        )

    def reference_rows(self, n_rows: float) -> FloatArray:
        """The made-up rows that a correction for a call on `n_rows` rests on, if there is noise."""
        assert self.training
        if (replay := self.executor.replay) and not self.once:
            if not len(rows := replay.references(self.query, self.weights)):
                raise NotMeasured(
                    "The record has no reference rows for this circuit, which the model needs to "
                    "correct for the device. Set `adapt=False`, or fit the model on the record"
                )
            return rows
        rows = self.training.rows(ROW_COUNTS[-1])
        # From a Fourier series they cost nothing.
        return rows if self.once else rows[: rows_worth_measuring(n_rows)]

    def calibrate(self, references: FloatArray) -> Correction:
        """Measure any reference rows by themselves, and fit the correction."""
        if self.once and not len(references):
            # The shot noise of a Fourier series is not that of one circuit.
            return self.correction(self.estimate(self.reference_rows(0)), _NO_ROWS)
        if not len(references):
            return self.correction(None, references)
        with self.executor.call_scope(NOTHING) as call:
            measured = self.estimate(references)
            call.log.mark_references(0 if self.once else len(references), len(self.query.parts))
        return self.correction(measured, references)

    def correction(self, measured: Estimate | None, references: FloatArray) -> Correction:
        """The correction, from values of any rows of the model's own and then of `references`."""
        assert self.training
        own = found = None
        if measured:
            n_own = len(measured.values) - len(references)
            parts = zip(*(np.split(part, [n_own]) for part in measured), strict=True)
            own, found = (Estimate(*part) if len(part[0]) else None for part in parts)
        found = found if self._is_noisy else None
        known = self.exact_values(references) if found else _NO_ROWS
        options = self.executor.options
        # Plain shots need no sample, so a row's values do not depend on the others.
        is_plain = not (self.once or options.readout_mitigation or options.zero_noise_factors)
        self.latest = Correction(
            self.query,
            self.training,
            self._exact,
            self.executor.shots,
            found,
            known,
            None if is_plain else own,
        )
        return self.latest

    def valid_series(self) -> FourierSeries | None:
        """The grid's series, unless the backend's noise or options have changed since."""
        grid = self.grid
        is_valid = grid.series and grid.conditions in (None, self.executor.conditions())
        return grid.series if is_valid else None

    def fourier_series(self, typical: FloatArray | None = None) -> FourierSeries:
        """The grid's series, measured if need be, and checked in the range of `typical` rows."""
        if series := self.valid_series():
            return series
        with self.executor.call_scope(plan_series(self.executor, self.query)):
            # Another thread may have measured it, while this one waited for its turn.
            if not (series := self.valid_series()):
                series = measure_series(self.executor, self.query, typical, self.weights)
                grid, conditions = self.grid, self.executor.conditions()
                grid.series, grid.conditions, grid.is_trained_on = series, conditions, False
        return series

    def _rounds(self, labels_only: bool) -> list[int]:
        """The shots of each round, or none if all rows take all shots."""
        executor, is_classifier = self.executor, self.training and self.training.classifies
        if labels_only and is_classifier and executor.options.adaptive_shots and not self.once:
            return shots_by_round(executor.shots or 0, executor.min_shots)
        return []

    @property
    def _is_noisy(self) -> bool:
        return self.executor.is_noisy or bool(self.once and self.grid.origin)

    @property
    def _is_grid_of_training(self) -> bool:
        return self.grid.is_trained_on and self.valid_series() is not None

    def _references(self, n_rows: int, rounds: list[int]) -> FloatArray:
        if not (self._is_noisy and n_rows):
            return _NO_ROWS
        return self.reference_rows(n_rows / TYPICAL_SAVING if rounds else n_rows)

    def _plan(self, n_rows: int, n_references: int, rounds: list[int]) -> Plan:
        plan = partial(self.executor.plan, self.query)
        if self.once:
            return NOTHING if self.valid_series() else plan_series(self.executor, self.query)
        if not rounds:
            return plan(n_rows + n_references)
        return sum((plan(n_rows, shots=shots) for shots in rounds), plan(n_references))

    def _by_call(self, angles: FloatArray) -> FloatArray | None:
        """On a joined record: each row, corrected by the reference rows of its own call."""
        replay = self.executor.replay
        if not (replay and (parts := replay.split(self.query, angles, self.weights))):
            return None
        values = np.empty((len(angles), self.query.n_values))
        for arguments, rows in parts:
            meter = replace(self, executor=Executor(*arguments))
            values[rows] = meter.measure(angles[rows])
            self.latest, self.adaptation = meter.latest, meter.adaptation
        return values

    def _began_apart(self, *parts: FloatArray) -> bool:
        # A job store of format 2 may hold these as separate jobs, which must not be paid again.
        has_begun = partial(self.executor.has_begun, self.query, weights=self.weights)
        return all(map(len, parts)) and any(map(has_begun, parts))

    def _scores(self, correction: Correction | None, measured: FloatArray) -> FloatArray:
        assert self.training
        return self.training.scores(correction.apply(measured) if correction else measured)

    def _check(
        self, correction: Correction, angles: FloatArray, values: FloatArray, stops_early: bool
    ) -> None:
        """Report how much signal is left in a batch, and warn if that is too little."""
        assert self.training
        if self.executor.is_exact and not self._is_noisy:
            self.adaptation = correction.report(1.0)
            return
        some = slice(None, None, 1 + max(0, len(angles) - 1) // MOST_CHECKED)
        own = Outputs(*correction.outputs(self.exact_values(angles[some]), values[some]))
        self._recent = own = own.after(self._recent)
        typical, has_rows = Outputs(*correction.typical_outputs), len(own.ideal) >= FEWEST_CHECKED
        # A row that stops early has a clear class, but rough scores.
        judged = own if has_rows and not stops_early else typical
        self.adaptation = report = correction.report(judged.signal(typical, self.training))
        cause = f"{'The backend' if self._is_noisy else 'Shot noise'} leaves too little signal"
        if report.signal < WEAK_SIGNAL:
            warn_of_weak_signal(f"{cause} to predict from. {report}")
        elif has_rows and self.training.classifies and (finding := own.misled()):
            warn_of_weak_signal(f"{cause}: {finding}. {report}")

    @cached_property
    def _exact(self) -> FloatArray:
        assert self.training
        try:
            return self.exact_values(self.training.typical_rows(self.query.n_values))
        except ValueError as error:
            error.add_note("Adapting to a backend needs exact values. `adapt=False` does without.")
            raise
