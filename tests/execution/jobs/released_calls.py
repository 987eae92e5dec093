"""Calls that earlier releases left unfinished in a job store.

Release 0.1.0 left `CALLS` in `interrupted_calls_v1.sql` after 4 jobs, or training after 6.
Release 0.2.0 left `LATER_CALLS` in `interrupted_calls_v2.sql` after 4 jobs, or "moved" after 14.
"""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import zz_feature_map

from qxor_qiskit import (
    ExecutionOptions,
    QELMFeatures,
    QELMRegressor,
    QuantumKernel,
    tomography,
    xor_vqc,
)

X = np.array([[0.3, 1.1], [-0.8, 0.2], [1.5, -1.2]])


def features(backend, **settings):
    return QELMFeatures(2, scale=False, backend=backend, shots=200, **settings).fit_transform(X)


def nested(backend):
    encoding = QuantumCircuit(2)
    encoding.append(zz_feature_map(2).to_gate(), [0, 1])
    return features(backend, encoding=encoding)


def training(backend):
    model = xor_vqc(backend=backend, shots=100, max_iter=1, random_state=None)
    return model.fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])


def bell(backend):
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.cx(0, 1)
    return tomography(circuit, backend, shots=200)


CALLS = {
    "plain": features,
    "pairs": lambda backend: features(backend, observables="weight-two", alpha=0.7),
    "mitigated": lambda backend: features(
        backend, execution=ExecutionOptions(readout_mitigation=True)
    ),
    "nested": nested,
    "training": training,
    "tomography": bell,
    "matrix": lambda backend: features(backend, trotter_steps="exact"),
}


def moved(backend):
    model = QELMRegressor(2, scale=False).fit(X[:, :1], X[:, 1])
    # That release kept these unrounded, and so do the files that it saved.
    model.angle_percentiles_ = np.percentile(model.angles(X[:, :1]), [0, 2, 16, 50, 84, 98, 100], 0)
    return model.set_params(backend=backend, shots=200).predict(X[:, :1])


def kernel(backend):
    return QuantumKernel(2, scale=False, backend=backend, shots=200).fit(X).transform(X + 1)


LATER_CALLS = CALLS | {
    "moved": moved,
    "kernel": kernel,
    "probabilities": lambda backend: features(
        backend, observables="probabilities", time=(1, 2), trotter_steps=2
    ),
    "once": lambda backend: features(backend, measure_once=True),
    "unseeded": lambda backend: features(backend, disorder=0.3),
}
