"""Each ion trap's stand-in states the same figures, in its own provider's format and units."""

import pickle

import numpy as np
import pytest

from qxor_qiskit import ExecutionOptions, Executor, get_backend, rehearsal
from tests.conformance.cloud.services import only
from tests.conformance.cloud.stand_ins import aqt
from tests.conformance.cloud.stand_ins.service import ENTANGLER_ERROR
from tests.conformance.cloud.stand_ins.wire import Reply
from tests.execution.queries import chain, random_rows, statevector_answer, turned_qubit

TRAPS = ("ionq-cloud", "aqt-cloud", "braket-forte")


def check_rehearsal(device, backend):
    """A stand-in has about the errors that it states, which are next to none for one qubit."""
    query = chain(2, steps=12, observables=["ZZ"])
    rows = random_rows(query, 8)
    # A higher level would merge all 12 steps into two entanglers.
    options = ExecutionOptions(optimization_level=1)
    exact = statevector_answer(query, rows)
    rehearsed = Executor(device, options=options).expectations(query, rows)
    largest = np.abs(exact).argmax()
    measured = (
        Executor(backend, 10_000, options=options).expectations(query, rows[[largest]]).item()
    )
    assert abs(rehearsed[largest] - measured) < 0.04
    assert abs(exact[largest] - measured) > 0.18


@only(*TRAPS)
def test_a_trap_is_rehearsed_with_what_it_states(service):
    device = pickle.loads(pickle.dumps(get_backend(f"rehearse:{service.name}")))
    target = device.target
    for names, on, figures in [
        (("r", "rx", "gpi2"), (0,), (1e-5, 100e-6)),
        (("rxx", "rzz"), (3, 1), (ENTANGLER_ERROR, 600e-6)),
        (("measure",), (2,), (0.035, 300e-6)),
    ]:
        cost = next(target[name][on] for name in names if name in target)
        assert (cost.error, cost.duration) == pytest.approx(figures)
    assert "rz" not in target or target["rz"][0,].error == 0
    assert (target.qubit_properties[3].t1, target.qubit_properties[3].t2) == (200, 100)
    assert device.facts.source.endswith(", 2026-02-03")
    assert not service.jobs
    check_rehearsal(device, service.backend)


@only("ionq-cloud")
@pytest.mark.filterwarnings("ignore:Transpiler default")
@pytest.mark.parametrize("name", ["forte-1", "aria-1"])
def test_ionqs_native_gates_are_rehearsed(service, name):
    native = service.backend.with_name(f"ionq_qpu.{name}", gateset="native")
    check_rehearsal(rehearsal(native), native)


@only("ionq-cloud", "aqt-cloud")
def test_stated_errors_neither_move_nor_widen_a_circuit(service):
    """A layout would also change the keys by which an interrupted run finds its jobs."""
    query = chain(2, observables=["ZZ"])
    [sent] = Executor(service.backend).circuits(query)
    assert (sent.num_qubits, sent.layout) == (2, None)
    [rehearsed] = Executor(rehearsal(service.backend)).circuits(query)
    assert rehearsed.layout.final_index_layout() == [0, 1]
    assert rehearsed.count_ops() == sent.count_ops()


@only("ionq-cloud", "aqt-cloud")
def test_jobs_run_although_the_figures_are_refused(service):
    service.faults["characterization", 1] = lambda: service.error(403, "not for this account")
    with pytest.warns(UserWarning, match="gave no usable error rates"):
        assert Executor(service.backend, 100).expectations(turned_qubit(), [[0]]) > 0.8


@only("ionq-cloud")
def test_ionq_is_not_rehearsed_without_the_errors_of_its_gates(service):
    with pytest.raises(ValueError, match="states no error rates"):
        rehearsal("ionq:simulator")
    partial = {"characterizations": [{"fidelity": {"spam": {"median": 0.99}}}]}
    service.faults["characterization", 1] = lambda: Reply(partial)
    with pytest.warns(UserWarning, match="no usable"), pytest.raises(ValueError, match="states no"):
        rehearsal(service.backend)


@only("aqt-cloud")
def test_aqt_states_a_fidelity_for_each_ion_or_nothing(service, monkeypatch):
    assert rehearsal(service.backend).target["r"][3,].error == pytest.approx(7e-6)
    monkeypatch.setattr(aqt, "FIGURES", None)
    with pytest.raises(ValueError, match="states no error rates"):
        rehearsal(service.backend)


@only("braket-forte")
def test_brakets_standard_fidelities_of_rotations_come_first(service, monkeypatch):
    def errors():
        target = rehearsal(service.name).target
        return [target["gpi"][ion,].error for ion in (0, 4)]

    listing = service.capabilities()
    monkeypatch.setattr(service, "capabilities", lambda: listing)
    listing["standardized"]["singleQubitFidelity"] = [{"fidelity": 0.997, "unit": "fraction"}]
    assert errors() == pytest.approx([0.003, 0.003])
    listing["standardized"]["oneQubitProperties"] = {
        ion: {"oneQubitFidelity": [{"fidelity": 1 - ion / 1000, "unit": "fraction"}]}
        for ion in service.labels
    }
    assert errors() == pytest.approx([0, 0.004])


@only("braket-rigetti", "iqm-cloud")
def test_other_devices_name_their_calibration(service):
    assert rehearsal(service.backend).facts.source.endswith(("Ankaa-3, 2026-02-04", "000001"))
