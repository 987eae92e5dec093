"""Counts that were measured elsewhere, and the labels by which our own circuits come back."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import PauliList

from qxor_common.checks import invalid
from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.fingerprint import fingerprint, step_content
from qxor_qiskit.execution.raw.outcomes import MAX_SHOTS, Counts, check_counts
from qxor_qiskit.execution.raw.records import (
    CallRecord,
    CircuitRecord,
    JobRecord,
    Packing,
    QueryRecord,
    Setting,
    now,
    versions,
)
from qxor_qiskit.execution.raw.row_keys import RowKeys

# The key in a circuit's metadata.
LABEL = "qxor"


class Given(NamedTuple):
    """One circuit as it was handed in. `measured` has the qubit behind each bit, or -1."""

    position: int
    circuit: QuantumCircuit
    counts: Mapping[str, int]
    measured: tuple[int, ...]

    @property
    def label(self) -> dict[str, Any]:
        return self.circuit.metadata.get(LABEL) or {}


def labelled_circuits(call: CallRecord) -> Iterator[QuantumCircuit]:
    """Each of the call's circuits, bound, with metadata that says what it measures."""
    about: dict[str, object] = {"scalings": call.scalings, "seeds": call.seeds}
    for number, query in enumerate(call.queries):
        group = query.packing.rows_per_circuit
        for one in filter(call.lists, query.circuits):
            for place, values in zip(one.places.tolist(), one.values, strict=True):
                circuit = one.circuit.assign_parameters(values)
                first = 0 if one.setting.prepared is not None else place * group
                rows = range(first, min(first + group, len(query.rows)))
                label = {
                    "query": f"{call.id}/{number}",
                    "conditions": call.conditions,
                    "gates": query.keys.gates,
                    "packing": list(query.packing),
                    "basis": " ".join(one.setting.basis),
                    "noise_factor": one.setting.noise_factor,
                    "prepared": one.setting.prepared,
                    "twirl": one.setting.twirl,
                    "flips": list(one.setting.flips),
                    "qubits": list(one.setting.qubits),
                    "place": place,
                    "rows": query.rows[rows].tolist(),
                    "keys": query.keys.sums[rows].tolist(),
                    "references": sum(row >= len(query.rows) - query.n_references for row in rows),
                }
                # The first circuit alone says how the model scaled its columns.
                circuit.metadata, about = {LABEL: label | about}, {}
                # Any layout that it comes back with is then that of the user's own transpiling.
                circuit._layout = None
                yield circuit


def call_from_counts(
    circuits: Sequence[QuantumCircuit], counts: Sequence[Mapping[str, int]], device: str
) -> CallRecord:
    if len(circuits) != len(counts) or not len(circuits):
        raise ValueError(
            "`counts` must have one dict for each of one or more circuits, but there are "
            f"{len(circuits):,} circuits and {len(counts):,} dicts"
        )
    groups: defaultdict[object, list[Given]] = defaultdict(list)
    for position, pair in enumerate(zip(circuits, counts, strict=True)):
        given = _checked(position, *pair)
        groups[given.label.get("query") or _gates_of(given.circuit)].append(given)
    queries, order = [], []
    for group in groups.values():
        query, listed = _our_query(group) if group[0].label else _other_query(group)
        queries.append(query)
        order += [one.position for one in listed]
    labels = [one.label for group in groups.values() for one in group]
    conditions = {label.get("conditions", "") for label in labels}
    if conditions == {""} or any(query.n_references for query in queries) or len(conditions) > 1:
        conditions = {fingerprint(["counts from", device])}
    shots = max(query.shots for query in queries)
    total = sum(sum(table.values()) for table in counts)
    steps = (step for circuit in circuits for step in circuit.data if step.name != "barrier")
    gates = sum(len(step.qubits) == 2 for step in steps)
    return CallRecord(
        id=uuid.uuid4().hex,
        device=device,
        time=now(),
        shots=shots,
        queries=queries,
        jobs=[JobRecord(shots, Plan(len(circuits), int(total), 1, gates, device_seconds=None))],
        versions=versions(),
        # Without reference rows nothing can be corrected, so those of our circuits stand.
        conditions=conditions.pop(),
        scalings=[one for label in labels for one in label.get("scalings", ())],
        seeds=[one for label in labels for one in label.get("seeds", ())],
        order=np.array(order),
    )


def _checked(position: int, circuit: QuantumCircuit, counts: Mapping[str, int]) -> Given:
    name = f"circuit {position}"
    if not isinstance(circuit, QuantumCircuit):
        raise invalid("circuits", "a list of QuantumCircuit", type(circuit).__name__)
    if circuit.parameters:
        raise ValueError(f"{name} must have its parameters bound, as it had when it ran")
    measured, ended = [-1] * circuit.num_clbits, set[object]()
    for step in circuit.data:
        is_late = not ended.isdisjoint(step.qubits) and step.name not in ("barrier", "delay")
        if is_late or (step.clbits and step.name != "measure"):
            raise ValueError(f"{name} must measure each qubit once, after all its gates")
        if step.name == "measure":
            ended.add(step.qubits[0])
            measured[circuit.find_bit(step.clbits[0]).index] = circuit.find_bit(
                step.qubits[0]
            ).index
    if not ended:
        raise ValueError(f"{name} measures nothing: pass the circuits as they were submitted")
    try:
        check_counts(counts, circuit.num_clbits, f"{name} has")
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"the counts of {name} must be a dict such as {{'01': 5}}") from error
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    if any(len(key.replace(" ", "")) > circuit.num_clbits for key in counts if key[:2] != "0x"):
        raise ValueError(f"{name} has outcomes wider than the {circuit.num_clbits} bits measured")
    if not 0 < sum(counts.values()) <= MAX_SHOTS:
        raise ValueError(f"{name} must have from 1 to {MAX_SHOTS:,} shots")
    return Given(position, circuit, counts, tuple(measured))


def _other_query(group: list[Given]) -> tuple[QueryRecord, list[Given]]:
    """For circuits with the same gates: a query whose inputs are the angles that differ."""
    template, values = _template(group)
    unmeasured = QuantumCircuit(template.qubits)
    for step in template.data:
        if step.name != "measure":
            unmeasured.append(step, copy=False)
    inputs, measured = tuple(template.parameters), group[0].measured
    setting = Setting(tuple(f"Z{qubit}" if qubit >= 0 else "" for qubit in measured), measured)
    circuit = _circuit_record(group, template, setting, np.arange(len(group)), values)
    query = Query(unmeasured, PauliList(["I" * template.num_qubits]), inputs)
    shots = int(max(sum(one.counts.values()) for one in group))
    return QueryRecord(
        query, [one.name for one in inputs], values, shots, Packing(), [circuit]
    ), group


def _our_query(group: list[Given]) -> tuple[QueryRecord, list[Given]]:
    """For circuits that `labelled_circuits` gave, in any order."""
    first, packing = group[0].label, Packing(*group[0].label["packing"])
    by_place = {one.label["place"]: one.label for one in group if one.label["basis"]}
    if not by_place:
        raise ValueError("These circuits calibrate a readout, but none measures a row")
    labels = [by_place[place] for place in sorted(by_place)]
    number = {label["place"]: at for at, label in enumerate(labels)}
    alike: defaultdict[tuple[Setting, str], list[Given]] = defaultdict(list)
    for one in group:
        basis, factor, prepared = (
            one.label[name] for name in ("basis", "noise_factor", "prepared")
        )
        setting = Setting(
            tuple(basis.split()),
            one.measured,
            factor,
            prepared,
            one.label["twirl"],
            tuple(one.label["flips"]),
        )
        moved = one.circuit.layout.final_index_layout() if one.circuit.layout else None
        if list(one.measured) != [moved[at] if moved else at for at in one.label["qubits"]]:
            raise ValueError(
                f"circuit {one.position} must keep the measurements that it came with, and be "
                "transpiled at most once"
            )
        alike[setting, _gates_of(one.circuit)].append(one)
    circuits, shots = [], Counter[object]()
    for (setting, _), own in alike.items():
        places = np.array([number[one.label["place"]] if setting.basis else 0 for one in own])
        template, values = _template(own)
        circuits.append(_circuit_record(own, template, setting, places, values))
        for one, place in zip(own, places.tolist(), strict=True):
            shots[setting.basis, *setting[2:4], place] += int(sum(one.counts.values()))
    rows, sums = (
        np.array([row for one in labels for row in one[name]]) for name in ("rows", "keys")
    )
    columns = [f"input {at}" for at in range(rows.shape[1])]
    references = sum(label["references"] for label in labels)
    keys, most = RowKeys(first["gates"], sums), packing.visits * max(shots.values())
    record = QueryRecord(keys, columns, rows, most, packing, circuits, references)
    return record, [one for own in alike.values() for one in own]


def _circuit_record(
    group: list[Given],
    template: QuantumCircuit,
    setting: Setting,
    places: IndexArray,
    values: FloatArray,
) -> CircuitRecord:
    counts = Counts.from_dicts([one.counts for one in group], template.num_clbits)
    return CircuitRecord(template, setting, places, values, 0, counts)


def _gates_of(circuit: QuantumCircuit) -> str:
    """A hash of all but the angles of standard gates."""
    index = {bit: at for at, bit in enumerate([*circuit.qubits, *circuit.clbits])}
    steps = [
        f"{step.name}{[index[bit] for bit in (*step.qubits, *step.clbits)]}"
        if step.is_standard_gate() or step.name in ("measure", "barrier")
        else fingerprint(step_content(circuit, step))
        for step in circuit.data
    ]
    return fingerprint([circuit.num_qubits, circuit.num_clbits, " ".join(steps)])


def _template(group: list[Given]) -> tuple[QuantumCircuit, FloatArray]:
    """One circuit with a parameter for each angle that differs among these, and their values."""
    table = np.array(
        [
            [float(a) for step in one.circuit.data if step.is_standard_gate() for a in step.params]
            for one in group
        ]
    )
    varies = (table != table[0]).any(axis=0)
    names, flags = iter(ParameterVector("angle", int(varies.sum()))), iter(varies)
    template = group[0].circuit.copy_empty_like()
    template.metadata = {}
    for step in group[0].circuit.data:
        if step.is_standard_gate() and step.params:
            angles = [next(names) if next(flags) else angle for angle in step.params]
            step = step.replace(operation=step.operation.base_class(*angles))
        template.append(step, copy=False)
    return template, table[:, varies]
