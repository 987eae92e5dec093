"""What a user of `Executor` and `Query` may get wrong is named."""

import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import Pauli, PauliList, SparsePauliOp

from qxor_qiskit import ExecutionOptions, Executor, QELMFeatures, Query

X, W, CIRCUIT = Parameter("x"), Parameter("w"), QuantumCircuit(2)
CIRCUIT.ry(X + W, 0)
QUERY = Query(CIRCUIT, PauliList(["IZ", "XX"]), (X,), (W,))


@pytest.mark.parametrize("backend", [None, "aer", "fake:manila"])
def test_a_pullback_takes_lists_and_never_broadcasts(backend):
    pullback = Executor(backend).differentiate(QUERY, [[0.0], [1.0]], [0.3])[1]
    np.testing.assert_allclose(pullback([[1, 0], [1, 0]]), -np.sin([0.3, 1.3]).sum(), rtol=0.2)
    with pytest.raises(ValueError, match=r"`slopes` must have shape \(2, 2\)"):
        pullback(np.ones((1, 2)))


@pytest.mark.parametrize("n_rows", [-1, 2.5, np.ones((2, 1))])
def test_a_plan_takes_a_number_of_rows(n_rows):
    with pytest.raises(ValueError, match="`n_rows` must be a number of rows"):
        Executor().plan(QUERY, n_rows)


@pytest.mark.parametrize("observables", ["IZ", ["IZ"], Pauli("IZ"), SparsePauliOp("IZ")])
def test_observables_are_a_pauli_list(observables):
    with pytest.raises(ValueError, match="`observables` must be a PauliList"):
        Query(CIRCUIT, observables, (X,), (W,))


def test_a_lone_parameter_or_circuit_is_named():
    with pytest.raises(ValueError, match="tuples of parameters"):
        Query(CIRCUIT, QUERY.observables, X, (W,))
    with pytest.raises(ValueError, match="`query` must be a Query"):
        Executor().expectations(CIRCUIT, [[0.0]], [0.3])


def test_a_job_store_leaves_the_progress_of_a_simulation_as_it_is(tmp_path):
    reports, rows = {}, np.random.default_rng(0).normal(size=(90, 7))
    for store in (False, tmp_path):
        done = reports[bool(store)] = []
        options = ExecutionOptions(store=store, progress=lambda _, n, __, done=done: done.append(n))
        QELMFeatures(backend="fake:torino", execution=options).fit_transform(rows)
    assert len(reports[True]) == len(reports[False]) > 1
    assert reports[True] == sorted(reports[True])
