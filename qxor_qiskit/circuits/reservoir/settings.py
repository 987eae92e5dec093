"""The fixed dynamics of a QELM, from a user's settings to a circuit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import TypeAlias, cast

import numpy as np
from qiskit.circuit import ParameterExpression, QuantumCircuit
from qiskit.quantum_info import PauliList, SparsePauliOp, random_unitary
from qiskit.transpiler import CouplingMap

from qxor_common.checks import check_finite, invalid
from qxor_nmr.gates import IsingGate
from qxor_qiskit.circuits.bit_strings import Readable
from qxor_qiskit.circuits.observables import hermitian
from qxor_qiskit.circuits.reservoir.fitted_trotter import cheapest_circuit, fitted_circuit
from qxor_qiskit.circuits.reservoir.hamiltonians import (
    add_disorder,
    ising_hamiltonian,
    split_driven,
    with_inputs,
)
from qxor_qiskit.circuits.reservoir.trotter import (
    check_dense_width,
    exact_circuit,
    trotter_circuit,
)
from qxor_qiskit.circuits.transforms.evolutions import unitary_circuit
from qxor_qiskit.circuits.transforms.normal_form import check_gate_count
from qxor_qiskit.circuits.user_circuits import (
    circuit_width,
    count_parameters,
    model_part,
    ordered_parameters,
    with_angles,
)

Edges: TypeAlias = CouplingMap | Iterable[Sequence[int]]
Reservoir: TypeAlias = str | Edges | SparsePauliOp | QuantumCircuit | None

_KINDS = "'chain', 'ring', 'random', a coupling map, a SparsePauliOp, a QuantumCircuit or None"
_ISING_SETTINGS = ("coupling", "hx", "hz")
_STEP_SETTINGS = ("trotter_steps", "trotter_order", "trotter_fitted")


@dataclass(repr=False, eq=False, kw_only=True)
class ReservoirSettings:
    """The parameters that define a reservoir. `QELMFeatures` describes them."""

    reservoir: Reservoir = "chain"
    time: float = 2.0
    coupling: float = 1.0
    hx: float = 0.9
    hz: float = 0.8
    disorder: float = 0.0
    trotter_steps: int | str = 8
    trotter_order: int = 2
    trotter_fitted: bool = False
    trotter_tolerance: float | None = None


def reservoir_width(reservoir: Reservoir) -> int | None:
    """The number of qubits that `reservoir` is made for, or None if it fits any."""
    if isinstance(reservoir, SparsePauliOp):
        return reservoir.num_qubits
    if reservoir is None or isinstance(reservoir, str | QuantumCircuit):
        return circuit_width(reservoir)
    return 1 + max(qubit for _, qubit in _listed_edges(reservoir))


def reservoir_inputs(reservoir: Reservoir) -> int:
    """How many parameters `reservoir` has, to take the data."""
    if isinstance(reservoir, QuantumCircuit):
        return count_parameters(reservoir)
    return len(reservoir.parameters) if isinstance(reservoir, SparsePauliOp) else 0


def reservoir_circuit(
    settings: ReservoirSettings,
    observables: Readable,
    repeats: int,
    rng: np.random.Generator,
    angles: Sequence[ParameterExpression] = (),
) -> QuantumCircuit:
    """The reservoir of a model that applies it `repeats` times, then measures `observables`.

    `angles` take the place of the reservoir's own parameters, in their order by name.
    """
    if len(angles) != reservoir_inputs(settings.reservoir):
        raise ValueError(
            "Here `reservoir` must have no free parameters: assign them, or pass a circuit as"
            " `encoding` if they are to take the data"
        )
    n_qubits, reservoir = observables.num_qubits, settings.reservoir
    for name in ("time", "disorder", *_ISING_SETTINGS):
        check_finite(name, getattr(settings, name))
    everything = tuple(field.name for field in fields(ReservoirSettings))[1:]
    if reservoir is None:
        circuit = QuantumCircuit(n_qubits)
    elif isinstance(reservoir, QuantumCircuit):
        _refuse_unused(settings, everything, "a circuit as `reservoir`")
        circuit = model_part(reservoir, "reservoir")
        circuit = with_angles(circuit, angles) if angles else circuit
    elif isinstance(reservoir, str) and reservoir == "random":
        _refuse_unused(settings, everything, "`reservoir='random'`")
        check_dense_width(n_qubits, "A random unitary")
        circuit = unitary_circuit(random_unitary(2**n_qubits, rng).data, "random")
    elif angles:
        circuit = _driven_evolution(settings, rng, angles)
    elif settings.trotter_tolerance is None:
        circuit = _evolution(settings, _hamiltonian(settings, n_qubits, rng))
        circuit = circuit if settings.time else QuantumCircuit(n_qubits)
    else:
        hamiltonian, tolerance = _hamiltonian(settings, n_qubits, rng), settings.trotter_tolerance
        _refuse_unused(settings, _STEP_SETTINGS, "`trotter_tolerance`, which chooses it")
        if not isinstance(observables, PauliList):
            raise ValueError("`trotter_tolerance` is for Pauli observables: set `trotter_steps`")
        circuit = cheapest_circuit(hamiltonian, settings.time, tolerance, observables, repeats)
    check_gate_count(len(circuit) * repeats, "lower `trotter_steps` or `n_uploads`")
    return circuit


def _hamiltonian(
    settings: ReservoirSettings, n_qubits: int, rng: np.random.Generator
) -> SparsePauliOp:
    if isinstance(settings.reservoir, SparsePauliOp):
        _refuse_unused(settings, _ISING_SETTINGS, "a SparsePauliOp as `reservoir`")
        hamiltonian = hermitian(settings.reservoir, "reservoir")
    else:
        edges = _edges(settings.reservoir, n_qubits)
        hamiltonian = ising_hamiltonian(
            n_qubits, settings.coupling, settings.hx, settings.hz, edges
        )
    if settings.disorder < 0:
        raise invalid("disorder", "zero or positive", settings.disorder)
    return add_disorder(hamiltonian, settings.disorder, rng) if settings.disorder else hamiltonian


def _driven_evolution(
    settings: ReservoirSettings, rng: np.random.Generator, angles: Sequence[ParameterExpression]
) -> QuantumCircuit:
    """Disorder acts on the terms that take no data."""
    cause = "parameters in the Hamiltonian, which then differs for each row"
    _refuse_unused(settings, ("trotter_fitted", "trotter_tolerance"), cause)
    if isinstance(steps := settings.trotter_steps, str):
        raise invalid("trotter_steps", f"a number or 'auto' with {cause}", steps)
    operator = cast(SparsePauliOp, settings.reservoir)
    fixed, driven = split_driven(operator)
    driven = with_inputs(driven, dict(zip(ordered_parameters(operator), angles, strict=True)))
    fixed = _hamiltonian(replace(settings, reservoir=fixed), operator.num_qubits, rng)
    return trotter_circuit(fixed, settings.time, steps, settings.trotter_order, driven)


def _evolution(settings: ReservoirSettings, hamiltonian: SparsePauliOp) -> QuantumCircuit:
    steps = settings.trotter_steps
    if not isinstance(settings.trotter_fitted, bool | np.bool_):
        raise invalid("trotter_fitted", "True or False", settings.trotter_fitted)
    if not isinstance(steps, str):
        if not settings.trotter_fitted:
            return trotter_circuit(hamiltonian, settings.time, steps, settings.trotter_order)
        _refuse_unused(settings, ("trotter_order",), "`trotter_fitted`")
        return fitted_circuit(hamiltonian, settings.time, steps)
    if steps not in ("exact", "analog"):
        raise invalid("trotter_steps", "a positive integer, 'exact' or 'analog'", steps)
    _refuse_unused(settings, ("trotter_fitted",), f"`trotter_steps={steps!r}`")
    if steps == "exact":
        return exact_circuit(hamiltonian, settings.time)

    if hamiltonian.num_qubits != 2 or isinstance(settings.reservoir, SparsePauliOp):
        raise ValueError(
            "`trotter_steps='analog'` is the Ising model of one spin pair: set `n_qubits=2` and"
            " `reservoir='chain'`"
        )
    _refuse_unused(settings, ("disorder",), "`trotter_steps='analog'`")
    circuit = QuantumCircuit(2)
    circuit.append(IsingGate(settings.coupling, settings.hx, settings.hz, settings.time), [0, 1])
    return circuit


def _refuse_unused(settings: ReservoirSettings, names: tuple[str, ...], cause: str) -> None:
    for name in names:
        if getattr(settings, name) != getattr(ReservoirSettings, name):
            raise ValueError(f"`{name}` has no effect with {cause}: leave it at its default")


def _edges(reservoir: str | Edges, n_qubits: int) -> list[tuple[int, int]]:
    if not isinstance(reservoir, str):
        return _listed_edges(reservoir)
    if reservoir not in ("chain", "ring"):
        raise invalid("reservoir", _KINDS, reservoir)
    closing = [(0, n_qubits - 1)] if reservoir == "ring" and n_qubits > 2 else []
    return [*pairwise(range(n_qubits)), *closing]


def _listed_edges(reservoir: Edges) -> list[tuple[int, int]]:
    """Each bond once, though a coupling map lists both directions."""
    listed = reservoir.get_edges() if isinstance(reservoir, CouplingMap) else reservoir
    try:
        pairs = np.sort(np.array(list(listed)), axis=1)
    except (TypeError, ValueError):
        raise invalid("reservoir", _KINDS, reservoir) from None
    if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu" or not np.diff(pairs).all():
        raise invalid("reservoir", "made of pairs of distinct qubits", reservoir)
    if pairs.min() < 0:
        raise invalid("reservoir", "made of qubits from 0 up", reservoir)
    return sorted(set(map(tuple, pairs.tolist())))
