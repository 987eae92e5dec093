"""The private parts of scikit-learn that checking a stored object depends on."""

from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from scipy.sparse import issparse
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.ensemble import IsolationForest
from sklearn.ensemble._forest import BaseForest
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting
from sklearn.neighbors import BallTree, KDTree, KernelDensity
from sklearn.neighbors._base import NeighborsBase
from sklearn.svm._base import BaseLibSVM
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import Tree

_TREE_ENSEMBLES = (BaseForest, BaseGradientBoosting, IsolationForest)


def secure_indices(part: Any) -> None:
    """Refuse or rebuild arrays that compiled code follows without checking their bounds.

    What `part` holds must have been secured first.
    """
    match part:
        case BaseLibSVM() if hasattr(part, "support_vectors_"):
            _require(part, _is_sound_svm(part))
        case BaseDecisionTree() if hasattr(part, "tree_"):
            tree = part.tree_
            _require(part, type(tree) is Tree and 0 < tree.node_count <= tree.capacity)
            links = np.array([tree.children_left, tree.children_right])
            _check_tree(links, tree.feature, links[0] != -1, part.n_features_in_)
        case _ if isinstance(part, _TREE_ENSEMBLES) and hasattr(part, "estimators_"):
            _require(part, _is_sound_ensemble(part))
        case BaseHistGradientBoosting() if hasattr(part, "_predictors"):
            # With categories it holds a function, and so is never saved.
            _require(part, part._preprocessor is None and not getattr(part, "_in_fit", False))
            for nodes in (predictor.nodes for stage in part._predictors for predictor in stage):
                _require(part, not nodes["is_categorical"].any())
                links = np.array([nodes["left"], nodes["right"]])
                _check_tree(links, nodes["feature_idx"], nodes["is_leaf"] == 0, part.n_features_in_)
        case NeighborsBase() if hasattr(part, "_fit_X"):
            _require(part, _is_sound_neighbours(part))
            if getattr(part, "_tree", None) is not None:
                metric = {"metric": part.effective_metric_, **part.effective_metric_params_}
                part._tree = _built_again(part._tree, part._fit_X, part.leaf_size, **metric)
        case KernelDensity() if hasattr(part, "tree_"):
            tree, metric = part.tree_, {"metric": part.metric, **(part.metric_params or {})}
            weights = None if tree.sample_weight is None else np.array(tree.sample_weight)
            part.tree_ = _built_again(
                tree, np.array(tree.data), part.leaf_size, sample_weight=weights, **metric
            )
        case KMeans() | MiniBatchKMeans() if hasattr(part, "cluster_centers_"):
            count, width = part.cluster_centers_.shape
            _require(part, count > 0 and width == part.n_features_in_)
        case BSpline():
            # Its constructor checks the knots against the coefficients.
            BSpline(part.t, part.c, part.k)
        case _ if issparse(part) and hasattr(part, "indptr"):
            _require(part, (np.diff(part.indptr) >= 0).all())
            part.check_format(full_check=True)


def _require(part: object, is_sound: object) -> None:
    if not is_sound:
        raise ValueError(f"the arrays of its {type(part).__name__} do not fit together")


def _is_sound_svm(svm: Any) -> bool:
    counts, n_vectors, coefficients = svm._n_support, len(svm.support_), svm._dual_coef_
    pairs = len(counts) * (len(counts) - 1) // 2
    has_probabilities = getattr(svm, "_effective_probability", svm.probability)
    if svm.kernel == "precomputed" or callable(svm.kernel):
        has_vectors = not svm._sparse and _are_below(svm.support_, svm.shape_fit_[0])
    else:
        has_vectors = svm.support_vectors_.shape == (n_vectors, svm.n_features_in_)
    if svm._impl in ("c_svc", "nu_svc"):
        has_classes = len(counts) > 1 and counts.sum() == n_vectors
    else:
        has_classes = len(counts) == 2
    return (
        has_vectors
        and has_classes
        and counts.min() >= 0
        and (not svm._sparse or svm.support_vectors_.format == "csr")
        and coefficients.shape == (len(counts) - 1, n_vectors)
        # libsvm reads a sparse matrix's entries as a dense one.
        and coefficients.size == (len(counts) - 1) * n_vectors
        and len(svm._intercept_) == pairs
        and len(svm._probA) == len(svm._probB) in (pairs, pairs if has_probabilities else 0)
    )


def _is_sound_ensemble(ensemble: Any) -> bool:
    """These check the width of the rows once, on behalf of all their trees."""
    trees, width = np.ravel(np.array(ensemble.estimators_, object)), ensemble.n_features_in_
    if not all(isinstance(one, BaseDecisionTree) and hasattr(one, "tree_") for one in trees):
        return False
    widths = [one.n_features_in_ for one in trees]
    if isinstance(ensemble, IsolationForest):
        return widths == list(map(len, ensemble.estimators_features_)) and max(widths) <= width
    if set(widths) != {width}:
        return False
    if isinstance(ensemble, BaseForest):
        return True
    # Each column of trees adds to a column of the first guess.
    guess = ensemble._raw_predict_init(np.ones((1, width)))
    has_values = all(one.tree_.value.shape[1:] == (1, 1) for one in trees)
    return has_values and guess.shape[1:] == ensemble.estimators_.shape[1:]


def _is_sound_neighbours(model: Any) -> bool:
    count, labels = model.n_samples_fit_, getattr(model, "_y", None)
    if model._fit_X.shape != (count, model.n_features_in_):
        return False
    if not hasattr(model, "classes_") or model.outputs_2d_:
        return labels is None or len(labels) == count
    return model._y.shape == (count,) and _are_below(labels, len(model.classes_))


def _built_again(tree: object, *arguments: object, **options: object) -> object:
    return (KDTree if isinstance(tree, KDTree) else BallTree)(*arguments, **options)


def _are_below(indices: Any, limit: int) -> bool:
    return bool(np.all((indices >= 0) & (indices < limit)))


def _check_tree(links: np.ndarray, columns: np.ndarray, splits: np.ndarray, n_columns: int) -> None:
    leads_down = (np.arange(len(splits)) < links) & (links < len(splits))
    is_sound = leads_down.all(axis=0) & (columns >= 0) & (columns < n_columns)
    if not len(splits) or not is_sound[splits].all():
        raise ValueError("a decision tree points outside itself")
