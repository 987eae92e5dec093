"""What format 1 of a model file lacks. A model that was saved again in format 2 may lack it too."""

from typing import Any

from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.measuring.correction import evenly


def upgrade(model: QuantumEstimator, document: dict[str, Any]) -> None:
    """Fill in the document, and the model that was read from it."""
    for name in ("pipeline", "series_origin"):
        document.setdefault(name, None)
    if not hasattr(model, "adapt"):
        return
    was_noisy = document["saved_on"]["backend"] not in (None, "aer")
    if "adapt" not in document["parameters"] and was_noisy:
        # The file does not say whether its model was fitted on that backend, or moved there.
        model.set_params(adapt=False)
    if not hasattr(model, "angle_percentiles_"):
        # Scaled rows have a known range, and that of bits suits the others.
        model.angle_percentiles_ = evenly(-1 if model.scaling_ else 0, 1, len(model.query_.inputs))
        model.angle_mixing_, model.rows_are_assumed_ = None, True
    for name in ("fitted_on_", "fitted_distortion_"):
        model.__dict__.setdefault(name, None)
