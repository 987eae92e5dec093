"""The one object that measures, for every model, layer, search and study."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, repeat
from math import inf
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bases import RepeatedQuery
from qxor_qiskit.circuits.query import Query, stack_rows
from qxor_qiskit.circuits.states import warn_of_unlike_circuits
from qxor_qiskit.circuits.written import is_written
from qxor_qiskit.exceptions import BackendTooSmall, NotMeasured
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import Call, Estimate
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fourier import plan_series, series_rows
from qxor_qiskit.models.measuring.bad_qubits import (
    find_bad_qubits,
    warn_of_bad_qubits,
    without_qubits,
)
from qxor_qiskit.models.measuring.bare import BareMeter
from qxor_qiskit.models.measuring.correction import (
    ROW_COUNTS,
    Adaptation,
    Correction,
    Training,
    rows_worth_measuring,
)
from qxor_qiskit.models.measuring.rounds import (
    TYPICAL_SAVING,
    measure_until_settled,
    shots_by_round,
)
from qxor_qiskit.models.measuring.schedule import (
    FEWEST_SIMULATED,
    MOST_SIMULATED,
    ShotNoise,
    ShotSchedule,
    choose_schedule,
    in_words,
    price_of,
)
from qxor_qiskit.models.measuring.signal import (
    FEWEST_CHECKED,
    MOST_CHECKED,
    WEAK_SIGNAL,
    Outputs,
    warn_of_weak_signal,
)

T = TypeVar("T")
_NO_ROWS = np.empty((0, 0))


@dataclass(eq=False)
class Meter(BareMeter):
    """Measures rows for a model, and gives the values that it expects.

    With a `training`, values are corrected to be like those of the training rows, and `adaptation`
    reports on the `latest` correction. Without one, they stay as measured. With `shots="auto"`, a
    call takes as many as the readout of the `judge` needs.
    """

    training: Training | None = None
    judge: Training | None = None
    latest: Correction | None = None
    adaptation: Adaptation | None = None
    _recent: Outputs | None = field(default=None, init=False)
    _repeated: dict[tuple[int, ...], Query] = field(default_factory=dict, init=False)

    def of(self, query: Query, weights: ArrayLike = ()) -> "Meter":
        """A meter for another query, which shares this one's backend, usage and budget."""
        return Meter(self.executor, query, weights)

    def plan(self, n_rows: int, rows: FloatArray = _NO_ROWS, *, gradient: bool = False) -> Plan:
        """The most that `read`, or a `gradient`, could spend on this many plain rows.

        The `rows` themselves count only if they are circuits.
        """
        if gradient:
            return self.executor.plan(self.query, n_rows, gradient=True)
        return self._plan(n_rows, self._schedule(_NO_ROWS, n_rows, False), rows)

    def plan_rows(self, angles: FloatArray, n_rows: int, labels_only: bool = False) -> Plan:
        """`plan` for a call on `n_rows` rows like these, with remarks on its shots and accuracy."""
        schedule, budget = self._schedule(angles, n_rows, labels_only), self.executor.options.budget
        plan = self._plan(n_rows, schedule, angles)
        if not (plan.remarks and (noise := self._shot_noise(angles))):
            return plan
        loss = schedule.loss
        if loss is None:
            loss = noise.loss(sum(schedule.rounds), schedule.repeats)
        remarks = [f"{schedule.describe()}, which {in_words(loss, noise.training)}."]
        if budget and not budget.allows(plan):
            levels = noise.levels()[::-1]
            plans = ((one, self._plan(n_rows, ShotSchedule([one]), angles)) for one in levels)
            if shots := next((one for one, own in plans if budget.allows(own)), None):
                words = in_words(noise.loss(shots), noise.training)
                remarks.append(f"The budget allows shots={shots}, which {words}.")
        return replace(plan, remarks=(plan.remarks[0], *remarks), expected_loss=loss)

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

        With `labels_only`, rounds of shots may stop as soon as a row's class is settled.
        """
        executor, corrects, results = self.executor, self.needs_correction(), []
        if obstacle := executor.obstacle(self.query):
            raise BackendTooSmall(obstacle)
        batches = chain([first := next(remaining := iter(batches))], remaining)
        if corrects:
            # This comes first, so that a circuit too wide to simulate costs nothing.
            _ = self._exact
        # A call that is already open has been planned as a whole.
        is_planned = executor.is_in_call or executor.is_exact
        with executor.call_scope(NOTHING) as call:
            schedule = self._begin(first, n_rows, labels_only, call)
            plan = NOTHING if is_planned else self._plan(n_rows, schedule, first)
            if call.budget and not call.budget.allows(plan):
                call.check(self.plan_rows(first, n_rows, labels_only))
                call.check(plan)
            if corrects and self._is_noisy:
                warn_of_unlike_circuits(self.query, first)
            del first
            query, rounds = self._asked(schedule), len(schedule.rounds) > 1
            references = self._references(n_rows, schedule) if corrects else _NO_ROWS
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
                    values = self._in_rounds(angles, n_rows, schedule, correction)
                elif corrects and not correction:
                    rows = stack_rows(angles, references)
                    measured = executor.estimate(query, rows, self.weights)
                    call.log.mark_references(len(references), len(self.query.parts))
                    correction = call.kept[self] = self.correction(measured, references)
                    values = correction.trusted(measured).values[: len(angles)]
                elif correction:
                    values = correction.trusted(
                        executor.estimate(query, angles, self.weights)
                    ).values
                else:
                    values = executor.expectations(query, angles, self.weights)
                if correction:
                    self._distrust(correction, call.distrusted)
                    self._check(correction, angles, values, rounds)
                results.append(use(correction.apply(values) if correction else values))
                # Or two batches would be in memory at once.
                del values
        return results

    def submit(self, angles: FloatArray) -> None:
        """Within `Executor.record`: have measured what `measure` would, and compute nothing."""
        executor, references = self.executor, _NO_ROWS
        n_rows = len(self.query.plain_rows(angles))
        with executor.call_scope(NOTHING) as call:
            schedule = self._begin(angles, n_rows, False, call)
            if self.once:
                angles, references = series_rows(executor, self.query, angles, self.weights)
            elif self in call.kept:
                pass
            elif self.needs_correction():
                references = self._references(n_rows, schedule)
            elif call.mode == "prepare" and self.training and self.training.adapts:
                # Nobody knows yet what will run these circuits.
                references = self.reference_rows(n_rows)
            call.kept[self] = None
            executor.submit(
                self._asked(schedule), stack_rows(angles, references), self.weights, len(references)
            )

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
            is_simulable = not training.shots or self.is_simulable
            return has_fewer_shots and is_simulable and (training.filters or training.classifies)
        # A real device drifts, so it is never known to be as it was.
        may_drift = executor.is_remote or (self.once and self.grid.origin)
        if executor.replay and not self.once:
            # The call that it is a record of has measured reference rows only if it needed them.
            may_drift = len(executor.replay.references(self.query, self.weights)) > 0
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
        own, found, bad = None, None, {}
        known = self.exact_values(references) if self._is_noisy and len(references) else _NO_ROWS
        if measured:
            if len(known) and (visits := getattr(measured, "visits", None)):
                bad = find_bad_qubits(visits, known)
            n_own = len(measured.values) - len(references)
            parts = zip(
                *(np.split(one, [n_own]) for one in without_qubits(measured, bad)), strict=True
            )
            own, found = (Estimate(*part) if len(part[0]) else None for part in parts)
        found = found if self._is_noisy else None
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
            bad,
        )
        return self.latest

    def _begin(
        self, angles: FloatArray, n_rows: int, labels_only: bool, call: Call
    ) -> ShotSchedule:
        """The schedule for these rows, which becomes the call's."""
        schedule = self._schedule(angles, n_rows, labels_only)
        if schedule.loss is not None:
            schedule = ShotSchedule(*self.executor.recall(self.query, n_rows, list(schedule)))
            call.chosen_shots, call.log.has_rounds = sum(schedule.rounds), bool(schedule.most_rows)
        return schedule

    def _schedule(self, angles: FloatArray, n_rows: int, labels_only: bool) -> ShotSchedule:
        executor, judge = self.executor, self.training or self.judge
        may_stop = bool(labels_only and judge and judge.classifies and not self.once)
        if executor.is_auto and n_rows and (noise := self._shot_noise(angles)):
            plan = partial(executor.plan, self.query)
            return choose_schedule(
                noise,
                n_rows,
                lambda count, shots: price_of(plan(count, shots=shots)),
                in_rounds=may_stop,
                # A fit keeps all bases alike, since its readout is still to come.
                by_basis=executor.is_noisy
                and not (noise.is_for_fit or executor.options.random_bases),
                n_references=len(self._references(n_rows, ShotSchedule([1])))
                * self.needs_correction(),
            )
        if may_stop and executor.options.adaptive_shots:
            return ShotSchedule(shots_by_round(executor.shots or 0, executor.min_shots))
        return ShotSchedule([executor.shots or 0])

    def _shot_noise(self, angles: FloatArray) -> ShotNoise | None:
        """None without a readout to judge by, or if simulating would take too long."""
        if not (self.judge and self.is_simulable) or self.once:
            return None
        typical = self.judge.typical_rows(self.query.n_values)
        exact = self._exact if self.judge is self.training else self.exact_values(typical)
        own = (
            self.exact_values(angles[:: 1 + len(angles) // MOST_SIMULATED])
            if len(angles)
            else exact[:0]
        )
        # A few rows say too little of how outputs vary.
        own = np.vstack([own, exact[: max(0, FEWEST_SIMULATED - len(own))]])
        outlook, is_for_fit = self.executor.outlook(self.query), self.judge is not self.training
        return ShotNoise(self.query, self.judge, own, exact, outlook, is_for_fit)

    def _asked(self, schedule: ShotSchedule) -> Query:
        if not (repeats := tuple(schedule.repeats)):
            return self.query
        if repeats not in self._repeated:
            own = self.query
            self._repeated[repeats] = RepeatedQuery(
                own.circuit, own.observables, own.inputs, own.weights, repeats
            )
        return self._repeated[repeats]

    def _references(self, n_rows: int, schedule: ShotSchedule) -> FloatArray:
        if not (self._is_noisy and n_rows and self.training):
            return _NO_ROWS
        return self.reference_rows(n_rows / TYPICAL_SAVING if len(schedule.rounds) > 1 else n_rows)

    def _plan(self, n_rows: int, schedule: ShotSchedule, angles: FloatArray) -> Plan:
        if self.once:
            return NOTHING if self.valid_series() else plan_series(self.executor, self.query)
        n_references = len(self._references(n_rows, schedule)) if self.needs_correction() else 0
        plan, total = (
            partial(self.executor.plan, self._asked(schedule)),
            sum(schedule.rounds) or None,
        )
        if is_written(angles):
            plan = partial(self.plan_some, angles)
        elif len(schedule.rounds) == 1:
            return plan(n_rows + n_references, shots=total)
        counts = chain([n_rows], schedule.most_rows, repeat(n_rows))
        rounds = (
            plan(count, shots=shots or None)
            for shots, count in zip(schedule.rounds, counts, strict=False)
        )
        return sum(rounds, self.executor.plan(self.query, n_references, shots=total))

    def _in_rounds(
        self, angles: FloatArray, n_rows: int, schedule: ShotSchedule, correction: Correction | None
    ) -> FloatArray:
        assert self.training
        query, scores = self._asked(schedule), self.training.scores

        def measure(rows: FloatArray, shots: int) -> Estimate:
            measured = self.executor.estimate(query, rows, self.weights, shots=shots)
            return correction.trusted(measured) if correction else measured

        def judged(values: FloatArray) -> FloatArray:
            return scores(correction.apply(values) if correction else values)

        most, copies = (
            [-(-one * len(angles) // n_rows) for one in schedule.most_rows],
            np.arange(len(angles)),
        )
        if most:
            # A record adds up all that a row has had, so its copies are measured once.
            angles, copies = np.unique(angles, axis=0, return_inverse=True)
        return measure_until_settled(measure, self.query, angles, schedule.rounds, judged, most)[
            copies.ravel()
        ]

    def _by_call(self, angles: FloatArray) -> FloatArray | None:
        """On a joined record: each row, corrected by the reference rows of its own call."""
        replay = self.executor.replay
        if not (replay and (parts := replay.split(self.query, angles, self.weights))):
            return None
        values = np.zeros((len(angles), self.query.n_values))
        for arguments, shares in parts:
            meter, rows = replace(self, executor=Executor(*arguments)), shares > 0
            values[rows] += shares[rows, None] * meter.measure(angles[rows])
            self.latest, self.adaptation = meter.latest, meter.adaptation
        return values

    def _began_apart(self, *parts: FloatArray) -> bool:
        # A job store of format 2 may hold these as separate jobs, which must not be paid again.
        has_begun = partial(self.executor.has_begun, self.query, weights=self.weights)
        return all(map(len, parts)) and any(map(has_begun, parts))

    def _distrust(self, correction: Correction, distrusted: set[int]) -> None:
        if found := correction.bad_qubits.keys() - distrusted - self.executor.avoided:
            distrusted |= found
            warn_of_bad_qubits({qubit: correction.bad_qubits[qubit] for qubit in sorted(found)})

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
        report = correction.report(judged.signal(typical, self.training))
        self.adaptation = report = replace(report, is_approximate=self.is_approximate)
        cause = f"{'The backend' if self._is_noisy else 'Shot noise'} leaves too little signal"
        if report.signal < WEAK_SIGNAL:
            # A regressor is judged by the spread within the batch, which may be small.
            use = "tell these rows apart" if self.training.regresses else "predict from"
            warn_of_weak_signal(f"{cause} to {use}. {report}")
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
