"""Spreading kernel calls, which release the GIL, over the cores.

Numba's own parallel layers abort after a fork or under concurrent callers, depending on which is
installed. Plain threads do neither.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")

# joblib sets both in its worker processes.
_LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")


@cache
def _n_cores() -> int:
    return int(joblib.cpu_count())


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(_n_cores(), thread_name_prefix="qxor")


def thread_count() -> int:
    limits = [os.environ.get(name, "").partition(",")[0] for name in _LIMITS]
    return max(1, min([_n_cores(), *(int(limit) for limit in limits if limit.isdecimal())]))


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order. The caller works too, so a busy pool never blocks it."""
    if len(items) < 2:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = deque(enumerate(items))

    def work() -> None:
        try:
            while True:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            waiting.clear()  # After an error or Ctrl-C, the other threads stop too.

    n_helpers = min(thread_count(), len(items)) - 1
    helpers = [_pool(os.getpid()).submit(work) for _ in range(n_helpers)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
