"""Waits, twirls and decoupling, against Qiskit's scheduler and explicit circuits on Aer."""

from itertools import product

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import RZGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import DensityMatrix, Pauli, PauliList, SuperOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, thermal_relaxation_error

from qxor_qiskit import Executor, rehearsal
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit
from qxor_qiskit.execution.device import NO_SUPPRESSION, Suppression
from qxor_qiskit.execution.noisy.backward import BackwardMeans
from qxor_qiskit.execution.simulators.device_noise import confusion
from qxor_qiskit.execution.simulators.rehearsal import Rehearsal, RehearsalAdapter
from qxor_qiskit.execution.transpilation.suppression import decoupled
from tests.execution.noisy.cases import scheduled

READ = PauliList(["IIZ", "IZI", "ZII", "IZZ"])
ALL = Suppression(True, True, True)
LAYER = 400e-9


def device(scale=1):
    """A line of three qubits that decay fast, with errors that are `scale` times the usual."""
    backend = GenericBackendV2(
        3, ["cz", "rz", "sx", "x"], coupling_map=[[0, 1], [1, 2]], dt=1e-9, seed=0
    )
    figures = {
        "cz": (LAYER, 0.04),
        "sx": (30e-9, 3e-3),
        "x": (30e-9, 3e-3),
        "measure": (1e-6, 0.02),
    }
    for name, (duration, error) in figures.items():
        for cost in backend.target[name].values():
            cost.duration, cost.error = duration, scale * error
    lifetimes = backend.target.qubit_properties
    for number, qubit in enumerate(lifetimes):
        qubit.t1, qubit.t2 = (12 + number) * 1e-6 / scale, 15e-6 / scale
    backend.target.qubit_properties = lifetimes
    return backend


def with_noise(backend, **attributes):
    twin = rehearsal(backend)
    return Rehearsal(twin.facts, twin.noise.replaced(**attributes))


def circuit_with_a_wait(angle=0.7):
    """Qubit 0 waits while the others go through two more layers."""
    circuit = QuantumCircuit(3, 3)
    circuit.sx(range(3))
    circuit.rz(angle, 1)
    circuit.sx(1)
    circuit.cz(0, 1)
    circuit.cz(1, 2)
    circuit.cz(1, 2)
    circuit.sx(range(3))
    circuit.measure(range(3), range(3))
    return circuit


def rehearsed(twin, circuit, by_service=NO_SUPPRESSION, shots=0):
    compiled = CompiledCircuit(circuit, (), READ, by_service=by_service)
    adapter = RehearsalAdapter(twin)
    found = adapter.simulate([(compiled, np.empty((1, 0)))], shots, 0, lambda _: None)
    return adapter.gather(compiled, found, shots).sums(READ)[0] / (shots or 1)


def state_on_aer(backend, circuit):
    circuit = circuit.remove_final_measurements(inplace=False)
    circuit.save_density_matrix()
    aer = AerSimulator(noise_model=NoiseModel.from_backend(backend), method="density_matrix")
    return aer.run(circuit, shots=1).result().data()["density_matrix"]


def read(state, flip=0.02):
    return [state.expectation_value(z).real * (1 - 2 * flip) ** z.z.sum() for z in READ]


@pytest.mark.parametrize("scale", [1, 3])
def test_idle_qubits_decay_as_in_qiskits_schedule_and_all_noise_scales(scale):
    circuit, worse, twin = (
        circuit_with_a_wait(),
        device(scale),
        rehearsal(device(), noise_scale=scale),
    )
    timed = scheduled(circuit, worse.target)
    expected = read(state_on_aer(worse, timed), 0.02 * scale)
    np.testing.assert_allclose(rehearsed(twin, circuit), expected, atol=1e-9)
    assert (
        np.abs(np.subtract(read(state_on_aer(worse, circuit), 0.02 * scale), expected)).max() > 0.01
    )
    # Written delays are the same waits, and those after a measurement are none.
    timed.delay(50_000)
    np.testing.assert_allclose(rehearsed(twin, timed), expected, atol=1e-9)
    counts = twin.run(circuit, shots=100_000, seed_simulator=0).result().get_counts()
    ones = sum(count for key, count in counts.items() if key[-1] == "1")
    assert 1 - ones / 50_000 == pytest.approx(expected[0], abs=0.01)


def test_decoupling_runs_its_pulses_and_echoes_precession_away():
    backend, circuit, echo = device(), circuit_with_a_wait(), Suppression(decoupling=True)
    padded = decoupled(circuit, backend.target)
    assert padded.count_ops()["x"] == 2
    expected = read(state_on_aer(backend, scheduled(padded, backend.target)))
    turning = with_noise(backend, precession={0: 2e5})
    np.testing.assert_allclose(rehearsed(turning, circuit, echo), expected, atol=1e-9)
    np.testing.assert_allclose(rehearsed(turning, padded), expected, atol=1e-9)
    assert abs(rehearsed(turning, circuit)[0] - expected[0]) > 0.1


def test_twirled_noise_is_the_mean_over_every_pauli_frame():
    backend, rate = device(), 2e5
    errors = NoiseModel.from_backend(backend)._local_quantum_errors
    qubit = backend.target.qubit_properties[0]

    def in_every_frame(state, error, qubits):
        frames = [Pauli("".join(one)) for one in product("IXYZ", repeat=len(qubits))]
        states = [state.evolve(p, qubits).evolve(error, qubits).evolve(p, qubits) for p in frames]
        return DensityMatrix(np.mean([one.data for one in states], axis=0))

    circuit, state = circuit_with_a_wait(), DensityMatrix.from_label("000")
    waiting = SuperOp(RZGate(2 * np.pi * rate * LAYER)).compose(
        thermal_relaxation_error(qubit.t1, qubit.t2, LAYER).to_quantumchannel()
    )
    for step in circuit.data[:-3]:
        qubits = [circuit.find_bit(one).index for one in step.qubits]
        state = state.evolve(step.operation, qubits)
        if step.name != "rz":
            error = errors[step.name][tuple(qubits)].to_quantumchannel()
            is_cz = step.name == "cz"
            state = in_every_frame(state, error, qubits) if is_cz else state.evolve(error, qubits)
        if qubits == [1, 2]:
            state = in_every_frame(state, waiting, [0])
    lopsided = dict.fromkeys(range(3), confusion(0.01, 0.09))
    twin = with_noise(backend, precession={0: rate}, confusions=lopsided)
    found = rehearsed(twin, circuit, Suppression(gates=True, readout=True))
    np.testing.assert_allclose(found, read(state, 0.05), atol=1e-9)


@pytest.mark.parametrize("by_service", [NO_SUPPRESSION, Suppression(gates=True), ALL])
def test_every_route_has_the_same_noise(by_service, monkeypatch):
    lopsided = dict.fromkeys(range(3), confusion(0.01, 0.09))
    twin = with_noise(device(), precession={0: 2e5}, confusions=lopsided, scale=2)
    circuit = circuit_with_a_wait()
    expected = rehearsed(twin, circuit, by_service)
    np.testing.assert_allclose(rehearsed(twin, circuit, by_service, 10**6), expected, atol=4e-3)

    angle = Parameter("angle")
    compiled = CompiledCircuit(circuit_with_a_wait(angle), (angle,), READ, by_service=by_service)
    slope = RehearsalAdapter(twin).gradient(compiled, np.array([[0.7]]), np.ones((1, 4)))
    up, down = (rehearsed(twin, circuit_with_a_wait(0.7 + h), by_service) for h in (1e-5, -1e-5))
    assert slope.item() == pytest.approx((up - down).sum() / 2e-5, abs=1e-7)

    monkeypatch.setattr("qxor_qiskit.execution.noisy.sweep.MAX_ENTRIES", 1)
    np.testing.assert_allclose(rehearsed(twin, circuit, by_service), expected, atol=1e-3)
    monkeypatch.setattr(BackwardMeans, "seconds", lambda *_: np.inf)
    np.testing.assert_allclose(rehearsed(twin, circuit, by_service, 200_000), expected, atol=8e-3)


def test_a_users_noise_model_stays_as_written():
    backend, circuit = device(), circuit_with_a_wait()
    aer = AerSimulator.from_backend(backend)
    expected = read(state_on_aer(backend, circuit))
    np.testing.assert_allclose(rehearsed(rehearsal(aer), circuit, ALL), expected, atol=1e-9)
    with pytest.raises(ValueError, match="`noise_scale` needs a device that states its errors"):
        rehearsal(aer, noise_scale=2)


def test_scales_multiply_and_leave_the_stated_figures():
    twin = rehearsal(device(), noise_scale=2)
    again, circuit = rehearsal(twin, noise_scale=1.5), circuit_with_a_wait()
    np.testing.assert_allclose(rehearsed(again, circuit), rehearsed(rehearsal(device(3)), circuit))
    assert again.target["cz"][0, 1].error == 0.04
    assert Executor(again).conditions() != Executor(twin).conditions()
    np.testing.assert_allclose(rehearsed(rehearsal(twin, noise_scale=1e3), circuit), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("backend", "scale", "message"),
    [("nmr", 2, "NMR machine"), ("fake:all-to-all", 0, "positive"), ("aer", 1e4, "from 0.001")],
)
def test_a_scale_that_cannot_apply_is_refused(backend, scale, message):
    with pytest.raises(ValueError, match=f"`noise_scale` .*{message}"):
        rehearsal(backend, noise_scale=scale)
