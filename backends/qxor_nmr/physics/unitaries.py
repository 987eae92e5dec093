"""The coherent part of the dynamics: its rotating frame, Hamiltonians and propagators.

Each spin has a carrier of its own, but the coupling between spins on one RF channel is constant
only in a frame that they share: that of the channel's first spin.
"""

from dataclasses import replace

import numpy as np

from qxor_nmr.physics.spins import SpinSystem
from qxor_nmr.pulse.schedule import Segments

# A step of a two-tone pulse turns by this much, which leaves about 1e-8 for each radian of drive.
_STEP_RADIANS = 0.08
_MAX_PIECES = 2_000_000
# Blanes and Moan's fourth-order method: two constant halves mix the drive at a step's Gauss nodes.
_NODES = 1 + np.array([-1, 1]) / np.sqrt(3)  # in halves
_MIX = 0.5 + np.array([1, -1]) / np.sqrt(3)


def hamiltonians(
    system: SpinSystem, detuning_hz: np.ndarray, nutation_hz: np.ndarray
) -> np.ndarray:
    """The real (..., d, d) Hamiltonians under RF along x, from two (spins, ...) arrays."""
    states = np.arange(len(system.z))
    hamiltonian = np.zeros((*nutation_hz.shape[1:], len(states), len(states)))
    hamiltonian[..., states, states] = (
        np.pi * np.moveaxis(detuning_hz, 0, -1) @ system.z.T + system.coupling_energy
    )
    for spin, nutation in enumerate(nutation_hz):
        hamiltonian[..., states, states ^ (1 << spin)] = np.pi * nutation[..., None]
    for a, b in system.exchanges:
        unlike = states[system.z[:, a] != system.z[:, b]]
        hamiltonian[..., unlike, unlike ^ (1 << a | 1 << b)] = np.pi * system.j_hz[a, b]
    return hamiltonian


def propagators(system: SpinSystem, segments: Segments) -> np.ndarray:
    """Each row's unitary, (rows, d, d), without relaxation, spread or drift."""
    segments, _ = in_channel_frames(system, segments)
    width, each = segments.width_s, (slice(None), None, None)
    detuning = system.detuning_hz[each] - segments.offset_hz
    hamiltonian = hamiltonians(system, detuning, system.nutation_hz[each] * segments.amplitude)
    energies, vectors = np.linalg.eigh(hamiltonian)
    phase = segments.phase_rad + system.phase_offset_rad[:, None, None]
    into = np.moveaxis(system.z_phases(-phase), 0, -1)
    out_of = np.moveaxis(system.z_phases(phase + 2 * np.pi * segments.offset_hz * width), 0, -1)
    turned = vectors * np.exp(-1j * energies * width[..., None])[..., None, :]
    steps = out_of[..., None] * (turned @ vectors.swapaxes(-1, -2)) * into[..., None, :]
    total = np.eye(len(system.z), dtype=complex)
    for step in steps:
        total = step @ total
    return system.z_phases(segments.frames_rad).T[..., None] * total


def in_channel_frames(
    system: SpinSystem, segments: Segments, start_s: float = 0.0
) -> tuple[Segments, np.ndarray]:
    """The same pulses with one tone on each channel, and the pieces that each segment became.

    `start_s` is the time since the carriers were in phase. The frames at the end lead back to
    each spin's own carrier.
    """
    pieces = np.ones(len(segments.width_s), dtype=int)
    if not system.shared_channels:
        return segments, pieces
    shift, width = system.shift_hz[:, None, None], segments.width_s
    starts = start_s + np.cumsum(width, axis=0) - width
    segments = replace(
        segments,
        phase_rad=segments.phase_rad + 2 * np.pi * shift * starts + system.tone_phase_rad,
        offset_hz=segments.offset_hz + shift,
        frames_rad=segments.frames_rad - 2 * np.pi * shift[:, 0] * (start_s + width.sum(axis=0)),
    )
    for spins in system.shared_channels:
        beats = np.abs(_beats(segments, spins)[1]).max(axis=0)
        fastest = beats + np.ptp(system.detuning_hz[spins])
        fastest += system.nutation_hz[spins].max() * segments.amplitude[spins].sum(axis=0)
        steps = np.ceil((2 * np.pi * fastest * width * (beats > 1e-6)).max(axis=1) / _STEP_RADIANS)
        pieces = np.maximum(pieces, 2 * steps.astype(int))
    if pieces.sum() * width.shape[1] > max(_MAX_PIECES, width.size):
        raise ValueError(
            f"pulses that overlap on one channel need {pieces.sum():,} steps for each of "
            f"{width.shape[1]:,} rows, but the limit is {_MAX_PIECES:,} in all: play them in turn"
        )
    segments = segments.split(pieces)
    half = (np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces))[:, None] % 2
    for spins in system.shared_channels:
        centre, beats = _beats(segments, spins)
        envelope = sum(
            _MIX[node ^ half]
            * np.exp(2j * np.pi * beats * segments.width_s * (_NODES[node] - half))
            for node in (0, 1)
        )
        tones = segments.amplitude[spins] * np.exp(1j * segments.phase_rad[spins]) * envelope
        drive = tones.sum(axis=0)
        segments.amplitude[spins], segments.phase_rad[spins] = np.abs(drive), np.angle(drive)
        segments.offset_hz[spins] = centre
    return segments, pieces


def _beats(segments: Segments, spins: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The mean frequency of the tones that sound on a channel, and how far each lies from it."""
    sounding, offset = segments.amplitude[spins] > 0, segments.offset_hz[spins]
    centre = (sounding * offset).sum(axis=0) / np.maximum(sounding.sum(axis=0), 1)
    return centre, sounding * (offset - centre)
