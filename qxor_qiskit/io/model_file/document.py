"""Model files: one JSON document, with a version and a checksum."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from qxor_common.checks import invalid
from qxor_common.files import write_atomically
from qxor_qiskit._typing import BackendLike, FilePath
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.io.model_file.earlier import upgrade
from qxor_qiskit.io.model_file.values import (
    ValueReader,
    chosen_output,
    fitted_attributes,
    write_value,
)
from qxor_qiskit.io.pipelines.stages import Model, split_pipeline
from qxor_qiskit.io.writing import MODEL_FILE
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.kernel import QuantumKernel
from qxor_qiskit.models.qelm.features import QELMFeatures
from qxor_qiskit.models.qelm.predictors import QELMClassifier, QELMRegressor
from qxor_qiskit.models.qelm.search.predictors import QELMClassifierCV, QELMRegressorCV
from qxor_qiskit.models.series.features import QRCFeatures
from qxor_qiskit.models.series.regressor import QRCRegressor
from qxor_qiskit.models.vqc.predictors import VQCClassifier, VQCRegressor

FORMAT = "qxor-model"
VERSION = 3
MAX_BYTES = 2**30

# These tags are part of the format, and stay when a class is renamed.
_ESTIMATORS = {
    "QELMFeatures": QELMFeatures,
    "QELMClassifier": QELMClassifier,
    "QELMClassifierCV": QELMClassifierCV,
    "QELMRegressor": QELMRegressor,
    "QELMRegressorCV": QELMRegressorCV,
    "QRCFeatures": QRCFeatures,
    "QRCRegressor": QRCRegressor,
    "QuantumKernel": QuantumKernel,
    "VQCClassifier": VQCClassifier,
    "VQCRegressor": VQCRegressor,
}
# These hold connections, credentials, local paths or code.
_NEVER_STORED = ("backend", "target_backend", "execution", "callback")


def save_model(model: Model, path: FilePath) -> None:
    """Write a fitted model to a file, with its circuit but without its backend.

    Parameters
    ----------
    model : estimator or Pipeline
        An estimator of this package, or a scikit-learn `Pipeline` with one among its steps.
    path : str or path
        Where to write. An earlier model file is replaced, and any other file is refused.

    Examples
    --------
    >>> import tempfile
    >>> from qxor_qiskit import QELMClassifier, load_model, make_xor, save_model
    >>> X, y = make_xor(30, random_state=0)
    >>> model = QELMClassifier().fit(X, y)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(model, f"{folder}/xor.qxor")
    ...     load_model(f"{folder}/xor.qxor").score(X, y) == model.score(X, y)
    True
    """
    whole, model = model, split_pipeline(model).estimator
    name = next((tag for tag, kind in _ESTIMATORS.items() if kind is type(model)), None)
    if name is None:
        raise invalid("model", "one of " + ", ".join(_ESTIMATORS), model)
    model.check_fitted()
    MODEL_FILE.check_output(path)
    fitted = {
        attribute: _write_part(f"the model's `{attribute}`", value)
        for attribute, value in fitted_attributes(model).items()
    }
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": {package: version(package) for package in ("qxor-qiskit", "scikit-learn")},
        "estimator": name,
        "saved_on": _describe_where(model),
        "parameters": _write_parameters(model),
        "fitted": fitted,
        "output": chosen_output(model),
        "series": write_value(series := model.measured_series_),
        "series_origin": series and model.meter_.origin,
        "series_is_trained_on": bool(series and model.meter_.grid.is_trained_on),
        "pipeline": None if whole is model else _write_steps(whole, model),
    }
    text = json.dumps({**document, "sha256": _checksum(document)}, allow_nan=False) + "\n"
    if len(text) > MAX_BYTES:
        raise ValueError(f"Cannot save the model: it takes more than {MAX_BYTES:,} bytes")
    write_atomically(path, text)


def load_model(
    path: FilePath, backend: BackendLike = None, *, execution: ExecutionOptions | None = None
) -> Model:
    """Read a fitted model, to run on `backend` with the `shots` that it was saved with.

    A file holds no backend and no execution options. If the model had any and none are given
    here, a warning says so. Loading never runs code from the file.

    Parameters
    ----------
    path : str or path
        A file from `save_model` or `qxor fit`.
    backend : backend or str, optional
        Where the model runs. None is the exact engine, with any `shots` drawn ideally. A
        `measure_once` model keeps its measured series unless a backend is given.
    execution : ExecutionOptions, optional
        How its circuits are compiled and submitted.

    Returns
    -------
    estimator or Pipeline
        What was saved. In a pipeline, `backend` and `execution` go to the quantum step.

    Examples
    --------
    >>> import tempfile
    >>> from qxor_qiskit import QELMClassifier, load_model, make_xor, save_model
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(QELMClassifier().fit(*make_xor(30, random_state=0)), f"{folder}/xor.qxor")
    ...     load_model(f"{folder}/xor.qxor", backend="aer").backend
    'aer'
    """
    document = _read_document(Path(path))
    try:
        reader = ValueReader()
        kind = _ESTIMATORS[document["estimator"]]
        parameters = {k: v for k, v in document["parameters"].items() if k not in _NEVER_STORED}
        model = reader.estimator(kind, parameters, document["fitted"])
        if document["version"] < VERSION:
            upgrade(model, document)
        model.set_params(backend=backend, execution=execution).mark_fitted(model.query_)
        if document["output"]:
            model.set_output(transform=document["output"])
        whole = _read_steps(document["pipeline"], model, reader)
        series, saved_on = reader.read(document["series"]), document["saved_on"]
        old_backend, old_options = saved_on["backend"], ", ".join(saved_on["execution"])
    # A file can be wrong in as many ways as Qiskit, NumPy and skops have errors.
    except Exception as error:
        raise ValueError(f"{path} is not a valid model file: {error!r}") from error

    if series is not None and backend is None:
        grid = model.meter_.grid
        grid.series, grid.origin = series, document["series_origin"]
        grid.is_trained_on = bool(document["series_is_trained_on"])
        if model.measure_once:
            return whole
    # A molecule's reservoir runs nowhere else, and says so when it is used.
    if old_backend and backend is None and not getattr(model, "is_molecule_", False):
        here = "the exact engine" + (f", with {model.shots} shots" if model.shots else "")
        warnings.warn(
            f"{path} was saved with the backend {old_backend!r}, which a file cannot hold, so the"
            f" model now runs on {here}. Name a backend to choose where it runs.",
            stacklevel=2,
        )
    if old_options and execution is None:
        warnings.warn(
            f"{path} was saved with execution options ({old_options}), which a file cannot hold."
            " Pass `execution` to set them again.",
            stacklevel=2,
        )
    return whole


def _write_part(name: str, value: object) -> object:
    try:
        return write_value(value)
    except (ValueError, TypeError) as error:
        raise ValueError(f"Cannot save {name}: {error}") from error


def _write_steps(pipeline: Pipeline, model: QuantumEstimator) -> list[list[object]]:
    """Each step's name and content. The quantum step's content is the rest of the document."""
    return [
        [name] if step is model else [name, _write_part(f"the step {name!r}", step)]
        for name, step in pipeline.steps
    ]


def _read_steps(
    steps: list[list[object]] | None, model: QuantumEstimator, reader: ValueReader
) -> Model:
    if steps is None:
        return model
    pipeline = Pipeline([(name, reader.read(rest[0]) if rest else model) for name, *rest in steps])
    split_pipeline(pipeline)
    return pipeline


def _describe_where(model: QuantumEstimator) -> dict[str, object]:
    """The backend's name and the names of the options in use, but never their contents."""
    backend = model.backend
    if not isinstance(backend, str | None):
        name = getattr(backend, "name", None)
        backend = name if isinstance(name, str) else type(backend).__name__
    changed = model.execution.asked() if model.execution else []
    options = [name for name in changed if name not in ("progress", "resubmit")]
    return {"backend": None if backend == "exact" else backend, "execution": options}


def _write_parameters(model: QuantumEstimator) -> dict[str, object]:
    """Every parameter, defaults too, so that a release with other defaults reads the same."""
    stored = {}
    for name, value in model.get_params(deep=False).items():
        if name in _NEVER_STORED or isinstance(value, np.random.RandomState | np.random.Generator):
            continue
        try:
            stored[name] = write_value(value)
        except (ValueError, TypeError) as error:
            warnings.warn(
                f"`{name}` is left out of the file: {error}. The model will predict the same, but"
                " set it again before fitting anew.",
                stacklevel=3,
            )
    return stored


def _checksum(document: Mapping[str, object]) -> str:
    """Of the content, so that a change of line endings or indentation does not count."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _read_document(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is not a model file: it is larger than {MAX_BYTES:,} bytes")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a model file: {error}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a model file")
    found = document.get("version")
    if isinstance(found, int) and found > VERSION:
        raise ValueError(
            f"{path} has model format version {found}, newer than the version {VERSION} that this"
            " release reads: upgrade qxor-qiskit"
        )
    if document.pop("sha256", None) != _checksum(document):
        raise ValueError(f"{path} was altered or damaged: its checksum does not match")
    return document
