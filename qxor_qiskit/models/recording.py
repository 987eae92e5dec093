"""How every estimator hands over its measurements."""

from copy import copy
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from sklearn.exceptions import NotFittedError

from qxor_qiskit.execution.calls import as_measurements
from qxor_qiskit.execution.engine import Mode
from qxor_qiskit.models.validation import check_flag

if TYPE_CHECKING:
    from qxor_qiskit.execution.records.measurements import Measurements


class RecordingMixin:
    """A subclass says what a call on `X` asks for, in `_record`."""

    _runtime: Any

    @property
    def measurements_(self) -> "Measurements | None":
        """The record of the latest call on a backend. A large simulation keeps none."""
        return as_measurements(self._fitted_runtime().latest)

    @property
    def fit_measurements_(self) -> "Measurements | None":
        """The record of the fit, or of a transformer's first call where its fit ran nothing."""
        return as_measurements(self._fitted_runtime().fit_history.first)

    def measure(self, X: ArrayLike, *, wait: bool = True) -> "Measurements":
        """Run the circuits for `X`, and return what the backend gave.

        A fitted model measures what a prediction needs, with any reference rows. One that is not
        fitted measures what a fit to `X` needs, and stays as it is.

        Parameters
        ----------
        X : array, shaped (rows, columns)
        wait : bool
            False returns once the jobs are queued. Save that record, and `collect` it later.

        Returns
        -------
        Measurements
            Pass it as `backend=` to fit or predict from it.
        """
        return self._measuring(X)._record(X, "measure" if check_flag("wait", wait) else "queue")

    def measurement_circuits(self, X: ArrayLike) -> list[QuantumCircuit]:
        """The circuits that `measure` would submit, to run by other means. Nothing is submitted.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        list of QuantumCircuit
            Compiled for `backend`, or else for Aer. Hand them to `Measurements.from_counts` with
            their counts.
        """
        model: Any = copy(self)
        model.set_params(backend="aer" if model.backend in (None, "exact") else model.backend)
        return model._measuring(X)._record(X, "prepare").circuits()

    def _measuring(self, X: Any) -> Self:
        return self if hasattr(self, "_runtime") else self._for_measuring(X)

    def _for_measuring(self, X: ArrayLike) -> Self:
        """A copy with the scaling and circuit of a fit to `X`, which reads values as measured."""
        raise NotFittedError(
            f"The circuits of a {type(self).__name__} depend on its fit: call `fit` first. Its "
            "`fit_measurements_` then has what the fit measured"
        )

    def _record(self, X: ArrayLike, mode: Mode) -> "Measurements":
        raise NotImplementedError

    def _fitted_runtime(self) -> Any:
        # A changed parameter calls for a new fit, which may well want the old record.
        if not hasattr(self, "_runtime"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call `fit` first")
        return self._runtime
