"""A device's noise learned from a record: which circuits to use, and whether to trust the fit."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.noisy import timings
from qxor_qiskit.execution.raw.records import CallRecord
from qxor_qiskit.execution.simulators.device_noise import StatedNoise
from qxor_qiskit.execution.simulators.evidence import Recorded, Unusable
from qxor_qiskit.execution.simulators.noise_fit import SCALES, Fitter, fit_seconds

if TYPE_CHECKING:
    from pandas import DataFrame

# One circuit in so many is held out.
_FOLDS = 4
# How many circuits are fitted: the first of these counts that is worth its estimated seconds.
_WORTH = {128: 30, 64: 60, 32: 240, 16: 240}
# More parameters must make the held-out values this many times likelier.
_ODDS = 200


@dataclass(frozen=True, eq=False, repr=False)
class LearnedNoise:
    """What a rehearsal took from a record. It prints as a summary.

    Attributes
    ----------
    n_circuits, n_held_out : int
        The circuits that were used, and how many of those were held out, at once or in turn.
    error, stated_error : float
        The RMS distance from each measured Z and coupled ZZ of the held-out circuits: of a fit to
        the other circuits, and of the stated noise.
    shot_error : float
        What shot noise alone would leave of that distance.
    scale : float
        The fitted factor on the stated gate errors and rates of decay.
    qubits : DataFrame
        For each qubit, the share of its `signal` that readout keeps, the `stated_signal`, and its
        `precession` in Hz.
    notes : tuple of str
        What could not be used, or was not fitted.
    """

    n_circuits: int
    n_held_out: int
    error: float
    stated_error: float
    shot_error: float
    scale: float
    qubits: "DataFrame"
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        table = self.qubits
        worst = (table["signal"] - table["stated_signal"]).idxmin()
        signal, stated, _ = table.loc[worst]
        lines = [
            f"Noise fitted to {self.n_circuits} circuits on {len(table)} qubits",
            f"RMS error on {self.n_held_out} held out: {self.error:.3f} as learned, "
            f"{self.stated_error:.3f} as stated, {self.shot_error:.3f} from shots alone",
            f"Gate errors and decay: {self.scale:.2g} times those stated",
        ]
        if signal < stated:
            lines += [f"Worst readout: qubit {worst} keeps {signal:.2f}, and states {stated:.2f}"]
        if (rates := table["precession"] / 1e3).any():
            lines += [f"Precession while waiting: {rates.min():.0f} to {rates.max():.0f} kHz"]
        return "\n".join([*lines, *self.notes])


def learn(noise: StatedNoise, calls: Sequence[CallRecord]) -> tuple[StatedNoise, LearnedNoise]:
    """The noise that fits the calls' circuits, or `noise` itself if no fit is clearly better."""
    from pandas import DataFrame

    circuits, has_rates, notes = _choose(noise, calls)
    fitter = Fitter(circuits, noise)
    count = int(fitter.owners[-1]) + 1
    folds = (np.random.default_rng(0).permutation(count) % _FOLDS)[fitter.owners]
    best, is_held = fitter.stated, np.ones(len(folds), bool)
    least = stated = fitter.misses(best) ** 2
    # A scale and readouts need no further simulation, so each circuit is held out in turn.
    plain = [fitter.refined(best, folds != fold) for fold in range(_FOLDS)]
    if _is_better(squares := np.choose(folds, list(map(fitter.misses, plain))) ** 2, least):
        best, least = plain[0], squares
    if has_rates:
        turning = fitter.refined(fitter.scanned(plain[0], folds != 0), folds != 0)
        if _is_better((squares := fitter.misses(turning) ** 2)[folds == 0], least[folds == 0]):
            best, least, is_held = turning, squares, folds == 0
    if best is fitter.stated:
        notes.append("No fit was clearly better on the held-out circuits: the stated noise is kept")
    else:
        best = fitter.refined(best, np.ones_like(is_held), steps=1)
        noise = fitter.noise(best)
        if has_rates and best.rates is None:
            notes.append("Precession is left out, since it did not clearly help")
        if not 1.01 * SCALES[0] < best.scale < 0.99 * SCALES[-1]:
            notes.append("The scale is at its limit: was the record made on this device?")
    if broken := sorted(set().union(*(one.broken for one in circuits))):
        notes.append(f"The device states that {broken} are broken, which no fit can undo")
    columns = {
        "signal": 1 - best.flips.sum(axis=1),
        "stated_signal": 1 - fitter.stated.flips.sum(axis=1),
        "precession": [noise.precession.get(qubit, 0.0) for qubit in fitter.qubits],
    }
    variances = (1 - fitter.measured**2) / fitter.shots
    error, before, floor = (float(one[is_held].mean() ** 0.5) for one in (least, stated, variances))
    counts = count, len(np.unique(fitter.owners[is_held]))
    table = DataFrame(columns, fitter.qubits).rename_axis("qubit")
    return noise, LearnedNoise(*counts, error, before, floor, best.scale, table, tuple(notes))


def _choose(
    noise: StatedNoise, calls: Sequence[CallRecord]
) -> tuple[list[Recorded], bool, list[str]]:
    """The circuits to fit, whether to fit precession, and notes on what that leaves out."""
    usable, skipped = [], Counter[str]()
    for call, record in ((c, one) for c in calls for query in c.queries for one in query.circuits):
        try:
            usable.append(Recorded(record, call, noise))
        except Unusable as reason:
            skipped[str(reason)] += len(record.values)
    while slow := list(filter(_is_too_slow, _drawn(usable, max(_WORTH), whole=True))):
        skipped["take too long to simulate"] += sum(len(one.shots) for one in slow)
        usable = [one for one in usable if one not in slow]
    notes = [f"Left out {count:,} circuits that {reason}" for reason, count in skipped.items()]
    if (total := sum(len(one.shots) for one in usable)) < _FOLDS:
        need = f"`measured` must have {_FOLDS} or more circuits of this device, but has {total}"
        raise ValueError(". ".join([need, *notes]))
    if notes:
        warnings.warn(f"Not all of `measured` can be used. {'. '.join(notes)}", stacklevel=5)

    def seconds(count: int, has_rates: bool) -> float:
        return sum(fit_seconds(one, has_rates) for one in _drawn(usable, count))

    shows_rates = not all(one.by_service.gates for one in usable)
    # Where set-up is most of the time, fewer circuits would save next to none.
    unavoidable = 1.5 * seconds(min(_WORTH), False)
    plans = ((count, rates) for rates in [True] * shows_rates + [False] for count in _WORTH)
    count, has_rates = next(
        one for one in plans if seconds(*one) <= max(_WORTH[one[0]], unavoidable)
    )
    if count < total:
        notes.append(f"To save time, the circuits were drawn at random from {total:,}")
    if not has_rates:
        why = "it would take too long" if shows_rates else "twirling hides it"
        notes.append(f"Precession was not fitted, since {why}")
    return _drawn(usable, count), has_rates, notes


def _is_too_slow(circuit: Recorded) -> bool:
    return fit_seconds(circuit.take(np.arange(1)), False) > timings.PATIENCE


def _drawn(circuits: Sequence[Recorded], count: int, whole: bool = False) -> list[Recorded]:
    """So many rows at random, or the `whole` circuits that have those. Fewer are among more."""
    sizes = [len(one.shots) for one in circuits]
    is_drawn = np.random.default_rng(0).permutation(sum(sizes)) < count
    masks = zip(circuits, np.split(is_drawn, np.cumsum(sizes)), strict=False)
    return [one if whole else one.take(np.flatnonzero(mask)) for one, mask in masks if mask.any()]


def _is_better(squares: FloatArray, before: FloatArray) -> bool:
    """A split likelihood-ratio test, for normal errors of unknown variance."""
    return bool(before.sum() > squares.sum() * _ODDS ** (2 / len(squares)))
