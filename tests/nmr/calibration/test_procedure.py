import numpy as np
import pytest
from qiskit_aer import AerSimulator
from uncertainties import ufloat

from benchmarks.calibration import LIMITS, errors, random_device, vqc_losses
from qxor_nmr.backend import NMRBackend
from qxor_nmr.calibration.least_squares import CalibrationError
from qxor_nmr.calibration.procedure import Bench, calibrate
from qxor_nmr.calibration.result import Finding, measured_device
from qxor_nmr.device import NMRDevice
from tests.nmr.calibration.devices import LAB, MISCALIBRATED, ONE_SPIN
from tests.nmr.systems import lone_spin


def assert_recovered(device, calibration):
    found = errors(device, calibration)
    assert len(found) == 6 * device.n_spins + len(device.couplings)
    assert (found.error < found.key.map(LIMITS)).all(), found
    assert found.pull.abs().max() < 4.5, found


@pytest.mark.parametrize(("n_spins", "seed"), [(1, 0), (2, 1), (2, 2), (5, 3)])
def test_a_random_device_is_recovered(n_spins, seed, tmp_path):
    device = random_device(np.random.default_rng(seed), n_spins)
    if n_spins == 5:  # A narrow line keeps five spins quick to simulate.
        device = device.replace_spins(t2_s=0.2, t2_star_s=0.03, amplitude_spread=0.0)
    calibration = calibrate(NMRBackend(device), random_state=seed)
    assert_recovered(device, calibration)

    calibration.device.save(tmp_path / "device.toml")
    loaded = NMRDevice.load(tmp_path / "device.toml")
    for before, after in zip(device.spins, loaded.spins, strict=True):
        # The machine is the same one: what is left of each error is the calibration's own.
        assert 0 < abs(after.detuning_hz) < 1
        assert after.larmor_hz + after.detuning_hz == pytest.approx(
            before.larmor_hz + before.detuning_hz, abs=1e-6
        )
        assert 0 < abs(after.amplitude_error) < 0.005
        assert 0 < abs(after.phase_offset_rad) < 0.03
        assert after.readout_error == before.readout_error
    assert all(0 < abs(c.j_error_hz / c.j_hz) < 0.005 for c in loaded.couplings)
    if n_spins == 2:
        before, after = vqc_losses(device, calibration)
        assert after < before / 2


def test_nothing_is_learned_from_the_true_values(monkeypatch):
    """Given one machine's counts, another with the same beliefs yields the first one's values."""
    run, recorded = NMRBackend.run, []

    def record(backend, circuits, **options):
        recorded.append((circuits, run(backend, circuits, **options)))
        return recorded[-1][1]

    def replay(backend, circuits, **options):
        asked, job = recorded.pop(0)
        assert circuits == asked
        return job

    monkeypatch.setattr(NMRBackend, "run", record)
    original = calibrate(NMRBackend(MISCALIBRATED), random_state=0)
    monkeypatch.setattr(NMRBackend, "run", replay)
    replayed = calibrate(NMRBackend(MISCALIBRATED.nominal()), random_state=1)

    assert not recorded
    assert replayed.table().equals(original.table())
    assert replayed.device.nominal() == original.device.nominal()
    assert_recovered(MISCALIBRATED, replayed)


def test_a_seed_repeats_and_the_backend_is_left_as_it_was():
    backend, steps = NMRBackend(ONE_SPIN), []
    first = calibrate(backend, shots=1024, random_state=5, progress=lambda *s: steps.append(s[1:]))
    assert calibrate(backend, shots=1024, random_state=5).device == first.device
    assert (backend.device, backend.elapsed_s) == (ONE_SPIN, 0)
    assert steps == [(done, 6) for done in range(7)]
    assert first.value("t_pi_s", 0).n == first.device.spins[0].t_pi_s
    assert "t_pi_s" in set(first.device.provenance.fitted) - set(first.device.provenance.published)


def test_gross_errors_are_found():
    device = LAB.replace_spins(
        detuning_hz=[8000.0, -3000.0], amplitude_error=[0.7, -0.4], phase_offset_rad=[3.0, -2.0]
    )
    device = device.replace(couplings=[LAB.couplings[0].replace(spins=(1, 0), j_error_hz=-1300.0)])
    assert_recovered(device, calibrate(NMRBackend(device), random_state=0))


def test_a_drifting_field_is_reported_and_not_taken_for_detuning():
    device = ONE_SPIN.replace(drift_hz_per_s=0.1)
    calibration = calibrate(NMRBackend(device), random_state=0)
    assert_recovered(device, calibration)
    # 41 recoveries of 15 s lie between the first and the last acquisition.
    assert "drifted by 6" in calibration.notes[0]


def test_the_relaxation_of_a_flipped_partner_is_not_taken_for_dephasing():
    device = LAB.nominal().replace_spins(t1_s=[10.0, 0.02], t2_s=[0.01, 0.02])
    bench = Bench(NMRBackend(device), 128, np.random.default_rng(0))
    for key, spin in (("t2_s", 0), ("t1_s", 1)):
        time = ufloat(getattr(device.spins[spin], key), 1e-4)
        bench.findings[key, (spin,)] = Finding(key, (spin,), time)
    # Uncorrected, the partner would add 25 a second to this rate of 100.
    assert bench.ramsey(0).values["t2_star_s"].n == pytest.approx(0.01, rel=0.08)


def test_relaxation_that_is_not_there_is_left_out():
    calibration = calibrate(NMRBackend(ONE_SPIN.nominal()), random_state=0)
    spin = calibration.device.spins[0]
    assert (spin.t1_s, spin.t2_s, spin.t2_star_s) == (None, None, None)
    assert len(calibration.notes) == 3


@pytest.mark.parametrize(
    ("device", "message"),
    [
        (LAB.replace_spins(detuning_hz=[0.0, 15e3]), r"sweep, spin 1 \(31P\): no resonance"),
        (LAB.replace_spins(readout_error=0.5), r"sweep, spin 0 \(1H\): no resonance"),
        (ONE_SPIN.replace(drift_hz_per_s=3.0), "Ramsey, spin 0"),
        (LAB.replace(couplings=[LAB.couplings[0].replace(j_error_hz=-697.4)]), "J, spins 0-1"),
    ],
)
def test_a_failed_fit_is_an_error(device, message):
    with pytest.raises(CalibrationError, match=message):
        calibrate(NMRBackend(device), shots=1024, random_state=0)


@pytest.mark.parametrize(
    ("backend", "shots", "message"),
    [
        (AerSimulator(), None, "`backend` must be an NMRBackend"),
        (NMRBackend(), 0, "`shots` must be a positive integer"),
        (NMRBackend(), 10**9, "`shots` must be at most"),
    ],
)
def test_bad_arguments(backend, shots, message):
    with pytest.raises(ValueError, match=message):
        calibrate(backend, shots=shots)


def relaxation(t1, t2, t2_star):
    times = {"t1_s": t1, "t2_s": t2, "t2_star_s": t2_star}
    return [Finding(key, (0,), ufloat(time, time / 50)) for key, time in times.items()]


def test_relaxation_just_past_its_limit_is_moved_there():
    spin = measured_device(LAB, relaxation(1.0, 2.05, 2.1)).spins[0]
    assert (spin.t1_s, spin.t2_s, spin.t2_star_s) == (1.0, 2.0, 2.0)


def test_impossible_relaxation_is_an_error():
    with pytest.raises(CalibrationError, match=r"`t2_s` came out as 3\.0.* cannot exceed 2 s"):
        measured_device(LAB, relaxation(1.0, 3.0, 0.1))


def test_a_calibration_shows_itself_in_a_notebook():
    found = calibrate(NMRBackend(lone_spin(t1_s=1.0)), random_state=0)
    assert "t_pi_s" in found._repr_html_()
    assert len(found.figure().axes) == len(found.fits)
    assert found.plot(title="Rabi, spin 0 (1H)").get_xlabel() == "Pulse width (µs)"


def test_spins_that_share_a_channel_are_not_calibrated_with_hard_pulses():
    with pytest.raises(ValueError, match="share a channel"):
        calibrate(NMRBackend("triangulum"))
