"""What Aer has no public way to do: look up an error in a noise model, and only draw shots."""

import copy
from collections.abc import Sequence, Set
from typing import TYPE_CHECKING

import numpy as np
from qiskit.circuit import Instruction, QuantumCircuit
from qiskit.quantum_info import Kraus

from qxor_qiskit._typing import FloatArray

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel, QuantumError

# An operation's name and qubits. None stands for all qubits.
Place = tuple[str, tuple[int, ...] | None]


def noise_on(noise: "NoiseModel", qubits: Set[int]) -> "NoiseModel":
    """The model without its errors on other qubits.

    Aer converts every error of the model for each job, which on a large device takes seconds.
    """
    part = copy.copy(noise)
    part._local_quantum_errors = {
        name: {where: error for where, error in errors.items() if qubits >= set(where)}
        for name, errors in noise._local_quantum_errors.items()
    }
    return part


def snapshot(noise: "NoiseModel") -> "NoiseModel":
    """A copy that later additions do not reach. A deep copy of a large model takes seconds."""
    kept = copy.copy(noise)
    vars(kept).update({name: copy.copy(part) for name, part in vars(noise).items()})
    kept._local_quantum_errors = {k: dict(v) for k, v in noise._local_quantum_errors.items()}
    return kept


def compiled_in(noise: "NoiseModel") -> list[object]:
    """What compiled circuits take from a model: where its errors are, and those in measuring."""
    errors, rest = contents(noise)
    return [{place: error.id for place, error in errors.items()}, str(rest[0]), _readouts(noise)]


def contents(noise: "NoiseModel") -> tuple[dict[Place, "QuantumError"], list[object]]:
    """All errors of operations, by name and qubits, and all else that the model holds."""
    errors: dict[Place, QuantumError] = {
        (name, None): error for name, error in noise._default_quantum_errors.items()
    } | {
        (name, qubits): error
        for name, local in noise._local_quantum_errors.items()
        for qubits, error in local.items()
    }
    return errors, [noise.basis_gates, _readouts(noise), noise._custom_noise_passes]


def _readouts(noise: "NoiseModel") -> list[object]:
    errors = {None: noise._default_readout_error, **noise._local_readout_errors}
    return [(on, error.probabilities.tolist()) for on, error in errors.items() if error is not None]


def joint_readouts(noise: "NoiseModel") -> list[tuple[int, ...]]:
    """The groups of several qubits that share a readout error."""
    return [qubits for qubits in noise._local_readout_errors if len(qubits) > 1]


def error_after(noise: "NoiseModel", name: str, qubits: tuple[int, ...]) -> "QuantumError | None":
    local = noise._local_quantum_errors.get(name, {})
    return local.get(qubits, noise._default_quantum_errors.get(name))


def with_delay_noise(noise: "NoiseModel", circuit: QuantumCircuit) -> QuantumCircuit:
    """The circuit after the passes by which a device's model makes waiting qubits relax."""
    passes = noise._pass_manager()
    return passes.run(circuit) if passes and "delay" in circuit.count_ops() else circuit


def measurement_channels(noise: "NoiseModel", qubit: int) -> list[Instruction]:
    """The channels that leave on `qubit` the populations that a noisy measurement reports."""
    channels = []
    if (error := error_after(noise, "measure", (qubit,))) is not None:
        channels.append(Kraus(error.to_quantumchannel()))
    readout = noise._local_readout_errors.get((qubit,), noise._default_readout_error)
    if readout is not None:
        states = np.eye(2)
        jumps = [
            np.sqrt(probability) * np.outer(states[read], states[true])
            for (true, read), probability in np.ndenumerate(readout.probabilities)
        ]
        channels.append(Kraus(jumps))
    return [channel.to_instruction() for channel in channels]


def draw_counts(distributions: Sequence[FloatArray], shots: int, seed: int) -> list[dict[str, int]]:
    """Aer's own sampler, without the classical register that `run` fills for every shot."""
    from qiskit_aer.quantum_info.states.aer_state import AerState

    seeds = np.random.default_rng(seed).choice(2**31, len(distributions), replace=False)
    records = []
    for probabilities, own_seed in zip(distributions, seeds, strict=True):
        weights = np.maximum(probabilities, 0, dtype=float)
        state = AerState(method="statevector", seed_simulator=own_seed, parallel_state_update=1)
        state.initialize(np.sqrt(weights / weights.sum()).astype(complex))
        counts = state.sample_counts(shots=shots)
        records.append({hex(outcome): count for outcome, count in counts.items()})
    return records
