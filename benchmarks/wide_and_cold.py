"""The slowest ordinary work: `python -m benchmarks.wide_and_cold [CHECKOUT]`.

Each job runs in a new process. Given another checkout of this project, it runs there too, and exact
results are compared. For those, that checkout gets the first 8 of 50 rows, and its time is scaled.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.tables import duration, markdown

# It prints the seconds for `n_rows`, of which the first `n_run` are run, and the first row.
_FEATURES = """
import json, sys, time, numpy as np
from qxor_qiskit import QELMFeatures
settings, n_columns, n_rows, n_run = json.loads(sys.argv[1])
X = np.random.default_rng(0).uniform(-2, 2, (n_rows, n_columns))[:n_run]
QELMFeatures(2).fit_transform(X[:, :2])
def timed(call):
    start = time.perf_counter()
    return call(X), time.perf_counter() - start
model = QELMFeatures(scale=False, **settings)
features, seconds = timed(model.fit_transform)
if n_run < n_rows:
    seconds += timed(model.transform)[1] * (n_rows - n_run) / n_run
print(json.dumps([seconds, features[0].tolist()]))
"""
_JOBS = {
    "1,000 columns with `scale=False`, 50 rows": ({}, 1000, 50),
    "Weight-two bank, 100 qubits, 4 steps, one row": (
        {"observables": "weight-two", "trotter_steps": 4},
        100,
        1,
    ),
}
# It prints the seconds of a first call, which imports the provider's packages, and of a second.
_TWICE = """
import json, sys, time, numpy as np
from qxor_qiskit import QELMFeatures, QRCRegressor, transpile_study
X, wave, times = np.random.default_rng(0).normal(size=(50, 100)), np.sin(np.arange(201) / 3), []
for _ in range(2):
    start = time.perf_counter()
    exec(sys.argv[1])
    times.append(time.perf_counter() - start)
print(json.dumps(times))
"""
_SAMPLED = {
    "20 qubits, 2 steps, 1,024 ideal shots, 50 rows": (
        "QELMFeatures(20, trotter_steps=2, shots=1024).fit_transform(X[:, :20])"
    ),
    "12 qubits, 2 uploads, 4 steps, `fake:fez`, 10 rows": (
        "QELMFeatures(12, n_uploads=2, trotter_steps=4, backend='fake:fez')"
        ".fit_transform(X[:10, :12])"
    ),
    "`QRCRegressor` on `fake:fez`, 200 steps": (
        "QRCRegressor(backend='fake:fez').fit(wave[:-1, None], wave[1:])"
    ),
    "A ring of 100 qubits, 3 steps, `fake:fez`, 20 rows": (
        "QELMFeatures(100, trotter_steps=3, reservoir='ring', backend='fake:fez')"
        ".fit_transform(X[:20])"
    ),
    "`transpile_study` of 12 qubits on `fake:fez`": (
        "transpile_study(QELMFeatures(12).fit(X[:, :12]), 'fake:fez')"
    ),
}


def _python(checkout: Path, *arguments: str, **variables: str) -> bytes:
    path = os.pathsep.join([str(checkout), str(checkout / "backends")])
    environment = os.environ | variables | {"PYTHONPATH": path}
    return subprocess.check_output([sys.executable, *arguments], cwd=checkout, env=environment)


def _cold_reproduce_seconds(checkout: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        caches = {"PYTHONPYCACHEPREFIX": folder, "NUMBA_CACHE_DIR": folder}
        start = time.perf_counter()
        _python(checkout, "-m", "qxor_qiskit", "reproduce", "--output", folder, **caches)
        return time.perf_counter() - start


def main() -> None:
    checkouts = [Path(__file__).parents[1], *(Path(name).resolve() for name in sys.argv[1:2])]
    times = {}
    for title, job in _JOBS.items():
        found = [
            json.loads(_python(checkout, "-c", _FEATURES, json.dumps([*job, min(job[-1], n_run)])))
            for checkout, n_run in zip(checkouts, (50, 8), strict=False)
        ]
        np.testing.assert_allclose(found[0][1], found[-1][1], rtol=0, atol=1e-9)
        times[title] = [seconds for seconds, _ in found]
    for title, call in _SAMPLED.items():
        found = [json.loads(_python(checkout, "-c", _TWICE, call)) for checkout in checkouts]
        times[title], times[f"{title}, again"] = np.transpose(found).tolist()
    times["`qxor reproduce`, no caches"] = list(map(_cold_reproduce_seconds, checkouts))
    rows = [
        (title, duration(ours), *(f"{duration(t)} ({t / ours:.1f}x)" for t in theirs))
        for title, (ours, *theirs) in times.items()
    ]
    print(markdown(("Work", "This checkout", "The other")[: 1 + len(checkouts)], rows))


if __name__ == "__main__":
    main()
