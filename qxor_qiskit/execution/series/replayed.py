"""A time series on a backend, where measuring ends the run: each reading replays recent steps."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.derived_queries import replays
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.series.carried import CarriedSeries
from qxor_qiskit.execution.series.reader import SeriesReader

LONGEST_CHOICE = 64
# The root-mean-square error of a feature that a chosen window allows: the noise of 10,000 shots.
CHOSEN_ERROR = 0.01
_PROBES = 4
_PROBED_STEPS = 128


class ReplayedSeries(SeriesReader[FloatArray]):
    """The state is the last `window` - 1 rows. What came before them is forgotten.

    The two rows of `bounds` are the lowest and the highest inputs to expect.
    """

    def __init__(
        self, step: Query, settle: int, executor: Executor, window: int, bounds: FloatArray
    ) -> None:
        super().__init__(step, settle)
        self.executor, self.window, self._bounds = executor, window, bounds
        self.noise = 1 / (executor.shots or np.inf)

    def at_rest(self) -> FloatArray:
        return np.zeros((min(self.settle, self.window - 1), len(self.step.inputs)))

    def skip(self, state: FloatArray, rows: FloatArray) -> FloatArray:
        past = np.concatenate([state, rows])
        return past[max(0, len(past) - self.window + 1) :]

    def read(self, state: FloatArray, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        past, blocks = np.concatenate([state, rows]), []
        for length, count in self._lengths(len(state), len(rows)):
            windows = sliding_window_view(past, (length, past.shape[1]))[:count].reshape(count, -1)
            values = [self.executor.expectations(one, windows) for one in self._queries(length)]
            blocks.append(np.hstack(values))
        return np.concatenate(blocks), self.skip(state, rows)

    def plan(self, n_before: int, n_steps: int) -> Plan:
        lengths = self._lengths(min(self.settle + n_before, self.window - 1), n_steps)
        plans = (self.executor.plan(one, count) for n, count in lengths for one in self._queries(n))
        return sum(plans, Plan())

    @cached_property
    def deviations(self) -> FloatArray:
        """What the window adds to the exact features, for some steps of even random inputs."""
        size = (self.window + _PROBED_STEPS, len(self.step.inputs))
        rows = np.random.RandomState(0).uniform(self._bounds[0], self._bounds[1], size)
        whole = CarriedSeries(self.step, self.settle)
        cut = np.array(list(cut_off(self.step, self.settle, rows, self.window)))
        return (cut - whole.read(whole.at_rest(), rows)[0])[self.window :]

    def _lengths(self, n_known: int, n_steps: int) -> Iterator[tuple[int, int]]:
        """Each length of window, and how many steps have it. Only the first can be short."""
        short = range(n_known + 1, min(self.window, n_known + n_steps + 1))
        yield from ((length, 1) for length in short)
        if n_steps > len(short):
            yield self.window, n_steps - len(short)

    def _queries(self, length: int) -> list[Query]:
        if length not in self._by_length:
            self._by_length[length] = replays(self.step, length)
        return self._by_length[length]

    @cached_property
    def _by_length(self) -> dict[int, list[Query]]:
        return {}


def cut_off(step: Query, settle: int, rows: FloatArray, window: int) -> Iterator[FloatArray]:
    """For each row, the exact features if only the last `window` steps are run."""
    fresh = CarriedSeries(step, 0)
    past = np.concatenate([np.zeros((settle, rows.shape[1])), rows])
    for end in range(settle, len(past)):
        state = fresh.skip(fresh.at_rest(), past[max(0, end + 1 - window) : end])
        yield fresh.read(state, past[end : end + 1])[0][0]


def _window_errors(step: Query, settle: int, bounds: FloatArray, longest: int) -> FloatArray:
    """The root-mean-square error of a feature for windows from 1 to `longest`.

    The inputs are drawn evenly between the two rows of `bounds`, always the same way.
    """
    whole, fresh = CarriedSeries(step, settle), CarriedSeries(step, 0)
    low, high = bounds
    probes = np.random.RandomState(0).uniform(low, high, (_PROBES + 1, longest, len(low)))
    state, squares = whole.skip(whole.at_rest(), probes[0]), np.zeros(longest)
    for rows in probes[1:]:
        values, state = whole.read(state, rows)
        squares += np.mean((values - fresh.read(fresh.at_rest(), rows)[0]) ** 2, axis=1)
    return np.sqrt(squares / _PROBES)


def choose_window(step: Query, settle: int, bounds: FloatArray) -> int:
    """The shortest window within `CHOSEN_ERROR`, for inputs between the two rows of `bounds`."""
    errors = _window_errors(step, settle, bounds, LONGEST_CHOICE)
    if errors[-1] > CHOSEN_ERROR:
        raise ValueError(
            f"This reservoir forgets too slowly to choose a window: after {LONGEST_CHOICE} steps"
            f" its features still differ by {errors[-1]:.2g}. Set `window`, or a longer `time`"
        )
    return int(np.flatnonzero(np.append(np.inf, errors) > CHOSEN_ERROR)[-1]) + 1
