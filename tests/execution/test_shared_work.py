"""Work that is done once for several bases or jobs gives what doing it apart would."""

from unittest.mock import Mock

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import PauliList, Statevector
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, amplitude_damping_error, depolarizing_error
from scipy import stats

from qxor_qiskit import ExecutionOptions, Executor, QELMFeatures, Query, rehearsal
from qxor_qiskit.execution.noisy.backward import BackwardMeans
from qxor_qiskit.execution.noisy.simulation import NoisySimulation
from qxor_qiskit.execution.noisy.sweep import SweepMeans
from qxor_qiskit.execution.noisy.windows import WindowMeans
from qxor_qiskit.execution.transpilation.transpiler import Transpiler
from tests.execution.queries import chain, plain, random_rows, statevector_answer, turned_qubit


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *own: calls.append(own) or original(*own))
    return calls


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("level", [0, 1, 2, 3])
def test_bases_keep_the_last_gates_that_z_would_not_see(level, copies, monkeypatch):
    query = chain(4)
    circuit = query.circuit.copy()
    circuit.cx(0, 3)
    circuit.swap(1, 3)
    circuit.cz(0, 1)
    circuit.rz(query.inputs[0], 2)
    circuit.t(3)
    query = Query(circuit, PauliList(["XYZX", "YZXY", "ZXYZ", "IIXY", "ZZZZ"]), query.inputs)
    line = GenericBackendV2(8, coupling_map=CouplingMap.from_line(8), seed=0, noise_info=False)
    options = ExecutionOptions(optimization_level=level, rows_per_circuit=copies)
    compiled, rows = calls_of(monkeypatch, Transpiler, "compile"), random_rows(query, 3)
    found = Executor(AerSimulator(target=line.target), None, 0, options).expectations(query, rows)
    np.testing.assert_allclose(found, statevector_answer(query, rows), atol=1e-7)
    assert len(compiled) == 1


def test_three_bases_are_one_noisy_simulation_that_agrees_with_aer(monkeypatch):
    noise = NoiseModel(basis_gates=["rz", "sx", "cx"])
    noise.add_all_qubit_quantum_error(amplitude_damping_error(0.03), "sx")
    noise.add_all_qubit_quantum_error(depolarizing_error(0.02, 2), "cx")
    noise.add_all_qubit_readout_error([[0.98, 0.02], [0.07, 0.93]])
    aer, query = AerSimulator(noise_model=noise), chain(4, steps=2)
    sweeps, rows = calls_of(monkeypatch, SweepMeans, "means"), random_rows(query, 3)
    found = Executor(rehearsal(aer)).expectations(query, rows)
    np.testing.assert_allclose(found, Executor(aer).expectations(query, rows), atol=1e-9)
    assert len(sweeps) == 1


def test_a_window_that_is_too_small_is_given_up_after_a_few_rows(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(SweepMeans, "seconds", lambda *_: 100)
    monkeypatch.setattr(BackwardMeans, "seconds", lambda *_: np.inf)
    monkeypatch.setattr(WindowMeans, "_may_mend", lambda *_: False)
    query, device = chain(8, steps=8), rehearsal("fake:guadalupe", tolerance=1e-5)
    chunks, rows = calls_of(monkeypatch, WindowMeans, "means"), random_rows(query, 320)
    found = Executor(device).expectations(query, rows)
    assert len(chunks) == 1
    np.testing.assert_allclose(found[-1:], Executor(device).expectations(query, rows[-1:]), 0, 1e-5)


def test_jobs_of_one_circuit_are_simulated_together_and_booked_apart(monkeypatch):
    query, executor = turned_qubit(["Z", "X"]), Executor("fake:forte", 4000, 0, plain())
    runs, rows = calls_of(monkeypatch, NoisySimulation, "run"), random_rows(query, 30)
    found = executor.expectations(query, rows)
    np.testing.assert_allclose(found, statevector_answer(query, rows), atol=0.08)
    assert len(runs) == 2
    assert executor.usage.jobs == executor.plan(query, 30).jobs == 60


def test_ideal_counts_follow_the_statevector_without_aer(monkeypatch):
    monkeypatch.setattr(AerSimulator, "run", Mock(side_effect=AssertionError))
    circuit = chain(10, steps=2).circuit
    query = Query(circuit, PauliList(["ZIIZIIIZIZ", "ZZIIIIIIII"]), tuple(circuit.parameters))
    rows, shots = random_rows(query, 2), 20_000
    record = Executor(None, shots, 0).measure(query, rows)
    for row, counts in zip(rows, record.counts(), strict=True):
        chances = Statevector(circuit.assign_parameters(row)).probabilities([0, 2, 6, 8, 9])
        seen = [counts.get(f"{outcome:05b}", 0) for outcome in range(32)]
        assert stats.chisquare(seen, shots * chances).pvalue > 1e-3


def test_ideal_shots_of_a_circuit_with_a_reset_are_those_of_its_mixed_state():
    circuit, x = QuantumCircuit(2), Parameter("x")
    circuit.ry(x, 0)
    circuit.cx(0, 1)
    circuit.reset(0)
    query = Query(circuit, PauliList(["ZI", "XI", "IZ"]), (x,))
    found = Executor(None, 20_000, 0).expectations(query, [[1.0]])
    np.testing.assert_allclose(found, [[np.cos(1), 0, 1]], atol=0.03)


def test_many_rows_carry_observables_back_where_windows_gain_too_little():
    options, rows = ExecutionOptions(rows_per_circuit=1), np.tile(np.eye(8), (125, 1))
    model = QELMFeatures(8, backend="fake:torino", shots=1024, execution=options).fit(rows[:8])
    assert model.plan_predict(rows).simulation == (BackwardMeans.description,)
