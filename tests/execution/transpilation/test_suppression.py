"""Twirled and decoupled circuits do what the originals do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Operator, Pauli
from qiskit.transpiler import generate_preset_pass_manager

from qxor_qiskit import ExecutionOptions, Executor
from qxor_qiskit.execution.transpilation.suppression import decoupled, twirls
from tests.execution.queries import chain, random_rows, statevector_answer
from tests.models.lifelike import Lifelike

TWO_QUBIT = {"cx": 0, "cz": 0, "ecr": 0, "iswap": 0, "rzz": 1, "rxx": 1, "crx": 1}
FREE = Parameter("free")


def random_circuit(seed, names=tuple(TWO_QUBIT)):
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(3)
    for name in rng.choice(names, 6):
        circuit.ry(rng.normal(), rng.integers(3))
        angles = [FREE if rng.random() < 0.3 else rng.normal()] * TWO_QUBIT[name]
        first = int(rng.integers(2))
        getattr(circuit, name)(*angles, *rng.permutation([first, first + 1]).tolist())
    circuit.measure_all()
    return circuit


def unitary(circuit):
    bound = circuit.assign_parameters({FREE: 0.83}, strict=False)
    return Operator(bound.remove_final_measurements(inplace=False))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**31), st.sampled_from([2, 4, 6]))
def test_a_twirl_is_the_original_up_to_its_flipped_bits(seed, count):
    circuit = random_circuit(seed)
    found = twirls(circuit, count, seed)
    for copy, flips in found:
        flipping = Pauli((np.zeros(3, bool), np.isin(range(3), flips)))
        assert unitary(copy).equiv(unitary(circuit).compose(flipping))
    assert sorted(bit for _, flips in found for bit in flips) == sorted([0, 1, 2] * (count // 2))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**31))
def test_a_decoupled_circuit_is_the_original(seed):
    target = Lifelike(3).target
    circuit = generate_preset_pass_manager(0, target=target).run(
        random_circuit(seed, ["cx", "rzz"])
    )
    padded = decoupled(circuit, target)
    assert "delay" in padded.count_ops()
    assert Operator(_gates(padded)).equiv(Operator(_gates(circuit)))


def _gates(circuit):
    steps = [one for one in circuit.data if one.name not in ("delay", "measure", "barrier")]
    bare = QuantumCircuit.from_instructions(steps, qubits=circuit.qubits)
    return bare.assign_parameters({FREE: 0.83}, strict=False)


def test_twirls_turn_coherent_errors_into_a_plain_loss_of_signal():
    query = chain(3, steps=6)
    rows, misfits = random_rows(query, 30), {}
    exact = statevector_answer(query, rows)
    for suppress in (False, True):
        options = ExecutionOptions(suppress_errors=suppress, rows_per_circuit=1)
        values = Executor(Lifelike(3, 1), 20_000, options=options).expectations(query, rows)
        slopes = np.sum(values * exact, axis=0) / np.sum(exact**2, axis=0)
        misfits[suppress] = np.std(values - slopes * exact)
    assert misfits[True] < 0.5 * misfits[False]


@pytest.mark.parametrize(
    "options",
    [
        {"suppress_errors": False},
        {"optimization_level": 0},
        {"pass_manager": generate_preset_pass_manager(1, target=Lifelike(3).target)},
        "delay",
    ],
)
def test_what_the_user_has_decided_runs_as_it_is(options):
    query, device = chain(3, observables=["ZZZ"]), Lifelike(3)
    if options == "delay":
        query.circuit.delay(100, 0)
        options = {}
    executor = Executor(device, 100, options=ExecutionOptions(**options))
    executor.expectations(query, random_rows(query, 1))
    [job] = device.jobs
    assert (len(job.circuits), job.shots) == (1, 100)
    assert job.circuits[0].count_ops().get("delay", 0) == query.circuit.count_ops().get("delay", 0)
