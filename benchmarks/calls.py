"""How long each public call takes, on a small and a large input: `python -m benchmarks.calls`.

The large input has ten times the rows. Imports and Numba's first loads are left out, by running
the small one twice. Arguments choose calls by a part of their name.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from qiskit.circuit.library import zz_feature_map
from sklearn.datasets import make_classification

import qxor_qiskit as qx
from benchmarks.tables import duration

SIZES = (200, 2000)
DEVICE = "fake:kingston"


class Inputs:
    """A table of seven columns and three classes, a series, and models that are fitted to them."""

    def __init__(self, n_rows: int, folder: Path) -> None:
        self.X, self.y = make_classification(
            n_rows, 7, n_informative=4, n_classes=3, random_state=n_rows
        )
        self.target = np.sin(self.X[:, 0]) + self.X[:, 1] * self.X[:, 2]
        self.wave = np.sin(np.arange(n_rows + 1.0) / 3)[:, None] ** 3
        self.series = self.wave[:-1], self.wave[1:, 0]
        self.frame = pd.DataFrame(self.X).add_prefix("x").assign(kind=self.y.astype(str))
        self.xor = qx.make_xor(n_rows // 4, random_state=0)
        self.model_file, self.record_file = folder / "model.qxor", folder / "run.qxm"

    def qelm(self, **settings: object) -> qx.QELMClassifier:
        return qx.QELMClassifier(random_state=0).fit(self.X, self.y).set_params(**settings)

    @cached_property
    def reservoir(self) -> qx.QRCRegressor:
        return qx.QRCRegressor(random_state=0).fit(*self.series)

    @cached_property
    def record(self) -> qx.Measurements:
        return self.qelm(backend=DEVICE, shots=256).measure(self.X)


def _saved_and_loaded(given: Inputs) -> object:
    qx.save_model(given.qelm(), given.model_file)
    return qx.load_model(given.model_file)


def _replayed(given: Inputs) -> object:
    given.record.save(given.record_file)
    return given.qelm(backend=qx.load_measurements(given.record_file)).predict(given.X)


def _kicked(given: Inputs) -> object:
    circuit = qx.kicked_ising(30, 12, 7)
    model = qx.QELMFeatures(encoding=circuit, reservoir=None, backend="approximate")
    return model.fit_transform(given.X)


CALLS: dict[str, Callable[[Inputs], object]] = {
    "TableEncoder.fit_transform": lambda d: qx.TableEncoder().fit_transform(d.frame, d.y),
    "QELMFeatures.fit_transform": lambda d: qx.QELMFeatures().fit_transform(d.X),
    "QELMClassifier.fit": lambda d: d.qelm(),
    "QELMRegressor.fit": lambda d: qx.QELMRegressor().fit(d.X, d.target),
    "QELMClassifierCV.fit": lambda d: qx.QELMClassifierCV().fit(d.X, d.y),
    "QELMRegressorCV.fit": lambda d: qx.QELMRegressorCV().fit(d.X, d.target),
    "VQCClassifier.fit": lambda d: qx.VQCClassifier(random_state=0).fit(d.X, d.y),
    "VQCRegressor.fit": lambda d: qx.VQCRegressor(random_state=0).fit(d.X, d.target),
    "QuantumKernel.fit_transform": lambda d: qx.QuantumKernel().fit_transform(d.X),
    "QRCRegressor.fit": lambda d: qx.QRCRegressor().fit(*d.series),
    "QRCRegressor.forecast": lambda d: d.reservoir.forecast(len(d.X) // 10),
    "QRCRegressor.capacity": lambda d: d.reservoir.capacity(10 * len(d.X)),
    "QRCRegressor.window_error": lambda d: d.reservoir.window_error(d.series[0]),
    "predict with shots": lambda d: d.qelm(shots=1024).predict(d.X),
    "predict on aer": lambda d: d.qelm(backend="aer", shots=1024).predict(d.X),
    "predict on an IBM snapshot": lambda d: d.qelm(backend=DEVICE, shots=1024).predict(d.X),
    "predict on fake:garnet": lambda d: d.qelm(backend="fake:garnet", shots=1024).predict(d.X),
    "predict on fake:forte": lambda d: d.qelm(backend="fake:forte", shots=1024).predict(d.X),
    "predict on nmr": lambda d: qx.xor_qelm(n_qubits=2, backend="nmr").fit(*d.xor).score(*d.xor),
    "kicked_ising, approximate": _kicked,
    "plan_predict": lambda d: d.qelm(backend=DEVICE, shots="auto").plan_predict(d.X),
    "measure": lambda d: d.qelm(backend=DEVICE, shots=256).measure(d.X),
    "save, load and replay measurements": _replayed,
    "Measurements.table": lambda d: d.record.table(),
    "rehearsal with measured": lambda d: qx.rehearsal(DEVICE, measured=d.record),
    "save_model and load_model": _saved_and_loaded,
    "to_qasm": lambda d: qx.to_qasm(d.qelm()),
    "repeat_columns": lambda d: qx.repeat_columns(zz_feature_map(14), 7),
    "device_graph": lambda d: qx.device_graph(DEVICE, len(d.X) // 20),
    "diagnose": lambda d: qx.diagnose(d.qelm(), d.X),
    "tomography": lambda d: qx.tomography(
        d.qelm().bind(d.X[0]), DEVICE, qubits=range(3), shots=len(d.X)
    ),
    "compare, classes": lambda d: qx.compare(d.X, d.y),
    "compare, numbers": lambda d: qx.compare(d.X, d.target, qx.QELMRegressor()),
    "compare_series": lambda d: qx.compare_series(qx.QRCRegressor(), *d.series),
    "compare_plans": lambda d: qx.compare_plans(
        d.qelm(), d.X, backends=[DEVICE, "fake:garnet", "fake:forte"]
    ),
    "accuracy_study": lambda d: qx.accuracy_study(
        {"shots": [64, 1024]}, qx.QELMClassifier(), d.X, d.y, progress=False
    ),
    "transpile_study": lambda d: qx.transpile_study(d.qelm(), DEVICE, d.X, d.y, progress=False),
    "train_noise_aware": lambda d: qx.train_noise_aware(
        qx.VQCClassifier(max_iter=50).fit(*d.xor), *d.xor, "nmr", drift_hz=20
    ),
}


def main() -> None:
    print(f"| Call | {SIZES[0]:,} rows | {SIZES[1]:,} rows |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        small, large = (Inputs(n_rows, Path(folder)) for n_rows in SIZES)
        for name, call in CALLS.items():
            if not sys.argv[1:] or any(part in name for part in sys.argv[1:]):
                times = []
                for given in (small, small, large):
                    start = time.perf_counter()
                    call(given)
                    times.append(duration(time.perf_counter() - start))
                print(f"| {name} | {times[1]} | {times[2]} |", flush=True)


if __name__ == "__main__":
    main()
