"""Decays, spectra, the preparation sequence, and their plots."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from qiskit import QuantumCircuit

import qxor_nmr
from qxor_nmr import NMRBackend, NMRDevice, preparation_block, prepare_pseudo_pure, unitary
from tests.nmr.systems import J_HZ, NOISELESS, lone_spin, paper_circuit, random_device

HARD = NMRDevice.load("ideal").replace_spins(t2_s=0.05)


def excite(neighbour_angle=0.0):
    circuit = QuantumCircuit(2)
    circuit.ry(np.pi / 2, 0)
    circuit.ry(neighbour_angle, 1)
    return circuit


def test_the_doublet_is_split_by_the_true_j_around_the_detuning():
    device = HARD.replace_spins(detuning_hz=[30, 0]).replace(
        couplings=[{"spins": (0, 1), "j_hz": 650, "j_error_hz": J_HZ - 650}]
    )
    low, high = NMRBackend(device).free_induction_decay(excite(1.2)).spectrum().lines()
    assert high.frequency_hz - low.frequency_hz == pytest.approx(J_HZ, abs=0.05)
    assert high.frequency_hz + low.frequency_hz == pytest.approx(60, abs=0.05)
    assert low.height / high.height == pytest.approx(np.tan(0.6) ** 2, rel=0.01)


@pytest.mark.parametrize(
    ("keys", "width"),
    [
        ({"t2_s": 0.05}, 1 / (np.pi * 0.05)),
        ({"t2_s": None, "t2_star_s": 0.025}, 2 * np.sqrt(np.log(2)) / (np.pi * 0.025)),
    ],
)
def test_the_line_width_follows_t2_or_t2_star(keys, width):
    [line] = (
        NMRBackend(HARD.replace_spins(**keys)).free_induction_decay(excite()).spectrum().lines()
    )
    assert line.frequency_hz == pytest.approx(J_HZ / 2, abs=0.05)
    assert line.width_hz == pytest.approx(width, rel=0.02)


def test_a_dead_time_leaves_the_lines_in_phase_and_broadening_widens_them():
    fid = NMRBackend(HARD.replace(dead_time_s=7e-4)).free_induction_decay(excite())
    [line] = fid.spectrum(broadening_hz=10).lines()
    assert fid.times_s[0] == 7e-4
    assert line.height > 0
    assert line.width_hz == pytest.approx(10 + 1 / (np.pi * 0.05), rel=0.05)


@pytest.mark.parametrize("spin", [0, 1])
def test_each_point_of_a_decay_is_the_state_after_that_delay(spin):
    device = random_device(np.random.default_rng(0), t2_star_s=1e-3, amplitude_spread=0.03)
    device = device.replace(drift_hz_per_s=1e5)
    circuit = paper_circuit("rx", (0.3, 0.6))
    fid = NMRBackend(device).free_induction_decay(circuit, spin, duration_s=2e-3, bandwidth_hz=2e3)
    for time, signal in zip(fid.times_s, fid.signal, strict=True):
        waited = circuit.copy()
        waited.barrier()
        waited.delay(time, unit="s")
        x, y = NMRBackend(device).expectation_values(waited, [["IX", "IY"], ["XI", "YI"]][spin])
        assert signal == pytest.approx(x + 1j * y, abs=1e-7)


def test_receiver_noise_has_its_stated_size_and_is_new_each_time():
    backend = NMRBackend(lone_spin().replace(receiver_noise=0.02), seed=0)
    first, second = (backend.free_induction_decay(QuantumCircuit(1)).signal for _ in range(2))
    assert [first.real.std(), first.imag.std()] == pytest.approx([0.02, 0.02], rel=0.05)
    assert abs(np.corrcoef(first.real, second.real)[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"spin": 2}, "`spin` must be from 0 to 1"), ({"duration_s": 5000}, "from 2 to 1,048,576")],
)
def test_an_impossible_recording_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        NMRBackend(HARD).free_induction_decay(excite(), **arguments)


def test_the_preparation_block_fixes_00_and_cycles_the_rest():
    transfer = np.abs(unitary(preparation_block(NOISELESS), NOISELESS)) ** 2
    # The published cycle is written with H first; Qiskit's index has H last.
    index = {"00": 0, "10": 1, "01": 2, "11": 3}
    for before, after in [("00", "00"), ("01", "10"), ("10", "11"), ("11", "01")]:
        assert transfer[index[after], index[before]] == pytest.approx(0.995, abs=5e-4)


def test_the_preparation_follows_the_rate_equation_of_its_populations():
    t1, wait = np.array([1.0, 1.8]), 0.3
    device = NMRDevice.load("ideal").replace_spins(t1_s=t1)
    preparation = prepare_pseudo_pure(device, repeats=30, wait_s=wait)
    z = np.array([[1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
    thermal = np.array([1, 10.98 / 27.12, 0])
    decay = np.exp(-wait / t1)
    moments = thermal
    for deviation in preparation.deviations:
        populations = moments @ z / 4
        np.testing.assert_allclose(np.diag(deviation), populations, atol=0.003)
        moments = thermal + (z @ populations[[0, 2, 3, 1]] - thermal) * [*decay, decay.prod()]
    excess = populations - populations.min()
    assert preparation.error == pytest.approx(1 - excess[0] / excess.sum(), abs=0.005)


def test_every_plot_draws_its_data_and_renders():
    device = NMRDevice.load("gemini-lab").replace_spins(nucleus=["$\\bad$", "31P"])
    backend = NMRBackend(device)
    sequence = backend.pulse_sequence(paper_circuit("ry", (1, 1)))
    fid = backend.free_induction_decay(excite(1.0))
    own = Figure().add_subplot()
    figures = [
        qxor_nmr.plot_pulses(sequence, device, own),
        qxor_nmr.plot_fid(fid),
        qxor_nmr.plot_spectrum(fid.spectrum()),
        qxor_nmr.plot_bloch_trajectory(qxor_nmr.bloch_trajectory(sequence, device, 30), 1),
        qxor_nmr.plot_preparation(prepare_pseudo_pure(device)),
    ]
    assert figures[0] is own.figure
    assert len(own.patches) == 8
    assert "351° y" in [text.get_text() for text in own.texts]
    np.testing.assert_array_equal(figures[1].axes[0].lines[0].get_ydata(), fid.signal.real)
    for figure in figures:
        figure.savefig(io.BytesIO(), dpi=20)
