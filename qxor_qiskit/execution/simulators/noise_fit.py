"""Least squares for a device's noise: a scale, and each qubit's readout and precession."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares

from qxor_qiskit._typing import BoolArray, FloatArray
from qxor_qiskit.execution.simulators.device_noise import StatedNoise, confusion
from qxor_qiskit.execution.simulators.evidence import Recorded

# Circuits are simulated at these scales, and interpolated in between.
SCALES = (0.25, 1.0, 2.0, 4.0, 8.0)
# Prior deviations from what is stated: of the scale's logarithm, a chance of misreading, and Hz.
_SPREADS = (0.7, 0.03, 20e3)
# Phases of over a radian have false minima, so the rates are scanned before they are refined.
_SCAN, _SCANNED_CIRCUITS = 15e3 * np.array([0, -1, 1, -2, 2, -3, 3]), 16
# In Hz: the change of a rate that shows its slope, and how far that slope is trusted.
_DIFFERENCE, _LONGEST_STEP = 1e3, 15e3
_LEAST_MISFIT = 0.003


class Figures(NamedTuple):
    """`flips` has each qubit's chances of misreading 0 and 1. `rates` of None are those stated."""

    scale: float
    flips: FloatArray
    rates: FloatArray | None = None


class Fitter:
    """The values of all circuits lie in one array, and all their qubits are numbered from 0."""

    def __init__(self, circuits: Sequence[Recorded], noise: StatedNoise) -> None:
        self._circuits, self._noise = circuits, noise
        self.qubits = sorted({qubit for one in circuits for qubit in one.qubits})
        number = {qubit: at for at, qubit in enumerate(self.qubits)} | {-1: -1}
        self._columns = [[number[qubit] for qubit in one.qubits] for one in circuits]
        self.measured = np.concatenate([one.measured.ravel() for one in circuits])
        rows = [(one, shots) for one in circuits for shots in one.shots]
        sizes = [len(one.pairs) for one, _ in rows]
        self.owners = np.repeat(np.arange(len(rows)), sizes)
        self.shots = np.repeat([shots for _, shots in rows], sizes)
        self._is_lopsided = np.repeat([not one.by_service.readout for one, _ in rows], sizes)
        # For each value its two qubits, and where their own values are. -1 stands for none.
        reads = [(row, pair) for row, (one, _) in enumerate(rows) for pair in one.pairs]
        place = {(row, pair[0]): at for at, (row, pair) in enumerate(reads) if pair[1] < 0}
        self._read = np.array([[number[pair[side]] for _, pair in reads] for side in (0, 1)])
        self._factors = np.array(
            [[place.get((r, pair[side]), -1) for r, pair in reads] for side in (0, 1)]
        )

        tables = np.array([noise.confusions.get(qubit, np.eye(2)) for qubit in self.qubits])
        self.stated = Figures(1.0, tables[:, [1, 0], [0, 1]])
        self._stated_rates = np.array([noise.precession.get(q, 0.0) for q in self.qubits], float)
        self._curves: dict[bytes, CubicSpline] = {}

    def misses(self, figures: Figures) -> FloatArray:
        """Each simulated value, minus the measured one."""
        return self._misses(self._curve(figures.rates)(figures.scale), figures.flips)

    def refined(self, figures: Figures, used: BoolArray, steps: int = 2) -> Figures:
        """The likeliest figures near these, given the `used` values."""
        for _ in range(steps):
            figures = self._step(figures, used)
        return figures

    def scanned(self, figures: Figures, used: BoolArray) -> Figures:
        """With the best rates on a grid, if their effects are taken to add up."""
        used = used & np.isin(self.owners, np.unique(self.owners[used])[:_SCANNED_CIRCUITS])
        size, weights = len(self.qubits), self._weights(figures, used)
        base = self._curve(figures.rates)(figures.scale)
        start = figures._replace(rates=self._stated_rates)
        effects = np.array([self._effects(start, change, used) for change in _SCAN])
        chosen = np.zeros(size, int)
        for qubit in [*range(size)] * 3:
            base = base - effects[chosen[qubit], qubit]
            costs = [
                np.sum((weights * self._misses(base + effect, figures.flips)) ** 2)
                for effect in effects[:, qubit]
            ]
            chosen[qubit] = np.argmin(costs + (_SCAN / _SPREADS[2]) ** 2)
            base += effects[chosen[qubit], qubit]
        return figures._replace(rates=self._stated_rates + _SCAN[chosen])

    def noise(self, figures: Figures) -> StatedNoise:
        noise, (scale, flips, rates) = self._noise, figures
        confusions = {q: confusion(*own) for q, own in zip(self.qubits, flips, strict=True)}
        precession = {} if rates is None else dict(zip(self.qubits, rates.tolist(), strict=True))
        return noise.replaced(
            scale=noise.scale * scale,
            confusions=noise.confusions | confusions,
            precession=noise.precession | precession,
        )

    def _step(self, figures: Figures, used: BoolArray) -> Figures:
        """The best figures if the values were linear in the rates: a step of Gauss and Newton."""
        curve, weights = self._curve(figures.rates), self._weights(figures, used)
        slopes, moved, n_flips = np.empty((0, len(weights))), np.empty(0), figures.flips.size
        if figures.rates is not None:
            slopes = self._effects(figures, _DIFFERENCE, used) / _DIFFERENCE
            moved = figures.rates - self._stated_rates

        def residuals(x: FloatArray) -> FloatArray:
            (scale,), flips, changes = np.split(x, [1, 1 + n_flips])
            misses = self._misses(curve(scale) + changes @ slopes, flips.reshape(-1, 2))
            # The readout's prior has heavy tails, since now and then a qubit is nearly dead.
            readout = np.arcsinh((flips - self.stated.flips.ravel()) / _SPREADS[1])
            priors = np.log(scale) / _SPREADS[0], readout, (moved + changes) / _SPREADS[2]
            return np.hstack([(weights * misses)[used], *priors])

        counts = [1, n_flips, len(moved)]
        x = least_squares(
            residuals,
            np.hstack([figures.scale, figures.flips.ravel(), np.zeros_like(moved)]),
            bounds=np.repeat(
                [[SCALES[0], 0, -_LONGEST_STEP], [SCALES[-1], 1, _LONGEST_STEP]], counts, 1
            ),
            x_scale=np.repeat(_SPREADS, counts),
            ftol=1e-4,
            jac_sparsity=self._sparsity(used, len(moved)),
        ).x
        rates = None if figures.rates is None else figures.rates + x[1 + n_flips :]
        return Figures(float(x[0]), x[1 : 1 + n_flips].reshape(-1, 2), rates)

    def _sparsity(self, used: BoolArray, n_rates: int) -> sparse.csr_array:
        """Which figures each residual depends on. A value takes the flips of its own qubits."""
        is_read = (self._read[:, used, None] == np.arange(len(self.qubits))).any(axis=0)
        shared = np.ones((len(is_read), 1), bool)
        values = np.hstack([shared, is_read.repeat(2, axis=1), shared.repeat(n_rates, axis=1)])
        return sparse.csr_array(np.vstack([values, np.eye(values.shape[1], dtype=bool)]))

    def _weights(self, figures: Figures, used: BoolArray) -> FloatArray:
        """One over each value's deviation: its shot noise, and what these figures leave besides."""
        misfit = np.mean((self.misses(figures) ** 2 - 1 / self.shots)[used])
        return used / np.sqrt(1 / self.shots + max(misfit, _LEAST_MISFIT**2))

    def _misses(self, values: FloatArray, flips: FloatArray) -> FloatArray:
        """Readout turns each Z into slope * Z + offset, also within a product."""
        slopes = np.append(1 - flips.sum(axis=1), 1)[self._read]
        offsets = np.append(flips[:, 1] - flips[:, 0], 0)[self._read] * self._is_lopsided
        leaks = slopes * np.append(values, 1)[self._factors] * offsets[::-1]
        return slopes.prod(0) * values + leaks.sum(0) + offsets.prod(0) - self.measured

    def _curve(self, rates: FloatArray | None) -> CubicSpline:
        """The values before readout, as a function of the scale."""
        if (key := b"" if rates is None else rates.tobytes()) not in self._curves:
            table = [
                np.hstack(
                    [
                        one.simulate(scale, None if rates is None else rates[None, own])[0]
                        for one, own in zip(self._circuits, self._columns, strict=True)
                    ]
                )
                for scale in SCALES
            ]
            self._curves[key] = CubicSpline(SCALES, table)
        return self._curves[key]

    def _effects(self, figures: Figures, change: float, used: BoolArray) -> FloatArray:
        """What this change in each qubit's rate does to the values, shaped (qubits, values)."""
        assert figures.rates is not None
        nearest = min(SCALES, key=lambda one: abs(np.log(one / figures.scale)))
        effects, end = np.zeros((len(self.qubits), len(used))), 0
        for one, own in zip(self._circuits, self._columns, strict=True):
            values = slice(end, end := end + one.measured.size)
            if change and used[values].any():
                trials = figures.rates[own] + change * np.eye(len(own) + 1, len(own))
                found = one.simulate(nearest, trials)
                effects[own, values] = found[:-1] - found[-1]
        return effects


def fit_seconds(circuit: Recorded, has_rates: bool) -> float:
    """About how long the simulations of one circuit take, over a whole fit."""
    seconds = len(SCALES) * circuit.seconds(1, False)
    if has_rates:
        # Three curves, and then as many trials as the scan and three steps take.
        seconds += 3 * len(SCALES) * circuit.seconds(1, True)
        seconds += 6 * circuit.seconds(len(circuit.qubits) + 1, True)
    return seconds
