"""Noisy backends: a remote one that states no errors, and simulators."""

from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

from qxor_qiskit import rehearsal
from tests.execution.jobs.unreliable import FailingBackend


class SecretlyNoisy(FailingBackend):
    def __init__(self, failures=None, **noise):
        super().__init__(failures)
        self._max_circuits = None
        self.degrade(**noise)

    def degrade(self, up=0.02, down=0.2, gate=0.02, dead=()):
        """A 0 reads as 1 with probability `up`, and a 1 as 0 with probability `down`."""
        noise = NoiseModel()
        noise.add_all_qubit_quantum_error(depolarizing_error(gate, 2), "cx")
        for qubit in range(self.num_qubits):
            a, b = (0.5, 0.5) if qubit in dead else (up, down)
            noise.add_readout_error(ReadoutError([[1 - a, a], [b, 1 - b]]), [qubit])
        self._simulator = AerSimulator(noise_model=noise, method="density_matrix")


def misreading(up, down):
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(ReadoutError([[1 - up, up], [down, 1 - down]]))
    return AerSimulator(noise_model=noise)


def rehearsed(gate, up=0.0, down=0.0):
    noise = NoiseModel(basis_gates=["u", "cx"])
    noise.add_all_qubit_quantum_error(depolarizing_error(gate, 2), "cx")
    noise.add_all_qubit_readout_error(ReadoutError([[1 - up, up], [down, 1 - down]]))
    return rehearsal(AerSimulator(noise_model=noise))
