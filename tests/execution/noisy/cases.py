"""Random noisy circuits, and what Aer's density matrix makes of them."""

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import Kraus, PauliList, random_pauli_list, random_unitary
from qiskit.transpiler import CouplingMap, PassManager
from qiskit.transpiler.passes import ALAPScheduleAnalysis, PadDelay
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, QuantumError, ReadoutError, depolarizing_error

from qxor_qiskit import Query


def random_query(width, rng, n_gates=14, data_first=False):
    x = ParameterVector("x", width)
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.ry(x[qubit], qubit)
    for _ in range(n_gates):
        pair = rng.choice(width, 2, replace=False).tolist()
        angle = rng.normal() if data_first else rng.normal() * x[rng.integers(width)] + 0.3
        name = rng.choice(["rzz", "crx", "cx", "u"])
        if name == "cx":
            circuit.cx(*pair)
        elif name == "u":
            circuit.u(angle, 0.4, -angle, pair[0])
        else:
            getattr(circuit, name)(angle, *pair)
    paulis = random_pauli_list(width, 2, seed=int(rng.integers(2**31)), phase=False)
    singles = PauliList(["I" * k + "Z" + "I" * (width - k - 1) for k in range(width)])
    return Query(circuit, paulis + singles, tuple(x))


def _lopsided(width, rng):
    """Mostly nothing, and otherwise a random channel that is neither unital nor symmetric."""
    size = 2**width
    jumps = random_unitary(2 * size, seed=rng).data[:, :size].reshape(2, size, size)
    return QuantumError(Kraus([0.99 * np.eye(size), *(np.sqrt(1 - 0.99**2) * jumps)]))


def random_simulator(width, rng):
    shape = rng.choice([CouplingMap.from_line, CouplingMap.from_ring, CouplingMap.from_full])
    coupling = shape(width)
    noise = NoiseModel(basis_gates=["u", "cx"])
    noise.add_all_qubit_quantum_error(_lopsided(1, rng), "u")
    noise.add_all_qubit_quantum_error(depolarizing_error(0.02, 1), "measure")
    for pair in coupling.get_edges():
        noise.add_quantum_error(_lopsided(2, rng), "cx", pair)
    for qubit, (a, b) in enumerate(rng.uniform(0, 0.1, (width, 2))):
        noise.add_readout_error(ReadoutError([[1 - a, a], [b, 1 - b]]), [qubit])
    return AerSimulator(noise_model=noise, coupling_map=coupling)


def scheduled(circuit, target):
    """With the delays of Qiskit's own schedule, as late as possible, but none after measuring."""
    passes = PassManager([ALAPScheduleAnalysis(target=target), PadDelay(False, target=target)])
    return passes.run(circuit)
