"""Optimal control: a shaped pulse's error on several machines, and the search that minimises it.

The search is Levenberg-Marquardt. The Jacobian of every matrix element costs little more than the
gradient of the fidelity, and with it a design takes tens of steps in place of thousands.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, hadamard

from qxor_nmr.physics.spins import SpinSystem
from qxor_nmr.physics.unitaries import hamiltonians
from qxor_nmr.pulse.sequence import Pulse, PulseSequence

_MAX_STEPS = 300
_PATIENCE = 20  # steps over which the rate of progress is judged
_CHECKS = 48  # random machines on which a result is validated
_ADDED = 6  # how many of the worst of those are added to the training cases
_REFINEMENTS = 3  # how many times that may happen
# The last steps give the believed machine this weight, where all the others have under 1 in total.
_CENTRE_WEIGHT = 30.0
_POLISH_STEPS = 15


class Cases(NamedTuple):
    """Machines near the believed one: (channels, cases) errors, and the weight of each."""

    detuning_hz: np.ndarray
    amplitude_error: np.ndarray
    weights: np.ndarray

    @classmethod
    def within(cls, n_channels: int, detuning_hz: float, amplitude_error: float) -> "Cases":
        """The centre of these ranges, and the corners that the rows of a Hadamard matrix pick."""
        signs = hadamard(1 << (2 * n_channels - 1).bit_length())[: 2 * n_channels]
        corners = np.repeat([detuning_hz, amplitude_error], n_channels)[:, None] * signs
        points = np.unique(np.hstack([0 * corners, corners, -corners]) + 0.0, axis=1)
        return cls.at(points.reshape(2, n_channels, -1))

    @classmethod
    def at(cls, points: np.ndarray) -> "Cases":
        """The cases at (2, channels, cases) points. The centre counts for a third."""
        is_off = points.any(axis=(0, 1))
        weights = np.where(is_off, 2 / max(is_off.sum(), 1), 1)
        return cls(points[0], points[1], weights / weights.sum())


class Trial(NamedTuple):
    """Some controls, their infidelity in each case, and what their Jacobian is computed from."""

    controls: np.ndarray
    infidelities: np.ndarray
    errors: np.ndarray  # (cases, d, d): the goal undone after the pulse, without its phase
    energies: np.ndarray  # (slices, cases, d), times the width of a slice
    bases: np.ndarray  # (slices, cases, d, d): each slice's eigenvectors, at phase 0
    phases: np.ndarray  # (slices, d)
    so_far: np.ndarray  # (slices + 1, cases, d, d): the propagator up to each slice


class ControlProblem:
    """Equal slices on each channel, played at the carrier of its spin in `leads`.

    The controls are a complex number w for each channel and slice, and then, with `virtual_z`, a
    final frame for each spin. A slice has amplitude `limit` sin|w| and the phase of w, so no value
    of the controls breaks the limit. `pauses_s` are waits before each slice and after the last.
    """

    def __init__(
        self,
        system: SpinSystem,
        goal: np.ndarray,
        leads: list[int],
        limits: np.ndarray,
        widths: tuple[int, float],
        virtual_z: bool,
        pauses_s: np.ndarray | None = None,
    ) -> None:
        self._system, self._leads, self._limits = system, leads, limits
        (self._n_slices, self._width_s), self._virtual_z = widths, virtual_z
        self.size = 2 * len(leads) * self._n_slices + system.n_spins * virtual_z
        self._feels = np.array([np.isin(range(system.n_spins), c) for c in system.channels]).T
        self._shift_hz = system.shift_hz - self._feels @ system.shift_hz[leads]
        self._pauses_s = np.zeros(self._n_slices + 1) if pauses_s is None else pauses_s
        duration = self._n_slices * self._width_s + self._pauses_s.sum()
        turned = system.z_phases(2 * np.pi * self._shift_hz * duration)
        self._goal = turned[:, None] * goal
        self._channel_z = system.z @ self._feels
        flips = (system.z[:, None] != system.z).astype(float)
        flips *= flips.sum(axis=2, keepdims=True) == 1
        self._drives = np.moveaxis(np.pi * (flips * system.nutation_hz) @ self._feels, -1, 0)

    def sequence(self, controls: np.ndarray) -> PulseSequence:
        drive, frames = self._split(controls)
        drive = self._limits[:, None] * np.sinc(np.abs(drive) / np.pi) * drive
        channels: list[list[Pulse]] = [[] for _ in frames]
        for lead, limit, slices in zip(self._leads, self._limits, drive, strict=True):
            for pause, one in zip(self._pauses_s[:-1], slices, strict=True):
                pulse = Pulse(self._width_s, min(abs(one), limit), np.angle(one) % (2 * np.pi))
                channels[lead] += [Pulse(pause, 0), pulse] if pause else [pulse]
            channels[lead] += [Pulse(self._pauses_s[-1], 0)] if self._pauses_s[-1] else []
        return PulseSequence(channels, frames.tolist())

    def controls_for(self, drive: np.ndarray) -> np.ndarray:
        """The controls nearest to complex amplitudes, with the final frames that suit them."""
        radius = np.arcsin(np.minimum(np.abs(drive) / self._limits[:, None], 0.99))
        controls = np.zeros(self.size)
        own, frames = self._split(controls)
        own[:] = radius * np.exp(1j * np.angle(drive))
        error = self.attempt(controls, Cases.within(len(self._leads), 0, 0)).errors[0].diagonal()
        for spin, z in enumerate(self._system.z.T):
            frames[spin] = np.angle(np.vdot(error[z < 0], error[z > 0]))
        return controls

    def attempt(self, controls: np.ndarray, cases: Cases) -> Trial:
        system, (drive, frames) = self._system, self._split(controls)
        amplitude = self._limits[:, None] * np.sin(np.abs(drive))
        gain = system.nutation_hz[:, None] * (1 + self._feels @ cases.amplitude_error)
        detuning = self._shift_hz[:, None] + self._feels @ cases.detuning_hz
        nutation = (self._feels @ amplitude)[..., None] * gain[:, None]
        energies, bases = np.linalg.eigh(hamiltonians(system, detuning[:, None], nutation))
        energies *= self._width_s
        phases = np.exp(-0.5j * self._channel_z @ np.angle(drive)).T
        steps = (bases * np.cos(energies)[..., None, :]) @ bases.mT + 0j
        steps.imag = (bases * -np.sin(energies)[..., None, :]) @ bases.mT
        steps *= (phases[:, :, None] * phases.conj()[:, None])[:, None]
        size = len(self._goal)
        so_far = np.empty((len(steps) + 1, *steps.shape[1:]), dtype=complex)
        so_far[0] = np.eye(size)
        for index in np.flatnonzero(self._pauses_s).tolist():
            # A pause commutes with the channels' phases, so the slopes need not know of it.
            still, vectors = np.linalg.eigh(hamiltonians(system, detuning, 0 * gain))
            wait = (vectors * np.exp(-1j * still * self._pauses_s[index])[:, None]) @ vectors.mT
            before = steps[index - 1] if index else so_far[0]
            before[:] = wait @ before
        for index, step in enumerate(steps):
            np.matmul(step, so_far[index], out=so_far[index + 1])
        errors = (self._goal.conj().T * system.z_phases(frames)) @ so_far[-1]
        overlaps = np.einsum("caa->c", errors) / size
        errors *= np.exp(-1j * np.angle(overlaps))[:, None, None]
        infidelities = (1 - np.abs(overlaps) ** 2) * size / (size + 1)
        return Trial(controls, infidelities, errors, energies, bases, phases, so_far)

    def linearised(self, trial: Trial, cases: Cases) -> tuple[np.ndarray, np.ndarray]:
        """Residuals r and slopes J, such that J^T r is the gradient of the mean of d - |trace|.

        A small change of a control multiplies the unitary by exp(-i G). Its slopes are the real
        plus the imaginary parts of G, and the residuals those of the error's own generator.
        """
        drive, _ = self._split(trial.controls)
        radius, angle = np.maximum(np.abs(drive), 1e-7), np.angle(drive)
        bases, so_far, energies = trial.bases, trial.so_far, trial.energies
        into = (trial.phases.conj()[:, None, :, None] * so_far[:-1]).view(float)
        into = (bases.mT @ into).view(complex)
        out_of = np.ascontiguousarray(into.conj().mT)
        back = np.ascontiguousarray(so_far.conj().mT)
        # The mean of exp(i gap s) over a slice carries a change of H into its eigenbasis exactly.
        halves = np.exp(0.5j * energies)
        mean = halves[..., None] * halves.conj()[..., None, :]
        gaps = (energies[..., None] - energies[..., None, :]) / 2
        mean *= np.divide(mean.imag, gaps, out=np.ones_like(gaps), where=np.abs(gaps) > 1e-7)
        root, columns = np.sqrt(cases.weights)[:, None, None], []
        for channel, operator in enumerate(self._drives):
            outwards = _real(out_of @ (mean * (bases.mT @ operator @ bases)) @ into)
            outwards *= root * (1 + cases.amplitude_error[channel])[:, None, None]
            around = root * np.diff(_real(back * self._channel_z[:, channel] @ so_far), axis=0)
            along = self._width_s * self._limits[channel] * np.cos(radius[channel])
            across, cos, sin = 0.5 / radius[channel], np.cos(angle[channel]), np.sin(angle[channel])
            both = np.stack([outwards, around], axis=1).reshape(len(outwards), 2, -1)
            turn = np.array([[along * cos, -across * sin], [along * sin, across * cos]])
            columns.append((turn.transpose(2, 0, 1) @ both).reshape(2 * len(both), -1))
        if self._virtual_z:
            frames = root * _real(back[-1] * self._system.z.T[:, None, None] / 2 @ so_far[-1])
            columns.append(frames.reshape(len(frames), -1))
        residuals = root * _real(0.5j * (trial.errors - trial.errors.conj().mT))
        return residuals.ravel(), np.concatenate(columns).T

    def _split(self, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = 2 * len(self._leads) * self._n_slices
        frames = controls[count:] if self._virtual_z else np.zeros(self._system.n_spins)
        return controls[:count].view(complex).reshape(len(self._leads), -1), frames


def solve_over_ranges(
    problem: ControlProblem,
    ranges: Cases,
    controls: np.ndarray,
    goal: float,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> Trial:
    """The optimised `controls`, with their infidelities on random machines within `ranges`.

    Training begins a little inside the corners. If the pulses fit those cases but not the ones
    between them, the worst of those are added and training goes on. Each step's infidelity is
    given to `report`.
    """
    cases = Cases(0.85 * ranges.detuning_hz, 0.85 * ranges.amplitude_error, ranges.weights)
    if len(cases.weights) == 1:
        return _solve(problem, cases, controls, goal, report)
    reach = np.array([ranges.detuning_hz.max(), ranges.amplitude_error.max()])[:, None, None]
    for _ in range(1 + _REFINEMENTS):
        trained = _solve(problem, cases, controls, 0.8 * goal, report)
        controls = trained.controls
        if reached := trained.infidelities @ cases.weights <= goal:
            # A few steps more, so that a well-tuned machine loses next to nothing.
            is_off = np.any(cases[:2], axis=(0, 1))
            centred = cases._replace(weights=np.where(is_off, cases.weights, _CENTRE_WEIGHT))
            trained = _solve(problem, centred, controls, 1e-12, report, _POLISH_STEPS)
            controls = trained.controls
        points = reach * rng.uniform(-1, 1, (2, len(cases.detuning_hz), _CHECKS))
        parts = [Cases.at(part) for part in np.split(points, 6, axis=2)]
        checks = np.concatenate([problem.attempt(controls, part).infidelities for part in parts])
        if checks.mean() <= goal or not reached:
            break
        worst = points[..., np.argsort(checks)[-_ADDED:]]
        cases = Cases.at(np.concatenate([np.array(cases[:2]), worst], axis=2))
    return trained._replace(infidelities=checks)


def _real(hermitian: np.ndarray) -> np.ndarray:
    return hermitian.real + hermitian.imag


def _solve(
    problem: ControlProblem,
    cases: Cases,
    start: np.ndarray,
    goal: float,
    report: Callable[[float], None],
    steps: int = _MAX_STEPS,
) -> Trial:
    """Improve `start` until its mean infidelity is at most `goal`, or will not get there."""
    trial, damping = problem.attempt(start, cases), 1.0
    history = [trial.infidelities @ cases.weights]
    while history[-1] > goal and len(history) <= steps and not _is_stuck(history, goal):
        report(history[-1])
        residuals, slopes = problem.linearised(trial, cases)
        is_wide = len(slopes) < problem.size
        gram = slopes @ slopes.T if is_wide else slopes.T @ slopes
        pull = residuals if is_wide else residuals @ slopes
        for _ in range(12):
            # A damping that falls with the error suits both the start and the end of the search.
            ridge = (damping * np.sqrt(history[-1]) + 1e-10) * np.eye(len(gram))
            step = cho_solve(cho_factor(gram + ridge, check_finite=False), pull, check_finite=False)
            step = step @ slopes if is_wide else step
            new = problem.attempt(trial.controls - step, cases)
            if new.infidelities @ cases.weights < history[-1]:
                trial, damping = new, damping / 2
                break
            damping *= 5
        else:
            break
        history.append(trial.infidelities @ cases.weights)
    return trial


def _is_stuck(history: list[float], goal: float) -> bool:
    """Whether the steps that are left could not reach the goal, even at the recent pace."""
    if len(history) <= 2 * _PATIENCE:
        return False
    pace = np.log(history[-1 - _PATIENCE] / history[-1]) / _PATIENCE
    return pace * (_MAX_STEPS - len(history)) < np.log(history[-1] / goal)
