"""What can go wrong between a client and the instrument."""

from collections.abc import Sequence

import numpy as np


class InstrumentError(RuntimeError):
    """The instrument could not be reached, refused something, or gave an unusable answer.

    `finished` holds the density matrices that the same call had already measured.
    """

    finished: Sequence[np.ndarray] = ()


class ProtocolError(InstrumentError):
    """The other side sent something that the protocol does not allow."""


class LoginRefused(InstrumentError):
    """The instrument did not accept the account and password."""


class TaskLost(InstrumentError):
    """A task was sent, and whether it ran is unknown."""
