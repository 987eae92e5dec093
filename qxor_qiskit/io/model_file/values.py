"""A model's parameters and fitted attributes as JSON.

Numbers, text and lists are themselves; anything else is an object with a "type". A type in a file
only ever selects from the tables here: it is never imported or looked up by name.
"""

import base64
import dataclasses
import inspect
import math
from typing import Any, TypeVar

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import Pauli, PauliList, SparsePauliOp
from qiskit.transpiler import CouplingMap
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.query import CombinedQuery, Query
from qxor_qiskit.circuits.reservoir.hamiltonians import coefficient_circuit
from qxor_qiskit.circuits.states import StateQuery
from qxor_qiskit.execution.fourier import FourierSeries
from qxor_qiskit.io.model_file.circuits import (
    CircuitReader,
    check_size,
    write_circuit,
    write_parameter,
)
from qxor_qiskit.io.pipelines.encoder import TableEncoder
from qxor_qiskit.models.scaling import Scaling

# These tags, and the fields of each record, are part of the format.
_RECORDS = {
    "BitStrings": BitStrings,
    "CombinedQuery": CombinedQuery,
    "FourierSeries": FourierSeries,
    "Query": Query,
    "Scaling": Scaling,
    "StateQuery": StateQuery,
}
# These are stored by their public attributes, which outlive scikit-learn's releases.
_PLAIN_ESTIMATORS = {
    "LogisticRegression": LogisticRegression,
    "MaxAbsScaler": MaxAbsScaler,
    "MinMaxScaler": MinMaxScaler,
    "PCA": PCA,
    "Ridge": Ridge,
    "RobustScaler": RobustScaler,
    "StandardScaler": StandardScaler,
    "TableEncoder": TableEncoder,
}
_TAGS = {kind: tag for tag, kind in [*_RECORDS.items(), *_PLAIN_ESTIMATORS.items()]}
# Booleans, numbers, dates and text: the kinds of array whose bytes are their whole content.
_PLAIN_KINDS = "biufcmMSU"

Estimator = TypeVar("Estimator")


def fitted_attributes(estimator: object) -> dict[str, object]:
    attributes = vars(estimator).items()
    return {name: value for name, value in attributes if is_fitted_name(name)}


def is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def chosen_output(estimator: object) -> str | None:
    """What `set_output(transform=...)` was given."""
    return getattr(estimator, "_sklearn_output_config", {}).get("transform")


def write_value(value: object) -> object:
    """`value` as JSON data. Raises ValueError if it cannot be stored."""
    if isinstance(value, np.generic):
        return {"type": "scalar", "value": _write_array(np.asarray(value))}
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [write_value(item) for item in value]
    kind, content = _write_typed(value)
    return {"type": kind, "value": content}


def _write_typed(value: Any) -> tuple[str, object]:
    name = _TAGS.get(type(value), "")
    match value:
        case tuple() | range():
            return "tuple", write_value(list(value))
        case dict():
            return "dict", [write_value([key, item]) for key, item in value.items()]
        case np.ndarray():
            return "array", _write_array(value)
        case QuantumCircuit():
            return "circuit", write_circuit(value)
        case Parameter():
            return "parameter", write_parameter(value)
        case Pauli():
            return "pauli", value.to_label()
        case PauliList():
            return "paulis", value.to_labels()
        case SparsePauliOp() if value.parameters:
            return "driven", [value.paulis.to_labels(), write_circuit(coefficient_circuit(value))]
        case SparsePauliOp():
            return "operator", [value.paulis.to_labels(), _write_array(value.coeffs)]
        case CouplingMap():
            return "coupling", [value.size(), [list(edge) for edge in value.get_edges()]]
        case _ if name in _RECORDS:
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return name, _write_named(fields)
        case _ if name in _PLAIN_ESTIMATORS and not chosen_output(value):
            defaults = type(value)().get_params()
            chosen = {k: v for k, v in value.get_params().items() if repr(v) != repr(defaults[k])}
            return name, [_write_named(chosen), _write_named(fitted_attributes(value))]
    # skops takes a second or more to import, and most models never need it.
    from qxor_qiskit.io.model_file.sklearn_objects import write_object

    return "skops", base64.b64encode(write_object(value)).decode()


def _write_named(values: dict[str, object]) -> dict[str, object]:
    return {name: write_value(value) for name, value in values.items()}


def _write_array(array: np.ndarray) -> dict[str, object]:
    if array.dtype.kind not in _PLAIN_KINDS:
        return {"shape": array.shape, "items": write_value(array.ravel().tolist())}
    # BLAS rounds differently for the two memory orders, so the order is part of the model.
    order = "F" if np.isfortran(array) else "C"
    data = base64.b64encode(array.tobytes(order)).decode()  # type: ignore[arg-type]
    return {"shape": array.shape, "dtype": array.dtype.str, "order": order, "data": data}


class ValueReader:
    """The inverse of `write_value`, for the values of one file."""

    def __init__(self) -> None:
        self._circuits = CircuitReader()

    def read(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.read(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        kind, content = stored["type"], stored["value"]
        match kind:
            case "scalar":
                return self._array(content)[()]
            case "float":
                return float(content)
            case "tuple":
                return tuple(self.read(content))
            case "dict":
                return dict(self.read(content))
            case "array":
                return self._array(content)
            case "circuit":
                return self._circuits.circuit(content)
            case "parameter":
                return self._circuits.parameter(content)
            case "pauli":
                return Pauli(content)
            case "paulis":
                return PauliList(content)
            case "driven":
                coefficients = [step.params[0] for step in self._circuits.circuit(content[1]).data]
                return SparsePauliOp(content[0], np.array(coefficients, dtype=object))
            case "operator":
                return SparsePauliOp(content[0], self._array(content[1]))
            case "coupling":
                return _coupling_map(*content)
            case "skops":
                from qxor_qiskit.io.model_file.sklearn_objects import read_object

                return read_object(base64.b64decode(content))
            case _ if kind in _RECORDS:
                return _RECORDS[kind](**self.read_named(content))
            case _ if kind in _PLAIN_ESTIMATORS:
                return self.estimator(_PLAIN_ESTIMATORS[kind], *content)
        raise ValueError(f"it holds the unknown type {kind!r}")

    def read_named(self, stored: dict[str, object]) -> dict[str, Any]:
        return {name: self.read(value) for name, value in stored.items()}

    def estimator(
        self, kind: type[Estimator], parameters: dict[str, object], fitted: dict[str, object]
    ) -> Estimator:
        """An estimator of class `kind`. Stored parameters that the class lacks are ignored."""
        known = inspect.signature(kind).parameters
        estimator = kind(**self.read_named({k: v for k, v in parameters.items() if k in known}))
        if stray := [name for name in fitted if not is_fitted_name(name)]:
            raise ValueError(f"{stray[0]!r} is not the name of a fitted attribute")
        vars(estimator).update(self.read_named(fitted))
        return estimator

    def _array(self, stored: dict[str, Any]) -> np.ndarray:
        if "items" in stored:
            return np.fromiter(self.read(stored["items"]), object).reshape(stored["shape"])
        # NumPy refuses to make objects from a buffer, whatever the dtype says.
        flat = np.frombuffer(base64.b64decode(stored["data"]), np.dtype(stored["dtype"]))
        return flat.reshape(stored["shape"], order=stored["order"]).copy(order="K")


def _coupling_map(size: int, edges: list[list[int]]) -> CouplingMap:
    coupling = CouplingMap()
    coupling.graph.add_nodes_from(range(check_size(size)))
    coupling.graph.add_edges_from_no_data([(first, second) for first, second in edges])
    return coupling
