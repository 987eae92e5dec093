"""A Qiskit provider for desktop NMR machines: a pulse-level model, and the instrument itself."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
