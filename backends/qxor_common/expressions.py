"""Parameter expressions, evaluated for whole columns of values at once.

Qiskit's one public view of an expression that needs no SymPy is its printed form, and that can be
wrong: x / -(a * b) prints as x/-a*b. So the text is used only if it gives what binding gives.
"""

import ast
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias, TypeVar
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Parameter, ParameterExpression

T = TypeVar("T")
Angle: TypeAlias = ParameterExpression | float
Column: TypeAlias = np.ndarray | float
# A number, or a column of them, for the index of each parameter.
Columns: TypeAlias = Sequence[Column] | Mapping[int, Column]

_SUMS_AND_PRODUCTS: dict[object, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
}
# Each function's printed name, and its name in both NumPy and `ParameterExpression`.
_FUNCTIONS = {name: name for name in ("sin", "cos", "tan", "exp", "log", "abs", "sign")}
_FUNCTIONS |= {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}
_FUNCTIONS |= {"conj": "conjugate", "conjugate": "conjugate"}
_ON_PARAMETERS: dict[object, Callable] = {ast.Div: operator.truediv, ast.Pow: operator.pow}
_ON_PARAMETERS |= _SUMS_AND_PRODUCTS | {k: operator.methodcaller(v) for k, v in _FUNCTIONS.items()}
_ON_COLUMNS = _SUMS_AND_PRODUCTS | {ast.Div: np.divide, ast.Pow: np.float_power}
_ON_COLUMNS |= {name: getattr(np, function) for name, function in _FUNCTIONS.items()}
# Derivatives are taken by a complex step, f'(x) = Im f(x + ih) / h, which is exact to rounding.
# So abs, sign and conj are written as the analytic functions that they equal near the real axis.
_ON_COLUMNS |= {"abs": lambda x: x * np.sign(np.real(x)), "sign": lambda x: np.sign(np.real(x))}
_ON_COLUMNS |= {"conj": operator.pos, "conjugate": operator.pos}
_STEP = 1e-100
_PROBES = np.array([0.9, -0.8, 7.0])
_PREFIX = f"p{uuid4().hex[:8]}"


def is_unbound(value: object) -> bool:
    """Whether a gate's argument still depends on a parameter."""
    return isinstance(value, ParameterExpression) and bool(value.parameters)


def evaluate(
    angles: Sequence[Angle], parameters: Sequence[Parameter], values: ArrayLike
) -> np.ndarray:
    """The (rows, angles) table for `values`, which has one column for each of `parameters`."""
    rows = np.asarray(values, dtype=float)
    if rows.ndim != 2 or rows.shape[1] != len(parameters) or not len(rows):
        raise ValueError(
            f"`values` must have one or more rows of {len(parameters)} numbers, "
            f"but has shape {rows.shape}"
        )
    index = {parameter: column for column, parameter in enumerate(parameters)}
    table, columns = np.empty((len(rows), len(angles))), list(rows.T)
    for place, angle in enumerate(angles):
        table[:, place] = Formula(angle, index).value(columns) if is_unbound(angle) else angle
    return table


def printed(angle: ParameterExpression, parameters: Sequence[Parameter]) -> str:
    """`angle` in _0, _1, ... for `parameters`, or an error if Qiskit prints another formula."""
    if text := Formula(angle, {one: place for place, one in enumerate(parameters)}).text:
        return text
    raise ValueError(
        f"Qiskit prints one of the circuit's angles as {angle}, which could not be confirmed to"
        " be its value. Write it another way, such as -x / (a * b) for x / -(a * b)"
    )


def parse_angle(text: str, parameters: Sequence[Parameter]) -> Angle:
    """The angle that `printed` gave. Nothing but arithmetic is accepted."""
    return _evaluate(ast.parse(text, mode="eval").body, parameters, _ON_PARAMETERS)


class Formula:
    """`angle`, as a function of a number or a column for the `index` of each parameter."""

    def __init__(self, angle: ParameterExpression, index: Mapping[Parameter, int]) -> None:
        self.angle = angle
        if missing := sorted(one.name for one in angle.parameters if one not in index):
            raise ValueError(f"the circuit has parameters with no value: {', '.join(missing)}")
        self._index = {parameter: index[parameter] for parameter in angle.parameters}
        self.indices = sorted(self._index.values())
        self.intercept, self.slopes = self._as_linear()

    @cached_property
    def text(self) -> str | None:
        """The formula in _0, _1, ... by index, or None if Qiskit prints it wrongly."""
        # Renaming comes first, because a user's parameter names can be any text.
        names = {parameter: Parameter(f"{_PREFIX}_{i}") for parameter, i in self._index.items()}
        text = str(self.angle.subs(names)).replace(_PREFIX, "")
        probes = {i: _PROBES * (0.3 + 0.7 * ((i + 1) * math.e % 1)) for i in self.indices}
        try:
            with np.errstate(all="ignore"):
                found = _evaluate(ast.parse(text, mode="eval").body, probes, _ON_COLUMNS)
                bound = self._bind_each(self.angle, probes).tolist()
        except (SyntaxError, ValueError, RecursionError):
            return None
        pairs = zip(np.broadcast_to(found, _PROBES.shape).tolist(), bound, strict=True)
        agreements = [math.isclose(a, b, rel_tol=1e-12) for a, b in pairs if math.isfinite(b)]
        # The far probe is a last resort: binding caps large intermediate values at 2**63.
        return text if agreements and all(agreements[:2]) else None

    @property
    def key(self) -> Hashable:
        """Formulas with equal keys have equal values."""
        return (self.intercept, *self.slopes.items()) if self.slopes else self.text or self

    def value(self, values: Columns) -> Column:
        """The angle, or an error if it is not a finite real number."""
        if self.slopes:
            return sum((slope * values[i] for i, slope in self.slopes.items()), self.intercept)
        with np.errstate(all="ignore"):
            if self._tree:
                found = _evaluate(self._tree, values, _ON_COLUMNS)
            else:
                found = self._bind_each(self.angle, values)
        if not np.isfinite(found).all():
            table = np.column_stack(np.broadcast_arrays(found, *(values[i] for i in self.indices)))
            wrong, *given = table[np.isfinite(table[:, 0]).argmin()].tolist()
            raise ValueError(
                f"The angle {self.angle} must be a finite real number, but is {wrong} for the"
                f" inputs {given}"
            )
        return found

    def derivative(self, values: Columns, by: int) -> Column:
        """The slope in the parameter with the index `by`."""
        if self.slopes:
            return self.slopes[by]
        if self._tree is None:
            [parameter] = (p for p, i in self._index.items() if i == by)
            return self._bind_each(self.angle.gradient(parameter), values)
        stepped = {i: values[i] for i in self.indices} | {by: values[by] + 1j * _STEP}
        return np.asarray(_evaluate(self._tree, stepped, _ON_COLUMNS)).imag / _STEP

    @cached_property
    def _tree(self) -> ast.expr | None:
        return ast.parse(self.text, mode="eval").body if self.text else None

    def _as_linear(self) -> tuple[float, dict[int, float]]:
        """The intercept and the slope for each index. There are no slopes unless it is linear."""
        try:
            ordered = sorted(self._index, key=self._index.__getitem__)
            slopes = {self._index[p]: float(self.angle.gradient(p)) for p in ordered}
            intercept = float(self.angle.bind(dict.fromkeys(ordered, 0.0)))
        except (ArithmeticError, TypeError, RuntimeError):  # A slope varies, or is not real.
            return 0.0, {}
        return (intercept, slopes) if math.isfinite(intercept + sum(slopes.values())) else (0.0, {})

    def _bind_each(self, angle: Angle, values: Columns) -> np.ndarray:
        if not isinstance(angle, ParameterExpression):
            return np.array(angle)
        parameters = list(angle.parameters)

        def bind(*numbers: float) -> float:
            try:
                return float(angle.bind(dict(zip(parameters, numbers, strict=True))))
            except (ArithmeticError, TypeError, RuntimeError):
                return math.nan

        bind_all = np.frompyfunc(bind, len(parameters), 1)
        return np.asarray(bind_all(*(values[self._index[p]] for p in parameters)), np.float64)


def _evaluate(
    node: ast.expr, values: Sequence[T] | Mapping[int, T], operations: Mapping[object, Callable]
) -> T | float:
    match node:
        case ast.Name(name) if name[0] == "_" and name[1:].isdecimal():
            return values[int(name[1:])]
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.BinOp(left, op, right) if type(op) in operations:
            first = _evaluate(left, values, operations)
            return operations[type(op)](first, _evaluate(right, values, operations))
        case ast.UnaryOp(op, operand) if type(op) in operations:
            return operations[type(op)](_evaluate(operand, values, operations))
        case ast.Call(ast.Name(function), [argument]) if function in operations:
            return operations[function](_evaluate(argument, values, operations))
    raise ValueError(f"{ast.unparse(node)!r} is not arithmetic on parameters")
