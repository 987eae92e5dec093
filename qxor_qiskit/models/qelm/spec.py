"""A QELM's circuit as a value, apart from any estimator, data or backend."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

import numpy as np
from qiskit.circuit import ParameterExpression, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qxor_common.checks import check_finite, check_positive_int, invalid
from qxor_qiskit._typing import BackendLike, FloatArray, RandomState
from qxor_qiskit.circuits.bit_strings import BitStrings, Readable
from qxor_qiskit.circuits.encoding import (
    PREPARED,
    check_encoding,
    encoded,
    encoding_circuit,
    is_prepared,
    one_for_each,
    scaled_inputs,
)
from qxor_qiskit.circuits.observables import Observables, parse_observables
from qxor_qiskit.circuits.query import CombinedQuery, Query
from qxor_qiskit.circuits.reservoir.hamiltonians import largest_coefficient
from qxor_qiskit.circuits.reservoir.settings import (
    ReservoirSettings,
    reservoir_circuit,
    reservoir_inputs,
    reservoir_width,
)
from qxor_qiskit.circuits.reservoir.trotter import MAX_STEPS
from qxor_qiskit.circuits.transforms.normal_form import check_gate_count
from qxor_qiskit.circuits.user_circuits import circuit_width, model_part
from qxor_qiskit.models.width import FittedInputs, fit_inputs, stated_width

__all__ = ["Observables", "QELMSpec"]

# With `n_qubits=None`, scaling reduces the columns until they fit on this many qubits.
WIDEST_CHOICE = 12
# With `trotter_steps="auto"`, a step's duration times the largest coefficient is at most this.
STEP_PHASE = 0.25
MAX_TIMES = 1_000


@dataclass(frozen=True, eq=False)
class QELMSpec:
    """The parameters that decide a QELM's circuit. `QELMFeatures` describes them.

    Examples
    --------
    >>> from qxor_qiskit import QELMFeatures
    >>> spec = QELMSpec.of(QELMFeatures().get_params()).replace(time=0.5)
    >>> len(spec.build(n_qubits=3, n_inputs=2).observables)
    9
    """

    dynamics: ReservoirSettings
    n_qubits: int | None
    scale: bool | str
    encoding: str | QuantumCircuit | None
    n_uploads: int
    alpha: float
    observables: Observables

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Self:
        """The spec among an estimator's `parameters`. The others are ignored."""
        dynamics = {field.name: parameters[field.name] for field in fields(ReservoirSettings)}
        own = {field.name: parameters[field.name] for field in fields(cls)[1:]}
        return cls(ReservoirSettings(**dynamics), **own)

    def parameters(self) -> dict[str, object]:
        """The inverse of `of`."""
        return vars(self.dynamics) | {f.name: getattr(self, f.name) for f in fields(self)[1:]}

    def replace(self, **changes: object) -> Self:
        """A copy with other values for some estimator parameters, such as `time`."""
        return self.of(self.parameters() | changes)

    @property
    def is_random(self) -> bool:
        """Whether `build` draws random numbers."""
        reservoir = self.dynamics.reservoir
        return (isinstance(reservoir, str) and reservoir == "random") or self.dynamics.disorder != 0

    @property
    def is_timed(self) -> bool:
        """Whether the reservoir is a Hamiltonian, which acts for `time`."""
        reservoir = self.dynamics.reservoir
        is_haar = isinstance(reservoir, str) and reservoir == "random"
        return not (is_haar or isinstance(reservoir, QuantumCircuit | None))

    @property
    def takes_states(self) -> bool:
        """Whether the inputs are quantum states."""
        return isinstance(self.encoding, str) and self.encoding == "state"

    def with_steps(self) -> Self:
        """A copy in which `trotter_steps="auto"` has become a number, for the longest time."""
        settings = self.dynamics
        if not (isinstance(settings.trotter_steps, str) and settings.trotter_steps == "auto"):
            return self
        if not self.is_timed or settings.trotter_tolerance is not None:
            return self.replace(trotter_steps=ReservoirSettings.trotter_steps)
        largest = max(abs(check_finite(k, getattr(settings, k))) for k in ("coupling", "hx", "hz"))
        if isinstance(settings.reservoir, SparsePauliOp):
            largest = largest_coefficient(settings.reservoir)
        phase = max(abs(check_finite("time", time)) for time in self.times()) * largest
        if phase > MAX_STEPS * STEP_PHASE:
            requirement = (
                f"short enough for {MAX_STEPS:,} Trotter steps, unless `trotter_steps` is set"
            )
            raise invalid("time", requirement, settings.time)
        return self.replace(trotter_steps=max(1, math.ceil(phase / STEP_PHASE - 1e-9)))

    def stated_width(self) -> int | None:
        """The number of qubits, where `n_qubits` or a user's circuit or operator fixes it."""
        encoding = circuit_width(self.encoding)
        reservoir = reservoir_width(self.dynamics.reservoir)
        listed = (
            self.observables if isinstance(self.observables, list | tuple) else [self.observables]
        )
        read = next(
            (one.num_qubits for one in listed if isinstance(one, SparsePauliOp | BitStrings)), None
        )
        return stated_width(self.n_qubits, encoding=encoding, reservoir=reservoir, observables=read)

    def fit_inputs(
        self,
        X: FloatArray,
        weights: FloatArray | None = None,
        backend: BackendLike = None,
        targets: FloatArray | None = None,
    ) -> FittedInputs:
        """Learn the scaling from `X` with any `weights` and `targets`, and choose the width.

        With `encoding="state"`, only the number of columns counts: that of a state's qubits.
        """
        encoding = self._checked_encoding()
        stated, driven = self.stated_width(), reservoir_inputs(self.dynamics.reservoir)
        return fit_inputs(
            *(X, weights, self.scale, encoding, stated),
            widest=WIDEST_CHOICE,
            widen=self._widen,
            blend=True,
            most_inputs=driven,
            backend=backend,
            targets=targets,
        )

    def build(self, n_qubits: int, n_inputs: int, seed: RandomState = None) -> Query:
        """The circuit of this size with its observables. `seed` draws a random reservoir."""
        measured, sums, names = parse_observables(self.observables, n_qubits)
        encoding, inputs = self._encode(n_qubits, n_inputs)
        parameters = tuple(one for each in inputs for one in each.parameters)
        times = self.times()
        if len(times) > 1 and not isinstance(seed, Integral):
            # One draw for all, so that every time sees the same disorder.
            seed = int(np.random.default_rng(seed).integers(2**32))
        *earlier, last = (
            self.replace(time=time)._circuit(encoding, inputs, measured, seed) for time in times
        )
        if not (earlier or self.takes_states or sums is not None):
            return Query(last, measured, parameters)
        if earlier:
            names = [f"{name} at t={time:g}" for time in times for name in names]
        return CombinedQuery(last, measured, parameters, (), tuple(earlier), sums, tuple(names))

    def times(self) -> list[float]:
        """The times at which the observables are read."""
        given = self.dynamics.time
        if not isinstance(given, list | tuple | np.ndarray | range):
            return [given]
        times = [check_finite("time", time) for time in np.ravel(given).tolist()]
        if not 0 < len(times) <= MAX_TIMES or len(set(times)) < len(times):
            raise invalid("time", f"a number, or from 1 to {MAX_TIMES:,} different ones", given)
        return times[:1] if self.dynamics.reservoir is None else times

    def _checked_encoding(self) -> str | QuantumCircuit | None:
        driven = reservoir_inputs(self.dynamics.reservoir)
        if self.encoding is None and not driven:
            raise ValueError("With `encoding=None`, `reservoir` must have parameters for the data")
        if is_prepared(self.encoding):
            unusable = {"`alpha`": self.alpha != 1, "`n_uploads`": self.n_uploads != 1}
            for name, is_set in (unusable | {"A parameter in `reservoir`": driven}).items():
                if is_set:
                    raise ValueError(f"{name} cannot act on encoding={self.encoding!r}")
        return None if self.encoding is None else check_encoding(self.encoding, *PREPARED, None)

    def _encode(
        self, n_qubits: int, n_inputs: int
    ) -> tuple[QuantumCircuit, list[ParameterExpression]]:
        """The encoding's circuit, and the inputs times alpha."""
        template, alpha = self._checked_encoding(), check_finite("alpha", self.alpha)
        if is_prepared(template):
            circuit = encoding_circuit(template, n_qubits, n_inputs)
            return circuit, list(circuit.parameters)
        inputs = scaled_inputs(n_inputs, alpha)
        if template is None:
            return QuantumCircuit(n_qubits), inputs
        if isinstance(template, QuantumCircuit):
            template = model_part(template, "encoding")
        return encoded(template, n_qubits, inputs), inputs

    def _circuit(
        self,
        encoding: QuantumCircuit,
        inputs: list[ParameterExpression],
        measured: Readable,
        seed: RandomState,
    ) -> QuantumCircuit:
        uploads = check_positive_int("n_uploads", self.n_uploads, at_most=1_000)
        check_gate_count(len(encoding) * uploads, "lower `n_uploads`")
        dynamics, rng = self.with_steps().dynamics, np.random.default_rng(seed)
        angles = one_for_each("reservoir", inputs, reservoir_inputs(dynamics.reservoir))
        reservoir = reservoir_circuit(dynamics, measured, uploads, rng, angles)
        circuit = QuantumCircuit(encoding.num_qubits, name="qelm")
        for _ in range(uploads):
            circuit.compose(encoding, inplace=True)
            circuit.compose(reservoir, inplace=True, copy=False)
        return circuit

    def _widen(self, needed: int) -> int:
        """The default number of qubits, when the encoding needs at least `needed`."""
        named = self.observables if isinstance(self.observables, str) else None
        lacks_paulis = named == "same-axis-pairs" and needed > 1
        if self.takes_states and (
            named == "probabilities" or (lacks_paulis and self.dynamics.reservoir is not None)
        ):
            # Tomography of n qubits takes 4^n features, and more to be well conditioned.
            return max(needed, min(2 * needed + 1, WIDEST_CHOICE))
        # Few inputs are repeated on several qubits, which gives them higher harmonics.
        return 4 if needed <= 2 and not is_prepared(self.encoding) else needed
