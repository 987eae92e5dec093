"""The circuits among which a search chooses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from qiskit.quantum_info import PauliList

from qxor_common.checks import check_finite, invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bases import measurement_bases
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.encoding import check_encoding, count_angles
from qxor_qiskit.circuits.observables import BANKS, Observables, pauli_bank, pauli_names
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.spec import QELMSpec
from qxor_qiskit.models.reduction import THIN
from qxor_qiskit.models.scaling import Scaling, fit_scaling
from qxor_qiskit.models.validation import check_flag
from qxor_qiskit.models.width import FittedInputs, note_scaling

# Widths for `n_qubits=None`: enough pairs of qubits for a rich bank, and still quick to simulate.
NARROWEST, WIDEST = 8, 10
# The same-axis bank doubles with each qubit.
WIDEST_SAME_AXIS = 8
# Qubits that are not entangled are simulated in pairs, so many columns can each keep an angle.
WIDEST_UNENTANGLED = 20
_SEARCHED = ("n_qubits", "scale", "encoding", "time")


@dataclass(eq=False)
class SearchedCircuit:
    """One circuit, whose `meter` reads every bank at once; `columns` picks out each bank.

    Its alpha is 1, as scaling the rows instead lets one compiled circuit serve every alpha.
    A circuit that `follows` another is tried only at the alphas where that one did well.
    """

    spec: QELMSpec
    inputs: FittedInputs
    seed: int
    meter: Meter
    banks: list[Observables]
    columns: list[list[int]]
    follows: "SearchedCircuit | None"

    def angles(self, X: FloatArray) -> FloatArray:
        return self.inputs.scaling.apply(X) if self.inputs.scaling else X

    @cached_property
    def readings(self) -> list[Query]:
        """The circuit with each bank alone."""
        query = self.meter.query
        return [replace(query, observables=query.observables[each]) for each in self.columns]

    @cached_property
    def costs(self) -> list[int]:
        """For each bank: the circuits that a row takes, times (1 + the two-qubit gates of each)."""
        gates = 1 + self.meter.query.normal_circuit.num_nonlocal_gates()
        return [gates * len(measurement_bases(bank)) for bank in self.readings]


class FeatureChoice(NamedTuple):
    """A circuit at one alpha, read in one of its banks."""

    circuit: SearchedCircuit
    alpha: float
    bank: int

    @property
    def columns(self) -> list[int]:
        return self.circuit.columns[self.bank]

    @property
    def cost(self) -> int:
        return self.circuit.costs[self.bank]

    def settings(self) -> dict[str, object]:
        """The arguments that give a plain QELM this circuit."""
        shared = self.circuit.spec.parameters()
        own = {"alpha": self.alpha, "observables": self.circuit.banks[self.bank]}
        return {name: shared[name] for name in _SEARCHED} | own

    def query(self) -> Query:
        circuit = self.circuit
        return circuit.spec.replace(**self.settings()).build(*circuit.inputs[1:], circuit.seed)

    def meter(self) -> Meter:
        """The meter of `query`. It keeps its part of a measured grid, so as not to pay twice."""
        grid = self.circuit.meter.grid
        if series := grid.series:
            series = replace(
                series,
                frequencies=series.frequencies * self.alpha,
                values=series.values[..., self.columns],
                standard_errors=series.standard_errors[..., self.columns],
            )
        return replace(self.circuit.meter, query=self.query(), grid=replace(grid, series=series))


def list_alphas(search: QELMBase) -> list[float]:
    """The values of alpha that `search` lists."""
    return [check_finite("alpha", alpha) for alpha in _options("alpha", search.alpha)]


def list_circuits(
    search: QELMBase,
    executor: Executor,
    X: FloatArray,
    weights: FloatArray | None,
    seed: int,
    available: int,
    reduced: Scaling | None,
) -> Iterator[SearchedCircuit]:
    """Every combination of the other settings. Automatic widths are at most `available`.

    A scaling that has `reduced` the columns already serves them all.
    """
    shared, once = search.spec(), check_flag("measure_once", search.measure_once)
    times = [check_finite("time", time) for time in _options("time", shared.dynamics.time)]
    own_times = times != list(type(search).time)  # type: ignore[call-overload]
    automatic = _is(search.observables, "auto")
    banks = _banks(["same-axis-pairs", "weight-two"] if automatic else search.observables)

    n_columns, scales = (
        (reduced.n_angles, [shared.scale]) if reduced else _survey(shared.scale, X, weights)
    )
    templates = _templates(shared, n_columns, scales, min(WIDEST, available), once)
    families = [(each, times, banks) for each in templates]
    if automatic and not own_times:
        extra = _unentangled(shared, n_columns, scales, available, once)
        families += [(each, [0.0], [bank]) for each, bank in extra]

    scalings: dict[tuple[object, int], FittedInputs] = {}
    for template, times, banks in families:
        # Scaling many rows is slow, so templates that take as many angles share it.
        n_qubits = template.n_qubits or 0
        key = template.scale, min(n_columns, count_angles(template.encoding, n_qubits))
        if key not in scalings:
            scalings[key] = (
                FittedInputs(reduced, n_qubits, n_columns)
                if reduced
                else template.fit_inputs(X, weights, executor.backend)
            )
            note_scaling(executor, scalings[key].scaling)
        inputs = scalings[key]._replace(n_qubits=n_qubits)
        names = [_names(bank, n_qubits) for bank in banks]
        position = {name: index for index, name in enumerate(dict.fromkeys(chain(*names)))}
        columns = [[position[name] for name in bank] for bank in names]
        first: SearchedCircuit | None = None
        for time in times:
            spec = template.replace(alpha=1.0, time=time, observables=list(position))
            meter = Meter(executor, spec.build(n_qubits, inputs.n_inputs, seed), once=once)
            follows = None if own_times else first
            circuit = SearchedCircuit(spec, inputs, seed, meter, banks, columns, follows)
            first = first or circuit
            yield circuit


def _unentangled(
    shared: QELMSpec, n_columns: int, scales: list[bool | str], available: int, once: bool
) -> Iterator[tuple[QELMSpec, str]]:
    """Templates with banks that are worth trying only without evolution."""
    if n_columns <= WIDEST_SAME_AXIS:
        # Products over many qubits catch what no pair does, and evolution would only blur them.
        for each in _templates(shared, n_columns, scales, min(WIDEST_SAME_AXIS, available), once):
            if (each.n_qubits or 0) <= WIDEST_SAME_AXIS:
                yield each, "same-axis"
    elif min(n_columns, available) > WIDEST and _is(shared.encoding, "auto"):
        encoding = "angle" if n_columns <= WIDEST_UNENTANGLED else "dense"
        width = min(-(-n_columns // count_angles(encoding, 1)), WIDEST_UNENTANGLED, available)
        if shared.scale and not shared.stated_width():
            yield shared.replace(encoding=encoding, n_qubits=width), "same-axis-pairs"


def _survey(
    scale: bool | str, X: FloatArray, weights: FloatArray | None
) -> tuple[int, list[bool | str]]:
    """The number of columns in use, and the scalings worth trying."""
    if not scale:
        return X.shape[1], [scale]
    scaling = fit_scaling(X, X.shape[1], weights)
    if scale is True and 1 < scaling.n_angles <= WIDEST:
        variances = np.linalg.eigvalsh(np.cov(scaling.apply(X).T, aweights=weights, bias=True))
        if variances[0] < THIN * variances.mean():
            return scaling.n_angles, [True, "whiten"]
    return scaling.n_angles, [scale]


def _templates(
    shared: QELMSpec, n_columns: int, scales: list[bool | str], widest: int, once: bool
) -> Iterator[QELMSpec]:
    """Copies of `shared`, each with one scaling, encoding and width."""
    for scale in scales:
        encodings = _options("encoding", shared.encoding)
        if _is(shared.encoding, "auto"):
            encodings = _automatic_encodings(
                scale, n_columns, shared.stated_width() or widest, once
            )
        for encoding in encodings:
            spec = shared.replace(scale=scale, encoding=check_encoding(encoding))
            yield spec.replace(n_qubits=spec.stated_width() or _width(spec, n_columns, widest))


def _automatic_encodings(scale: bool | str, n_columns: int, width: int, once: bool) -> list[str]:
    if n_columns > width:
        return ["angle", "dense"] if scale else ["dense"]
    # Mixed angles share no period, so they have no short Fourier series.
    if once or n_columns == 1:
        return ["angle"]
    # Whitened axes have no meaning of their own for "angle" to preserve.
    if scale == "whiten":
        return ["mixed"]
    return ["angle", "mixed"] if n_columns < width else ["angle"]


def _width(template: QELMSpec, n_columns: int, widest: int) -> int:
    if n_columns > widest and not template.scale:
        return -(-n_columns // count_angles(template.encoding, 1))
    if template.encoding != "angle" or n_columns > widest:
        return widest
    # Every column is repeated equally often, unless that leaves too few pairs of qubits.
    even = widest - widest % n_columns
    return max(even, NARROWEST) if widest == WIDEST else even


def _options(name: str, value: object) -> list[Any]:
    if not isinstance(value, list | tuple | np.ndarray | range):
        return [value]
    if not len(value):
        raise invalid(name, "a value or a sequence with at least one", value)
    return value.tolist() if isinstance(value, np.ndarray) else list(value)


def _banks(observables: Observables) -> list[Observables]:
    """A list of Paulis is one bank; a list of such lists or of bank names is several."""
    options = _options("observables", observables)
    is_bank = [
        item in BANKS if isinstance(item, str) else isinstance(item, list | tuple | PauliList)
        for item in options
    ]
    return options if any(is_bank) else [observables]


def _names(bank: Observables, n_qubits: int) -> list[str]:
    if isinstance(bank, BitStrings):
        raise invalid("observables", "Paulis in a search", bank)
    return pauli_names(pauli_bank(bank, n_qubits))


def _is(value: object, name: str) -> bool:
    return isinstance(value, str) and value == name
