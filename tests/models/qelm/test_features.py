import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import CouplingMap

from qxor_qiskit import QELMFeatures
from tests.models.qelm.reference import ising_features, statevector_values

ROWS = np.random.default_rng(0).normal(size=(5, 3))
number = st.floats(-2, 2)


def features(X=ROWS, **settings):
    return QELMFeatures(scale=False, **settings).fit_transform(X)


@given(st.lists(number, min_size=1, max_size=4), number, number, number, number, number)
def test_against_plain_matrices(row, coupling, hx, hz, time, alpha):
    physics = {"coupling": coupling, "hx": hx, "hz": hz, "time": time}
    # One qubit has no bond, and refuses a coupling.
    given = {name: one for name, one in physics.items() if len(row) > 1 or name != "coupling"}
    found = features([row], n_qubits=len(row), alpha=alpha, trotter_steps="exact", **given)
    expected = ising_features(alpha * np.array(row), **physics)
    np.testing.assert_allclose(found[0], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"reservoir": "ring"}, {"bonds": [(0, 1), (1, 2), (2, 0)]}),
        ({"reservoir": CouplingMap([(0, 2), (2, 0), (2, 1)])}, {"bonds": [(0, 2), (1, 2)]}),
        ({"reservoir": [(2, 0)]}, {"bonds": [(0, 2)]}),
        ({"reservoir": SparsePauliOp(["IZZ"], [1])}, {"bonds": [(0, 1)], "hx": 0, "hz": 0}),
        ({"n_uploads": 3}, {"uploads": 3}),
    ],
)
def test_choices_against_plain_matrices(settings, reference):
    expected = [ising_features(row, **reference) for row in ROWS]
    found = features(trotter_steps=20, trotter_order=4, **settings)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_dense_encoding_is_a_point_on_the_sphere():
    a, b = ROWS.T[:2]
    expected = np.column_stack([np.sin(a), -np.cos(a) * np.sin(b), np.cos(a) * np.cos(b)])
    found = features(ROWS[:, :2], n_qubits=1, encoding="dense", reservoir=None)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    "settings",
    [
        {"encoding": "mixed", "n_qubits": 5, "observables": "same-axis"},
        {"reservoir": "random", "observables": "weight-two"},
        {"reservoir": random_circuit(3, 4, seed=1), "observables": ["Z0 X2", "Y1"]},
        {"disorder": 0.3, "scale": "whiten"},
    ],
)
def test_bind_is_the_circuit_that_is_measured(settings):
    model = QELMFeatures(**settings).fit(ROWS)
    expected = [statevector_values(model.bind(row), model.query_.observables) for row in ROWS]
    np.testing.assert_allclose(model.transform(ROWS), expected, atol=1e-10)


@pytest.mark.parametrize("circuit", [zz_feature_map(3), efficient_su2(3, reps=1)])
def test_a_users_encoding_takes_the_columns_in_order(circuit):
    X = np.random.default_rng(1).normal(size=(3, circuit.num_parameters))
    model = QELMFeatures(encoding=circuit, reservoir=None, scale=False).fit(X)
    paulis = model.query_.observables
    expected = [statevector_values(circuit.assign_parameters(row), paulis) for row in X]
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-10)


@pytest.mark.parametrize("n_qubits", [12, 130])
def test_parameters_are_the_columns_in_order(n_qubits):
    X = np.random.default_rng(2).normal(size=(2, n_qubits))
    model = QELMFeatures(scale=False, trotter_steps=2).fit(X)
    bound = model.circuit_.assign_parameters(X[0])
    assert [item.params[0] for item in bound.data[:n_qubits]] == X[0].tolist()
    # After two steps the last qubit has heard from only two others.
    short = features(X[:, -3:], trotter_steps=2)
    np.testing.assert_allclose(model.transform(X)[:, -3:], short[:, -3:], atol=1e-10)


@pytest.mark.parametrize("settings", [{"disorder": 0.2}, {"reservoir": "random"}])
def test_randomness_is_seeded(settings):
    first, again, other = (features(random_state=seed, **settings) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 0.01


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"trotter_steps": "analog"}, 1e-10),
        ({"trotter_steps": 3, "trotter_fitted": True}, 1e-2),
        ({"trotter_tolerance": 0.01}, 1e-2),
        ({"trotter_tolerance": 0.01, "n_uploads": 2}, 1e-2),
    ],
)
def test_other_forms_of_the_evolution(settings, limit):
    expected = [ising_features(row, uploads=settings.get("n_uploads", 1)) for row in ROWS[:, :2]]
    assert np.abs(features(ROWS[:, :2], n_qubits=2, **settings) - expected).max() < limit


def test_data_frames():
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c"])
    model = QELMFeatures().set_output(transform="pandas").fit(frame)
    assert model.transform(frame).columns[:4].tolist() == ["X0", "Y0", "Z0", "X1"]
    assert model.bind(frame.iloc[1]) == model.bind(ROWS[1]) == model.bind(frame[1:2])
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[["b", "a", "c"]])
    with pytest.raises(ValueError, match="one row"):
        model.bind(frame)


def measured():
    circuit = QuantumCircuit(3)
    circuit.measure_all()
    return circuit


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_qubits": 0}, "`n_qubits` must be a positive integer"),
        ({"n_qubits": 10**6}, "`n_qubits` must be at most"),
        ({"n_qubits": 2, "scale": False}, "has 3 columns, but the encoding takes 2"),
        ({"n_qubits": 4, "reservoir": QuantumCircuit(3)}, "must agree"),
        ({"n_qubits": 13, "trotter_steps": "exact"}, "at most 12 qubits"),
        ({"n_qubits": 30, "observables": "same-axis"}, "must number at most"),
        ({"scale": "yes"}, "`scale`"),
        ({"shots": 0}, "`shots`"),
        ({"alpha": np.inf}, "`alpha`"),
        ({"time": "2"}, "`time`"),
        ({"disorder": -1}, "`disorder`"),
        ({"n_uploads": 0}, "`n_uploads`"),
        ({"measure_once": "no"}, "`measure_once`"),
        ({"encoding": "phase"}, "`encoding`"),
        ({"encoding": QuantumCircuit(3)}, "must have parameters"),
        ({"trotter_steps": 2.5}, "`trotter_steps`"),
        ({"trotter_steps": "exactly"}, "`trotter_steps`"),
        ({"trotter_steps": "analog"}, "set `n_qubits=2`"),
        ({"trotter_order": 3}, "`trotter_order`"),
        ({"trotter_tolerance": 0}, "`trotter_tolerance`"),
        ({"trotter_tolerance": 0.1, "trotter_steps": 4}, "`trotter_steps` has no effect"),
        ({"reservoir": "random", "time": 1}, "`time` has no effect"),
        ({"reservoir": "line"}, "`reservoir`"),
        ({"reservoir": 3}, "`reservoir`"),
        ({"reservoir": [(1, 1)]}, "distinct qubits"),
        ({"reservoir": SparsePauliOp(["XXX"], [1j])}, "Hermitian"),
        ({"reservoir": measured()}, "has a 'measure'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        QELMFeatures(**settings).fit(ROWS)
