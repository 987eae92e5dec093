"""What Qiskit's and Aer's samplers keep in private attributes."""

import copy
from dataclasses import replace

import numpy as np
from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler
from qiskit.providers import BackendV2

from qxor_qiskit.execution.known import AER_SAMPLER, is_a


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


def backend_behind(sampler: BaseSamplerV2) -> BackendV2 | None:
    for name in ("backend", "_backend"):
        found = getattr(sampler, name, None)
        found = found() if callable(found) else found
        if isinstance(found, BackendV2):
            return found
    return None
