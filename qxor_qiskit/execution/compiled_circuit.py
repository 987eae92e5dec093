"""The unit of work that a backend is given."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from qiskit.circuit import CircuitError, Parameter, QuantumCircuit

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.bit_strings import Readable
from qxor_qiskit.circuits.transforms.rewriting import name_angles
from qxor_qiskit.execution.device import NO_SUPPRESSION, Suppression
from qxor_qiskit.execution.raw.records import Setting

T = TypeVar("T")
# Gives the parameter values of the numbered rows, so that they need not all be in memory.
RowSource = Callable[[IndexArray], FloatArray]


@dataclass(frozen=True, eq=False)
class CompiledCircuit:
    """A circuit transpiled for one device, and what is read from it.

    Attributes:
        circuit: Transpiling may have removed some of `parameters` from it.
        parameters: What the columns of a row of values stand for.
        observables: Products of Z, or bit strings, on the classical bits. For a device that reads
            whole states, any Paulis on the physical qubits.
        finish: The provider's own last passes, where they need bound angles.
        by_service: What the provider's service adds to the circuit by itself.
    """

    circuit: QuantumCircuit
    parameters: tuple[Parameter, ...]
    observables: Readable
    finish: Callable[[QuantumCircuit], QuantumCircuit] | None = None
    by_service: Suppression = NO_SUPPRESSION
    _derived: dict = field(default_factory=dict, init=False, repr=False)

    def select(self, values: FloatArray) -> FloatArray:
        """The columns of `values` that the circuit takes, in the order of its `parameters`."""
        return values[..., self._columns]

    def bind(self, row: FloatArray) -> QuantumCircuit:
        bound = self.circuit.assign_parameters(self.select(row))
        return self.finish(bound) if self.finish else bound

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave on the first call with this key, such as a simulator's own form."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    @cached_property
    def example(self) -> QuantumCircuit:
        """The circuit from which costs are estimated, with every parameter at one radian.

        If an angle has no value there, as log(x - 5) has none, every angle is one radian instead.
        """
        try:
            bound = self.circuit.assign_parameters(np.ones(self.circuit.num_parameters))
        except (ArithmeticError, CircuitError, RuntimeError, TypeError):
            named, _ = name_angles(self.circuit, set(self.parameters), "angle")
            bound = named.assign_parameters(np.ones(named.num_parameters))
        return self.finish(bound) if self.finish else bound

    @cached_property
    def gates(self) -> int:
        return sum(step.name not in ("measure", "barrier") for step in self.example.data)

    @cached_property
    def two_qubit_gates(self) -> int:
        return sum(len(step.qubits) == 2 and step.name != "barrier" for step in self.example.data)

    @cached_property
    def measured_qubits(self) -> list[int]:
        """The physical qubit behind each classical bit."""
        index = self.circuit.find_bit
        qubits = {
            index(step.clbits[0]).index: index(step.qubits[0]).index
            for step in self.circuit.data
            if step.name == "measure"
        }
        return [qubits[bit] for bit in range(self.circuit.num_clbits)]

    @cached_property
    def active_qubits(self) -> set[int]:
        steps = (step for step in self.circuit.data if step.name != "barrier")
        return {self.circuit.find_bit(qubit).index for step in steps for qubit in step.qubits}

    @cached_property
    def _columns(self) -> list[int]:
        position = {parameter: column for column, parameter in enumerate(self.parameters)}
        return [position[parameter] for parameter in self.circuit.parameters]


# The circuits of one job: each one at each of its rows of values.
Parts = Sequence[tuple[CompiledCircuit, FloatArray]]


@dataclass(frozen=True)
class Work:
    """One circuit at `count` rows of values. For a price, it may stand for several `copies`."""

    compiled: CompiledCircuit
    count: int
    rows: RowSource
    setting: Setting
    copies: int = 1


class RowSpan(NamedTuple):
    """Some rows of one item of work."""

    item: int
    start: int
    stop: int


def parts_of(work: Sequence[Work], spans: Sequence[RowSpan]) -> Parts:
    """The circuits of a job, each with its rows of values."""
    return [(work[at].compiled, work[at].rows(np.arange(start, stop))) for at, start, stop in spans]


class Readings(NamedTuple):
    """What came of some `Work`: its observables as (rows, observables), and each row's shots."""

    values: FloatArray
    shots: FloatArray
    # The device's qubit behind each bit.
    qubits: Sequence[int]
