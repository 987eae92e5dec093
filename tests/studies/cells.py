"""Work for sweeps, importable by worker processes."""

import os
from functools import partial
from pathlib import Path


def square(value, log=None):
    if log:
        with Path(log).open("a") as file:
            file.write(f"{value}\n")
    if value == "crash":
        os._exit(1)
    return {"square": value**2}


def device_key():
    """The key of a cell whose circuit and backends hold random identifiers."""
    from qiskit.circuit.library import real_amplitudes

    from qxor_qiskit.execution.by_name import get_backend
    from qxor_qiskit.studies.sweep.run import CellKeys

    backends = [get_backend(name) for name in ("fake:manila", "fake:all-to-all:2", "nmr")]
    assert all(backend.target for backend in backends)
    return CellKeys()(partial(square, real_amplitudes(2), backends))
