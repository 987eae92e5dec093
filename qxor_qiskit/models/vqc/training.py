"""Training a variational circuit, with any source of gradients."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from qxor_common.checks import (
    check_choice,
    check_finite,
    check_positive,
    check_positive_int,
    invalid,
)
from qxor_common.progress import Progress
from qxor_qiskit._typing import FloatArray, RandomState
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.vqc import optimizers
from qxor_qiskit.models.vqc.objective import (
    HEAD_GAIN,
    CircuitObjective,
    Gradients,
    Loss,
    MiniBatch,
    SimultaneousPerturbation,
    draw_batches,
)
from qxor_qiskit.models.vqc.readout import Readout

OPTIMIZERS = ("adam", "gd", "spsa", "lbfgs")
AUTO_BATCH_SIZE = 1024
_COMPARED_ROWS = 64


class TrainingTask(NamedTuple):
    """What is to be learned: the rows that count, and their total weight, for one circuit."""

    query: Query
    readout: Readout
    loss: Loss
    data: MiniBatch
    total_weight: float


class Trained(NamedTuple):
    """The angles, the readout's head, and the loss before the first step and after each.

    `last_batch` has rows and the values that training measured for them at these angles, if any.
    """

    weights: FloatArray
    head: FloatArray
    loss_curve: list[float]
    last_batch: tuple[FloatArray, FloatArray] | None


@dataclass(repr=False, eq=False, kw_only=True)
class TrainingSettings:
    """The parameters that steer training. `VQCClassifier` describes them."""

    C: float = 100.0
    optimizer: str = "adam"
    learning_rate: float = 0.1
    batch_size: int | str | None = "auto"
    max_iter: int = 200
    tol: float | None = 1e-4
    initial_weights: ArrayLike = "small"
    callback: Callable[[int, float, FloatArray], bool | None] | None = None


def check_settings(settings: TrainingSettings) -> None:
    """Refuse settings with which `train` cannot work."""
    check_choice("optimizer", settings.optimizer, OPTIMIZERS)
    check_positive("C", settings.C)
    check_positive("learning_rate", settings.learning_rate)
    check_positive_int("max_iter", settings.max_iter)
    if settings.tol is not None and check_finite("tol", settings.tol) < 0:
        raise invalid("tol", "zero or more, or None", settings.tol)
    if settings.batch_size not in ("auto", None):
        check_positive_int("batch_size", settings.batch_size)
        if settings.optimizer == "lbfgs":
            raise invalid("batch_size", "'auto' or None for L-BFGS", settings.batch_size)
    if not (settings.callback is None or callable(settings.callback)):
        raise invalid("callback", "callable or None", settings.callback)


def choose_gradients(settings: TrainingSettings, meter: Meter) -> Gradients:
    """The gradients that the optimiser calls for."""
    if settings.optimizer == "lbfgs" and (shots := meter.executor.shots):
        raise ValueError(
            "optimizer='lbfgs' compares losses, which shot noise misleads, but this backend"
            f" takes {shots} shots: choose 'adam' or 'spsa'"
        )
    kind = SimultaneousPerturbation if settings.optimizer == "spsa" else Gradients
    return kind(meter)


def plan_training(settings: TrainingSettings, gradients: Gradients, n_rows: int) -> Plan:
    """The most that `train` could spend on this many rows."""
    size = _rows_per_step(settings, n_rows)
    step = gradients.plan_step(size)
    if settings.optimizer == "lbfgs":
        return step * optimizers.lbfgs_evaluations(settings.max_iter)
    return step * int(settings.max_iter) + gradients.meter.plan(size)


def train(
    settings: TrainingSettings,
    task: TrainingTask,
    gradients: Gradients,
    seed: RandomState = None,
    warm: tuple[FloatArray, FloatArray] | None = None,
    progress: Progress | None = None,
) -> Trained:
    """Lower the loss of `task`, from the weights and head in `warm` or else from a fresh draw."""
    query, readout, measure, data, total_weight = task
    if isinstance(seed, np.random.Generator):
        seed = int(seed.integers(2**32))
    random = check_random_state(seed)
    weights, head = warm or (_draw_weights(settings, query, random), np.zeros(readout.head_shape))
    start = np.append(weights, head / HEAD_GAIN)
    # The start is part of the seed, so that successive warm starts see different batches.
    rng = np.random.default_rng([random.randint(2**31), zlib.crc32(start.tobytes())])
    gradients.begin(rng)
    batches = draw_batches(data, _rows_per_step(settings, len(data.rows)), rng)
    penalty = 1 / (settings.C * total_weight)
    objective = CircuitObjective(gradients, readout, measure, batches, penalty)

    def on_step(step: int, loss: float, parameters: FloatArray) -> bool:
        if progress:
            progress("training", step, settings.max_iter)
        if settings.callback is None:
            return False
        return bool(settings.callback(step, loss, parameters[: len(query.weights)].copy()))

    history = optimizers.History(start, settings.tol, on_step)
    if settings.optimizer == "lbfgs":
        optimizers.lbfgs(objective, history, settings.max_iter)
    else:
        rule = optimizers.gradient_descent if settings.optimizer == "gd" else optimizers.adam
        update = rule(settings.learning_rate, settings.max_iter)
        optimizers.descend(objective, history, update, settings.max_iter)
    weights, head = objective.split(history.parameters)
    rows, measured_at, values = objective.last
    last_batch = (rows, values) if np.array_equal(measured_at, weights) else None
    losses = list(map(float, history.losses))
    return Trained(weights, head.reshape(readout.head_shape), losses, last_batch)


def rows_compared(settings: TrainingSettings, n_rows: int) -> int:
    """The rows on which `better_of` compares: no more than the steps themselves see."""
    return min(n_rows, _COMPARED_ROWS, _rows_per_step(settings, n_rows) * int(settings.max_iter))


def better_of(
    before: Trained, after: Trained, task: TrainingTask, gradients: Gradients, n_rows: int
) -> Trained:
    """Whichever has the lower loss on the same rows.

    A few noisy steps are as likely to spoil a trained model as to improve it.
    """
    chosen = np.random.default_rng(0).permutation(len(task.data.rows))[:n_rows]
    rows, targets, shares = (column[chosen] for column in task.data)
    losses, judged = [], []
    for one in (before, after):
        values = gradients.expectations(rows, one.weights)
        outputs = task.readout.forward(values, one.head.ravel())[0]
        losses.append(task.loss(outputs, targets, shares)[0])
        judged.append(one._replace(loss_curve=after.loss_curve, last_batch=(rows, values)))
    return judged[bool(losses[1] <= losses[0])]


def _rows_per_step(settings: TrainingSettings, n_rows: int) -> int:
    size = settings.batch_size
    if size is None or settings.optimizer == "lbfgs":
        return n_rows
    return min(n_rows, AUTO_BATCH_SIZE if size == "auto" else int(size))


def _draw_weights(
    settings: TrainingSettings, query: Query, random: np.random.RandomState
) -> FloatArray:
    count, given = len(query.weights), settings.initial_weights
    if isinstance(given, str):
        check_choice("initial_weights", given, ("small", "uniform"))
        if given == "small":
            # Nearer zero, training starts at a saddle: <Z> is then even in every input.
            return random.normal(0, 0.4, count)
        return random.uniform(0, 2 * np.pi, count)
    weights = np.array(given, dtype=np.float64)
    if weights.shape != (count,) or not np.isfinite(weights).all():
        raise invalid("initial_weights", f"'small', 'uniform' or {count} finite angles", given)
    return weights
