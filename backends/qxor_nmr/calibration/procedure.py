"""The whole calibration: each experiment in turn, on each spin and pair."""

from collections.abc import Callable, Sequence

import numpy as np

from qxor_common.checks import check_positive_int, invalid
from qxor_nmr.backend import NMRBackend
from qxor_nmr.calibration.bench import Bench
from qxor_nmr.calibration.fitted_curve import Fit
from qxor_nmr.calibration.least_squares import CalibrationError
from qxor_nmr.calibration.result import Calibration, label, measured_device
from qxor_nmr.instrument import EnsembleInstrument, Progress

DEFAULT_SHOTS = 4096
MAX_SHOTS = 1_000_000


def calibrate(
    backend: NMRBackend | EnsembleInstrument,
    *,
    shots: int | None = None,
    random_state: int | np.random.Generator | None = None,
    progress: Progress = lambda stage, done, total: None,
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
