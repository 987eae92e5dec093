"""What the rest of qxor asks of a real spectrometer, and how one can fail."""

from collections.abc import Sequence
from typing import Protocol, Self, TypeVar, runtime_checkable

import numpy as np

from qxor_common.progress import Progress
from qxor_nmr.device import NMRDevice

# What `calibrate` returns. The calibration code depends on this module, so it names the type.
Calibrated = TypeVar("Calibrated", covariant=True)


class InstrumentError(RuntimeError):
    """The instrument could not be reached, refused something, or gave an unusable answer.

    `finished` holds the results that the same call had already measured.
    """

    finished: Sequence[np.ndarray] = ()


class TaskLost(InstrumentError):
    """A task was sent, and whether it ran is unknown."""

    @classmethod
    def of(cls, task_id: str, where: str, cause: object) -> Self:
        """The error for a task that was lost through `cause`."""
        return cls(
            f"lost task {task_id} on {where}: {cause}. It may have run, or may still be in the "
            "instrument's queue. It was not sent again"
        )


class ContactFailed(InstrumentError):
    """The instrument did not give the known states of the first-contact check."""


class ProtocolError(InstrumentError):
    """The other side sent something that the protocol does not allow."""


class LoginRefused(InstrumentError):
    """The instrument did not accept the account and password."""


@runtime_checkable
class EnsembleInstrument(Protocol[Calibrated]):
    """A Qiskit backend that reads a whole ensemble: each circuit is one task, without shots.

    The data of each result hold "density_matrix" if `returns_density_matrix`, and otherwise only
    "probabilities".
    """

    returns_density_matrix: bool
    seconds_per_task: float

    @property
    def setup_tasks(self) -> int:
        """The tasks that the next run will add, to check the instrument."""

    @property
    def device(self) -> NMRDevice:
        """The machine that circuits are compiled for."""

    def log_in(self) -> None:
        """Connect, so that a wrong address or password shows before any task."""

    def calibration_cost(self) -> str:
        """What `calibrate` would take.

        Returns
        -------
        str
        """

    def calibrate(self, progress: Progress | None = None) -> Calibrated:
        """Measure what the instrument can of its own pulses and spins.

        Parameters
        ----------
        progress : callable, optional
            Called with the stage, the steps done and the steps in all.

        Returns
        -------
        Calibration
        """
