"""Amazon Braket's API and its bucket of results.

The devices are small, but have the limits, prices, gates and numbering of those they are named for.
"""

import io
import json
import re
import urllib.request
from itertools import pairwise

import numpy as np

from tests.conformance.cloud.stand_ins.service import (
    CZ,
    ENTANGLER_ERROR,
    FAILURE,
    Program,
    Service,
    X,
    Z,
    frequencies,
    in_plane,
    require,
    route,
    turn,
)
from tests.conformance.cloud.stand_ins.wire import Reply

REGION, BUCKET = "us-east-1", "amazon-braket-results"
TASK_PRICE = 0.30
PROGRAM, PROGRAM_SET = "braket.ir.openqasm.program", "braket.ir.openqasm.program_set"
STATES = {"queued": "QUEUED", "done": "COMPLETED", "failed": "FAILED", "cancelled": "CANCELLED"}
ERRORS = {
    400: "Validation",
    404: "ResourceNotFound",
    424: "DeviceOffline",
    429: "Throttling",
}
GATES = {
    "prx": in_plane,
    "gpi": lambda phase: in_plane(np.pi, phase),
    "gpi2": lambda phase: in_plane(np.pi / 2, phase),
    "rx": lambda angle: turn(X, angle),
    "rz": lambda angle: turn(Z, angle),
    "zz": lambda angle: turn(np.kron(Z, Z), angle),
    "cz": lambda: CZ,
}


def schema(name, version="1", **fields):
    return {"braketSchemaHeader": {"name": f"braket.{name}", "version": version}, **fields}


class BraketService(Service):
    package = "qiskit_braket_provider"
    is_searchable = True
    client_tries = 5
    vendor = device_name = shots_range = shot_price = native_gates = labels = None
    has_program_sets = fails_singly = True
    is_fully_connected = False
    # The couplers that could not be calibrated. The real device would give noise.
    broken = ()

    @property
    def arn(self):
        return f"arn:aws:braket:{REGION}::device/qpu/{self.vendor}/{self.device_name}"

    @property
    def name(self):
        return f"braket:{self.arn}"

    @property
    def edges(self):
        return list(pairwise(self.labels))

    def sign_in(self, patch, folder):
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", REGION)
        patch.setenv("AWS_ENDPOINT_URL", "http://aws.invalid")
        patch.setenv("AMZN_BRAKET_OUT_S3_BUCKET", BUCKET)

    def error(self, status, message):
        kind = ERRORS.get(status, "InternalService")
        return Reply({"message": message}, status, (("x-amzn-ErrorType", f"{kind}Exception"),))

    def bill(self):
        shots = sum(self.paid_shots().values())
        return TASK_PRICE * len(self.jobs) + self.shot_price * shots

    def capabilities(self):
        service = {
            "executionWindows": [],
            "shotsRange": self.shots_range,
            "deviceCost": {"price": self.shot_price, "unit": "shot"},
            "getTaskPollIntervalMillis": 1,
            "updatedAt": "2026-02-04T00:00:00+00:00",
        }
        operations = {"supportedOperations": self.native_gates, "supportedModifiers": []}
        actions = {PROGRAM: {"version": ["1"], "actionType": PROGRAM, **operations}}
        if self.has_program_sets:
            limits = {"maximumExecutables": 100, "maximumTotalShots": 200_000}
            actions[PROGRAM_SET] = {"version": ["1"], "actionType": PROGRAM_SET, **limits}
        pairs = [*self.edges, *(edge[::-1] for edge in self.edges)]
        graph = {str(q): [str(b) for a, b in pairs if a == q] for q in self.labels}
        paradigm = {
            "connectivity": {"fullyConnected": self.is_fully_connected, "connectivityGraph": graph},
            "qubitCount": len(self.labels),
            "nativeGateSet": self.native_gates,
        }
        return schema(
            f"device_schema.{self.vendor}.{self.vendor}_device_capabilities",
            service=service,
            action=actions,
            paradigm=paradigm,
            deviceParameters={},
        )

    @route("GET /device/(.+)")
    def device(self, request, arn):
        if arn != self.arn:
            return self.error(404, "no such device")
        return self._device_summary() | {"deviceCapabilities": json.dumps(self.capabilities())}

    @route("POST /devices")
    def devices(self, request):
        return {"devices": [self._device_summary()]}

    def _device_summary(self):
        names = {"deviceArn": self.arn, "deviceName": self.device_name, "providerName": self.vendor}
        return names | {"deviceType": "QPU", "deviceStatus": "ONLINE"}

    @route("POST /quantum-task")
    def submit(self, request):
        body = request.json()
        for job in self.jobs.values():
            if job.request["clientToken"] == body["clientToken"]:
                self.event("accepted")
                return Reply({"quantumTaskArn": _task_arn(job)}, 201)
        action = json.loads(body["action"])
        body["kind"] = action["braketSchemaHeader"]["name"]
        body["programs"] = programs = action.get("programs", [action])
        shots, spare = divmod(body["shots"], len(programs))
        if body["kind"] == PROGRAM_SET:
            require(self.has_program_sets, "the device takes no program sets")
            require(len(programs) <= 100, "a program set may hold 100 executables")
            require(body["shots"] <= 200_000 and not spare, "a program set may have 200000 shots")
        least, most = self.shots_range
        require(least <= shots <= most, f"shots must be between {least} and {most}")
        job = self.accept(body, [self._parse(one["source"]) for one in programs], shots)
        return Reply({"quantumTaskArn": _task_arn(job)}, 201)

    def _parse(self, source):
        # The real service would accept other programs, and place them wherever it liked.
        require("#pragma braket verbatim" in source and "q[" not in source, "not verbatim")
        gates, measured = [], []
        for line in source.splitlines():
            if not (qubits := [int(label) for label in re.findall(r"\$(\d+)", line)]):
                continue
            require(set(qubits) <= set(self.labels), f"no such qubit: {line}")
            if "measure" in line:
                measured += qubits
                continue
            name, angles = re.match(r"(\w+)(?:\((.*)\))?", line).groups()
            angles = [float(angle) for angle in angles.split(",")] if angles else []
            require(name in map(str.lower, self.native_gates), f"not a native gate: {line}")
            require(name != "rx" or round(2 * angles[0] / np.pi, 9) in (-2, -1, 1, 2), line)
            if name != "barrier":
                is_coupled = self.is_fully_connected or tuple(sorted(qubits)) in self.edges
                require(len(qubits) == 1 or is_coupled, f"not coupled: {line}")
                require(tuple(sorted(qubits)) not in self.broken, f"not calibrated: {line}")
                gates.append((GATES[name](*angles), qubits))
        # A result names its columns, which need not be in the order of the program.
        return Program(gates, sorted(measured))

    def _summary(self, job):
        return {
            "quantumTaskArn": _task_arn(job),
            "status": STATES[self.state(job)],
            "deviceArn": self.arn,
            "shots": job.request["shots"],
            "outputS3Bucket": BUCKET,
            "outputS3Directory": job.id,
            "tags": job.request.get("tags", {}),
        }

    @route("POST /quantum-tasks")
    def search(self, request):
        start = int(request.json().get("nextToken", 0))
        page = {"quantumTasks": list(map(self._summary, list(self.jobs.values())[start:][:2]))}
        return page | ({"nextToken": str(start + 2)} if start + 2 < len(self.jobs) else {})

    @route("GET /quantum-task/.+/(.+)")
    def task(self, request, job_id):
        job, state = self.poll(job_id)
        queue = {"queue": "QUANTUM_TASKS_QUEUE", "position": "1", "queuePriority": "Normal"}
        details = {"queueInfo": queue, "actionMetadata": {"actionType": job.request["kind"]}}
        return (
            self._summary(job) | details | ({"failureReason": FAILURE} if state == "failed" else {})
        )

    @route("PUT /quantum-task/.+/(.+)/cancel")
    def cancel_task(self, request, job_id):
        self.cancel(job_id)
        return {"cancellationStatus": "CANCELLING"}

    @route(f"GET /{BUCKET}/([^/]+)/(.+)")
    def stored_file(self, request, job_id, path):
        job = self.jobs[job_id]
        if job.request["kind"] == PROGRAM_SET:
            return self._program_set_file(job, path)
        return schema(
            "task_result.gate_model_task_result",
            taskMetadata={"id": _task_arn(job), "shots": job.shots, "deviceId": self.arn},
            additionalMetadata={"action": job.request["programs"][0]},
            **self._measurements(job, 0),
        )

    def _program_set_file(self, job, path):
        count = len(job.programs)
        failure = {"failureReason": FAILURE, "retryable": True, "category": "DEVICE"}
        if path == "results.json":
            return schema(
                "task_result.program_set_task_result",
                programResults=[f"programs/{index}/results.json" for index in range(count)],
                taskMetadata="metadata.json",
                s3Location=[BUCKET, job.id],
            )
        if path == "metadata.json":
            failed = [bits is None for bits in job.bits]
            return schema(
                "task_result.program_set_task_metadata",
                id=_task_arn(job),
                deviceId=self.arn,
                requestedShots=count * job.shots,
                successfulShots=(count - sum(failed)) * job.shots,
                programMetadata=[{"executables": [failure if one else {}]} for one in failed],
                totalFailedExecutables=sum(failed),
            )
        _, number, file = path.split("/", 2)
        if file == "program.json":
            return job.request["programs"][int(number)]
        if file == "results.json":
            files = {"executableResults": ["executables/0.json"], "source": "program.json"}
            return schema("task_result.program_result", additionalMetadata={}, **files)
        kind = "task_result.program_set_executable"
        if job.bits[int(number)] is None:
            return schema(f"{kind}_failure", inputsIndex=0, failureMetadata=failure)
        return schema(f"{kind}_result", inputsIndex=0, **self._measurements(job, int(number)))

    def _measurements(self, job, index):
        bits, columns = job.bits[index], {"measuredQubits": job.programs[index].measured}
        # The format has both forms, and the client takes long to check the first.
        if self.vendor != "ionq" and job.shots <= 200:
            return {"measurements": bits.tolist(), **columns}
        return {"measurementProbabilities": frequencies(bits), **columns}


def _task_arn(job):
    return f"arn:aws:braket:{REGION}:000000000000:quantum-task/{job.id}"


class GarnetService(BraketService):
    vendor, device_name = "iqm", "Garnet"
    shots_range, shot_price = (1, 20_000), 0.00145
    native_gates = ("cz", "prx", "barrier")
    labels = (1, 2, 3, 4, 5)


class ForteService(BraketService):
    vendor, device_name = "ionq", "Forte-Enterprise-1"
    shots_range, shot_price = (100, 5000), 0.08
    native_gates = ("GPI", "GPI2", "ZZ")
    labels = (0, 1, 2, 3, 4)
    has_program_sets, is_fully_connected = False, True

    def capabilities(self):
        """As in the real listing, only IonQ's own part has the fidelity of a rotation."""
        fidelities = {"1Q": 0.99999, "2Q": 1 - ENTANGLER_ERROR, "spam": 0.965}
        provider = schema(
            "device_schema.ionq.ionq_provider_properties",
            fidelity={kind: {"mean": one} for kind, one in fidelities.items()},
            timing={"T1": 200, "T2": 100, "1Q": 1e-4, "2Q": 6e-4, "readout": 3e-4, "reset": 2e-5},
        )
        standardized = schema(
            "device_schema.standardized_gate_model_qpu_device_properties",
            version="3",
            T1={"value": 200, "unit": "s"},
            T2={"value": 100_000, "unit": "ms"},
            readoutFidelity=[{"fidelity": fidelities["spam"], "unit": "fraction"}],
            twoQubitGateFidelity=[{"fidelity": fidelities["2Q"], "unit": "fraction"}],
            singleQubitGateDuration={"value": 1e-4, "unit": "s"},
            twoQubitGateDuration={"value": 600, "unit": "us"},
            readoutDuration={"value": 3e-4, "unit": "s"},
            updatedAt="2026-02-03T00:00:00+00:00",
        )
        return super().capabilities() | {"provider": provider, "standardized": standardized}


class RigettiService(BraketService):
    """It turns about x only by the angles in its file of calibrations."""

    vendor, device_name = "rigetti", "Ankaa-3"
    shots_range, shot_price = (10, 50_000), 0.000425
    native_gates = ("rx", "rz", "cz", "barrier")
    labels = (0, 1, 3, 4, 7)

    def sign_in(self, patch, folder):
        super().sign_in(patch, folder)
        patch.setattr(urllib.request, "urlopen", lambda url: io.BytesIO(self._pulses()))

    def _pulses(self):
        def entries(qubits, *angles):
            arguments = [[str(angle)] for angle in angles] or [[]]
            return [{"qubits": qubits, "arguments": one, "calibrations": []} for one in arguments]

        turns = np.pi, -np.pi, np.pi / 2, -np.pi / 2
        gates = {q: {"rx": entries([q], *turns), "rz": entries([q], "theta")} for q in self.labels}
        gates |= {f"{a}_{b}": {"cz": entries([a, b])} for a, b in self.edges}
        return json.dumps({"gates": gates, "waveforms": {}}).encode()

    def capabilities(self):
        pulse = {"supportedQhpTemplateWaveforms": {}, "ports": {}, "supportedFunctions": {}}
        pulse["nativeGateCalibrationsRef"] = "https://aws.invalid/calibrations.json"
        return super().capabilities() | {"pulse": pulse, "standardized": self._calibration()}

    def _calibration(self):
        def stated(name, fidelity, error=1e-4, **more):
            return {
                "fidelityType": {"name": name},
                "fidelity": fidelity,
                "standardError": error,
                **more,
            }

        lifetime = {"value": 3e-5, "standardError": 1e-6, "unit": "S"}
        fidelities = [stated("RANDOMIZED_BENCHMARKING", 0.99), stated("READOUT", 0.96)]
        qubit = {"T1": lifetime, "T2": lifetime, "oneQubitFidelity": fidelities}
        couplers = {}
        for a, b in self.edges:
            figures = (0.5, 1.0) if (a, b) in self.broken else (0.985, 2e-3)
            gate = stated("INTERLEAVED_RANDOMIZED_BENCHMARKING", *figures, gateName="CZ")
            couplers[f"{a}-{b}"] = {"twoQubitGateFidelity": [gate]}
        return schema(
            "device_schema.standardized_gate_model_qpu_device_properties",
            oneQubitProperties={str(label): qubit for label in self.labels},
            twoQubitProperties=couplers,
        )
