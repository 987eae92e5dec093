"""Device files, and the line between what is true and what is believed."""

from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit

from qxor_nmr import NMRBackend, NMRDevice, Pulse, PulseSequence, bundled_devices
from qxor_nmr.spinq.pulse_file import write_spinq
from tests.nmr.systems import NOISELESS, paper_circuit

DATA = Path(__file__).parent / "data"
MY_LAB = (DATA / "my-lab.toml").read_text()


def test_a_key_that_is_left_out_means_none_of_that_noise():
    device = NMRBackend(DATA / "my-lab.toml").device
    assert (device.spins[0].t2_star_s, device.spins[1].t1_s) == (0.025, None)
    assert device.j_hz(1, 0) == 697.4
    circuit = QuantumCircuit(2)
    circuit.ry(1.0, 1)
    circuit.delay(2.0, 1, "s")
    state = NMRBackend(device).density_matrix(circuit)
    assert np.trace(state @ state).real == pytest.approx(1, abs=1e-4)


def test_format_1_still_loads():
    device = NMRDevice.load(DATA / "every-key-v1.toml")
    assert (device.random_drift_time_s, device.couplings[0].j_error_hz) == (60, -2)
    assert ("preparation_error", "device", 0.02, "fitted") in device.parameter_table()


@pytest.mark.parametrize("source", [*bundled_devices(), DATA / "every-key-v1.toml"])
def test_a_saved_device_loads_unchanged(source, tmp_path):
    device = NMRDevice.load(source)
    device.save(tmp_path / "saved.toml")
    assert NMRDevice.load(tmp_path / "saved.toml") == device


def test_a_file_saved_on_windows_is_the_same_device(tmp_path):
    (tmp_path / "lab.toml").write_text(MY_LAB, encoding="utf-8-sig", newline="\r\n")
    assert NMRDevice.load(tmp_path / "lab.toml") == NMRDevice.load(DATA / "my-lab.toml")


def test_gemini_lab_says_where_every_number_comes_from():
    rows = NMRDevice.load("gemini-lab").parameter_table()
    assert all(row.origin for row in rows)
    assert [row.key for row in rows if row.origin == "fitted"] == ["preparation_error"]


def test_a_changed_number_no_longer_counts_as_published():
    device = NMRDevice.load("gemini-lab").recalibrated(t_pi_s=[84e-6, 80e-6])
    assert device.provenance.published == ("larmor_hz", "j_hz", "recovery_s")


def test_bundled_devices_with_more_spins_are_labelled_hypothetical():
    larger = [d for d in map(NMRDevice.load, bundled_devices()) if d.n_spins > 2]
    assert {row.origin for row in larger.pop().parameter_table()} == {"assumed"}
    assert [device.name for device in larger] == [f"hypothetical-{n}" for n in (3, 4, 5, 9)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("t2_s = 0.3", "t2_s = 8.1", r"spins\[0\], `t2_s` must be at most twice `t1_s`.*is 8.1"),
        ("t2_star_s = 0.025", "t2_star_s = 0.4", "`t2_star_s` must be at most T2"),
        ("t2_star_s", "t2star_s", "`t2star_s` is an unknown key: did you mean `t2_star_s`"),
        ("t1_s", "T1_s", "did you mean `t1_s`"),
        ("[[couplings]]", "[[coupling]]", "did you mean `couplings`"),
        ("j_hz = 697.4", "j_hz = 697.4\nrecovery_s = 5", "`recovery_s` belongs at the top"),
        ("t_pi_s = 80e-6", "t_pi_s = 80", "`t_pi_s` must be less than or equal to 1, but is 80"),
        ("t_pi_s = 80e-6", "", "`t_pi_s` is missing"),
        ("t1_s = 4.0", "t1_s = -4.0", "`t1_s` must be greater than 0"),
        ("t1_s = 4.0", "t1_s = nan", "`t1_s` must be a finite number"),
        ("t1_s = 4.0", "t1_s = true", "`t1_s` must be a valid number"),
        ("t1_s = 4.0", "t1_s = 4,0", "is not TOML.*line 7"),
        ("[0, 1]", "[1, 2]", "must be from 0 to 1"),
        ("[0, 1]", "[1, 1]", "two different spins"),
        ("[0, 1]", "[0]", r"`spins\[1\]` is missing"),
        ("j_hz = 697.4", "j_hz = 0", "`j_hz` must be non-zero"),
        ("j_hz = 697.4", "j_hz = 1\n[[couplings]]\nspins = [1, 0]\nj_hz = 2", "not listed before"),
        ("name =", "format_version = 2\nname =", "a newer file needs a newer qxor-qiskit"),
        ("name =", "random_drift_hz = 2\nname =", "needs its correlation time"),
    ],
)
def test_an_impossible_device_is_refused_with_the_cause(old, new, message, tmp_path):
    (tmp_path / "lab.toml").write_text(MY_LAB.replace(old, new, 1))
    with pytest.raises(ValueError, match=f"lab.toml.*{message}"):
        NMRBackend(tmp_path / "lab.toml")


def test_saving_replaces_only_a_file_of_the_same_kind(tmp_path):
    sequence = PulseSequence([[Pulse(1e-5)], []])
    for name, save in (("a", NOISELESS.save), ("b", lambda path: write_spinq(sequence, path))):
        save(tmp_path / name)
        save(tmp_path / name)
        (notes := tmp_path / "notes.txt").write_text("my thesis")
        with pytest.raises(FileExistsError, match="so it is not replaced"):
            save(notes)
        assert notes.read_text() == "my thesis"


def test_bad_names_sizes_and_replacements_are_refused():
    with pytest.raises(ValueError, match=r"one of gemini, gemini-lab.*but is 'gemini_lab'"):
        NMRBackend("gemini_lab")
    with pytest.raises(ValueError, match="1 to 9 spins, but lists 10"):
        NOISELESS.replace(spins=NOISELESS.spins * 5)
    with pytest.raises(ValueError, match="one for each of the 2 spins"):
        NOISELESS.replace_spins(detuning_hz=[1, 2, 3])
    with pytest.raises(ValueError, match="at most twice"):
        NOISELESS.replace_spins(t1_s=1, t2_s=3)


def test_a_miscalibration_has_an_effect_and_a_calibration_removes_it():
    wrong = NOISELESS.replace_spins(
        detuning_hz=[40, -25], amplitude_error=[0.05, -0.04], phase_offset_rad=[0, 0.3]
    ).replace(couplings=[{"spins": (0, 1), "j_hz": 650, "j_error_hz": 47.4}])
    right = wrong.recalibrated(
        larmor_hz=[27.12e6 + 40, 10.98e6 - 25],
        t_pi_s=[80e-6 / 1.05, 80e-6 / 0.96],
        phase_correction_rad=[0, -0.3],
        j_hz={(1, 0): 697.4},
    )
    circuit = paper_circuit("rx", (1, 0))
    expected = NMRBackend(right.nominal()).density_matrix(circuit)
    assert np.abs(NMRBackend(wrong).density_matrix(circuit) - expected).max() > 0.1
    np.testing.assert_allclose(NMRBackend(right).density_matrix(circuit), expected, atol=1e-9)
    assert NMRBackend(wrong).pulse_sequence(circuit) == (
        NMRBackend(wrong.nominal()).pulse_sequence(circuit)
    )


def test_each_number_of_the_measured_lab_has_its_own_origin():
    rows = NMRDevice.load("gemini-lab-measured").parameter_table()
    assert all(row.origin for row in rows)
    assert [row.origin for row in rows if row.key == "t_pi_s"] == ["published", "assumed"]


def test_a_notebook_shows_the_numbers_and_a_name_stays_text():
    page = NMRDevice.load("triangulum").replace(name="<script>")._repr_html_()
    assert "19F (2)" in page
    assert "42302600" in page
    assert "<script>" not in page
