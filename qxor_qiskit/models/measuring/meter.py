"""The one object that measures, for every model, layer, search and study."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Pullback, Query, stack_rows
from qxor_qiskit.exceptions import WeakSignalWarning
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fourier import FourierSeries, measure_series, plan_series
from qxor_qiskit.execution.shots import with_shot_noise
from qxor_qiskit.models.measuring.correction import (
    ROW_COUNTS,
    Adaptation,
    Correction,
    Training,
    distortion_of,
    rows_worth_measuring,
    typical_rows,
)
from qxor_qiskit.models.measuring.response import Distortion
from qxor_qiskit.models.measuring.rounds import (
    TYPICAL_SAVING,
    measure_until_settled,
    shots_by_round,
)
from qxor_qiskit.models.width import widest_cone

T = TypeVar("T")
# With less of its signal left than this, a model warns.
WEAK_SIGNAL = 0.5
# So does a classifier, if noise clearly changes over this share of the classes in a batch.
CHANGED_CLASSES = 0.12
# So many rows of a batch are compared with their exact classes.
_CHECKED_ROWS = 128
# A fit on a noisy backend simulates this many of its rows, if no light cone is wider than this.
_SIMULATED_ROWS, _SIMULATED_QUBITS = 64, 20
_NO_ROWS = np.empty((0, 0))
_ADVICE = "Take more shots, fit a shallower circuit, or choose better qubits or another backend."


@dataclass
class MeasuredGrid:
    """A Fourier series, with the executor's `conditions` when it was measured.

    One that was read from a file has the `Meter.origin` of its values instead.
    """

    series: FourierSeries | None = None
    conditions: str | None = None
    origin: str | None = None


@dataclass(eq=False)
class Meter:
    """Measures a query at fixed weights on an executor.

    With `once`, every row is taken from the Fourier series in `grid`, which is measured at the
    first need. With a `training`, values are corrected to be like those of the training rows, and
    `adaptation` reports on the latest correction. Without one, they stay as measured.
    """

    executor: Executor
    query: Query
    weights: ArrayLike = ()
    once: bool = False
    training: Training | None = None
    grid: MeasuredGrid = field(default_factory=MeasuredGrid)
    adaptation: Adaptation | None = field(default=None, init=False)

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
        return self._plan(n_rows, len(self._references(n_rows, rounds)), rounds)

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
        references = self._references(n_rows, rounds)
        # A call that is already open has been planned as a whole.
        plan = NOTHING if executor.is_in_call else self._plan(n_rows, len(references), rounds)
        if len(references):
            # This comes first, so that a circuit too wide to simulate costs nothing.
            _ = self._typical_values
        results, correction = [], None
        with executor.call_scope(plan):
            for angles in batches:
                series = self.fourier_series(angles) if self.once else None
                if len(references) and (series or rounds or self._began_apart(angles, references)):
                    correction, references = self._adapt(self.estimate(references)), _NO_ROWS
                if series:
                    values = series.evaluate(angles)
                elif rounds:
                    scores = partial(self._scores, correction)
                    values = measure_until_settled(
                        self.estimate, self.query, angles, rounds, scores
                    )
                else:
                    rows = stack_rows(angles, references) if len(references) else angles
                    values, errors = executor.estimate(self.query, rows, self.weights)
                    if len(references):
                        values, found = np.split(values, [len(angles)])
                        correction = self._adapt(Estimate(found, errors[len(angles) :]))
                        references = _NO_ROWS
                    elif not correction:
                        self._check_shot_noise(Estimate(values, errors))
                if correction:
                    self._check_classes(correction, angles, values)
                results.append(use(correction.apply(values) if correction else values))
        return results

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
        """The values without any noise, from the exact engine."""
        return Executor().expectations(self.query, angles, self.weights)

    def distortion(self, angles: FloatArray, values: FloatArray) -> Distortion | None:
        """How the backend distorted `values`. None without noise, or if simulating is too slow."""
        if self.origin is None or widest_cone(self.query) > _SIMULATED_QUBITS:
            return None
        some = slice(None, None, 1 + len(angles) // _SIMULATED_ROWS)
        return distortion_of(self.query, self.exact_values(angles[some]), values[some])

    def needs_correction(self) -> bool:
        """Whether the values come from a noisy backend other than the one of the training."""
        training = self.training
        if not (training and training.adapts):
            return False
        if training.origin is None:
            return self.executor.is_noisy or bool(self.once and self.grid.origin)
        if self.origin in (None, training.origin):
            return False
        if training.distortion is None:
            warnings.warn(
                "The model cannot adapt to this backend, so it reads values as measured. It was"
                " fitted on another noisy backend, and could not be simulated to learn how that"
                " one distorts them. Fit it here, or set `adapt=False`.",
                stacklevel=5,
            )
        return training.distortion is not None

    def reference_rows(self, n_rows: float) -> FloatArray:
        """The made-up rows that a correction for a call on `n_rows` rests on."""
        assert self.training
        rows = typical_rows(self.training.percentiles, self.training.mixing, ROW_COUNTS[-1])
        # From a Fourier series they cost nothing.
        return rows if self.once else rows[: rows_worth_measuring(n_rows)]

    def correction(self, references: Estimate) -> Correction:
        """The correction that these values of `reference_rows` call for."""
        assert self.training
        return Correction(self.query, self.training, self._typical_values, references)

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
                self.grid.series, self.grid.conditions = series, self.executor.conditions()
        return series

    def _rounds(self, labels_only: bool) -> list[int]:
        """The shots of each round, or none if all rows take all shots."""
        executor, is_classifier = self.executor, self.training and self.training.classifies
        if labels_only and is_classifier and executor.options.adaptive_shots and not self.once:
            return shots_by_round(executor.shots or 0, executor.min_shots)
        return []

    def _references(self, n_rows: int, rounds: list[int]) -> FloatArray:
        if not self.needs_correction():
            return _NO_ROWS
        return self.reference_rows(n_rows / TYPICAL_SAVING if rounds else n_rows)

    def _plan(self, n_rows: int, n_references: int, rounds: list[int]) -> Plan:
        plan = partial(self.executor.plan, self.query)
        if self.once:
            return NOTHING if self.valid_series() else plan_series(self.executor, self.query)
        if not rounds:
            return plan(n_rows + n_references)
        return sum((plan(n_rows, shots=shots) for shots in rounds), plan(n_references))

    def _began_apart(self, *parts: FloatArray) -> bool:
        # A job store of format 2 may hold these as separate jobs, which must not be paid again.
        return any(self.executor.has_begun(self.query, rows, self.weights) for rows in parts)

    def _adapt(self, references: Estimate) -> Correction:
        correction = self.correction(references)
        self.adaptation = report = correction.report
        if report.signal < WEAK_SIGNAL:
            _warn(f"The backend leaves too little signal to predict from. {report} {_ADVICE}")
        return correction

    def _scores(self, correction: Correction | None, measured: FloatArray) -> FloatArray:
        assert self.training
        return self.training.scores(correction.apply(measured) if correction else measured)

    def _check_classes(
        self, correction: Correction, angles: FloatArray, values: FloatArray
    ) -> None:
        """Warn if noise has changed the class of many rows, as simulating some of them shows."""
        if (
            not (self.training and self.training.classifies)
            or correction.report.signal < WEAK_SIGNAL
        ):
            return
        some = slice(None, None, 1 + (len(angles) - 1) // _CHECKED_ROWS)
        is_changed = correction.changes_class(self.exact_values(angles[some]), values[some])
        changed = np.count_nonzero(is_changed)
        if changed - np.sqrt(changed) > CHANGED_CLASSES * len(is_changed):
            _warn(
                f"The backend leaves too little signal: its noise changed the class of {changed}"
                f" in {len(is_changed)} rows checked. {correction.report} {_ADVICE}"
            )

    def _check_shot_noise(self, measured: Estimate) -> None:
        if not (self.training and self.training.is_unpenalised and self.executor.shots):
            return
        scores = self.training.scores
        shaken = with_shot_noise(self.query, measured, np.random.default_rng(0))
        noise = np.mean((scores(shaken) - scores(measured.values)) ** 2, axis=0)
        if np.any(noise > scores(self._typical_values[: ROW_COUNTS[-1]]).var(axis=0) + 1e-12):
            _warn(
                "Shot noise moves these predictions by more than the states do. Take more shots,"
                " fit with `shots`, or spread the states further, as `reservoir='random'` does."
            )

    @cached_property
    def _typical_values(self) -> FloatArray:
        assert self.training
        try:
            return self.exact_values(self.training.rows(self.query.n_values))
        except ValueError as error:
            error.add_note("Adapting to a backend needs exact values. `adapt=False` does without.")
            raise


def _warn(message: str) -> None:
    warnings.warn(message, WeakSignalWarning, stacklevel=6)
