"""Designed pulses on disk, named by a hash of what they were designed for."""

import hashlib
import json
import logging
import os
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from qxor_common.files import read_limited, write_atomically

FOLDER_VARIABLE = "QXOR_PULSE_CACHE"
# Part of every name. Raise it when the same request should get other pulses.
_VERSION = 1

# A row of spin, width, amplitude and phase for each slice; and each spin's final frame.
Pulses = tuple[np.ndarray, np.ndarray]

logger = logging.getLogger(__name__)


def recall(request: str) -> Pulses | None:
    """The pulses that were kept for this request, unless they are missing or damaged."""
    try:
        checksum, _, text = read_limited(_path(request), 10).decode().partition("\n")
    except (OSError, ValueError):
        return None
    if checksum != _digest(request + text):
        return None
    slices, frames = json.loads(text)
    return np.array(slices), np.array(frames)


def keep(request: str, pulses: Pulses) -> None:
    """Write the pulses as JSON below a checksum. Without a cache they still serve this process."""
    path, text = _path(request), json.dumps([part.tolist() for part in pulses])
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, f"{_digest(request + text)}\n{text}")
    except OSError as error:
        logger.warning("Designed pulses are not kept (%s): set %s", error, FOLDER_VARIABLE)


def _path(request: str) -> Path:
    folder = os.environ.get(FOLDER_VARIABLE) or user_cache_path("qxor-qiskit") / "pulses"
    return Path(folder).expanduser() / f"{_digest(request)}.txt"


def _digest(text: str) -> str:
    return hashlib.sha256(f"{_VERSION} {text}".encode()).hexdigest()
