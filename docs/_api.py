"""What the reference shows. The site and the checks of the docstrings both read it here."""

import inspect
import pkgutil
import re
from functools import cached_property
from pathlib import Path

PACKAGES = ("qxor_qiskit", "qxor_nmr")

# These have no underscore because our other modules, or Qiskit, call them. Users do not.
_PLUMBING = re.compile(
    r"set_\w+_request|get_\w+_stage_plugin|\w+_from_expectations|model_(config|post_init)"
    r"|mark_fitted|check_fitted|check_width|spec|meter_|circuit_weights_|adopt|training_task"
    r"|fit_task|most_qubits|obstacle"
    r"|changed|refuse|of|extra_repr|beliefs|native_circuits|note_training"
    r"|checked_rows|parts|compilation|plain_rows|plan_steps"
    r"|has_begun|is_in_call|resumable_seed|differentiator|conditions|call_scope"
    r"|record|submit|described|asked|avoid|allows|recall|outlook|index|by_call"
)


def listed():
    """The dotted names in reference.md."""
    names, module = [], ""
    for line in Path(__file__).with_name("reference.md").read_text("utf-8").splitlines():
        if line.startswith(".. currentmodule::"):
            module = line.split()[-1]
        elif found := re.fullmatch(r" {3}~?([\w.]+)", line):
            names.append(f"{module}.{found[1]}")
    return names


def members(name):
    """The methods and properties that the class so named has from us."""
    cls = pkgutil.resolve_name(name)
    owners = {member: base for base in reversed(cls.__mro__) for member in vars(base)}
    return [
        member
        for member, owner in sorted(owners.items())
        if owner.__module__.startswith(PACKAGES)
        and not (member.startswith("_") or _PLUMBING.fullmatch(member))
        and not _only_overrides(cls, owner, member)
        and (is_property(cls, member) or inspect.isroutine(getattr(cls, member, None)))
    ]


def _only_overrides(cls, owner, member):
    """Whether another library describes the member, and we have nothing to add."""
    others = [base for base in cls.__mro__ if not base.__module__.startswith(PACKAGES)]
    return not vars(owner)[member].__doc__ and any(member in vars(base) for base in others)


def is_property(cls, member):
    return isinstance(inspect.getattr_static(cls, member), property | cached_property)
