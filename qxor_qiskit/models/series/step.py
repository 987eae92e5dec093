"""The circuit of one step of a reservoir, from an estimator's parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import Pauli, PauliList, SparsePauliOp

from qxor_common.checks import check_finite, check_positive, check_positive_int, invalid
from qxor_nmr.device import NMRDevice
from qxor_qiskit._typing import BackendLike, FloatArray, RandomState
from qxor_qiskit.circuits.encoding import check_encoding, encoding_circuit, one_for_each
from qxor_qiskit.circuits.observables import pauli_bank
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.reservoir.settings import (
    Reservoir,
    ReservoirSettings,
    reservoir_circuit,
    reservoir_inputs,
    reservoir_width,
)
from qxor_qiskit.circuits.user_circuits import as_written, circuit_width
from qxor_qiskit.models.qelm.spec import STEP_PHASE
from qxor_qiskit.models.scaling import Scaling
from qxor_qiskit.models.width import fit_inputs, stated_width

# A reservoir forgets through its input qubits, so with only one a step must be longer.
TIME, TIME_WITH_ONE_INPUT_QUBIT = 1.25, 2.0
_USUAL_LAYERS = 4
_USUAL_ALPHA, _USUAL_READOUTS = 0.5, 4
MAX_READOUTS = 1_000
# The default register: qubits that are never reset, the most input qubits, and the most in all.
_MEMORY_QUBITS, _MOST_INPUT_QUBITS, _MOST_QUBITS = 5, 4, 8
# A molecule's pulse angle at zero input. Without it, the Z magnetisation, which is the memory,
# would depend on the cosine of each input and so lose its sign.
_BIAS_RAD = 0.8
# A gentle input keeps a molecule's memory nearly linear, if no receiver noise drowns it.
_GENTLE_ALPHA = 0.05
_MOST_POINTS = 32
_HAMILTONIAN_SETTINGS = ("coupling", "hx", "hz", "disorder", "trotter_steps", "trotter_order")


@dataclass(repr=False, eq=False, kw_only=True)
class StepSettings:
    """The parameters that decide a step's circuit. `QRCFeatures` describes them."""

    input_qubits: Sequence[int] | None = None
    encoding: str | QuantumCircuit = "angle"
    alpha: float | None = None
    reservoir: Reservoir = "chain"
    time: float | None = None
    coupling: float = 1.0
    hx: float = 2.2
    hz: float = 0.15
    disorder: float = 0.0
    trotter_steps: int | str = "auto"
    trotter_order: int = 2
    n_readouts: int | None = None
    observables: str | Sequence[str | Pauli] | PauliList = "same-axis-pairs"


@dataclass(frozen=True)
class StepLayout:
    """How the columns become angles, and which of the qubits take them."""

    scaling: Scaling | None
    n_inputs: int
    n_qubits: int
    input_qubits: list[int]


def gate_settings(settings: StepSettings) -> list[object]:
    """The values of the settings, with those that `gate_step` takes in place of None."""
    alpha, n_readouts = _alpha_and_readouts(settings, _USUAL_ALPHA, _USUAL_READOUTS)
    usual = {"alpha": alpha, "n_readouts": n_readouts}
    given = {name: getattr(settings, name) for name in StepSettings.__dataclass_fields__}
    return [usual.get(name) if value is None else value for name, value in given.items()]


def is_random(settings: StepSettings) -> bool:
    """Whether `gate_step` draws random numbers."""
    return _is(settings.reservoir, "random") or settings.disorder != 0


def fit_layout(
    settings: StepSettings,
    rows: FloatArray,
    scale: bool | str,
    n_qubits: int | None,
    backend: BackendLike = None,
) -> StepLayout:
    """Learn the scaling of `rows`, and choose the width and input qubits if they are not given."""
    width = stated_width(n_qubits, reservoir=reservoir_width(settings.reservoir))
    encoding, chosen = check_encoding(settings.encoding), _listed_qubits(settings.input_qubits)
    n_fed = stated_width(None, input_qubits=len(chosen) or None, encoding=circuit_width(encoding))
    most = max(1, width // 2) if width else _MOST_INPUT_QUBITS
    scaling, n_fed, n_inputs = fit_inputs(
        rows, None, scale, encoding, n_fed, widest=most, widen=int, backend=backend
    )
    is_open = not chosen and not isinstance(encoding, QuantumCircuit)
    if is_open and n_inputs == 1 and (width or _MOST_QUBITS) > 4:
        # A lone input goes on two qubits, so that the features also hold its square.
        chosen, n_fed = [0, 1], 2
    if width is None:
        width = max(
            min(n_fed + _MEMORY_QUBITS, _MOST_QUBITS), 2 * n_fed, max(chosen, default=0) + 1
        )
    if n_fed >= width:
        raise ValueError(
            f"Some qubits must remember, but the inputs take {n_fed} of {width}: raise `n_qubits`"
        )
    if max(chosen, default=0) >= width:
        raise invalid("input_qubits", f"qubits below {width}", settings.input_qubits)
    # Spread out, so that on a chain each has a neighbour that is never reset.
    evenly = np.linspace(0, width - 1, n_fed).round().astype(int).tolist()
    return StepLayout(scaling, n_inputs, width, chosen or evenly)


def gate_step(settings: StepSettings, layout: StepLayout, seed: RandomState) -> Query:
    """Reset the input qubits and encode a row on them, then evolve up to each readout."""
    alpha, n_readouts = _alpha_and_readouts(settings, _USUAL_ALPHA, _USUAL_READOUTS)
    observables = pauli_bank(settings.observables, layout.n_qubits)
    template = settings.encoding
    if isinstance(template, QuantumCircuit):
        template = _without_barriers(template, "encoding")
    encoding = encoding_circuit(template, len(layout.input_qubits), layout.n_inputs, alpha)
    rng = np.random.default_rng(seed)
    inputs = [alpha * x for x in encoding.parameters]
    angles = one_for_each("reservoir", inputs, reservoir_inputs(settings.reservoir))
    evolution = reservoir_circuit(_dynamics(settings, layout), observables, n_readouts, rng, angles)
    circuit = QuantumCircuit(layout.n_qubits, name="step")
    circuit.reset(layout.input_qubits)
    circuit.compose(encoding, layout.input_qubits, inplace=True)
    for _ in range(n_readouts):
        circuit.compose(evolution, inplace=True, copy=False)
        circuit.barrier()
    return Query(circuit, observables, tuple(encoding.parameters))


def fit_molecule_layout(
    rows: FloatArray, scale: bool | str, n_qubits: int | None, device: NMRDevice
) -> StepLayout:
    """`fit_layout` for a molecule, whose every RF channel takes an input at its first spin."""
    n_spins, fed = device.n_spins, [channel[0] for channel in device.channels]
    stated_width(n_qubits, backend=n_spins)
    scaling, _, n_inputs = fit_inputs(rows, None, scale, "angle", len(fed), widest=1, widen=int)
    return StepLayout(scaling, n_inputs, n_spins, fed)


def molecule_step(settings: StepSettings, layout: StepLayout, device: NMRDevice) -> Query:
    """Wait, pulse each channel by its input, and read X and Y at evenly spaced times."""
    used = ("alpha", "time", "n_readouts")
    unused = [field.name for field in fields(StepSettings) if field.name not in used]
    _refuse_unused(settings, unused, "on the NMR model, whose molecule is the reservoir")
    # The lines of a spectrum double with each spin, and so do the points that tell them apart.
    n_points = int(np.clip(2**device.n_spins, _USUAL_READOUTS, _MOST_POINTS))
    usual_alpha = _USUAL_ALPHA if device.receiver_noise else _GENTLE_ALPHA
    alpha, n_readouts = _alpha_and_readouts(settings, usual_alpha, n_points)
    if (wait_s := settings.time) is None:
        if not (lifetimes := [spin.t1_s for spin in device.spins if spin.t1_s]):
            raise ValueError(f"A molecule forgets by relaxation, but {device.name} has no `t1_s`")
        wait_s = min(lifetimes) / 5
        if not device.receiver_noise:
            # The signal is weaker, but coherence lasts into the next steps and adds its memory.
            wait_s = min(wait_s, *(spin.coherence_time_s / 3 for spin in device.spins))
    circuit, inputs = (
        QuantumCircuit(layout.n_qubits, name="step"),
        ParameterVector("x", layout.n_inputs),
    )
    circuit.delay(check_positive("time", wait_s), unit="s")
    for place, spin in enumerate(layout.input_qubits):
        # Spins with the same input turn by different angles, so that their features differ.
        turn, index = divmod(place, len(inputs))
        circuit.ry((_BIAS_RAD + alpha * inputs[index]) / (1 + turn), spin)
    circuit.barrier()
    # A quarter turn of the widest doublet from each point to the next.
    widest_hz = max((abs(coupling.j_hz) for coupling in device.couplings), default=0) or 500
    for _ in range(n_readouts - 1):
        circuit.delay(1 / (2 * widest_hz), unit="s")
        circuit.barrier()
    names = [f"{axis}{spin}" for spin in layout.input_qubits for axis in "XY"]
    return Query(circuit, pauli_bank(names, layout.n_qubits), tuple(inputs))


def _alpha_and_readouts(settings: StepSettings, alpha: float, n_readouts: int) -> tuple[float, int]:
    """The two settings, checked, or these defaults."""
    if settings.alpha is not None:
        alpha = check_finite("alpha", settings.alpha)
    if settings.n_readouts is not None:
        n_readouts = check_positive_int("n_readouts", settings.n_readouts, at_most=MAX_READOUTS)
    return alpha, n_readouts


def _dynamics(settings: StepSettings, layout: StepLayout) -> ReservoirSettings:
    """The evolution from one readout to the next."""
    reservoir = settings.reservoir
    if isinstance(reservoir, QuantumCircuit | None) or _is(reservoir, "random"):
        _refuse_unused(
            settings, ("time", *_HAMILTONIAN_SETTINGS), "unless `reservoir` is a Hamiltonian"
        )
        is_circuit = isinstance(reservoir, QuantumCircuit)
        return ReservoirSettings(
            reservoir=_without_barriers(reservoir, "reservoir") if is_circuit else reservoir
        )
    names: Sequence[str] = _HAMILTONIAN_SETTINGS
    if isinstance(reservoir, SparsePauliOp):
        _refuse_unused(settings, names[:3], "with a SparsePauliOp as `reservoir`")
        names = names[3:]
    usual = TIME if len(layout.input_qubits) > 1 else TIME_WITH_ONE_INPUT_QUBIT
    time = usual if settings.time is None else check_finite("time", settings.time)
    chosen = {name: getattr(settings, name) for name in names}
    interval = time / (settings.n_readouts or _USUAL_READOUTS)
    if _is(settings.trotter_steps, "auto"):
        # The defaults were tuned with coarse Trotter steps. A user's operator needs fine ones.
        rate = _USUAL_LAYERS / usual
        if isinstance(reservoir, SparsePauliOp) and not reservoir.parameters:
            rate = np.nan_to_num(abs(reservoir.coeffs).max(), posinf=0) / STEP_PHASE
        chosen["trotter_steps"] = max(1, math.ceil(min(abs(interval) * rate, 1e9) - 1e-9))
    return ReservoirSettings(reservoir=reservoir, time=interval, **chosen)


def _without_barriers(circuit: QuantumCircuit, name: str) -> QuantumCircuit:
    """A user's circuit without its barriers, since in a step a barrier marks a readout."""
    written = as_written(circuit, name)
    plain = written.copy_empty_like()
    for instruction in written.data:
        if instruction.name != "barrier":
            plain.append(instruction, copy=False)
    return plain


def _listed_qubits(given: object) -> list[int]:
    if given is None:
        return []
    qubits = np.asarray(given)
    is_list = qubits.ndim == 1 and qubits.dtype.kind in "iu" and qubits.size
    if not is_list or qubits.min() < 0 or len(set(qubits)) < len(qubits):
        raise invalid("input_qubits", "a list of different qubit numbers", given)
    return qubits.tolist()


def _refuse_unused(settings: StepSettings, names: Sequence[str], where: str) -> None:
    for name in names:
        if not _is(getattr(settings, name), getattr(StepSettings, name)):
            raise ValueError(f"`{name}` has no effect {where}: leave it at its default")


def _is(value: object, plain: object) -> bool:
    return isinstance(value, str | int | float | None) and value == plain
