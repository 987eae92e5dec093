"""A pulse sequence for any gate, by optimal control."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Gate, QuantumCircuit
from qiskit.circuit.library import RZZGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator
from qiskit.synthesis import TwoQubitWeylDecomposition

from qxor_common.checks import check_finite, check_positive, check_positive_int, invalid
from qxor_common.progress import Progress, as_progress
from qxor_nmr._util import pyplot_axes
from qxor_nmr.control.echoes import Refocusing, add_echoes, refocusing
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
_LONG = 0.6  # in cycles of the detuning: the duration above which a guess gets echoes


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
    progress: Progress | bool = True,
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
    progress : bool or callable, default=True
        True shows on standard error how far a design is, once it has taken three seconds. A
        function is called with the stage, the percentage done and 100.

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
    device.check_small("designing a selective or robust pulse")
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
    system, ranges = spin_system(device), Cases.within(len(leads), detuning_hz, amplitude_error)

    def guesses() -> Iterator[tuple[ControlProblem, np.ndarray]]:
        is_open = not (duration_s or n_slices or detuning_hz or amplitude_error)
        if is_open and virtual_z and (plan := _refocusing(operator, spins, device)):
            count = min(math.ceil(plan.window_s / width), most_slices // len(plan.flips))
            slices = len(plan.flips) * count, plan.window_s / count
            limits = np.minimum(max_amplitude, t_pi / slices[1] / 2)
            problem = ControlProblem(
                system, goal, leads, limits, slices, True, plan.pauses_s(count)
            )
            yield problem, problem.controls_for(plan.drive(device, leads, count))
        for duration in np.repeat([duration_s] * 2 if duration_s else shortest * _LENGTHS, _STARTS):
            count = n_slices or min(max(math.ceil(duration / width), 12), most_slices)
            # A slice that turns a spin by much over a quarter turn only adds false minima.
            limits = np.minimum(max_amplitude, t_pi * count / duration / 2)
            slices = count, duration / count
            problem = ControlProblem(system, goal, leads, limits, slices, virtual_z)
            start = 0.5 * rng.standard_normal(problem.size)
            if needs_echoes:
                drive = start[: 2 * len(leads) * count].view(complex).reshape(-1, count)
                half_turn = t_pi / limits * count / duration
                add_echoes(drive, half_turn, np.isin(leads, spins), duration * detuning_hz)
            yield problem, start

    report = _Report(
        as_progress(progress), f"Designing pulses for spins {spins}", target_infidelity
    )
    for problem, start in guesses():
        trial = solve_over_ranges(problem, ranges, start, target_infidelity, rng, report)
        mean, worst = float(trial.infidelities.mean()), float(trial.infidelities.max())
        if best is None or mean < best.infidelity:
            best = PulseDesign(problem.sequence(trial.controls), max(mean, 0), worst, device)
        if mean <= target_infidelity:
            break
    report.finish()
    assert best is not None
    if best.infidelity > target_infidelity:
        longest = duration_s or shortest * _LENGTHS[-1]
        warnings.warn(
            f"the best pulses found have an infidelity of {best.infidelity:.2g}, above the target "
            f"of {target_infidelity:g}: try a `duration_s` over {longest:.3g}, or narrower ranges",
            RuntimeWarning,
            stacklevel=2,
        )
    return best


@dataclass
class _Report:
    """Shows progress as the percentage of the digits of the `goal` that the best pulses have."""

    progress: Progress
    stage: str
    goal: float
    done: int = 0

    def __call__(self, infidelity: float) -> None:
        digits = math.log(max(infidelity, 1e-16)) / math.log(min(self.goal, 0.5))
        self.done = max(self.done, min(int(100 * digits), 99))
        self.progress(self.stage, self.done, 100)

    def finish(self) -> None:
        self.progress(self.stage, 100, 100)


def planned_duration_s(gate: Gate, spins: list[int], device: NMRDevice) -> float:
    """The length that a design for the believed machine tries first, and nearly always keeps."""
    if plan := _refocusing(Operator(gate), spins, device):
        return plan.duration_s
    t_pi = max(spin.t_pi_s for spin in device.spins)
    return _time_scales(Operator(gate), spins, device, t_pi, 0.0, 0.0)[0]


def _refocusing(gate: Operator, spins: list[int], device: NMRDevice) -> Refocusing | None:
    """The plan for a gate that is a ZZ rotation."""
    if len(spins) != 2 or not gate.data[0, 0]:
        return None
    angle = float(np.angle(gate.data[1, 1] / gate.data[0, 0]))
    return refocusing(device, spins, angle) if gate.equiv(RZZGate(angle)) else None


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
