import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import HGate, RZZGate, SXGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import PauliList
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_ibm_runtime import fake_provider

from qxor_qiskit import ExecutionOptions, Executor, QELMFeatures, Query, rehearsal
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit
from qxor_qiskit.execution.noisy import channels, pauli_chain
from qxor_qiskit.execution.noisy.backward import BackwardMeans
from qxor_qiskit.execution.noisy.lowering import NoisyCircuit, NoisyStep
from qxor_qiskit.execution.noisy.sweep import SweepMeans
from qxor_qiskit.execution.simulators.aer import AerAdapter
from qxor_qiskit.execution.simulators.rehearsal import RehearsalAdapter
from tests.execution.noisy.cases import random_query, random_simulator, scheduled


def on_both(aer, twin, query, rows, options=None):
    return (Executor(one, options=options).expectations(query, rows) for one in (aer, twin))


def stated_and_scheduled(device, aer, query, rows):
    """Each Z of the compiled circuit: rehearsed, and on Aer with Qiskit's delays in it."""
    read = Query(query.circuit, query.observables[2:], query.inputs)
    circuit = Executor(device).transpile(read)
    for adapter, one in (
        (RehearsalAdapter(rehearsal(device)), circuit),
        (AerAdapter(aer), scheduled(circuit, device.target)),
    ):
        compiled = CompiledCircuit(one, query.inputs, read.observables)
        outcomes = adapter.simulate([(compiled, rows)], 0, 0, lambda _: None)
        yield adapter.gather(compiled, outcomes, 0).sums(read.observables)


@pytest.mark.parametrize("seed", range(6))
def test_random_circuits_layouts_and_noise_agree_with_aers_density_matrix(seed):
    rng = np.random.default_rng(seed)
    width = 3 + seed
    aer, query = random_simulator(width, rng), random_query(width, rng, 14 - seed)
    options = ExecutionOptions(initial_layout=rng.permutation(width).tolist())
    expected, found = on_both(aer, rehearsal(aer), query, rng.normal(size=(2, width)), options)
    np.testing.assert_allclose(found, expected, atol=1e-7 if width < 7 else 1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_observables_carried_back_stay_within_the_tolerance(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    width = 5 + seed % 3
    twin = rehearsal(random_simulator(width, rng))
    query, rows = random_query(width, rng, data_first=seed > 1), rng.normal(size=(3, width))
    exact = Executor(twin).expectations(query, rows)
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: np.inf)
    np.testing.assert_allclose(Executor(twin).expectations(query, rows), exact, atol=1e-3)


def test_stated_errors_give_the_noise_that_aer_makes_of_them():
    device, rng = (
        GenericBackendV2(4, coupling_map=[[0, 1], [2, 1], [2, 3]], seed=1),
        np.random.default_rng(0),
    )
    query = random_query(4, rng)
    query.circuit.delay(40_000, 1)
    query.circuit.reset(2)
    query.circuit.cx(1, 2)
    aer, rows = AerSimulator.from_backend(device), rng.normal(size=(2, 4))
    found, expected = on_both(rehearsal(aer), aer, query, rows)
    np.testing.assert_allclose(found, expected, atol=1e-7)
    np.testing.assert_allclose(*stated_and_scheduled(device, aer, query, rows), atol=1e-7)


@pytest.mark.parametrize("name", ["FakeManilaV2", "FakeOslo"])
def test_a_snapshot_has_the_noise_of_its_own_run_with_the_waits_written_out(name):
    used, rng = getattr(fake_provider, name)(), np.random.default_rng(0)
    used.run(QuantumCircuit(1, 1)).result()
    aer = AerSimulator(target=used.target, noise_model=used.options.noise_model)
    query, rows = random_query(3, rng), rng.normal(size=(2, 3))
    for snapshot in (type(used)(), used):
        np.testing.assert_allclose(*stated_and_scheduled(snapshot, aer, query, rows), atol=1e-7)


@pytest.mark.parametrize("widest_table", [12, 0])
def test_an_observable_that_spreads_too_far_is_not_cut(widest_table, monkeypatch):
    rng = np.random.default_rng(0)
    twin = rehearsal(random_simulator(5, rng))
    query, rows = random_query(5, rng, data_first=True), rng.normal(size=(3, 5))
    exact = Executor(twin).expectations(query, rows)
    # Backward looks the quickest, until an observable proves too wide.
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: 1e6)
    monkeypatch.setattr(BackwardMeans, "_try_some", lambda *_: (0.0, 0.0))
    monkeypatch.setattr(pauli_chain, "MAX_BOND", 1)
    monkeypatch.setattr(pauli_chain, "MAX_TABLE_QUBITS", widest_table)
    np.testing.assert_allclose(Executor(twin).expectations(query, rows), exact, atol=1e-4)


@pytest.mark.parametrize(("reservoir", "time"), [("chain", 2.0), ("chain", 4.0), ("ring", 1.5)])
def test_a_deep_reservoir_stays_within_the_tolerance(reservoir, time, monkeypatch):
    rows = np.vstack([np.zeros(8), np.full(8, np.pi / 2), np.cos(np.arange(8))])
    model = QELMFeatures(8, reservoir=reservoir, time=time, trotter_steps=8, scale=False).fit(rows)
    read = PauliList(["IIIIXIII", "IIIIIIIX", "IIXIIXII", "XXXXXXXX"])
    query = Query(model.query_.circuit, read, model.query_.inputs)
    twin = rehearsal(GenericBackendV2(8, coupling_map=CouplingMap.from_ring(8), seed=0))
    exact = Executor(twin).expectations(query, rows)
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: np.inf)
    np.testing.assert_allclose(Executor(twin).expectations(query, rows), exact, atol=1e-3)


def test_a_large_state_in_single_precision_agrees_with_the_exact_engine(monkeypatch):
    rng = np.random.default_rng(0)
    query, rows = random_query(10, rng, 80), rng.normal(size=(1, 10))
    query = Query(query.circuit, query.observables[2:], query.inputs)
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(1e-9, 2), "cx")
    monkeypatch.setattr(BackwardMeans, "seconds", lambda *_: np.inf)
    found, exact = on_both(rehearsal(AerSimulator(noise_model=noise)), None, query, rows)
    np.testing.assert_allclose(found, exact, atol=1e-5)


def test_the_chance_of_one_long_bit_string_is_not_cut_away(monkeypatch):
    circuit = QuantumCircuit(30)
    circuit.ry(0.2, range(30))
    circuit.cz(range(29), range(1, 30))
    query = Query(circuit, BitStrings.from_labels(["0" * 30]))
    twin = rehearsal("fake:all-to-all:30")
    exact = Executor(twin).expectations(query, [[]])
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: np.inf)
    assert exact > 0.5
    np.testing.assert_allclose(Executor(twin).expectations(query, [[]]), exact, atol=1e-3)


def test_two_cutoffs_that_both_drop_many_small_terms_do_not_count_as_converged():
    def step(gate, *qubits):
        return NoisyStep(qubits, channels.unitary_channel(gate.to_matrix()))

    # Each coupling turns the middle qubit by less than either of the first two cutoffs.
    couplings = [step(RZZGate(2e-4), 0, 1), step(RZZGate(2e-4), 1, 2)] * 100
    read_y = channels.IDEAL_READOUT @ step(SXGate(), 1).channel
    circuit = NoisyCircuit([[], [step(HGate(), 1)], []], couplings, [(1, read_y)], [])
    method = BackwardMeans(circuit, [((0, channels.SIGN),)], [], tolerance=1e-3)
    found, _ = method.means(np.empty((0, 1)), lambda _: None)
    assert found == pytest.approx(np.sin(0.04), abs=1e-3)


@pytest.fixture(scope="module")
def pair():
    return rehearsal(GenericBackendV2(2, seed=0))


@pytest.mark.parametrize(
    ("exact", "backward", "chosen"),
    [(0.05, 0.001, SweepMeans), (1.0, 0.6, SweepMeans), (1.0, 0.4, BackwardMeans)],
)
@pytest.mark.usefixtures("without_windows")
def test_truncation_is_chosen_only_where_it_saves_much(pair, exact, backward, chosen, monkeypatch):
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: exact)
    monkeypatch.setattr(BackwardMeans, "seconds", lambda *_: backward)
    query = Query(QuantumCircuit(2), PauliList(["ZZ"]))
    assert Executor(pair).plan(query, 1).simulation == (chosen.description,)


def test_a_plan_needs_no_rows_inside_the_domain_of_an_angle(pair):
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.ry((x - 0.99).log(), 0)
    query = Query(circuit, PauliList(["Z"]), (x,))
    assert Executor(pair).plan(query, 5).circuits == 5
    with pytest.raises(ValueError, match="must be a finite real number"):
        Executor(pair).expectations(query, [[0.0]])


def test_the_gradient_by_several_weights_before_the_first_entangler(pair):
    a, b, circuit = Parameter("a"), Parameter("b"), QuantumCircuit(2)
    circuit.ry(a, 0)
    circuit.rx(b, 0)
    circuit.u(0.7, 0.3, 0.9, 0)
    circuit.cx(0, 1)
    query, weights = Query(circuit, PauliList(["ZI"]), (), (a, b)), np.array([0.4, 1.1])
    executor = Executor(pair)
    gradient = executor.differentiate(query, [[]], weights)[1](np.ones((1, 1)))
    for slope, step in zip(gradient, 1e-5 * np.eye(2), strict=True):
        up, down = (executor.expectations(query, [[]], weights + s) for s in (step, -step))
        assert slope == pytest.approx((up - down).item() / 2e-5, abs=1e-7)
