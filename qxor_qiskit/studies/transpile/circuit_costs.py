"""What a transpiled circuit costs on its device."""

import math

import numpy as np
from qiskit.circuit import CircuitInstruction, QuantumCircuit
from qiskit.transpiler import Target

from qxor_nmr.pulse.sequencer import pulse_sequence
from qxor_qiskit._typing import BackendLike
from qxor_qiskit.execution.by_name import record_in
from qxor_qiskit.execution.device import nmr_device
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.registry import choose_adapter
from qxor_qiskit.execution.transpilation.targets import circuit_seconds
from qxor_qiskit.studies.sweep.workload import Workload

# A pulse is as long as its angle, so on NMR the duration is a mean over this many rows.
_TIMED_ROWS = 8


def costliest_circuit(executor: Executor, work: Workload) -> QuantumCircuit:
    """Of the circuits that run for a row, one for each basis, that with the most gates."""
    return max(executor.circuits(work.query), key=lambda one: (_count(one), one.size()))


def circuit_costs(executor: Executor, work: Workload) -> dict[str, float]:
    """The cost columns of a transpile study. What the device does not state is NaN."""
    circuit = costliest_circuit(executor, work)
    return {
        "two_qubit_gates": _count(circuit),
        "two_qubit_depth": circuit.depth(_entangles),
        "swaps": circuit.metadata.get("swaps", 0),
        "duration_s": _duration(circuit, executor, work),
        "success_probability": _success_probability(circuit, executor.target),
    }


def source_of(backend: BackendLike) -> str:
    """Where the device's errors and durations come from, and their date, if that is known."""
    return "" if record_in(backend) else choose_adapter(backend, True).device.source


def _entangles(step: CircuitInstruction) -> bool:
    return len(step.qubits) > 1 and not step.is_directive()


def _count(circuit: QuantumCircuit) -> int:
    return sum(map(_entangles, circuit.data))


def _duration(circuit: QuantumCircuit, executor: Executor, work: Workload) -> float:
    if (device := nmr_device(executor.backend)) is None:
        seconds = executor.target and circuit_seconds(circuit, executor.target)
        return seconds or math.nan
    parameters = (*work.query.inputs, *work.query.weights)
    durations = []
    for row in work.rows[:_TIMED_ROWS]:
        values = dict(zip(parameters, [*row, *work.weights], strict=True))
        bound = circuit.assign_parameters([values.get(name, 0.0) for name in circuit.parameters])
        durations.append(pulse_sequence(bound, device).duration_s)
    return float(np.mean(durations))


def _success_probability(circuit: QuantumCircuit, target: Target) -> float:
    """The product of 1 - error over all gates and measurements."""
    errors = []
    for step in circuit.data:
        if step.name in target:
            qubits = tuple(circuit.find_bit(qubit).index for qubit in step.qubits)
            errors.append(getattr(target[step.name].get(qubits), "error", None))
    stated = [error for error in errors if error is not None]
    return math.prod(1 - error for error in stated) if stated else math.nan
