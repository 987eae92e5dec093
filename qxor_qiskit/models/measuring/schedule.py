"""`shots="auto"`: how few shots keep a model's accuracy on the rows of one call.

The rows are simulated exactly. Shot noise is then imitated on their values, as large as the
device's stated errors will make it after the correction.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bases import measurement_bases
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.measurement.programs import Outlook
from qxor_qiskit.execution.shots import value_sizes
from qxor_qiskit.models.measuring.correction import Correction, Training
from qxor_qiskit.models.measuring.response import PauliView
from qxor_qiskit.models.measuring.rounds import SETTLED

# What shot noise may cost: a share of the rows in the wrong class, and of R².
CLASS_LOSS, R2_LOSS = 0.0065, 0.03
# Of the rows whose class noise changes, about so many more go from right to wrong than back.
NET_SHARE = 0.5
# Noise in training rows mostly averages out, and so costs a classifier less than that.
FIT_SHARE = 0.2
# A filter damps what the penalty has already shrunk, so R² falls by more than the outputs move.
_R2_FACTOR = 1.5
# No basis gets more shots than this on average, or twice as many where places make them cheap.
MOST_SHOTS = 4096
# Shots that cost less than their job does are taken anyway, up to this many.
FREE_SHOTS = 1024
FEWEST_SIMULATED, MOST_SIMULATED = 32, 400
# Each further job also waits in a queue, which counts as this many times its own price.
_QUEUE = 2.0
# The most rows that go on to each later round. A round has four times the shots of the last.
_ROUND_SHARES = ((0.25,), (0.35, 0.12))
_MOST_REPEATS, _DRAWS = 3, 16


class ShotSchedule(NamedTuple):
    """The shots of each round, and for each later one the most rows that it takes.

    Each basis gets those shots so many `repeats` over. `loss` is the one to expect.
    """

    rounds: list[int]
    most_rows: Sequence[int] = ()
    repeats: Sequence[int] = ()
    loss: float | None = None

    def describe(self) -> str:
        shots = [f"{sum(self.rounds) * times:,}" for times in self.repeats or [1]]
        text = f"A row gets {', '.join(shots)} shots in its bases"
        if len(set(shots)) == 1:
            text = f"A row gets {shots[0]} shots a basis"
        if len(self.rounds) > 1:
            text += (
                f" at most, in {len(self.rounds)} rounds (for probabilities, see `plan_measure`)"
            )
        return text


def price_of(plan: Plan) -> float:
    """What the provider counts: money, or else device time, or else shots."""
    return plan.cost or plan.device_seconds or plan.shots


def in_words(loss: float, training: Training) -> str:
    amount = f"{100 * loss:.1f} points of accuracy" if training.classifies else f"{loss:.3f} of R²"
    return f"should cost about {amount}"


@dataclass
class ShotNoise:
    """What shots do to a model's outputs, for rows with these `exact` values.

    `typical` has the exact values of the training's made-up rows.
    """

    query: Query
    training: Training
    exact: FloatArray
    typical: FloatArray
    outlook: Outlook
    is_for_fit: bool = False

    def loss(self, shots: int, repeats: Sequence[int] = ()) -> float:
        """The share of accuracy, or of R², that so many shots are expected to cost."""
        ideal, found = self.outputs(shots, tuple(repeats))
        if self.training.classifies:
            share = FIT_SHARE if self.is_for_fit else NET_SHARE
            return share * float(np.mean(found.argmax(axis=2) != ideal.argmax(axis=1)))
        spread = np.maximum(ideal.var(axis=0), 1e-3 * self._typical_spread) + 1e-300
        return _R2_FACTOR * float(np.max(np.mean((found - ideal) ** 2, axis=(0, 1)) / spread))

    def loss_in_rounds(
        self, totals: list[int], shares: tuple[float, ...], repeats: list[int]
    ) -> float:
        """Of a classifier, whose rows have had these `totals` of shots after each round."""
        ideal, first = self.outputs(totals[0], tuple(repeats))
        classes, is_open = first.argmax(axis=2), np.ones(first.shape[:2], dtype=bool)
        for (before, after), share, needed in zip(pairwise(totals), shares, SETTLED, strict=False):
            found = self.outputs(before, tuple(repeats))[1]
            best, second = np.moveaxis(np.argsort(-found, axis=2)[..., :2], 2, 0)
            rows = np.arange(len(ideal))
            gaps = found[:, rows, best] - found[:, rows, second]
            leads = np.where(is_open, gaps.diagonal().T / (gaps.std(axis=0) + 1e-300), np.inf)
            is_open = (leads < needed) & (leads.argsort().argsort() < share * len(ideal))
            classes[is_open] = self.outputs(after, tuple(repeats))[1].argmax(axis=2)[is_open]
        return NET_SHARE * float(np.mean(classes != ideal.argmax(axis=1)))

    def levels(self, times: float = 1.0) -> list[int]:
        """The shots to choose among, for bases that are repeated so many `times` on average.

        Each is twice the last but one, and all share out evenly over the places.
        """
        places, fewest, _ = self.outlook
        most = MOST_SHOTS * (2 if places >= 4 and not self.training.classifies else 1) / times
        first = 2 * math.ceil(max(fewest, 32) / places / 2)
        levels = sorted(
            places * (step << power) for step in (first, first * 3 // 2) for power in range(9)
        )
        return [one for one in levels if one <= most] or levels[:1]

    def repeats(self) -> list[int]:
        """How often to measure each basis: in proportion to the noise that it gives the outputs."""
        if type(self.query) is not Query or len(bases := measurement_bases(self.query)) < 2:
            return []
        spreads = []
        for basis in bases:
            own = np.isin(range(self.query.n_values), basis.members)
            ideal, found = self._outputs(FREE_SHOTS, own * self._errors / FREE_SHOTS**0.5)
            spreads.append(np.sqrt(np.sum(found.var(axis=0).mean(axis=0) / self._scale(ideal))))
        noise = np.array(spreads) + 1e-300
        choices = (
            np.rint(most * noise / noise.max()).clip(1) for most in range(1, 1 + _MOST_REPEATS)
        )
        # More repeats mean more circuits, so they must save a twentieth each.
        best = min(choices, key=lambda one: one.sum() * np.sum(noise**2 / one) * 1.05 ** one.max())
        return best.astype(int).tolist() if best.max() > 1 else []

    @cached_property
    def outputs(self) -> Callable[[int, tuple[int, ...]], tuple[FloatArray, FloatArray]]:
        """By shots and repeats: the ideal outputs, and noisy ones as (draws, rows, outputs)."""

        @cache
        def outputs(shots: int, repeats: tuple[int, ...]) -> tuple[FloatArray, FloatArray]:
            times = np.ones(self.query.n_values)
            for basis, count in zip(self.query.derived(measurement_bases), repeats, strict=False):
                times[basis.members] = count
            return self._outputs(round(shots * times.mean()), self._errors / np.sqrt(shots * times))

        return outputs

    def _outputs(self, shots: int, errors: FloatArray) -> tuple[FloatArray, FloatArray]:
        view, rng = self.query.derived(PauliView), np.random.default_rng(shots)
        draws = _DRAWS if self.training.classifies else 2
        values, errors = (np.tile(one, (draws, 1)) for one in (view.enter(self.exact), errors))
        # An ideal device with this noise has the same Wiener filter as the real one.
        sample = Estimate(self.exact, errors[: len(self.exact)])
        correction = Correction(
            self.query,
            self.training,
            self.typical,
            shots,
            None,
            values[:0],
            sample if view.query is self.query else None,
        )
        ideal, found = correction.outputs(
            self.exact, view.leave(view.with_noise(Estimate(values, errors), rng))
        )
        return ideal, found.reshape(draws, *ideal.shape)

    def _scale(self, ideal: FloatArray) -> FloatArray:
        """Each target has its own unit, but the scores of classes share one."""
        return np.ones(1) if self.training.classifies else self._typical_spread + 1e-300

    @cached_property
    def _errors(self) -> FloatArray:
        """The standard error of one shot, after the correction has undone the shrinking."""
        view = self.query.derived(PauliView)
        kept = max(self.outlook.kept, 0.1) ** np.maximum(value_sizes(view.query), 1)
        return np.sqrt((1 / kept**2 - view.enter(self.exact) ** 2).clip(min=0))

    @cached_property
    def _typical_spread(self) -> FloatArray:
        return self.training.scores(self.typical).var(axis=0)


def choose_schedule(
    noise: ShotNoise,
    n_rows: int,
    price: Callable[[int, int], float],
    *,
    in_rounds: bool,
    by_basis: bool,
    n_references: int,
) -> ShotSchedule:
    """The cheapest that keeps the accuracy, or that comes near what the most shots would keep.

    `price` is that of one job for so many rows and shots.
    """
    repeats = noise.repeats() if by_basis else []
    levels = noise.levels(times := float(np.mean(repeats or 1)))
    usual = CLASS_LOSS if noise.training.classifies else R2_LOSS
    allowed = max(usual, noise.loss(levels[-1], repeats) + usual / 2 * noise.training.classifies)
    # A job's price, and that of one shot in one row.
    low, high = levels[0], max(levels[-1], 2 * levels[0])
    each = (price(n_rows, high) - price(n_rows, low)) / (n_rows * (high - low))
    job, each = max(0.0, price(n_rows, low) - each * n_rows * low), each * times
    free = min(FREE_SHOTS / times, job / (each * (n_rows + n_references) + 1e-300))
    shots = next(
        one
        for one in levels
        if one == levels[-1] or (one >= free and noise.loss(one, repeats) <= allowed)
    )
    best = ShotSchedule([shots], [], repeats, noise.loss(shots, repeats))
    least = job + each * (n_rows + n_references) * shots
    for totals, shares in _policies(levels) if in_rounds else ():
        most_rows, rounds = (
            [math.ceil(one * n_rows) for one in shares],
            np.diff([0, *totals]).tolist(),
        )
        # The reference rows take a job of their own.
        cost = job * (1 + _QUEUE * len(rounds)) + each * n_references * totals[-1]
        cost += each * np.dot([n_rows, *most_rows], rounds)
        if cost < least and (loss := noise.loss_in_rounds(totals, shares, repeats)) <= allowed:
            best, least = ShotSchedule(rounds, most_rows, repeats, loss), cost
    return best


def _policies(levels: list[int]) -> Iterator[tuple[list[int], tuple[float, ...]]]:
    for shares in _ROUND_SHARES:
        for first in range(len(levels) - 4 * len(shares)):
            yield levels[first::4][: len(shares) + 1], shares
