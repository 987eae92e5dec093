"""Approximate means for wide, deep chains and rings."""

import warnings
from dataclasses import dataclass

import numpy as np

from qxor_common.checks import invalid
from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.bit_strings import BitStrings, Readable
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.engine import Call, Estimate
from qxor_qiskit.execution.exact.threads import parallel_map
from qxor_qiskit.execution.ideal.shifted import ShiftedEngine, with_weights
from qxor_qiskit.execution.measurement.parameter_shift import ShiftRule
from qxor_qiskit.execution.noisy import channels
from qxor_qiskit.execution.noisy.channels import IDENTITY, Factors
from qxor_qiskit.execution.noisy.lowering import NoisyCircuit, lower
from qxor_qiskit.execution.noisy.windows import NotLocal, Windows

WINDOWS = range(3, 10)
# A denser gate would take long to decompose, and is no part of a chain.
_WIDEST_GATE = 5
# A value that is known to be off by more than this is warned of.
_GROSS_MISS = 0.1


@dataclass(frozen=True)
class Approximation:
    """The backend "approximate": a simulation that follows each run of `window` qubits."""

    window: int = 7

    def __post_init__(self) -> None:
        if self.window not in WINDOWS:
            raise invalid("N in approximate:N", f"from {WINDOWS[0]} to {WINDOWS[-1]}", self.window)

    @property
    def name(self) -> str:
        return f"approximate:{self.window}"

    def compile(self, query: Query) -> tuple[NoisyCircuit, Windows]:
        circuit, read = query.normal_circuit, query.read_qubits or [0]
        try:
            if any(len(one.qubits) > _WIDEST_GATE for one in circuit.data if one.name != "barrier"):
                raise NotLocal(f"has a gate on more than {_WIDEST_GATE} qubits")
            lowered = lower(circuit, (*query.inputs, *query.weights), read, channels.NoNoise())
            readouts = dict(zip(read, lowered.readouts, strict=True))
            observables = [
                {readouts[qubit][0]: one @ readouts[qubit][1] for qubit, one in factors.items()}
                for factors in _factors(query.observables, read[0])
            ]
            return lowered, Windows(lowered, observables, self.window)
        except NotLocal as cause:
            raise ValueError(
                f"The approximate engine follows runs of {self.window} qubits, but this circuit "
                f'{cause}. Try backend="aer:matrix_product_state"'
            ) from None


class ApproximateEngine(ShiftedEngine):
    """Its standard errors are those of the approximation, if the call `wants_errors`."""

    def __init__(self, approximation: Approximation) -> None:
        self._compile = approximation.compile

    def plan(self, query: Query, n_rows: int, shots: int, gradient: bool) -> Plan:
        windows = query.derived(self._compile)[1]
        count = n_rows * (1 + query.derived(ShiftRule).n_shifts if gradient else 1)
        seconds = windows.seconds(count)
        return Plan(simulation=(f"windows of {windows.size} qubits",), simulation_seconds=seconds)

    def estimate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> Estimate:
        circuit, windows = query.derived(self._compile)
        table, values = with_weights(rows, weights), np.empty((len(rows), query.n_values))
        done: list[int] = []

        def fill(chunk: IndexArray) -> None:
            values[chunk] = windows.means(circuit.angles(table[chunk]))
            done.append(len(chunk))
            call.progress("rows", sum(done), len(rows))

        errors = np.zeros(query.n_values)
        if len(rows):
            parallel_map(fill, windows.chunks(len(rows)))
            misses = windows.misses(circuit.angles(table[:1]), values[0])
            if misses.max() > _GROSS_MISS:
                warnings.warn(
                    f"The approximate value of {query.names[misses.argmax()]!r} is off by "
                    f"{misses.max():.2f}, since its correlations reach beyond a window of "
                    f'{windows.size} qubits. Try backend="aer:matrix_product_state"',
                    stacklevel=2,
                )
            if call.wants_errors:
                errors = windows.errors(circuit.angles(table[:: 1 + len(rows) // 64]))
        return Estimate(values, np.broadcast_to(errors, values.shape))


def _factors(read: Readable, spare: int) -> list[Factors]:
    """The identity gets a factor on the `spare` qubit, to carry its sign."""
    if isinstance(read, BitStrings):
        chances = channels.IDEAL_READOUT
        return [
            {q: chances[int(ones[q])] for q in np.flatnonzero(acts).tolist()}
            for acts, ones in zip(read.z, read.ones, strict=True)
        ]
    found = []
    # In the order I, X, Y, Z.
    for axes, phase in zip(np.array([0, 1, 3, 2])[read.x + 2 * read.z], read.phase, strict=True):
        factors = {q: IDENTITY[axes[q]] for q in np.flatnonzero(axes).tolist()}
        first = next(iter(factors), spare)
        found.append(factors | {first: (1 - phase) * factors.get(first, IDENTITY[0])})
    return found
