"""V2 samplers. IBM's has a refinement in `cloud`."""

import copy
from functools import cached_property, partial

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2, PrimitiveResult, SamplerPubLike
from qiskit.transpiler import Target

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit
from qxor_qiskit.execution.known import AER_SAMPLER, is_a, runs_locally
from qxor_qiskit.execution.providers.aer.noise import ModelNoise
from qxor_qiskit.execution.providers.aer.target import simulator_target
from qxor_qiskit.execution.providers.base import DEFAULT_SHOTS, Outcome, Parts, Provider, Submit
from qxor_qiskit.execution.providers.private_api import backend_behind, with_seed

# The metadata that gives the place in the job of a pub's first row, and its number of rows.
_PLACE, _ROWS = "qxor_place", "qxor_rows"


class SamplerProvider(Provider):
    """Sends pubs. Circuits are compiled for the backend behind the sampler, if it shows one."""

    can_retrieve = False

    def __init__(self, sampler: BaseSamplerV2, shots: int | None) -> None:
        self.sampler = sampler
        self.backend = backend_behind(sampler)
        self.shots = shots or DEFAULT_SHOTS
        self.is_remote = not runs_locally(sampler)
        # Aer's sampler keeps its noise model in either of two places.
        options = getattr(getattr(sampler, "options", None), "run_options", None)
        self.run_options = options if isinstance(options, dict) else {}

    @property
    def name(self) -> str:
        return super().name if self.backend else type(self.sampler).__name__

    @cached_property
    def target(self) -> Target:
        if self.backend is None:
            basis = ["rx", "ry", "rz", "h", "sdg", "x", "cx", "cz", "measure"]
            return Target.from_configuration(basis_gates=basis)
        if is_a(self.sampler, AER_SAMPLER) and (model := self._option("noise_model")):
            noisy = copy.deepcopy(self.backend)
            noisy.set_options(noise_model=model)
            return simulator_target(noisy, ModelNoise(model)).target
        return self.backend.target

    @property
    def default_seed(self) -> int | None:
        seed = getattr(self.sampler, "seed", None)
        return seed if isinstance(seed, int) else None

    def max_circuits(self, shots: int) -> int | None:
        return super().max_circuits(shots) if self.backend else None

    def max_shots(self, width: int) -> int | None:
        return super().max_shots(width) if self.backend else None

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        return partial(with_seed(self.sampler, seed).run, make_pubs(parts), shots=shots)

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

    def check_outcome(self, compiled: CompiledCircuit, outcome: Outcome) -> None:
        super().check_outcome(compiled, outcome)
        # Unlike a backend's counts, a sampler's keep their leading zeros.
        if min(map(len, outcome)) < (width := compiled.circuit.num_clbits):
            raise RuntimeError(
                f"{self.name} returned outcomes narrower than the {width} bits measured"
            )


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
