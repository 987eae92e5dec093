"""Recognising other packages' classes, without the slow import of each."""

import sys

RUNTIME = "qiskit_ibm_runtime"
AER_SAMPLER = "qiskit_aer.primitives:SamplerV2"
FAKE_DEVICE = f"{RUNTIME}.fake_provider.fake_backend:FakeBackendV2"

# Their `run` never leaves this machine, and the first three have no noise of their own.
_IDEAL_SIMULATORS = (
    "qiskit.providers.basic_provider:BasicSimulator",
    "qiskit_aer:AerSimulator",
    "qiskit_braket_provider:BraketLocalBackend",
)
_SIMULATORS = (
    *_IDEAL_SIMULATORS,
    AER_SAMPLER,
    FAKE_DEVICE,
    "qiskit.primitives:StatevectorSampler",
    "qiskit.providers.fake_provider:GenericBackendV2",
    "qiskit_aqt_provider._offline_sim.resource:OfflineSimulatorResource",
    "iqm.qiskit_iqm.fake_backends.iqm_fake_backend:IQMFakeBackend",
    "qxor_nmr.backend:NMRBackend",
)


def is_a(value: object, reference: str) -> bool:
    """`isinstance` for a class named as "module:Class". One never loaded has no instances."""
    kind = _loaded(reference)
    return kind is not None and isinstance(value, kind)


def is_exactly(value: object, reference: str) -> bool:
    return type(value) is _loaded(reference)


def is_ibm(backend: object) -> bool:
    """Whether it is one of IBM's devices, or a snapshot of one."""
    return is_a(backend, f"{RUNTIME}:IBMBackend") or is_a(backend, FAKE_DEVICE)


def is_ideal(backend: object) -> bool:
    """Whether it is a simulator that is noisy only if it is given a noise model."""
    return any(is_exactly(backend, reference) for reference in _IDEAL_SIMULATORS)


def runs_locally(backend: object) -> bool:
    """Whether `run` is a known simulator's. A subclass that overrides it could do anything."""
    run = getattr(type(backend), "run", None)
    return any(run is getattr(_loaded(reference), "run", False) for reference in _SIMULATORS)


def _loaded(reference: str) -> type | None:
    module, _, name = reference.partition(":")
    return getattr(sys.modules.get(module), name, None)
