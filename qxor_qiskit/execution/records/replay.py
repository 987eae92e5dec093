"""The engine for a record. It answers from the outcomes that are there, and submits nothing."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit

from qxor_qiskit._typing import BoolArray, FloatArray, IndexArray, RandomState
from qxor_qiskit.circuits.bases import Basis, GroupedQuery, basis_within
from qxor_qiskit.circuits.bit_strings import Readable
from qxor_qiskit.circuits.query import CombinedQuery, Pullback, Query
from qxor_qiskit.exceptions import NotMeasured
from qxor_qiskit.execution.compiled_circuit import Readings
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import Call, CountedEstimate, Estimate
from qxor_qiskit.execution.fingerprint import fingerprint
from qxor_qiskit.execution.measurement.combiner import combiner_for, each_bit
from qxor_qiskit.execution.measurement.engine import plain_request, shift_request
from qxor_qiskit.execution.measurement.parameter_shift import ShiftRule
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.raw.outcomes import Counts, widened
from qxor_qiskit.execution.raw.records import NOT_COLLECTED, CallRecord, CircuitRecord, QueryRecord
from qxor_qiskit.execution.records.lookup import Holder
from qxor_qiskit.execution.records.measurements import Measurements

# A replay may do without these. Any other option that decides the circuits must be the record's.
_MITIGATION = ("readout_mitigation", "zero_noise_factors")
# A row whose key is this near to a recorded one has probably been rounded.
_NEARLY = 1e-4


class Share(NamedTuple):
    """Some `shots` of a query's circuits, after the `earlier` draws from them in this call."""

    call: CallRecord
    query: QueryRecord
    earlier: tuple[int, ...]
    shots: int


class ReplayEngine:
    """A row that is asked for again in one call gets its next measurement, as it did at first."""

    def __init__(
        self,
        record: Measurements,
        shots: int | None,
        options: ExecutionOptions,
        random_state: RandomState,
    ) -> None:
        if not record.is_complete:
            raise NotMeasured(NOT_COLLECTED)
        self.record, self._options, self._has_own_shots = record, options, shots is not None
        self._seed = int(random_state) if isinstance(random_state, Integral) else 0
        self.shots = shots or record.shots
        for call in record.calls:
            _check_options(call, options)
        if shots and not record.shots:
            if any(call.error_without_shots is not None for call in record.calls):
                raise NotMeasured("The record was simulated without shots: set `shots=None`")
            message = f"The record is of an ensemble, so `shots={shots}` has no effect"
            warnings.warn(message, stacklevel=3)
            self.shots = None

    def conditions(self) -> str:
        """Those of the executor that measured it, if it had this mitigation."""
        own, found = self._options.described(), []
        for call in self.record.calls:
            changed = [own[name] for name in _MITIGATION if own[name] != call.options.get(name)]
            is_same = not (call.options and changed)
            found.append(call.conditions if is_same else fingerprint([call.conditions, changed]))
        return str(found[0]) if len(set(found)) == 1 else fingerprint(set(found))

    def plan(self, query: Query, n_rows: int, shots: int, gradient: bool) -> Plan:
        return NOTHING

    def circuits(self, query: Query) -> Sequence[QuantumCircuit]:
        raise ValueError("A record compiles nothing: its `circuits()` lists those that were run")

    def estimate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> Estimate:
        query.check_angles(rows, weights)
        return self._estimate(query, _with_weights(rows, weights), shots, call)

    def differentiate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> tuple[FloatArray, Pullback]:
        rule, table = query.derived(ShiftRule), _with_weights(rows, weights)
        values = self._estimate(query, table, shots, call).values
        shifts, shifted = shift_request(rule, plain_request(query, rows, weights)), np.empty(0)
        if shifts.n_rows:
            moved = shifts.rows(np.arange(shifts.n_rows))
            shifted = self._estimate(rule.query, moved, shots, call).values
        return values, partial(rule.gradient, table, shifted)

    def holds(self, query: Query, rows: FloatArray, weights: ArrayLike) -> BoolArray:
        """Whether each row has been measured, with enough shots."""
        held = np.empty(len(rows), dtype=bool)
        for own, table, places in query.groups(rows):
            held[places] = self._holds_group(own, table, weights)
        return held

    def _holds_group(self, query: Query, rows: FloatArray, weights: ArrayLike) -> BoolArray:
        plain, owners = rows, np.arange(len(rows))
        if isinstance(query, CombinedQuery):
            plain, _, owners = query.unmixed(rows)
        found = self.record.index.find(query.parts[0], _with_weights(plain, weights))
        least = self.shots if self.shots and self._has_own_shots else 1
        lacks = [sum(map(_shots_of, holders)) < least for holders in found or [[]] * len(plain)]
        return np.bincount(owners, lacks, len(rows)) == 0

    def split(
        self, query: Query, rows: FloatArray, weights: ArrayLike
    ) -> list[tuple[tuple, FloatArray]]:
        """Of a joined record: the arguments of an executor on each call, and its share of each row.

        It is empty unless every row has all its shots in some one call.
        """
        held, shots = [], self.shots if self._has_own_shots else None
        for record in self.record.by_call if len(self.record.calls) > 1 else ():
            own = copy(self)
            own.record = record
            if (has := own.holds(query, rows, weights)).any():
                held.append((not has.all(), not len(own.references(query, weights)), record, has))
        parts, total, is_left = [], np.zeros(len(rows)), np.ones(len(rows), dtype=bool)
        for _, lacks_references, record, has in sorted(held, key=lambda one: one[:2]):
            # Unless the shots are given, every call that can be corrected adds its own.
            taken = has & is_left if shots or lacks_references else has
            parts.append(((record, shots, self._seed, self._options), taken * (record.shots or 1)))
            total, is_left = total + parts[-1][1], is_left & ~taken
        return [] if is_left.any() else [(one, own / total) for one, own in parts if own.any()]

    def references(self, query: Query, weights: ArrayLike) -> FloatArray:
        """The inputs of the first reference rows that were measured for the query, if any."""
        query, width = query.parts[0], len(query.inputs)
        for held in self.record.index.with_references(query):
            rows = held.rows[-held.n_references :, :width]
            is_alike = rows.shape[1] == width
            if is_alike and self.holds(query, rows, weights).all():
                return rows
        return np.empty((0, width))

    def _estimate(self, query: Query, table: FloatArray, shots: int, call: Call) -> Estimate:
        parts, spans = [], []
        for share, listed in self._shares(query, table, shots, call).items():
            at, rows, weights = map(np.array, zip(*listed, strict=True))
            group = share.query.packing.rows_per_circuit
            places, place_of = np.unique(rows // group, return_inverse=True)
            parts.append(self._read(query, share, places))
            spans.append((at, place_of * group + rows % group, weights))
        if not parts:
            return Estimate(*np.zeros((2, 0, query.n_values)))
        estimate = CountedEstimate(*_in_rows(parts, spans, len(table)))
        visits = [own for one in parts if (own := getattr(one, "visits", None))]
        if len(visits) == len(parts) and len({tuple(one.touches) for one in visits}) == 1:
            found = _in_rows([one[:2] for one in visits], spans, len(table))
            estimate.visits = visits[0]._replace(values=found[0], errors=found[1])
        # Only tomography asks for these, and it has one row, whose shares add up.
        estimate.fewest_shots = sum(getattr(one, "fewest_shots", 1) for one in parts)
        estimate.readings = getattr(parts[0], "readings", None)
        return estimate

    def _shares(
        self, query: Query, table: FloatArray, shots: int, call: Call
    ) -> dict[Share, list[tuple[int, int, float]]]:
        """For each share: the asked rows that take it, their recorded rows, and their weights."""
        shares = defaultdict(list)
        drawn = call.kept.setdefault(ReplayEngine, {})
        assert isinstance(drawn, dict)
        for at, holders in enumerate(self._holders(query, table)):
            is_whole = not self._has_own_shots and shots == (self.shots or 0)
            wanted = needed = (_whole_shots(holders) if is_whole else shots) or 1
            if (held := sum(map(_shots_of, holders))) < wanted:
                raise NotMeasured(
                    f"The record has only {held:,} shots of row {at}, and not {wanted:,}: lower "
                    "`shots`, or keep the `adaptive_shots` that it was measured with"
                )
            # Where the draws have got to: a measurement, and the shots that were taken from it.
            place, earlier = drawn.get(holders[0], (0, ()))
            while needed:
                holder = holders[place % len(holders)]
                taken = min(needed, _shots_of(holder) - sum(earlier))
                share = Share(holder.call, holder.query, earlier, taken)
                shares[share].append((at, holder.row, taken / wanted))
                needed, earlier = needed - taken, (*earlier, taken)
                if sum(earlier) == _shots_of(holder):
                    place, earlier = place + 1, ()
            drawn[holders[0]] = place, earlier
        return shares

    def _holders(self, query: Query, table: FloatArray) -> list[list[Holder]]:
        """Each row's measurements. A call with just these rows, or all of them, comes first."""
        if not len(table):
            return []
        if (found := self.record.index.find(query, table)) is None:
            raise NotMeasured(
                f"The record holds nothing of this circuit, with its {query.circuit.num_qubits} "
                f"qubits and {query.normal_circuit.size():,} gates. It is another model's, or that "
                "of other circuit settings, or its circuits came back without their metadata"
            )
        if missing := [at for at, holders in enumerate(found) if not holders]:
            raise NotMeasured(
                f"The record lacks {len(missing):,} of these {len(found):,} rows, from row "
                f"{missing[0]} on. {self._cause(query, table[missing])}"
            )
        if len(self.record.calls) == 1:
            return found
        distinct = {id(holders): holders for holders in found}
        for holders in distinct.values():
            if (
                len(
                    {
                        one.call.device if one.call.is_remote else one.call.conditions
                        for one in holders
                    }
                )
                > 1
            ):
                raise NotMeasured(
                    "The record has the same rows from different devices, whose values cannot be "
                    "pooled as measured: use one of the records that were joined"
                )
        whole = set.intersection(*({one.call for one in each} for each in distinct.values()))

        def rank(one: Holder) -> tuple[bool, bool]:
            return one.call not in whole, len(one.query.rows) != len(table)

        ordered = {key: sorted(holders, key=rank) for key, holders in distinct.items()}
        return [ordered[id(holders)] for holders in found]

    def _cause(self, query: Query, missing: FloatArray) -> str:
        if self.record.index.find(query, missing[:1], _NEARLY) != [[]]:
            return "It has rows that differ only slightly, as after rounding to single precision"
        return (
            "Either they were not measured, or they now give other angles: the model's weights, "
            "`alpha`, `time` or scaling differ, or a step before it, such as an encoder of text "
            "or gaps, was fitted anew. Classifiers and regressors differ in their `alpha`"
        )

    def _read(self, query: Query, share: Share, places: IndexArray) -> Estimate:
        """The values of all rows at these places, as the backend's own program combines them."""
        held, observables = share.query, query.observables
        settings: defaultdict[object, list[CircuitRecord]] = defaultdict(list)
        for one in held.circuits:
            names, _, factor, prepared, *_ = one.setting
            settings[(names, factor) if names else prepared].append(one)
        recorded = list(dict.fromkeys(one.setting.basis for one in held.circuits))
        if any(name[:1] == "*" for name in recorded[-1]):
            return _from_states(query, held.circuits, places)
        bases = _bases_among(query, [names for names in recorded if names])
        combiner = combiner_for(observables, [one for one, _ in bases], held.packing, self._options)
        results = []
        for state in range(2 * combiner.mitigates):
            if not (circuits := settings[state]):
                raise NotMeasured("The record has no calibration for `readout_mitigation`")
            width = len(circuits[0].setting.qubits)
            one_place, every_bit = np.zeros(1, np.intp), np.arange(width)
            results.append(self._pooled(circuits, one_place, each_bit(width), every_bit, share))
        for group, (basis, names) in zip(combiner.groups, bases, strict=True):
            own = np.array([names.index(name) for name in basis.names])
            bits = (own + len(names) * np.arange(held.packing.copies)[:, None]).ravel()
            for factor in combiner.factors:
                if not (circuits := settings[names, factor]):
                    raise NotMeasured(
                        f"The record has no circuits at the noise factor {factor}: see "
                        "`zero_noise_factors`"
                    )
                results.append(self._pooled(circuits, places, group.read, bits, share))
        error = None if held.shots else _error_of(share.call)
        return combiner.combine(len(places) * held.packing.rows_per_circuit, results, error)

    def _pooled(
        self,
        circuits: list[CircuitRecord],
        places: IndexArray,
        read: Readable,
        bits: IndexArray,
        share: Share,
    ) -> Readings:
        """`read` on these `bits`, from the share's shots of one circuit in all its jobs."""
        qubits = circuits[0].setting.qubits
        read = widened(read, bits, len(qubits))
        owners, blocks = _at_places(circuits, places)
        if share.shots < share.query.shots:
            if not all(isinstance(one, Counts) for one in blocks):
                raise NotMeasured(
                    "The record's simulation did not list its shots, so they cannot be fewer: "
                    "`measure` keeps the counts"
                )
            # Each circuit gets a stream of its own, whichever rows are asked for.
            seed = [self._seed, share.query.circuits.index(circuits[0])]
            owners = [np.concatenate(owners)]
            blocks = [_fewer(Counts.joined(blocks), places[owners[0]], share, seed)]
        sums, shots = np.zeros((len(places), len(read))), np.zeros(len(places))
        for own, block in zip(owners, blocks, strict=True):
            np.add.at(sums, own, block.sums(read))
            np.add.at(shots, own, block.shots)
        return Readings(sums / shots[:, None], shots, [qubits[bit] for bit in bits])


def _in_rows(
    parts: Sequence[Sequence[FloatArray]], spans: Sequence[tuple[np.ndarray, ...]], n_rows: int
) -> Estimate:
    """From values and errors, each with the asked rows, their own rows and their weights."""
    values, variances = np.zeros((2, n_rows, *parts[0][0].shape[1:]))
    for (found, errors), (at, own, weights) in zip(parts, spans, strict=True):
        np.add.at(values, at, (weights * found[own].T).T)
        np.add.at(variances, at, (weights * errors[own].T).T ** 2)
    return Estimate(values, np.sqrt(variances))


def _at_places(circuits: list[CircuitRecord], places: IndexArray) -> tuple[list[IndexArray], list]:
    """The outcomes that each job has for these sorted places, and their numbers among those."""
    owners, blocks = [], []
    for one in circuits:
        if one.outcomes is not None and (chosen := np.isin(one.places, places)).any():
            owners.append(np.searchsorted(places, one.places[chosen]))
            own = one.outcomes if chosen.all() else one.outcomes.take(chosen)
            blocks.append(own.flipped(one.setting.flips))
    if lacking := len(places) - len(np.unique(np.concatenate([places[:0], *owners]))):
        raise NotMeasured(
            f"The record has no result for {lacking:,} of these circuits, in the basis "
            f"{' '.join(circuits[0].setting.basis) or 'of a calibration'}"
        )
    return owners, blocks


def _fewer(counts: Counts, places: IndexArray, share: Share, seed: list[int]) -> Counts:
    """A random part of each place's shots, which no earlier share of them has taken."""
    line_places, visits = np.repeat(places, counts.sizes), share.query.packing.visits
    order, kept = np.argsort(line_places, kind="stable"), np.empty_like(counts.counts)
    for lines in np.split(order, 1 + np.flatnonzero(np.diff(line_places[order]))):
        rng = np.random.default_rng([*seed, line_places[lines[0]]])
        left = counts.counts[lines].astype(np.int64)
        for shots in (-(-one // visits) for one in (*share.earlier, share.shots)):
            # A provider may have returned fewer shots than were asked for.
            left = left if left.any() else counts.counts[lines].astype(np.int64)
            kept[lines] = drawn = rng.multivariate_hypergeometric(left, min(shots, left.sum()))
            left = left - drawn
    return Counts(counts.bits, kept, counts.sizes)


def _from_states(query: Query, circuits: list[CircuitRecord], places: IndexArray) -> Estimate:
    basis, qubits, *_ = circuits[0].setting
    logical = [int(name[1:]) for name in basis]
    if absent := sorted(set(query.read_qubits) - set(logical)):
        raise NotMeasured(f"The record's circuits left out the gates that reach qubit {absent[0]}")
    owners, blocks = _at_places(circuits, places)
    width = blocks[0].table.shape[-1].bit_length() - 1
    read = widened(query.observables, qubits, width, logical)
    values = np.empty((len(places), query.n_values))
    for own, block in zip(owners, blocks, strict=True):
        values[own] = block.sums(read)
    return Estimate(values, np.full_like(values, np.nan))


def _bases_among(query: Query, recorded: list[tuple[str, ...]]) -> list[tuple[Basis, tuple]]:
    """The bases to read, each with the recorded one that it is part of."""
    if isinstance(query, GroupedQuery):
        sets = {frozenset(names): names for names in recorded}
        pairs = []
        for basis in query.bases:
            own = frozenset(basis.names)
            wider = (names for held, names in sets.items() if own <= held)
            pairs.append((basis, sets.get(own) or next(wider, ())))
        unread = [" ".join(basis.names) for basis, names in pairs if not names]
    else:
        # 0 for the identity, then X, Z and Y.
        axes, pairs = query.observables.x + 2 * query.observables.z.astype(np.int8), []
        is_left = np.array(axes.any(axis=1))
        for names in recorded:
            chosen = np.zeros(axes.shape[1], np.int8)
            for name in filter(None, names):
                chosen[int(name[1:])] = "IXZY".index(name[0])
            if part := basis_within(axes, chosen):
                pairs.append((part, names))
                is_left[part.members] = False
        unread = [query.names[at] for at in np.flatnonzero(is_left)[:1]]
    if unread:
        shown = "; ".join(" ".join(names[:6]) + " ..." * (len(names) > 6) for names in recorded[:3])
        raise NotMeasured(
            f"The record cannot give {unread[0]}: it has {len(recorded)} bases, such as {shown}"
        )
    return pairs


def _check_options(call: CallRecord, options: ExecutionOptions) -> None:
    own = options.described()
    for name in (own.keys() - _MITIGATION) & set(options.asked()):
        if name in call.options and own[name] != call.options[name]:
            raise NotMeasured(
                f"`{name}` cannot apply: the record was measured with {call.options[name]!r}"
            )


def _error_of(call: CallRecord) -> float:
    return np.nan if call.error_without_shots is None else call.error_without_shots


def _whole_shots(holders: list[Holder]) -> int:
    """All that each call has of a row. Adaptive shots measure it in several queries."""
    by_call: dict[CallRecord, int] = {}
    for call, query, _ in holders:
        if call.options.get("has_rounds"):
            by_call[call] = by_call.get(call, 0) + query.shots
        else:
            by_call[call] = (call.shots if call.options.get("adaptive_shots") else query.shots) or 1
    return sum(by_call.values())


def _shots_of(holder: Holder) -> int:
    return holder.query.shots or 1


def _with_weights(rows: FloatArray, weights: ArrayLike) -> FloatArray:
    return np.hstack([rows, np.tile(np.asarray(weights), (len(rows), 1))])
