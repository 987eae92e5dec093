"""Quantum kernels, as a scikit-learn transformer to Gram matrices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit.quantum_info import Statevector
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.validation import validate_data

from qxor_common.checks import check_choice, check_positive
from qxor_qiskit._docstrings import shares_parameters
from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.derived_queries import overlap_query
from qxor_qiskit.circuits.encoding import ROTATIONS
from qxor_qiskit.circuits.reservoir.settings import ReservoirSettings, reservoir_inputs
from qxor_qiskit.circuits.states import (
    StateQuery,
    has_mixtures,
    state_circuits,
    state_overlap_query,
)
from qxor_qiskit.circuits.transforms.normal_form import normalise
from qxor_qiskit.circuits.written import circuit_row, is_written, one_after_another, stack_written
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.engine import Mode
from qxor_qiskit.execution.exact.engine import compile_fidelities
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.base import all_or_nothing
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.features import QELMFeatures
from qxor_qiskit.models.qelm.spec import QELMSpec

if TYPE_CHECKING:
    from qxor_qiskit.execution.records.measurements import Measurements


MAX_ENTRIES = 10**9  # Such a matrix takes 8 GB.
_PROJECTED_ONLY = ("gamma", "observables", "measure_once")
_MAX_PROJECTIONS = 30
_PAIRS_AT_ONCE = 2**17
# The default fidelity entangles on up to so many qubits, for this time and in these steps.
_WIDEST_ENTANGLED, _SHORT_TIME, _SHORT_STEPS = 16, 1.0, 2
# Up to this width, exact fidelities of circuits come from their states, and not pair by pair.
_MAX_HELD_QUBITS = 16
# How far the second row of a reference pair is from the first, on the way to another row.
_REFERENCE_DISTANCES = (0.0, 1.0, 0.25, 0.5)


@shares_parameters(QELMFeatures)
@dataclass(repr=False, eq=False, kw_only=True)
class QuantumKernel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, QELMBase):
    """How alike the states of rows are, for `SVC(kernel="precomputed")` and its relatives.

    The circuit of `QELMFeatures` decides the state `|x>` of a row.

    Parameters
    ----------
    kind : "fidelity" or "projected"
        The fidelity is `|<x|y>|^2`, and on a backend takes a circuit for each pair of rows. The
        projected kernel is `exp(-gamma |f(x) - f(y)|^2)`, where f holds the values of
        `observables`, and takes circuits for each row alone.
    n_uploads : int or "auto"
        Fixed gates after the last input cancel in a fidelity, so its reservoir needs 2 or more.
        "auto" is 2 for a fidelity of scaled angles on up to 16 qubits, and otherwise 1.
    time : float, sequence or "auto"
        "auto" is 1 where `n_uploads` chose 2, and otherwise 2.
    trotter_steps : int, "auto", "exact", "analog" or None
        None is 2 where `time` chose 1, and otherwise 8.
    gamma : float or None
        For the projected kernel. None is one over the total variance of f on the fitted rows.
    adapt : bool
        On a noisy backend, correct the values from a few reference rows. Fidelities are corrected
        towards the exact ones, and f towards what it was where the kernel was fitted.

    Attributes
    ----------
    references_ : ndarray
        What is kept of each fitted row: its angles, or for the projected kernel its f as measured.
    gamma_ : float or None
        The `gamma` in use.

    Examples
    --------
    >>> QuantumKernel(1, scale=False).fit_transform([[0.0], [np.pi / 2], [np.pi]]).round(3)
    array([[1. , 0.5, 0. ],
           [0.5, 1. , 0.5],
           [0. , 0.5, 1. ]])
    """

    kind: str = "fidelity"
    gamma: float | None = None
    adapt: bool = True
    n_uploads: int | str = "auto"  # type: ignore[assignment]
    time: float | str = "auto"  # type: ignore[assignment]
    trotter_steps: int | str | None = None  # type: ignore[assignment]

    def spec(self) -> QELMSpec:
        """The parameters that decide the circuit, as a value."""
        spec = super().spec()
        is_ours = isinstance(self.encoding, str) and self.encoding in ROTATIONS and self.scale
        is_narrow = (spec.stated_width() or 0) <= _WIDEST_ENTANGLED
        is_fixed = self.reservoir is not None and not reservoir_inputs(self.reservoir)
        twice = False
        if _is_auto(self.n_uploads):
            twice = bool(is_ours and is_narrow and is_fixed and not self._is_projected)
            spec = spec.replace(n_uploads=1 + twice)
        is_short = twice and spec.is_timed and _is_auto(self.time)
        if _is_auto(spec.dynamics.time):
            spec = spec.replace(time=_SHORT_TIME if is_short else ReservoirSettings.time)
        if self.trotter_steps is None:
            is_short &= self.trotter_tolerance is None
            steps = _SHORT_STEPS if is_short else ReservoirSettings.trotter_steps
            spec = spec.replace(trotter_steps=steps)
        return spec

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the scaling, and keep the rows `X`. Only the projected kernel runs circuits.

        Parameters
        ----------
        X : array shaped (rows, columns)
        y : ignored

        Returns
        -------
        self
        """
        self._begin_fit()
        self._check_parameters()
        rows = validate_data(self, self._as_rows(X), dtype=np.float64, copy=True)
        with self._fitting(rows, None, measures=self._is_projected) as meter:
            angles = self._to_angles(rows)
            self.references_, self.gamma_ = angles, None
            if not self._is_projected:
                _refuse_mixtures(meter, angles)
                self.note_training(Meter(Executor(), meter.query), angles)
            else:
                self.references_ = meter.measure(angles)
                self.note_training(meter, angles, self.references_)
                spread = float(self.references_.var(axis=0).sum())
                self.gamma_ = self.gamma or (1 / spread if spread > 1e-20 else 1.0)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> FloatArray:
        """Fit to `X`, and give its Gram matrix: symmetric, positive, and 1 on the diagonal.

        Parameters
        ----------
        X : array shaped (rows, columns)
        y : ignored

        Returns
        -------
        array shaped (rows, rows)
        """
        return self.fit(X)._gram(self.references_, None)

    def transform(self, X: ArrayLike) -> FloatArray:
        """The kernel between each row of `X` and each fitted row.

        Parameters
        ----------
        X : array shaped (rows, columns)

        Returns
        -------
        array shaped (rows, fitted rows)
        """
        angles = self.angles(X)
        with self.meter_.executor.call_scope(self._plan_against_fitted(angles)):
            return self._gram(self._described(angles), self.references_)

    def evaluate(self, X: ArrayLike, Y: ArrayLike | None = None) -> FloatArray:
        """The kernel between the rows of `X` and of `Y`, or among those of `X`.

        This is the function that `SVC(kernel=...)` takes. The scaling is the fitted one.

        Parameters
        ----------
        X : array shaped (rows, columns)
        Y : array shaped (other rows, columns), or None

        Returns
        -------
        array shaped (rows, other rows)
        """
        left = self.angles(X)
        right = left if Y is None else self.angles(Y)
        if np.array_equal(left, right):
            return self._gram(self._described(left), None)
        if not self._is_projected:
            return self._gram(left, right)
        # Rows of states differ in length.
        has_states = self._has_encoding("state")
        both = stack_written([*left, *right]) if has_states else np.vstack([left, right])
        return self._gram(*np.split(self._described(both), [len(left)]))

    def plan_fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Plan:
        """What `fit_transform(X)` would cost. Nothing is submitted.

        Parameters
        ----------
        X : array shaped (rows, columns)
        y : ignored

        Returns
        -------
        Plan
        """
        self._check_parameters()
        if self._is_projected:
            return super().plan_fit(X)
        # Fitting a fidelity kernel runs nothing.
        return clone(self).set_params(random_state=0).fit(X).plan_predict(X)

    def plan_predict(self, X: ArrayLike) -> Plan:
        """What `transform(X)` would cost. Nothing is submitted.

        Parameters
        ----------
        X : array shaped (rows, columns)

        Returns
        -------
        Plan
        """
        return self._plan_against_fitted(self.angles(X))

    @property
    def _is_projected(self) -> bool:
        return self.kind == "projected"

    @property
    def _n_features_out(self) -> int:
        return len(self.references_)

    def _check_parameters(self) -> None:
        check_choice("kind", self.kind, ("fidelity", "projected"))
        if not self._is_projected and len(self.spec().times()) > 1:
            raise ValueError("A fidelity has one `time`: for several, set `kind='projected'`")
        if self.gamma is not None:
            check_positive("gamma", self.gamma)
        for name in () if self._is_projected else _PROJECTED_ONLY:
            if repr(getattr(self, name)) != repr(getattr(type(self), name)):
                raise ValueError(f"`{name}` has no effect on a fidelity: set `kind='projected'`")

    def _idle_reservoir(self) -> str | None:
        is_once = self.spec().n_uploads == 1 and not reservoir_inputs(self.reservoir)
        if is_once and not self._is_projected and self.reservoir is not None:
            return "on a fidelity with one upload, in which it cancels: set `n_uploads=2`"
        return super()._idle_reservoir()

    def _for_measuring(self, X: ArrayLike) -> Self:
        self._check_parameters()
        # Fitting a fidelity kernel runs nothing.
        return super()._for_measuring(X) if self._is_projected else clone(self).fit(X)

    def _record(self, X: ArrayLike, mode: Mode) -> "Measurements":
        if self._is_projected:
            return super()._record(X, mode)
        angles, meter = self.angles(X), self.meter_
        others = None if np.array_equal(angles, self.references_) else self.references_

        def ask() -> None:
            overlaps = _overlap_meter(meter)
            for *_, pairs in _pairs(meter, angles, others):
                overlaps.submit(pairs)

        return meter.executor.record(ask, self._plan_against_fitted(angles), mode)

    def _plan_against_fitted(self, angles: FloatArray) -> Plan:
        if self._is_projected:
            return self.meter_.plan(self._count(self.query_, angles), angles)
        is_same = np.array_equal(angles, self.references_)
        return _plan_pairs(self.meter_, angles, None if is_same else self.references_)

    def _described(self, angles: FloatArray) -> FloatArray:
        """The rows in the form of `references_`."""
        return self.meter_.measure(angles) if self._is_projected else angles

    def _gram(self, left: FloatArray, right: FloatArray | None) -> FloatArray:
        self._check_parameters()
        if (size := len(left) * len(left if right is None else right)) > MAX_ENTRIES:
            raise ValueError(
                f"A kernel matrix has at most {MAX_ENTRIES:,} entries, but this would have"
                f" {size:,}: use fewer rows, or `QELMClassifier`, whose cost is linear in them"
            )
        if right is not None and np.array_equal(left, right):
            right = None
        if self._is_projected:
            # Distances are found from squares, so a large common part would cost them digits.
            middle = self.references_.mean(axis=0)
            return rbf_kernel(
                left - middle, right if right is None else right - middle, self.gamma_
            )
        meter = self.meter_
        _refuse_mixtures(meter, left, right)
        if meter.executor.is_exact and not _has_circuits(left, right):
            return meter.query.derived(compile_fidelities).fidelities(left, right)
        if meter.executor.is_exact and self.n_features_in_ <= 2**_MAX_HELD_QUBITS:
            states = _amplitudes(meter, left)
            others = states if right is None else _amplitudes(meter, right)
            return np.abs(states.conj() @ others.T) ** 2
        table = _measure_pairs(meter, left, right)
        return made_positive(table) if right is None else table


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _has_circuits(*tables: FloatArray | None) -> bool:
    return any(rows is not None and is_written(rows) for rows in tables)


def _refuse_mixtures(meter: Meter, *tables: FloatArray | None) -> None:
    if any(rows is not None and has_mixtures(meter.query, rows) for rows in tables):
        raise ValueError("A fidelity takes pure states: for mixed ones, set `kind='projected'`")


def _amplitudes(meter: Meter, rows: FloatArray) -> np.ndarray:
    return np.array([Statevector(one).data for one in state_circuits(meter.query, rows)])


def _plan_pairs(meter: Meter, rows: FloatArray, others: FloatArray | None) -> Plan:
    _refuse_mixtures(meter, rows, others)
    if meter.executor.is_exact:
        # Compiling refuses a circuit that has no inverse, or is too wide.
        meter.query.derived(compile_fidelities)
        return Plan()
    overlaps = _overlap_meter(meter)
    if _has_circuits(rows, others):
        batches = _pairs(meter, rows, others)
        return sum((overlaps.plan(len(pairs), pairs) for *_, pairs in batches), Plan())
    count = _count_pairs(len(rows), None if others is None else len(others))
    # Only the first batch of pairs has reference rows.
    first, later = min(count, _PAIRS_AT_ONCE), meter.of(overlaps.query)
    whole, rest = divmod(count - first, _PAIRS_AT_ONCE)
    return overlaps.plan(first) + later.plan(_PAIRS_AT_ONCE) * whole + later.plan(rest)


def _overlap_meter(meter: Meter) -> Meter:
    """A meter whose rows are pairs of those of `meter`, and whose value is their fidelity."""
    training = meter.training
    assert training

    def pairs(count: int) -> FloatArray:
        # Two rows at random have almost no overlap, so the second comes nearer by turns.
        rows, distances = training.rows(count), np.resize(_REFERENCE_DISTANCES, (count, 1))
        return np.hstack([rows, rows + distances * (rows[np.arange(count) ^ 1] - rows)])

    def simulate(rows: FloatArray) -> FloatArray:
        program = meter.query.derived(compile_fidelities)
        return program.fidelities(*np.hsplit(rows, 2)).diagonal()[:, None]

    paired = replace(training, rows=pairs)
    if isinstance(meter.query, StateQuery):
        return Meter(meter.executor, meter.query.derived(state_overlap_query), training=paired)
    query = meter.query.derived(overlap_query)
    return Meter(meter.executor, query, training=paired, simulate=simulate)


def _measure_pairs(meter: Meter, rows: FloatArray, others: FloatArray | None) -> FloatArray:
    """Fidelities shaped (rows, others). Without `others`, each pair of `rows` is measured once."""
    overlaps = _overlap_meter(meter)
    n_others = None if others is None else len(others)
    table = np.ones((len(rows), n_others or len(rows)))
    with meter.executor.call_scope(_plan_pairs(meter, rows, others)):
        for i, j, pairs in _pairs(meter, rows, others):
            table[i, j] = overlaps.measure(pairs)[:, 0]
            if others is None:
                table[j, i] = table[i, j]
    meter.adaptation = overlaps.adaptation
    return table.clip(0, 1) if overlaps.latest else table


def _pairs(
    meter: Meter, rows: FloatArray, others: FloatArray | None
) -> Iterator[tuple[IndexArray, IndexArray, FloatArray]]:
    """In batches: the places of the pairs that are to be measured, and their rows side by side."""
    right = rows if others is None else others
    count = _count_pairs(len(rows), None if others is None else len(others))
    if has_circuits := _has_circuits(rows, others):
        done = [circuit_row(one) for one in state_circuits(meter.query, rows)]
        inverses = (normalise(one.inverse()) for one in state_circuits(meter.query, right))
        undone = list(map(circuit_row, inverses))
    for start in range(0, count, _PAIRS_AT_ONCE):
        numbers = np.arange(start, min(count, start + _PAIRS_AT_ONCE))
        if others is None:
            i = ((1 + np.sqrt(1 + 8 * numbers)) // 2).astype(np.intp)
            j = numbers - i * (i - 1) // 2
        else:
            i, j = np.divmod(numbers, len(others))
        if has_circuits:
            turns = zip(i, j, strict=True)
            yield i, j, stack_written(one_after_another(done[a], undone[b]) for a, b in turns)
            continue
        pairs = np.hstack([rows[i], right[j]])
        if replay := meter.executor.replay:
            # A record may have a pair the other way round, and need not have a row with itself.
            lacks = ~replay.holds(_overlap_meter(meter).query, pairs, ())
            pairs[lacks] = np.roll(pairs[lacks], rows.shape[1], axis=1)
            is_needed = ~(lacks & np.isclose(rows[i], right[j], 0, 1e-10).all(axis=1))
            i, j, pairs = i[is_needed], j[is_needed], pairs[is_needed]
        if len(pairs):
            yield i, j, pairs


def _count_pairs(n_rows: int, n_others: int | None) -> int:
    return n_rows * (n_rows - 1) // 2 if n_others is None else n_rows * n_others


def made_positive(gram: FloatArray) -> FloatArray:
    """A nearby matrix with no negative eigenvalue and 1 on the diagonal.

    Alternating projections: negative eigenvalues are cut off, and the diagonal is restored. The
    true matrix has both properties, so each turn can only come closer to it.
    """
    for turn in range(_MAX_PROJECTIONS):
        values, vectors = np.linalg.eigh(gram)
        if values[0] >= 0 or (turn and values[0] > -1e-6):
            break
        gram = vectors * values.clip(min=0) @ vectors.T
        np.fill_diagonal(gram, 1)
    shift = max(0.0, -np.linalg.eigvalsh(gram)[0])
    return ((gram + gram.T) / 2 + shift * np.eye(len(gram))) / (1 + shift)
