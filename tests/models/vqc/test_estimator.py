import pickle

import numpy as np
import pandas as pd
import pytest
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.quantum_info import Statevector
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from qxor_qiskit import VQCClassifier
from qxor_qiskit.models.vqc.predictors import VQCRegressor

X, Y = load_iris(return_X_y=True)


@parametrize_with_checks([VQCClassifier(), VQCRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_defaults_work_on_raw_data(load):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    scores = cross_val_score(VQCClassifier(random_state=0), *load(return_X_y=True), cv=folds)
    assert scores.mean() >= 0.93


def test_pipeline_grid_search_clone_and_pickle():
    pipeline = make_pipeline(StandardScaler(), VQCClassifier(max_iter=30, random_state=0))
    search = GridSearchCV(pipeline, {"vqcclassifier__n_layers": [1, 2]}, cv=2, n_jobs=2).fit(X, Y)
    best = search.best_estimator_
    assert search.best_score_ > 0.85
    for copy in (pickle.loads(pickle.dumps(best)), clone(best).fit(X, Y)):
        np.testing.assert_array_equal(copy.predict_proba(X), best.predict_proba(X))


@pytest.mark.parametrize(
    "settings",
    [
        {"encoding": "dense"},
        {"encoding": "reuploading", "n_layers": 3},
        {"rotation": "rx"},
        {"rotation": "both", "readout": "born", "encoding": "reuploading"},
        {"ansatz": efficient_su2(4, reps=1)},
        {"ansatz": "brickwork"},
        {"n_qubits": 2},
        {"n_qubits": 6},
        {"loss": "mse", "C": 1000},
        {"optimizer": "lbfgs"},
        {"optimizer": "spsa"},
        {"optimizer": "gd"},
        {"batch_size": 16},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_each_choice_learns_iris(settings):
    model = VQCClassifier(random_state=0, **settings).fit(X, Y)
    assert model.score(X, Y) >= 0.88
    assert model.loss_curve_[-1] < 0.7 * model.loss_curve_[0]


@pytest.mark.parametrize("n_classes", [2, 3, 4, 5])
def test_born_probabilities_are_those_of_the_last_qubits(n_classes):
    labels = np.arange(len(X)) % n_classes
    model = VQCClassifier(readout="born", initial_weights="uniform", max_iter=1, random_state=0)
    model.fit(X, labels)
    read = list(range(4 - (n_classes - 1).bit_length(), 4))
    outcomes = Statevector(model.bind(X[7])).probabilities(read)
    expected = np.bincount(np.arange(len(outcomes)) % n_classes, outcomes)
    np.testing.assert_allclose(model.predict_proba(X[7:8])[0], expected, atol=1e-12)


@pytest.mark.parametrize("name", ["a", "x"])
def test_weights_and_inputs_are_not_confused_by_their_names(name):
    ansatz = real_amplitudes(3, reps=3, parameter_prefix=name)
    encoding = zz_feature_map(3)
    model = VQCClassifier(encoding=encoding, ansatz=ansatz, readout="born", scale=False, max_iter=3)
    model.fit(X[:100, :3], Y[:100])
    circuit = encoding.assign_parameters(X[0, :3]).compose(ansatz.assign_parameters(model.weights_))
    expected = Statevector(circuit).probabilities([2])
    np.testing.assert_allclose(model.predict_proba(X[:1, :3])[0], expected, atol=1e-10)


def test_text_labels_and_column_names():
    frame = pd.DataFrame(X, columns=list("abcd"))
    labels = np.array(["=1+1", "<b>", "é"])[Y]
    model = VQCClassifier(max_iter=30, random_state=0).fit(frame, labels)
    assert np.mean(model.predict(frame) == labels) > 0.9
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("dcba")])


def test_a_changed_structure_needs_a_new_fit():
    model = VQCClassifier(max_iter=1).fit(X, Y).set_params(n_layers=3)
    with pytest.raises(NotFittedError, match="n_layers"):
        model.predict(X)


def test_class_weights_count_as_weights_on_their_rows():
    settings = {"scale": False, "max_iter": 5, "random_state": 0}
    labels = np.array(["a", "b", "c"])[Y]
    by_class = VQCClassifier(class_weight={"b": 4}, **settings).fit(X, labels)
    by_row = VQCClassifier(**settings).fit(X, labels, np.where(Y == 1, 4, 1))
    np.testing.assert_allclose(by_class.predict_proba(X), by_row.predict_proba(X))


def test_brickwork_trains_on_forty_qubits():
    rows = np.random.default_rng(0).normal(size=(40, 40))
    model = VQCClassifier(40, ansatz="brickwork", max_iter=20, random_state=0)
    assert model.fit(rows, rows[:, 39] > 0).score(rows, rows[:, 39] > 0) >= 0.9
    assert model.circuit_.depth(lambda gate: len(gate.qubits) == 2) == 4


@pytest.mark.parametrize(
    ("settings", "width"),
    [({}, 16), ({"ansatz": "chain"}, 8), ({"readout": "born"}, 8), ({"n_layers": 4}, 8)],
)
def test_only_shallow_brickwork_is_given_more_qubits(settings, width):
    rows = np.random.default_rng(0).normal(size=(40, 30))
    assert VQCClassifier(max_iter=1, **settings).fit(rows, Y[30:70]).circuit_.num_qubits == width


def test_the_regressor_learns_several_targets_in_any_units():
    rows = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    targets = np.column_stack([1e6 + 1e3 * rows.prod(axis=1), 1e-6 * rows[:, 0]])
    model = VQCRegressor(4, random_state=0).fit(rows[:100], targets[:100])
    assert model.score(rows[100:], targets[100:]) > 0.95
    state = Statevector(model.bind(rows[0]))
    z = [state.probabilities([qubit]) @ [1, -1] for qubit in range(4)]
    np.testing.assert_allclose(model.predict(rows[:1])[0], model.coef_ @ z + model.intercept_)
    with pytest.raises(ValueError, match="keep its 2 columns"):
        model.set_params(warm_start=True).fit(rows, targets[:, 0])


def test_a_moved_regressor_adapts_to_the_device():
    rows = np.random.default_rng(0).uniform(-1, 1, (80, 3))
    model = VQCRegressor(random_state=0).fit(rows, rows @ [1, 2, 3])
    exact = model.predict(rows)
    model.set_params(backend="fake:manila", shots=10**5)
    errors = [np.std(model.set_params(adapt=on).predict(rows) - exact) for on in (True, False)]
    assert errors[0] < errors[1] / 3


def measured_ansatz():
    circuit = QuantumCircuit(4)
    circuit.ry(ParameterVector("w", 1)[0], 0)
    circuit.measure_all()
    return circuit


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_layers": 0}, "`n_layers` must be a positive integer"),
        ({"n_layers": 10**7}, "`n_layers` must be at most"),
        ({"ansatz": "ladder"}, "`ansatz` must be 'chain', 'brickwork'"),
        ({"class_weight": "even"}, "`class_weight` must be"),
        ({"rotation": "rz"}, "`rotation` must be one of"),
        ({"encoding": "phase"}, "`encoding` must be one of"),
        ({"encoding": "basis"}, r"must lie in \[0, 1\], but has 5.1"),
        ({"optimizer": "newton"}, "`optimizer` must be .adam., .gd."),
        ({"learning_rate": -1}, "`learning_rate` must be a positive"),
        ({"max_iter": 2.5}, "`max_iter` must be a positive integer"),
        ({"batch_size": 0}, "`batch_size` must be a positive integer"),
        ({"batch_size": 8, "optimizer": "lbfgs"}, "or None for 'lbfgs'"),
        ({"shots": 100, "optimizer": "lbfgs"}, "shot noise"),
        ({"shots": 0}, "`shots` must be a positive integer"),
        ({"initial_weights": [1, 2]}, "12 finite angles"),
        ({"n_qubits": 2, "scale": False}, "4 columns, but the encoding takes 2"),
        ({"n_qubits": 1, "readout": "born"}, "at least 2 to read the classes"),
        ({"n_qubits": 3, "ansatz": real_amplitudes(4)}, "must agree"),
        ({"n_layers": 3, "ansatz": real_amplitudes(4)}, "`n_layers` has no effect"),
        ({"ansatz": QuantumCircuit(4)}, "parameters to train"),
        ({"ansatz": measured_ansatz()}, "unitary"),
        ({"backend": "nmr"}, "4 qubits.* 2"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        VQCClassifier(**settings).fit(X, Y)
