"""Controls and powers of a circuit in normal form, whose global phase now matters."""

from qiskit.circuit import Gate, QuantumCircuit
from qiskit.quantum_info import Operator
from scipy.linalg import block_diag

from qxor_common.expressions import Angle
from qxor_qiskit.circuits.transforms.evolutions import check_matrix_width, unitary_circuit

_MAX_REPEATED_GATES = 1_000


def controlled(base: QuantumCircuit, n_controls: int, state: int) -> QuantumCircuit:
    """`base` if the first qubits are in `state`. Its parameters must be in `ry` and `rz` alone."""
    circuit = QuantumCircuit(n_controls + base.num_qubits)
    controls = list(range(n_controls))
    for step in base.data:
        gate = step.operation
        targets = [n_controls + base.find_bit(qubit).index for qubit in step.qubits]
        if step.name in ("ry", "rz"):
            _add_rotation(circuit, step.name, step.params[0], controls, targets[0])
        elif step.is_standard_gate():
            circuit.append(gate.control(n_controls, annotated=False), controls + targets)
        elif isinstance(gate, Gate):
            check_matrix_width("A controlled matrix", n_controls + len(targets))
            ones = [1] * ((2**n_controls - 1) << len(targets))
            matrix = unitary_circuit(block_diag(*ones, gate.to_matrix()))
            circuit.compose(matrix, targets + controls, inplace=True)
        elif step.name not in ("barrier", "delay"):
            raise ValueError(f"Only unitary gates can be controlled, but one is {step.name!r}")
    if phase := base.global_phase:
        for last in reversed(controls):
            _add_rotation(circuit, "rz", phase, controls[:last], last)
            phase = phase / 2
        circuit.global_phase = phase
    flips = QuantumCircuit(circuit.num_qubits)
    for control in controls:
        if not state >> control & 1:
            flips.x(control)
    return flips.compose(circuit).compose(flips)


def power(base: QuantumCircuit, exponent: float) -> QuantumCircuit:
    """`base` repeated, or else the principal power of its matrix, as `Operator` takes it."""
    is_short = abs(exponent) * len(base) <= _MAX_REPEATED_GATES or abs(exponent) == 1
    if exponent == int(exponent) and (is_short or base.parameters or base.num_qubits > 6):
        circuit = QuantumCircuit(base.num_qubits)
        body = base if exponent > 0 else base.inverse()
        circuit.for_loop(range(abs(int(exponent))), None, body, circuit.qubits, [])
        return circuit
    if base.parameters:
        raise ValueError(f"A gate with free parameters needs a whole power, but has {exponent}")
    check_matrix_width("A fractional power", base.num_qubits)
    return unitary_circuit(Operator(base).power(exponent).data)


def _add_rotation(
    circuit: QuantumCircuit, name: str, angle: Angle, controls: list[int], target: int
) -> None:
    # Qiskit's own rotations with many controls need a number as their angle.
    for half in (angle / 2, -angle / 2) if controls else (angle,):
        getattr(circuit, name)(half, target)
        if controls:
            circuit.mcx(controls, target)
