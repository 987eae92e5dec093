"""Drift within a sequence and from one acquisition to the next."""

import copy

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qxor_nmr import NMRBackend, Pulse, PulseSequence, propagate
from tests.nmr.systems import NOISELESS, lone_spin, qutip_state, random_device
from tests.nmr.test_dynamics import random_sequence

SIGMA_HZ = 20.0


def wandering(tau, recovery_s=15.0, t_pi_s=1e-9):
    return lone_spin(t_pi_s).replace(
        random_drift_hz=SIGMA_HZ, random_drift_time_s=tau, recovery_s=recovery_s
    )


def ramsey(wait_s, echo=False):
    circuit = QuantumCircuit(1)
    circuit.ry(np.pi / 2, 0)
    circuit.delay(wait_s / 2, 0, "s")
    circuit.rx(np.pi * echo, 0)
    circuit.delay(wait_s / 2, 0, "s")
    return circuit


def coherences(backend, circuit, count):
    return 2 * backend.density_matrices(circuit, [], np.empty((count, 0)))[:, 1, 0]


@pytest.mark.parametrize("seed", range(4))
def test_linear_drift_agrees_with_qutip_over_two_acquisitions(seed):
    rng = np.random.default_rng(seed)
    device = random_device(rng).replace(drift_hz_per_s=2e6, recovery_s=1e-3)
    sequence, backend = random_sequence(rng, 2), NMRBackend(device)
    for start in (0, sequence.duration_s + 1e-3):
        assert backend.elapsed_s == pytest.approx(start)
        expected = qutip_state(sequence, device, start_s=start)
        np.testing.assert_allclose(backend.density_matrix(sequence), expected, atol=1e-7)


def test_drift_through_a_long_pulse_agrees_with_qutip():
    device = NOISELESS.replace(drift_hz_per_s=1e6)
    sequence = PulseSequence([[Pulse(4e-3, 0.3, offset_hz=2000)], [Pulse(3e-3, 0.1)]])
    np.testing.assert_allclose(
        propagate(sequence, device), qutip_state(sequence, device), atol=1e-7
    )


@pytest.mark.parametrize("tau", [1e-3, 1e-2, 1.0])
@pytest.mark.parametrize("echo", [False, True])
def test_random_drift_decays_as_its_closed_form(tau, echo):
    wait, count = 0.015, 40_000
    x = wait / tau
    shape = x - 3 + 4 * np.exp(-x / 2) - np.exp(-x) if echo else x - 1 + np.exp(-x)
    expected = np.exp(-((2 * np.pi * SIGMA_HZ * tau) ** 2) * shape)
    mean = coherences(NMRBackend(wandering(tau), seed=0), ramsey(wait, echo), count).mean()
    assert mean == pytest.approx(expected, abs=3 / np.sqrt(count))


def test_random_drift_acts_during_a_weak_pulse_as_during_a_delay():
    tau, wait = 2e-3, 0.02
    sequence = PulseSequence([[Pulse(5e-10, phase_rad=np.pi / 2), Pulse(wait, amplitude=1e-15)]])
    mean = coherences(NMRBackend(wandering(tau), seed=0), sequence.to_circuit(), 2000).mean()
    expected = np.exp(-((2 * np.pi * SIGMA_HZ * tau) ** 2) * (wait / tau - 1))
    assert mean == pytest.approx(expected, abs=0.05)


def test_random_drift_is_carried_between_acquisitions_and_calls():
    backend = NMRBackend(wandering(tau=60.0), seed=1)
    calls = [coherences(backend, ramsey(1e-3), 2) for _ in range(400)]
    field = np.angle(calls) / (2 * np.pi * 1e-3)
    assert field.std() == pytest.approx(SIGMA_HZ, rel=0.15)
    for earlier, later in [(field[:, 0], field[:, 1]), (field[:-1, 1], field[1:, 0])]:
        assert np.corrcoef(earlier, later)[0, 1] == pytest.approx(np.exp(-15 / 60), abs=0.08)


def test_a_seed_repeats_the_drift_after_a_reset():
    backend = NMRBackend(wandering(tau=1.0), seed=3)
    first, second = (coherences(backend, ramsey(0.01), 4) for _ in range(2))
    backend.reset_drift()
    np.testing.assert_array_equal(coherences(backend, ramsey(0.01), 4), first)
    assert not np.allclose(first, second)


def test_copies_and_recalibrations_share_the_machines_clock():
    backend = NMRBackend(NOISELESS)
    copy.deepcopy(backend).density_matrix(QuantumCircuit(1))
    backend.recalibrated(t_pi_s=[81e-6, 82e-6]).density_matrix(QuantumCircuit(1))
    assert backend.elapsed_s == 30


def test_a_job_drifts_in_the_order_of_its_circuits():
    # The field gains 250 Hz an acquisition, which is half a turn in the 2 ms wait.
    backend = NMRBackend(lone_spin(1e-9).replace(drift_hz_per_s=250 / 100, recovery_s=100 - 2e-3))
    plain = ramsey(2e-3)
    plain.ry(-np.pi / 2, 0)
    other = plain.copy()
    other.id(0)
    circuits = [circuit.measure_all(inplace=False) for circuit in (plain, other, plain, other)]
    counts = backend.run(circuits, shots=10, seed_simulator=0).result().get_counts()
    assert counts == [{"0": 10}, {"1": 10}, {"0": 10}, {"1": 10}]


def test_a_field_shift_detunes_the_spins_in_proportion():
    angle = Parameter("angle")
    circuit = QuantumCircuit(2)
    circuit.ry(angle, [0, 1])
    circuit.cx(0, 1)
    shifted = NMRBackend(NOISELESS).density_matrices(circuit, [angle], [[1], [2]], field_hz=[0, 90])
    detuned = NMRBackend(NOISELESS.replace_spins(detuning_hz=[90, 90 * 10.98 / 27.12]))
    np.testing.assert_allclose(shifted[1], detuned.density_matrix(circuit.assign_parameters([2])))
