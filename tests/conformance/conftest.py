"""The backends that the conformance suite runs on. `.ci/providers` runs it on AQT and IQM."""

from importlib import import_module

import pytest
from qiskit.primitives import BackendSamplerV2, StatevectorSampler

from qxor_qiskit import get_backend
from tests.conformance.strict import StrictBackend, make_target


def _provider(module):
    return pytest.importorskip(module, reason=f"{module} needs an environment of its own")


def _ibm(name):
    return getattr(import_module("qiskit_ibm_runtime"), name)


# One-way couplers around a hub: a chain of four needs swaps, and some gates must be turned round.
STAR = [(0, 1), (2, 0), (0, 3), (4, 0)]

# Each with the most that its noise may move an expectation value.
BACKENDS = {
    "aer": (lambda: get_backend("aer"), 0),
    "nmr": (lambda: get_backend("nmr:gemini-lab"), 0.12),
    "manila": (lambda: get_backend("fake:manila"), 0.2),
    "torino": (lambda: get_backend("fake:torino"), 0.12),
    "sherbrooke": (lambda: get_backend("fake:sherbrooke"), 0.12),
    "all-to-all": (lambda: get_backend("fake:all-to-all"), 0.05),
    "braket": (lambda: _provider("qiskit_braket_provider").BraketLocalBackend(), 0),
    "aqt": (lambda: _provider("qiskit_aqt_provider").AQTProvider().offline.ideal(), 0),
    "iqm": (lambda: _provider("iqm.qiskit_iqm").IQMFakeAdonis(), 0.35),
    "iqm-resonator": (lambda: _provider("iqm.qiskit_iqm").IQMFakeDeneb(), 0.35),
    "ibm-batch": (lambda: _ibm("Batch")(get_backend("aer")), 0),
    "statevector-sampler": (lambda: StatevectorSampler(seed=1), 0),
    "counts-only": (StrictBackend, 0),
    "bit-memory": (lambda: StrictBackend(memory="bits"), 0),
    "bit-memory-sampler": (lambda: BackendSamplerV2(backend=StrictBackend(memory="bits")), 0),
    "one-circuit": (lambda: StrictBackend(max_circuits=1), 0),
    "shot-cap": (lambda: StrictBackend(max_shots=400), 0),
    "r-cz": (lambda: StrictBackend(make_target(gates=("r", "cz"))), 0),
    "star": (lambda: StrictBackend(make_target(edges=STAR)), 0),
}


@pytest.fixture(scope="module", params=BACKENDS)
def device(request):
    """A backend, and the bias that its noise is allowed."""
    make, bias = BACKENDS[request.param]
    return make(), bias
