"""A model's work in the neutral form that the peers are built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import PauliList

Call = Callable[[], np.ndarray]


class Step(NamedTuple):
    """A gate that is fixed, takes one angle for each row, or takes the weight at an index."""

    operation: Any
    qubits: list[int]
    angles: np.ndarray | None = None
    weight: int | None = None


@dataclass(frozen=True)
class Problem:
    """Expectation values of `observables` at `rows`. Every weight is the angle of one gate."""

    circuit: QuantumCircuit
    observables: PauliList
    inputs: tuple[Parameter, ...]
    weights: tuple[Parameter, ...]
    rows: np.ndarray

    @property
    def n_qubits(self) -> int:
        return self.circuit.num_qubits

    def steps(self) -> list[Step]:
        """The gates. Their angles are worked out here, so peers are not timed on that."""
        steps = []
        for instruction in self.circuit.data:
            gate = instruction.operation
            step = Step(gate, [self.circuit.find_bit(qubit).index for qubit in instruction.qubits])
            if gate.is_parameterized():
                [angle] = gate.params
                if isinstance(angle, Parameter) and angle in self.weights:
                    step = step._replace(weight=self.weights.index(angle))
                else:
                    step = step._replace(angles=self._values_of(angle))
            steps.append(step)
        return steps

    def paulis(self) -> list[tuple[str, int]]:
        """Each weight-one observable's axis and qubit."""
        labels = [label[::-1] for label in self.observables.to_labels()]
        return [(label.strip("I"), label.index(label.strip("I"))) for label in labels]

    def _values_of(self, angle: Any) -> np.ndarray:
        used = list(angle.parameters)
        columns = self.rows[:, [self.inputs.index(parameter) for parameter in used]].tolist()
        return np.array([float(angle.bind(dict(zip(used, row, strict=True)))) for row in columns])


@dataclass(frozen=True)
class Training:
    """Gradient descent on the mean of (p(1) - label)^2, where p(1) = (1 - <Z>) / 2."""

    problem: Problem
    labels: np.ndarray
    start: np.ndarray
    rate: float
    n_steps: int

    def loss(self, z: Any) -> Any:
        return (((1 - z) / 2 - self.labels) ** 2).mean()

    def slope(self, z: np.ndarray) -> np.ndarray:
        """The derivative of the loss by each row's <Z>."""
        return (self.labels - (1 - z) / 2) / len(z)

    def descend(self, loss_and_gradient: Callable[[Any], tuple[Any, Any]]) -> np.ndarray:
        """The loss before each step."""
        weights, losses = self.start, []
        for _ in range(self.n_steps):
            loss, gradient = loss_and_gradient(weights)
            weights = weights - self.rate * np.asarray(gradient)
            losses.append(float(loss))
        return np.array(losses)

    def descend_by_jacobian(self, values_and_jacobian: Callable[[Any], Any]) -> np.ndarray:
        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            z, jacobian = values_and_jacobian(weights)
            z = np.ravel(z)
            return self.loss(z), self.slope(z) @ np.reshape(jacobian, (len(z), -1))

        return self.descend(loss_and_gradient)
