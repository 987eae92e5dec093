"""Bounded reads and atomic writes."""

import os
import uuid
from importlib.resources.abc import Traversable
from pathlib import Path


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
