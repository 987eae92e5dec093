"""Circuits that turn a row of numbers into a state."""

from collections.abc import Sequence
from itertools import cycle
from operator import mul
from typing import TypeVar

import numpy as np
from qiskit.circuit import ParameterExpression, ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qxor_common.checks import check_choice, check_positive_int
from qxor_qiskit.circuits.preparation import preparing_circuit
from qxor_qiskit.circuits.user_circuits import count_parameters, ordered_parameters, with_angles

Parameterised = TypeVar("Parameterised", QuantumCircuit, SparsePauliOp)

# The second dense rotation is about x: one about z would do nothing while the first is near 0.
ROTATIONS = {"angle": ("ry",), "dense": ("ry", "rx"), "mixed": ("ry",)}
# With these a row is the state itself, which the circuit of `preparation` makes.
PREPARED = ("amplitude", "state")


def encoding_circuit(
    encoding: str | QuantumCircuit, n_qubits: int, n_inputs: int, alpha: float = 1.0
) -> QuantumCircuit:
    """A circuit with the parameters x[0], x[1], ..., each multiplied by `alpha`.

    Where a named encoding has more angles than inputs, each input takes a run of neighbouring
    angles: two inputs on four qubits give Ry(x[0]) on qubits 0 and 1, and Ry(x[1]) on qubits 2 and
    3. The "mixed" encoding instead gives each qubit its own fixed combination of all the inputs.
    """
    if is_prepared(encoding):
        return preparing_circuit(n_inputs, n_qubits, is_real=encoding == "amplitude")
    return encoded(encoding, n_qubits, scaled_inputs(n_inputs, alpha))


def scaled_inputs(n_inputs: int, alpha: float) -> list[ParameterExpression]:
    """The parameters x[0], x[1], ..., each multiplied by `alpha`."""
    return [x if alpha == 1 else alpha * x for x in ParameterVector("x", n_inputs)]


def spread(inputs: Sequence[ParameterExpression], count: int) -> list[ParameterExpression]:
    """`count` angles, of which each input takes a run."""
    return [inputs[index * len(inputs) // count] for index in range(count)]


def one_for_each(
    name: str, inputs: Sequence[ParameterExpression], n_parameters: int
) -> list[ParameterExpression]:
    """The inputs that the parameters of a user's circuit take. None is repeated unasked."""
    if n_parameters > len(inputs):
        columns = f"{len(inputs)} column" + "s" * (len(inputs) > 1)
        raise ValueError(
            f"`{name}` has {n_parameters} parameters, but gets only {columns}. Assign values to"
            " those that take no data, or let the columns repeat with"
            f" `repeat_columns({name}, {len(inputs)})`. If `X` has more, scaling has reduced them"
            " to what the encoding takes"
        )
    return spread(inputs, n_parameters)


def repeat_columns(circuit: Parameterised, n_columns: int) -> Parameterised:
    """Let each column feed several parameters of your own encoding or reservoir.

    In their order by name, the parameters take the columns in turn, and then start again.

    Parameters
    ----------
    circuit : QuantumCircuit or SparsePauliOp
        It has at least `n_columns` parameters.
    n_columns : int

    Returns
    -------
    QuantumCircuit or SparsePauliOp
        A copy with one parameter for each column.

    Examples
    --------
    >>> from qiskit.circuit.library import z_feature_map
    >>> repeat_columns(z_feature_map(4), 2).num_parameters
    2
    """
    old = ordered_parameters(circuit)
    new = ParameterVector("column", check_positive_int("n_columns", n_columns, at_most=len(old)))
    return circuit.assign_parameters(dict(zip(old, cycle(new), strict=False)))


def encoded(
    encoding: str | QuantumCircuit, n_qubits: int, inputs: Sequence[ParameterExpression]
) -> QuantumCircuit:
    """`encoding_circuit` for given `inputs`, which another part of the circuit may take too."""
    count = count_angles(encoding, n_qubits)
    circuit = QuantumCircuit(n_qubits)
    if isinstance(encoding, QuantumCircuit):
        return circuit.compose(with_angles(encoding, one_for_each("encoding", inputs, count)))
    angles = iter(spread(inputs, count))
    if encoding == "mixed":
        directions = _even_directions(count, len(inputs)).tolist()
        angles = (sum(map(mul, inputs, direction)) for direction in directions)
    for qubit in range(n_qubits):
        for rotation in ROTATIONS[encoding]:
            getattr(circuit, rotation)(next(angles), qubit)
    return circuit


def is_prepared(encoding: object) -> bool:
    """Whether a row is the state itself."""
    return isinstance(encoding, str) and encoding in PREPARED


def check_encoding(encoding: str | QuantumCircuit, *more: str | None) -> str | QuantumCircuit:
    """Refuse anything but a circuit with parameters, a name in `ROTATIONS` or one of `more`."""
    if not isinstance(encoding, QuantumCircuit):
        check_choice("encoding", encoding, (*ROTATIONS, *more))
    elif any(type(step.operation).__name__ == "ParameterizedInitialize" for step in encoding.data):
        raise ValueError(
            "`raw_feature_vector` has no gates until its values are known. Use"
            " encoding='amplitude', which prepares the same state"
        )
    elif not count_parameters(encoding):
        raise ValueError("`encoding` must have parameters to take the data, but has none")
    return encoding


def count_angles(encoding: str | QuantumCircuit, n_qubits: int) -> int:
    """The most inputs that the encoding can take."""
    if isinstance(encoding, QuantumCircuit):
        return count_parameters(encoding)
    return n_qubits * len(ROTATIONS[encoding])


def _even_directions(count: int, dimension: int) -> np.ndarray:
    """Unit vectors, as rows, that favour no axis and lie far apart: a near-tight frame."""
    # RandomState's stream is frozen, so the encoding is the same in every NumPy release.
    directions = np.random.RandomState(0).normal(size=(count, dimension))
    for _ in range(100):
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        directions -= 0.1 * (directions @ directions.T) ** 3 @ directions / count**0.5
        left, _, right = np.linalg.svd(directions, full_matrices=False)
        directions = left @ right
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)
