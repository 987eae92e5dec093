import os
import subprocess
import sys

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.primitives import BackendSamplerV2
from qiskit.quantum_info import PauliList
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, amplitude_damping_error, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from scipy.stats import binom, chisquare

from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.executor import Executor
from tests.execution.queries import ONE_ROW, chain, plain, random_rows, turned_qubit


def erasing_noise():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(1, 2), "cx")
    return noise


def lopsided_aer():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), "cx")
    noise.add_quantum_error(amplitude_damping_error(0.3), "measure", [1])
    noise.add_readout_error([[0.9, 0.1], [0.3, 0.7]], [2])
    return AerSimulator(noise_model=noise)


@pytest.mark.parametrize("make", [AerSimulator, lopsided_aer, FakeManilaV2])
def test_shots_drawn_from_probabilities_agree_with_a_plain_run(make):
    query, shots = chain(3), 20_000
    rows, executor = random_rows(query, 2), Executor(make(), shots, 0, plain())
    ours = executor.expectations(query, rows)
    bound = [
        circuit.assign_parameters(dict(zip(query.inputs, row, strict=True)))
        for row in rows
        for circuit in executor.circuits(query)
    ]
    counts = make().run(bound, shots=shots, seed_simulator=0).result().get_counts()
    direct = [
        [sum(n * (1 - 2 * int(key[~bit])) for key, n in one.items()) / shots for bit in range(3)]
        for one in counts
    ]
    # Sorted over each qubit's three axes, whose circuits may come in any order.
    expected = np.sort(np.reshape(direct, (2, 3, 3)).swapaxes(1, 2))
    np.testing.assert_allclose(np.sort(ours.reshape(2, 3, 3)), expected, atol=6 / shots**0.5)


def test_repeated_rows_are_binomial():
    values = Executor("aer", 4, 0).expectations(turned_qubit(), np.full((2000, 1), 1.2))
    tally = np.bincount(np.rint(2 * (1 - values[:, 0])).astype(int), minlength=5)
    assert chisquare(tally, 2000 * binom.pmf(range(5), 4, np.sin(0.6) ** 2)).pvalue > 0.001


def test_a_reset_is_not_taken_from_one_random_branch():
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.cx(0, 1)
    circuit.reset(0)
    query = Query(circuit, PauliList(["ZZ"]))
    assert abs(Executor("aer", 1000, 0).expectations(query, ONE_ROW).item()) < 0.15


@pytest.mark.parametrize("shots", [None, 4000])
def test_noise_that_is_set_between_calls_applies(shots):
    backend, query = AerSimulator(), chain(2)
    executor, rows = Executor(backend, shots, 0), np.zeros((1, 2))
    assert executor.expectations(query, rows).max() > 0.8
    backend.set_options(noise_model=(noise := erasing_noise()))
    np.testing.assert_allclose(executor.expectations(query, rows), 0, atol=0.07)
    noise.add_all_qubit_readout_error([[1, 0], [0.5, 0.5]])
    np.testing.assert_allclose(executor.expectations(query, rows), 0.5, atol=0.07)


def test_a_backend_samplers_seed_and_noise_model_apply():
    def measure():
        options = {"seed_simulator": 5, "run_options": {"noise_model": erasing_noise()}}
        sampler = BackendSamplerV2(backend=AerSimulator(), options=options)
        return Executor(sampler).expectations(chain(2), np.zeros((1, 2)))

    np.testing.assert_array_equal(measure(), values := measure())
    np.testing.assert_allclose(values, 0, atol=0.07)


@pytest.mark.parametrize("shots", [None, 20_000])
def test_resets_and_channels_take_a_density_matrix(shots):
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.cry(1.0, 0, 1)
    circuit.reset(0)
    found = Executor("aer", shots, 0).expectations(Query(circuit, PauliList(["ZI", "IZ"])), [[]])
    np.testing.assert_allclose(found, [[(1 + np.cos(1)) / 2, 1]], atol=0.02 if shots else 1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_pool_works_after_a_fit():
    script = """
import multiprocessing
from qxor_qiskit import QELMFeatures
def fit(_):
    return QELMFeatures(4, backend="aer", shots=10).fit_transform([[0.0], [1.0]]).shape
fit(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(fit, [0]).get(30) == [(2, 12)]
"""
    threads = dict.fromkeys(["RAYON_NUM_THREADS", "OMP_NUM_THREADS"], "2")
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | threads)
