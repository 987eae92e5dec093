"""`qxor tomography` and `qxor export`: looking at the circuit of a saved model."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from typer import Option

from qxor_qiskit.cli import common
from qxor_qiskit.cli.groups import RunOptions

_ROW_HELP = "One row of input, in the model's column order, such as 0,1."


def tomography(
    model: common.Model,
    row: Annotated[str, Option(help=_ROW_HELP)],
    qubits: Annotated[
        str | None, Option(help="The qubits to measure, such as 0,1. Default: all.")
    ] = None,
    method: Annotated[
        Literal["physical", "linear"], Option(help="linear is the paper's inversion.")
    ] = "physical",
    *,
    run: RunOptions,
    report: common.Report = None,
    json: common.Json = False,
) -> None:
    """Measure the state that a saved model prepares for one row."""
    from qxor_qiskit.analysis import tomography as analysis
    from qxor_qiskit.cli.estimators import bind_row, saved_model
    from qxor_qiskit.io.pipelines.stages import split_pipeline
    from qxor_qiskit.report.page import write_report
    from qxor_qiskit.report.tomography import tomography_section

    with common.progress_bar() as progress:
        whole = saved_model(model, run, progress)
        circuit, estimator = bind_row(whole, row), split_pipeline(whole).estimator
        where: dict[str, Any] = {
            "backend": estimator.backend,
            "qubits": None if qubits is None else common.parse_list("--qubits", qubits, int),
            "shots": estimator.shots,
            "execution": estimator.execution,
        }
        if estimator.meter_.executor.is_remote:
            plan = analysis.plan_tomography(circuit, **where)
            common.confirm_remote(plan, remote=True, yes=run.yes)
        state = analysis.tomography(
            circuit, method=method, random_state=estimator.random_state, **where
        )

    section = tomography_section(state)
    page = write_report(report, f"Tomography for the row {row}", [section]) if report else None
    if json:
        matrices = {"density_matrix": state.density_matrix.data, "ideal": state.ideal.data}
        figures = {k: v for k, v in asdict(state).items() if k != "measurements_"}
        common.print_json(figures | matrices | {"report": page})
        return
    for table in section.tables:
        common.print_table(table)
    if page:
        print(f"Saved {page}")


def export(
    model: common.Model,
    row: Annotated[str | None, Option(help=f"{_ROW_HELP} Default: leave them open.")] = None,
    portable: Annotated[
        bool, Option("--portable", help="Write it for Amazon Braket and PennyLane.")
    ] = False,
) -> None:
    """Print a saved model's circuit as OpenQASM 3."""
    from qxor_qiskit import load_model, to_qasm
    from qxor_qiskit.cli.estimators import bind_row
    from qxor_qiskit.io.pipelines.stages import split_pipeline

    whole = load_model(model, "exact")
    estimator = split_pipeline(whole).estimator
    if row is None and whole is not estimator:
        common.note("The inputs take the `angles` of what the pipeline's first steps give.")
    elif row is None and estimator.scaling_:
        common.note("The inputs take the model's `angles(X)`, not the raw columns.")
    print(to_qasm(estimator if row is None else bind_row(whole, row), portable=portable), end="")
