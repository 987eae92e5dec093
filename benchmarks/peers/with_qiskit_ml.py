"""Qiskit Machine Learning: an EstimatorQNN on Aer's estimator, with no sampling noise."""

from functools import partial
from typing import Any

from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.primitives import EstimatorV2
from qiskit_machine_learning.neural_networks import EstimatorQNN

from benchmarks.problems import Call, Problem, Training


def features(problem: Problem) -> Call:
    return partial(_network(problem).forward, problem.rows, [])


def training(task: Training) -> Call:
    network, rows = _network(task.problem), task.problem.rows
    return partial(
        task.descend_by_jacobian,
        lambda weights: (network.forward(rows, weights), network.backward(rows, weights)[1]),
    )


def _network(problem: Problem) -> Any:
    return EstimatorQNN(
        circuit=problem.circuit,
        estimator=EstimatorV2(),
        observables=[SparsePauliOp(pauli) for pauli in problem.observables],
        input_params=problem.inputs,
        weight_params=problem.weights,
        default_precision=0.0,
    )
