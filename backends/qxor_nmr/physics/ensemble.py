"""The molecules of the sample, as quadrature nodes over their static field and RF strength."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from qxor_nmr.physics.spins import SpinSystem
from qxor_nmr.pulse.schedule import Segments

_TOLERANCE = 1e-8
_TAIL = 6.0  # standard deviations, beyond which a Gaussian and its transform are below tolerance
_MAX_MEMBERS = 1_000_000


@dataclass(frozen=True)
class Members:
    """The molecules that stand for the ensemble: quadrature nodes and their weights."""

    detuning_hz: np.ndarray  # (spins, members)
    gain: np.ndarray  # (spins, members)
    weights: np.ndarray  # (members,)

    def blocks(self, size: int) -> Iterator["Members"]:
        for first in range(0, len(self.weights), size):
            which = slice(first, first + size)
            yield Members(self.detuning_hz[:, which], self.gain[:, which], self.weights[which])


def turns_of(system: SpinSystem, segments: Segments) -> np.ndarray:
    """How many turns the RF drives in all, as (spins, rows)."""
    return system.nutation_hz[:, None] * (segments.amplitude * segments.width_s).sum(axis=1)


def spread_phases(system: SpinSystem, dephasing_s: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """The most radians that one standard deviation of the field, and of the RF, can add up to."""
    coherent_time = np.minimum(dephasing_s, -math.log(_TOLERANCE) * system.t2_s)
    by_rf = (system.amplitude_spread @ turns).max()
    return 2 * np.pi * np.array([system.detuning_spread_hz @ coherent_time, by_rf])


def members_for(system: SpinSystem, phases: np.ndarray, limit: int = _MAX_MEMBERS) -> Members:
    """Enough members to average to about 1e-8 any sequence within these `spread_phases`.

    The sample has one magnet and one coil, so all spins of a molecule share its place in both.
    """
    (fields, field_weights), (gains, gain_weights) = map(_gaussian_rule, phases)
    _check_size(len(fields) * len(gains), min(limit, _MAX_MEMBERS))
    return Members(
        np.outer(system.detuning_spread_hz, np.repeat(fields, len(gains))),
        1 + np.outer(system.amplitude_spread, np.tile(gains, len(fields))),
        np.outer(field_weights, gain_weights).ravel(),
    )


def few_members(system: SpinSystem, phases: np.ndarray) -> Members:
    """At most 55 members, which average to a few percent where `members_for` would need more."""
    if math.prod(len(_gaussian_rule(phase)[0]) for phase in phases) <= 55:
        return members_for(system, phases)
    fields, gains = ndtri((np.outer([1, 34], np.arange(55)) % 55 + 0.5) / 55)  # Fibonacci's lattice
    detuning = np.outer(system.detuning_spread_hz, fields / fields.std())
    gain = 1 + np.outer(system.amplitude_spread, gains / gains.std())
    return Members(detuning, gain, np.full(55, 1 / 55))


def _gaussian_rule(phase: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights that average exp(i x u) over a standard normal u, for x up to `phase`."""
    # An even grid has its first alias at 2 pi / spacing; it needs fewer nodes once phase is large.
    spacing = 2 * np.pi / (phase + _TAIL)
    half = math.ceil(_TAIL / spacing)
    error = 1.0
    for count in range(1, 2 * half if phase < _TAIL else 0):
        error *= phase**2 / (4 * count - 2)
        if error < _TOLERANCE:
            return _hermite_rule(count)
    _check_size(2 * half)
    nodes = spacing * np.arange(-half, half + 1)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


@lru_cache
def _hermite_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def _check_size(count: int, limit: int = _MAX_MEMBERS) -> None:
    if count > limit:
        raise ValueError(
            f"averaging this sequence over `t2_star_s` and `amplitude_spread` needs {count:,} "
            f"molecules, but the limit is {limit:,}: check that its times are in seconds"
        )
