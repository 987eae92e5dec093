"""Users' scikit-learn objects, stored through skops, which builds only listed types."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import skops.io
from sklearn.compose import ColumnTransformer

from qxor_qiskit.io.model_file.sklearn_private import secure_indices

# What ordinary readouts, transformers and splitters hold, beyond what skops trusts by itself.
_EXTRA_TYPES = [
    f"sklearn.{module}.{name}"
    for module, names in {
        "_loss.loss": "HalfTweedieLoss HalfTweedieLossIdentity",
        "calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
        "compose._column_transformer": "_RemainderColsList make_column_selector",
        "feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
        "feature_selection._univariate_selection": "chi2 f_classif f_regression r_regression",
        "ensemble._hist_gradient_boosting.predictor": "TreePredictor",
        "gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
        "gaussian_process.kernels": "ConstantKernel DotProduct Matern Product RationalQuadratic"
        " RBF Sum WhiteKernel",
        "metrics._dist_metrics": "ChebyshevDistance64 EuclideanDistance64 ManhattanDistance64"
        " MinkowskiDistance64",
        "metrics._scorer": "_PassthroughScorer",
        "model_selection._split": "KFold LeaveOneOut RepeatedKFold RepeatedStratifiedKFold"
        " ShuffleSplit StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit",
        "neighbors._ball_tree": "BallTree",
        "neighbors._kd_tree": "KDTree",
        "neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
        "tree._tree": "Tree",
        "utils._bunch": "Bunch",
        "utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
    }.items()
    for name in names.split()
] + ["numpy.dtype", "scipy.interpolate._bsplines.BSpline"]


def write_object(value: object) -> bytes:
    value = copy.deepcopy(value)
    for part in _parts(value, set()):
        if isinstance(part, ColumnTransformer):
            vars(part).update(_without_indexes(vars(part)))
    data = skops.io.dumps(value)
    _trusted(data)
    return data


def read_object(data: bytes) -> object:
    value = skops.io.loads(data, trusted=_trusted(data))
    for part in _parts(value, set()):
        secure_indices(part)
    return value


def _without_indexes(value: Any) -> Any:
    """With lists for pandas' indexes, by which people often name a ColumnTransformer's columns."""
    if isinstance(value, dict):
        return {name: _without_indexes(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_indexes, value))
    return value.tolist() if isinstance(value, pd.Index | pd.Series) else value


def _trusted(data: bytes) -> list[str]:
    needed = skops.io.get_untrusted_types(data=data)
    if unlisted := sorted(set(needed).difference(_EXTRA_TYPES)):
        raise ValueError(f"it holds {', '.join(unlisted)}, which only running code could rebuild")
    return needed


def _parts(value: object, seen: set[int]) -> Iterator[object]:
    """Every object with attributes that `value` holds, at any depth, and each after its parts."""
    if id(value) in seen:
        return
    seen.add(id(value))
    children: Iterable[object] = ()
    if isinstance(value, dict):
        children = value.values()
    elif isinstance(value, list | tuple):
        children = value
    elif isinstance(value, np.ndarray):
        children = value.flat if value.dtype == object else ()
    elif hasattr(value, "__dict__") and not isinstance(value, type):
        children = vars(value).values()
    for child in children:
        yield from _parts(child, seen)
    if hasattr(value, "__dict__"):
        yield value
