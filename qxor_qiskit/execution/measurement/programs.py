"""The programs that an engine has compiled, and the arrangement that each query runs in."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.adapter import BackendAdapter
from qxor_qiskit.execution.device import Device
from qxor_qiskit.execution.engine import CopyableLock
from qxor_qiskit.execution.measurement.arrangement import (
    FEWEST_SHOTS,
    Arrangement,
    arrange,
    restored,
    stored,
)
from qxor_qiskit.execution.measurement.batching import Batcher
from qxor_qiskit.execution.measurement.program import CountsProgram, Program, WholeStateProgram
from qxor_qiskit.execution.options import SWITCHED_OFF, ExecutionOptions
from qxor_qiskit.execution.raw.records import Packing
from qxor_qiskit.execution.transpilation.transpiler import Layout, Transpiler

# A time series is replayed by one query for each length of window and readout time.
_CACHED_PROGRAMS = 256
# A price is judged for at most so many rows, among which a job's own price is shared.
_TYPICAL_ROWS = 128
# An error that flips a bit takes twice its chance from a Z.
_LOSS_PER_ERROR = 2.0


class Outlook(NamedTuple):
    """What a choice of shots needs to know of how a query runs.

    Attributes:
        places: How many each row visits. Shots are best a multiple of this.
        fewest_shots: With fewer, it would visit fewer.
        kept: About what share of its signal a qubit keeps, by the stated errors.
    """

    places: int
    fewest_shots: int
    kept: float


IDEAL_OUTLOOK = Outlook(1, FEWEST_SHOTS, 1.0)


class Programs:
    """All are compiled anew once the device, or the set of `avoided` qubits, has changed."""

    def __init__(self, adapter: BackendAdapter, options: ExecutionOptions) -> None:
        self._adapter, self.given = adapter, options
        self.avoided: frozenset[int] = frozenset()
        # Qiskit's pass managers cannot run in two threads at once.
        self.lock = CopyableLock()
        self._transpiler: Transpiler | None = None
        self._programs: dict[tuple[object, ...], Program] = {}
        self._arrangements: dict[tuple[Query, int, int], Arrangement] = {}
        self._stated: tuple[frozenset[int], dict[str, object]] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_transpiler": None, "_programs": {}, "_arrangements": {}}

    @property
    def options(self) -> ExecutionOptions:
        """Those in force. The defaults for hardware are off elsewhere, also in keys and records."""
        return self._current().options

    def plain(self, query: Query) -> Program:
        """With no twirls, and side by side only as far as the user has said."""
        copies = self.options.rows_per_circuit
        return self.compiled(query, None, Packing(1 if copies == "auto" else int(copies)))

    def arranged(self, query: Query, shots: int) -> Program:
        """The program for many rows of so many `shots`."""
        return self.compiled(query, *self.arrangement(self.plain(query), _TYPICAL_ROWS, shots)[:2])

    def arrangement(self, plain: Program, n_rows: int, shots: int) -> Arrangement:
        with self.lock:
            if (key := _key(plain, n_rows, shots)) not in self._arrangements:
                quote = partial(self._quote, plain, n_rows := key[2])
                self._arrangements[key] = arrange(plain, n_rows, shots, quote)
            return self._arrangements[key]

    def outlook(self, query: Query, shots: int) -> Outlook:
        program = self.arranged(query, shots)
        device = program.transpiler.device
        # In a trap, a row takes more places only as far as that is cheaper.
        places, terms = (
            1 if program.transpiler.is_trap else program.packing.visits,
            device.terms,
        )
        width = program.packing.copies * query.circuit.num_qubits
        kept = math.exp(-_LOSS_PER_ERROR * program.stated_error() / width)
        return Outlook(places, places * max(FEWEST_SHOTS, terms.min_shots), kept)

    def note(self, query: Query, n_rows: int, shots: int) -> Any:
        """What the job store keeps of the query's arrangement."""
        plain = self.plain(query)
        return stored(self.arrangement(plain, n_rows, shots), plain.packing, shots)

    def resume(self, query: Query, n_rows: int, shots: int, note: Any) -> None:
        """Take the arrangement that an interrupted run had, for later calls too."""
        with self.lock:
            plain = self.plain(query)
            self._arrangements[_key(plain, n_rows, shots)] = restored(note, plain.packing, shots)

    def calibration(self) -> dict[str, object]:
        """What the device states of the qubits that have been compiled for."""
        with self.lock:
            compiled = (one for each in self._programs.values() for one in each.compiled_circuits)
            qubits = frozenset().union(*(one.active_qubits for one in compiled))
            if self._stated is None or self._stated[0] != qubits:
                self._stated = qubits, self._adapter.calibration(qubits)
            return self._stated[1]

    def _current(self) -> Transpiler:
        with self.lock:
            device, known = self._adapter.device, self._transpiler
            if known is None or known.device is not device or known.avoided != self.avoided:
                options = _in_force(self.given, device)
                known = Transpiler(device, self._adapter.backend, options, self.avoided)
                self._transpiler, self._stated = known, None
                self._programs, self._arrangements = {}, {}
            return known

    def compiled(self, query: Query, layout: Layout, packing: Packing) -> Program:
        with self.lock:
            transpiler = self._current()
            chosen = self._programs.get((query, packing))
            if chosen and list(layout or chosen.layout or ()) == list(chosen.layout or ()):
                return chosen
            if (key := (query, packing, *(layout or ()))) not in self._programs:
                if len(self._programs) >= _CACHED_PROGRAMS:
                    oldest = self._programs.pop(next(iter(self._programs))).query
                    kept = self._arrangements.items()
                    self._arrangements = {k: one for k, one in kept if k[0] is not oldest}
                kind = WholeStateProgram if transpiler.device.reads_states else CountsProgram
                self._programs[key] = kind(query, transpiler, layout, packing)
            return self._programs[key]

    def _quote(self, plain: Program, n_rows: int, packing: Packing, shots: int) -> float | None:
        count = packing.n_circuits(n_rows) * packing.twirls
        work = plain.work(n_rows, partial(example_rows, plain.query))
        work = [
            replace(one, count=count, copies=packing.copies) for one in work if one.setting.basis
        ]
        if not (self.options.prices or self._adapter.prices(work, shots)):
            return None
        return Batcher(self._adapter, self.options, work, shots).plan().cost


def example_rows(query: Query, indices: IndexArray) -> FloatArray:
    """Values to plan with. As in a call, the rows differ and the weights do not."""
    rows = np.cos(np.outer(indices + 1, np.arange(1, len(query.inputs) + 1)))
    return np.hstack([rows, np.tile(1 + np.cos(np.arange(len(query.weights))), (len(rows), 1))])


def _key(plain: Program, n_rows: int, shots: int) -> tuple[Query, int, int]:
    """Only in a trap do different rows run side by side, so that it matters how many there are."""
    rounded = min(_TYPICAL_ROWS, 1 << n_rows.bit_length() - 1)
    return plain.query, shots, rounded if plain.transpiler.is_trap else _TYPICAL_ROWS


def _in_force(options: ExecutionOptions, device: Device) -> ExecutionOptions:
    unset: dict[str, Any] = {k: v for k, v in SWITCHED_OFF.items() if k not in options.changed()}
    return options if device.is_hardware else replace(options, **unset)
