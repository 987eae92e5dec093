"""Where gate angles come from: a constant, a weight, an input, or an expression of these."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any
from uuid import uuid4

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from qxor_qiskit.execution.query import FloatArray, Query

CONSTANT = -1

# Derivatives are taken by a complex step, f'(x) = Im f(x + ih) / h, which is exact to rounding.
# So abs, sign and conj are written as the analytic functions that they equal near the real axis.
_STEP = 1e-100
_OPERATIONS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: np.divide,
    ast.Pow: np.float_power,
    ast.USub: operator.neg,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "exp": np.exp,
    "log": np.log,
    "abs": lambda x: x * np.sign(np.real(x)),
    "sign": lambda x: np.sign(np.real(x)),
    "conj": operator.pos,
    "conjugate": operator.pos,
}


class Sources:
    """Numbers a query's angles: first its weights, then its inputs, then expressions as met."""

    def __init__(self, query: Query) -> None:
        parameters = (*query.weights, *query.inputs)
        self._index = {parameter: index for index, parameter in enumerate(parameters)}
        if len(self._index) < len(parameters):
            raise ValueError("A parameter is listed twice among the `inputs` and `weights`")
        if missing := [p.name for p in query.circuit.parameters if p not in self._index]:
            raise ValueError(f"The circuit's parameters {missing} are neither inputs nor weights")
        self.n_weights = len(query.weights)
        self.n_inputs = len(query.inputs)
        # For each source, the weights that it depends on.
        self.weights_of = [[weight] for weight in range(self.n_weights)] + [[]] * self.n_inputs
        self._formulas: list[tuple[str, ast.expr]] = []
        self._formula_index: dict[str, int] = {}
        self._prefix = f"p{uuid4().hex[:8]}_"

    def __len__(self) -> int:
        return len(self.weights_of)

    def is_trained(self, source: int) -> bool:
        return source != CONSTANT and bool(self.weights_of[source])

    def number(self, angle: ParameterExpression) -> int:
        """The source that holds the value of `angle`."""
        if isinstance(angle, Parameter):
            return self._index[angle]
        # The printed form is Qiskit's one public view of an expression that needs no SymPy.
        # Renaming comes first, because a user's parameter names can be any text.
        indices = {parameter: self._index[parameter] for parameter in angle.parameters}
        text = str(angle.subs({p: Parameter(f"{self._prefix}{i}") for p, i in indices.items()}))
        if text not in self._formula_index:
            if re.search(r"\di\b", text):
                raise ValueError(f"Gate angles must be real, but one is {angle}")
            self._formula_index[text] = len(self)
            self._formulas.append((str(angle), ast.parse(text, mode="eval").body))
            self.weights_of.append([i for i in indices.values() if i < self.n_weights])
        return self._formula_index[text]

    def columns(self, rows: FloatArray, weights: FloatArray) -> FloatArray:
        """The value in each row of every source after the weights."""
        if not self._formulas:
            return rows
        columns = np.empty((len(rows), len(self) - self.n_weights))
        columns[:, : self.n_inputs] = rows
        values = [*weights, *rows.T]
        with np.errstate(all="ignore"):
            for column, (_, tree) in enumerate(self._formulas, self.n_inputs):
                columns[:, column] = _evaluate(tree, values)
        if not np.isfinite(columns).all():
            row, column = np.argwhere(~np.isfinite(columns))[0]
            raise ValueError(
                f"The angle {self._formulas[column - self.n_inputs][0]} must be a finite real "
                f"number, but is {columns[row, column]} for the inputs {rows[row].tolist()}"
            )
        return columns

    def gradient(self, slopes: FloatArray, rows: FloatArray, weights: FloatArray) -> FloatArray:
        """The chain rule, from derivatives by each source in each row to those by the weights."""
        gradient = slopes[:, : self.n_weights].sum(axis=0)
        values = [*weights, *rows.T] if self._formulas else []
        for source, (_, tree) in enumerate(self._formulas, self.n_weights + self.n_inputs):
            for weight in self.weights_of[source]:
                values[weight] = weights[weight] + 1j * _STEP
                derivative = np.imag(_evaluate(tree, values)) / _STEP
                gradient[weight] += np.sum(slopes[:, source] * derivative)
                values[weight] = weights[weight]
        return gradient


def _evaluate(node: ast.expr, values: list[Any]) -> Any:
    match node:
        case ast.Name(name) if "_" in name:
            return values[int(name.partition("_")[2])]
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.BinOp(left, op, right):
            return _OPERATIONS[type(op)](_evaluate(left, values), _evaluate(right, values))
        case ast.UnaryOp(op, operand):
            return _OPERATIONS[type(op)](_evaluate(operand, values))
        case ast.Call(ast.Name(function), [argument]):
            return _OPERATIONS[function](_evaluate(argument, values))
    raise ValueError(f"The exact engine cannot evaluate {ast.unparse(node)} in a gate angle")
