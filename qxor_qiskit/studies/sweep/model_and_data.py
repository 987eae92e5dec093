"""The model that a study is about, its data, and how measured values become a score."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from qiskit.circuit import QuantumCircuit
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import resample

from qxor_common.checks import invalid
from qxor_qiskit._typing import FilePath, FloatArray
from qxor_qiskit.execution.estimate import Estimate
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.io.model_file.document import load_model
from qxor_qiskit.io.pipelines.stages import Model, split_pipeline
from qxor_qiskit.io.qasm_import import read_qasm
from qxor_qiskit.models.adaptation.reference import rows_worth_measuring
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.linear.logistic import labels_of
from qxor_qiskit.models.meter import Meter
from qxor_qiskit.models.predictor import QuantumPredictor
from qxor_qiskit.models.presets import make_xor
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.features import QELMFeatures
from qxor_qiskit.models.qelm.predictors import QELMClassifier, QELMRegressor
from qxor_qiskit.models.validation import weigh_classes
from qxor_qiskit.studies.published import TUTORIAL_TRAINING_ROWS, XOR_INPUTS, XOR_TARGETS
from qxor_qiskit.studies.sweep.workload import Workload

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


def weights_of(model: QuantumEstimator) -> FloatArray:
    return getattr(model, "weights_", np.empty(0))


def metric_name(model: object) -> str | None:
    return "accuracy" if is_classifier(model) else "r2" if is_regressor(model) else None


def train_readout(model: QuantumEstimator, features: FloatArray, y: Rows | None) -> BaseEstimator:
    """A fresh copy of a fitted QELM's readout, trained on these features."""
    if not is_classifier(model):
        return clone(model.readout_).fit(features, y)
    labels = _class_indices(model, y)
    shares = weigh_classes(getattr(model, "class_weight", None), model.classes_, labels, None)
    weighted = {} if shares is None else {"sample_weight": shares}
    return clone(model.readout_).fit(features, model.classes_[labels], **weighted)


def score(
    model: QuantumEstimator, readout: BaseEstimator | None, values: FloatArray, y: Rows | None
) -> float:
    """Accuracy or R^2 from measured values. `readout` is None for a VQC, which has its own."""
    if readout is None and is_regressor(model):
        return float(r2_score(y, model.predict_from_expectations(values)))
    if readout is None:
        predicted = model.proba_from_expectations(values).argmax(axis=1)
    elif is_classifier(model):
        predicted = np.searchsorted(model.classes_, labels_of(readout, model.classes_, values))
    else:
        return float(r2_score(y, readout.predict(values)))
    return float(accuracy_score(_class_indices(model, y), predicted))


def with_references(model: QuantumEstimator, work: Workload) -> Workload:
    """`work`, followed by the reference rows that `model` would measure beside it to adapt."""
    if not (isinstance(model, QuantumPredictor) and model.adapt):
        return work
    rows = model.adapter_for(Meter(Executor(), work.query)).rows
    extra = rows[: rows_worth_measuring(len(work.rows), 0)]
    # Among mixtures, a plain row comes first, with the whole share.
    if (spare := work.rows.shape[1] - extra.shape[1]) > 0:
        extra = np.pad(np.column_stack([np.ones(len(extra)), extra]), ((0, 0), (0, spare - 1)))
    return replace(work, rows=np.vstack([work.rows, extra]))


def adapted(model: QuantumEstimator, work: Workload, values: FloatArray, n_rows: int) -> FloatArray:
    """The first `n_rows` of the values of `with_references`, corrected by any others."""
    own, references = values[:n_rows], values[n_rows:]
    if not len(references):
        return own
    adapter = model.adapter_for(Meter(Executor(), work.query, work.weights))
    # A study's readout is trained exactly, wherever the model's own was.
    adapter.trained_under = None if isinstance(model, QELMBase) else adapter.trained_under
    return adapter.fitted_to(Estimate(references, np.zeros_like(references))).apply(own)


def _class_indices(model: QuantumEstimator, y: Rows | None) -> np.ndarray:
    # As text, since a CSV file and the model may hold the same label as "1" and as 1.
    index = {label: place for place, label in enumerate(model.classes_.tolist())}
    index |= {str(label): place for label, place in index.items()}
    labels = np.asarray(y).ravel().tolist()
    found = [index.get(label, index.get(str(label))) for label in labels]
    if None in found:
        raise ValueError(f"`y` has {labels[found.index(None)]!r}, a class that the model lacks")
    return np.array(found)
