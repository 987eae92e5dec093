"""Pulse sequences as the instrument's two lists of slices, and back."""

import math
from collections.abc import Iterator
from itertools import accumulate, repeat
from typing import Literal

from qxor_common.checks import invalid
from qxor_nmr.device import NMRDevice
from qxor_nmr.pulse.sequence import Pulse, PulseSequence
from qxor_nmr.spinq.protocol.tasks import Channels, Slice

# From when a slice with a detuning counts its phase: the start of the whole sequence, or its own.
PhaseOrigin = Literal["sequence", "pulse"]

NUCLEI = ("1H", "31P")
_DECIMALS = 9  # drops the rounding noise of the change of units


def check_two_spins(device: NMRDevice) -> NMRDevice:
    if device.n_spins != len(NUCLEI):
        raise invalid("device", "a two-spin device, as the Gemini Lab is", device.name)
    return device


def to_channels(
    sequence: PulseSequence,
    device: NMRDevice,
    offset_sign: int = 1,
    origin: PhaseOrigin = "sequence",
) -> Channels:
    """The slices that play `sequence`, with the device's phase corrections, less its frames.

    Raises ValueError for a pulse beyond the instrument's limits.
    """
    if len(sequence.channels) != len(NUCLEI):
        raise invalid("sequence", "a sequence of 2 channels", len(sequence.channels))
    channels: tuple[list[Slice], list[Slice]] = ([], [])
    for spin, pulses in enumerate(sequence.channels):
        correction = device.spins[spin].phase_correction_rad
        starts = _starts([pulse.width_s for pulse in pulses], origin)
        for number, (pulse, start) in enumerate(zip(pulses, starts, strict=False), 1):
            phase = math.degrees(pulse.phase_rad + correction) - 360 * pulse.offset_hz * start
            phase *= bool(pulse.amplitude)
            try:
                piece = Slice(
                    width=round(pulse.width_s * 1e6, _DECIMALS),
                    amplitude=round(pulse.amplitude * 100, _DECIMALS),
                    phase=round(phase, _DECIMALS) % 360,
                    detuning=round(offset_sign * pulse.offset_hz, _DECIMALS) + 0.0,
                )
            except ValueError as error:
                raise ValueError(
                    f"pulse {number} on {NUCLEI[spin]} is beyond the instrument's limits "
                    f"(widths in microseconds, detunings in hertz): {error}"
                ) from None
            channels[spin].append(piece)
    return channels


def from_channels(
    channels: Channels, device: NMRDevice, offset_sign: int = 1, origin: PhaseOrigin = "sequence"
) -> PulseSequence:
    """The inverse of `to_channels`."""
    lists: list[list[Pulse]] = []
    for channel, spin in zip(channels, device.spins, strict=True):
        lists.append([])
        starts = _starts([piece.width * 1e-6 for piece in channel], origin)
        for piece, start in zip(channel, starts, strict=False):
            offset = offset_sign * piece.detuning
            phase = math.radians(piece.phase + 360 * offset * start) - spin.phase_correction_rad
            lists[-1].append(Pulse(piece.width * 1e-6, piece.amplitude / 100, phase, offset))
    return PulseSequence(lists)


def _starts(widths_s: list[float], origin: PhaseOrigin) -> Iterator[float]:
    """How long each slice's phase has been running when it begins."""
    return accumulate(widths_s, initial=0.0) if origin == "sequence" else repeat(0.0)
