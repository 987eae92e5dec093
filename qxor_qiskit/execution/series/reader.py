"""What every way of reading a time series offers."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.derived_queries import count_readouts
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan

State = TypeVar("State")


class SeriesReader(ABC, Generic[State]):
    """Runs a step again and again. A state stands for the past, and is never changed in place.

    Rest is the state after `settle` steps with every input at zero.
    """

    # The variance of what this way of reading adds to a feature, as far as it is known.
    noise = 0.0
    # What it has spent without an executor.
    usage = Plan()

    def __init__(self, step: Query, settle: int) -> None:
        self.step, self.settle = step, settle
        self.n_features = count_readouts(step) * len(step.observables)

    @abstractmethod
    def at_rest(self) -> State:
        """The state from which a series starts."""

    @abstractmethod
    def skip(self, state: State, rows: FloatArray) -> State:
        """The state after `rows`, none of which is read."""

    @abstractmethod
    def read(self, state: State, rows: FloatArray) -> tuple[FloatArray, State]:
        """The observables at each readout in turn, shaped (rows, features), and the state after."""

    @abstractmethod
    def plan(self, n_before: int, n_steps: int) -> Plan:
        """The cost of one `read` of `n_steps` rows, after `n_before` rows since rest."""
