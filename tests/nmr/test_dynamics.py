"""The spin dynamics against QuTiP, closed forms and published figures."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import CXGate, RXGate
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import DensityMatrix, Operator, average_gate_fidelity

from qxor_nmr import NMRBackend, Pulse, PulseSequence, bloch_trajectory, propagate, unitary
from tests.nmr.systems import J_HZ, NOISELESS, T_PI, bloch, lone_spin, qutip_state, random_device

HARD = 1e-12  # a t_pi that leaves nothing time to act during a pulse


def random_sequence(rng, n_spins, length=3):
    def pulse():
        amplitude = rng.choice([0, rng.uniform(0, 1), 1])
        offset = rng.choice([0, rng.uniform(-3000, 3000)])
        return Pulse(rng.uniform(0, 250e-6), amplitude, rng.uniform(0, 7), offset)

    channels = [[pulse() for _ in range(length)] for _ in range(n_spins)]
    return PulseSequence(channels, list(rng.uniform(0, 7, n_spins)))


def ramsey(device, wait_s, echo=False):
    circuit = QuantumCircuit(1)
    circuit.ry(np.pi / 2, 0)
    circuit.delay(wait_s / 2, 0, "s")
    circuit.rx(np.pi * echo, 0)
    circuit.delay(wait_s / 2, 0, "s")
    return bloch(NMRBackend(device).density_matrix(circuit))[0]


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits_on_random_devices_agree_with_qutip(seed):
    backend = NMRBackend(random_device(np.random.default_rng(seed)))
    circuit = random_circuit(2, 3, max_operands=2, seed=seed)
    circuit = transpile(circuit, backend, optimization_level=seed % 4, seed_transpiler=0)
    expected = qutip_state(backend.pulse_sequence(circuit), backend.device)
    np.testing.assert_allclose(backend.density_matrix(circuit), expected, atol=1e-7)


@pytest.mark.parametrize(("n_spins", "seed"), [(1, 0), (2, 1), (2, 2), (2, 3), (3, 4), (4, 5)])
def test_overlapping_off_resonant_pulses_agree_with_qutip(n_spins, seed):
    rng = np.random.default_rng(seed)
    device, sequence = random_device(rng, n_spins), random_sequence(rng, n_spins)
    expected = qutip_state(sequence, device)
    np.testing.assert_allclose(propagate(sequence, device), expected, atol=1e-7)
    np.testing.assert_allclose(NMRBackend(device).density_matrix(sequence), expected, atol=1e-7)


def test_five_spins_relax_and_couple_through_a_delay_as_in_qutip():
    device = random_device(np.random.default_rng(0), 5)
    sequence = PulseSequence([[Pulse(20e-6, phase_rad=k), Pulse(1e-3, 0)] for k in range(5)])
    np.testing.assert_allclose(
        propagate(sequence, device), qutip_state(sequence, device), atol=1e-7
    )


def test_spins_that_are_never_pulsed_still_couple_and_relax_as_in_qutip():
    rng = np.random.default_rng(1)
    device = random_device(rng, 4)
    first, second = random_sequence(rng, 2).channels
    sequence = PulseSequence([[], first, [Pulse(2e-3, 0)], second])
    np.testing.assert_allclose(
        propagate(sequence, device), qutip_state(sequence, device), atol=1e-7
    )


@pytest.mark.parametrize("seed", range(4))
def test_measured_populations_are_the_diagonal_of_the_state(seed):
    rng = np.random.default_rng(seed)
    backend = NMRBackend(random_device(rng, 3, t2_star_s=2e-4))
    circuit = random_sequence(rng, 3, length=4).to_circuit()
    [measured] = backend.probabilities(circuit.measure_all(inplace=False), [], [[]])
    np.testing.assert_allclose(measured, np.diag(backend.density_matrix(circuit)), atol=1e-7)


@pytest.mark.parametrize("spread", ["field", "amplitude"])
def test_the_ensemble_average_agrees_with_qutip(spread):
    rng = np.random.default_rng(7)
    t2_star, amplitude = np.array([1.0e-3, 0.8e-3]), np.array([0.02, 0.04])
    device, sequence = random_device(rng), random_sequence(rng, 2, length=2)
    if spread == "field":
        device = device.replace_spins(t2_star_s=t2_star)
        t2 = np.array([spin.t2_s for spin in device.spins])
        sigma_hz = np.sqrt(2 * (1 - t2_star / t2)) / t2_star / (2 * np.pi)
        members = lambda u: {"extra_detuning_hz": u * sigma_hz}  # noqa: E731
    else:
        device = device.replace_spins(amplitude_spread=amplitude)
        members = lambda u: {"gain": 1 + u * amplitude}  # noqa: E731
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    states = [qutip_state(sequence, device, **members(node)) for node in nodes]
    expected = np.average(states, axis=0, weights=weights)
    np.testing.assert_allclose(propagate(sequence, device), expected, atol=1e-7)


@pytest.mark.parametrize("detuning", [0, 800, -9000])
@pytest.mark.parametrize("theta", [0.3, -np.pi, 61.0])
def test_rabi_formula(detuning, theta):
    circuit = QuantumCircuit(1)
    circuit.rx(theta, 0)
    state = NMRBackend(lone_spin(detuning_hz=detuning, amplitude_error=0.05)).density_matrix(
        circuit
    )
    nutation, width = 1.05 / (2 * T_PI), abs(theta) / np.pi * T_PI
    rabi = np.hypot(nutation, detuning)
    expected = (nutation / rabi * np.sin(np.pi * rabi * width)) ** 2
    assert state[1, 1].real == pytest.approx(expected, abs=1e-10)


def test_a_pulse_at_the_detuned_frequency_is_resonant():
    state = propagate(PulseSequence([[Pulse(T_PI, offset_hz=5e3)]]), lone_spin(detuning_hz=5e3))
    assert state[1, 1].real == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize("wait", [0, 0.003, 0.025, 0.06, 0.4, 30.0])
def test_ramsey_formula_holds_without_false_revivals(wait):
    device = lone_spin(HARD, detuning_hz=37, t1_s=4, t2_s=0.3, t2_star_s=0.025)
    envelope = np.exp(-wait / 0.3 - (1 - 0.025 / 0.3) * (wait / 0.025) ** 2)
    assert ramsey(device, wait) == pytest.approx(
        envelope * np.exp(2j * np.pi * 37 * wait), abs=1e-7
    )


@pytest.mark.parametrize("wait", [0.025, 0.3, 1.0])
def test_an_echo_refocuses_t2_star_but_not_t2(wait):
    device = lone_spin(1e-9, detuning_hz=37, t2_s=0.3, t2_star_s=0.025)
    assert ramsey(device, wait, echo=True) == pytest.approx(np.exp(-wait / 0.3), abs=1e-6)


def test_t1_alone_restores_z_and_limits_t2():
    device = lone_spin(HARD, t1_s=4)
    state = propagate(PulseSequence([[Pulse(5.0, 0)]]), device, initial=[0, 1])
    assert bloch(state)[1] == pytest.approx(1 - 2 * np.exp(-5 / 4))
    assert ramsey(device, 5.0) == pytest.approx(np.exp(-5 / 8))


@pytest.mark.parametrize("theta", [np.pi, 40 * np.pi])
def test_rf_inhomogeneity_damps_rabi_oscillations(theta):
    sequence = PulseSequence([[Pulse(theta / np.pi * T_PI)]])
    z = bloch(propagate(sequence, lone_spin(amplitude_spread=0.02)))[1]
    assert z == pytest.approx(np.cos(theta) * np.exp(-((0.02 * theta) ** 2) / 2), abs=1e-7)


def test_the_unitary_is_the_dynamics_without_noise():
    rng = np.random.default_rng(0)
    device = random_device(rng, 3).replace_spins(t1_s=None, t2_s=None)
    sequence = random_sequence(rng, 3)
    start = DensityMatrix.from_label("+r0")
    expected = start.evolve(Operator(unitary(sequence, device))).data
    np.testing.assert_allclose(propagate(sequence, device, start), expected, atol=1e-10)


def test_the_vendors_composite_rx90_scores_as_published():
    steps = [(46.14, 73.94), (79.8, 118.1693), (159.56, 298.0712), (46.76, 75.4388)]
    pulses = [Pulse(width * 1e-6, phase_rad=np.radians(phase)) for width, phase in steps]
    played = unitary(PulseSequence([pulses, []]), NOISELESS)
    ideal = np.kron(np.eye(2), RXGate(np.pi / 2).to_matrix())
    assert abs(np.vdot(ideal, played)) ** 2 / 16 == pytest.approx(0.99993, abs=5e-6)


def test_j_during_the_pulses_of_a_textbook_cnot_costs_0_4_percent():
    circuit = QuantumCircuit(2)
    circuit.cx(0, 1)
    sequence = NMRBackend(NOISELESS).pulse_sequence(circuit)
    assert [p.width_s for p in sequence.channels[1]] == pytest.approx([40e-6, 0.5 / J_HZ, 40e-6])
    fidelity = average_gate_fidelity(Operator(unitary(sequence, NOISELESS)), CXGate())
    assert 1 - fidelity == pytest.approx(0.004, abs=5e-4)


def test_a_trajectory_follows_a_pulse_and_the_precession_after_it():
    sequence = PulseSequence([[Pulse(T_PI / 2, phase_rad=np.pi / 2), Pulse(1e-3, 0)], []])
    path = bloch_trajectory(sequence, NOISELESS.replace(couplings=[]), n_points=20)
    angle = np.pi * np.minimum(path.times_s, T_PI / 2) / T_PI
    np.testing.assert_allclose(
        path.vectors[0].T, [np.sin(angle), 0 * angle, np.cos(angle)], atol=1e-9
    )
    x, y, _ = bloch_trajectory(sequence, NOISELESS).vectors[0, -1]
    assert x + 1j * y == pytest.approx(2 * propagate(sequence, NOISELESS)[1, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Pulse(-1e-6), "`width_s` must be zero or more"),
        (lambda: Pulse(1e-6, amplitude=100), "`amplitude` must be from 0 to 1, but is 100"),
        (lambda: Pulse(float("nan")), "`width_s` must be a finite number"),
        (lambda: PulseSequence([Pulse(1e-6)]), "one list of Pulse for each spin"),
        (lambda: propagate(PulseSequence([[]] * 3), NOISELESS), "3 channels"),
        (lambda: propagate(PulseSequence([[Pulse(80)]]), NOISELESS), "times are in seconds"),
        (lambda: propagate(PulseSequence([[Pulse(1e6, 0)]]), NOISELESS), "at most 1000 s"),
        (lambda: propagate(PulseSequence([[]]), NOISELESS, np.eye(4)), "a state of 2 spins"),
    ],
)
def test_impossible_sequences_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
