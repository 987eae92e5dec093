"""The circuit of a variational model: an encoding, then trainable layers."""

import math
from collections.abc import Sequence

from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit

from qxor_qiskit.circuits.user_circuits import with_angles

ROTATIONS = {"ry": ("ry",), "rx": ("rx",), "both": ("ry", "rx")}
PATTERNS = ("chain", "brickwork")
WEIGHT_NAME = "theta"


def basis_encoding(n_bits: int, n_qubits: int) -> QuantumCircuit:
    """Rx(pi x[k]) on qubit k, which turns a bit into the state |x[k]>."""
    circuit = QuantumCircuit(n_qubits)
    for qubit, bit in enumerate(ParameterVector("x", n_bits)):
        circuit.rx(math.pi * bit, qubit)
    return circuit


def layered_ansatz(
    n_qubits: int,
    n_layers: int,
    rotation: str,
    upload: QuantumCircuit | None = None,
    pattern: str = "chain",
) -> QuantumCircuit:
    """Rotations on every qubit, then `n_layers` times a layer of entanglers and rotations again.

    A "chain" of CNOTs runs from qubit 0 to the last, so that the last qubit depends on every other.
    "brickwork" has CZs on the even bonds at once and then on the odd ones. Its depth is the same
    at any width, and a qubit depends on only `n_layers` neighbours on each side.
    `upload`, if given, is repeated between one layer and the next.
    """
    gates = ROTATIONS[rotation]
    weights = iter(ParameterVector(WEIGHT_NAME, (n_layers + 1) * len(gates) * n_qubits))
    circuit = QuantumCircuit(n_qubits)
    for layer in range(n_layers + 1):
        if layer > 1 and upload is not None:
            circuit.compose(upload, inplace=True)
        if layer > 0:
            _entangle(circuit, pattern)
        for qubit in range(n_qubits):
            for gate in gates:
                getattr(circuit, gate)(next(weights), qubit)
    if pattern == "brickwork":
        # At small weights each <Z> then follows its own qubit's input, so training loses none.
        circuit.h(range(n_qubits))
    return circuit


def reuploading_circuit(
    inputs: Sequence[Parameter], n_qubits: int, n_layers: int, rotation: str, pattern: str
) -> QuantumCircuit:
    """Layers that each take all the inputs on fewer qubits (Pérez-Salinas et al., 1907.02085).

    The inputs are dealt out to the qubits in turn. Each is a rotation by theta + w x with weights
    of its own, about y and z by turns. Entanglers end a layer, and trained rotations the circuit.
    """
    gates = ROTATIONS[rotation]
    count = 2 * n_layers * len(inputs) + len(gates) * n_qubits
    circuit, weights = (
        QuantumCircuit(n_qubits, name="vqc"),
        iter(ParameterVector(WEIGHT_NAME, count)),
    )
    for _ in range(n_layers):
        for column, x in enumerate(inputs):
            turn, qubit = divmod(column, n_qubits)
            (circuit.rz if turn % 2 else circuit.ry)(next(weights) + next(weights) * x, qubit)
        _entangle(circuit, pattern)
    for qubit in range(n_qubits):
        for gate in gates:
            getattr(circuit, gate)(next(weights), qubit)
    return circuit


def rename_weights(ansatz: QuantumCircuit) -> QuantumCircuit:
    """`ansatz` with parameters called theta[0], theta[1], ..., apart from any input's name."""
    return with_angles(ansatz, ParameterVector(WEIGHT_NAME, ansatz.num_parameters))


def _entangle(circuit: QuantumCircuit, pattern: str) -> None:
    bonds, is_chain = range(circuit.num_qubits - 1), pattern == "chain"
    for qubit in bonds if is_chain else [*bonds[::2], *bonds[1::2]]:
        (circuit.cx if is_chain else circuit.cz)(qubit, qubit + 1)
