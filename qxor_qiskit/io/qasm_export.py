"""OpenQASM 3 export."""

import re
from collections.abc import Sequence

from qiskit import qasm3
from qiskit.circuit import Parameter, ParameterVectorElement, QuantumCircuit

from qxor_common.checks import invalid
from qxor_common.expressions import is_unbound, printed
from qxor_qiskit.circuits.transforms.normal_form import NMR_GATES, STANDARD_GATES, normalise
from qxor_qiskit.circuits.transforms.rewriting import without_opening_resets
from qxor_qiskit.circuits.user_circuits import as_written
from qxor_qiskit.io.pipelines.stages import Model, split_pipeline

# What Braket and PennyLane both know by these names. They share no name for a CNOT.
_PORTABLE = ("rx", "ry", "rz", "h", "x", "y", "z", "s", "t", "cz", "swap")
_PORTABLE_AS_GIVEN = {*_PORTABLE, "cx", "id", "barrier", "delay"}


def to_qasm(source: Model | QuantumCircuit, *, portable: bool = False) -> str:
    """OpenQASM 3 that prepares the same state as a model or circuit, up to a global phase.

    Matrices and analog evolution are written out as gates.

    Parameters
    ----------
    source : fitted estimator, Pipeline or QuantumCircuit
        A model gives its circuit with the trained weights in place, and an `input` for each column
        of `angles(X)`. A circuit must be unmeasured. A transpiled one is taken back to the qubits
        that it was written for.
    portable : bool, default=False
        Write for Amazon Braket and PennyLane, which take no `include`: in the few gates that both
        know, and without barriers or delays.

    Returns
    -------
    str

    Examples
    --------
    >>> from qxor_qiskit import QELMFeatures
    >>> model = QELMFeatures(1, reservoir=None, scale=False).fit([[0.5]])
    >>> print(to_qasm(model, portable=True), end="")
    OPENQASM 3.0;
    input float[64] x_0;
    qubit[1] q;
    ry(x_0) q[0];
    """
    if isinstance(source, Model):
        source = split_pipeline(source).estimator
        circuit = source.circuit_
        weights = dict(zip(source.query_.weights, source.circuit_weights_, strict=True))
        source = circuit.assign_parameters(weights, strict=False)
    elif not isinstance(source, QuantumCircuit):
        raise invalid("source", "a fitted estimator or a QuantumCircuit", source)
    known = _PORTABLE_AS_GIVEN if portable else {*STANDARD_GATES, "barrier", "delay"}
    plain = without_opening_resets(normalise(as_written(source)))
    plain = normalise(plain, lambda step: step.name not in {*known, "reset"})
    # Imported parameters sort by name, so x[2] must become x_02 to stay ahead of x_10.
    indexed = [item for item in plain.parameters if isinstance(item, ParameterVectorElement)]
    digits = len(str(max((item.index for item in indexed), default=0)))
    names = {item: Parameter(f"{item.vector.name}_{item.index:0{digits}}") for item in indexed}
    if {name.name for name in names.values()}.isdisjoint(one.name for one in plain.parameters):
        plain.assign_parameters(names, inplace=True)
    if portable:
        return _dumps(_in_portable_gates(plain), includes=(), basis_gates=_PORTABLE)
    return _dumps(plain)


def compiled_to_qasm(circuit: QuantumCircuit) -> str:
    """OpenQASM 3 for a transpiled circuit, with its measurements and its place on the device."""
    # The NMR compiler's gates carry pulse corrections as arguments that their definitions lack.
    return _dumps(circuit.decompose([*NMR_GATES, "unitary"], reps=2))


def _in_portable_gates(circuit: QuantumCircuit) -> QuantumCircuit:
    portable = circuit.copy_empty_like()
    for step in circuit.data:
        if step.name == "cx":
            portable.h(step.qubits[1])
            portable.cz(*step.qubits)
            portable.h(step.qubits[1])
        elif step.name not in ("id", "barrier", "delay") and step.params != [0]:
            portable.append(step, copy=False)
    # Braket leaves out a qubit that has no gate, which would renumber the others.
    for qubit in sorted({*range(circuit.num_qubits)} - _used_qubits(portable)):
        portable.rz(0, qubit)
    return portable


def _used_qubits(circuit: QuantumCircuit) -> set[int]:
    return {circuit.find_bit(qubit).index for step in circuit.data for qubit in step.qubits}


def _dumps(circuit: QuantumCircuit, **options: Sequence[str]) -> str:
    for angle in filter(is_unbound, (angle for step in circuit.data for angle in step.params)):
        if lacking := re.search("abs|sign|conj", printed(angle, list(angle.parameters))):
            raise ValueError(f"OpenQASM has no function {lacking[0]!r}, but an angle is {angle}")
    # With constants on, an angle near a fraction of pi would be rounded to it.
    text = qasm3.dumps(circuit, disable_constants=True, **options)
    return re.sub(r"\ba(?=(?:sin|cos|tan)\()", "arc", text)
