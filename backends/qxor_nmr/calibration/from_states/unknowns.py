"""The device keys that can be fitted to states, each measured in units of its plausible range."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from qxor_common.checks import check_choice, invalid
from qxor_nmr.device import NMRDevice
from qxor_nmr.molecule import RELAXATION_LIMITS

Scale = Literal["linear", "log", "square"]


@dataclass(frozen=True)
class Range:
    """How far a key plausibly lies from its starting value, and its limits, all on `scale`.

    A spread acts through its square, so only that has a slope at 0.
    """

    width: float
    low: float = -math.inf
    high: float = math.inf
    scale: Scale = "linear"


_TIME = Range(1.0, math.log(1e-4), math.log(1e4), "log")
RANGES = {
    "detuning_hz": Range(100.0),
    "amplitude_error": Range(0.1, -0.9, 0.9),
    "phase_offset_rad": Range(0.3),
    "amplitude_spread": Range(0.1**2, 0.0, 0.45**2, "square"),
    "t1_s": _TIME,
    "t2_s": _TIME,
    "t2_star_s": _TIME,
    "j_error_hz": Range(30.0),
    "preparation_error": Range(0.1, 0.0, 0.9),
}
_Map = Callable[[float], float]
_ONTO: dict[Scale, _Map] = {"linear": float, "log": math.log, "square": lambda value: value**2}
_BACK: dict[Scale, _Map] = {"linear": float, "log": math.exp, "square": lambda v: max(v, 0) ** 0.5}


@dataclass(frozen=True)
class Unknown:
    """One key of one spin, one coupling or the device. A `step` of 1 is its plausible range."""

    key: str
    spins: tuple[int, ...]
    start: float

    @property
    def name(self) -> str:
        return f"{self.key}[{','.join(map(str, self.spins))}]" if self.spins else self.key

    @property
    def range(self) -> Range:
        return RANGES[self.key]

    @property
    def term(self) -> str:
        """The name of the quantity that is linear in the step: the key, its log or its square."""
        forms = {"linear": self.name, "log": f"ln {self.name}", "square": f"{self.name}^2"}
        return forms[self.range.scale]

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = (
            (limit - self.term_at(0)) / self.range.width
            for limit in (self.range.low, self.range.high)
        )
        return min(low, 0), max(high, 0)

    def term_at(self, step: float) -> float:
        return _ONTO[self.range.scale](self.start) + step * self.range.width

    def value_at(self, step: float) -> float:
        return _BACK[self.range.scale](self.term_at(step)) if step else self.start


def list_unknowns(device: NMRDevice, keys: Sequence[str] | None) -> list[Unknown]:
    """An unknown for each of `keys` on each spin or coupling. By default, all that have values."""
    if keys is not None and (isinstance(keys, str) or not len(keys)):
        raise invalid("keys", "a list of device keys", keys)
    places: list[tuple[tuple[int, ...], object]] = [
        *(((index,), spin) for index, spin in enumerate(device.spins)),
        *((coupling.spins, coupling) for coupling in device.couplings),
        ((), device),
    ]
    unknowns = []
    for key in dict.fromkeys(keys or RANGES):
        check_choice("keys", key, RANGES)
        found = [
            Unknown(key, spins, start)
            for spins, part in places
            if (start := getattr(part, key, None)) is not None
        ]
        if keys and not found:
            raise ValueError(f"fitting `{key}` needs a starting value, but the device has none")
        unknowns += found
    return unknowns


def device_at(device: NMRDevice, unknowns: Sequence[Unknown], steps: Iterable[float]) -> NMRDevice:
    """`device` with each unknown moved by its step, and T2* <= T2 <= 2 T1 kept."""
    changes: dict[tuple[int, ...], dict[str, float]] = {}
    for unknown, step in zip(unknowns, steps, strict=True):
        changes.setdefault(unknown.spins, {})[unknown.key] = unknown.value_at(step)
    spins = []
    for index, spin in enumerate(device.spins):
        keys, limit = changes.get((index,), {}), math.inf
        for key, factor in RELAXATION_LIMITS:
            if (time := keys.get(key, getattr(spin, key))) is not None:
                keys[key] = min(time, limit)
                limit = factor * keys[key]
        spins.append(spin.replace(**keys))
    couplings = [
        coupling.replace(**changes.get(coupling.spins, {})) for coupling in device.couplings
    ]
    return device.replace(spins=spins, couplings=couplings, **changes.get((), {}))
