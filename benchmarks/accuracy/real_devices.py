"""The rehearsal and the correction on real data.

    python -m benchmarks.accuracy.real_devices FOLDER

Other people measured the data. docs/real-devices.md credits them, and describes the folder's files.
"""

import argparse
import copy
import csv
import gzip
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.providers import BackendV2, QubitProperties
from qiskit.quantum_info import PauliList, SparsePauliOp
from qiskit.transpiler import InstructionProperties

from benchmarks.measure import timed
from benchmarks.tables import duration, markdown
from qxor_qiskit import Measurements, Query, get_backend, rehearsal
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit
from qxor_qiskit.execution.device import NO_SUPPRESSION, Suppression, describe
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.raw.outcomes import Arrays
from qxor_qiskit.execution.simulators.device_noise import StatedNoise, confusion
from qxor_qiskit.execution.simulators.rehearsal import Rehearsal, RehearsalAdapter, ideal_device
from qxor_qiskit.models.measuring.response import fit_response

N_LEARNED = 32
REFERENCE_ROWS, REFERENCE_DRAWS = (4, 8, 16, 32), 20
BRISBANE_STEPS = (2, 3, 4, 6)


class DataSet(NamedTuple):
    """`measured` is shaped (circuits, values). Circuits with one label stand for one model."""

    name: str
    device: BackendV2
    circuits: list[QuantumCircuit]
    read: PauliList
    measured: np.ndarray
    shots: int
    labels: list[object]
    counts: list[dict[str, int]] | None = None
    by_service: Suppression = NO_SUPPRESSION


def with_calibration(snapshot: BackendV2, path: Path | str) -> Rehearsal:
    """A rehearsal of an IBM device, with the figures of a calibration CSV file from IBM's site."""
    target = copy.deepcopy(snapshot.target)
    confusions, lifetimes = {}, list(target.qubit_properties)

    def restate(name: str, qubits: tuple[int, ...], error: str, nanoseconds: str) -> None:
        if error and nanoseconds and qubits in target.get(name, ()):
            cost = InstructionProperties(float(nanoseconds) * 1e-9, float(error))
            target.update_instruction_properties(name, qubits, cost)

    def by_neighbour(cell: str) -> dict[str, str]:
        return dict(entry.split(":") for entry in cell.split(";") if entry)

    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            qubit = int(row["Qubit"])
            times = (row[f"{name} (us)"] for name in ("T1", "T2"))
            lifetimes[qubit] = QubitProperties(*(float(t) * 1e-6 if t else None for t in times))
            flips = row["Prob meas1 prep0"], row["Prob meas0 prep1"]
            confusions[qubit] = confusion(*map(float, flips))
            restate(
                "measure", (qubit,), row["Readout assignment error"], row["Readout length (ns)"]
            )
            for name, column in (("id", "ID"), ("sx", "√x (sx)"), ("x", "Pauli-X")):
                restate(
                    name, (qubit,), row[f"{column} error"], row["Single-qubit gate length (ns)"]
                )
            lengths = by_neighbour(row["Gate length (ns)"])
            for name in ("cz", "ecr"):
                for other, error in by_neighbour(row.get(f"{name.upper()} error", "")).items():
                    restate(name, (qubit, int(other)), error, lengths[other])
    target.qubit_properties = lifetimes
    noise = StatedNoise(target)
    noise.confusions |= confusions
    return Rehearsal(describe(snapshot, target), noise)


def _load(folder: Path, name: str) -> list[dict] | dict:
    with gzip.open(folder / f"{name}.json.gz") as file:
        return json.load(file)


def _circuit(entry: dict, width: int) -> QuantumCircuit:
    circuit = QuantumCircuit(width, len(entry["measured"]))
    for name, qubits, angles in entry["gates"]:
        getattr(circuit, name)(*angles, *qubits)
    circuit.measure(entry["measured"], circuit.clbits)
    return circuit


def _products(width: int, groups: Sequence[Sequence[int]]) -> PauliList:
    terms = [("Z" * len(bits), bits, 1) for bits in groups]
    return SparsePauliOp.from_sparse_list(terms, width).paulis


def fez(folder: Path) -> DataSet:
    device = with_calibration(get_backend("fake:fez"), folder / "fez-calibration.csv")
    entries = _load(folder, "fez")
    circuits = [_circuit(entry, device.num_qubits) for entry in entries]
    counts = [entry["counts"] for entry in entries]
    groups = [[bit] for bit in range(15)] + [[bit, bit + 1] for bit in range(14)]
    names = [" ".join(f"Z{bit}" for bit in bits) for bits in groups]
    measured = Measurements.from_counts(circuits, counts).expectations(names).to_numpy()
    read = _products(15, groups)
    return DataSet("Fez", device, circuits, read, measured, 1024, [0] * len(entries), counts)


def algiers(folder: Path) -> DataSet:
    entries = _load(folder, "algiers")
    circuits = [_circuit(entry, 4) for entry in entries]
    measured = np.array([entry["z"] for entry in entries])
    labels = [(one["steps"], one["basis"]) if one["steps"] >= 2 else None for one in entries]
    read = _products(4, [[bit] for bit in range(4)])
    return DataSet("Algiers", rehearsal("fake:algiers"), circuits, read, measured, 10_000, labels)


def brisbane(folder: Path) -> DataSet:
    data, device = _load(folder, "brisbane"), rehearsal("fake:brisbane")
    width, circuits = len(data["layout"]), []
    for steps in BRISBANE_STEPS:
        for coupling in data["J"]:
            circuit = QuantumCircuit(width, len(data["observed"]))
            for _ in range(steps):
                circuit.rx(0.66 * np.pi, circuit.qubits)
                for first in (*range(0, width - 1, 2), *range(1, width - 1, 2)):
                    circuit.cx(first, first + 1)
                    circuit.rz(-coupling, first + 1)
                    circuit.cx(first, first + 1)
            circuit.measure(data["observed"], circuit.clbits)
            circuits.append(circuit)
    circuits = transpile(
        circuits, target=device.target, initial_layout=data["layout"], optimization_level=1
    )
    measured = np.vstack([data["z"][str(steps)] for steps in BRISBANE_STEPS])
    labels = np.repeat(BRISBANE_STEPS, len(data["J"])).tolist()
    read, twirled = _products(5, [[bit] for bit in range(5)]), Suppression(gates=True)
    return DataSet("Brisbane", device, circuits, read, measured, 50_000, labels, None, twirled)


def simulated(data: DataSet, device: Rehearsal, chosen: Sequence[int] | None = None) -> np.ndarray:
    """The values of the circuits just as they are, which an `Executor` would compile again."""
    circuits = data.circuits if chosen is None else [data.circuits[at] for at in chosen]
    adapter, no_values = RehearsalAdapter(device), np.empty((1, 0))
    compiled = (CompiledCircuit(one, (), data.read, None, data.by_service) for one in circuits)
    return np.vstack(
        [adapter.simulate([(one, no_values)], 0, 0, lambda _: None) for one in compiled]
    )


def rms(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.sqrt(np.mean((found - expected) ** 2)))


def signal_lost(found: np.ndarray, exact: np.ndarray) -> float:
    """One minus the least-squares slope of the values on the exact ones."""
    return float(1 - np.sum(found * exact) / np.sum(exact**2))


def record_of(data: DataSet, chosen: Sequence[int]) -> Measurements:
    if data.counts:
        circuits, counts = ([part[at] for at in chosen] for part in (data.circuits, data.counts))
        return Measurements.from_counts(circuits, counts)
    # Only the means of each Z were kept, as in the record of a large simulation.
    calls, options = [], {"twirling.enable_gates": data.by_service.gates}
    for at in chosen:
        stand_in = {"0" * data.read.num_qubits: data.shots}
        [call] = Measurements.from_counts(data.circuits[at], stand_in).calls
        means = Arrays.of("means", data.measured[[at]], data.shots, data.read)
        call.queries[0].circuits[0] = replace(call.queries[0].circuits[0], outcomes=means)
        calls.append(replace(call, service_options=options))
    return Measurements(tuple(calls))


def rehearsal_line(data: DataSet, exact: np.ndarray, draws: int) -> list[str]:
    """Distances from the measured values. A fit is judged on circuits that it has not seen."""
    rng = np.random.default_rng(0)
    scaled = (rehearsal(data.device, noise_scale=scale) for scale in (1, 2, 3))
    found = [exact, *(simulated(data, one) for one in scaled)]
    errors, times = [], []
    for _ in range(draws):
        seen, others = np.split(rng.permutation(len(exact)), [N_LEARNED])
        twin, seconds = timed(partial(rehearsal, data.device, measured=record_of(data, seen)))
        print(f"{data.name}: {twin.learned}\n", flush=True)
        errors.append(rms(simulated(data, twin, others), data.measured[others]))
        times.append(seconds)
    return [
        data.name,
        *(f"{rms(one, data.measured):.3f}" for one in found),
        f"{np.mean(errors):.3f} ({min(errors):.3f} to {max(errors):.3f})",
        f"{np.sqrt(np.mean(1 - data.measured**2) / data.shots):.3f}",
        f"{signal_lost(data.measured, exact) / signal_lost(found[1], exact):.1f}",
        duration(np.mean(times)),
    ]


def correction_line(data: DataSet, exact: np.ndarray, has_typical: bool) -> list[str]:
    """Distances from the exact values, where some real rows are the references of the others.

    A model `has_typical`: it knows the mean and spread of its exact values from its training.
    """
    rng, query = np.random.default_rng(0), Query(QuantumCircuit(data.read.num_qubits), data.read)
    errors = np.sqrt((1 - data.measured**2) / data.shots)
    models = [label for label in dict.fromkeys(data.labels) if label is not None]
    groups = [np.flatnonzero([label == one for label in data.labels]) for one in models]
    every = np.concatenate(groups)
    cells = [rms(data.measured[every], exact[every])]
    for count in REFERENCE_ROWS:
        squares = []
        for rows in groups * REFERENCE_DRAWS:
            known, others = np.split(rng.permutation(rows), [count])
            references = Estimate(data.measured[known], errors[known])
            typical = exact[rows] if has_typical else None
            response = fit_response(query, exact[known], references, typical=typical)
            squares.append((response.undo(data.measured[others]) - exact[others]) ** 2)
        cells.append(np.sqrt(np.concatenate(squares).mean()))
    name = data.name if has_typical else f"{data.name}, references alone"
    return [name, *(f"{cell:.3f}" for cell in cells)]


def main() -> None:
    readers = {reader.__name__: reader for reader in (fez, algiers, brisbane)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=readers, default=list(readers))
    parser.add_argument("--draws", type=int, default=3, help="of the circuits to learn from")
    arguments = parser.parse_args()
    rehearsed, corrected = [], []
    for name in arguments.only:
        data = readers[name](arguments.folder)
        exact = simulated(data, ideal_device(data.device.num_qubits))
        corrected += [correction_line(data, exact, has_typical) for has_typical in (True, False)]
        rehearsed.append(rehearsal_line(data, exact, arguments.draws))
    header = ["Data", "Noiseless", "As stated", "2 times", "3 times", "Learned", "Shots"]
    header += ["Signal lost, real over stated", "Time to learn"]
    print(markdown(header, rehearsed))
    print(markdown(["Data", "Raw", *(f"{count} rows" for count in REFERENCE_ROWS)], corrected))


if __name__ == "__main__":
    main()
