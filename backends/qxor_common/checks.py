"""Argument checks, in one grammar: the argument, the requirement, the value found."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def invalid(name: str, requirement: str, value: object) -> ValueError:
    """The error to raise when argument `name` is not `requirement`."""
    return ValueError(f"`{name}` must be {requirement}, but is {value!r}")


def check_positive_int(name: str, value: object, *, at_most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise invalid(name, "a positive integer", value)
    if at_most is not None and int(value) > at_most:
        raise invalid(name, f"at most {at_most:,}", value)
    return int(value)


def check_finite(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise invalid(name, "a finite number", value)
    return float(value)


def check_positive(name: str, value: object) -> float:
    if (number := check_finite(name, value)) <= 0:
        raise invalid(name, "a positive number", value)
    return number


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    # The type test keeps True from passing as 1, and arrays from being compared.
    if isinstance(value, bool) or not isinstance(value, str | Real | None) or value not in choices:
        raise invalid(name, "one of " + ", ".join(map(repr, choices)), value)
