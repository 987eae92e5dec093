"""The results of one circuit at several rows: `Counts`, or `Arrays` where no shots were listed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit.quantum_info import PauliList
from scipy.sparse import csr_array

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.bit_strings import BitStrings, Readable, all_outcomes
from qxor_qiskit.exceptions import NotMeasured

_CELLS_AT_ONCE = 2**22
# Up to here, circuits share so many outcomes that each is best evaluated once for all.
_SHARED_BITS = 16
MAX_SHOTS = 10**9


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each outcome occurred, for one circuit after another.

    Attributes:
        bits: An outcome in each line. Its bit k is bit k % 8 of byte k // 8.
        counts: The shots that gave each outcome.
        sizes: How many lines each circuit has.
    """

    bits: NDArray[np.uint8]
    counts: NDArray[np.uint32]
    sizes: IndexArray

    @classmethod
    def from_dicts(cls, tables: Sequence[Mapping[str, int]], width: int) -> Self:
        """Keys are bit strings or hex, with bit 0 rightmost."""
        keys, size = list(chain.from_iterable(tables)), -(-width // 8)
        packed = {key: _number(key).to_bytes(size, "little") for key in set(keys)}
        bits = np.frombuffer(b"".join(map(packed.__getitem__, keys)), np.uint8).reshape(-1, size)
        values = chain.from_iterable(table.values() for table in tables)
        sizes = np.array(list(map(len, tables)), np.intp)
        return cls(bits, np.fromiter(values, np.uint32, len(keys)), sizes)

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[Mapping[str, np.ndarray]]) -> Self:
        """The inverse of `to_outcomes`, also after a passage through JSON."""
        bits, counts = ([one[name] for one in outcomes] for name in ("bits", "counts"))
        return cls(
            np.concatenate(bits).astype(np.uint8),
            np.concatenate(counts).astype(np.uint32),
            np.array(list(map(len, counts))),
        )

    @classmethod
    def joined(cls, blocks: Sequence["Counts"]) -> Self:
        columns = zip(*((one.bits, one.counts, one.sizes) for one in blocks), strict=True)
        return cls(*map(np.concatenate, columns))

    @cached_property
    def shots(self) -> FloatArray:
        return np.bincount(self._owners, self.counts, len(self.sizes)).astype(float)

    @property
    def nbytes(self) -> int:
        return self.bits.nbytes + self.counts.nbytes

    def each(self) -> list[tuple[NDArray[np.uint8], NDArray[np.uint32]]]:
        """The `bits` and `counts` of each circuit."""
        return [(self.bits[a:z], self.counts[a:z]) for a, z in pairwise(self._starts.tolist())]

    def to_outcomes(self) -> list[dict[str, np.ndarray]]:
        """One for each circuit, as a simulator returns them."""
        return [{"bits": bits, "counts": counts} for bits, counts in self.each()]

    def take(self, chosen: NDArray[np.bool_]) -> Self:
        lines = np.repeat(chosen, self.sizes)
        return type(self)(self.bits[lines], self.counts[lines], self.sizes[chosen])

    def flipped(self, flips: Sequence[int]) -> Self:
        """With these bits of every outcome inverted."""
        if not flips:
            return self
        mask = np.isin(range(8 * self.bits.shape[1]), flips)
        return replace(self, bits=self.bits ^ np.packbits(mask, bitorder="little"))

    def sums(self, read: Readable) -> FloatArray:
        """The totals over each circuit's shots, shaped (circuits, observables).

        They are whole numbers, and so the same in any order of adding.
        """
        width = read.num_qubits
        if width > _SHARED_BITS:
            return np.array([_sums(*one, read) for one in self.each()]).reshape(-1, len(read))
        numbers = self.bits @ 256 ** np.arange(self.bits.shape[1], dtype=np.int32)
        occurs = np.bincount(numbers, minlength=2**width) > 0
        table = csr_array(
            (self.counts.astype(float), (np.cumsum(occurs) - 1)[numbers], self._starts),
            shape=(len(self.sizes), occurs.sum()),
        )
        return _weighted(table, all_outcomes(width)[occurs], read)

    @property
    def _starts(self) -> IndexArray:
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @property
    def _owners(self) -> IndexArray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)


@dataclass(frozen=True, eq=False)
class Arrays:
    """An entry of `table` for each circuit.

    It is the probability of each outcome, a density matrix, or the mean of each of `read`. Only
    means can rest on `shots`, which are otherwise 1.
    """

    kind: Literal["probabilities", "states", "means"]
    table: np.ndarray
    shots: FloatArray
    read: Readable | None = None

    @classmethod
    def of(
        cls,
        kind: Literal["probabilities", "states", "means"],
        entries: Sequence | np.ndarray,
        shots: int = 0,
        read: Readable | None = None,
    ) -> Self:
        return cls(kind, np.array(entries), np.full(len(entries), shots or 1.0, float), read)

    @property
    def nbytes(self) -> int:
        return self.table.nbytes

    def take(self, chosen: NDArray[np.bool_]) -> Self:
        return replace(self, table=self.table[chosen], shots=self.shots[chosen])

    def flipped(self, flips: Sequence[int]) -> Self:
        """With these bits of every outcome inverted."""
        if not flips:
            return self
        if self.read is None:
            order = np.arange(self.table.shape[1]) ^ sum(1 << bit for bit in flips)
            return replace(self, table=self.table[:, order])
        if isinstance(self.read, BitStrings):
            return replace(self, read=flipped(self.read, flips))
        return replace(self, table=self.table * (-1.0) ** self.read.z[:, list(flips)].sum(axis=1))

    def sums(self, read: Readable) -> FloatArray:
        """Each mean times the shots, shaped (circuits, observables)."""
        if self.kind == "means":
            return self.table[:, self._columns(read)] * self.shots[:, None]
        if self.kind == "states" and isinstance(read, PauliList):
            return np.einsum("nij,pji->np", self.table, read.to_matrix(array=True)).real
        chances = self.table.diagonal(0, 1, 2).real if self.kind == "states" else self.table
        # A sparse product adds in one order, whatever the BLAS and the other rows.
        return _weighted(csr_array(chances), all_outcomes(read.num_qubits), read)

    def _columns(self, read: Readable) -> list[int] | slice:
        if read is self.read:
            return slice(None)
        assert self.read is not None
        column = {name: at for at, name in enumerate(_identities(self.read))}
        if not column.keys() >= set(wanted := _identities(read)):
            raise NotMeasured(
                "The record lacks some of these observables: its simulation computed only those "
                "that were asked for. `measure` with `shots` keeps the counts"
            )
        return [column[name] for name in wanted]


Outcomes: TypeAlias = Counts | Arrays


def widened(
    read: Readable,
    places: Sequence[int] | IndexArray,
    width: int,
    own: list[int] | slice = slice(None),
) -> Readable:
    """The same observables among `width` qubits or bits, with their `own` ones at `places`."""
    z, other = np.zeros((2, len(read), width), dtype=bool)
    z[:, places] = read.z[:, own]
    if isinstance(read, BitStrings):
        other[:, places] = read.ones[:, own]
        return BitStrings(z, other)
    other[:, places] = read.x[:, own]
    return PauliList.from_symplectic(z, other, read.phase)


def flipped(read: Readable, flips: Sequence[int]) -> Readable:
    """What to read in place of `read` where these bits are inverted. Products change only sign."""
    if not (flips and isinstance(read, BitStrings)):
        return read
    return BitStrings(read.z, read.ones ^ (read.z & np.isin(range(read.num_qubits), flips)))


def check_counts(counts: Mapping[str, int], width: int, subject: str) -> None:
    """Refuse what is not whole numbers of shots, on outcomes of the `width` bits measured."""
    if not all(count >= 0 and count % 1 == 0 for count in counts.values()):
        raise RuntimeError(f"{subject} counts that are not whole numbers of shots")
    if max(map(_number, counts), default=0) >> width:
        raise RuntimeError(f"{subject} outcomes wider than the {width} bits measured")
    # Hex does not show its width.
    if any(len(key.replace(" ", "")) < width for key in counts if key[:2] != "0x"):
        raise RuntimeError(f"{subject} outcomes narrower than the {width} bits measured")


def _sums(packed: NDArray[np.uint8], counts: NDArray[np.uint32], read: Readable) -> FloatArray:
    """Of one wide circuit. Products of two bits all come from one matrix product."""
    bits = np.unpackbits(packed, axis=1, count=read.num_qubits, bitorder="little")
    sizes = read.z.sum(axis=1) if isinstance(read, PauliList) else np.zeros(1)
    if not 1 <= sizes.min() <= sizes.max() <= 2:
        return _weighted(counts[None].astype(float), bits, read)[0]
    # Single precision is exact for whole numbers up to 2^24.
    kind: type = np.float32 if counts.sum() < 2**24 else np.float64
    signs: np.ndarray = 1 - 2 * bits.astype(kind)
    weights: np.ndarray = counts.astype(kind)
    first, last = read.z.argmax(axis=1), read.num_qubits - 1 - read.z[:, ::-1].argmax(axis=1)
    sums = (weights @ signs)[first].astype(float)
    if (pairs := sizes == 2).any():
        sums[pairs] = (signs.T * weights @ signs)[first[pairs], last[pairs]]
    return sums


def _weighted(
    weights: FloatArray | csr_array, outcomes: NDArray[np.uint8], read: Readable
) -> FloatArray:
    """Each observable's values on the `outcomes`, summed with each row of `weights`."""
    bits, step = outcomes.astype(np.float32), max(1, _CELLS_AT_ONCE // len(outcomes))
    parts = [slice(start, start + step) for start in range(0, len(read), step)]
    if isinstance(read, BitStrings):
        return np.hstack([weights @ read[part].matches(bits) for part in parts])
    return np.hstack([weights @ (1 - 2 * (bits @ read.z[part].T % 2)) for part in parts])


def _identities(read: Readable) -> list[bytes]:
    ones = read.ones if isinstance(read, BitStrings) else read.z[:, :0]
    return [row.tobytes() for row in np.hstack([read.z, ones])]


def _number(key: str) -> int:
    return int(key, 16) if key[:2] == "0x" else int(key.replace(" ", ""), 2)
