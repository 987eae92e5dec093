"""What is quantum about a fitted model, and how well a classical one imitates it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from qiskit.circuit import CircuitInstruction, QuantumCircuit
from qiskit.quantum_info import Statevector
from scipy.stats import entropy
from sklearn.base import is_classifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict

from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.circuits.observables import pauli_bank
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.transforms.rewriting import entangles
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fourier import spectrum
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.width import ideal_executor

# A cut's entropy takes the state of the qubits whose gates lead up to it. These are the limits.
_WIDEST_STATE, _MOST_CUTS = 16, 11
# Beyond so many qubits, states are slow, and only a few rows are taken.
_NARROW, _FEW_ROWS = 10, 8
_SPREAD_ROWS, _SURROGATE_ROWS = 32, 500
# Spectra are found for one input after another, until they have taken so many rows.
_SPECTRUM_ROWS = 200
_DEPTHS = (0.25, 0.5)
# Entropies and coefficients below this are rounding error.
_NOTHING = 1e-9
# A surrogate that explains this share of a model's variance imitates it closely.
_CLOSE = 0.95

Run = Callable[[Query, FloatArray], FloatArray]


@dataclass(frozen=True, eq=False)
class Quantumness:
    """The `quantum` part of a diagnosis. All of it is without noise.

    Attributes
    ----------
    entanglement : DataFrame
        For up to 11 places to `cut` the line of qubits, each after so many, the von Neumann
        `entropy` in bits, as the mean of up to 32 rows, or 8 beyond 10 qubits. It is NaN where over
        16 qubits lead to the cut.
    qubit_entropy : float
        The mean entropy of one qubit, which is known at any width.
    concentration : DataFrame
        The median feature's `spread` over the rows, for circuits of fewer `qubits`, or cut short at
        a smaller two-qubit `depth`.
    spectrum : DataFrame
        As one `input` varies and the others stay at their medians, each feature is the sum of
        c exp(i `frequency` x). A column for each feature has c, and `amplitude` has their RMS.
        Negative frequencies have the conjugates. It covers the first inputs that have a period.
    surrogate_r2, surrogate_agreement : float
        How closely kernel ridge regression on the angles gives the model's outputs on held-out
        rows: as R², and for a classifier as the share of equal labels.
    conclusion : str
        The findings in three sentences.
    """

    entanglement: pd.DataFrame
    qubit_entropy: float
    concentration: pd.DataFrame
    spectrum: pd.DataFrame
    surrogate_r2: float
    surrogate_agreement: float
    conclusion: str = ""


def quantumness(
    model: QuantumEstimator, rows: FloatArray, values: FloatArray, executor: Executor
) -> Quantumness:
    """`values` are the features of the angles `rows`, as `executor` gives them."""
    query, weights = model.query_, model.circuit_weights_

    def run(asked: Query, angles: FloatArray) -> FloatArray:
        is_ideal = executor.is_exact or asked.circuit.num_qubits < query.circuit.num_qubits
        engine = ideal_executor(asked) if is_ideal else executor
        return engine.expectations(asked, angles, weights)

    # Sorted, so that the order of the rows changes nothing.
    some = rows[np.lexsort(rows.T)][:: -(-len(rows) // _SPREAD_ROWS)]
    singles = replace(query, observables=pauli_bank("weight-one", query.circuit.num_qubits))
    lengths = np.linalg.norm(run(singles, some).reshape(-1, 3), axis=1).clip(max=1)
    step = 1 if query.circuit.num_qubits <= _NARROW else -(-len(some) // _FEW_ROWS)
    bound = [_bound(query, row, weights) for row in some[step // 2 :: step]]
    spreads = []
    for own in _smaller(model):
        spread = np.median(run(own, some[:, : len(own.inputs)]).std(axis=0))
        spreads.append((own.circuit.num_qubits, own.normal_circuit.depth(entangles), spread))
    found = Quantumness(
        _entanglement(bound),
        float(np.mean(entropy([1 + lengths, 1 - lengths], base=2))),
        pd.DataFrame(spreads, columns=["qubits", "depth", "spread"]).drop_duplicates(),
        _spectrum(query, np.median(rows, axis=0), weights, run),
        *_surrogate(rows, model._scores(values), is_classifier(model)),
    )
    return replace(found, conclusion=_conclusion(found, model))


def _bound(query: Query, row: FloatArray, weights: FloatArray) -> QuantumCircuit:
    values = dict(zip((*query.inputs, *query.weights), (*row, *weights), strict=True))
    return query.normal_circuit.assign_parameters(values, strict=False)


def _entanglement(circuits: list[QuantumCircuit]) -> pd.DataFrame:
    width = circuits[0].num_qubits
    cuts = np.unique(np.linspace(1, width - 1, min(width - 1, _MOST_CUTS)).round().astype(int))
    entropies = [list(_cut_entropies(circuit, cuts.tolist())) for circuit in circuits]
    return pd.DataFrame({"cut": cuts, "entropy": np.mean(entropies, axis=0)})


def _cut_entropies(circuit: QuantumCircuit, cuts: list[int]) -> Iterator[float]:
    """Gates on one side that follow the last across a cut cannot change its entropy."""
    index = {qubit: at for at, qubit in enumerate(circuit.qubits)}
    steps = [
        (one, [index[q] for q in one.qubits]) for one in circuit.data if not one.is_directive()
    ]
    whole = _state(steps, range(len(index))) if len(index) <= _WIDEST_STATE else None
    for cut in cuts:
        reached, needed = set[int](), []
        for step, qubits in reversed(steps if whole is None else []):
            if min(qubits) < cut <= max(qubits) or not reached.isdisjoint(qubits):
                reached.update(qubits)
                needed.append((step, qubits))
        if len(reached) > _WIDEST_STATE:
            yield np.nan
            continue
        state = _state(needed[::-1], sorted(reached)) if whole is None else whole
        below = sum(qubit < cut for qubit in reached) if whole is None else cut
        schmidt = np.linalg.svd(state.reshape(-1, 2**below), compute_uv=False)
        yield float(entropy(schmidt**2, base=2))


def _state(
    steps: list[tuple[CircuitInstruction, list[int]]], qubits: Sequence[int]
) -> ComplexArray:
    circuit = QuantumCircuit(len(qubits))
    for step, own in steps:
        circuit.append(step.operation, list(map(qubits.index, own)), copy=False)
    return Statevector(circuit).data if qubits else np.ones(1, complex)


def _smaller(model: QuantumEstimator) -> Iterator[Query]:
    """The model's query on fewer qubits, if its circuit fits any width, and then less deep."""
    query = model.query_
    if isinstance(model, QELMBase):
        spec = model.spec().replace(**getattr(model, "best_params_", {}))
        is_free = not spec.replace(n_qubits=None).stated_width()
        for width in (one for one in (2, 4, 8, 16) if is_free and one < query.circuit.num_qubits):
            share = len(query.inputs) * width / query.circuit.num_qubits
            # Listed observables may not fit.
            with suppress(ValueError):
                yield spec.build(width, max(1, int(share)), model.random_state)
    circuit = query.normal_circuit
    for share in _DEPTHS:
        yield replace(query, circuit=_cut_short(circuit, round(share * circuit.depth(entangles))))
    yield query


def _cut_short(circuit: QuantumCircuit, depth: int) -> QuantumCircuit:
    short, depths = circuit.copy_empty_like(), dict.fromkeys(circuit.qubits, 0)
    for step in (one for one in circuit.data if not one.is_directive()):
        own = max(map(depths.__getitem__, step.qubits), default=0) + entangles(step)
        depths.update(dict.fromkeys(step.qubits, own))
        if own <= depth:
            short.append(step, copy=False)
    return short


def _spectrum(query: Query, middle: FloatArray, weights: FloatArray, run: Run) -> pd.DataFrame:
    labels, coefficients, taken = [], [np.empty((0, query.n_values), complex)], 0
    fixed = dict(zip((*query.inputs, *query.weights), (*middle, *weights), strict=True))
    for at, own in enumerate(query.inputs):
        if taken >= _SPECTRUM_ROWS:
            break
        others = {one: value for one, value in fixed.items() if one != own}
        circuit = query.normal_circuit.assign_parameters(others, strict=False)
        try:
            (base,), (size,) = spectrum(Query(circuit, query.observables, (own,)))
        except ValueError:
            # Its angles have no common period.
            taken += _SPECTRUM_ROWS // 10
            continue
        if size > _SPECTRUM_ROWS * 5:
            continue
        rows, taken = np.tile(middle, (size, 1)), taken + size
        rows[:, at] = 2 * np.pi * np.arange(size) / (size * base)
        coefficients.append(np.fft.rfft(run(query, rows), axis=0) / size)
        labels += [(at, base * multiple) for multiple in range(size // 2 + 1)]
    table = pd.DataFrame(labels, columns=["input", "frequency"])
    each = pd.DataFrame(np.vstack(coefficients), columns=query.names)
    return pd.concat(
        [table.assign(amplitude=np.sqrt((each.abs() ** 2).mean(axis=1))), each], axis=1
    )


def _surrogate(rows: FloatArray, outputs: FloatArray, classifies: bool) -> tuple[float, float]:
    some = slice(None, None, 1 + len(rows) // _SURROGATE_ROWS)
    rows, first = np.unique(rows[some], axis=0, return_index=True)
    outputs, mean = outputs[some][first], outputs.mean(axis=0)
    if len(rows) < 10 or not outputs.std(axis=0).any():
        return np.nan, np.nan
    folds, unit = KFold(5, shuffle=True, random_state=0), 1 / (rows.var(axis=0).sum() + _NOTHING)
    imitations = []
    for gamma in unit * np.array([0.05, 0.3, 2.0]):
        surrogate = KernelRidge(1e-4, kernel="rbf", gamma=gamma)
        imitations.append(mean + cross_val_predict(surrogate, rows, outputs - mean, cv=folds))
    best = min(imitations, key=lambda one: np.sum((one - outputs) ** 2))
    agreement = np.mean(best.argmax(axis=1) == outputs.argmax(axis=1)) if classifies else np.nan
    return r2_score(outputs, best, multioutput="variance_weighted"), float(agreement)


def _conclusion(found: Quantumness, model: QuantumEstimator) -> str:
    circuit, most = model.query_.normal_circuit, found.entanglement["entropy"].max()
    subject = f"The {circuit.num_qubits}-qubit circuit"
    if not circuit.depth(entangles) or max(np.nan_to_num(most), found.qubit_entropy) < _NOTHING:
        first = f"{subject} creates no entanglement, so the model is classical."
    else:
        first = f"{subject} entangles the average qubit by {found.qubit_entropy:.2g} bits"
        first += "." if np.isnan(most) else f", and its most entangled cut by {most:.2g}."
    if np.isnan(found.surrogate_r2):
        second = "There were too few different rows to fit a classical surrogate."
    else:
        how = "closely" if found.surrogate_r2 >= _CLOSE else "only in part"
        second = (
            f"A classical kernel regression imitates its outputs {how}, with a held-out R² of "
            f"{found.surrogate_r2:.3f}"
        )
        same = found.surrogate_agreement
        second += "." if np.isnan(same) else f" and the same label for {same:.0%} of rows."
    third = "These figures are from a simulation without noise."
    if getattr(model, "adapt", False):
        third = (
            "These figures are from a simulation without noise; on a noisy device, the model is "
            "corrected with classically computed values of reference rows."
        )
    return f"{first} {second} {third}"
