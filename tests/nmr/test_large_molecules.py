"""Molecules of over five spins, and spectra with lines of every spacing."""

from functools import partial

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.quantum_info import SparsePauliOp
from scipy.integrate import solve_ivp

from qxor_nmr import (
    NMRBackend,
    NMRDevice,
    Pulse,
    PulseSequence,
    bloch_trajectory,
    calibrate,
    propagate,
    unitary,
)
from tests.nmr.systems import CARBONS, qutip_state, random_device

NINE = NMRDevice.load("hypothetical-9")


def hamiltonian(device, drive_hz=None, exchange=True):
    """Sparse, with each channel in the frame of its first spin. `drive_hz` is along x."""
    terms, lead = [], {spin: own[0] for own in device.channels for spin in own}
    shifts = np.array(
        [s.larmor_hz - device.spins[lead[k]].larmor_hz for k, s in enumerate(device.spins)]
    )
    centres = shifts.copy()
    for coupling in device.couplings:
        (a, b), j = coupling.spins, coupling.j_hz
        axes = ["XX", "YY", "ZZ"] if exchange and lead[a] == lead[b] else ["ZZ"]
        terms += [(axis, [a, b], np.pi / 2 * j) for axis in axes]
        if lead[a] == lead[b] and not exchange:
            gap = shifts[a] - shifts[b]
            centres[[a, b]] += np.array([1, -1]) * gap * (np.sqrt(1 + (j / gap) ** 2) - 1) / 2
    terms += [("Z", [spin], np.pi * hz) for spin, hz in enumerate(centres)]
    terms += [("X", [spin], np.pi * hz) for spin, hz in enumerate(drive_hz or ())]
    return SparsePauliOp.from_sparse_list(terms, device.n_spins).to_matrix(sparse=True), shifts


def test_six_spins_agree_with_qutip():
    rng = np.random.default_rng(0)
    device = random_device(rng, 6).replace(drift_hz_per_s=1e5)
    channels = [[Pulse(2e-5, 1, rng.uniform(0, 6), rng.uniform(-2e3, 2e3))] for _ in range(6)]
    sequence = PulseSequence([[*one, Pulse(1e-4, 0), *one] for one in channels])
    np.testing.assert_allclose(
        propagate(sequence, device), qutip_state(sequence, device), atol=1e-6
    )


def test_nine_spins_follow_the_lindblad_equation():
    device, width = NINE.replace_spins(t1_s=2e-3, t2_s=1e-3), 4e-6
    sequence = PulseSequence([[Pulse(width), Pulse(width, 0)] * (k in (0, 4)) for k in range(9)])
    bits = np.arange(512)[:, None] >> np.arange(9) & 1
    # Each differing bit decays at 1 / T2, and each bit that is 1 on both sides at 1 / T1.
    decay = (bits @ (1 - bits).T + (1 - bits) @ bits.T) / 1e-3 + bits @ bits.T / 2e-3

    def change(_, flat, h):
        state = flat.reshape(512, 512)
        turned = -1j * (h @ state)
        total = turned + turned.conj().T - decay * state
        for spin in range(9):
            shape = (2 ** (8 - spin), 2, 2**spin) * 2
            total.reshape(shape)[:, 0, :, :, 0] += state.reshape(shape)[:, 1, :, :, 1] / 2e-3
        return total.ravel()

    state = np.eye(1, 4**9, dtype=complex)[0]
    for drive in ([0.5 / spin.t_pi_s for spin in device.spins], None):
        h, shifts = hamiltonian(device, drive, exchange=False)
        options = {"args": (h,), "first_step": width / 3, "rtol": 1e-8, "atol": 1e-10}
        state = solve_ivp(change, (0, width), state, "DOP853", [width], **options).y[:, 0]
    frame = np.exp(2j * np.pi * width * (1 - 2 * bits) @ shifts)
    expected = np.outer(frame, frame.conj()) * state.reshape(512, 512)
    np.testing.assert_allclose(propagate(sequence, device), expected, atol=1e-7)


def test_weak_coupling_stays_near_the_full_hamiltonian():
    device = NINE.nominal()
    sequence = PulseSequence([[Pulse(1e-5), Pulse(0.1, 0)] * (k in (0, 4)) for k in range(9)])
    state = np.eye(512)[0]
    for drive, width in (([0.5 / spin.t_pi_s for spin in device.spins], 1e-5), (None, 0.1)):
        h, shifts = hamiltonian(device, drive)
        energies, vectors = np.linalg.eigh(h.toarray().real)
        state = vectors @ (np.exp(-1j * energies * width) * (vectors.T @ state))
    z = 1 - 2 * (np.arange(512)[:, None] >> np.arange(9) & 1)
    state *= np.exp(1j * np.pi * sequence.duration_s * z @ shifts)
    assert abs(np.vdot(state, unitary(sequence, device)[:, 0])) ** 2 > 0.998


def test_the_default_spectrum_resolves_the_smallest_splittings():
    pulse = PulseSequence([[Pulse(12.5e-6, phase_rad=np.pi / 2)]])
    spectrum = NMRBackend(CARBONS).free_induction_decay(pulse, initial="thermal").spectrum()
    found = [line.frequency_hz for line in spectrum.lines() if abs(line.frequency_hz) < 100]
    energies, vectors = np.linalg.eigh(hamiltonian(CARBONS)[0].toarray())
    # The lines of spin 0 join the eigenstates that differ mainly in that spin.
    levels = energies[np.abs(vectors).argmax(axis=1)] / (2 * np.pi)
    assert found == pytest.approx(sorted(levels[::2] - levels[1::2]), abs=0.02)
    assert found[1] - found[0] == pytest.approx(1.5, abs=0.03)


def test_a_decay_of_six_spins_is_the_state_after_each_delay():
    device = NINE.replace(
        spins=NINE.spins[:6], couplings=[c for c in NINE.couplings if max(c.spins) < 6]
    )
    state = propagate(PulseSequence([[Pulse(1e-5)] * (k in (0, 4)) for k in range(6)]), device)
    fid = state.free_induction_decay(4, duration_s=0.3, bandwidth_hz=10)
    for time, signal in zip(fid.times_s, fid.signal, strict=True):
        later = propagate(PulseSequence([[Pulse(time, 0)]]), device, state)
        own, other = (
            2 * sum(later[k | 1 << spin, k] for k in range(64) if not k >> spin & 1)
            for spin in (4, 5)
        )
        gap = device.spins[5].larmor_hz - device.spins[4].larmor_hz
        assert signal == pytest.approx(
            own + other * np.exp(2j * np.pi * gap * (time + 1e-5)), abs=1e-7
        )


def test_what_a_large_molecule_cannot_do_is_refused():
    backend, pair, flip = NMRBackend(NINE), QuantumCircuit(2), QuantumCircuit(1)
    pair.cx(0, 1)
    flip.x(0)
    calls = [
        *(partial(transpile, pair, backend, optimization_level=level) for level in range(4)),
        lambda: transpile(flip, backend),
        lambda: backend.pulse_sequence(pair),
        lambda: calibrate(backend),
        lambda: bloch_trajectory(PulseSequence([[Pulse(1e-5)]]), NINE),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"needs at most 5 spins, but device .* has 9"):
            call()
    hard = transpile(flip, backend, optimization_level=0)
    assert backend.pulse_sequence(hard).duration_s == pytest.approx(25e-6)
    with pytest.raises(ValueError, match="a pulse on this molecule of 9 spins must last at most"):
        propagate(PulseSequence([[Pulse(1.0)]]), NINE)
    with pytest.raises(ValueError, match=r"must be weak: `couplings\[0\].j_hz` must be within 0,"):
        NINE.replace(couplings=[{"spins": (6, 7), "j_hz": 12.0}])
