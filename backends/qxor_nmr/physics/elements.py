"""The elements of the density matrix that can be non-zero, and their evolution with the RF off."""

import copy
from functools import lru_cache
from typing import Self

import numpy as np

from qxor_nmr.physics.spins import SpinSystem

# The elements of one block of the generator, its eigenvalues, its eigenvectors and their inverse.
_Block = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class Elements:
    """Lists the elements (a, b) in which only the `coherent` spins differ between a and b.

    A spin that starts along z and is never pulsed stays so, which halves the list. States are
    arrays whose first axis runs over the list.
    """

    def __init__(self, system: SpinSystem, coherent: tuple[int, ...]) -> None:
        self.system, self.coherent = system, coherent
        states = np.arange(len(system.z))
        mask = sum(1 << spin for spin in coherent)
        self.a, self.b = a, b = np.nonzero((states[:, None] ^ states) & ~mask == 0)
        index = np.zeros((len(states), len(states)), dtype=np.int64)
        index[a, b] = np.arange(len(a))
        bits = 1 << np.arange(system.n_spins)[:, None]
        self.places = np.array([a, b, index[b, a]])  # the third is the transposed element, (b, a)
        # By spin and element: the elements that RF couples to (b, a), and the source of T1 flow.
        self.links = np.array([index[b ^ bits, a], index[b, a ^ bits], index[a ^ bits, b ^ bits]])
        # By side, exchanging pair and element: the element that J couples to (b, a), and the rate.
        pairs = np.array(system.exchanges, dtype=np.int64).reshape(-1, 2)
        masks, j = (1 << pairs).sum(axis=1)[:, None], system.j_hz[*pairs.T][:, None]
        self.swaps = np.array([index[b ^ masks, a], index[b, a ^ masks]])
        unlike = [np.bitwise_count(side & masks) == 1 for side in (b, a)]
        self.swap_rate = np.pi * j * np.array(unlike)
        self.swap_bound = 2 * np.pi * np.abs(j).sum()

        # By spin and element: its coherence order, and its Z where that order is 0.
        self.order = (system.z[a] - system.z[b]).T / 2
        self._z = (system.z[a] + system.z[b]).T / 2
        down, up = system.down_rate[:, None], system.up_rate[:, None]
        self._dephasing = 1 / system.t2_s @ np.abs(self.order)
        self.hop_rate = (self._z > 0) * down + (self._z < 0) * up
        self.decay_rate = self._dephasing + ((self._z > 0) * up + (self._z < 0) * down).sum(axis=0)
        self._splittings = [np.unique(j @ self.order, return_inverse=True) for j in system.j_hz]

    def transposed(self) -> Self:
        """The tables for carrying an observable backwards. Only the T1 hops are not symmetric."""
        backwards = copy.copy(self)
        backwards.hop_rate = np.take_along_axis(self.hop_rate, self.links[2], axis=1)
        return backwards

    def turn(self, states: np.ndarray, angles: np.ndarray) -> None:
        """Rotate each spin about z, in place."""
        if angles.any():
            phases = self.system.z_phases(angles)
            states *= phases[self.a] * phases.conj()[self.b]

    def relax(self, states: np.ndarray, duration_s: np.ndarray) -> None:
        """Evolve (elements, rows, members) states under J and relaxation alone, in place.

        In an element, a spin that is not coherent hops between 0 and 1 while its couplings to the
        coherent spins turn the phase either way. That is a 2 x 2 linear equation with a closed
        form, and those of different spins commute, with each other and with detuning.
        """
        from qxor_nmr.physics.kernel import hop

        times = duration_s[:1] if np.ptp(duration_s) == 0 else duration_s
        states *= np.exp(-np.outer(self._dephasing, times))[..., None]
        for spin, (splittings, which) in enumerate(self._splittings):
            up, down = self.system.up_rate[spin], self.system.down_rate[spin]
            bias = (down - up) / 2 - 1j * np.pi * splittings[:, None]
            root = np.sqrt(bias**2 + up * down)
            envelope = np.exp((root - (up + down) / 2) * times)
            loss = -np.expm1(-2 * root * times)
            cosh = envelope * (1 - loss / 2)
            sinh = envelope * np.where(root == 0, times, loss / np.where(root == 0, 1, 2 * root))
            terms = np.array([cosh + bias * sinh, cosh - bias * sinh, sinh])
            hop(states, terms, which, self._z[spin] > 0, self.links[2, spin], self.hop_rate[spin])


@lru_cache(maxsize=64)
def matrix_elements(system: SpinSystem, coherent: tuple[int, ...]) -> Elements:
    return Elements(system, coherent)


def evolve_freely(
    elements: Elements, states: np.ndarray, duration_s: np.ndarray, relative_hz: np.ndarray
) -> None:
    """Evolve with the RF off, in place, also where spins on one channel exchange through J.

    `relative_hz`, as (spins, rows or 1, members), is the part of each detuning that
    does not commute with J. The caller applies the rest as a z rotation.
    """
    if not elements.system.exchanges:
        return elements.relax(states, duration_s)
    relative_hz = np.broadcast_to(relative_hz, (len(relative_hz), *states.shape[1:]))
    lanes = states.reshape(len(states), -1)
    times = np.repeat(duration_s, states.shape[2])
    for detuning, which in alike(relative_hz.reshape(len(relative_hz), -1)):
        for block, rates, vectors, inverse in modes(elements, tuple(detuning)):
            part = np.ix_(block, which)
            lanes[part] = vectors @ (
                np.exp(np.outer(rates, times[which])) * (inverse @ lanes[part])
            )
    return None


def alike(columns: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each distinct column of frequencies, and the indices at which it occurs."""
    if np.ptp(columns, axis=1).max() < 1e-9:
        return [(columns[:, 0].round(9), np.arange(columns.shape[1]))]
    distinct, which = np.unique(columns.round(9), axis=1, return_inverse=True)
    return [(one, np.flatnonzero(which.ravel() == index)) for index, one in enumerate(distinct.T)]


@lru_cache(maxsize=128)
def modes(
    elements: Elements, detuning_hz: tuple[float, ...], heard: tuple[int, ...] | None = None
) -> list[_Block]:
    """The eigenmodes of free evolution: all, or those in the signal of the `heard` spins.

    Free evolution keeps the coherence order of each set of exchanging spins, and of every other
    spin. So the elements that agree in all those orders are one block of the generator.
    """
    system = elements.system
    # Partners share a digit, which holds the sum of their orders.
    digits = system.commuting((2 * system.n_spins + 1.0) ** np.arange(system.n_spins))
    labels = digits @ elements.order
    wanted = np.unique(labels if heard is None else np.intersect1d(labels, -digits[list(heard)]))
    energy = system.coupling_energy + np.pi * system.z @ detuning_hz
    blocks = []
    for block in (np.flatnonzero(labels == label) for label in wanted):
        gaps = energy[elements.a[block]] - energy[elements.b[block]]
        generator = np.diag(-1j * gaps - elements.decay_rate[block])
        exchanged = elements.places[2][elements.swaps[..., block]]
        sources = np.concatenate([elements.links[2][:, block], *exchanged])
        right, left = elements.swap_rate[..., block]
        flows = np.concatenate([elements.hop_rate[:, block], 1j * right, -1j * left])
        link, row = np.nonzero(flows)
        np.add.at(generator, (row, np.searchsorted(block, sources[link, row])), flows[link, row])
        rates, vectors = np.linalg.eig(generator)
        blocks.append((block, rates, vectors, np.linalg.inv(vectors)))
    return blocks
