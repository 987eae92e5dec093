"""What a pulse sequence does to a device's spins."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from qiskit.quantum_info import DensityMatrix

from qxor_common.checks import check_choice, check_positive_int, invalid
from qxor_nmr._util import pyplot_axes
from qxor_nmr.device import NMRDevice
from qxor_nmr.physics.drift import Magnet
from qxor_nmr.physics.evolution import states_along
from qxor_nmr.physics.sample import Sample
from qxor_nmr.physics.spins import THERMAL_POLARIZATION, spin_system
from qxor_nmr.physics.unitaries import propagators
from qxor_nmr.pulse.schedule import segments_of
from qxor_nmr.pulse.sequence import PulseSequence
from qxor_nmr.spectra import FreeInductionDecay, listening_times, received

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from mpl_toolkits.mplot3d import Axes3D


@dataclass(frozen=True)
class BlochTrajectory:
    """`vectors[spin, point]` is the ensemble's (<X>, <Y>, <Z>) in the frame of the carrier.

    Attributes
    ----------
    times_s : array
    vectors : array, shaped (spins, points, 3)
    """

    times_s: np.ndarray
    vectors: np.ndarray

    def plot(self, ax: "Axes | None" = None, spin: int = 0) -> "Axes":
        """Draw one spin's path. `ax` must be three-dimensional.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure is made.
        spin : int, default=0

        Returns
        -------
        Axes
        """
        from matplotlib.ticker import EngFormatter

        if spin not in range(len(self.vectors)):
            raise invalid("spin", f"from 0 to {len(self.vectors) - 1}", spin)
        sphere = cast("Axes3D", ax or pyplot_axes((5, 4), "3d"))
        angles = np.linspace(0, 2 * np.pi, 100)
        circle = np.array([np.cos(angles), np.sin(angles), 0 * angles])
        for axis, name in enumerate(("x", "y", "|0⟩")):
            tip = np.eye(3)[axis]
            sphere.plot(*np.roll(circle, axis, axis=0), color="0.8", linewidth=0.7)
            sphere.plot(*np.outer(tip, [-1, 1]), color="0.8", linewidth=0.7)
            sphere.text(*1.2 * tip, name, ha="center", va="center")
        sphere.text(0, 0, -1.2, "|1⟩", ha="center", va="center")
        path = self.vectors[spin].T
        dots = sphere.scatter(*path, c=self.times_s, s=6, depthshade=False)
        sphere.plot(*np.outer(path[:, -1], [0, 1]), color="black", marker="o", markevery=[1], ms=4)
        sphere.set(xlim=(-1, 1), ylim=(-1, 1), zlim=(-1, 1), title=f"Spin {spin}")
        sphere.set_box_aspect((1, 1, 1), zoom=1.3)
        sphere.view_init(elev=20, azim=30)
        sphere.set_axis_off()
        sphere.figure.colorbar(dots, ax=sphere, shrink=0.7, format=EngFormatter("s"), label="Time")
        return sphere


class _Memory(NamedTuple):
    device: NMRDevice
    sample: Sample
    magnet: Magnet
    polarization: float | None
    matrix: np.ndarray


class SampleState(np.ndarray):
    """The density matrix that `propagate` returns: an array that also remembers the sample.

    It keeps each molecule's state, the time and the drift, so a sequence that starts from it
    goes on as if both had been played in one. An array that is computed from it, or that was
    changed in place, is a plain density matrix.

    Examples
    --------
    >>> from qxor_nmr import NMRDevice, Pulse, PulseSequence, propagate
    >>> pulse = PulseSequence([[Pulse(40e-6, phase_rad=1.571)], []])
    >>> state = propagate(pulse, NMRDevice.load("gemini-lab"), "thermal")
    >>> [round(line.frequency_hz) for line in state.free_induction_decay(0).spectrum().lines()]
    [-349, 349]
    """

    _memory: _Memory | None

    def __array_finalize__(self, source: object) -> None:
        self._memory = getattr(source, "_memory", None)

    def __array_wrap__(  # type: ignore[override]
        self, array: np.ndarray, context: object = None, return_scalar: bool = False
    ) -> np.ndarray:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> tuple[Callable[[_Memory], "SampleState"], tuple[_Memory]] | str:  # type: ignore[override]
        memory = _memory_of(self)
        return (_remembering, (memory,)) if memory else np.asarray(self).__reduce__()

    def free_induction_decay(
        self,
        spin: int = 0,
        *,
        duration_s: float | None = None,
        bandwidth_hz: float | None = None,
        seed: int | None = None,
    ) -> FreeInductionDecay:
        """What the receiver would record from here on. The state stays as it is.

        Parameters
        ----------
        spin, duration_s, bandwidth_hz
            As in `NMRBackend.free_induction_decay`.
        seed : int, optional
            Fixes the random drift and the receiver noise. By default, the state's own seed.

        Returns
        -------
        FreeInductionDecay
        """
        if (memory := _memory_of(self)) is None:
            raise ValueError("this array has changed since `propagate` returned it")
        device, magnet = memory.device, memory.magnet.continued(memory.device, seed)
        times = listening_times(device, spin, duration_s, bandwidth_hz)
        drift = magnet.acquire(np.diff(times, prepend=0)[:, None])
        signal = memory.sample.signal(spin, times) / (memory.polarization or 1)
        return received(signal, times, drift, device, spin, magnet)


def propagate(
    sequence: PulseSequence,
    device: NMRDevice,
    initial: ArrayLike | Literal["thermal"] | None = None,
    *,
    seed: int | None = None,
) -> SampleState:
    """The ensemble's density matrix after a pulse sequence, by the Lindblad equation.

    Parameters
    ----------
    sequence : PulseSequence
        What to play.
    device : NMRDevice
        The machine, with its errors and noise.
    initial : SampleState, array or "thermal", optional
        By default the device's pseudo-pure state, at time 0. An earlier result goes on from where
        it ended, unless the device's spreads of field or RF have changed. With "thermal", T1
        leads back to equilibrium, and the result's departure from the identity is magnified so
        that <Z> of spin 0 is 1 there. It may then have negative eigenvalues.
    seed : int, optional
        Fixes the course of the random drift.

    Returns
    -------
    SampleState
        The (d, d) matrix, with spin 0 as the least significant bit.

    Examples
    --------
    An echo in two steps brings back what the spread of field had dephased:

    >>> from qxor_nmr import NMRDevice, Pulse, PulseSequence, propagate
    >>> lab, wait = NMRDevice.load("gemini-lab"), Pulse(0.02, amplitude=0)
    >>> half = propagate(PulseSequence([[Pulse(40e-6), wait], []]), lab)
    >>> echo = propagate(PulseSequence([[Pulse(80e-6), wait], []]), lab, half)
    >>> print(f"{2 * abs(half[0, 1]):.2f} {2 * abs(echo[0, 1]):.2f}")
    0.51 0.85
    """
    segments, memory = segments_of(sequence, device), _memory_of(initial)
    if memory and not _same_spreads(memory.device, device):
        memory = None
    if isinstance(initial, str):
        check_choice("initial", initial, ("thermal",))
        system = spin_system(device, polarization := THERMAL_POLARIZATION)
        memory = _Memory(device, Sample(system), Magnet(device), polarization, np.eye(0))
    elif memory is None:
        sample = Sample(spin_system(device), _state(initial, device))
        memory = _Memory(device, sample, Magnet(device), None, np.eye(0))
    magnet, system = memory.magnet.continued(device, seed), spin_system(device, memory.polarization)
    sample = memory.sample.after(system, *magnet.play(segments))
    matrix = sample.mean()
    if memory.polarization:
        identity = np.eye(len(matrix)) / len(matrix)
        matrix = identity + (matrix - identity * matrix.trace()) / memory.polarization
    return _remembering(_Memory(device, sample, magnet, memory.polarization, matrix))


def unitary(sequence: PulseSequence, device: NMRDevice) -> np.ndarray:
    """The coherent part of `sequence`: with J and miscalibration, without relaxation or drift.

    Parameters
    ----------
    sequence : PulseSequence
    device : NMRDevice

    Returns
    -------
    array, shaped (d, d)

    Examples
    --------
    >>> from qxor_nmr import NMRDevice, Pulse, PulseSequence
    >>> flip = unitary(PulseSequence([[Pulse(80e-6)]]), NMRDevice.load("gemini-lab"))
    >>> print(f"{abs(flip[1, 0]) ** 2:.3f}")  # short of 1, since J acts meanwhile
    0.997
    """
    segments = segments_of(sequence, device)
    return propagators(spin_system(device), segments)[0]


def bloch_trajectory(
    sequence: PulseSequence, device: NMRDevice, n_points: int = 400, *, seed: int | None = None
) -> BlochTrajectory:
    """Each spin's Bloch vector at about `n_points` times, shared equally by pulses and delays.

    Parameters
    ----------
    sequence : PulseSequence
    device : NMRDevice
    n_points : int, default=400
    seed : int, optional
        Fixes the course of the random drift.

    Returns
    -------
    BlochTrajectory

    Examples
    --------
    >>> from qxor_nmr import NMRDevice, Pulse, PulseSequence
    >>> path = bloch_trajectory(PulseSequence([[Pulse(80e-6)]]), NMRDevice.load("gemini-lab"))
    >>> path.vectors[0, [0, -1], 2].round(2)
    array([ 0.97, -0.97])
    """
    check_positive_int("n_points", n_points, at_most=100_000)
    whole, field = Magnet(device, seed).play(segments_of(sequence, device))
    device.check_small("a Bloch trajectory")
    edges = np.concatenate([[0], np.cumsum(whole.width_s)])
    per_segment = -(-n_points // max(len(whole.width_s), 1))
    places = np.arange(len(whole.width_s) * per_segment + 1) / per_segment
    times = np.interp(places, np.arange(len(edges)), edges)
    system = spin_system(device)
    states = states_along(system, whole, field, times)
    vectors = []
    for spin in range(device.n_spins):
        up = np.flatnonzero(system.z[:, spin] > 0)
        transverse = 2 * states[:, up | 1 << spin, up].sum(axis=1)
        z = np.einsum("raa,a->r", states, system.z[:, spin]).real
        vectors.append(np.column_stack([transverse.real, transverse.imag, z]))
    return BlochTrajectory(times, np.array(vectors))


def _remembering(memory: _Memory) -> SampleState:
    state = memory.matrix.copy().view(SampleState)
    state._memory = memory
    return state


def _memory_of(state: object) -> _Memory | None:
    if isinstance(state, SampleState) and state._memory:
        return state._memory if np.array_equal(state, state._memory.matrix) else None
    return None


def _same_spreads(*devices: NMRDevice) -> bool:
    one, other = ([s.detuning_spread_hz, s.amplitude_spread] for s in map(spin_system, devices))
    return np.array_equal(one, other)


def _state(initial: ArrayLike | None, device: NMRDevice) -> np.ndarray | None:
    if initial is None:
        return None
    state = DensityMatrix(np.asarray(initial))
    if state.dim != 2**device.n_spins or not state.is_valid():
        raise invalid("initial", f"a state of {device.n_spins} spins", initial)
    return state.data
