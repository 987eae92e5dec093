"""From what a query's circuits read to its values. It is the same for a backend and a record."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, cast

import numpy as np

from qxor_qiskit._typing import BoolArray, FloatArray, IndexArray
from qxor_qiskit.circuits.bases import Basis, z_products
from qxor_qiskit.circuits.bit_strings import BitStrings, Readable, all_outcomes
from qxor_qiskit.execution.compiled_circuit import Readings
from qxor_qiskit.execution.engine import CountedEstimate, Estimate, Visits
from qxor_qiskit.execution.measurement import mitigation
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.raw.records import Packing


class Group(NamedTuple):
    """One basis: what is `read` from its bits, and where its members are among that."""

    basis: Basis
    read: Readable
    supports: list[mitigation.Support]
    # Shaped (rows side by side, members).
    columns: IndexArray


class Combiner:
    """For Paulis. Readings come in the order of `combine`."""

    def __init__(
        self,
        observables: Readable,
        bases: Sequence[Basis],
        packing: Packing,
        options: ExecutionOptions,
    ) -> None:
        self._observables, self._copies, self._visits = observables, packing.copies, packing.visits
        self.factors = options.zero_noise_factors or (1,)
        self.mitigates = options.readout_mitigation and bool(bases)
        self.groups = list(map(self._group, bases))
        self._weights = mitigation.extrapolation_weights(self.factors)
        # How many bases determine each observable. Only the identity is read from none.
        self._reads = np.zeros(len(observables))
        for basis in bases:
            self._reads[basis.members] += 1

    def combine(self, count: int, results: Sequence[Readings], error: float | None) -> Estimate:
        """From any calibrations of 0 and 1, and then each group at each noise factor.

        `error` is the standard error of values that rest on no shots.
        """
        remaining = iter(results)
        calibrations = [next(remaining) for _ in range(2 * self.mitigates)]
        size, visits = len(self._observables), self._visits
        values, variances, shared_errors = np.zeros((3, count * visits, size))
        touches: dict[int, BoolArray] = defaultdict(lambda: np.zeros((visits, size), dtype=bool))
        for group in self.groups:
            members, own = group.basis.members, [next(remaining) for _ in self.factors]
            parts = self._extrapolate(group, own, _calibrated(calibrations, own[0].qubits))
            for total, part in zip((values, variances, shared_errors), parts, strict=True):
                total[:, members] += part[:, group.columns].reshape(-1, len(members))[: len(total)]
            if visits == self._copies:
                self._note_touches(touches, group.basis, own[0].qubits)
        values[:, self._reads == 0] = 1
        reads = np.maximum(self._reads, 1)
        shots = min((one.shots[0] for one in calibrations), default=1)
        fewest = min((one.shots.min() for one in results), default=1)
        if visits > 1 and error is None:
            # The variance that a few shots show is too small by one of them.
            variances = variances * fewest / (fewest - 1) if fewest > 1 else variances + reads
        errors = np.sqrt(np.maximum(variances, 0) + shared_errors**2 / shots) / reads
        if error is not None:
            errors[:] = error
        values *= (1 - self._observables.phase) / reads
        shape = count, visits, size
        contrasts = _contrasts(calibrations)
        each = Visits(values.reshape(shape), errors.reshape(shape), dict(touches), contrasts)
        # Mitigation magnifies a faint qubit's noise, which the other places can do without.
        faint = {q for q, one in contrasts.items() if 2 * one < np.median([*contrasts.values()])}
        estimate = CountedEstimate(*(each.without(faint) if visits > 1 else (values, errors)))
        estimate.fewest_shots, estimate.visits = int(fewest) * visits, each if touches else None
        if calibrations:
            estimate.readings = _calibrated(calibrations, results[2].qubits)
        return estimate

    def cotangents(self, cotangent: FloatArray) -> Iterator[FloatArray]:
        """A gradient in the values as one in each circuit's readings, without mitigation."""
        shares = cotangent * (1 - self._observables.phase) / np.maximum(self._reads, 1)
        for group in self.groups:
            own = np.zeros((len(group.read), len(cotangent)))
            np.add.at(own, group.columns[0], shares.T[group.basis.members])
            yield from (weight * own.T for weight in self._weights)

    def _note_touches(
        self, touches: dict[int, BoolArray], basis: Basis, qubits: Sequence[int]
    ) -> None:
        acts = self._observables.x[basis.members] | self._observables.z[basis.members]
        for bit, (place, own) in enumerate(product(range(self._copies), basis.qubits)):
            touches[qubits[bit]][place, basis.members] |= acts[:, own]

    def _group(self, basis: Basis) -> Group:
        observables = self._observables
        acts = (observables.x[basis.members] | observables.z[basis.members])[:, basis.qubits]
        wanted = [
            tuple((np.flatnonzero(row) + copy * acts.shape[1]).tolist())
            for copy in range(self._copies)
            for row in acts
        ]
        supports = list(dict.fromkeys(wanted))
        if self.mitigates:
            supports = mitigation.with_subsets(supports)
        column = {support: index for index, support in enumerate(supports)}
        columns = np.reshape([column[support] for support in wanted], (self._copies, -1))
        return Group(basis, z_products(supports, self._copies * acts.shape[1]), supports, columns)

    def _extrapolate(
        self, group: Group, results: Sequence[Readings], readings: FloatArray | None
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """A group's parities, their variance, and one shot's calibration error."""
        correction = None
        if readings is not None:
            if self._visits == 1:
                mitigation.check_contrast(results[0].qubits, readings)
            correction = mitigation.ReadoutCorrection(group.supports, readings)
        values = variances = np.zeros(())
        for weight, (raw, shots, _) in zip(self._weights, results, strict=True):
            mean, variance = correction.correct(raw) if correction else (raw, 1 - raw**2)
            values = values + weight * mean
            variances = variances + weight**2 * variance / shots[:, None]
        if correction is None:
            return values, variances, np.zeros_like(values)
        return values, variances, np.sqrt(correction.calibration_variance(values))


class BitStringCombiner(Combiner):
    """Counts the strings themselves or, to undo readout errors, every outcome of their qubits."""

    def _strings(self, basis: Basis) -> BitStrings:
        return cast(BitStrings, self._observables).on(basis.qubits)[basis.members]

    def _group(self, basis: Basis) -> Group:
        counted = self._strings(basis)
        if self.mitigates:
            mitigation.check_weight(width := counted.num_qubits)
            counted = BitStrings.every(range(width), width)
        each_copy = np.eye(self._copies, dtype=bool)
        wide = BitStrings(np.kron(each_copy, counted.z), np.kron(each_copy, counted.ones))
        columns = np.arange(self._copies * len(basis.members)).reshape(self._copies, -1)
        return Group(basis, wide, [], columns)

    def _extrapolate(
        self, group: Group, results: Sequence[Readings], readings: FloatArray | None
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        weights, copies = self._weights, self._copies
        raw, shots, _ = map(np.array, zip(*results, strict=True))
        means, squares, shared = raw, raw, np.zeros(raw.shape[1:])
        if readings is not None:
            mitigation.check_contrast(results[0].qubits, readings)
            pairs = zip(np.split(raw, copies, 2), np.split(readings, copies, 1), strict=True)
            parts = [_corrected(self._strings(group.basis), *pair, weights) for pair in pairs]
            means, squares, shared = (
                np.concatenate(one, axis=-1) for one in zip(*parts, strict=True)
            )
        variances = (squares - means**2) / shots[..., None]
        return np.tensordot(weights, means, 1), np.tensordot(weights**2, variances, 1), shared


def combiner_for(
    observables: Readable, bases: Sequence[Basis], packing: Packing, options: ExecutionOptions
) -> Combiner:
    kind = BitStringCombiner if isinstance(observables, BitStrings) else Combiner
    return kind(observables, bases, packing, options)


def each_bit(width: int) -> Readable:
    """What a calibration of the readout reads."""
    return z_products([[bit] for bit in range(width)], width)


def _contrasts(calibrations: Sequence[Readings]) -> dict[int, float]:
    if not calibrations:
        return {}
    zero, one = (each.values[0] for each in calibrations)
    return dict(zip(calibrations[0].qubits, (abs(zero - one) / 2).tolist(), strict=True))


def _calibrated(calibrations: Sequence[Readings], qubits: Sequence[int]) -> FloatArray | None:
    """What Z read on these qubits after preparing 0 and 1, shaped (2, qubits)."""
    if not calibrations:
        return None
    place = {qubit: bit for bit, qubit in enumerate(calibrations[0].qubits)}
    return np.array([one.values[0, [place[qubit] for qubit in qubits]] for one in calibrations])


def _corrected(
    strings: BitStrings, counted: FloatArray, readings: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Unbiased probabilities, their mean squares, and the error from one shot of calibration.

    `counted` is shaped (noise factors, rows, outcomes), and `weights` extrapolate over the first.
    """
    undo: FloatArray = np.ones((1, 1))
    for zero, one in readings.T:
        confusion = np.array([[1 + zero, 1 - zero], [1 + one, 1 - one]]) / 2
        undo = np.kron(np.linalg.inv(confusion), undo).astype(float)
    outcomes = all_outcomes(strings.num_qubits)
    fits = strings.matches(outcomes).astype(float)
    true, variance = np.tensordot(weights, counted, 1) @ undo, 0.0
    for bit, (zero, one) in enumerate(readings.T):
        # A wrong error rate moves probability between outcomes that differ in this bit alone.
        moved = fits - fits[np.arange(len(fits)) ^ 1 << bit]
        for value, reading in enumerate((zero, one)):
            rows = outcomes[:, bit] == value
            variance += (1 - reading**2) * (true[:, rows] @ moved[rows] / (zero - one)) ** 2
    scores = undo @ fits
    return counted @ scores, counted @ scores**2, np.sqrt(variance)
