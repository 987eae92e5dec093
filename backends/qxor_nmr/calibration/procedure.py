"""The whole calibration of a simulated machine: each experiment in turn, as a lab would run it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit
from uncertainties import UFloat, nominal_value

from qxor_common.checks import check_positive_int, invalid
from qxor_common.progress import Progress, no_progress
from qxor_nmr.backend import NMRBackend
from qxor_nmr.calibration.analysis import probabilities
from qxor_nmr.calibration.experiments import (
    ChannelPhase,
    DecoupledRamsey,
    InversionRecovery,
    JCoupling,
    LarmorSweep,
    Rabi,
    SpinEcho,
    SpinExperiment,
    line_shift_hz,
    partners,
)
from qxor_nmr.calibration.least_squares import CalibrationError, Fit, FloatArray
from qxor_nmr.calibration.result import Calibration, Finding, label, measured_device
from qxor_nmr.device import NMRDevice
from qxor_nmr.instrument import EnsembleInstrument

DEFAULT_SHOTS = 4096
MAX_SHOTS = 1_000_000

# Delays that are tried in turn until half the signal is gone, to find a decay's time scale.
_T1_LADDER = (1e-3 * 3.0 ** np.arange(13)).tolist()
_T2_LADDER = _T1_LADDER[:-2]
_FIRST_RAMSEY_S = 6e-3
_LONGEST_RAMSEY_S = 20.0
_FREQUENCY_GOAL_HZ = 0.2  # the standard error that the last Ramsey sweep aims for
_MOST_AVERAGING = 16  # how many times the usual shots that sweep may take


def calibrate(
    backend: NMRBackend | EnsembleInstrument[Calibration],
    *,
    shots: int | None = None,
    random_state: int | np.random.Generator | None = None,
    progress: Progress = no_progress,
) -> Calibration:
    """Measure each spin's frequency, t_pi, phase, T1, T2 and T2*, and each J.

    Parameters
    ----------
    backend : NMRBackend or SpinQBackend
        A simulated machine is left as it is. A Gemini Lab measures only t_pi, T1 and T2.
    shots : int, optional
        For each circuit of a simulated machine; 4096 by default.
    random_state : int or Generator, optional
        Seeds the shots and the random drift.
    progress : callable, optional
        Called with the stage, the steps done and the steps in all.

    Returns
    -------
    Calibration

    Raises
    ------
    CalibrationError
        If any fit fails or is implausible.

    Examples
    --------
    >>> from qxor_nmr import NMRBackend, NMRDevice, Spin
    >>> spin = Spin(nucleus="1H", larmor_hz=27e6, t_pi_s=80e-6, amplitude_error=0.05, t1_s=1.0)
    >>> found = calibrate(NMRBackend(NMRDevice(name="one", spins=[spin])), random_state=0)
    >>> round(found.device.spins[0].t_pi_s * 1e6)
    76
    """
    if isinstance(backend, EnsembleInstrument):
        if shots is not None:
            raise invalid("shots", "None for an instrument, which reads an ensemble", shots)
        return backend.calibrate(progress)
    if not isinstance(backend, NMRBackend):
        raise invalid("backend", "an NMRBackend or a SpinQBackend", backend)
    backend.device.check_small("calibrating")
    if backend.device.shares_channels:
        raise ValueError(
            f"calibrating pulses one spin at a time, but device {backend.device.name!r} has spins "
            "that share a channel: fit it to measured states with `fit_device`"
        )
    shots = check_positive_int(
        "shots", DEFAULT_SHOTS if shots is None else shots, at_most=MAX_SHOTS
    )
    bench = Bench(NMRBackend(backend.device), shots, np.random.default_rng(random_state))
    spins = [(spin,) for spin in range(bench.before.n_spins)]
    pairs = [coupling.spins for coupling in bench.before.couplings]
    # Pulses come first, because the rest use them, and frequency late, because it drifts.
    stages: list[tuple[str, Callable[..., Fit | None], Sequence[tuple[int, ...]]]] = [
        ("Larmor sweep", bench.sweep, spins),
        ("Rabi", bench.rabi, spins),
        ("T1", bench.t1, spins),
        ("T2", bench.t2, spins),
        ("J", bench.coupling, pairs),
        ("Ramsey", bench.ramsey, spins),
        ("Channel phase", bench.phase, spins),
    ]
    steps = [(name, measure, where) for name, measure, places in stages for where in places]
    fits = {}
    for done, (name, measure, where) in enumerate(steps):
        progress("Calibrating", done, len(steps))
        title = f"{name}, spin{'s' * (len(where) > 1)} {label(bench.before, *where)}"
        try:
            if fit := measure(*where):
                fits[title] = fit
        except CalibrationError as error:
            raise CalibrationError(f"{title}: {error}") from None
    progress("Calibrating", len(steps), len(steps))
    findings = tuple(sorted(bench.findings.values(), key=lambda f: (len(f.spins), f.spins)))
    return Calibration(
        measured_device(bench.backend.device, findings), findings, fits, tuple(bench.notes)
    )


class Bench:
    """A simulated machine under calibration, and what is known of it so far.

    The backend is run and retuned, but its device is never read: all that follows comes from the
    controller's beliefs and from counts. Each experiment starts at time 0 of the drift, which is
    the moment that a device file describes.
    """

    def __init__(self, backend: NMRBackend, shots: int, rng: np.random.Generator) -> None:
        self.backend = backend
        self.before = self.beliefs
        self.findings: dict[tuple[str, tuple[int, ...]], Finding] = {}
        self.notes: list[str] = []
        self._shots = shots
        # Drawing shots takes most of the time, and runs that only find a range need few.
        self._rough_shots = max(shots // 4, min(shots, 1024))
        self._rng = rng

    @property
    def beliefs(self) -> NMRDevice:
        return self.backend.target.device

    def sweep(self, spin: int) -> Fit:
        fit = self._run(LarmorSweep([spin], self.backend), self._rough_shots)
        detuning = fit.values["line_hz"] - line_shift_hz(self.beliefs, spin)
        self._retune("larmor_hz", spin, self.beliefs.spins[spin].larmor_hz + detuning)
        return fit

    def rabi(self, spin: int) -> Fit:
        fit = self._run(Rabi([spin], self.backend))
        self._retune("t_pi_s", spin, fit.values["t_pi_s"])
        return fit

    def t1(self, spin: int) -> Fit | None:
        for circuit in InversionRecovery([spin], _T1_LADDER, self.backend).native_circuits():
            if (left := self._probe([circuit], "1")[0]) < 0.5:
                delays = np.linspace(0, 4 * _decay_time(circuit, left), 21).tolist()
                return self._relaxation("t1_s", InversionRecovery([spin], delays, self.backend))
        self._too_long("t1_s", spin, _T1_LADDER[-1])
        return None

    def t2(self, spin: int) -> Fit | None:
        circuits = SpinEcho([spin], [0.0, *_T2_LADDER], self.backend).native_circuits()
        full = np.subtract(*self._probe(circuits[:2], "0"))
        for pair in zip(circuits[4::4], circuits[5::4], strict=True):
            if (echo := np.subtract(*self._probe(list(pair), "0"))) < full / 2:
                delays = np.linspace(0, 2 * _decay_time(pair[0], echo / full), 9).tolist()
                return self._relaxation("t2_s", SpinEcho([spin], delays, self.backend))
        self._too_long("t2_s", spin, _T2_LADDER[-1])
        return None

    def coupling(self, a: int, b: int) -> Fit:
        believed = self.beliefs.j_hz(a, b)
        span = min(6 / abs(believed), 2 * self._time("t2_s", a))
        fit = self._run(JCoupling([a, b], span, self.backend))
        self._record("j_hz", (a, b), fit.values["j_hz"], believed)
        self.backend = self.backend.recalibrated(j_hz={(a, b): fit.values["j_hz"].n})
        return fit

    def ramsey(self, spin: int) -> Fit:
        """Lengthen the sweep until the signal decays, retuning each time so that none aliases."""
        longest = min(_LONGEST_RAMSEY_S, 2.5 * self._time("t2_s", spin))
        span, shots = min(_FIRST_RAMSEY_S, longest), self._rough_shots
        fit = self._ramsey(spin, span, shots)
        while "t2_star_s" not in fit.values and span < longest:
            span, shots = min(7 * span, longest), self._shots
            fit = self._ramsey(spin, span, shots, fit)
        if "t2_star_s" not in fit.values and span == _LONGEST_RAMSEY_S:
            self._too_long("t2_star_s", spin, span)
            return fit
        time = _t2_star(fit)
        # A short T2* blurs the frequency, which more shots make up for.
        needed = round(shots * (fit.values["detuning_hz"].s / _FREQUENCY_GOAL_HZ) ** 2)
        if max(needed, self._shots) > shots or span > 3 * time.n:
            shots = min(max(needed, self._shots), _MOST_AVERAGING * self._shots)
            fit = self._ramsey(spin, 2 * time.n, shots, fit)
        self._record("t2_star_s", (spin,), _t2_star(fit))
        if "drift_hz" in fit.values:
            self.notes.append(
                f"Spin {label(self.before, spin)} drifted by {fit.values['drift_hz']:.2uP} Hz "
                "during its Ramsey experiment. The frequency given is that of the start."
            )
        return fit

    def phase(self, spin: int) -> Fit:
        fit = self._run(ChannelPhase([spin], self.backend))
        correction = self.beliefs.spins[spin].phase_correction_rad - fit.values["phase_offset_rad"]
        self._retune("phase_correction_rad", spin, correction)
        return fit

    def _ramsey(self, spin: int, span: float, shots: int, last: Fit | None = None) -> Fit:
        experiment = DecoupledRamsey([spin], np.linspace(0, span, 21).tolist(), self.backend)
        experiment.set_experiment_options(
            expected_drift_hz=nominal_value(last.values.get("drift_hz", 0)) if last else 0,
            # A flipped partner that relaxes during its half of the delay spoils the signal too.
            flip_rate=sum(1 / (2 * self._time("t1_s", k)) for k in partners(self.beliefs, spin)),
        )
        fit = self._run(experiment, shots)
        larmor = self.beliefs.spins[spin].larmor_hz + fit.values["detuning_hz"]
        self._retune("larmor_hz", spin, larmor)
        return fit

    def _relaxation(self, key: str, experiment: SpinExperiment) -> Fit:
        fit = self._run(experiment)
        self._record(key, experiment.physical_qubits, fit.values[key])
        return fit

    def _too_long(self, key: str, spin: int, longest_s: float) -> None:
        self._record(key, (spin,), None)
        self.notes.append(
            f"Spin {label(self.before, spin)}: the signal outlasts the longest delay, "
            f"{longest_s:.0f} s, so `{key}` is left out."
        )

    def _time(self, key: str, spin: int) -> float:
        value = self.findings[key, (spin,)].value
        return math.inf if value is None else value.n

    def _record(
        self, key: str, spins: tuple[int, ...], value: UFloat | None, before: float | None = None
    ) -> None:
        self.findings[key, spins] = Finding(key, spins, value, before)

    def _retune(self, key: str, spin: int, value: UFloat) -> None:
        self._record(key, (spin,), value, getattr(self.before.spins[spin], key))
        column = [getattr(other, key) for other in self.beliefs.spins]
        column[spin] = value.n
        self.backend = self.backend.recalibrated(**{key: column})

    def _run(self, experiment: SpinExperiment, shots: int | None = None) -> Fit:
        data = experiment.run(analysis=None, backend_run=True, **self._start(shots or self._shots))
        return experiment.analysis.fit(data.block_for_results())

    def _probe(self, circuits: list[QuantumCircuit], outcome: str) -> FloatArray:
        result = self.backend.run(circuits, **self._start(self._rough_shots)).result()
        return probabilities([result.get_counts(k) for k in range(len(circuits))], outcome)[0]

    def _start(self, shots: int) -> dict[str, Any]:
        """Go back to time 0, and give the options of a run with fresh noise."""
        self.backend.reset_drift()
        return {"shots": shots, "seed_simulator": int(self._rng.integers(2**31))}


def _decay_time(circuit: QuantumCircuit, left: float) -> float:
    """A rough time constant, from the fraction of signal `left` after this circuit's delay."""
    return circuit.metadata["xval"] / -math.log(max(left, 1 / 8))


def _t2_star(fit: Fit) -> UFloat:
    time = fit.values.get("t2_star_s")
    if time is None or time.s > 0.2 * time.n:
        raise CalibrationError("the signal decays too irregularly to give `t2_star_s`")
    return time
