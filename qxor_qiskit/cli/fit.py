"""`qxor fit` and `qxor compare`: from a CSV file to a model, and to a verdict on it."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, cast

import typer

from qxor_qiskit.cli import common
from qxor_qiskit.cli.groups import RunOptions, TableOptions


def fit(
    data: common.Data,
    target: common.Target,
    output: Annotated[Path, typer.Option(help="The model file to write.")],
    model: common.Kind = "qelm",
    *,
    table: TableOptions,
    run: RunOptions,
    report: common.Report = None,
    json: common.Json = False,
) -> None:
    """Train a model on a table, and save it."""
    from sklearn.base import clone, is_regressor
    from sklearn.metrics import accuracy_score, r2_score

    from qxor_qiskit.cli.estimators import describe_columns, for_table, new_estimator
    from qxor_qiskit.io.file_kinds import MODEL_FILE
    from qxor_qiskit.io.model_file.document import save_model
    from qxor_qiskit.io.pipelines.stages import split_pipeline

    common.check_output(output, data, MODEL_FILE)
    with common.progress_bar() as progress:
        estimator, remote = new_estimator(model or "qelm", run, progress)
        X, y = table.read(data, target, is_regressor(estimator))
        whole = for_table(estimator, X)
        if remote:
            rows = clone(split_pipeline(whole).before).fit_transform(X, y)
            common.confirm_remote(estimator.plan_fit(rows, y), remote=True, yes=run.yes)
        save_model(whole.fit(X, y), output)
        usage = estimator.usage_
        # Scoring would measure every row again, which on hardware is not in the plan.
        predicted = None if remote else whole.predict(X)

    metric, scorer = ("r2", r2_score) if is_regressor(estimator) else ("accuracy", accuracy_score)
    score = None if predicted is None else scorer(y, predicted)
    summary = {
        "model": type(estimator).__name__,
        "rows": len(X),
        "columns": list(X.columns),
        "encoded": describe_columns(whole, X, y),
        "classes": getattr(estimator, "classes_", None),
        "qubits": estimator.circuit_.num_qubits,
        "scaling": estimator.reduction_,
        "chosen": getattr(estimator, "best_params_", None),
        f"training_{metric}": score,
        "usage": asdict(usage),
        "output": output,
    }
    if report:
        from qxor_qiskit.report.models import fit_section
        from qxor_qiskit.report.page import write_report

        section = fit_section(estimator, y, predicted)
        summary["report"] = write_report(report, f"Predicting {target}", [section])
    if json:
        common.print_json(summary)
        return
    print("Fitted a {model} on {qubits} qubits to {rows:,} rows.".format_map(summary))
    print(f"Columns: {', '.join(X.columns)}.")
    for name, text in summary["encoded"].items():
        print(f"  {name}: {text}")
    print(estimator.reduction_)
    if summary["chosen"]:
        print("Chose " + ", ".join(f"{name}={value}" for name, value in summary["chosen"].items()))
    if score is not None:
        print(f"Training {metric}: {score:.3f}")
    if usage.circuits:
        print(f"Used {usage}.")
    print(f"Saved {output}" + (f" and {summary['report']}" if report else ""))


def compare(
    data: common.Data,
    target: common.Target,
    model: common.Kind = None,
    folds: Annotated[int, typer.Option(help="Cross-validation folds.")] = 5,
    *,
    table: TableOptions,
    run: RunOptions,
    report: common.Report = None,
    json: common.Json = False,
) -> None:
    """Did the quantum part help? Set a model beside its ablations and classical rivals."""
    from qxor_qiskit.analysis.diagnostics import diagnose
    from qxor_qiskit.cli.estimators import for_table, new_estimator, note_columns
    from qxor_qiskit.io.pipelines.stages import split_pipeline
    from qxor_qiskit.report.models import comparison_section, diagnostics_section
    from qxor_qiskit.report.page import write_report
    from qxor_qiskit.studies import ablation
    from qxor_qiskit.studies.sweep.model_and_data import exact_copy

    X, y = table.read(data, target, None if model is None else "regressor" in model)
    if model is None and y.dtype.kind == "f":
        model = "regressor"
        common.note(f"Column {target!r} is a quantity, so regressors are compared.")
    with common.progress_bar() as progress:
        estimator, remote = new_estimator(model or "qelm", run, progress)
        whole = for_table(estimator, X)
        note_columns(whole, X, y)
        if remote:
            plan = ablation.plan_comparison(X, y, whole, folds=folds)
            common.confirm_remote(plan, remote=True, yes=run.yes)
        seed = cast(int, estimator.random_state)
        result = ablation.compare(X, y, whole, folds=folds, random_state=seed, progress=progress)

    sections = [comparison_section(result)]
    summary = {"summary": result.summary, "folds": result.folds, "verdict": result.verdict}
    try:
        rows = split_pipeline(whole).before.fit_transform(X, y)
        found = diagnose(exact_copy(estimator, seed).fit(rows, y), rows, run.shots or 1024)
    except ValueError as error:
        common.note(f"No diagnostics: {error}")
    else:
        sections.append(diagnostics_section(found))
        summary["diagnostics"] = asdict(found) | {"capacity": found.capacity()}
    if report:
        summary["report"] = write_report(report, f"Predicting {target}", sections)
    if json:
        common.print_json(summary)
        return
    common.print_table(sections[0].tables[0])
    for section in sections:
        print(section.blocks[0])
    if report:
        print(f"Saved {summary['report']}")
