"""sQUlearn: the network behind its reservoir and QNN estimators, on its Qulacs executor."""

from functools import partial
from typing import Any

import numpy as np
from qiskit import transpile
from squlearn import Executor
from squlearn.encoding_circuit import QiskitEncodingCircuit
from squlearn.observables import SinglePauli
from squlearn.qnn.lowlevel_qnn import LowLevelQNN

from benchmarks.problems import Call, Problem, Training


def features(problem: Problem) -> Call:
    network = _network(problem)
    return lambda: network.evaluate(problem.rows, [], [], "f")["f"]


def training(task: Training) -> Call:
    network = _network(task.problem)

    def values_and_jacobian(weights: np.ndarray) -> tuple[Any, Any]:
        result = network.evaluate(task.problem.rows, weights, [], "f", "dfdp")
        return result["f"], result["dfdp"]

    return partial(task.descend_by_jacobian, values_and_jacobian)


def _network(problem: Problem) -> Any:
    gates = ["h", "rx", "ry", "rz", "cx", "cz"]
    circuit = transpile(problem.circuit, basis_gates=gates, optimization_level=1)
    return LowLevelQNN(
        QiskitEncodingCircuit(circuit, feature_label=["x"], parameter_label=["theta"]),
        [SinglePauli(problem.n_qubits, qubit, axis) for axis, qubit in problem.paulis()],
        Executor("qulacs"),
        len(problem.inputs),
        caching=False,
    )
