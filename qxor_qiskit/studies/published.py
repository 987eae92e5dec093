"""The figures that the two publications print, to set beside ours.

The tutorial is "Quantum Extreme Learning Machines and the XOR Problem". The paper is "Quantum
Neural Network Realization of XOR on a Desktop Quantum Computer".
"""

from dataclasses import dataclass

import numpy as np

from qxor_qiskit._typing import ComplexArray

TUTORIAL_ACCURACY = {"raw inputs": 0.453, "encoding alone": 0.500, "QELM": 0.979}
TUTORIAL_TRAINING_ROWS = 288
TUTORIAL_GRID = np.linspace(-2.6, 2.6, 200)

XOR_INPUTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
XOR_TARGETS = np.array([0, 1, 1, 0])
READOUT_QUBIT = 1
STOPPING_LOSS = 1e-4


@dataclass(frozen=True, eq=False)
class PaperCircuit:
    """What the paper reports for one rotation axis. Per-input values follow `XOR_INPUTS`."""

    weights: tuple[float, ...]
    outputs: tuple[float, ...] | None
    loss: float
    noisy_loss: float
    degradation: float
    # The measured and the ideal state of the readout qubit.
    density_matrices: ComplexArray
    reference_matrices: ComplexArray
    fidelities: tuple[float, ...]
    purities: tuple[float, ...]
    means: dict[str, float]


def _states(*top_rows: tuple[float, complex]) -> ComplexArray:
    return np.array([[[a, b], [np.conj(b), 1 - a]] for a, b in top_rows], dtype=complex)


PAPER = {
    # Tables 3 to 7 and 11.
    "ry": PaperCircuit(
        weights=(3.192290, 6.131568, 3.787274, 3.142093),
        outputs=(0.0064, 0.9936, 0.9963, 0.0037),
        loss=4.06e-5,
        noisy_loss=6.81e-3,
        degradation=168,
        density_matrices=_states(
            (0.97, 0.09 + 0.06j), (0.02, -0.10 - 0.05j), (0.02, 0), (0.95, 0.03j)
        ),
        reference_matrices=_states((0.99, 0.08), (0.01, -0.08), (0.01, 0.08), (0.99, -0.08)),
        fidelities=(0.9790, 0.9884, 0.9954, 0.9913),
        purities=(0.9143, 0.9517, 0.9780, 0.9625),
        means={"root_fidelity": 0.9885, "purity": 0.9516},
    ),
    # Tables 7 to 11.
    "rx": PaperCircuit(
        weights=(3.235376, 5.205278, 3.787274, 4.135212),
        outputs=None,
        loss=1.57e-5,
        noisy_loss=6.95e-3,
        degradation=442,
        density_matrices=_states(
            (0.98, -0.03 - 0.07j), (0.01, 0.12j), (0.01, -0.10 + 0.02j), (0.96, -0.02j)
        ),
        reference_matrices=_states((1, -0.04j), (0, 0.04j), (0, 0.04j), (1, -0.04)),
        fidelities=(0.9959, 0.9958, 0.9934, 0.9889),
        purities=(0.9692, 1.0, 1.0, 0.9278),
        means={"root_fidelity": 0.9935, "purity": 0.9743},
    ),
}
