"""The circuits among which `QELMClassifierCV` chooses."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import chain, product
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import PauliList

from qxor_nmr.checks import invalid
from qxor_qiskit.circuits.encoding import check_encoding, count_angles
from qxor_qiskit.circuits.paulis import BANKS, pauli_bank, pauli_names
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.query import FloatArray, Query
from qxor_qiskit.models.qelm_base import QELMBase
from qxor_qiskit.models.qelm_features import QELMFeatures
from qxor_qiskit.models.scaling import fit_scaling

# Widths for `n_qubits=None`: enough pairs of qubits for a rich bank, and still quick to simulate.
NARROWEST, WIDEST = 8, 10
# Whitening is tried when some direction has less than this share of the mean variance.
_THIN = 0.1
_SEARCHED = ("n_qubits", "scale", "encoding", "alpha", "time")


@dataclass(eq=False)
class Candidate:
    """One circuit, whose `query` measures every bank at once; `columns` picks out each bank."""

    features: QELMFeatures
    query: Query
    banks: list[Any]
    columns: list[list[int]]
    measured: dict[str, Any] = field(default_factory=dict)

    def settings(self, bank: int) -> dict[str, Any]:
        chosen = {name: getattr(self.features, name) for name in _SEARCHED}
        return chosen | {"observables": self.banks[bank]}

    def query_for(self, bank: int) -> Query:
        return replace(self.query, observables=self.query.observables[self.columns[bank]])

    def measure(self, executor: Executor, X: FloatArray) -> FloatArray:
        return self.features._measure_with(executor, self.query, X, self.measured)


def list_candidates(
    search: QELMBase, X: FloatArray, weights: FloatArray | None, seed: Any
) -> list[Candidate]:
    """Every combination of the settings that `search` lists."""
    shared = {name: getattr(search, name) for name in QELMFeatures._get_param_names()}
    banks = _banks(search.observables)
    times = _options("time", search.time)
    if _is_timeless(search.reservoir) and search.time == type(search).time:
        times = [QELMFeatures.time]
    if not isinstance(seed, int | np.integer):
        # One draw for all, so that every candidate has the same disorder.
        seed = int(np.random.default_rng(seed).integers(2**32))

    candidates = []
    for template in _templates(QELMFeatures(**shared), X, weights):
        n_qubits, n_inputs = template._fit_inputs(X, weights)
        names = [pauli_names(pauli_bank(bank, n_qubits)) for bank in banks]
        position = {name: index for index, name in enumerate(dict.fromkeys(chain(*names)))}
        columns = [[position[name] for name in bank] for bank in names]
        observables = pauli_bank(position, n_qubits)
        for alpha, time in product(_options("alpha", search.alpha), times):
            features = copy(template).set_params(n_qubits=n_qubits, alpha=alpha, time=time)
            features.observables = observables
            query = features._build_query(n_qubits, n_inputs, seed)
            candidates.append(Candidate(features, query, banks, columns))
    return candidates


def _templates(
    settings: QELMFeatures, X: FloatArray, weights: FloatArray | None
) -> Iterator[QELMFeatures]:
    """Copies of `settings`, each with one width, scaling and encoding."""
    n_columns, scales = X.shape[1], [settings.scale]
    if settings.scale:
        scaling = fit_scaling(X, n_columns, weights)
        n_columns = scaling.n_angles
        if settings.scale is True and 1 < n_columns <= WIDEST:
            covariance = np.cov(scaling.apply(X).T, aweights=weights, bias=True)
            variances = np.linalg.eigvalsh(covariance)
            if variances[0] < _THIN * variances.mean():
                scales.append("whiten")

    automatic = isinstance(settings.encoding, str) and settings.encoding == "auto"
    for scale in scales:
        template = copy(settings).set_params(scale=scale, encoding="angle")
        encodings = _options("encoding", settings.encoding)
        if automatic:
            encodings = _automatic_encodings(template, n_columns)
        for encoding in encodings:
            template.encoding = check_encoding(encoding)
            n_qubits = template._stated_width() or _width(template, n_columns)
            yield copy(template).set_params(n_qubits=n_qubits)


def _automatic_encodings(template: QELMFeatures, n_columns: int) -> list[str]:
    width = template._stated_width() or WIDEST
    if n_columns > width:
        return ["angle", "dense"] if template.scale else ["dense"]
    # Mixed angles share no period, so they have no short Fourier series.
    if template.measure_once or n_columns == 1:
        return ["angle"]
    # Whitened axes have no meaning of their own for "angle" to preserve.
    if template.scale == "whiten":
        return ["mixed"]
    return ["angle", "mixed"] if n_columns < width else ["angle"]


def _width(template: QELMFeatures, n_columns: int) -> int:
    if n_columns > WIDEST and not template.scale:
        return -(-n_columns // count_angles(template.encoding, 1))
    # Every column is repeated equally often, where that leaves enough qubits.
    even = WIDEST - WIDEST % n_columns
    return max(even, NARROWEST) if template.encoding == "angle" and even else WIDEST


def _options(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | np.ndarray | range):
        return [value]
    if not len(value):
        raise invalid(name, "a value or a sequence with at least one", value)
    return value.tolist() if isinstance(value, np.ndarray) else list(value)


def _banks(observables: Any) -> list[Any]:
    """A list of Paulis is one bank; a list of such lists or of bank names is several."""
    options = _options("observables", observables)
    is_bank = [
        item in BANKS if isinstance(item, str) else isinstance(item, list | tuple | PauliList)
        for item in options
    ]
    return options if any(is_bank) else [observables]


def _is_timeless(reservoir: Any) -> bool:
    return (
        reservoir == "random"
        if isinstance(reservoir, str)
        else isinstance(reservoir, QuantumCircuit | None)
    )
