import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.circuit.library import efficient_su2
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import Operator

from qxor_qiskit.io.qasm_import import MAX_BYTES, read_qasm

V2 = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
V3 = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'


def doubling(levels, head="g{}", call="g{}"):
    lines = [f"gate {head.format(0)} a {{ h a; }}"]
    for level in range(1, levels):
        inner = call.format(level - 1)
        lines.append(f"gate {head.format(level)} a {{ {inner} a; {inner} a; }}")
    return "\n".join(lines) + "\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        path = tmp_path / "circuit.qasm"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_qasm(path)

    return read_text


@pytest.mark.parametrize("dump", [qasm2.dumps, qasm3.dumps])
@pytest.mark.parametrize("seed", range(3))
def test_what_qiskit_writes_is_read(read, dump, seed):
    circuit = random_circuit(4, 6, max_operands=3, seed=seed)
    assert Operator(read(dump(circuit))).equiv(circuit)


def test_powers_sets_constants_and_outputs(read):
    text = """const float half = pi / 2; const int last = 5 / 2; qubit[3] q; output bit[2] c;
    gate turn a { ry(half) a; }
    pow(1/2) @ x q[1]; h q[{0, 2}]; turn q[last]; c = measure q[{2, 0}];"""
    expected = QuantumCircuit(3)
    expected.sx(1)
    expected.h([0, 2])
    expected.ry(np.pi / 2, 2)
    circuit = read(V3 + text)
    assert circuit.count_ops()["measure"] == 2
    assert Operator(circuit.remove_final_measurements(inplace=False)).equiv(expected)


def test_inputs_become_parameters(read):
    assert read(qasm3.dumps(efficient_su2(3, reps=1))).num_parameters == 12


def test_a_files_own_definition_of_a_gate_is_kept(read):
    circuit = read(V2 + "gate swap a,b { x a; }\nqreg q[2];\nswap q[0],q[1];")
    assert Operator(circuit).equiv(Operator.from_label("IX"))


@pytest.mark.parametrize("head", [V2 + "qreg q[2];", V3 + "qubit[2] q;"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_marks_line_ends_and_comments_change_nothing(read, head, newline):
    text = f'\ufeff// θ: include "x"; if\n\n{head} /* for\n */ h q[0]; // it\'s\n\tcx q[0], q[1];'
    bell = QuantumCircuit(2)
    bell.h(0)
    bell.cx(0, 1)
    assert Operator(read(text.replace("\n", newline))).equiv(bell)


@pytest.mark.parametrize("head", [V2, V3])
@pytest.mark.parametrize("line", ['include "{}";', "include/**/'{}';", 'include // c\n"{}";'])
@pytest.mark.parametrize("absolute", [False, True])
def test_no_other_file_is_included(read, tmp_path, monkeypatch, head, line, absolute):
    other = tmp_path / "gates.inc"
    other.write_text("gate mine a { h a; }")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="line 3 may include only"):
        read(head + line.format(other if absolute else other.name) + "qreg q[1]; mine q[0];")


def test_a_local_file_does_not_replace_the_standard_gates(read, tmp_path, monkeypatch):
    (tmp_path / "qelib1.inc").write_text("not OpenQASM")
    monkeypatch.chdir(tmp_path)
    assert read(V2 + "qreg q[1]; h q[0];").count_ops() == {"h": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (V2 + "qreg q[100000];", "more than 5,000 qubits"),
        (V2 + "qreg/**/q [ 99999999999999999999999 ];", "plain number"),
        (V2 + "qreg q[1]; creg c[100000];", "more than 5,000 qubits"),
        (V2 + "qreg a[4000]; qreg b[4000];", "more than 5,000 qubits"),
        (V3 + "qubit[100*100] q;", "plain number"),
        (V3 + "const int n = 2; qubit[n] q;", "a size must be a plain number"),
        (V3 + "qubit q; pow(1000 * 1000) @ x q;", "100,000 gates"),
        (V3 + "qubit q; pow(k) @ x q;", "a power must be arithmetic on numbers, but is 'k'"),
        (V3 + "qubit q; int count = 3;", "line 3: .* no classical declaration"),
        (V3 + 'qubit q;\npragma qiskit.noise "a.json"\nh q;', "line 4: the pragma 'qiskit.noise"),
        (V3 + "h $100000;", "more than 5,000 qubits"),
        (V2 + doubling(21) + "qreg q[1]; g20 q[0];", "100,000 gates"),
        (V3 + doubling(12, "g{}(t)", "g{}(t*t+t)") + "qubit q;", "100,000 gates"),
        (V3 + doubling(15) + "".join(f"gate k{k} a {{ g14 a; }}" for k in range(9)), "100,000"),
        (V3 + "h $4000;" + "barrier;" * 200, "100,000 gates"),
        (V2 + "qreg q[4000];" + "h q;" * 200, "100,000 gates"),
        (V2 + "qreg q[4000];" + "measure\nq -> c;" * 200, "100,000 gates"),
        (V3 + "qubit[40] q; ctrl(30) @ h q[0];", "100,000 gates"),
        (V2 + "qreg q[1]; rx(" + "(" * 600 + "1" + ")" * 600 + ") q[0];", "longer than"),
        (V3 + "qubit q; for int i in [0:9] { h q; }", "line 3 has 'for'"),
        (V2 + "qreg q[1]; creg c[1];\nif (c==1) x q[0];", "line 4 has 'if'"),
        (V2 + "qreg q[1];\nnope q[0];", "4,0: 'nope' is not defined"),
        (V3 + "qubit q;\nnope q;", "gate 'nope' is not defined"),
        (V3 + "qubit q;\nh q q;", "line 4 has an unexpected"),
        (V3 + "qubit[2] q; h q[7];", "Cannot read"),
        (V3 + "qubit q; rx(1/0) q;", "Cannot read"),
        (V3 + "qubit[2] q; h q[" + "-" * 2000 + "1];", "longer than"),
        (V3 + "qubit[2] q;" + "h q[1];" * 30_000, "must be OpenQASM 2"),
        ("OPENQASM 2.99999999999999999999999;", "unsupported version"),
        ("// nothing\n", "empty"),
        ("OPENQASM 2.0;".encode("utf-16"), "not UTF-8"),
        (b" " * (MAX_BYTES + 1), "larger than"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_or_huge_file_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
