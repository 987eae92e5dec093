"""What is known of a backend: a `Device` with its `Terms`, and what kind of backend it is.

Other packages' classes are recognised by name, which spares the slow import of each.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from qxor_qiskit.execution.cost import Prices

if TYPE_CHECKING:
    from qxor_nmr.device import NMRDevice

RUNTIME = "qiskit_ibm_runtime"
AER_SAMPLER = "qiskit_aer.primitives:SamplerV2"
AER_SIMULATOR = "qiskit_aer:AerSimulator"
APPROXIMATION = "qxor_qiskit.execution.ideal.approximate:Approximation"
NMR_MODEL = "qxor_nmr.backend:NMRBackend"
FAKE_DEVICE = f"{RUNTIME}.fake_provider.fake_backend:FakeBackendV2"
# These have no noise of their own.
_IDEAL_SIMULATORS = (
    "qiskit.providers.basic_provider:BasicSimulator",
    AER_SIMULATOR,
    "qiskit_braket_provider:BraketLocalBackend",
)
# The `run` of these never leaves this machine.
_SIMULATORS = (
    *_IDEAL_SIMULATORS,
    AER_SAMPLER,
    FAKE_DEVICE,
    "qiskit.primitives:StatevectorSampler",
    "qiskit.providers.fake_provider:GenericBackendV2",
    "qiskit_aqt_provider._offline_sim.resource:OfflineSimulatorResource",
    "iqm.qiskit_iqm.fake_backends.iqm_fake_backend:IQMFakeBackend",
    NMR_MODEL,
)
# For each snapshot, its target and the calibration behind that. Refreshing it replaces both.
_PARSED: WeakKeyDictionary[BackendV2, tuple[Target, Any]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What a job may hold, and what it costs. None is no limit, or no known prices."""

    min_shots: int = 1
    max_shots: int | None = None
    max_circuits: int | None = None
    # Circuits times shots.
    max_executions: int | None = None
    # Over all of its circuits.
    max_gates: int | None = None
    # With twirling: the number of randomisations and the shots of each, or None where IBM chooses.
    twirls: tuple[int | None, int | None] | None = None
    # The device time that each job takes before its first shot.
    job_seconds: float = 0.0
    # The wait between shots. This is IBM's usual one, taken for every device that states none.
    repetition_seconds: float = 250e-6
    # The time that a circuit takes whatever its gates and shots, as one NMR acquisition does.
    circuit_seconds: float | None = None
    prices: Prices | None = None
    # The device time that the provider's free plan gives.
    free_seconds: float | None = None

    def shots_run(self, asked: int) -> int:
        """The shots that a circuit gets and is billed for. Twirling runs whole randomisations."""
        if self.twirls is None or not asked:
            return asked
        count, each = self.twirls
        each = each or (-(-asked // count) if count else max(64, -(-asked // 32)))
        return each * (count or -(-asked // each))

    def circuits_per_job(self, shots: int) -> int | None:
        shots = self.shots_run(shots)
        fitting = self.max_executions and shots and max(1, self.max_executions // shots)
        return least(self.max_circuits, fitting)


class Suppression(NamedTuple):
    """Pauli twirling of two-qubit `gates` and of the `readout`, and dynamical `decoupling`."""

    gates: bool = False
    readout: bool = False
    decoupling: bool = False


NO_SUPPRESSION = Suppression()


@dataclass(frozen=True, kw_only=True, eq=False)
class Device:
    """The facts that circuits are compiled and priced by. A rehearsal shares its device's."""

    name: str
    target: Target
    terms: Terms = Terms()
    # Whether it is gate-based hardware, or stands for some. Errors are then suppressed by default.
    is_hardware: bool = False
    # Where the service has its own options for a `Suppression`: what the user has set of each.
    service_choices: tuple[bool | None, ...] | None = None
    # Where the target's errors and durations come from, and their date.
    source: str = ""
    # Whether qubit k belongs on physical qubit k, as it does on a molecule's spins.
    has_fixed_layout: bool = False
    # The names and labels of the gates to which a user's noise model gives errors.
    noisy_gates: frozenset[str] = frozenset()
    limits_zz_angle: bool = False
    # Whether the backend's own transpiler stages compile the whole circuit, angles unbound.
    has_own_stages: bool = False
    # Whether its transpiler stages, or its limits on angles, need the angles bound.
    binds_first: bool = False
    # What a circuit must keep to after those stages, if that is not `target`.
    final_target: Target | None = None
    # Whether a circuit's outcome is a whole state, from which every Pauli is read.
    reads_states: bool = False
    # The standard error of a value that is read without shots.
    error_without_shots: float = 0.0
    # The execution options that cannot apply here, each with the reason.
    unsupported: Mapping[str, str] = field(default_factory=dict)


def describe(backend: BackendV2, target: Target, terms: Terms | None = None) -> Device:
    """The facts that any backend declares. Its limits are added to `terms`."""
    terms = terms or (ibm_terms(backend) if is_ibm(backend) else Terms())
    bounded = bounded_gates(target)
    hooks = ("get_scheduling_stage_plugin", "get_translation_stage_plugin")
    # IQM's last stage routes through resonators, which its ordinary target leaves out.
    has_resonators = hasattr(backend, "has_resonators") and backend.has_resonators()
    return Device(
        name=str(backend.name),
        target=target,
        terms=replace(
            terms,
            max_circuits=least(terms.max_circuits, backend.max_circuits),
            max_shots=least(terms.max_shots, _declared_shots(backend)),
        ),
        source=_ibm_source(backend),
        is_hardware=is_ibm(backend),
        service_choices=(None, None, None) if is_ibm(backend) else None,
        limits_zz_angle="rzz" in target and ("rzz" in bounded or is_ibm(backend)),
        binds_first=any(hasattr(backend, hook) for hook in hooks) or bool(bounded - {"rzz"}),
        final_target=backend.target_with_resonators if has_resonators else None,
    )


def ibm_terms(device: BackendV2, rep_delay: float | None = None) -> Terms:
    """From IBM's guides to job limits and workload usage. They hold for its snapshots too."""
    if rep_delay is None:
        rep_delay = getattr(device, "default_rep_delay", None) or Terms.repetition_seconds
    # Each shot starts with a reset.
    resets = device.target["reset"].values() if "reset" in device.target else ()
    reset = max((one.duration or 0 for one in resets if one), default=0)
    return Terms(
        max_shots=10_000_000,
        max_executions=10_000_000,
        # Not IBM's limit but ours, on the size of a request.
        max_circuits=10_000,
        job_seconds=2.0,
        free_seconds=600.0,
        repetition_seconds=rep_delay + reset,
    )


def properties_of(backend: BackendV2 | None) -> Any:
    """Its calibration in IBM's form, or None. A snapshot would parse that anew at every call."""
    if not (backend and is_a(backend, FAKE_DEVICE)):
        return getattr(backend, "properties", lambda: None)()
    if _PARSED.get(backend, [None])[0] is not backend.target:
        _PARSED[backend] = backend.target, backend.properties()
    return _PARSED[backend][1]


def states_errors(target: Target) -> bool:
    return any(cost and cost.error for costs in target.values() for cost in costs.values())


def is_fully_connected(target: Target) -> bool:
    couplers, width = target.build_coupling_map(), target.num_qubits or 0
    return couplers is None or len(couplers.get_edges()) == width * (width - 1)


def randomisations(shots: int) -> int:
    """How many twirls to ask a service for: the most, up to 16, that share the shots evenly."""
    most = min(16, max(2, shots // 8))
    return next(count for count in range(most, 0, -1) if shots % count == 0)


def least(*limits: int | None) -> int | None:
    """The tightest of these limits, where None and 0 are no limit."""
    return min(filter(None, limits), default=None)


def bounded_gates(target: Target) -> set[str]:
    """The gates whose angles the target limits. Qiskit before 2.2 cannot state limits."""
    is_bounded = getattr(target, "gate_has_angle_bounds", lambda name: False)
    return set(filter(is_bounded, target.operation_names))


def nmr_device(backend: object) -> "NMRDevice | None":
    """The NMR machine that the backend is, or is a model of."""
    device = getattr(backend, "device", None)
    return device if is_a(device, "qxor_nmr.device:NMRDevice") else None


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


def _ibm_source(backend: BackendV2) -> str:
    if is_ibm(backend) and (stated := properties_of(backend)):
        return f"IBM's calibration of {stated.backend_name}, {stated.last_update_date:%Y-%m-%d}"
    return ""


def _declared_shots(backend: BackendV2) -> int | None:
    # Providers agree on no one place for this limit.
    limits = [getattr(backend, name, None) for name in ("max_shots", "MAX_SHOTS")]
    if hasattr(backend, "configuration"):
        limits.append(getattr(backend.configuration(), "max_shots", None))
    bounds = getattr(backend.options, "validator", {}).get("shots")
    if isinstance(bounds, tuple):
        limits.append(bounds[1])
    return least(*(limit for limit in limits if isinstance(limit, int)))


def _loaded(reference: str) -> type | None:
    module, _, name = reference.partition(":")
    return getattr(sys.modules.get(module), name, None)
