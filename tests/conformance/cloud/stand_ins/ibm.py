"""IBM's REST API for one device, which bills by the formula in IBM's guide to workload usage."""

import base64
import json
import time
from pathlib import Path

import numpy as np

from tests.conformance.cloud.stand_ins.service import FAILURE, Program, Service, require, route
from tests.conformance.cloud.stand_ins.wire import Reply

CRN = "crn:v1:bluemix:public:quantum-computing:us-east:a/0:0::"
STATES = {"queued": "Queued", "done": "Completed", "failed": "Failed", "cancelled": "Cancelled"}


def _program(circuit):
    gates, measured = [], {}
    for step in circuit.data:
        qubits = [circuit.find_bit(qubit).index for qubit in step.qubits]
        if step.name == "measure":
            measured[circuit.find_bit(step.clbits[0]).index] = qubits[0]
        elif step.name not in ("barrier", "delay"):
            gates.append((step.matrix, qubits[::-1]))
    return Program(gates, [measured[bit] for bit in range(circuit.num_clbits)])


class IBMService(Service):
    package, name = "qiskit_ibm_runtime", "ibm:manila"
    is_searchable = True

    def reset(self):
        super().reset()
        # How many times longer than the formula the device really takes.
        self.slowness = 1.0
        # What a session stays open for between two jobs.
        self.idle_seconds = 0.0
        # Whether each Batch and Session, by its id, still takes jobs.
        self.is_open = {}

    def sign_in(self, patch, folder):
        from qiskit_ibm_runtime.fake_provider import FakeManilaV2

        self.snapshot = FakeManilaV2()
        patch.setenv("QISKIT_IBM_CHANNEL", "ibm_quantum_platform")
        patch.setenv("QISKIT_IBM_URL", "https://cloud.ibm.invalid")
        patch.setenv("QISKIT_IBM_TOKEN", "dummy")
        patch.setenv("QISKIT_IBM_INSTANCE", CRN)
        patch.setenv("IAM_URL", "https://iam.ibm.invalid")
        # Otherwise each request walks the whole call stack.
        patch.setenv("USAGE_DATA_OPT_OUT", "True")

    def error(self, status, message):
        return Reply({"errors": [{"code": status, "message": message}]}, status)

    def billed_seconds(self):
        return sum(map(self._seconds, self.jobs.values()))

    def _seconds(self, job):
        if job.has_failed or job.is_cancelled:
            return 0
        return min(job.request["seconds"], job.request.get("cost", 3 * 3600))

    @route("POST /identity/token")
    def token(self, request):
        now = int(time.time())
        parts = {"alg": "RS256"}, {"iat": now, "exp": now + 3600}, "dummy"
        encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
        return {"access_token": b".".join(part.rstrip(b"=") for part in encoded).decode()}

    @route("POST /v3/resources/search")
    def instances(self, request):
        item = {"crn": CRN, "name": "lab", "service_plan_unique_id": "plan", "tags": []}
        return {"items": [{**item, "doc": {"extensions": {"allocations": 1}}}]}

    @route("GET /api/v1/plan")
    def pricing_plan(self, request):
        return {"overview_ui": {"en": {"display_name": "Open"}}}

    @route("GET /api/v1/instances/usage")
    def instance_usage(self, request):
        return {}

    @route("GET /api/v1/backends")
    def devices(self, request):
        return {"devices": [{"name": "ibm_manila"}]}

    @route(r"GET /api/v1/backends/ibm_manila/(\w+)")
    def device(self, request, what):
        if what == "status":
            return {"state": True, "status": "active", "length_queue": 0}
        fake = self.snapshot
        file = fake.conf_filename if what == "configuration" else fake.props_filename
        return json.loads(Path(fake.dirname, file).read_text()) | {"backend_name": "ibm_manila"}

    @route("POST /api/v1/sessions")
    def open_session(self, request):
        self.is_open[name := f"{request.json()['mode']}_{len(self.is_open)}"] = True
        return {"id": name}

    @route(r"PATCH /api/v1/sessions/(\w+)")
    def close_session(self, request, name):
        self.is_open[name] = request.json()["accepting_jobs"]
        return Reply("", 204)

    @route(r"GET /api/v1/sessions/(\w+)")
    def session(self, request, name):
        own = (job for job in self.jobs.values() if job.request.get("session_id") == name)
        ended, mode = [job for job in own if job.polls_left < 0], name.partition("_")[0]
        idle = self.idle_seconds * len(ended) if mode == "dedicated" else 0
        elapsed = sum(map(self._seconds, ended)) + idle
        return {"id": name, "mode": mode, "state": "active", "elapsed_time": elapsed}

    @route("POST /api/v1/jobs")
    def submit(self, request):
        body = request.json()
        require(self.is_open.get(body.get("session_id"), True), "Session has been closed")
        read = self._executor_input if body["program_id"] == "executor" else self._sampler_input
        pubs, shots, delay = read(request)
        target = self.snapshot.target
        circuits = []
        for circuit, values, _ in pubs:
            for step in circuit.data:
                qubits = tuple(circuit.find_bit(qubit).index for qubit in step.qubits)
                is_native = step.name == "barrier" or target.instruction_supported(
                    step.name, qubits
                )
                require(is_native, f"{step.name} on {qubits} is not supported")
            circuits += [
                circuit.assign_parameters(values[at]) for at in np.ndindex(values.shape[:-1])
            ]
        require(len(circuits) * shots <= 10_000_000, "a job may hold 10 million executions")
        require(body.get("cost", 1) <= 3 * 3600, "a job may take three hours")
        require(all(len(tag) <= 86 for tag in body.get("tags", ())), "a tag is too long")
        delay = self.snapshot.configuration().default_rep_delay if delay is None else delay
        formula = 2 + shots * sum(delay + one.estimate_duration(target) for one in circuits)
        body["seconds"] = self.slowness * formula
        body["shapes"] = [
            (one.cregs[0].name, values.shape[:-1], flips) for one, values, flips in pubs
        ]
        job = self.accept(body, list(map(_program, circuits)), shots)
        return {"id": job.id, "backend": "ibm_manila"}

    def _executor_input(self, request):
        from qiskit_ibm_runtime.quantum_program.params_converters import (
            QUANTUM_PROGRAM_PARAMS_CONVERTERS,
        )

        params = request.json()["params"]
        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS[params["schema_version"]]
        program, options = converter.decoder(converter.model.model_validate(params))
        return list(map(self._bound, program.items)), program.shots, options.execution.rep_delay

    def _bound(self, item):
        """The circuit, its angles and any flips of its bits. Twirls are drawn on the server."""
        if not hasattr(item, "samplex"):
            return item.circuit, item.circuit_arguments, {}
        count, *shape = item.shape
        arguments = item.samplex_arguments
        item.samplex.finalize()
        draws = [
            item.samplex.sample(arguments[at], num_randomizations=count, rng=self._random)
            for at in np.ndindex(*shape)
        ]
        tables = {name: np.stack([one[name] for one in draws], axis=1) for name in draws[0]}
        tables = {name: one.reshape(*item.shape, *one.shape[2:]) for name, one in tables.items()}
        return item.circuit, tables.pop("parameter_values").astype(float), tables

    def _sampler_input(self, request):
        from qiskit_ibm_runtime import RuntimeDecoder

        params = json.loads(request.body, cls=RuntimeDecoder)["params"]
        pubs = [(circuit, np.asarray(values), {}) for circuit, values, _ in params["pubs"]]
        return pubs, params["pubs"][0][2], params["options"].get("execution", {}).get("rep_delay")

    def _summary(self, job):
        state = {"status": STATES[self.state(job)]}
        if state["status"] == "Failed":
            state |= {"reason": FAILURE, "reason_code": 9999}
        elif state["status"] == "Completed" and job.request["seconds"] > self._seconds(job):
            state = {"status": "Cancelled", "reason": "RAN TOO LONG", "reason_code": 1305}
        program = {"id": job.request["program_id"]}
        tags = job.request.get("tags")
        return {
            "id": job.id,
            "backend": "ibm_manila",
            "state": state,
            "program": program,
            "tags": tags,
            "session_id": job.request.get("session_id"),
        }

    @route("GET /api/v1/jobs")
    def search(self, request):
        tags = set(request.query["tags"])
        found = [job for job in self.jobs.values() if tags <= set(job.request.get("tags", ()))]
        return {"jobs": list(map(self._summary, found[::-1])), "count": len(found)}

    @route("GET /api/v1/jobs/([^/]+)")
    def job(self, request, job_id):
        return self._summary(self.poll(job_id)[0])

    @route("POST /api/v1/jobs/(.+)/cancel")
    def cancel_job(self, request, job_id):
        self.cancel(job_id)
        return Reply("", 204)

    @route("GET /api/v1/jobs/(.+)/metrics")
    def metrics(self, request, job_id):
        seconds = self._seconds(self.jobs[job_id])
        usage = {"qpu_charge_time_seconds": seconds, "quantum_seconds": seconds}
        return {"usage": {**usage, "status": "complete"}, "bss": {"seconds": seconds}}

    @route("GET /api/v1/jobs/(.+)/results")
    def results(self, request, job_id):
        self.event("result")
        job = self.jobs[job_id]
        if job.has_failed:
            return ""
        tables, registers = iter(job.bits), []
        for name, shape, _ in job.request["shapes"]:
            bits = np.array([next(tables) for _ in np.ndindex(shape)], dtype=bool)
            registers.append((name, bits.reshape(*shape, job.shots, -1)))
        is_executor = job.request["program_id"] == "executor"
        return _executor_output(job, registers) if is_executor else _sampler_output(registers)


def _executor_output(job, registers):
    from ibm_quantum_schemas.common import CompressedTensorModel

    program = job.request["params"]["quantum_program"]
    tensors = [
        {key: CompressedTensorModel.from_numpy(one) for key, one in {name: bits, **flips}.items()}
        for (name, bits), (*_, flips) in zip(registers, job.request["shapes"], strict=True)
    ]
    data = [
        {"results": {k: v.model_dump(mode="json") for k, v in one.items()}, "metadata": {}}
        for one in tensors
    ]
    echoed = {name: program[name] for name in ("passthrough_data", "semantic_role")}
    return {"schema_version": "v2.0", "data": data, "metadata": {"chunk_timing": []}, **echoed}


def _sampler_output(registers):
    from qiskit.primitives import BitArray, DataBin, PrimitiveResult, SamplerPubResult
    from qiskit_ibm_runtime import RuntimeEncoder

    arrays = [(name, BitArray.from_bool_array(bits, "little")) for name, bits in registers]
    pubs = [SamplerPubResult(DataBin(**{name: bits}, shape=bits.shape)) for name, bits in arrays]
    return json.dumps(PrimitiveResult(pubs, {"version": 2}), cls=RuntimeEncoder)
