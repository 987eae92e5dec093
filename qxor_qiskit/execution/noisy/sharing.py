"""The bases of a circuit share one simulation, unless drawing each one's outcomes is as quick."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.compiled_circuit import Work
from qxor_qiskit.execution.noisy import timings
from qxor_qiskit.execution.noisy.means import Route, RowsDone
from qxor_qiskit.execution.noisy.simulation import NoisySimulation
from qxor_qiskit.execution.noisy.sweep import in_chunks

_ROWS_AT_ONCE = 2000
# The means of all rows are kept until their jobs are run. This many take 256 MB.
_MAX_MEANS = 2**25


class SharedBases:
    """Circuits that run at the same rows, and differ only in their last one-qubit gates.

    Attributes:
        simulations: By the index of each one's work.
    """

    def __init__(self, work: Work, simulations: dict[int, NoisySimulation], shots: int) -> None:
        self._work, self.simulations, self._shots = work, simulations, shots
        first, *others = simulations.values()
        self._means = first.means(shots, *others)

    def planned_route(self) -> Route | None:
        """None if the circuits are better simulated apart."""
        count = self._work.count
        sample = self._work.rows(np.arange(min(count, _ROWS_AT_ONCE)))
        return self._route(self._means.circuit.angles(sample, is_example=True), count)

    def tables(self, report: RowsDone) -> dict[int, FloatArray]:
        """The means of all rows for each of `simulations`, or for none if they are better apart."""
        blocks: list[list[FloatArray]] = []
        for rows in in_chunks(np.arange(self._work.count), _ROWS_AT_ONCE):
            angles, found = self._means.circuit.angles(self._work.rows(rows)), None
            while found is None:
                if not (route := self._route(angles, len(rows))):
                    return {}
                found = self._means.run(route, angles, report)
            blocks.append(found)
        return dict(zip(self.simulations, map(np.vstack, zip(*blocks, strict=True)), strict=True))

    def _route(self, angles: FloatArray, n_rows: int) -> Route | None:
        if self._work.count * self._means.n_columns > _MAX_MEANS:
            return None
        route = self._means.route(angles, n_rows)
        drawing = sum(one.drawing(n_rows, self._shots).seconds for one in self.simulations.values())
        return route if timings.LEAST_GAIN * route.seconds < drawing else None


def alike(
    work: Sequence[Work], simulations: dict[int, NoisySimulation], shots: int
) -> Iterator[SharedBases]:
    """The groups of two or more items that can share a simulation, and are slow to draw."""
    groups: defaultdict[Hashable, dict[int, NoisySimulation]] = defaultdict(dict)
    for at, simulation in simulations.items():
        item = work[at]
        if simulation.drawing(item.count, shots).seconds > timings.NEGLIGIBLE:
            groups[item.rows, item.count, simulation.circuit.key][at] = simulation
    for group in groups.values():
        if len(group) > 1:
            yield SharedBases(work[min(group)], group, shots)
