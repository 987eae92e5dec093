"""A variational model's loss, and its gradient in the circuit's weights and the head."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qxor_common.checks import invalid
from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.query import CombinedQuery, Pullback, Query
from qxor_qiskit.circuits.transforms.light_cone import prune
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.vqc.readout import NO_HEAD, Readout

# From outputs and targets (one-hot for classes), shaped (rows, outputs), and each row's share of
# the total, shaped (rows, 1), to the loss and its derivative by the outputs.
Loss = Callable[[FloatArray, FloatArray, FloatArray], tuple[float, FloatArray]]
# A user's loss, from outputs and targets to one number for each row.
RowLoss = Callable[[FloatArray, FloatArray], ArrayLike]
# A finite number of shots can measure a probability of zero, and mitigation a negative one.
PROBABILITY_FLOOR = 1e-3
# The optimiser sees the head divided by this, so that one learning rate suits it and the angles.
HEAD_GAIN = 3.0
# A user's loss is differentiated over this share of an output's size. Its probabilities stay this
# far inside (0, 1), so that it may take their logarithms.
_RELATIVE_STEP, _PROBABILITY_MARGIN = 1e-4, 1e-9


class Gradients:
    """The engine's own gradient: adjoint on the exact engine, parameter shift elsewhere."""

    def __init__(self, meter: Meter) -> None:
        self.meter, self.query = meter, meter.query
        self._differentiate = meter.differentiator()

    def begin(self, rng: np.random.Generator) -> None:
        """Take the generator of the training run that is about to start."""
        self.rng = rng

    def expectations(self, rows: FloatArray, weights: FloatArray) -> FloatArray:
        return self.meter.of(self.query, weights).measure(rows)

    def differentiate(self, rows: FloatArray, weights: FloatArray) -> tuple[FloatArray, Pullback]:
        return self._differentiate(rows, weights)

    def plan_step(self, rows: FloatArray, n_rows: int) -> Plan:
        """The most that one `differentiate` with its pullback costs, on `n_rows` of `rows`."""
        return self.meter.plan_some(rows, n_rows, gradient=True)


class ProbingGradients(Gradients):
    """A base for gradients that are estimated from values at weights near the present ones."""

    def __init__(self, meter: Meter) -> None:
        super().__init__(meter)
        query = meter.query
        # With the weights as inputs, all the probes of a step wait in the queue together.
        self.probe_query = Query(query.circuit, query.observables, query.inputs + query.weights)
        reaching = set(prune(query.normal_circuit, query.read_qubits).parameters)
        self.is_active = np.array([weight in reaching for weight in query.weights])

    def probe(self, meter: Meter, rows: FloatArray, points: FloatArray) -> FloatArray:
        """The values at each of the weight vectors `points`, as (points, rows, observables)."""
        if isinstance(self.query, CombinedQuery):
            # The row of a state has no place for weights.
            return np.array([meter.of(self.query, point).measure(rows) for point in points])
        table = np.hstack([np.tile(rows, (len(points), 1)), np.repeat(points, len(rows), axis=0)])
        values = meter.of(self.probe_query).measure(table)
        return values.reshape(len(points), len(rows), -1)


class SimultaneousPerturbation(ProbingGradients):
    """Spall's SPSA: two circuits a row, either side of the weights in a random direction.

    Their mean stands in for the values at the weights themselves.
    """

    _steps = 0

    def differentiate(self, rows: FloatArray, weights: FloatArray) -> tuple[FloatArray, Pullback]:
        self._steps += 1
        size = 0.15 / self._steps**0.101
        direction = self.rng.choice([-1.0, 1.0], len(weights)) * self.is_active
        ahead, behind = self.probe(self.meter, rows, weights + np.outer([size, -size], direction))
        slope = (ahead - behind) / (2 * size)
        return (ahead + behind) / 2, lambda cotangent: np.vdot(cotangent, slope) * direction

    def plan_step(self, rows: FloatArray, n_rows: int) -> Plan:
        if isinstance(self.query, CombinedQuery):
            return 2 * self.meter.plan_some(rows, n_rows)
        return self.meter.of(self.probe_query).plan(2 * n_rows)


def mean_squared_error(
    outputs: FloatArray, targets: FloatArray, shares: FloatArray
) -> tuple[float, FloatArray]:
    """The mean of (output - target)^2 over rows and outputs; for two classes, of (p(1) - y)^2."""
    residuals = outputs - targets
    slope = residuals * shares
    slope *= 2 / targets.shape[1]
    return 0.5 * float(np.vdot(slope, residuals)), slope


def cross_entropy(
    probabilities: FloatArray, targets: FloatArray, shares: FloatArray
) -> tuple[float, FloatArray]:
    """The mean of -log p(true class), continued along its tangent below `PROBABILITY_FLOOR`."""
    floored = np.maximum(probabilities, PROBABILITY_FLOOR)
    weighted = targets * shares
    surprise = 1 - probabilities / floored - np.log(floored)
    return float(np.vdot(weighted, surprise)), -weighted / floored


LOSSES: dict[str, Loss] = {"cross_entropy": cross_entropy, "mse": mean_squared_error}


def choose_loss(loss: str | RowLoss, names: Collection[str], of_probabilities: bool) -> Loss:
    """One of the losses in `names`, or a user's own."""
    if callable(loss):
        return partial(_own_loss, loss, of_probabilities)
    if not (isinstance(loss, str) and loss in names):
        raise invalid("loss", f"{', '.join(map(repr, names))} or a function", loss)
    return LOSSES[loss]


def _own_loss(
    row_loss: RowLoss,
    of_probabilities: bool,
    outputs: FloatArray,
    targets: FloatArray,
    shares: FloatArray,
) -> tuple[float, FloatArray]:
    """The mean of `row_loss`, and its slope by central differences, which run no circuits."""

    def losses(at: FloatArray) -> FloatArray:
        found = np.asarray(row_loss(at.copy(), targets.copy()), dtype=np.float64)
        if found.shape not in ((len(at),), (len(at), 1)):
            raise ValueError(
                f"`loss` must give one number for each of the {len(at)} rows, but gives the shape"
                f" {found.shape}"
            )
        if not np.isfinite(found).all():
            raise ValueError("`loss` must give finite numbers, but gives NaN or infinity")
        return found.ravel()

    if of_probabilities:
        outputs = outputs.clip(_PROBABILITY_MARGIN, 1 - _PROBABILITY_MARGIN)
    sizes = np.minimum(outputs, 1 - outputs) if of_probabilities else 1 + np.abs(outputs)
    steps, columns = _RELATIVE_STEP * sizes, np.eye(outputs.shape[1])
    rises = [losses(outputs + steps * one) - losses(outputs - steps * one) for one in columns]
    return float(losses(outputs) @ shares.ravel()), np.transpose(rises) / (2 * steps) * shares


class MiniBatch(NamedTuple):
    """Rows of angles, their targets, and a column of each row's share of the loss."""

    rows: FloatArray
    targets: FloatArray
    shares: FloatArray

    def part(self, chosen: IndexArray) -> "MiniBatch":
        """The `chosen` rows, with shares that again add up to 1."""
        rows, targets, shares = (column[chosen] for column in self)
        return MiniBatch(rows, targets, shares / shares.sum())


def hold_out(data: MiniBatch, count: int, rng: np.random.Generator) -> tuple[MiniBatch, MiniBatch]:
    """The rows to train on, and `count` others that are spread evenly over the targets."""
    n_rows = len(data.rows)
    by_target = np.lexsort([rng.random(n_rows), *data.targets.T])
    places = ((np.arange(count) + 0.5) * n_rows / count).astype(np.intp)
    return data.part(np.delete(by_target, places)), data.part(by_target[places])


def draw_batches(data: MiniBatch, size: int, rng: np.random.Generator) -> Iterator[MiniBatch]:
    """Endless batches of exactly `size` rows, reshuffled after each pass over the data."""
    n_rows = len(data.rows)
    if size == n_rows:
        yield from repeat(data)
    while True:
        order = rng.permutation(n_rows)
        for start in range(0, n_rows, size):
            chosen = order.take(np.arange(start, start + size), mode="wrap")
            # One factor for all batches keeps the gradient unbiased under unequal weights.
            shares = data.shares[chosen] * (n_rows / size)
            yield MiniBatch(data.rows[chosen], data.targets[chosen], shares)


@dataclass
class CircuitObjective:
    """Each evaluation takes the next of `batches`, and adds `penalty` / 2 times |head|^2."""

    gradients: Gradients
    readout: Readout
    measure: Loss
    batches: Iterator[MiniBatch]
    penalty: float
    # The rows, the weights and the values of the latest evaluation.
    last: tuple[FloatArray, FloatArray, FloatArray] = field(init=False)

    def loss(self, parameters: FloatArray) -> float:
        rows, targets, shares = next(self.batches)
        weights, head = self.split(parameters)
        expectations = self.gradients.expectations(rows, weights)
        self.last = rows, weights, expectations
        outputs, _ = self.readout.forward(expectations, head)
        return self.measure(outputs, targets, shares)[0] + self.penalty / 2 * head.dot(head)

    def loss_and_gradient(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        rows, targets, shares = next(self.batches)
        weights, head = self.split(parameters)
        expectations, pullback = self.gradients.differentiate(rows, weights)
        self.last = rows, weights, expectations
        outputs, backward = self.readout.forward(expectations, head)
        loss, slope = self.measure(outputs, targets, shares)
        by_expectation, by_head = backward(slope)
        gradient = pullback(by_expectation)
        if len(head):
            loss += self.penalty / 2 * head.dot(head)
            gradient = np.concatenate([gradient, HEAD_GAIN * (by_head + self.penalty * head)])
        return loss, gradient

    def split(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The weights and the head."""
        n_weights = len(self.gradients.query.weights)
        if n_weights == len(parameters):
            return parameters, NO_HEAD
        return parameters[:n_weights], HEAD_GAIN * parameters[n_weights:]
