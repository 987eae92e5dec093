"""The states of a spin system through segments of pulses."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qxor_nmr.physics.drift import Field
from qxor_nmr.physics.elements import Elements, evolve_freely, matrix_elements
from qxor_nmr.physics.ensemble import Members, few_members, members_for, spread_phases, turns_of
from qxor_nmr.physics.spins import SpinSystem
from qxor_nmr.physics.splitting import drive_by_splitting
from qxor_nmr.physics.unitaries import in_channel_frames
from qxor_nmr.pulse.schedule import TIME_ROUNDING, Segments

_BLOCK_ELEMENTS = 1 << 16  # complex numbers in flight: about the size of a core's cache
_MAX_PULSE_RADIANS = 1e6
# From four spins on, empty vector lanes would take most of the time of a few states.
_LANES, _FEW_LANES = (0,) * 64, (0,) * 4
_MAX_SERIES_ELEMENTS = 4**5  # with more, `splitting` is quicker than the Taylor series


def average_states(
    system: SpinSystem,
    segments: Segments,
    field: Field,
    *,
    populations_only: bool = False,
    roughly: bool = False,
) -> np.ndarray:
    """The ensemble's final density matrix for each row, as (rows, d, d).

    With `populations_only`, coherences are left at zero, which can take far fewer molecules.
    `roughly` caps the number of molecules, for the early steps of a fit.
    """
    start = system.initial_state
    segments, pieces = in_channel_frames(system, segments)
    field = field.split(pieces)
    elements = needed_elements(system, segments.amplitude.any(axis=(1, 2)), start)
    # Exchange turns coherence into populations even after the last pulse.
    ends_in_z = populations_only and not system.exchanges
    dephasing = dephasing_time(segments, start, ends_in_z)
    phases = spread_phases(system, dephasing, turns_of(system, segments))
    members = (few_members if roughly else members_for)(system, phases)
    n_rows, size = segments.width_s.shape[1], len(start)
    average = np.zeros((n_rows, size, size), dtype=complex)
    if ends_in_z and size < n_rows and size <= lanes_for(elements):
        first = shared_ending(segments, field)
        # Playing the shared ending once for each basis state can beat once for each row.
        if (len(segments.width_s) - first) * (n_rows - size) > n_rows:
            average[:, range(size), range(size)] = _populations_from_both_ends(
                elements, segments, field, members, first
            )
            return average
    for block in members.blocks(lanes_for(elements)):
        for rows, states in _evolve_rows(elements, segments, field, block):
            average[rows, elements.a, elements.b] += (states @ block.weights).T
    if populations_only:
        average *= np.eye(size)
    return average


def states_along(
    system: SpinSystem, segments: Segments, field: Field, times_s: np.ndarray
) -> np.ndarray:
    """The ensemble's density matrix at times within one row, in the frame of the carrier."""
    starts = np.cumsum(segments.width_s, axis=0) - segments.width_s
    done = np.clip((times_s - starts) / segments.width_s, 0, 1)
    # Each time is a row of its own: the sequence cut short there.
    rows = segments.rows(np.zeros(len(times_s), dtype=int))
    cut = replace(rows, width_s=rows.width_s * done, frames_rad=0 * rows.frames_rad)
    so_far = Field(field.mean_hz - field.rise_hz * (1 - done) / 2, field.rise_hz * done)
    return average_states(system, cut, so_far)


def lanes_for(elements: Elements) -> int:
    """How many states fit in a core's cache at once."""
    return max(1, _BLOCK_ELEMENTS // len(elements.a))


def needed_elements(
    system: SpinSystem, pulsed: np.ndarray | np.bool_, start: np.ndarray
) -> Elements:
    coherent = pulsed | system.exchanging | _is_coherent(start)
    return matrix_elements(system, tuple(np.flatnonzero(coherent).tolist()))


def dephasing_time(segments: Segments, start: np.ndarray, populations_only: bool) -> np.ndarray:
    """For each spin, the longest time in any row during which its precession matters."""
    pulsed = segments.amplitude > 0
    matters = np.logical_or.accumulate(pulsed, axis=1) | _is_coherent(start)
    if populations_only:
        matters &= np.logical_or.accumulate(pulsed[:, ::-1], axis=1)[:, ::-1]
    return (matters * segments.width_s).sum(axis=1).max(axis=1)


def evolve(
    elements: Elements, segments: Segments, field: Field, members: Members, start: np.ndarray
) -> np.ndarray:
    """The final (elements, rows, members) states, from a `start` that broadcasts to them."""
    system, shape = elements.system, (segments.width_s.shape[1], len(members.weights))
    states = np.empty((len(elements.a), *shape), dtype=complex)
    states[:] = start
    drive = _drive_by_series if len(states) <= _MAX_SERIES_ELEMENTS else drive_by_splitting
    # z rotations commute with all but the RF, so they are saved up until the next pulse.
    owed = np.zeros((system.n_spins, shape[0], 1))
    for index, width in enumerate(segments.width_s):
        amplitude = segments.amplitude[:, index]
        driven = np.where(amplitude.any(axis=0), width, 0)
        free = width - driven
        drift = np.outer(system.field_ratio, field.mean_hz[index])
        detuning = (system.detuning_hz[:, None] + drift)[..., None] + members.detuning_hz[:, None]
        if free.any():
            common = system.commuting(detuning)
            evolve_freely(elements, states, free, detuning - common)
            owed = owed + 2 * np.pi * common * free[:, None]
        if driven.any():
            # In the frame that turns with the RF, the pulse is constant and along x.
            phase = (segments.phase_rad[:, index] + system.phase_offset_rad[:, None])[..., None]
            offset = segments.offset_hz[:, index, :, None]
            elements.turn(states, owed - phase)
            nutation = (system.nutation_hz[:, None] * amplitude)[..., None] * members.gain[:, None]
            rise = field.rise_hz[index]
            drive(elements, states, driven, detuning - offset, rise, nutation)
            owed = phase + 2 * np.pi * offset * driven[:, None]
    elements.turn(states, owed + segments.frames_rad[..., None])
    return states


def shared_ending(segments: Segments, field: Field) -> int:
    """The first segment of the ending in which all rows have the same pulses in the same field."""
    width = segments.width_s
    noise = TIME_ROUNDING * np.cumsum(width, axis=0).max(axis=1)
    settings = np.concatenate(
        [segments.amplitude, segments.phase_rad, segments.offset_hz, [field.mean_hz, field.rise_hz]]
    )
    alike = (np.ptp(settings, axis=2) == 0).all(axis=0) & (np.ptp(width, axis=1) <= noise)
    differing = np.flatnonzero(~alike & (width.max(axis=1) > noise))
    return int(differing.max(initial=-1)) + 1


def played_backwards(
    system: SpinSystem, segments: Segments, field: Field, first: int, n_rows: int
) -> tuple[Segments, Field]:
    """`n_rows` copies of the shared ending, as the pulses whose evolution is its transpose.

    A pulse along x has a symmetric generator, so only the order and the turns about z change.
    """
    copies, backwards = np.zeros(n_rows, dtype=int), slice(None, first - 1 if first else None, -1)
    ending, during = segments.rows(copies).part(backwards), field.rows(copies).part(backwards)
    last_phase = ending.phase_rad + 2 * np.pi * ending.offset_hz * ending.width_s
    phase = -last_phase - 2 * system.phase_offset_rad[:, None, None]
    return replace(ending, phase_rad=phase), Field(during.mean_hz, -during.rise_hz)


def _populations_from_both_ends(
    elements: Elements, segments: Segments, field: Field, members: Members, first: int
) -> np.ndarray:
    """The populations of rows that agree from segment `first` on, as (rows, d).

    Each row's state evolves forwards to that segment. The projectors on the basis states evolve
    backwards to it from the end (the Heisenberg picture), once for all rows.
    """
    size = len(elements.system.z)
    ending = played_backwards(elements.system, segments, field, first, size)
    opening = segments.part(slice(first)), field.part(slice(first))
    projectors = (elements.a == elements.b)[:, None] & (elements.a[:, None] == np.arange(size))
    populations = np.zeros((segments.width_s.shape[1], size))
    for block in members.blocks(lanes_for(elements) // size):
        readers = evolve(elements.transposed(), *ending, block, projectors[..., None])
        readers *= block.weights
        for rows, states in _evolve_rows(elements, *opening, block):
            populations[rows] += np.tensordot(states, readers, ([0, 2], [0, 2])).real
    return populations


def _is_coherent(state: np.ndarray) -> bool:
    return bool(np.triu(state, 1).any())


def _evolve_rows(
    elements: Elements, segments: Segments, field: Field, members: Members
) -> Iterator[tuple[slice, np.ndarray]]:
    """`evolve` from the initial state, for as many rows at a time as fit the cache."""
    step = max(1, lanes_for(elements) // len(members.weights))
    listed = elements.system.initial_state[elements.a, elements.b, None, None]
    for first in range(0, segments.width_s.shape[1], step):
        rows = slice(first, first + step)
        played = segments.rows(rows), field.rows(rows)
        yield rows, evolve(elements, *played, members, listed)


def _drive_by_series(
    elements: Elements,
    states: np.ndarray,
    width_s: np.ndarray,
    detuning_hz: np.ndarray,
    rise_hz: np.ndarray,
    nutation_hz: np.ndarray,
) -> None:
    from qxor_nmr.physics.kernel import drive

    system, n_members = elements.system, states.shape[-1]
    duration = np.repeat(width_s, n_members)
    detuning = np.pi * detuning_hz.reshape(system.n_spins, -1) * duration
    nutation = np.pi * nutation_hz.reshape(system.n_spins, -1) * duration
    rise = np.pi * np.outer(system.field_ratio, np.repeat(rise_hz, n_members) * duration)
    norm = 2 * (np.sqrt(detuning**2 + nutation**2) + np.abs(rise)).sum(axis=0)
    norm += (np.ptp(system.coupling_energy) + 2 * elements.decay_rate.max()) * duration
    norm += elements.swap_bound * duration
    if norm.max() > _MAX_PULSE_RADIANS:
        raise ValueError(
            f"a pulse must turn the spins by at most {_MAX_PULSE_RADIANS:g} rad, but one of "
            f"{width_s.max():g} s turns them by {norm.max():.3g}: check that times are in seconds"
        )
    levels = system.z @ np.array([detuning - rise / 2, rise])
    levels[0] += np.outer(system.coupling_energy, duration)
    drive(
        states.reshape(len(states), -1),
        levels,
        np.ascontiguousarray([*nutation, duration]),
        norm,
        elements.places,
        elements.links,
        elements.decay_rate,
        np.ascontiguousarray(elements.hop_rate),
        elements.swaps,
        elements.swap_rate,
        _FEW_LANES if len(states) >= 4**4 and len(norm) <= 4 * len(_FEW_LANES) else _LANES,
    )
