"""A user's own loss and optimiser, early stopping, and what the circuit can learn."""

import numpy as np
import pytest
from scipy.optimize import OptimizeResult
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from qxor_qiskit import VQCClassifier, VQCRegressor, load_model, make_xor, save_model
from qxor_qiskit.models.vqc.interactions import interacting_pairs
from qxor_qiskit.models.vqc.objective import MiniBatch, hold_out
from qxor_qiskit.models.vqc.optimizers import GRADIENT_FREE, WITH_GRADIENT

X, Y = make_xor(10, noise=0.2, random_state=0)


def own_cross_entropy(probabilities, targets):
    return -np.sum(targets * np.log(probabilities), axis=1)


def plain_descent(fun, x0, jac):
    for _ in range(5):
        x0 -= 0.1 * jac(x0)
    return x0


class Endless:
    def minimize(self, fun, x0, jac=None, bounds=None):
        while True:
            x0 = x0 - 0.1 * jac(x0)
            fun(x0)


@pytest.mark.parametrize("columns", [(0, 4), (0, 9)])
def test_the_default_learns_the_product_of_distant_columns(columns):
    rows = np.random.default_rng(0).normal(size=(900, 10))
    y = rows[:, columns].prod(axis=1) > 0
    model = VQCClassifier(random_state=0).fit(rows[:400], y[:400])
    assert model.query_.names[10:] == ["Z{} Z{}".format(*columns)]
    assert model.score(rows[400:], y[400:]) > 0.88


def test_only_products_that_matter_are_read():
    rows, ones = np.random.default_rng(0).normal(size=(300, 12)), np.ones(300)
    line = rows.sum(axis=1, keepdims=True)
    assert interacting_pairs(rows, line, ones) == interacting_pairs(rows, np.sign(line), ones) == []
    assert interacting_pairs(rows, line + rows[:, [2]] * rows[:, [11]], ones) == [(2, 11)]


def test_one_qubit_with_reuploading_takes_every_column():
    rows = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    y = np.sum(rows**2, axis=1) < 2 / np.pi
    model = VQCClassifier(1, encoding="reuploading", n_layers=4, random_state=0)
    assert model.fit(rows[:200], y[:200]).score(rows[200:], y[200:]) > 0.93
    assert (model.circuit_.num_qubits, model.angles(rows).shape[1]) == (1, 2)
    model.set_params(n_qubits=2, max_iter=1).fit(np.hstack([rows, rows**2, rows**3]), y)
    assert (model.circuit_.num_qubits, len(model.query_.inputs)) == (2, 6)


@pytest.mark.parametrize(
    ("kind", "loss"),
    [(VQCClassifier, own_cross_entropy), (VQCRegressor, lambda found, y: (found - y) ** 2)],
)
def test_an_own_loss_trains_like_the_same_built_in_one(kind, loss, tmp_path):
    built_in, weights = kind(max_iter=15, random_state=0), 1 + np.arange(len(X)) % 3
    own = clone(built_in).set_params(loss=loss).fit(X, Y, weights)
    np.testing.assert_allclose(own.loss_curve_, built_in.fit(X, Y, weights).loss_curve_, rtol=1e-4)
    with pytest.warns(UserWarning, match="`loss` is left out"):
        save_model(own, tmp_path / "own.qxor")
    np.testing.assert_array_equal(load_model(tmp_path / "own.qxor").predict(X), own.predict(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", GRADIENT_FREE + WITH_GRADIENT)
def test_every_scipy_method_lowers_the_loss(method):
    model = VQCClassifier(n_layers=1, readout="born", optimizer=method.upper(), max_iter=25)
    model.set_params(random_state=0).fit(X, Y)
    assert model.loss_curve_[-1] < model.loss_curve_[0] - 0.01
    assert model.loss_curve_[-1] == pytest.approx(log_loss(Y, model.predict_proba(X)))


@pytest.mark.parametrize(
    "optimizer", [plain_descent, lambda **given: OptimizeResult(x=plain_descent(**given))]
)
def test_an_own_optimiser_ends_where_the_same_built_in_one_does(optimizer, tmp_path):
    own = VQCClassifier(optimizer=optimizer, random_state=0).fit(X, Y)
    built_in = VQCClassifier(optimizer="gd", max_iter=5, random_state=0).fit(X, Y)
    np.testing.assert_allclose(own.weights_, built_in.weights_)
    with pytest.warns(UserWarning, match="`optimizer` is left out"):
        save_model(own, tmp_path / "own.qxor")


@pytest.mark.parametrize("optimizer", ["COBYLA", Endless()])
def test_the_plan_bounds_an_optimiser_that_would_go_on(optimizer):
    model = VQCClassifier(n_layers=1, optimizer=optimizer, max_iter=3, backend="aer", shots=64)
    plan = model.set_params(early_stopping=True).plan_fit(X[:10], Y[:10])
    with pytest.warns(ConvergenceWarning, match="after 3 evaluations"):
        model.fit(X[:10], Y[:10])
    assert 0 < model.usage_.circuits <= plan.circuits


def test_the_plan_counts_the_validation_rows():
    model = VQCClassifier(optimizer="spsa", max_iter=3, early_stopping=True, backend="aer", shots=8)
    # Two circuits for each of 32 rows in 3 steps, the last loss, and 8 held-out rows 4 times.
    expected = 2 * 32 * 3 + 32 + 8 * 4
    assert model.plan_fit(X, Y).circuits == model.fit(X, Y).usage_.circuits == expected


def test_early_stopping_keeps_the_best_step():
    rng, seen = np.random.default_rng(0), []
    model = VQCClassifier(early_stopping=True, n_iter_no_change=5, random_state=0)
    model.set_params(callback=lambda step, loss, weights: seen.append(weights))
    model.fit(rng.normal(size=(60, 4)), rng.integers(2, size=60))
    best = np.argmin(model.validation_curve_)
    assert model.n_iter_ == best + 5 < 50
    np.testing.assert_array_equal(model.weights_, seen[best])


def test_a_fit_that_stops_early_under_noise_knows_that_noise():
    model = VQCClassifier(early_stopping=True, n_iter_no_change=1, backend="fake:manila")
    model.set_params(learning_rate=3, random_state=0).fit(X, Y)
    assert model.n_iter_ < model.max_iter
    assert model.fitted_distortion_ is not None


def test_held_out_rows_are_apart_from_the_others_and_stratified():
    targets = np.eye(2)[(np.arange(50) < 10).astype(int)]
    data = MiniBatch(np.arange(50.0)[:, None], targets, np.ones((50, 1)))
    kept, held = hold_out(data, 10, np.random.default_rng(0))
    assert sorted([*kept.rows.ravel(), *held.rows.ravel()]) == list(range(50))
    assert held.targets.sum(axis=0).tolist() == [8, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": lambda found, y: np.mean(found - y)}, "one number for each of the 40 rows"),
        ({"loss": lambda found, y: found[:, 0] * np.nan}, "`loss` must give finite"),
        ({"loss": "hinge"}, "'mse' or a function"),
        ({"optimizer": lambda **given: None}, "must give 12 finite parameters"),
        ({"optimizer": "BFGS", "shots": 100}, "shot noise misleads"),
        ({"optimizer": "powell", "learning_rate": 1}, "`learning_rate` has no effect"),
        ({"n_iter_no_change": 3}, "no effect with early_stopping=False"),
        ({"early_stopping": True, "validation_fraction": 0.999}, "leave some of the 40 rows"),
    ],
)
def test_bad_controls_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        VQCClassifier(**settings).fit(X, Y)


def test_a_loss_may_be_negative():
    rows = np.random.default_rng(0).normal(size=(60, 2))
    model = VQCClassifier(loss=lambda p, t: -(p * t).sum(axis=1), max_iter=40, random_state=0)
    assert model.fit(rows, rows[:, 0] > 0).score(rows, rows[:, 0] > 0) > 0.9
