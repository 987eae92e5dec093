"""What the model files of earlier releases lack, and what stands in for it."""

from typing import Any, cast

import numpy as np

from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.measuring.correction import evenly
from qxor_qiskit.models.series.base import QRCBase


def upgrade(model: QuantumEstimator, document: dict[str, Any]) -> None:
    """Fill in the document, and the model that was read from it."""
    for name in ("pipeline", "series_origin"):
        document.setdefault(name, None)
    fitted = model.__dict__
    document["series_is_trained_on"] = document["series_origin"] == fitted.get("fitted_on_")
    if not hasattr(model, "adapt"):
        return
    was_noisy = document["saved_on"]["backend"] not in (None, "aer")
    if "adapt" not in document["parameters"] and fitted.pop("fitted_on_noisy_", was_noisy):
        # The file does not say how that backend distorted the training values, if it did.
        model.set_params(adapt=False)
    for name in ("fitted_on_", "fitted_distortion_"):
        fitted.setdefault(name, None)
    model.fitted_shots_ = cast(int | None, model.shots)
    if (lines := model.fitted_distortion_) is not None:
        model.fitted_distortion_ = np.vstack([lines, np.zeros_like(lines[0])])
    if isinstance(model, QRCBase):
        fitted["exact_fit_"] = None
        is_replayed = fitted.pop("fitted_by_replay_")
        model.fitted_window_ = model._window(model.query_) if is_replayed else None
    elif not hasattr(model, "angle_percentiles_"):
        # Scaled rows have a known range, and that of bits suits the others.
        high = np.ones(len(model.query_.inputs))
        model.angle_percentiles_ = evenly(-high if model.scaling_ else 0 * high, high)
        model.angle_mixing_, model.rows_are_assumed_ = None, True
