"""A query compiled for a backend: the circuits to run, and how their results combine."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import Pauli

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.bases import (
    GroupedQuery,
    measured_in,
    measurement_bases,
    side_by_side,
)
from qxor_qiskit.circuits.bit_strings import Readable
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.transforms.light_cone import prune
from qxor_qiskit.execution.adapter import Simulator
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Readings, RowSource, Work
from qxor_qiskit.execution.device import NO_SUPPRESSION, states_errors
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.measurement import mitigation
from qxor_qiskit.execution.measurement.combiner import combiner_for, each_bit
from qxor_qiskit.execution.raw.outcomes import flipped, widened
from qxor_qiskit.execution.raw.records import Packing, Setting
from qxor_qiskit.execution.transpilation.packing import good_places
from qxor_qiskit.execution.transpilation.splicing import Splicer, fenced
from qxor_qiskit.execution.transpilation.suppression import Twirl
from qxor_qiskit.execution.transpilation.transpiler import Layout, Transpiler


class Program:
    """What every compiled query has: its placement, and its circuit cut to a light cone."""

    compiled_circuits: list[CompiledCircuit]
    _settings: list[Setting]

    def __init__(
        self, query: Query, transpiler: Transpiler, layout: Layout, packing: Packing
    ) -> None:
        self.query, self.packing = query, packing
        self.transpiler = transpiler
        self._circuit = query.normal_circuit
        own = (*query.inputs, *query.weights)
        self._copies = [
            [Parameter(f"{parameter.name} (row {index})") for parameter in own] if index else own
            for index in range(packing.copies)
        ]
        self._parameters = tuple(parameter for copy in self._copies for parameter in copy)
        acts = np.isin(range(query.circuit.num_qubits), query.read_qubits)
        self._read = Pauli((acts, np.zeros_like(acts)))
        self.layout = layout or transpiler.choose_layout(self._measured(self._read))
        self.suppression = transpiler.suppression(self._circuit)

    @cached_property
    def places(self) -> list[list[int]]:
        """The good places for a row, unless the user means particular qubits."""
        transpiler, options = self.transpiler, self.transpiler.options
        is_placed = options.initial_layout or options.pass_manager or transpiler.level == 0
        if is_placed or isinstance(self.query, GroupedQuery) or options.rows_per_circuit != "auto":
            return []
        # A device that states no errors may be a simulator, for which width is anything but free.
        if not (self.compiled_circuits and states_errors(transpiler.device.target)):
            return []
        longest = max((one.circuit for one in self.compiled_circuits), key=len)
        return good_places(self._measured(self._read), longest, self.layout, transpiler.trusted)

    def stated_error(self, width: int | None = None) -> float:
        """The sum over its first circuit's operations, or over those on `width` qubits."""
        target, total = self.transpiler.device.target, 0.0
        for circuit in (one.circuit for one in self.compiled_circuits[:1]):
            for step in (step for step in circuit.data if width in (None, len(step.qubits))):
                on = tuple(circuit.find_bit(qubit).index for qubit in step.qubits)
                total += getattr(target.get(step.name, {}).get(on), "error", None) or 0.0
        return total

    def work(self, count: int, rows: RowSource) -> list[Work]:
        """What to run for `count` rows of values, inputs first and then weights."""
        copies, visits, _ = self.packing

        def wide_rows(indices: IndexArray) -> FloatArray:
            # The last circuit is filled up with the last row.
            narrow = np.minimum(
                (indices[:, None] * copies + np.arange(copies)) // visits, count - 1
            )
            return rows(narrow.ravel()).reshape(len(indices), len(self._parameters))

        pairs = zip(self.compiled_circuits, self._settings, strict=True)
        return [
            Work(one, self.packing.n_circuits(count), wide_rows, setting) for one, setting in pairs
        ]

    def combine(self, count: int, results: Sequence[Readings], has_shots: bool) -> Estimate:
        """The answer, from the readings of `work` in order."""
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

    def __init__(
        self, query: Query, transpiler: Transpiler, layout: Layout, packing: Packing
    ) -> None:
        super().__init__(query, transpiler, layout, packing)
        circuit = transpiler.compile(self._light_cone(self._read), self.layout)
        qubits = range(query.circuit.num_qubits)
        if circuit.layout:
            qubits = circuit.layout.final_index_layout()
        read = widened(query.observables, qubits, transpiler.device.target.num_qubits)
        self.compiled_circuits = [transpiler.checked(circuit, self._parameters, read)]
        basis = tuple(f"*{qubit}" for qubit in query.read_qubits)
        self._settings = [Setting(basis, tuple(qubits[qubit] for qubit in query.read_qubits))]

    def combine(self, count: int, results: Sequence[Readings], has_shots: bool) -> Estimate:
        return Estimate(results[0].values, np.full_like(results[0].values, np.nan))


class CountsProgram(Program):
    """A measured circuit for each basis, noise factor and twirl, and any to calibrate readout."""

    def __init__(
        self, query: Query, transpiler: Transpiler, layout: Layout, packing: Packing
    ) -> None:
        super().__init__(query, transpiler, layout, packing)
        bases = measurement_bases(query, transpiler.options.random_bases)
        self._combiner = combiner_for(query.observables, bases, packing, transpiler.options)
        self.compiled_circuits, self._settings = [], []
        repeats = getattr(query, "repeats", [1] * len(self._combiner.groups))
        # A pulse compiler or the user's pass manager may treat a change of basis as a whole.
        splices = transpiler.options.pass_manager is None and not transpiler.device.has_own_stages
        splicer, qubits = None, np.flatnonzero(self._read.z).tolist()
        if splices and sum(basis.qubits == qubits for basis in bases) > 1:
            cone = fenced(self._light_cone(self._read), qubits)
            whole = side_by_side(measured_in(cone, self._read), self._copies)
            merges = transpiler.level_for(whole) > 0
            splicer = Splicer(transpiler.compile(whole, self.layout), transpiler, merges)
        for (basis, read, *_), times in zip(self._combiner.groups, repeats, strict=True):
            if splicer and basis.qubits == qubits:
                plain = splicer.in_basis(basis.pauli)
            else:
                plain = transpiler.compile(self._measured(basis.pauli), self.layout)
            for factor in self._combiner.factors:
                circuit = (
                    transpiler.translate(mitigation.fold(plain, factor)) if factor > 1 else plain
                )
                for compiled, setting in self._twirled(circuit, self._parameters, read, times):
                    self.compiled_circuits.append(compiled)
                    self._settings.append(setting._replace(basis=basis.names, noise_factor=factor))

    def work(self, count: int, rows: RowSource) -> list[Work]:
        return self._calibrations + super().work(count, rows)

    def combine(self, count: int, results: Sequence[Readings], has_shots: bool) -> Estimate:
        error = None if has_shots else self.transpiler.device.error_without_shots
        return self._combiner.combine(count, results, error)

    @property
    def is_differentiable(self) -> bool:
        """Whether a simulator's own gradients of the circuits add up to the query's."""
        is_plain = len(self._copies) == 1 and self.query.trained == self.query.weights
        is_once = not any(one.twirl for one in self._settings)
        return is_plain and is_once and not self._combiner.mitigates

    def gradient(
        self, simulator: Simulator, values: FloatArray, cotangent: FloatArray
    ) -> FloatArray:
        """The pullback at these rows of values."""
        total, shares = np.zeros_like(values), self._combiner.cotangents(cotangent)
        for compiled, share in zip(self.compiled_circuits, shares, strict=True):
            total += simulator.gradient(compiled, values, share)
        return total[:, len(self.query.inputs) :].sum(axis=0)

    @cached_property
    def _calibrations(self) -> list[Work]:
        if not self._combiner.mitigates:
            return []
        qubits = tuple(sorted({qubit for one in self._settings for qubit in one.qubits}))
        transpiler, work = self.transpiler, []
        for state, circuit in enumerate(mitigation.calibration_circuits(qubits)):
            for compiled, setting in self._twirled(
                transpiler.translate(circuit), (), each_bit(len(qubits))
            ):
                work.append(Work(compiled, 1, _no_values, setting._replace(prepared=state)))
        return work

    def _twirled(
        self,
        circuit: QuantumCircuit,
        parameters: tuple[Parameter, ...],
        read: Readable,
        times: int = 1,
    ) -> Iterator[tuple[CompiledCircuit, Setting]]:
        """What runs for one compiled circuit, with its errors suppressed here or by the service."""
        transpiler, found, by_service = self.transpiler, [Twirl(circuit, ())], NO_SUPPRESSION
        if transpiler.device.service_choices is not None:
            by_service = self.suppression
        elif any(self.suppression):
            found = transpiler.suppressed(circuit, self.packing.twirls, len(self._settings))
        checked = [
            (transpiler.checked(own, parameters, flipped(read, flips), by_service), flips)
            for own, flips in found
        ]
        for number, (compiled, flips) in enumerate(checked * times):
            yield compiled, Setting((), tuple(compiled.measured_qubits), twirl=number, flips=flips)


def _no_values(indices: IndexArray) -> FloatArray:
    return np.empty((len(indices), 0))
