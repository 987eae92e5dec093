"""The job store for an instrument's own tasks, such as calibration, which are no circuits."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import numpy as np

from qxor_common.checks import invalid
from qxor_nmr.calibration.least_squares import CalibrationError
from qxor_nmr.instrument import ContactFailed, InstrumentError, TaskLost
from qxor_nmr.spinq.backend import SpinQBackend
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.fingerprint import fingerprint
from qxor_qiskit.execution.jobs.job import ask_to_pay_again
from qxor_qiskit.execution.jobs.resuming import begin_call, end_call
from qxor_qiskit.execution.jobs.store import JobState, Journal, Key, default_folder
from qxor_qiskit.execution.options import ExecutionOptions


@contextmanager
def recorded_tasks(
    instrument: SpinQBackend, *, resubmit: bool | Callable[[str], bool] = False
) -> Iterator[None]:
    """Keep the tasks of `calibrate` and `first_contact` in the job store until the block ends.

    If it is interrupted, running it again repeats no finished task.

    Parameters
    ----------
    instrument : SpinQBackend
    resubmit : bool or callable, default=False
        Whether a task that broke off may be sent again, as in `ExecutionOptions`.

    Examples
    --------
    >>> from qxor_nmr.spinq.emulator import Emulator
    >>> from qxor_qiskit import SpinQBackend
    >>> with Emulator() as lab, recorded_tasks(backend := SpinQBackend("127.0.0.1", lab.port)):
    ...     print(backend.first_contact().convention.hydrogen_first)
    True
    """
    if not isinstance(instrument, SpinQBackend):
        raise invalid("instrument", "a SpinQBackend", instrument)
    options, usual = ExecutionOptions(resubmit=resubmit), instrument.run_task
    with closing(begin_call(default_folder(), instrument.name)) as journal:
        instrument.run_task = partial(_run_once, journal, instrument.name, options)
        try:
            yield
        except (CalibrationError, ContactFailed):
            # The same results would fail the same way, even once the instrument is put right.
            journal.finish()
            raise
        finally:
            instrument.run_task = usual
        end_call(journal)


def _run_once(
    journal: Journal,
    backend_name: str,
    options: ExecutionOptions,
    task: str,
    seconds: float,
    measure: Callable[[], np.ndarray],
) -> np.ndarray:
    """A task's result from an interrupted run, or else measured now and recorded."""
    entry = journal.claim(Key(fingerprint(["task", backend_name, task])))
    if entry.state is JobState.SUBMITTING:
        fate = "a task broke off before the instrument answered. It may have run"
        ask_to_pay_again(backend_name, fate, Plan(1, 0, 1, 0, seconds), options)
    if entry.state is not JobState.DONE:
        entry.update(JobState.SUBMITTING)
        try:
            result = measure()
        except InstrumentError as error:
            if not isinstance(error, TaskLost):
                entry.update(JobState.FAILED)
            raise
        entry.update(JobState.DONE, records=[result.real, result.imag])
    real, imaginary = np.array(entry.records())
    return real + 1j * imaginary if imaginary.any() else real
