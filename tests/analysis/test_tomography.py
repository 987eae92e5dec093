import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.random import random_circuit
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Pauli, Statevector, partial_trace, state_fidelity
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_experiments.library import StateTomography
from scipy.linalg import hadamard

from qxor_qiskit import ExecutionOptions, NMRBackend, tomography
from qxor_qiskit.analysis import state_fit
from qxor_qiskit.analysis.tomography import plan_tomography
from qxor_qiskit.execution.transpilation.transpiler import Transpiler
from tests.conformance.strict import StrictBackend, make_target
from tests.execution.queries import used_qubits


def entangled():
    circuit = QuantumCircuit(2)
    circuit.ry(1.0, 0)
    circuit.cx(0, 1)
    circuit.rx(0.6, 1)
    return circuit


def noisy_aer(readout=0.0):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), "cx")
    noise.add_all_qubit_readout_error([[1 - readout, readout], [readout, 1 - readout]])
    return AerSimulator(noise_model=noise)


@given(seed=st.integers(0, 1000), order=st.permutations(range(3)), count=st.integers(1, 3))
def test_exact_states_of_any_qubits_in_any_order(seed, order, count):
    circuit, qubits = random_circuit(3, 4, seed=seed), order[:count]
    result = tomography(circuit, qubits=qubits)
    reordered = QuantumCircuit(3).compose(circuit, np.argsort(order).tolist())
    expected = partial_trace(Statevector(reordered), range(count, 3))
    bloch = [[expected.expectation_value(Pauli(p), [k]) for p in "XYZ"] for k in range(count)]
    np.testing.assert_allclose(result.density_matrix, expected, atol=1e-10)
    np.testing.assert_allclose(result.bloch_vector, np.squeeze(bloch), atol=1e-10)
    assert result.purity == pytest.approx(expected.purity().real)
    assert (result.fidelity, result.fidelity_error) == (pytest.approx(1), 0)


def test_depolarising_noise_follows_its_closed_form():
    result = tomography(entangled(), noisy_aer())
    assert result.fidelity == pytest.approx(0.85)
    assert result.root_fidelity == pytest.approx(0.85**0.5)
    assert result.purity == pytest.approx(0.85**2 + 3 * 0.05**2)
    mixed = tomography(entangled(), noisy_aer(), qubits=[1])
    assert mixed.fidelity == pytest.approx(state_fidelity(mixed.density_matrix, mixed.ideal))


@pytest.mark.parametrize("physical", [True, False])
def test_the_fit_equals_state_tomographys_on_the_same_counts(physical):
    experiment = StateTomography(entangled())
    experiment.analysis.set_options(rescale_positive=physical)
    data = experiment.run(AerSimulator(), shots=50, seed_simulator=1).block_for_results()
    by_basis = sorted(data.data(), key=lambda entry: entry["metadata"]["m_idx"])
    counts = [[entry["counts"].get(f"{k:02b}", 0) for k in range(4)] for entry in by_basis]
    states = state_fit.invert((np.array([counts]) @ hadamard(4))[..., 1:] / 50)
    expected = data.analysis_results("state", dataframe=True).iloc[0].value
    ours = state_fit.nearest_states(states) if physical else states
    np.testing.assert_allclose(ours[0], expected, atol=1e-10)


def test_only_linear_inversion_has_negative_eigenvalues():
    def least(method):
        result = tomography(entangled(), shots=100, method=method, random_state=0)
        return np.linalg.eigvalsh(result.density_matrix.data).min()

    assert least("linear") < -0.01
    assert least("physical") > -1e-12


@pytest.mark.parametrize("mitigate", [False, True])
def test_error_bars_describe_the_scatter(mitigate):
    backend, options = noisy_aer(), ExecutionOptions(readout_mitigation=mitigate)
    backend.options.noise_model.add_readout_error([[0.85, 0.15], [0.35, 0.65]], [0])
    arguments = {"qubits": [1, 0], "shots": 500, "method": "linear", "execution": options}
    results = [tomography(entangled(), backend, random_state=k, **arguments) for k in range(40)]
    for name in "fidelity", "purity", "bloch_vector":
        scatter = np.std([getattr(result, name) for result in results], axis=0, ddof=1)
        claimed = np.mean([getattr(result, f"{name}_error") for result in results], axis=0)
        np.testing.assert_allclose(claimed, scatter, rtol=0.35)


def test_resampled_bases_share_their_calibration():
    # Each axis of a mixed qubit has the variance v / a^2 of its shots, and half as much again
    # from the offset of the calibration, which moves all three together.
    readings, rng = np.array([[0.5], [-0.5]]), np.random.default_rng(0)
    repeats = state_fit.resample(np.zeros((3, 1)), 10_000, readings, 1.0, 20_000, rng)
    expected = (np.eye(3) + (1 - 0.5**2) / 2) / 0.5**2
    np.testing.assert_allclose(np.cov(repeats[..., 0].T) * 10_000, expected, atol=0.15)


def test_a_single_shot_does_not_claim_certainty():
    assert tomography(entangled(), shots=1, random_state=0).fidelity_error > 0.05


@pytest.mark.parametrize("level", [0, 1, 2, 3])
def test_all_bases_come_from_one_transpilation(level, monkeypatch):
    compiled, original = [], Transpiler.compile
    monkeypatch.setattr(Transpiler, "compile", lambda *all: compiled.append(1) or original(*all))
    circuit = random_circuit(4, 3, max_operands=2, seed=level)
    circuit.cx([0, 1, 3], [1, 3, 0])
    line = [[0, 1], [1, 2], [2, 3], [3, 4]]
    target = GenericBackendV2(5, coupling_map=line, seed=0, noise_info=False).target
    options = ExecutionOptions(optimization_level=level)
    result = tomography(circuit, AerSimulator(target=target), qubits=[3, 0, 2], execution=options)
    np.testing.assert_allclose(result.density_matrix, result.ideal, atol=1e-7)
    assert (len(compiled), result.usage.circuits) == (1, 27)


def test_initialize_leading_resets_and_registers():
    data, spare = QuantumRegister(2), QuantumRegister(1)
    circuit, state = QuantumCircuit(spare, data), [0.6, 0, 0.48j, 0.64]
    circuit.reset(circuit.qubits)
    circuit.initialize(state, data)
    circuit.initialize("+", spare)
    result = tomography(circuit, "aer", qubits=data)
    assert state_fidelity(result.density_matrix, Statevector(state)) == pytest.approx(1)
    np.testing.assert_allclose(tomography(circuit, qubits=[0]).bloch_vector, [1, 0, 0], atol=1e-10)
    circuit.reset(0)
    with pytest.raises(ValueError, match="must be unitary, but has `reset`"):
        tomography(circuit)


def test_a_transpiled_circuit_stays_where_it_was_placed():
    backend = StrictBackend(GenericBackendV2(7, seed=0).target)
    placed = transpile(entangled(), backend, initial_layout=[5, 2])
    result = tomography(placed, backend, shots=2000, random_state=0)
    assert result.qubits == (5, 2)
    assert set().union(*map(used_qubits, backend.circuits)) == {2, 5}
    assert state_fidelity(result.density_matrix, Statevector(entangled())) > 0.95


def test_the_named_backend_is_measured_and_not_a_model_of_its_target():
    class OverRotating(StrictBackend):
        def run(self, run_input, **options):
            for circuit in run_input:
                first = circuit.data[0]
                circuit.data[0] = first.replace(params=[1.2 * first.params[0]])
            return super().run(run_input, **options)

    circuit = QuantumCircuit(1)
    circuit.rx(3.0, 0)
    backend = OverRotating(make_target(1, ("rx", "h", "sdg")))
    result = tomography(circuit, backend, shots=20_000, random_state=0)
    assert result.fidelity == pytest.approx(np.cos(0.3) ** 2, abs=0.01)
    assert result.usage == plan_tomography(circuit, backend, shots=20_000)
    assert len(backend.circuits) == 3


def test_nmr_shows_its_detuning():
    circuit = QuantumCircuit(1)
    circuit.h(0)
    circuit.delay(1e-3, 0, unit="s")
    device = NMRBackend("ideal").device.replace(couplings=[]).replace_spins(detuning_hz=100)
    turn = 2 * np.pi * 0.1
    result = tomography(circuit, NMRBackend(device))
    np.testing.assert_allclose(result.bloch_vector, [np.cos(turn), np.sin(turn), 0], atol=1e-4)


def test_a_neighbour_that_acts_through_a_delay_is_not_dropped():
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.x(1)
    circuit.barrier()
    backend = NMRBackend("ideal")
    circuit.delay(0.5 / backend.device.j_hz(0, 1), 0, unit="s")
    result = tomography(circuit, backend, qubits=[0])
    np.testing.assert_allclose(result.bloch_vector, [0, -1, 0], atol=1e-4)


def test_bad_requests_are_refused():
    unbound = QuantumCircuit(1)
    unbound.rx(Parameter("t"), 0)
    for circuit, arguments, message in [
        (unbound, {}, "parameters bound, but has t"),
        (entangled().measure_all(inplace=False), {}, "must be unmeasured"),
        (entangled(), {"qubits": [2]}, "different qubits below 2"),
        (entangled(), {"qubits": [0, 0]}, "different qubits"),
        (entangled(), {"qubits": []}, "different qubits"),
        (entangled(), {"method": "mle"}, "`method` must be one of"),
        (QuantumCircuit(7), {}, "at most 6 qubits"),
        ("bell", {}, "must be a QuantumCircuit"),
    ]:
        with pytest.raises(ValueError, match=message):
            tomography(circuit, **arguments)


def test_the_ends_of_a_ghz_state_too_wide_for_the_exact_engine_are_compared_with_the_ideal():
    circuit = QuantumCircuit(30)
    circuit.h(0)
    circuit.cx(range(29), range(1, 30))
    state = tomography(circuit, "fake:all-to-all:30", qubits=[0, 29])
    np.testing.assert_allclose(state.ideal.data, np.diag([0.5, 0, 0, 0.5]), atol=1e-6)
    assert 0.7 < state.fidelity < 0.99


def test_the_bootstrap_scales_shot_noise_by_the_gain_of_extrapolation():
    # A Pauli of mean 0 has the variance 1 / shots.
    perfect, rng = np.array([[1.0], [-1.0]]), np.random.default_rng(0)
    repeats = state_fit.resample(np.zeros((3, 1)), 400, perfect, 2.5, 2000, rng)
    np.testing.assert_allclose(repeats.std(axis=0), 2.5 / 20, rtol=0.06)
