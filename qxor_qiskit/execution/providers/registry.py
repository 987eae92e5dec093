"""Which provider a backend needs."""

import copy

from qiskit.primitives import BackendSamplerV2, BaseSamplerV2
from qiskit.providers import BackendV2

from qxor_common.checks import invalid
from qxor_nmr.instrument import EnsembleInstrument
from qxor_qiskit.execution.known import FAKE_DEVICE, is_a, runs_locally
from qxor_qiskit.execution.providers.aer.provider import AerExpectationProvider, AerProvider
from qxor_qiskit.execution.providers.base import DEFAULT_SHOTS, Provider
from qxor_qiskit.execution.providers.cloud.adapters import cloud_provider
from qxor_qiskit.execution.providers.nmr import (
    EnsembleProvider,
    NMRProbabilityProvider,
    NMRProvider,
)
from qxor_qiskit.execution.providers.rehearsal import Rehearsal, RehearsalProvider
from qxor_qiskit.execution.providers.sampler import SamplerProvider


def choose_provider(backend: BackendV2, shots: int | None, **run_options: object) -> Provider:
    if type(backend) is BackendSamplerV2:
        # It is only a wrapper, and one that misreads a backend whose memory is not in hex.
        inner, options = backend.backend, dict(backend.options.run_options or {})
        if backend.options.seed_simulator is not None:
            options["seed_simulator"] = backend.options.seed_simulator
        if "noise_model" in options and is_a(inner, "qiskit_aer:AerSimulator"):
            # Its target then has the noise model's gates, so that none escapes the noise.
            inner = copy.deepcopy(inner)
            inner.set_options(noise_model=options.pop("noise_model"))
        return choose_provider(inner, shots or DEFAULT_SHOTS, **options)
    if provider := cloud_provider(backend, shots, **run_options):
        return provider
    if isinstance(backend, BaseSamplerV2):
        return SamplerProvider(backend, shots)
    if not isinstance(backend, BackendV2):
        raise invalid("backend", "None, a name, a Qiskit BackendV2 or a V2 sampler", backend)
    if isinstance(backend, EnsembleInstrument):
        return EnsembleProvider(backend, shots)
    # NMRBackend is an AerSimulator too.
    if is_a(backend, "qxor_nmr.backend:NMRBackend"):
        return (NMRProvider if shots else NMRProbabilityProvider)(backend, shots, **run_options)
    if is_a(backend, "qiskit_aer:AerSimulator"):
        return (AerProvider if shots else AerExpectationProvider)(backend, shots, **run_options)
    if isinstance(backend, Rehearsal) or (is_a(backend, FAKE_DEVICE) and runs_locally(backend)):
        return RehearsalProvider(backend, shots, **run_options)
    return Provider(backend, shots, **run_options)
