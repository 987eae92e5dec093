"""V2 samplers. IBM's has a refinement in `ibm`.

The functions at the end reach into samplers' private attributes. A test watches each.
"""

import copy
from dataclasses import replace

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.primitives import (
    BackendSamplerV2,
    BaseSamplerV2,
    PrimitiveResult,
    SamplerPubLike,
    StatevectorSampler,
)
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.adapter import Outcome
from qxor_qiskit.execution.compiled_circuit import Parts
from qxor_qiskit.execution.device import AER_SAMPLER, Device, describe, is_a, runs_locally
from qxor_qiskit.execution.services.base import Service, Submit
from qxor_qiskit.execution.simulators.aer_target import simulator_target
from qxor_qiskit.execution.simulators.device_noise import ModelNoise

# The metadata that gives the place in the job of a pub's first row, and its number of rows.
_PLACE, _ROWS = "qxor_place", "qxor_rows"


class SamplerService(Service):
    """Sends pubs. Circuits are compiled for the backend behind the sampler, if it shows one."""

    can_retrieve = False

    def __init__(self, sampler: BaseSamplerV2) -> None:
        # Aer's sampler keeps its noise model in either of two places.
        options = getattr(getattr(sampler, "options", None), "run_options", None)
        super().__init__(backend_behind(sampler), **options if isinstance(options, dict) else {})
        self.sampler, self.is_remote = sampler, not runs_locally(sampler)

    @property
    def name(self) -> str:
        return super().name if self.backend else type(self.sampler).__name__

    @property
    def is_noisy(self) -> bool:
        return super().is_noisy if self.backend else self.is_remote

    def describe(self) -> Device:
        if self.backend is None:
            basis = ["rx", "ry", "rz", "h", "sdg", "x", "cx", "cz", "measure"]
            return Device(name=self.name, target=Target.from_configuration(basis_gates=basis))
        if is_a(self.sampler, AER_SAMPLER) and (model := self.option("noise_model")):
            noisy = copy.deepcopy(self.backend)
            noisy.set_options(noise_model=model)
            target = simulator_target(noisy, noise := ModelNoise(model)).target
            return replace(describe(self.backend, target), noisy_gates=noise.noisy_gates)
        return super().describe()

    @property
    def default_seed(self) -> int | None:
        seed = getattr(self.sampler, "seed", None)
        return seed if isinstance(seed, int) else None

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        sampler, pubs = with_seed(self.sampler, seed), make_pubs(parts)
        return lambda ticket: sampler.run(pubs, shots=shots)

    def read(self, result: PrimitiveResult) -> list[Outcome] | dict[int, Outcome]:
        counts = [
            [bits.get_counts(row) or None for row in np.ndindex(bits.shape)]
            for bits in (pub.join_data() for pub in result)
        ]
        labels = [pub.metadata.get("circuit_metadata") or {} for pub in result]
        for label, rows in zip(labels, counts, strict=True):
            if (sent := label.get(_ROWS, len(rows))) != len(rows):
                raise RuntimeError(
                    f"{self.name} returned {len(rows)} results that cannot be matched to the "
                    f"{sent} rows of their circuit"
                )
        places = [label.get(_PLACE) for label in labels]
        if not all(isinstance(place, int) for place in places):
            return [one for rows in counts for one in rows]
        pairs = zip(places, counts, strict=True)
        placed = {at: one for first, rows in pairs for at, one in enumerate(rows, first or 0)}
        if len(placed) < sum(map(len, counts)):
            raise RuntimeError(f"{self.name} returned two results for one circuit")
        return placed


def make_pubs(parts: Parts) -> list[SamplerPubLike]:
    pubs, place = [], 0
    pieces: list[tuple[QuantumCircuit, FloatArray | None]]
    for compiled, values in parts:
        if compiled.finish or not compiled.circuit.parameters:
            pieces = [(compiled.bind(row), None) for row in values]
        else:
            pieces = [(compiled.circuit.copy(), compiled.select(values))]
        for circuit, rows in pieces:
            size = 1 if rows is None else len(rows)
            circuit.metadata = {_PLACE: place, _ROWS: size}
            pubs.append((circuit, rows))
            place += size
    return pubs


def with_seed(sampler: BaseSamplerV2, seed: int) -> BaseSamplerV2:
    """The sampler, or for a simulator a copy with this seed: a fixed one repeats its noise."""
    if isinstance(sampler, BackendSamplerV2):
        sampler = copy.copy(sampler)
        sampler._options = replace(sampler.options, seed_simulator=seed)
    elif isinstance(sampler, StatevectorSampler):
        sampler = copy.copy(sampler)
        sampler._seed = np.random.default_rng(seed)
    elif is_a(sampler, AER_SAMPLER):
        sampler = copy.copy(sampler)
        sampler._seed = seed
    return sampler


def with_own_options(sampler: BaseSamplerV2) -> BaseSamplerV2:
    """A copy whose options can be changed. Some releases keep them behind a property."""
    copied = copy.copy(sampler)
    for name, value in vars(sampler).items():
        if value is sampler.options:
            vars(copied)[name] = copy.deepcopy(value)
    return copied


def in_mode(sampler: BaseSamplerV2, mode: object) -> BaseSamplerV2:
    """A copy of IBM's Sampler, with options of its own, that runs in this Batch or Session."""
    sampler = with_own_options(sampler)
    sampler._mode = mode
    return sampler


def backend_behind(sampler: BaseSamplerV2) -> BackendV2 | None:
    for name in ("backend", "_backend"):
        found = getattr(sampler, name, None)
        found = found() if callable(found) else found
        if isinstance(found, BackendV2):
            return found
    return None
