"""The bytes of a table's file: unpacked, turned into text, or refused by the name of its format."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from pandas.io.common import get_handle, infer_compression

# Endings of files that hold tables, but are not read.
_OTHER_FORMATS = {
    *(".7z", ".arff", ".dta", ".feather", ".h5", ".hdf5", ".json", ".jsonl", ".mat", ".npy"),
    *(".npz", ".numbers", ".ods", ".pkl", ".rar", ".rds", ".sas7bdat", ".sav", ".xlsb", ".xml"),
}
_OLD_EXCEL, _PARQUET = b"\xd0\xcf\x11\xe0", b"PAR1\x15"
_UNPACKING_ERRORS = (OSError, EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


@contextmanager
def open_unpacked(path: Path) -> Iterator[io.BufferedReader]:
    """Open text or a workbook. A file is unpacked if its name ends in .gz, .zip or the like."""
    compression = infer_compression(path.name, "infer")
    ending = (path.with_suffix("") if compression else path).suffix.lower()
    if ending in _OTHER_FORMATS:
        raise ValueError(f"the {ending[1:].upper()} format is not read; save the table as CSV")
    with path.open("rb") as file:
        if compression:
            try:
                with get_handle(file, "rb", compression=compression, is_text=False) as unpacked:
                    yield io.BufferedReader(unpacked.handle)
            except (*_UNPACKING_ERRORS, zlib.error, ImportError) as error:
                raise ValueError(f"it cannot be unpacked as {compression}: {error}") from None
        elif file.peek().startswith(_OLD_EXCEL):
            raise ValueError("it is an .xls or encrypted workbook; save it as plain .xlsx or CSV")
        else:
            yield _parquet_as_text(file) if file.peek().startswith(_PARQUET) else file


def _parquet_as_text(file: io.BufferedReader) -> io.BufferedReader:
    try:
        table = pd.read_parquet(file)
    except ImportError:
        raise ValueError("a Parquet file needs pyarrow: pip install pyarrow") from None
    text = table.to_csv(index=not isinstance(table.index, pd.RangeIndex))
    return io.BufferedReader(io.BytesIO(text.encode()))
