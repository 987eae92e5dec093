"""Queries that are built from another: the overlap of two rows, and a run of time steps.

The circuit of a time step goes on from the state that the last step left, and the first from 0 on
every qubit. Its observables are read at each barrier, without disturbing the state.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit

from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.query import CombinedQuery, Query
from qxor_qiskit.circuits.transforms.light_cone import in_light_cone
from qxor_qiskit.circuits.transforms.normal_form import NOT_UNITARY, normalise
from qxor_qiskit.circuits.transforms.rewriting import entangles, without_entanglers


def up_to_last_inputs(query: Query) -> QuantumCircuit:
    """The query's circuit without the fixed gates at its end, which change no overlap."""
    circuit = query.normal_circuit
    if refused := circuit.count_ops().keys() & NOT_UNITARY:
        raise ValueError(
            f"A fidelity undoes the circuit, but its {min(refused)!r} cannot be undone: use the"
            " projected kernel"
        )
    index = {qubit: at for at, qubit in enumerate(circuit.qubits)}
    steps = [step for step in circuit.data if step.name != "barrier"]
    while steps and not steps[-1].is_parameterized():
        steps.pop()
    # Every gate with a parameter also acts on one imaginary qubit, whose light cone is then kept.
    extra = len(index)
    footprints = [
        ([*map(index.__getitem__, step.qubits), *[extra] * step.is_parameterized()], ())
        for step in steps
    ]
    kept = compress(steps, in_light_cone(footprints, [extra], extra + 1))
    return QuantumCircuit.from_instructions(kept, qubits=circuit.qubits)


def overlap_query(query: Query) -> Query:
    """Prepare one row's state and undo another's. The inputs are the first row, then the second."""
    circuit, width = query.derived(up_to_last_inputs), len(query.inputs)
    inputs = ParameterVector("pair", 2 * width)
    first, second = (
        circuit.assign_parameters(dict(zip(query.inputs, half, strict=True)), strict=False)
        for half in (inputs[:width], inputs[width:])
    )
    # Reading an idle qubit would only add its readout error.
    used = {qubit for step in circuit.data for qubit in step.qubits}
    read = np.array([[qubit in used for qubit in circuit.qubits]])
    return Query(
        first.compose(second.inverse()), BitStrings(read, np.zeros_like(read)), tuple(inputs)
    )


def stretches(step: Query) -> list[QuantumCircuit]:
    """The step's circuit cut at each readout, in normal form, but with its opening resets."""
    normal = normalise(step.circuit)
    parts = [normal.copy_empty_like()]
    for instruction in normal.data:
        if instruction.name == "barrier":
            parts.append(normal.copy_empty_like())
        else:
            parts[-1].append(instruction, copy=False)
    if len(parts) == 1 or parts[-1].data:
        raise ValueError("The circuit of a step must end with a barrier, at which it is read")
    return parts[:-1]


def count_readouts(step: Query) -> int:
    """How often the observables are read in a step."""
    return len(step.derived(stretches))


def replayed(step: Query, n_steps: int) -> CombinedQuery:
    """For each readout of the last of `n_steps` steps, the whole run up to it.

    The inputs are those of each step in turn, oldest first.
    """
    width = len(step.inputs)
    inputs = ParameterVector("u", n_steps * width)
    circuit, runs = QuantumCircuit(step.circuit.num_qubits, name="replay"), []
    for index in range(n_steps):
        own = dict(zip(step.inputs, inputs[index * width : (index + 1) * width], strict=True))
        for part in step.derived(stretches):
            circuit.compose(part.assign_parameters(own, strict=False), inplace=True, copy=False)
            if index == n_steps - 1:
                runs.append(circuit.copy())
    labels = tuple(feature_names(step))
    return CombinedQuery(
        runs[-1], step.observables, tuple(inputs), (), tuple(runs[:-1]), None, labels
    )


def feature_names(step: Query) -> list[str]:
    """Each observable's name and the number of its readout, such as "Z0 Z1 @2"."""
    return [f"{name} @{at}" for at in range(count_readouts(step)) for name in step.names]


def unentangled(query: Query) -> Query:
    """The query with no gate that can entangle. That is the query itself if it has none."""
    circuits = [part.normal_circuit for part in query.parts]
    if not any(entangles(step) for circuit in circuits for step in circuit.data):
        return query
    *earlier, last = map(without_entanglers, circuits)
    return replace(query, circuit=last, **({"earlier": tuple(earlier)} if earlier else {}))
