"""What lets a whole script resume: blocks of calls, and the seeds of unseeded models.

A model may be fitted exactly, long before it first runs on a provider. So each recorded call notes
the seeds of its model, and each draw looks for a note that an interrupted call left.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

import numpy as np

from qxor_qiskit._typing import FilePath
from qxor_qiskit.execution.jobs.store import FILE_NAME, Journal, Store, default_folder

# The open block's journal in each store that its calls have used.
_BLOCK: ContextVar[dict[Path, Journal] | None] = ContextVar("resumable", default=None)
# The notes that this process has taken, so that two of its models never share a seed.
_TAKEN: set[tuple[str, str]] = set()


@contextmanager
def resumable() -> Iterator[None]:
    """Keep the jobs of every call in this block until the whole block has succeeded.

    If it ends in an error, or the process dies, running it again repeats no finished job. The
    same call made twice in it still measures twice. It nests, and covers the current thread.

    Examples
    --------
    >>> from qxor_qiskit import make_xor, xor_qelm
    >>> X, y = make_xor(5, noise=0.1, random_state=0)
    >>> with resumable():
    ...     model = xor_qelm(backend="aer", shots=256).fit(X, y)
    ...     print(model.score(X, y))
    1.0
    """
    if _BLOCK.get() is not None:
        yield
        return
    journals: dict[Path, Journal] = {}
    token = _BLOCK.set(journals)
    try:
        yield
        for journal in journals.values():
            journal.finish()
    finally:
        _BLOCK.reset(token)
        for journal in journals.values():
            journal.close()


def begin_call(folder: str | os.PathLike[str], backend_name: str) -> Journal:
    """A call's journal. Within a block, only the first call that resumes logs that it does."""
    journal = Journal(folder, backend_name)
    journal.has_resumed = any(one.has_resumed for one in (_BLOCK.get() or {}).values())
    return journal


def end_call(journal: Journal) -> None:
    """Finish a call that has succeeded, or leave that to the block around it."""
    journals = _BLOCK.get()
    if journals is None:
        journal.finish()
        return
    if journal.folder not in journals:
        journals[journal.folder] = Journal(journal.folder, backend_name="")
    journal.hand_over(journals[journal.folder])


def draw_seed(key: str, store: FilePath | Literal[False] | None) -> int:
    """A fresh seed, or one that an interrupted run noted in the store under `key`."""
    folder = default_folder() if store is None else store
    # A damaged store is reported by the first call that needs it, which an exact fit does not.
    with suppress(OSError, ValueError):
        if folder and Path(folder, FILE_NAME).expanduser().exists():
            with closing(Store(folder)) as opened:
                for note in opened.abandoned_notes(key):
                    if note not in _TAKEN:
                        _TAKEN.add(note)
                        return int(note[1])
    return int(np.random.default_rng().integers(2**32))
