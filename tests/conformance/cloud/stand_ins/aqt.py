"""AQT's cloud portal, and the API of a machine that is reached directly."""

import numpy as np

from tests.conformance.cloud.stand_ins.service import (
    ENTANGLER_ERROR,
    FAILURE,
    Program,
    Service,
    X,
    Z,
    in_plane,
    require,
    route,
    turn,
)
from tests.conformance.cloud.stand_ins.wire import Reply

IONS = 4
RESOURCE = {"id": "ibex", "name": "Ibex", "type": "device"}
STATES = {"queued": "queued", "done": "finished", "failed": "error", "cancelled": "cancelled"}
# Fidelities are in percent. The first ion is the poorest.
FIGURES = {
    "single_qubit_gate_fidelity": {
        str(ion): {"value": 99.999 + 1e-4 * ion, "uncertainty": 1e-4} for ion in range(IONS)
    },
    "mean_two_qubit_gate_fidelity": {"value": 100 * (1 - ENTANGLER_ERROR), "uncertainty": 0.1},
    "spam_fidelity_lower_bound": 96.5,
    "t1_s": {"value": 200, "uncertainty": 1},
    "t2_coherence_time_s": {"value": 100, "uncertainty": 0.1},
    "single_qubit_gate_duration_micros": 100,
    "two_qubit_gate_duration_micros": 600,
    "readout_time_micros": 300,
    "updated_at": "2026-02-03T00:00:00Z",
}


def _program(circuit):
    """Angles are in units of pi, and every ion is read."""
    require(1 <= circuit["repetitions"] <= 2000, "at most 2000 repetitions")
    require(len(circuit["quantum_circuit"]) <= 2000, "at most 2000 operations")
    require(circuit["number_of_qubits"] <= IONS, "too many qubits")
    gates = []
    for step in circuit["quantum_circuit"][:-1]:
        theta, phi = (np.pi * step.get(name, 0) for name in ("theta", "phi"))
        if step["operation"] == "RXX":
            require(0 <= step["theta"] <= 0.5, "RXX is out of range")
            gates.append((turn(np.kron(X, X), theta), step["qubits"]))
        else:
            gates.append(
                (
                    turn(Z, phi) if step["operation"] == "RZ" else in_plane(theta, phi),
                    [step["qubit"]],
                )
            )
    return Program(gates, list(range(circuit["number_of_qubits"])))


class AQTService(Service):
    package, name = "qiskit_aqt_provider", "aqt:ibex"

    def sign_in(self, patch, folder):
        from aqt_connector import ArnicaConfig
        from aqt_connector._infrastructure.access_token_verifier import AccessTokenVerifier

        (folder / "access_token").write_text("dummy")
        patch.setattr(ArnicaConfig.__init__, "__defaults__", (folder,))
        patch.setattr(AccessTokenVerifier, "verify_access_token", lambda verifier, token: token)
        patch.setenv("AQT_ARNICA_URL", "https://aqt.invalid/api")

    def error(self, status, message):
        return Reply({"detail": message}, status)

    @route("GET /api/v1/workspaces")
    def workspaces(self, request):
        return [
            {
                "id": "lab",
                "accepting_job_submissions": True,
                "jobs_being_processed": True,
                "resources": [RESOURCE],
            }
        ]

    @route("GET /api/v1/resources/ibex")
    def resource(self, request):
        status = {"status": "online", "status_updated_at": "2026-01-01T00:00:00Z"}
        self.event("characterization")
        return {**RESOURCE, **status, "available_qubits": IONS, "characterisation": FIGURES}

    @route("POST /api/v1/submit/lab/ibex")
    def submit(self, request):
        circuits = request.json()["payload"]["circuits"]
        require(len(circuits) <= 50, "at most 50 circuits")
        job = self.accept({}, list(map(_program, circuits)), circuits[0]["repetitions"])
        return _described(job, {"status": "queued"})

    @route("GET /api/v1/result/(.+)")
    def result(self, request, job_id):
        job, state = self.poll(job_id)
        response = {"status": STATES[state]}
        if state == "done":
            response["result"] = {index: bits.tolist() for index, bits in enumerate(job.bits)}
        return _described(job, response | ({"message": FAILURE} if state == "failed" else {}))


def _described(job, response):
    names = {"job_id": job.id, "resource_id": "ibex", "workspace_id": "lab"}
    return {"job": names, "response": response}


def direct_resource():
    from qiskit_aqt_provider import AQTProvider

    return AQTProvider().direct_access().get_resource("https://trap.invalid", "dummy")


class AQTDirectService(Service):
    package, name = "qiskit_aqt_provider", f"python:{__name__}:direct_resource"

    def sign_in(self, patch, folder):
        import qiskit_aqt_provider  # noqa: F401

    def error(self, status, message):
        return Reply({"detail": message}, status)

    @route("GET /status/ions")
    def ions(self, request):
        return {"num_ions": IONS}

    @route("GET /system/name")
    def system_name(self, request):
        return '"trap"'

    @route("PUT /circuit")
    def submit(self, request):
        circuit = request.json()
        return f'"{self.accept({}, [_program(circuit)], circuit["repetitions"]).id}"'

    @route("GET /circuit/result/(.+)")
    def result(self, request, job_id):
        job, _ = self.poll(job_id)
        if job.has_failed:
            return {"job_id": job_id, "payload": {"status": "error"}}
        return {"job_id": job_id, "payload": {"status": "finished", "result": job.bits[0].tolist()}}
