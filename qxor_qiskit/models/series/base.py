"""What the time-series estimators share: their parameters, and running a series."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import clone

from qxor_common.checks import check_positive_int, invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.device import nmr_device
from qxor_qiskit.execution.engine import Mode
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fingerprint import fingerprint
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.measuring.correction import coarsened
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.measuring.series import (
    CarriedSeries,
    ReplayedSeries,
    SampledSeries,
    SeriesReader,
    choose_window,
    cut_off,
)
from qxor_qiskit.models.series import step
from qxor_qiskit.models.series.capacity import Capacity, find_capacity, list_products
from qxor_qiskit.models.series.sequences import Series, check_series, pasts_of
from qxor_qiskit.models.validation import check_flag

if TYPE_CHECKING:
    from qxor_nmr.device import NMRDevice
    from qxor_qiskit.execution.records.measurements import Measurements


MAX_WINDOW = 1_000
# A series leans on faint differences among many features.
_AUTO_SHOTS = 3072
_VALUES_PER_BLOCK = 2**20
# What a device file says besides its physics.
_REMARKS = {"name", "provenance"}

# A series, and how many of its first steps are not read.
Run = tuple[FloatArray, int]


@dataclass(repr=False, eq=False, kw_only=True)
class QRCBase(step.StepSettings, QuantumEstimator):
    """The parameters of the time-series estimators. `QRCFeatures` describes them."""

    settle: int = 100
    window: int | None = None

    _adjustable = (*QuantumEstimator._adjustable, "window")
    _reading = None
    # A hash of the molecule that is the reservoir. Files of earlier releases have none.
    molecule_ = None

    @property
    def window_(self) -> int | None:
        """The steps that a backend replays for each reading, or None on the NMR model."""
        self.check_fitted()
        return None if self.is_molecule_ else self._window(self.query_)

    def window_error(self, X: Series) -> float:
        """What cutting the window costs: the most that it changes any feature of `X`.

        It is computed exactly, on this machine, and leaves out shot noise and device noise.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them

        Returns
        -------
        float
        """
        series, window, worst = self._check_series(X), self.window_, 0.0
        if window is None:
            return worst
        whole = CarriedSeries(self.query_, self.settle)
        for rows in series:
            exact = (row for block in self._stream(whole, rows) for row in block)
            cut = cut_off(self.query_, self.settle, self._to_angles(rows), window)
            worst = max(worst, *(abs(a - b).max() for a, b in zip(exact, cut, strict=True)))
        return float(worst)

    def plan_predict(self, X: Series, *, after: Series | None = None) -> Plan:
        """What reading every step of `X` would cost, `after` any earlier steps.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them
        after : the same, or None
            The steps that came just before `X`.

        Returns
        -------
        Plan
        """
        return self._plan(self._reader, self._runs(X, after))

    def plan_steps(self, X: Series, n_steps: int) -> Plan:
        """What `n_steps` more steps would cost after a fit to `X`, which need not be made.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them
        n_steps : int

        Returns
        -------
        Plan
        """
        reader, series = self._plan_fit(X)
        known = len(series[-1])
        return self._plan(reader, [(np.empty((known + n_steps, 0)), known)])

    def measure(
        self, X: Series, *, after: Series | None = None, wait: bool = True
    ) -> "Measurements":
        """Run the circuits for every step of `X`, and return what the backend gave.

        A model that is not fitted takes the scaling of a fit to `X`, and stays as it is.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them
        after : the same, or None
            The steps that came just before `X`.
        wait : bool
            False returns once the jobs are queued. Save that record, and `collect` it later.

        Returns
        -------
        Measurements
        """
        mode: Mode = "measure" if check_flag("wait", wait) else "queue"
        return self._measuring(X)._record(X, mode, after)

    def capacity(
        self, n_steps: int = 4000, *, max_delay: int = 30, max_degree: int = 2
    ) -> Capacity:
        """The memory and nonlinear capacity, measured where the model runs.

        Parameters
        ----------
        n_steps : int
            How many steps are read. Their angles are drawn evenly from `angle_range_`, with
            `random_state`. Three quarters fit the readouts, and the rest score them.
        max_delay, max_degree : int
            How far back the recalled functions reach, and their highest degree.

        Returns
        -------
        Capacity
        """
        reader, (low, high) = self._reader, self.angle_range_
        products = list_products(len(low), max_delay, max_degree)
        if check_positive_int("n_steps", n_steps, at_most=10**8 // reader.n_features) < 100:
            raise invalid("n_steps", "at least 100", n_steps)
        lead = max(max_delay, 100)
        inputs = np.random.default_rng(self.random_state).uniform(-1, 1, (lead + n_steps, len(low)))
        angles = (high + low + inputs * (high - low)) / 2
        with self.meter_.executor.call_scope(reader.plan(lead, n_steps)):
            features, _ = reader.read(reader.skip(reader.at_rest(), angles[:lead]), angles[lead:])
        return find_capacity(features, inputs, products)

    @property
    def _reader(self) -> SeriesReader:
        """It is kept for as long as the meter and the window that it was made for."""
        meter = self.meter_
        with self._runtime.lock:
            if self._reading is None or self._reading[:2] != (meter, self.window):
                self._reading = meter, self.window, self._new_reader(meter)
            return self._reading[2]

    def _meter_on(self, executor: Executor, query: Query) -> Meter:
        # On an NMR machine, `_molecule_reader` has better reasons to give than the width.
        if nmr_device(executor.backend):
            return Meter(executor, query)
        return super()._meter_on(executor, query)

    def _new_executor(self) -> Executor:
        executor = super()._new_executor()
        if executor.is_auto:
            executor.default_shots = _AUTO_SHOTS
        return executor

    def _trained(self, meter: Meter) -> Meter:
        # A readout that is solved again for the noise cannot judge the shots beforehand.
        meter.training = self._training(meter)
        return meter

    def _check_series(self, X: Series) -> list[FloatArray]:
        self.check_fitted()
        return check_series(self, X, reset=False)

    def _stream(
        self, reader: SeriesReader, rows: FloatArray, skip: int = 0
    ) -> Iterator[FloatArray]:
        """The features of a series from step `skip` on, a block at a time."""
        state = reader.skip(reader.at_rest(), self._to_angles(rows[:skip]))
        for block in _blocks(reader, len(rows), skip):
            features, state = reader.read(state, self._to_angles(rows[block]))
            yield features

    def _plan(self, reader: SeriesReader, runs: Iterable[Run]) -> Plan:
        blocks = (block for rows, skip in runs for block in _blocks(reader, len(rows), skip))
        return sum((reader.plan(one.start, one.stop - one.start) for one in blocks), Plan())

    def _runs(self, X: Series, after: Series | None) -> list[Run]:
        series = self._check_series(X)
        if after is None:
            return [(rows, 0) for rows in series]
        pasts = self._check_series(pasts_of(X, after))
        if len(pasts) != len(series):
            raise ValueError(
                f"`after` must have {len(series)} series, as `X` has, but has {len(pasts)}"
            )
        return [(np.vstack(pair), len(pair[0])) for pair in zip(pasts, series, strict=True)]

    def _map_features(
        self, X: Series, after: Series | None, function: Callable[[FloatArray], FloatArray]
    ) -> list[FloatArray]:
        """`function` of the features of each series of `X`, which are never all held at once."""
        runs, reader, results = self._runs(X, after), self._reader, []
        shape = function(np.empty((0, reader.n_features))).shape[1:]
        with self.meter_.executor.call_scope(self._plan(reader, runs)):
            for rows, skip in runs:
                results.append(rest := np.empty((len(rows) - skip, *shape)))
                for block in self._stream(reader, rows, skip):
                    rest[: len(block)], rest = function(block), rest[len(block) :]
        return results

    def _for_measuring(self, X: Series) -> Self:
        twin = clone(self)
        with twin._fitting(check_series(twin, X, reset=True)):
            # It then has no `Training`, like bare features, and reads values as measured.
            vars(twin).pop("adapt", None)
        return twin

    def _record(self, X: Series, mode: Mode, after: Series | None = None) -> "Measurements":
        runs, reader = self._runs(X, after), self._reader
        if not isinstance(reader, ReplayedSeries):
            raise ValueError(
                "Here the series carries its state from step to step, and runs no circuits: name "
                "a gate-based `backend`, such as 'aer'"
            )

        def ask() -> None:
            for rows, skip in runs:
                angles = self._to_angles(rows)
                for block in _blocks(reader, len(rows), skip):
                    state = reader.skip(reader.at_rest(), angles[: block.start])
                    for meter, windows in reader.windows(state, angles[block]):
                        meter.submit(windows)

        return self.meter_.executor.record(ask, self._plan(reader, runs), mode)

    def _plan_fit(self, X: Series) -> tuple[SeriesReader, list[FloatArray]]:
        """A reader like the one that a fit would use, and the checked series."""
        twin = clone(self).set_params(random_state=0)
        series = check_series(twin, X, reset=True)
        return twin._new_reader(twin._build(series)), series

    @contextmanager
    def _fitting(self, series: list[FloatArray]) -> Iterator[tuple[Executor, SeriesReader]]:
        """Build the circuit, and count as fitted after the block."""
        meter = self._build(series)
        reader = self._new_reader(meter)
        # Planning refuses a circuit that the backend cannot run, even if none is to run yet.
        reader.plan(MAX_WINDOW, 1)
        yield meter.executor, reader
        self.mark_fitted(meter.query, meter)
        # A reader that replays is made anew, since the meter has gained a training.
        self._reading = (
            None if isinstance(reader, ReplayedSeries) else (self.meter_, self.window, reader)
        )

    def _build(self, series: list[FloatArray]) -> Meter:
        check_count("settle", self.settle, at_most=100_000)
        executor, rows = self._new_executor(), np.concatenate(series)
        device = nmr_device(executor.backend)
        self.is_molecule_ = device is not None
        if device is not None:
            self.molecule_ = _constants(device)
            layout = step.fit_molecule_layout(rows, self.scale, self.n_qubits, device)
            query = step.molecule_step(self, layout, device)
        else:
            layout, seed = (
                step.fit_layout(self, rows, self.scale, self.n_qubits, executor.backend),
                self.random_state,
            )
            if seed is None and step.is_random(self):
                # An interrupted script can resume only if it asks for the same circuits again.
                about = [self.n_qubits, step.gate_settings(self)]
                seed = executor.resumable_seed(rows, about=about)
            query = step.gate_step(self, layout, seed)
        self.scaling_ = layout.scaling
        angles = self._to_angles(rows)
        self.angle_range_ = coarsened(np.array([angles.min(axis=0), angles.max(axis=0)]))
        return self._meter_on(executor, query)

    def _new_reader(self, meter: Meter) -> SeriesReader:
        executor, query = meter.executor, meter.query
        if self.is_molecule_ or nmr_device(executor.backend):
            return self._molecule_reader(meter)
        if executor.is_exact:
            return CarriedSeries(query, self.settle)
        if executor.shots and self.backend is self.window is None and not _job_options(executor):
            return SampledSeries(meter, self.settle, executor.shots, self.random_state)
        if "reset" not in (executor.target or ["reset"]):
            raise ValueError(
                "A time series resets its input qubits at each step, but this backend has no reset"
            )
        return ReplayedSeries(meter, self.settle, self._window(query))

    def _molecule_reader(self, meter: Meter) -> SeriesReader:
        from qxor_nmr.backend import NMRBackend
        from qxor_qiskit.models.measuring.molecule import MoleculeSeries

        backend, device = meter.executor.backend, nmr_device(meter.executor.backend)
        if not self.is_molecule_:
            raise ValueError(
                "An NMR machine cannot reset a spin, so there the molecule itself is the reservoir:"
                " call `fit` again with this backend"
            )
        if device is None or device.n_spins != meter.query.circuit.num_qubits:
            raise ValueError(
                "This model's reservoir is the molecule that it was fitted on: name that NMR model"
                " as `backend`, or call `fit` again"
            )
        if getattr(self, "adapt", False) and self.molecule_ not in (None, _constants(device)):
            raise ValueError(
                "This model's reservoir is the molecule that it was fitted on, and this one has"
                " other constants: call `fit` again, or set `adapt=False` to run it regardless"
            )
        if type(backend) is not NMRBackend:
            raise ValueError("A time series runs on the NMR model, but not on an NMR instrument")
        if self.window is not None:
            raise ValueError("`window` has no effect on the NMR model, where nothing is replayed")
        options = meter.executor.options
        options.refuse(_job_options(meter.executor), "a series on the NMR model runs no jobs")
        if self.shots not in (None, "auto"):
            warnings.warn(
                f"An FID has no shots, so `shots={self.shots}` has no effect: its noise is the"
                " device's `receiver_noise`",
                stacklevel=2,
            )
        return MoleculeSeries(meter, self.settle, backend, self.random_state)

    def _window(self, query: Query) -> int:
        if self.window is None:
            return choose_window(query, self.settle, self.angle_range_)
        return check_positive_int("window", self.window, at_most=MAX_WINDOW)


def check_count(name: str, value: object, at_most: int = 10**12) -> int:
    """`value`, if it is zero or a positive integer."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise invalid(name, "zero or a positive integer", value)
    return check_positive_int(name, value, at_most=at_most) if value else 0


def _constants(device: "NMRDevice") -> str:
    return fingerprint(device.model_dump_json(exclude=_REMARKS, exclude_defaults=True))


def _blocks(reader: SeriesReader, n_steps: int, skip: int) -> Iterator[slice]:
    size = max(256, _VALUES_PER_BLOCK // max(256, reader.n_features))
    return (slice(start, min(n_steps, start + size)) for start in range(skip, n_steps, size))


def _job_options(executor: Executor) -> list[str]:
    """The options that are set, and that ask for real jobs."""
    return [name for name in executor.options.asked() if name not in ("progress", "resubmit")]
