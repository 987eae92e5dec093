"""The logical circuits that a transpile study compares, with their errors before any noise."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit

from qxor_common.progress import Progress
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.encoding import ROTATIONS, count_angles
from qxor_qiskit.circuits.observables import pauli_bank
from qxor_qiskit.circuits.query import CombinedQuery, Query, stack_rows
from qxor_qiskit.circuits.reservoir.settings import reservoir_inputs
from qxor_qiskit.circuits.reservoir.trotter import MAX_DENSE_QUBITS
from qxor_qiskit.circuits.transforms.normal_form import normalise
from qxor_qiskit.circuits.transforms.rewriting import without_opening_resets
from qxor_qiskit.exceptions import BackendTooSmall
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.predictors import refit_readout
from qxor_qiskit.models.qelm.spec import QELMSpec
from qxor_qiskit.studies.sweep.model_and_data import Split, metric_name, score_of
from qxor_qiskit.studies.sweep.workload import Workload, without_noise

# Estimator parameters by name.
Settings = dict[str, Any]
# From this width, many fourth-order steps give exact evolution sooner than a dense matrix does.
_STEPPED_QUBITS = 11
# Doubling those steps changes no value by more than this. The error is a fifteenth of the change.
_SETTLED = 1e-3
_UNSEEN_ERROR = 5e-3
_UNKNOWN_ERROR = f"no errors known: exact evolution takes up to {MAX_DENSE_QUBITS} qubits"
_PLAIN = {
    "trotter_steps": 8,
    "trotter_order": 2,
    "trotter_fitted": False,
    "trotter_tolerance": None,
}
_EXACT = _PLAIN | {"trotter_steps": "exact"}


@dataclass(frozen=True, eq=False)
class Candidate:
    """`settings` are the estimator's parameters for this circuit.

    `work` is None if the circuit could not be built, and `note` then says why. `reference` holds
    the values of exact evolution. `scorer` turns what an executor measured into accuracy or R^2.
    """

    settings: Settings
    work: Workload | None
    is_current: bool = False
    trotter_error: float = math.nan
    reference: FloatArray | None = None
    scorer: Callable[[Estimate, Executor], float] | None = field(default=None, repr=False)
    ideal_score: float = math.nan
    note: str = ""

    @property
    def labels(self) -> Settings:
        steps = self.settings.get("trotter_steps")
        kind, order = "trotter", self.settings.get("trotter_order")
        if self.settings.get("trotter_tolerance") is not None:
            kind, order, steps = "tolerance", None, None
        elif self.settings.get("trotter_fitted"):
            kind, order = "fitted", None
        elif not isinstance(steps, Integral):
            kind, order, steps = steps or "as given", None, None
        return {"circuit": kind, "order": order, "steps": steps, "current": self.is_current}


def circuit_candidate(
    circuit: QuantumCircuit, rows: Callable[[int], FloatArray], noise: bool
) -> Candidate:
    """Z on each measured qubit, or else on all, at random values of any parameters."""
    unitary, measured = _without_measurements(circuit)
    observables = pauli_bank([f"Z{qubit}" for qubit in measured], unitary.num_qubits)
    query = Query(unitary, observables, tuple(unitary.parameters))
    work = Workload(query, rows(len(query.inputs)), np.empty(0))
    return Candidate({}, work, True, reference=work.exact_values() if noise else None)


def reservoir_settings(orders: Sequence[int], steps: Sequence[int], fitted: bool) -> list[Settings]:
    """The parameters of each Trotter circuit in a sweep."""
    kinds: list[Settings] = [{"trotter_order": order} for order in orders]
    kinds += [{"trotter_fitted": True}] * fitted
    return [_PLAIN | kind | {"trotter_steps": count} for kind in kinds for count in steps]


def model_candidates(
    model: QuantumEstimator,
    split: Split | None,
    own: Workload,
    sweep: list[Settings],
    noise: bool,
    progress: Progress,
) -> list[Candidate]:
    """The fitted model's own circuit and, for a Hamiltonian reservoir, those of `sweep`."""
    if noise and split and split.y_test is not None and getattr(model, "adapt", False):
        # The rows that the model would measure beside these, to correct them.
        meter = replace(model.meter_, once=own.measure_once)
        own = own._replace(rows=stack_rows(own.rows, meter.reference_rows(len(own.rows))))
    values_of: Callable[[Workload], FloatArray] = Workload.exact_values

    def ideal_of(work: Workload, is_wanted: bool) -> tuple[FloatArray | None, FloatArray | None]:
        return _ideal_values(work, model, split, values_of) if is_wanted else (None, None)

    if not _can_vary_reservoir(model):
        ideal, training = ideal_of(own, noise or _is_narrow(own))
        is_rough = ideal is not None and own.meter(Executor()).is_approximate
        note = "the ideal values are from the approximate engine" * is_rough
        candidate = Candidate({}, own, True, reference=ideal, note=note)
        return [_scored(candidate, model, split, ideal, training)]

    width = model.query_.circuit.num_qubits
    # The rows are angles already, so a variant differs from the model in its reservoir alone.
    base = vars(model) | model.spec().parameters()
    base |= getattr(model, "best_params_", {}) | {"n_qubits": width}
    base |= QELMSpec.of(base).with_steps().parameters()
    current = {name: base[name] for name in _PLAIN}
    analog = [_PLAIN | {"trotter_steps": "analog"}] * (width == 2 and _is_uniform_chain(base))
    listed = [current, *sweep, *analog]
    variants = [one for index, one in enumerate(listed) if one not in listed[:index]]
    window = _Window(base, own) if not _is_narrow(own) and _is_uniform_chain(base) else None
    reference = _exact_evolution(own, base) if _is_narrow(own) else None
    is_scored = bool(split and split.y_test is not None and metric_name(model))
    if window:
        values_of = partial(without_noise, progress=progress)
    if window and noise:
        reference = window.whole_chain(base, own, progress)

    candidates: list[Candidate] = []
    progress("Building circuits", 0, len(variants))
    for settings in variants:
        try:
            work = own if settings is current else _variant(own, base | settings)
            ideal, training = ideal_of(work, _is_narrow(own) or (noise and is_scored))
            candidate = Candidate(settings, work, settings is current, reference=reference)
            if window:
                note = f"Trotter error estimated on {window.width} qubits"
                candidate = replace(candidate, trotter_error=window.error(settings), note=note)
            elif ideal is not None and reference is not None:
                candidate = replace(candidate, trotter_error=float(np.abs(ideal - reference).max()))
            else:
                candidate = replace(candidate, note=_UNKNOWN_ERROR)
        except ValueError as error:
            candidates.append(Candidate(settings, None, settings is current, note=str(error)))
        else:
            candidates.append(_scored(candidate, model, split, ideal, training))
        progress("Building circuits", len(candidates), len(variants))
    return candidates


class _Window:
    """The first qubits of a long chain, where exact evolution can still be computed.

    Its width has the chain's parity, so that both take their fitted layers from the same fit.
    """

    def __init__(self, base: Settings, work: Workload) -> None:
        self.width = MAX_DENSE_QUBITS - (base["n_qubits"] - MAX_DENSE_QUBITS) % 2
        self._base = base | {"n_qubits": self.width}
        n_inputs = count_angles(base["encoding"], self.width)
        self._work = work._replace(rows=work.rows[:, :n_inputs])
        self._exact = _exact_evolution(self._work, self._base)

    def error(self, settings: Settings) -> float:
        return float(np.abs(self._values(settings) - self._exact).max())

    def whole_chain(self, base: Settings, work: Workload, progress: Progress) -> FloatArray | None:
        """Exact evolution, as Trotter steps whose error in the window is negligible, or None."""
        tried = (_PLAIN | {"trotter_order": 4, "trotter_steps": k} for k in (1, 2, 3, 4, 6, 8, 12))
        fine = next((one for one in tried if self.error(one) < _UNSEEN_ERROR), None)
        if fine is not None:
            with suppress(BackendTooSmall):
                return without_noise(_variant(work, base | fine), progress, "Exact evolution")
        return None

    def _values(self, settings: Settings) -> FloatArray:
        return _variant(self._work, self._base | settings).exact_values()


def _exact_evolution(work: Workload, base: Settings) -> FloatArray:
    def values(settings: Settings) -> FloatArray:
        return _variant(work, base | settings).exact_values()

    if base["n_qubits"] >= _STEPPED_QUBITS:
        finer = (values(_PLAIN | {"trotter_order": 4, "trotter_steps": 2**k}) for k in range(3, 8))
        for coarse, fine in pairwise(finer):
            if np.abs(fine - coarse).max() < _SETTLED:
                return fine
    return values(_EXACT)


def _ideal_values(
    work: Workload,
    model: QuantumEstimator,
    split: Split | None,
    values_of: Callable[[Workload], FloatArray],
) -> tuple[FloatArray, FloatArray | None]:
    """The ideal values of `work`, and those of the rows that a readout trains on.

    They are computed together, since on a long chain the set-up is nearly all of the cost.
    """
    if (
        split is None
        or split.y_test is None
        or not (isinstance(model, QELMBase) and metric_name(model))
    ):
        return values_of(work), None
    training = model.angles(split.X_train)
    values = values_of(work._replace(rows=np.vstack([work.rows, training])))
    return values[: len(work.rows)], values[len(work.rows) :]


def _scored(
    candidate: Candidate,
    model: QuantumEstimator,
    split: Split | None,
    ideal: FloatArray | None,
    training: FloatArray | None,
) -> Candidate:
    """Add the score of a model that was trained without noise on the candidate's circuit."""
    work = candidate.work
    if split is None or split.y_test is None or ideal is None or not (work and metric_name(model)):
        return candidate
    if training is not None:
        model = refit_readout(model, split.X_train, split.y_train, work.query, training)
    n_rows, score = len(split.y_test), partial(score_of, model, y=split.y_test)

    def scorer(measured: Estimate, executor: Executor) -> float:
        meter, values = replace(model.meter_, executor=executor), measured.values[:n_rows]
        if meter.needs_correction():
            values = meter.correction(measured, work.rows[n_rows:]).apply(values)
        return score(values)

    return replace(candidate, scorer=scorer, ideal_score=score(ideal[:n_rows]))


def _variant(work: Workload, parameters: Settings) -> Workload:
    size = parameters["n_qubits"], work.rows.shape[1]
    return work._replace(query=QELMSpec.of(parameters).build(*size, parameters["random_state"]))


def _is_narrow(work: Workload) -> bool:
    return work.query.circuit.num_qubits <= MAX_DENSE_QUBITS


def _can_vary_reservoir(model: QuantumEstimator) -> bool:
    """Whether the reservoir is a Hamiltonian, and one that a new fit would draw again."""
    if not (isinstance(model, QELMBase) and model.spec().is_timed):
        return False
    if isinstance(model.query_, CombinedQuery) or reservoir_inputs(model.reservoir):
        return False
    return not model.disorder or isinstance(model.random_state, Integral)


def _is_uniform_chain(parameters: Settings) -> bool:
    named = all(isinstance(parameters[k], str) for k in ("reservoir", "encoding", "observables"))
    named = named and parameters["encoding"] in ROTATIONS
    return named and parameters["reservoir"] == "chain" and not parameters["disorder"]


def _without_measurements(circuit: QuantumCircuit) -> tuple[QuantumCircuit, list[int]]:
    """The gates, on the qubits that are used at all, and which of these are read."""
    circuit = without_opening_resets(normalise(circuit, keep_evolutions=True))
    steps = [step for step in circuit.data if step.name != "barrier"]
    used = sorted({circuit.find_bit(qubit).index for step in steps for qubit in step.qubits})
    if not used:
        raise ValueError("The circuit has no gates to study")
    place = {circuit.qubits[index]: new for new, index in enumerate(used)}
    gates, measured = QuantumCircuit(len(used)), set()
    for step in circuit.data:
        qubits = [place[qubit] for qubit in step.qubits if qubit in place]
        if step.name == "measure":
            measured.update(qubits)
        elif step.name == "barrier":
            if live := [qubit for qubit in qubits if qubit not in measured]:
                gates.barrier(live)
        elif step.clbits or step.name == "reset" or measured.intersection(qubits):
            raise ValueError(
                "A study takes only gates and final measurements, but the circuit has"
                f" {step.name!r}" + " after a measurement" * bool(measured.intersection(qubits))
            )
        else:
            gates.append(step.operation, qubits, copy=False)
    return gates, sorted(measured) or list(range(len(used)))
