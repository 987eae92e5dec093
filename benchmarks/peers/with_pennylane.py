"""PennyLane: lightning.qubit on ready-made tapes, and default.qubit on whole batches."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml

from benchmarks.problems import Call, Problem, Step, Training

_NATIVE = {
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "p": qml.PhaseShift,
    "rzz": qml.IsingZZ,
    "h": qml.Hadamard,
    "cx": qml.CNOT,
    "cz": qml.CZ,
    "swap": qml.SWAP,
}


def lightning_features(problem: Problem) -> Call:
    """The tapes are built beforehand, and skip the QNode's preprocessing."""
    device = qml.device("lightning.qubit", wires=problem.n_qubits)
    steps, measurements = problem.steps(), _measurements(problem)
    tapes = [
        qml.tape.QuantumScript(_operations(steps, row), measurements)
        for row in _angles(steps).T.tolist()
    ]
    return lambda: np.array(device.execute(tapes))


def broadcast_features(problem: Problem) -> Call:
    angles, circuit = _angles(problem.steps()), _qnode(problem, None)
    return lambda: np.column_stack(circuit(angles))


def jax_features(problem: Problem) -> Call:
    angles = _angles(problem.steps())
    circuit = _jax().jit(_qnode(problem, None))
    return lambda: np.column_stack(circuit(angles))


def lightning_training(task: Training) -> Call:
    problem = task.problem
    device = qml.device("lightning.qubit", wires=problem.n_qubits)
    config = device.setup_execution_config(qml.devices.ExecutionConfig(gradient_method="adjoint"))
    steps, measurements = problem.steps(), _measurements(problem)
    rows = _angles(steps).T.tolist()
    with_angle = [step for step in steps if step.operation.params]
    trained = [index for index, step in enumerate(with_angle) if step.weight is not None]
    order = np.argsort([with_angle[index].weight for index in trained])

    def values_and_jacobian(weights: np.ndarray) -> tuple[Any, np.ndarray]:
        tapes = [
            qml.tape.QuantumScript(_operations(steps, row, weights), measurements, None, trained)
            for row in rows
        ]
        values, jacobian = device.execute_and_compute_derivatives(tapes, config)
        return values, np.array(jacobian)[:, order]

    return partial(task.descend_by_jacobian, values_and_jacobian)


def broadcast_training(task: Training) -> Call:
    import autograd

    gradient = autograd.value_and_grad(_loss(task, interface="autograd"))
    return partial(task.descend, gradient)


def jax_training(task: Training) -> Call:
    jax = _jax()
    return partial(task.descend, jax.jit(jax.value_and_grad(_loss(task, interface="jax"))))


def _jax() -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def _loss(task: Training, interface: str) -> Any:
    angles = _angles(task.problem.steps())
    circuit = _qnode(task.problem, "backprop", interface)
    return lambda weights: task.loss(circuit(angles, weights)[0])


def _qnode(problem: Problem, method: str | None, interface: str = "auto") -> Any:
    steps = problem.steps()

    def circuit(angles: Any, weights: Any = ()) -> list[Any]:
        list(_operations(steps, angles, weights))
        return _measurements(problem)

    device = qml.device("default.qubit", wires=problem.n_qubits)
    return qml.QNode(circuit, device, interface, diff_method=method)


def _angles(steps: list[Step]) -> np.ndarray:
    return np.array([step.angles for step in steps if step.angles is not None])


def _operations(steps: list[Step], angles: Any, weights: Any = ()) -> Iterator[Any]:
    columns = iter(angles)
    for gate, qubits, per_row, weight in steps:
        if per_row is not None:
            yield _NATIVE[gate.name](next(columns), qubits)
        elif weight is not None:
            yield _NATIVE[gate.name](weights[weight], qubits)
        elif gate.name in _NATIVE:
            yield _NATIVE[gate.name](*map(float, gate.params), qubits)
        else:
            yield qml.QubitUnitary(gate.to_matrix(), qubits[::-1])


def _measurements(problem: Problem) -> list[Any]:
    return [qml.expval(getattr(qml, axis)(qubit)) for axis, qubit in problem.paulis()]
