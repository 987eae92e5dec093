"""Knowing a request again, although rounding has changed its numbers or a release its settings.

No hash can do that: among many numbers, one always lies where rounding would tip it. So the
structure is hashed, and the numbers are compared by a sketch of four random projections.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Gate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Statevector

from qxor_common.expressions import Formula, is_unbound
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.reservoir.fitted_trotter import MAX_FITTED_QUBITS
from qxor_qiskit.circuits.transforms.normal_form import NOT_UNITARY
from qxor_qiskit.execution.fingerprint import fingerprint, outline, sketch_weights
from qxor_qiskit.execution.measurement.engine import Request

# Fits and training steps magnify rounding errors. No experiment could see an angle this small.
TOLERANCE = 1e-7
# For the rows that a user gives, unless rounding is known to have changed.
ROW_TOLERANCE = 1e-10
# A fit with angles to spare may end this far away, at a circuit whose action is this close.
_FIT, _ACTION = 1e-3, 1e-8
_ROWS_AT_ONCE = 1024
OTHER_ROUNDING = (
    "an interrupted run has paid for a call like this one, but its processor, libraries or data "
    "rounded differently, which may be all that tells the two apart. Resume it as and where it "
    "began, or forget it with `qxor jobs --discard`"
)

Sketch = list[float]


class Summary(NamedTuple):
    """What the store keeps, with each job, of the requests that the job serves."""

    structure: str
    sizes: list[int]
    rows: Sketch
    # Of the weights, and of the angles that formulas give.
    angles: Sketch
    # Of the circuit's own numbers and, if they may have been fitted, of what it does to a state.
    constants: Sketch
    action: Sketch | None
    # Of the circuits that a user's pass manager gives.
    output: tuple[str, Sketch]
    rounding: str
    # A hash of the shots and the options that decide which circuits run, and those by name.
    conditions: str
    settings: dict[str, Any]
    # The exact keys of the jobs and of the notes on them, and each request's layout.
    key: Sequence[Any] = ()
    notes: Sequence[str] = ()
    layouts: Sequence[Any] = ()
    # Whether the call was not to wait for its jobs.
    is_queued: bool = False

    def agrees_with(self, other: "Summary", has_drifted: bool) -> bool:
        """Whether both have the same circuits and rows, but for rounding."""
        is_loose = has_drifted or self.rounding != other.rounding
        acts_alike = self.action and other.action and are_close(self.action, other.action, _ACTION)
        return (
            (self.structure, self.sizes) == (other.structure, other.sizes)
            and are_close(self.constants, other.constants, _FIT if acts_alike else TOLERANCE)
            and are_close(self.angles, other.angles, TOLERANCE)
            and are_close(self.rows, other.rows, TOLERANCE if is_loose else ROW_TOLERANCE)
        )

    def runs_like(self, other: "Summary") -> bool:
        """Whether both turn a request into the same circuits, with as many shots."""
        (ours, angles), (theirs, other_angles) = self.output, other.output
        is_alike = (self.conditions, ours) == (other.conditions, theirs)
        return is_alike and are_close(angles, other_angles, TOLERANCE)


def summarise(
    requests: Sequence[Request], compiled: object, conditions: str, settings: dict[str, Any]
) -> Summary:
    """Of a plain request, any that derive from it, and what a user's passes have `compiled`."""
    first = requests[0]
    outlines = [one.query.derived(sketched) for one in requests]
    rows, weights = (sketch([array]) for array in first.values[-2:])
    return Summary(
        structure=fingerprint([one for one, _ in outlines]),
        sizes=[one.n_rows for one in requests],
        rows=rows,
        angles=[*weights, *sketch(_angles(first))],
        constants=outlines[0][1],
        action=first.query.derived(_action),
        output=sketched(compiled),
        rounding=rounding(),
        conditions=conditions,
        settings=settings,
    )


def sketched(value: object) -> tuple[str, Sketch]:
    """A hash of the value's structure, and a sketch of its numbers."""
    structure, numbers = outline(value)
    return structure, sketch([numbers])


def sketch(arrays: Iterable[Any]) -> Sketch:
    """Four weighted sums of all their numbers."""
    random, sums = np.random.RandomState(0), np.zeros(4)
    for array in arrays:
        sums += np.sum(sketch_weights(random, np.size(array)) * np.ravel(array), axis=1)
    return sums.tolist()


def are_close(first: ArrayLike, second: ArrayLike, tolerance: float) -> bool:
    # Large sums have large last bits.
    limit = tolerance + min(TOLERANCE, 1e-14 * np.abs(first).max())
    return bool(np.abs(np.subtract(first, second)).max() <= limit)


@cache
def rounding() -> str:
    """A hash of how this processor and its libraries round."""
    matrix = np.sin(np.arange(32.0 * 32).reshape(32, 32) ** 2)
    return fingerprint([np.exp(matrix), *np.linalg.eigh(matrix @ matrix.T)])[:16]


def other_settings(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> str:
    """Why a call stops, with the arguments that turn our settings into theirs."""
    changed = {
        name: value for name, value in theirs.items() if json.dumps(value) != json.dumps(ours[name])
    }
    parts = [f"`shots={changed.pop('shots')}`"] if "shots" in changed else []
    if "pass_manager" in changed:
        parts.append("its `pass_manager`" if changed.pop("pass_manager") else "no `pass_manager`")
    if changed:
        options = ", ".join(f"{name}={value!r}" for name, value in changed.items())
        parts.append(f"`ExecutionOptions({options})`")
    return (
        "an interrupted run has paid for these rows with other settings. Resume it with "
        f"{' and '.join(parts) or 'those'}, or forget it with `qxor jobs --discard`"
    )


def _action(query: Query) -> Sketch | None:
    """Where the circuit takes a fixed random state, if it has the `u` gates that a fit leaves."""
    circuit, random = query.normal_circuit, np.random.RandomState(0)
    names = circuit.count_ops().keys()
    if "u" not in names or names & NOT_UNITARY or circuit.num_qubits > MAX_FITTED_QUBITS:
        return None
    start = random.normal(size=2 ** (circuit.num_qubits + 1)).view(complex)
    with suppress(ArithmeticError, RuntimeError, QiskitError):
        bound = circuit.assign_parameters(random.rand(circuit.num_parameters))
        state = Statevector(start / np.linalg.norm(start)).evolve(bound).data
        return sketch([(state * np.exp(-1j * np.angle(state[0]))).view(float)])
    return None


def _angles(request: Request) -> Iterator[np.ndarray]:
    """What the gates get at each row, since a formula may magnify a tiny input."""
    formulas = request.query.derived(_formulas)
    for start in range(0, request.n_rows, _ROWS_AT_ONCE):
        rows = request.rows(np.arange(start, min(start + _ROWS_AT_ONCE, request.n_rows)))
        columns = list(rows.T)
        yield np.array([scale * formula.value(columns) for scale, formula in formulas])


def _formulas(query: Query) -> list[tuple[float, Formula]]:
    index = {one: place for place, one in enumerate((*query.inputs, *query.weights))}
    # A duration may be in seconds, and then counts in nanoseconds.
    return [
        (1.0 if isinstance(step.operation, Gate) else 1e9, Formula(angle, index))
        for step in query.normal_circuit.data
        for angle in filter(is_unbound, step.params)
    ]
