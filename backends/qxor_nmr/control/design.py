"""A pulse sequence for any gate, by optimal control."""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Gate, QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator
from qiskit.synthesis import TwoQubitWeylDecomposition

from qxor_common.checks import check_finite, check_positive, check_positive_int, invalid
from qxor_nmr._util import pyplot_axes
from qxor_nmr.control.problem import Cases, ControlProblem, solve_over_ranges
from qxor_nmr.device import NMRDevice
from qxor_nmr.physics.spins import spin_system
from qxor_nmr.pulse.sequence import PulseSequence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_SLICES = 2000
_MAX_ELEMENTS = 200_000  # slices times the size of a matrix, which bounds memory
_MAX_DURATION_S = 20.0
_STARTS = 3  # random guesses for each duration
_LENGTHS = 1.15 ** np.arange(9)  # the durations to try, as multiples of the shortest
# In cycles of the detuning: the duration above which a guess gets echoes, and their spacing.
_LONG, _ECHO_GAP = 0.6, 0.08
_FREE_ENDS = 10  # slices before and after the echoes, for the gate's own turns


@dataclass(frozen=True)
class PulseDesign:
    """What `design_pulse` found.

    Attributes
    ----------
    sequence : PulseSequence
        The pulses, to simulate, to turn into a circuit or to write to a file.
    infidelity, worst_infidelity : float
        The mean and the largest average gate infidelity, without relaxation, on random machines
        within the ranges. None of them was trained on.
    device : NMRDevice
        The believed machine that it is for.
    """

    sequence: PulseSequence
    infidelity: float
    worst_infidelity: float
    device: NMRDevice

    def __repr__(self) -> str:
        duration = f"{self.sequence.duration_s * 1e3:.3g} ms"
        return f"<PulseDesign for {self.device.name}: {duration}, infidelity {self.infidelity:.2g}>"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the amplitude and phase of each channel.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure is made.

        Returns
        -------
        Axes
        """
        from qxor_nmr.plots import plot_pulses

        ax = ax or pyplot_axes((8, 0.8 + 1.1 * self.device.n_spins))
        plot_pulses(self.sequence, self.device, ax)
        return ax


def design_pulse(
    gate: Gate | QuantumCircuit | Operator | ArrayLike,
    device: str | os.PathLike[str] | NMRDevice = "gemini-lab",
    spins: Sequence[int] | None = None,
    *,
    detuning_hz: float = 50.0,
    amplitude_error: float = 0.05,
    target_infidelity: float = 3e-5,
    duration_s: float | None = None,
    n_slices: int | None = None,
    max_amplitude: float = 1.0,
    virtual_z: bool = False,
    seed: int = 0,
) -> PulseDesign:
    """Design shaped pulses that play a gate, on every machine near the believed one.

    The amplitude and phase of equal slices are optimised with exact derivatives (GRAPE). The other
    spins are left as they were, although J and shared channels act on them meanwhile.

    Parameters
    ----------
    gate : Gate, QuantumCircuit, Operator or array
        The unitary, in Qiskit's order. Its global phase does not matter.
    device : str, path or NMRDevice, default="gemini-lab"
        Only what its controller believes is used.
    spins : list of int, optional
        The spin for each qubit of `gate`. By default 0, 1 and so on.
    detuning_hz, amplitude_error : float, default=50 and 0.05
        How far either way the frequency and the pulse strength may be off, on each channel
        independently. Two zeros design for the believed machine alone.
    target_infidelity : float, default=3e-5
        The mean infidelity at which to stop. A warning says if it is not reached.
    duration_s : float, optional
        By default, lengths are tried from near the shortest possible upwards.
    n_slices : int, optional
        By default about 2.5 for each t_pi.
    max_amplitude : float, default=1
        The highest amplitude allowed, as a fraction of full power.
    virtual_z : bool, default=False
        Allow final z rotations in `sequence.frames_rad`, which makes the design easier. A backend
        applies them, but an instrument that plays a pulse file does not.
    seed : int, default=0
        Fixes the starting guesses.

    Returns
    -------
    PulseDesign
        On a shared channel, the pulses are right when played at the start of a sequence. They are
        right at any time if the gate commutes with Z on all but the first of `spins`.

    Examples
    --------
    >>> from qiskit.circuit.library import CXGate
    >>> design = design_pulse(CXGate(), "gemini-lab")
    >>> design.infidelity < 1e-4, design.sequence.duration_s < 1.5e-3
    (True, True)
    """
    device = NMRDevice.load(device).nominal()
    operator, spins = _checked_gate(gate, spins, device)
    for name, value, most in (
        ("detuning_hz", detuning_hz, 1e4),
        ("amplitude_error", amplitude_error, 0.5),
    ):
        if not 0 <= check_finite(name, value) <= most:
            raise invalid(name, f"from 0 to {most:g}", value)
    if check_positive("max_amplitude", max_amplitude) > 1:
        raise invalid("max_amplitude", "at most 1", max_amplitude)
    check_positive("target_infidelity", target_infidelity)
    most_slices = min(_MAX_SLICES, _MAX_ELEMENTS // 4**device.n_spins * 2)
    if n_slices is not None:
        check_positive_int("n_slices", n_slices, at_most=most_slices)
    if duration_s is not None and check_positive("duration_s", duration_s) > _MAX_DURATION_S:
        raise invalid("duration_s", f"at most {_MAX_DURATION_S:g} seconds", duration_s)

    goal = Operator(np.eye(2**device.n_spins)).compose(operator, qargs=spins).data
    leads = [next(k for k in (*spins, *own) if k in own) for own in device.channels]
    t_pi = np.array([device.spins[lead].t_pi_s for lead in leads])
    shortest, width = _time_scales(
        operator, spins, device, t_pi.max() / max_amplitude, detuning_hz, amplitude_error
    )
    needs_echoes = (duration_s or shortest) * detuning_hz > _LONG and not device.shares_channels
    if needs_echoes:
        shortest *= 1.2  # J acts at half strength during their pulses
    rng, best = np.random.default_rng(seed), None
    for duration in np.repeat([duration_s] * 2 if duration_s else shortest * _LENGTHS, _STARTS):
        count = n_slices or min(max(math.ceil(duration / width), 12), most_slices)
        # A slice that turns a spin by much over a quarter turn only adds false minima.
        limits = np.minimum(max_amplitude, t_pi * count / duration / 2)
        slices = count, duration / count
        problem = ControlProblem(spin_system(device), goal, leads, limits, slices, virtual_z)
        ranges = Cases.within(len(leads), detuning_hz, amplitude_error)
        start = 0.5 * rng.standard_normal(problem.size)
        if needs_echoes:
            drive = start[: 2 * len(leads) * count].view(complex).reshape(-1, count)
            half_turn = t_pi / limits * count / duration
            _add_echoes(drive, half_turn, np.isin(leads, spins), duration * detuning_hz)
        trial = solve_over_ranges(problem, ranges, start, target_infidelity, rng)
        mean, worst = float(trial.infidelities.mean()), float(trial.infidelities.max())
        if best is None or mean < best.infidelity:
            best = PulseDesign(problem.sequence(trial.controls), max(mean, 0), worst, device)
        if mean <= target_infidelity:
            return best
    assert best is not None
    warnings.warn(
        f"the best pulses found have an infidelity of {best.infidelity:.2g}, above the target of "
        f"{target_infidelity:g}: try a `duration_s` over {duration:.3g}, or narrower ranges",
        RuntimeWarning,
        stacklevel=2,
    )
    return best


def _add_echoes(
    drive: np.ndarray, half_turn: np.ndarray, is_in_gate: np.ndarray, cycles: float
) -> None:
    """Turn the middle of a random (channels, slices) guess into trains of X and Y half turns.

    A weak J takes many `cycles` of the detuning, and a search from a random guess does not find
    the echoes. Spins flipped together keep their J, and the others are flipped in between.
    `half_turn` is the number of slices in a pi pulse on each channel, at the highest amplitude.
    """
    middle = drive[:, _FREE_ENDS:-_FREE_ENDS]
    n_echoes, width = 4 * math.ceil(cycles / _ECHO_GAP / 4), math.ceil(1.4 * half_turn.max())
    if (gap := middle.shape[1] / n_echoes) < 2 * width:
        return
    middle *= 0.02
    for channel, slices, inside in zip(middle, half_turn, is_in_gate, strict=True):
        for echo in range(n_echoes):
            first = int(echo * gap + inside * (gap - width) / 2)
            channel[first : first + width] = np.arcsin(slices / width) * 1j ** (echo % 2)


def _checked_gate(
    gate: object, spins: Sequence[int] | None, device: NMRDevice
) -> tuple[Operator, list[int]]:
    if isinstance(gate, Gate | QuantumCircuit):
        device.check_width(gate.num_qubits, "the gate has {} qubits")
    try:
        operator = Operator(gate)
    except (QiskitError, TypeError, ValueError) as error:
        raise ValueError(f"`gate` must be a unitary with no free parameters: {error}") from None
    if not operator.num_qubits or not operator.is_unitary(atol=1e-6):
        raise invalid("gate", "a unitary on one or more qubits", gate)
    device.check_width(width := operator.num_qubits, "the gate has {} qubits")
    chosen = list(range(width)) if spins is None else np.ravel(spins).tolist()
    if len(chosen) != width or len(set(chosen) & set(range(device.n_spins))) != width:
        raise invalid("spins", f"{width} different spins from 0 to {device.n_spins - 1}", spins)
    left, _, right = np.linalg.svd(operator.data)
    return Operator(left @ right), [int(spin) for spin in chosen]


def _time_scales(
    gate: Operator,
    spins: list[int],
    device: NMRDevice,
    t_pi_s: float,
    detuning_hz: float,
    amplitude_error: float,
) -> tuple[float, float]:
    """An estimate of the shortest duration that works, and the longest useful slice."""
    couplings = [abs(coupling.j_hz) for coupling in device.couplings]
    # Pulses far faster than J and the detuning would gain nothing, and need many more slices.
    turn = max(t_pi_s, min(0.03 / max(couplings, default=150), 0.01 / max(detuning_hz, 1)))
    is_robust = bool(detuning_hz or amplitude_error)
    duration, width = (7 if is_robust else 3) * turn, turn / 2.5
    if device.n_spins > 2 and couplings:
        duration += 0.3 / max(couplings)
    for channel in device.channels:
        gaps = np.diff(sorted(device.spins[spin].larmor_hz for spin in channel))
        if len(gaps):
            duration = max(duration, (9 if is_robust else 4) / max(gaps.min(), 10))
            width = min(width, 0.2 / max(gaps.sum(), 10))
    if len(spins) == 2 and (j := abs(device.j_hz(*spins))):
        # No pulses can entangle faster than J turns through the gate's canonical angles.
        weyl = TwoQubitWeylDecomposition(gate.data, fidelity=None)
        duration += 2 * (weyl.a + weyl.b + abs(weyl.c)) / (np.pi * j)
    elif len(spins) > 1 and couplings:
        duration += 1 / float(np.median(couplings))
    return duration, width
