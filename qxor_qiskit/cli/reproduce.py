"""`qxor reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from qxor_qiskit.cli import common

_TITLE = "Two published XOR experiments, reproduced"
_SCOPE = (
    'The tutorial is "Quantum Extreme Learning Machines and the XOR Problem". The paper is '
    '"Quantum Neural Network Realization of XOR on a Desktop Quantum Computer". Published values '
    "are quoted from them. Measured values come from this run, and all are simulations: none "
    "was taken on hardware."
)


def reproduce(
    output: Annotated[
        Path, typer.Option(help="Folder for the HTML report and the CSV tables.")
    ] = Path("qxor-report"),
    seed: Annotated[int, typer.Option(min=0, help="Seeds the simulated shots.")] = 0,
    json: common.Json = False,
) -> None:
    """Run both published XOR experiments, and set our values beside theirs."""
    from qxor_qiskit.execution.exact.warm_up import kernels_compiling

    output.mkdir(parents=True, exist_ok=True)
    with common.progress_bar() as progress:
        progress("Loading", 0, 1)
        with kernels_compiling():
            from qxor_qiskit.report.page import Section, write_report
            from qxor_qiskit.report.reproduction.nmr_studies import nmr_study_sections
            from qxor_qiskit.report.reproduction.paper import paper_sections
            from qxor_qiskit.report.reproduction.summary import FOOTNOTE, summary_table
            from qxor_qiskit.report.reproduction.tutorial import tutorial_section
            from qxor_qiskit.studies.paper import reproduce_paper
            from qxor_qiskit.studies.tutorial import reproduce_tutorial

        progress("Loading", 1, 1)
        tutorial = reproduce_tutorial(seed, progress)
        paper = reproduce_paper(random_state=seed, progress=progress)
        published = [tutorial_section(tutorial), *paper_sections(paper)]
        sections = [Section("Scope", [_SCOPE]), *published, *nmr_study_sections(progress)]
        page = write_report(output, _TITLE, sections, progress)

    if json:
        tables = (table for section in published for table in section.tables)
        compared = {
            t.name: t.frame for t in tables if t.frame.columns.str.startswith("published").any()
        }
        common.print_json(compared | {"report": page})
        return
    common.print_table(summary_table(tutorial, paper))
    print(FOOTNOTE)
    print("All measured values are simulations.")
    print(f"Every table, figure and discrepancy: {page}")
