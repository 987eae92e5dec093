"""QRCRegressor beside reservoirpy's echo state network, on NARMA10 and the Santa Fe laser.

    python -m benchmarks.accuracy.series [--seeds N]

Errors are mean squared errors over the variance of the test targets. NARMA10 has inputs uniform on
[0, 0.5], with 200 steps of washout, 3,000 to train and 1,000 to test. The laser series (Huebner et
al., 1989) comes with reservoirpy. Its next value is predicted, with 1,400 steps to train and the
next 600 to test. A tuned model takes the best of 12 settings, judged on the last quarter of the
training steps. Both kinds of model have 336 features.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from reservoirpy.datasets import santafe_laser
from reservoirpy.nodes import Reservoir
from sklearn.model_selection import ParameterGrid

from qxor_qiskit import QRCRegressor
from qxor_qiskit.models.linear.ridge import fit_moments

N_FEATURES = 336
QUANTUM = ParameterGrid(
    {"n_qubits": [7], "input_qubits": [[0], [0, 1]], "alpha": [0.25, 0.5, 1], "time": [1.25, 2]}
)
ECHO = ParameterGrid({"sr": [0.5, 0.9, 1.0], "input_scaling": [0.01, 0.05, 0.2, 1]})


class Task(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray
    washout: int
    n_fitted: int

    def error(self, predicted: np.ndarray) -> float:
        true = self.targets[self.n_fitted :]
        return float(np.mean((predicted[self.n_fitted :] - true) ** 2) / true.var())

    def for_tuning(self) -> "Task":
        n = self.n_fitted
        return Task(self.inputs[:n], self.targets[:n], self.washout, n * 3 // 4)


def narma10(seed: int) -> Task:
    u, y = np.random.default_rng(seed).uniform(0, 0.5, 4200), np.zeros(4201)
    for t in range(9, len(u)):
        y[t + 1] = 0.3 * y[t] + 0.05 * y[t] * y[t - 9 : t + 1].sum() + 1.5 * u[t - 9] * u[t] + 0.1
    return Task(u[:, None], y[1:], 200, 3200)


def laser() -> Task:
    values = np.ravel(santafe_laser()).astype(float)
    return Task(values[:2000, None], values[1:2001], 100, 1400)


def quantum(task: Task, **settings: object) -> float:
    model = QRCRegressor(washout=task.washout, random_state=0, **settings)
    model.fit(task.inputs[: task.n_fitted], task.targets[: task.n_fitted])
    return task.error(model.predict(task.inputs))


def echo(task: Task, **settings: float) -> float:
    """With the quantum model's own readout, so that only the reservoirs differ."""
    known, fitted = task.inputs[: task.n_fitted], slice(task.washout, task.n_fitted)
    bias = np.random.default_rng(0).uniform(-0.3, 0.3, N_FEATURES)
    reservoir = Reservoir(N_FEATURES, bias=bias, seed=0, **settings)
    states = reservoir.run((task.inputs - known.mean()) / known.std())
    block = states[fitted], task.targets[fitted, None]
    moments, penalties = fit_moments([block], task.n_fitted - task.washout)
    weights, intercept = moments.solve(penalties)
    return task.error((states @ weights + intercept)[:, 0])


def tuned(model: Callable[..., float], grid: ParameterGrid, task: Task) -> float:
    return model(task, **min(grid, key=lambda settings: model(task.for_tuning(), **settings)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=3, help="draws of NARMA10")
    tasks = {f"NARMA10 {seed}": narma10(seed) for seed in range(parser.parse_args().seeds)}
    models = {
        "QRCRegressor()": quantum,
        "  tuned": partial(tuned, quantum, QUANTUM),
        "  1,000 shots": partial(quantum, shots=1_000),
        "  10,000 shots": partial(quantum, shots=10_000),
        "echo state network, tuned": partial(tuned, echo, ECHO),
    }
    errors = {
        title: {name: model(task) for name, model in models.items()}
        for title, task in (tasks | {"Santa Fe": laser()}).items()
    }
    print(pd.DataFrame(errors).to_string(float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
