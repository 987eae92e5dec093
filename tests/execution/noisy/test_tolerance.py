"""A rehearsal keeps its tolerance on circuits that are made to break it, by whichever method."""

from collections import Counter

import numpy as np
import pytest
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, amplitude_damping_error, depolarizing_error

from qxor_qiskit import ExecutionOptions, Executor, QELMFeatures, Query, rehearsal
from qxor_qiskit.execution.noisy import pauli_chain
from qxor_qiskit.execution.noisy.backward import BackwardMeans
from qxor_qiskit.execution.noisy.pauli_chain import PauliChain, PauliTable
from qxor_qiskit.execution.noisy.sweep import Sweep, SweepMeans
from qxor_qiskit.execution.noisy.windows import WindowMeans
from qxor_qiskit.execution.simulators.rehearsal import ideal_device

GATES = ["rx", "ry", "rz", "h", "rzz", "cx"]
AS_WRITTEN = ExecutionOptions(optimization_level=0)
BACKWARD = (BackwardMeans.description,)


def paulis(width, *terms):
    return SparsePauliOp.from_sparse_list([(*term, 1) for term in terms], width).paulis


def trotter(circuit, steps, coupling, field):
    for _ in range(steps):
        for first in (0, 1):
            for qubit in range(first, circuit.num_qubits - 1, 2):
                circuit.rzz(coupling, qubit, qubit + 1)
        if field:
            circuit.rx(field, circuit.qubits)


def damped(chance, depolarising=1e-9):
    noise, damping = NoiseModel(basis_gates=GATES), amplitude_damping_error(chance)
    error = damping.tensor(damping).compose(depolarizing_error(depolarising, 2))
    noise.add_all_qubit_quantum_error(error, ["rzz", "cx"])
    return AerSimulator(noise_model=noise)


def small_angles(circuit, rng):
    trotter(circuit, rng.integers(10, 40), 10 ** rng.uniform(-5, -2), rng.choice([0, 1e-3, 0.05]))


def spreading(circuit, rng):
    trotter(circuit, rng.integers(2, 8), rng.uniform(0.1, 0.8), rng.uniform(0.1, 0.8))


def scrambling(circuit, rng):
    for _ in range(8):
        trotter(circuit, 1, rng.uniform(1, 2), rng.uniform(1, 2))
        circuit.rz(rng.uniform(1, 2), circuit.qubits)


def echo(circuit, rng):
    spreading(there := circuit.copy_empty_like(), rng)
    circuit.compose(there.compose(there.inverse()), inplace=True)


def resets(circuit, rng):
    first = int(rng.integers(circuit.num_qubits - 1))
    qubits = range(first, rng.integers(first + 2, circuit.num_qubits + 1))
    circuit.reset(qubits)
    if rng.random() < 0.5:
        circuit.h(first)
        circuit.cx(qubits[:-1], qubits[1:])


def strong_damping(circuit, rng):
    for qubit in circuit.qubits:
        circuit.append(amplitude_damping_error(rng.uniform(0.3, 1)), [qubit])


def inputs(circuit, rng):
    for qubit, angle in enumerate(circuit.parameters):
        circuit.ry(angle, qubit)


BLOCKS = [small_angles, spreading, scrambling, echo, resets, strong_damping, inputs]


def draw(rng, width):
    """A query, a noisy simulator, and rows. In two of them many small terms all count."""
    x, circuit = ParameterVector("x", width), QuantumCircuit(width)
    for qubit in range(width):
        circuit.ry(x[qubit], qubit)
    for block in [rng.choice(BLOCKS[:3]), *rng.choice(BLOCKS, 2), rng.choice(BLOCKS[:2])]:
        block(circuit, rng)
    one, axis = int(rng.integers(width - 1)), rng.choice(list("XYZ"))
    terms = [(axis, [one]), (2 * axis, [one, one + 1]), (2 * axis, [0, width - 1])]
    query = Query(circuit, paulis(width, *terms, (width * axis, range(width))), tuple(x))
    rows = np.array([np.zeros(width), np.full(width, np.pi / 2), rng.uniform(-3, 3, width)])
    return query, damped(rng.choice([0, 1e-3, 0.05, 0.4]), rng.choice([1e-9, 0.01])), rows


def on_aer(query, aer, row):
    circuit = query.circuit.assign_parameters(row)
    circuit.save_density_matrix()
    state = aer.run(circuit, shots=1, method="density_matrix").result().data()["density_matrix"]
    return [state.expectation_value(Pauli(one)).real for one in query.observables]


def worst_error(seed, width, n_rows=120):
    """As a share of the tolerance: of a row alone, with and without shots, and of many rows."""
    rng = np.random.default_rng(seed)
    (query, aer, rows), tolerance = draw(rng, width), rng.choice([1e-2, 1e-3, 1e-3, 1e-5])
    expected = np.array([on_aer(query, aer, row) for row in rows])
    twin, errors = rehearsal(aer, tolerance=tolerance), []
    for batch, shots in [([seed % 3], 10**9), ([seed % 3], None), (np.arange(n_rows) % 3, None)]:
        found = Executor(twin, shots, 0, AS_WRITTEN).expectations(query, rows[batch])
        noise = 5 / shots**0.5 if shots else 0
        errors.append((np.abs(found - expected[batch]).max() - noise) / tolerance)
    return max(errors)


@pytest.fixture
def methods(monkeypatch):
    """Counts the calls of each method."""
    calls = Counter()

    def count(owner, name):
        def counted(*arguments):
            calls[owner] += 1
            return method(*arguments)

        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    count(Sweep, "sample")
    count(SweepMeans, "means")
    count(PauliChain, "values")
    count(PauliTable, "values")
    return calls


def test_every_method_agrees_with_a_density_matrix_at_any_batch_size(methods):
    for seed, width in [(7, 7), (11, 7), (12, 8), (16, 7), (24, 7), (27, 7)]:
        assert worst_error(seed, width) <= 1, seed
    assert methods.keys() == {Sweep, SweepMeans, PauliChain, PauliTable}


def bell_pair_in_a_chain():
    x, circuit = Parameter("x"), QuantumCircuit(10)
    circuit.ry(x, 0)
    trotter(circuit, 12, 0.2, 0.3)
    circuit.reset([4, 5])
    circuit.h(4)
    circuit.cx(4, 5)
    return Query(circuit, paulis(10, ("ZZ", [4, 5]), ("Z", [4]), ("Z", [2]), ("Z", [9])), (x,))


@pytest.mark.usefixtures("without_windows")
def test_a_reset_bell_pair_is_correlated_for_one_row_and_for_many():
    query, rows = bell_pair_in_a_chain(), np.linspace(0, 1, 50)[:, None]
    executor = Executor("fake:torino")
    assert executor.plan(query, 1).simulation != executor.plan(query, 50).simulation == BACKWARD
    one, many = (executor.expectations(query, batch) for batch in (rows[:1], rows))
    np.testing.assert_allclose(many[0], one[0], atol=1e-3)
    assert many[:, 0].min() > 0.85


def test_windows_keep_a_reset_bell_pair_correlated():
    query, rows = bell_pair_in_a_chain(), np.linspace(0, 1, 50)[:, None]
    executor = Executor("fake:torino")
    assert executor.plan(query, 50).simulation == (WindowMeans.description,)
    one, many = (executor.expectations(query, batch) for batch in (rows[:1], rows))
    np.testing.assert_allclose(many[0], one[0], atol=1e-3)


@pytest.mark.parametrize("method", [BackwardMeans, WindowMeans])
def test_the_shots_of_a_reset_bell_pair_are_correlated(method, monkeypatch):
    if method is BackwardMeans:
        monkeypatch.setattr(WindowMeans, "seconds", lambda *_: np.inf)
    whole = bell_pair_in_a_chain()
    query = Query(whole.circuit, paulis(10, *(("Z", [q]) for q in (0, 4, 5, 9))), whole.inputs)
    executor = Executor(rehearsal(damped(0)), 100, 0, AS_WRITTEN)
    assert executor.plan(query, 300).simulation == (method.description,)
    assert np.corrcoef(executor.expectations(query, np.ones((300, 1))).T)[1, 2] > 0.95


def test_small_cuts_do_not_add_up_over_800_trotter_steps(monkeypatch):
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: np.inf)
    rows = np.random.default_rng(0).uniform(-1.5, 1.5, (2, 7))
    model = QELMFeatures(7, hx=0, coupling=0.01, trotter_steps=800, scale=False).fit(rows)
    query = Query(model.query_.circuit, paulis(7, ("Y", [3])), model.query_.inputs)
    found = Executor(rehearsal(damped(0))).expectations(query, rows)
    np.testing.assert_allclose(found, Executor().expectations(query, rows), atol=1e-3)


def flip_if_all_are_zero(circuit):
    """The last qubit ends in 1. Carried back, its Z has a vast number of tiny terms."""
    width = circuit.num_qubits
    circuit.x([0, *range(1, width, 2)])
    for qubit in range(0, width - 1, 2):
        circuit.rccx(qubit, qubit + 1, qubit + 2)
    return Query(circuit, paulis(width, ("Z", [width - 1])))


def test_many_tiny_terms_that_all_count_after_a_reset_are_kept(monkeypatch):
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: np.inf)
    circuit = QuantumCircuit(27)
    trotter(circuit, 1, 0.3, 0.3)
    circuit.reset(circuit.qubits)
    found = Executor(ideal_device(27, 0.1)).expectations(flip_if_all_are_zero(circuit), [[]])
    assert found.item() == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize(("width", "steps", "tolerance"), [(41, 2, 1e-2), (61, 1, 1e-3)])
@pytest.mark.usefixtures("without_windows")
def test_a_state_that_magnifies_the_cuts_is_noticed(width, steps, tolerance, monkeypatch):
    there = QuantumCircuit(width)
    there.ry(0.7, there.qubits)
    trotter(there, steps, 0.8, 0.8)
    query = flip_if_all_are_zero(there.compose(there.inverse()))
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: 100.0)
    executor = Executor(ideal_device(width, tolerance), options=AS_WRITTEN)
    assert executor.plan(query, 1).simulation == BACKWARD
    assert executor.expectations(query, [[]]).item() == pytest.approx(-1, abs=tolerance)


def test_rounding_does_not_add_up_to_more_than_a_fine_tolerance(monkeypatch):
    monkeypatch.setattr("qxor_qiskit.execution.noisy.sweep._WIDE_QUBITS", 3)
    circuit = QuantumCircuit(3)
    trotter(circuit, 300, 0.003, 0.002)
    query = Query(circuit, paulis(3, ("Z", [1]), ("ZZ", [0, 2])))
    found = Executor(rehearsal(damped(0, 1e-12), tolerance=1e-6), options=AS_WRITTEN)
    expected = [Statevector(circuit).expectation_value(one).real for one in query.observables]
    np.testing.assert_allclose(found.expectations(query, [[]])[0], expected, atol=1e-6)


@pytest.mark.usefixtures("without_windows")
@pytest.mark.parametrize(("bond", "most"), [(12, 0.1), (4, 1)])
def test_a_tolerance_that_cannot_be_kept_is_replaced_by_one_that_holds(bond, most, monkeypatch):
    x, circuit = Parameter("x"), QuantumCircuit(8)
    circuit.ry(x, circuit.qubits)
    trotter(circuit, 10, 0.3, 0.3)
    query, rows = Query(circuit, paulis(8, ("Z", [4])), (x,)), np.linspace(0, 3, 20)[:, None]
    expected = Executor().expectations(query, rows)
    monkeypatch.setattr(pauli_chain, "MAX_BOND", bond)
    # At the lower bond even the coarsest cut is capped, as if the pilot had missed this observable.
    monkeypatch.setattr(BackwardMeans, "_try_some", lambda *_: (0.0, 0.0))
    monkeypatch.setattr(pauli_chain, "MAX_TABLE_QUBITS", 0)
    executor = Executor(rehearsal(damped(0)), options=AS_WRITTEN)
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: 1e6)
    with pytest.warns(UserWarning, match="may be off by") as caught:
        error = np.abs(executor.expectations(query, rows) - expected).max()
    assert error < float(str(caught[0].message).split("off by ")[1].split(",")[0]) < most
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: 100.0)
    np.testing.assert_allclose(executor.expectations(query, rows[:2]), expected[:2], atol=1e-6)
