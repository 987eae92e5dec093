"""The default model of `qxor fit` on a table of yours, beside a tuned SVM.

    python -m benchmarks.accuracy.table penguins.csv --target species

Both get the same encoded columns in each of five folds. The last figure gives the SVM one column
for every category, which shows what fitting the categories onto the qubits costs.
"""

from pathlib import Path

import numpy as np
import typer
from sklearn.base import clone, is_regressor
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils import resample

from qxor_common.progress import no_progress
from qxor_qiskit.cli.estimators import for_table, new_estimator
from qxor_qiskit.cli.groups import RunOptions
from qxor_qiskit.io.csv.reading import read_training_data
from qxor_qiskit.io.pipelines.stages import split_pipeline

TUNING_ROWS = 1_500


def tuned_svm(X, y, regression):
    """An RBF machine for standardised columns, with the best of 16 settings in three folds."""
    grid = {"C": [0.3, 3, 30, 300], "gamma": np.array([0.03, 0.1, 0.3, 1]) / X.shape[1]}
    rows, targets = resample(
        X, y, replace=False, n_samples=min(len(y), TUNING_ROWS), random_state=0
    )
    targets = (targets - y.mean()) / y.std() if regression else targets
    machine = (
        GridSearchCV(SVR() if regression else SVC(), grid, cv=3).fit(rows, targets).best_estimator_
    )
    if regression:
        machine = TransformedTargetRegressor(machine, transformer=StandardScaler())
    return machine.fit(X, y)


def main(
    table: Path,
    target: str = typer.Option(),
    ignore: list[str] | None = None,
    model: str = "qelm",
    rows: int = 5_000,
) -> None:
    estimator, _ = new_estimator(model, RunOptions(), no_progress)
    regression = is_regressor(estimator)
    X, y = read_training_data(table, target, ignore=ignore or (), numeric_target=regression)
    X, y = resample(X, y, replace=False, n_samples=min(len(y), rows), random_state=0)
    whole, is_text = for_table(estimator, X), (X.dtypes == "object").to_numpy()
    one_hot = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ~is_text),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), is_text),
    )
    encoders = [make_pipeline(split_pipeline(whole).before, StandardScaler()), one_hot]
    scores = []
    folds = (KFold if regression else StratifiedKFold)(5, shuffle=True, random_state=0)
    for train, test in folds.split(X, y):
        scores.append([clone(whole).fit(X.iloc[train], y[train]).score(X.iloc[test], y[test])])
        for encoder in map(clone, encoders):
            machine = tuned_svm(
                encoder.fit_transform(X.iloc[train], y[train]), y[train], regression
            )
            scores[-1].append(machine.score(encoder.transform(X.iloc[test]), y[test]))
    print("| Table | Rows | Model | Tuned SVM | Tuned SVM, one-hot |\n|---|---|---|---|---|")
    print(
        f"| {table.stem} | {len(y):,} |", *(f"{score:.3f} |" for score in np.mean(scores, axis=0))
    )


if __name__ == "__main__":
    typer.run(main)
