"""Designed and shaped pulses do what they should, as the ordinary dynamics judge them."""

import io
import itertools

import numpy as np
import pytest
from qiskit import QuantumCircuit, qpy, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import CXGate, CZGate, HGate, RXGate
from qiskit.quantum_info import Operator, average_gate_fidelity, random_unitary
from qiskit.transpiler import TranspilerError

from qxor_nmr import IsingGate, NMRBackend, NMRDevice, design_pulse, shaped_pulse, unitary
from qxor_nmr.compiler import designing
from qxor_nmr.control.problem import Cases, ControlProblem
from qxor_nmr.physics.spins import spin_system
from tests.nmr.systems import NOISELESS, lone_spin

FLUORINES = NMRDevice.load("triangulum").nominal()
ROBUST = NMRBackend(NOISELESS, robust=True)


def infidelity(sequence, device, gate):
    return 1 - average_gate_fidelity(Operator(unitary(sequence, device)), Operator(gate))


def circuit_of(gate, spins, width):
    circuit = QuantumCircuit(width)
    circuit.append(gate, spins)
    return circuit


@pytest.mark.parametrize("gate", [CXGate(), CZGate(), random_unitary(4, 0), random_unitary(4, 1)])
def test_robust_gates_withstand_field_and_amplitude_together(gate):
    compiled = transpile(circuit_of(gate, [0, 1], 2), ROBUST)
    sequence = ROBUST.pulse_sequence(compiled)
    devices = [
        NOISELESS.replace_spins(detuning_hz=[hz, hz * 10.98 / 27.12], amplitude_error=error)
        for hz, error in itertools.product(np.linspace(-50, 50, 4), np.linspace(-0.05, 0.05, 4))
    ]
    assert np.mean([infidelity(sequence, device, gate) for device in devices]) < 1e-4
    assert sequence.duration_s < (1.5e-3 if gate in (CXGate(), CZGate()) else 2.9e-3)


def test_a_design_states_its_own_infidelity_and_keeps_to_its_limits():
    design = design_pulse(HGate(), NOISELESS, [1], max_amplitude=0.7, target_infidelity=1e-4)
    errors = np.random.default_rng(0).uniform(-1, 1, (30, 2, 2)) * [[50], [0.05]]
    devices = [NOISELESS.replace_spins(detuning_hz=d, amplitude_error=a) for d, a in errors]
    found = [infidelity(design.sequence, one, circuit_of(HGate(), [1], 2)) for one in devices]
    assert np.mean(found) == pytest.approx(design.infidelity, rel=0.5)
    assert max(p.amplitude for channel in design.sequence.channels for p in channel) <= 0.7
    assert not any(design.sequence.frames_rad)
    assert design.plot().patches


def test_a_weak_j_is_designed_for_over_many_cycles_of_the_detuning():
    weak = NOISELESS.replace(couplings=[{"spins": (0, 1), "j_hz": 20.0}])
    design = design_pulse(CXGate(), weak, target_infidelity=3e-4)
    for hz in ([33, -41], [-12, 7], [48, 22]):
        off = weak.replace_spins(detuning_hz=hz, amplitude_error=[0.03, -0.02])
        assert infidelity(design.sequence, off, CXGate()) < 1e-3
    assert design.sequence.duration_s < 0.035


def test_a_robust_design_is_far_better_still_on_the_believed_machine():
    design = design_pulse(HGate(), lone_spin(), detuning_hz=600, target_infidelity=1e-3)
    assert infidelity(design.sequence, lone_spin(), HGate()) < 1e-6


def test_a_broadband_design_also_holds_between_the_corners_of_its_range():
    design = design_pulse(
        HGate(), lone_spin(), detuning_hz=2000, duration_s=1e-3, target_infidelity=1e-3
    )
    devices = [lone_spin(detuning_hz=hz) for hz in np.linspace(-1800, 1800, 13)]
    assert np.mean([infidelity(design.sequence, one, HGate()) for one in devices]) < 2e-3


def test_the_compiler_refuses_a_design_that_misses_its_gate(monkeypatch):
    def hurried(*args, **keys):
        return design_pulse(*args, **keys | {"duration_s": 1e-5, "target_infidelity": 1})

    monkeypatch.setattr(designing, "design_pulse", hurried)
    backend = NMRBackend(lone_spin().replace(name="hurried"), robust=True)
    with pytest.raises(TranspilerError, match="no pulses were found"):
        transpile(circuit_of(HGate(), [0], 1), backend)


def test_a_gate_that_is_too_short_for_j_warns():
    with pytest.warns(RuntimeWarning, match="above the target"):
        design = design_pulse(CXGate(), duration_s=3e-4, detuning_hz=0, amplitude_error=0)
    assert design.infidelity > 0.05


@pytest.mark.parametrize(("device", "leads"), [(NOISELESS, [0, 1]), (FLUORINES, [1])])
def test_the_slopes_are_exact(device, leads):
    goal, rng = random_unitary(2**device.n_spins, 0).data, np.random.default_rng(0)
    problem = ControlProblem(spin_system(device), goal, leads, np.ones(len(leads)), (3, 6e-5), True)
    cases, controls = Cases.within(len(leads), 50, 0.05), rng.normal(size=problem.size)

    def cost(controls):
        return -np.einsum("caa,c", problem.attempt(controls, cases).errors, cases.weights).real

    residuals, slopes = problem.linearised(problem.attempt(controls, cases), cases)
    steps = 1e-6 * np.eye(problem.size)
    differences = [(cost(controls + step) - cost(controls - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(residuals @ slopes, differences, atol=1e-7)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"gate": np.ones((2, 2))}, "`gate` must be a unitary"),
        ({"gate": RXGate(Parameter("a"))}, "no free parameters"),
        ({"gate": QuantumCircuit(30)}, "has only 2 spins"),
        ({"spins": [0, 0]}, "2 different spins"),
        ({"amplitude_error": 5}, "from 0 to 0.5"),
        ({"duration_s": 1500}, "at most 20 seconds"),
        ({"n_slices": 10**6}, "at most 2,000"),
    ],
)
def test_bad_requests_are_refused(keys, complaint):
    with pytest.raises(ValueError, match=complaint):
        design_pulse(**{"gate": CXGate()} | keys)


@pytest.mark.parametrize("spin", range(3))
def test_selective_gates_reach_their_targets_on_a_shared_channel(spin):
    backend, angle = NMRBackend(FLUORINES), Parameter("angle")
    turn = circuit_of(random_unitary(2, spin), [spin], 3)
    assert infidelity(backend.pulse_sequence(transpile(turn, backend)), FLUORINES, turn) < 1e-3
    cnot = circuit_of(CXGate(), [spin, (spin + 1) % 3], 3)
    assert infidelity(backend.pulse_sequence(transpile(cnot, backend)), FLUORINES, cnot) < 1e-2
    cnot.ry(angle, spin)
    cnot.rzz(angle, 0, 1)
    cnot.append(IsingGate(1, 0, 0, np.pi / 4), [1, 2])
    compiled = transpile(cnot, backend, optimization_level=1).assign_parameters([0.7])
    assert Operator(compiled) == Operator(cnot.assign_parameters([0.7]))
    assert infidelity(backend.pulse_sequence(compiled), FLUORINES, compiled) < 1e-2


def test_designed_pulses_survive_qpy_and_recompiling_but_not_other_spins():
    compiled = transpile(circuit_of(CXGate(), [0, 1], 2), ROBUST)
    qpy.dump(compiled, file := io.BytesIO())
    for same in (qpy.load(io.BytesIO(file.getvalue()))[0], transpile(compiled, ROBUST)):
        assert ROBUST.pulse_sequence(same) == ROBUST.pulse_sequence(compiled)
    assert Operator(compiled.inverse()).equiv(Operator(CXGate()))
    with pytest.raises(ValueError, match=r"designed for spins \[0, 1\]"):
        ROBUST.density_matrix(QuantumCircuit(2).compose(compiled, [1, 0]))


@pytest.mark.parametrize("shape", ["gaussian", "hermite", "rectangular"])
def test_a_shape_turns_by_its_angle_at_its_offset(shape):
    device = lone_spin(detuning_hz=300.0)
    pulse = shaped_pulse(shape, 0.01, device, angle_rad=1.0, offset_hz=300)
    assert abs(unitary(pulse, device)[1, 0]) == pytest.approx(np.sin(0.5))
    with pytest.raises(ValueError, match="`width_s` must be at least"):
        shaped_pulse(shape, 5e-5, device)


def test_a_gaussian_is_selective_and_a_hermite_pulse_is_flatter():
    def flipped(shape, hz):
        device = lone_spin(detuning_hz=hz)
        return abs(unitary(shaped_pulse(shape, 0.01, device), device)[1, 0]) ** 2

    assert flipped("gaussian", 650.0) < 1e-3 < flipped("rectangular", 650.0)
    assert flipped("hermite", 60.0) > 0.98 > 0.7 > flipped("gaussian", 60.0)
