"""The spin dynamics as a Qiskit backend."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.parameterexpression import ParameterValueType
from qiskit.quantum_info import DensityMatrix, Pauli, SparsePauliOp
from qiskit_aer import AerJob, AerSimulator

from qxor_common.checks import check_choice, check_positive_int, invalid
from qxor_common.expressions import evaluate
from qxor_nmr import outcomes
from qxor_nmr.device import NMRDevice
from qxor_nmr.outcomes import Binds, Circuits
from qxor_nmr.physics.drift import Field, Magnet
from qxor_nmr.physics.evolution import average_states
from qxor_nmr.physics.sample import Sample
from qxor_nmr.physics.spins import THERMAL_POLARIZATION, spin_system
from qxor_nmr.pulse.schedule import segments_of
from qxor_nmr.pulse.sequence import PulseSequence
from qxor_nmr.pulse.sequencer import CircuitShape, pulse_sequence, read_circuit, schedule_circuit
from qxor_nmr.spectra import FreeInductionDecay, listening_times, received
from qxor_nmr.target import build_target

_BLOCK_OPERATIONS = 200_000  # rows times operations scheduled at once, which bounds memory


class NMRBackend(AerSimulator):
    """A pulse-level simulation of a liquid-state NMR machine.

    Gates become RF pulses and J delays. Detuning, coupling, relaxation and drift act all the time,
    the result is averaged over the sample, and Aer draws the shots. It is an `AerSimulator` because
    Qiskit Experiments replaces any other local backend with a gate-noise model of its target.

    Parameters
    ----------
    device : str, path or NMRDevice, default="gemini-lab"
        A bundled name, a device file, or the device itself.
    robust : bool, default=False
        Whether `transpile` designs pulses that withstand errors of field and amplitude.
    seed : int, optional
        Fixes the course of the random drift and the receiver noise.

    Examples
    --------
    >>> from qiskit import transpile
    >>> from qiskit.circuit import QuantumCircuit
    >>> backend, bell = NMRBackend(), QuantumCircuit(2)
    >>> _ = bell.h(0), bell.cx(0, 1)
    >>> backend.expectation_values(transpile(bell, backend), ["ZZ"]).round(2)
    array([0.97])
    """

    def __init__(
        self,
        device: str | os.PathLike[str] | NMRDevice = "gemini-lab",
        *,
        robust: bool = False,
        seed: int | None = None,
    ) -> None:
        self._device = NMRDevice.load(device)
        self._robust = robust
        self._magnet = Magnet(self._device, seed)
        super().__init__(target=build_target(self._device))
        self.name = f"nmr:{self._device.name}"
        self.description = f"Pulse-level simulation of NMR device {self._device.name}"

    def __repr__(self) -> str:
        return f"NMRBackend({self._device.name!r}{', robust=True' * bool(self._robust)})"

    @property
    def device(self) -> NMRDevice:
        """The simulated machine."""
        return self._device

    @property
    def elapsed_s(self) -> float:
        """The machine's time so far: each acquisition takes its duration plus `recovery_s`."""
        return self._magnet.elapsed_s

    def reset_drift(self) -> None:
        """Go back to time 0."""
        self._magnet.reset()

    def recalibrated(self, **beliefs: Any) -> "NMRBackend":
        """The same machine, drift and all, with the new beliefs of `NMRDevice.recalibrated`.

        Parameters
        ----------
        **beliefs
            The arguments of that method.

        Returns
        -------
        NMRBackend
        """
        backend = NMRBackend(self._device.recalibrated(**beliefs), robust=self._robust)
        backend._magnet = self._magnet
        backend.options.update_options(**self.options)
        return backend

    def get_translation_stage_plugin(self) -> str:
        return "nmr"

    def get_scheduling_stage_plugin(self) -> str:
        return "nmr_robust" if self._robust else "nmr"

    def run(
        self, circuits: Circuits, parameter_binds: Binds = None, **run_options: object
    ) -> AerJob:
        """Sample native circuits, with the arguments of `AerSimulator.run`.

        Parameters
        ----------
        circuits : QuantumCircuit or list of them
            Each ends in measurements.
        parameter_binds : list of dict, optional
            For each circuit, a list of values for each parameter.
        **run_options
            Such as `shots` and `seed_simulator`. A `noise_model` is refused.

        Returns
        -------
        AerJob
        """
        runs = outcomes.circuit_rows(circuits, parameter_binds)
        options = outcomes.checked_options(self, run_options)
        # Circuits of one shape are simulated together, unless drift makes their order matter.
        drifts = bool(self._device.drift_hz_per_s or self._device.random_drift_hz)
        batches: dict[tuple[CircuitShape, int], list[tuple[int, np.ndarray]]] = defaultdict(list)
        for index, (circuit, parameters, values) in enumerate(runs):
            shape, arguments = self._read_measured(circuit)
            batches[shape, index * drifts].append((index, evaluate(arguments, parameters, values)))
        samplers: list[list[QuantumCircuit]] = [[] for _ in runs]
        for (shape, _), batch in batches.items():
            table = np.concatenate([rows for _, rows in batch])
            chances = self._outcomes(shape, table, 0.0, options["seed_simulator"])
            owners = (index for index, rows in batch for _ in rows)
            for index, row in zip(owners, chances, strict=True):
                samplers[index].append(outcomes.sampling_circuit(runs[index][0], shape, row))
        return super().run([sampler for group in samplers for sampler in group], **run_options)

    def pulse_sequence(self, circuit: QuantumCircuit) -> PulseSequence:
        """What would be played for a native circuit.

        Parameters
        ----------
        circuit : QuantumCircuit
            Bound, and made of native gates.

        Returns
        -------
        PulseSequence
        """
        return pulse_sequence(circuit, self._device)

    def density_matrix(self, circuit: QuantumCircuit | PulseSequence) -> np.ndarray:
        """The ensemble's state after a native circuit or a pulse sequence, before readout.

        Parameters
        ----------
        circuit : QuantumCircuit or PulseSequence
            Bound, and made of native gates.

        Returns
        -------
        array, shaped (d, d)
            In Qiskit's order.
        """
        return self.density_matrices(_as_circuit(circuit), [], [[]])[0]

    def expectation_values(
        self,
        circuit: QuantumCircuit | PulseSequence,
        observables: Sequence[str | Pauli | SparsePauliOp],
    ) -> np.ndarray:
        """Ensemble averages of Pauli labels or operators, as NMR reads them: without shots.

        Parameters
        ----------
        circuit : QuantumCircuit or PulseSequence
            Bound, and made of native gates.
        observables : list of str, Pauli or SparsePauliOp
            As wide as the circuit.

        Returns
        -------
        array, shaped (observables,)
        """
        state = DensityMatrix(self.density_matrix(circuit))
        if isinstance(observables, str | Pauli | SparsePauliOp):
            observables = [observables]  # a sum would otherwise be read term by term
        operators = [SparsePauliOp(observable) for observable in observables]
        if any(operator.num_qubits != state.num_qubits for operator in operators):
            raise invalid("observables", f"a list of {state.num_qubits}-qubit Paulis", observables)
        return np.array([state.expectation_value(operator).real for operator in operators])

    def free_induction_decay(
        self,
        circuit: QuantumCircuit | PulseSequence,
        spin: int = 0,
        *,
        duration_s: float | None = None,
        bandwidth_hz: float | None = None,
        initial: Literal["thermal"] | None = None,
    ) -> FreeInductionDecay:
        """What the receiver records after a native circuit or a pulse sequence.

        It sees only X and Y, so end with a 90 degree pulse to read Z.

        Parameters
        ----------
        circuit : QuantumCircuit or PulseSequence
            What to play first.
        spin : int, default=0
            The spin at whose carrier to listen. All spins of its channel are heard.
        duration_s : float, optional
            By default six times T2*, but past 2 s only six beats of the channel's smallest J.
        bandwidth_hz : float, optional
            Points a second. By default enough for all of the channel's lines.
        initial : "thermal", optional
            Start from thermal equilibrium, in place of the pseudo-pure state.

        Returns
        -------
        FreeInductionDecay
        """
        check_choice("initial", initial, (None, "thermal"))
        device, magnet = self._device, self._magnet
        times = listening_times(device, spin, duration_s, bandwidth_hz)
        sequence = self.pulse_sequence(_as_circuit(circuit))
        segments = magnet.resolve(segments_of(sequence, device))
        played = len(segments.width_s)
        field = magnet.acquire(np.vstack([segments.width_s, np.diff(times, prepend=0)[:, None]]))
        polarization = THERMAL_POLARIZATION if initial else None
        system = spin_system(device, polarization)
        sample = Sample(system).after(system, segments, field.part(slice(played)))
        signal = sample.signal(spin, times) / (polarization or 1)
        return received(signal, times, field.part(slice(played, None)), device, spin, magnet)

    def density_matrices(
        self,
        circuit: QuantumCircuit,
        parameters: Sequence[Parameter],
        values: ArrayLike,
        *,
        field_hz: ArrayLike = 0.0,
    ) -> np.ndarray:
        """`density_matrix` for many values of a circuit's parameters.

        Parameters
        ----------
        circuit : QuantumCircuit
            Made of native gates.
        parameters : list of Parameter
            What the columns of `values` stand for.
        values : array, shaped (rows, parameters)
            Each row is one acquisition.
        field_hz : float or array, default=0
            Shifts the field, by this much on spin 0, in all rows or in each.

        Returns
        -------
        array, shaped (rows, d, d)
        """
        shape, arguments = read_circuit(circuit, self._device)
        blocks = self._acquire(shape, evaluate(arguments, parameters, values), field_hz)
        d, rest = 2**circuit.num_qubits, 2 ** (self._device.n_spins - circuit.num_qubits)
        return np.concatenate(
            [np.einsum("rsasb->rab", states.reshape(-1, rest, d, rest, d)) for _, states in blocks]
        )

    def probabilities(
        self,
        circuit: QuantumCircuit,
        parameters: Sequence[Parameter],
        values: ArrayLike,
        *,
        field_hz: ArrayLike = 0.0,
    ) -> np.ndarray:
        """The distribution that `run` samples, for many values of a circuit's parameters.

        Parameters
        ----------
        circuit : QuantumCircuit
            Made of native gates.
        parameters : list of Parameter
            What the columns of `values` stand for.
        values : array, shaped (rows, parameters)
            Each row is one acquisition.
        field_hz : float or array, default=0
            Shifts the field, by this much on spin 0, in all rows or in each.

        Returns
        -------
        array, shaped (rows, 2**clbits)
        """
        shape, arguments = self._read_measured(circuit)
        check_positive_int("num_clbits", circuit.num_clbits, at_most=outcomes.MAX_CLBITS)
        chances = self._outcomes(shape, evaluate(arguments, parameters, values), field_hz)
        return outcomes.register_probabilities(chances, shape, circuit.num_clbits)

    def _read_measured(
        self, circuit: QuantumCircuit
    ) -> tuple[CircuitShape, list[ParameterValueType]]:
        shape, arguments = read_circuit(circuit, self._device)
        if not shape.measured:
            raise ValueError(
                f"circuit {circuit.name!r} measures nothing: add measurements, "
                "or call `density_matrix` for its state"
            )
        return shape, arguments

    def _outcomes(
        self,
        shape: CircuitShape,
        arguments: np.ndarray,
        field_hz: ArrayLike,
        seed: int | None = None,
    ) -> np.ndarray:
        reads_z = all(operation.name != "detect" for operation in shape.operations)
        return np.concatenate(
            [
                outcomes.outcome_probabilities(states, shape, arguments[rows], self._device)
                for rows, states in self._acquire(shape, arguments, field_hz, seed, reads_z)
            ]
        )

    def _acquire(
        self,
        shape: CircuitShape,
        arguments: np.ndarray,
        field_hz: ArrayLike,
        seed: int | None = None,
        populations_only: bool = False,
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows, one acquisition after another, and the final states of all spins."""
        shift = np.asarray(field_hz, dtype=float)
        if shift.shape not in ((), (len(arguments),)) or not np.isfinite(shift).all():
            raise invalid("field_hz", "a finite number, or one for each row", field_hz)
        shift = np.broadcast_to(shift, len(arguments))
        size = sum(1 + len(operation.slices) for operation in shape.operations)
        step = 1 + _BLOCK_OPERATIONS // (size + 4**self._device.n_spins // 8 + 1)
        system = spin_system(self._device)
        for first in range(0, len(arguments), step):
            rows = slice(first, first + step)
            schedule = schedule_circuit(shape, arguments[rows], self._device)
            segments, drift = self._magnet.play(schedule.segments(), seed)
            field = Field(drift.mean_hz + shift[rows], drift.rise_hz)
            yield rows, average_states(system, segments, field, populations_only=populations_only)


def _as_circuit(circuit: QuantumCircuit | PulseSequence) -> QuantumCircuit:
    return circuit.to_circuit() if isinstance(circuit, PulseSequence) else circuit
