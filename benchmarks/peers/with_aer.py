"""Aer: one job, with the rows bound in bulk and expectation values saved from the state."""

import numpy as np
from qiskit import transpile
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator

from benchmarks.problems import Call, Problem


def features(problem: Problem, method: str = "statevector") -> Call:
    simulator = AerSimulator(method=method, max_parallel_experiments=0)
    gates = ["u", "p", "h", "rx", "ry", "rz", "cx", "cz", "rzz", "swap"]
    circuit = transpile(problem.circuit, basis_gates=gates, optimization_level=1)
    for index, (axis, qubit) in enumerate(problem.paulis()):
        circuit.save_expectation_value(Pauli(axis), [qubit], label=str(index))
    binds = [dict(zip(problem.inputs, problem.rows.T.tolist(), strict=True))]
    labels = [str(index) for index in range(len(problem.observables))]

    def run() -> np.ndarray:
        result = simulator.run(circuit, parameter_binds=binds, shots=1).result()
        return np.array([[getattr(r.data, label) for label in labels] for r in result.results])

    return run


def mps_features(problem: Problem) -> Call:
    return features(problem, "matrix_product_state")
