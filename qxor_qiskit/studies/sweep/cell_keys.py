"""Digests of a cell's inputs that are the same in every process."""

from functools import partial
from importlib.metadata import version

from qxor_qiskit.execution.fingerprint import UnknownContent, fingerprint

_PACKAGES = ("qxor-qiskit", "qiskit", "qiskit-aer", "qiskit-ibm-runtime", "numpy", "scikit-learn")


class CellKeys:
    """Digests of `partial` calls. Arguments that calls share are read once."""

    def __init__(self) -> None:
        self._versions = [version(package) for package in _PACKAGES]
        self._seen: dict[int, tuple[object, str | None]] = {}

    def __call__(self, work: "partial[dict[str, object]]") -> str | None:
        """None if the inputs cannot be read in full."""
        parts = (work.func, *work.args, *work.keywords.values())
        digests = [self._of(part) for part in parts]
        return None if None in digests else _digest((self._versions, list(work.keywords), digests))

    def _of(self, value: object) -> str | None:
        if id(value) not in self._seen:
            self._seen[id(value)] = value, _digest(value)
        return self._seen[id(value)][1]


def _digest(value: object) -> str | None:
    try:
        return fingerprint(value)
    except UnknownContent:
        return None
