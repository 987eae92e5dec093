"""What a benchmark consists of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike

OURS = "qxor"

# Sets up, importing what it needs, and returns the call to time.
Contender = Callable[[], Callable[[], ArrayLike]]


@dataclass(frozen=True, kw_only=True)
class Workload:
    """One job, done by qxor and by its peers, each in a process of its own.

    With a `unit`, times are divided by the length of the result, and a slow peer may return only
    the first rows. Every peer's result must be within `tolerance` of ours. `target` is how many
    times faster than the fastest peer qxor means to be. The contenders named in `aside` get a
    column of their own, and are not what the target refers to.
    """

    name: str
    title: str
    contenders: Mapping[str, Contender]
    target: float
    unit: str | None = None
    tolerance: float = 1e-9
    aside: tuple[str, ...] = ()
