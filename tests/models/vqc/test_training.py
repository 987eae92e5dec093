import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from qxor_qiskit import Budget, ExecutionOptions, VQCClassifier, xor_vqc
from qxor_qiskit.exceptions import BudgetExceeded
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.vqc import optimizers
from qxor_qiskit.models.vqc.objective import (
    LOSSES,
    CircuitObjective,
    Gradients,
    MiniBatch,
    draw_batches,
)
from qxor_qiskit.models.vqc.readout import SoftmaxReadout

X, Y = load_iris(return_X_y=True)
BITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
XOR = [0, 1, 1, 0]


@given(
    st.sampled_from(["linear", "born"]),
    st.sampled_from(list(LOSSES)),
    st.integers(2, 5),
    st.integers(0, 1000),
)
def test_the_gradient_matches_finite_differences(readout, loss, n_classes, seed):
    rng = np.random.default_rng(seed)
    model = VQCClassifier(readout=readout, rotation="both", n_layers=1)
    labels = np.arange(10) % n_classes
    query, reader, _, data, _ = model.training_task(
        rng.normal(size=(10, 3)), labels, rng.uniform(size=10)
    )
    batches = draw_batches(data, 10, rng)
    objective = CircuitObjective(
        Gradients(Meter(Executor(), query)), reader, LOSSES[loss], batches, 0.1
    )
    point = rng.normal(size=len(query.weights) + np.prod(reader.head_shape))
    value, gradient = objective.loss_and_gradient(point)
    assert value == pytest.approx(objective.loss(point))
    np.testing.assert_allclose(gradient, approx_fprime(point, objective.loss), rtol=1e-4, atol=1e-5)


def test_cross_entropy_is_the_weighted_log_loss():
    weights = 1 + np.arange(len(X)) % 3
    model = VQCClassifier(readout="born", max_iter=5, random_state=0).fit(X, Y, weights)
    expected = log_loss(Y, model.predict_proba(X), sample_weight=weights)
    assert model.loss_curve_[-1] == pytest.approx(expected)


def test_cross_entropy_is_finite_when_no_shot_shows_the_class():
    loss, slope = LOSSES["cross_entropy"](
        np.array([[1.0, 0]]), np.array([[0, 1.0]]), np.ones((1, 1))
    )
    assert np.isfinite(loss)
    assert slope[0, 1] < 0


def test_the_softmax_does_not_overflow():
    expectations, table = np.array([[1.0], [-1.0]]), np.array([[900.0, 1.0], [900.0, 0.0]])
    found, _ = SoftmaxReadout(1, 2).forward(expectations, table.ravel())
    np.testing.assert_allclose(found, [softmax([901, 900]), softmax([-899, -900])])


def test_a_pass_of_batches_covers_every_row():
    data = MiniBatch(np.arange(10.0)[:, None], np.ones((10, 2)), np.full((10, 1), 0.1))
    batches = draw_batches(data, 4, np.random.default_rng(0))
    first_pass = [next(batches) for _ in range(3)]
    assert set(np.concatenate([batch.rows for batch in first_pass]).ravel()) == set(range(10))
    assert [batch.shares.sum() for batch in first_pass] == pytest.approx([1, 1, 1])


def test_warm_start_goes_on_where_the_fit_ended():
    whole = xor_vqc(max_iter=20).fit(BITS, XOR)
    halves = xor_vqc(max_iter=10, warm_start=True).fit(BITS, XOR).fit(BITS, XOR)
    np.testing.assert_array_equal(halves.weights_, whole.weights_)


def test_each_warm_start_draws_fresh_shots_and_reports_its_own_cost():
    model = xor_vqc(max_iter=1, shots=1000, learning_rate=1e-9, warm_start=True)
    first_losses = {model.fit(BITS, XOR).loss_curve_[0] for _ in range(3)}
    assert len(first_losses) == 3
    assert model.usage_ == model.plan_fit(BITS, XOR)


@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_a_seed_fixes_the_weights_and_the_batches(seed):
    fits = [VQCClassifier(max_iter=3, batch_size=8, random_state=seed(k)) for k in (1, 1, 2)]
    first, again, other = (model.fit(X, Y).weights_.tolist() for model in fits)
    assert first == again != other


def test_warm_start_keeps_the_scaling_and_the_classes():
    model = VQCClassifier(max_iter=2, warm_start=True).fit(X, Y)
    angles = model.angles(X)
    model.fit(X[:50], Y[:50])
    np.testing.assert_array_equal(model.angles(X), angles)
    assert model.classes_.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="must keep to `classes_`, but has 3"):
        model.fit(X, Y + 1)
    assert model.predict(X).shape == Y.shape


@pytest.mark.parametrize("optimizer", ["adam", "gd", "lbfgs", "spsa"])
def test_a_callback_sees_each_step_and_can_stop(optimizer):
    seen, stages = [], []

    def callback(step, loss, weights):
        seen.append((step, loss, weights))
        return step == 3

    options = ExecutionOptions(progress=lambda *report: stages.append(report))
    model = VQCClassifier(optimizer=optimizer, callback=callback, execution=options).fit(X, Y)
    steps, losses, weights = zip(*seen, strict=True)
    assert steps == (0, 1, 2, 3)
    assert list(losses) == model.loss_curve_
    np.testing.assert_array_equal(weights[-1], model.weights_)
    assert ("training", 3, model.max_iter) in stages


def test_training_stops_on_a_plateau_only_with_tol():
    model = VQCClassifier(optimizer="gd", learning_rate=1e-9, max_iter=30)
    assert model.fit(X, Y).n_iter_ == 9
    assert model.set_params(tol=None).fit(X, Y).n_iter_ == 30


@pytest.mark.parametrize("optimizer", ["adam", "gd", "spsa"])
@pytest.mark.parametrize("batch_size", [None, 3])
def test_the_plan_is_what_a_full_run_spends(optimizer, batch_size):
    model = xor_vqc(optimizer=optimizer, batch_size=batch_size, max_iter=3, shots=32)
    plan = model.plan_fit(BITS, XOR)
    assert not hasattr(model, "classes_")
    # Two shifts for each of the three weights that reach the qubit read, and the value itself.
    assert plan.circuits == (batch_size or 4) * (3 * (2 if optimizer == "spsa" else 7) + 1)
    assert model.fit(BITS, XOR).usage_ == plan
    assert model.weights_[2] == np.random.RandomState(0).uniform(0, 2 * np.pi, 4)[2]


def test_lbfgs_keeps_to_its_plan():
    model = xor_vqc(optimizer="lbfgs", max_iter=4, backend="aer")
    assert 0 < clone(model).fit(BITS, XOR).usage_.circuits <= model.plan_fit(BITS, XOR).circuits


def test_lbfgs_stops_at_its_limit_inside_a_line_search():
    calls = []

    class Misleading:
        def loss_and_gradient(self, parameters):
            calls.append(parameters)
            return float(parameters @ parameters), -parameters

    history = optimizers.History(np.ones(2), None, lambda *_: False)
    with pytest.warns(ConvergenceWarning):
        optimizers.lbfgs(Misleading(), history, max_iter=1)
    assert len(calls) == optimizers.lbfgs_evaluations(1)
    np.testing.assert_array_equal(history.parameters, np.ones(2))


def test_a_budget_refuses_the_whole_fit_before_its_first_step():
    steps = []
    options = ExecutionOptions(budget=Budget(circuits=1000))
    model = xor_vqc(shots=32, execution=options, callback=lambda *step: steps.append(step))
    with pytest.raises(BudgetExceeded):
        model.fit(BITS, XOR)
    assert not steps


def test_parameter_shift_follows_the_exact_path():
    exact = xor_vqc(max_iter=5).fit(BITS, XOR)
    shifted = xor_vqc(max_iter=5, backend="aer").fit(BITS, XOR)
    np.testing.assert_allclose(shifted.weights_, exact.weights_, atol=1e-9)


@pytest.mark.parametrize("backend", ["aer", None])
def test_the_default_optimiser_learns_under_shot_noise(backend):
    # About one run in eight ends short of this confidence, so the middle one is judged.
    right, least = [], []
    for seed in range(1 if backend else 5):
        model = VQCClassifier(backend=backend, shots=64, max_iter=50, n_layers=1, random_state=seed)
        assert model.fit(BITS, XOR).n_iter_ == 50
        right.append(model.predict(BITS).tolist() == XOR)
        least.append(model.set_params(shots=None).predict_proba(BITS)[range(4), XOR].min())
    assert np.median(right) == 1
    assert np.median(least) > 0.7


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fit_that_diverges_gives_no_model():
    model = VQCClassifier(optimizer="gd", C=1e-4, random_state=0)
    with pytest.raises(ValueError, match=r"diverged.*`learning_rate`"):
        model.fit(X, Y)
    assert not hasattr(model, "weights_")


def test_a_warm_start_with_another_circuit_says_how_to_go_on():
    model = VQCClassifier(max_iter=1, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match=r"`n_layers` has changed.*warm_start=False"):
        model.set_params(n_layers=3).fit(X, Y)
