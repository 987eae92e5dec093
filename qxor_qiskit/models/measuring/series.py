"""Reading a time series, whose step is a query that goes on from the last step's state.

`CarriedSeries` keeps the exact density matrix, and `SampledSeries` draws shots from it. On a
backend, measuring ends the run, so `ReplayedSeries` runs the latest steps again for each reading.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from qiskit.quantum_info import PauliList
from scipy.linalg import hadamard

from qxor_qiskit._typing import ComplexArray, FloatArray, RandomState
from qxor_qiskit.circuits.bases import measurement_bases
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.derived_queries import count_readouts, replayed
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.shots import draw_shares
from qxor_qiskit.models.measuring.meter import Meter

if TYPE_CHECKING:
    from qxor_qiskit.execution.exact.carry import DensityCarrier, MemoryCarrier

State = TypeVar("State")
MAX_CARRIED_QUBITS = 12  # One density matrix of this width takes 256 MiB.
LONGEST_CHOICE = 64
# The root-mean-square error of a feature that a chosen window allows: the noise of 10,000 shots.
CHOSEN_ERROR = 0.01
_PROBES = 4
_PROBED_STEPS = 128
# The different steps that made-up windows consist of.
_STEP_CHOICES = 256
# Up to here, simulating the windows of a correction takes seconds at most.
_SIMULATED_QUBITS = 9


class SeriesReader(ABC, Generic[State]):
    """Runs a step again and again. A state stands for the past, and is never changed in place.

    Rest is the state after `settle` steps with every input at zero.
    """

    # The variance of what this way of reading adds to a feature, as far as it is known.
    noise = 0.0
    # How many of the latest steps a reading depends on, or None for all.
    window: int | None = None

    def __init__(self, step: Query, settle: int) -> None:
        self.step, self.settle = step, settle
        self.n_features = count_readouts(step) * len(step.observables)
        self._deviations: dict[int | None, FloatArray] = {}

    @abstractmethod
    def at_rest(self) -> State:
        """The state from which a series starts."""

    @abstractmethod
    def skip(self, state: State, rows: FloatArray) -> State:
        """The state after `rows`, none of which is read."""

    @abstractmethod
    def read(self, state: State, rows: FloatArray) -> tuple[FloatArray, State]:
        """The observables at each readout in turn, shaped (rows, features), and the state after."""

    @abstractmethod
    def plan(self, n_before: int, n_steps: int) -> Plan:
        """The cost of one `read` of `n_steps` rows, after `n_before` rows since rest."""

    def deviations(self, other: int | None, bounds: FloatArray) -> FloatArray:
        """What this window adds to the features of the `other`, for inputs uniform in `bounds`."""
        if other not in self._deviations:
            lead = max(self.window or 0, other or 0)
            size = (lead + _PROBED_STEPS, len(self.step.inputs))
            rows = np.random.RandomState(0).uniform(bounds[0], bounds[1], size)
            whole = CarriedSeries(self.step, self.settle)
            own, others = (
                np.array(list(cut_off(self.step, self.settle, rows, window)))
                if window
                else whole.read(whole.at_rest(), rows)[0]
                for window in (self.window, other)
            )
            self._deviations[other] = (own - others)[lead:]
        return self._deviations[other]


class CarriedSeries(SeriesReader[ComplexArray]):
    """Each step costs the same, however long the past."""

    def __init__(self, step: Query, settle: int) -> None:
        _check_width(step.circuit.num_qubits)
        super().__init__(step, settle)
        step.derived(_compile)

    def at_rest(self) -> ComplexArray:
        return self._rest

    def skip(self, state: ComplexArray, rows: FloatArray) -> ComplexArray:
        return self.step.derived(_compile).carry(rows, state, None)

    def read(self, state: ComplexArray, rows: FloatArray) -> tuple[FloatArray, ComplexArray]:
        values = np.empty((len(rows), self.n_features))
        return values, self.step.derived(_compile).carry(rows, state, values)

    def plan(self, n_before: int, n_steps: int) -> Plan:
        return Plan()

    @cached_property
    def _rest(self) -> ComplexArray:
        idle = np.zeros((self.settle, len(self.step.inputs)))
        return self.step.derived(_compile).carry(idle, None, None)


class SampledSeries(SeriesReader[ComplexArray]):
    """The counts that an ideal backend would give if it replayed the whole past for each shot."""

    def __init__(self, meter: Meter, settle: int, shots: int, random_state: RandomState) -> None:
        _check_width((step := meter.query).circuit.num_qubits)
        super().__init__(step, settle)
        self.noise, self._meter, self._shots = 1 / shots, meter, shots
        self._rng = np.random.default_rng(random_state)
        # A basis's outcome probabilities are the Walsh transform of all products of its Paulis.
        acts, products, self._bases = step.observables.x | step.observables.z, [], []
        for basis in measurement_bases(step):
            subsets = BitStrings.every(basis.qubits, step.circuit.num_qubits).ones
            products.append([subsets & basis.pauli.z, subsets & basis.pauli.x])
            numbers = acts[basis.members][:, basis.qubits] @ (1 << np.arange(len(basis.qubits)))
            self._bases.append((len(subsets), basis.members, numbers))
        paulis = PauliList.from_symplectic(*np.concatenate(products, axis=1))
        self._exact = CarriedSeries(replace(step, observables=paulis), settle)

    def at_rest(self) -> ComplexArray:
        return self._exact.at_rest()

    def skip(self, state: ComplexArray, rows: FloatArray) -> ComplexArray:
        return self._exact.skip(state, rows)

    def read(self, state: ComplexArray, rows: FloatArray) -> tuple[FloatArray, ComplexArray]:
        exact, state = self._exact.read(state, rows)
        exact = exact.reshape(-1, len(self._exact.step.observables))
        sums, reads = np.zeros((len(exact), len(self.step.observables))), 0 * self._signs
        # One generator for each basis, so that the noise of a step does not depend on later ones.
        for (size, members, numbers), rng in zip(self._bases, self._streams, strict=True):
            signs = hadamard(size, float)
            chances, exact = exact[:, :size] @ signs, exact[:, size:]
            sums[:, members] += draw_shares(chances, self._shots, rng) @ signs[:, numbers]
            reads[members] += 1
        self._meter.spend(self.plan(0, len(rows)))
        return (sums * self._signs / reads).reshape(len(rows), -1), state

    def plan(self, n_before: int, n_steps: int) -> Plan:
        circuits = n_steps * len(self._bases) * self.n_features // len(self.step.observables)
        return Plan(circuits, circuits * self._shots, device_seconds=None)

    @property
    def _signs(self) -> FloatArray:
        return np.asarray(1 - self.step.observables.phase, float)

    @cached_property
    def _streams(self) -> list[np.random.Generator]:
        return list(map(np.random.default_rng, self._rng.integers(2**63, size=len(self._bases))))


class ReplayedSeries(SeriesReader[FloatArray]):
    """The state is the last `window` - 1 rows. What came before them is forgotten.

    A window of rows is one row of a query, whose meter corrects it as it would any other. `sample`
    has the first whole windows that were read, with their features.
    """

    window: int

    def __init__(self, meter: Meter, settle: int, window: int) -> None:
        super().__init__(meter.query, settle)
        self.window, self._meter = window, meter
        self.sample: tuple[FloatArray, FloatArray] | None = None
        self.noise = 1 / (meter.executor.shots or np.inf)
        self._by_length: dict[int, Meter] = {}

    def at_rest(self) -> FloatArray:
        return np.zeros((min(self.settle, self.window - 1), len(self.step.inputs)))

    def skip(self, state: FloatArray, rows: FloatArray) -> FloatArray:
        past = np.concatenate([state, rows])
        return past[max(0, len(past) - self.window + 1) :]

    def read(self, state: FloatArray, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        blocks = []
        for meter, windows in self.windows(state, rows):
            blocks.append(meter.measure(windows))
            self._meter.latest, self._meter.adaptation = meter.latest, meter.adaptation
            if self.sample is None and meter is self._by_length.get(self.window):
                self.sample = windows, blocks[-1]
        return np.concatenate(blocks), self.skip(state, rows)

    def windows(self, state: FloatArray, rows: FloatArray) -> Iterator[tuple[Meter, FloatArray]]:
        """The windows that end at each of `rows`, by their length, with the meter for that."""
        past = np.concatenate([state, rows])
        for length, count in self._lengths(len(state), len(rows)):
            windows = sliding_window_view(past, (length, past.shape[1]))[:count]
            yield self.meter_for(length), windows.reshape(count, -1)

    def plan(self, n_before: int, n_steps: int) -> Plan:
        plan = NOTHING
        for length, count in self._lengths(min(self.settle + n_before, self.window - 1), n_steps):
            meter = self.meter_for(length)
            whole, own = meter.plan(count), meter.of(meter.query).plan(count)
            # A call measures the reference rows of a whole window only once.
            plan += (
                replace(whole, once=whole - own)
                if length == self.window and whole != own
                else whole
            )
        return plan

    def _lengths(self, n_known: int, n_steps: int) -> Iterator[tuple[int, int]]:
        """Each length of window, and how many steps have it. Only the first can be short."""
        short = range(n_known + 1, min(self.window, n_known + n_steps + 1))
        yield from ((length, 1) for length in short)
        if n_steps > len(short):
            yield self.window, n_steps - len(short)

    def meter_for(self, length: int) -> Meter:
        """The meter whose rows are `length` steps, and whose values are those of the last."""
        if length not in self._by_length:
            training = self._meter.training
            self._by_length[length] = Meter(
                self._meter.executor,
                replayed(self.step, length),
                training=training
                and replace(training, rows=partial(_windows, training.rows, length)),
                simulate=partial(_exact_features, self.step),
                simulated_qubits=_SIMULATED_QUBITS,
            )
        return self._by_length[length]


def _windows(rows: Callable[[int], FloatArray], length: int, count: int) -> FloatArray:
    """Made-up windows, whose steps are made-up `rows` in a fixed random order."""
    order = np.random.RandomState(0).randint(_STEP_CHOICES, size=(count, length))
    return rows(_STEP_CHOICES)[order].reshape(count, -1)


def _exact_features(step: Query, windows: FloatArray) -> FloatArray:
    """Those of each window's last step, if only the window is run."""
    fresh, features = CarriedSeries(step, 0), []
    for rows in windows.reshape(len(windows), -1, len(step.inputs)):
        features.append(fresh.read(fresh.skip(fresh.at_rest(), rows[:-1]), rows[-1:])[0][0])
    return np.array(features)


def cut_off(step: Query, settle: int, rows: FloatArray, window: int) -> Iterator[FloatArray]:
    """For each row, the exact features if only the last `window` steps are run."""
    past = np.concatenate([np.zeros((settle, rows.shape[1])), rows])
    for end in range(settle + 1, len(past) + 1):
        yield _exact_features(step, past[max(0, end - window) : end].reshape(1, -1))[0]


def _window_errors(step: Query, settle: int, bounds: FloatArray, longest: int) -> FloatArray:
    """The root-mean-square error of a feature for windows from 1 to `longest`.

    The inputs are drawn uniformly between the two rows of `bounds`, always the same way.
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


def _check_width(width: int) -> None:
    if width > MAX_CARRIED_QUBITS:
        raise ValueError(
            f"An exact time series carries a density matrix, of at most {MAX_CARRIED_QUBITS}"
            f" qubits, but this has {width}: lower `n_qubits`, or name a `backend` and a `window`"
        )


def _compile(step: Query) -> "DensityCarrier | MemoryCarrier":
    from qxor_qiskit.execution.exact.carry import compile_step

    return compile_step(step)
