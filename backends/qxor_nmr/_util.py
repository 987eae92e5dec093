"""Private helpers: validated records and their TOML files, and notebook tables and plot axes."""

import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from html import escape
from importlib.resources.abc import Traversable
from typing import TYPE_CHECKING, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from qxor_common.checks import invalid
from qxor_common.files import read_limited

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Pydantic words these for Python types; a file's author knows them by their TOML names.
_REQUIREMENTS = {"tuple_type": "a list", "model_type": "a table of keys"}
_R = TypeVar("_R", bound="Record")


class Record(BaseModel):
    """A frozen, validated value, whose errors name the key, the requirement and the value."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **keys: object) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise ValueError("; ".join(map(_describe, error.errors()))) from None

    def replace(self, **keys: object) -> Self:
        """A validated copy with these keys changed.

        Parameters
        ----------
        **keys
            Arguments of the class.

        Returns
        -------
        Self
        """
        return type(self)(**{key: getattr(self, key) for key in self.model_fields_set} | keys)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: object) -> object:
        for key in keys if isinstance(keys, dict) else ():
            if key not in cls.model_fields:
                close = get_close_matches(key.lower(), cls.model_fields, n=1)
                known = ", ".join(cls.model_fields)
                hint = f"did you mean `{close[0]}`?" if close else f"the keys here are {known}"
                raise ValueError(f"`{key}` is an unknown key: {hint}")
        return keys


def read_toml(cls: type[_R], file: Traversable, kind: str, version: int) -> _R:
    """The record in a TOML file of this format `version`. Errors name the file and its `kind`."""
    try:
        keys = tomllib.loads(read_limited(file, 1).decode("utf-8-sig"))
        if (found := keys.pop("format_version", version)) != version:
            requirement = f"{version} (a newer file needs a newer qxor-qiskit)"
            raise invalid("format_version", requirement, found)
        return cls(**keys)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{kind} {file} is not TOML in UTF-8: {error}") from None
    except ValueError as error:
        raise ValueError(f"{kind} {file}: {error}") from None


def html_table(title: str, rows: object, notes: Iterable[str] = ()) -> str:
    """A title, anything that makes a DataFrame, and notes. All text is escaped."""
    from pandas import DataFrame

    table = DataFrame(rows).to_html(index=False, na_rep="", float_format="{:.9g}".format)
    below = "".join(f"<p>{escape(note)}</p>" for note in notes if note)
    return f"<div><p><b>{escape(title)}</b></p>{table}{below}</div>"


def pyplot_axes(size: tuple[float, float] = (7, 3.2), projection: str | None = None) -> "Axes":
    """Axes on a new figure that pyplot keeps, so that `pyplot.show` and notebooks find it."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained").add_subplot(projection=projection)


def literal(text: str) -> str:
    """A user's text, escaped so that Matplotlib does not read it as mathematics."""
    return text.replace("$", r"\$")


def _describe(error: ErrorDetails) -> str:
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
