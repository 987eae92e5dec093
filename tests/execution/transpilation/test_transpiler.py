from itertools import pairwise

import numpy as np
import pytest
import rustworkx as rx
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import RZZGate
from qiskit.quantum_info import PauliList
from qiskit.transpiler import (
    CouplingMap,
    InstructionProperties,
    PassManager,
    generate_preset_pass_manager,
)
from qiskit_aer import AerSimulator

from qxor_qiskit import ExecutionOptions, get_backend
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.transpilation.placement import place_chains
from tests.conformance.strict import StrictBackend, make_target
from tests.execution.queries import (
    chain,
    random_rows,
    statevector_answer,
    two_qubit_steps,
    used_qubits,
)

LINE = list(CouplingMap.from_line(6).get_edges())


@pytest.fixture(scope="module")
def torino():
    return get_backend("fake:torino")


def bounded_zz_backend(limit):
    target = make_target(3, ("rz", "sx", "x", "cz"), list(CouplingMap.from_line(3).get_edges()))
    target.add_instruction(RZZGate(Parameter("t")), dict(target["cz"]), angle_bounds=[(0, limit)])
    return AerSimulator(target=target)


@pytest.mark.parametrize("width", [50, 80])
def test_long_chains_need_no_swaps(torino, width):
    circuit = Executor(torino).transpile(chain(width, steps=4))
    assert circuit.metadata["swaps"] == 0
    assert len(two_qubit_steps(circuit)) == 8 * (width - 1)
    assert circuit.depth(lambda step: len(step.qubits) == 2) == 16


def test_a_longer_chain_takes_detours_around_broken_couplers(torino):
    circuit = Executor(torino).transpile(chain(100, steps=4))
    steps = two_qubit_steps(circuit)
    pairs = {tuple(circuit.find_bit(qubit).index for qubit in step.qubits) for step in steps}
    assert max(torino.target["cz"][pair].error for pair in pairs) < 1
    assert len(steps) < 1.3 * 8 * 99


def comb(broken):
    """A line of five, with a sixth qubit at its end and a seventh beside its middle."""
    edges = [*LINE, (2, 6), (6, 2)]
    target = make_target(7, ("rz", "sx", "x", "cz"), edges)
    for pair in edges:
        error = 1.0 if set(pair) in broken else 0.01
        target.update_instruction_properties("cz", pair, InstructionProperties(error=error))
    return AerSimulator(target=target)


def test_a_detour_leaves_the_values_as_they_are():
    query, executor = chain(6, steps=2), Executor(comb([{4, 5}]))
    assert used_qubits(executor.transpile(query)) == {0, 1, 2, 3, 4, 6}
    rows = random_rows(query, 2)
    np.testing.assert_allclose(
        executor.expectations(query, rows), statevector_answer(query, rows), atol=1e-9
    )


def test_a_line_that_must_cross_a_broken_coupler_is_reported():
    with pytest.warns(UserWarning, match=r"reports as broken, on qubits \(2, 3\)"):
        Executor(comb([{2, 3}])).transpile(chain(6))


@given(seed=st.integers(0, 1000), length=st.integers(2, 6))
def test_the_line_is_the_best_of_all(seed, length):
    grid = CouplingMap.from_grid(3, 3)
    target = make_target(9, ("rz", "sx", "cz"), list(grid.get_edges()))
    errors = np.random.default_rng(seed).uniform(0, 0.05, (9, 9))
    errors += errors.T
    for pair in grid.get_edges():
        target.update_instruction_properties("cz", pair, InstructionProperties(error=errors[pair]))

    def success(line):
        return np.prod([1 - errors[pair] for pair in pairwise(line)])

    paths = rx.all_pairs_all_simple_paths(grid.graph, min_depth=length, cutoff=length)
    best = max(
        success(line) for ends in paths.values() for lines in ends.values() for line in lines
    )
    assert success(place_chains(chain(length).circuit, target)) == pytest.approx(best)


def test_a_ring_is_routed_and_read_from_the_right_qubits():
    query = chain(4)
    query.circuit.rzz(1.1, 3, 0)
    query.circuit.ry(0.3, range(4))
    executor = Executor(AerSimulator(target=make_target(6, edges=LINE)))
    rows = random_rows(query, 3)
    assert executor.transpile(query).metadata["swaps"] > 0
    np.testing.assert_allclose(
        executor.expectations(query, rows), statevector_answer(query, rows), atol=1e-7
    )


@given(
    angle=st.floats(-10, 10) | st.sampled_from([np.pi / 2, -np.pi / 2, np.pi, 3 * np.pi / 2]),
    level=st.integers(0, 3),
    limit=st.sampled_from([np.pi / 2, 0.5]),
)
def test_zz_rotations_stay_native_and_within_their_limits(angle, level, limit):
    query = chain(3, steps=2, angle=angle)
    query.circuit.rzz(query.inputs[0], 0, 1)
    executor = Executor(
        bounded_zz_backend(limit), options=ExecutionOptions(optimization_level=level)
    )
    rows = random_rows(query, 2)
    for circuit in executor.circuits(query):
        assert all(0 <= s.params[0] <= limit for s in circuit.data if s.name == "rzz")
    # Qiskit's synthesis drops a rotation of under 1e-4 rad.
    np.testing.assert_allclose(
        executor.expectations(query, rows), statevector_answer(query, rows), atol=5e-4
    )


def test_a_pass_manager_that_breaks_the_limits_is_refused():
    manager = generate_preset_pass_manager(0, basis_gates=["rz", "sx", "x", "rzz"])
    executor = Executor(bounded_zz_backend(1), options=ExecutionOptions(pass_manager=manager))
    with pytest.raises(ValueError, match="not within the limits"):
        executor.transpile(chain(2, angle=-0.5))


def test_a_zz_rotation_costs_one_native_gate():
    circuit = Executor(bounded_zz_backend(np.pi / 2)).transpile(chain(3, steps=2, angle=-2.0))
    assert [step.name for step in two_qubit_steps(circuit)] == ["rzz"] * 4


def test_gates_outside_the_light_cone_are_dropped_except_at_level_0():
    query = chain(6, observables=["Z0"])
    backend = StrictBackend(make_target(6, edges=LINE))
    as_written = Executor(backend, options=ExecutionOptions(optimization_level=0))
    assert len(used_qubits(Executor(backend).transpile(query))) == 2
    assert len(two_qubit_steps(as_written.transpile(query))) == 10


def test_rows_run_side_by_side(torino):
    query = chain(2)
    rows = random_rows(query, 7)
    executor = Executor(
        torino, 2000, 0, ExecutionOptions(rows_per_circuit=3, suppress_errors=False)
    )
    values = executor.expectations(query, rows)
    np.testing.assert_allclose(values, statevector_answer(query, rows), atol=0.15)
    assert executor.usage.circuits == 9

    wide = Executor(torino, options=ExecutionOptions(rows_per_circuit=20)).transpile(chain(4))
    assert (len(used_qubits(wide)), wide.metadata["swaps"]) == (80, 0)


def test_the_users_layout_or_pass_manager_is_used():
    query, backend = chain(2), StrictBackend(make_target(6, edges=LINE))
    manager = generate_preset_pass_manager(1, backend, initial_layout=[5, 4])
    rows = random_rows(query, 2)
    for options in {"initial_layout": [5, 4]}, {"pass_manager": manager}:
        values = Executor(backend, 4000, 0, ExecutionOptions(**options)).expectations(query, rows)
        assert used_qubits(backend.circuits[-1]) == {4, 5}
        np.testing.assert_allclose(values, statevector_answer(query, rows), atol=0.07)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial_layout": [0]}, "2 qubits long"),
        ({"initial_layout": [0, 9]}, "within the backend's 5 qubits"),
        ({"pass_manager": PassManager()}, "which strict cannot run"),
        ({"rows_per_circuit": 3}, "needs 6 qubits for 3 rows side by side"),
    ],
)
def test_what_cannot_run_is_refused_before_any_job(options, message):
    backend = StrictBackend()
    with pytest.raises(ValueError, match=message):
        Executor(backend, options=ExecutionOptions(**options)).expectations(chain(2), [[0, 1]])
    assert not backend.events


def test_a_pass_manager_excludes_the_preset_options():
    with pytest.raises(ValueError, match="`optimization_level` cannot apply"):
        ExecutionOptions(pass_manager=PassManager(), optimization_level=1)


def test_each_shape_is_transpiled_once():
    backend, runs = StrictBackend(), []
    manager = generate_preset_pass_manager(1, backend)
    run = manager.run
    manager.run = lambda circuit, **options: runs.append(circuit) or run(circuit, **options)
    circuit = QuantumCircuit(1)
    circuit.ry(x := Parameter("x"), 0)
    circuit.rx(w := Parameter("w"), 0)
    query = Query(circuit, PauliList(["Z", "X"]), (x,), (w,))
    executor = Executor(backend, 10, options=ExecutionOptions(pass_manager=manager))
    for weight in range(3):
        executor.differentiate(query, np.ones((4, 1)), [weight])[1](np.ones((4, 2)))
    assert len(runs) == 2
