"""Default models on wide tables, with 1,000 training and 600 test rows.

python -m benchmarks.accuracy.wide [--seeds N] [--models qelm vqc search]
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification, make_friedman1

from qxor_qiskit import (
    QELMClassifier,
    QELMClassifierCV,
    QELMRegressor,
    QELMRegressorCV,
    VQCClassifier,
    VQCRegressor,
)

TRAIN_ROWS, ROWS = 1000, 1600
MODELS = {
    "qelm": (QELMClassifier, QELMRegressor),
    "search": (QELMClassifierCV, QELMRegressorCV),
    "vqc": (VQCClassifier, VQCRegressor),
}


def tables(seed: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(ROWS, 50)), rng.normal(size=50)
    return {
        "50 informative columns": (X, X @ weights > 0),
        "The same, R²": (X, X @ weights),
        "1 useful column of 30": (X[:, :30], X[:, 7] > 0),
        "Friedman 1 in 25 columns, R²": make_friedman1(ROWS, 25, random_state=seed),
        "The sign of a product of 2 of 30": (X[:, :30], X[:, 3] * X[:, 20] > 0),
        "make_classification, 40 columns": make_classification(ROWS, 40, random_state=seed),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments, rows = parser.parse_args(), []
    for seed in range(arguments.seeds):
        for name, (X, y) in tables(seed).items():
            for label in arguments.models:
                model, start = MODELS[label]["R²" in name](random_state=seed), time.process_time()
                model.fit(X[:TRAIN_ROWS], y[:TRAIN_ROWS])
                seconds, score = (
                    time.process_time() - start,
                    model.score(X[TRAIN_ROWS:], y[TRAIN_ROWS:]),
                )
                rows.append({"table": name, label: score, f"{label} s": seconds})
    print(pd.DataFrame(rows).groupby("table", sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
