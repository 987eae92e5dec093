"""`qxor series`: predicting a column's future from its past."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from qxor_qiskit.cli import common
from qxor_qiskit.cli.groups import FileOptions, RunOptions

if TYPE_CHECKING:
    from pandas import DataFrame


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
    time: Annotated[
        str | None,
        Option(help="A column of times to check, or none. Default: the first, if it has dates."),
    ] = None,
    forecast: Annotated[
        int, Option(min=0, help="Fit again to all rows, and go on for this many.")
    ] = 0,
    output: Annotated[
        Path | None, Option(help="A file for the model of the training rows.")
    ] = None,
    *,
    file: FileOptions,
    run: RunOptions,
    json: common.Json = False,
) -> None:
    """Predict a time series with a quantum reservoir, beside linear and echo-state models."""
    import numpy as np

    from qxor_qiskit.cli.estimators import new_estimator
    from qxor_qiskit.display import Table
    from qxor_qiskit.io.file_kinds import MODEL_FILE
    from qxor_qiskit.io.model_file.document import save_model
    from qxor_qiskit.models.series.regressor import QRCRegressor
    from qxor_qiskit.studies.series import (
        compare_series,
        count_training_steps,
        plan_compare_series,
    )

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
    table = _read_series(data, list(dict.fromkeys([*inputs, target])), time, file)
    X, y = table[inputs].iloc[: max(0, len(table) - horizon)], table[target].to_numpy()[horizon:]
    n_fitted = count_training_steps(len(X), test_share)
    with common.progress_bar() as progress:
        estimator, remote = new_estimator("QRCRegressor", run, progress)
        model = cast(QRCRegressor, estimator)
        if remote:
            plan = plan_compare_series(model, X, y, test_share=test_share)
            if forecast:
                plan += model.plan_fit(X, y) + model.plan_steps(X, 1) * forecast
            common.confirm_remote(plan, remote=True, yes=run.yes)
        scores = compare_series(model, X, y, test_share=test_share)
        if output:
            save_model(model, output)
        usage, future = model.usage_, np.empty(0)
        if forecast:
            # The test rows are the latest, and so matter most to what follows.
            future = model.fit(X, y).forecast(forecast)
            usage += model.usage_
    if target in inputs:
        error = np.mean((X[target].to_numpy() - y)[n_fitted:] ** 2)
        scores.loc[len(scores)] = [
            "last value",
            1,
            error**0.5,
            error / (y[n_fitted:].var() or np.nan),
        ]

    summary = {"training_steps": n_fitted, "test_steps": len(X) - n_fitted, "horizon": horizon}
    if json:
        results = {"scores": scores, "forecast": future, "usage": asdict(usage), "output": output}
        common.print_json(summary | results)
        return
    caption = "Fitted to the first {training_steps:,} steps, and tested on the last {test_steps:,}."
    common.print_table(Table("scores", caption.format_map(summary), scores))
    print(f"Least error: {scores['model'][scores['rmse'].idxmin()]}.")
    if usage.circuits:
        print(f"Used {usage}.")
    if forecast:
        print("Forecast: " + ", ".join(f"{value:.6g}" for value in future))
    if output:
        print(f"Saved {output}")


def _read_series(path: Path, names: list[str], time: str | None, file: FileOptions) -> DataFrame:
    """The columns in the file's order, which must be that of evenly spaced times."""
    import pandas as pd

    from qxor_qiskit.io.csv.inputs import ModelColumns, read_inputs
    from qxor_qiskit.models.series.sequences import check_even_times

    columns = ModelColumns(names, is_series=True)
    keep = [] if time == "none" or (time is None and "column 1" in names) else [time or "1"]
    blocks = list(read_inputs(path, columns, keep=keep, form=file.table_format(), note=common.note))
    if keep:
        cells = pd.Index([cell for _, [texts] in blocks for cell in texts])
        numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
        dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        subject = f"The column of times ({time or 'the first'}; `--time none` skips this check)"
        if numbers.notna().all():
            check_even_times(numbers if time else None, subject)
        elif dates.notna().all():
            check_even_times(dates.tz_localize(None), subject)
        elif time:
            raise ValueError(
                f"`--time` must name a column of numbers, or of dates like 2026-01-31 08:00, but it"
                f" has {cells[(dates.isna() & numbers.isna()).argmax()]!r}"
            )
    return pd.concat([rows for rows, _ in blocks], ignore_index=True)
