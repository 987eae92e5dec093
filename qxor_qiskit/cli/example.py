"""`qxor example`: a table to try the other commands on."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from qxor_qiskit.cli import common
from qxor_qiskit.io.file_kinds import FileKind

_COLUMNS = ["id", "sepal_length", "sepal_width", "petal_length", "petal_width", "garden", "species"]
_GARDENS = ["meadow", "pond", "woodland"]
_GAPS = 9


def example(
    output: Annotated[Path, typer.Argument(help="The CSV file to write.")] = Path("flowers.csv"),
) -> None:
    """Write a small table, with a text column and gaps, to try the other commands on."""
    import numpy as np
    import pandas as pd
    from sklearn.datasets import load_iris

    from qxor_common.files import write_atomically
    from qxor_qiskit.io.csv.writing import to_csv

    iris, rng = load_iris(), np.random.default_rng(0)
    n_rows = len(iris.target)
    iris.data[rng.choice(n_rows, _GAPS, replace=False), rng.integers(4, size=_GAPS)] = np.nan
    # Half of the plants grow in their species' own garden, and the others anywhere.
    gardens = np.where(rng.random(n_rows) < 0.5, iris.target, rng.integers(3, size=n_rows))
    species = iris.target_names[iris.target]
    columns = [range(1, n_rows + 1), *iris.data.T, np.take(_GARDENS, gardens), species]
    text = to_csv(pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True))))
    # A copy that the user has edited is their own table.
    common.check_output(output, kind=FileKind("this example, unchanged", rf"\A{re.escape(text)}\Z"))
    write_atomically(output, text)
    name = shlex.quote(str(output))
    print(
        f"Wrote {output}: Anderson's {n_rows} irises (Fisher, 1936). "
        f"The `garden` column and the {_GAPS} gaps are made up.\n"
        "Now try:\n"
        f"  qxor fit {name} --target species --ignore id --output flowers.qxor\n"
        f"  qxor predict flowers.qxor {name} --keep id"
    )
