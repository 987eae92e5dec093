"""The NMR provider's main classes, under this package's name."""

from qxor_nmr import NMRBackend, NMRDevice

__all__ = ["NMRBackend", "NMRDevice"]
