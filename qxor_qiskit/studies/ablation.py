"""Did the quantum part help? A model beside its ablation and its rivals, on the same folds."""

from collections.abc import Iterator
from dataclasses import fields, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_array, check_X_y

from qxor_common.checks import check_positive_int, invalid
from qxor_common.progress import Progress, as_progress
from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.derived_queries import unentangled
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.reservoir.settings import ReservoirSettings
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.jobs.resuming import resumable
from qxor_qiskit.io.pipelines.stages import Model, split_pipeline
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.kernel import QuantumKernel
from qxor_qiskit.models.measuring.correction import rows_worth_measuring
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.predictors import (
    QELMClassifier,
    QELMPredictor,
    QELMRegressor,
    refit_circuit,
)
from qxor_qiskit.models.qelm.search.estimator import QELMSearch
from qxor_qiskit.models.validation import weigh_classes
from qxor_qiskit.models.vqc.estimator import VQCEstimator
from qxor_qiskit.studies.comparison import Comparison, summarise
from qxor_qiskit.studies.rivals import INNER_FOLDS, fit_on_kernel, fit_rivals

MAX_ROWS = 50_000
# The quantum kernel is left out beyond this many rows, as its matrix grows with their square.
KERNEL_ROWS = 5_000
UNENTANGLED = "no entanglement"

Subject = QELMBase | VQCEstimator
Folds = list[tuple[IndexArray, IndexArray]]


@resumable()
def compare(
    X: ArrayLike,
    y: ArrayLike,
    model: Model | None = None,
    *,
    folds: int = 5,
    random_state: int = 0,
    progress: Progress | bool = False,
) -> Comparison:
    """Cross-validate a model, two ablations, a quantum kernel and three classical rivals.

    The ablations are its encoding alone, where it has a separate one, and the model trained again
    without its entangling gates. The rivals are a linear model of the raw inputs, a support vector
    machine with an RBF kernel, and a linear model of as many random Fourier features as the model
    measures observables. They are tuned inside each fold, and take the model's `class_weight`.

    Parameters
    ----------
    X : array of shape (rows, columns)
        At most 50,000 rows.
    y : array of shape (rows,)
        Labels, or the numbers to predict.
    model : a QELM or VQC classifier or regressor, a Pipeline that ends in one, or None
        A pipeline's earlier steps are fitted in each fold, and feed the classical models too.
        It runs on its backend, as do the other quantum models; see `plan_comparison`.
        Automatic shots are 1,024 for all of them.
        None is a `QELMRegressor` if `y` has fractions, and otherwise a `QELMClassifier`.
    folds : int
        The folds are shuffled, and for a classifier stratified.
    random_state : int
        Seeds the folds and the classical models.
    progress : bool or callable
        True shows how far it is.
        A function is called with the stage, the folds done and the folds in all.

    Returns
    -------
    Comparison
        Accuracy, or R^2 for a regressor.

    Examples
    --------
    >>> from qxor_qiskit import make_xor, xor_qelm
    >>> result = compare(*make_xor(10, random_state=0), xor_qelm(), folds=2)
    >>> "Ahead of: raw inputs, encoding alone" in result.verdict
    True
    """
    progress = as_progress(progress)
    before, model = _check_model(model, y, random_state)
    targets, splits = _prepare(X, y, model, folds, random_state)
    subject, regress = "VQC" if isinstance(model, VQCEstimator) else "QELM", is_regressor(model)
    predictions: dict[str, np.ndarray] = {}
    fold_of, n_unentangled = np.empty(len(targets), dtype=int), 0
    for fold, (train, test) in enumerate(splits):
        progress("Cross-validating", fold, len(splits))
        (X_train, X_test), y_train = _rows(before, X, targets, train, test), targets[train]
        fitted = {
            name: each.fit(X_train, y_train) for name, each in _quantum(model, X_train, y_train)
        }
        own = fitted.pop("model")
        if (query := unentangled(own.query_)) is own.query_:
            n_unentangled += 1
        else:
            fitted[UNENTANGLED] = _refit(own, X_train, y_train, query)
        fitted[subject] = own
        n_features, weights = fitted[subject].query_.n_values, _row_weights(model, y_train)
        # A choice of columns is classical, so the model gets no credit for it over its rivals.
        scaling = own.scaling_
        is_chosen = scaling and scaling.is_aimed and scaling.n_angles < X_train.shape[1]
        choose = scaling.apply if scaling and is_chosen else None
        if len(targets) <= KERNEL_ROWS:
            kernel = make_pipeline(FunctionTransformer(choose), _kernel(model))
            machine = fit_on_kernel(
                kernel.fit_transform(X_train), y_train, weights, random_state, regress
            )
            fitted["quantum kernel"] = make_pipeline(kernel, machine)
        rivals = fit_rivals(X_train, y_train, weights, n_features, random_state, regress, choose)
        found = {name: each.predict(X_test) for name, each in (fitted | rivals).items()}
        found.setdefault(UNENTANGLED, found[subject])
        first = ["raw inputs", "encoding alone", UNENTANGLED]
        for name in dict.fromkeys([*filter(found.__contains__, first), *found]):
            predictions.setdefault(name, np.empty_like(targets))[test] = found[name]
        fold_of[test] = fold
    progress("Cross-validating", len(splits), len(splits))
    result = summarise(predictions, targets, fold_of, subject, "r2" if regress else "accuracy")
    return replace(result, unentangled_folds=n_unentangled)


def plan_comparison(
    X: ArrayLike, y: ArrayLike, model: Model | None = None, *, folds: int = 5
) -> Plan:
    """The most that `compare` would spend on the model's backend. Nothing is submitted.

    Parameters
    ----------
    X, y, model, folds
        As for `compare`.

    Returns
    -------
    Plan

    Examples
    --------
    >>> from qxor_qiskit import make_xor, xor_qelm
    >>> plan_comparison(*make_xor(10, random_state=0), xor_qelm(shots=100), folds=2).circuits
    960
    """
    before, model = _check_model(model, y, 0)
    targets, splits = _prepare(X, y, model, folds, 0)
    plan, executor = Plan(), Executor(model.backend, model.shots, 0, model.execution)
    for train, test in splits:
        (X_train, X_test), y_train = _rows(before, X, targets, train, test), targets[train]
        if executor.is_remote and model.adapt:
            # A real device may drift, so predictions take reference rows too.
            count = len(test) + rows_worth_measuring(len(test))
            X_test = np.resize(X_test, (count, X_test.shape[1]))
        # Without its entangling gates, a model costs no more than with them.
        for each in [*dict(_quantum(model, X_train, y_train)).values(), model]:
            plan += each.plan_fit(X_train, y_train)
            if isinstance(each, VQCEstimator):
                query = clone(each).training_task(X_train, y_train).query
                plan += Meter(executor, query).plan(len(X_test))
            else:
                # Predicting for some rows never costs a QELM more than fitting to them.
                plan += each.plan_fit(X_test)
        if len(targets) <= KERNEL_ROWS:
            kernel = _kernel(model)
            plan += kernel.plan_fit(X_train) + kernel.plan_fit(X_test)
    return plan


def _check_model(model: Model | None, y: ArrayLike, seed: int) -> tuple[BaseEstimator, Subject]:
    """What prepares the columns, and the quantum model."""
    if model is None:
        kind = QELMRegressor if type_of_target(y) == "continuous" else QELMClassifier
        model = kind(random_state=seed)
    before, last, after = split_pipeline(model)
    if after or not isinstance(last, Subject) or not (is_classifier(last) or is_regressor(last)):
        requirement = "a QELM or VQC classifier or regressor, or a Pipeline that ends in one"
        raise invalid("model", requirement, model)
    if isinstance(last.encoding, str) and last.encoding == "state":
        raise ValueError("A comparison takes rows of numbers: its classical models take no states")
    if (executor := Executor(last.backend, last.shots, 0, last.execution)).is_auto:
        # Each model would choose differently, and they are to be compared at equal shots.
        last = clone(last).set_params(shots=executor.default_shots)
    return before, last


def _rows(
    before: BaseEstimator, X: ArrayLike, y: np.ndarray, train: IndexArray, test: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """The training and test rows as numbers. `before` learns from the training rows alone."""
    table = X.iloc if isinstance(X, pd.DataFrame) else np.asarray(X)
    step = clone(before)
    parts = step.fit_transform(table[train], y[train]), step.transform(table[test])
    first, second = (check_array(part, dtype=np.float64, input_name="X") for part in parts)
    return first, second


def _prepare(
    X: ArrayLike, y: ArrayLike, model: Subject, folds: int, random_state: int
) -> tuple[np.ndarray, Folds]:
    rows, targets = check_X_y(X, y, dtype=None, ensure_all_finite=False)
    if check_positive_int("folds", folds) < 2:
        raise invalid("folds", "at least 2", folds)
    if len(rows) > MAX_ROWS:
        raise ValueError(
            f"a comparison takes at most {MAX_ROWS:,} rows, as a support vector machine's time"
            f" grows with their square, but there are {len(rows):,}: compare on a sample"
        )
    needed = max(folds, -(-INNER_FOLDS * folds // (folds - 1)))
    if is_regressor(model):
        targets = targets.astype(float)
        if len(rows) < 2 * needed or not np.ptp(targets):
            raise ValueError(f"R² in {folds} folds needs {2 * needed} rows, and a `y` that varies")
        return targets, list(KFold(folds, shuffle=True, random_state=random_state).split(rows))
    check_classification_targets(targets)
    classes, counts = np.unique(targets, return_counts=True)
    if counts.min() < needed:
        raise ValueError(
            f"{folds} folds need at least {needed} rows of each class, but "
            f"{classes.tolist()[counts.argmin()]!r} has {counts.min()}"
        )
    splitter = StratifiedKFold(folds, shuffle=True, random_state=random_state)
    return targets, list(splitter.split(rows, targets))


def _row_weights(model: Subject, y: np.ndarray) -> FloatArray:
    class_weight = getattr(model, "class_weight", None)
    weights = weigh_classes(class_weight, *np.unique(y, return_inverse=True), None)
    return np.ones(len(y)) if weights is None else weights


def _kernel(model: Subject) -> QuantumKernel:
    """The projected kernel of the model's own circuit or, if it has no fixed one, the default."""
    parameters = model.get_params(deep=False)
    if isinstance(model, QELMPredictor):
        spec = model.spec()
    else:
        shared = {name: parameters[name] for name in ("n_qubits", "scale")}
        spec = QELMClassifier(**shared).spec()
    where = ("backend", "shots", "execution", "random_state", "measure_once", "adapt")
    settings = spec.with_steps().replace(observables="weight-one").parameters()
    settings |= {name: parameters[name] for name in where if name in parameters}
    return QuantumKernel(kind="projected", **settings)  # type: ignore[arg-type]


def _quantum(model: Subject, X: FloatArray, y: np.ndarray) -> Iterator[tuple[str, Subject]]:
    """The encoding alone, unless that is the whole circuit or none of it, and then the model."""
    if model.encoding is not None and getattr(model, "reservoir", "ansatz") is not None:
        yield "encoding alone", _encoding_alone(model, X, y)
    yield "model", clone(model)


def _refit(model: Subject, X: FloatArray, y: np.ndarray, query: Query) -> QuantumEstimator:
    if isinstance(model, QELMBase):
        return refit_circuit(model, X, y, query)
    twin = clone(model).set_params(warm_start=False)
    return twin.fit_task(twin.training_task(X, y)._replace(query=query))


def _encoding_alone(model: Subject, X: FloatArray, y: np.ndarray) -> Subject:
    """The model without what follows its encoding."""
    if isinstance(model, QELMBase):
        # A user's reservoir may be what fixes the width, which the ablation must keep.
        usual = {one.name: getattr(type(model), one.name) for one in fields(ReservoirSettings)}
        bare = clone(model).set_params(**usual, n_qubits=model.spec().stated_width())
        if isinstance(model, QELMSearch):
            return bare.set_params(time=0.0)
        return bare.set_params(reservoir=None)
    # Trained rotations could turn any axis of a qubit to Z, so all three are read.
    bare = (QELMRegressor if is_regressor(model) else QELMClassifier)(
        clone(model).training_task(X, y).query.circuit.num_qubits,
        reservoir=None,
        observables="weight-one",
    )
    shared = model.get_params().keys() & bare.get_params().keys() - {"n_qubits", "C", "readout"}
    bare.set_params(**{name: getattr(model, name) for name in shared})
    if isinstance(model.encoding, str) and model.encoding == "basis":
        return bare.set_params(encoding="angle", scale=False, alpha=np.pi)
    is_repeated = isinstance(model.encoding, str) and model.encoding == "reuploading"
    return bare.set_params(encoding="angle") if is_repeated else bare
