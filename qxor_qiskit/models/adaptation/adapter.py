"""Measuring reference rows when needed, and correcting other rows by them."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.exceptions import WeakSignalWarning
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.estimate import Estimate
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fingerprint import fingerprint
from qxor_qiskit.models.adaptation.correction import Correction
from qxor_qiskit.models.adaptation.reference import (
    ROW_COUNTS,
    ReferenceRecord,
    rows_worth_measuring,
)
from qxor_qiskit.models.adaptation.response import Distortion
from qxor_qiskit.models.meter import Meter

# With less of its signal left than this, a model warns.
WEAK_SIGNAL = 0.5
# So does a classifier, if noise clearly changes over this share of the classes in a call.
CHANGED_CLASSES = 0.12
# So many rows of a call are compared with their exact values: for drift, and for their classes.
_DRIFT_ROWS, _CHECKED_ROWS = 8, 128
# A filter is fitted to at least this many simulated rows.
_SIMULATED_ROWS = 512
MAX_FILTERED = 1_000
_ADVICE = "Take more shots, fit a shallower circuit, or choose better qubits or another backend."


@dataclass(eq=False)
class Adapter:
    """Turns what `meter` measures into the values that a model was trained on.

    `make_rows` makes up so many typical rows. `Correction` describes the next three. The model
    replaces its adapter when `subject`, which stands for the backend and the weights, changes.
    """

    meter: Meter
    make_rows: Callable[[int], FloatArray]
    trained_under: Distortion | None
    scores: Callable[[FloatArray], FloatArray]
    filters: bool
    subject: object

    def __post_init__(self) -> None:
        self.rows = self.make_rows(ROW_COUNTS[-1])
        self.correction: Correction | None = None
        self._record: ReferenceRecord | None = None
        self._calibration = ""
        self._predicted = 0.0

    def plan(self, n_rows: float) -> Plan:
        """What `prepare` would spend before predicting this many rows."""
        missing = rows_worth_measuring(n_rows, self._predicted) - len(self._valid_record() or ())
        return Plan() if self.meter.once or missing <= 0 else self.meter.plan(missing)

    def prepare(self, n_rows: float, angles: FloatArray) -> None:
        """In the scope of a call on `n_rows` rows that begin with `angles`: get ready for them."""
        try:
            # This comes first, so that a circuit too wide for it costs nothing.
            _ = self._exact
        except ValueError as error:
            error.add_note("Adapting to a backend needs exact values. `adapt=False` does without.")
            raise
        self._is_fresh = self.meter.once
        if self.meter.once:
            measured, surplus = self.meter.fourier_series(angles).estimate(self.rows), 1.0
        else:
            record = self._complete_record(n_rows, angles)
            measured, surplus = record.measured, record.shots / (self.meter.executor.shots or 1)
        self._predicted += n_rows
        if self.correction is None or measured is not self.correction.measured:
            self.correction = self.fitted_to(measured, surplus)
        if (report := self.correction.report).signal < WEAK_SIGNAL:
            _warn(f"The backend leaves too little signal to predict from. {report} {_ADVICE}")

    def fitted_to(self, measured: Estimate, surplus: float = 1.0) -> Correction:
        """The correction for these values of the first `rows`, from `surplus` times the shots."""
        model = self.trained_under, self.scores, self._is_filtered
        return Correction(self.meter.query, self._exact, measured, surplus, *model)

    def correct(self, measured: FloatArray) -> FloatArray:
        """After `prepare`: the values that the model was trained to expect."""
        assert self.correction
        return self.correction.apply(measured)

    def watch(self, angles: FloatArray, measured: Estimate, classifies: bool) -> None:
        """Compare some rows of a call with their exact values, and warn if they are far off."""
        correction, some = (
            self.correction,
            slice(None, None, 1 + (len(angles) - 1) // _CHECKED_ROWS),
        )
        if not correction or (self._is_fresh and not classifies):
            return
        values, errors = (part[some] for part in measured)
        exact = self._exact_values(angles[some][: None if classifies else _DRIFT_ROWS])
        few = Estimate(values[:_DRIFT_ROWS], errors[:_DRIFT_ROWS])
        if not self._is_fresh and correction.has_drifted(exact[:_DRIFT_ROWS], few):
            self._record = None
            if path := self._path():
                path.unlink(missing_ok=True)
            _warn(
                "The backend has changed since the model adapted to it, so these predictions may"
                " be poor. The next call adapts anew."
            )
        elif classifies and correction.report.signal >= WEAK_SIGNAL:
            changed = np.count_nonzero(correction.changes_class(exact, values))
            if changed - np.sqrt(changed) > CHANGED_CLASSES * len(exact):
                _warn(
                    f"The backend leaves too little signal: its noise changed the class of"
                    f" {changed} in {len(exact)} rows checked. {correction.report} {_ADVICE}"
                )
        self._is_fresh = True

    def _complete_record(self, n_rows: float, angles: FloatArray) -> ReferenceRecord:
        executor, record = self.meter.executor, self._valid_record()
        counts = [len(record or ()), rows_worth_measuring(n_rows, self._predicted)]
        # A resumed call asks for the rows that it asked for at first, and finds them in the store.
        known, wanted = executor.recall(["reference", self.meter.query, self.rows, angles], counts)
        known = min(known, counts[0])
        if record is None or known < wanted:
            measured, since = self.meter.estimate(self.rows[known:wanted]), time.time()
            if record and known:
                earlier = np.array(record.measured)[:, :known]
                measured, since = Estimate(*np.hstack([earlier, measured])), record.measured_at
            record, self._is_fresh = (
                ReferenceRecord(measured, since, executor.shots or 0),
                not known,
            )
            if path := self._path():
                record.write(path)
        self._record = record
        return record

    def _valid_record(self) -> ReferenceRecord | None:
        """From this process or another, unless it is old, coarse or of another calibration."""
        executor = self.meter.executor
        if (calibration := executor.calibration()) != self._calibration:
            self._calibration, self._record = calibration, None
        if self._record and self._record.is_recent:
            return self._record
        path = self._path()
        stored = ReferenceRecord.read(path, self.meter.query.n_values) if path else None
        is_valid = stored and stored.is_recent and stored.shots >= (executor.shots or 0)
        return stored if is_valid else None

    def _path(self) -> Path | None:
        meter, executor = self.meter, self.meter.executor
        if (folder := executor.store_folder) is None:
            return None
        where = [executor.conditions(), self._calibration, executor.shots is None]
        key = fingerprint([*where, meter.query, np.asarray(meter.weights), self.rows])
        return folder / "references" / f"{key}.json"

    @property
    def _is_filtered(self) -> bool:
        return self.filters and self.meter.query.n_values <= MAX_FILTERED

    @cached_property
    def _exact(self) -> FloatArray:
        """The values of the reference rows, and of as many further rows as a filter needs."""
        count = max(_SIMULATED_ROWS, 3 * self.meter.query.n_values)
        return self._exact_values(self.make_rows(count) if self._is_filtered else self.rows)

    def _exact_values(self, angles: FloatArray) -> FloatArray:
        return Executor().expectations(self.meter.query, angles, self.meter.weights)


def _warn(message: str) -> None:
    warnings.warn(message, WeakSignalWarning, stacklevel=5)
