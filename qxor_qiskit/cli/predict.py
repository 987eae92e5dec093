"""`qxor predict`."""

from __future__ import annotations

import io
import pickle
import sys
import tempfile
from collections.abc import Iterator
from json import dumps
from typing import TYPE_CHECKING, Annotated

from typer import Option

from qxor_qiskit.cli import common
from qxor_qiskit.cli.groups import FileOptions, RunOptions, TimeOptions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from qxor_qiskit.io.pipelines.stages import Model
    from qxor_qiskit.io.series import ReadSeries

_MOST_VALUES = 2**22


def predict(
    model: common.Model,
    data: common.Data,
    keep: Annotated[
        list[str] | None,
        Option(help="A column to copy to the output, such as an id. May be repeated."),
    ] = None,
    *,
    run: RunOptions,
    file: FileOptions,
    times: TimeOptions,
    json: common.Json = False,
) -> None:
    """Predict for each row of a table, as CSV on standard output. Columns match by name."""
    from qxor_qiskit.cli.estimators import saved_model
    from qxor_qiskit.execution.cost import Plan
    from qxor_qiskit.io.csv.inputs import read_inputs
    from qxor_qiskit.io.pipelines.columns import FarValues, model_columns
    from qxor_qiskit.io.pipelines.stages import split_pipeline
    from qxor_qiskit.io.series import read_series
    from qxor_qiskit.models.series.base import QRCBase

    keep = keep or []
    with common.progress_bar() as progress, tempfile.TemporaryFile() as spool:
        whole = saved_model(model, run, progress)
        before, estimator, after = split_pipeline(whole)
        executor = estimator.meter_.executor
        # The whole file is checked, and set aside on disk, before any output or any job.
        plan = Plan()
        sizes: list[int] = []
        columns, form = model_columns(whole), file.table_format()
        # A kernel gives a value for each of its fitted rows, so it takes fewer rows at a time.
        step = max(1, _MOST_VALUES // len(getattr(estimator, "references_", [0])))
        if is_series := isinstance(estimator, QRCBase):
            # A time series is predicted whole, or each block would reset the reservoir.
            found = read_series(data, columns, times.timing(), form, keep=keep, note=common.note)
            tables, step = iter([(one.rows, one.kept) for one in found]), sys.maxsize
        else:
            times.refuse()
            tables = read_inputs(data, columns, keep=keep, form=form, note=common.note)
        far = FarValues(whole)
        for table, texts in tables:
            for start in range(0, len(table), step):
                part = slice(start, start + step)
                rows = before.transform(table[part])
                far.add(rows)
                pickle.dump((rows, [text[part] for text in texts]), spool)
                if not (sizes and getattr(estimator, "measure_once", False)):
                    is_whole = not after and _probabilities_decide(estimator)
                    plan += (estimator.plan_measure if is_whole else estimator.plan_predict)(rows)
                sizes.append(len(rows))
        far.report(common.note)
        common.confirm_remote(plan, remote=executor.is_remote, yes=run.yes)

        def blocks() -> Iterator[dict[str, list[object]]]:
            spool.seek(0)
            for index in range(len(sizes)):
                rows, texts = pickle.load(spool)
                results = (
                    _results(after, estimator.transform(rows))
                    if after
                    else _results(estimator, rows)
                )
                if clash := results.keys() & set(keep):
                    raise ValueError(f"`--keep` names {clash.pop()!r}, which the output also has")
                yield dict(zip(keep, texts, strict=True)) | results
                progress("Predicting", sum(sizes[: index + 1]), sum(sizes))

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        with executor.call_scope(plan):
            output = _in_file_order(blocks(), found) if is_series else blocks()
            (_print_json if json else _print_csv)(output)
    if adaptation := getattr(estimator, "adaptation_", None):
        common.note(str(adaptation))


def _in_file_order(
    blocks: Iterator[dict[str, list[object]]], series: list[ReadSeries]
) -> Iterator[dict[str, list[object]]]:
    """The results of all the series as one block, with each beside the row that it came from."""
    import numpy as np

    results, order = list(blocks), np.concatenate([one.lines for one in series]).argsort()
    joined = {name: [value for one in results for value in one[name]] for name in results[0]}
    if any(len(values) != len(order) for values in joined.values()):
        raise ValueError("this model gives one result for a whole series, so use it from Python")
    yield {name: [values[at] for at in order] for name, values in joined.items()}


def _results(estimator: Model, rows: ArrayLike) -> dict[str, list[object]]:
    """The output columns, all from one measurement of the rows."""
    import numpy as np

    if not hasattr(estimator, "predict"):
        features = np.asarray(estimator.transform(rows)).T.tolist()
        return dict(zip(estimator.get_feature_names_out(), features, strict=True))
    if not _probabilities_decide(estimator):
        predicted = estimator.predict(rows)
        if predicted.ndim == 1:
            return {"prediction": predicted.tolist()}
        return {f"prediction_{at}": column.tolist() for at, column in enumerate(predicted.T)}
    probabilities = estimator.predict_proba(rows)
    return {"prediction": estimator.classes_[probabilities.argmax(axis=1)].tolist()} | {
        f"probability_{label}": column.tolist()
        for label, column in zip(estimator.classes_, probabilities.T.round(6), strict=True)
    }


def _probabilities_decide(estimator: Model) -> bool:
    # A user's own classifier, such as an SVC, may predict a class other than its likeliest.
    if hasattr(estimator, "steps") or hasattr(getattr(estimator, "readout", None), "fit"):
        return False
    # Adaptive shots stop once the class is certain, so its probability is imprecise.
    is_adaptive = estimator.meter_.executor.options.adaptive_shots
    return hasattr(estimator, "predict_proba") and not is_adaptive


def _print_csv(blocks: Iterator[dict[str, list[object]]]) -> None:
    from qxor_qiskit.io.writing import csv_lines

    for index, block in enumerate(blocks):
        header = csv_lines([name] for name in block) if index == 0 else ""
        sys.stdout.write(header + csv_lines(block.values()))


def _print_json(blocks: Iterator[dict[str, list[object]]]) -> None:
    for index, block in enumerate(blocks):
        records = [dict(zip(block, row, strict=True)) for row in zip(*block.values(), strict=True)]
        sys.stdout.write(("," if index else "[") + dumps(records, default=str)[1:-1])
    print("]")
