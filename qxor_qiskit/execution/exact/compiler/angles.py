"""Where gate angles come from: a constant, a weight, an input, or an expression of these."""

from collections.abc import Hashable

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from qxor_common.expressions import Formula
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query


class Sources:
    """Numbers a query's angles: first its weights, then its inputs, then expressions as met."""

    def __init__(self, query: Query) -> None:
        parameters = (*query.weights, *query.inputs)
        self._index = {parameter: index for index, parameter in enumerate(parameters)}
        self.n_weights = len(query.weights)
        self.n_inputs = len(query.inputs)
        self.n_trained = len(query.trained)
        # For each source, the trained parameters that it depends on.
        self.weights_of = [[i] if i < self.n_trained else [] for i in range(len(parameters))]
        self._formulas: list[Formula] = []
        self._by_key: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self.weights_of)

    @property
    def n_formulas(self) -> int:
        return len(self._formulas)

    def trained(self) -> set[int]:
        """The sources so far that a gradient reaches."""
        return {source for source, weights in enumerate(self.weights_of) if weights}

    def number(self, angle: ParameterExpression) -> tuple[int, float]:
        """The source, and the factor on it, that give the value of `angle`."""
        if isinstance(angle, Parameter):
            return self._index[angle], 1.0
        formula = Formula(angle, self._index)
        if len(formula.slopes) == 1 and not formula.intercept:
            return next(iter(formula.slopes.items()))
        source = self._by_key.setdefault(formula.key, len(self))
        if source == len(self):
            self._formulas.append(formula)
            self.weights_of.append([i for i in formula.indices if i < self.n_trained])
        return source, 1.0

    def columns(self, rows: FloatArray, weights: FloatArray) -> FloatArray:
        """The value in each row of every source after the weights."""
        if not self._formulas:
            return rows
        columns = np.empty((len(rows), len(self) - self.n_weights))
        columns[:, : self.n_inputs] = rows
        values = [*weights, *np.ascontiguousarray(rows.T)]
        for column, formula in enumerate(self._formulas, self.n_inputs):
            columns[:, column] = formula.value(values)
        return columns

    def gradient(self, slopes: FloatArray, rows: FloatArray, weights: FloatArray) -> FloatArray:
        """The chain rule, from derivatives by each source in each row to a pullback's result."""
        values = [*weights, *rows.T] if self._formulas else []
        for source, formula in enumerate(self._formulas, self.n_weights + self.n_inputs):
            for trained in self.weights_of[source]:
                slopes[:, trained] += slopes[:, source] * formula.derivative(values, trained)
        gradient = np.add.reduce(slopes)[: self.n_weights]
        if self.n_trained == self.n_weights:
            return gradient
        return np.concatenate([gradient, slopes[:, self.n_weights : self.n_trained].ravel()])
