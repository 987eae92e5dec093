"""IonQ's API, version 0.4. Each circuit of a job is a child job, and results are probabilities."""

import numpy as np

from tests.conformance.cloud.stand_ins.service import (
    ENTANGLER_ERROR,
    FAILURE,
    Program,
    Service,
    X,
    Y,
    Z,
    frequencies,
    in_plane,
    require,
    route,
    turn,
)
from tests.conformance.cloud.stand_ins.wire import Reply

STATES = {"queued": "ready", "done": "completed", "failed": "failed", "cancelled": "canceled"}
FIXED = {"x": X, "y": Y, "z": Z, "h": (X + Z) / 2**0.5, "swap": np.eye(4)[[0, 2, 1, 3]]}
FIXED |= {"s": np.diag([1, 1j]), "t": np.diag([1, 1j**0.5]), "v": 1j**0.5 * turn(X, np.pi / 2)}
FIXED |= {f"{name}i": FIXED[name].conj().T for name in "stv"}
AXES = {"rx": X, "ry": Y, "rz": Z, "xx": np.kron(X, X), "yy": np.kron(Y, Y), "zz": np.kron(Z, Z)}

QUBITS = {"qpu.forte-1": 36, "qpu.aria-1": 25, "simulator": 29}


def price(one_qubit_gates, two_qubit_gates, shots, is_debiased):
    """Of one circuit. The form is IonQ's, and the rates are made up."""
    return max(8 if is_debiased else 1, shots * (1e-4 * one_qubit_gates + 1e-3 * two_qubit_gates))


def is_debiased(body):
    """By default a QPU debiases jobs of 500 shots or more, unless they are in native gates."""
    chosen = body.get("settings", {}).get("error_mitigation", {})
    is_possible = body["backend"] != "simulator" and body["shots"] >= 500
    return is_possible and chosen.get("debiasing", body["input"]["gateset"] == "qis")


def _gate(step):
    """Native gates have their angles in turns."""
    name, qubits = step["gate"], step.get("targets", [step.get("target")])
    if name in ("gpi", "gpi2"):
        return in_plane(np.pi if name == "gpi" else np.pi / 2, 2 * np.pi * step["phase"]), qubits
    if name == "ms":
        axes = (1j * in_plane(np.pi, 2 * np.pi * phase) for phase in step["phases"])
        return turn(np.kron(*axes), 2 * np.pi * step["angle"]), qubits
    if "angle" in step:
        return turn(AXES[name], 2 * np.pi * step["angle"]), qubits
    require(name in AXES or "rotation" not in step, f"{name} takes no rotation")
    matrix = turn(AXES[name], step["rotation"]) if name in AXES else FIXED[name]
    if "controls" in step:
        matrix = np.kron(np.diag([1, 0]), np.eye(2)) + np.kron(np.diag([0, 1]), matrix)
    return matrix, [*step.get("controls", ()), *qubits]


class IonQService(Service):
    package, name = "qiskit_ionq", "ionq:qpu.forte-1"
    fails_singly = is_searchable = True
    client_tries = 5
    max_gates, max_bytes = 150_000, 10_000_000

    def sign_in(self, patch, folder):
        patch.setenv("IONQ_API_KEY", "dummy")
        patch.setenv("IONQ_API_URL", "https://ionq.invalid/v0.4")

    def error(self, status, message):
        return Reply({"statusCode": status, "error": "Error", "message": message}, status)

    def bill(self):
        total = 0
        for job in self.jobs.values():
            for program, bits in zip(job.programs, job.bits, strict=True):
                widths = [len(on) for _, on in program.gates]
                if bits is not None and not job.is_cancelled:
                    total += price(
                        widths.count(1), widths.count(2), job.shots, is_debiased(job.request)
                    )
        return total

    @route("GET /v0.4/backends/([^/]+)")
    def device(self, request, name):
        self.event("backend")
        if name not in QUBITS:
            return self.error(404, "no such backend")
        return {"backend": name, "qubits": QUBITS[name]}

    @route("GET /v0.4/backends/([^/]+)/characterizations")
    def characterizations(self, request, name):
        self.event("characterization")
        fidelities = {"1q": 0.99999, "2q": 1 - ENTANGLER_ERROR, "spam": 0.965}
        latest = {
            "id": "00000000-0000-0000-0000-000000000001",
            "date": "2026-02-03T00:00:00Z",
            "backend": name,
            "qubits": QUBITS[name],
            "fidelity": {kind: {"median": one, "stderr": None} for kind, one in fidelities.items()},
            "timing": {"1q": 1e-4, "2q": 6e-4, "readout": 3e-4, "t1": 200, "t2": 100},
        }
        return {"characterizations": [latest], "pages": 1}

    @route("GET /v0.4/jobs/estimate")
    def estimate(self, request):
        self.event("estimate")
        asked = {name: value for name, [value] in request.query.items()}
        require(asked["backend"] in QUBITS, "no such backend")
        sizes = (int(asked[name]) for name in ("1q_gates", "2q_gates", "shots"))
        cost = price(*sizes, asked["error_mitigation"] == "true")
        return {"estimated_total_cost": cost, "estimated_unit": "usd"}

    @route("POST /v0.4/jobs")
    def submit(self, request):
        if len(request.body) > self.max_bytes:
            return self.error(413, "the request is too large")
        body = request.json()
        require(body["backend"] in QUBITS, "no such backend")
        most = 1_000_000 if body["backend"] == "simulator" else 10_000
        require(1 <= body["shots"] <= most, f"shots must be at most {most}")
        require(len(body["metadata"]) <= 10, "metadata may have 10 keys")
        require(all(len(text) <= 40_000 for text in body["metadata"].values()), "long metadata")
        given = body["input"]
        circuits = given.get("circuits", [given])
        require(len(circuits) <= 5000, "too many circuits")
        require(sum(len(one["circuit"]) for one in circuits) <= self.max_gates, "too many gates")
        programs = [
            Program(list(map(_gate, one["circuit"])), list(range(given["qubits"])))
            for one in circuits
        ]
        return {"id": self.accept(body, programs, body["shots"]).id, "status": "submitted"}

    @route("GET /v0.4/jobs")
    def search(self, request):
        start, newest_first = int(request.query.get("next", [0])[0]), list(self.jobs.values())[::-1]
        page = [self._summary(job, job.id, self.state(job)) for job in newest_first[start:][:2]]
        return {"jobs": page, "next": str(start + 2) if start + 2 < len(self.jobs) else None}

    @route(r"GET /v0.4/jobs/(?!estimate)([^/_]+)(?:_(\d+))?")
    def job(self, request, job_id, child):
        if child is None:
            job, state = self.poll(job_id)
            children = [f"{job_id}_{index}" for index in range(len(job.programs))]
            return self._summary(job, job_id, state) | {"child_job_ids": children}
        job = self.jobs[job_id]
        state = "failed" if job.bits[int(child)] is None else "done"
        return self._summary(job, f"{job_id}_{child}", state) | {"parent_job_id": job_id}

    def _summary(self, job, job_id, state):
        echoed = {name: job.request[name] for name in ("type", "name", "metadata", "backend")}
        url = f"/v0.4/jobs/{job_id}/results/probabilities"
        return {
            "id": job_id,
            "status": STATES[state],
            "submitted_at": "2100-01-01T00:00:00Z",
            "stats": {"qubits": job.request["input"]["qubits"]},
            "results": {"probabilities": {"url": url}} if state == "done" else None,
            "failure": {"code": "SystemCancel", "error": FAILURE} if state == "failed" else None,
            **echoed,
        }

    @route("PUT /v0.4/jobs/(.+)/status/cancel")
    def cancel_job(self, request, job_id):
        self.cancel(job_id)
        return {"id": job_id, "status": "canceled"}

    @route(r"GET /v0.4/jobs/([^/_]+)(?:_(\d+))?/results/probabilities")
    def probabilities(self, request, job_id, child):
        tables = self.jobs[job_id].bits
        if child is not None:
            return _by_state(tables[int(child)])
        return {f"{job_id}_{index}": _by_state(bits) for index, bits in enumerate(tables)}


def _by_state(bits):
    # The service rounds, so that these times the shots need not be whole numbers.
    return {int(key[::-1], 2): round(share, 3) for key, share in frequencies(bits).items()}
