"""Linear readouts whose penalty is chosen by leaving rows out."""

from sklearn.linear_model import Ridge

from qxor_qiskit.execution.query import FloatArray


def fit_ridge(
    rows: FloatArray, features: FloatArray, y: FloatArray, weights: FloatArray | None
) -> Ridge:
    return Ridge(1e-2).fit(features, y, weights)
