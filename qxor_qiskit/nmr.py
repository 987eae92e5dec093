"""The NMR provider's main classes. Lazy loading can only name modules of this package."""

from qxor_nmr import NMRBackend, NMRDevice
from qxor_nmr.spinq.backend import SpinQBackend

__all__ = ["NMRBackend", "NMRDevice", "SpinQBackend"]
