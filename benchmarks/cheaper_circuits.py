"""Our reservoir circuits beside stock Qiskit's: gates, depth, and error under device noise.

    python -m benchmarks.cheaper_circuits [gates] [depth] [noise]

"Stock" is `PauliEvolutionGate` with Qiskit's product formulas, through `transpile` at level 3.
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.result import sampled_expectation_value
from qiskit.synthesis import LieTrotter, SuzukiTrotter

from qxor_qiskit import QELMFeatures, get_backend, make_xor, transpile_study, xor_qelm
from qxor_qiskit.circuits.reservoir.hamiltonians import ising_hamiltonian
from qxor_qiskit.execution.executor import Executor

TOLERANCE = 0.05
SHOTS = 32_768
TUTORIAL = {"n_qubits": 4, "coupling": 1.0, "hx": 0.9, "hz": 0.8, "time": 2.0}
CHANGES: list[dict[str, Any]] = [
    {},
    {"time": 1.0},
    {"time": 4.0},
    {"coupling": 0.5, "hx": 1.5, "hz": 0.3},
    {"coupling": 2.0, "hx": 0.5, "hz": 1.2},
    {"n_qubits": 6},
    {"n_qubits": 8},
]
STOCK_STEPS = {1: (1, 2, 3, 4, 6, 8, 12, 16), 2: (1, 2, 3, 4, 5, 6, 7, 8, 10, 12), 4: (1, 2, 3)}


def stock_model(settings: dict[str, Any], order: int, steps: int) -> QELMFeatures:
    terms = {name: value for name, value in settings.items() if name != "time"}
    formula = LieTrotter(reps=steps) if order == 1 else SuzukiTrotter(order, reps=steps)
    evolution = PauliEvolutionGate(ising_hamiltonian(**terms), settings["time"])
    return QELMFeatures(scale=False, reservoir=formula.synthesize(evolution))


def stock_circuits(model: QELMFeatures, backend: Any) -> list[QuantumCircuit]:
    """The model's circuit measured in X, Y and Z, as plain Qiskit compiles it."""
    circuits = [model.circuit_ for _ in "XYZ"]
    circuits[1].sdg(circuits[1].qubits)
    for circuit in circuits[:2]:
        circuit.h(circuit.qubits)
    measured = [circuit.measure_all(inplace=False) for circuit in circuits]
    return transpile(measured, backend, optimization_level=3, seed_transpiler=0)


def stock_features(model: QELMFeatures, backend: Any, X: np.ndarray) -> np.ndarray:
    circuits = stock_circuits(model, backend)
    bound = [circuit.assign_parameters(row) for row in X for circuit in circuits]
    counts = backend.run(bound, shots=SHOTS, seed_simulator=0).result().get_counts()
    labels = ["IIIZ", "IIZI", "IZII", "ZIII"]
    values = [[sampled_expectation_value(one, label) for label in labels] for one in counts]
    return np.reshape(values, (len(X), 3, 4)).swapaxes(1, 2).reshape(len(X), -1)


def gate_counts(change: dict[str, Any]) -> dict[str, Any]:
    """The fewest CZ on FakeTorino with which each kind of circuit meets the tolerance."""
    settings, torino = TUTORIAL | change, get_backend("fake:torino")
    if settings["n_qubits"] == 4:
        X = make_xor(random_state=0)[0]
    else:
        X = np.random.default_rng(0).uniform(-np.pi, np.pi, (480, settings["n_qubits"]))

    def ours(**trotter: Any) -> QELMFeatures:
        return QELMFeatures(scale=False, **settings, **trotter).fit(X)

    exact = ours(trotter_steps="exact").transform(X)

    def error(model: QELMFeatures) -> float:
        return np.abs(model.transform(X) - exact).max()

    def shortest(build: Callable[[int], QELMFeatures]) -> QELMFeatures:
        return next(model for model in map(build, count(1)) if error(model) <= TOLERANCE)

    stock = shortest(lambda steps: stock_model(settings, 2, steps).fit(X))
    row = settings | {"stock": stock_circuits(stock, torino)[2].count_ops()["cz"]}
    for name, model in {
        "layered": shortest(lambda steps: ours(trotter_steps=steps)),
        "fitted": shortest(lambda steps: ours(trotter_steps=steps, trotter_fitted=True)),
        "tolerance": ours(trotter_tolerance=TOLERANCE),
    }.items():
        row[name] = Executor(torino).transpile(model.query_).count_ops()["cz"]
        row[f"{name} error"] = error(model)
    return row


def depths() -> Iterator[dict[str, Any]]:
    for n_qubits in (50, 100):
        model = QELMFeatures(n_qubits, scale=False, trotter_steps=4)
        backends = ["fake:torino", "fake:sherbrooke", "fake:fez"]
        table = transpile_study(model, backends, levels=[2], steps=[4]).table
        columns = ["backend", "circuit", "two_qubit_gates", "two_qubit_depth", "swaps"]
        yield from ({"n_qubits": n_qubits} | row for row in table[columns].to_dict("records"))


def noisy_errors(name: str) -> dict[str, Any]:
    """Both sides run on the fake device itself, on rows that the study did not see."""
    backend, X = get_backend(name), make_xor(5, random_state=1)[0]
    model = QELMFeatures(scale=False, **TUTORIAL)
    exact = QELMFeatures(scale=False, **TUTORIAL, trotter_steps="exact").fit_transform(X)

    def rms(features: np.ndarray) -> float:
        return np.sqrt(np.mean((features - exact) ** 2))

    study = transpile_study(xor_qelm(), backend, noise=True)
    [chosen] = study.table[study.table["recommended"]].to_dict("records")
    ours = rms(model.set_params(**study.recommend(), shots=SHOTS, random_state=0).fit_transform(X))
    stock = {
        (order, steps): rms(stock_features(stock_model(TUTORIAL, order, steps).fit(X), backend, X))
        for order, counts in STOCK_STEPS.items()
        for steps in counts
    }
    best = min(stock, key=lambda key: stock[key])
    return {
        "backend": name,
        "recommended": f"{chosen['circuit']}, {chosen['steps']} steps",
        "predicted": chosen["feature_error"],
        "ours": ours,
        "best stock": "order {}, {} steps".format(*best),
        "stock": stock[best],
        "ratio": ours / stock[best],
    }


def main() -> None:
    parts = {
        "gates": lambda: map(gate_counts, CHANGES),
        "depth": depths,
        "noise": lambda: map(noisy_errors, ["fake:manila", "fake:torino"]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part called {unknown.pop()!r}")
    for part in chosen:
        print(pd.DataFrame(parts[part]()).round(4).to_string(index=False), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
