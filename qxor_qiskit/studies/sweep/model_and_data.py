"""The model that a study is about, and its data."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from sklearn.base import TransformerMixin, clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import resample

from qxor_common.checks import invalid
from qxor_qiskit._typing import BackendLike, FilePath, FloatArray
from qxor_qiskit.exceptions import ConeTooWide
from qxor_qiskit.io.model_file.document import load_model
from qxor_qiskit.io.pipelines.stages import Model, split_pipeline
from qxor_qiskit.io.qasm_import import read_qasm
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.presets import make_xor
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.features import QELMFeatures
from qxor_qiskit.models.qelm.predictors import QELMClassifier, QELMRegressor
from qxor_qiskit.models.series.base import QRCBase
from qxor_qiskit.models.width import is_approximation
from qxor_qiskit.studies.published import TUTORIAL_TRAINING_ROWS, XOR_INPUTS, XOR_TARGETS

Rows: TypeAlias = np.ndarray | pd.DataFrame | pd.Series
QASM_SUFFIXES = (".qasm", ".qasm2", ".qasm3")
TEST_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class Split:
    """Rows to train on and rows to test on. The targets are None where the user gave none."""

    X_train: Rows
    X_test: Rows
    y_train: Rows | None = None
    y_test: Rows | None = None

    def through(self, before: TransformerMixin, refit: bool = True) -> "Split":
        """After a pipeline's first steps, which learn from the training rows alone."""
        before = clone(before) if refit else before
        train = (
            before.fit_transform(self.X_train, self.y_train)
            if refit
            else before.transform(self.X_train)
        )
        return replace(self, X_train=train, X_test=before.transform(self.X_test))


def open_subject(subject: Model | QuantumCircuit | FilePath) -> Model | QuantumCircuit:
    """The model or circuit itself, or the one in a model or OpenQASM file."""
    if isinstance(subject, str | os.PathLike):
        with warnings.catch_warnings():
            # A study names its own backends, so the one that the file lacks is not missed.
            warnings.filterwarnings("ignore", ".* was saved with")
            is_qasm = Path(subject).suffix.lower() in QASM_SUFFIXES
            subject = read_qasm(subject) if is_qasm else load_model(subject)
    if not isinstance(subject, Model | QuantumCircuit):
        raise invalid("model", "a QELM, a VQC, a Pipeline, a circuit or the path of one", subject)
    return subject


def split_subject(
    subject: Model | QuantumCircuit, has_targets: bool
) -> tuple[TransformerMixin, QuantumEstimator | QuantumCircuit]:
    """The steps that prepare the rows, and the estimator or circuit to study."""
    if isinstance(subject, QuantumCircuit):
        return FunctionTransformer(), subject
    before, model, after = split_pipeline(subject)
    if isinstance(model, QRCBase) and has_targets:
        raise ValueError("A study shuffles the rows, so for a time series use `compare_series`")
    if isinstance(model, QELMFeatures) and after and has_targets and metric_name(after):
        # Features and the steps behind them are a QELM with a readout of the user's own.
        kind = QELMClassifier if is_classifier(after) else QELMRegressor
        model = kind(**model.get_params(deep=False), readout=clone(after))
    return before, model


def takes_bits(model: QuantumEstimator) -> bool:
    encoding = getattr(model, "encoding", None)
    return isinstance(encoding, str) and encoding == "basis"


def xor_split(model: QuantumEstimator, max_rows: int) -> Split:
    """The tutorial's rows as it splits them or, for a model of bits, the truth table twice."""
    if takes_bits(model):
        return Split(XOR_INPUTS, XOR_INPUTS, XOR_TARGETS, XOR_TARGETS)
    X, y = make_xor(random_state=0)
    train, test = slice(TUTORIAL_TRAINING_ROWS), slice(TUTORIAL_TRAINING_ROWS, None)
    return Split(X[train], X[test][:max_rows], y[train], y[test][:max_rows])


def split_rows(model: QuantumEstimator, X: Rows, y: Rows | None, seed: int, max_rows: int) -> Split:
    """A random split, stratified for a classifier, with at most `max_rows` test rows."""
    if y is None:
        return Split(X, _at_most(max_rows, seed, X, X)[0])
    if is_classifier(model):
        labels, counts = np.unique(y, return_counts=True)
        if len(counts) and counts.min() < 2:
            raise ValueError(
                "A study splits the rows, so each class needs two or more, but"
                f" {labels.tolist()[counts.argmin()]!r} has one"
            )
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=TEST_SHARE, random_state=seed, stratify=y if is_classifier(model) else None
    )
    X_test, y_test = _at_most(max_rows, seed, X_test, y_test)
    return Split(X_train, X_test, y_train, y_test)


def _at_most(limit: int, seed: int, *arrays: Rows) -> Sequence[Rows]:
    if len(arrays[0]) <= limit:
        return arrays
    return resample(*arrays, replace=False, n_samples=limit, random_state=seed)


def exact_copy(model: QuantumEstimator, seed: int) -> QuantumEstimator:
    """An unfitted, seeded copy that runs on the exact engine, and so never on hardware."""
    twin = clone(model).set_params(backend=None, shots=None, execution=None)
    if isinstance(twin, QELMBase):
        twin.set_params(measure_once=False)
    return twin.set_params(random_state=seed) if twin.random_state is None else twin


def fit_ideally(
    twin: QuantumEstimator, X: ArrayLike, y: ArrayLike | None, backend: BackendLike
) -> QuantumEstimator:
    """Fit an `exact_copy`. One that is meant for a `backend` may need the approximate engine."""
    try:
        return clone(twin).fit(X, y)
    except ConeTooWide:
        if backend is None:
            raise
    return (
        clone(twin)
        .set_params(backend=backend if is_approximation(backend) else "approximate")
        .fit(X, y)
    )


def metric_name(model: object) -> str | None:
    return "accuracy" if is_classifier(model) else "r2" if is_regressor(model) else None


def score_of(model: QuantumEstimator, values: FloatArray, y: ArrayLike | None) -> float:
    """What the model's `score` gives for rows with these expectation values."""
    metric = accuracy_score if is_classifier(model) else r2_score
    return float(metric(y, model.predict_from_expectations(values)))


def in_own_labels(model: QuantumEstimator, split: Split) -> Split:
    """The split with a fitted classifier's labels: a CSV file may hold as "1" what it has as 1."""
    if split.y_test is None or not is_classifier(model):
        return split
    index = {label: place for place, label in enumerate(model.classes_.tolist())}
    index |= {str(label): place for label, place in index.items()}

    def converted(y: Rows | None) -> np.ndarray:
        labels = np.asarray(y).ravel().tolist()
        found = [index.get(label, index.get(str(label))) for label in labels]
        if None in found:
            raise ValueError(f"`y` has {labels[found.index(None)]!r}, a class that the model lacks")
        return model.classes_[found]

    return replace(split, y_train=converted(split.y_train), y_test=converted(split.y_test))
