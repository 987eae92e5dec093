"""Calls whose last bits depend on the BLAS. As a script, it leaves each one unfinished."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Reset
from qiskit.quantum_info import random_unitary
from threadpoolctl import threadpool_info

from qxor_qiskit import (
    ExecutionOptions,
    QELMClassifier,
    QELMFeatures,
    QELMRegressor,
    QELMRegressorCV,
    QRCRegressor,
    QuantumKernel,
    VQCClassifier,
    resumable,
    tomography,
)
from qxor_qiskit.execution.fingerprint import fingerprint
from tests.conformance.strict import StrictBackend, make_target

RAW = np.random.default_rng(0).normal(size=(6, 40))
DATA = RAW @ np.random.default_rng(1).normal(size=(40, 3)) / 6
LABELS = [0, 1] * 3


def features(**settings):
    return lambda X, **on: QELMFeatures(2, **on, **settings).fit(X).transform(X[:2])


def moved(X, **on):
    return QELMRegressor(1).fit(X, X[:, 0]).set_params(**on).predict(X[:2])


def adaptive(X, **on):
    model = QELMClassifier(1, adapt=False).fit(X, LABELS)
    return model.set_params(execution=ExecutionOptions(adaptive_shots=True), **on).predict(X)


def search(X, **on):
    choices = {"alpha": [1, 2], "time": 1, "observables": ["Z"]}
    return QELMRegressorCV(1, cv=2, random_state=0, **choices, **on).fit(X, X[:, 0]).predict(X[:1])


def training(X, **on):
    return VQCClassifier(1, n_layers=1, batch_size=1, max_iter=8, **on).fit(X, LABELS).weights_


def forecast(X, **on):
    return QRCRegressor(2, window=2, random_state=0, **on).fit(X.reshape(-1, 1)).forecast(2)


def state(X, backend, shots):
    circuit = QuantumCircuit(2)
    circuit.unitary(random_unitary(4, 0).power(X[0, 0]), [0, 1])
    return tomography(circuit, backend, shots=shots).density_matrix.data


CALLS = {
    "fitted": features(trotter_fitted=True, trotter_steps=3),
    "exact": features(trotter_steps="exact"),
    "unseeded": features(reservoir="random"),
    "kernel": lambda X, **on: QuantumKernel(2, **on).fit(X[:2]).transform(X[2:3]),
    **{call.__name__: call for call in (moved, adaptive, search, training, forecast, state)},
}


def device():
    target = make_target()
    target.add_instruction(Reset(), {(qubit,): None for qubit in range(target.num_qubits)})
    return StrictBackend(target=target)


def run(name, X, backend):
    return np.asarray(CALLS[name](X, backend=backend, shots=64))


def leave_unfinished(name, X):
    """Interrupt a block after the call, and return the call's result."""
    backend = device()
    with suppress(KeyboardInterrupt), resumable():
        result = run(name, X, backend)
        assert backend.jobs
        raise KeyboardInterrupt
    return result


def arithmetic():
    """The BLAS kernels, and a hash of the bits of some angles."""
    kernels = {one.get("architecture") for one in threadpool_info()} - {None}
    model = QELMFeatures(2, trotter_fitted=True, trotter_steps=3).fit(DATA)
    return [sorted(kernels), fingerprint(DATA), fingerprint(model.query_)]


if __name__ == "__main__":
    for name in CALLS:
        os.environ["QXOR_JOB_STORE"] = str(folder := Path(sys.argv[1], name))
        result = leave_unfinished(name, DATA)
        np.save(folder / "result.npy", result)
    print(json.dumps(arithmetic()))
