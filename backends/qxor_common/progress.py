"""How long work reports its progress."""

import sys
import time
from collections.abc import Callable

# Called with the name of the stage, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """Report nothing."""


class ProgressLine:
    """Shows on standard error each stage that has run for `delay` seconds, and the time left.

    A terminal or a notebook gets one line that changes. A log gets a new line now and then.
    """

    def __init__(self, delay: float = 3.0) -> None:
        self.delay = delay
        # For each running stage: when it began, the steps done by then, and when it was shown.
        self._stages: dict[str, tuple[float, int, float | None]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return ProgressLine, (self.delay,)

    def __repr__(self) -> str:
        return "True"

    def start(self, stage: str, done: int = 0) -> None:
        """Start a stage's clock. Otherwise its first report does."""
        self._stages[stage] = time.monotonic(), done, None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if stage not in self._stages or done <= self._stages[stage][1]:
            self.start(stage, done)
        (began, first, shown), now = self._stages[stage], time.monotonic()
        is_live = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        is_due = now >= (began + self.delay if shown is None else shown + (0.2 if is_live else 30))
        if done >= total:
            self._stages.pop(stage, None)
            if shown is not None:
                self._write(f"{stage}: {total:,} in {now - began:,.0f} s", is_live, "\n")
        elif is_due and done > first:
            self._stages[stage] = began, first, now
            left = (now - began) * (total - done) / (done - first)
            self._write(f"{stage}: {done:,} of {total:,}, about {left:,.0f} s left", is_live, "")

    @staticmethod
    def _write(text: str, is_live: bool, end: str) -> None:
        print(f"\r{text:60}{end}" if is_live else f"{text}\n", end="", file=sys.stderr, flush=True)


def as_progress(choice: Progress | bool) -> Progress:
    """A `ProgressLine` for True, nothing for False, or else the function itself."""
    if isinstance(choice, bool):
        return ProgressLine() if choice else no_progress
    return choice


def start_stage(progress: Progress, stage: str) -> None:
    """Start a `ProgressLine`'s clock, for a stage whose first step may take long."""
    if isinstance(progress, ProgressLine):
        progress.start(stage)
