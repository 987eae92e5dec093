"""What a model reads: Paulis, named as in "X0" and "Z0 Z1", their sums, or probabilities."""

import re
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise, product
from math import comb
from typing import NamedTuple, TypeAlias

import numpy as np
from qiskit.quantum_info import Pauli, PauliList, SparsePauliOp

from qxor_common.checks import invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bit_strings import BitStrings, Readable

BANKS = ("weight-one", "weight-two", "same-axis", "same-axis-pairs", "disjoint-pairs")
MAX_OBSERVABLES = 200_000
# On more qubits than this, "same-axis-pairs" keeps to neighbours, so its size grows linearly.
ALL_PAIRS_QUBITS = 12

_FACTOR = re.compile(r"([XYZ])(\d+)")
_Factors = Iterable[tuple[str, int]]


Observables: TypeAlias = str | Readable | SparsePauliOp | Sequence[str | Pauli | SparsePauliOp]


class Reading(NamedTuple):
    """What is measured, any matrix that sums its values into features, and the features' names."""

    measured: Readable
    sums: FloatArray | None
    names: list[str]


def parse_observables(observables: Observables, n_qubits: int) -> Reading:
    """Whatever `pauli_bank` takes, "probabilities", `BitStrings`, or a list with operators."""
    if isinstance(observables, str) and observables == "probabilities":
        if 2**n_qubits > MAX_OBSERVABLES:
            raise _too_many(observables, n_qubits)
        observables = BitStrings.every(range(n_qubits), n_qubits)
    if isinstance(observables, BitStrings):
        return Reading(observables, None, value_names(observables))
    if isinstance(observables, SparsePauliOp):
        observables = [observables]
    if isinstance(observables, list | tuple) and any(
        isinstance(one, SparsePauliOp) for one in observables
    ):
        return _sums_of_paulis(observables, n_qubits)
    paulis = pauli_bank(observables, n_qubits)
    return Reading(paulis, None, pauli_names(paulis))


def value_names(measured: Readable) -> list[str]:
    """Names such as "Z0 Z1" for Paulis, and "P(01)" for bit strings, with qubit 0 rightmost."""
    if isinstance(measured, BitStrings):
        return [f"P({label})" for label in measured.to_labels()]
    return [name or "I" for name in pauli_names(measured)]


def pauli_bank(observables: Observables | Iterable[str], n_qubits: int) -> PauliList:
    """A named bank, or the listed Paulis.

    "weight-one" and "weight-two" are all Paulis on up to that many qubits. "same-axis" is all
    products of X alone, Y alone or Z alone, which is everything that three circuits can tell.
    "same-axis-pairs" is those of them on one or two qubits; beyond 12 qubits, on neighbours only.
    "disjoint-pairs" is all Paulis on the qubits (0, 1), on (2, 3) and so on.
    An item of a list is a name such as "Z0 Z1", or a full Qiskit label, with qubit 0 rightmost.
    """
    terms = []
    if isinstance(observables, str):
        if observables in BANKS:
            terms = _named_bank(observables, n_qubits)
    elif isinstance(observables, Iterable) and not isinstance(observables, SparsePauliOp):
        terms = [_parse(item, n_qubits) for item in observables]
    if not terms:
        raise invalid("observables", f"a list of Paulis or one of {BANKS}", observables)
    z, x = np.zeros((2, len(terms), n_qubits), dtype=bool)
    for row, factors in enumerate(terms):
        for letter, qubit in factors:
            z[row, qubit], x[row, qubit] = letter != "X", letter != "Z"
    return PauliList.from_symplectic(z, x)


def pauli_names(paulis: PauliList) -> list[str]:
    letters = np.array(["I", "X", "Z", "Y"])[paulis.x + 2 * paulis.z]
    return [" ".join(f"{row[q]}{q}" for q in np.flatnonzero(row != "I")) for row in letters]


def _named_bank(name: str, n_qubits: int) -> list[_Factors]:
    """Lower weights come first, so every bank begins X0, Y0, Z0, X1."""
    if name == "same-axis-pairs":
        bonds = pairwise(range(n_qubits))
        couples = bonds if n_qubits > ALL_PAIRS_QUBITS else combinations(range(n_qubits), 2)
        products = [[(axis, first), (axis, second)] for first, second in couples for axis in "XYZ"]
        return [*_named_bank("weight-one", n_qubits), *products]
    if name == "disjoint-pairs":
        firsts, axes = range(0, n_qubits - 1, 2), list(product("XYZ", repeat=2))
        products = [[(a, first), (b, first + 1)] for first in firsts for a, b in axes]
        return [*_named_bank("weight-one", n_qubits), *products]
    if name == "same-axis":
        spellings = [[letter * weight for letter in "XYZ"] for weight in range(1, n_qubits + 1)]
    else:
        pairs = [first + second for first, second in product("XYZ", repeat=2)]
        spellings = [list("XYZ")] if name == "weight-one" else [list("XYZ"), pairs]
    if sum(len(words) * comb(n_qubits, len(words[0])) for words in spellings) > MAX_OBSERVABLES:
        raise _too_many(name, n_qubits)
    return [
        zip(word, qubits, strict=True)
        for words in spellings
        for qubits in combinations(range(n_qubits), len(words[0]))
        for word in words
    ]


def _too_many(name: str, n_qubits: int) -> ValueError:
    return ValueError(
        f"`observables` must number at most {MAX_OBSERVABLES:,}, but {name!r} has more on"
        f" {n_qubits} qubits: list the ones that you need"
    )


def _sums_of_paulis(items: Sequence[str | Pauli | SparsePauliOp], n_qubits: int) -> Reading:
    """Each distinct Pauli string is measured once, however many operators have it."""
    places: dict[str, int] = {}
    entries, names = [], []
    for column, item in enumerate(items):
        if isinstance(item, SparsePauliOp):
            if item.num_qubits != n_qubits:
                raise invalid("observables", f"operators on {n_qubits} qubits", item.num_qubits)
            operator, name = hermitian(item, "observables"), f"operator {column}"
        else:
            operator = SparsePauliOp(pauli_bank([item], n_qubits))
            [name] = pauli_names(operator.paulis)
        names.append(name)
        for label, factor in operator.to_list():
            entries.append((places.setdefault(label, len(places)), column, factor.real))
    sums = np.zeros((len(places), len(items)))
    for row, column, factor in entries:
        sums[row, column] = factor
    return Reading(PauliList(list(places)), sums, names)


def hermitian(operator: SparsePauliOp, name: str) -> SparsePauliOp:
    """`operator` with each term once and real coefficients. `name` is the argument to blame."""
    if operator.parameters or not np.isfinite(operator.coeffs.astype(complex)).all():
        raise ValueError(f"`{name}` must have a finite number as each coefficient")
    operator = SparsePauliOp(operator.paulis, operator.coeffs.astype(complex))
    operator = operator.simplify(atol=0, rtol=0)
    if not np.allclose(operator.coeffs.imag, 0, atol=1e-12):
        raise ValueError(f"`{name}` must be Hermitian, but has a complex coefficient")
    return SparsePauliOp(operator.paulis, operator.coeffs.real)


def _parse(item: str | Pauli, n_qubits: int) -> _Factors:
    text = item.to_label() if isinstance(item, Pauli) else str(item)
    factors = []
    if re.fullmatch(f"[IXYZ]{{{n_qubits}}}", text):
        factors = [(letter, qubit) for qubit, letter in enumerate(text[::-1]) if letter != "I"]
    elif not _FACTOR.sub("", text).strip():
        factors = [(letter, int(qubit)) for letter, qubit in _FACTOR.findall(text)]
    qubits = {qubit for _, qubit in factors}
    if not factors or len(qubits) < len(factors) or max(qubits) >= n_qubits:
        raise ValueError(
            f"Each of `observables` must act on distinct qubits from 0 to {n_qubits - 1}, written"
            f" like 'X0 Z1' or as a Qiskit label of {n_qubits} letters, but one is {text!r}"
        )
    return factors
