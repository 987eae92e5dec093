"""States that a user measured, their TOML file, and what a device predicts for them."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import StrictFloat, StrictInt, StringConstraints
from qiskit import QuantumCircuit, transpile
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import DensityMatrix

from qxor_common.checks import invalid
from qxor_nmr._util import Record, read_toml
from qxor_nmr.backend import NMRBackend
from qxor_nmr.device import NMRDevice
from qxor_nmr.physics.drift import Field
from qxor_nmr.physics.evolution import average_states
from qxor_nmr.physics.spins import spin_system
from qxor_nmr.pulse.schedule import Segments, segments_of

FORMAT_VERSION = 1

# Wide enough for a table rounded to two digits, and for linear inversion.
_SLACK = 0.05
_LOWEST_EIGENVALUE = -0.25
_Matrix = tuple[tuple[StrictFloat, ...], ...]


@dataclass(frozen=True, eq=False)
class MeasuredState:
    """A density matrix, or only its populations, as measured after a circuit.

    Parameters
    ----------
    circuit : QuantumCircuit
        With no free parameters. Qubit k is spin k.
    density_matrix : array, optional
        In Qiskit's order: the first of `qubits` is the least significant bit.
    qubits : list of int, optional
        The qubits that were measured. By default all.
    populations : array, optional
        In place of `density_matrix`: the probability of each basis state, in the same order.

    Examples
    --------
    >>> from qiskit.circuit import QuantumCircuit
    >>> MeasuredState(QuantumCircuit(2), [[0.97, 0.01], [0.01, 0.03]], qubits=[1]).matrix.shape
    (2, 2)
    >>> MeasuredState(QuantumCircuit(2), populations=[0.94, 0.03, 0.02, 0.01]).n_numbers
    3
    """

    circuit: QuantumCircuit
    density_matrix: ArrayLike | None = None
    qubits: Sequence[int] | None = None
    populations: ArrayLike | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.circuit, QuantumCircuit):
            raise invalid("circuit", "a QuantumCircuit", self.circuit)
        if self.circuit.parameters:
            raise invalid(
                "circuit", "free of parameters", [p.name for p in self.circuit.parameters]
            )
        width = self.circuit.num_qubits
        qubits = self.measured_qubits if self.qubits is None or np.ndim(self.qubits) == 1 else []
        if not qubits or len(set(qubits) & set(range(width))) != len(qubits):
            raise invalid(
                "qubits", f"a list of different qubits from 0 to {width - 1}", self.qubits
            )
        if (self.density_matrix is None) == (self.populations is None):
            raise ValueError("a measured state needs either `density_matrix` or `populations`")
        if self.populations is None:
            self._check_matrix(qubits)
            return
        shares, d = np.asarray(self.populations, dtype=float), 2 ** len(qubits)
        if shares.shape != (d,) or not (
            abs(shares.sum() - 1) <= _SLACK and shares.min() >= _LOWEST_EIGENVALUE
        ):
            requirement = f"{d} probabilities that sum to 1, for qubits {qubits}"
            raise invalid("populations", requirement, shares.round(3).tolist())

    def _check_matrix(self, qubits: list[int]) -> None:
        matrix, d = self.matrix, 2 ** len(qubits)
        if matrix.shape != (d, d):
            raise invalid("density_matrix", f"of shape {d, d} for qubits {qubits}", matrix.shape)
        if not np.abs(matrix - matrix.conj().T).max() <= _SLACK:
            raise invalid("density_matrix", "finite and Hermitian", matrix.round(3).tolist())
        if abs((trace := matrix.trace().real) - 1) > _SLACK:
            raise ValueError(f"`density_matrix` must have trace 1, but has {trace:.3g}")
        if (lowest := np.linalg.eigvalsh(matrix)[0]) < _LOWEST_EIGENVALUE:
            raise ValueError(
                f"`density_matrix` is far from a state: it has eigenvalue {lowest:.2g}"
            )

    @property
    def matrix(self) -> np.ndarray:
        """`density_matrix` as a complex array, or a diagonal one of the `populations`."""
        if self.populations is not None:
            return np.diag(np.asarray(self.populations, dtype=complex))
        return np.asarray(self.density_matrix, dtype=complex)

    @property
    def n_numbers(self) -> int:
        """How many independent real numbers were measured. The trace is known."""
        return (2 if self.populations is not None else 4) ** len(self.measured_qubits) - 1

    def as_measured(self, matrix: np.ndarray) -> np.ndarray:
        """What this measurement sees of a matrix of its qubits: all of it, or its diagonal.

        Parameters
        ----------
        matrix : array

        Returns
        -------
        array
        """
        return matrix if self.populations is None else np.diag(matrix.diagonal())

    @property
    def measured_qubits(self) -> list[int]:
        """`qubits`, or else all of the circuit's."""
        return list(range(self.circuit.num_qubits) if self.qubits is None else self.qubits)


class _StateEntry(Record):
    circuit: Annotated[str, StringConstraints(min_length=1)]
    real: _Matrix | None = None
    imag: _Matrix | None = None
    populations: tuple[StrictFloat, ...] | None = None
    qubits: tuple[StrictInt, ...] | None = None

    def matrix(self) -> np.ndarray | None:
        if self.real is None and self.imag is None and self.populations is not None:
            return None
        if self.real is None or self.imag is None:
            missing = "real" if self.real is None else "imag"
            raise ValueError(f"`{missing}` is missing: give `real` and `imag`, or `populations`")
        if len({len(row) for row in (self.real, self.imag, *self.real, *self.imag)}) > 1:
            raise ValueError("`real` and `imag` must be square, and of one size")
        return np.array(self.real) + 1j * np.array(self.imag)


class _StatesFile(Record):
    states: tuple[_StateEntry, ...]


def read_states(
    path: str | os.PathLike[str], read_circuit: Callable[[Path], QuantumCircuit]
) -> list[MeasuredState]:
    """The states in a file. `read_circuit` opens the circuits that it names, relative to itself."""
    file, states = Path(path), []
    for index, entry in enumerate(
        read_toml(_StatesFile, file, "states file", FORMAT_VERSION).states
    ):
        try:
            matrix, circuit = entry.matrix(), read_circuit(file.parent / entry.circuit)
            states.append(MeasuredState(circuit, matrix, entry.qubits, entry.populations))
        except (ValueError, OSError) as error:
            raise ValueError(f"states file {path}: in states[{index}], {error}") from None
    return states


class Predictor:
    """Compiles the states' circuits once, to play them on any device with the same beliefs.

    With no `optimization_level`, the instrument played each gate as written. On a shared channel
    it did so with selective pulses that are unknown, so there each spin gets a channel of its own.
    """

    def __init__(
        self, states: Sequence[MeasuredState], device: NMRDevice, optimization_level: int | None
    ) -> None:
        as_written = optimization_level is None and all(s.circuit.layout is None for s in states)
        self._separates = as_written and device.shares_channels
        self._states, self._believed = states, device.nominal()
        backend = NMRBackend(self._as_played(device))
        self._played: list[Segments] = []
        self._spins: list[list[int]] = []
        self._stacks: dict[tuple[int, ...], Segments] = {}
        for index, state in enumerate(states):
            circuit, spins = state.circuit.remove_final_measurements(False), state.measured_qubits
            try:
                device.check_width(circuit.num_qubits)
                if circuit.layout is None:
                    circuit = transpile(
                        circuit,
                        backend,
                        optimization_level=optimization_level or 0,
                        initial_layout=list(range(circuit.num_qubits)),
                        seed_transpiler=0,
                    )
                    spins = [circuit.layout.final_index_layout()[qubit] for qubit in spins]
                sequence = backend.pulse_sequence(circuit)
            except (ValueError, QiskitError) as error:
                raise ValueError(f"in states[{index}], {error}") from None
            self._played.append(segments_of(sequence, device))
            self._spins.append(spins)

    def __call__(
        self, device: NMRDevice, which: Sequence[int] | None = None, roughly: bool = False
    ) -> list[np.ndarray]:
        """The matrices that these measurements should have given, without drift."""
        which = range(len(self._played)) if which is None else which
        system = spin_system(self._as_played(device))
        found: dict[int, np.ndarray] = {}
        # Sequences of similar length share a batch, since each batch costs what its longest does.
        batches = defaultdict(list)
        for index in which:
            batches[len(self._played[index].width_s).bit_length() // 2].append(index)
        for batch in map(tuple, batches.values()):
            if batch not in self._stacks:
                self._stacks[batch] = _stack([self._played[index] for index in batch])
            still = np.zeros_like(self._stacks[batch].width_s)
            states = average_states(
                system, self._stacks[batch], Field(still, still), roughly=roughly
            )
            found.update(zip(batch, states, strict=True))
        return [self._states[k].as_measured(_reduce(found[k], self._spins[k])) for k in which]

    def ideal(self) -> list[np.ndarray]:
        """What the circuits should give. Raw pulses mean what they do on the believed device."""
        matrices = []
        for index, state in enumerate(self._states):
            circuit = state.circuit.remove_final_measurements(False)
            if circuit.count_ops().keys() & {"play", "detect"}:
                matrices += self(self._believed, [index])
            else:
                whole = DensityMatrix(circuit).data
                matrices.append(state.as_measured(_reduce(whole, state.measured_qubits)))
        return matrices

    def _as_played(self, device: NMRDevice) -> NMRDevice:
        if not self._separates:
            return device
        return device.replace_spins(channel=[str(spin) for spin in range(device.n_spins)])


def _stack(played: list[Segments]) -> Segments:
    """One row for each sequence, with empty segments after the shorter ones."""
    longest = max(len(segments.width_s) for segments in played)

    def padded(segments: Segments, name: str) -> np.ndarray:
        array = getattr(segments, name)
        missing = 0 if name == "frames_rad" else longest - array.shape[-2]
        return np.pad(array, [(0, 0)] * (array.ndim - 2) + [(0, missing), (0, 0)])

    names = [field.name for field in fields(Segments)]
    return Segments(*(np.concatenate([padded(one, name) for one in played], -1) for name in names))


def _reduce(state: np.ndarray, spins: list[int]) -> np.ndarray:
    """The state of `spins`, in their order."""
    n = len(state).bit_length() - 1
    rows = list(range(n))[::-1]
    columns = [spin + n * (spin in spins) for spin in rows]
    kept = [*spins[::-1], *(spin + n for spin in spins[::-1])]
    return np.einsum(state.reshape([2] * 2 * n), rows + columns, kept).reshape(2 ** len(spins), -1)
