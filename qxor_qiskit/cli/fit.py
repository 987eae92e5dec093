"""`qxor fit`, `qxor compare` and `qxor series`: training and judging models on a table."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from qxor_qiskit.cli import common
from qxor_qiskit.cli.groups import FileOptions, RunOptions, TableOptions, TimeOptions
from qxor_qiskit.exceptions import NotMeasured
from qxor_qiskit.io.writing import MODEL_FILE

if TYPE_CHECKING:
    from pandas import DataFrame


def fit(
    data: common.Data,
    target: common.Target,
    output: Annotated[Path, Option(help="The model file to write.")],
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
        predicted = None
        # A fit's record lacks them too, if an encoder gave its training rows other values.
        with suppress(NotMeasured):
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
    folds: Annotated[int, Option(help="Cross-validation folds.")] = 5,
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
    from qxor_qiskit.studies.sweep.model_and_data import exact_copy, fit_ideally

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
        found = diagnose(
            fit_ideally(exact_copy(estimator, seed), rows, y, estimator.backend),
            rows,
            run.shots if isinstance(run.shots, int) else 1024,
        )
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


def series(
    data: common.Data,
    target: common.Target,
    inputs: Annotated[
        list[str] | None,
        Option("--input", help="A column to predict from. May be repeated. Default: the target."),
    ] = None,
    horizon: Annotated[int, Option(min=0, help="How many rows ahead to predict.")] = 1,
    test_share: Annotated[
        float, Option(help="The share of the rows, at the end, to test on.")
    ] = 0.25,
    forecast: Annotated[
        int, Option(min=0, help="Fit again to all rows, and go on for this many.")
    ] = 0,
    output: Annotated[
        Path | None, Option(help="A file for the model of the training rows.")
    ] = None,
    *,
    file: FileOptions,
    times: TimeOptions,
    run: RunOptions,
    json: common.Json = False,
) -> None:
    """Predict a time series with a quantum reservoir, beside linear and echo-state models."""
    import numpy as np

    from qxor_qiskit import QRCRegressor, compare_series, save_model
    from qxor_qiskit.cli.estimators import new_estimator
    from qxor_qiskit.display import Table
    from qxor_qiskit.io.series import read_series
    from qxor_qiskit.studies.series import count_training_steps, plan_compare_series

    target, *given = (
        f"column {one}" if one.isdigit() else one for one in [target, *(inputs or ())]
    )
    inputs = list(dict.fromkeys(given or [target]))
    if horizon == 0 and target in inputs:
        raise ValueError("with `--horizon 0` the target would be its own input; name an `--input`")
    if forecast and (inputs != [target] or horizon != 1):
        raise ValueError(
            "`--forecast` feeds predictions back, so it takes no `--input` or `--horizon`"
        )
    if output:
        common.check_output(output, data, MODEL_FILE)
    columns = list(dict.fromkeys([*inputs, target]))
    found = read_series(data, columns, times.timing(), file.table_format(), note=common.note)
    tables = {one.name: cast("DataFrame", one.rows) for one in found}
    X = [table[inputs].iloc[: max(0, len(table) - horizon)] for table in tables.values()]
    y = [table[target].to_numpy()[horizon:] for table in tables.values()]
    cuts = [count_training_steps(len(rows), test_share) for rows in X]
    with common.progress_bar() as progress:
        estimator, remote = new_estimator("QRCRegressor", run, progress)
        model = cast(QRCRegressor, estimator)
        if remote:
            plan = plan_compare_series(model, X, y, test_share=test_share)
            if forecast:
                plan += model.plan_fit(X, y) + model.plan_steps(X, 1) * (forecast * len(X))
            common.confirm_remote(plan, remote=True, yes=run.yes)
        scores = compare_series(model, X, y, test_share=test_share)
        if output:
            save_model(model, output)
        usage, futures = model.usage_, {}
        if forecast:
            # The test rows are the latest, and so matter most to what follows.
            model.fit(X, y)
            futures = {name: model.forecast(forecast, table) for name, table in tables.items()}
            usage += model.usage_
    true = np.concatenate([values[cut:] for values, cut in zip(y, cuts, strict=True)])
    if target in inputs:
        last = np.concatenate([rows[target].iloc[cut:] for rows, cut in zip(X, cuts, strict=True)])
        error = np.mean((last - true) ** 2)
        scores.loc[len(scores)] = ["last value", 1, error**0.5, error / (true.var() or np.nan)]

    summary = {"training_steps": sum(cuts), "test_steps": len(true), "horizon": horizon}
    if json:
        future = futures if times.by else futures.get("", np.empty(0))
        results = {"scores": scores, "forecast": future, "usage": asdict(usage), "output": output}
        common.print_json(summary | results)
        return
    caption = "Fitted to the first {training_steps:,} steps, and tested on the last {test_steps:,}."
    common.print_table(Table("scores", caption.format_map(summary), scores))
    print(f"Least error: {scores['model'][scores['rmse'].idxmin()]}.")
    if usage.circuits:
        print(f"Used {usage}.")
    for name, values in futures.items():
        print(f"Forecast{name and ' for ' + name}: " + ", ".join(f"{one:.6g}" for one in values))
    if output:
        print(f"Saved {output}")
