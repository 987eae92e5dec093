"""A user's noise model acts, whichever gates, directions and couplers it names."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import IGate, SwapGate, SXGate, TGate, UnitaryGate, XGate
from qiskit.quantum_info import Kraus, PauliList, random_unitary
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_aer.noise import (
    NoiseModel,
    PauliError,
    PauliLindbladError,
    amplitude_damping_error,
    depolarizing_error,
)
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2, FakeOslo

from qxor_qiskit import BackendTooSmall, ExecutionOptions, Executor, Query, rehearsal
from tests.execution.queries import chain

NO_ROW = np.empty((1, 0))
both = pytest.mark.parametrize("wrap", [lambda aer: aer, rehearsal], ids=["aer", "rehearsal"])


def ghz(width, ring=False):
    circuit = QuantumCircuit(width)
    circuit.h(0)
    for qubit in range(width - 1):
        circuit.cx(qubit, qubit + 1)
    if ring:
        circuit.rzz(0.3, 0, width - 1)
    return Query(circuit, PauliList(["X" * width]))


def value(backend, query):
    return Executor(backend).expectations(query, NO_ROW).item()


@both
@pytest.mark.parametrize("gate", ["cz", "ecr", "cx", "rzz", "rxx", "cp"])
def test_noise_on_any_one_entangler_acts(gate, wrap):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), gate)
    assert value(wrap(AerSimulator(noise_model=noise)), ghz(2)) == pytest.approx(0.8)


@pytest.mark.parametrize("gate", ["u", "u3", "h", "rx", "ry", "sx"])
def test_noise_on_any_one_rotation_acts(gate):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 1), gate)
    circuit = QuantumCircuit(1)
    circuit.ry(1.0, 0)
    found = value(AerSimulator(noise_model=noise), Query(circuit, PauliList(["Z"])))
    assert np.isclose(found / np.cos(1.0), [0.8, 0.64]).any()


@both
@pytest.mark.parametrize("width", [3, 4])
@pytest.mark.parametrize("coupling", [None, [[1, 0], [2, 1], [2, 3]], [[0, 1], [1, 2], [2, 3]]])
def test_noise_in_one_direction_acts(coupling, width, wrap):
    noise = NoiseModel()
    for pair in ([1, 0], [2, 1]):
        noise.add_quantum_error(depolarizing_error(0.2, 2), "cx", pair)
    aer = AerSimulator(noise_model=noise, coupling_map=coupling)
    assert value(wrap(aer), ghz(width)) == pytest.approx(0.64)


@pytest.mark.parametrize("device", [FakeManilaV2, FakeOslo])
@pytest.mark.parametrize("ring", [False, True])
def test_a_simulator_from_a_devices_parts_is_that_device(device, ring):
    whole = AerSimulator.from_backend(device())
    noise, query = whole.options.noise_model, ghz(4, ring)
    parts = AerSimulator(
        noise_model=noise, coupling_map=whole.coupling_map, basis_gates=noise.basis_gates
    )
    for simulator in (parts, AerSimulator(noise_model=noise)):
        circuit = Executor(simulator).transpile(query)
        pairs = {tuple(circuit.find_bit(q).index for q in step.qubits) for step in circuit.data}
        assert {on for on in pairs if len(on) == 2} <= set(whole.coupling_map.get_edges())
    assert value(parts, query) == pytest.approx(value(whole, query), abs=0.03 if ring else 0.002)


def test_noise_that_cannot_act_is_refused():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), "cz")
    with pytest.raises(ValueError, match="errors on cz, but the simulator has no such gate"):
        value(AerSimulator(noise_model=noise, basis_gates=["u", "cx"]), ghz(2))


def test_noise_added_later_acts():
    aer, query = AerSimulator(noise_model=NoiseModel()), ghz(2)
    executor = Executor(aer)
    assert executor.expectations(query, NO_ROW).item() == pytest.approx(1)
    aer.options.noise_model.add_quantum_error(depolarizing_error(0.2, 2), "cx", [1, 0])
    assert executor.expectations(query, NO_ROW).item() == pytest.approx(0.8)


@pytest.mark.parametrize("backend", ["fake:manila", "fake:all-to-all:3"])
def test_channels_and_resets_in_the_circuit_are_rehearsed(backend):
    circuit = QuantumCircuit(3)
    circuit.x([0, 1, 2])
    circuit.append(amplitude_damping_error(0.25), [0])
    circuit.reset(1)
    circuit.append(
        Kraus([np.sqrt(0.5) * np.eye(4), np.sqrt(0.5) * np.eye(4)[[0, 2, 1, 3]]]), [0, 2]
    )
    query = Query(circuit, PauliList(["IIZ", "IZI", "ZII"]))
    found = Executor(backend).expectations(query, NO_ROW)[0]
    np.testing.assert_allclose(found, [-0.75, 1, -0.75], atol=0.2 if "manila" in backend else 0.01)


def test_a_noisy_simulator_plans_its_time_and_refuses_what_it_cannot_hold():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.01, 2), "cx")
    executor = Executor(
        AerSimulator(noise_model=noise, coupling_map=CouplingMap.from_line(60)), 1000
    )
    plan = executor.plan(chain(20), 10)
    assert plan.simulation == ("Aer, shot by shot",)
    assert plan.simulation_seconds > 600
    with pytest.raises(BackendTooSmall, match=r"uses 60: use `rehearsal\(backend\)`"):
        executor.plan(chain(60), 1)


@both
@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (PauliError(["II", "IZ", "XX"], [0.7, 0.1, 0.2]), 0.8),
        (PauliLindbladError(["ZI", "ZZ"], [0.1, 0.3]), np.exp(-0.2)),
    ],
)
def test_aers_pauli_errors_act(error, kept, wrap):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(error, "cx")
    # Higher levels may turn the CX into another basis, in which other errors matter.
    options = ExecutionOptions(optimization_level=0)
    executor = Executor(wrap(AerSimulator(noise_model=noise)), options=options)
    assert executor.expectations(ghz(2), NO_ROW).item() == pytest.approx(kept)


@both
def test_any_circuit_compiles_where_only_ry_is_noisy(wrap):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(1e-4, 1), "ry")
    noise.add_quantum_error(depolarizing_error(1e-4, 2), "cx", [1, 0])
    circuit = QuantumCircuit(3)
    circuit.rx(0.7, 0)
    circuit.h(1)
    circuit.ccx(0, 1, 2)
    circuit.sx(2)
    query = Query(circuit, PauliList(["YII", "IIY", "IXI"]))
    found = Executor(wrap(AerSimulator(noise_model=noise))).expectations(query, NO_ROW)
    assert 1e-5 < np.abs(found - Executor().expectations(query, NO_ROW)).max() < 3e-3


@both
@pytest.mark.parametrize(
    "gate",
    [
        TGate(),
        XGate(),
        SXGate(label="half"),
        IGate(),
        SwapGate(),
        UnitaryGate(random_unitary(4, 0)),
    ],
    ids=lambda gate: gate.label or gate.name,
)
def test_noise_on_a_gate_that_optimising_would_remove_acts_as_on_aer(gate, wrap):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(
        depolarizing_error(0.2, gate.num_qubits), gate.label or gate.name
    )
    circuit, aer = QuantumCircuit(2), AerSimulator(noise_model=noise, method="density_matrix")
    circuit.h(0)
    circuit.append(gate, range(gate.num_qubits))
    circuit.h(0)
    # The first qubit's noise reaches the second, although a diagonal gate itself does not.
    circuit.cx(0, 1)
    query, saved = Query(circuit, PauliList(["ZI", "ZZ", "IZ"])), circuit.copy()
    saved.save_density_matrix()
    state = aer.run(saved).result().data()["density_matrix"]
    expected = [state.expectation_value(one).real for one in query.observables]
    assert state.purity().real < 0.9
    found = Executor(wrap(aer)).expectations(query, NO_ROW)[0]
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_noise_on_such_a_gate_acts_in_aers_sampler_too():
    noise, circuit = NoiseModel(), QuantumCircuit(1)
    noise.add_all_qubit_quantum_error(depolarizing_error(0.5, 1), "t")
    circuit.h(0)
    circuit.t(0)
    circuit.h(0)
    sampler = SamplerV2(options={"backend_options": {"noise_model": noise}}, seed=0)
    found = value(sampler, Query(circuit, PauliList(["Z"])))
    assert found == pytest.approx(0.5 * np.cos(np.pi / 4), abs=0.05)


@both
@pytest.mark.parametrize(("gate", "level"), [(XGate(label="flip"), None), (TGate(), 2)])
def test_noise_that_transpiling_removes_is_refused(gate, level, wrap):
    noise, name = NoiseModel(), gate.label or gate.name
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 1), name)
    circuit, options = QuantumCircuit(1), ExecutionOptions(optimization_level=level)
    circuit.h(0)
    circuit.append(gate, [0])
    circuit.h(0)
    executor = Executor(wrap(AerSimulator(noise_model=noise)), options=options)
    with pytest.raises(ValueError, match=f"errors on '{name}' cannot act as written"):
        executor.expectations(Query(circuit, PauliList(["Z"])), NO_ROW)


@both
def test_a_joint_readout_error_is_refused_since_aer_ignores_it(wrap):
    noise, circuit = NoiseModel(), QuantumCircuit(2)
    noise.add_readout_error(np.eye(4)[::-1], [0, 1])
    circuit.measure_all()
    aer = AerSimulator(noise_model=noise)
    assert aer.run(circuit, shots=10).result().get_counts() == {"00": 10}
    with pytest.raises(ValueError, match=r"joint readout error on qubits \(0, 1\)"):
        value(wrap(aer), ghz(2))
