"""`.spinq` pulse files: JSON with a description and one list of slices for each channel."""

import json
import math
import os
import re
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from qxor_common.checks import check_choice, invalid
from qxor_common.files import FileKind, read_limited, write_atomically
from qxor_nmr._util import Record
from qxor_nmr.device import NMRDevice
from qxor_nmr.pulse.sequence import Pulse, PulseSequence
from qxor_nmr.spinq.tasks import (
    PhaseOrigin,
    Slice,
    check_two_spins,
    from_channels,
    to_channels,
)

PULSE_FILE = FileKind("a .spinq pulse file", r'(?s)\A\s*\{.*"channel1_pulse"')
# Ours, not the vendor's: the z rotations still owed at the end, which no slice can hold.
_FRAMES_KEY = "FINAL_RZ_DEGREES"
_ORIGIN_KEY = "PHASE_ORIGIN"
_SAME_INSTANT_S = 1e-13


class _Channels(Record):
    channel1_pulse: tuple[Slice, ...]
    channel2_pulse: tuple[Slice, ...]


class _File(Record):
    description: dict[str, object] | str | None = None
    pulse: _Channels


def read_spinq(
    path: str | os.PathLike[str], device: str | os.PathLike[str] | NMRDevice = "gemini-lab"
) -> PulseSequence:
    """Read a `.spinq` pulse file.

    The phase of a slice with a detuning runs from the start of the sequence, as in the vendor's
    software, unless the file is one of ours that counts it from the start of the slice.

    Parameters
    ----------
    path : str or path
    device : str, path or NMRDevice, default="gemini-lab"
        Its phase corrections are taken off.

    Returns
    -------
    PulseSequence

    Examples
    --------
    >>> import tempfile
    >>> from qxor_nmr import Pulse, PulseSequence
    >>> from qxor_nmr.spinq.pulse_file import write_spinq
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_spinq(PulseSequence([[Pulse(1e-3)], []]), f"{folder}/one.spinq")
    ...     read_spinq(f"{folder}/one.spinq").duration_s
    0.001
    """
    device = check_two_spins(NMRDevice.load(device))
    try:
        document = json.loads(read_limited(Path(path), 20))
        if not isinstance(document, dict):
            raise ValueError("it must be a JSON object with the key `pulse`")
        file = _File(**document)
        channels = file.pulse.channel1_pulse, file.pulse.channel2_pulse
        notes = file.description if isinstance(file.description, dict) else {}
        origin = notes.get(_ORIGIN_KEY, "pulse" if _is_early_file(document, notes) else "sequence")
        check_choice(_ORIGIN_KEY, origin, get_args(PhaseOrigin))
        sequence = from_channels(channels, device, origin=cast(PhaseOrigin, origin))
        frames = [math.radians(float(angle)) for angle in str(notes.get(_FRAMES_KEY, "")).split()]
        return replace(sequence, frames_rad=frames)
    except json.JSONDecodeError as error:
        raise ValueError(f"cannot read pulse file {path}: it is not JSON: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read pulse file {path}: {error}") from None


def write_spinq(
    sequence: PulseSequence,
    path: str | os.PathLike[str],
    device: str | os.PathLike[str] | NMRDevice = "gemini-lab",
    *,
    phase_origin: PhaseOrigin = "sequence",
) -> None:
    """Write a `.spinq` pulse file, with two equally long lists of slices.

    Parameters
    ----------
    sequence : PulseSequence
        Of two channels, within the instrument's limits.
    path : str or path
    device : str, path or NMRDevice, default="gemini-lab"
        Its phase corrections are added.
    phase_origin : {"sequence", "pulse"}, default="sequence"
        From when the instrument counts the phase of a slice with a detuning, as first contact
        reports it.

    Notes
    -----
    The vendor's software counts the phase from the start of the sequence. Our files record their
    choice under `PHASE_ORIGIN`. Our earlier ones lack that key, and are read as "pulse".

    Examples
    --------
    >>> import tempfile
    >>> from qxor_nmr import shaped_pulse
    >>> from qxor_nmr.spinq.pulse_file import read_spinq
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_spinq(shaped_pulse("gaussian", 0.01, offset_hz=349), f"{folder}/flip.spinq")
    ...     len(read_spinq(f"{folder}/flip.spinq").channels[0])
    64
    """
    check_choice("phase_origin", phase_origin, get_args(PhaseOrigin))
    if not isinstance(sequence, PulseSequence):
        raise invalid("sequence", "a PulseSequence", sequence)
    device = check_two_spins(NMRDevice.load(device))
    channels = to_channels(_on_one_grid(sequence), device, origin=phase_origin)
    description: dict[str, object] = {
        "TITLE": Path(path).name,
        "OWNER": "",
        "DATE": "",
        "FIDELITY": "",
        "TOTALPULSEWIDTH": f"{sequence.duration_s:e}",
        "SLICES": str(len(channels[0])),
    }
    if any(piece.detuning for channel in channels for piece in channel):
        description[_ORIGIN_KEY] = phase_origin
    if any(sequence.frames_rad):
        description[_FRAMES_KEY] = " ".join(f"{math.degrees(a):.9f}" for a in sequence.frames_rad)
    pulse = _Channels(channel1_pulse=tuple(channels[0]), channel2_pulse=tuple(channels[1]))
    file = _File(description=description, pulse=pulse)
    PULSE_FILE.check_output(path)
    write_atomically(path, file.model_dump_json(indent=2) + "\n")


def _is_early_file(document: dict[str, Any], notes: dict[str, object]) -> bool:
    """Whether qxor wrote it before it named the origin of its phases, which was then each slice.

    Such a file is known by its exact description, and by the order of the keys of a slice.
    """
    first = document["pulse"]["channel1_pulse"]
    return (
        [*notes][:6] == ["TITLE", "OWNER", "DATE", "FIDELITY", "TOTALPULSEWIDTH", "SLICES"]
        and [notes[key] for key in ("OWNER", "DATE", "FIDELITY")] == [""] * 3
        and notes["SLICES"] == str(len(first))
        and bool(re.fullmatch(r"\d\.\d{6}e[-+]\d\d", str(notes["TOTALPULSEWIDTH"])))
        and all([*piece] == [*Slice.model_fields] for piece in first)
    )


def _on_one_grid(sequence: PulseSequence) -> PulseSequence:
    """The same pulses, cut wherever any channel changes."""
    starts = [[0.0, *accumulate(p.width_s for p in channel)] for channel in sequence.channels]
    times = np.unique(np.concatenate(starts))
    edges = times[np.diff(times, prepend=-1) > _SAME_INSTANT_S]
    channels = []
    for channel, begins in zip(sequence.channels, starts, strict=True):
        playing = np.searchsorted(begins, (edges[:-1] + edges[1:]) / 2) - 1
        pieces = []
        for (start, end), index in zip(pairwise(edges), playing, strict=True):
            pulse = channel[min(index, len(channel) - 1)]
            phase = pulse.phase_rad + 2 * math.pi * pulse.offset_hz * (start - begins[index])
            pieces.append(Pulse(end - start, pulse.amplitude, phase, pulse.offset_hz))
        channels.append(pieces)
    return PulseSequence(channels)
