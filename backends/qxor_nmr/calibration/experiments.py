"""Calibration experiments for NMR spins, as Qiskit Experiments classes.

Each knows of the machine only `backend.target.device`, which holds the controller's beliefs.
T1, T2, the Ramsey experiment and J build on the library's circuits. Their analyses are replaced,
because those assume near-perfect readout, exponential lines and pulses that take no time.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from qiskit.circuit import Instruction, QuantumCircuit
from qiskit.circuit.library import RGate
from qiskit.providers import BackendV2
from qiskit_experiments.framework import BaseExperiment, Options
from qiskit_experiments.library import T1, RamseyXY, T2Hahn, ZZRamsey

from qxor_common.checks import check_positive, invalid
from qxor_nmr.calibration import fits
from qxor_nmr.calibration.analysis import FitAnalysis
from qxor_nmr.device import NMRDevice
from qxor_nmr.gates import Detect, Play

Spins = Sequence[int]
Delays = Sequence[float]
Backend: TypeAlias = BackendV2 | None

_GOLDEN = (np.sqrt(5) - 1) / 2


class SpinExperiment(BaseExperiment):
    """What the experiments share: the beliefs, and circuits that need no transpiling."""

    @property
    def beliefs(self) -> NMRDevice:
        beliefs = getattr(getattr(self.backend, "target", None), "device", None)
        if beliefs is None:
            raise invalid("backend", "an NMRBackend", self.backend)
        if not set(self.physical_qubits) <= set(range(beliefs.n_spins)):
            raise invalid(
                "physical_qubits", f"from 0 to {beliefs.n_spins - 1}", self.physical_qubits
            )
        return beliefs

    def native_circuits(self) -> list[QuantumCircuit]:
        """`circuits` on the whole device, as they are played."""
        n_spins, native = self.beliefs.n_spins, []
        for circuit in self.circuits():
            played = QuantumCircuit(n_spins, 1, metadata=circuit.metadata)
            spin_of = dict(zip(circuit.qubits, self.physical_qubits, strict=True))
            for step in circuit.data:
                spins = [spin_of[qubit] for qubit in step.qubits]
                if step.name in ("x", "sx"):
                    played.rx(np.pi if step.name == "x" else np.pi / 2, spins)
                else:
                    self._play(played, step.operation, spins)
            native.append(played)
        return native

    def _play(self, played: QuantumCircuit, operation: Instruction, spins: list[int]) -> None:
        played.append(operation, spins, played.clbits[: operation.num_clbits], copy=False)

    def _partners(self) -> list[int]:
        return partners(self.beliefs, self.physical_qubits[0])

    def _fit_keywords(self) -> Mapping[str, float | str]:
        return {}

    def _metadata(self) -> dict[str, object]:
        return {**super()._metadata(), "fit": self._fit_keywords()}

    def _transpiled_circuits(self) -> list[QuantumCircuit]:
        return self.native_circuits()


class LarmorSweep(SpinExperiment):
    """Sweeps the carrier of a weak pi pulse, and finds `line_hz`, the offset that inverts the spin.

    With its partners in 0, the line lies half of each J above the spin's Larmor frequency.

    Parameters
    ----------
    physical_qubits : list of int
        The one spin to measure.
    backend : NMRBackend, optional
    span_hz : float, default=10000
        How far to sweep either way.

    Examples
    --------
    >>> from qxor_nmr import NMRBackend
    >>> experiment = LarmorSweep([0], span_hz=2000)
    >>> data = experiment.run(NMRBackend(), analysis=None, seed_simulator=0).block_for_results()
    >>> print(f"{experiment.analysis.fit(data).values['line_hz'].n:.1e}")
    3.5e+02
    """

    def __init__(
        self, physical_qubits: Spins, backend: Backend = None, span_hz: float = 1e4
    ) -> None:
        super().__init__(physical_qubits, FitAnalysis(fits.fit_resonance), backend)
        self.set_experiment_options(span_hz=check_positive("span_hz", span_hz))

    @classmethod
    def _default_experiment_options(cls) -> Options:
        return Options(**super()._default_experiment_options(), span_hz=None)

    def circuits(self) -> list[QuantumCircuit]:
        span, width = self.experiment_options.span_hz, float(self._fit_keywords()["width_s"])
        amplitude = self.beliefs.spins[self.physical_qubits[0]].t_pi_s / width
        # The line is about 1 / width wide, and six points on it are plenty.
        offsets = np.linspace(-span, span, 1 + round(12 * span * width)).tolist()
        return [_pulse(offset, Play(width, amplitude, 0.0, offset)) for offset in offsets]

    def _fit_keywords(self) -> Mapping[str, float | str]:
        t_pi = self.beliefs.spins[self.physical_qubits[0]].t_pi_s
        return {"width_s": max(t_pi, 3 / self.experiment_options.span_hz)}


class Rabi(SpinExperiment):
    """Lengthens a full-amplitude pulse on the spin's line through three turns, for `t_pi_s`.

    Parameters
    ----------
    physical_qubits : list of int
        The one spin to measure.
    backend : NMRBackend, optional

    Examples
    --------
    >>> from qxor_nmr import NMRBackend
    >>> experiment = Rabi([0])
    >>> data = experiment.run(NMRBackend(), analysis=None, seed_simulator=0).block_for_results()
    >>> print(f"{experiment.analysis.fit(data).values['t_pi_s'].n:.1e}")
    8.0e-05
    """

    def __init__(self, physical_qubits: Spins, backend: Backend = None) -> None:
        super().__init__(physical_qubits, FitAnalysis(fits.fit_rabi), backend)

    def circuits(self) -> list[QuantumCircuit]:
        beliefs, spin = self.beliefs, self.physical_qubits[0]
        widths = np.linspace(0, 6 * beliefs.spins[spin].t_pi_s, 33).tolist()
        line = line_shift_hz(beliefs, spin)
        return [_pulse(width, Play(width, 1.0, 0.0, line)) for width in widths]


class ChannelPhase(SpinExperiment):
    """Turns the phase of a 90-degree pulse and reads X at the receiver, for `phase_offset_rad`.

    J shifts the phase too, one way with the partners in 0 and the other way with them in 1.

    Parameters
    ----------
    physical_qubits : list of int
        The one spin to measure.
    backend : NMRBackend, optional

    Examples
    --------
    >>> from qxor_nmr import NMRBackend
    >>> experiment = ChannelPhase([0])
    >>> data = experiment.run(NMRBackend(), analysis=None, seed_simulator=0).block_for_results()
    >>> print(f"{experiment.analysis.fit(data).values['phase_offset_rad'].n:z.1f}")
    0.0
    """

    def __init__(self, physical_qubits: Spins, backend: Backend = None) -> None:
        super().__init__(physical_qubits, FitAnalysis(fits.fit_phase, outcome="0"), backend)

    def circuits(self) -> list[QuantumCircuit]:
        circuits = []
        for phase in np.linspace(0, 2 * np.pi, 8, endpoint=False).tolist():
            for series in "01":
                circuit = QuantumCircuit(1, 1, metadata={"xval": phase, "series": series})
                circuit.r(np.pi / 2, phase, 0)
                circuit.append(Detect(), [0])
                circuit.measure(0, 0)
                circuits.append(circuit)
        return circuits

    def _play(self, played: QuantumCircuit, operation: Instruction, spins: list[int]) -> None:
        if operation.name == "r" and played.metadata["series"] == "1":
            _flip(played, self._partners())
        super()._play(played, operation, spins)


class InversionRecovery(SpinExperiment, T1):
    """The library's T1 experiment, for `t1_s`.

    Parameters
    ----------
    physical_qubits : list of int
        The one spin to measure.
    delays : list of float
        In seconds.
    backend : NMRBackend, optional

    Examples
    --------
    >>> from qxor_nmr import NMRBackend
    >>> experiment = InversionRecovery([0], np.linspace(0, 12, 9))
    >>> data = experiment.run(NMRBackend(), analysis=None, seed_simulator=0).block_for_results()
    >>> print(f"{experiment.analysis.fit(data).values['t1_s'].n:.0f}")
    4
    """

    def __init__(self, physical_qubits: Spins, delays: Delays, backend: Backend = None) -> None:
        super().__init__(physical_qubits, delays, backend)
        self.analysis = FitAnalysis(fits.fit_decay)

    def _fit_keywords(self) -> Mapping[str, float | str]:
        return {"key": "t1_s"}


class SpinEcho(SpinExperiment, T2Hahn):
    """The library's Hahn echo with a phase cycle, for `t2_s`.

    Each quarter turn of the refocusing pulse's phase inverts the echo. What imperfect pulses leave
    unrefocused behaves otherwise, so the alternating sum over four turns holds the echo alone.

    Parameters
    ----------
    physical_qubits : list of int
        The one spin to measure.
    delays : list of float
        In seconds.
    backend : NMRBackend, optional

    Examples
    --------
    >>> from qxor_nmr import NMRBackend
    >>> experiment = SpinEcho([0], np.linspace(0, 0.5, 6))
    >>> data = experiment.run(NMRBackend(), analysis=None, seed_simulator=0).block_for_results()
    >>> print(f"{experiment.analysis.fit(data).values['t2_s'].n:.1f}")
    0.3
    """

    def __init__(self, physical_qubits: Spins, delays: Delays, backend: Backend = None) -> None:
        super().__init__(physical_qubits, delays, backend=backend)
        self.analysis = FitAnalysis(fits.fit_echo, outcome="0")

    def circuits(self) -> list[QuantumCircuit]:
        circuits = []
        for plain in super().circuits():
            for quarter in range(4):
                circuit = plain.copy()
                circuit.metadata["series"] = str(quarter % 2)
                for index, step in enumerate(plain.data):
                    if step.name == "rx" and step.params == [np.pi]:
                        refocus = RGate(np.pi, quarter * np.pi / 2)
                        circuit.data[index] = step.replace(operation=refocus)
                circuits.append(circuit)
        return circuits


class DecoupledRamsey(SpinExperiment, RamseyXY):
    """The library's RamseyXY with the spin's partners flipped half way, which cancels J.

    Gives `detuning_hz`, and `t2_star_s` if the signal falls to 1/e within the delays. These are
    played out of order, so that a drifting field cannot pass for a different frequency. The
    experiment options `expected_drift_hz` and `flip_rate` are those of `fit_ramsey`.

    Parameters
    ----------
    physical_qubits : list of int
        The one spin to measure.
    delays : list of float
        In seconds.
    backend : NMRBackend, optional

    Examples
    --------
    >>> from qxor_nmr import NMRBackend
    >>> experiment = DecoupledRamsey([0], np.linspace(0, 0.05, 21))
    >>> data = experiment.run(NMRBackend(), analysis=None, seed_simulator=0).block_for_results()
    >>> print(f"{experiment.analysis.fit(data).values['t2_star_s'].n:.3f}")
    0.025
    """

    def __init__(self, physical_qubits: Spins, delays: Delays, backend: Backend = None) -> None:
        order = np.argsort(np.arange(len(delays)) * _GOLDEN % 1)
        shuffled = np.asarray(delays, dtype=float)[order].tolist()
        super().__init__(physical_qubits, backend, shuffled, osc_freq=3 / max(shuffled))
        self.analysis = FitAnalysis(fits.fit_ramsey)

    @classmethod
    def _default_experiment_options(cls) -> Options:
        options = super()._default_experiment_options()
        return Options(**options, expected_drift_hz=0.0, flip_rate=0.0)

    def _play(self, played: QuantumCircuit, operation: Instruction, spins: list[int]) -> None:
        if operation.name == "delay":
            played.delay(operation.duration / 2, spins, "s")
            _flip(played, self._partners())
            played.delay(operation.duration / 2, spins, "s")
        else:
            super()._play(played, operation, spins)

    def _fit_keywords(self) -> Mapping[str, float | str]:
        spins = self.beliefs.spins
        # The spin also dephases while its partners flip, and for 2 / pi of each 90-degree pulse.
        extra_s = max((spins[k].t_pi_s for k in self._partners()), default=0.0)
        extra_s += 2 / np.pi * spins[self.physical_qubits[0]].t_pi_s
        keys = ("osc_freq", "expected_drift_hz", "flip_rate")
        return {key: self.experiment_options[key] for key in keys} | {"extra_s": extra_s}

    def _finalize(self) -> None:
        """The library's own analysis needs a starting guess here; this one does not."""


class JCoupling(SpinExperiment, ZZRamsey):
    """The library's ZZRamsey, an echo on both spins that leaves only their J, for `j_hz`.

    Finds a J of either sign, up to 10 / `max_delay`.

    Parameters
    ----------
    physical_qubits : list of int
        The two coupled spins.
    max_delay : float
        In seconds.
    backend : NMRBackend, optional

    Examples
    --------
    >>> from qxor_nmr import NMRBackend
    >>> experiment = JCoupling([0, 1], 0.008)
    >>> data = experiment.run(NMRBackend(), analysis=None, seed_simulator=0).block_for_results()
    >>> print(f"{experiment.analysis.fit(data).values['j_hz'].n:.1e}")
    7.0e+02
    """

    def __init__(self, physical_qubits: Spins, max_delay: float, backend: Backend = None) -> None:
        options = {"min_delay": 0.0, "max_delay": max_delay, "num_delays": 29, "num_rotations": 6}
        super().__init__(physical_qubits, backend, **options)
        self.analysis = FitAnalysis(fits.fit_coupling)

    def _fit_keywords(self) -> Mapping[str, float | str]:
        return {"osc_freq": self.frequency()}


def partners(beliefs: NMRDevice, spin: int) -> list[int]:
    return [other for other in range(beliefs.n_spins) if beliefs.j_hz(spin, other)]


def line_shift_hz(beliefs: NMRDevice, spin: int) -> float:
    """How far above its Larmor frequency a spin resonates while its partners are in 0."""
    return sum(beliefs.j_hz(spin, other) for other in partners(beliefs, spin)) / 2


def _pulse(setting: float, pulse: Play) -> QuantumCircuit:
    circuit = QuantumCircuit(1, 1, metadata={"xval": setting})
    circuit.append(pulse, [0], copy=False)
    circuit.measure(0, 0)
    return circuit


def _flip(circuit: QuantumCircuit, spins: list[int]) -> None:
    if spins:
        circuit.barrier()
        circuit.rx(np.pi, spins)
        circuit.barrier()
