"""How many reference rows a backend is judged by, and the record of their measured values."""

import json
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from qxor_common.files import write_atomically
from qxor_qiskit.execution.estimate import Estimate

# The first 4, 8, 16 or 32 reference rows are measured: the most that stay small beside the call.
ROW_COUNTS = (4, 8, 16, 32)
# Devices drift between calibrations, so an older record is measured anew.
MAX_AGE_SECONDS = 6 * 3600

logger = logging.getLogger(__name__)


def rows_worth_measuring(in_call: float, so_far: float) -> int:
    """A quarter of the rows in this call, or a sixteenth of all predicted, rounded down."""
    share = max(in_call / 4, (so_far + in_call) / 16, ROW_COUNTS[0])
    return max(count for count in ROW_COUNTS if count <= share)


@dataclass(frozen=True, eq=False)
class ReferenceRecord:
    """The values of the first reference rows, and the earliest time and fewest shots among them."""

    measured: Estimate
    measured_at: float
    shots: int

    def __len__(self) -> int:
        return len(self.measured.values)

    @property
    def is_recent(self) -> bool:
        return 0 <= time.time() - self.measured_at < MAX_AGE_SECONDS

    def write(self, path: Path) -> None:
        """Keep it for other processes, and clear away the records beside it that are too old."""
        content = {"measured": np.nan_to_num(self.measured).tolist(), "shots": self.shots}
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(content | {"measured_at": self.measured_at}))
        for other in path.parent.glob("*.json"):
            # Another process may be clearing them too.
            with suppress(FileNotFoundError):
                if time.time() - other.stat().st_mtime > 2 * MAX_AGE_SECONDS:
                    other.unlink()

    @classmethod
    def read(cls, path: Path, n_observables: int) -> Self | None:
        """The record at `path`, or None if there is no sound one."""
        try:
            content = json.loads(path.read_bytes())
            measured = np.asarray_chkfinite(content["measured"], dtype=float)
            if measured.shape not in [(2, count, n_observables) for count in ROW_COUNTS]:
                raise ValueError(f"its values have the shape {measured.shape}")
            return cls(Estimate(*measured), float(content["measured_at"]), int(content["shots"]))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError) as error:
            logger.warning("%s is damaged, so its rows are measured again: %s", path, error)
            return None
