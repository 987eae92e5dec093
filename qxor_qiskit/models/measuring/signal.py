"""How much of a model's signal a backend leaves, on the rows that the user brings."""

import warnings
from typing import NamedTuple

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.exceptions import WeakSignalWarning
from qxor_qiskit.models.measuring.correction import Training

# With less of its signal left than this, a model warns.
WEAK_SIGNAL = 0.5
# So does a classifier, if noise clearly changes over this share of the classes in a batch.
CHANGED_CLASSES = 0.12
# The fewest and the most rows whose outputs are compared with their exact ones.
FEWEST_CHECKED, MOST_CHECKED = 8, 128
# A smaller batch is judged together with the rows before it.
_POOLED_ROWS = 32
_ADVICE = "Take more shots, fit a shallower circuit, or choose better qubits or another backend."


class Outputs(NamedTuple):
    """A model's outputs for some rows: without noise, and as the backend gave them."""

    ideal: FloatArray
    found: FloatArray

    def after(self, earlier: "Outputs | None") -> "Outputs":
        """These, with enough of the `earlier` rows for a steady figure."""
        if earlier is None or len(self.ideal) >= _POOLED_ROWS:
            return self
        pairs = zip(earlier, self, strict=True)
        return Outputs(*(np.concatenate(pair)[-_POOLED_ROWS:] for pair in pairs))

    def signal(self, typical: "Outputs", training: Training) -> float:
        """The share of the ideal variance that is left. `typical` is for made-up rows."""
        # The rows of one class vary little, and the copies of one row not at all.
        middle = (typical if training.classifies else self).ideal.mean(axis=0)
        own, usual = np.mean((self.ideal - middle) ** 2, axis=0), typical.ideal.var(axis=0)
        errors = np.mean((self.found - self.ideal) ** 2, axis=0)
        spreads = np.where(own > 1e-6 * usual, own, usual) + 1e-12
        # Each target has its own unit.
        lost = (errors / spreads).max() if training.regresses else errors.sum() / spreads.sum()
        return float(np.clip(1 - lost, 0, 1))

    def misled(self) -> str | None:
        """What to say if noise has clearly changed too many classes."""
        changed = np.count_nonzero(self.ideal.argmax(axis=1) != self.found.argmax(axis=1))
        if changed - np.sqrt(changed) > CHANGED_CLASSES * len(self.ideal):
            return f"noise changed the class of {changed} in {len(self.ideal)} rows checked"
        return None


def warn_of_weak_signal(finding: str) -> None:
    warnings.warn(f"{finding} {_ADVICE}", WeakSignalWarning, stacklevel=6)
