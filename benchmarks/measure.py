"""Timing one contender in a fresh process, where no other library's idle threads compete."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import get_context
from typing import Any

import numpy as np

from benchmarks.workload import Workload

_WARM_SECONDS = 0.8


@dataclass(frozen=True)
class Measurement:
    result: np.ndarray
    setup_seconds: float
    first_seconds: float
    warm_seconds: float
    peak_bytes: int


def workloads_of(module: str) -> dict[str, Workload]:
    return {workload.name: workload for workload in import_module(module).WORKLOADS}


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    # A spawned process would start with its parent's peak memory on record.
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def measure(module: str, workload: str, contender: str) -> Measurement:
    call, setup = timed(workloads_of(module)[workload].contenders[contender])
    result, first = timed(call)
    return Measurement(np.asarray(result), setup, first, warm_seconds(call), peak_bytes())


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def warm_seconds(call: Callable[[], Any], budget: float = _WARM_SECONDS) -> float:
    """The best of the repeats that fit in `budget` seconds, and of at least one."""
    times = [timed(call)[1]]
    while sum(times) < budget:
        times.append(timed(call)[1])
    return min(times)


def peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
