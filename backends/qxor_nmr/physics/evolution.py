"""States and propagators of a spin system through segments of pulses."""

from dataclasses import replace

import numpy as np

from ..schedule import Segments
from .drift import Field
from .ensemble import Members, choose_members
from .spins import SpinSystem

_BLOCK_ELEMENTS = 1 << 16  # complex numbers in flight: about the size of a core's cache
_MAX_PULSE_RADIANS = 1e6


def average_states(
    system: SpinSystem, segments: Segments, field: Field, initial: np.ndarray | None = None
) -> np.ndarray:
    """The ensemble's final density matrix for each row, as (rows, d, d)."""
    members = choose_members(system, segments)
    n_rows, d = segments.width_s.shape[1], 2**system.n_spins
    lanes = _BLOCK_ELEMENTS // d**2
    rows_at_once = max(1, lanes // len(members.weights))
    average = np.zeros((n_rows, d, d), dtype=complex)
    for first_row in range(0, n_rows, rows_at_once):
        rows = slice(first_row, first_row + rows_at_once)
        for first in range(0, len(members.weights), lanes):
            block = members.select(slice(first, first + lanes))
            states = member_states(system, segments.rows(rows), field.rows(rows), block, initial)
            average[rows] += np.einsum("abrm,m->rab", states, block.weights)
    return average


def states_along(
    system: SpinSystem,
    segments: Segments,
    field: Field,
    times_s: np.ndarray,
    initial: np.ndarray | None = None,
) -> np.ndarray:
    """The ensemble's density matrix at times within one row, in the frame of the carrier."""
    starts = np.cumsum(segments.width_s, axis=0) - segments.width_s
    done = np.clip((times_s - starts) / segments.width_s, 0, 1)
    # Each time is a row of its own: the sequence cut short there.
    rows = segments.rows(np.zeros(len(times_s), dtype=int))
    cut = replace(rows, width_s=rows.width_s * done, frames_rad=0 * rows.frames_rad)
    so_far = Field(field.mean_hz - field.rise_hz * (1 - done) / 2, field.rise_hz * done)
    return average_states(system, cut, so_far, initial)


def transverse_signal(
    system: SpinSystem, segments: Segments, field: Field, spin: int, times_s: np.ndarray
) -> np.ndarray:
    """The ensemble's <X> + i <Y> of `spin` at times after one row, without further drift."""
    members = choose_members(system, segments, extra_time_s=times_s[-1])
    lanes = _BLOCK_ELEMENTS // 4**system.n_spins
    signal = np.zeros(len(times_s), dtype=complex)
    for first in range(0, len(members.weights), lanes):
        block = members.select(slice(first, first + lanes))
        states = member_states(system, segments, field, block)[:, :, 0] * block.weights
        detuning = system.detuning_hz[spin] + block.detuning_hz[spin]
        for start in range(0, len(times_s), lanes // 16):
            points = slice(start, start + lanes // 16)
            # The receiver sees only elements that turn with this spin, so one phase does for all.
            turned = states @ np.exp(2j * np.pi * np.outer(detuning, times_s[points]))
            relaxed = system.relax(turned[..., None], times_s[points])
            signal[points] += system.transverse(relaxed[..., 0], spin)
    return signal


def member_states(
    system: SpinSystem,
    segments: Segments,
    field: Field,
    members: Members,
    initial: np.ndarray | None = None,
) -> np.ndarray:
    """The final density matrix of every member in every row, as (d, d, rows, members)."""
    start = system.initial_state if initial is None else initial
    shape = (segments.width_s.shape[1], len(members.weights))
    states = np.empty((*start.shape, *shape), dtype=complex)
    states[:] = start[..., None, None]
    # z rotations commute with all but the RF, so they are saved up until the next pulse.
    owed = np.zeros((system.n_spins, shape[0], 1))
    for index, width in enumerate(segments.width_s):
        amplitude = segments.amplitude[:, index]
        driven = np.where(amplitude.any(axis=0), width, 0)
        free = width - driven
        drift = np.outer(system.field_ratio, field.mean_hz[index])
        detuning = (system.detuning_hz[:, None] + drift)[..., None] + members.detuning_hz[:, None]
        if free.any():
            states = system.relax(states, free)
            owed = owed + 2 * np.pi * detuning * free[:, None]
        if driven.any():
            # In the frame that turns with the RF, the pulse is constant and along x.
            phase = (segments.phase_rad[:, index] + system.phase_offset_rad[:, None])[..., None]
            offset = segments.offset_hz[:, index, :, None]
            system.turn(states, owed - phase)
            nutation = (system.nutation_hz[:, None] * amplitude)[..., None] * members.gain[:, None]
            _drive(system, states, driven, detuning - offset, field.rise_hz[index], nutation)
            owed = phase + 2 * np.pi * offset * driven[:, None]
    system.turn(states, owed + segments.frames_rad[..., None])
    return states


def _drive(
    system: SpinSystem,
    states: np.ndarray,
    width_s: np.ndarray,
    detuning_hz: np.ndarray,
    rise_hz: np.ndarray,
    nutation_hz: np.ndarray,
) -> None:
    from .kernel import drive  # Numba is slow to import, and compiling pulses does not need it

    d, n_members = len(states), states.shape[-1]
    duration = np.repeat(width_s, n_members)
    detuning = np.pi * detuning_hz.reshape(system.n_spins, -1) * duration
    nutation = np.pi * nutation_hz.reshape(system.n_spins, -1) * duration
    rise = np.pi * np.outer(system.field_ratio, np.repeat(rise_hz, n_members) * duration)
    norm = 2 * (np.sqrt(detuning**2 + nutation**2) + np.abs(rise)).sum(axis=0)
    norm += (np.ptp(system.coupling_energy) + 2 * system.decay_rate.max()) * duration
    if norm.max() > _MAX_PULSE_RADIANS:
        raise ValueError(
            f"a pulse must turn the spins by at most {_MAX_PULSE_RADIANS:g} rad, but one of "
            f"{width_s.max():g} s turns them by {norm.max():.3g}: check that times are in seconds"
        )
    drive(
        states.reshape(d, d, -1),
        system.z @ (detuning - rise / 2) + np.outer(system.coupling_energy, duration),
        system.z @ rise,
        np.ascontiguousarray(nutation),
        duration,
        norm,
        system.decay_rate,
        np.column_stack([system.down_rate, system.up_rate]),
    )


def propagators(
    system: SpinSystem, segments: Segments, detuning_hz: np.ndarray | float = 0.0
) -> np.ndarray:
    """Each row's unitary, (rows, d, d), without relaxation, spread or drift.

    `detuning_hz`, as (spins, rows), is added to the system's own.
    """
    width = segments.width_s
    detuning = (system.detuning_hz[:, None] + detuning_hz)[:, None] - segments.offset_hz
    states = np.arange(len(system.z))
    hamiltonian = np.zeros((*width.shape, len(states), len(states)))
    hamiltonian[..., states, states] = (
        np.pi * np.moveaxis(detuning, 0, -1) @ system.z.T + system.coupling_energy
    )
    for spin, amplitude in enumerate(segments.amplitude):
        nutation = np.pi * system.nutation_hz[spin] * amplitude
        hamiltonian[..., states, states ^ (1 << spin)] = nutation[..., None]
    energies, vectors = np.linalg.eigh(hamiltonian)
    phase = segments.phase_rad + system.phase_offset_rad[:, None, None]
    into = np.moveaxis(system.z_phases(-phase), 0, -1)
    out_of = np.moveaxis(system.z_phases(phase + 2 * np.pi * segments.offset_hz * width), 0, -1)
    turned = vectors * np.exp(-1j * energies * width[..., None])[..., None, :]
    steps = out_of[..., None] * (turned @ vectors.swapaxes(-1, -2)) * into[..., None, :]
    total = np.eye(len(states), dtype=complex)
    for step in steps:
        total = step @ total
    return system.z_phases(segments.frames_rad).T[..., None] * total
