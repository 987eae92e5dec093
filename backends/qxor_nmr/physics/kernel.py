"""The inner loops: the Lindblad equation as a Taylor series under RF, and T1 hops without it."""

import math
from functools import partial

import numpy as np

from qxor_common.jit import cached_kernel

_STEP_NORM = 6.0
_TOLERANCE = 1e-12


@partial(cached_kernel, fastmath=True, error_model="numpy")
def drive(
    states: np.ndarray,
    levels: np.ndarray,
    rates: np.ndarray,
    norm: np.ndarray,
    places: np.ndarray,
    links: np.ndarray,
    decay_rate: np.ndarray,
    hop_rate: np.ndarray,
    swaps: np.ndarray,
    swap_rate: np.ndarray,
    lanes: tuple[int, ...],
) -> None:
    """Evolve (elements, n) `states` in place, under pulses along x.

    The last of `rates` is the duration. At the fraction s of the way through it,
    H duration = diag(levels[0] + s levels[1]) + sum_k rates[k] X_k + exchange, and `norm` bounds
    the generator. The other arguments are the tables of `Elements`.

    H is real, so the real matrix M = Re(rho) + Im(rho) holds the state and obeys
    dM/dt = -[H, M^T] + relaxation. The states of one block fill the vector lanes. Only the
    length of `lanes` matters: Numba compiles for it, which lets it unroll the inner loops.
    """
    size, n = states.shape
    n_spins, n_lanes = len(hop_rate), len(lanes)
    total = np.zeros((size, n_lanes))
    terms = (np.zeros((size, n_lanes)), np.zeros((size, n_lanes)), np.zeros((size, n_lanes)))
    gap, sweep = np.zeros((size, n_lanes)), np.zeros((size, n_lanes))
    rate = np.zeros((n_spins + 1, n_lanes))
    active = np.zeros((n_spins + 1, 1))
    for first in range(0, n, n_lanes):
        count = min(n_lanes, n - first)
        largest = swept = 0.0
        for lane in range(count):
            largest = max(largest, norm[first + lane])
        if largest == 0:
            continue
        steps = math.ceil(largest / _STEP_NORM)
        for k in range(n_spins + 1):
            active[k, 0] = 0.0
            for lane in range(count):
                rate[k, lane] = rates[k, first + lane] / steps
                active[k, 0] += abs(rate[k, lane])
        for e in range(size):
            a, b = places[0, e], places[1, e]
            for lane in range(count):
                at = first + lane
                total[e, lane] = states[e, at].real + states[e, at].imag
                gap[e, lane] = (levels[0, b, at] - levels[0, a, at]) / steps
                sweep[e, lane] = (levels[1, b, at] - levels[1, a, at]) / (steps * steps)
                swept = max(swept, abs(sweep[e, lane]))

        for _ in range(steps):
            # The three arrays take turns as the last two terms of the series and the new one.
            earlier, last, new = terms
            for e in range(size):
                for lane in range(n_lanes):
                    last[e, lane] = total[e, lane]
                    earlier[e, lane] = 0.0
            order, bound, earlier_bound = 0, 1.0, 0.0
            while bound + swept * earlier_bound > _TOLERANCE:
                earlier, last = terms[order % 3], terms[(order + 1) % 3]
                new = terms[(order + 2) % 3]
                order += 1
                scale = 1.0 / order
                growth = largest / steps * bound + swept * earlier_bound
                bound, earlier_bound = growth * scale, bound
                for e in range(size):
                    mirror, decay = places[2, e], decay_rate[e]
                    for lane in range(n_lanes):
                        new[e, lane] = (
                            gap[e, lane] * last[mirror, lane]
                            + sweep[e, lane] * earlier[mirror, lane]
                            - decay * rate[n_spins, lane] * last[e, lane]
                        )
                    for k in range(n_spins):
                        plus, minus, source = links[0, k, e], links[1, k, e], links[2, k, e]
                        if active[k, 0] > 0:
                            for lane in range(n_lanes):
                                new[e, lane] += rate[k, lane] * (
                                    last[plus, lane] - last[minus, lane]
                                )
                        hop = hop_rate[k, e]
                        if hop > 0:
                            for lane in range(n_lanes):
                                new[e, lane] += hop * rate[n_spins, lane] * last[source, lane]
                    for k in range(swaps.shape[1]):
                        plus, minus = swaps[0, k, e], swaps[1, k, e]
                        right, left = swap_rate[0, k, e], swap_rate[1, k, e]
                        if right != 0 or left != 0:
                            for lane in range(n_lanes):
                                new[e, lane] += rate[n_spins, lane] * (
                                    right * last[plus, lane] - left * last[minus, lane]
                                )
                    for lane in range(n_lanes):
                        new[e, lane] *= scale
                        total[e, lane] += new[e, lane]
            for e in range(size):
                for lane in range(n_lanes):
                    gap[e, lane] += sweep[e, lane]

        for e in range(size):
            for lane in range(count):
                upper, lower = total[e, lane], total[places[2, e], lane]
                states[e, first + lane] = complex(upper + lower, upper - lower) * 0.5


@partial(cached_kernel, fastmath=True)
def hop(
    states: np.ndarray,
    terms: np.ndarray,
    splitting: np.ndarray,
    is_zero: np.ndarray,
    partner: np.ndarray,
    rate: np.ndarray,
) -> None:
    """Mix each element in which a spin `is_zero` with its `partner`, in which that spin is 1.

    `terms[:, splitting, row]` are what each of the two keeps, and what crosses for a `rate` of 1.
    A single row of them serves all rows of the (elements, rows, members) `states`.
    """
    for zero in np.flatnonzero(is_zero):
        one = partner[zero]
        for row in range(states.shape[1]):
            at = splitting[zero], min(row, terms.shape[2] - 1)
            zero_keeps, one_keeps, crosses = terms[0][at], terms[1][at], terms[2][at]
            for member in range(states.shape[2]):
                in_zero, in_one = states[zero, row, member], states[one, row, member]
                states[zero, row, member] = zero_keeps * in_zero + rate[zero] * crosses * in_one
                states[one, row, member] = one_keeps * in_one + rate[one] * crosses * in_zero
