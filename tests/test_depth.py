"""A prediction on a simulated device is a short path, which never enters the code for jobs."""

import sys
import threading
from pathlib import Path

import pytest
from sklearn.datasets import load_iris

import qxor_common
import qxor_qiskit
from qxor_qiskit import ExecutionOptions, QELMClassifier, QELMRegressor, VQCClassifier

OURS = tuple(str(Path(package.__file__).parent) for package in (qxor_qiskit, qxor_common))
X, y = load_iris(return_X_y=True)


def trace(call):
    """The longest chain of our own frames, comprehensions included, and the folders entered."""
    longest, folders, caller = [], set(), threading.get_ident()

    def chain(frame):
        while frame:
            # Importing a module for the first time is no part of the path.
            if frame.f_code.co_name == "<module>" and frame.f_code.co_filename.startswith(OURS):
                yield None
            if frame.f_code.co_filename.startswith(OURS):
                yield frame.f_code.co_qualname
            frame = frame.f_back

    def on_call(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(OURS):
            names = list(chain(frame))
            if threading.get_ident() != caller:
                names += chain(sys._current_frames()[caller])
            if None not in names:
                folders.add(Path(frame.f_code.co_filename).parent.name)
                longest[:] = max(longest, names, key=len)

    sys.setprofile(on_call)
    threading.setprofile(on_call)
    try:
        call()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return longest[::-1], folders


@pytest.mark.parametrize("shots", [None, 100])
@pytest.mark.parametrize(
    "model", [QELMClassifier(), QELMRegressor(), VQCClassifier(max_iter=2)], ids=repr
)
def test_a_prediction_on_a_fake_device_is_shallow_and_runs_no_jobs(model, shots):
    model = model.set_params(backend=None, shots=None).fit(X, y)
    model.set_params(backend="fake:manila", shots=shots)
    chain, folders = trace(lambda: model.predict(X[:2]))
    assert len(chain) <= 16, " > ".join(chain)
    assert "simulators" in folders
    assert not folders & {"jobs", "services"}


def test_asking_for_a_store_sends_a_simulation_through_it(tmp_path):
    model = QELMClassifier().fit(X, y)
    model.set_params(backend="fake:manila", execution=ExecutionOptions(store=tmp_path))
    assert "jobs" in trace(lambda: model.predict(X[:2]))[1]
