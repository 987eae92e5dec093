"""The defaults of a molecule as a reservoir."""

import numpy as np
import pytest

from benchmarks.accuracy.molecule import SINES, reservoir_error
from qxor_qiskit import NMRBackend, NMRDevice, QRCFeatures, QRCRegressor, load_model, save_model

ROWS = SINES[:6, None]


def test_the_default_reservoir_of_two_spins_learns_narma10():
    assert reservoir_error(SINES, "gemini-lab") <= 0.03


def test_a_noisy_receiver_gets_a_strong_input_and_a_long_wait():
    backend = NMRBackend(NMRDevice.load("gemini-lab").replace(receiver_noise=0.01))
    usual = QRCFeatures(backend=backend, settle=0, random_state=0)
    stated = QRCFeatures(backend=backend, settle=0, random_state=0, alpha=0.5, time=0.8)
    np.testing.assert_array_equal(usual.fit_transform(ROWS), stated.fit_transform(ROWS))


def test_a_shared_channel_is_pulsed_and_read_once():
    model = QRCFeatures(backend="nmr:hypothetical-4", settle=0, time=20.0, n_readouts=3).fit(ROWS)
    features = model.transform(ROWS[[0, 1, 2, 1, 2]])
    assert features.shape == (5, 3 * 2)
    # After a long wait, equal inputs give equal signals, whatever the time on the clock.
    np.testing.assert_allclose(features[2], features[4], atol=1e-3)


def test_a_reservoir_does_not_move_to_another_molecule(tmp_path):
    steps = np.sin(0.5 * np.arange(40))[:, None]
    model = QRCRegressor(backend="nmr", settle=5).fit(steps)
    save_model(model, tmp_path / "model.qxor")
    with pytest.raises(ValueError, match="name that NMR model"):
        load_model(tmp_path / "model.qxor").predict(steps)
    same = load_model(tmp_path / "model.qxor", "nmr")
    np.testing.assert_allclose(same.predict(steps), model.predict(steps))
    with pytest.raises(ValueError, match="has other constants"):
        same.set_params(backend="nmr:gemini").predict(steps)
    assert same.set_params(adapt=False).predict(steps).shape == steps.shape
