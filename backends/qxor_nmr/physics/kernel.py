"""The Lindblad equation while the RF is on, summed as a Taylor series to rounding error."""

import math

import numpy as np
from numba import njit

_LANES = 32
_STEP_NORM = 6.0
_TOLERANCE = 1e-13


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def drive(
    states: np.ndarray,
    energy: np.ndarray,
    sweep: np.ndarray,
    nutation: np.ndarray,
    duration: np.ndarray,
    norm: np.ndarray,
    decay_rate: np.ndarray,
    hop_rate: np.ndarray,
) -> None:
    """Evolve (d, d, n) `states` in place for `duration` (n), under pulses along x.

    At the fraction s of the way, H duration = diag(energy + s sweep) + sum_k nutation_k X_k.
    `norm` (n) bounds the generator. `hop_rate[k, bit]` is how fast spin k falls into that bit.

    H is real, so the real matrix M = Re(rho) + Im(rho) holds the state and obeys
    dM/dt = -[H, M^T] + relaxation. The states of one block fill the vector lanes.
    """
    d, _, n = states.shape
    n_spins = len(nutation)
    total = np.zeros((d * d, _LANES))
    terms = np.zeros((3, d * d, _LANES))
    levels = np.zeros((2, d, _LANES))
    rates = np.zeros((n_spins + 1, _LANES))
    driven = np.zeros(n_spins)
    sums = np.zeros(_LANES)
    for first in range(0, n, _LANES):
        count = min(_LANES, n - first)
        largest = swept = 0.0
        for lane in range(count):
            largest = max(largest, norm[first + lane])
        if largest == 0:
            continue
        steps = math.ceil(largest / _STEP_NORM)
        for k in range(n_spins):
            driven[k] = 0.0
            for lane in range(count):
                rates[k, lane] = nutation[k, first + lane] / steps
                driven[k] += abs(rates[k, lane])
        for lane in range(count):
            rates[n_spins, lane] = duration[first + lane] / steps
        for a in range(d):
            for lane in range(count):
                levels[0, a, lane] = energy[a, first + lane] / steps
                levels[1, a, lane] = sweep[a, first + lane] / (steps * steps)
                swept = max(swept, 2 * abs(levels[1, a, lane]))
            for b in range(d):
                for lane in range(count):
                    element = states[a, b, first + lane]
                    total[a * d + b, lane] = element.real + element.imag

        for _ in range(steps):
            for index in range(d * d):
                for lane in range(_LANES):
                    terms[0, index, lane] = total[index, lane]
            order, bound, earlier_bound = 0, 1.0, 0.0
            while bound + swept * earlier_bound > _TOLERANCE:
                earlier, last, new = (order + 2) % 3, order % 3, (order + 1) % 3
                order += 1
                scale = 1.0 / order
                bound, earlier_bound = (
                    (largest / steps * bound + swept * earlier_bound) * scale,
                    bound,
                )
                for a in range(d):
                    for b in range(d):
                        here, mirror, decay = a * d + b, b * d + a, decay_rate[a, b]
                        for lane in range(_LANES):
                            gap = levels[0, b, lane] - levels[0, a, lane]
                            sums[lane] = (
                                gap * terms[last, mirror, lane]
                                - decay * rates[n_spins, lane] * terms[last, here, lane]
                            )
                        if swept > 0 and order > 1:
                            for lane in range(_LANES):
                                gap = levels[1, b, lane] - levels[1, a, lane]
                                sums[lane] += gap * terms[earlier, mirror, lane]
                        for k in range(n_spins):
                            a_flip, b_flip = a ^ (1 << k), b ^ (1 << k)
                            if driven[k] > 0:
                                for lane in range(_LANES):
                                    sums[lane] += rates[k, lane] * (
                                        terms[last, b_flip * d + a, lane]
                                        - terms[last, b * d + a_flip, lane]
                                    )
                            hop = hop_rate[k, a >> k & 1]
                            if hop > 0 and (a ^ b) >> k & 1 == 0:
                                for lane in range(_LANES):
                                    source = terms[last, a_flip * d + b_flip, lane]
                                    sums[lane] += hop * rates[n_spins, lane] * source
                        for lane in range(_LANES):
                            terms[new, here, lane] = scale * sums[lane]
                            total[here, lane] += scale * sums[lane]
            for a in range(d):
                for lane in range(_LANES):
                    levels[0, a, lane] += levels[1, a, lane]

        for a in range(d):
            for b in range(d):
                for lane in range(count):
                    upper, lower = total[a * d + b, lane], total[b * d + a, lane]
                    states[a, b, first + lane] = complex(upper + lower, upper - lower) * 0.5
