import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import zz_feature_map
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import PauliList, Statevector, partial_trace

from qxor_qiskit.circuits.derived_queries import overlap_query, up_to_last_inputs
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.transforms.light_cone import prune
from qxor_qiskit.execution.exact.cones import find_cones
from qxor_qiskit.execution.exact.lowering import Sources, lower
from tests.execution.exact.reference import (
    compiled,
    ising_query,
    statevector_expectations,
    weight_one,
)


def busy_qubits(circuit):
    return {circuit.find_bit(q).index for instruction in circuit.data for q in instruction.qubits}


@given(st.integers(0, 2**31), st.integers(1, 5), st.sets(st.integers(0, 5), min_size=1, max_size=2))
def test_pruning_keeps_the_state_of_the_qubits(seed, depth, qubits):
    circuit = QuantumCircuit(6)
    for qubit in range(6):
        circuit.u(1 + qubit, 2, 3, qubit)
    circuit.compose(random_circuit(6, depth, max_operands=3, seed=seed), inplace=True)
    others = sorted(set(range(6)) - qubits)
    whole, pruned = (
        partial_trace(Statevector(c), others) for c in (circuit, prune(circuit, qubits))
    )
    np.testing.assert_allclose(pruned.data, whole.data, atol=1e-12)


@pytest.mark.parametrize("n_steps", [1, 2, 4])
def test_k_layered_steps_reach_2k_plus_1_qubits(n_steps):
    query = ising_query(21, n_steps)
    expected = list(range(10 - n_steps, 11 + n_steps))
    pruned = prune(query.circuit, [10])
    assert pruned.num_qubits == 21
    assert sorted(busy_qubits(pruned)) == expected
    assert set(pruned.parameters) == {query.inputs[qubit] for qubit in expected}
    [cone] = find_cones(lower(query.circuit, Sources(query)), query.observables[30:33], 12)
    assert cone.qubits == expected


def test_barriers_stay_and_spread_nothing():
    circuit = QuantumCircuit(2)
    circuit.h([0, 1])
    circuit.barrier()
    assert [instruction.name for instruction in prune(circuit, [1]).data] == ["h", "barrier"]


def test_an_overlap_keeps_and_reads_only_what_precedes_an_input():
    x, circuit = Parameter("x"), QuantumCircuit(3)
    circuit.h([0, 2])
    circuit.cz(0, 1)
    circuit.x(0)
    circuit.barrier()
    circuit.rz(x, 1)
    circuit.cx(1, 2)
    query = Query(circuit, PauliList(["ZZZ"]), (x,))
    # The CZ commutes with the Rz, but the keys of stored jobs rely on its being kept.
    assert [step.name for step in up_to_last_inputs(query).data] == ["h", "cz", "rz"]
    assert overlap_query(query).observables.to_labels() == ["*00"]


def test_prune_refuses_measurements_and_unknown_qubits():
    circuit = QuantumCircuit(2, 1)
    with pytest.raises(ValueError, match="`qubits` must be indices below 2"):
        prune(circuit, [2])
    circuit.measure(0, 0)
    with pytest.raises(ValueError, match="must be unmeasured"):
        prune(circuit, [0])


def test_a_hundred_qubits_match_a_short_chain_near_its_end():
    rows = np.random.default_rng(0).normal(size=(3, 100))
    values = compiled(ising_query(100, 4)).expectations(rows)
    expected = statevector_expectations(ising_query(10, 4), rows[:, :10])
    np.testing.assert_allclose(values[:, :18], expected[:, :18], atol=1e-10)


def test_phases_written_with_cnots_commute_too():
    circuit = zz_feature_map(60, reps=1, entanglement="linear")
    rows = np.random.default_rng(0).normal(size=(2, 60))
    query = Query(circuit, weight_one(60), tuple(circuit.parameters))
    before, x, after = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
    couplings = [np.cos(2 * (np.pi - x) * (np.pi - other)) for other in (before, after)]
    np.testing.assert_allclose(
        compiled(query).expectations(rows)[:, 3:-3:3],
        np.cos(2 * x) * couplings[0] * couplings[1],
        atol=1e-10,
    )


def test_a_cone_that_is_too_wide_is_refused_and_the_approximate_engine_is_named():
    with pytest.raises(ValueError, match=r"at most 28 qubits.*approximate"):
        compiled(ising_query(60, 15))


def test_distant_qubits_share_an_observable():
    query = ising_query(40, 2)
    pair = Query(query.circuit, PauliList(["X" + "I" * 38 + "Y"]), query.inputs)
    rows = np.random.default_rng(0).normal(size=(2, 40))
    singles = compiled(query).expectations(rows)
    np.testing.assert_allclose(
        compiled(pair).expectations(rows)[:, 0], singles[:, 1] * singles[:, -3], atol=1e-12
    )


def test_wide_rows_hold_one_state_at_a_time():
    program, rows = compiled(ising_query(20, 10)), np.ones((3, 20))
    program.expectations(rows[:1])
    tracemalloc.start()
    program.expectations(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 16 * 2**20 <= peak < 1.5 * 16 * 2**20
