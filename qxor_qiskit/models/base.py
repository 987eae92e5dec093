"""What every estimator shares: where it runs, and how a row becomes a circuit."""

from collections.abc import Callable
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial, wraps
from numbers import Number
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix, Statevector
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from qxor_qiskit._typing import BackendLike, FloatArray, RandomState, Shots
from qxor_qiskit.circuits.preparation import amplitude_angles
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.states import read_states, state_query
from qxor_qiskit.circuits.written import is_written
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.engine import CopyableLock, Mode
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fourier import FourierSeries
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.raw.records import CallHistory, CallRecord
from qxor_qiskit.models.measuring.correction import Adaptation, Training, summarise, typical_rows
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.measuring.response import Distortion
from qxor_qiskit.models.recording import RecordingMixin
from qxor_qiskit.models.validation import check_flag, check_width
from qxor_qiskit.models.width import note_scaling

if TYPE_CHECKING:
    from qxor_qiskit.execution.records.measurements import Measurements


Method = TypeVar("Method", bound=Callable[..., object])
# Rows are predicted in batches of about this many values, which bounds memory.
_VALUES_PER_BATCH = 2**22
# The parameters that decide where a model runs.
_WHERE = ("backend", "shots", "random_state", "execution")


@dataclass
class Runtime:
    """What a fitted model keeps between calls, apart from what it learned.

    `meter` has the executor for the parameters in `where`, and is set up for those in `how`.
    `fit_history` is that of the fit's executor, and `earlier` is the last call of any other.
    """

    fitted_with: dict[str, object]
    where: tuple[object, ...]
    meter: Meter | None
    how: tuple[object, ...] = ()
    lock: CopyableLock = field(default_factory=CopyableLock)
    fit_history: CallHistory = field(default_factory=CallHistory)
    earlier: tuple[CallRecord, ...] | None = None

    @property
    def latest(self) -> tuple[CallRecord, ...] | None:
        own = self.meter.executor.history.latest if self.meter else None
        return self.earlier if own is None else own


@dataclass(repr=False, eq=False)
class QuantumEstimator(RecordingMixin, BaseEstimator):
    """An estimator whose fitted state is `scaling_`, `query_` and whatever a subclass adds.

    One that has, or feeds, a readout has the parameter `adapt`. Its fit calls
    `note_training`, from which its meter learns what values the readout expects.
    """

    n_qubits: int | None = None
    _: KW_ONLY
    scale: bool | str = True
    encoding: str | QuantumCircuit | None = "angle"
    backend: BackendLike = None
    shots: Shots = None
    random_state: RandomState = None
    execution: ExecutionOptions | None = None

    # The parameters that may change on a fitted model. Any other calls for a new fit.
    _adjustable: ClassVar[tuple[str, ...]] = (*_WHERE, "adapt")
    # True where the summary of the training rows is made up: a model file had none, or the rows
    # were circuits of several shapes.
    rows_are_assumed_ = False

    def __sklearn_clone__(self) -> Self:
        parameters = self.get_params(deep=False).items()
        return type(self)(
            **{
                name: one if _is_shared(name, one) else clone(one, safe=False)
                for name, one in parameters
            }
        )

    def __copy__(self) -> Self:
        # The copy starts from this model's usage and measured grid, and then keeps its own.
        copied = object.__new__(type(self))
        copied.__dict__.update(vars(self))
        if self.__sklearn_is_fitted__():
            runtime, meter = self._runtime, self._runtime.meter
            copied._runtime = replace(runtime, lock=CopyableLock())
            if meter:
                own = replace(meter, executor=copy(meter.executor), grid=copy(meter.grid))
                copied._runtime.meter = copied._trained(own)
        return copied

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_runtime")

    @property
    def circuit_(self) -> QuantumCircuit:
        """The unmeasured circuit, of the last `time` if there are several. It takes `angles(X)`.

        Where the inputs are circuits, each has its own: use `bind`.
        """
        self.check_fitted()
        return self.query_.circuit.copy()

    @property
    def reduction_(self) -> str:
        """What scaling did to the columns, as a sentence."""
        self.check_fitted()
        if self._has_encoding("amplitude"):
            return "Took each row, normalised, as the amplitudes of a state."
        return self.scaling_.description if self.scaling_ else "Used the columns as they are."

    @property
    def usage_(self) -> Plan:
        """What was spent since the fit began, or since where the model runs last changed."""
        return self.meter_.executor.usage

    @property
    def adaptation_(self) -> Adaptation | None:
        """What the model found on its present backend. None until it has had to adapt there."""
        return self.meter_.adaptation

    @property
    def circuit_weights_(self) -> FloatArray:
        """The values of `query_.weights`. A QELM has none."""
        return np.empty(0)

    @property
    def meter_(self) -> Meter:
        """What runs the fitted circuit. It is kept, so that each call draws fresh shot noise."""
        self.check_fitted()
        runtime, where, weights = self._runtime, self._where(), self.circuit_weights_
        how = self._measures_once(), self._adapts(), weights.tobytes()
        with runtime.lock:
            if runtime.meter is None or not all(map(same_value, where, runtime.where)):
                meter = self._meter_on(self._new_executor(), self.query_)
                if runtime.meter:
                    runtime.earlier = runtime.latest
                    if same_value(self.backend, runtime.where[0]):
                        meter.executor.avoid(runtime.meter.executor.avoided)
                    # If a call is interrupted there, the script must draw this reservoir again.
                    meter.executor.seeds.update(runtime.meter.executor.seeds)
                    # A measured grid knows which options it depends on. A budget is none of them.
                    if all(map(same_value, where[:-1], runtime.where)):
                        meter.grid = runtime.meter.grid
                runtime.meter, runtime.where, runtime.how = meter, where, ()
            if runtime.how != how:
                meter = replace(runtime.meter, weights=weights, once=how[0], adaptation=None)
                runtime.meter, runtime.how = self._trained(meter), how
            return runtime.meter

    @property
    def measured_series_(self) -> FourierSeries | None:
        """The Fourier series measured on this backend, if any. Asking never opens a backend."""
        meter = self._runtime.meter
        return self.meter_.valid_series() if meter and meter.grid.series else None

    def plan_predict(self, X: ArrayLike) -> Plan:
        """The most that `predict`, `score` or `transform` could cost. Nothing is submitted.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        Plan
            With any reference rows that adapting needs, and every round of shots. On hardware, its
            remarks give the shots, the places on the chip and the accuracy to expect.
        """
        return self._plan_rows(X, labels_only=True)

    def plan_measure(self, X: ArrayLike) -> Plan:
        """The most that `measure`, `predict_proba` or `decision_function` could cost.

        It differs from `plan_predict` where a classifier stops measuring rows whose class is clear.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        Plan
        """
        return (
            self._plan_rows(X, labels_only=False) if is_classifier(self) else self.plan_predict(X)
        )

    def angles(self, X: ArrayLike) -> FloatArray:
        """The values that the circuit's inputs take for each row of `X`, before `alpha`.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        array, shaped (rows, inputs)
        """
        return self._to_angles(self._check_rows(X))

    def bind(self, row: ArrayLike) -> QuantumCircuit:
        """The unmeasured circuit for one row of input.

        Parameters
        ----------
        row : array
            One value for each column.

        Returns
        -------
        QuantumCircuit
            With no free parameters.
        """
        self.check_fitted()
        if self._has_encoding("state"):
            row = cast(ArrayLike, [row])
        elif hasattr(row, "to_frame"):
            row = row.to_frame().T
        elif np.ndim(row) == 1 and hasattr(self, "feature_names_in_"):
            import pandas as pd

            row = pd.DataFrame([row], columns=self.feature_names_in_)
        angles = self.angles(
            row if self._has_encoding("state") or np.ndim(row) == 2 else np.array([row])
        )
        if len(angles) != 1:
            raise ValueError(f"`row` must be one row, but is {len(angles)} rows")
        query, angles, _ = self.query_.groups(angles)[0]
        if angles.shape[1] != len(query.inputs):
            raise ValueError(
                "`row` must be a pure state, since no one circuit prepares a mixed one"
            )
        values = [*angles[0], *self.circuit_weights_]
        bound = dict(zip(query.inputs + query.weights, values, strict=True))
        return query.circuit.assign_parameters(bound, strict=False)

    def note_training(
        self, meter: Meter, angles: FloatArray, values: FloatArray | None = None
    ) -> None:
        """In a fit: record what the model needs to adapt to another backend later.

        Of the training rows `angles`, only percentiles and correlations are kept. `values` is what
        `meter` gave for them. Without those, a model that was fitted under noise cannot adapt.
        """
        self.angle_percentiles_, self.angle_mixing_ = summarise(meter.query.plain_rows(angles))
        self.__dict__.pop("rows_are_assumed_", None)
        if any(group.query is not meter.query for group in meter.query.groups(angles)):
            self.rows_are_assumed_ = True
        self._note_backend(meter, angles, values)

    def mark_fitted(self, query: Query, meter: Meter | None = None) -> None:
        """Count as fitted with the present parameters, for code that sets fitted attributes itself.

        `query` becomes `query_`, and `meter` is the one that the fit used, if it is to be kept.
        """
        self.query_ = query
        parameters = self.get_params(deep=False)
        fixed = {name: value for name, value in parameters.items() if name not in self._adjustable}
        history = meter.executor.history if meter else CallHistory()
        self._runtime = Runtime(fixed, self._where(), meter, fit_history=history)

    def check_fitted(self) -> None:
        """Raise `NotFittedError` unless the model was fitted with its present parameters."""
        name = type(self).__name__
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {name} is not fitted yet: call `fit` first")
        for parameter, value in self._runtime.fitted_with.items():
            if not same_value(getattr(self, parameter), value):
                raise NotFittedError(
                    f"`{parameter}` has changed since this {name} was fitted: call `fit` again"
                )

    def _begin_fit(self) -> None:
        """Count as unfitted until the fit ends."""
        self.__dict__.pop("_runtime", None)
        self._adapts()

    def _where(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in _WHERE)

    def _new_executor(self) -> Executor:
        return Executor(self.backend, self.shots, self.random_state, self.execution)

    def _meter_on(self, executor: Executor, query: Query) -> Meter:
        """A meter that gives values as measured, as a fit needs them."""
        check_width(query, executor)
        note_scaling(executor, getattr(self, "scaling_", None))
        return Meter(executor, query, once=self._measures_once())

    def _measures_once(self) -> bool:
        return False

    def _adapts(self) -> bool:
        return check_flag("adapt", vars(self).get("adapt", False))

    def _note_backend(self, meter: Meter, angles: FloatArray, values: FloatArray | None) -> None:
        distortion = None if values is None else meter.distortion(angles, values)
        self.fitted_on_, self.fitted_shots_ = meter.origin, meter.executor.shots
        self.fitted_distortion_ = None if distortion is None else np.array(distortion)
        meter.grid.is_trained_on = meter.once

    def _trained(self, meter: Meter) -> Meter:
        """The meter, told what this model's readout expects."""
        meter.training = training = self._training(meter)
        meter.judge = training if training and (training.classifies or training.regresses) else None
        return meter

    def _training(self, meter: Meter) -> Training | None:
        if "adapt" not in vars(self):
            return None
        distortion = self.fitted_distortion_
        return Training(
            rows=self._typical_rows,
            scores=self._scores,
            origin=self.fitted_on_,
            distortion=None if distortion is None else Distortion(*distortion),
            shots=self.fitted_shots_,
            adapts=self._adapts(),
            classifies=is_classifier(self),
            regresses=is_regressor(self),
            filters=self._filters(),
        )

    def _typical_rows(self, count: int) -> FloatArray:
        return typical_rows(self.angle_percentiles_, self.angle_mixing_, count)

    def _filters(self) -> bool:
        # A filter blurs a boundary between classes, and needs to know where the rows lie.
        return is_regressor(self) and not self.rows_are_assumed_

    def _scores(self, values: FloatArray) -> FloatArray:
        """The outputs, shaped (rows, outputs). A classifier's largest marks its class."""
        return values

    def _map_values(
        self, X: ArrayLike, readout: Callable[[FloatArray], np.ndarray], labels_only: bool = False
    ) -> np.ndarray:
        """Apply `readout` to the values of `X`, without holding them all at once."""
        rows, query = self._check_rows(X), self.query_
        step = self._batch_size(rows)
        batches = (self._to_angles(rows[at : at + step]) for at in range(0, len(rows), step))
        return np.concatenate(
            self.meter_.read(batches, self._count(query, rows), readout, labels_only)
        )

    def _plan_rows(self, X: ArrayLike, labels_only: bool) -> Plan:
        rows = self._check_rows(X)
        sample = self._to_angles(rows[: self._batch_size(rows)])
        return self.meter_.plan_rows(sample, self._count(self.query_, rows), labels_only)

    def _batch_size(self, rows: FloatArray) -> int:
        # Circuits differ in cost, so a plan must see them all.
        if is_written(rows):
            return len(rows)
        return max(1, _VALUES_PER_BATCH // max(32, self.query_.n_values, len(self.query_.inputs)))

    def _record(self, X: ArrayLike, mode: Mode) -> "Measurements":
        angles, meter = self.angles(X), self.meter_
        plan = meter.plan_rows(angles, self._count(meter.query, angles))
        return meter.executor.record(partial(meter.submit, angles), plan, mode)

    def _has_encoding(self, name: str) -> bool:
        return isinstance(self.encoding, str) and self.encoding == name

    def _count(self, query: Query, rows: FloatArray) -> int:
        """The rows that a plan counts: a mixed state is run as each of its pure ones."""
        return len(query.plain_rows(rows) if self._has_encoding("state") else rows)

    def _as_rows(self, X: ArrayLike) -> ArrayLike:
        """At the start of a fit: quantum states as rows of numbers, and anything else as it is."""
        if not self._has_encoding("state"):
            first = X[0] if isinstance(X, list | tuple) and X else None
            if isinstance(first, QuantumCircuit | Statevector | DensityMatrix):
                raise ValueError("`X` holds quantum states or circuits: set `encoding='state'`")
            return X
        rows, self._state_qubits = read_states(cast(list, X))
        return rows

    def _fit_columns(self, rows: FloatArray) -> FloatArray:
        """In a fit: the rows as `fit_inputs` takes them. A state's features are its amplitudes."""
        if not self._has_encoding("state"):
            return rows
        self.n_features_in_ = 2**self._state_qubits
        return np.empty((0, self._state_qubits))

    def _with_states(self, query: Query, rows: FloatArray) -> Query:
        """In a fit: the query, after the preparation of any states."""
        return (
            state_query(query, rows, self._state_qubits) if self._has_encoding("state") else query
        )

    def _check_rows(self, X: ArrayLike) -> FloatArray:
        self.check_fitted()
        if not self._has_encoding("state"):
            return validate_data(self, X, reset=False, dtype=np.float64)
        rows, n_qubits = read_states(cast(list, X), self.query_)
        if 2**n_qubits != self.n_features_in_:
            raise ValueError(
                f"The model was fitted to states of {self.n_features_in_.bit_length() - 1} qubits,"
                f" but these have {n_qubits}"
            )
        return rows

    def _to_angles(self, X: FloatArray) -> FloatArray:
        if self._has_encoding("amplitude"):
            return amplitude_angles(X)
        return self.scaling_.apply(X) if self.scaling_ else X


def all_or_nothing(fit: Method) -> Method:
    """Make a `fit` that fails leave the model as it was, with any earlier, paid fit."""

    @wraps(fit)
    def guarded(model: QuantumEstimator, *args: object, **kwargs: object) -> object:
        before = dict(vars(model))
        try:
            return fit(model, *args, **kwargs)
        except BaseException:
            model.__dict__ = before
            raise

    return cast(Method, guarded)


def _is_shared(name: str, value: object) -> bool:
    """Whether a clone keeps this very parameter, and no copy of it.

    A backend may hold a connection or a generator, and options a callback. Qiskit would copy a
    circuit's subclass of a standard gate as that gate.
    """
    listed = value if isinstance(value, list | tuple) else [value]
    has_circuit = any(isinstance(one, QuantumCircuit) for one in listed)
    return has_circuit or name.endswith("backend") or isinstance(value, ExecutionOptions)


def same_value(first: object, second: object) -> bool:
    """Plain values are compared, as saving may copy them; a backend or a circuit must be itself."""
    if first is second:
        return True
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same_value, first, second))
    if isinstance(first, ExecutionOptions):
        return first == second
    plain = str | Number | np.generic | np.ndarray
    is_plain = isinstance(first, plain) and isinstance(second, plain)
    return is_plain and np.array_equal(np.asarray(first), np.asarray(second))
