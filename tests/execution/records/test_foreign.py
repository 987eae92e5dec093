"""Counts from elsewhere equal a direct count, and our own circuits come back to their model."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import ClassicalRegister, QuantumCircuit, qpy, transpile
from qiskit.circuit import Parameter
from qiskit.primitives import BitArray, StatevectorSampler
from qiskit.quantum_info import PauliList
from qiskit_aer import AerSimulator
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

from qxor_qiskit import (
    ExecutionOptions,
    Executor,
    Measurements,
    NotMeasured,
    QELMClassifier,
    QELMFeatures,
    Query,
    get_backend,
    load_measurements,
)

X, Y = (part[::5] for part in load_iris(return_X_y=True))


def parity(counts, bits):
    signs = (n * (-1) ** sum(key[-1 - bit] == "1" for bit in bits) for key, n in counts.items())
    return sum(signs) / sum(counts.values())


@given(st.integers(3, 40), st.integers(0, 2**32))
def test_values_equal_a_direct_count_at_any_width_and_order_of_bits(width, seed):
    rng = np.random.default_rng(seed)
    measured, circuits, counts = rng.permutation(width + 2)[:width].tolist(), [], []
    for number in range(5):
        circuits.append(circuit := QuantumCircuit(width + 2, width))
        circuit.cz(0, 1 + number % 2), circuit.rx(rng.random(), 2), circuit.ry(0.5, 0)
        circuit.measure(measured, range(width))
        counts.append(
            {"".join(rng.choice(["0", "1"], width)): int(n) for n in rng.integers(1, 9, 6)}
        )
    data = Measurements.from_counts(circuits, counts)
    assert data.counts() == counts
    assert [one.data[1].params for one in data.circuits()] == [
        one.data[1].params for one in circuits
    ]
    for supports in ([[0], [width - 1]], [[1], [0, width - 1]], [[0, 1, 2]]):
        direct = [[parity(table, bits) for bits in supports] for table in counts]
        names = [" ".join(f"Z{bit}" for bit in bits) for bits in supports]
        np.testing.assert_array_equal(data.expectations(names), direct)
    z = np.isin(range(width + 2), measured[:3])
    bare = circuits[3].remove_final_measurements(inplace=False)
    query = Query(bare, PauliList.from_symplectic([z], [z & False]))
    assert Executor(data).expectations(query, [[]]) == direct[3]


def test_a_samplers_result_with_rows_and_registers(tmp_path):
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("x"), 0), circuit.x(1)
    circuit.add_register(ClassicalRegister(1, "b"), ClassicalRegister(1, "a"))
    circuit.measure([0, 1], [0, 1])
    pubs = [(circuit, [[0], [np.pi]])]
    result = StatevectorSampler().run(pubs, shots=7).result()
    Measurements.from_sampler(pubs, result).save(tmp_path / "run.qxm")
    data = load_measurements(tmp_path / "run.qxm")
    assert data.counts() == [{"10": 7}, {"11": 7}]
    assert data.bit_arrays()[0] == BitArray.from_counts({"10": 7})
    assert data.rows().iloc[:, 0].tolist() == [0, np.pi]


@pytest.mark.parametrize("options", [None, ExecutionOptions(readout_mitigation=True)])
def test_our_circuits_come_back_shuffled_stored_and_compiled_anew(options):
    model = QELMClassifier(execution=options).set_params(backend=options and "aer").fit(X, Y)
    qpy.dump(model.measurement_circuits(X), buffer := io.BytesIO())
    device = AerSimulator.from_backend(get_backend("fake:manila"), seed_simulator=0)
    circuits = qpy.load(io.BytesIO(buffer.getvalue()))[::-1]
    # A calibration is of particular qubits, so only circuits without one may move.
    circuits = circuits if options else transpile(circuits, device, initial_layout=[4, 3, 2, 1])
    result = (AerSimulator() if options else device).run(circuits, shots=1000).result()
    data = Measurements.from_counts(circuits, result.get_counts())
    assert data.counts() == result.get_counts()
    assert model.set_params(backend=data).score(X, Y) > 0.9
    assert model.adaptation_.n_rows == 4


def test_a_records_own_circuits_and_counts_are_the_same_record():
    options = ExecutionOptions(rows_per_circuit=2, max_shots=150)
    model = QELMClassifier(2, backend="fake:manila", shots=300, execution=options)
    data = model.measure(X[:-1])
    again = Measurements.from_counts(data.circuits(), data.counts())
    scores = [
        cross_val_score(model.set_params(backend=one), X[:-1], Y[:-1], scoring="neg_log_loss")
        for one in (data, again)
    ]
    np.testing.assert_array_equal(*scores)
    assert np.isfinite(scores).all()


def test_our_circuits_must_keep_their_measurements():
    circuit = QELMFeatures().fit(X).measurement_circuits(X[:1])[0]
    moved = transpile(circuit, get_backend("fake:manila"), initial_layout=[3, 2, 1, 0])
    moved.data = [step for step in moved.data if step.name != "measure"]
    moved.measure(range(4), range(4))
    with pytest.raises(ValueError, match="keep the measurements"):
        Measurements.from_counts([moved], [{"0000": 1}])


def test_circuits_that_never_came_back_are_named():
    features = QELMFeatures().fit(X)
    circuits = features.measurement_circuits(X[:2])[:-1]
    assert features.measurements_ is None
    data = Measurements.from_counts(circuits, [{"0000": 5}] * 5)
    assert features.set_params(backend=data).transform(X[:1]).min() == 1
    with pytest.raises(NotMeasured, match="no result for 1 of these circuits"):
        features.transform(X[:2])


@pytest.mark.parametrize(
    ("counts", "cause"),
    [
        ([{"011": 1, "111": 1}], "wider than the 2 bits"),
        ([{"001": 1}], "wider than the 2 bits"),
        ([{"1": 1}], "narrower"),
        ([{"01": 0.5}], "whole numbers"),
        ([{"01": -1}], "whole numbers"),
        ([{"up": 1}], "must be a dict such as"),
        ([[1, 2]], "must be a dict such as"),
        ([{}], "from 1 to"),
        ([{"01": 1}] * 2, "1 circuits and 2 dicts"),
    ],
)
def test_bad_counts_are_refused(counts, cause):
    circuit = QuantumCircuit(2)
    circuit.measure_all()
    with pytest.raises(ValueError, match=cause):
        Measurements.from_counts([circuit], counts)


def test_a_circuit_must_be_as_it_ran():
    circuit = QuantumCircuit(1, 1)
    with pytest.raises(ValueError, match="measures nothing"):
        Measurements.from_counts([circuit], [{"0": 1}])
    circuit.measure(0, 0), circuit.x(0)
    with pytest.raises(ValueError, match="after all its gates"):
        Measurements.from_counts([circuit], [{"0": 1}])
