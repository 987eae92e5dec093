"""Spreading kernel calls, which release the GIL, over the cores.

Numba's own parallel layers abort after a fork or under concurrent callers, depending on which is
installed. Plain threads do neither.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")

# joblib sets both in its worker processes.
_LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")

# Work is counted in amplitudes times passes. A task, and a call in it, cost about this much.
_HANDOVER_WORK = 2**19
_CALL_WORK = 2**17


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


def count_tasks(work: int, n_calls: int = 1) -> int:
    """Into how many tasks to divide `work`, if each makes `n_calls` calls that need the GIL.

    The answer does not depend on the number of threads, so neither does the rounding of a sum.
    """
    affordable = work // (_HANDOVER_WORK + n_calls * _CALL_WORK)
    # About its square root, so that both the overhead and the wait for the last task stay a small
    # share of the time. A power of two shares out evenly.
    return 1 if affordable < 2 else 1 << (affordable.bit_length() + 1) // 2


def split(total: int, n_parts: int, multiple: int = 1) -> list[slice]:
    """At most `n_parts` near-equal slices of range(total), each starting at a `multiple`."""
    n_units = -(-total // multiple)
    n_parts = max(1, min(n_parts, n_units))
    edges = [min(part * n_units // n_parts * multiple, total) for part in range(n_parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order. The caller works too, so a busy pool never blocks it."""
    if len(items) < 2:
        return list(map(function, items))
    results: dict[int, Result] = {}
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
    return [results[index] for index in range(len(items))]
