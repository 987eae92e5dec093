import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import PauliList

from qxor_qiskit import ExecutionOptions, Executor, Query, get_backend
from tests.conformance.cloud.services import only
from tests.execution.queries import plain, turned_qubit


@only("aqt-cloud")
def test_aqts_limits(service):
    plan = Executor(service.backend, 4096, options=plain()).plan(turned_qubit(), 51)
    assert (plan.jobs, plan.shots) == (2 * 3, 51 * 4096)

    circuit = QuantumCircuit(2)
    for _ in range(2000):
        circuit.rxx(0.1, 0, 1)
    executor = Executor(service.backend, options=ExecutionOptions(optimization_level=0))
    with pytest.raises(ValueError, match="2,001 operations, but ibex takes 2,000"):
        executor.plan(Query(circuit, PauliList(["ZZ"])), 1)


@only("aqt-cloud")
def test_an_unknown_aqt_device_gets_a_list(service):
    with pytest.raises(RuntimeError, match="name one of aqt:lab/ibex"):
        get_backend("aqt:marmot")
