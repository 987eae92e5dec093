"""An IQM server, such as Resonance."""

import math
import warnings

from qiskit.providers import JobV1
from qiskit.result import Result
from qiskit.transpiler import Target

from qxor_qiskit.execution.device import Device, describe
from qxor_qiskit.execution.services.base import Service

# The client turns each HTTP status into an error of its own, and keeps no trace of the status.
_REFUSALS = {
    *("AuthenticationError", "ConflictError", "DataSizeError", "ForbiddenError"),
    *("InvalidOperationError", "NotFoundError", "RateLimitError", "ValidationError"),
}
_TRANSIENT = {
    *("BadGatewayError", "InternalSystemError", "OperationTimeoutError"),
    *("RateLimitError", "SystemUnavailableError"),
}


class IQMService(Service):
    """Jobs are retrieved by id. The server states no limits, and lists no jobs by label."""

    @property
    def address(self) -> str:
        return f"iqm:{self.name}"

    def describe(self) -> Device:
        return describe(self.backend, self._calibrated_target())

    def _calibrated_target(self) -> Target:
        """The target with the errors of the calibration in use, which the client leaves out."""
        from iqm.qiskit_iqm import IQMBackend

        backend = self.backend
        if backend.metrics is not None:
            return backend.target
        calibration = backend.architecture.calibration_set_id
        try:
            return IQMBackend(
                backend.client, calibration_set_id=calibration, use_metrics=True
            ).target
        except Exception as error:
            # A resumed call keeps its qubits, but a new one should not get poor ones by accident.
            if self.is_transient(error):
                raise
            warnings.warn(
                f"{self.name} gave no error rates ({type(error).__name__}), so qubits are chosen "
                "without them",
                stacklevel=2,
            )
            return backend.target

    def wait(self, job: JobV1) -> Result:
        # By default the client gives up after three hours, queue included.
        result = job.result(timeout=math.inf)
        if not result.success:
            reason = job.error_message() or "it was cancelled"
            raise RuntimeError(f"job {job.job_id()} on {self.name} failed: {reason.strip()}")
        return result

    def is_refusal(self, error: Exception) -> bool:
        return _is_among(error, _REFUSALS) or super().is_refusal(error)

    def is_transient(self, error: Exception) -> bool:
        return _is_among(error, _TRANSIENT) or super().is_transient(error)


def _is_among(error: Exception, names: set[str]) -> bool:
    kinds = type(error).__mro__
    return any(kind.__name__ in names and kind.__module__.startswith("exa.") for kind in kinds)
