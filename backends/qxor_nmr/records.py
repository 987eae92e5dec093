"""Frozen, validated values whose errors read like those of `checks`."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from .checks import invalid

# Pydantic words these for Python types; a file's author knows them by their TOML names.
_REQUIREMENTS = {"tuple_type": "a list", "model_type": "a table of keys"}


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise ValueError("; ".join(map(_describe, error.errors()))) from None

    def replace(self, **keys: Any) -> Self:
        """A validated copy with these keys changed."""
        return type(self)(**{key: getattr(self, key) for key in self.model_fields_set} | keys)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        for key in keys if isinstance(keys, dict) else ():
            if key not in cls.model_fields:
                close = get_close_matches(key.lower(), cls.model_fields, n=1)
                known = ", ".join(cls.model_fields)
                hint = f"did you mean `{close[0]}`?" if close else f"the keys here are {known}"
                raise ValueError(f"`{key}` is an unknown key: {hint}")
        return keys


def _describe(error: Mapping[str, Any]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    place = "".join(parts).lstrip(".")
    if error["type"] == "value_error":
        return (f"in {place}, " if place else "") + str(error["ctx"]["error"])
    if error["type"] == "missing":
        return f"`{place}` is missing"
    if error["type"] in _REQUIREMENTS or error["msg"].startswith("Input should be "):
        requirement = _REQUIREMENTS.get(
            error["type"], error["msg"].removeprefix("Input should be ")
        )
        return str(invalid(place, requirement, error["input"]))
    return f"`{place}`: {error['msg']}"
