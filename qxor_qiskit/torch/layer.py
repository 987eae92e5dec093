"""The PyTorch module, and its first derivatives."""

# So that the manual can be built without PyTorch.
from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import torch
from qiskit.circuit import Parameter, QuantumCircuit

from qxor_common.checks import check_choice, invalid
from qxor_qiskit._typing import BackendLike, RandomState, Shots
from qxor_qiskit.circuits.observables import Observables, parse_observables
from qxor_qiskit.circuits.query import InputGradientQuery, Query
from qxor_qiskit.circuits.user_circuits import model_part, ordered_parameters
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.torch.derivatives import (
    as_rows,
    as_tensor,
    differentiable_gradient,
    differentiable_values,
    is_transformed,
    refuse_second_derivative,
)

if TYPE_CHECKING:
    from qxor_qiskit.execution.records.measurements import Measurements

_SETTINGS = ("backend", "shots", "random_state", "execution")


class QuantumLayer(torch.nn.Module):
    """The expectation values after a circuit, with derivatives in its weights and its inputs.

    It maps a tensor of shape (..., inputs) to one of shape (..., observables). The exact engine
    gives derivatives of any order. A backend gives the first, by the parameter-shift rule.

    Parameters
    ----------
    circuit : QuantumCircuit
        Any unmeasured circuit with parameters.
    inputs : iterable of Parameter
        The parameters that take the columns of the input, in this order.
    weights : iterable of Parameter or None
        The trained parameters, in the order of `weight`. None is all the others, by name.
    observables : str, list or None
        None is Z on each qubit. Anything else is as in `QELMFeatures`: Paulis, operators,
        or "probabilities" for every bit string in Qiskit's order.
    backend, shots, random_state, execution
        Where and how circuits run, as in `Executor`. They may change at any time.
        `random_state` seeds the shots, and `torch.manual_seed` the first weights.

    Attributes
    ----------
    weight : torch.nn.Parameter
        One angle for each of `weights`, at first uniform between -pi and pi.
    in_features, out_features : int
        The numbers of inputs and of observables.

    Examples
    --------
    >>> import torch
    >>> from qiskit.circuit import Parameter, QuantumCircuit
    >>> x, w = Parameter("x"), Parameter("w")
    >>> circuit = QuantumCircuit(1)
    >>> _ = circuit.ry(x + w, 0)
    >>> layer = QuantumLayer(circuit, inputs=[x])
    >>> row = torch.tensor([0.5], requires_grad=True)
    >>> layer(row).sum().backward()
    >>> torch.allclose(row.grad, -torch.sin(row + layer.weight), atol=1e-6)
    True
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        inputs: Iterable[Parameter] = (),
        weights: Iterable[Parameter] | None = None,
        *,
        observables: Observables | None = None,
        backend: BackendLike = None,
        shots: Shots = None,
        random_state: RandomState = None,
        execution: ExecutionOptions | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(circuit, QuantumCircuit):
            raise invalid("circuit", "a QuantumCircuit", circuit)
        circuit = model_part(circuit, "circuit")
        inputs = _parameters_of(circuit, "inputs", inputs)
        if weights is None:
            weights = [one for one in ordered_parameters(circuit) if one not in inputs]
        weights = _parameters_of(circuit, "weights", weights)
        if observables is None:
            observables = [f"Z{qubit}" for qubit in range(circuit.num_qubits)]
        read, self._sums, names = parse_observables(observables, circuit.num_qubits)
        self._query = Query(circuit, read, inputs, weights)
        self._input_query = InputGradientQuery(circuit, read, inputs, weights)
        self.in_features, self.out_features = len(inputs), len(names)
        self.weight = torch.nn.Parameter(torch.empty(len(weights)))
        self.reset_parameters()
        self._settings: tuple[object, ...] = ()
        self.set_params(
            backend=backend, shots=shots, random_state=random_state, execution=execution
        )

    @property
    def executor(self) -> Executor:
        """What runs the circuit. Its `usage` is what was spent since the settings last changed."""
        settings = (self.backend, self.shots, self.random_state, self.execution)
        if list(map(id, settings)) != list(map(id, self._settings)):
            self._executor = Executor(self.backend, self.shots, self.random_state, self.execution)
            self._settings = settings
        return self._executor

    @property
    def measurements_(self) -> Measurements | None:
        """The record of the latest call on its backend. A large simulation keeps none."""
        return self.executor.measurements

    def reset_parameters(self) -> None:
        """Draw new weights."""
        torch.nn.init.uniform_(self.weight, -math.pi, math.pi)

    def set_params(self, **settings: object) -> Self:
        """Change `backend`, `shots`, `random_state` or `execution`.

        Parameters
        ----------
        **settings
            The new values.

        Returns
        -------
        self
        """
        for name in settings:
            check_choice("setting", name, _SETTINGS)
        self.__dict__.update(settings)
        _ = self.executor
        return self

    def plan(self, x: torch.Tensor) -> Plan:
        """What calling the layer on `x` would cost, with any gradient that it would prepare.

        Parameters
        ----------
        x : Tensor shaped (..., inputs)

        Returns
        -------
        Plan
        """
        query = self._differentiated(x)
        n_rows = math.prod(x.shape[:-1])
        return Meter(self.executor, query or self._query).plan(n_rows, gradient=query is not None)

    def forward(self, x: torch.Tensor | None = None) -> torch.Tensor:
        """The observables' values for each row of `x`. A circuit without inputs needs no `x`.

        Parameters
        ----------
        x : Tensor shaped (..., inputs), or None

        Returns
        -------
        Tensor shaped (..., observables)
        """
        weight = self.weight
        x = weight.new_empty(0) if x is None else x
        query = self._differentiated(x)
        if torch.jit.is_tracing():
            raise RuntimeError("A QuantumLayer runs in NumPy, so `jit.trace` cannot record it")
        if is_transformed(x, weight):
            values = differentiable_values(Meter(self.executor, self._query), x, weight)
        elif query is not None:
            values = _Expectations.apply(x, weight, Meter(self.executor, query))
        else:
            measured = Meter(self.executor, self._query, as_rows(weight)[0]).measure(as_rows(x))
            values = as_tensor(measured, x)
        values = values.to(x.device, x.dtype if x.is_floating_point() else weight.dtype)
        return values if self._sums is None else values @ values.new_tensor(self._sums)

    def extra_repr(self) -> str:
        """The sizes, for printing."""
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, qubits={self._query.circuit.num_qubits}, weights={len(self.weight)}"

    def _differentiated(self, x: torch.Tensor) -> Query | None:
        """The query whose gradient autograd may ask for, if any."""
        if not isinstance(x, torch.Tensor) or x.is_complex():
            raise TypeError(f"`x` must be a real tensor, but is {getattr(x, 'dtype', type(x))}")
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"`x` must have shape (..., {self.in_features}), one value for each of `inputs`,"
                f" but has shape {tuple(x.shape)}"
            )
        if not torch.is_grad_enabled():
            return None
        if x.requires_grad:
            return self._input_query
        return self._query if self.weight.requires_grad and len(self.weight) else None


class _Expectations(torch.autograd.Function):
    """The quick way to a gradient. A backend measures it together with the values."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor, meter: Meter) -> torch.Tensor:
        values, context.pullback = meter.differentiate(as_rows(x), as_rows(weight)[0])
        context.meter = meter
        context.save_for_backward(x, weight)
        return as_tensor(values, x)

    @staticmethod
    def backward(context: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight = context.saved_tensors
        # In a backward pass, this means `create_graph`: the gradient may be differentiated again.
        keeps_graph = torch.is_grad_enabled()
        if (keeps_graph and context.meter.executor.is_exact) or is_transformed(cotangent):
            return *differentiable_gradient(context.meter, x, weight, cotangent), None
        gradient = torch.from_numpy(context.pullback(as_rows(cotangent)))
        if keeps_graph:
            # PyTorch would take a gradient that depends on nothing for a constant.
            zero = 0 * (x.sum() + weight.sum() + cotangent.sum()).cpu()
            zero.register_hook(refuse_second_derivative)
            gradient = gradient + zero
        by_weight, by_x = gradient[: len(weight)], gradient[len(weight) :]
        by_x = by_x.reshape(x.shape).to(x) if context.needs_input_grad[0] else None
        return by_x, by_weight.to(weight), None


def _parameters_of(circuit: QuantumCircuit, name: str, given: object) -> tuple[Parameter, ...]:
    listed, known = (
        tuple(given) if isinstance(given, Iterable) else (given,),
        set(circuit.parameters),
    )
    for one in listed:
        if not isinstance(one, Parameter) or one not in known:
            raise ValueError(f"`{name}` must be parameters of the circuit, but has {one!r}")
    return listed
