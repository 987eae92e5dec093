"""Which adapter a provider's backend needs."""

import sys

from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2

from qxor_qiskit.execution.known import RUNTIME, is_a
from qxor_qiskit.execution.providers.base import Provider
from qxor_qiskit.execution.providers.cloud.aqt import AQTCloudProvider, AQTDirectProvider
from qxor_qiskit.execution.providers.cloud.braket import BraketCloudProvider
from qxor_qiskit.execution.providers.cloud.ibm import IBMCloudProvider, IBMSamplerProvider
from qxor_qiskit.execution.providers.cloud.ionq import IonQCloudProvider
from qxor_qiskit.execution.providers.cloud.iqm import IQMCloudProvider

# The first match counts.
_ADAPTERS = {
    "qiskit_braket_provider:BraketAwsBackend": BraketCloudProvider,
    # It has a server check its circuits, but answers from a local simulation.
    "iqm.qiskit_iqm.iqm_provider:IQMFacadeBackend": Provider,
    "iqm.qiskit_iqm.iqm_provider:IQMBackend": IQMCloudProvider,
    "qiskit_aqt_provider._cloud.resource:CloudResource": AQTCloudProvider,
    "qiskit_aqt_provider._direct.resource:DirectAccessResource": AQTDirectProvider,
    "qiskit_ionq.ionq_backend:IonQBackend": IonQCloudProvider,
}


def cloud_provider(backend: BackendV2, shots: int | None, **run_options: object) -> Provider | None:
    """The adapter, or None for a backend that takes the general path."""
    if is_a(backend, f"{RUNTIME}:IBMBackend") or is_a(backend, f"{RUNTIME}:Session"):
        backend = sys.modules[RUNTIME].SamplerV2(mode=backend)
    is_runtime = any(kind.__module__.startswith(RUNTIME) for kind in type(backend).__mro__)
    if is_runtime and isinstance(backend, BaseSamplerV2):
        is_device = is_a(backend.backend(), f"{RUNTIME}:IBMBackend")
        return (IBMCloudProvider if is_device else IBMSamplerProvider)(backend, shots)
    for reference, adapter in _ADAPTERS.items():
        if is_a(backend, reference):
            return adapter(backend, shots, **run_options)
    return None
