"""A file holds no backend, and loading says where the model will run."""

import numpy as np
import pytest
from qiskit_aer import AerSimulator

from qxor_qiskit import (
    Budget,
    ExecutionOptions,
    NMRBackend,
    QELMClassifier,
    load_model,
    make_xor,
    save_model,
    xor_vqc,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
BITS = [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.fixture
def model():
    return xor_vqc().fit(BITS, [0, 1, 1, 0])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.qxor"


def test_a_model_loads_onto_another_backend(model, path):
    save_model(model, path)
    exact = model.predict_proba(BITS)
    on_nmr = load_model(path, NMRBackend()).predict_proba(BITS)
    np.testing.assert_array_equal(on_nmr, model.set_params(backend="nmr").predict_proba(BITS))
    assert np.abs(on_nmr - exact).max() > 1e-3


def test_seeded_shots_repeat(model, path):
    save_model(model.set_params(shots=100), path)
    np.testing.assert_array_equal(load_model(path).predict_proba(BITS), model.predict_proba(BITS))


@pytest.mark.parametrize(
    ("shots", "where"), [(None, "the exact engine"), (64, "the exact engine, with 64")]
)
def test_leaving_the_saved_backend_behind_is_announced(model, path, shots, where):
    save_model(model.set_params(backend=NMRBackend(), shots=shots), path)
    with pytest.warns(UserWarning, match=f"saved with the backend .*now runs on {where}"):
        assert load_model(path).backend is None
    assert load_model(path, backend="aer").backend == "aer"


def test_a_budget_is_not_dropped_in_silence(model, path):
    options = ExecutionOptions(budget=Budget(circuits=10))
    save_model(model.set_params(execution=options), path)
    with pytest.warns(UserWarning, match=r"execution options \(budget\)"):
        load_model(path, "aer")
    assert load_model(path, "aer", execution=options).execution is options


def test_nothing_of_the_backend_or_the_options_reaches_the_file(model, path, tmp_path):
    backend = AerSimulator()
    backend.token = "secret-token"
    options = ExecutionOptions(store=tmp_path / "secret-folder")
    save_model(model.set_params(backend=backend, execution=options, callback=print), path)
    assert "secret" not in path.read_text()


def test_a_measured_series_is_kept_until_another_backend_is_named(path):
    X, y = make_xor(10, random_state=0)
    model = QELMClassifier(n_qubits=2, measure_once=True, backend="aer", shots=64).fit(X, y)
    save_model(model, path)
    loaded = load_model(path)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.usage_.circuits == 0
    assert loaded.series().check_error == model.series().check_error
    assert load_model(path, "aer").plan_predict(X).circuits > 0


def test_a_series_from_an_earlier_backend_is_not_saved(path):
    X, y = make_xor(10, random_state=0)
    model = QELMClassifier(n_qubits=2, measure_once=True, shots=64).fit(X, y)
    save_model(model.set_params(shots=None), path)
    np.testing.assert_array_equal(load_model(path).predict_proba(X), model.predict_proba(X))
