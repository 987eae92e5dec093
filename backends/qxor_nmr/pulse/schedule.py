"""Pulses placed in time, for many rows at once."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from qxor_nmr.device import NMRDevice
from qxor_nmr.pulse.sequence import Pulse, PulseSequence, check_playable

MAX_DURATION_S = 1000.0
# Times that differ by no more than this fraction are one time, reached by different sums.
TIME_ROUNDING = 2e-15


@dataclass(frozen=True)
class Segments:
    """Stretches of time in which no channel changes. Rows are the last axis of every array."""

    width_s: np.ndarray  # (segments, rows)
    amplitude: np.ndarray  # (spins, segments, rows)
    phase_rad: np.ndarray  # as amplitude; at the segment's start
    offset_hz: np.ndarray  # as amplitude
    frames_rad: np.ndarray  # (spins, rows)

    def rows(self, which: slice | np.ndarray) -> "Segments":
        return Segments(*(getattr(self, field.name)[..., which] for field in fields(self)))

    def part(self, which: slice) -> "Segments":
        """These segments, without the final z rotations."""
        amplitude, phase, offset = self.amplitude, self.phase_rad, self.offset_hz
        settings = amplitude[:, which], phase[:, which], offset[:, which]
        return Segments(self.width_s[which], *settings, 0 * self.frames_rad)

    def split(self, pieces: np.ndarray) -> "Segments":
        """The same pulses, with each segment cut into its number of equal `pieces`."""
        parent = np.repeat(np.arange(len(pieces)), pieces)
        place = np.arange(len(parent)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        width = (self.width_s / pieces[:, None])[parent]
        offset = self.offset_hz[:, parent]
        phase = self.phase_rad[:, parent] + 2 * np.pi * offset * width * place[:, None]
        return Segments(width, self.amplitude[:, parent], phase, offset, self.frames_rad)


class Schedule:
    """A growing sequence in which each spin has its own clock and frame.

    Every number is a scalar or has one value per row.
    """

    def __init__(self, n_spins: int, n_rows: int = 1) -> None:
        self._clocks = np.zeros((n_spins, n_rows))
        self._frames = np.zeros((n_spins, n_rows))
        # Each pulse is (start, end, amplitude, phase, offset) by rows.
        self._pulses: list[list[np.ndarray]] = [[] for _ in range(n_spins)]

    def play(
        self,
        spin: int,
        width_s: ArrayLike,
        amplitude: ArrayLike = 1.0,
        phase_rad: ArrayLike = 0.0,
        offset_hz: ArrayLike = 0.0,
    ) -> None:
        pulse = np.empty((5, self._clocks.shape[1]))
        pulse[0] = self._clocks[spin]
        self.wait(spin, width_s)
        pulse[1], pulse[2] = self._clocks[spin], amplitude
        pulse[3], pulse[4] = phase_rad - self._frames[spin], offset_hz
        self._pulses[spin].append(pulse)

    def wait(self, spin: int, duration_s: ArrayLike) -> None:
        self._clocks[spin] += duration_s

    def turn(self, spin: int, angle_rad: ArrayLike) -> None:
        """A z rotation that takes no time: it shifts the phase of all that follows."""
        self._frames[spin] += angle_rad

    def align(self, spins: Iterable[int]) -> None:
        chosen = list(spins)
        self._clocks[chosen] = self._clocks[chosen].max(axis=0, initial=0)

    def sequence(self) -> PulseSequence:
        """The first row, as a value."""
        channels = []
        for pulses in self._pulses:
            channel, now = [], 0.0
            for start, end, amplitude, phase, offset in (pulse[:, 0] for pulse in pulses):
                if end > start:
                    channel += [Pulse(start - now, amplitude=0)] if start > now else []
                    channel.append(Pulse(end - start, amplitude, phase % (2 * np.pi), offset))
                    now = end
            if (rest := self._clocks[:, 0].max() - now) > 0:
                channel.append(Pulse(rest, amplitude=0))
            channels.append(channel)
        return PulseSequence(channels, (self._frames[:, 0] % (2 * np.pi)).tolist())

    def segments(self) -> Segments:
        """Cut time wherever a pulse starts or ends, in whichever order each row has them."""
        n_spins, n_rows = self._clocks.shape
        end = self._clocks.max(axis=0)
        if end.max() > MAX_DURATION_S:
            raise ValueError(
                f"a sequence must last at most {MAX_DURATION_S:g} s, but lasts {end.max():g} s"
            )
        # The silent pulse at the end of each table stands for "between pulses".
        tables = [np.array([*pulses, np.zeros((5, n_rows))]) for pulses in self._pulses]
        edges = [table[:-1, :2].reshape(-1, n_rows) for table in tables]
        times = np.concatenate([np.zeros((1, n_rows)), *edges, end[None]])
        owners = np.repeat([-1, *range(n_spins), -1], [1, *map(len, edges), 1])
        order = np.argsort(times, axis=0, kind="stable")
        times = np.take_along_axis(times, order, axis=0)
        widths = np.diff(times, axis=0)
        kept = np.flatnonzero((widths > TIME_ROUNDING * times[1:]).any(axis=1))
        settings = np.empty((3, n_spins, len(kept), n_rows))
        for spin, table in enumerate(tables):
            edges_passed = np.cumsum(owners[order] == spin, axis=0)[kept]
            playing = np.where(edges_passed % 2, edges_passed // 2, -1)
            start, _, amplitude, phase, offset = table.transpose(1, 0, 2)[
                :, playing, np.arange(n_rows)
            ]
            settings[:, spin] = (
                amplitude,
                phase + 2 * np.pi * offset * (times[kept] - start),
                offset,
            )
        return Segments(widths[kept], settings[0], settings[1], settings[2], self._frames.copy())


def segments_of(sequence: PulseSequence, device: NMRDevice) -> Segments:
    """One row of segments that plays `sequence`, which must suit `device`."""
    check_playable(sequence, device)
    schedule = Schedule(device.n_spins)
    for spin, channel in enumerate(sequence.channels):
        for pulse in channel:
            schedule.play(spin, **vars(pulse))
        schedule.turn(spin, sequence.frames_rad[spin])
    return schedule.segments()
