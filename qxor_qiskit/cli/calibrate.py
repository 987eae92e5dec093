"""`qxor calibrate` and `qxor fit-device`: from measurements to a device file."""

from __future__ import annotations

import math
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from qxor_qiskit.cli import common

if TYPE_CHECKING:
    from pandas import DataFrame

    from qxor_qiskit.display import Table

Output = Annotated[
    Path | None, Option(help="The device file to write. Default: a new calibrated.toml.")
]


def calibrate(
    backend: Annotated[
        str, Option(help="The machine: nmr:NAME, nmr:FILE.toml or spinq:HOST.")
    ] = "nmr:gemini-lab",
    output: Output = None,
    shots: common.Shots = None,
    seed: Annotated[int, Option(min=0, help="Seeds simulated shots and drift.")] = 0,
    report: common.Report = None,
    json: common.Json = False,
    resubmit: common.Resubmit = False,
    yes: common.Yes = False,
) -> None:
    """Measure an NMR machine's frequencies, pulses, J and relaxation, and write a device file."""
    from qxor_nmr.calibration import procedure
    from qxor_nmr.instrument import EnsembleInstrument
    from qxor_nmr.spinq.backend import SpinQBackend
    from qxor_qiskit.execution.by_name import get_backend
    from qxor_qiskit.execution.jobs.tasks import recorded_tasks
    from qxor_qiskit.report.page import Figure, Section, write_report

    if backend.strip().partition(":")[0].lower() not in ("nmr", "spinq", "python"):
        raise ValueError(f"`--backend` must be nmr:DEVICE or spinq:HOST, but is {backend!r}")
    machine = get_backend(backend)
    assert machine is not None
    if resubmit and not isinstance(machine, SpinQBackend):
        raise ValueError(f"--resubmit has no effect on {machine.name}, whose tasks are not stored")
    output = _prepare(output)
    real = isinstance(machine, EnsembleInstrument)
    if real:
        common.confirm_remote(machine.calibration_cost(), remote=True, yes=yes)
        machine.log_in()
    with ExitStack() as stack:
        if isinstance(machine, SpinQBackend):
            stack.enter_context(recorded_tasks(machine, resubmit=common.resubmission(resubmit)))
        progress = stack.enter_context(common.progress_bar())
        found = procedure.calibrate(machine, shots=shots, random_state=seed, progress=progress)
        found.device.save(output)

    frame = found.table()
    frame["change"] = frame["value"] - frame["before"]
    title = f"Calibration of {machine.name}{'' if real else ' (simulated)'}"
    table = _table("calibration", title, frame)
    page = None
    if report:
        curves = Figure("Measured points with their standard errors, and the fits.", found.figure())
        page = write_report(
            report, "NMR calibration", [Section("Results", [table, *found.notes, curves])]
        )
    if json:
        common.print_json({"values": frame, "notes": found.notes, "output": output, "report": page})
    else:
        usage = f"To use these values, name the instrument 'spinq:HOST?device={output}'."
        _print([table], found.notes + (usage,) * real, output, page)


def fit_device(
    states: Annotated[Path, Argument(help="A TOML file of circuits and measured states.")],
    device: Annotated[
        str, Option(help="What the controller believed: a bundled name or a device file.")
    ] = "gemini-lab",
    output: Output = None,
    key: Annotated[
        list[str] | None,
        Option(help="A device key to fit, in place of all. May be repeated."),
    ] = None,
    error: Annotated[
        float | None, Option(help="A measured number's standard error. Default: estimated.")
    ] = None,
    optimization_level: Annotated[
        int | None,
        Option(min=0, max=3, help="The level of our compiler, if it made the pulses."),
    ] = None,
    report: common.Report = None,
    json: common.Json = False,
) -> None:
    """Fit a device to measured matrices or populations, and say what they cannot determine."""
    from pandas import DataFrame

    from qxor_nmr.calibration.from_states import fit as fitting
    from qxor_nmr.calibration.from_states.measured_state import read_states
    from qxor_qiskit.io.qasm_import import read_qasm
    from qxor_qiskit.report.page import Figure, Section, write_report

    measured = read_states(states, read_qasm)
    output = _prepare(output, states)
    with common.progress_bar() as progress:
        progress("Fitting", 0, 1)
        fit = fitting.fit_device(
            measured, device, keys=key, error=error, optimization_level=optimization_level
        )
    saved = output if fit.explains_data else None
    if saved:
        fit.device.save(saved)

    title = f"Device {fit.device.name} fitted to {len(measured)} measured states"
    tables = [_table("device_fit", title, fit.table())]
    sums = DataFrame(
        [(one.formula, one.value, one.standard_error) for one in fit.combinations],
        columns=["combination", "value", "standard_error"],
    )
    if fit.combinations:
        tables.append(_table("combinations", "Determined only as these sums", sums))
    notes = (
        f"The measured numbers are missed by {fit.misfit:.2g} (root mean square), against "
        f"{fit.misfit_before:.2g} before the fit. Their standard error is {fit.error:.2g}.",
        "A key that is not determined keeps its starting value.",
        fit.verdict,
    )
    page = None
    if report:
        misses = Figure("What each device leaves unexplained.", fit.figure())
        page = write_report(report, "Device fit", [Section("Results", [*tables, *notes, misses])])
    if json:
        summary = {"values": fit.table(), "combinations": sums}
        misfits = {"error": fit.error, "misfit": fit.misfit, "misfit_before": fit.misfit_before}
        check = {
            "explains_data": fit.explains_data,
            "held_out": fit.held_out and fit.held_out.means(),
            "repeat_distance": fit.repeat_distance,
            "verdict": fit.verdict,
        }
        common.print_json(summary | misfits | check | {"output": saved, "report": page})
    else:
        _print(tables, notes, saved, page)


def _prepare(output: Path | None, source: Path | None = None) -> Path:
    """The device file's path. Anything that cannot be written fails before the measurements."""
    from qxor_nmr.device import DEVICE_FILE

    if output is None:
        output = Path("calibrated.toml")
        if output.exists():
            raise FileExistsError(f"{output} exists: name a file with --output, even this one")
    common.check_output(output, source, DEVICE_FILE)
    return output


def _table(name: str, caption: str, frame: DataFrame) -> Table:
    """Each row rounded to two digits of its standard error: one format cannot suit Hz and µs."""
    from qxor_qiskit.display import Table

    shown = frame.copy()
    columns = frame.columns.intersection(["value", "standard_error", "change"])
    for row, error in frame["standard_error"].items():
        for column in columns:
            value = frame.at[row, column]
            shown.at[row, column] = (
                round(value, 1 - math.floor(math.log10(error))) + 0.0
                if error > 0
                else float(f"{value:.4g}")
            )
    return Table(name, caption, shown, dict.fromkeys([*columns, "before"], ".12g"))


def _print(
    tables: list[Table], notes: tuple[str, ...], output: Path | None, page: Path | None
) -> None:
    for table in tables:
        common.print_table(table)
    for note in notes:
        print(note)
    saved = f"Saved {output}. Simulate it with --backend nmr:{output}"
    print(saved if output else "No device file was written.")
    print(f"Saved {page}" if page else "For plots, add --report FOLDER.")
