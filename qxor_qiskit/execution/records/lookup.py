"""Finding a query's rows among the calls of a record."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.jobs.recognition import TOLERANCE
from qxor_qiskit.execution.raw.records import CallRecord, QueryRecord
from qxor_qiskit.execution.raw.row_keys import row_keys


class Holder(NamedTuple):
    """One measurement of a row."""

    call: CallRecord
    query: QueryRecord
    row: int


class RowIndex:
    """The rows of some calls, by the gates of their circuit and then by its angles."""

    def __init__(self, calls: Sequence[CallRecord]) -> None:
        self._queries: defaultdict[str, list[tuple[CallRecord, QueryRecord]]] = defaultdict(list)
        for call in calls:
            for query in call.queries:
                self._queries[query.keys.gates].append((call, query))
        self._trees: dict[str, tuple[KDTree, list[list[Holder]]]] = {}

    def find(
        self, query: Query, rows: FloatArray, within: float = TOLERANCE
    ) -> list[list[Holder]] | None:
        """Each row's measurements, oldest first, or None if there is no circuit of these gates."""
        gates, sums = row_keys(query, rows)
        if gates not in self._queries:
            return None
        if gates not in self._trees:
            self._trees[gates] = _indexed(self._queries[gates])
        tree, holders = self._trees[gates]
        nearest = tree.query(sums, p=np.inf, distance_upper_bound=within)[1]
        return [holders[at] for at in nearest.tolist()]

    def with_references(self, query: Query) -> list[QueryRecord]:
        """Those queries with the same gates that have reference rows."""
        gates = row_keys(query, np.empty((0, 0))).gates
        return [one for _, one in self._queries.get(gates, ()) if one.n_references]


def _indexed(held: list[tuple[CallRecord, QueryRecord]]) -> tuple[KDTree, list[list[Holder]]]:
    """A tree of the different keys, and the holders of each. One more, empty list is for a miss."""
    keys = np.vstack([query.keys.sums for _, query in held])
    distinct, inverse = np.unique(keys, axis=0, return_inverse=True)
    tree, size = KDTree(distinct), len(distinct)
    # Copies of a row may differ in their last bits.
    close = tree.query_pairs(1e-10, p=np.inf, output_type="ndarray")
    count, kinds = connected_components(coo_array((np.ones(len(close)), close.T), (size, size)))
    by_kind: list[list[Holder]] = [[] for _ in range(count)]
    holders = (Holder(call, query, row) for call, query in held for row in range(len(query.rows)))
    for kind, holder in zip(kinds[inverse.ravel()].tolist(), holders, strict=True):
        by_kind[kind].append(holder)
    return tree, [*map(by_kind.__getitem__, kinds), []]
