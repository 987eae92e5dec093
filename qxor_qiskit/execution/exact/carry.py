"""Carrying a density matrix exactly from each step of a time series to the next."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np
from qiskit.circuit import CircuitInstruction, QuantumCircuit
from qiskit.quantum_info import PauliList
from scipy.sparse import csr_array, vstack

from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.circuits.derived_queries import stretches
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.exact.program import StateProgram

_MAX_TABLE_VALUES = 2**25
_BLOCK_VALUES = 2**21
_RESET = np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]], dtype=complex)
_CHANNELS = ("reset", "kraus")
_NO_WEIGHTS = np.empty(0)

# Takes a density matrix and a row of inputs.
_Map = Callable[[ComplexArray, FloatArray], ComplexArray]


def compile_step(step: Query) -> "DensityCarrier | MemoryCarrier":
    """The quickest carrier that suits the step."""
    width, parts = step.circuit.num_qubits, step.derived(stretches)
    first = list(parts[0].data)
    n_resets = next((at for at, one in enumerate(first) if one.name != "reset"), len(first))
    fresh = {one.qubits[0] for one in first[:n_resets]}
    end = max((at + 1 for at, one in enumerate(first) if one.is_parameterized()), default=n_resets)
    encoding, fixed = first[n_resets:end], [first[end:], *(part.data for part in parts[1:])]
    later = [one for part in fixed for one in part]
    if (
        0 < len(fresh) < width
        and len(parts) * len(step.observables) * 4**width <= _MAX_TABLE_VALUES
        and all(fresh.issuperset(one.qubits) for one in encoding)
        and not any(one.is_parameterized() for one in later)
        and not any(one.name in _CHANNELS for one in encoding + later)
    ):
        return MemoryCarrier(step, [q for q in parts[0].qubits if q in fresh], encoding, fixed)
    return DensityCarrier(step)


class DensityCarrier:
    """For any step: the whole density matrix goes through every gate and channel."""

    def __init__(self, step: Query) -> None:
        self._maps = [_maps(part, step) for part in step.derived(stretches)]
        size = 2**step.circuit.num_qubits
        self._traces = vstack([one.T.reshape(1, size**2) for one in _matrices(step.observables)])
        self._size = size

    def carry(
        self, rows: FloatArray, state: ComplexArray | None, out: FloatArray | None
    ) -> ComplexArray:
        """The state after `rows`, from `state` or else from |0>. The readings go into `out`."""
        density = _zero_state(self._size) if state is None else state
        for index, row in enumerate(rows):
            readings = []
            for maps in self._maps:
                for apply in maps:
                    density = apply(density, row)
                readings.append((self._traces @ density.ravel()).real)
            if out is not None:
                out[index] = np.concatenate(readings)
        return density


class MemoryCarrier:
    """For a step that resets some qubits, encodes its inputs on them, and then is a fixed unitary.

    Only the state of the other qubits is carried, by two matrix products a step. The observables
    are taken back to the start of the step once, so a block of steps is read by large products.
    """

    def __init__(
        self,
        step: Query,
        fresh: Sequence[object],
        encoding: Sequence[CircuitInstruction],
        fixed: Sequence[Sequence[CircuitInstruction]],
    ) -> None:
        qubits = step.derived(stretches)[0].qubits
        self._encoder = _program(encoding, fresh, step, from_states=False)
        self._n_fresh, self._n_kept = 2 ** len(fresh), 2 ** (len(qubits) - len(fresh))
        # Amplitudes are ordered by the kept qubits, and within that by the fresh ones.
        places = [qubits.index(q) for q in (*fresh, *(q for q in qubits if q not in fresh))]
        numbers = np.arange(2 ** len(qubits))
        order = sum((numbers >> bit & 1) << place for bit, place in enumerate(places))
        images = np.eye(len(numbers), dtype=complex)[order]
        observables = _matrices(step.observables)
        tables = np.empty((len(fixed), len(observables), self._n_fresh**2, self._n_kept**2))
        for table, part in zip(tables, fixed, strict=True):
            idle = np.zeros((len(images), len(step.inputs)))
            images = _program(part, qubits, step).states(idle, _NO_WEIGHTS, images)
            bras, kets = images.conj(), np.ascontiguousarray(images.T)
            for entry, observable in zip(table, observables, strict=True):
                entry[:] = self._coordinates(bras @ (observable @ kets))
        self._tables = tables.reshape(-1, *tables.shape[2:])
        # Most encodings span only a subspace of the density matrices, which needs fewer tables.
        self._directions = self._find_directions(len(step.inputs))
        is_fewer = len(self._directions) < self._n_fresh**2
        self._fewer_tables = self._directions @ self._tables if is_fewer else None
        # For each basis state of the fresh qubits, the map from the kept ones to all.
        unitary = images.T[order].reshape(len(numbers), self._n_kept, self._n_fresh)
        self._isometries = np.moveaxis(unitary, 2, 0).reshape(self._n_fresh, -1)

    def carry(
        self, rows: FloatArray, state: ComplexArray | None, out: FloatArray | None
    ) -> ComplexArray:
        """The state after `rows`, from `state` or else from |0>. The readings go into `out`."""
        size = self._n_kept
        block = max(1, min(len(rows), 256, _BLOCK_VALUES // size**2))
        density = _zero_state(size) if state is None else state
        before = np.empty((block, size, size))
        kraus, half = np.empty((2, size * self._n_fresh, size), complex)
        flat, wide, wide_half = kraus.reshape(-1), kraus.reshape(size, -1), half.reshape(size, -1)
        for start in range(0, len(rows), block):
            encoded = self._encoder.states(rows[start : start + block], _NO_WEIGHTS)
            for amplitudes, record in zip(encoded, before, strict=False):
                np.add(density.real, density.imag, out=record)
                np.dot(amplitudes, self._isometries, out=flat)
                np.dot(kraus, density, out=half)
                np.conjugate(flat, out=flat)
                density = np.dot(wide_half, wide.T)
            # Rounding would otherwise add up over a long time series.
            density = (density + density.conj().T) / (2 * density.trace().real)
            if out is not None:
                self._read(encoded, before[: len(encoded)], out[start : start + block])
        return density

    def _read(self, encoded: ComplexArray, before: FloatArray, out: FloatArray) -> None:
        weights, tables = _real_form(encoded), self._tables
        along = weights @ self._directions.T
        if self._fewer_tables is not None and abs(along @ self._directions - weights).max() < 1e-14:
            weights, tables = along, self._fewer_tables
        out[:] = 0
        for index, weight in enumerate(weights.T):
            out += weight[:, None] * (before.reshape(len(out), -1) @ tables[:, index].T)

    def _find_directions(self, n_inputs: int) -> FloatArray:
        """An orthonormal basis of the real forms that the encoding gives to some trial rows."""
        trials = np.random.RandomState(0).normal(0, 10, (4 * self._n_fresh**2, n_inputs))
        try:
            forms = _real_form(self._encoder.states(trials, _NO_WEIGHTS))
        except ValueError:  # An angle such as arccos(x) has no value at some of them.
            return np.eye(self._n_fresh**2)
        _, sizes, directions = np.linalg.svd(forms, full_matrices=False)
        return directions[sizes > 1e-12 * sizes[0]]

    def _coordinates(self, observable: ComplexArray) -> FloatArray:
        """The real table T for which Tr(O kept x fresh) = sum T[f, k] R(fresh)[f] R(kept)[k].

        R, the real plus the imaginary part, holds all of a Hermitian matrix.
        """
        blocks = observable.reshape(self._n_kept, self._n_fresh, self._n_kept, self._n_fresh)
        blocks = blocks.transpose(1, 3, 0, 2)
        return (blocks.real.swapaxes(0, 1) + blocks.imag).reshape(self._n_fresh**2, -1)


def _real_form(states: ComplexArray) -> FloatArray:
    """For each state, the real plus the imaginary part of its density matrix, as a row."""
    products = states[:, :, None] * states[:, None, :].conj()
    return (products.real + products.imag).reshape(len(states), -1)


def _zero_state(size: int) -> ComplexArray:
    density = np.zeros((size, size), complex)
    density[0, 0] = 1
    return density


def _matrices(observables: PauliList) -> list[csr_array]:
    return [csr_array(one.to_matrix(sparse=True)) for one in observables]


def _program(
    gates: Sequence[CircuitInstruction],
    qubits: Sequence[object],
    step: Query,
    from_states: bool = True,
) -> StateProgram:
    circuit = QuantumCircuit.from_instructions(gates, qubits=qubits)
    query = Query(circuit, PauliList("I" * len(qubits)), step.inputs)
    return StateProgram(query, from_states=from_states)


def _maps(part: QuantumCircuit, step: Query) -> list[_Map]:
    maps: list[_Map] = []
    for is_channel, run in groupby(part.data, lambda one: one.name in _CHANNELS):
        if not is_channel:
            maps.append(partial(_turned, _program(list(run), part.qubits, step)))
            continue
        for one in run:
            operators = _RESET if one.name == "reset" else np.array(one.operation.params)
            maps.append(partial(_through, operators, [part.find_bit(q).index for q in one.qubits]))
    return maps


def _turned(program: StateProgram, density: ComplexArray, row: FloatArray) -> ComplexArray:
    """U rho U^dagger. The program takes each row r of a matrix to U r, so M to M U^T."""
    rows = np.tile(row, (len(density), 1))
    half = program.states(rows, _NO_WEIGHTS, density.T)
    return program.states(rows, _NO_WEIGHTS, half.conj().T).conj()


def _through(
    operators: ComplexArray, qubits: list[int], density: ComplexArray, row: FloatArray
) -> ComplexArray:
    """The sum of K rho K^dagger over the Kraus operators on these qubits."""
    width = len(density).bit_length() - 1
    axes = [side * width - 1 - qubit for side in (1, 2) for qubit in reversed(qubits)]
    channel = np.einsum("kab,kcd->acbd", operators, operators.conj()).reshape(2 ** len(axes), -1)
    moved = np.moveaxis(density.reshape([2] * 2 * width), axes, range(len(axes)))
    result = (channel @ moved.reshape(len(channel), -1)).reshape(moved.shape)
    return np.moveaxis(result, range(len(axes)), axes).reshape(density.shape)
