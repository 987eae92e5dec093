"""Text columns and gaps as few enough numbers to fit on the qubits."""

import warnings
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cross_decomposition import PLSRegression
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, TargetEncoder
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from qxor_common.checks import check_positive_int, invalid
from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.models.reduction import MOST_CLASSES, target_columns

# Gaps in this share of a text column are probably informative, so they count as a category.
_TELLING_GAPS = 0.05
_MOST_ONE_HOT = 6
_FOLDS = 5
# A category's mean is drawn towards that of all rows, as if by this many more rows.
_PRIOR_ROWS = 10.0
# Partial least squares components beyond one for each target are mostly noise, so few are kept.
_SPARE_COMBINATIONS = 2


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a table with text columns and gaps into a few columns of numbers.

    Numeric and boolean columns come first and keep a column each, with the training median in
    their gaps. Text columns share the room that is left. One with few categories is one-hot
    encoded. In any other, a category becomes the mean target of its rows. If these are still too
    many, partial least squares combines them. An unseen category gets its column's mean code.

    scikit-learn's transformers learn all this. Their results are kept as plain tables, which a
    model file can hold whatever becomes of scikit-learn's internals.

    Parameters
    ----------
    max_columns : int, default=12
        The room that the circuit has. If the numeric columns fill it, the text columns add at
        most a quarter more, and the model's own scaling reduces them all.
    regression : bool or None, default=None
        Whether the target is a quantity, not a class. None takes it for one if it has fractions,
        several columns, or over 32 different numbers.
    random_state : int or None, default=0
        Seeds the folds of `fit_transform`.

    Attributes
    ----------
    medians_ : dict
        What fills the gaps of each numeric column, by its position.
    categories_ : dict
        The categories of each text column, by its position.
    codes_ : dict
        For each text column, what it adds to the encoded columns: a row for each category, then
        one for a gap and one for an unseen category.
    descriptions_ : list of str
        What was done to each column.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"mass": [3.0, None, 5.0], "island": ["Dream", "Biscoe", "Dream"]})
    >>> TableEncoder().fit_transform(table, ["Adelie", "Gentoo", "Adelie"]).tolist()
    [[3.0, 1.0], [4.0, 0.0], [5.0, 1.0]]
    """

    def __init__(
        self, max_columns: int = 12, *, regression: bool | None = None, random_state: int | None = 0
    ) -> None:
        self.max_columns = max_columns
        self.regression = regression
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: ArrayLike) -> Self:
        """Learn the medians and codes.

        Parameters
        ----------
        X : DataFrame
            The training rows.
        y : array-like
            Their classes or values.

        Returns
        -------
        self
        """
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: pd.DataFrame, y: ArrayLike) -> FloatArray:
        """Learn, and encode the training rows by cross-fitting, so that no row's target leaks.

        Parameters
        ----------
        X : DataFrame
            The training rows.
        y : array-like
            Their classes or values.

        Returns
        -------
        ndarray
            The encoded rows. Their mean targets come from other folds, unlike in `transform`.
        """
        table = self._check(X, reset=True)
        is_text = [dtype.kind not in "biuf" for dtype in table.infer_objects().dtypes]
        self.descriptions_ = [""] * len(is_text)
        self._fit_medians(table, [at for at, text in enumerate(is_text) if not text])
        levels = self._fit_categories(table, np.flatnonzero(is_text).tolist())
        return np.hstack([self._numbers(table), self._fit_codes(levels, self._targets(y))])

    def transform(self, X: pd.DataFrame) -> FloatArray:
        """Encode rows.

        Parameters
        ----------
        X : DataFrame
            Rows with the training columns. They may have gaps and new categories.

        Returns
        -------
        ndarray
            The numeric columns, then the encoded ones.
        """
        check_is_fitted(self)
        table = self._check(X, reset=False)
        shares = (codes[self._levels(table, at)] for at, codes in self.codes_.items())
        return np.column_stack([self._numbers(table), *([sum(shares)] if self.codes_ else [])])

    def _check(self, X: pd.DataFrame, reset: bool) -> pd.DataFrame:
        return pd.DataFrame(validate_data(self, X, reset=reset, skip_check_array=True))

    def _fit_medians(self, table: pd.DataFrame, columns: list[int]) -> None:
        self.medians_: dict[int, float] = {}
        if columns:
            values = table.iloc[:, columns].astype(float).to_numpy()
            medians = SimpleImputer(strategy="median", keep_empty_features=True).fit(values)
            self.medians_ = dict(zip(columns, medians.statistics_.tolist(), strict=True))
            for at, gaps in zip(columns, np.isnan(values).sum(axis=0), strict=True):
                filled = f"; {_gaps(gaps)} filled with the median, {self.medians_[at]:g}"
                self.descriptions_[at] = "numbers" + filled * bool(gaps)

    def _numbers(self, table: pd.DataFrame) -> FloatArray:
        values = table.iloc[:, list(self.medians_)].astype(float).to_numpy()
        return np.where(np.isnan(values), list(self.medians_.values()), values)

    def _fit_categories(self, table: pd.DataFrame, columns: list[int]) -> dict[int, IndexArray]:
        """Each column's category numbers. Rare gaps get the number of an unseen category."""
        self.categories_: dict[int, list[str]] = {}
        levels = {}
        for at in columns:
            self.categories_[at] = sorted(set(map(str, table.iloc[:, at].dropna().unique())))
            levels[at], count = self._levels(table, at), len(self.categories_[at])
            self.descriptions_[at] = f"{count} categor{'y' if count == 1 else 'ies'}"
            if (gaps := levels[at] == count).any():
                are_telling = gaps.mean() >= _TELLING_GAPS
                fate = "taken as one more" if are_telling else "given the mean code"
                self.descriptions_[at] += f"; {_gaps(gaps.sum())} {fate}"
                levels[at][gaps] += not are_telling
        return levels

    def _levels(self, table: pd.DataFrame, at: int) -> IndexArray:
        """Each row's place in `codes_[at]`."""
        known = pd.Index(self.categories_[at], dtype=object)
        rows, distinct = pd.factorize(table.iloc[:, at])
        places = known.get_indexer([*map(str, distinct)])
        return np.append(np.where(places < 0, len(known) + 1, places), len(known))[rows]

    def _targets(self, y: ArrayLike) -> FloatArray:
        """The target as columns of numbers: itself, or indicators of the commonest classes."""
        if y is None:
            raise invalid("y", "the target, by which categories are encoded", y)
        values, is_quantity = np.asarray(y), self.regression
        if is_quantity is None:
            is_number = values.dtype.kind in "iuf"
            is_quantity = is_number and (
                len(np.unique(values)) > MOST_CLASSES
                or type_of_target(values) not in ("binary", "multiclass")
            )
        return target_columns(values, is_class=not is_quantity)

    def _fit_codes(self, levels: dict[int, IndexArray], targets: FloatArray) -> FloatArray:
        """Set `codes_`, and return the encoded columns of the training rows."""
        room = check_positive_int("max_columns", self.max_columns) - len(self.medians_)
        room = room if room > 0 else max(1, self.max_columns // 4)
        sizes = {at: len(self.categories_[at]) + 2 for at in levels}
        seen = {at: np.unique(rows[rows < sizes[at] - 1]) for at, rows in levels.items()}
        widths = {at: max(1, len(seen[at]) - 1) for at in levels}
        # What each column needs when it is encoded by the target.
        least = {at: min(widths[at], max(1, targets.shape[1] - 1)) for at in levels}
        spare, blocks = room - sum(least.values()), []
        self.codes_: dict[int, FloatArray] = {}
        for at in sorted(levels, key=widths.__getitem__):
            if widths[at] < _MOST_ONE_HOT and widths[at] - least[at] <= spare:
                spare -= widths[at] - least.pop(at)
                codes = _one_hot(levels[at], seen[at], sizes[at])
                blocks.append((codes[levels[at]], {at: codes}))
                self.descriptions_[at] += f"; one-hot in {_columns(widths[at])}"
        if least:
            width = sum(least.values()) + min(0, spare)
            chosen = {at: levels[at] for at in least}
            blocks.append(_by_target(chosen, sizes, targets, width, self.random_state))
            place = f"in {_columns(blocks[-1][0].shape[1])}"
            place += f" shared by {len(least)} text columns" * (len(least) > 1)
            for at in least:
                self.descriptions_[at] += f"; encoded by mean target, {place}"
        encoded, start = np.hstack([targets[:, :0], *(rows for rows, _ in blocks)]), 0
        for rows, tables in blocks:
            margins = (start, encoded.shape[1] - start - rows.shape[1])
            self.codes_ |= {at: np.pad(codes, ((0, 0), margins)) for at, codes in tables.items()}
            start += rows.shape[1]
        return encoded


def _one_hot(levels: IndexArray, seen: IndexArray, size: int) -> FloatArray:
    """The code of each level. The first category needs no column of its own."""
    encoder = OneHotEncoder(drop="first" if len(seen) > 1 else None, sparse_output=False)
    known = encoder.fit_transform(seen[:, None])
    counts = np.bincount(levels, minlength=size)[seen]
    codes = np.tile(np.average(known, axis=0, weights=counts), (size, 1))
    codes[seen] = known
    return codes


def _by_target(
    levels: dict[int, IndexArray],
    sizes: dict[int, int],
    targets: FloatArray,
    width: int,
    seed: int | None,
) -> tuple[FloatArray, dict[int, FloatArray]]:
    """Target encoding in at most `width` columns: the training rows, and each column's codes."""
    rows = np.column_stack(list(levels.values()))
    every = np.arange(max(sizes.values()))[:, None].repeat(len(levels), axis=1)
    known = [np.arange(sizes[at] - 1) for at in levels]

    def means(train: IndexArray | slice, wanted: IndexArray) -> FloatArray:
        encoder = TargetEncoder(known, target_type="continuous", smooth=_PRIOR_ROWS)
        found = [encoder.fit(rows[train], one).transform(wanted) for one in targets[train].T]
        return np.stack(found, axis=-1) - targets[train].mean(axis=0)

    held_out = np.empty((*rows.shape, targets.shape[1]))
    for train, test in KFold(min(_FOLDS, len(rows)), shuffle=True, random_state=seed).split(rows):
        held_out[test] = means(train, rows[test])
    flat = held_out.reshape(len(rows), -1)
    mixing = np.eye(flat.shape[1])
    if flat.shape[1] > width:
        rank = np.linalg.matrix_rank(flat - flat.mean(axis=0), tol=1e-9 * targets.std())
        # It stops early, and warns, once the target is fully explained.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            combiner = PLSRegression(
                min(width, rank, targets.shape[1] + _SPARE_COMBINATIONS), scale=False
            )
            mixing = combiner.fit(flat, targets).x_rotations_ if rank else mixing[:, :1]
    tables, shares = means(slice(None), every), np.split(mixing, len(levels))
    codes = {at: tables[: sizes[at], index] @ shares[index] for index, at in enumerate(levels)}
    return flat @ mixing, codes


def _gaps(count: int) -> str:
    return f"{count:,} gap{'s' * int(count != 1)}"


def _columns(count: int) -> str:
    return f"{count} column{'s' * (count != 1)}"
