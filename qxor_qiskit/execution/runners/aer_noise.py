"""What we need from inside an Aer noise model, which has no public way to look up an error."""

from typing import Any

import numpy as np
from qiskit.circuit import Instruction
from qiskit.quantum_info import Kraus


def measurement_channels(noise: Any, qubit: int) -> list[Instruction]:
    """The channels that leave on `qubit` the populations that a noisy measurement reports."""
    channels = []
    local = noise._local_quantum_errors.get("measure", {})
    error = local.get((qubit,), noise._default_quantum_errors.get("measure"))
    if error is not None:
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
