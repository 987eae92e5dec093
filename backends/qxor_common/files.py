"""Bounded reads, and atomic writes that replace no file of another kind."""

import os
import re
import uuid
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from pathlib import Path

# Enough to get past the comments that a person may have put at the top.
_OPENING_BYTES = 2**16


@dataclass(frozen=True)
class FileKind:
    """A kind of file, recognised by a `pattern` near its start."""

    name: str
    pattern: str

    def check_output(self, path: str | os.PathLike[str]) -> None:
        """Refuse a path that cannot be written, or that holds anything but a file of this kind."""
        target = check_writable(path)
        if not target.exists():
            return
        if target.is_file():
            with target.open(encoding="utf-8-sig", errors="replace") as file:
                opening = file.read(_OPENING_BYTES)
            if not opening or re.search(self.pattern, opening):
                return
        raise FileExistsError(
            f"{path} exists and is not {self.name}, so it is not replaced; choose another name"
        )


def read_limited(file: Traversable, megabytes: int) -> bytes:
    with file.open("rb") as stream:
        if len(content := stream.read(megabytes * 10**6 + 1)) > megabytes * 10**6:
            raise ValueError(f"it must be under {megabytes} MB")
    return content


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The resolved path, unless no file could be written there."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: the folder {target.parent} is read-only")
    return target


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write `content` so that `path` holds either all of it or what it held before."""
    target = check_writable(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
