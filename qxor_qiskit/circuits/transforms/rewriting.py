"""Rewrites of the rotations in a circuit that is in normal form."""

from collections.abc import Collection

from qiskit.circuit import CircuitInstruction, Parameter, ParameterExpression, QuantumCircuit

from qxor_qiskit.circuits.transforms.normal_form import normalise

# Each is exp(-i t P / 2) for a Pauli P, up to a phase.
PAULI_ROTATIONS = frozenset({"rx", "ry", "rz", "p", "rxx", "ryy", "rzz", "rzx"})


def depends_on(step: CircuitInstruction, parameters: Collection[Parameter]) -> bool:
    return any(
        isinstance(angle, ParameterExpression) and not angle.parameters.isdisjoint(parameters)
        for angle in step.params
    )


def without_opening_resets(circuit: QuantumCircuit) -> QuantumCircuit:
    """The circuit without the resets of qubits that no gate has yet moved from 0."""
    if "reset" not in circuit.count_ops():
        return circuit
    kept, used = circuit.copy_empty_like(), set()
    for step in circuit.data:
        if step.name not in ("reset", "barrier", "delay"):
            used.update(step.qubits)
        if step.name != "reset" or step.qubits[0] in used:
            kept.append(step, copy=False)
    return kept


def as_pauli_rotations(
    circuit: QuantumCircuit, parameters: Collection[Parameter]
) -> QuantumCircuit:
    """The circuit with these parameters in plain Pauli rotations only."""
    return normalise(
        circuit, lambda step: step.name not in PAULI_ROTATIONS and depends_on(step, parameters)
    )


def name_angles(
    circuit: QuantumCircuit, parameters: Collection[Parameter], prefix: str
) -> tuple[QuantumCircuit, dict[Parameter, ParameterExpression]]:
    """Give each angle that depends on `parameters` one of its own, and say what each stands for."""
    named = circuit.copy_empty_like()
    meanings: dict[Parameter, ParameterExpression] = {}
    for step in circuit.data:
        if depends_on(step, parameters):
            gate = step.operation.copy()
            for index, angle in enumerate(step.params):
                if isinstance(angle, ParameterExpression) and angle.parameters:
                    gate.params[index] = name = Parameter(f"{prefix} {len(meanings)}")
                    meanings[name] = angle
            step = step.replace(operation=gate)
        named.append(step, copy=False)
    named.global_phase = 0
    return named, meanings


def entangles(step: CircuitInstruction) -> bool:
    """Whether a step can entangle qubits."""
    return len(step.qubits) > 1 and step.name not in ("barrier", "swap")


def without_entanglers(circuit: QuantumCircuit) -> QuantumCircuit:
    """The circuit without those steps that can entangle."""
    kept = circuit.copy_empty_like()
    for step in circuit.data:
        if not entangles(step):
            kept.append(step, copy=False)
    return kept
