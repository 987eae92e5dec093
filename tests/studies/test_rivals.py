"""The classical models of `compare` and `compare_series`."""

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from qxor_qiskit import QRCRegressor, compare_series
from qxor_qiskit.studies import rivals


def test_a_regressor_raises_c_for_as_long_as_that_helps():
    # A wide kernel needs large dual coefficients to follow a sine: at C = 10, R^2 is 0.77.
    X = np.linspace(-3, 3, 60)[:, None]
    gram, y = rbf_kernel(X, gamma=0.02), np.sin(X[:, 0])
    machine = rivals.fit_on_kernel(gram, y, np.ones(60), seed=0, regress=True)
    assert machine.regressor_.C == 1000
    assert machine.score(gram, y) > 0.95


def test_a_rare_class_stays_in_the_sample_that_tunes_the_rivals(monkeypatch):
    monkeypatch.setattr(rivals, "TUNING_ROWS", 20)
    y = np.repeat([0, 1], [97, 3])
    gram = rbf_kernel(y[:, None] + np.random.default_rng(0).normal(0, 0.05, (100, 1)))
    machine = rivals.fit_on_kernel(gram, y, np.ones(100), seed=0, regress=False)
    assert np.array_equal(machine.predict(gram), y)


def test_the_rivals_of_a_reservoir_skip_its_washout():
    u = np.random.default_rng(0).uniform(-1, 1, 200)
    y = np.roll(u, 1)
    y[:10] = 50
    errors = compare_series(QRCRegressor(2, washout=10), u[:, None], y).set_index("model")["nmse"]
    assert errors["linear"] < 1e-4
