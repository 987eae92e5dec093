"""The first-contact check: how an instrument writes its results, learnt from known states."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import get_args

import numpy as np
from numpy import pi
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

from qxor_nmr.device import NMRDevice
from qxor_nmr.dynamics import unitary
from qxor_nmr.instrument import ContactFailed
from qxor_nmr.pulse.sequence import Pulse, PulseSequence
from qxor_nmr.spinq.tasks import PhaseOrigin, from_channels, to_channels

# A wrong reading of any probe scores at most 0.5, and a working instrument well over 0.9.
PASS_FIDELITY = 0.7
# Probes that are read as probabilities score near 0 when misread, so a poor machine can pass.
PASS_PROBABILITY = 0.5


@dataclass(frozen=True)
class Convention:
    """What the protocol leaves open. The defaults are what the vendor's examples suggest.

    `offset_sign` is -1 if a slice's detuning lowers the frequency in our sense, and 0 if
    off-resonance pulses have not been seen to follow the model. `hydrogen_first` says that spin 0
    is the most significant bit.
    """

    hydrogen_first: bool = True
    transposed: bool = False
    offset_sign: int = 1
    phase_origin: PhaseOrigin = "sequence"

    def reorder(self, result: np.ndarray) -> np.ndarray:
        """A matrix or probabilities, from the instrument's layout to Qiskit's; and also back."""
        if self.hydrogen_first:
            mirrored = (
                np.arange(len(result)).reshape([2] * (len(result).bit_length() - 1)).T.ravel()
            )
            result = result[np.ix_(*[mirrored] * result.ndim)]
        return result.T if self.transposed else result


@dataclass(frozen=True)
class Contact:
    """The convention that the probes showed, and each probe's fidelity under it."""

    convention: Convention
    fidelities: dict[str, float]


# Runs a native circuit, and gives its state in Qiskit's order if the convention is right.
Measure = Callable[[QuantumCircuit, Convention], np.ndarray]


def contact_by_matrices(measure: Measure, device: NMRDevice, *, pulses: bool) -> Contact:
    """Settle the convention, or raise ContactFailed if no reading fits the known states."""
    # The unequal turns tell the bits apart, and the x turn leaves an imaginary part.
    turns = QuantumCircuit(2)
    turns.rx(pi / 2, 0)
    turns.ry(pi / 3, 1)
    received = measure(turns, Convention(hydrogen_first=False))
    readings = [Convention(first, turned, 0) for first, turned in product((True, False), repeat=2)]
    scores = {c: _fidelity(Statevector(turns).data, c.reorder(received)) for c in readings}
    convention = max(scores, key=scores.__getitem__)
    fidelities = {"Rx(90) on 1H, Ry(60) on 31P": scores[convention]}
    _require(fidelities, "in any bit order or orientation; check the lock and the calibration")

    bell = QuantumCircuit(2)
    bell.ry(pi / 2, 0)
    bell.rz(pi / 2, 0)
    bell.cx(0, 1)
    state = measure(bell, convention)
    fidelities["Ry(90) and Rz(90) on 1H, CNOT"] = _fidelity(Statevector(bell).data, state)
    suspect = "the size and sign of `j_hz` in the device file" if pulses else "the calibration"
    _require(fidelities, f"although one-qubit gates work; check {suspect}")

    if pulses:
        nominal, sequence = device.nominal(), _off_resonance(device)
        state = measure(sequence.to_circuit(), replace(convention, offset_sign=1))
        sent = to_channels(sequence, nominal)
        meanings = {
            (sign, origin): unitary(from_channels(sent, nominal, sign, origin), nominal)[:, 0]
            for sign, origin in product((1, -1), get_args(PhaseOrigin))
        }
        sign, origin = max(meanings, key=lambda meaning: _fidelity(meanings[meaning], state))
        fidelity = _fidelity(meanings[sign, origin], state)
        fidelities["Off-resonance pulses"] = fidelity
        if fidelity >= PASS_FIDELITY:
            convention = replace(convention, offset_sign=sign, phase_origin=origin)
    return Contact(convention, fidelities)


def contact_by_probabilities(measure: Measure, device: NMRDevice) -> Contact:
    """Settle the bit order of a machine that returns only probabilities, from two basis states."""
    flip = QuantumCircuit(device.n_spins)
    flip.rx(pi, 0)
    received = measure(flip, Convention(hydrogen_first=False))
    readings = [Convention(first, False, 0) for first in (True, False)]
    convention = max(readings, key=lambda reading: reading.reorder(received)[1])
    scores = {"Rx(180) on spin 0": float(convention.reorder(received)[1])}
    _require(scores, "in either bit order; check the lock and the calibration", PASS_PROBABILITY)

    # Only if the three axes have Qiskit's handedness does this flip the control.
    both = QuantumCircuit(device.n_spins)
    both.rx(pi / 2, 0)
    both.rz(pi / 2, 0)
    both.ry(pi / 2, 0)
    both.cx(0, 1)
    scores["Rx(90), Rz(90) and Ry(90) on spin 0, CNOT"] = float(measure(both, convention)[3])
    _require(scores, "although a flip works; check the calibration", PASS_PROBABILITY)
    return Contact(convention, scores)


def _off_resonance(device: NMRDevice) -> PulseSequence:
    """One off-resonance pulse on each spin, after one and after three quarters of its period.

    These times set the two signs and the two origins of phase apart from each other, from no
    offset at all, and from a receiver that follows the shifted frequency.
    """
    hz = min(2500.0, *(1 / (2 * spin.t_pi_s) for spin in device.spins))
    return PulseSequence(
        [
            [Pulse(wait / hz, amplitude=0), Pulse(0.5 / hz, min(1, 2 * hz * spin.t_pi_s), 0, hz)]
            for wait, spin in zip((0.25, 0.75), device.spins, strict=True)
        ]
    )


def _fidelity(vector: np.ndarray, matrix: np.ndarray) -> float:
    return float(np.vdot(vector, matrix @ vector).real)


def _require(fidelities: dict[str, float], advice: str, least: float = PASS_FIDELITY) -> None:
    probe, fidelity = list(fidelities.items())[-1]
    if fidelity < least:
        raise ContactFailed(
            f"the first-contact check failed, so no result can be trusted: '{probe}' has fidelity "
            f"{fidelity:.2f}, under {least}, {advice}"
        )
