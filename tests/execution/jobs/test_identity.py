"""A stored result is used for the call that it belongs to, and for no other."""

import os
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import UnitaryGate
from qiskit.quantum_info import PauliList, random_clifford, random_unitary
from qiskit.transpiler import TransformationPass, generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError

from qxor_qiskit import (
    ExecutionOptions,
    Executor,
    JobFateUnknown,
    QELMClassifier,
    QELMFeatures,
    Query,
    accuracy_study,
    make_xor,
    resumable,
    tomography,
)
from qxor_qiskit.execution.fingerprint import UnknownContent, fingerprint
from tests.circuits import zoo
from tests.conformance.strict import make_target
from tests.execution.jobs.released_calls import CALLS, LATER_CALLS, X, features
from tests.execution.jobs.unreliable import FailingBackend
from tests.execution.queries import turned_qubit


def interrupt(call):
    with pytest.raises(ValueError, match="no credit"):
        call(FailingBackend({("submit", 3): ValueError("no credit")}))


def jobs_of(call):
    call(backend := FailingBackend())
    return len(backend.jobs)


def state_of(operation):
    circuit = QuantumCircuit(2)
    circuit.append(operation, [0, 1])
    return lambda backend: tomography(circuit, backend, shots=100)


def with_passes(level, **settings):
    def call(backend):
        passes = generate_preset_pass_manager(level, target=make_target(), **settings)
        return features(backend, execution=ExecutionOptions(pass_manager=passes))

    return call


@pytest.mark.parametrize(
    "make",
    [
        lambda k: lambda backend: features(backend, trotter_steps="exact", time=k),
        lambda k: lambda backend: features(backend, reservoir="random", random_state=k),
        lambda k: state_of(UnitaryGate(random_unitary(4, k))),
        lambda k: state_of(random_clifford(2, k)),
        lambda k: with_passes(1, initial_layout=[0, k], seed_transpiler=0),
    ],
    ids=["time", "seed", "unitary", "clifford", "pass_manager"],
)
def test_another_circuit_runs_its_own_jobs(make):
    interrupt(make(1))
    assert (jobs_of(make(2)), jobs_of(make(1))) == (9, 7)


def test_a_pass_manager_without_a_seed_does_not_pay_twice_unasked():
    class Shuffle(TransformationPass):
        def run(self, dag):
            dag.global_phase = 0
            circuit = QuantumCircuit(1)
            circuit.rz(np.random.default_rng().random(), 0)
            dag.apply_operation_front(circuit.data[0].operation, [dag.qubits[0]])
            return dag

    def call(backend):
        passes = generate_preset_pass_manager(0, target=make_target())
        passes.scheduling.append(Shuffle())
        return features(backend, execution=ExecutionOptions(pass_manager=passes))

    interrupt(call)
    with pytest.raises(JobFateUnknown, match="has no seed"):
        jobs_of(call)


def flipping_aer():
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(ReadoutError([[0, 1], [1, 0]]))
    return AerSimulator(noise_model=noise)


def test_ideal_aer_takes_nothing_from_noisy_aer(tmp_path):
    def measure(backend):
        executor = Executor(backend, 100, options=ExecutionOptions(store=tmp_path))
        return executor.expectations(turned_qubit(), [[0.0]]).item()

    def interrupted():
        with resumable():
            assert measure(flipping_aer()) == -1
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert measure(AerSimulator()) == 1


def test_a_series_is_measured_anew_when_the_noise_changes():
    backend = flipping_aer()
    model = QELMFeatures(2, scale=False, measure_once=True, backend=backend).fit(X)
    noisy = model.transform(X)
    backend.set_options(noise_model=None)
    np.testing.assert_allclose(model.transform(X), -noisy, atol=1e-9)


@pytest.mark.parametrize("fits_exactly", [False, True])
def test_an_unseeded_random_reservoir_resumes(fits_exactly):
    def script(backend):
        model = QELMFeatures(2, scale=False, reservoir="random")
        if not fits_exactly:
            model.set_params(backend=backend, shots=2000)
        measured = model.fit(X).set_params(backend=backend, shots=2000).transform(X)
        exact = model.set_params(backend=None, shots=None).transform(X)
        np.testing.assert_allclose(measured, exact, atol=0.12)

    interrupt(script)
    assert (jobs_of(script), jobs_of(script)) == (7, 9)


def test_unseeded_models_stay_different_while_a_run_is_interrupted():
    interrupt(lambda backend: features(backend, reservoir="random"))
    first, second = (
        QELMFeatures(2, scale=False, reservoir="random").fit_transform(X) for _ in "ab"
    )
    assert not np.allclose(first, second)


def test_a_checkpoint_tells_matrices_apart(tmp_path):
    def accuracy(matrix, **options):
        reservoir = QuantumCircuit(2)
        reservoir.unitary(matrix, [0, 1])
        model = QELMClassifier(reservoir=reservoir, observables="weight-one")
        table = accuracy_study({"alpha": [2]}, model, *make_xor(20, random_state=0), **options)
        return table.table["accuracy"].tolist()

    matrices = np.eye(4), random_unitary(4, 1).data
    kept = [accuracy(matrix, repeats=1, checkpoint=tmp_path) for matrix in matrices]
    assert kept == [accuracy(matrix, repeats=1) for matrix in matrices]
    assert kept[0] != kept[1]


def test_circuits_with_different_unitaries_never_share_a_key():
    def drawn(seed):
        # So short that many have the same shape and names, and differ only in what is inside.
        circuit, matrix = zoo.Zoo(seed).circuit(3, 1, 1, loops=True)
        return fingerprint(Query(circuit, PauliList(["ZZZ"]), tuple(zoo.INPUTS))), matrix

    seen = {}
    for key, matrix in map(drawn, range(300)):
        overlap = np.vdot(seen.setdefault(key, matrix), matrix)
        assert abs(overlap) == pytest.approx(len(matrix))
    assert len(seen) > 150
    assert all(drawn(seed)[0] in seen for seed in range(20))


def test_what_prints_alike_has_different_fingerprints():
    x, a, b = map(Parameter, "xab")

    def waiting(unit):
        circuit = QuantumCircuit(1)
        circuit.delay(100, 0, unit)
        return Query(circuit, PauliList(["Z"]))

    values = [x / -(a * b), x / -a * b, waiting("us"), waiting("ms"), 1, "1", 1.0, [1], [[1]]]
    assert len(set(map(fingerprint, values))) == len(values)


@pytest.mark.parametrize("value", [lambda: 0, threading.Lock()], ids=["function", "lock"])
def test_what_cannot_be_read_is_refused(value):
    with pytest.raises(UnknownContent):
        fingerprint({"value": value})


@pytest.mark.parametrize("name", CALLS)
def test_what_the_first_release_left_resumes_where_its_key_was_sound(name):
    whole = jobs_of(CALLS[name])
    store = Path(os.environ["QXOR_JOB_STORE"]) / "jobs.sqlite"
    store.unlink()
    with closing(sqlite3.connect(store)) as database:
        database.executescript((Path(__file__).parent / "interrupted_calls_v1.sql").read_text())
    assert whole - jobs_of(CALLS[name]) == {"matrix": 0, "training": 6}.get(name, 4)


@pytest.mark.parametrize("name", LATER_CALLS)
def test_a_run_that_release_0_2_left_resumes_without_a_repeat(name, tmp_path):
    whole = jobs_of(LATER_CALLS[name])
    (tmp_path / "job-store/jobs.sqlite").unlink()
    with closing(sqlite3.connect(tmp_path / "job-store/jobs.sqlite")) as database:
        database.executescript((Path(__file__).parent / "interrupted_calls_v2.sql").read_text())
    assert whole - jobs_of(LATER_CALLS[name]) == (14 if name == "moved" else 4)
