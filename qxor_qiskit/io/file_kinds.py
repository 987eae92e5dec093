"""The kinds of file that we write, so that none replaces a file of another kind."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from qxor_common.files import check_writable

# Enough to get past the comments that a person may have put at the top.
_OPENING_BYTES = 2**16


@dataclass(frozen=True)
class FileKind:
    """A kind of file, known by a `pattern` that occurs in its opening."""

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


MODEL_FILE = FileKind("a model file", r'\A\s*\{\s*"format"\s*:\s*"qxor-model"')
QASM_FILE = FileKind("an OpenQASM file", r"\A(?:\s|//.*\n)*OPENQASM\s")
DEVICE_FILE = FileKind("a device file", r"(?m)^\s*(?:\[\[spins]]|spins\s*=\s*\[\s*\{)")
PULSE_FILE = FileKind("a .spinq pulse file", r'(?s)\A\s*\{.*"channel1_pulse"')


def csv_file(name: str, columns: Sequence[str]) -> FileKind:
    """The kind of CSV file that has these columns."""
    return FileKind(name, rf"\A{re.escape(','.join(columns))}\n")
