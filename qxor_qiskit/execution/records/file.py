"""Measurement files: a ZIP of one JSON document and NumPy arrays.

docs/measurement-files.md gives the format. In the document,
{"array": NAME} stands for the member NAME.npy.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from qiskit.circuit import (
    Barrier,
    Instruction,
    ParameterExpression,
    ParameterVector,
    QuantumCircuit,
)
from qiskit.circuit.library import UnitaryGate, get_standard_gate_name_mapping
from qiskit.quantum_info import PauliList

from qxor_common.expressions import evaluate, is_unbound
from qxor_common.files import check_writable, write_atomically
from qxor_qiskit._typing import FilePath
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.raw.outcomes import Arrays, Counts, Outcomes
from qxor_qiskit.execution.raw.records import (
    CallRecord,
    CircuitRecord,
    JobRecord,
    Packing,
    QueryRecord,
    Setting,
)
from qxor_qiskit.execution.raw.row_keys import RowKeys

FORMAT = "qxor-measurements"
VERSION = 1
DOCUMENT, CHECKSUM = "record.json", "sha256.txt"
# Loading may take this many bytes, and so many times the file's size. JSON counts tenfold.
_FREE_BYTES, _EXPANSION, _JSON_COST = 100_000_000, 50, 10
_MAX_QUBITS = 100_000
_USAGE = ("circuits", "shots", "jobs", "two_qubit_gates", "device_seconds", "cost", "currency")
_FACTS = [one.name for one in fields(CallRecord) if one.name not in ("service", "store")]


def check_output(path: FilePath, calls: Sequence[CallRecord] | None = ()) -> None:
    """Refuse a path that cannot be written, or that holds anything but a measurement file.

    Unless `calls` is None, also refuse to replace what hardware gave, if those do not have it.
    """
    target = check_writable(path)
    if not (target.exists() and target.stat().st_size):
        return
    with target.open("rb") as file:
        # A ZIP's first member has its name after a header of 30 bytes.
        if file.read(30 + len(DOCUMENT))[30:] != DOCUMENT.encode():
            raise FileExistsError(
                f"{path} exists and is not a measurement file, so it is not replaced; choose "
                "another name"
            )
    for held in read_calls(path) if calls is not None else ():
        if held.is_remote and not any(call.covers(held) for call in calls or ()):
            raise FileExistsError(
                f"{path} holds earlier measurements on {held.device}, which would be lost; choose "
                "another name, or from Python pass `overwrite=True`"
            )


def write_calls(calls: Sequence[CallRecord], path: FilePath) -> None:
    writer = _Writer()
    stored = [writer.call(call) for call in calls]
    document = {"format": FORMAT, "version": VERSION, "calls": stored, "circuits": writer.circuits}
    members = {DOCUMENT: json.dumps(document, default=writer.plain).encode(), **writer.arrays}
    members[CHECKSUM] = _checksum(members.items()).encode()
    sizes = [(name, len(content)) for name, content in members.items()]
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", method, compresslevel=1) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        # A file that compresses too well would be refused by `read_calls`.
        if _fits(sizes, buffer.tell()):
            break
    write_atomically(path, buffer.getvalue())


def read_calls(path: FilePath) -> list[CallRecord]:
    size = Path(path).stat().st_size
    try:
        with zipfile.ZipFile(path) as archive:
            listed = archive.infolist()
            if not _fits([(one.filename, one.file_size) for one in listed], size):
                raise ValueError("it unpacks to far more than a record of its size does")
            if any(one.compress_type not in (0, zipfile.ZIP_DEFLATED) for one in listed):
                raise ValueError("it is compressed by another method than deflate")
            members = {one.filename: archive.open(one).read(one.file_size) for one in listed}
        document, checksum = json.loads(members[DOCUMENT]), members.pop(CHECKSUM).decode()
        found = document["version"] if document["format"] == FORMAT else None
    # A file can be wrong in as many ways as zipfile, zlib and json have errors.
    except Exception as error:
        message = f"{path} is truncated, damaged or not a measurement file: {error}"
        raise ValueError(message) from error
    if found != VERSION:
        raise ValueError(
            f"{path} has measurement format version {found}, but this release reads version "
            f"{VERSION}: upgrade qxor-qiskit"
        )
    if checksum != _checksum(members.items()):
        raise ValueError(f"{path} was altered or damaged: its checksum does not match")
    try:
        arrays = {name[:-4]: _array(one) for name, one in members.items() if name.endswith(".npy")}
        document = json.loads(
            members[DOCUMENT],
            object_hook=lambda one: arrays[one["array"]] if one.keys() == {"array"} else one,
        )
        circuits = list(map(_read_circuit, document["circuits"]))
        return [_read_call(call, circuits) for call in document["calls"]]
    except Exception as error:
        raise ValueError(f"{path} is not a valid measurement file: {error!r}") from error


class _Writer:
    """Equal arrays are stored once, and so is a circuit that several jobs share."""

    def __init__(self) -> None:
        self.arrays: dict[str, bytes] = {}
        self.circuits: list[dict[str, object]] = []
        self._names: dict[bytes, str] = {}
        self._known: dict[int, tuple[int, list[ParameterExpression]]] = {}

    def plain(self, value: object) -> object:
        if not isinstance(value, np.ndarray):
            return value.item() if isinstance(value, np.generic) else str(value)
        npy.write_array(buffer := io.BytesIO(), np.ascontiguousarray(value), allow_pickle=False)
        name = self._names.setdefault(content := buffer.getvalue(), str(len(self._names)))
        self.arrays[f"{name}.npy"] = content
        return {"array": name}

    def call(self, call: CallRecord) -> dict[str, object]:
        jobs = [
            job._asdict() | {"usage": {name: getattr(job.usage, name) for name in _USAGE}}
            for job in call.jobs
        ]
        facts = {name: getattr(call, name) for name in _FACTS}
        return facts | {"jobs": jobs, "queries": list(map(self._query, call.queries))}

    def _query(self, query: QueryRecord) -> dict[str, object]:
        names = ("columns", "rows", "shots", "n_references")
        return {name: getattr(query, name) for name in names} | {
            "packing": query.packing._asdict(),
            "gates": query.keys.gates,
            "keys": query.keys.sums,
            "results": list(map(self._result, query.circuits)),
        }

    def _result(self, one: CircuitRecord) -> dict[str, object]:
        if id(one.circuit) not in self._known:
            stored, formulas = _write_circuit(one.circuit)
            self._known[id(one.circuit)] = len(self.circuits), formulas
            self.circuits.append(stored)
        number, formulas = self._known[id(one.circuit)]
        angles = np.empty((0, len(formulas)))
        if len(one.values):
            angles = evaluate(formulas, list(one.circuit.parameters), one.values)
        facts = {"circuit": number, "angles": angles, "places": one.places, "job": one.job}
        return facts | one.setting._asdict() | {"outcomes": _write_outcomes(one.outcomes)}


def _write_circuit(circuit: QuantumCircuit) -> tuple[dict[str, object], list[ParameterExpression]]:
    """The gates by name, and the angles that depend on the row, which become columns of numbers."""
    index = {bit: at for bits in (circuit.qubits, circuit.clbits) for at, bit in enumerate(bits)}
    formulas: list[ParameterExpression] = []

    def argument(value: object) -> object:
        if is_unbound(value):
            formulas.append(value)
            return {"column": len(formulas) - 1}
        if isinstance(value, ParameterExpression):
            return value.numeric()
        return value

    gates = []
    for step in circuit.data:
        given = step.params if step.is_standard_gate() else step.operation.params
        unit = [step.operation.unit] if step.name == "delay" else []
        places = ([index[bit] for bit in bits] for bits in (step.qubits, step.clbits))
        gates.append([step.name, [*map(argument, given), *unit], *places])
    return {"n_qubits": circuit.num_qubits, "n_bits": circuit.num_clbits, "gates": gates}, formulas


def _write_outcomes(outcomes: Outcomes | None) -> dict[str, object] | None:
    if outcomes is None:
        return None
    if isinstance(outcomes, Counts):
        return {"kind": "counts"} | {
            one.name: getattr(outcomes, one.name) for one in fields(Counts)
        }
    stored: dict[str, object] = {
        "kind": outcomes.kind,
        "table": outcomes.table,
        "shots": outcomes.shots,
    }
    if (read := outcomes.read) is not None:
        stored |= {"z": read.z} | ({"ones": read.ones} if isinstance(read, BitStrings) else {})
    return stored


def _read_call(stored: dict[str, Any], circuits: list[QuantumCircuit]) -> CallRecord:
    jobs = [JobRecord(**job | {"usage": Plan(**job["usage"])}) for job in stored["jobs"]]
    queries = []
    for query in stored["queries"]:
        keys, results = RowKeys(query.pop("gates"), query.pop("keys")), query.pop("results")
        own = [_read_result(one, circuits[one["circuit"]]) for one in results]
        queries.append(
            QueryRecord(
                source=keys, circuits=own, **query | {"packing": Packing(**query["packing"])}
            )
        )
    facts = {name: stored[name] for name in _FACTS}
    facts.update(jobs=jobs, queries=queries)
    return CallRecord(**facts)


def _read_result(stored: dict[str, Any], circuit: QuantumCircuit) -> CircuitRecord:
    basis, qubits, factor, prepared, twirl, flips = (stored[name] for name in Setting._fields)
    setting = Setting(tuple(basis), tuple(qubits), factor, prepared, twirl, tuple(flips))
    found = stored["outcomes"]
    outcomes: Outcomes | None = None
    if found and found["kind"] == "counts":
        outcomes = Counts(found["bits"], found["counts"], found["sizes"])
        if not len(outcomes.bits) == len(outcomes.counts) == outcomes.sizes.sum():
            raise ValueError("its counts and their outcomes differ in number")
    elif found:
        read = None
        if "ones" in found:
            read = BitStrings(found["z"], found["ones"])
        elif "z" in found:
            read = PauliList.from_symplectic(found["z"], np.zeros_like(found["z"]))
        outcomes = Arrays(found["kind"], found["table"], found["shots"], read)
    return CircuitRecord(
        circuit, setting, stored["places"], stored["angles"], stored["job"], outcomes
    )


def _read_circuit(stored: dict[str, Any]) -> QuantumCircuit:
    """A gate that Qiskit does not have, such as a provider's own, keeps its name and angles."""
    if max(stored["n_qubits"], stored["n_bits"]) > _MAX_QUBITS:
        raise ValueError(f"a circuit has over {_MAX_QUBITS:,} qubits")
    circuit = QuantumCircuit(*filter(None, (stored["n_qubits"], stored["n_bits"])))
    count = sum(isinstance(one, dict) for gate in stored["gates"] for one in gate[1])
    columns, standard = ParameterVector("angle", count), get_standard_gate_name_mapping()
    for name, given, qubits, bits in stored["gates"]:
        values = [columns[one["column"]] if isinstance(one, dict) else one for one in given]
        if name in standard:
            operation = standard[name].base_class(*values)
        elif name == "barrier":
            operation = Barrier(len(qubits))
        elif name == "unitary":
            operation = UnitaryGate(values[0], check_input=False)
        else:
            operation = Instruction(name, len(qubits), len(bits), values)
        circuit.append(operation, qubits, bits, copy=False)
    return circuit


def _array(content: bytes) -> np.ndarray:
    """A view of the bytes, so that a header cannot ask for more memory than the file has."""
    npy.read_magic(stream := io.BytesIO(content))
    shape, _, kind = npy.read_array_header_1_0(stream)
    return np.frombuffer(content, kind, offset=stream.tell()).reshape(shape)


def _checksum(members: Iterable[tuple[str, bytes]]) -> str:
    lines = (f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in members)
    return "".join(sorted(lines))


def _fits(sizes: Iterable[tuple[str, int]], file_size: int) -> bool:
    cost = sum(size * (_JSON_COST if name == DOCUMENT else 1) for name, size in sizes)
    return cost <= _FREE_BYTES + _EXPANSION * file_size
