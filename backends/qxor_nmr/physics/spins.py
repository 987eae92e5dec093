"""A device's true values as arrays, and its evolution while the RF is off."""

from functools import lru_cache

import numpy as np

from ..device import NMRDevice


class SpinSystem:
    """The Hamiltonian and relaxation of a device. With frequencies in Hz,

        H = pi sum_k d_k Z_k + (pi/2) sum_jk J_jk Z_j Z_k + pi sum_k v_k (cos p_k X_k + sin p_k Y_k)

    Each spin relaxes at 1/T1 towards <Z> = its `polarization`, and its coherence decays at 1/T2.
    """

    def __init__(self, device: NMRDevice, polarization: np.ndarray | float = 1.0) -> None:
        def column(key: str, missing: float = 0.0) -> np.ndarray:
            return np.array([getattr(spin, key) or missing for spin in device.spins])

        self.n_spins = device.n_spins
        self.detuning_hz = column("detuning_hz")
        self.nutation_hz = (1 + column("amplitude_error")) / (2 * column("t_pi_s"))
        self.phase_offset_rad = column("phase_offset_rad")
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

        states = np.arange(2**self.n_spins)
        self.z = 1.0 - 2 * (states[:, None] >> np.arange(self.n_spins) & 1)  # (states, spins)
        self.coupling_energy = np.pi / 4 * np.einsum("aj,jk,ak->a", self.z, self.j_hz, self.z)
        # For the matrix element (a, b): each spin's coherence order, and its Z where that is 0.
        self._order = (self.z[:, None] - self.z[None]) / 2
        self._population = (self.z[:, None] + self.z[None]) / 2
        self._dephasing = np.abs(self._order) @ (1 / self.t2_s)
        self.decay_rate = (
            self._dephasing
            + (self._population > 0) @ self.up_rate
            + (self._population < 0) @ self.down_rate
        )
        self.initial_state = np.diag(
            np.where(states, device.preparation_error / states[-1], 1 - device.preparation_error)
        ).astype(complex)

    def z_phases(self, angles: np.ndarray) -> np.ndarray:
        """The diagonal of Rz on every spin: (spins, ...) angles give (states, ...) phases."""
        phases = np.ones((1, *angles.shape[1:]), dtype=complex)
        for half in np.exp(-0.5j * angles):
            phases = np.concatenate([phases * half, phases * half.conj()])
        return phases

    def transverse(self, states: np.ndarray, spin: int) -> np.ndarray:
        """<X> + i <Y> of one spin, for (d, d, ...) states."""
        up = np.flatnonzero(self.z[:, spin] > 0)
        return 2 * states[up | 1 << spin, up].sum(axis=0)

    def turn(self, states: np.ndarray, angles: np.ndarray) -> None:
        """Rotate (d, d, ...) states about z, in place."""
        if angles.any():
            phases = self.z_phases(angles)
            states *= phases[:, None] * phases[None].conj()

    def relax(self, states: np.ndarray, duration_s: np.ndarray) -> np.ndarray:
        """(d, d, rows, members) states after J and relaxation alone, in closed form.

        In a matrix element, a spin that is not coherent hops between 0 and 1 while its couplings
        to the coherent spins turn the phase either way. That is a 2 x 2 linear equation, and those
        of different spins commute, with each other and with detuning.
        """
        times = duration_s[:1] if np.ptp(duration_s) == 0 else duration_s
        times = times[:, None]
        states = states * np.exp(-self._dephasing[..., None, None] * times)
        for spin, (up, down) in enumerate(zip(self.up_rate, self.down_rate, strict=True)):
            z = self._population[..., spin, None, None]
            splittings, which = np.unique(self._order @ self.j_hz[spin], return_inverse=True)
            bias = (down - up) / 2 - 1j * np.pi * splittings[:, None, None]
            root = np.sqrt(bias**2 + up * down)
            envelope = np.exp((root - (up + down) / 2) * times)
            loss = -np.expm1(-2 * root * times)
            cosh = envelope * (1 - loss / 2)
            sinh = envelope * np.where(root == 0, times, loss / np.where(root == 0, 1, 2 * root))
            kept = np.where(z == 0, 1, cosh[which] + z * (bias * sinh)[which])
            if up or down:
                flipped = np.arange(len(states)) ^ (1 << spin)
                hopped = states[flipped[:, None], flipped]
                hopped *= ((z > 0) * down + (z < 0) * up) * sinh[which]
                states *= kept
                states += hopped
            else:
                states *= kept
        return states


@lru_cache(maxsize=32)
def spin_system(device: NMRDevice) -> SpinSystem:
    return SpinSystem(device)
