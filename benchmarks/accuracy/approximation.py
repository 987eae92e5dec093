"""The approximate engine's stated error beside its true one, on random chains and rings.

python -m benchmarks.accuracy.approximation [--circuits N] [--seed N] [--widest N] [--noise]

With noise the circuits have 10 or 11 qubits, so that Aer's density matrix gives the true values.
"""

import argparse

import numpy as np
import pandas as pd
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import Kraus, random_unitary
from qiskit_aer.noise import amplitude_damping_error, depolarizing_error

from qxor_qiskit import Executor, QELMFeatures, Query, kicked_ising
from qxor_qiskit.circuits.observables import pauli_bank

KINDS = ("kicked", "Ising", "Haar", "rotations", "weak")
# Below this, an error is single-precision rounding.
ROUNDING = 1e-5


def random_circuit(kind: str, width: int, rng: np.random.Generator) -> QuantumCircuit:
    depth, is_ring = int(rng.integers(5, 50)), rng.random() < 0.5
    if kind == "kicked":
        return kicked_ising(width - width % 2, depth, 8, random_state=rng)
    if kind == "Ising":
        fields = dict(zip(("hx", "hz"), rng.uniform(0.2, 1.5, 2), strict=True))
        model = QELMFeatures(
            width,
            reservoir="ring" if is_ring else "chain",
            time=rng.uniform(1, 4),
            trotter_steps=2 + depth // 2,
            **fields,
        )
        return model.fit(np.eye(width)).circuit_
    circuit, x = QuantumCircuit(width), ParameterVector("x", width)
    for layer in range(depth):
        for qubit in range(width if layer % 8 == 0 else 0):
            circuit.ry(x[qubit], qubit)
        for first in range(layer % 2, width - 1 + (is_ring and width % 2 == 0), 2):
            pair = [first, (first + 1) % width]
            if kind == "Haar":
                circuit.unitary(random_unitary(4, rng), pair)
                continue
            for qubit in pair:
                circuit.u(*rng.uniform(-2, 2, 3), qubit)
            if kind == "weak":
                circuit.rzz(rng.uniform(0, 0.8), *pair)
            else:
                circuit.cz(*pair)
    return circuit


def with_noise(circuit: QuantumCircuit, rng: np.random.Generator) -> QuantumCircuit:
    """Each qubit of a two-qubit gate is then depolarised and damped, by 0.1% to 2% each."""
    depolarising, damping = np.exp(rng.uniform(np.log(0.001), np.log(0.02), 2))
    error = depolarizing_error(depolarising, 1).compose(amplitude_damping_error(damping))
    noisy, channel = circuit.copy_empty_like(), Kraus(error.to_quantumchannel()).to_instruction()
    for step in circuit.data:
        noisy.append(step)
        for qubit in step.qubits if len(step.qubits) == 2 else ():
            noisy.append(channel, [qubit])
    return noisy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--circuits", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--widest", type=int, default=24)
    parser.add_argument("--noise", action="store_true")
    arguments = parser.parse_args()
    widths = (10, 12) if arguments.noise else (16, arguments.widest + 1)
    reference = Executor("aer:density_matrix" if arguments.noise else None)
    rng, found = np.random.default_rng(arguments.seed), []
    for number in range(arguments.circuits):
        kind, width = KINDS[number % len(KINDS)], int(rng.integers(*widths))
        circuit = random_circuit(kind, width, rng)
        circuit = with_noise(circuit, rng) if arguments.noise else circuit
        query = Query(circuit, pauli_bank("weight-one", circuit.num_qubits), (*circuit.parameters,))
        rows = rng.normal(size=(2 if width < 21 else 1, circuit.num_parameters))
        values, errors = Executor("approximate").estimate(query, rows)
        true = values - reference.expectations(query, rows)
        stated, true = (max(ROUNDING, np.sqrt(np.mean(one**2))) for one in (errors, true))
        found.append({"kind": kind, "qubits": width, "true": true, "ratio": stated / true})
    table = pd.DataFrame(found)
    print(table.groupby("kind")[["true", "ratio"]].agg(["min", "median", "max"]).round(5))
    print(f"Within a factor of 3: {table['ratio'].between(1 / 3, 3).mean():.0%}")


if __name__ == "__main__":
    main()
