"""A record of what was measured, as a value."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.primitives import BitArray, PrimitiveResult, SamplerPubLike
from qiskit.primitives.containers.sampler_pub import SamplerPub

from qxor_qiskit._typing import BackendLike, FilePath
from qxor_qiskit.circuits.observables import Observables
from qxor_qiskit.exceptions import NotMeasured
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.raw.outcomes import Counts
from qxor_qiskit.execution.raw.records import CallRecord
from qxor_qiskit.execution.records import collecting, file, foreign, tables
from qxor_qiskit.execution.records.lookup import RowIndex

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Measurements:
    """What a backend returned, with the circuits, rows, qubits and calibration behind it.

    A model's `measure` returns one, and its `measurements_` is one. Pass it as `backend=`, and
    calls are answered from it. Join two with `+`.

    All lists and tables have the circuits in one order, that of `table()`.

    Attributes
    ----------
    calls : tuple
        The facts of each call that went into it, such as `time`, `options`, `service_options`
        and `versions`. The page on measurement files describes them all.

    Examples
    --------
    >>> from qxor_qiskit import QELMClassifier, make_xor
    >>> X, y = make_xor(10, random_state=0)
    >>> data = QELMClassifier(backend="aer", shots=500).measure(X)
    >>> QELMClassifier(C=3, backend=data).fit(X, y).usage_.circuits
    0
    """

    calls: tuple[CallRecord, ...]

    @classmethod
    def from_counts(
        cls,
        circuits: Sequence[QuantumCircuit],
        counts: Sequence[Mapping[str, int]],
        *,
        device: str = "an unnamed device",
    ) -> Self:
        """A record of circuits that were run elsewhere.

        Parameters
        ----------
        circuits : list of QuantumCircuit
            As submitted: bound, and measured at their end. Those from `measurement_circuits` or
            `circuits()` must keep their metadata, by which a model knows them again.
        counts : list of dict
            One for each circuit, as Qiskit's `get_counts` gives it.
        device : str
            The name of what ran them.

        Returns
        -------
        Measurements
        """
        if isinstance(circuits, QuantumCircuit):
            circuits = [circuits]
        listed = [counts] if isinstance(counts, Mapping) else list(counts)
        return cls((foreign.call_from_counts(list(circuits), listed, str(device)),))

    @classmethod
    def from_sampler(
        cls,
        pubs: Sequence[SamplerPubLike],
        result: PrimitiveResult,
        *,
        device: str = "an unnamed device",
    ) -> Self:
        """A record of a V2 sampler's job.

        Parameters
        ----------
        pubs : list
            What the sampler's `run` was given.
        result : PrimitiveResult
            What its job returned.
        device : str
            The name of what ran it.

        Returns
        -------
        Measurements
        """
        if len(pubs) != len(result):
            raise ValueError(f"there are {len(pubs)} `pubs`, but {len(result)} results")
        circuits, counts = [], []
        for number, (pub, found) in enumerate(
            zip(map(SamplerPub.coerce, pubs), result, strict=True)
        ):
            bits = found.join_data([register.name for register in pub.circuit.cregs])
            if bits.shape != pub.shape:
                raise ValueError(f"pub {number} has shape {pub.shape}, but its result {bits.shape}")
            for place in np.ndindex(pub.shape):
                circuits.append(pub.parameter_values.bind(pub.circuit, place))
                counts.append(bits.get_counts(place))
        return cls.from_counts(circuits, counts, device=device)

    def __add__(self, other: "Measurements") -> "Measurements":
        if not isinstance(other, Measurements):
            return NotImplemented
        # No shot counts twice, however often it is joined.
        calls = list(self.calls)
        for call in other.calls:
            if not any(one.covers(call) for one in calls):
                calls = [*(one for one in calls if not call.covers(one)), call]
        return Measurements(tuple(calls))

    def __radd__(self, other: object) -> "Measurements":
        # `sum` starts from 0.
        return self if other == 0 else NotImplemented

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __getstate__(self) -> dict[str, object]:
        return {"calls": self.calls}

    def __repr__(self) -> str:
        state = "" if self.is_complete else ", not yet collected"
        if lacking := sum(job.lacking for call in self.calls for job in call.jobs):
            state += f"; {lacking:,} of the circuits have no result"
        return f"<Measurements on {self.name}: {self.usage}{state}>"

    def _repr_html_(self) -> str:
        return tables.as_html(self.calls, repr(self).strip("<>"))

    @property
    def name(self) -> str:
        """The device's, or those of several."""
        return " and ".join(dict.fromkeys(call.device for call in self.calls))

    @property
    def shots(self) -> int | None:
        """Those asked for each circuit, or the most of several calls. None if there were none."""
        return max(call.shots or 0 for call in self.calls) or None

    @property
    def usage(self) -> Plan:
        """What measuring it took, and cost."""
        return sum((job.usage for call in self.calls for job in call.jobs), NOTHING)

    @property
    def is_complete(self) -> bool:
        """Whether no job is left to wait for. `jobs()` shows any that failed."""
        return all(call.is_complete for call in self.calls)

    @cached_property
    def index(self) -> RowIndex:
        """What a replay finds its rows with."""
        return RowIndex(self.calls)

    @cached_property
    def by_call(self) -> list["Measurements"]:
        """A record for each of its calls."""
        return [Measurements((call,)) for call in self.calls]

    def circuits(self) -> list[QuantumCircuit]:
        """Each circuit as it was submitted, bound and measured.

        Returns
        -------
        list of QuantumCircuit
        """
        return tables.in_order(self.calls, foreign.labelled_circuits)

    def counts(self) -> list[dict[str, int]]:
        """How often each circuit gave each outcome.

        Returns
        -------
        list of dict
            Keys are bit strings, with bit 0 rightmost.
        """
        return [bits.get_counts() for bits in self.bit_arrays()]

    def bit_arrays(self) -> list[BitArray]:
        """The shots of each circuit. They are sorted by outcome, and not by time.

        Returns
        -------
        list of BitArray
        """
        return tables.in_order(self.calls, _bit_arrays)

    def arrays(self) -> list[np.ndarray]:
        """What each circuit gave where nothing was counted.

        Returns
        -------
        list of array
            An NMR instrument's density matrices, or the probability of each outcome.
        """
        return tables.in_order(self.calls, _arrays)

    def expectations(self, observables: Observables) -> "DataFrame":
        """Means over each circuit's outcomes, with no mitigation or correction.

        Parameters
        ----------
        observables : list of str, or "probabilities"
            Products such as "Z0 Z1". Their numbers are those of the classical bits.

        Returns
        -------
        DataFrame
            A line for each circuit, and a column for each observable.
        """
        return tables.expectations(self.calls, observables)

    def table(self) -> "DataFrame":
        """What each circuit was for.

        Returns
        -------
        DataFrame
            A line for each circuit: its `call` and `job`, its first line in `rows()`, and its
            `basis`, `noise_factor`, `twirl`, the bits that this `flips`, its device `qubits` and
            its `shots`.
        """
        return tables.circuits(self.calls)

    def rows(self) -> "DataFrame":
        """The rows that were measured, as the angles that the circuit took.

        Returns
        -------
        DataFrame
            With any weights, the `call`, and whether the row `is_reference`.
        """
        return tables.rows(self.calls)

    def jobs(self) -> "DataFrame":
        """The jobs, with their ids, times and costs.

        Returns
        -------
        DataFrame
        """
        return tables.jobs(self.calls)

    def calibration(self) -> "DataFrame":
        """What the device stated of its gates and qubits when each call was made.

        Returns
        -------
        DataFrame
            With times in seconds.
        """
        return tables.calibration(self.calls)

    def status(self, backend: BackendLike = None) -> "DataFrame":
        """Ask the provider how far the jobs are.

        Parameters
        ----------
        backend : backend, str or None
            None opens the provider's device by name, with the saved account.

        Returns
        -------
        DataFrame
            `jobs()` with a `status`: queued, running, done, failed, cancelled, missing, unknown
            or collected.
        """
        found = [one for call in self.calls for one in collecting.statuses(call, backend)]
        return self.jobs().assign(status=found)

    def collect(self, backend: BackendLike = None) -> "Measurements":
        """Wait for the queued jobs, and take their results. This never submits or pays.

        Parameters
        ----------
        backend : backend, str or None
            As for `status`.

        Returns
        -------
        Measurements
            A complete record. If some circuits have no result, a warning says how many.
            Collecting that record asks for their jobs again.
        """
        return Measurements(tuple(collecting.collect(call, backend) for call in self.calls))

    def cancel(self, backend: BackendLike = None) -> int:
        """Cancel the jobs that have not ended. Those that have can still be collected.

        Parameters
        ----------
        backend : backend, str or None
            As for `status`.

        Returns
        -------
        int
            How many were cancelled.
        """
        return sum(collecting.cancel(call, backend) for call in self.calls)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the record to a file, whether or not its jobs have been collected.

        Parameters
        ----------
        path : str or path
            Such as "run.qxm". Any file but a measurement file is never replaced.
        overwrite : bool
            Whether to replace one that has results or jobs of hardware which this record lacks.
        """
        file.check_output(path, None if overwrite else self.calls)
        file.write_calls(self.calls, path)


def load_measurements(path: FilePath) -> Measurements:
    """Read a measurement file. That takes no account, and never runs code from the file.

    Parameters
    ----------
    path : str or path
        A file from `Measurements.save` or a `qxor` command.

    Returns
    -------
    Measurements

    Examples
    --------
    >>> import tempfile
    >>> from qxor_qiskit import QELMFeatures
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     QELMFeatures(backend="aer", shots=100).measure([[0], [1]]).save(f"{folder}/run.qxm")
    ...     load_measurements(f"{folder}/run.qxm").usage.shots
    600
    """
    return Measurements(tuple(file.read_calls(path)))


def _bit_arrays(call: CallRecord) -> Iterator[BitArray]:
    for one, outcomes in tables.outcomes_of(call):
        if not isinstance(outcomes, Counts):
            raise NotMeasured(f"The record has {tables.KINDS[outcomes.kind]}")
        for bits, counts in outcomes.each():
            yield BitArray(np.repeat(bits[:, ::-1], counts, axis=0), one.circuit.num_clbits)


def _arrays(call: CallRecord) -> Iterator[np.ndarray]:
    for _, outcomes in tables.outcomes_of(call):
        kind = "counts" if isinstance(outcomes, Counts) else outcomes.kind
        if isinstance(outcomes, Counts) or kind == "means":
            raise NotMeasured(f"The record has {tables.KINDS[kind]}")
        yield from outcomes.table.copy()
