import numpy as np
import pytest
from matplotlib.figure import Figure
from qiskit import QuantumCircuit, qasm2

from qxor_nmr import MeasuredState, fit_device
from qxor_nmr.calibration.from_states.held_out import cross_validate, repeat_distances
from qxor_nmr.calibration.from_states.measured_state import read_states
from tests.nmr.systems import lone_spin


def turn(angle):
    circuit = QuantumCircuit(1)
    circuit.rx(angle, 0)
    return circuit


def rabi(noise, extra=lambda angle: 0.0):
    """Populations by Rabi's formula, for pulses that are 6% too strong. Each is read 3 times."""
    rng, states = np.random.default_rng(0), []
    for angle in np.repeat(np.arange(1.0, 7.0), 3):
        up = np.cos(1.06 * angle / 2) ** 2 + extra(angle) + rng.normal(0, noise)
        states.append(MeasuredState(turn(angle), populations=[up, 1 - up]))
    return states


def test_populations_give_the_amplitude_but_not_the_phase():
    fit = fit_device(rabi(0.005), lone_spin(), keys=["amplitude_error", "phase_offset_rad"])
    assert fit.explains_data
    assert fit.device.spins[0].amplitude_error == pytest.approx(0.06, abs=0.003)
    assert fit.undetermined == ["phase_offset_rad[0]"]
    assert fit.predicted[0].shape == (2,)
    assert len(fit.plot(Figure().add_subplot()).lines[0].get_ydata()) == 36


def test_a_fit_fails_if_it_misses_by_more_than_repeats_do():
    states = rabi(0.003, lambda angle: 0.04 * (-1) ** angle)
    fit = fit_device(states, lone_spin(), keys=["amplitude_error"])
    assert not fit.explains_data
    assert "more than their noise" in fit.verdict
    assert f"Repeats scatter by {fit.repeat_distance:.3f}" in fit.verdict
    assert fit_device(states[::3], lone_spin(), keys=["amplitude_error"]).explains_data


def test_the_scatter_of_repeats_is_their_distance_from_the_truth():
    ups = np.random.default_rng(0).normal(0.5, 0.02, 600)
    states = [MeasuredState(turn(k // 2), populations=[up, 1 - up]) for k, up in enumerate(ups)]
    scatter = np.mean([*repeat_distances(states).values()])
    assert scatter == pytest.approx(0.02 * np.sqrt(2 / np.pi), rel=0.1)


def test_repeats_of_a_circuit_are_held_out_together():
    states, folds = rabi(0.005), []
    matrices = [state.matrix for state in states]
    cross_validate(states, matrices, lambda seen: folds.append(seen) or matrices)
    assert len(folds) == 4
    assert all(set(np.bincount(np.array(seen) // 3)) <= {0, 3} for seen in folds)
    assert cross_validate(states[:3], matrices[:3], None) is None


def test_a_file_may_list_populations(tmp_path):
    qasm2.dump(turn(1.0), tmp_path / "a.qasm")
    (file := tmp_path / "s.toml").write_text('[[states]]\ncircuit="a.qasm"\npopulations=[0.8, 0.2]')
    assert read_states(file, qasm2.load)[0].populations == (0.8, 0.2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "either `density_matrix` or `populations`"),
        ({"density_matrix": np.eye(2) / 2, "populations": [1, 0]}, "either"),
        ({"populations": [900, 100]}, "`populations` must be 2 probabilities that sum to 1"),
        ({"populations": [1, 0, 0, 0]}, "must be 2 probabilities"),
        ({"populations": [np.nan, 1]}, "must be 2 probabilities"),
    ],
)
def test_bad_populations_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        MeasuredState(turn(1.0), **given)
