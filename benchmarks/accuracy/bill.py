"""What `shots="auto"`, packing and twirling cost in device time and in accuracy.

    python -m benchmarks.accuracy.bill [sets|others|lifelike|packing] [--seeds N]

`sets` and `others` rehearse `fake:fez`. `lifelike` and `packing` run on the tests' mock of a device
that is worse than it states. Each set is split in halves, to train exactly and to test.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from copy import copy

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, load_wine, make_friedman1
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from benchmarks.accuracy.data import classic_sets
from qxor_qiskit import (
    ExecutionOptions,
    QELMClassifier,
    QELMRegressor,
    QRCRegressor,
    QuantumKernel,
    VQCClassifier,
    WeakSignalWarning,
    get_backend,
)
from tests.models.lifelike import Lifelike

PLAIN = ExecutionOptions(rows_per_circuit=1, suppress_errors=False)
UNPACKED = ExecutionOptions(rows_per_circuit=1)
Row = dict[str, object]


def halves(X: np.ndarray, y: np.ndarray, seed: int) -> tuple[tuple, tuple]:
    classes = y if y.dtype.kind == "i" else None
    parts = train_test_split(X, y, test_size=0.5, stratify=classes, random_state=seed)
    return (parts[0], parts[2]), (parts[1], parts[3])


def moved(model, backend, shots="auto", execution=None):
    return copy(model).set_params(backend=backend, shots=shots, execution=execution)


def sets(seed: int) -> Iterator[Row]:
    fez = get_backend("fake:fez")
    friedman = {
        f"Friedman 1, {d} columns": make_friedman1(500, d, random_state=seed) for d in (5, 10)
    }
    for name, data in (classic_sets() | friedman).items():
        train, test = halves(*data, seed)
        kind = QELMRegressor if name in friedman else QELMClassifier
        model = kind(random_state=seed).fit(*train)
        auto, start = moved(model, fez), time.perf_counter()
        plan, seconds = auto.plan_predict(test[0]), time.perf_counter() - start
        there = moved(model, fez).fit(*train)
        yield {
            "case": name,
            "seconds to plan": seconds,
            "plain s": moved(model, fez, 4096, PLAIN).plan_predict(test[0]).device_seconds,
            "auto s": plan.device_seconds,
            "exact": model.score(*test),
            "auto": auto.score(*test),
            "fit s": there.usage_.device_seconds,
            "fitted there": there.score(*test),
        }


def others(seed: int) -> Iterator[Row]:
    """A kernel, a series model, and a VQC that takes one more step on the device."""
    fez, (train, test) = get_backend("fake:fez"), halves(*load_wine(return_X_y=True), seed)
    kernel = make_pipeline(QuantumKernel(4, random_state=seed), SVC(kernel="precomputed"))
    steps = np.arange(300)
    wave = np.sin(steps / 5) + 0.5 * np.sin(steps / 2.3)
    series = QRCRegressor(random_state=seed).fit(wave[:200, None], wave[1:201])
    vqc = VQCClassifier(4, random_state=seed).fit(*train)
    kernel.fit(*train)
    for way, where in {"plain": (fez, 4096, PLAIN), "auto": (fez,)}.items():
        on_fez = moved(kernel[0], *where)
        score = kernel[1].score(on_fez.transform(test[0]), test[1])
        yield {"case": "kernel", way: score, f"{way} s": on_fez.usage_.device_seconds}
        on_fez = moved(series, *where)
        score = on_fez.score(wave[200:-1, None], wave[201:])
        yield {"case": "series", way: score, f"{way} s": on_fez.usage_.device_seconds}
        on_fez = moved(vqc, *where).set_params(warm_start=True, max_iter=1)
        seconds = on_fez.fit(train[0][:16], train[1][:16]).usage_.device_seconds
        yield {"case": "VQC step", way: on_fez.score(*test), f"{way} s": seconds}


def lifelike(seed: int) -> Iterator[Row]:
    """Five qubits on a line of 14, at 1,024 shots. The weak qubit is on the best stated line."""
    digits = halves(*load_digits(n_class=8, return_X_y=True), seed)
    friedman = halves(*make_friedman1(600, 5, random_state=seed), seed)
    cases = {
        "eight steps": (QELMClassifier(5, trotter_steps=8, time=2.0), digits),
        "classifier": (QELMClassifier(5), digits),
        "regressor": (QELMRegressor(5), friedman),
    }
    for name, (model, (train, test)) in cases.items():
        model.set_params(random_state=seed).fit(*train)
        test = test[0][:300], test[1][:300]
        plain = moved(model, device := Lifelike(14, seed), 1024, PLAIN)
        row = {"case": name, "exact": model.score(*test), "plain": plain.score(*test)}
        row["default"] = moved(model, Lifelike(14, seed), 1024).score(*test)
        circuit = device.jobs[0].circuits[0]
        read = [
            circuit.find_bit(one.qubits[0]).index for one in circuit.get_instructions("measure")
        ]
        weak = {read[seed % len(read)]: 0.15}
        row["weak, plain"] = moved(model, Lifelike(14, seed, weak), 1024, PLAIN).score(*test)
        yield row | {"weak, default": moved(model, Lifelike(14, seed, weak), 1024).score(*test)}


def packing(seed: int) -> Iterator[Row]:
    """Five qubits on a line of 40 with crosstalk, at 1,024 shots."""
    train, test = halves(*load_digits(n_class=8, return_X_y=True), seed)
    test = test[0][:300], test[1][:300]
    for name, settings in {
        "classifier": {},
        "eight steps": {"trotter_steps": 8, "time": 2.0},
    }.items():
        model = QELMClassifier(5, random_state=seed, **settings).fit(*train)
        row = {"case": name, "exact": model.score(*test)}
        for way, options in {"one place": UNPACKED, "packed": None}.items():
            row[way] = moved(model, Lifelike(40, seed), 1024, options).score(*test)
        yield row


def main() -> None:
    tables = {one.__name__: one for one in (sets, others, lifelike, packing)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", nargs="?", choices=tables, default="sets")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", WeakSignalWarning)
    rows = [row for seed in range(arguments.seeds) for row in tables[arguments.table](seed)]
    print(pd.DataFrame(rows).groupby("case", sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
