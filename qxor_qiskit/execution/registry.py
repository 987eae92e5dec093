"""Which adapter and which engine a backend needs."""

import copy
import sys
import warnings
from contextvars import Context
from typing import TYPE_CHECKING

from qiskit.primitives import BackendSamplerV2, BaseSamplerV2
from qiskit.providers import BackendV2

from qxor_common.checks import invalid
from qxor_nmr.instrument import EnsembleInstrument
from qxor_qiskit._typing import BackendLike, Shots
from qxor_qiskit.execution.adapter import BackendAdapter, Simulator
from qxor_qiskit.execution.device import (
    AER_SIMULATOR,
    FAKE_DEVICE,
    NMR_MODEL,
    RUNTIME,
    is_a,
    runs_locally,
)
from qxor_qiskit.execution.measurement.engine import SimulatedEngine
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.services.aqt import AQTDirectService, AQTService
from qxor_qiskit.execution.services.base import Service, SimulatorService
from qxor_qiskit.execution.services.braket import BraketService
from qxor_qiskit.execution.services.ensemble import EnsembleService
from qxor_qiskit.execution.services.ibm import IBMSamplerService, IBMService
from qxor_qiskit.execution.services.ionq import IonQService
from qxor_qiskit.execution.services.iqm import IQMFakeService, IQMService
from qxor_qiskit.execution.services.sampler import SamplerService
from qxor_qiskit.execution.simulators.aer import AerAdapter
from qxor_qiskit.execution.simulators.ideal import IdealAdapter
from qxor_qiskit.execution.simulators.nmr import NMRAdapter
from qxor_qiskit.execution.simulators.rehearsal import Rehearsal, RehearsalAdapter

if TYPE_CHECKING:
    from qxor_qiskit.execution.jobs.engine import JobEngine

# For a backend that cannot do without shots, and is not known to be hardware.
DEFAULT_SHOTS = 4096
# The first match counts.
_SERVICES = {
    "qiskit_braket_provider:BraketAwsBackend": BraketService,
    # It has a server check its circuits, but answers from a local simulation.
    "iqm.qiskit_iqm.iqm_provider:IQMFacadeBackend": Service,
    "iqm.qiskit_iqm.iqm_provider:IQMBackend": IQMService,
    "iqm.qiskit_iqm.fake_backends.iqm_fake_backend:IQMFakeBackend": IQMFakeService,
    "qiskit_aqt_provider._cloud.resource:CloudResource": AQTService,
    "qiskit_aqt_provider._direct.resource:DirectAccessResource": AQTDirectService,
    "qiskit_ionq.ionq_backend:IonQBackend": IonQService,
}


def open_engine(
    backend: BackendLike, shots: Shots, options: ExecutionOptions, is_stand_in: bool = False
) -> tuple["SimulatedEngine | JobEngine", Shots]:
    """The engine for a backend, and the shots that it takes where `shots` are asked for.

    Aer `is_stand_in` where the user has named no backend, and then need not really be run.
    """
    # A sampler draws shots, whatever is behind it.
    adapter = choose_adapter(backend, bool(shots) or isinstance(backend, BaseSamplerV2))
    if is_stand_in and not options.store:
        adapter = IdealAdapter(backend)
    if isinstance(adapter, EnsembleService):
        if shots not in (None, "auto"):
            warnings.warn(
                f"{adapter.name} measures an ensemble, which has no shots: its results are "
                f"used as measured, and `shots={shots}` has no effect",
                stacklevel=3,
            )
        shots = None
    elif not isinstance(adapter, Simulator) or isinstance(backend, BaseSamplerV2):
        shots = shots or (
            "auto" if isinstance(adapter, Service) and adapter.is_hardware else DEFAULT_SHOTS
        )
    if shots != "auto":
        options.refuse(("precision",), 'it is for `shots="auto"`')
    if shots is None:
        options.refuse(("max_shots", "adaptive_shots"), f"{adapter.name} draws no shots here")
    simulator = adapter if isinstance(adapter, Simulator) else None
    if simulator and not options.store:
        return SimulatedEngine(simulator, options, simulator), shots
    from qxor_qiskit.execution.jobs.engine import JobEngine

    service = SimulatorService(simulator, is_remote=False) if simulator else adapter
    return JobEngine(service, options, simulator), shots


def choose_adapter(backend: BackendV2, has_shots: bool, **run_options: object) -> BackendAdapter:
    """A `Simulator` where we compute the outcomes, and a `Service` where the backend takes jobs."""
    if type(backend) is BackendSamplerV2:
        # It is only a wrapper, and one that misreads a backend whose memory is not in hex.
        inner, options = backend.backend, dict(backend.options.run_options or {})
        if backend.options.seed_simulator is not None:
            options["seed_simulator"] = backend.options.seed_simulator
        if "noise_model" in options and is_a(inner, AER_SIMULATOR):
            # Its target then has the noise model's gates, so that none escapes the noise.
            inner = copy.deepcopy(inner)
            inner.set_options(noise_model=options.pop("noise_model"))
        return choose_adapter(inner, True, **options)
    if is_a(backend, f"{RUNTIME}:IBMBackend") or is_a(backend, f"{RUNTIME}:Session"):
        # In an empty context, or it would keep the Batch or Session that happens to be open.
        backend = Context().run(sys.modules[RUNTIME].SamplerV2, mode=backend)
    if isinstance(backend, BaseSamplerV2):
        if not any(kind.__module__.startswith(RUNTIME) for kind in type(backend).__mro__):
            return SamplerService(backend)
        is_device = is_a(backend.backend(), f"{RUNTIME}:IBMBackend")
        return IBMService(backend) if is_device else IBMSamplerService(backend)
    if not isinstance(backend, BackendV2):
        raise invalid(
            "backend", "None, a name, a Qiskit BackendV2, a V2 sampler or Measurements", backend
        )
    for reference, service in _SERVICES.items():
        if is_a(backend, reference):
            return service(backend, **run_options)
    if isinstance(backend, EnsembleInstrument):
        return EnsembleService(backend)
    if isinstance(backend, Rehearsal) or (is_a(backend, FAKE_DEVICE) and runs_locally(backend)):
        return RehearsalAdapter(backend, **run_options)
    # NMRBackend is an AerSimulator too.
    if is_a(backend, NMR_MODEL):
        simulator: Simulator = NMRAdapter(backend, has_shots, **run_options)
    elif is_a(backend, AER_SIMULATOR):
        simulator = AerAdapter(backend, **run_options)
    else:
        return Service(backend, **run_options)
    is_overridden = has_shots and not runs_locally(backend)
    return SimulatorService(simulator, is_remote=True) if is_overridden else simulator
