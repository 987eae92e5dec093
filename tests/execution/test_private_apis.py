"""Each of these fails if a dependency changes something private that we use."""

import inspect

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.quantum_info import DensityMatrix
from qiskit_aer.noise import NoiseModel, ReadoutError, pauli_error

from qxor_qiskit.execution.simulators import aer_private

FLIP = pauli_error([("X", 0.25), ("I", 0.75)])


def test_a_noise_model_is_cut_down_to_some_qubits():
    whole = NoiseModel()
    for qubit in (0, 1):
        whole.add_quantum_error(FLIP, "x", [qubit])
    cut = aer_private.noise_on(whole, {1})
    assert [error["gate_qubits"] for error in cut.to_dict()["errors"]] == [[(1,)]]
    assert len(whole.to_dict()["errors"]) == 2


@pytest.mark.parametrize("is_local", [False, True])
def test_the_errors_of_a_measurement_are_found(is_local):
    noise, readout = NoiseModel(), ReadoutError([[0.9, 0.1], [0.2, 0.8]])
    before = aer_private.compiled_in(noise)
    if is_local:
        noise.add_quantum_error(FLIP, "measure", [3])
        noise.add_readout_error(readout, [3])
    else:
        noise.add_all_qubit_quantum_error(FLIP, "measure")
        noise.add_all_qubit_readout_error(readout)
    state = DensityMatrix.from_label("0")
    for channel in aer_private.measurement_channels(noise, 3):
        state = state.evolve(channel)
    assert state.probabilities()[1] == pytest.approx(0.75 * 0.1 + 0.25 * 0.8)
    assert aer_private.compiled_in(noise) != before


def test_aer_draws_counts_from_a_distribution():
    [counts] = aer_private.draw_counts([np.array([0.0, 0.2, 0.8, 0.0])], 10_000, 0)
    assert counts == pytest.approx({"0x1": 2000, "0x2": 8000}, abs=150)


def test_a_layout_can_be_set():
    placed = transpile(QuantumCircuit(2), coupling_map=[[0, 1]], initial_layout=[1, 0])
    circuit = QuantumCircuit(2)
    circuit._layout = placed.layout
    assert circuit.layout.final_index_layout() == [1, 0]


def test_joblib_has_the_dask_backend_that_we_extend():
    pytest.importorskip("distributed")
    from qxor_qiskit.studies.sweep.dask_cluster import DaskDistributedBackend

    assert list(inspect.signature(DaskDistributedBackend.submit).parameters)[2] == "callback"
    assert "client" in inspect.signature(DaskDistributedBackend).parameters
    assert "effective_n_jobs" in vars(DaskDistributedBackend)
