"""A molecule as a reservoir: pulses carry the inputs, relaxation forgets, and the FID is read."""

from functools import cached_property, reduce

import numpy as np
from qiskit.circuit import QuantumCircuit

from qxor_nmr.backend import NMRBackend
from qxor_nmr.device import NMRDevice
from qxor_nmr.dynamics import SampleState, propagate
from qxor_nmr.pulse.sequence import PulseSequence
from qxor_qiskit._typing import FloatArray, RandomState
from qxor_qiskit.circuits.derived_queries import stretches
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.measuring.series import SeriesReader


class MoleculeSeries(SeriesReader[SampleState]):
    """For a step of a wait and pulses, and then equal delays between readouts of X and Y.

    The receiver does not disturb the sample, so nothing is reset and nothing is replayed.
    """

    def __init__(
        self, meter: Meter, settle: int, backend: NMRBackend, random_state: RandomState
    ) -> None:
        super().__init__(step := meter.query, settle)
        self._meter, self._backend, self._rng = meter, backend, np.random.default_rng(random_state)
        self.noise = backend.device.receiver_noise**2
        # X and Y of each spin in turn, at whose carrier the receiver listens.
        self._spins = step.observables.x[::2].argmax(axis=1).tolist()
        first, *listening = step.derived(stretches)
        self._n_points = 1 + len(listening)
        self._dwell_s = listening[0].data[0].operation.duration if listening else 1e-3
        # From one step's first point to the next one's.
        self._cycle = reduce(QuantumCircuit.compose, [*listening, first])

    def at_rest(self) -> SampleState:
        return self._rest

    def skip(self, state: SampleState, rows: FloatArray) -> SampleState:
        for row in rows:
            state = propagate(self._sequence(row), self._device, state)
        return state

    def read(self, state: SampleState, rows: FloatArray) -> tuple[FloatArray, SampleState]:
        signals = np.empty((len(rows), self._n_points, len(self._spins)), complex)
        for row, points in zip(rows, signals, strict=True):
            state = self.skip(state, row[None])
            for column, spin in enumerate(self._spins):
                points[:, column] = state.free_induction_decay(
                    spin,
                    duration_s=(self._n_points + 1) * self._dwell_s + 1e-9,
                    bandwidth_hz=1 / self._dwell_s,
                    seed=self._seed(),
                ).signal[: self._n_points]
        self._meter.spend(self.plan(0, len(rows)))
        return signals.view(float).reshape(len(rows), -1), state

    def plan(self, n_before: int, n_steps: int) -> Plan:
        seconds = self._sequence(np.zeros(len(self.step.inputs))).duration_s
        return Plan(circuits=n_steps, device_seconds=n_steps * seconds)

    @property
    def _device(self) -> NMRDevice:
        return self._backend.device

    @cached_property
    def _rest(self) -> SampleState:
        nothing = PulseSequence([[] for _ in self._device.spins])
        thermal = propagate(nothing, self._device, "thermal", seed=self._seed())
        return self.skip(thermal, np.zeros((self.settle, len(self.step.inputs))))

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _sequence(self, row: FloatArray) -> PulseSequence:
        values = dict(zip(self.step.inputs, row, strict=True))
        return self._backend.pulse_sequence(self._cycle.assign_parameters(values, strict=False))
