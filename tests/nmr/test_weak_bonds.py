"""Compiling for a molecule with good and bad bonds, and keeping its pulses."""

import pickle
import warnings

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import CXGate, RZZGate
from qiskit.quantum_info import Operator, Statevector, partial_trace, state_fidelity

from qxor_nmr import NMRBackend, NMRDevice, design_pulse, unitary
from qxor_nmr.compiler import designing
from tests.nmr.systems import CARBONS

BACKEND = NMRBackend(CARBONS)
APART = NMRBackend(CARBONS.replace_spins(channel=list("abcd")))


def compiled(circuit, backend=BACKEND, level=1):
    return transpile(circuit, backend, initial_layout=range(4), optimization_level=level)


def entangling(first, *cnots):
    circuit = QuantumCircuit(4)
    circuit.h(first)
    for pair in cnots:
        circuit.cx(*pair)
    return circuit


def test_a_bell_pair_across_a_weak_bond_goes_through_a_third_spin():
    natives = [compiled(entangling(0, (0, 2)), level=level) for level in (1, 2, 3)]
    assert max(BACKEND.pulse_sequence(native).duration_s for native in natives) < 0.09
    state = partial_trace(BACKEND.density_matrix(natives[1]), [1, 3])
    # Within 0.03 of the best route by hand, which `benchmarks.accuracy.molecule` finds at 0.90.
    assert state_fidelity(state, Statevector([1, 0, 0, 1]) / np.sqrt(2), validate=False) > 0.87


@pytest.mark.parametrize("pair", [(0, 1), (1, 2), (0, 2), (2, 0)])
def test_the_target_states_a_cnot_as_it_is_compiled(pair):
    circuit = QuantumCircuit(4)
    circuit.cx(*pair)
    sequence, stated = BACKEND.pulse_sequence(compiled(circuit)), BACKEND.target["cx"][pair]
    assert stated.duration == pytest.approx(sequence.duration_s)
    # Each spin's process fidelity falls at 1 / 2 T2 + 1 / 4 T1.
    assert stated.error == pytest.approx(0.8 * 2 * 0.675 * sequence.duration_s, rel=0.1)
    assert abs(np.vdot(Operator(circuit).data, unitary(sequence, CARBONS))) / 16 > 0.999


@pytest.mark.parametrize("level", [1, 2, 3])
@pytest.mark.parametrize("angle", [None, 0.01, np.pi / 2, -np.pi / 2, 1.5 * np.pi, 1.4, "free"])
def test_a_detour_is_the_same_gate_and_is_quick(angle, level):
    theta, circuit = Parameter("theta"), QuantumCircuit(4)
    gate = CXGate() if angle is None else RZZGate(theta if angle == "free" else angle)
    circuit.append(gate, [3, 1])
    native = compiled(circuit, APART, level)
    circuit, native = (c.assign_parameters({theta: 1.0}, strict=False) for c in (circuit, native))
    assert Operator(native) == Operator(circuit)
    assert APART.pulse_sequence(native).duration_s < (0.004 if angle == 0.01 else 0.06)


def test_only_bonds_that_a_detour_beats_are_avoided():
    target = pickle.loads(pickle.dumps(BACKEND.target))
    assert target.detours == {(0, 2): 1, (2, 0): 1, (1, 3): 2, (3, 1): 2}


def test_a_circuit_that_outlasts_t2_draws_a_warning_but_a_delay_does_not():
    with pytest.warns(UserWarning, match=r"take about 1 s, but spin 0 .* has a T2 of 0.8 s"):
        compiled(entangling(0, (0, 2), (2, 0), (0, 2)), APART, level=0)
    waiting = entangling(0, (0, 2))
    waiting.delay(5, unit="s")
    with warnings.catch_warnings(action="error"):
        compiled(waiting, APART)


@pytest.mark.parametrize(("device", "spins"), [(CARBONS, (2, 3)), ("triangulum", (0, 1))])
def test_a_coupling_is_designed_in_a_few_steps_and_reports_them(device, spins):
    reports, exact = [], {"detuning_hz": 0, "amplitude_error": 0, "target_infidelity": 1e-4}
    design = design_pulse(
        RZZGate(np.pi / 2),
        device,
        spins,
        virtual_z=True,
        progress=lambda *r: reports.append(r),
        **exact,
    )
    assert design.infidelity <= 1e-4
    assert design.sequence.duration_s < 1.2 / (2 * design.device.j_hz(*spins))
    done = [report[1] for report in reports]
    assert 2 < len(done) < 25
    assert done == sorted(done)
    assert reports[-1] == (f"Designing pulses for spins {list(spins)}", 100, 100)


def test_pulses_are_kept_by_content_and_designed_again_if_damaged(tmp_path, monkeypatch, caplog):
    folder, designs, real = tmp_path / "pulses", [], designing.design_pulse
    monkeypatch.setenv("QXOR_PULSE_CACHE", str(folder))
    monkeypatch.setattr(
        designing, "design_pulse", lambda *a, **k: designs.append(1) or real(*a, **k)
    )
    # Without the memory of this process, as in a new one.
    monkeypatch.setattr(designing, "_designed", designing._designed.__wrapped__)
    device, turn = NMRDevice.load("triangulum"), QuantumCircuit(2)
    turn.h(1)

    def pulses(device):
        backend = NMRBackend(device)
        return backend.pulse_sequence(transpile(turn, backend))

    first = pulses(device)
    assert pulses(device.replace(name="other").replace_spins(t1_s=1.0)) == first
    assert len(designs) == 1
    [file] = folder.iterdir()
    good = file.read_bytes()
    for count, damaged in enumerate([good[:200], good.replace(b"3", b"4"), b"\xff"], 2):
        file.write_bytes(damaged)
        assert (pulses(device), len(designs), file.read_bytes()) == (first, count, good)
    assert pulses(device.replace_spins(t_pi_s=7e-5)) != first
    monkeypatch.setenv("QXOR_PULSE_CACHE", str(file))
    assert pulses(device) == first
    assert "Designed pulses are not kept" in caplog.text
