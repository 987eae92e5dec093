"""Both routes to shots: outcomes that are drawn, and counts that are tied together."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import PauliList, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error
from scipy import stats

from qxor_qiskit import Executor, QELMFeatures, Query, rehearsal
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.execution.noisy.sweep import Sweep, SweepCost, SweepMeans


@pytest.fixture(params=["drawn", "tied"])
def route(request, monkeypatch):
    seconds = 0.0 if request.param == "drawn" else np.inf
    monkeypatch.setattr(Sweep, "sample_cost", lambda *_: SweepCost(seconds, 500, 1))


@pytest.fixture(scope="module")
def aer():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.01, 2), "cx")
    noise.add_all_qubit_readout_error(ReadoutError([[0.99, 0.01], [0.03, 0.97]]))
    return AerSimulator(noise_model=noise)


def ghz(width, observables):
    circuit = QuantumCircuit(width)
    circuit.h(0)
    circuit.cx(range(width - 1), range(1, width))
    return Query(circuit, observables)


@pytest.mark.parametrize("shots", [32, 1024])
def test_linear_readouts_scatter_as_on_aer(route, aer, shots):
    model = QELMFeatures(5, time=0.5, trotter_steps=2, scale=False).fit(np.ones((1, 5)))
    pairs = [f"{'I' * a}Z{'I' * b}Z{'I' * (3 - a - b)}" for a in range(4) for b in range(4 - a)]
    singles = ["I" * k + "Z" + "I" * (4 - k) for k in range(5)]
    query = Query(model.query_.circuit, PauliList(singles + pairs), model.query_.inputs)
    rows, rng = np.tile([0.4, -1.2, 2.0, 0.9, 0.1], (600, 1)), np.random.default_rng(0)
    theirs, ours = (
        Executor(one, shots, 0).expectations(query, rows) for one in (aer, rehearsal(aer))
    )
    # The last is the direction in which correlations matter most.
    readouts = np.column_stack(
        [rng.normal(size=(15, 8)), np.linalg.eigh(np.cov(theirs.T))[1][:, -1]]
    )
    np.testing.assert_allclose((ours @ readouts).std(0), (theirs @ readouts).std(0), rtol=0.15)
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.25 / shots**0.5)


def test_few_shots_of_a_wide_parity_are_binomial(route, aer):
    query, twin = ghz(30, PauliList(["X" * 30, "I" * 29 + "X"])), rehearsal(aer)
    mean = Executor(twin).expectations(query, [[]])[0, 0]
    assert mean == pytest.approx(0.99**29 * 0.96**30, abs=1e-3)
    even = (1 + Executor(twin, 32, 0).expectations(query, np.empty((2000, 0)))[:, 0]) * 16
    np.testing.assert_allclose(even, even.round(), atol=1e-9)
    found = (even.round()[:, None] <= np.arange(33)).mean(axis=0)
    assert np.abs(found - stats.binom.cdf(np.arange(33), 32, (1 + mean) / 2)).max() < 0.035


def test_distant_bits_keep_their_correlation(route, aer):
    query = ghz(20, PauliList(["Z" + "I" * 19, "I" * 19 + "Z", "Z" + "I" * 18 + "Z"]))
    twin = rehearsal(aer)
    first, last, both = Executor(twin).expectations(query, [[]])[0]
    values = Executor(twin, 200, 0).expectations(query, np.empty((1000, 0)))
    assert np.corrcoef(values.T)[0, 1] == pytest.approx(both - first * last, abs=0.04)


def test_bits_keep_their_correlation_when_observables_are_carried_back(aer, monkeypatch):
    monkeypatch.setattr(Sweep, "sample_cost", lambda *_: SweepCost(np.inf, 500, 1))
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: np.inf)
    circuit = QuantumCircuit(2)
    circuit.h([0, 1])
    circuit.cp(0.9, 0, 1)
    circuit.h(1)
    query = Query(circuit, PauliList(["IZ", "ZI"]))
    chances, signs = Statevector(circuit).probabilities(), [[1, -1, 1, -1], [1, 1, -1, -1]]
    covariance = np.cov(signs, aweights=chances)
    expected = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    values = Executor(rehearsal(aer), 200, 0).expectations(query, np.empty((1000, 0)))
    assert expected > 0.3
    assert np.corrcoef(values.T)[0, 1] == pytest.approx(expected, abs=0.1)


def test_all_bit_strings_share_out_the_shots(route, aer):
    query = ghz(4, BitStrings.every(range(4), 4))
    values = Executor(rehearsal(aer), 50, 0).expectations(query, np.empty((400, 0)))
    np.testing.assert_allclose(values.sum(axis=1), 1)
    np.testing.assert_allclose(
        values.mean(0), Executor(aer).expectations(query, [[]])[0], atol=0.012
    )


def test_a_seed_repeats_the_shots(route, aer):
    query, twin = ghz(3, PauliList(["ZII", "IZI"])), rehearsal(aer)
    a, b, c = (Executor(twin, 100, s).expectations(query, np.empty((5, 0))) for s in (1, 1, 2))
    assert (a == b).all()
    assert (a != c).any()
