"""What simulators and services share, and what an engine asks of a `Simulator`."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit.providers import BackendV2
from scipy.sparse import csr_array

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bit_strings import BitStrings, Readable, all_outcomes
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Work
from qxor_qiskit.execution.cost import NOTHING, Plan, Prices
from qxor_qiskit.execution.device import Device, describe, is_ideal

_CELLS_AT_ONCE = 2**22
# Backend options that do not decide a result's distribution.
_INCIDENTAL = re.compile("^shots$|seed|^memory$|timeout|progress|^max_parallel|^executor$")
# The circuits of one job: each one at each of its rows of values.
Parts = Sequence[tuple[CompiledCircuit, FloatArray]]
# What is kept of one circuit's result: counts, a distribution or a state, in a form for JSON.
Outcome: TypeAlias = Any
# Told how many more circuits are done, during a long simulation.
CircuitsDone = Callable[[int], None]


class BackendAdapter:
    """A user's backend, and the options that its `run` is to get.

    Wherever a method takes `shots`, 0 stands for the limit of infinitely many.
    """

    # Whether jobs may leave this machine, and so cost time or money.
    is_remote = False
    # Circuits per job where nothing states a limit. It bounds memory, and what a failure costs.
    job_size = 300

    def __init__(self, backend: BackendV2, **run_options: object) -> None:
        self.backend = backend
        self.run_options = run_options

    @property
    def name(self) -> str:
        return str(self.backend.name)

    @property
    def label(self) -> tuple[str, str]:
        """The backend's class and name, with which every stored key begins."""
        return type(self.backend).__qualname__, self.name

    @property
    def device(self) -> Device:
        """The same object for as long as circuits that were compiled for it stay valid."""
        return self._device

    @cached_property
    def _device(self) -> Device:
        return self.describe()

    def describe(self) -> Device:
        """Read the backend's facts, which may take a request to its provider."""
        return describe(self.backend, self.backend.target)

    @property
    def is_noisy(self) -> bool:
        """Whether results may differ from the exact ones by more than shot noise."""
        return self.is_remote or not is_ideal(self.backend) or self.has_noise_model

    @property
    def has_noise_model(self) -> bool:
        noise = self.option("noise_model")
        return noise is not None and not noise.is_ideal()

    @property
    def default_seed(self) -> int | None:
        """The seed that the user gave the backend itself."""
        return self.option("seed_simulator")

    def identity(self) -> list[object]:
        """What decides results besides `label`: the backend's settings, and its noise."""
        settings = {**dict(getattr(self.backend, "options", {})), **self.run_options}
        return [
            (name, value)
            for name, value in sorted(settings.items())
            if not (value is None or callable(value) or _INCIDENTAL.search(name))
        ]

    def option(self, name: str) -> Any:
        return self.run_options.get(name, getattr(self.backend.options, name, None))

    def shot_limit(self, width: int) -> int | None:
        """A limit per job, beyond the device's own, on a circuit of `width` active qubits."""
        return None

    def setup_cost(self) -> Plan:
        """What the backend will spend by itself before the next job."""
        return Plan()

    def prices(self, work: Sequence[Work], shots: int) -> Prices | None:
        """What the provider charges for this work, in jobs of these shots."""
        return self.device.terms.prices

    def check(self, compiled: CompiledCircuit, shots: int) -> None:
        """Refuse, before anything is spent, a circuit that cannot run."""

    def reduce(
        self, compiled: CompiledCircuit, outcomes: Sequence[Outcome], shots: int
    ) -> FloatArray:
        """The circuit's observables, shaped (outcomes, observables)."""
        return (counted_means if shots else exact_means)(outcomes, compiled.observables)


class Simulator(BackendAdapter):
    """Computes outcomes on this machine: nothing is queued, lost or paid for."""

    job_size = 2000

    def simulate(self, parts: Parts, shots: int, seed: int, report: CircuitsDone) -> list[Outcome]:
        """One outcome for each circuit and row, in order."""
        raise NotImplementedError

    def cost(self, work: Work, shots: int) -> Plan:
        """How the work will be simulated, and about how long that takes, where that is known."""
        return NOTHING

    def gradient_seconds(self, compiled: CompiledCircuit) -> float:
        """About how long `gradient` takes for a row, or infinity if there is none."""
        return math.inf

    def gradient(
        self, compiled: CompiledCircuit, values: FloatArray, cotangent: FloatArray
    ) -> FloatArray:
        """The derivative by each of `values`, of the observables weighted by `cotangent`."""
        raise NotImplementedError


def counted_means(counts: Sequence[Mapping[str, int]], observables: Readable) -> FloatArray:
    """The means of products of Z, or the shares of bit strings, shaped (counts, observables).

    Keys are bit strings or hex, with bit 0 rightmost. Qubit k of `observables` is bit k.
    """
    keys = list(chain.from_iterable(counts))
    position = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    tallies = csr_array(
        (
            np.fromiter(chain.from_iterable(one.values() for one in counts), float, len(keys)),
            np.fromiter(map(position.__getitem__, keys), np.intp, len(keys)),
            np.cumsum([0, *map(len, counts)]),
        ),
        shape=(len(counts), len(position)),
    )
    bits = _bits(list(position), observables.num_qubits)
    return _weighted(tallies, bits, observables) / tallies.sum(axis=1)[:, None]


def check_counts(counts: Mapping[str, int], width: int, backend_name: str) -> None:
    """Refuse what is not whole numbers of shots, on outcomes of the `width` bits measured."""
    if not all(count >= 0 and count % 1 == 0 for count in counts.values()):
        raise RuntimeError(f"{backend_name} returned counts that are not whole numbers of shots")
    if max(map(_number, counts), default=0) >> width:
        raise RuntimeError(f"{backend_name} returned outcomes wider than the {width} bits measured")
    # Hex does not show its width.
    if any(len(key.replace(" ", "")) < width for key in counts if key[:2] != "0x"):
        raise RuntimeError(
            f"{backend_name} returned outcomes narrower than the {width} bits measured"
        )


def exact_means(distributions: Sequence[FloatArray], observables: Readable) -> FloatArray:
    """Like `counted_means`, from the probabilities of all outcomes."""
    return _weighted(np.array(distributions), all_outcomes(observables.num_qubits), observables)


def _weighted(
    weights: FloatArray | csr_array, outcomes: NDArray[np.uint8], observables: Readable
) -> FloatArray:
    """Each observable's values on the `outcomes`, summed with each row of `weights`."""
    bits, step = outcomes.astype(np.float32), max(1, _CELLS_AT_ONCE // len(outcomes))
    parts = [slice(start, start + step) for start in range(0, len(observables), step)]
    if isinstance(observables, BitStrings):
        return np.hstack([weights @ observables[part].matches(bits) for part in parts])
    return np.hstack([weights @ (1 - 2 * (bits @ observables.z[part].T % 2)) for part in parts])


def _number(key: str) -> int:
    return int(key, 16) if key[:2] == "0x" else int(key.replace(" ", ""), 2)


def _bits(keys: Sequence[str], width: int) -> NDArray[np.uint8]:
    packed = b"".join(_number(key).to_bytes(-(-width // 8), "little") for key in keys)
    octets = np.frombuffer(packed, np.uint8).reshape(len(keys), -1)
    return np.unpackbits(octets, axis=1, count=width, bitorder="little")
