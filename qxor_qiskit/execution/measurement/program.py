"""A query compiled for a backend: the circuits to run, and how their results combine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import Pauli

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.bases import (
    Basis,
    GroupedQuery,
    measured_in,
    measurement_bases,
    side_by_side,
    z_products,
)
from qxor_qiskit.circuits.bit_strings import BitStrings, Readable, all_outcomes
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.transforms.light_cone import prune
from qxor_qiskit.execution.adapter import Simulator
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Readings, RowSource, Work
from qxor_qiskit.execution.engine import CountedEstimate, Estimate
from qxor_qiskit.execution.measurement import mitigation
from qxor_qiskit.execution.measurement.parameter_shift import ShiftRule
from qxor_qiskit.execution.transpilation.splicing import Compile, spliced
from qxor_qiskit.execution.transpilation.transpiler import Layout, Transpiler


class Group(NamedTuple):
    """One basis: a circuit for each noise factor, and where its members are among the parities."""

    compiled_circuits: list[CompiledCircuit]
    supports: list[mitigation.Support]
    members: IndexArray
    # Shaped (rows side by side, members).
    columns: IndexArray


class Program:
    """What every compiled query has: its placement, and its circuit cut to a light cone."""

    compiled_circuits: list[CompiledCircuit]

    def __init__(self, query: Query, transpiler: Transpiler, layout: Layout = None) -> None:
        self.query = query
        self.transpiler = transpiler
        self._circuit = query.normal_circuit
        own = (*query.inputs, *query.weights)
        self._copies = [
            [Parameter(f"{parameter.name} (row {index})") for parameter in own] if index else own
            for index in range(transpiler.options.rows_per_circuit)
        ]
        self._parameters = tuple(parameter for copy in self._copies for parameter in copy)
        acts = np.isin(range(query.circuit.num_qubits), query.read_qubits)
        self._read = Pauli((acts, np.zeros_like(acts)))
        self.layout = layout or transpiler.choose_layout(self._measured(self._read))

    @cached_property
    def shift_rule(self) -> ShiftRule:
        return ShiftRule(self.query)

    def work(self, count: int, rows: RowSource) -> list[Work]:
        """What to run for `count` rows of values, inputs first and then weights."""
        raise NotImplementedError

    def combine(self, count: int, results: Sequence[Readings], has_shots: bool) -> Estimate:
        """The answer, from the results of `work` in order."""
        raise NotImplementedError

    def _light_cone(self, pauli: Pauli) -> QuantumCircuit:
        # While a qubit waits or is driven by a raw pulse, its neighbours act on it without a gate.
        is_timed = self._circuit.count_ops().keys() & {"delay", "play"}
        if is_timed or self.transpiler.level_for(self._circuit) == 0:
            return self._circuit
        return prune(self._circuit, np.flatnonzero(pauli.x | pauli.z).tolist())

    def _measured(self, pauli: Pauli) -> QuantumCircuit:
        return side_by_side(measured_in(self._light_cone(pauli), pauli), self._copies)


class WholeStateProgram(Program):
    """For an instrument that returns the whole state: one unmeasured circuit a row."""

    def __init__(self, query: Query, transpiler: Transpiler, layout: Layout = None) -> None:
        super().__init__(query, transpiler, layout)
        circuit = transpiler.compile(self._light_cone(self._read), self.layout)
        width = transpiler.device.target.num_qubits
        qubits = circuit.layout.final_index_layout() if circuit.layout else None
        paulis = z_products([()] * len(query.observables), width).dot(
            query.observables, qubits or list(range(query.circuit.num_qubits))
        )
        self.compiled_circuits = [transpiler.checked(circuit, self._parameters, paulis)]

    def work(self, count: int, rows: RowSource) -> list[Work]:
        return [Work(self.compiled_circuits[0], count, rows)]

    def combine(self, count: int, results: Sequence[Readings], has_shots: bool) -> Estimate:
        return Estimate(results[0].values, np.full_like(results[0].values, np.nan))


class CountsProgram(Program):
    """One measured circuit for each basis and noise factor, and two to calibrate the readout."""

    def __init__(self, query: Query, transpiler: Transpiler, layout: Layout = None) -> None:
        super().__init__(query, transpiler, layout)
        self._factors = transpiler.options.zero_noise_factors or (1,)
        compile_basis: Compile = self._compile_basis
        # A pulse compiler or the user's pass manager may treat a change of basis as a whole.
        is_plain = transpiler.options.pass_manager is None and not transpiler.device.has_own_stages
        if isinstance(query, GroupedQuery) and is_plain and len(self._copies) == 1:
            compile_basis = spliced(compile_basis, self._read)
        bases = measurement_bases(query)
        self._groups = [self._group(basis, compile_basis(basis.pauli)) for basis in bases]
        self.compiled_circuits = [
            compiled for group in self._groups for compiled in group.compiled_circuits
        ]

    def work(self, count: int, rows: RowSource) -> list[Work]:
        copies = len(self._copies)

        def wide_rows(indices: IndexArray) -> FloatArray:
            # The last circuit is filled up with the last row.
            narrow = np.minimum(indices[:, None] * copies + np.arange(copies), count - 1)
            return rows(narrow.ravel()).reshape(len(indices), len(self._parameters))

        calibrations = [Work(compiled, 1, _no_values) for compiled in self._calibrations]
        return calibrations + [
            Work(one, -(-count // copies), wide_rows) for one in self.compiled_circuits
        ]

    def combine(self, count: int, results: Sequence[Readings], has_shots: bool) -> Estimate:
        remaining = iter(results)
        calibrations = [next(remaining) for _ in self._calibrations]
        readings = np.array([one.values[0] for one in calibrations])
        observables = self.query.observables
        values, variances, shared_errors = np.zeros((3, count, len(observables)))
        reads = np.zeros(len(observables))
        for group in self._groups:
            reads[group.members] += 1
            parts = self._extrapolate(group, remaining, readings)
            for total, part in zip((values, variances, shared_errors), parts, strict=True):
                total[:, group.members] += part[:, group.columns].reshape(-1, len(group.members))[
                    :count
                ]
        # Only the identity is read from no basis.
        values[:, reads == 0] = 1
        reads = np.maximum(reads, 1)
        shots = min((one.shots[0] for one in calibrations), default=1)
        errors = np.sqrt(np.maximum(variances, 0) + shared_errors**2 / shots) / reads
        if not has_shots:
            errors[:] = self.transpiler.device.error_without_shots
        values *= (1 - observables.phase) / reads
        estimate = CountedEstimate(values, errors)
        estimate.fewest_shots = int(min((one.shots.min() for one in results), default=1))
        if self._calibrations:
            estimate.readings = self._readings_of(self._groups[0], readings)
        return estimate

    @property
    def is_differentiable(self) -> bool:
        """Whether a simulator's own gradients of the circuits add up to the query's."""
        is_plain = len(self._copies) == 1 and self.query.trained == self.query.weights
        return is_plain and not self._calibrations

    def gradient(
        self, simulator: Simulator, values: FloatArray, cotangent: FloatArray
    ) -> FloatArray:
        """The pullback at these rows of values."""
        reads = np.zeros(cotangent.shape[1])
        for group in self._groups:
            reads[group.members] += 1
        shares = cotangent * (1 - self.query.observables.phase) / np.maximum(reads, 1)
        weights, total = mitigation.extrapolation_weights(self._factors), np.zeros_like(values)
        for group in self._groups:
            own = np.zeros((len(group.compiled_circuits[0].observables), len(values)))
            np.add.at(own, group.columns[0], shares.T[group.members])
            for weight, compiled in zip(weights, group.compiled_circuits, strict=True):
                total += simulator.gradient(compiled, values, weight * own.T)
        return total[:, len(self.query.inputs) :].sum(axis=0)

    def _readings_of(self, group: Group, readings: FloatArray) -> FloatArray:
        qubits = group.compiled_circuits[0].measured_qubits
        return readings[:, np.searchsorted(self._calibrated_qubits, qubits)]

    def _extrapolate(
        self, group: Group, results: Iterator[Readings], readings: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """A group's parities, their variance, and one shot's calibration error."""
        correction = None
        if self._calibrations:
            qubits, own = (
                group.compiled_circuits[0].measured_qubits,
                self._readings_of(group, readings),
            )
            correction = mitigation.ReadoutCorrection(group.supports, qubits, own)
        values = variances = np.zeros(())
        for weight in mitigation.extrapolation_weights(self._factors):
            raw, shots = next(results)
            mean, variance = correction.correct(raw) if correction else (raw, 1 - raw**2)
            values, variances = (
                values + weight * mean,
                variances + weight**2 * variance / shots[:, None],
            )
        if correction is None:
            return values, variances, np.zeros_like(values)
        return values, variances, np.sqrt(correction.calibration_variance(values))

    def _compile_basis(self, pauli: Pauli) -> QuantumCircuit:
        return self.transpiler.compile(self._measured(pauli), self.layout)

    def _group(self, basis: Basis, circuit: QuantumCircuit) -> Group:
        transpiler, observables = self.transpiler, self.query.observables
        acts = (observables.x[basis.members] | observables.z[basis.members])[:, basis.qubits]
        wanted = [
            tuple((np.flatnonzero(row) + copy * acts.shape[1]).tolist())
            for copy in range(len(self._copies))
            for row in acts
        ]
        supports = list(dict.fromkeys(wanted))
        if transpiler.options.readout_mitigation:
            supports = mitigation.with_subsets(supports)
        column = {support: index for index, support in enumerate(supports)}
        columns = np.reshape([column[support] for support in wanted], (len(self._copies), -1))

        parities = z_products(supports, circuit.num_clbits)
        return Group(
            self._at_each_noise_factor(circuit, parities), supports, basis.members, columns
        )

    def _at_each_noise_factor(
        self, circuit: QuantumCircuit, read: Readable
    ) -> list[CompiledCircuit]:
        transpiler = self.transpiler
        circuits = (
            circuit if factor == 1 else transpiler.translate(mitigation.fold(circuit, factor))
            for factor in self._factors
        )
        return [transpiler.checked(one, self._parameters, read) for one in circuits]

    @cached_property
    def _calibrated_qubits(self) -> list[int]:
        return sorted(
            {qubit for compiled in self.compiled_circuits for qubit in compiled.measured_qubits}
        )

    @cached_property
    def _calibrations(self) -> list[CompiledCircuit]:
        transpiler = self.transpiler
        if not (transpiler.options.readout_mitigation and self.compiled_circuits):
            return []
        qubits = self._calibrated_qubits
        each_bit = z_products([[bit] for bit in range(len(qubits))], len(qubits))
        return [
            transpiler.checked(transpiler.translate(circuit), (), each_bit)
            for circuit in mitigation.calibration_circuits(qubits)
        ]


def _no_values(indices: IndexArray) -> FloatArray:
    return np.empty((len(indices), 0))


class BitStringsFromStates(WholeStateProgram):
    """From a whole state, a probability is a sum of Pauli strings."""

    def __init__(self, query: Query, transpiler: Transpiler, layout: Layout = None) -> None:
        paulis, self._weights = cast(BitStrings, query.observables).as_paulis()
        super().__init__(replace(query, observables=paulis), transpiler, layout)
        self.query = query

    def combine(self, count: int, results: Sequence[Readings], has_shots: bool) -> Estimate:
        return Estimate(
            *(table @ self._weights for table in super().combine(count, results, has_shots))
        )


class BitStringsFromCounts(CountsProgram):
    """Counts the strings themselves or, to undo readout errors, every outcome of their qubits."""

    def _group(self, basis: Basis, circuit: QuantumCircuit) -> Group:
        strings = cast(BitStrings, self.query.observables).on(basis.qubits)
        counted = self._strings = strings[basis.members]
        if self.transpiler.options.readout_mitigation:
            width = strings.num_qubits
            mitigation.check_weight(width)
            counted = BitStrings.every(range(width), width)
        each_copy = np.eye(len(self._copies), dtype=bool)
        wide = BitStrings(np.kron(each_copy, counted.z), np.kron(each_copy, counted.ones))
        columns = np.arange(len(each_copy) * len(basis.members)).reshape(len(each_copy), -1)
        return Group(self._at_each_noise_factor(circuit, wide), [], basis.members, columns)

    def _extrapolate(
        self, group: Group, results: Iterator[Readings], readings: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        weights = mitigation.extrapolation_weights(self._factors)
        raw, shots = map(np.array, zip(*[next(results) for _ in weights], strict=True))
        means, squares, shared = raw, raw, np.zeros(raw.shape[1:])
        if self._calibrations:
            qubits, own = (
                group.compiled_circuits[0].measured_qubits,
                self._readings_of(group, readings),
            )
            mitigation.check_contrast(qubits, own)
            copies = len(self._copies)
            pairs = zip(np.split(raw, copies, axis=2), np.split(own, copies, axis=1), strict=True)
            parts = [_corrected(self._strings, *pair, weights) for pair in pairs]
            means, squares, shared = (
                np.concatenate(one, axis=-1) for one in zip(*parts, strict=True)
            )
        variances = (squares - means**2) / shots[..., None]
        return np.tensordot(weights, means, 1), np.tensordot(weights**2, variances, 1), shared


def _corrected(
    strings: BitStrings, counted: FloatArray, readings: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Unbiased probabilities, their mean squares, and the error from one shot of calibration.

    `counted` is shaped (noise factors, rows, outcomes), and `weights` extrapolate over the first.
    """
    undo: FloatArray = np.ones((1, 1))
    for zero, one in readings.T:
        confusion = np.array([[1 + zero, 1 - zero], [1 + one, 1 - one]]) / 2
        undo = np.kron(np.linalg.inv(confusion), undo).astype(float)
    outcomes = all_outcomes(strings.num_qubits)
    fits = strings.matches(outcomes).astype(float)
    true, variance = np.tensordot(weights, counted, 1) @ undo, 0.0
    for bit, (zero, one) in enumerate(readings.T):
        # A wrong error rate moves probability between outcomes that differ in this bit alone.
        moved = fits - fits[np.arange(len(fits)) ^ 1 << bit]
        for value, reading in enumerate((zero, one)):
            rows = outcomes[:, bit] == value
            variance += (1 - reading**2) * (true[:, rows] @ moved[rows] / (zero - one)) ** 2
    scores = undo @ fits
    return counted @ scores, counted @ scores**2, np.sqrt(variance)
