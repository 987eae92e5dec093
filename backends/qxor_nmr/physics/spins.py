"""A device's true values as arrays."""

from functools import lru_cache
from itertools import combinations

import numpy as np

from qxor_nmr.device import NMRDevice

# Spin 0's polarisation in a desktop magnet, roughly. Thermal signals are given in units of it.
THERMAL_POLARIZATION = 1e-6


class SpinSystem:
    """The Hamiltonian and relaxation of a device. With frequencies in Hz,

        H = pi sum_k d_k Z_k + (pi/2) sum_jk J_jk Z_j Z_k + pi sum_k v_k (cos p_k X_k + sin p_k Y_k)

    Spins on one channel also have (pi/2) J_jk (X_j X_k + Y_j Y_k), listed in `exchanges`. Their
    detunings d count from the carrier of the channel's first spin. In a large molecule those terms
    are replaced by the shift that they give each line, as in a first-order spectrum.

    Each spin relaxes at 1/T1 towards <Z> = its `polarization`, and its coherence decays at 1/T2.
    """

    def __init__(self, device: NMRDevice, polarization: np.ndarray | float = 1.0) -> None:
        def column(key: str, missing: float = 0.0) -> np.ndarray:
            return np.array([getattr(spin, key) or missing for spin in device.spins])

        self.n_spins = device.n_spins
        self.channels = device.channels
        self.shared_channels = [spins for spins in self.channels if len(spins) > 1]
        self.shift_hz, shares = np.zeros(self.n_spins), np.zeros(self.n_spins, dtype=bool)
        for spins in self.shared_channels:
            self.shift_hz[spins] = column("larmor_hz")[spins] - device.spins[spins[0]].larmor_hz
            shares[spins] = True
        self.detuning_hz = column("detuning_hz") + self.shift_hz
        self.nutation_hz = (1 + column("amplitude_error")) / (2 * column("t_pi_s"))
        # On a shared channel the error of phase goes with the pulse, whichever spin feels it.
        self.phase_offset_rad = column("phase_offset_rad") * ~shares
        self.tone_phase_rad = (column("phase_offset_rad") * shares)[:, None, None]
        self.field_ratio = column("larmor_hz") / device.spins[0].larmor_hz
        self.amplitude_spread = column("amplitude_spread")
        self.t2_s = column("coherence_time_s")
        # A Gaussian spread of this width brings the coherence down to 1/e at T2*.
        t2_star = column("t2_star_s", np.inf)
        self.detuning_spread_hz = np.sqrt(np.maximum(1 / t2_star - 1 / self.t2_s, 0) / t2_star / 2)
        self.detuning_spread_hz /= np.pi
        self.down_rate = (1 + polarization) / (2 * column("t1_s", np.inf))
        self.up_rate = (1 - polarization) / (2 * column("t1_s", np.inf))
        self.j_hz = np.zeros((self.n_spins, self.n_spins))
        for coupling in device.couplings:
            a, b = coupling.spins
            self.j_hz[a, b] = self.j_hz[b, a] = coupling.j_hz + coupling.j_error_hz
        self.exchanges = [
            (a, b)
            for spins in self.shared_channels
            for a, b in combinations(spins, 2)
            if self.j_hz[a, b]
        ]
        if device.is_large:
            self._couple_weakly()
        self.exchanging = np.isin(range(self.n_spins), self.exchanges)

        states = np.arange(2**self.n_spins)
        self.z = 1.0 - 2 * (states[:, None] >> np.arange(self.n_spins) & 1)  # (states, spins)
        self.coupling_energy = np.pi / 4 * np.einsum("aj,jk,ak->a", self.z, self.j_hz, self.z)
        self.initial_state = np.diag(
            np.where(states, device.preparation_error / states[-1], 1 - device.preparation_error)
        ).astype(complex)

    def _couple_weakly(self) -> None:
        """Move each exchanging pair apart to sqrt(gap^2 + J^2), as in an AB quartet."""
        plain = self.detuning_hz.copy()
        for a, b in self.exchanges:
            gap = plain[a] - plain[b]
            push = (np.copysign(np.hypot(gap, self.j_hz[a, b]), gap) - gap) / 2
            self.detuning_hz[[a, b]] += push, -push
        self.exchanges = []

    def commuting(self, detuning_hz: np.ndarray) -> np.ndarray:
        """The part of (spins, ...) detunings that commutes with all of J: what partners share."""
        if not self.exchanges:
            return detuning_hz
        common = detuning_hz.copy()
        for spins in self.shared_channels:
            partners = [spin for spin in spins if self.exchanging[spin]]
            common[partners] = detuning_hz[partners[:1]]
        return common

    def z_phases(self, angles: np.ndarray) -> np.ndarray:
        """The diagonal of Rz on every spin: (spins, ...) angles give (states, ...) phases."""
        phases = np.ones((1, *angles.shape[1:]), dtype=complex)
        for half in np.exp(-0.5j * angles):
            phases = np.concatenate([phases * half, phases * half.conj()])
        return phases


@lru_cache(maxsize=32)
def spin_system(device: NMRDevice, polarization: float | None = None) -> SpinSystem:
    """Given spin 0's `polarization`, it starts in thermal equilibrium and returns to it."""
    if polarization is None:
        return SpinSystem(device)
    each = polarization * spin_system(device).field_ratio
    system = SpinSystem(device, each)
    system.initial_state = np.diag(np.prod((1 + system.z * each) / 2, axis=1)).astype(complex)
    return system
