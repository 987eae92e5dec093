"""The one step that gives a circuit its meaning.

An operation means what `qiskit.quantum_info.Operator` makes of it: its matrix if it has one, and
otherwise its definition. Only type and content count, since any operation can take any name. In
the normal form, a name does say what an operation is.
"""

from collections.abc import Callable, Sequence

import numpy as np
from qiskit.circuit import (
    AnnotatedOperation,
    Barrier,
    Bit,
    BoxOp,
    CircuitInstruction,
    ClassicalRegister,
    ControlledGate,
    ControlModifier,
    ForLoopOp,
    Gate,
    Instruction,
    Operation,
    Parameter,
    ParameterExpression,
    QuantumCircuit,
    QuantumRegister,
)
from qiskit.circuit.library import (
    PermutationGate,
    UGate,
    UnitaryGate,
    get_standard_gate_name_mapping,
)
from qiskit.quantum_info import Clifford, Operator
from qiskit.synthesis import synth_permutation_basic
from scipy.linalg import block_diag

from qxor_common.expressions import Angle, is_unbound
from qxor_nmr import gates as nmr
from qxor_qiskit.circuits.transforms.evolutions import (
    EVOLUTIONS,
    check_matrix_width,
    commutes,
    exact_evolution,
    unitary_circuit,
)

MAX_GATES = 2_000_000

_STANDARD = {name: gate.base_class for name, gate in get_standard_gate_name_mapping().items()}
STANDARD_GATES = {
    name: kind
    for name, kind in _STANDARD.items()
    if issubclass(kind, Gate) and name != "global_phase"
}
NMR_GATES = {
    "ising": nmr.IsingGate,
    "play": nmr.Play,
    "detect": nmr.Detect,
    "designed": nmr.DesignedPulse,
    "r_trim": nmr.TrimmedRGate,
    "rzz_trim": nmr.TrimmedRZZGate,
}
# All that the normal form holds. A "kraus" has its matrices as `params`.
OPERATIONS: dict[str, type] = {
    **STANDARD_GATES,
    **{name: _STANDARD[name] for name in ("delay", "reset", "measure")},
    **{"unitary": UnitaryGate, "barrier": Barrier, "kraus": Instruction},
    **NMR_GATES,
}
NOT_UNITARY = frozenset({"reset", "kraus", "play", "detect"})
# Above this, a gate's definition is trusted without a look at its matrix.
_MAX_CHECKED_QUBITS = 8

StepTest = Callable[[CircuitInstruction], bool]

_MAX_REPEATED_GATES = 1_000


def normalise(
    circuit: QuantumCircuit,
    should_open: StepTest | None = None,
    *,
    keep_evolutions: bool = False,
    keep_phase: bool = False,
) -> QuantumCircuit:
    """`circuit` in `OPERATIONS` alone, on one register. Qubits keep their places.

    Parameters
    ----------
    circuit : QuantumCircuit
        It may be nested, annotated or controlled, and hold boxes and `for` loops.
    should_open : callable, optional
        Picks steps of the normal form to be written in still simpler gates.
    keep_evolutions : bool
        Leave `PauliEvolutionGate` and `HamiltonianGate`, which are far smaller than their matrices.
    keep_phase : bool
        Keep the global phase, in place of setting it to zero.
    """
    qubits = QuantumRegister(circuit.num_qubits, "q")
    clbits = ClassicalRegister(circuit.num_clbits, "c")
    unroller = _Unroller(should_open, EVOLUTIONS if keep_evolutions else ())
    unroller.add(circuit, [*qubits, *clbits])
    measured = clbits if clbits and any(step.clbits for step in unroller.steps) else ()
    normal = QuantumCircuit.from_instructions(
        unroller.steps, qubits=qubits, clbits=measured, name=circuit.name
    )
    normal.add_register(*filter(len, (qubits, measured)))
    if keep_phase:
        normal.global_phase = sum(unroller.phases)
    return normal


def check_gate_count(count: int, advice: str = "use fewer loops or repeats") -> None:
    """Refuse a circuit that would fill the memory, before it is built."""
    if count > MAX_GATES:
        raise ValueError(
            f"A circuit may have {MAX_GATES:,} gates, but this one has {count:,} or more: {advice}"
        )


class _Unroller:
    def __init__(self, should_open: StepTest | None, kept: tuple[type, ...]) -> None:
        self.steps: list[CircuitInstruction] = []
        self.phases: list[Angle] = []
        self._should_open, self._kept = should_open, kept

    def add(self, circuit: QuantumCircuit, bits: Sequence[Bit]) -> None:
        """Add `circuit`, with its qubits and then its classical bits on `bits`."""
        check_gate_count(len(self.steps) + len(circuit))
        if circuit.global_phase:
            self.phases.append(circuit.global_phase)
        own = circuit.qubits + circuit.clbits
        place = dict(zip(own, bits, strict=True)) if own != bits else None
        should_open = self._should_open
        for step in circuit.data:
            operation = step.operation
            if place:
                moved = [place[qubit] for qubit in step.qubits]
                step = step.replace(qubits=moved, clbits=[place[bit] for bit in step.clbits])
            if is_known(operation):
                is_final = not (should_open and should_open(step))
            else:
                is_final = type(operation) in self._kept
            if is_final:
                self.steps.append(step)
            elif isinstance(operation, ForLoopOp):
                self._add_loop(operation, [*step.qubits, *step.clbits])
            else:
                self.add(_definition(operation), [*step.qubits, *step.clbits])

    def _add_loop(self, loop: ForLoopOp, bits: Sequence[Bit]) -> None:
        values, counter, body = loop.params
        if not isinstance(counter, Parameter | None) or not isinstance(values, Sequence):
            raise _no_meaning(loop)
        # Binding would lose a subclass, and miss the inside of an annotated gate.
        body = normalise(body, keep_evolutions=True, keep_phase=True)
        check_gate_count(len(self.steps) + len(values) * max(1, len(body)))
        for value in values:
            bound = body.assign_parameters({counter: value}, strict=False) if counter else body
            self.add(bound, bits[: body.width()])


def is_known(operation: Operation) -> bool:
    """Whether `operation` is one of `OPERATIONS`, and not merely named like one."""
    # An open control changes a gate's name, and a subclass its `base_class`.
    kind = getattr(operation, "base_class", type(operation))
    if kind is Instruction and (operation.definition is not None or not operation.params):
        return False
    return OPERATIONS.get(operation.name) is kind


def _definition(operation: Operation) -> QuantumCircuit:
    """A circuit of simpler operations that equals `operation`, global phase and all."""
    if isinstance(operation, BoxOp):
        return operation.body
    if isinstance(operation, AnnotatedOperation):
        circuit = _alone(operation.base_op)
        for modifier in operation.modifiers:
            if isinstance(modifier, ControlModifier):
                base = _controllable(circuit)
                circuit = _controlled(base, modifier.num_ctrl_qubits, modifier.ctrl_state)
            else:
                circuit = _power(
                    normalise(circuit, keep_phase=True), getattr(modifier, "power", -1)
                )
        return circuit
    if type(operation) is ControlledGate and not is_known(operation.base_gate):
        return _controlled_definition(operation)
    if isinstance(operation, EVOLUTIONS):
        return exact_evolution(operation)
    if isinstance(operation, Clifford):
        return operation.to_circuit()
    if isinstance(operation, PermutationGate):
        return synth_permutation_basic(operation.pattern)
    if isinstance(operation, Barrier):
        return _alone(Barrier(operation.num_qubits))
    if not isinstance(operation, Instruction):
        raise _no_meaning(operation)
    return _own_definition(operation)


def _controlled_definition(gate: ControlledGate) -> QuantumCircuit:
    """A controlled custom gate, from its base gate where that is up to date.

    Qiskit's definition goes by the names of gates, and cuts an evolution to one Trotter step. But
    binding parameters changes only the definition, and leaves the inside of the base gate stale.
    """
    alone, n_controls = _alone(gate.base_gate), gate.num_ctrl_qubits
    base = _controllable(alone)
    free = [angle for angle in gate.params if isinstance(angle, ParameterExpression)]
    is_current = isinstance(gate.base_gate, EVOLUTIONS) or free == list(base.parameters)
    if is_current and n_controls + base.num_qubits == gate.num_qubits:
        return _controlled(base, n_controls, gate.ctrl_state)
    steps = normalise(alone, keep_evolutions=True).data
    if any(step.name == "PauliEvolution" and not commutes(step.operation) for step in steps):
        raise ValueError(
            f"Qiskit has cut the evolution in {gate.name!r} to one Trotter step: make the gate with"
            " `control(annotated=True)`"
        )
    return _own_definition(gate)


def _own_definition(gate: Instruction) -> QuantumCircuit:
    if isinstance(gate, UGate):
        theta, phi, lam = gate.params
        definition = QuantumCircuit(1, global_phase=(phi + lam) / 2)
        definition.rz(lam, 0)
        definition.ry(theta, 0)
        definition.rz(phi, 0)
    else:
        definition = (
            None if isinstance(gate, UnitaryGate) and not is_known(gate) else gate.definition
        )
    has_matrix = hasattr(gate, "__array__") and not is_known(gate)
    if definition is not None and (not has_matrix or _agree(gate, definition)):
        return definition
    if not has_matrix or any(map(is_unbound, gate.params)):
        raise _no_meaning(gate)
    return _alone(UnitaryGate(np.asarray(gate, dtype=complex)))


def _agree(gate: Instruction, definition: QuantumCircuit) -> bool:
    """Whether a definition, which may be inherited or approximate, gives the gate's matrix."""
    if gate.num_qubits > _MAX_CHECKED_QUBITS:
        return True
    normal = normalise(definition, keep_phase=True)
    if free := {one for angle in filter(is_unbound, gate.params) for one in angle.parameters}:
        probe = {one: 0.9 / (1.3 + k) for k, one in enumerate(sorted(free, key=str))}
        normal, gate = normal.assign_parameters(probe, strict=False), gate.copy()
        gate.params = [
            float(a.bind(probe, allow_unknown_parameters=True)) if is_unbound(a) else a
            for a in gate.params
        ]
    return np.allclose(Operator(normal).data, np.asarray(gate), rtol=0, atol=1e-12)


def _controllable(circuit: QuantumCircuit) -> QuantumCircuit:
    def is_too_general(step: CircuitInstruction) -> bool:
        is_free = step.is_parameterized() and step.name not in ("ry", "rz")
        return is_free or (step.name in NMR_GATES and step.name != "ising")

    return normalise(circuit, is_too_general, keep_phase=True)


def _alone(operation: Operation) -> QuantumCircuit:
    circuit = QuantumCircuit(operation.num_qubits, operation.num_clbits)
    circuit.append(operation, circuit.qubits, circuit.clbits, copy=False)
    return circuit


def _no_meaning(operation: Operation) -> ValueError:
    return ValueError(
        "A circuit takes unitary gates with a matrix, or a definition that agrees with it, but"
        f" this one has {operation.name!r}"
    )


def _controlled(base: QuantumCircuit, n_controls: int, state: int) -> QuantumCircuit:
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


def _power(base: QuantumCircuit, exponent: float) -> QuantumCircuit:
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
