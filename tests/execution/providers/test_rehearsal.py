import copy
import pickle
from unittest.mock import Mock

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.quantum_info import PauliList
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService, SamplerV2
from sklearn.base import clone

from qxor_common.progress import ProgressLine
from qxor_qiskit import (
    BackendTooSmall,
    ExecutionOptions,
    Executor,
    NMRBackend,
    QELMFeatures,
    Query,
    VQCClassifier,
    get_backend,
    rehearsal,
    tomography,
)
from qxor_qiskit.execution.noisy.backward import BackwardMeans
from qxor_qiskit.execution.simulators.rehearsal import RehearsalAdapter
from tests.conformance.strict import StrictBackend
from tests.execution.queries import chain, plain, random_rows


@pytest.fixture(scope="module")
def manila():
    return rehearsal("fake:manila")


@pytest.fixture(scope="module")
def torino():
    return rehearsal("fake:torino")


def test_every_way_to_name_a_device_gives_the_same_values(manila):
    query, fake = chain(3), get_backend("fake:manila")
    rows = random_rows(query, 2)
    expected = Executor(manila).expectations(query, rows)
    others = [fake, "rehearse:fake:manila", rehearsal(SamplerV2(fake)), rehearsal(manila)]
    for backend in [*others, pickle.loads(pickle.dumps(manila))]:
        np.testing.assert_allclose(Executor(backend).expectations(query, rows), expected)
    assert clone(QELMFeatures(backend=manila)).backend is manila


@pytest.mark.parametrize(
    ("backend", "message"),
    [("aer", "no error rates"), (StrictBackend(), "no error rates"), ("exact", "a device with")],
)
def test_what_has_no_noise_cannot_be_rehearsed(backend, message):
    with pytest.raises(ValueError, match=message):
        rehearsal(backend)


def test_an_nmr_machine_is_rehearsed_by_its_model():
    assert isinstance(rehearsal("nmr"), NMRBackend)


def test_a_rehearsal_keeps_the_noise_that_it_was_made_with():
    noise, query = NoiseModel(), chain(2)
    noise.add_all_qubit_quantum_error(depolarizing_error(0.01, 1), "sx")
    aer, rows = AerSimulator(noise_model=noise), random_rows(query, 1)
    twin, before = rehearsal(aer), Executor(aer).expectations(query, rows)
    conditions = Executor(aer).conditions()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.3, 2), "cx")
    np.testing.assert_allclose(Executor(twin).expectations(query, rows), before, atol=1e-9)
    assert Executor(aer).conditions() != conditions
    assert Executor(rehearsal(aer)).conditions() != Executor(twin).conditions()


def test_it_runs_plain_circuits_as_any_backend_does(manila):
    circuit = QuantumCircuit(1)
    circuit.x(0)
    circuit.measure_all()
    job = manila.run(transpile(circuit, manila, initial_layout=[2]), shots=20_000, seed_simulator=0)
    flips = get_backend("fake:manila").properties().qubit_property(2, "prob_meas0_prep1")[0]
    assert job.result().get_counts()["0"] / 20_000 == pytest.approx(flips, abs=0.01)


def test_mitigation_and_tomography_work(manila):
    bell = QuantumCircuit(2)
    bell.h(0)
    bell.cx(0, 1)
    options = ExecutionOptions(readout_mitigation=True, zero_noise_factors=(1, 3))
    assert tomography(bell, manila).fidelity < 0.95
    assert tomography(bell, manila, execution=options).fidelity > 0.995


@pytest.mark.parametrize("factors", [None, (1, 3)])
@pytest.mark.parametrize("encoding", ["angle", "reuploading"])
def test_adjoint_gradients_and_their_usage_equal_parameter_shift(
    manila, encoding, factors, monkeypatch
):
    X, rng = np.random.default_rng(0).normal(size=(4, 4)), np.random.default_rng(1)
    model = VQCClassifier(4, encoding=encoding, max_iter=1, random_state=0).fit(X, [0, 1, 0, 1])
    read = PauliList(["IIIZ", "-IZIZ", "XIZI", "IIII"])
    query = Query(model.query_.circuit, read, model.query_.inputs, model.query_.weights)
    weights, cotangent = rng.normal(size=len(query.weights)), rng.normal(size=(4, 4))

    def gradient():
        executor = Executor(manila, options=ExecutionOptions(zero_noise_factors=factors))
        return executor.differentiate(query, X, weights)[1](cotangent), executor.usage

    adjoint, usage = gradient()
    monkeypatch.setattr(RehearsalAdapter, "gradient_seconds", lambda *_: np.inf)
    shifted, shifted_usage = gradient()
    np.testing.assert_allclose(adjoint, shifted, atol=1e-9)
    assert usage.circuits == shifted_usage.circuits


@pytest.mark.parametrize(("steps", "bit"), [(2, 30), (4, 1)])
def test_a_wide_model_agrees_with_aer_on_a_light_cone(torino, steps, bit):
    query, executor = chain(60, steps=steps), Executor(torino, options=plain())
    query = Query(
        query.circuit, PauliList(["I" * k + "Z" + "I" * (59 - k) for k in range(60)]), query.inputs
    )
    rows = random_rows(query, 300)
    values = executor.expectations(query, rows)
    circuit = executor.transpile(query).assign_parameters(
        dict(zip(query.inputs, rows[0], strict=True))
    )
    [qubit] = (s.qubits[0] for s in circuit.data if s.clbits and s.clbits[0] == circuit.clbits[bit])
    cone, reached = [], {qubit}
    for step in reversed(torino.noise.aer_circuit(circuit).data):
        if step.name not in ("measure", "barrier") and reached & set(step.qubits):
            reached |= set(step.qubits)
            cone.insert(0, step)
    part = QuantumCircuit.from_instructions(cone, qubits=circuit.qubits)
    part.save_probabilities([qubit])
    model = torino.noise.aer_model({circuit.find_bit(one).index for one in reached})
    aer = AerSimulator(method="density_matrix", noise_model=model)
    chances = aer.run(part, shots=1).result().data()["probabilities"]
    zero, one = torino.noise.confusions[circuit.find_bit(qubit).index] @ chances
    assert values[0, 59 - bit] == pytest.approx(zero - one, abs=1e-3)


def test_the_plan_gives_the_devices_cost_and_the_simulations(torino):
    small = Executor(torino, 100).plan(chain(3), 10)
    assert small.device_seconds > 0
    assert "simulated in under a second, with exact density matrices" in str(small)
    wide = Executor(torino, 100).plan(chain(40, steps=4), 10**5)
    assert wide.simulation == (BackwardMeans.description,)
    assert 10 < wide.simulation_seconds < 1000


def test_what_cannot_be_simulated_is_planned_but_not_run():
    circuit, rng = QuantumCircuit(28), np.random.default_rng(0)
    for _ in range(8):
        for a, b in rng.permutation(28).reshape(-1, 2).tolist():
            circuit.rx(rng.normal(), a)
            circuit.rxx(1.0, a, b)
            circuit.ry(1.0, b)
    query = Query(circuit, PauliList(["I" * 27 + "Z"]))
    executor = Executor("fake:all-to-all:28", 100)
    assert executor.plan(query, 1).shots == 100
    with pytest.raises(BackendTooSmall, match=r"entangle 28 qubits too strongly\. Use fewer"):
        executor.expectations(query, [[]])


@pytest.mark.usefixtures("without_windows")
def test_aer_takes_over_where_the_engine_has_no_route(manila, monkeypatch):
    query = chain(3)
    rows = random_rows(query, 1)
    expected = Executor(manila).expectations(query, rows)
    monkeypatch.setattr("qxor_qiskit.execution.noisy.sweep.MAX_ENTRIES", 1)
    monkeypatch.setattr(BackwardMeans, "seconds", lambda *_: np.inf)
    executor = Executor(manila, 10_000, 0)
    assert executor.plan(query, 1).simulation == ("Aer's density matrix",)
    np.testing.assert_allclose(executor.expectations(query, rows), expected, atol=0.04)
    with pytest.raises(BackendTooSmall, match="or set `shots`"):
        Executor(manila).expectations(query, rows)


def test_progress_is_reported_within_a_job(torino):
    query, reports = chain(7, steps=4), []
    options = ExecutionOptions(progress=lambda *report: reports.append(report))
    executor = Executor(torino, None, 0, options)
    executor.expectations(query, random_rows(query, 70))
    total = executor.usage.circuits
    done = [one for _, one, _ in reports]
    assert executor.usage.jobs == 1
    assert len(done) > 2
    assert done == sorted(done)
    assert reports[-1] == ("circuits", total, total)


def test_only_a_long_stage_is_shown(capsys):
    for delay in (60, 0):
        line = ProgressLine(delay)
        for done in range(3):
            line("circuits", done, 2)
        assert ("circuits: 1 of 2" in capsys.readouterr().err) == (delay == 0)


def test_a_live_ibm_device_is_rehearsed_from_its_calibration_alone(manila):
    fake, client = get_backend("fake:manila"), Mock()
    client.backend_properties.return_value = fake.properties().to_dict()
    live = IBMBackend(fake.configuration(), Mock(spec=QiskitRuntimeService), client)
    twin, query = pickle.loads(pickle.dumps(rehearsal(live))), chain(3)
    rows = random_rows(query, 2)
    found, expected = (Executor(one).expectations(query, rows) for one in (twin, manila))
    np.testing.assert_allclose(found, expected, atol=1e-9)
    assert not Executor(twin).is_remote


def test_a_snapshot_that_lists_measurement_as_a_gate_has_its_readout_error_once():
    fake, query = get_backend("fake:kingston"), Query(QuantumCircuit(1), PauliList(["Z"]))
    part, options = fake.properties(), plain(initial_layout=[3])
    stated = pytest.approx(1 - 2 * part.qubit_property(3, "prob_meas1_prep0")[0])
    assert Executor(fake, options=options).expectations(query, [[]]).item() == stated
    # Its first run builds a noise model, here only of that qubit, which takes far less time.
    part = copy.copy(part)
    part.gates = [gate for gate in part.gates if (gate.gate, gate.qubits) == ("measure", [3])]
    built = NoiseModel()
    for name, qubits, error in basic_device_gate_errors(part):
        built.add_quantum_error(error, name, qubits)
    for qubits, error in basic_device_readout_errors(part):
        built.add_readout_error(error, qubits)
    fake._get_noise_model_from_backend_v2 = lambda: built
    fake._setup_sim()
    assert "measure" in fake.options.noise_model._local_quantum_errors
    assert Executor(fake, options=options).expectations(query, [[]]).item() == stated


def test_a_sampler_that_keeps_its_qubits_between_shots_is_refused():
    sampler = SamplerV2(get_backend("fake:manila"))
    sampler.options.execution.init_qubits = False
    with pytest.raises(ValueError, match=r"the sampler's option `execution\.init_qubits`"):
        rehearsal(sampler)


@pytest.mark.parametrize(("twirls", "lopsided"), [(True, False), (False, True)])
def test_a_samplers_own_readout_twirling_is_rehearsed(twirls, lopsided):
    sampler, circuit = SamplerV2(get_backend("fake:manila")), QuantumCircuit(1)
    sampler.options.twirling.enable_measure = twirls
    circuit.ry(angle := Parameter("angle"), 0)
    query = Query(circuit, PauliList(["Z"]), inputs=(angle,))
    zero, one = Executor(rehearsal(sampler)).expectations(query, [[0], [np.pi]])[:, 0]
    assert (abs(zero + one) > 0.005) == lopsided


@pytest.mark.parametrize("shots", [None, 10**8])
@pytest.mark.parametrize(
    ("angle", "value"), [(lambda x: (x - 5).log(), np.log(2)), (lambda x: 1 / (x - 1), 1 / 6)]
)
def test_an_angle_needs_no_value_at_one(manila, angle, value, shots):
    x, circuit, plain = Parameter("x"), QuantumCircuit(1), QuantumCircuit(1)
    circuit.ry(angle(x), 0)
    plain.ry(x, 0)
    executor, z = Executor(manila, shots, 0), PauliList(["Z"])
    found = executor.expectations(Query(circuit, z, (x,)), [[7.0]])
    assert found == pytest.approx(executor.expectations(Query(plain, z, (x,)), [[value]]), abs=1e-3)


@pytest.mark.parametrize("shots", [None, 1024])
@pytest.mark.usefixtures("without_windows")
def test_aer_does_not_take_over_what_would_take_it_hours(shots, monkeypatch):
    monkeypatch.setattr("qxor_qiskit.execution.noisy.sweep.MAX_ENTRIES", 1)
    monkeypatch.setattr(BackwardMeans, "seconds", lambda *_: np.inf)
    query = chain(22)
    with pytest.raises(BackendTooSmall, match=r"qubits\. Aer would take about [\d,]+ minutes"):
        Executor("fake:all-to-all:22", shots).expectations(query, random_rows(query, 1))


@pytest.mark.usefixtures("without_windows")
def test_progress_moves_while_observables_are_carried_back(manila, monkeypatch):
    monkeypatch.setattr("qxor_qiskit.execution.noisy.sweep.MAX_ENTRIES", 1)
    circuit, seen = chain(4).circuit, []
    query = Query(circuit, PauliList(["IIIZ", "IIZI", "IZII", "ZIII"]), tuple(circuit.parameters))
    options = ExecutionOptions(progress=lambda *report: seen.append(report[1:]))
    Executor(manila, options=options).expectations(query, random_rows(query, 8))
    assert seen[-4:] == [(2, 8), (4, 8), (6, 8), (8, 8)]
