"""The lifelike mock itself, against Qiskit's density matrices and closed forms."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import RZGate, RZZGate
from qiskit.quantum_info import DensityMatrix
from qiskit_aer.noise import depolarizing_error

from tests.models.lifelike import DT, TICKS, Lifelike


def only(*faults, **arguments):
    """A device of 6 qubits with no other faults than these."""
    device = Lifelike(6, **arguments)
    for name in ("cz_error", "pulse_error", "readout_error", "detuning", "zz", "cz_phases"):
        getattr(device, name)[:] *= name in faults
    if "decay" not in faults:
        device.t1[:] = device.t2[:] = np.inf
    return device


def z(device, circuit, qubit):
    circuit = circuit.copy()
    circuit.barrier()
    circuit.measure(qubit, 0)
    [[(_, chances)]] = device.distributions([circuit])
    return chances[0] - chances[1]


def ramsey(*middle, turn=np.pi / 2):
    """Qubit 0 ends with Z = -cos(turn + the phase that it gains in the middle)."""
    circuit = QuantumCircuit(6, 1)
    for name, *arguments in [("sx", 0), *middle, ("rz", turn, 0), ("sx", 0)]:
        getattr(circuit, name)(*arguments)
    return circuit


def test_gates_and_readout_agree_with_a_density_matrix():
    device = only("cz_error", "pulse_error", "readout_error", "cz_phases", weak={1: 0.15})
    circuits, expected = [], []
    for angles in np.random.default_rng(0).uniform(-3, 3, (2, 4, 3)):
        circuit, state = QuantumCircuit(3, 3), DensityMatrix.from_label("000")
        for layer, pair in zip(angles, (0, 1, 0, 1), strict=True):
            for q, angle in enumerate(layer):
                circuit.rz(angle, q)
                circuit.sx(q)
                state = state.evolve(RZGate(angle), [q]).evolve(circuit[-1].operation, [q])
                state = state.evolve(depolarizing_error(4 * device.pulse_error[q], 1), [q])
            both, (a, b, c) = [pair, pair + 1], device.cz_phases[pair]
            circuit.cz(*both)
            state = state.evolve(circuit[-1].operation, both).evolve(RZZGate(c), both)
            state = state.evolve(RZGate(a), both[:1]).evolve(RZGate(b), both[1:])
            state = state.evolve(depolarizing_error(8 / 3 * device.cz_error[pair], 2), both)
        circuit.measure([0, 1, 2], [0, 1, 2])
        misread = [np.array([[1 - e, 3 * e], [e, 1 - 3 * e]]) for e in device.readout_error]
        misread[1] = 0.15 * misread[1] + 0.85 / 2
        circuits.append(circuit)
        expected.append(np.kron(misread[2], np.kron(*misread[1::-1])) @ state.probabilities())
    result = device.run(circuits, shots=100_000).result()
    for k, [(clbits, chances)] in enumerate(device.distributions(circuits)):
        assert clbits == [2, 1, 0]
        assert chances.reshape(2, 2, 2).T.ravel() == pytest.approx(expected[k], abs=1e-5)
        shares = [result.get_counts(k)[f"{word:03b}"] / 100_000 for word in range(8)]
        assert shares == pytest.approx(expected[k], abs=0.006)
    assert [(job.circuits, job.shots) for job in device.jobs] == [(circuits, 100_000)]


@pytest.mark.parametrize(
    "wait", [[("delay", 1000, 0)], [("barrier",), ("delay", 1000, 3), ("barrier",)]]
)
def test_a_waiting_qubit_precesses_and_decays(wait):
    device, seconds = only("detuning", "decay"), 1000 * DT
    expected = np.sin(2 * np.pi * device.detuning[0] * seconds) * np.exp(
        -2 * seconds / device.t2[0]
    )
    assert z(device, ramsey(*wait), 0) == pytest.approx(expected, abs=1e-5)


def test_circuits_run_as_late_as_possible():
    device, circuit = only("decay"), QuantumCircuit(6, 1)
    circuit.x(0)
    circuit.delay(5000, 1)
    assert z(device, circuit, 0) == pytest.approx(-1)
    circuit.delay(5000, 0)
    assert z(device, circuit, 0) == pytest.approx(1 - 2 * np.exp(-2 * 5000 * DT / device.t1[0]))


def test_zz_follows_the_neighbour_and_an_echo_undoes_it():
    device, wait = only("zz", "detuning"), ("delay", 1000, 0)
    joined = 2000 + TICKS["cz"] + TICKS["sx"]
    phase = 2 * np.pi * DT * (device.detuning[0] * 2000 + device.zz[0] / 2 * joined)
    assert z(device, ramsey(("cz", 0, 1), wait, wait), 0) == pytest.approx(np.sin(phase), abs=1e-5)
    excited = ramsey(("x", 1), ("cz", 0, 1), wait, wait, turn=-np.pi / 2)
    phase -= 2 * np.pi * DT * device.zz[0] * joined
    assert z(device, excited, 0) == pytest.approx(np.sin(phase), abs=1e-5)
    assert abs(z(device, ramsey(("cz", 0, 1), wait, ("x", 0), wait), 0)) < 0.005


@pytest.mark.parametrize(("pair", "share"), [(1, 1), (2, 0.3), (3, 0)])
def test_gates_disturb_other_groups_nearby(pair, share):
    circuit = ramsey(("barrier",), *[("cz", pair, pair + 1)] * 10, ("barrier",))
    device = only("cz_error")
    kept = (1 - 4 * share * device.cz_error[pair]) ** 10
    expected = kept * np.sin(10 * share * device.kicks[0])
    assert z(device, circuit, 0) == pytest.approx(expected, abs=1e-5)
    assert z(only("cz_error", crosstalk=False), circuit, 0) == pytest.approx(0, abs=1e-5)
