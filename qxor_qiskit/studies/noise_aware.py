"""Training a variational classifier against the NMR model, over a range of field drift."""

import copy
import dataclasses
import os
import warnings
from collections.abc import Sequence
from itertools import product
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from qxor_common.checks import check_finite, check_positive_int, invalid
from qxor_common.progress import Progress, no_progress
from qxor_nmr.backend import NMRBackend
from qxor_nmr.device import NMRDevice
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Pullback, Query
from qxor_qiskit.execution.by_name import get_backend
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.presets import xor_vqc
from qxor_qiskit.models.validation import check_width
from qxor_qiskit.models.vqc.objective import Loss, MiniBatch, ProbingGradients
from qxor_qiskit.models.vqc.predictors import VQCClassifier
from qxor_qiskit.models.vqc.training import train
from qxor_qiskit.studies.published import XOR_INPUTS, XOR_TARGETS
from qxor_qiskit.studies.rotation_axis import LEVELS

STUDY_DRIFT_HZ = 20.0
# Where training samples the range of drift, as fractions of `drift_hz`.
TRAINING_DRIFTS = (-1.0, 0.0, 1.0)
# Small, so that a difference rarely straddles the jump where a pulse turns the other way round.
_STEP_RAD = 1e-7
_CANDIDATES = 256
_SCREENING_ROWS = 64


def drifted(device: NMRDevice, offset_hz: float) -> NMRDevice:
    """`device` with its field held `offset_hz` away on spin 0, in place of any drift of its own."""
    per_hz = offset_hz / device.spins[0].larmor_hz
    detunings = [spin.detuning_hz + per_hz * spin.larmor_hz for spin in device.spins]
    still = device.replace(drift_hz_per_s=0, random_drift_hz=0, random_drift_time_s=None)
    return still.replace_spins(detuning_hz=detunings)


def train_noise_aware(
    model: VQCClassifier,
    X: ArrayLike,
    y: ArrayLike,
    backend: NMRBackend | NMRDevice | str | os.PathLike[str],
    *,
    drift_hz: float,
    n_starts: int = 3,
    max_iter: int = 15,
    sample_weight: ArrayLike | None = None,
) -> VQCClassifier:
    """A copy of `model` on `backend`, with the weights that do best there as the field drifts.

    L-BFGS lowers the model's loss, averaged over the device's own field and those `drift_hz`
    either side, for up to `max_iter` steps. It starts from the fitted weights (an unfitted model
    is first fitted without noise) and from `n_starts - 1` variants of them. The weights suit
    the pulses that `model.execution` compiles, so keep those options.

    Parameters
    ----------
    model : VQCClassifier
        Fitted or not. It is left as it is.
    X, y
        The training rows and their labels.
    backend : NMRBackend, NMRDevice, or the name or path of a device
        The machine to simulate.
    drift_hz : float
        How far the field may move either way. It replaces any drift of the device's own.
    n_starts : int
        How many starting points are trained. The best result is kept.
    max_iter : int
        The most steps from each.
    sample_weight : array or None
        A weight of k counts as k copies of the row.

    Returns
    -------
    VQCClassifier
        Fitted, with `backend` as its backend.

    Examples
    --------
    >>> from qxor_qiskit import xor_vqc
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> aware = train_noise_aware(xor_vqc(), X, y, "gemini-lab", drift_hz=20, n_starts=1)
    >>> aware.predict(X).tolist()
    [0, 1, 1, 0]
    """
    if not isinstance(model, VQCClassifier):
        raise invalid("model", "a VQCClassifier", model)
    if check_finite("drift_hz", drift_hz) < 0:
        raise invalid("drift_hz", "zero or more", drift_hz)
    check_positive_int("n_starts", n_starts, at_most=_CANDIDATES)
    if isinstance(backend, str) and backend.partition(":")[0] == "nmr":
        backend = cast(NMRBackend, get_backend(backend))
    backend = backend if isinstance(backend, NMRBackend) else NMRBackend(backend)
    settings = model.get_params(deep=False)
    if not model.__sklearn_is_fitted__():
        ideal = clone(model).set_params(backend=None, shots=None, execution=None)
        model = ideal.fit(X, y, sample_weight)

    trainee = copy.copy(model).set_params(
        execution=settings["execution"],
        warm_start=True,
        optimizer="lbfgs",
        batch_size=None,
        max_iter=max_iter,
        tol=None,
        # The rows below come as one block for each offset, so none can be held out.
        early_stopping=False,
        validation_fraction=VQCClassifier.validation_fraction,
        n_iter_no_change=VQCClassifier.n_iter_no_change,
    )
    task = trainee.training_task(X, y, sample_weight)
    offsets = np.unique(drift_hz * np.array(TRAINING_DRIFTS))
    gradients = _AcrossFields(backend, offsets, trainee.execution, task.query)
    starts = _starts(trainee, gradients, task.data, task.loss, n_starts)
    rows, targets, shares = (np.tile(column, (len(offsets), 1)) for column in task.data)
    task = task._replace(data=MiniBatch(rows, targets, shares / len(offsets)))
    head, seed = trainee.head_.ravel(), trainee.random_state
    executor = Executor(backend, settings["shots"], settings["random_state"], settings["execution"])
    # A start may stall at the jump where a pulse turns round. The others make up for it.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        trials = [
            train(trainee, task, gradients, seed, (at, head), executor.progress) for at in starts
        ]
    best = min(trials, key=lambda trial: trial.loss_curve[-1])
    trainee.set_params(**settings | {"backend": backend})
    trainee.adopt(task, best, executor)
    return trainee


def _starts(
    model: VQCClassifier, gradients: ProbingGradients, data: MiniBatch, loss: Loss, count: int
) -> list[FloatArray]:
    """The model's weights, and the most promising of their images under half turns.

    Half turns often cancel without noise. With it they are other pulses, and even theta and
    theta - 2 pi differ, so each image has a minimum of its own that no gradient leads to.
    """
    rng = np.random.default_rng(0)
    shape = (_CANDIDATES, len(model.weights_))
    shifts = np.pi * rng.integers(2, size=shape) + rng.normal(0, 0.1, shape)
    images = (model.weights_ + shifts * gradients.is_active + np.pi) % (2 * np.pi) - np.pi
    chosen = rng.permutation(len(data.rows))[:_SCREENING_ROWS]
    rows, targets, shares = (column[chosen] for column in data)
    losses = [
        loss(model.proba_from_expectations(values), targets, shares)[0]
        for values in gradients.probe(gradients.meter, rows, images)
    ]
    return [model.weights_, *images[np.argsort(losses)[: count - 1]]]


class _AcrossFields(ProbingGradients):
    """Finite differences, for rows that come as one block for each offset of the field.

    Parameter shift would be wrong here: a larger angle is a longer pulse, with more error in it.
    """

    def __init__(
        self,
        backend: NMRBackend,
        offsets_hz: FloatArray,
        options: ExecutionOptions | None,
        query: Query,
    ) -> None:
        is_robust = backend.get_scheduling_stage_plugin() == "nmr_robust"
        # A budget is for the machine, not for its simulation.
        options = options and dataclasses.replace(options, budget=None, store=None, progress=None)
        machines = (
            NMRBackend(drifted(backend.device, one), robust=is_robust) for one in offsets_hz
        )
        self._meters = [Meter(Executor(machine, options=options), query) for machine in machines]
        check_width(query, self._meters[0].executor)
        super().__init__(self._meters[len(offsets_hz) // 2])

    def differentiate(self, rows: FloatArray, weights: FloatArray) -> tuple[FloatArray, Pullback]:
        directions = np.eye(len(weights))[self.is_active]
        points = np.vstack([weights, weights + _STEP_RAD * directions])
        blocks = zip(self._meters, np.split(rows, len(self._meters)), strict=True)
        values = np.hstack([self.probe(meter, block, points) for meter, block in blocks])
        slopes = (values[1:] - values[0]) / _STEP_RAD
        return values[0], lambda cotangent: np.tensordot(slopes, cotangent) @ directions


def noise_aware_study(
    device: NMRDevice | str | None = None,
    *,
    drift_hz: float = STUDY_DRIFT_HZ,
    test_drifts_hz: Sequence[float] = (-25, -15, -5, 5, 15, 25),
    progress: Progress = no_progress,
) -> pd.DataFrame:
    """The paper's two classifiers on `device`, with transferred and with noise-aware weights.

    One row for each form of pulses, rotation and test drift, with both mean squared errors. The
    default device is "gemini-lab" with 5% pulse error and 40 Hz detuning on both spins.
    """
    if device is None:
        device = NMRDevice.load("gemini-lab").replace_spins(amplitude_error=0.05, detuning_hz=40)
    device = NMRDevice.load(device)
    backends = [NMRBackend(drifted(device, offset)) for offset in test_drifts_hz]
    cases = list(product(LEVELS, ("ry", "rx")))
    records = []
    for done, (pulses, rotation) in enumerate(cases, 1):
        transferred = xor_vqc(rotation=rotation).fit(XOR_INPUTS, XOR_TARGETS)
        transferred.set_params(execution=ExecutionOptions(optimization_level=LEVELS[pulses]))
        aware = train_noise_aware(transferred, XOR_INPUTS, XOR_TARGETS, device, drift_hz=drift_hz)
        for offset, backend in zip(test_drifts_hz, backends, strict=True):
            record = {"pulses": pulses, "rotation": rotation, "drift_hz": offset}
            for name, model in (("transferred_loss", transferred), ("noise_aware_loss", aware)):
                ones = model.set_params(backend=backend).predict_proba(XOR_INPUTS)[:, 1]
                record[name] = np.mean((ones - XOR_TARGETS) ** 2)
            records.append(record)
        progress("Noise-aware training", done, len(cases))
    return pd.DataFrame(records)


def compare_losses(study: pd.DataFrame) -> pd.DataFrame:
    """The mean losses over the test drifts, their ratio, and the ratio at the worst drift."""
    cases = study.assign(ratio=study.transferred_loss / study.noise_aware_loss).groupby(
        ["pulses", "rotation"], sort=False
    )
    table = cases[["transferred_loss", "noise_aware_loss"]].mean()
    table["ratio"] = table.transferred_loss / table.noise_aware_loss
    table["least_ratio"] = cases.ratio.min()
    return table.reset_index()
