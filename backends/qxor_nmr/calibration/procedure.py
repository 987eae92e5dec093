"""The whole calibration: each experiment in turn, retuning the controller as a lab would."""

from collections.abc import Callable
from typing import Any

import numpy as np
from uncertainties import UFloat

from ..backend import NMRBackend
from ..checks import check_positive_int, invalid
from ..device import NMRDevice
from .analysis import probabilities
from .curve import CalibrationError
from .experiments import (
    ChannelPhase,
    DecoupledRamsey,
    InversionRecovery,
    JCoupling,
    LarmorSweep,
    Rabi,
    SpinEcho,
    SpinExperiment,
    line_shift_hz,
)
from .fit import Fit
from .result import Calibration, Finding, label, measured_device

DEFAULT_SHOTS = 8192
MAX_SHOTS = 1_000_000
_T1_LADDER = (1e-3 * 3.0 ** np.arange(13)).tolist()
_T2_LADDER = _T1_LADDER[:-2]
_FIRST_RAMSEY_S = 5e-3
_LONGEST_RAMSEY_S = 20.0
_FREQUENCY_GOAL_HZ = 0.2
_MOST_AVERAGING = 32


def calibrate(
    backend: Any,
    *,
    shots: int | None = None,
    random_state: int | np.random.Generator | None = None,
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None,
) -> Calibration:
    """Measure each spin's frequency, t_pi, phase, T1, T2 and T2*, and each J.

    Args:
        backend: An `NMRBackend`, which is left as it is, or an instrument with its own `calibrate`.
        shots: For each circuit; 8192 by default.
        random_state: Seeds the shots and the random drift.
        progress: Called with the stage, the steps done and the steps in all.

    Raises:
        CalibrationError: If any fit fails or is implausible.
    """
    if hasattr(backend, "calibrate"):
        if shots is not None:
            raise invalid("shots", "None for an instrument, which reads an ensemble", shots)
        return backend.calibrate(progress)
    if not isinstance(backend, NMRBackend):
        raise invalid("backend", "an NMRBackend or a SpinQBackend", backend)
    shots = check_positive_int(
        "shots", DEFAULT_SHOTS if shots is None else shots, at_most=MAX_SHOTS
    )
    bench = _Bench(backend.device, shots, np.random.default_rng(random_state))
    spins = [(spin,) for spin in range(bench.before.n_spins)]
    pairs = [coupling.spins for coupling in bench.before.couplings]
    # Pulses come first, because the rest use them, and frequency late, because it drifts.
    stages: list[tuple[str, Callable[..., Fit | None], list[Any]]] = [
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
    return Calibration(measured_device(bench.machine, findings), findings, fits, tuple(bench.notes))


class _Bench:
    """A simulated machine under calibration.

    `machine` holds the truth. It is only ever retuned and run, never read: the methods go by
    `beliefs`, `findings` and counts. Each experiment starts at time 0 of the drift, which is the
    moment that a device file describes.
    """

    def __init__(self, machine: NMRDevice, shots: int, rng: np.random.Generator) -> None:
        self.machine, self.shots, self.rng = machine, shots, rng
        self.backend = NMRBackend(machine)
        self.before = self.beliefs
        self.findings: dict[tuple[str, tuple[int, ...]], Finding] = {}
        self.notes: list[str] = []

    @property
    def beliefs(self) -> NMRDevice:
        return self.backend.target.device

    def sweep(self, spin: int) -> Fit:
        fit = self._run(LarmorSweep([spin], self.backend))
        detuning = fit.values["line_hz"] - line_shift_hz(self.beliefs, spin)
        self._retune("larmor_hz", spin, self.beliefs.spins[spin].larmor_hz + detuning)
        return fit

    def rabi(self, spin: int) -> Fit:
        fit = self._run(Rabi([spin], self.backend))
        self._retune("t_pi_s", spin, fit.values["t_pi_s"])
        return fit

    def t1(self, spin: int) -> Fit | None:
        for circuit in InversionRecovery([spin], _T1_LADDER, self.backend).native_circuits():
            if self._probe([circuit], "1")[0] < 0.5:
                delays = np.linspace(0, 4 * circuit.metadata["xval"], 21).tolist()
                return self._relaxation("t1_s", InversionRecovery([spin], delays, self.backend))
        return self._too_long("t1_s", spin, _T1_LADDER[-1])

    def t2(self, spin: int) -> Fit | None:
        circuits = SpinEcho([spin], [0.0, *_T2_LADDER], self.backend).native_circuits()
        full = np.subtract(*self._probe(circuits[:2], "0"))
        for pair in zip(circuits[2::2], circuits[3::2], strict=True):
            if np.subtract(*self._probe(list(pair), "0")) < full / 2:
                delays = np.linspace(0, 4 * pair[0].metadata["xval"], 17).tolist()
                return self._relaxation("t2_s", SpinEcho([spin], delays, self.backend))
        return self._too_long("t2_s", spin, _T2_LADDER[-1])

    def coupling(self, a: int, b: int) -> Fit:
        believed = self.beliefs.j_hz(a, b)
        span = min(6 / abs(believed), 2 * self._time("t2_s", a))
        fit = self._run(JCoupling([a, b], span, self.backend))
        self.findings["j_hz", (a, b)] = Finding("j_hz", (a, b), fit.values["j_hz"], believed)
        self._recalibrate(j_hz={(a, b): fit.values["j_hz"].n})
        return fit

    def ramsey(self, spin: int) -> Fit:
        """Lengthen the sweep, each time retuning to what the last one found, until it decays."""
        partners = [k for k in range(self.beliefs.n_spins) if self.beliefs.j_hz(spin, k)]
        # A flipped partner that relaxes during its half of the delay spoils the signal too.
        flip_rate = sum(1 / (2 * self._time("t1_s", k)) for k in partners)

        def run(span: float, drift_hz: float, averaging: int = 1) -> Fit:
            experiment = DecoupledRamsey([spin], np.linspace(0, span, 21).tolist(), self.backend)
            experiment.set_experiment_options(expected_drift_hz=drift_hz, flip_rate=flip_rate)
            fit = self._run(experiment, averaging)
            larmor = self.beliefs.spins[spin].larmor_hz + fit.values["detuning_hz"]
            self._retune("larmor_hz", spin, larmor)
            return fit

        span = min(_FIRST_RAMSEY_S, 2 * self._time("t2_s", spin))
        longest = min(_LONGEST_RAMSEY_S, 2.5 * self._time("t2_s", spin))
        fit = run(span, 0.0)
        while "t2_star_s" not in fit.values and span < longest:
            span = min(8 * span, longest)
            fit = run(span, _drift_hz(fit))
        time = fit.values.get("t2_star_s")
        if time is not None:
            excess = fit.values["detuning_hz"].s / _FREQUENCY_GOAL_HZ
            if excess > 1 or span > 4 * time.n:
                averaging = int(min(np.ceil(2 * excess**2), _MOST_AVERAGING))
                fit = run(2 * time.n, _drift_hz(fit), averaging)
                time = fit.values.get("t2_star_s")
        if time is None and span < _LONGEST_RAMSEY_S or time is not None and time.s > 0.2 * time.n:
            raise CalibrationError("the signal's decay is too irregular to give `t2_star_s`")
        if time is None:
            self._too_long("t2_star_s", spin, span)
        else:
            self.findings["t2_star_s", (spin,)] = Finding("t2_star_s", (spin,), time)
        if _drift_hz(fit):
            self.notes.append(
                f"Spin {label(self.before, spin)} drifted by {fit.values['drift_hz']:.2uP} Hz during "
                "its Ramsey experiment. Its frequency is that of the start, and will not last."
            )
        return fit

    def phase(self, spin: int) -> Fit:
        fit = self._run(ChannelPhase([spin], self.backend))
        correction = self.beliefs.spins[spin].phase_correction_rad - fit.values["phase_offset_rad"]
        self._retune("phase_correction_rad", spin, correction)
        return fit

    def _relaxation(self, key: str, experiment: SpinExperiment) -> Fit:
        fit, where = self._run(experiment), experiment.physical_qubits
        self.findings[key, where] = Finding(key, where, fit.values[key])
        return fit

    def _too_long(self, key: str, spin: int, longest_s: float) -> None:
        self.findings[key, (spin,)] = Finding(key, (spin,), None)
        self.notes.append(
            f"Spin {label(self.before, spin)}: the signal outlasts the longest delay, "
            f"{longest_s:.0f} s, so `{key}` is left out."
        )

    def _time(self, key: str, spin: int) -> float:
        value = self.findings[key, (spin,)].value
        return np.inf if value is None else value.n

    def _run(self, experiment: SpinExperiment, averaging: int = 1) -> Fit:
        self.backend.reset_drift()
        options = {"shots": self.shots * averaging, "seed_simulator": self._seed()}
        data = experiment.run(analysis=None, backend_run=True, **options).block_for_results()
        return experiment.analysis.fit(data)

    def _probe(self, circuits: list[Any], outcome: str) -> np.ndarray:
        self.backend.reset_drift()
        result = self.backend.run(circuits, shots=self.shots, seed_simulator=self._seed()).result()
        return probabilities([result.get_counts(k) for k in range(len(circuits))], outcome)[0]

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))

    def _retune(self, key: str, spin: int, value: UFloat) -> None:
        before = getattr(self.before.spins[spin], key)
        self.findings[key, (spin,)] = Finding(key, (spin,), value, before)
        column = [getattr(other, key) for other in self.beliefs.spins]
        column[spin] = value.n
        self._recalibrate(**{key: column})

    def _recalibrate(self, **beliefs: Any) -> None:
        self.machine = self.machine.recalibrated(**beliefs)
        self.backend = NMRBackend(self.machine)


def _drift_hz(fit: Fit) -> float:
    return fit.values["drift_hz"].n if "drift_hz" in fit.values else 0.0
