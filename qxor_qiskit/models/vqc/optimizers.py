"""Optimisers whose number of evaluations is known in advance, so that a plan can bound the cost."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.optimize import BFGS, OptimizeResult, minimize
from sklearn.exceptions import ConvergenceWarning

from qxor_qiskit._typing import FloatArray

# From the step's number and the gradient, what to subtract from the parameters.
UpdateRule = Callable[[int, FloatArray], FloatArray]
# A user's optimiser, called with `fun`, `x0` and `jac`. It gives parameters, or has them as `x`.
Minimizer = Callable[..., Any]

# The methods of `scipy.optimize.minimize`, by what they ask for beside the loss.
GRADIENT_FREE = ("cobyla", "cobyqa", "nelder-mead", "powell")
_WITH_HESSIAN = ("dogleg", "trust-exact", "trust-krylov", "trust-ncg")
WITH_GRADIENT = (
    *("bfgs", "cg", "l-bfgs-b", "newton-cg", "slsqp", "tnc", "trust-constr"),
    *_WITH_HESSIAN,
)

# Training has converged once this many successive losses agree to within `tol` of their size.
# Noise from shots or mini-batches keeps them apart, so it cannot end a fit by chance.
_PLATEAU_STEPS = 10


class Objective(Protocol):
    def loss(self, parameters: FloatArray) -> float: ...

    def loss_and_gradient(self, parameters: FloatArray) -> tuple[float, FloatArray]: ...


@dataclass
class History:
    """The loss before the first step and after each one, and the parameters last reached."""

    parameters: FloatArray
    tol: float | None
    on_step: Callable[[int, float, FloatArray], bool]
    # A user's own loss may pass through zero.
    ends_at_zero: bool = True
    losses: list[float] = field(default_factory=list)

    def record(self, parameters: FloatArray, loss: float) -> bool:
        """Note the parameters and loss of a step, and return whether training should stop."""
        if not math.isfinite(loss):
            raise ValueError(
                f"Training diverged, to a loss of {loss} at step {len(self.losses)}:"
                " lower `learning_rate`, or raise `C`"
            )
        self.parameters = parameters
        self.losses.append(loss)
        if self.on_step(len(self.losses) - 1, loss, parameters):
            return True
        if self.tol is None:
            return False
        recent = self.losses[-_PLATEAU_STEPS:]
        span = max(recent) - min(recent)
        is_flat = len(recent) == _PLATEAU_STEPS and span <= self.tol * abs(loss)
        return is_flat or (self.ends_at_zero and loss < self.tol)


def gradient_descent(learning_rate: float, max_iter: int) -> UpdateRule:
    return lambda step, gradient: learning_rate * gradient


def adam(learning_rate: float, max_iter: int) -> UpdateRule:
    """Adam (Kingma and Ba), with a rate that falls along a half cosine over `max_iter` steps.

    At a constant rate the weights would keep jittering with the noise of shots and mini-batches.
    """
    mean: FloatArray | float = 0.0
    square: FloatArray | float = 0.0

    def update(step: int, gradient: FloatArray) -> FloatArray:
        nonlocal mean, square
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * gradient**2
        rate = learning_rate * (1 + np.cos(np.pi * step / max_iter)) / 2
        size = np.sqrt(square / (1 - 0.999 ** (step + 1))) + 1e-8
        return rate / (1 - 0.9 ** (step + 1)) * mean / size

    return update


def descend(objective: Objective, history: History, update: UpdateRule, max_iter: int) -> None:
    """Take up to `max_iter` steps: one gradient each, then one loss at the end."""
    parameters = history.parameters
    for step in range(max_iter):
        loss, gradient = objective.loss_and_gradient(parameters)
        if history.record(parameters, loss):
            return
        parameters = parameters - update(step, gradient)
    history.record(parameters, objective.loss(parameters))


def lbfgs_evaluations(max_iter: int) -> int:
    """The most gradients that `lbfgs` takes. Its line searches need little over one a step."""
    return 2 * max_iter + 5


class _OutOfEvaluations(Exception):
    pass


class _Finished(Exception):
    pass


def lbfgs(objective: Objective, history: History, max_iter: int) -> None:
    """Take up to `max_iter` steps of L-BFGS, within `lbfgs_evaluations(max_iter)` gradients."""
    limit = lbfgs_evaluations(max_iter)
    start = history.parameters
    first = objective.loss_and_gradient(start)
    if history.record(start, first[0]):
        return
    evaluations = 0

    def evaluate(parameters: FloatArray) -> tuple[float, FloatArray]:
        nonlocal evaluations
        evaluations += 1
        # SciPy looks at its own limit only between line searches.
        if evaluations > limit:
            raise _OutOfEvaluations
        return first if evaluations == 1 else objective.loss_and_gradient(parameters)

    def after_step(intermediate_result: OptimizeResult) -> None:
        if history.record(intermediate_result.x.copy(), float(intermediate_result.fun)):
            raise StopIteration

    options = {"maxiter": max_iter, "maxfun": limit, "ftol": 0.0, "gtol": 0.0}
    try:
        minimize(evaluate, start, jac=True, method="L-BFGS-B", callback=after_step, options=options)
    except _OutOfEvaluations:
        warnings.warn(
            f"L-BFGS used its {limit} evaluations in {len(history.losses) - 1} steps; "
            "raise `max_iter` or choose optimizer='adam'",
            ConvergenceWarning,
            stacklevel=2,
        )


def run_minimizer(
    objective: Objective, history: History, minimizer: str | Minimizer, max_iter: int
) -> None:
    """Let a SciPy method or a user's optimiser evaluate the objective up to `max_iter` times.

    Each evaluation that lowers the loss is a step. One more gives the loss of the result.
    """
    evaluations = 0

    def evaluate(given: FloatArray, with_gradient: bool) -> tuple[float, FloatArray | None]:
        nonlocal evaluations
        evaluations += 1
        if evaluations > max_iter:
            raise _OutOfEvaluations
        at = _checked_parameters(given, history)
        found = objective.loss_and_gradient(at) if with_gradient else (objective.loss(at), None)
        is_step = not (history.losses and found[0] >= history.losses[-1])
        if is_step and history.record(at, found[0]):
            raise _Finished
        return found

    start = history.parameters.copy()
    try:
        if isinstance(minimizer, str):
            result = _scipy_minimum(minimizer, evaluate, start, max_iter)
        else:
            result = minimizer(
                fun=lambda at: evaluate(at, False)[0],
                x0=start,
                jac=lambda at: evaluate(at, True)[1],
            )
    except _Finished:
        return
    except _OutOfEvaluations:
        message = f"The optimiser was stopped after {max_iter} evaluations: raise `max_iter`"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return
    end = _checked_parameters(getattr(result, "x", result), history)
    if not (history.losses and np.array_equal(end, history.parameters)):
        history.record(end, objective.loss(end))


def _scipy_minimum(
    method: str, evaluate: Callable[..., Any], start: FloatArray, max_iter: int
) -> OptimizeResult:
    # SciPy's own limit is set out of reach. COBYLA refuses one below the number of parameters.
    options = {"maxfun" if method == "tnc" else "maxiter": max_iter + len(start) + 2}
    run = partial(minimize, x0=start, method=method, options=options)
    if method in GRADIENT_FREE:
        return run(lambda at: evaluate(at, False)[0])
    if method not in _WITH_HESSIAN:
        return run(evaluate, args=(True,), jac=True)
    # A Hessian would cost a gradient for each parameter, so BFGS estimates it from those taken.
    estimate, last = BFGS("damp_update"), None
    estimate.initialize(len(start), "hess")

    def loss_and_gradient(at: FloatArray) -> tuple[float, FloatArray]:
        nonlocal last
        loss, gradient = evaluate(at, True)
        if last:
            estimate.update(at - last[0], gradient - last[1])
        last = at.copy(), gradient
        return loss, gradient

    return run(loss_and_gradient, jac=True, hess=lambda _: estimate.get_matrix())


def _checked_parameters(given: Any, history: History) -> FloatArray:
    """A copy, since an optimiser may change its array in place."""
    parameters = np.array(given, dtype=np.float64)
    if parameters.shape != history.parameters.shape or not np.isfinite(parameters).all():
        raise ValueError(
            f"`optimizer` must give {len(history.parameters)} finite parameters, as in its `x0`,"
            f" but gives {given!r}"
        )
    return parameters
