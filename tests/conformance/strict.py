"""Backends that refuse whatever a strict provider would, and that record what they are sent."""

import uuid

from qiskit.circuit import Measure, Parameter
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers import BackendV2, JobStatus, JobV1, Options
from qiskit.result import Result
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator

GATES = get_standard_gate_name_mapping()


def make_target(n_qubits=5, gates=("rz", "sx", "x", "cx"), edges=None):
    target = Target(num_qubits=n_qubits)
    for name in gates:
        gate = GATES[name]
        gate = gate.base_class(*(Parameter(f"{name}{k}") for k in range(len(gate.params))))
        on_edges = edges and gate.num_qubits == 2
        singles = [(qubit,) for qubit in range(n_qubits)]
        places = edges if on_edges else singles if edges else None
        target.add_instruction(gate, places and dict.fromkeys(places))
    target.add_instruction(Measure(), {(qubit,): None for qubit in range(n_qubits)})
    return target


class StrictJob(JobV1):
    """It stays queued until its result is asked for."""

    def __init__(self, backend, result):
        super().__init__(backend, uuid.uuid4().hex)
        self.outcome = result
        self.state = JobStatus.QUEUED

    def submit(self):
        raise AssertionError("already submitted")

    def status(self):
        return self.state

    def cancel(self):
        self.state = JobStatus.CANCELLED

    def result(self):
        self.backend().on_result(self)
        self.state = JobStatus.DONE
        return self.outcome


class StrictBackend(BackendV2):
    """`memory` is None for counts only, or "bits" for memory as bit strings."""

    def __init__(self, target=None, *, max_circuits=None, max_shots=None, memory=None):
        super().__init__(name="strict")
        self._target = target or make_target()
        self._max_circuits = max_circuits
        self._memory = memory
        self._simulator = AerSimulator()
        if max_shots:
            self.options.set_validator("shots", (1, max_shots))
        self.jobs = []
        self.submitted = []
        self.events = []

    @property
    def target(self):
        return self._target

    @property
    def max_circuits(self):
        return self._max_circuits

    @classmethod
    def _default_options(cls):
        return Options(shots=1, seed_simulator=None)

    def on_submit(self):
        self.events.append("submit")

    def on_result(self, job):
        self.events.append("result")

    def run(self, run_input, *, shots, seed_simulator=None):
        self.options.shots = shots
        assert len(run_input) <= (self.max_circuits or len(run_input))
        for circuit in run_input:
            self._check(circuit)
        self.on_submit()
        simulated = self._simulator.run(
            run_input, shots=shots, seed_simulator=seed_simulator, memory=bool(self._memory)
        ).result()
        results = []
        for index in range(len(run_input)):
            data = {"counts": simulated.get_counts(index)}
            if self._memory:
                data["memory"] = simulated.get_memory(index)
            results.append({"shots": shots, "success": True, "data": data})
        result = Result.from_dict({"backend_name": self.name, "success": True, "results": results})
        self.submitted.append((run_input, shots))
        self.jobs.append(StrictJob(self, result))
        return self.jobs[-1]

    def _check(self, circuit):
        assert not circuit.parameters
        assert len(circuit.cregs) == 1
        assert circuit.count_ops()["measure"] == circuit.num_clbits
        for step in circuit.data:
            qubits = tuple(circuit.find_bit(qubit).index for qubit in step.qubits)
            assert step.name == "barrier" or self.target.instruction_supported(step.name, qubits)

    @property
    def circuits(self):
        return [circuit for circuits, _ in self.submitted for circuit in circuits]
