"""The tutorial's 192 test rows at 4,096 shots on each service, with every kind of trouble.

It takes minutes, so pytest collects it only by name, as `.ci/providers` does.
"""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from qxor_qiskit import QELMFeatures, load_measurements, make_xor, xor_qelm
from tests.conformance.cloud.services import SERVICES, only, serving
from tests.execution.queries import plain

X, Y = make_xor(random_state=0)


def tutorial(service):
    return (
        xor_qelm()
        .fit(X[:288], Y[:288])
        .set_params(backend=service.backend, shots=4096, execution=plain())
    )


def die_while_waiting(name, folder):
    """The service's jobs outlive the process, as they would on a server."""
    with serving(name, folder) as service:

        def kill():
            (folder / "jobs").write_bytes(pickle.dumps(service.jobs))
            signal.raise_signal(signal.SIGKILL)

        # The first submission is throttled, and the first job that is accepted fails.
        for number in range(1, 1 + service.client_tries):
            service.faults["submit", number] = lambda: service.error(429, "slow down")
        service.failing = {0}
        service.faults["poll", 1] = kill
        tutorial(service).predict(X[288:])


@only(*SERVICES)
@pytest.mark.filterwarnings("ignore")
def test_the_tutorial_is_paid_for_once(service, request, tmp_path):
    name = request.node.callspec.params["running"]
    command = [sys.executable, "-m", "tests.conformance.cloud.full_size", name, tmp_path]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    service.jobs = pickle.loads((tmp_path / "jobs").read_bytes())

    def interrupt(stage, done, total):
        if 2 * done >= total:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        tutorial(service).set_params(execution=plain(progress=interrupt)).predict(X[288:])
    model = tutorial(service)
    plan = model.plan_predict(X[288:])
    # Exactly it is 0.979 and by chance 0.5. These devices are noisy, and nothing is mitigated.
    score = model.score(X[288:], Y[288:])
    assert score > 0.8
    assert list(service.paid_shots().values()) == [4096] * 3 * 192

    if hasattr(service, "billed_seconds"):
        assert service.billed_seconds() <= plan.device_seconds <= 1.1 * service.billed_seconds()
    if hasattr(service, "bill"):
        # On Braket, the circuit that failed took one more task.
        assert plan.cost + (0.3 if name.startswith("braket") else 0) == pytest.approx(
            service.bill()
        )
    print(f"{name}: accuracy {score:.3f}, {plan}")


@only("ionq-cloud")
def test_ionq_takes_a_hundred_rows_of_twelve_qubits(service, monkeypatch):
    # Twelve qubits are beyond the stand-in's density matrix.
    monkeypatch.setattr(service, "_sample", lambda program, shots: np.zeros((shots, 12), int))
    rows = np.random.default_rng(0).uniform(size=(100, 12))
    QELMFeatures(
        12, trotter_steps=10, backend=service.backend, shots=100, execution=plain()
    ).fit_transform(rows)
    programs = [one for job in service.jobs.values() for one in job.programs]
    assert sum(len(one.gates) for one in programs) > service.max_gates
    assert (len(programs), len(service.jobs)) == (300, 2)


if __name__ == "__main__":
    die_while_waiting(sys.argv[1], Path(sys.argv[2]))


@pytest.mark.parametrize("name", ["ibm-cloud", "braket-garnet"])
def test_one_process_submits_another_collects_and_a_third_fits(name, tmp_path):
    path = os.pathsep.join([str(Path(__file__).parents[3]), *sys.path])
    for step, code in [("submit", 0), ("die", 9), ("collect", 0), ("fit", 0)]:
        own = {"QXOR_JOB_STORE": str(tmp_path / step), "HOME": str(tmp_path), "PYTHONPATH": path}
        command = [sys.executable, "-m", "tests.conformance.cloud.processes", step, name]
        assert subprocess.run(command, cwd=tmp_path, env=os.environ | own).returncode == code
    jobs = pickle.loads((tmp_path / "ledger.pickle").read_bytes()).values()
    assert (
        sum(job.shots * len(job.programs) for job in jobs)
        == load_measurements(tmp_path / "run.qxm").usage.shots
    )
