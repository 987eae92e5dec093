"""Reservoirs with memory in Qulacs, qreservoir and QuantumReservoirPy.

Each gets the step of a fitted model that starts from 0, and whose input turns its lowest qubits.
"""

from functools import partial

import numpy as np

from benchmarks.measure import warm_seconds
from benchmarks.problems import Call, Problem
from qxor_qiskit import QRCFeatures
from qxor_qiskit.circuits.derived_queries import stretches
from qxor_qiskit.circuits.observables import pauli_names

# The sizes to which Qulacs's optimiser may fuse gates. The quickest is timed.
_BLOCK_SIZES = (0, 2, 3, 4)


def qulacs_features(model: QRCFeatures, X: np.ndarray) -> Call:
    import qulacs
    from qulacs.state import partial_trace, tensor_product

    n_fed, observables = model.circuit_.count_ops()["reset"], _observables(model)

    def run(evolution: qulacs.QuantumCircuit, angles: np.ndarray) -> np.ndarray:
        memory, values = qulacs.DensityMatrix(model.circuit_.num_qubits - n_fed), []
        for angle in angles:
            fed = qulacs.DensityMatrix(n_fed)
            fed.load(_encoded(n_fed, angle))
            state = tensor_product(memory, fed)
            for _ in range(model.n_readouts):
                evolution.update_quantum_state(state)
                values.append([one.get_expectation_value(state).real for one in observables])
            memory = partial_trace(state, list(range(n_fed)))
        return np.reshape(values, (len(angles), -1))

    return _quickest([partial(run, _evolution(model, size)) for size in _BLOCK_SIZES], model, X)


def qreservoir_features(model: QRCFeatures, X: np.ndarray) -> Call:
    """It reads once a step."""
    from qreservoir.models import RCModel
    from qreservoir.reservoirs import CNOTReservoir

    n_fed = model.circuit_.count_ops()["reset"]

    class Encoder:
        def __len__(self) -> int:
            return n_fed

        def get_encoding_state(self, row: np.ndarray) -> object:
            return _encoded(n_fed, row)

    runs = []
    for size in _BLOCK_SIZES:
        reservoir = CNOTReservoir(Encoder(), model.circuit_.num_qubits - n_fed, depth=0)
        reservoir.dynamics_circuit = _evolution(model, size)
        runs.append(
            RCModel(reservoir, _observables(model), None).calculate_observables_for_sequence
        )
    return _quickest(runs, model, X)


def quantumreservoirpy_features(model: QRCFeatures, X: np.ndarray) -> Call:
    """It samples Z of each qubit on Aer, and replays the past for each step."""
    from qiskit_aer import AerSimulator
    from quantumreservoirpy.reservoirs import Incremental

    [step], width = stretches(model.query_), model.circuit_.num_qubits

    class Reservoir(Incremental):
        def during(self, circuit: object, row: np.ndarray, number: int) -> None:
            circuit.compose(step.assign_parameters(row), inplace=True)

        def after(self, circuit: object) -> None:
            circuit.measure_all()

    def run(method: str, angles: np.ndarray) -> np.ndarray:
        reservoir = Reservoir(width, backend=AerSimulator(method=method, seed_simulator=0))
        return 1 - 2 * reservoir.run(angles, shots=model.shots)

    angles = model.angles(X)
    runs = [partial(run, method) for method in ("automatic", "density_matrix")]
    return partial(min(runs, key=lambda one: warm_seconds(lambda: one(angles[:2]), 0)), angles)


def _quickest(runs: list, model: QRCFeatures, X: np.ndarray) -> Call:
    angles = model.alpha * model.angles(X)
    return partial(min(runs, key=lambda one: warm_seconds(lambda: one(angles[:2]), 0.03)), angles)


def _encoded(n_fed: int, row: np.ndarray) -> object:
    import qulacs

    state = qulacs.QuantumState(n_fed)
    for qubit in range(n_fed):
        qulacs.gate.RotY(qubit, row[0]).update_quantum_state(state)
    return state


def _evolution(model: QRCFeatures, block_size: int) -> object:
    from benchmarks.peers.with_qulacs import _build

    circuit = stretches(model.query_)[0]
    circuit.data = [
        one for one in circuit.data if one.name != "reset" and not one.is_parameterized()
    ]
    steps = Problem(circuit, model.query_.observables, (), (), np.empty((0, 0))).steps()
    return _build(circuit.num_qubits, steps, block_size)


def _observables(model: QRCFeatures) -> list:
    import qulacs

    observables = []
    for name in pauli_names(model.query_.observables):
        observables.append(qulacs.Observable(model.circuit_.num_qubits))
        observables[-1].add_operator(1.0, " ".join(f"{f[0]} {f[1:]}" for f in name.split()))
    return observables
