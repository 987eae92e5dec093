"""How long work reports its progress."""

from collections.abc import Callable

# Called with the name of the stage, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """Report nothing."""
