"""Banks of Pauli observables, named as in "X0" and "Z0 Z1"."""

import re
from collections.abc import Iterable
from itertools import combinations, product
from math import comb

import numpy as np
from qiskit.quantum_info import Pauli, PauliList

from qxor_nmr.checks import invalid

BANKS = {"weight-one": 1, "weight-two": 2}
MAX_OBSERVABLES = 200_000
_FACTOR = re.compile(r"([XYZ])(\d+)")
_Factors = Iterable[tuple[str, int]]


def pauli_bank(observables: str | Iterable[str | Pauli], n_qubits: int) -> PauliList:
    """Every Pauli on up to one or two qubits, or the listed ones.

    An item of a list is a name such as "Z0 Z1", or a full Qiskit label, with qubit 0 rightmost.
    """
    if (
        isinstance(observables, PauliList)
        and observables.num_qubits == n_qubits
        and not observables.phase.any()
    ):
        return observables.copy()
    if isinstance(observables, str) and observables in BANKS:
        return PauliList.from_symplectic(*_up_to_weight(BANKS[observables], n_qubits))
    if not isinstance(observables, str) and isinstance(observables, Iterable):
        terms = [_parse(item, n_qubits) for item in observables]
        if terms:
            return PauliList.from_symplectic(*_symplectic(terms, n_qubits))
    raise invalid("observables", "'weight-one', 'weight-two' or a list of Paulis", observables)


def pauli_names(paulis: PauliList) -> list[str]:
    letters = np.array(["I", "X", "Z", "Y"])[paulis.x + 2 * paulis.z]
    return [" ".join(f"{row[q]}{q}" for q in np.flatnonzero(row != "I")) for row in letters]


def _up_to_weight(max_weight: int, n_qubits: int) -> tuple[np.ndarray, np.ndarray]:
    count = sum(3**weight * comb(n_qubits, weight) for weight in range(1, max_weight + 1))
    if count > MAX_OBSERVABLES:
        raise ValueError(
            f"`observables` must number at most {MAX_OBSERVABLES:,}, but that bank has {count:,}"
            f" on {n_qubits} qubits: list the ones that you need"
        )
    terms: list[_Factors] = [
        zip(letters, qubits, strict=True)
        for weight in range(1, max_weight + 1)
        for qubits in combinations(range(n_qubits), weight)
        for letters in product("XYZ", repeat=weight)
    ]
    return _symplectic(terms, n_qubits)


def _symplectic(terms: list[_Factors], n_qubits: int) -> tuple[np.ndarray, np.ndarray]:
    z, x = np.zeros((2, len(terms), n_qubits), dtype=bool)
    for row, factors in enumerate(terms):
        for letter, qubit in factors:
            z[row, qubit], x[row, qubit] = letter != "X", letter != "Z"
    return z, x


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
