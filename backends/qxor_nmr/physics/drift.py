"""The magnet's field through time: a linear drift plus an Ornstein-Uhlenbeck process."""

import threading
from dataclasses import dataclass
from typing import Self

import numpy as np

from qxor_common.checks import invalid
from qxor_nmr.device import NMRDevice
from qxor_nmr.pulse.schedule import Segments

_PIECES_PER_CORRELATION_TIME = 8
_MAX_PIECES = 256


@dataclass(frozen=True)
class Field:
    """The field's offset in each (segment, row), in Hz on spin 0."""

    mean_hz: np.ndarray
    rise_hz: np.ndarray

    def rows(self, which: slice | np.ndarray) -> "Field":
        return Field(self.mean_hz[:, which], self.rise_hz[:, which])

    def part(self, which: slice) -> "Field":
        """The field during these segments."""
        return Field(self.mean_hz[which], self.rise_hz[which])

    def split(self, pieces: np.ndarray) -> "Field":
        """The field during the pieces of `Segments.split`."""
        if pieces.sum() == len(pieces):
            return self
        parent = np.repeat(np.arange(len(pieces)), pieces)
        place = np.arange(len(parent)) - (np.cumsum(pieces) - (pieces + 1) / 2)[parent]
        rise = (self.rise_hz / pieces[:, None])[parent]
        return Field(self.mean_hz[parent] + rise * place[:, None], rise)


class Magnet:
    """The state that one acquisition hands to the next: the time, and the random offset."""

    _lock = threading.Lock()

    def __init__(self, device: NMRDevice, seed: int | None = None) -> None:
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise invalid("seed", "a non-negative integer or None", seed)
        self._device = device
        self._seed = seed
        self._recovery_s = device.recovery_s
        self.reset()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        # Qiskit Experiments runs a copy of the backend, whose time must pass for the original too.
        return self

    def continued(self, device: NMRDevice, seed: int | None) -> Self:
        """A copy that goes on from this moment, with no recovery between its acquisitions."""
        later = type(self)(device, self._seed if seed is None else seed)
        later.elapsed_s, later._acquisitions = self.elapsed_s, self._acquisitions
        later._random_hz, later._recovery_s = self._random_hz, 0.0
        return later

    def reset(self) -> None:
        self.elapsed_s = 0.0
        self._acquisitions = 0
        self._random_hz: float | None = None

    def play(self, segments: Segments, seed: int | None = None) -> tuple[Segments, Field]:
        """The segments cut as finely as the drift needs, and the field during them."""
        segments = self.resolve(segments)
        return segments, self.acquire(segments.width_s, seed)

    def resolve(self, segments: Segments) -> Segments:
        """Cut long pulses into pieces over which the random drift is close to a straight line."""
        device = self._device
        if not device.random_drift_hz or device.random_drift_time_s is None:
            return segments
        driven = (segments.width_s * segments.amplitude.any(axis=0)).max(axis=1)
        pieces = np.ceil(driven * _PIECES_PER_CORRELATION_TIME / device.random_drift_time_s)
        return segments.split(np.clip(pieces, 1, _MAX_PIECES).astype(int))

    def acquire(self, width_s: np.ndarray, seed: int | None = None) -> Field:
        """The field during (segments, rows) widths, each row an acquisition followed by recovery.

        `seed` is used only if the magnet has no seed of its own.
        """
        n_rows = width_s.shape[1]
        widths = np.vstack([width_s, np.full(n_rows, self._recovery_s)])
        ends = np.cumsum(widths, axis=0)
        rate = self._device.drift_hz_per_s
        with self._lock:
            starts = self.elapsed_s + np.cumsum(ends[-1]) - ends[-1]
            mean, rise = rate * (starts + ends - widths / 2), rate * widths
            if self._device.random_drift_hz:
                random = self._wander(widths, ends, self.generator(seed))
                mean, rise = mean + random.mean_hz, rise + random.rise_hz
            self.elapsed_s += float(ends[-1].sum())
            self._acquisitions += n_rows
        return Field(mean[:-1], rise[:-1])

    def generator(self, seed: int | None = None, stream: int = 0) -> np.random.Generator:
        """Random numbers that are new after every acquisition, yet repeat from a reset."""
        seed = seed if self._seed is None else self._seed
        return np.random.default_rng(None if seed is None else [seed, self._acquisitions, stream])

    def _wander(self, widths: np.ndarray, ends: np.ndarray, rng: np.random.Generator) -> Field:
        """Draw each segment's end value and mean from their exact joint distribution."""
        sigma, tau = self._device.random_drift_hz, self._device.random_drift_time_s
        assert tau is not None
        x = widths / tau
        kicks = sigma * np.sqrt(-np.expm1(-2 * x)) * rng.standard_normal(x.shape)
        values = np.zeros((len(x) + 1, x.shape[1]))
        for index, memory in enumerate(np.exp(-x)):
            values[index + 1] = memory * values[index] + kicks[index]
        # So far every row began at 0. Add what each inherits from the row before it.
        memories = np.exp(-np.vstack([np.zeros_like(ends[0]), ends]) / tau)
        carried = sigma * rng.standard_normal() if self._random_hz is None else self._random_hz
        inherited = []
        for memory, own in zip(memories[-1].tolist(), values[-1].tolist(), strict=True):
            inherited.append(carried)
            carried = memory * carried + own
        self._random_hz = carried
        values += memories * inherited
        x = np.maximum(x, 1e-300)
        weight = np.tanh(x / 2) / x
        variance = np.where(x < 1e-3, x / 6, 2 * (1 - 2 * weight) / x)
        scatter = sigma * np.sqrt(variance) * rng.standard_normal(x.shape)
        return Field(weight * (values[:-1] + values[1:]) + scatter, np.diff(values, axis=0))
