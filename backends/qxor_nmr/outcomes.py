"""From final states to measurement outcomes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.providers import BackendV2
from qiskit_aer.library import SetStatevector

from qxor_common.checks import check_positive_int, invalid
from qxor_nmr.device import NMRDevice
from qxor_nmr.pulse.sequencer import CircuitShape

MAX_CLBITS = 20

Circuits: TypeAlias = QuantumCircuit | Sequence[QuantumCircuit]
Binds = Sequence[Mapping[Parameter, ArrayLike]] | None


def circuit_rows(
    circuits: Circuits, binds: Binds
) -> list[tuple[QuantumCircuit, list[Parameter], np.ndarray]]:
    """Aer's two arguments as each circuit, its parameters, and a row of their values per run."""
    circuits = [circuits] if isinstance(circuits, QuantumCircuit) else list(circuits)
    if not circuits:
        raise invalid("circuits", "one or more circuits", circuits)
    binds = binds or [{}] * len(circuits)
    if len(binds) != len(circuits) or any(len({*map(np.size, b.values())}) > 1 for b in binds):
        raise invalid("parameter_binds", "lists of one length for each circuit", binds)
    return [
        (circuit, list(bind), np.column_stack(list(bind.values())) if bind else np.empty((1, 0)))
        for circuit, bind in zip(circuits, binds, strict=True)
    ]


def checked_options(backend: BackendV2, run_options: Mapping[str, object]) -> dict[str, Any]:
    """The options of one run, none of which would be ignored."""
    name = type(backend).__name__
    if unknown := run_options.keys() - {*backend.options, "meas_level", "meas_return"}:
        raise ValueError(f"`{min(unknown)}` is not a run option of {name}")
    options = {**backend.options, **run_options}
    check_positive_int("shots", options["shots"])
    if options["noise_model"] is not None:
        raise ValueError(f"{name} takes its noise from the device, not from `noise_model`")
    if options.get("meas_level", 2) != 2:
        raise invalid("meas_level", "2 (counts)", options["meas_level"])
    return options


def outcome_probabilities(
    states: np.ndarray, shape: CircuitShape, arguments: np.ndarray, device: NMRDevice
) -> np.ndarray:
    """The chance of reading each basis state of all spins, (rows, d), with readout error."""
    basis = np.arange(states.shape[-1])
    for name, (spin, *_), columns, _ in (op for op in shape.operations if op.spins):
        if name == "detect":
            # Rotate the detected axis onto z: the new basis is (|0> +- e^(i phase) |1>) / sqrt(2).
            low, high = basis & ~(1 << spin), basis | 1 << spin
            weight = np.exp(-1j * arguments[:, [columns[0]]]) * np.where(basis == low, 1, -1)
            states = states[:, low] + weight[:, :, None] * states[:, high]
            states = (states[:, :, low] + weight[:, None].conj() * states[:, :, high]) / 2
    probabilities = np.maximum(np.einsum("raa->ra", states).real, 0)
    for index, spin_keys in enumerate(device.spins):
        flipped = probabilities[:, basis ^ (1 << index)]
        probabilities += spin_keys.readout_error * (flipped - probabilities)
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def register_probabilities(
    probabilities: np.ndarray, shape: CircuitShape, n_clbits: int
) -> np.ndarray:
    """`outcome_probabilities` as the classical bits record them, (rows, 2**n_clbits)."""
    recorded = np.zeros((len(probabilities), 2**n_clbits))
    for outcome, column in enumerate(probabilities.T):
        recorded[:, sum((outcome >> spin & 1) << bit for spin, bit in shape.measured)] += column
    return recorded


def sampling_circuit(
    circuit: QuantumCircuit, shape: CircuitShape, probabilities: np.ndarray
) -> QuantumCircuit:
    """A circuit from which Aer draws these outcomes, with the name and registers of `circuit`."""
    n_spins = len(probabilities).bit_length() - 1
    sampler = QuantumCircuit(n_spins, name=circuit.name, metadata=circuit.metadata)
    sampler.add_bits(circuit.clbits)
    sampler.add_register(*circuit.cregs)
    sampler.append(SetStatevector(np.sqrt(probabilities)), sampler.qubits, copy=False)
    for spin, clbit in shape.measured:
        sampler.measure(spin, clbit)
    return sampler
