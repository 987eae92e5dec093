"""What a fitted model expects of a table's columns."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from qxor_qiskit.io.csv.inputs import ModelColumns
from qxor_qiskit.io.csv.notes import Note
from qxor_qiskit.io.pipelines.encoder import TableEncoder
from qxor_qiskit.io.pipelines.stages import Model, split_pipeline
from qxor_qiskit.models.series.base import QRCBase

# A text column's name, and its categories, or None where any text will do.
TextColumn = tuple[str, list[str] | None]
# In standard deviations of the training rows. This far out, the model's scaling saturates.
_FAR = 10


def model_columns(model: Model) -> ModelColumns:
    """The columns that `model` was fitted to, and which of them hold text."""
    before, estimator, _ = split_pipeline(model)
    first = before[0] if isinstance(before, Pipeline) else estimator
    names = list(getattr(first, "feature_names_in_", ()))
    if not names and not hasattr(first, "n_features_in_"):
        raise ValueError(f"the first step, a {type(first).__name__}, does not take a table")
    titles = names or [f"column {at + 1}" for at in range(first.n_features_in_)]
    if first is estimator:
        fills = None if isinstance(estimator, QRCBase) else _typical_row(estimator)
        return ModelColumns(titles, bool(names), fills=fills)
    unused = set(titles) - {name for _, used in _branches(first, titles) for name in used}
    texts = dict.fromkeys(unused) | dict(_text_columns(before, titles))
    return ModelColumns(titles, bool(names), texts, unused, np.full(len(titles), np.nan))


class FarValues:
    """Counts, in each column, the values that lie far from all that `model` was trained on."""

    def __init__(self, model: Model) -> None:
        before, estimator, _ = split_pipeline(model)
        self._scaling = getattr(estimator, "scaling_", None)
        names = model_columns(model).names
        self._names = dict(enumerate(names))
        if isinstance(before, Pipeline):
            # Only this encoder tells which of its outputs is which column.
            is_plain = len(before) == 1 and isinstance(before[0], TableEncoder)
            numeric = before[0].medians_ if is_plain else ()
            self._names = dict(enumerate(names[at] for at in numeric))
        self._n_rows, self._counts = 0, Counter[str]()

    def add(self, rows: ArrayLike) -> None:
        """Count in `rows`, as the quantum step gets them."""
        if (scaling := self._scaling) and self._names:
            values = np.asarray(rows, dtype=float)[:, scaling.kept]
            far = (np.abs(values - scaling.center) > _FAR * scaling.width).sum(axis=0)
            self._n_rows += len(values)
            for at, count in zip(scaling.kept, far, strict=True):
                if at in self._names:
                    self._counts[self._names[at]] += count

    def report(self, note: Note) -> None:
        """A few such values are outliers, but a majority suggests another unit or column."""
        if names := [name for name, count in self._counts.items() if 2 * count > self._n_rows]:
            note(
                f"Most values of {', '.join(map(repr, names))} lie over {_FAR} standard deviations "
                "from those of training, so the predictions are unreliable. Check the units."
            )


def _typical_row(estimator: BaseEstimator) -> np.ndarray | None:
    """The training rows' centre, which the model's scaling remembers."""
    scaling = getattr(estimator, "scaling_", None)
    if scaling is None:
        return None
    row = np.zeros(estimator.n_features_in_)
    row[scaling.kept] = scaling.center
    return row


def _branches(step: BaseEstimator, names: Sequence[str]) -> list[tuple[BaseEstimator, list[str]]]:
    """The transformers that `step` hands its columns to, or else itself."""
    if isinstance(step, FeatureUnion):
        return [(branch, list(names)) for _, branch in step.transformer_list]
    if not isinstance(step, ColumnTransformer):
        return [(step, list(names))]
    titles = pd.Series(names, index=names)

    def chosen(key: slice | ArrayLike) -> list[str]:
        ends = [key.start, key.stop] if isinstance(key, slice) else np.ravel(key)
        by_name = any(isinstance(end, str) for end in ends)
        wanted = key if isinstance(key, slice) else list(ends)
        return (titles.loc if by_name else titles.iloc)[wanted].tolist()

    return [(branch, chosen(key)) for _, branch, key in step.transformers_ if branch != "drop"]


def _text_columns(step: BaseEstimator, names: Sequence[str]) -> Iterator[TextColumn]:
    if isinstance(step, Pipeline):
        # Steps such as imputers keep the columns in place, for the encoder that follows.
        for _, part in step.steps:
            if getattr(part, "n_features_in_", len(names)) != len(names):
                return
            yield from _text_columns(part, names)
            if isinstance(part, ColumnTransformer | FeatureUnion) or hasattr(part, "categories_"):
                return
    elif isinstance(step, ColumnTransformer | FeatureUnion):
        for branch, used in _branches(step, names):
            yield from _text_columns(branch, used)
    elif isinstance(step, TableEncoder):
        yield from ((names[at], known) for at, known in step.categories_.items())
    elif hasattr(step, "categories_"):
        for name, values in zip(names, step.categories_, strict=True):
            if known := [str(value) for value in values if isinstance(value, str)]:
                yield name, known
    elif hasattr(step, "build_analyzer"):
        yield from dict.fromkeys(names).items()
