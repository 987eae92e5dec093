import numpy as np
import pandas as pd
import pytest
from qiskit import transpile
from qiskit.quantum_info import Statevector, partial_trace, state_fidelity
from scipy import stats

from qxor_qiskit import (
    ExecutionOptions,
    NMRBackend,
    NMRDevice,
    QELMClassifier,
    VQCClassifier,
    load_model,
    make_xor,
    save_model,
    xor_vqc,
)
from qxor_qiskit.report.reproduction import noise_aware_section, rotation_axis_section
from qxor_qiskit.studies.noise_aware import (
    STUDY_DRIFT_HZ,
    TRAINING_DRIFTS,
    compare_losses,
    drifted,
    noise_aware_study,
    train_noise_aware,
)
from qxor_qiskit.studies.published import XOR_INPUTS as X
from qxor_qiskit.studies.published import XOR_TARGETS as Y
from qxor_qiskit.studies.rotation_axis import compare_axes, rotation_axis_study

DEVICE = NMRDevice.load("gemini-lab").replace_spins(amplitude_error=0.05, detuning_hz=40)


def loss_on(model, backend):
    return np.mean((model.set_params(backend=backend).predict_proba(X)[:, 1] - Y) ** 2)


def test_noise_aware_training_halves_the_loss_at_unseen_drifts():
    study = noise_aware_study(DEVICE.nominal().replace_spins(amplitude_error=0.05, detuning_hz=40))
    assert not study.drift_hz.isin(STUDY_DRIFT_HZ * np.array(TRAINING_DRIFTS)).any()
    assert (compare_losses(study).least_ratio >= 2).tolist() == [True] * 4


def test_noise_aware_training_also_helps_with_relaxation_and_imperfect_preparation():
    study = noise_aware_study()
    ratios = compare_losses(study).set_index(["pulses", "rotation"]).least_ratio
    # Compiled, the transferred Rx weights are already near the floor set by the preparation.
    assert ratios.pop(("compiled", "rx")) > 1
    assert (ratios >= 2).all()
    assert len(noise_aware_section(study).tables[0].frame) == 4


def test_the_result_is_an_ordinary_model_and_the_original_is_untouched(tmp_path):
    options = ExecutionOptions(optimization_level=0)
    model = xor_vqc().fit(X, Y).set_params(execution=options)
    weights = model.weights_.copy()
    aware = train_noise_aware(model, X, Y, DEVICE, drift_hz=30, n_starts=1, max_iter=5)
    np.testing.assert_array_equal(model.weights_, weights)
    assert model.backend is None
    assert aware.get_params() == model.get_params() | {"backend": aware.backend}
    save_model(aware, tmp_path / "model")
    loaded = load_model(tmp_path / "model", aware.backend, execution=options)
    losses = [loss_on(loaded, NMRBackend(drifted(DEVICE, offset))) for offset in (-30, 0, 30)]
    assert aware.loss_curve_[-1] == pytest.approx(np.mean(losses), rel=1e-5)


def test_an_unfitted_model_with_a_linear_readout():
    rows, labels = make_xor(4, random_state=0)
    model = VQCClassifier(n_layers=1, shots=256, random_state=0)
    aware = train_noise_aware(model, rows, labels, DEVICE, drift_hz=0, n_starts=2, max_iter=5)
    assert aware.loss_curve_[-1] < aware.loss_curve_[0]
    assert aware.score(rows, labels) > 0.9
    assert aware.usage_.shots == 256 * len(rows)


def test_drift_moves_both_spins_in_proportion_to_their_frequencies():
    detunings = [spin.detuning_hz for spin in drifted(DEVICE, 27.12).spins]
    assert detunings == pytest.approx([67.12, 50.98])


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (QELMClassifier(), {"drift_hz": 1}, "a VQCClassifier"),
        (xor_vqc(), {"drift_hz": -1}, "zero or more"),
        (xor_vqc(), {"drift_hz": 1, "n_starts": 0}, "n_starts"),
        (xor_vqc(n_qubits=3), {"drift_hz": 1}, "3 qubits"),
    ],
)
def test_bad_arguments(model, settings, message):
    with pytest.raises(ValueError, match=message):
        train_noise_aware(model, X, Y, DEVICE, **settings)


@pytest.fixture(scope="module")
def axis_study():
    sizes = {"none": [0], "detuning_hz": [40], "drift_hz": [40], "pulse_error": [0.05]}
    return rotation_axis_study(n_seeds=3, sizes=sizes)


def test_the_axis_study_agrees_with_qiskits_fidelity(axis_study):
    model = xor_vqc(rotation="rx", random_state=1).fit(X, Y)
    fidelities = []
    for error in (0.05, -0.05):
        backend = NMRBackend(NMRDevice.load("gemini-lab").replace_spins(amplitude_error=error))
        for circuit in map(model.bind, X):
            state = backend.density_matrix(transpile(circuit, backend, optimization_level=0))
            pair = (partial_trace(each, [0]) for each in (state, Statevector(circuit)))
            fidelities.append(state_fidelity(*pair))
    row = axis_study.query("error == 'pulse_error' and pulses == 'as written' and seed == 1")
    assert row.rx.item() == pytest.approx(1 - np.mean(fidelities), abs=1e-6)


def test_every_error_costs_fidelity(axis_study):
    table = rotation_axis_section(axis_study).tables[0].frame
    means = table.groupby("error")[["ry", "rx"]].mean()
    assert (means.drop("none") > means.loc["none"]).all(axis=None)


@pytest.mark.parametrize(("shift", "winner"), [(1, "Rx"), (0, "neither"), (-1, "Ry")])
def test_the_interval_is_that_of_a_paired_t_test(shift, winner):
    ry, rx = np.random.default_rng(0).normal(0, 0.3, (2, 10)) + np.array([[shift], [0]])
    study = pd.DataFrame({"error": "none", "size": 0.0, "pulses": "compiled", "ry": ry, "rx": rx})
    row = compare_axes(study).iloc[0]
    interval = stats.ttest_rel(ry, rx).confidence_interval()
    assert (row.difference - row.margin, row.difference + row.margin) == pytest.approx(interval)
    assert row.winner == winner


def test_the_device_may_be_named_as_for_an_estimator():
    aware = train_noise_aware(xor_vqc(), X, Y, "nmr:gemini", drift_hz=0, n_starts=1, max_iter=1)
    assert aware.backend.device.name == "gemini"


@pytest.mark.parametrize("sizes", [{}, {"pulse_error": 0.05}, {"pulse_error": []}])
def test_sizes_must_be_lists(sizes):
    with pytest.raises(ValueError, match="a list of sizes"):
        rotation_axis_study(sizes=sizes)


def test_the_default_machine_is_named_as_for_an_estimator():
    aware = train_noise_aware(xor_vqc(), X, Y, "nmr", drift_hz=0, n_starts=1, max_iter=1)
    assert aware.backend.device == NMRBackend().device
