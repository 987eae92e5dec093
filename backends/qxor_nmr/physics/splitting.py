"""Pulses on a molecule that is too large for the Taylor series of `kernel`.

Apart from J, each spin has a 4 x 4 Lindblad equation of its own, and weak J is diagonal. A hard
pulse gives J little time, so it is applied as kicks at the Gauss-Legendre nodes of each step
(the SABA splitting of Laskar and Robutel). Drive, detuning and relaxation are exact between kicks.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.linalg import expm

from qxor_nmr.physics.elements import Elements
from qxor_nmr.physics.spins import SpinSystem

_KICKS = 6
# The most that a spin turns in one step, and that its couplings do. They leave about 1e-7.
_STEP_RADIANS, _STEP_J_RADIANS = 4.0, 0.02
_MAX_STEPS = 2000
# -i [P, rho] for P = X and Z, on one spin's elements 00, 01, 10 and 11.
_ABOUT_X, _ABOUT_Z = (
    -1j * (np.kron(pauli, np.eye(2)) - np.kron(np.eye(2), pauli))
    for pauli in (np.array([[0, 1], [1, 0]]), np.diag([1, -1]))
)


def drive_by_splitting(
    elements: Elements,
    states: np.ndarray,
    width_s: np.ndarray,
    detuning_hz: np.ndarray,
    rise_hz: np.ndarray,
    nutation_hz: np.ndarray,
) -> None:
    """Evolve (elements, rows, members) `states` in place, under pulses along x."""
    system = elements.system
    places = _by_spin(system.n_spins)[0][elements.a, elements.b]
    for row in np.flatnonzero(width_s):
        for member in range(states.shape[2]):
            state = np.zeros(4**system.n_spins, dtype=complex)
            state[places] = states[:, row, member]
            fields = detuning_hz[:, row, member], rise_hz[row], nutation_hz[:, row, member]
            states[:, row, member] = _pulsed(system, state, width_s[row], *fields)[places]


def _pulsed(
    system: SpinSystem,
    state: np.ndarray,
    width_s: float,
    detuning_hz: np.ndarray,
    rise_hz: float,
    nutation_hz: np.ndarray,
) -> np.ndarray:
    turning = 2 * np.pi * np.hypot(detuning_hz, nutation_hz).max() / _STEP_RADIANS
    coupling = np.pi * np.abs(system.j_hz).sum(axis=1).max() / _STEP_J_RADIANS
    steps = math.ceil(max(turning, coupling) * width_s)
    if steps > _MAX_STEPS:
        raise ValueError(
            f"a pulse on this molecule of {system.n_spins} spins must last at most "
            f"{width_s * _MAX_STEPS / steps:.2g} s, but one lasts {width_s:g} s"
        )
    nodes, weights = np.polynomial.legendre.leggauss(_KICKS)
    # As fractions of the pulse: its start, the time of each kick, and its end.
    edges = np.array([0, *((np.arange(steps)[:, None] + (nodes + 1) / 2) / steps).ravel(), 1])
    drift = np.outer((edges[:-1] + edges[1:] - 1) / 2, rise_hz * system.field_ratio)
    generators = _relaxation(system) + np.pi * (
        np.multiply.outer(detuning_hz + drift, _ABOUT_Z) + np.multiply.outer(nutation_hz, _ABOUT_X)
    )
    first, *later = expm(generators * width_s * np.diff(edges)[:, None, None, None])
    _, kets, bras = _by_spin(system.n_spins)
    state = _on_each_spin(first, state)
    for weight, maps in zip(np.tile(weights / 2, steps), later, strict=True):
        phases = np.exp(-1j * system.coupling_energy * weight * width_s / steps)
        state = _on_each_spin(maps, state * phases[kets] * phases.conj()[bras])
    return state


def _on_each_spin(maps: np.ndarray, state: np.ndarray) -> np.ndarray:
    # Each product acts on the last axis and moves it to the front, so n of them restore the order.
    for one in maps:
        state = one @ state.reshape(-1, 4).T
    return state.ravel()


def _relaxation(system: SpinSystem) -> np.ndarray:
    """Each spin's Bloch equations, as a (spins, 4, 4) generator."""
    generator = np.zeros((system.n_spins, 4, 4))
    generator[:, 0, 0], generator[:, 3, 0] = -system.up_rate, system.up_rate
    generator[:, 3, 3], generator[:, 0, 3] = -system.down_rate, system.down_rate
    generator[:, 1, 1] = generator[:, 2, 2] = -1 / system.t2_s
    return generator


@lru_cache
def _by_spin(n_spins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where element (a, b) lies with an axis of 4 for each spin; and the a and b at each place."""
    size = 2**n_spins
    paired = np.arange(2 * n_spins).reshape(2, -1).T.ravel()
    flat = np.arange(size**2).reshape([2] * 2 * n_spins).transpose(paired).ravel()
    return np.argsort(flat).reshape(size, size), flat // size, flat % size
