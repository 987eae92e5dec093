"""How the machine turns a thermal sample into a pseudo-pure |00>."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from qiskit import QuantumCircuit

from qxor_common.checks import check_positive, check_positive_int, invalid
from qxor_nmr._util import pyplot_axes
from qxor_nmr.device import NMRDevice
from qxor_nmr.physics.drift import Magnet
from qxor_nmr.physics.evolution import states_along
from qxor_nmr.physics.spins import spin_system
from qxor_nmr.pulse.schedule import segments_of
from qxor_nmr.pulse.sequence import Pulse, PulseSequence
from qxor_nmr.pulse.sequencer import pulse_sequence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Spin 0's polarisation. The result is linear in it, and the real 1e-6 would only lose precision.
_POLARIZATION = 1e-3


@dataclass(frozen=True)
class Preparation:
    """`deviations[n]` is the density matrix minus I/4 after n blocks.

    Its unit is such that <Z> of spin 0 is 1 at thermal equilibrium.

    Attributes
    ----------
    deviations : array, shaped (blocks + 1, 4, 4)
    """

    deviations: np.ndarray

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the populations after each block.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure is made.

        Returns
        -------
        Axes
        """
        ax = ax or pyplot_axes()
        populations = np.einsum("naa->an", self.deviations).real
        for index, history in enumerate(populations):
            ax.plot(history, marker="o", label=f"|{index:02b}⟩")
        ax.set(xlabel="Blocks played", ylabel="Population above the mean")
        ax.locator_params(axis="x", integer=True)
        ax.legend(title="q1 q0", loc="center left", bbox_to_anchor=(1, 0.5))
        return ax

    @property
    def state(self) -> np.ndarray:
        """The density matrix that the sample mimics: the last deviation without its background."""
        deviation = self.deviations[-1]
        excess = deviation - np.linalg.eigvalsh(deviation)[0] * np.eye(4)
        return excess / np.trace(excess)

    @property
    def error(self) -> float:
        """The weight of `state` outside `|00>`: a value for the key `preparation_error`."""
        return 1 - float(self.state[0, 0].real)


def preparation_block(device: NMRDevice) -> PulseSequence:
    """Pulses that leave the population of `|00>` alone and cycle the other three.

    Parameters
    ----------
    device : NMRDevice
        Of two spins, with a positive J.

    Returns
    -------
    PulseSequence

    Examples
    --------
    >>> from qxor_nmr import NMRDevice, unitary
    >>> ideal = NMRDevice.load("ideal")
    >>> abs(unitary(preparation_block(ideal), ideal)).argmax(axis=0)
    array([0, 3, 1, 2])
    """
    if not isinstance(device, NMRDevice):
        raise invalid("device", "an NMRDevice", device)
    if device.n_spins != 2 or device.j_hz(0, 1) <= 0:
        raise ValueError(
            "the preparation sequence is for two spins with a positive J, "
            f"which device {device.name!r} is not"
        )
    quarter = np.pi / 2
    circuit = QuantumCircuit(2)
    circuit.ry(quarter, 0)
    circuit.rzz(quarter, 0, 1)
    circuit.rx(quarter, 0)
    circuit.ry(quarter, 1)
    circuit.rzz(quarter, 0, 1)
    circuit.rx(quarter, 1)
    return pulse_sequence(circuit, device)


def prepare_pseudo_pure(
    device: NMRDevice, repeats: int = 6, wait_s: float = 0.3, *, seed: int | None = None
) -> Preparation:
    """Simulate `repeats` of `preparation_block` and a wait, starting from thermal equilibrium.

    Relaxation keeps refilling `|00>` while the cycling evens out the rest.

    Parameters
    ----------
    device : NMRDevice
        Of two spins, with a positive J.
    repeats : int, default=6
        At most 50.
    wait_s : float, default=0.3
    seed : int, optional
        Fixes the course of the random drift.

    Returns
    -------
    Preparation

    Examples
    --------
    >>> from qxor_nmr import NMRDevice
    >>> round(prepare_pseudo_pure(NMRDevice.load("gemini-lab")).error, 2)
    0.43
    """
    check_positive_int("repeats", repeats, at_most=50)
    check_positive("wait_s", wait_s)
    block = preparation_block(device)
    system = spin_system(device, _POLARIZATION)
    whole = PulseSequence([[*channel, Pulse(wait_s, 0)] * repeats for channel in block.channels])
    segments, field = Magnet(device, seed).play(segments_of(whole, device))
    times = (block.duration_s + wait_s) * np.arange(repeats + 1)
    states = states_along(system, segments, field, times)
    return Preparation((states - np.eye(4) / 4) / _POLARIZATION)
