"""The job store: an SQLite file that lets an interrupted call resume.

Each job is a row, keyed by a hash of what was asked and owned by one run. A run holds a file lock
while it lives. A new run adopts the rows of runs that ended unfinished, never those of a living or
a finished one. Rows hold job ids, results and a summary of what was asked, as JSON: no circuits,
data or credentials.
"""

import json
import logging
import os
import sqlite3
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_data_path

from qxor_qiskit.execution.adapter import Outcome

FORMAT_VERSION = 3
FILE_NAME = "jobs.sqlite"
FOLDER_VARIABLE = "QXOR_JOB_STORE"
KEEP_FINISHED_SECONDS = 30 * 24 * 3600

_SCHEMA = (
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, run TEXT NOT NULL,
        backend TEXT NOT NULL, state TEXT NOT NULL, job_id TEXT, payload BLOB,
        updated REAL NOT NULL, finished INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX by_key ON entries (key, finished)",
    "CREATE INDEX by_run ON entries (run)",
    "CREATE INDEX by_age ON entries (finished, updated)",
)
# Item k turns format k into format k + 1. `format` says which kind of key a row has.
_MIGRATIONS = (
    _SCHEMA,
    (
        "ALTER TABLE entries ADD COLUMN tag TEXT",
        "ALTER TABLE entries ADD COLUMN format INTEGER NOT NULL DEFAULT 1",
    ),
    (
        "ALTER TABLE entries ADD COLUMN kind TEXT",
        "ALTER TABLE entries ADD COLUMN summary TEXT",
        "CREATE INDEX by_kind ON entries (kind, finished, run)",
    ),
)

logger = logging.getLogger(__name__)


class JobState(StrEnum):
    NEW = "new"
    # Written before the provider is called. Found later, it means that the job's fate is unknown.
    SUBMITTING = "submitting"
    SUBMITTED = "submitted"
    DONE = "done"
    FAILED = "failed"
    # It ran, but what came back cannot be used.
    UNUSABLE = "unusable"
    # Not a job, but a choice that a resumed run must repeat.
    NOTE = "note"


def default_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_data_path("qxor-qiskit") / "jobs")


class Key(NamedTuple):
    """What the store knows an entry by, and what format 1 knew it by, where that was sound."""

    current: str
    version_1: str | None = None


class Subject(NamedTuple):
    """What an entry is about: a hash under which to look for it, and a summary as JSON."""

    kind: str | None
    summary: str | None


_NO_SUBJECT = Subject(None, None)


@dataclass
class Entry:
    """What is known of one job. Without a journal it lives in memory only."""

    state: JobState = JobState.NEW
    job_id: str | None = None
    journal: "Journal | None" = None
    key: str = ""
    row: int | None = None
    # What the provider was asked to label the latest submission with.
    tag: str | None = None
    subject: Subject = _NO_SUBJECT
    _records: list[Outcome] | None = None

    def update(
        self, state: JobState, job_id: str | None = None, records: list[Outcome] | None = None
    ) -> None:
        self.state, self.job_id, self._records = state, job_id or self.job_id, records
        if self.journal:
            self.row = self.journal.write(self, records)

    def records(self) -> list[Outcome]:
        if self._records is None and self.journal:
            return self.journal.read(self)
        return self._records or []


class Store:
    """An open job store."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = self.folder / FILE_NAME
        with self._explaining_errors():
            self._database = sqlite3.connect(self._path, timeout=60, isolation_level=None)
        try:
            self._check_version()
        except BaseException:
            self._database.close()
            raise

    def close(self) -> None:
        self._database.close()

    def unfinished_runs(self) -> list[dict[str, object]]:
        """A summary of each run that is still going, or that was interrupted."""
        with self._transaction() as database:
            rows = database.execute(
                """SELECT run, backend, MAX(updated), SUM(state = 'done'),
                GROUP_CONCAT(CASE state WHEN 'submitted' THEN job_id END, ' ')
                FROM entries WHERE NOT finished AND state != 'note' GROUP BY run ORDER BY 3"""
            ).fetchall()
        return [
            {
                "backend": backend,
                "state": "running" if self._is_alive(run) else "interrupted",
                "updated": time.strftime("%Y-%m-%d %H:%M", time.localtime(updated)),
                "finished_jobs": done,
                "open_jobs": (job_ids or "").split(),
            }
            for run, backend, updated, done, job_ids in rows
        ]

    def discard_interrupted(self) -> None:
        """Have the next call start afresh. The results stay as long as a finished run's do."""
        with self._transaction() as database:
            runs = database.execute("SELECT DISTINCT run FROM entries WHERE NOT finished")
            ended = [(run,) for (run,) in runs.fetchall() if not self._is_alive(run)]
            database.executemany("UPDATE entries SET finished = 1 WHERE run = ?", ended)

    def close_jobs(self, collected: Sequence[str], cancelled: Sequence[str]) -> None:
        """End the run whose tagged jobs were all collected elsewhere, and note cancelled ones."""
        with self._transaction() as database:
            database.executemany(
                "UPDATE entries SET state = 'failed' WHERE tag = ? AND state = 'submitted'",
                zip(cancelled),
            )
            listed = database.execute("SELECT tag, run FROM entries WHERE NOT finished").fetchall()
            wanted = set(collected)
            runs = {run for tag, run in listed if tag in wanted}
            ended = zip(run for run in runs if not self._is_alive(run))
            database.executemany("UPDATE entries SET finished = 1 WHERE run = ?", ended)

    def abandoned_notes(self, key: str, kind: str) -> list[tuple[str, str, str, Any]]:
        """The run, key, label and summary of interrupted runs' notes with this key, then kind."""
        with self._transaction() as database:
            notes = database.execute(
                """SELECT run, key, job_id, IFNULL(summary, 'null') FROM entries
                WHERE (key = ?1 OR kind = ?2) AND finished = 0 ORDER BY key != ?1, id""",
                (key, kind),
            ).fetchall()
            return [(*one[:3], json.loads(one[3])) for one in notes if not self._is_alive(one[0])]

    def _check_version(self) -> None:
        with self._transaction() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise ValueError(
                    f"the job store {self._path} has format {version}, but this release reads up "
                    f"to {FORMAT_VERSION}: upgrade qxor-qiskit"
                )
            for reached, statements in enumerate(_MIGRATIONS[version:], version + 1):
                for statement in (*statements, f"PRAGMA user_version = {reached}"):
                    database.execute(statement)

    def _lock_path(self, run: str) -> Path:
        return self.folder / f"{Path(run).name}.lock"

    def _is_alive(self, run: str) -> bool:
        path = self._lock_path(run)
        try:
            with FileLock(path, blocking=False):
                pass
        except Timeout:
            return True
        path.unlink(missing_ok=True)
        return False

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explaining_errors(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, zlib.error) as error:
            raise OSError(
                f"cannot use the job store {self._path}: {error}. Move it away, or name another "
                f"folder with `store` or {FOLDER_VARIABLE}"
            ) from error


class Journal(Store):
    """The store as one run sees it."""

    def __init__(self, folder: str | os.PathLike[str], backend_name: str) -> None:
        super().__init__(folder)
        self._backend_name = backend_name
        self._run = uuid.uuid4().hex
        self._lock = FileLock(self._lock_path(self._run))
        self._lock.acquire()
        self.has_resumed = False
        self._own_notes: list[int | None] = []
        # The interrupted runs that this one resumes, although it rounds differently.
        self.drifted_from: set[str] = set()
        # Of the jobs that are claimed next.
        self.subject = _NO_SUBJECT
        with self._transaction() as database:
            oldest = database.execute("SELECT MIN(format) FROM entries WHERE finished = 0")
            self.oldest_format = oldest.fetchone()[0] or FORMAT_VERSION

    def abandoned_jobs(self, kind: str) -> Iterator[tuple[str, Any]]:
        """The run and summary of what interrupted runs have paid for, or may have, oldest first."""
        with self._transaction() as database:
            runs = database.execute(
                "SELECT DISTINCT run FROM entries WHERE kind = ? AND finished = 0", (kind,)
            ).fetchall()
            ended = [run for (run,) in runs if run != self._run and not self._is_alive(run)]
            found = database.execute(
                f"""SELECT run, summary FROM entries WHERE kind = ? AND finished = 0
                AND run IN ({", ".join("?" * len(ended))}) AND state NOT IN ('failed', 'note')
                GROUP BY run, summary ORDER BY MIN(id)""",
                (kind, *ended),
            ).fetchall()
        return ((run, json.loads(summary)) for run, summary in found)

    def has_paid_after(self, note: Key) -> bool:
        """Whether an interrupted run wrote this note, and then paid for a job without a summary."""
        with self._transaction() as database:
            runs = database.execute(
                """SELECT DISTINCT run FROM entries note JOIN entries job USING (run)
                WHERE note.key IN (?, ?) AND NOT note.finished AND job.id > note.id
                AND job.summary IS NULL AND job.state NOT IN ('failed', 'note')""",
                note,
            )
            return not all(self._is_alive(run) for (run,) in runs.fetchall())

    def claim(self, key: Key, label: str | None = None, subject: Subject | None = None) -> Entry:
        """The oldest entry for `key` that an interrupted run left, or else a new one."""
        subject = subject or self.subject
        with self._transaction() as database:
            candidates = database.execute(
                """SELECT id, run, state, job_id, tag, updated FROM entries
                WHERE key IN (?, ?) AND NOT finished AND run != ? ORDER BY id""",
                (*key, self._run),
            )
            for row, run, state, job_id, tag, updated in candidates.fetchall():
                if label in (None, job_id) and not self._is_alive(run):
                    database.execute(
                        "UPDATE entries SET run = ?, kind = ?, summary = ? WHERE id = ?",
                        (self._run, *subject, row),
                    )
                    self._announce(updated)
                    return Entry(JobState(state), job_id, self, key.current, row, tag, subject)
        return Entry(journal=self, key=key.current, subject=subject)

    def holds(self, key: Key) -> bool:
        """Whether an unfinished run has an entry under this key that has not failed."""
        with self._transaction() as database:
            found = database.execute(
                "SELECT 1 FROM entries WHERE key IN (?, ?) AND NOT finished AND state != 'failed'",
                key,
            )
            return found.fetchone() is not None

    def count_abandoned(self, key: Key) -> int:
        """How many jobs under this key interrupted runs have paid for, or may have."""
        with self._transaction() as database:
            runs = database.execute(
                """SELECT run FROM entries
                WHERE key IN (?, ?) AND NOT finished AND state != 'failed'""",
                key,
            )
            return sum(not self._is_alive(run) for (run,) in runs.fetchall())

    def recall(
        self, key: Key, value: Outcome, label: str | None = None, subject: Subject | None = None
    ) -> Outcome:
        """`value`, unless an interrupted run noted another under this key and label."""
        entry = self.claim(key, label, subject)
        if entry.state is JobState.NEW:
            entry.update(JobState.NOTE, label, [value])
            self._own_notes.append(entry.row)
        return entry.records()[0]

    def write(self, entry: Entry, records: list[Outcome] | None) -> int | None:
        text = json.dumps(records, default=lambda value: np.asarray(value).tolist())
        row = (entry.row, entry.key, self._run, self._backend_name, entry.state, entry.job_id)
        payload = zlib.compress(text.encode())
        with self._transaction() as database:
            return database.execute(
                "REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?, ?, ?)",
                (*row, payload, time.time(), entry.tag, FORMAT_VERSION, *entry.subject),
            ).lastrowid

    def read(self, entry: Entry) -> list[Outcome]:
        with self._transaction() as database:
            found = database.execute("SELECT payload FROM entries WHERE id = ?", (entry.row,))
            return json.loads(zlib.decompress(found.fetchone()[0]))

    def finish(self) -> None:
        """Put this run's results out of reach, so that a deliberate repeat measures afresh."""
        expired = time.time() - KEEP_FINISHED_SECONDS
        with self._transaction() as database:
            database.execute("DELETE FROM entries WHERE finished = 1 AND updated < ?", (expired,))
            database.execute("UPDATE entries SET finished = 1 WHERE run = ?", (self._run,))

    def forget_if_unpaid(self) -> None:
        """Drop this run's own notes unless it has a job, so that they bind no later call."""
        with self._transaction() as database:
            database.executemany(
                """DELETE FROM entries WHERE id = ?1 AND run = ?2 AND NOT EXISTS
                (SELECT 1 FROM entries WHERE run = ?2 AND state != 'note')""",
                [(row, self._run) for row in self._own_notes],
            )

    def hand_over(self, heir: "Journal") -> None:
        """Make this run's entries part of a longer run in the same store."""
        heir.has_resumed |= self.has_resumed
        with self._transaction() as database:
            database.execute("UPDATE entries SET run = ? WHERE run = ?", (heir._run, self._run))

    def close(self) -> None:
        super().close()
        self._lock.release()
        self._lock_path(self._run).unlink(missing_ok=True)

    def _announce(self, updated: float) -> None:
        if not self.has_resumed:
            self.has_resumed = True
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(updated))
            logger.warning("Resuming the run on %s of %s", self._backend_name, when)
