"""What lets a whole script resume: blocks of calls, and the seeds of unseeded models.

A model may be fitted exactly, long before it first runs on a provider. So each recorded call notes
the seeds of its model, and each draw looks for a note that an interrupted call left.
"""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from qxor_qiskit._typing import FilePath
from qxor_qiskit.execution.fingerprint import outline
from qxor_qiskit.execution.jobs.recognition import TOLERANCE, are_close, sketch
from qxor_qiskit.execution.jobs.store import FILE_NAME, Journal, Key, Store, Subject, default_folder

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


class Seed(NamedTuple):
    """A model's seed, with the key and the subject of the note on it."""

    value: int
    key: str
    subject: Subject

    def note(self, journal: Journal) -> None:
        journal.recall(Key(self.key), self.value, str(self.value), self.subject)


def draw_seed(key: str, model: object, store: FilePath | Literal[False] | None) -> Seed:
    """A fresh seed, or one that an interrupted run noted under `key` or for a like `model`."""
    kind, numbers = outline(["seed", model])
    # Data may be of any size, and so may its last bits.
    ours = sketch([np.arcsinh(numbers)])
    subject = Subject(kind, json.dumps(ours))
    folder = default_folder() if store is None else store
    # A damaged store is reported by the first call that needs it, which an exact fit does not.
    with suppress(OSError, ValueError):
        if folder and Path(folder, FILE_NAME).expanduser().exists():
            with closing(Store(folder)) as opened:
                for run, noted, seed, theirs in opened.abandoned_notes(key, kind):
                    is_alike = noted == key or are_close(ours, theirs, TOLERANCE)
                    if is_alike and (run, seed) not in _TAKEN:
                        _TAKEN.add((run, seed))
                        return Seed(int(seed), noted, subject)
    return Seed(int(np.random.default_rng().integers(2**32)), key, subject)
