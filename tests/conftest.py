import gc
import inspect
import os
import re
import signal
import sys
import tempfile
from types import SimpleNamespace

import pytest
from hypothesis import settings

from qxor_qiskit.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Set here and not in a fixture, since fixtures of a wider scope and subprocesses design pulses too.
_PULSE_CACHE = tempfile.TemporaryDirectory()
os.environ["QXOR_PULSE_CACHE"] = _PULSE_CACHE.name
# At the usual threshold, building circuits spends much of its time in the garbage collector.
gc.set_threshold(20_000)


def pytest_configure(config):
    """Parallel workers fill the cores already, and threads of their own would only spin."""
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def qxor(capsys):
    """Runs the command in this process and returns its exit code and output."""

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run


@pytest.fixture(autouse=True)
def _private_job_store(tmp_path, monkeypatch):
    monkeypatch.setenv("QXOR_JOB_STORE", str(tmp_path / "job-store"))


def pytest_runtest_setup(item):
    posix_only = r"SIGKILL|pthread_kill|send_signal"
    if sys.platform == "win32" and re.search(posix_only, inspect.getsource(item.function)):
        pytest.skip("needs POSIX signals")


def pytest_sessionfinish(session):
    """With QXOR_MAY_SKIP set, a skip whose reason does not match it fails the run."""
    allowed = os.environ.get("QXOR_MAY_SKIP")
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in terminal.stats.get("skipped", []) if allowed and terminal else ():
        if not re.search(allowed, report.longrepr[2]):
            terminal.write_line(f"\n{report.nodeid} must not be skipped: {report.longrepr[2]}")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_make_parametrize_id(val, argname):
    # Protocol frames hold a timestamp, and parallel workers must agree on each test's name.
    return argname if isinstance(val, bytes) else None


@pytest.fixture
def without_windows(monkeypatch):
    """Leaves a rehearsal its other methods."""
    seconds = "qxor_qiskit.execution.noisy.windows.WindowMeans.seconds"
    monkeypatch.setattr(seconds, lambda *_: float("inf"))
