"""IonQ's own cloud."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from qiskit.providers import BackendV2
from qiskit.result import Result
from qiskit.transpiler import Target

from qxor_qiskit.execution.adapter import Outcome
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Parts, Work
from qxor_qiskit.execution.cost import Prices
from qxor_qiskit.execution.device import Device, Terms, describe
from qxor_qiskit.execution.services.base import (
    Computed,
    JobHandle,
    Service,
    Submit,
    Ticket,
    bound_circuits,
    final_state,
)
from qxor_qiskit.execution.services.ions import TrapFigures, with_any_figures

# The client takes more, but sends a phase gate as a "z" with an angle, which the API does not list.
_DOCUMENTED_GATES = [
    *("x", "y", "z", "h", "s", "sdg", "sx", "sxdg", "rx", "ry", "rz"),
    *("cx", "rxx", "ryy", "rzz", "measure"),
]
_FINAL = ("completed", "failed", "canceled")
_MAX_GATES = 150_000
# A request may have 10 MB, of which names and metadata take under 0.1.
_MAX_BYTES = 9_900_000
# The longest that a gate can be in the client's JSON. A native MS gate has three angles.
_GATE_BYTES, _MS_BYTES = 75, 133
_FEWEST_DEBIASED_SHOTS = 500

logger = logging.getLogger(__name__)


class IonQService(Service):
    """A job is named by its tag, and each of its circuits is a child job."""

    def settings(self) -> bool:
        """Whether the user has asked for debiasing, in either of the client's two ways."""
        block = (self.option("job_settings") or {}).get("error_mitigation") or {}
        chosen = getattr(self.option("error_mitigation"), "value", block)
        return bool(chosen.get("debiasing"))

    @property
    def address(self) -> str:
        return f"ionq:{self.name.removeprefix('ionq_')}"

    @property
    def is_hardware(self) -> bool:
        return not self.backend._simulator

    def stated_options(self) -> dict[str, object]:
        return {"debiasing": self.settings()}

    def describe(self) -> Device:
        backend = self.backend
        gate_bytes = _MS_BYTES if "ms" in backend.target else _GATE_BYTES
        terms = Terms(
            min_shots=_FEWEST_DEBIASED_SHOTS if self.settings() else 1,
            # The client keeps its limit private. The simulator declares 1, but takes any number.
            max_shots=None if backend._simulator else backend._max_shots,
            max_gates=min(_MAX_GATES, _MAX_BYTES // gate_bytes),
        )
        if backend.gateset() == "native":
            return with_any_figures(describe(backend, backend.target, terms), self._figures)
        target = Target.from_configuration(_DOCUMENTED_GATES, backend.target.num_qubits)
        folding = "IonQ compiles the folds away, unless the backend has `gateset='native'`"
        device = with_any_figures(describe(backend, target, terms), self._figures)
        return replace(device, unsupported={"zero_noise_factors": folding})

    def prices(self, work: Sequence[Work], shots: int) -> Prices | None:
        """The mean of IonQ's estimates for these circuits, at the account's own rates."""
        if self.backend._simulator or not (count := sum(item.count for item in work)):
            return None
        total = 0.0
        for item in work:
            ask = partial(self._estimate, item.compiled, shots, item.copies)
            try:
                cost, unit = item.compiled.derived(("price", shots, item.copies), ask)
            except Exception as error:
                # A call runs without a price, unless its budget limits money.
                logger.info("%s gave no price (%s)", self.name, type(error).__name__)
                return None
            total += cost * item.count
        return Prices(per_circuit=total / count, currency=unit)

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        from qiskit_ionq import ErrorMitigation

        circuits = bound_circuits(parts)
        # The client draws the ideal simulator's shots itself.
        options = {**self.run_options, "shots": shots, "sampler_seed": seed % 2**31}
        if not (self.backend._simulator or self.settings()):
            # IonQ would debias jobs of 500 shots or more: at a higher price, and on other ions.
            options["error_mitigation"] = ErrorMitigation.NO_DEBIASING

        def submit(ticket: Ticket) -> JobHandle:
            job_id = self.backend.run(circuits, name=ticket.tag, **options).job_id()
            with suppress(Exception):
                self._cancel_copies(job_id, ticket)
            return IonQFamily(self.backend, job_id, ticket)

        return submit

    def retrieve(self, job_id: str, ticket: Ticket) -> JobHandle:
        # This raises if the service no longer has the job.
        self.backend.client.retrieve_job(job_id)
        return IonQFamily(self.backend, job_id, ticket)

    def find(self, ticket: Ticket) -> JobHandle | None:
        if (job_id := next(self._tagged(ticket), None)) is None:
            return None
        self._cancel_copies(job_id, ticket)
        return IonQFamily(self.backend, job_id, ticket)

    def is_refusal(self, error: Exception) -> bool:
        from qiskit_ionq import exceptions

        unsent = exceptions.IonQCredentialsError, exceptions.IonQGateError, exceptions.IonQJobError
        return isinstance(error, unsent) or super().is_refusal(_cause(error))

    def is_transient(self, error: Exception) -> bool:
        return super().is_transient(_cause(error))

    def _figures(self) -> TrapFigures | None:
        """The latest characterisation, which has medians over the ions. Simulators have none."""
        if (stated := self.backend.calibration()) is None:
            return None
        one, two, spam = (float(stated.fidelity[kind]["median"]) for kind in ("1q", "2q", "spam"))
        source = f"IonQ's characterisation of {stated.backend}, {stated.date:%Y-%m-%d}"
        times = map((stated.timing or {}).get, ("1q", "2q", "readout", "t1", "t2"))
        return TrapFigures(source, [one] * self.backend.num_qubits, two, spam, *times)

    def _estimate(self, compiled: CompiledCircuit, shots: int, copies: int) -> tuple[float, str]:
        """The price of one circuit as a job of its own, so with any least charge, and its unit."""
        reply = self.backend.client.estimate_job(
            backend=self.name,
            oneq_gates=copies * (compiled.gates - compiled.two_qubit_gates),
            twoq_gates=copies * compiled.two_qubit_gates,
            qubits=copies * (max(compiled.active_qubits) + 1),
            shots=shots,
            error_mitigation=self.settings(),
        ).to_dict()
        # The service has renamed the fields that the client reads.
        cost = reply.get("estimated_total_cost", reply.get("estimated_cost"))
        return float(cost), reply.get("estimated_unit", reply.get("cost_unit")).upper()

    def _cancel_copies(self, kept: str, ticket: Ticket) -> None:
        # After a gateway's error the client repeats its request, even one that was accepted.
        for job_id in set(self._tagged(ticket, pages=1)) - {kept}:
            with suppress(Exception):
                self.backend.cancel_job(job_id)

    def _tagged(self, ticket: Ticket, pages: int = 1000) -> Iterator[str]:
        """The list has the newest jobs first, and no filter by name."""
        client, cursor = self.backend.client, None
        for _ in range(pages):
            query = {"limit": 100, "next": cursor}
            response = client.get_with_retry(client.make_path("jobs"), query, client.api_headers)
            response.raise_for_status()
            page = response.json()
            for job in page["jobs"]:
                if job.get("name") == ticket.tag and not job.get("parent_job_id"):
                    yield job["id"]
                if datetime.fromisoformat(job["submitted_at"]).timestamp() < ticket.earliest_time:
                    return
            if not (cursor := page.get("next")):
                return


@dataclass
class IonQFamily:
    """A job and its children. The client's own job gives nothing once any of them has failed."""

    backend: BackendV2
    parent: str
    ticket: Ticket
    failures: list[str] = field(default_factory=list)

    def job_id(self) -> str:
        return self.parent

    def status(self) -> str:
        # Never an error: a failed job may hold finished circuits, and the others run again.
        return "CANCELLED" if self._state(self.parent) == "canceled" else "RUNNING"

    def progress(self) -> str:
        return self._state(self.parent)

    def cancel(self) -> None:
        self.backend.cancel_job(self.parent)

    def result(self) -> Result | Computed:
        if final_state(partial(self._state, self.parent), _FINAL) != "failed":
            return self.backend.retrieve_job(self.parent).result()
        job = self.backend.client.retrieve_job(self.parent)
        self.failures.append((job.get("failure") or {}).get("error", "no reason was given"))
        children, circuits = job.get("child_job_ids") or (), self.ticket.circuits
        if len(children) != len(circuits):
            return Computed([None] * len(circuits))
        return Computed(list(map(self._child, children, (one.measured_qubits for one in circuits))))

    def _state(self, job_id: str) -> str:
        return self.backend.client.retrieve_job(job_id)["status"]

    def _child(self, job_id: str, measured: list[int]) -> Outcome:
        if final_state(partial(self._state, job_id), _FINAL) != "completed":
            return None
        client = self.backend.client
        url = client.retrieve_job(job_id)["results"]["probabilities"]["url"]
        return _counts(client.get_results(url), measured, self.ticket.shots)


def _counts(probabilities: Mapping[str, float], measured: list[int], shots: int) -> Outcome:
    """A key is a decimal number, whose bit k is qubit k."""
    shares: defaultdict[str, float] = defaultdict(float)
    for state, share in probabilities.items():
        shares["".join(str(int(state) >> qubit & 1) for qubit in reversed(measured))] += share
    return {bits: round(share * shots) for bits, share in shares.items()}


def _cause(error: Exception) -> Exception:
    """The HTTP error inside an `IonQRetriableError`, which is not chained to it."""
    return getattr(error, "_cause", error)
