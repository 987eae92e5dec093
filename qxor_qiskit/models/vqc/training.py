"""Training a variational circuit, with any source of gradients."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import repeat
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
from qxor_qiskit.models.validation import check_flag
from qxor_qiskit.models.vqc import optimizers
from qxor_qiskit.models.vqc.objective import (
    HEAD_GAIN,
    LOSSES,
    CircuitObjective,
    Gradients,
    Loss,
    MiniBatch,
    SimultaneousPerturbation,
    draw_batches,
    hold_out,
)
from qxor_qiskit.models.vqc.optimizers import GRADIENT_FREE, WITH_GRADIENT, Minimizer
from qxor_qiskit.models.vqc.readout import Readout

# These take `max_iter` steps at the `learning_rate`.
DESCENTS = ("adam", "gd", "spsa")
# These compare losses along a line, so they need all the rows and no shot noise.
_LINE_SEARCHES = ("lbfgs", *WITH_GRADIENT)
_NAMED = (*DESCENTS, *_LINE_SEARCHES, *GRADIENT_FREE)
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
    validation_curve: list[float] | None = None


@dataclass(repr=False, eq=False, kw_only=True)
class TrainingSettings:
    """The parameters that steer training. `VQCClassifier` describes them."""

    C: float = 100.0
    optimizer: str | Minimizer = "adam"
    learning_rate: float = 0.1
    batch_size: int | str | None = "auto"
    max_iter: int = 200
    tol: float | None = 1e-4
    initial_weights: ArrayLike = "small"
    callback: Callable[[int, float, FloatArray], bool | None] | None = None
    early_stopping: bool = False
    validation_fraction: float = 0.2
    n_iter_no_change: int = 20


@dataclass
class Validation:
    """The loss on held-out rows, at each step."""

    objective: CircuitObjective
    losses: list[float] = field(default_factory=list)

    def steps_since_best(self, parameters: FloatArray) -> int:
        """Measure the loss of another step, and say how many steps ago it was lowest."""
        self.losses.append(float(self.objective.loss(parameters)))
        return len(self.losses) - 1 - int(np.argmin(self.losses))


def check_settings(settings: TrainingSettings) -> None:
    """Refuse settings with which `train` cannot work."""
    optimizer = _optimizer(settings)
    if not (callable(optimizer) or (isinstance(optimizer, str) and optimizer in _NAMED)):
        requirement = "'adam', 'gd', 'spsa', 'lbfgs', a method of SciPy's `minimize`, or a function"
        raise invalid("optimizer", requirement, settings.optimizer)
    check_positive("C", settings.C)
    check_positive("learning_rate", settings.learning_rate)
    check_positive_int("max_iter", settings.max_iter)
    if settings.tol is not None and check_finite("tol", settings.tol) < 0:
        raise invalid("tol", "zero or more, or None", settings.tol)
    if settings.batch_size not in ("auto", None):
        check_positive_int("batch_size", settings.batch_size)
        if isinstance(optimizer, str) and optimizer not in DESCENTS:
            raise invalid("batch_size", f"'auto' or None for {optimizer!r}", settings.batch_size)
    if not (settings.callback is None or callable(settings.callback)):
        raise invalid("callback", "callable or None", settings.callback)
    if optimizer not in (*DESCENTS, "lbfgs"):
        _refuse_changed(settings, ["learning_rate"], "an optimiser that finds its own steps")
    if not check_flag("early_stopping", settings.early_stopping):
        _refuse_changed(
            settings, ["validation_fraction", "n_iter_no_change"], "early_stopping=False"
        )
    check_positive_int("n_iter_no_change", settings.n_iter_no_change)
    if not 0 < check_finite("validation_fraction", settings.validation_fraction) < 1:
        raise invalid("validation_fraction", "between 0 and 1", settings.validation_fraction)


def choose_gradients(settings: TrainingSettings, meter: Meter) -> Gradients:
    """The gradients that the optimiser calls for."""
    if _optimizer(settings) in _LINE_SEARCHES and (shots := meter.executor.shots):
        raise ValueError(
            f"optimizer={settings.optimizer!r} compares losses, which shot noise misleads, but this"
            f" backend takes {shots} shots: choose 'adam' or 'spsa'"
        )
    kind = SimultaneousPerturbation if _optimizer(settings) == "spsa" else Gradients
    return kind(meter)


def plan_training(settings: TrainingSettings, gradients: Gradients, rows: FloatArray) -> Plan:
    """The most that `train` could spend on these rows."""
    optimizer, max_iter = _optimizer(settings), int(settings.max_iter)
    n_held = _rows_held_out(settings, len(rows))
    size = _rows_per_step(settings, len(rows) - n_held)
    values = gradients.meter.plan_some(rows, size)
    step = values if optimizer in GRADIENT_FREE else gradients.plan_step(rows, size)
    if optimizer == "lbfgs":
        plan = step * optimizers.lbfgs_evaluations(max_iter)
    else:
        plan = step * max_iter + values
    return plan + gradients.meter.plan_some(rows, n_held) * (max_iter + 1) if n_held else plan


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
    validation = None
    if n_held := _rows_held_out(settings, len(data.rows)):
        data, held = hold_out(data, n_held, rng)
        total_weight *= 1 - settings.validation_fraction
        unpenalised = CircuitObjective(gradients, readout, measure, repeat(held), penalty=0)
        validation = Validation(unpenalised)
    batches = draw_batches(data, _rows_per_step(settings, len(data.rows)), rng)
    penalty = 1 / (settings.C * total_weight)
    objective = CircuitObjective(gradients, readout, measure, batches, penalty)

    # The parameters that training would end with, and what was last measured on reaching them.
    kept: tuple[FloatArray, tuple[FloatArray, ...]]

    def on_step(step: int, loss: float, parameters: FloatArray) -> bool:
        nonlocal kept
        if progress:
            progress("training", step, settings.max_iter)
        age = validation.steps_since_best(parameters) if validation else 0
        if age == 0:
            kept = parameters, objective.last
        has_stalled = age >= settings.n_iter_no_change
        if settings.callback is None:
            return has_stalled
        angles = parameters[: len(query.weights)].copy()
        return bool(settings.callback(step, loss, angles)) or has_stalled

    history = optimizers.History(start, settings.tol, on_step, measure in LOSSES.values())
    _optimise(settings, objective, history)
    end, (rows, measured_at, values) = kept
    weights, head = objective.split(end)
    last_batch = (rows, values) if np.array_equal(measured_at, weights) else None
    losses = list(map(float, history.losses))
    watched = validation.losses if validation else None
    return Trained(weights, head.reshape(readout.head_shape), losses, last_batch, watched)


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
        judged.append(after._replace(weights=one.weights, head=one.head, last_batch=(rows, values)))
    return judged[bool(losses[1] <= losses[0])]


def _optimise(
    settings: TrainingSettings, objective: CircuitObjective, history: optimizers.History
) -> None:
    optimizer, max_iter = _optimizer(settings), settings.max_iter
    if optimizer == "lbfgs":
        optimizers.lbfgs(objective, history, max_iter)
    elif optimizer in DESCENTS:
        rule = optimizers.gradient_descent if optimizer == "gd" else optimizers.adam
        optimizers.descend(objective, history, rule(settings.learning_rate, max_iter), max_iter)
    else:
        optimizers.run_minimizer(objective, history, optimizer, max_iter)


def _optimizer(settings: TrainingSettings) -> str | Minimizer:
    """A name in lower case, or a function. Qiskit's optimisers have theirs as `minimize`."""
    given = settings.optimizer
    return given.lower() if isinstance(given, str) else getattr(given, "minimize", given)


def _refuse_changed(settings: TrainingSettings, names: list[str], cause: str) -> None:
    for name in names:
        if getattr(settings, name) != getattr(TrainingSettings, name):
            raise ValueError(f"`{name}` has no effect with {cause}: leave it out")


def _rows_held_out(settings: TrainingSettings, n_rows: int) -> int:
    count = math.ceil(settings.validation_fraction * n_rows) if settings.early_stopping else 0
    if count >= n_rows:
        requirement = f"small enough to leave some of the {n_rows} rows to train on"
        raise invalid("validation_fraction", requirement, settings.validation_fraction)
    return count


def _rows_per_step(settings: TrainingSettings, n_rows: int) -> int:
    size = settings.batch_size
    if size is None or (size == "auto" and _optimizer(settings) not in DESCENTS):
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
