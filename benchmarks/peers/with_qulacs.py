"""Qulacs: native gates, its circuit optimiser on the fixed parts, and its backprop."""

from collections.abc import Callable
from functools import partial
from itertools import groupby, product
from typing import Any

import numpy as np
import qulacs
from qulacs import gate
from qulacs.circuit import QuantumCircuitOptimizer

from benchmarks.measure import warm_seconds
from benchmarks.problems import Call, Problem, Step, Training

# Qulacs rotates by exp(+i angle P / 2), so every angle is negated.
_PAULI_IDS = {"rx": [1], "ry": [2], "rz": [3], "p": [3], "rzz": [3, 3]}
_NATIVE = {"cx": gate.CNOT, "cz": gate.CZ, "h": gate.H, "swap": gate.SWAP}


def features(problem: Problem) -> Call:
    """The best of the optimiser's block sizes, with the better of two ways to read the state."""
    steps = problem.steps()
    angles = -np.column_stack([step.angles for step in steps if step.angles is not None])
    circuits = [_build(problem.n_qubits, steps, size) for size in (0, 2, 3, 4, 5)]
    readers = [_read_in_qulacs(problem), _read_in_numpy(problem)]
    trial = angles[: max(1, len(angles) // 10)].tolist()
    candidates = [partial(read, circuit) for circuit, read in product(circuits, readers)]
    best = min(candidates, key=lambda run: warm_seconds(lambda: run(trial), 0.03))
    return partial(best, angles.tolist())


def training(task: Training) -> Call:
    problem = task.problem
    steps = problem.steps()
    circuit = _build(problem.n_qubits, steps, 0)
    slots = list(enumerate(s for s in steps if s.angles is not None or s.weight is not None))
    input_slots = [slot for slot, step in slots if step.weight is None]
    weight_slots = [slot for _, slot in sorted((s.weight, k) for k, s in slots if s.angles is None)]
    rows = (-np.column_stack([s.angles for _, s in slots if s.weight is None])).tolist()
    [observable] = _observables(problem)
    state = qulacs.QuantumState(problem.n_qubits)

    def values_and_jacobian(weights: np.ndarray) -> tuple[list[float], np.ndarray]:
        for slot, weight in zip(weight_slots, weights.tolist(), strict=True):
            circuit.set_parameter(slot, -weight)
        values, jacobian = [], []
        for row in rows:
            for slot, angle in zip(input_slots, row, strict=True):
                circuit.set_parameter(slot, angle)
            state.set_zero_state()
            circuit.update_quantum_state(state)
            values.append(observable.get_expectation_value(state))
            jacobian.append(circuit.backprop(observable))
        return values, -np.array(jacobian)[:, weight_slots]

    return partial(task.descend_by_jacobian, values_and_jacobian)


def _build(n_qubits: int, steps: list[Step], block_size: int) -> Any:
    circuit = qulacs.ParametricQuantumCircuit(n_qubits)
    for is_fixed, run in groupby(steps, lambda step: not step.operation.is_parameterized()):
        if not is_fixed:
            for step in run:
                axis = "XYZ"[_PAULI_IDS[step.operation.name][0] - 1]
                getattr(circuit, f"add_parametric_R{axis}_gate")(*step.qubits, 0.0)
            continue
        fixed = qulacs.QuantumCircuit(n_qubits)
        for step in run:
            fixed.add_gate(_fixed_gate(step))
        if block_size:
            QuantumCircuitOptimizer().optimize(fixed, block_size)
        for index in range(fixed.get_gate_count()):
            circuit.add_gate(fixed.get_gate(index))
    return circuit


def _fixed_gate(step: Step) -> Any:
    name = step.operation.name
    if name in _NATIVE:
        return _NATIVE[name](*step.qubits)
    if name in _PAULI_IDS:
        return gate.PauliRotation(step.qubits, _PAULI_IDS[name], -float(step.operation.params[0]))
    return gate.DenseMatrix(step.qubits, step.operation.to_matrix())


def _observables(problem: Problem) -> list[Any]:
    observables = [qulacs.Observable(problem.n_qubits) for _ in problem.observables]
    for observable, (axis, qubit) in zip(observables, problem.paulis(), strict=True):
        observable.add_operator(1.0, f"{axis} {qubit}")
    return observables


def _each_state(circuit: Any, rows: list[list[float]], read: Callable[[Any], Any]) -> np.ndarray:
    state = qulacs.QuantumState(circuit.get_qubit_count())
    set_parameter, results = circuit.set_parameter, []
    for row in rows:
        for slot, angle in enumerate(row):
            set_parameter(slot, angle)
        state.set_zero_state()
        circuit.update_quantum_state(state)
        results.append(read(state))
    return np.array(results)


def _read_in_qulacs(problem: Problem) -> Callable[[Any, Any], np.ndarray]:
    readers = [observable.get_expectation_value for observable in _observables(problem)]
    return partial(_each_state, read=lambda state: [read(state) for read in readers])


def _read_in_numpy(problem: Problem) -> Callable[[Any, Any], np.ndarray]:
    """All rows' Bloch vectors at once, which spares a call for each row and observable."""
    columns = [3 * qubit + "XYZ".index(axis) for axis, qubit in problem.paulis()]

    def run(circuit: Any, rows: list[list[float]]) -> np.ndarray:
        states = _each_state(circuit, rows, qulacs.QuantumState.get_vector)
        bloch = []
        for qubit in range(problem.n_qubits):
            halves = states.reshape(len(rows), -1, 2, 2**qubit)
            zero, one = (halves[:, :, bit].reshape(len(rows), -1) for bit in (0, 1))
            coherence = 2 * np.vecdot(zero, one)
            bloch += [coherence.real, coherence.imag, 2 * np.vecdot(zero, zero).real - 1]
        return np.column_stack(bloch)[:, columns]

    return run
