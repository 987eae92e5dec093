"""The tutorial's experiment: a QELM on continuous XOR, and its ablation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from qiskit.circuit import QuantumCircuit

from qxor_common.progress import Progress, as_progress
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.models.linear.logistic import logistic_regression
from qxor_qiskit.models.presets import make_xor, xor_qelm
from qxor_qiskit.studies.published import TUTORIAL_ACCURACY, TUTORIAL_GRID, TUTORIAL_TRAINING_ROWS

SHOTS = 4096


@dataclass(frozen=True, eq=False)
class TutorialResults:
    """`regions` holds each ablation's p(class 1) on the grid, indexed by x2, then x1."""

    dataset: pd.DataFrame
    accuracies: pd.DataFrame
    regions: dict[str, FloatArray]
    one_step_circuit: QuantumCircuit


def reproduce_tutorial(random_state: int = 0, progress: Progress | bool = False) -> TutorialResults:
    """Train and score the tutorial's models.

    Parameters
    ----------
    random_state : int
        Seeds the shots, not the data.
    progress : bool or callable
        True shows how far it is.
        A function is called with the stage, the steps done and the steps in all.

    Returns
    -------
    TutorialResults
        The tables `dataset` and `accuracies`, and the decision `regions`.

    Examples
    --------
    >>> reproduce_tutorial().accuracies["measured"][:3].round(3).tolist()
    [0.453, 0.5, 0.979]
    """
    progress = as_progress(progress)
    X, y = make_xor(random_state=0)
    is_training = np.arange(len(X)) < TUTORIAL_TRAINING_ROWS
    two_spins = {"n_qubits": 2, "time": 1.0, "backend": "nmr:gemini-lab"}
    ablation = {
        "raw inputs": logistic_regression(C=10.0),
        "encoding alone": xor_qelm(reservoir=None),
        "QELM": xor_qelm(trotter_steps="exact"),
    }
    models = ablation | {
        "QELM, 8 Trotter steps": xor_qelm(),
        f"QELM, 8 Trotter steps, Aer, {SHOTS} shots": xor_qelm(
            shots=SHOTS, random_state=random_state
        ),
        "two-spin QELM, t = 1, 8 Trotter steps, NMR model": xor_qelm(**two_spins),
        "two-spin QELM, t = 1, one pulse, NMR model": xor_qelm(**two_spins, trotter_steps="analog"),
    }
    scores = []
    for done, (name, model) in enumerate(models.items(), 1):
        model.fit(X[is_training], y[is_training])
        hits = model.predict(X[~is_training]) == y[~is_training]
        scores.append(
            {
                "model": name,
                "published": TUTORIAL_ACCURACY.get(name, np.nan),
                "measured": hits.mean(),
                "correct": f"{hits.sum()} of {len(hits)}",
            }
        )
        progress("The tutorial's QELM", done, len(models))

    x1, x2 = np.meshgrid(TUTORIAL_GRID, TUTORIAL_GRID)
    grid = np.column_stack([x1.ravel(), x2.ravel()])
    split = np.where(is_training, "train", "test")
    return TutorialResults(
        pd.DataFrame({"x1": X[:, 0], "x2": X[:, 1], "label": y, "split": split}),
        pd.DataFrame(scores),
        {name: each.predict_proba(grid)[:, 1].reshape(x1.shape) for name, each in ablation.items()},
        xor_qelm(trotter_steps=1).fit(X, y).circuit_,
    )
