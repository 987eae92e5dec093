"""An IQM server, such as Resonance, and the fake devices of IQM's client."""

import math
import warnings
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NamedTuple

from qiskit.providers import JobV1, QubitProperties
from qiskit.result import Result
from qiskit.transpiler import Target

from qxor_qiskit.execution.device import Device, describe
from qxor_qiskit.execution.noisy.channels import gate_error, stated_channel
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

    is_hardware = True

    @property
    def address(self) -> str:
        return f"iqm:{self.name}"

    def describe(self) -> Device:
        target = self._calibrated_target()
        source = f"IQM's calibration set {self.backend.architecture.calibration_set_id}"
        return replace(describe(self.backend, target), source=source if target.iqm_metrics else "")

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


class IQMFakeService(Service):
    """A simulator in IQM's client. Its errors are in a profile, and not in its target."""

    def describe(self) -> Device:
        bare = self.backend.target
        target = type(bare)(
            architecture=bare.iqm_dqa,
            component_to_idx=bare.iqm_component_to_idx,
            include_resonators=False,
            include_fictional_czs=True,
            metrics=_ProfileMetrics(profile := self.backend.error_profile),
        )
        source = f"the error profile {profile.name!r}, undated, with iqm-client "
        return replace(describe(self.backend, target), source=source + version("iqm-client"))


class _ProfileMetrics(NamedTuple):
    """Answers as a server's metrics do, so that IQM's target adds up a CZ through a resonator."""

    profile: Any

    def get_qubit_frequency(self, qubit: str) -> None:
        return None

    def get_coherence_times(self, parts: tuple[str, ...]) -> list[dict[str, float]]:
        return [{p: ns[p] / 1e9 for p in parts} for ns in (self.profile.t1s, self.profile.t2s)]

    def get_gate_duration(self, gate: str, _: str, locus: tuple[str, ...]) -> float:
        stated = self.profile.single_qubit_gate_durations | self.profile.two_qubit_gate_durations
        return stated.get(gate, 0.0) / 1e9

    def get_gate_fidelity(self, gate: str, _: str, locus: tuple[str, ...]) -> float:
        """A profile has no fidelities, but the depolarising that follows a gate's relaxation."""
        if gate == "measure":
            return 1 - sum(self.profile.readout_errors[locus[0]].values()) / 2
        if len(locus) == 1:
            chance = self.profile.single_qubit_gate_depolarizing_error_parameters[gate][locus[0]]
        else:
            chance = self.profile.two_qubit_gate_depolarizing_error_parameters[gate][locus]
        t1, t2 = self.get_coherence_times(locus)
        lifetimes = [QubitProperties(t1=t1[part], t2=t2[part]) for part in locus]
        channel = stated_channel(None, self.get_gate_duration(gate, _, locus), lifetimes)
        channel[1:] *= 1 - chance
        return 1 - gate_error(channel)


def _is_among(error: Exception, names: set[str]) -> bool:
    kinds = type(error).__mro__
    return any(kind.__name__ in names and kind.__module__.startswith("exa.") for kind in kinds)
