"""Running the cells of a study: in parallel, past failures, and from where a run stopped."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Any, TypedDict

import joblib
from threadpoolctl import threadpool_limits

from qxor_common.checks import invalid
from qxor_common.files import write_atomically
from qxor_common.progress import Progress, as_progress
from qxor_qiskit._typing import FilePath
from qxor_qiskit.execution.fingerprint import UnknownContent, fingerprint

_PACKAGES = ("qxor-qiskit", "qiskit", "qiskit-aer", "qiskit-ibm-runtime", "numpy", "scikit-learn")

MAX_CELLS = 100_000
OK = "ok"
FAILED = "failed"
_WORKER_DIED = "its worker process died, perhaps for lack of memory"

Row = dict[str, Any]


class SweepOptions(TypedDict, total=False):
    """What a study passes on to `run_sweep`."""

    n_jobs: int | None
    scheduler: str | None
    checkpoint: FilePath | None
    progress: Progress | bool


@dataclass(frozen=True, eq=False)
class Cell:
    """One row of a study. `work` returns plain values, and holds everything that they depend on.

    A `private` cell stays in this process and out of checkpoints. That is for remote backends,
    which hold credentials and whose calibration changes.
    """

    labels: Row
    work: "partial[Row]"
    private: bool = False


def check_size(n_cells: int) -> None:
    if n_cells > MAX_CELLS:
        raise ValueError(f"A study may have {MAX_CELLS:,} cells, but this one has {n_cells:,}")


def run_sweep(
    cells: Sequence[Cell],
    *,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    checkpoint: FilePath | None = None,
    progress: Progress | bool = True,
) -> list[Row]:
    """Each cell's labels, `status` and results, in the order of `cells`.

    A cell that raises has the status "failed" and the error as its `note`. The others are kept in
    the folder `checkpoint` as they finish, under a fingerprint of all their inputs.
    """
    files, progress = _checkpoint_files(cells, checkpoint), as_progress(progress)
    results = {index: row for index, file in files.items() if (row := _read(file)) is not None}
    pending = [index for index in range(len(cells)) if index not in results]
    progress("Study", len(results), len(cells))

    def record(index: int, row: Row) -> None:
        results[index] = row
        if index in files and row["status"] != FAILED:
            write_atomically(files[index], json.dumps(row))
        progress("Study", len(results), len(cells))

    shared = [index for index in pending if not cells[index].private]
    with threadpool_limits(1, "blas"), _workers(n_jobs, scheduler) as parallel:
        one_at_a_time = False
        while left := [index for index in shared if index not in results]:
            batch = left[:1] if one_at_a_time else left
            # Inputs travel inside the function. As arguments, joblib would scatter them to one
            # Dask worker, and they would be lost with it.
            tasks = (partial(_attempt, index, cells[index].work) for index in batch)
            try:
                for index, row in parallel()(joblib.delayed(task)() for task in tasks):
                    record(index, row)
                one_at_a_time = False
            except BrokenExecutor:
                # Only running a cell alone shows whether it is the one that kills its worker.
                one_at_a_time = len(batch) > 1
                if not one_at_a_time:
                    record(batch[0], {"status": FAILED, "note": _WORKER_DIED})
    for index in pending:
        if cells[index].private:
            record(*_attempt(index, cells[index].work))
    return [cell.labels | results[index] for index, cell in enumerate(cells)]


def _attempt(index: int, work: Callable[[], Row]) -> tuple[int, Row]:
    try:
        return index, {"status": OK, "note": ""} | work()
    except Exception as error:
        return index, {"status": FAILED, "note": f"{type(error).__name__}: {error}"}


@contextmanager
def _workers(n_jobs: int | None, scheduler: str | None) -> Iterator[Callable[[], joblib.Parallel]]:
    parallel = partial(joblib.Parallel, return_as="generator_unordered", batch_size=1)
    if scheduler is None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise invalid("n_jobs", "a number of processes, or -1 for one on each core", n_jobs)
        yield partial(parallel, n_jobs)
        return
    if n_jobs is not None:
        raise ValueError("`n_jobs` has no effect with a `scheduler`, whose workers are all used")
    if not find_spec("distributed"):
        raise RuntimeError("`scheduler` needs Dask: pip install 'qxor-qiskit[dask]'")
    from qxor_qiskit.studies.sweep.dask_cluster import dask_backend

    with dask_backend(scheduler) as backend:
        yield partial(parallel, -1, backend=backend)


def _checkpoint_files(cells: Sequence[Cell], checkpoint: FilePath | None) -> dict[int, Path]:
    if checkpoint is None:
        return {}
    folder = Path(checkpoint)
    folder.mkdir(parents=True, exist_ok=True)
    key_of = CellKeys()
    keys = {i: key_of(cell.work) for i, cell in enumerate(cells) if not cell.private}
    if unknown := sum(key is None for key in keys.values()):
        warnings.warn(
            f"{unknown} cells will not be kept in `checkpoint`: they use an object, such as a"
            " function or class from your script, in which a later change could not be seen",
            stacklevel=4,
        )
    return {index: folder / f"{key}.json" for index, key in keys.items() if key is not None}


def _read(file: Path) -> Row | None:
    """A kept result. One that is missing or damaged is computed again."""
    try:
        row = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return row if isinstance(row, dict) and "status" in row else None


class CellKeys:
    """Hashes of a cell's function and arguments. Arguments that cells share are read once."""

    def __init__(self) -> None:
        self._versions = [version(package) for package in _PACKAGES]
        self._seen: dict[int, tuple[object, str | None]] = {}

    def __call__(self, work: "partial[dict[str, object]]") -> str | None:
        """None if the inputs cannot be read in full."""
        parts = (work.func, *work.args, *work.keywords.values())
        digests = [self._of(part) for part in parts]
        return None if None in digests else _digest((self._versions, list(work.keywords), digests))

    def _of(self, value: object) -> str | None:
        if id(value) not in self._seen:
            self._seen[id(value)] = value, _digest(value)
        return self._seen[id(value)][1]


def _digest(value: object) -> str | None:
    try:
        return fingerprint(value)
    except UnknownContent:
        return None
