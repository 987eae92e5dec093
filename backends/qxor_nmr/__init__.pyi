from .backend import NMRBackend as NMRBackend
from .device import NMRDevice as NMRDevice
