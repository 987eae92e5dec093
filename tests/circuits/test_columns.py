"""How the parameters of a user's circuit meet the columns."""

import numpy as np
import pytest
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qxor_qiskit import (
    QELMClassifierCV,
    QELMFeatures,
    QRCFeatures,
    QuantumKernel,
    VQCClassifier,
    repeat_columns,
)

X = np.random.default_rng(0).uniform(-1, 1, (12, 2))
FEATURE_MAP = QuantumCircuit(3)
for qubit, angle in enumerate([*ParameterVector("x", 2), Parameter("θ")]):
    FEATURE_MAP.ry(angle, qubit)
FIELDS = SparsePauliOp(["IIY", "IYI", "YII"], np.array(ParameterVector("x", 3)))
BARE = {"reservoir": None, "observables": ["Z0", "Z1", "Z2"]}


@pytest.mark.parametrize(
    "model",
    [
        *(kind(encoding=FEATURE_MAP) for kind in (QELMFeatures, QuantumKernel, VQCClassifier)),
        QELMClassifierCV(encoding=["angle", FEATURE_MAP]),
        QRCFeatures(encoding=FEATURE_MAP),
        QELMFeatures(reservoir=FIELDS),
        # Three qubits leave room for one input.
        QRCFeatures(reservoir=FIELDS),
    ],
)
def test_spare_parameters_are_refused(model):
    with pytest.raises(ValueError, match=r"has 3 parameters, but gets only (2 columns|1 column)"):
        model.fit(X, X[:, 0] > 0)


def test_columns_repeat_on_request():
    encoded = QELMFeatures(encoding=repeat_columns(FEATURE_MAP, 2), scale=False, **BARE)
    np.testing.assert_allclose(encoded.fit_transform(X), np.cos(X[:, [0, 1, 0]]), atol=1e-12)
    driven = encoded.set_params(encoding=None, reservoir=repeat_columns(FIELDS, 2), time=0.5)
    np.testing.assert_allclose(driven.fit_transform(X), np.cos(X[:, [0, 1, 0]]), atol=1e-12)


def test_a_constant_column_keeps_its_own_parameter():
    model = QELMFeatures(encoding=FEATURE_MAP, **BARE)
    found = model.fit_transform(np.column_stack([np.ones(12), X]))
    np.testing.assert_allclose(found[:, 0], 1)
    np.testing.assert_allclose(found[:, 1:], model.fit_transform(X[:, [0, 0, 1]])[:, 1:])
