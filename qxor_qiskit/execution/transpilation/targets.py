"""Changing a transpiler `Target`, and keeping a circuit within one."""

import math
import warnings
from collections.abc import Collection, Set

from qiskit.circuit import CircuitInstruction, Instruction, QuantumCircuit, Reset
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import InstructionProperties, Target
from qiskit.utils import apply_prefix

from qxor_qiskit.circuits.transforms.normal_form import normalise
from qxor_qiskit.execution.device import bounded_gates

_MAX_PIECES = 16
# Gates that make any rotation, alone or with one about z.
COMPLETE, COMPLETE_WITH_Z = {"u", "u3", "r"}, {"sx", "h", "rx", "ry", "u2"}
Z_ROTATIONS = {"rz", "p", "u1"}


def relaxed_target(
    target: Target, *, any_width: bool = False, without: Collection[str] = ()
) -> Target:
    """A copy without angle limits or, with `any_width`, without qubits of its own either."""
    relaxed = Target(num_qubits=None if any_width else target.num_qubits, dt=target.dt)
    if not any_width:
        relaxed.qubit_properties = target.qubit_properties
    for name in (name for name in target.operation_names if name not in without):
        operation = target.operation_from_name(name)
        is_global = any_width or isinstance(operation, type)
        relaxed.add_instruction(operation, None if is_global else dict(target[name]), name=name)
    return relaxed


def without_broken_gates(target: Target) -> Target:
    """The target itself, or a copy without the two-qubit gates whose stated error is 1."""
    broken = {
        (name, on)
        for name, costs in target.items()
        for on, cost in costs.items()
        if on and len(on) == 2 and cost and cost.error == 1
    }
    if not broken:
        return target
    working = relaxed_target(target, without={name for name, _ in broken})
    for name in sorted({name for name, _ in broken}):
        kept = {on: cost for on, cost in target[name].items() if (name, on) not in broken}
        working.add_instruction(target.operation_from_name(name), kept, name=name)
    return working


def stated_as_broken(target: Target, qubits: Set[int]) -> Target:
    """A copy that states these qubits' couplers as broken, and their readout as useless."""
    changed = relaxed_target(target)
    for name, costs in target.items():
        for on, cost in costs.items():
            if on and (len(on) == 2 or name == "measure") and not qubits.isdisjoint(on):
                useless = InstructionProperties(cost and cost.duration, error=1)
                changed.update_instruction_properties(name, on, useless)
    return changed


def with_channels(target: Target) -> Target:
    """A copy without angle limits that also takes what only a simulation can: any channel."""
    wider = relaxed_target(target)
    if "kraus" not in wider:
        wider.add_instruction(Instruction, name="kraus")
    if "reset" not in wider:
        wider.add_instruction(Reset())
    return wider


def irreplaceable(noisy: Set[str]) -> set[str]:
    """The noisy gates whose noise would vanish if a transpiler merged or removed them.

    Other noisy gates stand in for an entangler, and for a rotation if they can make any.
    """
    standard = get_standard_gate_name_mapping()
    replaceable = {name for name, gate in standard.items() if gate.num_qubits == 2} - {"swap"}
    if noisy & (COMPLETE | COMPLETE_WITH_Z):
        replaceable |= COMPLETE | COMPLETE_WITH_Z | Z_ROTATIONS | {"x"}
    return set(noisy) - replaceable - {"measure", "reset", "delay"}


def check_native(circuit: QuantumCircuit, target: Target, backend_name: str) -> None:
    """Refuse a circuit that the target cannot run. Neither simulators nor samplers check that.

    Warn of one that uses a coupler which the device reports as broken.
    """
    uses = {
        (step.name, tuple(circuit.find_bit(qubit).index for qubit in step.qubits))
        for step in circuit.data
        if step.name != "barrier"
    }
    for name in bounded_gates(target):
        for step in circuit.get_instructions(name):
            if step.is_parameterized() or not target.supported_angle_bound(name, step.params):
                raise ValueError(
                    f"the transpiled circuit has `{name}` at {step.params}, "
                    f"which is not within the limits of {backend_name}"
                )
    broken = set()
    for name, qubits in sorted(uses):
        if not target.instruction_supported(name, qubits):
            raise ValueError(
                f"the transpiled circuit has `{name}` on qubits {list(qubits)}, "
                f"which {backend_name} cannot run"
            )
        if getattr(target[name].get(qubits), "error", None) == 1:
            broken.add(tuple(sorted(qubits)))
    if broken:
        warnings.warn(
            f"the circuit uses gates that {backend_name} reports as broken, on qubits "
            f"{', '.join(map(str, sorted(broken)))}: results near them will be noise",
            stacklevel=2,
        )


def open_unbound_entanglers(circuit: QuantumCircuit) -> QuantumCircuit:
    """Move unbound angles onto one-qubit gates, since no limit can be kept for an unknown angle."""
    return normalise(circuit, lambda step: len(step.qubits) > 1 and step.is_parameterized())


def wrap_zz_angles(circuit: QuantumCircuit, target: Target) -> QuantumCircuit:
    """The same circuit, up to a phase, with each `rzz` within the target's limits.

    RZZ(t + pi) = -i ZZ RZZ(t) brings the angle into [-pi/2, pi/2], and an X on either side of
    one qubit turns its sign. A tighter limit takes several equal pieces.
    """
    wrapped = circuit.copy_empty_like()
    for step in circuit.data:
        if step.name != "rzz":
            wrapped.append(step)
            continue
        half_turns = round(float(step.params[0]) / math.pi)
        angle = float(step.params[0]) - half_turns * math.pi
        size = min(abs(angle), math.pi / 2)
        pieces = _pieces(size, target)
        if half_turns % 2:
            wrapped.z(step.qubits)
        if angle < 0:
            wrapped.x(step.qubits[0])
        for _ in range(pieces):
            wrapped.rzz(size / pieces, *step.qubits)
        if angle < 0:
            wrapped.x(step.qubits[0])
    return wrapped


def _pieces(angle: float, target: Target) -> int:
    if "rzz" not in bounded_gates(target):
        return 1
    for pieces in range(1, _MAX_PIECES + 1):
        if target.supported_angle_bound("rzz", [angle / pieces]):
            return pieces
    raise ValueError(f"the backend's limits on `rzz` leave no way to turn by {angle:.4g} rad")


def circuit_seconds(circuit: QuantumCircuit, target: Target) -> float | None:
    """How long a native circuit takes, or None if a duration is not stated.

    Qiskit's `estimate_duration` takes milliseconds for each gate of a fully connected device.
    """
    index = {qubit: at for at, qubit in enumerate(circuit.qubits)}.__getitem__
    clock = [0.0] * circuit.num_qubits
    for step in circuit.data:
        qubits = tuple(map(index, step.qubits))
        if (seconds := step_seconds(step, qubits, target)) is None:
            return None
        end = seconds + max(map(clock.__getitem__, qubits), default=0.0)
        for qubit in qubits:
            clock[qubit] = end
    return max(clock, default=0.0)


def step_seconds(step: CircuitInstruction, qubits: tuple[int, ...], target: Target) -> float | None:
    if step.name == "delay":
        length, unit = step.operation.duration, step.operation.unit
        return target.dt and length * target.dt if unit == "dt" else apply_prefix(length, unit)
    if step.is_directive():
        return 0.0
    cost = target[step.name].get(qubits) if step.name in target else None
    return cost.duration if cost else None
