"""Each molecule's own state between sequences, since the mean state cannot refocus in an echo."""

import math
from typing import NamedTuple

import numpy as np

from qxor_nmr.physics.drift import Field
from qxor_nmr.physics.elements import Elements, alike, modes
from qxor_nmr.physics.ensemble import Members, members_for, spread_phases, turns_of
from qxor_nmr.physics.evolution import dephasing_time, evolve, lanes_for, needed_elements
from qxor_nmr.physics.spins import SpinSystem
from qxor_nmr.physics.unitaries import in_channel_frames
from qxor_nmr.pulse.schedule import Segments

_MAX_NUMBERS = 1 << 25
_LINES_AT_ONCE = 2048


class _Stage(NamedTuple):
    system: SpinSystem
    segments: Segments
    field: Field
    start_s: float


class _Molecules(NamedTuple):
    """(elements, 1, members) `states` after `played` stages, good up to these spread `phases`."""

    members: Members
    phases: np.ndarray
    coherent: tuple[int, ...]
    states: np.ndarray
    played: int


class Sample:
    """A sample that began in the state `start`, and has since been through some pulses.

    How many molecules an average needs depends on what is still to come. When there are too few,
    the history is played again on twice as many, so the amortised cost of a step is constant.
    """

    def __init__(self, system: SpinSystem, start: np.ndarray | None = None) -> None:
        self.system = system
        self.elapsed_s = 0.0
        self._start = system.initial_state if start is None else start
        self._stages: tuple[_Stage, ...] = ()
        self._dephasing_s = self._turns = np.zeros(system.n_spins)
        self._molecules: _Molecules | None = None

    def after(self, system: SpinSystem, segments: Segments, field: Field) -> "Sample":
        """A new sample: this one after one more row of segments."""
        segments, pieces = in_channel_frames(system, segments, self.elapsed_s)
        later, duration = Sample(system, self._start), float(segments.width_s.sum())
        later.elapsed_s = self.elapsed_s + duration
        stage = _Stage(system, segments, field.split(pieces), self.elapsed_s)
        later._stages, later._molecules = (*self._stages, stage), self._molecules
        own = dephasing_time(segments, self._start, False)
        later._dephasing_s = self._dephasing_s + np.where(self._dephasing_s > 0, duration, own)
        later._turns = self._turns + turns_of(system, segments)[:, 0]
        return later

    def mean(self) -> np.ndarray:
        """The ensemble's density matrix."""
        elements, molecules = self._resolved(np.zeros(self.system.n_spins))
        matrix = np.zeros(self._start.shape, dtype=complex)
        matrix[elements.a, elements.b] = molecules.states[:, 0] @ molecules.members.weights
        return matrix

    def signal(self, spin: int, times_s: np.ndarray) -> np.ndarray:
        """<X> + i <Y> of the spins on `spin`'s channel, at its carrier, without drift.

        It is a sum over each molecule's lines, so the evenly spaced `times_s` need no stepping.
        """
        system = self.system
        heard = next(channel for channel in system.channels if spin in channel)
        listening = times_s[-1] * np.isin(range(system.n_spins), heard)
        elements, (members, _, _, states, _) = self._resolved(listening)
        detuning = system.detuning_hz[:, None] + members.detuning_hz
        common = system.commuting(detuning)
        signal = np.zeros(len(times_s), dtype=complex)
        for relative, group in alike(detuning - common):
            for block, rates, vectors, inverse in modes(elements, tuple(relative), tuple(heard)):
                order = elements.order[:, block]
                into_frame = np.exp(-2j * np.pi * self.elapsed_s * system.shift_hz @ order)
                start = states[block, 0][:, group] * np.outer(into_frame, members.weights[group])
                receiver = 2 * (np.abs(order).sum(axis=0) == 1)
                amplitudes = (receiver @ vectors)[:, None] * (inverse @ start)
                lines = rates[:, None] - 2j * np.pi * order[:, 0] @ common[:, group]
                signal += _sum_of_decays(amplitudes.ravel(), lines.ravel(), times_s)
        return signal * np.exp(-2j * np.pi * system.shift_hz[spin] * (self.elapsed_s + times_s))

    def _resolved(self, listening_s: np.ndarray) -> tuple[Elements, _Molecules]:
        """The molecules' current states: enough of them to average a decay of this length."""
        system, kept = self.system, self._molecules
        elements = needed_elements(system, self._dephasing_s > 0, self._start)
        phases = spread_phases(system, self._dephasing_s + listening_s, self._turns[:, None])
        if kept is None or (phases > kept.phases).any() or kept.coherent != elements.coherent:
            if kept is not None:
                most = spread_phases(system, np.full(system.n_spins, 1e9), 2 * self._turns[:, None])
                grown = np.where(phases > kept.phases, np.minimum(2 * phases, most), kept.phases)
                phases = np.maximum(phases, grown)
            members = members_for(system, phases, _MAX_NUMBERS // len(elements.a))
            listed = self._start[elements.a, elements.b, None, None]
            states = np.broadcast_to(listed, (len(listed), 1, len(members.weights)))
            kept = _Molecules(members, phases, elements.coherent, states, 0)
        states = kept.states
        for stage in self._stages[kept.played :]:
            states = _played(stage, kept, states)
        self._molecules = kept._replace(states=states, played=len(self._stages))
        return elements, self._molecules


def _sum_of_decays(amplitudes: np.ndarray, rates: np.ndarray, times_s: np.ndarray) -> np.ndarray:
    """The sum of amplitude * exp(rate * t) at evenly spaced times.

    Each time is a coarse one plus a fine one, which makes the sum a product of two matrices.
    """
    stride = math.isqrt(len(times_s))
    coarse, fine = times_s[::stride], times_s[:stride] - times_s[0]
    total = np.zeros((len(coarse), stride), dtype=complex)
    for first in range(0, len(rates), _LINES_AT_ONCE):
        some = slice(first, first + _LINES_AT_ONCE)
        at_coarse = amplitudes[some] * np.exp(np.outer(coarse, rates[some]))
        total += at_coarse @ np.exp(np.outer(rates[some], fine))
    return total.ravel()[: len(times_s)]


def _played(stage: _Stage, molecules: _Molecules, states: np.ndarray) -> np.ndarray:
    system, segments, field, start_s = stage
    coherent = np.isin(range(system.n_spins), molecules.coherent)
    elements, states = needed_elements(system, coherent, np.eye(1)), states.astype(complex)
    elements.turn(states, 2 * np.pi * system.shift_hz[:, None, None] * start_s)
    lanes = lanes_for(elements)
    for index, block in enumerate(molecules.members.blocks(lanes)):
        part = states[..., index * lanes : (index + 1) * lanes]
        part[:] = evolve(elements, segments, field, block, part)
    return states
