from functools import partial

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit.result import sampled_expectation_value
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from scipy.sparse.linalg import expm_multiply
from sklearn.base import clone
from sklearn.datasets import load_iris

from benchmarks.cheaper_circuits import TUTORIAL, gate_counts, stock_features, stock_model
from qxor_nmr.backend import NMRBackend
from qxor_nmr.spinq.backend import SpinQBackend
from qxor_nmr.spinq.emulator import Emulator
from qxor_qiskit import (
    Budget,
    ExecutionOptions,
    QELMClassifier,
    QELMClassifierCV,
    QELMFeatures,
    QELMRegressor,
    get_backend,
    make_xor,
    rehearsal,
    save_model,
    xor_qelm,
    xor_vqc,
)
from qxor_qiskit.exceptions import BudgetExceeded
from qxor_qiskit.execution.device import Suppression
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fingerprint import fingerprint
from qxor_qiskit.execution.simulators.device_noise import StatedNoise
from qxor_qiskit.studies.sweep.model_and_data import split_rows
from qxor_qiskit.studies.transpile.results import mark_best
from qxor_qiskit.studies.transpile.study import transpile_study
from tests.conformance.strict import StrictBackend

X, Y = make_xor(random_state=0)
QUICK = {"levels": [2], "steps": [2]}


def recommended(study):
    return study.table[study.table["recommended"]].set_index("backend")


def test_five_kinds_of_device_in_one_table():
    study = transpile_study(levels=[2], steps=[3, 4])
    best = recommended(study)
    assert best["two_qubit_gates"].to_dict() == {
        "aer": 12,
        "fake:torino": 24,
        "fake:sherbrooke": 24,
        "fake:all-to-all": 12,
    }
    assert (best["trotter_error"] <= 0.05).all()
    assert set(study.circuit("fake:sherbrooke").count_ops()) >= {"ecr"}
    assert set(study.table.query("backend == 'nmr:gemini-lab'")["status"]) == {"too small"}
    with pytest.raises(ValueError, match="needs 4 qubits"):
        study.recommend("nmr:gemini-lab")
    with pytest.raises(ValueError, match="one of 'aer'"):
        study.recommend()


def test_the_published_baseline_and_our_gain():
    row = gate_counts({})
    assert (row["stock"], row["layered"]) == (82, 48)
    assert row["layered error"] == pytest.approx(0.046, abs=0.001)
    assert max(row["fitted"], row["tolerance"]) <= 32
    assert max(row["fitted error"], row["tolerance error"]) <= 0.05


def test_simulated_noise_is_that_of_the_fake_device():
    torino, circuit = get_backend("fake:torino"), QuantumCircuit(2)
    circuit.x(0)
    circuit.cx(0, 1)
    study = transpile_study(circuit, torino, noise=True, levels=[1])
    used = set(study.circuit().layout.final_index_layout())
    noise = StatedNoise(torino.target, torino).under(Suppression(gates=True, readout=True))
    counts = (
        AerSimulator(noise_model=noise.aer_model(used))
        .run(study.circuit(), shots=50_000, seed_simulator=0)
        .result()
        .get_counts()
    )
    values = np.array([sampled_expectation_value(counts, label) for label in ("IZ", "ZI")])
    rms = np.sqrt(np.mean((values + 1) ** 2))
    assert study.table["feature_error"].item() == pytest.approx(rms, abs=0.003)


def test_the_recommendation_runs_as_predicted_and_beats_the_best_stock_circuit():
    manila, rows = get_backend("fake:manila"), X[:6]
    features = QELMFeatures(4, scale=False)
    study = transpile_study(features, manila, rows, noise=True, levels=[2], steps=[3, 4], orders=[])
    exact = QELMFeatures(4, scale=False, trotter_steps="exact").fit_transform(rows)
    features.set_params(**study.recommend(), shots=20_000, random_state=0)
    ours = np.sqrt(np.mean((features.fit_transform(rows) - exact) ** 2))
    stock = stock_features(stock_model(TUTORIAL, 2, 4).fit(rows), manila, rows)
    assert ours == pytest.approx(recommended(study)["feature_error"].item(), abs=0.004)
    assert ours < 0.9 * np.sqrt(np.mean((stock - exact) ** 2))


@pytest.mark.parametrize(
    "model",
    [
        QELMClassifier(trotter_tolerance=0.01),
        QELMClassifier(reservoir="ring", disorder=0.2, trotter_order=4, trotter_steps=2),
        QELMClassifier(reservoir="random", n_qubits=2),
        QELMClassifierCV(4, alpha=[0.5, 1.0], C=10.0, encoding="angle"),
        QELMRegressor(n_uploads=2, n_qubits=3, time=0.5),
    ],
)
def test_a_recommendation_gives_the_very_circuit_that_was_studied(model):
    data = load_iris(return_X_y=True)
    study = transpile_study(model, "fake:manila", *data, levels=[1, 2], seeds=[3], steps=[4])
    settings = study.recommend()
    refitted = clone(model).set_params(**settings).set_params(backend=None, execution=None)
    executor = Executor(settings["backend"], options=settings["execution"])
    circuits = executor.circuits(refitted.fit(*data).query_)
    assert fingerprint(study.circuit()) in map(fingerprint, circuits)
    assert not hasattr(model, "query_")


def test_costs_of_a_circuit_follow_from_the_target():
    backend = GenericBackendV2(3, ["rz", "sx", "x", "cx"], coupling_map=[[0, 1], [1, 2]], seed=1)
    circuit = QuantumCircuit(3, 1)
    circuit.cx(0, 1)
    circuit.cx(1, 2)
    circuit.measure(2, 0)
    [row] = transpile_study(circuit, backend, levels=[0]).table.to_dict("records")
    steps = [backend.target["cx"][0, 1], backend.target["cx"][1, 2], backend.target["measure"][2,]]
    assert (row["two_qubit_gates"], row["two_qubit_depth"], row["swaps"]) == (2, 2, 0)
    assert row["duration_s"] == pytest.approx(sum(step.duration for step in steps))
    assert row["success_probability"] == pytest.approx(np.prod([1 - s.error for s in steps]))


def test_swaps_are_counted_and_unread_gates_dropped():
    triangle = QuantumCircuit(4, 3)
    triangle.h(0)
    for pair in [(0, 1), (1, 2), (2, 0)]:
        triangle.cx(*pair)
    triangle.measure(range(3), range(3))
    idle = triangle.copy_empty_like()
    idle.h(0)
    idle.cx(2, 3)
    idle.measure(0, 0)
    assert transpile_study(triangle, "fake:manila", levels=1).table["swaps"].item() == 1
    table = transpile_study(idle, "fake:manila", levels=[0, 1]).table
    assert table["two_qubit_gates"].tolist() == [1, 0]


def test_nmr_duration_is_the_pulse_time():
    backend, circuit = NMRBackend("ideal"), QuantumCircuit(1)
    circuit.rx(np.pi / 4, 0)
    duration = transpile_study(circuit, backend, levels=[0]).table["duration_s"].item()
    assert duration == pytest.approx(backend.device.spins[0].t_pi_s / 4)


def test_a_spin_pair_is_offered_its_analog_form():
    table = transpile_study(xor_qelm(n_qubits=2), "nmr", **QUICK).table
    [analog] = table.query("circuit == 'analog'").to_dict("records")
    assert analog["two_qubit_gates"] == 1
    assert analog["trotter_error"] < 1e-9


def test_a_long_chain_needs_no_swaps_on_heavy_hex():
    backend = GenericBackendV2(115, coupling_map=CouplingMap.from_heavy_hex(7), seed=0)
    model = xor_qelm(n_qubits=50, trotter_steps=4)
    table = transpile_study(model, backend, levels=[2], steps=[], max_rows=8).table
    assert table[["two_qubit_gates", "two_qubit_depth", "swaps"]].values.tolist() == [[392, 16, 0]]
    assert "estimated on 12 qubits" in table["note"].item()


@pytest.mark.parametrize("width", [11, 14])
def test_trotter_errors_of_a_long_chain_are_those_against_scipys_evolution(width):
    rows = np.random.default_rng(0).normal(size=(10, width))
    model = QELMFeatures(width, trotter_steps=3).fit(rows)
    table = transpile_study(model, "aer", rows, levels=[0], steps=[3]).table
    chosen = split_rows(model, rows, None, 0, 200).X_test
    terms = [("ZZ", [q, q + 1], model.coupling) for q in range(width - 1)]
    terms += [(p, [q], c) for q in range(width) for p, c in (("X", model.hx), ("Z", model.hz))]
    matrix = SparsePauliOp.from_sparse_list(terms, width).to_matrix(sparse=True)
    encoded, exact = QELMFeatures(width, reservoir=None).fit(rows), []
    for row in chosen:
        state = expm_multiply(-1j * model.time * matrix, Statevector(encoded.bind(row)).data)
        exact.append([Statevector(state).expectation_value(p) for p in model.query_.observables])
    for fitted, stated in zip((False, True), table["trotter_error"], strict=True):
        found = clone(model).set_params(trotter_fitted=fitted).fit(rows).transform(chosen)
        within = {"abs": 1e-4} if width == 11 else {"rel": 0.25}
        assert stated == pytest.approx(np.abs(found - exact).max(), **within)


def test_a_circuit_that_cannot_be_built_fails_alone():
    model = QELMFeatures(14, reservoir="ring", trotter_steps=1)
    table = transpile_study(model, "fake:all-to-all:14", **QUICK).table
    assert table["status"].tolist() == ["ok", "ok", "failed"]
    assert "uniform open chain" in table["note"][2]
    assert table["recommended"].tolist() == [True, False, False]


def test_a_saved_vqc_is_scored_with_its_own_weights(tmp_path):
    bits, labels = [[0, 0], [0, 1], [1, 0], [1, 1]] * 3, [0, 1, 1, 0] * 3
    save_model(xor_vqc().fit(bits, labels), tmp_path / "vqc.qxor")
    flipped = [1 - label for label in labels]
    for y, accuracy in [(labels, 1), (flipped, 0)]:
        study = transpile_study(tmp_path / "vqc.qxor", "nmr", bits, y, noise=True, levels=[1])
        assert study.table["accuracy"].item() == accuracy
    assert study.circuit().num_parameters == 2


def test_noise_of_a_remote_device_is_simulated_and_nothing_is_submitted():
    remote = StrictBackend(GenericBackendV2(2, seed=0).target)
    table = transpile_study(xor_vqc(), [remote, StrictBackend()], noise=True, levels=[1]).table
    assert not remote.jobs
    assert table["backend"].tolist() == ["strict", "strict (2)"]
    assert table["noise"][0] == "simulated"
    assert 0 < table["feature_error"][0] < 0.1
    assert "states no error rates" in table["note"][1]


def test_hardware_runs_only_after_the_whole_plan_is_agreed():
    remote, plans = StrictBackend(), []

    def confirm(plan):
        assert not remote.jobs
        plans.append(plan)

    model = xor_vqc(execution=ExecutionOptions(budget=Budget(circuits=7)))
    with pytest.raises(BudgetExceeded):
        transpile_study(model, remote, hardware=True)
    table = transpile_study(xor_vqc(), remote, hardware=True, shots=50, confirm=confirm).table
    assert [plan.circuits for plan in plans] == [len(remote.circuits)] == [8]
    assert table[["noise", "accuracy"]].values.tolist() == [["measured", 1]] * 2


def test_an_instrument_is_simulated_by_its_twin_until_it_is_asked_for():
    with Emulator() as emulator:
        backend = SpinQBackend("127.0.0.1", emulator.port, account="student", password="made-up")
        study = partial(transpile_study, xor_vqc(), backend, levels=[1])
        tables = [study(noise=True).table, study(hardware=True).table]
    assert [table["noise"].item() for table in tables] == ["simulated", "measured"]
    assert [table["accuracy"].item() for table in tables] == [1, 1]


def test_an_interrupted_hardware_study_repeats_no_finished_job():
    remote = StrictBackend()

    def interrupt(stage, done, total):
        if (stage, done) == ("Hardware", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        transpile_study(xor_vqc(), remote, hardware=True, levels=[0, 1, 2], progress=interrupt)
    transpile_study(xor_vqc(), remote, hardware=True, levels=[0, 1, 2])
    assert len(remote.jobs) == 3


@pytest.mark.parametrize("seed", range(5))
def test_the_front_holds_exactly_the_rows_that_nothing_beats(seed):
    gates, errors = np.random.default_rng(seed).integers(1, 7, (2, 20))
    table = pd.DataFrame({"two_qubit_gates": gates, "trotter_error": errors / 100}).assign(
        backend="b", status="ok", success_probability=np.nan, duration_s=1, two_qubit_depth=1
    )
    marked = mark_best(table, 0.03)
    points = list(zip(gates, errors, strict=True))
    beaten = [any(g <= p[0] and e <= p[1] and (g, e) != p for g, e in points) for p in points]
    assert (~marked["pareto"]).tolist() == beaten
    assert points[marked["recommended"].idxmax()] == min(p for p in points if p[1] <= 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": 3}, "`model` must be"),
        ({"backends": []}, "one or more backends"),
        ({"backends": "exact"}, "transpiles nothing"),
        ({"backends": "approximate"}, "transpiles nothing"),
        ({"levels": [7]}, "optimization_level"),
        ({"levels": []}, "levels"),
        ({"orders": [3]}, "orders"),
        ({"steps": [0]}, "steps"),
        ({"tolerance": -1}, "tolerance"),
        ({"shots": 100}, "no effect"),
        ({"y": Y}, "needs `X`"),
        ({"X": X[:3], "y": [0, 0, 1]}, "1 has one"),
        ({"seeds": range(5000)}, "100,000 cells"),
        ({"model": QuantumCircuit(2)}, "no gates"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        transpile_study(**{"backends": "aer"} | arguments)


def test_a_measurement_in_the_middle_is_refused():
    circuit = QuantumCircuit(1, 1)
    circuit.measure(0, 0)
    circuit.h(0)
    with pytest.raises(ValueError, match="after a measurement"):
        transpile_study(circuit, "aer")


def test_idle_qubits_of_a_transpiled_circuit_do_not_count():
    bell = QuantumCircuit(2)
    bell.h(0)
    bell.cx(0, 1)
    bell.measure_all()
    wide = transpile(bell, get_backend("fake:manila"), initial_layout=[3, 4])
    assert transpile_study(wide, "nmr", levels=[1]).table["status"].item() == "ok"


def test_noise_is_studied_on_a_chain_too_long_for_exact_evolution():
    model = QELMFeatures(16, time=0.5, trotter_steps=1, scale=False)
    rows = np.random.default_rng(0).uniform(-1, 1, (3, 16))
    study = transpile_study(
        model, "fake:torino", rows, noise=True, levels=[1], steps=[3], fitted=False
    )
    fine = clone(model).set_params(trotter_steps=6).fit_transform(rows)
    found = model.set_params(**study.recommend()).fit_transform(rows)
    error = np.sqrt(np.mean((found - fine) ** 2))
    assert study.table["feature_error"].min() == pytest.approx(error, abs=0.002)


def test_a_long_chain_reports_its_ideal_simulations_and_runs_each_once():
    ends = []

    def progress(stage, done, total):
        ends.extend([stage] * (done == total))

    model = xor_qelm(n_qubits=13, time=0.2, trotter_steps=1)
    options = {"levels": [1], "steps": [], "noise": True, "max_rows": 4, "progress": progress}
    transpile_study(model, "fake:all-to-all:13", **options)
    assert ends == ["Exact evolution", "Ideal features", "Building circuits", "Study"]


def test_scaled_noise_stands_beside_that_stated():
    device, small = "fake:all-to-all:4", {"levels": [1], "steps": [], "max_rows": 20}
    table = transpile_study(None, [device, "aer"], noise_scale=3, **small).table
    direct = transpile_study(None, rehearsal(device, noise_scale=3), noise=True, **small).table
    assert table["feature_error"][0] < table["scaled_feature_error"][0]
    for name in ("feature_error", "accuracy"):
        assert table[f"scaled_{name}"][0] == pytest.approx(direct[name][0])
        assert np.isnan(table[f"scaled_{name}"][1])
    with pytest.raises(ValueError, match="states no error rates"):
        transpile_study(None, "aer", noise_scale=3, **small)
