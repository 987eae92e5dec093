"""Calibration from the instrument's own Rabi, T1 and T2 tasks."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import count

import numpy as np
from uncertainties import UFloat, umath

from qxor_common.progress import Progress
from qxor_nmr.calibration.fits import fit_decay, fit_rabi
from qxor_nmr.calibration.least_squares import CalibrationError, Fit
from qxor_nmr.calibration.result import Calibration, Finding, label, measured_device
from qxor_nmr.device import NMRDevice
from qxor_nmr.spinq.driver import TaskRunner
from qxor_nmr.spinq.gemini_lab import Client, GeminiLab
from qxor_nmr.spinq.tasks import RECOVERY_S, Slice, Task, TaskType, signal_task

_RABI_HALF_TURNS = np.linspace(0, 4, 17)
_T1_DELAYS_S = np.geomspace(0.05, 20, 10)
_T2_DELAYS_S = np.geomspace(0.005, 4, 12)
_TASKS = 2 * (len(_RABI_HALF_TURNS) + len(_T1_DELAYS_S) + len(_T2_DELAYS_S))
_NOTE = (
    "The instrument's tasks give t_pi, T1 and T2. Its own lock sets the frequencies; "
    "J, T2* and the channel phases were not measured."
)


def calibration_cost() -> str:
    seconds = _TASKS * RECOVERY_S + 2 * (_T1_DELAYS_S.sum() + _T2_DELAYS_S.sum())
    return f"{_TASKS} tasks of one {RECOVERY_S:g} s acquisition, at least {seconds / 60:.0f} min"


def calibrate_instrument(
    instrument: GeminiLab, run_task: TaskRunner, progress: Progress | None = None
) -> Calibration:
    """Sweep and fit each spin in turn. The relaxation sweeps use the t_pi just measured."""
    device = instrument.device
    larmor_hz = [spin.larmor_hz for spin in device.spins]
    done = count(1)
    findings, fits = [], {}

    def sweep(task_type: TaskType, spin: int, sequences: Sequence[list[Slice]]) -> np.ndarray:
        # These tasks have no field for the recovery time, so each starts with it as a delay.
        tasks = [
            signal_task(task_type, spin, [_delay(RECOVERY_S), *slices], larmor_hz)
            for slices in sequences
        ]
        signal = []
        with instrument.session() as client:
            for task in tasks:
                content = json.dumps(task, sort_keys=True)
                signal.append(run_task(content, RECOVERY_S, partial(_signal, client, task)))
                if progress:
                    progress("Calibrating", next(done), _TASKS)
        return np.array(signal)

    for spin, believed in enumerate(device.spins):
        name = label(device, spin)
        try:
            widths = _RABI_HALF_TURNS * believed.t_pi_s
            signal = sweep(TaskType.RABI, spin, [[_pulse(width)] for width in widths])
            fits[f"Rabi, spin {name}"] = rabi = fit_rabi(widths, signal, shape="transverse")
            t_pi = _on_resonance(rabi, device)
            findings.append(Finding("t_pi_s", (spin,), t_pi, believed.t_pi_s))

            half, flip = _pulse(t_pi.n / 2), _pulse(t_pi.n)
            recoveries = [[flip, _delay(delay), half] for delay in _T1_DELAYS_S]
            echoes = [[half, _delay(delay / 2), flip, _delay(delay / 2)] for delay in _T2_DELAYS_S]
            for task_type, key, delays, sequences in (
                (TaskType.T1, "t1_s", _T1_DELAYS_S, recoveries),
                (TaskType.T2, "t2_s", _T2_DELAYS_S, echoes),
            ):
                signal = sweep(task_type, spin, sequences)
                fit = fit_decay(delays, signal, key=key)
                fits[f"{task_type.name}, spin {name}"] = fit
                findings.append(Finding(key, (spin,), fit.values[key]))
        except CalibrationError as error:
            raise CalibrationError(f"spin {name}: {error}") from error
    calibrated = measured_device(device.replace_spins(amplitude_error=0.0), findings)
    return Calibration(calibrated, tuple(findings), fits, (_NOTE,))


def _signal(client: Client, task: Task) -> np.ndarray:
    return np.array(client.run(task).signal(task.type))


def _on_resonance(rabi: Fit, device: NMRDevice) -> UFloat:
    """t_pi without the faster nutation of a doublet, whose lines lie J/2 off resonance."""
    nutation_hz = 1 / (2 * rabi.values["t_pi_s"])
    offset_hz = abs(device.j_hz(0, 1)) / 2
    if nutation_hz.n < 2 * offset_hz:
        raise CalibrationError(f"a nutation of {nutation_hz.n:.0f} Hz is too slow against J")
    return 1 / (2 * umath.sqrt(nutation_hz**2 - offset_hz**2))


def _pulse(width_s: float) -> Slice:
    """About y, which the receiver's real part sees. Rounded, for a resumed run to ask the same."""
    return Slice(width=round(width_s * 1e6, 3), amplitude=100, phase=90)


def _delay(seconds: float) -> Slice:
    return Slice(width=round(seconds * 1e6, 3), amplitude=0)
