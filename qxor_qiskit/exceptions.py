"""The errors and warnings that a program may want to catch."""


class BackendTooSmall(ValueError):
    """The circuit has more qubits than the backend."""


class ConeTooWide(ValueError):
    """An observable depends on more qubits than the exact engine holds."""


class BudgetExceeded(RuntimeError):
    """A call would spend more than its budget."""


class JobFateUnknown(RuntimeError):
    """A job may have been paid for, and its result cannot be had. `resubmit` allows a repeat."""


class ResubmissionWarning(UserWarning):
    """With `resubmit=True`, a job that may already have been paid for is submitted again."""


class WeakSignalWarning(UserWarning):
    """A device leaves too little of a model's signal to predict from."""


class NotMeasured(ValueError):
    """A record that serves as a backend does not hold what a call needs."""
