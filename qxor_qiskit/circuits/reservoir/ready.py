"""The kicked Ising ring, a reservoir that takes inputs between its layers."""

import math

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit

from qxor_common.checks import check_finite, check_positive_int, invalid
from qxor_qiskit._typing import RandomState
from qxor_qiskit.circuits.transforms.normal_form import check_gate_count

# The means and deviations of each block's kick b, field h and coupling J.
_MEANS, _DEVIATIONS = (0.707, 0.683, 0.237), (0.031, 0.034, 0.038)
_LAYERS_PER_INPUT = 4
# Each layer that takes inputs begins at least this many further on than the one before.
_SHIFT = 8


def kicked_ising(
    n_qubits: int,
    n_layers: int,
    n_inputs: int,
    *,
    input_scale: float = 0.4,
    random_state: RandomState = 0,
) -> QuantumCircuit:
    """The kicked Ising ring of Dao et al. (arXiv:2603.13005), to pass as `encoding`.

    Bell pairs on the bonds (1, 2), (3, 4), ... go through layers of blocks on alternate bonds. A
    block is Rz(2h) on its second qubit, Rzz(2J), Rx(2b) on both, Rzz(2J) and Rz(2h) again, with
    its own b, h and J. In every fourth layer, from the first, b is `input_scale` times an input.

    Parameters
    ----------
    n_qubits : int
        An even number, from 4.
    n_layers, n_inputs : int
        The layers that take inputs must have a block for each input.
    input_scale : float
        The paper has 0.2 times a standardised column. A model's own scaling halves such a column.
    random_state : int or None
        Draws the blocks.

    Returns
    -------
    QuantumCircuit
        With the parameters x[0], x[1], ...

    Examples
    --------
    >>> kicked_ising(124, 36, 36).count_ops()["rzz"]
    4464
    """
    if check_positive_int("n_qubits", n_qubits) % 2 or n_qubits < 4:
        raise invalid("n_qubits", "even and at least 4", n_qubits)
    n_blocks, scale = n_qubits // 2, check_finite("input_scale", input_scale)
    n_driven = math.ceil(check_positive_int("n_layers", n_layers) / _LAYERS_PER_INPUT)
    check_gate_count(6 * n_blocks * n_layers, "lower `n_layers`")
    check_positive_int("n_inputs", n_inputs, at_most=n_driven * n_blocks)
    shift = min(n_blocks, max(_SHIFT, math.ceil(n_inputs / n_driven)))
    x, rng = ParameterVector("x", n_inputs), np.random.default_rng(random_state)
    circuit = QuantumCircuit(n_qubits, name="kicked_ising")
    for first in range(1, n_qubits, 2):
        circuit.h(first)
        circuit.cx(first, (first + 1) % n_qubits)
    for layer in range(n_layers):
        drawn = rng.normal(_MEANS, _DEVIATIONS, (n_blocks, 3)).tolist()
        for block, (kick, field, coupling) in enumerate(drawn):
            pair = [(2 * block + layer % 2 + side) % n_qubits for side in range(2)]
            if layer % _LAYERS_PER_INPUT == 0:
                kick = scale * x[(layer // _LAYERS_PER_INPUT * shift + block) % n_inputs]
            circuit.rz(2 * field, pair[1])
            circuit.rzz(2 * coupling, *pair)
            circuit.rx(2 * kick, pair)
            circuit.rzz(2 * coupling, *pair)
            circuit.rz(2 * field, pair[1])
    return circuit
