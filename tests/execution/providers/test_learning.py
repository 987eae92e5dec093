"""A rehearsal learns from counts that Aer drew on a device which is not as it states."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError

from qxor_qiskit import Executor, Measurements, QELMFeatures, rehearsal
from qxor_qiskit.execution.device import Suppression
from qxor_qiskit.execution.simulators.rehearsal import RehearsalAdapter
from tests.execution.noisy.cases import scheduled
from tests.execution.queries import chain, random_rows

RATES = np.array([-42e3, 0, 20e3])


def line(scale=1):
    gates, couplers = ["cz", "rz", "sx", "x"], [[0, 1], [1, 2]]
    backend = GenericBackendV2(3, gates, coupling_map=couplers, dt=1e-9, seed=0)
    figures = {"cz": (2e-6, scale * 0.02), "measure": (1e-6, 0.01)}
    for name, stated in (figures | dict.fromkeys(["sx", "x"], (30e-9, scale * 3e-4))).items():
        for cost in backend.target[name].values():
            cost.duration, cost.error = stated
    lifetimes = backend.target.qubit_properties
    for qubit in lifetimes:
        qubit.t1 = qubit.t2 = 300e-6 / scale
    backend.target.qubit_properties = lifetimes
    return backend


def counts_of(backend, rates=(0, 0, 0), misread=None, count=24):
    """Each circuit measures into the bits 3, 0 and 1, and leaves bit 2 alone."""
    rng, circuits, run = np.random.default_rng(0), [], []
    for _ in range(count):
        circuit = QuantumCircuit(3, 4)
        for pair in ([0, 1], [1, 2], [1, 2], [0, 1], [0, 1], [0, 1, 2]):
            for qubit in pair * 2:
                circuit.rz(rng.uniform(-3, 3), qubit)
                circuit.sx(qubit)
            if len(pair) == 2:
                circuit.cz(*pair)
        circuit.measure(range(3), [3, 0, 1])
        circuits.append(circuit)
        run.append(turning := circuit.copy_empty_like())
        for step in scheduled(circuit, backend.target).data:
            turning.append(step)
            if step.name == "delay":
                qubit = circuit.find_bit(step.qubits[0]).index
                turning.rz(2 * np.pi * rates[qubit] * step.operation.duration * 1e-9, qubit)
    noise = NoiseModel.from_backend(backend, readout_error=misread is None)
    for qubit, (zero, one) in enumerate(misread or ()):
        noise.add_readout_error(ReadoutError([[1 - zero, zero], [one, 1 - one]]), [qubit])
    job = AerSimulator(noise_model=noise).run(run, shots=4000, seed_simulator=0)
    return Measurements.from_counts(circuits, job.result().get_counts())


@pytest.fixture(scope="module")
def learned():
    data = counts_of(line(2), RATES, [(0.01, 0.01), (0.3, 0.5), (0.01, 0.08)])
    return rehearsal(line(), measured=data)


def test_a_scale_precession_and_a_nearly_dead_qubit_are_found(learned):
    fit = learned.learned
    assert fit.scale == pytest.approx(2, abs=0.4)
    np.testing.assert_allclose(fit.qubits["precession"][[0, 2]], RATES[[0, 2]], atol=2e3)
    np.testing.assert_allclose(fit.qubits["signal"], [0.98, 0.2, 0.91], atol=0.04)
    np.testing.assert_allclose(learned.noise.confusions[1], [[0.7, 0.5], [0.3, 0.5]], atol=0.02)
    assert fit.error < 1.5 * fit.shot_error < fit.stated_error / 4
    assert f"6 held out: {fit.error:.3f} as learned, {fit.stated_error:.3f} as stated" in str(fit)


def test_it_is_a_backend_of_its_own(learned):
    query, again = chain(3), pickle.loads(pickle.dumps(learned))
    executors = [Executor(one) for one in (learned, again, rehearsal(line()))]
    ours, copied, stated = (one.expectations(query, random_rows(query, 2)) for one in executors)
    np.testing.assert_array_equal(ours, copied)
    assert np.abs(ours - stated).max() > 0.2
    assert executors[0].conditions() == executors[1].conditions() != executors[2].conditions()
    assert str(again.learned) == str(learned.learned)


def test_a_device_that_is_as_stated_keeps_its_stated_noise():
    twin = rehearsal(line(), measured=counts_of(line(), count=8))
    assert Executor(twin).conditions() == Executor(rehearsal(line())).conditions()
    assert "the stated noise is kept" in str(twin.learned)


def test_a_models_record_is_simulated_with_the_services_twirling(monkeypatch, tmp_path):
    simulation, by_service = RehearsalAdapter._simulation, Suppression(True, True, True)
    monkeypatch.setattr(
        RehearsalAdapter,
        "_simulation",
        lambda self, compiled: simulation(self, replace(compiled, by_service=by_service)),
    )
    rows = np.random.default_rng(0).normal(size=(8, 3))
    model = QELMFeatures(3, backend=rehearsal(line(), noise_scale=3), shots=10**6, random_state=0)
    [call] = model.measure(rows).calls
    names = ("twirling.enable_gates", "twirling.enable_measure", "dynamical_decoupling.enable")
    Measurements((replace(call, service_options=dict.fromkeys(names, True)),)).save(
        tmp_path / "a.qxm"
    )
    fit = rehearsal(line(), measured=tmp_path / "a.qxm").learned
    assert fit.scale == pytest.approx(3, abs=0.1)
    assert fit.error < 1.5 * fit.shot_error
    assert "twirling hides it" in str(fit)


def test_a_coupler_that_is_stated_as_broken_is_named():
    stated = line()
    stated.target["cz"][1, 2].error = 1
    notes = rehearsal(stated, measured=counts_of(line(), count=4)).learned.notes
    assert "The device states that [(1, 2)] are broken, which no fit can undo" in notes


def test_circuits_beyond_the_simulation_are_refused(monkeypatch):
    monkeypatch.setattr("qxor_qiskit.execution.noisy.timings.PATIENCE", 0)
    with pytest.raises(ValueError, match="Left out 4 circuits that take too long to simulate"):
        rehearsal(line(), measured=counts_of(line(), count=4))


def test_what_cannot_be_used_is_named():
    foreign = QuantumCircuit(3)
    foreign.cz(0, 2)
    foreign.measure_all()
    other = Measurements.from_counts([foreign] * 5, [{"000": 9}] * 5)
    with pytest.raises(ValueError, match=r"has 0\. Left out 5 circuits that have a `cz` where"):
        rehearsal(line(), measured=other)
    with pytest.warns(UserWarning, match="Left out 5 circuits"):
        twin = rehearsal(line(), measured=other + counts_of(line(), count=4))
    assert twin.learned.n_circuits == 4
    with pytest.raises(ValueError, match="`measured` must be Measurements"):
        rehearsal(line(), measured=[{"0": 1}])
    with pytest.raises(ValueError, match="`measured` needs a device that states its errors"):
        rehearsal(AerSimulator.from_backend(line()), measured=other)
