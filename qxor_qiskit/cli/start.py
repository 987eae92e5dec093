"""`qxor example` and `qxor reproduce`: the commands that need no input."""

import re
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qxor_common.files import write_atomically
from qxor_qiskit.cli import common
from qxor_qiskit.io.writing import FileKind, to_csv

_COLUMNS = ["id", "sepal_length", "sepal_width", "petal_length", "petal_width", "garden", "species"]
_GARDENS = ["meadow", "pond", "woodland"]
_GAPS = 9
_FOLDER = Path("qxor-report")
_TITLE = "Two published XOR experiments, reproduced"
_SCOPE = (
    'The tutorial is "Quantum Extreme Learning Machines and the XOR Problem". The paper is '
    '"Quantum Neural Network Realization of XOR on a Desktop Quantum Computer". Published values '
    "are quoted from them. Measured values come from this run, and all are simulations: none "
    "was taken on hardware."
)


def example(
    output: Annotated[Path, Argument(help="The CSV file to write.")] = Path("flowers.csv"),
) -> None:
    """Write a small table, with a text column and gaps, to try the other commands on."""
    import numpy as np
    import pandas as pd
    from sklearn.datasets import load_iris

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


def reproduce(
    output: Annotated[
        Path, Option(help="Folder for the HTML report and the CSV tables.")
    ] = _FOLDER,
    seed: Annotated[int, Option(min=0, help="Seeds the simulated shots.")] = 0,
    json: common.Json = False,
) -> None:
    """Run both published XOR experiments, and set our values beside theirs."""
    from qxor_qiskit.execution.exact.warm_up import kernels_compiling

    output.mkdir(parents=True, exist_ok=True)
    with common.progress_bar() as progress:
        progress("Loading", 0, 1)
        with kernels_compiling():
            from qxor_qiskit.report import reproduction
            from qxor_qiskit.report.page import Section, write_report
            from qxor_qiskit.report.paper import paper_sections
            from qxor_qiskit.studies.noise_aware import noise_aware_study
            from qxor_qiskit.studies.paper import reproduce_paper
            from qxor_qiskit.studies.rotation_axis import rotation_axis_study
            from qxor_qiskit.studies.tutorial import reproduce_tutorial

        progress("Loading", 1, 1)
        tutorial = reproduce_tutorial(seed, progress)
        paper = reproduce_paper(random_state=seed, progress=progress)
        published = [reproduction.tutorial_section(tutorial), *paper_sections(paper)]
        axes = reproduction.rotation_axis_section(rotation_axis_study(progress=progress))
        training = reproduction.noise_aware_section(noise_aware_study(progress=progress))
        sections = [Section("Scope", [_SCOPE]), *published, axes, training]
        page = write_report(output, _TITLE, sections, progress)

    if json:
        tables = (table for section in published for table in section.tables)
        compared = {
            t.name: t.frame for t in tables if t.frame.columns.str.startswith("published").any()
        }
        common.print_json(compared | {"report": page})
        return
    common.print_table(reproduction.summary_table(tutorial, paper))
    print(reproduction.FOOTNOTE)
    print("All measured values are simulations.")
    print(f"Every table, figure and discrepancy: {page}")
