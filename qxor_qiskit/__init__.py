"""Train a quantum classifier once, then run it anywhere by changing `backend=`."""

from importlib.metadata import version

import lazy_loader

__version__ = version("qxor-qiskit")

# Names load on first use, so that `qxor --help` does not wait for Qiskit.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
