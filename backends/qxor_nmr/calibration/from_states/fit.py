"""Fitting a device to measured density matrices or populations.

The fit minimises  sum (misfit / error)^2 + sum step^2,  where a step of 1 is a key's plausible
range. The second sum holds still whatever the data leave free. The covariance of the steps is then
(1 + J^T J / error^2)^-1, so a standard error near 1 means that the data said nothing.
"""

from collections.abc import Sequence
from os import PathLike
from typing import Protocol

import numpy as np
from scipy.optimize import approx_fprime, least_squares

from qxor_common.checks import check_choice, check_positive, invalid
from qxor_nmr.calibration.from_states.held_out import (
    Matrices,
    cross_validate,
    is_near,
    misreading,
    repeat_distances,
)
from qxor_nmr.calibration.from_states.measured_state import MeasuredState, Predictor
from qxor_nmr.calibration.from_states.result import DeviceFit, classify, combination, estimate
from qxor_nmr.calibration.from_states.unknowns import Unknown, device_at, list_unknowns
from qxor_nmr.calibration.least_squares import CalibrationError, FloatArray
from qxor_nmr.calibration.result import refitted
from qxor_nmr.device import NMRDevice

MAX_STATES = 1000
_TYPICAL_ERROR = 0.01
_SMALLEST_ERROR = 1e-4
_LARGEST_MISFIT = 0.1
_FAR_STEP = 4.0  # in plausible ranges: a key that moves further is suspect
_FEWEST_SPARE = 3  # degrees of freedom, to estimate the error from the scatter
# The keys whose phases wrap, and how many plausible ranges wide their random restarts are.
_SEARCH_STEPS = {"detuning_hz": 5.0, "phase_offset_rad": 2.0}
_ROUGH, _FINE = 0.02, 1e-4  # relative tolerances on the cost
_TRIALS = 200
_RESTARTS = 4


class Misfits(Protocol):
    def __call__(self, steps: FloatArray, roughly: bool = True) -> FloatArray: ...


def fit_device(
    states: Sequence[MeasuredState],
    device: str | PathLike[str] | NMRDevice = "gemini-lab",
    *,
    keys: Sequence[str] | None = None,
    error: float | None = None,
    optimization_level: int | None = None,
) -> DeviceFit:
    """Fit the errors and noise of `device` to measured states, and say what they leave open.

    The fit checks itself on held-out circuits, and against the scatter of any repeats. If the
    model does not explain the data, no key is determined and the device stays as it was.

    Parameters
    ----------
    states : list of MeasuredState
        What was measured, after which circuits.
    device : str, path or NMRDevice, default="gemini-lab"
        What the controller believed during the measurements, and the starting values.
    keys : list of str, optional
        The device keys to fit. By default, all that act on a state.
    error : float, optional
        The standard error of a population, or of the real or imaginary part of a matrix element.
        By default, and wherever it is larger, the scatter about the fit.
    optimization_level : int, optional
        The level at which our compiler made the pulses. By default the instrument played each gate
        as written, on its own spins alone. A circuit from `transpile` is played as it is.

    Returns
    -------
    DeviceFit

    Raises
    ------
    CalibrationError
        If no plausible device comes near the states.

    Examples
    --------
    >>> from qiskit import QuantumCircuit
    >>> from qxor_nmr import MeasuredState, NMRBackend, NMRDevice
    >>> machine = NMRBackend(NMRDevice.load("gemini-lab").replace_spins(amplitude_error=0.04))
    >>> states = []
    >>> for angle in (1, 2, 3, 4):
    ...     _ = (circuit := QuantumCircuit(1)).rx(angle, 0)
    ...     states.append(MeasuredState(circuit, machine.density_matrix(circuit)))
    >>> fit = fit_device(states, keys=["amplitude_error"])
    >>> fit.explains_data, round(fit.device.spins[0].amplitude_error, 3)
    (True, 0.04)
    """
    device = NMRDevice.load(device)
    device.check_small("fitting a device")
    if not isinstance(states, Sequence) or not all(isinstance(s, MeasuredState) for s in states):
        raise invalid("states", "a list of MeasuredState", states)
    if not 1 <= len(states) <= MAX_STATES:
        raise ValueError(f"`states` must list 1 to {MAX_STATES} states, but lists {len(states)}")
    check_choice("optimization_level", optimization_level, (None, 0, 1, 2, 3))
    stated = None if error is None else check_positive("error", error)
    unknowns = list_unknowns(device, keys)
    predict = Predictor(states, device, optimization_level)

    def problem(which: Sequence[int]) -> tuple[Misfits, int]:
        chosen = [states[index] for index in which]
        measured = _numbers(chosen, [state.matrix for state in chosen])

        def misfits(steps: FloatArray, roughly: bool = True) -> FloatArray:
            predicted = predict(device_at(device, unknowns, steps), which, roughly)
            return _numbers(chosen, predicted) - measured

        return misfits, sum(state.n_numbers for state in chosen)

    misfits, n_numbers = problem(range(len(states)))
    steps = _search(misfits, n_numbers, unknowns, stated or _TYPICAL_ERROR)
    # Precision is slow, and wasted on a model that stays far from the states.
    ideal, rough = predict.ideal(), predict(device_at(device, unknowns, steps), roughly=True)
    tol = _FINE if stated or is_near(states, rough, ideal) else _ROUGH
    steps, jacobian, scatter = _settle_error(misfits, unknowns, steps, stated, n_numbers, tol)
    _check_plausible(np.sqrt(np.sum(misfits(steps, False) ** 2) / n_numbers), unknowns, steps)
    covariance = np.linalg.inv(np.eye(len(unknowns)) + jacobian.T @ jacobian / scatter**2)
    statuses, rows = classify(steps, jacobian / scatter, covariance)
    steps = np.where(np.array(statuses) == "not determined", 0.0, steps)
    predicted = predict(device_at(device, unknowns, steps))

    def refit(seen: list[int]) -> list[np.ndarray]:
        return predict(device_at(device, unknowns, _search(*problem(seen), unknowns, scatter)))

    held_out = cross_validate(states, ideal, refit)
    is_close = scatter <= 2 * (stated or 0) or is_near(states, predicted, ideal)
    explains = is_close and not (held_out and held_out.is_behind)
    # Huge errors of phase and frequency can imitate a wrong sign or qubit order, which is likelier.
    before, is_far = predict(device), np.abs(steps).max() > _FAR_STEP
    slip = misreading(states, before) if is_far or not explains else None
    if not (explains := explains and not slip):
        steps, statuses, rows = 0 * steps, ["not determined"] * len(steps), []
    fitted, repeats = device_at(device, unknowns, steps), [*repeat_distances(states).values()]
    moved = {unknown.key for unknown, step in zip(unknowns, steps, strict=True) if step}
    return DeviceFit(
        device=fitted.replace(provenance=refitted(device, moved)) if moved else device,
        estimates=tuple(map(estimate, unknowns, steps, np.diag(covariance), statuses)),
        combinations=tuple(combination(row, unknowns, steps, covariance) for row in rows),
        error=scatter,
        measured=_as_given(states, [state.matrix for state in states]),
        predicted=_as_given(states, predicted),
        predicted_before=_as_given(states, before),
        held_out=held_out,
        explains_data=explains,
        misreading=slip,
        repeat_distance=float(np.mean(repeats)) if repeats else None,
    )


def _as_given(states: Sequence[MeasuredState], matrices: Matrices) -> tuple[np.ndarray, ...]:
    """Each matrix, or its populations if only those were measured."""
    return tuple(
        matrix if state.populations is None else matrix.diagonal().real
        for state, matrix in zip(states, matrices, strict=True)
    )


def _numbers(states: Sequence[MeasuredState], matrices: Matrices) -> FloatArray:
    """The real numbers that were measured, which all have the same error."""
    # A Hermitian matrix holds each of its real and imaginary parts twice.
    return np.concatenate(
        [
            part if part.ndim == 1 else (part.real + part.imag).ravel() / np.sqrt(2)
            for part in _as_given(states, matrices)
        ]
    )


def _search(misfits: Misfits, n_numbers: int, unknowns: list[Unknown], error: float) -> FloatArray:
    """Fit from the start and, if that fails, from far away: phases wrap into false minima."""

    def cost(steps: FloatArray) -> float:
        return float(np.sum((misfits(steps) / error) ** 2) + steps @ steps)

    def fits(steps: FloatArray) -> bool:
        return cost(steps) - float(steps @ steps) < 2 * n_numbers

    best, _ = _minimise(misfits, unknowns, np.zeros(len(unknowns)), error, _ROUGH)
    reach = np.array([_SEARCH_STEPS.get(unknown.key, 0) for unknown in unknowns])
    if fits(best) or not reach.any():
        return best
    trials = reach * np.random.default_rng(0).normal(size=(_TRIALS, len(unknowns)))
    for start in sorted(trials, key=cost)[:_RESTARTS]:
        best = min(best, _minimise(misfits, unknowns, start, error, _ROUGH)[0], key=cost)
        if fits(best):
            break
    return best


def _settle_error(
    misfits: Misfits,
    unknowns: list[Unknown],
    steps: FloatArray,
    stated: float | None,
    n_numbers: int,
    tol: float,
) -> tuple[FloatArray, FloatArray, float]:
    """Refit until the assumed error matches the scatter. Returns the steps, Jacobian and error."""
    error = stated or _TYPICAL_ERROR
    for _ in range(8):
        steps, jacobian = _minimise(misfits, unknowns, steps, error, tol)
        gains = np.linalg.svd(jacobian / error, compute_uv=False) ** 2
        spare = n_numbers - np.sum(gains / (1 + gains))
        if spare < _FEWEST_SPARE:
            if stated is not None:
                break
            raise CalibrationError(
                f"{n_numbers} measured numbers are too few to estimate their own error: "
                "state `error`, or give more states"
            )
        scatter = float(np.sqrt(np.sum(misfits(steps, False) ** 2) / spare))
        before, error = error, max(scatter, stated or _SMALLEST_ERROR)
        if abs(error / before - 1) < 0.05:
            break
    return steps, jacobian, error


def _minimise(
    misfits: Misfits, unknowns: list[Unknown], start: FloatArray, error: float, tol: float
) -> tuple[FloatArray, FloatArray]:
    """The best steps, and the Jacobian of the misfits there, from a coarse ensemble average."""

    def terms(steps: FloatArray, roughly: bool = True) -> FloatArray:
        return np.concatenate([misfits(steps, roughly) / error, steps])

    best = least_squares(
        lambda steps: terms(steps, tol >= _ROUGH),
        start,
        # A finer difference would see the ensemble's average change its quadrature rule.
        lambda steps: approx_fprime(steps, terms, 1e-4),
        np.transpose([unknown.bounds for unknown in unknowns]),
        method="dogbox",
        ftol=tol,
        max_nfev=60,
    )
    return best.x, best.jac[: -len(unknowns)] * error


def _check_plausible(misfit: float, unknowns: list[Unknown], steps: FloatArray) -> None:
    """A device far from the start has to fit better to be believed."""
    furthest = np.argmax(np.abs(steps))
    far, unknown = abs(steps[furthest]) > _FAR_STEP, unknowns[furthest]
    if misfit > (_LARGEST_MISFIT / 2 if far else _LARGEST_MISFIT):
        needs = f"needs {unknown.name} = {unknown.value_at(steps[furthest]):.3g} and " * bool(far)
        raise CalibrationError(
            f"the best device {needs}still misses the matrix elements by {misfit:.2g}: check the "
            "circuits, the qubit order and the sign of the imaginary parts"
        )
