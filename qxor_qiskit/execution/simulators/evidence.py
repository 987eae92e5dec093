"""What a record says of a device: each Z and each coupled ZZ, as measured and as simulated."""

import copy
from contextlib import suppress
from functools import cache
from typing import Self

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import PauliList
from qiskit.transpiler import Target

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.exceptions import NotMeasured
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit
from qxor_qiskit.execution.device import Suppression
from qxor_qiskit.execution.noisy import timings
from qxor_qiskit.execution.noisy.simulation import NoisySimulation
from qxor_qiskit.execution.raw.outcomes import Arrays, widened
from qxor_qiskit.execution.raw.records import CallRecord, CircuitRecord
from qxor_qiskit.execution.simulators.device_noise import StatedNoise

# In the order of a `Suppression`.
_OPTIONS = ("twirling.enable_gates", "twirling.enable_measure", "dynamical_decoupling.enable")
# Well below the shot noise of a usual record.
_TOLERANCE = 3e-3


class Unusable(Exception):
    """Its text completes "circuits that ..."."""


class Recorded:
    """One circuit at some rows.

    Attributes:
        qubits: The device's qubits that it measures or entangles.
        broken: The pairs that it couples by a gate whose stated error is 1.
        pairs: For each value, the two qubits whose Z it multiplies. The second may be -1, for none.
        measured: Shaped (rows, values).
        shots: Of each row. They are infinite where none were drawn.
    """

    def __init__(self, record: CircuitRecord, call: CallRecord, noise: StatedNoise) -> None:
        if (outcomes := record.outcomes) is None:
            raise Unusable("have not been collected")
        self._circuit, bits, coupled = _taken_apart(record.circuit, noise.target)
        self.by_service = Suppression(*(call.service_options.get(one) is True for one in _OPTIONS))
        self._values, self._noise = record.values, noise.under(self.by_service)
        self.qubits = sorted(bits.keys() | {qubit for pair in coupled for qubit in pair})
        self.broken = {pair for pair, error in coupled.items() if error == 1}
        singles, width = [(qubit, -1) for qubit in bits], record.circuit.num_clbits
        # A large simulation may have kept only the values that it was asked for.
        for pairs in (singles + [one for one in coupled if bits.keys() >= set(one)], singles):
            z = np.array([[qubit in pair for qubit in bits] for pair in pairs])
            self.pairs, self._read = pairs, PauliList.from_symplectic(z, np.zeros_like(z))
            with suppress(NotMeasured):
                sums = outcomes.sums(widened(self._read, list(bits.values()), width))
                break
        else:
            raise Unusable("kept neither their counts nor each Z")
        self.measured = sums / outcomes.shots[:, None]
        is_exact = isinstance(outcomes, Arrays) and (outcomes.shots == 1).all()
        self.shots = outcomes.shots * (np.inf if is_exact else 1)
        self._simulation = cache(self._lower)

    def take(self, rows: IndexArray) -> Self:
        part = copy.copy(self)
        part._values, part.measured = self._values[rows], self.measured[rows]
        part.shots = self.shots[rows]
        return part

    def simulate(self, scale: float, rates: FloatArray | None) -> FloatArray:
        """The values before any readout error, shaped (trials, rows x values).

        `rates` has the precession of `qubits` in each trial. None is one trial, with that stated.
        """
        simulation, values, found = self._simulation(scale, rates is not None), self._values, None
        if rates is not None:
            values = np.hstack([np.tile(values, (len(rates), 1)), rates.repeat(len(values), 0)])
        while not isinstance(found, np.ndarray):
            route = simulation.route(values, len(values), None)
            if route.seconds == np.inf:
                raise ValueError("`measured` has a circuit that proved too large to simulate")
            found = simulation.run(route, values, None, np.random.default_rng(0), lambda _: None)
        return found.reshape(-1, self.measured.size)

    def seconds(self, n_trials: int, has_rates: bool) -> float:
        """About how long so many trials take in one call, and Python's work on each gate."""
        values = self._values[[0, -1]]
        if has_rates:
            values = np.hstack([values, np.outer([0, 1], np.ones(len(self.qubits)))])
        route = self._simulation(1.0, has_rates).route(values, n_trials * len(self._values), None)
        return route.seconds + timings.CALL * len(self._circuit)

    def _lower(self, scale: float, has_rates: bool) -> NoisySimulation:
        rates = {qubit: Parameter(f"precession of {qubit}") for qubit in self.qubits if has_rates}
        noise = self._noise.replaced(
            scale=self._noise.scale * scale,
            confusions={},
            precession=self._noise.precession | rates,
        )
        parameters = (*self._circuit.parameters, *rates.values())
        compiled = CompiledCircuit(self._circuit, parameters, self._read)
        return NoisySimulation(compiled, noise, _TOLERANCE)


def _taken_apart(
    circuit: QuantumCircuit, target: Target
) -> tuple[QuantumCircuit, dict[int, int], dict[tuple[int, int], float | None]]:
    """The circuit without unused bits, each measured qubit's bit, and each coupler's error."""
    index = {qubit: at for at, qubit in enumerate(circuit.qubits)}
    compact = QuantumCircuit(circuit.num_qubits, circuit.count_ops().get("measure", 0))
    bits: dict[int, int] = {}
    coupled = {}
    for step in circuit.data:
        qubits = tuple(map(index.__getitem__, step.qubits))
        if step.name not in ("barrier", "delay"):
            if not target.instruction_supported(step.name, qubits):
                raise Unusable(f"have a `{step.name}` where the device has none")
            if len(qubits) == 2:
                cost = target[step.name].get(qubits)
                coupled[min(qubits), max(qubits)] = cost and cost.error
        clbits = [compact.clbits[len(bits)]] if step.name == "measure" else []
        compact._append(step.replace(qubits=[compact.qubits[q] for q in qubits], clbits=clbits))
        if clbits:
            bits[qubits[0]] = circuit.find_bit(step.clbits[0]).index
    if not bits:
        raise Unusable("measure nothing")
    return compact, bits, coupled
