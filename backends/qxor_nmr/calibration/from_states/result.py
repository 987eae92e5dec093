"""A device fitted to states, and which of its keys the states determine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.linalg import qr

from qxor_nmr._util import html_table, pyplot_axes
from qxor_nmr.calibration.from_states.held_out import HeldOutDistances
from qxor_nmr.calibration.from_states.unknowns import Unknown
from qxor_nmr.calibration.least_squares import FloatArray
from qxor_nmr.device import NMRDevice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

# Determined means known to better than this share of the plausible range.
_DETERMINED = 0.5
# Smaller weights are dropped from a combination, to keep its formula readable.
_NEGLIGIBLE = 0.03

Status = Literal["determined", "weakly determined", "only in combination", "not determined"]


@dataclass(frozen=True)
class KeyEstimate:
    """One key, such as "detuning_hz[0]". It has a `standard_error` if it is known on its own."""

    name: str
    before: float
    value: float
    standard_error: float | None
    status: Status


@dataclass(frozen=True)
class Combination:
    """A weighted sum that the states determine, although they determine none of its terms."""

    weights: Mapping[str, float]
    value: float
    standard_error: float

    @property
    def formula(self) -> str:
        first, *others = self.weights.items()
        signed = (f" {'-' if weight < 0 else '+'} {abs(weight):.3g} {t}" for t, weight in others)
        return first[0] + "".join(signed)


@dataclass(frozen=True)
class DeviceFit:
    """What `fit_device` found.

    Attributes
    ----------
    device : NMRDevice
        A key that is not determined keeps its starting value. Keys known only in combination hold
        one of many sets of values that fit equally well: the nearest to the start.
    estimates : tuple of KeyEstimate
        Each key's value and status, which `table` lists.
    combinations : tuple of Combination
        The sums that the states determine, although they determine none of the terms.
    error : float
        The standard error of a population, or of a matrix element's real or imaginary part.
    measured, predicted, predicted_before : tuple of array
        The matrices or populations, and those of the best fit and of the starting device.
    held_out : HeldOutDistances or None
        The check on circuits that were left out. There is none for a single circuit.
    explains_data : bool
        If not, no key is determined, and `verdict` says why.
    misreading : str or None
        The sign or qubit order that the matrices seem to have, if that is the reason.
    repeat_distance : float or None
        The mean trace distance by which repeats scatter, if there are enough. No model gets nearer.

    Notes
    -----
    The plausible ranges are 100 Hz of detuning, 30 Hz of J, 0.3 rad of phase, and 0.1 of amplitude,
    preparation error and RF spread (fitted as its square). A relaxation time, if the device has it,
    may change by a factor of e. Each key has one of four statuses.

    - "determined": its standard error is under half of its range.
    - "weakly determined": it is not, but the starting value fits worse.
    - "only in combination": the data fix only a sum. Free precession with the partner in 0, for
      example, gives only `detuning_hz[0] + 0.5 j_error_hz[0,1]`.
    - "not determined": the data say too little.

    No fit is returned if the best device misses the elements by more than 0.1 (root mean square),
    or by more than 0.05 with a key over four ranges from its start.
    """

    device: NMRDevice
    estimates: tuple[KeyEstimate, ...]
    combinations: tuple[Combination, ...]
    error: float
    measured: tuple[np.ndarray, ...]
    predicted: tuple[np.ndarray, ...]
    predicted_before: tuple[np.ndarray, ...]
    held_out: HeldOutDistances | None
    explains_data: bool
    misreading: str | None = None
    repeat_distance: float | None = None

    @property
    def verdict(self) -> str:
        """The result of the check, in words."""
        check = "A single circuit leaves none to hold out."
        if self.held_out:
            check = (
                "Held-out states lie at a mean trace distance of {fit:.3f} from the fit, "
                "{depolarising:.3f} from depolarising noise and {ideal:.3f} from the ideal circuit."
            ).format(**self.held_out.means())
        if self.repeat_distance is not None:
            check += f" Repeats scatter by {self.repeat_distance:.3f}, which no model can beat."
        if self.explains_data:
            return check
        cause = "It stays far from them. If that is only noise, state its size as `error`."
        if self.repeat_distance is not None:
            cause = "It misses them by more than their noise."
        if self.held_out and self.held_out.is_behind:
            cause = "Plain depolarising noise predicts them better."
        if self.misreading:
            cause = f"The matrices seem to be written with {self.misreading}."
        return f"The model does not explain the data, so no key is determined. {cause} {check}"

    def _repr_html_(self) -> str:
        sums = (f"{c.formula} = {c.value:.3g} ± {c.standard_error:.2g}" for c in self.combinations)
        return html_table(f"Fit of device {self.device.name}", self.table(), [*sums, self.verdict])

    @property
    def undetermined(self) -> list[str]:
        """The keys that the states do not determine well, each on its own."""
        return [one.name for one in self.estimates if one.status != "determined"]

    @property
    def misfit(self) -> float:
        """The root-mean-square distance between measured and predicted numbers."""
        return self._misfit(self.predicted)

    @property
    def misfit_before(self) -> float:
        """`misfit` for the starting device."""
        return self._misfit(self.predicted_before)

    def table(self) -> "DataFrame":
        """One row for each key.

        Returns
        -------
        DataFrame
        """
        from pandas import DataFrame

        return DataFrame(self.estimates).astype({"standard_error": float})

    def figure(self) -> "Figure":
        """`plot` on a new figure.

        Returns
        -------
        Figure
        """
        from qxor_nmr.plots import figure_of, new_axes

        return figure_of(self.plot(new_axes((8, 3.6))))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw what the starting device and the best fit miss.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure is made.

        Returns
        -------
        Axes
        """
        axes = ax or pyplot_axes((8, 3.6))
        axes.axhspan(-self.error, self.error, color="0.9", label="Standard error")
        for predicted, name, marker in (
            (self.predicted_before, "Starting device", "x"),
            (self.predicted, "Fitted device", "o"),
        ):
            places, misses = [], []
            for index, (seen, model) in enumerate(zip(self.measured, predicted, strict=True)):
                parts = list(miss := seen - model)
                if miss.ndim == 2:
                    upper, above = (np.triu_indices(len(miss), first) for first in (0, 1))
                    parts = [*miss.real[upper], *miss.imag[above]]
                places += list(index + np.linspace(-0.25, 0.25, len(parts)))
                misses += parts
            axes.plot(places, misses, marker, markersize=4, label=name)
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="State (one point for each number)", ylabel="Measured - predicted")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
        return axes

    def _misfit(self, predicted: Sequence[np.ndarray]) -> float:
        misses = [np.ravel(a - b) for a, b in zip(self.measured, predicted, strict=True)]
        return float(np.sqrt(np.mean(np.abs(np.concatenate(misses)) ** 2)))


def classify(
    steps: FloatArray, slopes: FloatArray, covariance: FloatArray
) -> tuple[list[Status], list[FloatArray]]:
    """Each unknown's status, and the weights on the steps of each determined combination.

    `slopes` is the Jacobian of the misfits, in standard errors, with respect to the steps.
    """
    spreads = np.sqrt(np.diag(covariance))
    # The square of the covariance is the part of it that comes from the assumed ranges.
    assumed = np.diag(covariance @ covariance) > spreads**2 / 2
    loose = np.flatnonzero((spreads >= _DETERMINED) | assumed)
    variances, directions = np.linalg.eigh(covariance[np.ix_(loose, loose)])
    known = directions[:, variances < _DETERMINED**2].T
    rows = np.zeros((len(known), len(steps)))
    if len(known):
        # Any basis of the known directions would do; the echelon form has the fewest terms.
        leading = np.sort(qr(known, pivoting=True)[2][: len(known)])
        rows[:, loose] = np.linalg.solve(known[:, leading], known)
        blur = np.sqrt(np.diag(rows @ covariance @ rows.T))[:, None]
        rows[np.abs(rows) < np.maximum(blur / 2, _NEGLIGIBLE)] = 0
    rows = rows[np.count_nonzero(rows, axis=1) > 1]
    tests = {
        "only in combination": rows.any(axis=0),
        "determined": spreads < _DETERMINED,
        "weakly determined": np.linalg.norm(slopes * steps, axis=0) > 1,
    }
    statuses = np.select(list(tests.values()), list(tests), "not determined")
    return statuses.tolist(), list(rows)


def estimate(unknown: Unknown, step: float, variance: float, status: Status) -> KeyEstimate:
    value = unknown.value_at(step)
    alone = status in ("determined", "weakly determined")
    error = unknown.value_at(step + np.sqrt(variance)) - value if alone else None
    return KeyEstimate(unknown.name, unknown.start, value, error, status)


def combination(
    row: FloatArray, unknowns: Sequence[Unknown], steps: FloatArray, covariance: FloatArray
) -> Combination:
    """The sum that has weights `row` on the steps, in the unit of its first term."""
    widths = np.array([unknown.range.width for unknown in unknowns])
    terms = np.array([unknown.term_at(step) for unknown, step in zip(unknowns, steps, strict=True)])
    used = np.flatnonzero(row).tolist()
    # The value and its error belong to the weights as they are printed.
    weights = np.array([float(f"{w:.3g}") for w in row / widths / (row / widths)[used[0]]])
    return Combination(
        {unknowns[index].term: float(weights[index]) for index in used},
        float(weights @ terms),
        float(np.sqrt((weights * widths) @ covariance @ (weights * widths))),
    )
