import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import DensityMatrix, Statevector, partial_trace, random_density_matrix

from qxor_nmr.backend import NMRBackend
from qxor_nmr.calibration.from_states.fit import fit_device
from qxor_nmr.calibration.from_states.held_out import cross_validate
from qxor_nmr.calibration.from_states.measured_state import MeasuredState, Predictor
from qxor_nmr.calibration.least_squares import CalibrationError
from qxor_nmr.device import NMRDevice
from qxor_nmr.molecule import Coupling
from qxor_qiskit.studies.published import PAPER, XOR_INPUTS
from tests.nmr.calibration.devices import LAB, MISCALIBRATED
from tests.nmr.systems import lone_spin

TRUTH = {
    "detuning_hz[0]": 140,
    "detuning_hz[1]": -60,
    "amplitude_error[0]": 0.05,
    "amplitude_error[1]": -0.08,
    "phase_offset_rad[0]": 0.2,
    "phase_offset_rad[1]": -0.1,
    "amplitude_spread[0]": 0.04,
    "amplitude_spread[1]": 0.04,
    "j_error_hz[0,1]": 12,
    "preparation_error": LAB.preparation_error,
}


def vqc(weights, inputs=(0, 0), axis="ry"):
    circuit = QuantumCircuit(2)
    rotate = getattr(circuit, axis)
    for qubit in (0, 1):
        circuit.rx(np.pi * inputs[qubit], qubit)
    rotate(weights[0], 0), rotate(weights[1], 1)
    circuit.cx(0, 1)
    rotate(weights[2], 0), rotate(weights[3], 1)
    return circuit


def measure(device, circuits, error, level=0):
    backend, rng, states = NMRBackend(device), np.random.default_rng(0), []
    for circuit in circuits:
        noise = rng.normal(0, error, (4, 4)) + 1j * rng.normal(0, error, (4, 4))
        noise = (noise + noise.conj().T) / np.sqrt(2)
        matrix = backend.density_matrix(transpile(circuit, backend, optimization_level=level))
        states.append(MeasuredState(circuit, matrix + noise - np.eye(4) * noise.trace() / 4))
    return states


def paper_states(qubit=1):
    return [
        MeasuredState(vqc(paper.weights, inputs, axis), matrix, [qubit])
        for axis, paper in PAPER.items()
        for inputs, matrix in zip(XOR_INPUTS, paper.density_matrices, strict=True)
    ]


@pytest.mark.parametrize("level", [0, 3])
def test_noisy_states_give_the_device_within_its_errors(level):
    circuits = map(vqc, np.random.default_rng(1).uniform(0, 6, (8, 4)))
    fit = fit_device(measure(MISCALIBRATED, circuits, 0.003, level), optimization_level=level)
    found = {one.name: one for one in fit.estimates}
    for name, true in TRUTH.items():
        assert found[name].status == "determined", found[name]
        assert abs(found[name].value - true) < 3.5 * found[name].standard_error, found[name]
    assert found["detuning_hz[0]"].standard_error < 2
    assert fit.device.spins[0].detuning_hz == found["detuning_hz[0]"].value
    assert fit.error == pytest.approx(0.003, rel=0.25)
    means = fit.held_out.means()
    assert means["fit"] < 0.02 < 0.2 < min(means["depolarising"], means["ideal"])
    # A circuit of one millisecond says nothing about seconds.
    assert {"t1_s[0]", "t1_s[1]", "t2_s[0]", "t2_s[1]"} <= set(fit.undetermined)
    assert (fit.device.spins[0].t1_s, fit.device.spins[0].t2_s) == (4.0, 0.3)


def test_a_large_detuning_is_not_lost_in_a_false_minimum():
    device = LAB.replace_spins(detuning_hz=[700.0, -600.0])
    circuits = map(vqc, np.random.default_rng(2).uniform(0, 6, (4, 4)))
    fit = fit_device(measure(device, circuits, 0.005), keys=["detuning_hz"])
    assert [one.value for one in fit.estimates] == pytest.approx([700, -600], abs=6)


def test_a_line_with_its_partner_in_0_gives_only_detuning_plus_half_of_j():
    circuits = []
    for delay in (0.5e-3, 1e-3, 2e-3):
        circuits.append(circuit := QuantumCircuit(2))
        circuit.ry(np.pi / 2, 0)
        circuit.delay(delay, 0, "s")
    device = LAB.nominal()
    true = device.replace_spins(detuning_hz=20.0)
    true = true.replace(couplings=[Coupling(spins=(0, 1), j_hz=697.4, j_error_hz=30.0)])
    fit = fit_device(measure(true, circuits, 0.003), device, keys=["detuning_hz", "j_error_hz"])

    (known,) = fit.combinations
    assert known.formula == "detuning_hz[0] + 0.5 j_error_hz[0,1]"
    assert abs(known.value - 35) < 3 * known.standard_error < 2
    assert [one.status for one in fit.estimates] == [
        "only in combination",
        "not determined",
        "only in combination",
    ]


def test_the_papers_tables_determine_few_keys():
    fit = fit_device(paper_states())
    assert fit.misfit < 0.8 * fit.misfit_before
    # Only qubit 1 was read, and the control's phase never reaches it.
    assert {"detuning_hz[0]", "phase_offset_rad[0]", "t2_star_s[0]"} <= set(fit.undetermined)
    assert "detuning_hz[1]" not in fit.undetermined
    assert fit.device.spins[0].detuning_hz == 0
    assert fit.device.nominal() == LAB.nominal()


def test_states_that_no_device_gives_are_an_error():
    with pytest.raises(CalibrationError, match="check the circuits, the qubit order"):
        fit_device(paper_states(qubit=0), keys=["detuning_hz", "preparation_error"])


def test_errors_that_the_model_lacks_determine_nothing():
    rng, states = np.random.default_rng(0), []
    for circuit in map(vqc, rng.uniform(0, 6, (8, 4))):
        stray = random_density_matrix(4, rank=2, seed=rng).data
        states.append(MeasuredState(circuit, 0.55 * DensityMatrix(circuit).data + 0.45 * stray))
    fit = fit_device(states, keys=["t2_s", "preparation_error", "amplitude_error"])
    assert not fit.explains_data
    assert "does not explain the data" in fit.verdict in fit._repr_html_()
    assert {one.status for one in fit.estimates} == {"not determined"}
    assert fit.device == LAB


def test_a_fit_that_loses_to_depolarising_noise_says_so():
    states = []
    for depth in range(8):
        circuit = QuantumCircuit(1)
        for _ in range(depth):
            circuit.rx(np.pi / 2, 0)
        share = 0.97 ** (depth + 1)
        mixed = share * DensityMatrix(circuit).data + (1 - share) * np.eye(2) / 2
        states.append(MeasuredState(circuit, mixed))
    fit = fit_device(states, "ideal", keys=["preparation_error"])
    assert fit.held_out.depolarising.max() < 1e-4
    assert "depolarising noise predicts them better" in fit.verdict
    assert fit.undetermined == ["preparation_error"]


def test_a_fit_that_only_memorises_gains_nothing_on_held_out_states():
    circuits = list(map(vqc, np.random.default_rng(0).uniform(0, 6, (6, 4))))
    ideal = [DensityMatrix(circuit).data for circuit in circuits]

    def memorise(seen):
        return [matrix if k in seen else np.eye(4) / 4 for k, matrix in enumerate(ideal)]

    held_out = cross_validate(list(map(MeasuredState, circuits, ideal)), ideal, memorise)
    np.testing.assert_allclose(held_out.fit, 0.75)  # from any pure state to the mixed one


def test_the_coarse_average_of_the_search_is_within_a_few_percent():
    circuit = QuantumCircuit(1)
    circuit.rx(8.5 * np.pi, 0)
    circuit.delay(0.02, 0, "s")
    device = lone_spin(t2_star_s=0.02, amplitude_spread=0.03)
    predict = Predictor([MeasuredState(circuit, np.eye(2) / 2)], device, None)
    (coarse,), (fine,) = predict(device, roughly=True), predict(device)
    # Gaussian spreads of RF and of field each damp the coherence.
    expected = np.exp(-((8.5 * np.pi * 0.03) ** 2) / 2) * np.exp(-1)
    assert 2 * abs(coarse[0, 1]) == pytest.approx(expected, abs=0.03)
    assert 1e-6 < np.abs(coarse - fine).max() < 0.03


def test_an_instrument_with_one_channel_is_taken_to_play_selective_gates():
    circuit = QuantumCircuit(3)
    circuit.x(0)
    states, device = [MeasuredState(circuit, DensityMatrix(circuit))], NMRDevice.load("triangulum")
    for level, flipped in ((None, 1), (0, 7), (1, 1)):
        assert Predictor(states, device, level)(device)[0][flipped, flipped].real > 0.75


def test_one_state_cannot_give_its_own_error():
    with pytest.raises(CalibrationError, match="too few to estimate their own error"):
        fit_device(paper_states()[:1])
    assert len(fit_device(paper_states()[:1], error=0.04).undetermined) >= 12


@given(seed=st.integers(0, 1000), order=st.permutations(range(3)), size=st.integers(1, 3))
def test_predictions_follow_the_qubits_through_routing(seed, order, size):
    ideal = NMRDevice.load("ideal")
    chain = ideal.replace(
        spins=[ideal.spins[0]] * 3,
        couplings=[Coupling(spins=(k, k + 1), j_hz=500.0) for k in (0, 1)],
    )
    circuit, qubits = random_circuit(3, 2, max_operands=2, seed=seed), order[:size]
    swapped = QuantumCircuit(3).compose(circuit, np.argsort(order).tolist())
    expected = partial_trace(Statevector(swapped), range(size, 3)).data
    (predicted,) = Predictor([MeasuredState(circuit, expected, qubits)], chain, 0)(chain)
    np.testing.assert_allclose(predicted, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("matrix", "qubits", "message"),
    [
        (np.eye(2) / 2, None, r"of shape \(4, 4\)"),
        (np.eye(2), [1], "trace 1, but has 2"),
        ([[0.5, 0.3j], [0.3j, 0.5]], [1], "Hermitian"),
        ([[np.nan, 0], [0, 1]], [1], "finite"),
        ([[0.5, 2], [2, 0.5]], [1], "far from a state"),
        (np.eye(2) / 2, [2], "different qubits from 0 to 1"),
        (np.eye(4) / 4, [1, 1], "different qubits"),
        (np.eye(2) / 2, 1, "different qubits"),
    ],
)
def test_a_bad_state(matrix, qubits, message):
    with pytest.raises(ValueError, match=message):
        MeasuredState(QuantumCircuit(2), matrix, qubits)


def test_a_circuit_must_be_bound():
    with pytest.raises(ValueError, match="free of parameters"):
        MeasuredState(vqc([Parameter("a"), 0, 0, 0]), np.eye(4) / 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"states": []}, "1 to 1000 states"),
        ({"states": [np.eye(2)]}, "a list of MeasuredState"),
        ({"states": [MeasuredState(QuantumCircuit(3), np.eye(8) / 8)]}, "has only 2 spins"),
        ({"keys": ["larmor_hz"]}, "`keys` must be one of"),
        ({"keys": "t1_s"}, "a list of device keys"),
        ({"keys": ["t1_s"], "device": "ideal"}, "needs a starting value"),
        ({"error": 0}, "`error` must be a positive number"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_device(**{"states": paper_states()} | arguments)


@pytest.mark.parametrize(
    ("slip", "draw", "cause"),
    [
        # On these circuits, detunings of 850 Hz and phases of 3 rad imitate the sign.
        (DensityMatrix.conjugate, 2, "with the opposite sign of the imaginary parts."),
        (DensityMatrix.reverse_qargs, 1, "with the qubits in the opposite order."),
    ],
)
def test_a_slip_in_the_matrices_is_named_and_not_fitted(slip, draw, cause):
    carbon = {"nucleus": "13C", "larmor_hz": 125.7e6, "t_pi_s": 30e-6}
    chloroform = NMRDevice(
        name="chloroform",
        spins=[{"nucleus": "1H", "larmor_hz": 500e6, "t_pi_s": 20e-6}, carbon],
        couplings=[Coupling(spins=(0, 1), j_hz=215.0)],
    )
    states = []
    for first, second, last in np.random.default_rng(0).uniform(0, 3, (3, 8, 3))[draw]:
        circuit = QuantumCircuit(2)
        circuit.ry(first, 0)
        circuit.rx(second, 1)
        circuit.cx(0, 1)
        circuit.rx(last, 0)
        states.append(MeasuredState(circuit, slip(DensityMatrix(circuit)).data))
    fit = fit_device(states, chloroform)
    assert not fit.explains_data
    assert fit.device == chloroform
    assert cause in fit.verdict
