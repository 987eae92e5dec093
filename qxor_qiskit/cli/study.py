"""`qxor study`: what each device costs, and how accuracy depends on the settings."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from qxor_common.files import write_atomically
from qxor_qiskit.cli import common
from qxor_qiskit.cli.groups import StudyOptions, as_command
from qxor_qiskit.io.writing import QASM_FILE

app = Typer(no_args_is_help=True, help="Compare devices, circuits, shots, noise and fields.")

Subject = Annotated[
    str,
    Argument(help=f"{', '.join(common.MODELS)}; a model file; or, to transpile, a .qasm file."),
]


@app.command()
@as_command
def transpile(
    context: Context,
    options: StudyOptions,
    model: Subject = "qelm",
    backend: Annotated[
        list[str] | None,
        Option(help="May be repeated. Default: Aer, NMR, and a CZ, ECR and all-to-all device."),
    ] = None,
    levels: Annotated[str, Option(help="Optimisation levels.")] = "1,3",
    seeds: Annotated[str, Option(help="Transpiler seeds.")] = "0",
    orders: Annotated[str, Option(help="Trotter orders.")] = "2",
    steps: Annotated[str, Option(help="Trotter steps.")] = "3,4,5,6,8",
    fitted: Annotated[bool, Option(help="Also try layers with fitted angles.")] = True,
    tolerance: Annotated[float, Option(help="The Trotter error to accept.")] = 0.05,
    noise: Annotated[
        bool, Option("--noise", help="Simulate feature error and accuracy on each device.")
    ] = False,
    noise_scale: Annotated[
        float | None, Option(help="Like --noise, and also at this multiple of the stated noise.")
    ] = None,
    max_rows: Annotated[int, Option(help="The most test rows.")] = 200,
    every_row: Annotated[bool, Option("--all", help="Print every row.")] = False,
    output: Annotated[
        Path | None, Option(help="Write one backend's recommended circuit as OpenQASM 3.")
    ] = None,
) -> None:
    """Show what each device costs, and recommend a circuit for it."""
    from qxor_qiskit.cli import study_arguments as arguments
    from qxor_qiskit.io.qasm_export import compiled_to_qasm
    from qxor_qiskit.studies.transpile.results import transpile_summary, transpile_table
    from qxor_qiskit.studies.transpile.study import BACKENDS, transpile_study

    if output:
        if len(backend or ()) != 1:
            raise ValueError("`--output` writes one circuit: name one `--backend`")
        common.check_output(
            output, Path(model) if Path(model).is_file() else options.data, QASM_FILE
        )
    with arguments.checkpoint(context, options) as folder:
        with arguments.running(options, folder, max_rows) as sweep:
            subject, X, y = arguments.read_subject(model, options, "aer", None, sweep["progress"])
            study = transpile_study(
                subject,
                backend or BACKENDS,
                X,
                y,
                levels=common.parse_list("--levels", levels, int),
                seeds=common.parse_list("--seeds", seeds, int),
                orders=common.parse_list("--orders", orders, int),
                steps=common.parse_list("--steps", steps, int),
                fitted=fitted,
                tolerance=tolerance,
                noise=noise,
                noise_scale=noise_scale,
                shots=options.shots,
                **sweep,
            )
        advice = arguments.recommended_flags(study)
        saved = []
        if options.report:
            from qxor_qiskit.report.models import transpile_sections
            from qxor_qiskit.report.page import write_report

            saved.append(write_report(options.report, "Transpile study", transpile_sections(study)))
        if output:
            write_atomically(output, compiled_to_qasm(study.circuit()))
            saved.append(output)
        if options.json:
            common.print_json({"table": study.table, "recommended": advice, "saved": saved})
        else:
            if every_row:
                arguments.print_narrow(transpile_table(study))
            arguments.print_by_backend(transpile_summary(study))
            if Path(model).suffix.lower() not in arguments.QASM_SUFFIXES:
                arguments.print_advice(advice, options.settings)
            for path in saved:
                print(f"Saved {path}")
    arguments.check_failures([study.table])


def accuracy(
    context: Context,
    options: StudyOptions,
    model: Subject = "qelm",
    vary: Annotated[
        list[str] | None,
        Option(metavar="NAME=A,B,...", help="A parameter's values. May be repeated."),
    ] = None,
    repeats: Annotated[int, Option(help="Random splits for each setting.")] = 5,
    backend: common.Backend = None,
    max_rows: Annotated[int, Option(help="The most test rows.")] = 1000,
) -> None:
    from qxor_qiskit.cli import study_arguments as arguments
    from qxor_qiskit.studies.accuracy import accuracy_study, summary_table
    from qxor_qiskit.studies.transpile.results import transpile_summary
    from qxor_qiskit.studies.transpile.study import BACKENDS, transpile_study

    kind, devices = str(context.info_name), None
    if kind == "all" and options.hardware:
        raise ValueError("`--hardware` takes one study at a time, so that there is one plan")
    with arguments.checkpoint(context, options) as folder:
        with arguments.running(options, folder, max_rows) as sweep:
            subject, X, y = arguments.read_subject(
                model, options, backend, options.shots, sweep["progress"]
            )
            grids = arguments.choose_grids(kind, vary, subject, options, backend)
            studies = [
                accuracy_study(grid, subject, X, y, repeats=repeats, **sweep) for grid in grids
            ]
            if kind == "all":
                devices = transpile_study(subject, backend or BACKENDS, X, y, **sweep)
        saved = []
        if options.report:
            from qxor_qiskit.report.models import accuracy_section, transpile_sections
            from qxor_qiskit.report.page import write_report

            sections = [*map(accuracy_section, studies)]
            sections += transpile_sections(devices) if devices else []
            saved.append(write_report(options.report, "Studies", sections))
        if options.json:
            found = [{"source": s.source, "summary": s.summary, "table": s.table} for s in studies]
            common.print_json(
                {"studies": found, "transpile": devices and devices.table, "saved": saved}
            )
        else:
            for study in studies:
                arguments.print_narrow(summary_table(study))
            if devices:
                arguments.print_by_backend(transpile_summary(devices))
            for path in saved:
                print(f"Saved {path}")
    arguments.check_failures([study.table for study in studies])


for _name, _help in {
    "shots": "Accuracy against the number of shots.",
    "noise": "Accuracy against the strength of gate noise.",
    "noise-scale": "Accuracy at 1 to 3 times the noise that --backend states.",
    "time": "Accuracy against the evolution time.",
    "fields": "Accuracy against the two fields.",
    "accuracy": "Accuracy against any parameters, given with --vary.",
    "all": "Every study that applies to the model, in one report.",
}.items():
    app.command(_name, help=_help)(as_command(accuracy))
