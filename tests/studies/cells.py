"""Work for sweeps, importable by worker processes."""

import os
from pathlib import Path


def square(value, log=None):
    if log:
        with Path(log).open("a") as file:
            file.write(f"{value}\n")
    if value == "crash":
        os._exit(1)
    return {"square": value**2}
