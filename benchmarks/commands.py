"""How long users wait for each command, imports included: `python -m benchmarks.commands`."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = (
    "example",
    "reproduce",
    "fit wine.csv --target target --output wine.qxor",
    "fit wine.csv --target target --output wine.qxor --model qelm-cv",
    "compare wine.csv --target target --report out",
    "compare 2k.csv --target y",
    "fit 100k.csv --target y --output model.qxor",
    "predict model.qxor 100k.csv",
    "predict model.qxor 1000k.csv",
    "fit 100k-text.csv --target y --output text.qxor",
    "predict text.qxor 1000k-text.csv",
    "tomography model.qxor --row 1,1,1,1,1,1,1,1 --qubits 0,1,2,3 --shots 1024",
    "series 2k-series.csv --target load",
    "series 20k-series.csv --target load",
    "export model.qxor",
    "backends",
    "jobs",
    "plan wine.qxor wine.csv --backend fake:fez --backend fake:garnet",
    "plan model.qxor 100k.csv --backend fake:fez --backend fake:garnet",
    "measure wine.qxor wine.csv --backend fake:fez --shots 256 --output run.qxm",
    "collect run.qxm",
    "predict wine.qxor wine.csv --backend run.qxm",
    "study transpile",
    "study all --report out",
    "angles --pulse-file row.spinq",
    "pulses row.spinq",
    "calibrate --output device.toml",
    "experiment --emulate",
)
# In a process of its own, since a child's peak memory starts from its parent's.
WRITE_DATA = """
import numpy as np, pandas as pd
from sklearn.datasets import load_wine
load_wine(as_frame=True).frame.to_csv("wine.csv", index=False)
X = np.random.default_rng(0).normal(size=(1_000_000, 8)).round(5)
table = pd.DataFrame(X, columns=list("abcdefgh")).assign(y=X[:, 0] * X[:, 1] > 0)
table.to_csv("1000k.csv", index=False)
table[:100_000].to_csv("100k.csv", index=False)
table[:2_000].to_csv("2k.csv", index=False)
times = pd.date_range("2000", periods=len(X), freq="min")
series = pd.DataFrame({"time": times, "load": np.sin(np.arange(len(X)) / 3).round(4)})
for count in (2, 20):
    series[: 1000 * count].to_csv(f"{count}k-series.csv", index=False)
series[::-1].to_csv("1000k-series.csv", index=False, date_format="%d/%m/%Y %H:%M")
for name, words in {"f": 2, "g": 3, "h": 50}.items():
    table[name] = "kind " + (table[name].abs() * 1000 % words).astype(int).astype(str)
table.loc[::50, ["a", "h"]] = None
table.to_csv("1000k-text.csv", index=False)
table[:100_000].to_csv("100k-text.csv", index=False)
"""
# Without the fit, which takes far longer.
READ_SERIES = """
import time
from pathlib import Path
from qxor_qiskit.io.series import TableFormat, Timing, read_series
start = time.perf_counter()
read_series(Path("1000k-series.csv"), ["load"], Timing(), TableFormat(), note=len)
print(f"Reading and checking a series of a million rows: {time.perf_counter() - start:.1f} s\\n")
"""


def measure(command: str, folder: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes on Linux."""
    arguments = [sys.executable, "-m", "qxor_qiskit", *shlex.split(command)]
    start = time.perf_counter()
    process = subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"qxor {command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", WRITE_DATA], cwd=folder, check=True)
        subprocess.run([sys.executable, "-c", READ_SERIES], cwd=folder, check=True)
        print("| Command | Time | Peak memory |\n| --- | --- | --- |")
        for command in COMMANDS:
            seconds, megabytes = min(measure(command, Path(folder)) for _ in range(2))
            print(f"| `qxor {command}` | {seconds:.1f} s | {megabytes:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
