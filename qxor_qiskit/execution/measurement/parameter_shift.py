"""Gradients on a backend, by the parameter-shift rule."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray
from qiskit.circuit import Parameter, ParameterExpression

from qxor_common.expressions import evaluate
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.transforms.light_cone import prune
from qxor_qiskit.circuits.transforms.rewriting import as_pauli_rotations, depends_on, name_angles
from qxor_qiskit.execution.compiled_circuit import RowSource


class ShiftRule:
    """df/dt = (f(t + pi/2) - f(t - pi/2)) / 2, for the angle t of one Pauli rotation.

    The rule holds for a gate, not for a weight. So gates are opened into Pauli rotations, each
    rotation that a weight turns is shifted alone, and the chain rule sums them. Rotations outside
    the observables' light cone are skipped.

    Attributes:
        query: What runs at the shifted rows. It is the given query wherever each weight is just
            the angle of one rotation.
        n_shifts: The circuits per row and basis.
    """

    def __init__(self, query: Query) -> None:
        own = (*query.inputs, *query.weights)
        weights = set(query.trained)
        circuit = as_pauli_rotations(query.normal_circuit, weights)
        turned = [step.params[0] for step in circuit.data if depends_on(step, weights)]
        uses = Counter(one for angle in turned for one in angle.parameters)
        is_plain = circuit.count_ops() == query.normal_circuit.count_ops()
        if is_plain and all(isinstance(angle, Parameter) and uses[angle] == 1 for angle in turned):
            self.query = query
            named: dict[Parameter, ParameterExpression] = {}
            expressions = {angle: angle for angle in turned}
        else:
            circuit, named = name_angles(circuit, weights, "shifted angle")
            self.query = Query(circuit, query.observables, (*own, *named))
            expressions = named
        live = set(prune(circuit, query.read_qubits).parameters)
        shifted = [parameter for parameter in expressions if parameter in live]
        position = {parameter: column for column, parameter in enumerate((*own, *named))}
        self._columns = np.array([position[parameter] for parameter in shifted], dtype=np.intp)
        self._own, self._named = own, list(named.values())
        self._n_weights = len(query.weights)
        trained = {parameter: index for index, parameter in enumerate(query.trained)}
        self._n_trained = len(trained)
        # (rotation, weight, the derivative of the rotation's angle in that weight)
        self._slopes = [
            (rotation, trained[weight], expressions[angle].gradient(weight))
            for rotation, angle in enumerate(shifted)
            for weight in sorted(expressions[angle].parameters & weights, key=position.__getitem__)
        ]
        self.n_shifts = 2 * len(shifted)

    def shifted_rows(self, rows: RowSource) -> RowSource:
        """Each row `n_shifts` times: every rotation forwards, then backwards."""

        def shifted(indices: NDArray[np.intp]) -> FloatArray:
            row, shift = np.divmod(indices, self.n_shifts)
            values = rows(row)
            values = np.hstack([values, evaluate(self._named, self._own, values)])
            values[np.arange(len(indices)), self._columns[shift // 2]] += np.pi * (0.5 - shift % 2)
            return values

        return shifted

    def gradient(
        self, values: FloatArray, at_shifts: FloatArray, cotangent: FloatArray
    ) -> FloatArray:
        """A pullback's result, from the expectation values at the shifted rows."""
        by_row = np.zeros((len(values), self._n_trained))
        if at_shifts.size:
            pairs = at_shifts.reshape(len(values), self.n_shifts // 2, 2, cotangent.shape[1])
            by_angle = np.einsum("nko,no->nk", pairs[:, :, 0] - pairs[:, :, 1], cotangent) / 2
            rotations, trained, slopes = zip(*self._slopes, strict=True)
            terms = by_angle[:, rotations] * evaluate(slopes, self._own, values)
            np.add.at(by_row.T, list(trained), terms.T)
        by_weights, by_inputs = np.split(by_row, [self._n_weights], axis=1)
        return np.concatenate([by_weights.sum(axis=0), by_inputs.ravel()])
