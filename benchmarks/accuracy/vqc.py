"""Accuracy of the VQC's defaults on raw data: python -m benchmarks.accuracy.vqc

Each set gets shuffled 5-fold cross-validation, repeated with other folds and initial weights. Then
comes the sign of the product of each pair of ten normal columns, from 400 training rows.
"""

from itertools import combinations

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_validate

from benchmarks.accuracy.data import classic_sets
from qxor_qiskit import VQCClassifier

REPEATS = 5


def product_score(pair: tuple[int, int], seed: int) -> float:
    X = np.random.default_rng(seed).normal(size=(2400, 10))
    y = X[:, pair].prod(axis=1) > 0
    return VQCClassifier(random_state=seed).fit(X[:400], y[:400]).score(X[400:], y[400:])


def main() -> None:
    print(f"{'set':16}{'mean':>7}{'worst':>7}{'seconds a fit':>15}")
    for name, (X, y) in classic_sets().items():
        runs = [
            cross_validate(
                VQCClassifier(random_state=seed),
                X,
                y,
                cv=StratifiedKFold(5, shuffle=True, random_state=seed),
            )
            for seed in range(100, 100 + REPEATS)
        ]
        scores = [run["test_score"].mean() for run in runs]
        seconds = np.median([run["fit_time"] for run in runs])
        print(f"{name:16}{np.mean(scores):7.3f}{min(scores):7.3f}{seconds:15.2f}", flush=True)
    scores = [
        product_score(pair, seed) for seed, pair in enumerate(combinations(range(10), 2), 100)
    ]
    print(f"{'any product':16}{np.mean(scores):7.3f}{min(scores):7.3f}")


if __name__ == "__main__":
    main()
