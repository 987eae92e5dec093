"""The 3^k circuits of a tomography, from three transpilations."""

from collections.abc import Callable

from qiskit.circuit import CircuitInstruction, QuantumCircuit
from qiskit.quantum_info import Pauli

Compile = Callable[[Pauli], QuantumCircuit]


def spliced(compile_basis: Compile, read: Pauli) -> Compile:
    """`compile_basis` for any basis on all the qubits of `read`, for a circuit ending in a barrier.

    The transpiler moves nothing across the barrier. So what precedes it is shared, and what
    follows it on each qubit is taken from the circuit that measures all qubits on that axis.
    """
    acts = read.x | read.z
    axes = [(True, False), (False, True), (True, True)]
    circuits = {(z, x): compile_basis(Pauli((acts & z, acts & x))) for z, x in axes}
    heads, tails = zip(*map(_split, circuits.values()), strict=True)
    ends = [[steps[-1] for steps in tail] for tail in tails]
    if not ends[0] == ends[1] == ends[2]:
        # Routing has left the qubits in different places.
        return compile_basis
    by_axis = dict(zip(axes, tails, strict=True))

    def splice(basis: Pauli) -> QuantumCircuit:
        circuit = heads[0].copy()
        for bit, axis in enumerate(zip(basis.z[acts], basis.x[acts], strict=True)):
            for step in by_axis[axis][bit]:
                circuit.append(step, copy=False)
        return circuit

    return splice


def _split(circuit: QuantumCircuit) -> tuple[QuantumCircuit, list[list[CircuitInstruction]]]:
    """The circuit without each bit's change of basis and measurement, and those by bit."""
    head = circuit.copy()
    tails: list[list[CircuitInstruction]] = [[] for _ in circuit.clbits]
    bit_of = {}
    for index, step in reversed(list(enumerate(circuit.data))):
        if step.name == "measure":
            bit_of[step.qubits[0]] = circuit.find_bit(step.clbits[0]).index
        if step.name == "barrier" or len(step.qubits) != 1:
            bit_of = {qubit: bit for qubit, bit in bit_of.items() if qubit not in step.qubits}
        elif step.qubits[0] in bit_of:
            tails[bit_of[step.qubits[0]]].insert(0, step)
            del head.data[index]
    return head, tails
