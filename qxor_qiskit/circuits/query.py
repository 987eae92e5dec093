"""The one question that models ask of execution."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Parameter, QuantumCircuit

from qxor_common.checks import invalid
from qxor_common.expressions import Formula, is_unbound
from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.bit_strings import Readable
from qxor_qiskit.circuits.observables import value_names
from qxor_qiskit.circuits.transforms.normal_form import normalise
from qxor_qiskit.circuits.transforms.rewriting import without_opening_resets
from qxor_qiskit.circuits.written import is_written, stack_written

T = TypeVar("T")

# Maps d(loss)/d(expectations), shaped (rows, observables), to d(loss)/d(weights).
Pullback = Callable[[FloatArray], FloatArray]


class RowGroup(NamedTuple):
    """Rows that run on one query's circuits, and their places among all the rows."""

    query: "Query"
    rows: FloatArray
    places: IndexArray


@dataclass(frozen=True, eq=False)
class Query:
    """The expectation values of `observables` after the unmeasured `circuit`.

    A query keeps its compiled forms, so reuse it, and leave its circuit unchanged.

    Parameters
    ----------
    circuit : QuantumCircuit
        What prepares the state.
    observables : PauliList or BitStrings
        What is read from it.
    inputs, weights : tuple of Parameter
        Inputs take a value for each row, and weights one value for all rows. Values come in the
        order given here, never in Qiskit's order by name. Together they cover the circuit's
        parameters.

    Examples
    --------
    >>> from qiskit.circuit import Parameter, QuantumCircuit
    >>> from qiskit.quantum_info import PauliList
    >>> from qxor_qiskit import Executor
    >>> x, circuit = Parameter("x"), QuantumCircuit(1)
    >>> _ = circuit.ry(x, 0)
    >>> query = Query(circuit, PauliList(["Z"]), inputs=(x,))
    >>> Executor().expectations(query, [[0], [np.pi]])
    array([[ 1.],
           [-1.]])
    """

    circuit: QuantumCircuit
    observables: Readable
    inputs: tuple[Parameter, ...] = ()
    weights: tuple[Parameter, ...] = ()

    def __post_init__(self) -> None:
        circuit, paulis = self.circuit, self.observables
        if not isinstance(paulis, Readable):
            raise invalid("observables", "a PauliList, such as PauliList(['IZ'])", paulis)
        if isinstance(self.inputs, Parameter) or isinstance(self.weights, Parameter):
            raise ValueError("`inputs` and `weights` must be tuples of parameters, such as (x,)")
        if paulis.num_qubits != circuit.num_qubits:
            raise ValueError(
                f"`observables` must act on the circuit's {circuit.num_qubits} qubits, "
                f"but act on {paulis.num_qubits}"
            )
        if (paulis.phase % 2).any():
            raise ValueError("`observables` must be Hermitian, but one has a factor of i")
        listed = {*self.inputs, *self.weights}
        if len(listed) < len(self.inputs) + len(self.weights):
            raise ValueError("A parameter is listed twice among the `inputs` and `weights`")
        if missing := [one.name for one in circuit.parameters if one not in listed]:
            raise ValueError(f"The circuit's parameters {missing} are neither inputs nor weights")

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def normal_circuit(self) -> QuantumCircuit:
        """The circuit in known operations, from which every engine, provider and hash starts."""
        normal = normalise(self.circuit)
        if normal.num_clbits:
            raise ValueError("The circuit must be unmeasured, but has a 'measure'")
        return without_opening_resets(normal)

    @property
    def trained(self) -> tuple[Parameter, ...]:
        """The parameters that a pullback gives the gradient in."""
        return self.weights

    @property
    def n_values(self) -> int:
        """The number of values that a row gives."""
        return len(self.observables)

    @property
    def names(self) -> list[str]:
        """A name for each value, such as "Z0 Z1" or "P(01)"."""
        return value_names(self.observables)

    @property
    def parts(self) -> list["Query"]:
        """The plain queries that are run to answer this one. Here that is the query itself."""
        return [self]

    def groups(self, rows: FloatArray) -> list[RowGroup]:
        """The rows by the circuit that they run on. Only those of states have more than one.

        Parameters
        ----------
        rows : ndarray
            As `checked_rows` gives them.

        Returns
        -------
        list of RowGroup
            Each has a query, its rows and their places among `rows`.
        """
        return [RowGroup(self, rows, np.arange(len(rows)))]

    def plain_rows(self, rows: FloatArray) -> FloatArray:
        """The rows that the circuit is run at, which a plan counts. Here they are `rows` itself."""
        return rows

    def checked_rows(self, rows: ArrayLike) -> FloatArray:
        """`rows` as finite floats, with a column for each input."""
        return checked_array("rows", rows, (*np.shape(rows)[:1], len(self.inputs)))

    @cached_property
    def read_qubits(self) -> list[int]:
        """The qubits on which some observable acts."""
        return np.flatnonzero((self.observables.x | self.observables.z).any(axis=0)).tolist()

    def check_angles(self, rows: FloatArray, weights: FloatArray) -> None:
        """Refuse values at which an angle is not a finite real number, such as arccos(2).

        Parameters
        ----------
        rows : ndarray of shape (n_rows, n_inputs)
            The values of the inputs.
        weights : ndarray of shape (n_weights,)
            The values of the weights.
        """
        values = [*weights, *rows.T]
        for formula in self._nonlinear_angles:
            formula.value(values)

    def derived(self, make: Callable[["Query"], T]) -> T:
        """A compiled form of the query, made once and kept as long as the query.

        Parameters
        ----------
        make : callable
            Takes the query. It is also the key under which the result is kept.

        Returns
        -------
        object
            What `make` returned on its first call.
        """
        derived = self._derived
        if make not in derived:
            derived[make] = make(self)
        return derived[make]

    @cached_property
    def _nonlinear_angles(self) -> list[Formula]:
        index = {one: place for place, one in enumerate((*self.weights, *self.inputs))}
        steps = (step for step in self.normal_circuit.data if step.is_parameterized())
        angles = (angle for step in steps for angle in step.params if is_unbound(angle))
        formulas = (Formula(angle, index) for angle in angles if not isinstance(angle, Parameter))
        return [formula for formula in formulas if not formula.slopes]

    @cached_property
    def _derived(self) -> dict:
        return {}


class InputGradientQuery(Query):
    """Its pullback gives one flat array: the gradient in the weights, then that in each row."""

    @property
    def trained(self) -> tuple[Parameter, ...]:
        """The weights, then the inputs."""
        return self.weights + self.inputs


@dataclass(frozen=True, eq=False)
class CombinedQuery(Query):
    """Values after several circuits, sums of observables, and mixtures of rows.

    A row that is wider than the inputs is a mixture. It lists plain rows, each after its share,
    and its values are their weighted sum. A plain row with a share of zero is not run.

    Parameters
    ----------
    circuit, observables, inputs, weights
        As in `Query`.
    earlier : tuple of QuantumCircuit
        More circuits with the same parameters. Their values come first, in order.
    sums : ndarray of shape (n_observables, n_sums) or None
        Each circuit's values are multiplied by this.
    labels : tuple of str
        A name for each value.
    """

    earlier: tuple[QuantumCircuit, ...] = ()
    sums: FloatArray | None = None
    labels: tuple[str, ...] = ()

    @cached_property
    def parts(self) -> list[Query]:
        """A plain query for each circuit."""
        circuits = (*self.earlier, self.circuit)
        return [Query(one, self.observables, self.inputs, self.weights) for one in circuits]

    @property
    def n_values(self) -> int:
        """The number of values that a row gives."""
        return len(self.labels)

    @property
    def names(self) -> list[str]:
        """A name for each value."""
        return list(self.labels)

    def plain_rows(self, rows: FloatArray) -> FloatArray:
        """The rows that each circuit is run at."""
        return self.unmixed(rows)[0]

    def checked_rows(self, rows: ArrayLike) -> FloatArray:
        """`rows` as finite floats: plain rows, or mixtures of them."""
        shape = np.shape(rows)
        if len(shape) == 2 and shape[1] and shape[1] % (len(self.inputs) + 1) == 0:
            return checked_array("rows", rows, shape)
        return super().checked_rows(rows)

    def unmixed(self, rows: FloatArray) -> tuple[FloatArray, FloatArray, IndexArray]:
        """The plain rows, the share of each, and the row of `rows` that it belongs to."""
        width = len(self.inputs)
        if rows.shape[1] == width:
            return rows, np.ones(len(rows)), np.arange(len(rows))
        table = rows.reshape(len(rows), rows.shape[1] // (width + 1), width + 1)
        owners, places = np.nonzero(table[:, :, 0])
        return table[owners, places, 1:], table[owners, places, 0], owners


def checked_array(name: str, value: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    """Finite floats of this shape, in one layout, so that kernels are compiled once."""
    array = np.asarray(value, np.float64, order="C")
    if array.shape != shape:
        raise ValueError(f"`{name}` must have shape {shape}, but has shape {array.shape}")
    if np.count_nonzero(np.isfinite(array)) < array.size:
        raise ValueError(f"`{name}` must be finite, but has NaN or infinity")
    return array if array.flags.writeable else array.copy()


def stack_rows(rows: FloatArray, plain: FloatArray) -> FloatArray:
    """`rows` followed by `plain` ones, which take the form of `rows`, such as mixtures."""
    if not len(plain):
        return rows
    if is_written(rows) or is_written(plain):
        return stack_written([*rows, *plain])
    if (spare := rows.shape[1] - plain.shape[1]) > 0:
        plain = np.pad(np.column_stack([np.ones(len(plain)), plain]), ((0, 0), (0, spare - 1)))
    return np.vstack([rows, plain])
