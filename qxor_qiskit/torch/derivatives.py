"""Derivatives of any order, in a form that `torch.func` can transform.

The circuit is opened into Pauli rotations, whose angles PyTorch computes from the inputs and the
weights. In each such angle t, the values and all their derivatives obey the parameter-shift rule,
df/dt = (f(t + pi/2) - f(t - pi/2)) / 2. So a derivative of `_Values` or `_Slopes` is a sum of the
same two functions at shifted angles, which can be differentiated again.

The angles come in two groups: those that an input feeds, and the rest. A derivative in the inputs,
as in a differential equation, then shifts only the first.
"""

# So that the manual can be built without PyTorch.
from __future__ import annotations

import math
import re
from typing import Any, NoReturn, TypeAlias

import numpy as np
import torch
from qiskit.circuit import Parameter, ParameterExpression
from torch import Tensor
from torch.autograd import forward_ad

from qxor_common.expressions import Formula, parse_angle, printed
from qxor_qiskit.circuits.query import InputGradientQuery, Query
from qxor_qiskit.circuits.transforms.rewriting import as_pauli_rotations, name_angles
from qxor_qiskit.models.measuring.meter import Meter

# How fast each tensor changes, or None where it stays.
_Direction: TypeAlias = "tuple[Tensor | None, ...]"


def differentiable_values(meter: Meter, x: Tensor, weight: Tensor) -> Tensor:
    """The values of the meter's query at the rows `x`."""
    rotations, (both, weights) = meter.query.derived(_Rotations), _by_row(x, weight)
    return _Values.apply(meter.of(rotations.query), rotations.fed(both), rotations.rest(weights))


def differentiable_gradient(
    meter: Meter, x: Tensor, weight: Tensor, cotangent: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradient in `x` and `weight` of those values, weighted by `cotangent`."""
    rotations, (both, weights) = meter.query.derived(_Rotations), _by_row(x, weight)
    angles = rotations.fed(both), rotations.rest(weights)
    by_fed, by_rest, _ = _Slopes.apply(meter.of(rotations.query), *angles, cotangent.cpu())
    by_both = rotations.fed.pull_back(both, by_fed)
    by_weights = by_both[..., x.shape[-1] :] + rotations.rest.pull_back(weights, by_rest)
    return by_both[..., : x.shape[-1]].to(x), by_weights.sum_to_size(weight.shape).to(weight)


def _by_row(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """For each row: its inputs followed by the weights, and the weights alone."""
    weights = weight.cpu().double().expand(*x.shape[:-1], -1)
    return torch.cat([x.cpu().double(), weights], dim=-1), weights


def is_transformed(*tensors: Tensor) -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    # PyTorch has no public way to ask this. Its own `Function.apply` makes the same call.
    if torch._C._are_functorch_transforms_active():
        return True
    return any(forward_ad.unpack_dual(one).tangent is not None for one in tensors)


def refuse_second_derivative(*_: object) -> NoReturn:
    raise RuntimeError(
        "With a backend or shots, a QuantumLayer has first derivatives only, but one is being"
        " differentiated again: set `backend=None` and `shots=None` for that"
    )


def as_rows(tensor: Tensor) -> np.ndarray:
    """The tensor as a table of doubles, with its last axis as the columns."""
    array = tensor.double().numpy(force=True)
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def as_tensor(rows: np.ndarray, like: Tensor) -> Tensor:
    """The inverse of `as_rows`, with the leading axes of `like`."""
    return torch.from_numpy(rows.reshape(*like.shape[:-1], rows.shape[1]))


class _AngleFormulas:
    """Computes some angles from the values of `parameters`, which are a tensor's last axis."""

    def __init__(
        self, angles: list[ParameterExpression], parameters: tuple[Parameter, ...]
    ) -> None:
        index = {parameter: column for column, parameter in enumerate(parameters)}
        self._slopes, self._intercepts = np.zeros((len(index), len(angles))), np.zeros(len(angles))
        self._nonlinear: dict[int, str] = {}
        for place, angle in enumerate(angles):
            formula = Formula(angle, index)
            self._slopes[list(formula.slopes), place] = list(formula.slopes.values())
            self._intercepts[place] = formula.intercept
            if not formula.slopes:
                # A tensor has the same methods as a parameter, but for one that changes no real.
                self._nonlinear[place] = re.sub("conj(ugate)?", "", printed(angle, parameters))

    def __call__(self, values: Tensor) -> Tensor:
        angles = values @ torch.from_numpy(self._slopes) + torch.from_numpy(self._intercepts)
        if not self._nonlinear:
            return angles
        columns, given = list(angles.unbind(-1)), values.unbind(-1)
        for place, text in self._nonlinear.items():
            columns[place] = columns[place] + parse_angle(text, given)
        return torch.stack(columns, dim=-1)

    def pull_back(self, values: Tensor, by_angles: Tensor) -> Tensor:
        """From a gradient in the angles to that in the `values` that gave them."""
        if self._nonlinear:
            return torch.func.vjp(self, values)[1](by_angles)[0]
        return by_angles @ torch.from_numpy(self._slopes.T)


class _Rotations:
    """A query's circuit as Pauli rotations. Its own `query` has an input for each one's angle."""

    def __init__(self, query: Query) -> None:
        parameters = query.inputs + query.weights
        rotations = as_pauli_rotations(query.normal_circuit, set(parameters))
        circuit, angles = name_angles(rotations, set(parameters), "angle")
        fed = {name: one for name, one in angles.items() if one.parameters & set(query.inputs)}
        rest = {name: one for name, one in angles.items() if name not in fed}
        self.query = InputGradientQuery(circuit, query.observables, (*fed, *rest))
        self.fed = _AngleFormulas(list(fed.values()), parameters)
        self.rest = _AngleFormulas(list(rest.values()), query.weights)


class _RowFunction(torch.autograd.Function):
    """A function of a meter and of tensors that share their leading axes, which are the rows.

    A subclass has PyTorch's `forward` and `backward`, and `along` for its forward-mode derivative.
    """

    @classmethod
    def run(cls, meter: Meter, *tensors: Tensor) -> Any:
        """`apply`, without its overhead where no further derivative can follow."""
        is_recorded = torch.is_grad_enabled() or is_transformed(*tensors)
        return (cls.apply if is_recorded else cls.forward)(meter, *tensors)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: object) -> None:
        context.meter, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        # A group of angles in which nothing is wanted then gets None, and is not shifted.
        context.set_materialize_grads(False)

    @classmethod
    def jvp(cls, context: Any, _: None, *tangents: Tensor | None) -> Any:
        # PyTorch turns forward mode off in here, so `jacfwd` of `jacfwd` would silently be zero.
        with forward_ad._set_fwd_grad_enabled(True):
            tensors = [forward_ad.unpack_dual(one).primal for one in context.saved_tensors]
            return cls.along(context.meter, tensors, tangents)

    @classmethod
    def vmap(cls, info: Any, axes: tuple[int | None, ...], meter: Meter, *tensors: Tensor) -> Any:
        batched = (
            one.expand(info.batch_size, *one.shape) if axis is None else one.movedim(axis, 0)
            for one, axis in zip(tensors, axes[1:], strict=True)
        )
        return cls.apply(meter, *batched), 0


class _Values(_RowFunction):
    """The values at two groups of angles."""

    @staticmethod
    def forward(meter: Meter, fed: Tensor, rest: Tensor) -> Tensor:
        return as_tensor(meter.measure(as_rows(torch.cat([fed, rest], dim=-1))), fed)

    @staticmethod
    def backward(context: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        if cotangent is None:
            return None, None, None
        return None, *_Slopes.run(context.meter, *context.saved_tensors, cotangent)[:2]

    @staticmethod
    def along(meter: Meter, angles: list[Tensor], tangents: _Direction) -> Tensor:
        shifted, factors = _shifted(angles, tangents)
        return (factors * _Values.run(meter, *shifted)).sum(dim=-2)


class _Slopes(_RowFunction):
    """The gradient in each group of angles, weighted by a cotangent. The values come free."""

    @staticmethod
    def forward(meter: Meter, fed: Tensor, rest: Tensor, cotangent: Tensor) -> tuple[Tensor, ...]:
        angles, cut = as_rows(torch.cat([fed, rest], dim=-1)), fed.shape[-1]
        values, pullback = meter.differentiate(angles, np.empty(0))
        slopes = pullback(as_rows(cotangent)).reshape(angles.shape)
        return tuple(as_tensor(one, fed) for one in (slopes[:, :cut], slopes[:, cut:], values))

    @staticmethod
    def backward(context: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        # The results are the gradient of cotangent @ values, so their Jacobian is symmetric.
        return None, *_Slopes.along(context.meter, context.saved_tensors, cotangents)

    @staticmethod
    def along(meter: Meter, tensors: list[Tensor], tangents: _Direction) -> tuple[Tensor, ...]:
        if not meter.executor.is_exact:
            refuse_second_derivative()
        *angles, cotangent = tensors
        shifted, factors = _shifted(angles, tangents[:2])
        fed, rest, values = _Slopes.run(meter, *shifted, factors * cotangent.unsqueeze(-2))
        fed, rest, values = fed.sum(dim=-2), rest.sum(dim=-2), (factors * values).sum(dim=-2)
        if tangents[2] is not None:
            more_fed, more_rest, _ = _Slopes.run(meter, *angles, tangents[2])
            fed, rest = fed + more_fed, rest + more_rest
        return fed, rest, values


def _shifted(angles: list[Tensor], direction: _Direction) -> tuple[list[Tensor], Tensor]:
    """Copies of each row with one angle shifted in each, and their factors in the derivative."""
    # A group without a direction has no angle to shift.
    pairs = zip(angles, direction, strict=True)
    parts = [group[..., :0] if change is None else change for group, change in pairs]
    halves = torch.cat(parts, dim=-1).unsqueeze(-1) / 2
    rows, first, count = [], 0, halves.shape[-2]
    for group, part in zip(angles, parts, strict=True):
        steps = np.eye(count, group.shape[-1], -first) * (np.pi / 2 if part.shape[-1] else 0)
        rows.append(group.unsqueeze(-2) + torch.from_numpy(np.concatenate([steps, -steps])))
        first += part.shape[-1]
    return rows, torch.cat([halves, -halves], dim=-2)
