"""The gates that tools use in OpenQASM 3 without defining them."""

from collections.abc import Callable
from math import pi

from qiskit.circuit import Gate, QuantumCircuit
from qiskit.circuit.library import IGate, RGate, UGate, XXPlusYYGate

from qxor_common.expressions import Angle
from qxor_qiskit.circuits.transforms.normal_form import STANDARD_GATES


def _gpi(phi: Angle) -> QuantumCircuit:
    circuit = QuantumCircuit(1, global_phase=pi / 2)
    circuit.r(pi, phi, 0)
    return circuit


def _molmer_sorensen(first: Angle, second: Angle, theta: Angle = pi / 2) -> QuantumCircuit:
    circuit = QuantumCircuit(2)
    circuit.rz(-first, 0)
    circuit.rz(-second, 1)
    circuit.rxx(theta, 0, 1)
    circuit.rz(first, 0)
    circuit.rz(second, 1)
    return circuit


def _phased_swap(phi: Angle) -> QuantumCircuit:
    circuit = QuantumCircuit(2, global_phase=phi / 2)
    circuit.swap(0, 1)
    circuit.rzz(phi, 0, 1)
    return circuit


def _phase_on(zeros: list[int]) -> Callable[[Angle], QuantumCircuit]:
    """A phase on the one state of two qubits in which those in `zeros` are 0."""

    def build(phi: Angle) -> QuantumCircuit:
        circuit = QuantumCircuit(2)
        circuit.x(zeros)
        circuit.cp(phi, 0, 1)
        circuit.x(zeros)
        return circuit

    return build


_OTHER_NAMES = {"CX": "cx", "phase": "p", "cphase": "cp"}
_BRAKET_NAMES = {"cnot": "cx", "ccnot": "ccx", "si": "sdg", "ti": "tdg", "prx": "r"}
_BRAKET_NAMES |= {"v": "sx", "vi": "sxdg", "cv": "csx", "xx": "rxx", "yy": "ryy", "zz": "rzz"}
_BRAKET_NAMES |= {"phaseshift": "p", "cphaseshift": "cp"}

# Each makes a gate from its angles.
KNOWN_GATES: dict[str, Callable[..., Gate | QuantumCircuit]] = {
    **STANDARD_GATES,
    **{name: STANDARD_GATES[ours] for name, ours in (_OTHER_NAMES | _BRAKET_NAMES).items()},
    "U": UGate,
    "i": IGate,
    "xy": lambda theta: XXPlusYYGate(-theta),
    "gpi": _gpi,
    "gpi2": lambda phi: RGate(pi / 2, phi),
    "ms": _molmer_sorensen,
    "pswap": _phased_swap,
    "cphaseshift00": _phase_on([0, 1]),
    "cphaseshift01": _phase_on([0]),
    "cphaseshift10": _phase_on([1]),
}
