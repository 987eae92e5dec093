import copy
import io
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.random import random_circuit
from qiskit.primitives import BackendSamplerV2
from qiskit.quantum_info import DensityMatrix, Operator
from qiskit_experiments.library import StateTomography

from qxor_nmr import NMRBackend, NMRDevice
from qxor_nmr.gates import IsingGate, Play
from qxor_nmr.instrument import InstrumentError, LoginRefused
from qxor_nmr.spinq.backend import SpinQBackend
from qxor_nmr.spinq.contact import Convention
from qxor_nmr.spinq.emulator import Emulator
from qxor_nmr.spinq.emulator.spectrometer import Spectrometer
from qxor_nmr.spinq.gates import from_gates, to_gates

LAB = NMRDevice.load("gemini-lab")
PASSWORD = "correct horse"


def backend_for(emulator, **options):
    return SpinQBackend("127.0.0.1", emulator.port, **options)


def measured_state(backend, circuit):
    return backend.run(circuit).result().data(0)["density_matrix"]


def lopsided():
    circuit = QuantumCircuit(2)
    circuit.rx(0.7, 0)
    circuit.ry(1.9, 1)
    circuit.rz(0.4, 1)
    circuit.cx(1, 0)
    circuit.rz(-1.1, 0)
    return circuit


@pytest.mark.parametrize("hydrogen_first", [True, False])
@pytest.mark.parametrize("transposed", [True, False])
@pytest.mark.parametrize("send", ["gates", "pulses"])
def test_any_bit_order_and_orientation_gives_the_right_state(hydrogen_first, transposed, send):
    with Emulator("ideal", convention=Convention(hydrogen_first, transposed)) as emulator:
        backend = backend_for(emulator, send=send, device="ideal")
        setup = backend.setup_tasks
        state = measured_state(backend, lopsided())
        assert (len(emulator.tasks), backend.setup_tasks) == (setup + 1, 0)
        found = backend.first_contact().convention
    np.testing.assert_allclose(state, DensityMatrix(lopsided()).data, atol=1e-4)
    assert (found.hydrogen_first, found.transposed) == (hydrogen_first, transposed)


@pytest.mark.parametrize("offset_sign", [1, -1])
@pytest.mark.parametrize("origin", ["sequence", "pulse"])
def test_compiled_and_analog_pulses_reach_the_spins_as_on_the_twin(offset_sign, origin):
    device = LAB.replace_spins(phase_correction_rad=[0.3, -0.2], detuning_hz=[12, 5])
    circuit = lopsided()
    circuit.append(IsingGate(1, 0.9, 0.8, 2), [0, 1])
    with Emulator(
        device, convention=Convention(offset_sign=offset_sign, phase_origin=origin)
    ) as emulator:
        backend = backend_for(emulator, send="pulses", device=device)
        native = transpile(circuit, backend)
        state = measured_state(backend, native)
    assert native == transpile(circuit, NMRBackend(device))
    np.testing.assert_allclose(state, NMRBackend(device).density_matrix(native), atol=1e-8)


@pytest.mark.parametrize(
    ("machine", "send", "complaint"),
    [
        (LAB.replace_spins(amplitude_error=-0.9), "gates", "in any bit order"),
        (LAB.replace(preparation_error=1.0), "gates", "in any bit order"),
        (LAB.replace(couplings=[{"spins": (0, 1), "j_hz": -697.4}]), "pulses", "sign of `j_hz`"),
    ],
)
def test_a_machine_that_fails_first_contact_gives_no_result(machine, send, complaint):
    with Emulator(machine) as emulator:
        backend = backend_for(emulator, send=send)
        with pytest.raises(InstrumentError, match=f"first-contact check failed.*{complaint}"):
            backend.run(lopsided())
    assert backend.setup_tasks > 0


def test_off_resonance_pulses_are_held_back_where_they_do_not_follow_the_model():
    shifted = QuantumCircuit(2)
    shifted.append(Play(40e-6, offset_hz=100), [0])
    with Emulator(convention=Convention(offset_sign=0)) as emulator:
        backend = backend_for(emulator, send="pulses")
        backend.run(lopsided())
        with pytest.raises(InstrumentError, match="did not follow the model"):
            backend.run(shifted)


@pytest.fixture(scope="module")
def transpilers():
    return [SpinQBackend("127.0.0.1"), NMRBackend()]


@settings(max_examples=16)
@given(st.integers(0, 10**6), st.integers(0, 3), st.integers(0, 1))
def test_gates_in_timeslot_order_are_the_circuit(transpilers, seed, level, which):
    circuit = random_circuit(2, 4, seed=seed)
    circuit.append(IsingGate(1, 0.9, 0.8, 1), [0, 1])
    native = transpile(circuit, transpilers[which], optimization_level=level)
    played = from_gates(to_gates(native)[::-1])
    assert Operator(played).equiv(Operator(native), atol=1e-6)
    assert Operator.from_circuit(native).equiv(Operator(circuit), atol=1e-3)


@pytest.mark.parametrize(
    ("send", "add", "complaint"),
    [
        ("pulses", lambda c: c.append(Play(1e-4, offset_hz=10_001), [1]), "31P.*`detuning`"),
        ("pulses", lambda c: c.delay(21, 0, "s"), "1H.*`width`"),
        ("pulses", lambda c: c.append(Play(1e-4, amplitude=1.01), [0]), "amplitude"),
        ("gates", lambda c: c.delay(1, 0, "ms"), 'send="pulses"'),
        ("gates", lambda c: c.h(0), "transpile"),
        ("gates", lambda c: c.reset(0), "reset"),
        ("gates", lambda c: c.rx(Parameter("theta"), 0), "theta"),
        ("gates", lambda c: c.rx(np.inf, 0), "finite"),
    ],
)
def test_nothing_is_sent_if_any_circuit_cannot_run(emulator, send, add, complaint):
    bad = QuantumCircuit(2)
    add(bad)
    with pytest.raises(ValueError, match=complaint):
        backend_for(emulator, send=send).run([lopsided(), bad])
    assert emulator.tasks == []


@pytest.mark.parametrize("option", [{"shots": 0}, {"shot": 100}, {"meas_level": 1}])
def test_a_bad_run_option_spends_nothing(emulator, option):
    with pytest.raises(ValueError, match=f"`{next(iter(option))}`"):
        backend_for(emulator).run(lopsided(), **option)
    assert emulator.tasks == []


def test_counts_follow_the_measured_populations_and_say_so():
    theta = Parameter("theta")
    circuit = QuantumCircuit(2, 1)
    circuit.rx(theta, 1)
    circuit.measure(1, 0)
    device = NMRDevice.load("ideal").replace_spins(readout_error=0.05)
    with Emulator(device) as emulator:
        backend = backend_for(emulator, device=device)
        result = backend.run(
            circuit, [{theta: [0, np.pi]}], shots=20_000, seed_simulator=1
        ).result()
        sampled = BackendSamplerV2(backend=backend).run([(circuit, [np.pi])]).result()[0]
    assert [result.get_counts(i)["1"] / 20_000 for i in (0, 1)] == pytest.approx(
        [0.05, 0.95], abs=0.006
    )
    assert "measured populations" in result.data(0)["counts_source"]
    assert result.backend_name == backend.name
    assert sampled.data.c.get_counts()["1"] > 900


def test_plain_qiskit_experiments_measures_the_instrument_and_not_a_simulator():
    circuit = QuantumCircuit(1)
    circuit.rx(np.pi, 0)
    with Emulator(LAB.replace_spins(amplitude_error=0.2), password=PASSWORD) as emulator:
        backend = backend_for(emulator, password=PASSWORD)
        data = StateTomography(circuit).run(backend, shots=20_000).block_for_results()
    fidelity = data.analysis_results("state_fidelity", dataframe=True).value.item()
    assert fidelity == pytest.approx(np.cos(0.1 * np.pi) ** 2, abs=0.025)
    assert len(emulator.tasks) == 2 + 3


def test_an_error_carries_the_matrices_that_had_finished(emulator, monkeypatch):
    perform = Spectrometer.perform

    def refuse_the_fifth(self, *task):
        if len(emulator.tasks) == 4:
            raise ValueError("no sample")
        return perform(self, *task)

    monkeypatch.setattr(Spectrometer, "perform", refuse_the_fifth)
    with pytest.raises(InstrumentError, match="no sample") as caught:
        backend_for(emulator).run([lopsided()] * 3)
    np.testing.assert_allclose(caught.value.finished, [NMRBackend().density_matrix(lopsided())] * 2)


def test_a_class_shares_the_queue_and_each_gets_their_own_result():
    def student(angle):
        circuit = QuantumCircuit(1)
        circuit.ry(angle, 0)
        backend = backend_for(emulator)
        together.wait()
        return measured_state(backend, circuit)[1, 1].real

    angles = np.array([0.5, 1.0, 2.0, 3.0])
    together = threading.Barrier(len(angles))
    with Emulator("ideal", acquisition_s=0.003) as emulator, ThreadPoolExecutor(4) as pool:
        populations = list(pool.map(student, angles))
    np.testing.assert_allclose(populations, np.sin(angles / 2) ** 2, atol=1e-4)


def test_the_password_is_in_no_pickle_repr_or_result_but_copies_can_log_in(monkeypatch):
    with Emulator(password=PASSWORD) as emulator:
        backend = backend_for(emulator, account="lovelace", password=PASSWORD)
        result = copy.deepcopy(backend).run(lopsided()).result()
        shown = f"{backend!r} {backend.name} {vars(backend)} {result.to_dict()}"
        for secret in (PASSWORD, "lovelace"):
            assert secret.encode() not in pickle.dumps(backend) + shown.encode()
        assert PASSWORD not in json.dumps(emulator.tasks)
        revived = pickle.loads(pickle.dumps(backend))
        assert (backend.setup_tasks, revived.setup_tasks) == (0, 2)
        with pytest.raises(LoginRefused, match="SPINQ_PASSWORD"):
            revived.log_in()
        monkeypatch.setenv("SPINQ_PASSWORD", PASSWORD)
        revived.log_in()


def test_a_terminal_is_asked_for_the_password_once(monkeypatch):
    terminal = io.StringIO("lovelace\n")
    terminal.isatty = lambda: True
    answers = [PASSWORD]
    monkeypatch.setattr("sys.stdin", terminal)
    monkeypatch.setattr("getpass.getpass", lambda prompt: answers.pop())
    with Emulator(password=PASSWORD) as emulator:
        backend = backend_for(emulator)
        backend.log_in()
        backend.run(lopsided())
    assert {task["account"] for task in emulator.tasks} == {"lovelace"}


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("127.0.0.1", "spinq:127.0.0.1:8181"),
        ("[::1]:9000", "spinq:[::1]:9000"),
        ("localhost:9000?send=pulses&device=gemini", "spinq:localhost:9000?send=pulses"),
    ],
)
def test_addresses(address, name):
    assert SpinQBackend.from_address(address).name == name


@pytest.mark.parametrize(
    "address",
    [
        "",
        ":8181",
        "localhost:secret",
        "localhost:70000",
        "ada:secret@localhost",
        "localhost?password=secret",
        "localhost?sned=pulses",
        "localhost/secret",
    ],
)
def test_a_bad_address_is_refused_without_being_repeated(address):
    with pytest.raises(ValueError, match="spinq:HOST") as caught:
        SpinQBackend.from_address(address)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [{"host": ""}, {"host": "localhost:8181"}, {"send": "pulse"}, {"device": "hypothetical-3"}],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        SpinQBackend(**{"host": "127.0.0.1"} | options)


@pytest.mark.parametrize("origin", ["sequence", "pulse"])
def test_a_decay_from_the_instrument_is_the_twins(origin):
    circuit = QuantumCircuit(2)
    circuit.rz(0.4, 1)
    circuit.delay(130, 1, "us")
    circuit.append(Play(40e-6, offset_hz=900), [1])
    options = {"duration_s": 0.05, "bandwidth_hz": 10_000, "initial": "thermal"}
    with Emulator(convention=Convention(phase_origin=origin)) as emulator:
        fid = backend_for(emulator, send="pulses").free_induction_decay(circuit, 1, **options)
        with pytest.raises(ValueError, match="at most 16,000 points"):
            backend_for(emulator).free_induction_decay(circuit, duration_s=2)
    twin = NMRBackend().free_induction_decay(circuit, 1, **options)
    np.testing.assert_allclose(fid.signal / 100, twin.signal, atol=1e-5)
    assert len(fid.spectrum().lines(0.5)) >= 2


def test_receiver_noise_makes_repeated_matrices_scatter():
    with Emulator("gemini-lab-measured", seed=0) as emulator:
        result = backend_for(emulator).run([QuantumCircuit(2)] * 40).result()
    x = [
        2 * (m[0, 1] + m[2, 3]).real for m in (result.data(k)["density_matrix"] for k in range(40))
    ]
    assert np.std(x) == pytest.approx(0.045 / np.sqrt(18), rel=0.3)
