"""Watching for calls on remote hardware. Importing this loads nothing heavy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_WATCHERS: list[list[Any]] = []


@contextmanager
def paid_calls() -> Iterator[list[Any]]:
    """A list that gains the `CallRecord` of each such call, in any thread.

    Within another such block, it hands on those that are still in it at its end.
    """
    calls: list[Any] = []
    _WATCHERS.append(calls)
    try:
        yield calls
    finally:
        _WATCHERS.pop()
        report_paid(*calls)


def report_paid(*calls: object) -> None:
    if _WATCHERS:
        _WATCHERS[-1].extend(calls)
