"""The course of a search, whatever it predicts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.utils import check_array

from qxor_common.checks import check_positive_int, invalid
from qxor_qiskit._typing import BackendLike, BoolArray, FloatArray, IndexArray
from qxor_qiskit.circuits.observables import Observables
from qxor_qiskit.execution.by_name import rehearsal
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.linear.logistic import one_blas_thread
from qxor_qiskit.models.linear.ridge import merge_repeats
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.predictors import TrainingSet
from qxor_qiskit.models.qelm.search import selection
from qxor_qiskit.models.qelm.search.candidates import (
    WIDEST,
    FeatureChoice,
    SearchedCircuit,
    list_alphas,
    list_circuits,
)
from qxor_qiskit.models.qelm.search.selection import (
    AssumedShots,
    Disturbance,
    HeldOut,
    Rehearsed,
    ScoredChoice,
    Screened,
    Splits,
)
from qxor_qiskit.models.reduction import FEWEST_ROWS, Aim, target_columns
from qxor_qiskit.models.scaling import Scaling, fit_scaling
from qxor_qiskit.models.validation import check_width
from qxor_qiskit.models.width import MAX_QUBITS

# Without `cv`, the search sees at most this many rows. The chosen model is fitted to them all.
SEARCH_ROWS = 1_000
# Candidates are first screened on this many rows, or on this many of each class if that is more.
_SCREENING_ROWS, _SCREENING_ROWS_A_CLASS = 300, 10
# The number of finalists is the first over the size of the targets, within these bounds.
_WORK, _FINALISTS = 4_000, (3, 16)
# Evolution is tried only on this many pairs of encoding and alpha: the best without it.
_FOLLOWED = 3

# From a candidate, its features and their noise, a scored trial for each readout worth trying.
Judge = Callable[[FeatureChoice, FloatArray, HeldOut, Disturbance], Iterable[ScoredChoice]]


class SearchData(NamedTuple):
    """The training set with what held-out rows are scored on, and how they are stratified."""

    training: TrainingSet
    targets: FloatArray
    strata: IndexArray
    groups: ArrayLike | None


class Found(NamedTuple):
    """The chosen trial with what scored it, and its features for all the training rows."""

    trial: ScoredChoice
    held_out: HeldOut
    disturbance: Disturbance
    searched_features: FloatArray
    features: FloatArray


@dataclass(repr=False, eq=False, kw_only=True)
class QELMSearch(QELMBase):
    """What `QELMClassifierCV` and `QELMRegressorCV` share. The first describes the parameters."""

    # Each also takes a sequence, which the single-valued fields that they replace do not.
    encoding: str | QuantumCircuit | Sequence[str | QuantumCircuit] = "auto"  # type: ignore[assignment]
    alpha: ArrayLike = (0.5, 1.0, 1.6, 2.5, 4.0)  # type: ignore[assignment]
    time: ArrayLike = (0.0, 0.5)  # type: ignore[assignment]
    observables: Observables | Sequence[Observables] = "auto"
    trotter_steps: int | str = "auto"
    cv: int | BaseCrossValidator | Splits | None = None
    target_backend: BackendLike = None
    target_shots: int = 4096
    adapt: bool = True

    @contextmanager
    def _searching(self, data: SearchData, judge: Judge) -> Iterator[Found]:
        """Find the best circuit, and count as fitted after a block that fits `readout_`."""
        (rows, _, weights, _), executor, target = (
            data.training,
            self._new_executor(),
            self._target(),
        )
        reduced, is_spent = self._reduce(data.training, target)
        held_out, searched, screened = self._hold_out(data, is_spent)
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            # One draw for all, so that every candidate has the same disorder.
            seed = int(np.random.default_rng(seed).integers(2**32))
        circuits = self._circuits(executor, target, rows, weights, seed, reduced)
        with (
            executor.call_scope(self._plan_search(circuits, len(rows), is_spent.sum())),
            one_blas_thread(),
        ):
            if self.random_state is None and self.spec().is_random:
                seed = executor.resumable_seed(rows, about=self.spec().parameters())
                circuits = self._circuits(executor, target, rows, weights, seed, reduced)

            def disturb(candidate: FeatureChoice) -> Disturbance:
                if target is None:
                    return AssumedShots(self.target_shots)
                return Rehearsed(
                    candidate,
                    rows[searched],
                    target,
                    self.target_shots,
                    self.adapt,
                    is_regressor(self),
                )

            trials: list[ScoredChoice] = []
            kept: dict[FeatureChoice, tuple[Disturbance, FloatArray]] = {}
            for candidate, seen in self._finalists(circuits, rows[searched], held_out, screened):
                kept[candidate] = disturb(candidate), seen
                trials += judge(candidate, seen, held_out, kept[candidate][0])
                possible = (each.candidate for each in selection.contenders(trials, held_out))
                kept = {each: kept[each] for each in possible}
            best = selection.choose(trials, held_out)

            disturbance, seen = kept[best.candidate]
            meter, angles = best.candidate.meter(), best.candidate.circuit.angles(rows)
            features = seen
            if not searched.all():
                features = np.empty((len(rows), seen.shape[1]))
                features[searched], features[~searched] = seen, meter.measure(angles[~searched])
            self.note_training(meter, angles, features)
            self.best_params_ = best.candidate.settings()
            yield Found(best, held_out, disturbance, seen, features)

        results = [each.candidate.settings() | each.results for each in trials]
        self.cv_results_ = {name: [entry[name] for entry in results] for name in results[0]}
        self.cv_results_["cost"] = [each.candidate.cost for each in trials]
        self.best_index_ = next(at for at, each in enumerate(trials) if each is best)
        self.scaling_ = best.candidate.circuit.inputs.scaling
        self.mark_fitted(meter.query, meter)

    def _finalists(
        self, circuits: list[SearchedCircuit], X: FloatArray, held_out: HeldOut, some: IndexArray
    ) -> Iterator[tuple[FeatureChoice, FloatArray]]:
        """The candidates that are worth a proper score, with their features for the rows `X`."""
        alphas, report = list_alphas(self), circuits[0].meter.executor.progress
        count = np.clip(_WORK // held_out.targets.size, *_FINALISTS)
        pool: list[Screened] = []
        errors: dict[tuple[SearchedCircuit | None, float], float] = {}
        ordered = sorted(circuits, key=lambda circuit: circuit.follows is not None)
        for done, circuit in enumerate(ordered, start=1):
            angles, leading = circuit.angles(X), sorted(errors, key=errors.__getitem__)[:_FOLLOWED]
            for alpha in alphas:
                if circuit.follows and self.cv is None and (circuit.follows, alpha) not in leading:
                    continue
                values = circuit.meter.measure(alpha * angles)
                for bank, columns in enumerate(circuit.columns):
                    candidate, features = FeatureChoice(circuit, alpha, bank), values[:, columns]
                    if self.cv is not None:
                        yield candidate, features
                        continue
                    error = selection.handicap(candidate) * held_out.rough_error(features, some)
                    pool.append(Screened(error, candidate, features))
                    if any(other.follows is circuit for other in circuits):
                        errors[circuit, alpha] = min(error, errors.get((circuit, alpha), error))
            pool = selection.finalists(pool, count, every_kind=True)
            report("Trying circuits", done, len(circuits))
        for entry in selection.finalists(pool, count, self.target_backend is not None):
            yield entry.candidate, entry.features

    def _reduce(
        self, data: TrainingSet, target: Executor | None
    ) -> tuple[Scaling | None, BoolArray]:
        """A wide table's scaling, if the targets clearly improve it, and the rows that it saw.

        Those rows score no candidate, so their targets cannot leak into a score.
        """
        (rows, y, weights, _), spec = data, self.spec()
        most = min(spec.stated_width() or WIDEST, self._available(target))
        is_plain = spec.scale is True and isinstance(self.encoding, str) and self.cv is None
        if is_plain and rows.shape[1] > most and len(rows) >= 2 * FEWEST_ROWS:
            counts = np.ones(len(rows)) if weights is None else weights
            # Copies of a row stay on one side.
            _, firsts, owners = np.unique(rows, return_index=True, return_inverse=True, axis=0)
            labels = (
                np.unique(y[firsts], return_inverse=True)[1] if is_classifier(self) else 0 * firsts
            )
            order = _even_order(labels, counts[firsts])
            is_spent = np.isin(owners.ravel(), order[min(SEARCH_ROWS, len(order) // 2) :])
            if not counts[is_spent].any():
                return None, np.zeros(len(rows), dtype=bool)
            aim = Aim(target_columns(y, is_classifier(self))[is_spent])
            scaling = fit_scaling(rows[is_spent], most, counts[is_spent], blend=True, aim=aim)
            if scaling.is_aimed:
                return scaling, is_spent
        return None, np.zeros(len(rows), dtype=bool)

    def _hold_out(
        self, data: SearchData, is_spent: BoolArray
    ) -> tuple[HeldOut, BoolArray, IndexArray]:
        """The held-out scheme, a mask of the rows that it covers, and the screening rows."""
        (rows, _, weights, shares), splits = data.training, None
        if data.groups is not None and not hasattr(self.cv, "split"):
            raise invalid("cv", "a splitter such as `GroupKFold()` to use `groups`", self.cv)
        counts = np.ones(len(rows)) if weights is None else weights
        shares = counts if shares is None else shares
        copies = np.maximum(counts, 1)
        if self.cv is None:
            shares, copies = merge_repeats(rows, data.targets, counts, shares)
        order = _even_order(data.strata, shares)
        order = order[~is_spent[order]]
        searched = np.isin(np.arange(len(rows)), order[: SEARCH_ROWS if self.cv is None else None])
        if self.cv is not None:
            splitter = check_cv(self.cv, data.strata, classifier=is_classifier(self))
            groups = () if data.groups is None else (data.groups,)
            splits = list(splitter.split(rows, data.strata, *groups))
        size = max(_SCREENING_ROWS, _SCREENING_ROWS_A_CLASS * (data.strata.max() + 1))
        screened = np.flatnonzero(np.isin(np.flatnonzero(searched), order[:size]))
        targets = data.targets[searched].astype(float)
        return HeldOut(targets, shares[searched], copies[searched], splits), searched, screened

    def _target(self) -> Executor | None:
        check_positive_int("target_shots", self.target_shots)
        if self.target_backend is None:
            return None
        return Executor(rehearsal(self.target_backend), random_state=0)

    def _available(self, target: Executor | None) -> int:
        return getattr(target and target.target, "num_qubits", None) or MAX_QUBITS

    def _circuits(
        self,
        executor: Executor,
        target: Executor | None,
        X: FloatArray,
        weights: FloatArray | None,
        seed: int,
        reduced: Scaling | None,
    ) -> list[SearchedCircuit]:
        available = self._available(target)
        circuits = list(list_circuits(self, executor, X, weights, seed, available, reduced))
        for circuit, place in product(circuits, filter(None, (target, executor))):
            check_width(circuit.meter.query, place)
        return circuits

    def _for_measuring(self, X: ArrayLike) -> Self:
        return QuantumEstimator._for_measuring(self, X)

    def plan_fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Plan:
        """The most that `fit(X, y)` would cost. Nothing is submitted.

        Parameters
        ----------
        X : array, shaped (rows, columns)
        y : array or None
            On a wide table the targets decide which circuits are tried, so pass them.

        Returns
        -------
        Plan
        """
        rows, target = check_array(X, dtype=np.float64, input_name="X"), self._target()
        reduced, is_spent = None, np.zeros(0, dtype=bool)
        if y is not None:
            reduced, is_spent = self._reduce(copy(self)._training_set(X, y, None), target)
        circuits = self._circuits(self._new_executor(), target, rows, None, 0, reduced)
        return self._plan_search(circuits, len(rows), is_spent.sum())

    def _plan_search(self, circuits: list[SearchedCircuit], n_rows: int, n_spent: int) -> Plan:
        def dearest(some: list[SearchedCircuit], count: int) -> Plan:
            plans = (each.meter.plan(count) for each in some)
            return max(plans, key=lambda plan: (plan.circuits, plan.two_qubit_gates))

        n_alphas, n_searched = len(list_alphas(self)), min(n_rows - int(n_spent), SEARCH_ROWS)
        if self.measure_once or self.cv is not None:
            repeats = 1 if self.measure_once else n_alphas
            return sum((each.meter.plan(n_rows) * repeats for each in circuits), Plan())
        first = [each for each in circuits if not each.follows]
        plan = sum((each.meter.plan(n_searched) * n_alphas for each in first), Plan())
        if later := [each for each in circuits if each.follows]:
            plan += dearest(later, n_searched) * min(_FOLLOWED, len(later) * n_alphas)
        return plan + dearest(circuits, n_rows - n_searched) if n_rows > n_searched else plan


def _even_order(groups: IndexArray, weights: FloatArray) -> IndexArray:
    """All rows, in an order in which each prefix is a stratified sample of the groups."""
    order = np.random.default_rng(0).permutation(len(groups))
    position = np.full(len(groups), np.inf)
    for group in np.unique(groups):
        members = order[(groups[order] == group) & (weights[order] > 0)]
        position[members] = np.arange(len(members)) / len(members)
    return np.argsort(position, kind="stable")
