"""A model means the same wherever it runs: each kind, from each backend to each other."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import permutations

import numpy as np
import pytest
from qiskit.quantum_info import Statevector
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR

from qxor_qiskit import (
    QELMClassifier,
    QELMRegressor,
    QELMRegressorCV,
    QRCRegressor,
    QuantumKernel,
    VQCClassifier,
    VQCRegressor,
    load_model,
    save_model,
)
from tests.models.devices import rehearsed

PLACES = {
    "exact": {"backend": None, "shots": None},
    "shots": {"backend": "aer", "shots": 4096},
    "gates": {"backend": rehearsed(0.03, 0.005, 0.01), "shots": 4096},
    "readout": {"backend": rehearsed(0.005, 0.02, 0.15), "shots": 4096},
}
N_TRAIN, N_ROWS = 80, 140
rng = np.random.default_rng(0)
ROWS = rng.uniform(-1, 1, (N_ROWS, 2))
SMOOTH = ROWS[:, 0] - ROWS[:, 1] + ROWS[:, 0] * ROWS[:, 1]
AMPLITUDES = rng.uniform(0, 1, (N_ROWS, 4))
SHARE = AMPLITUDES[:, 0] ** 2 / (AMPLITUDES**2).sum(axis=1)
STATES = [Statevector(row / np.linalg.norm(row)) for row in AMPLITUDES]
STEPS = rng.uniform(0, 1, (N_ROWS, 1))
RECALLED = np.roll(STEPS[:, 0], 1)
SIGN = SMOOTH > 0
# With a gap between the classes, chance alone does not move an accuracy by two points.
APART = ROWS + 0.1 * np.where(SIGN, 1, -1)[:, None] * [1, -1]
SEARCH = {
    "cv": 2,
    "alpha": (1.0,),
    "observables": "same-axis-pairs",
    "time": (0.25,),
    "encoding": "angle",
}
FEW = np.r_[:20, N_TRAIN : N_TRAIN + 12]


def kernel(kind, machine, **settings):
    return lambda: make_pipeline(
        QuantumKernel(2, kind=kind, **settings), machine(kernel="precomputed")
    )


KINDS = {
    "QELM classifier": (lambda: QELMClassifier(2), APART, SIGN),
    "QELM regressor": (lambda: QELMRegressor(2), ROWS, SMOOTH),
    "measured once": (lambda: QELMRegressor(2, measure_once=True), ROWS, SMOOTH),
    "several times": (lambda: QELMRegressor(2, time=[0.25, 0.5]), ROWS, SMOOTH),
    "probabilities": (lambda: QELMRegressor(2, observables="probabilities"), ROWS, ROWS[:, 0]),
    "amplitudes": (lambda: QELMRegressor(2, encoding="amplitude"), AMPLITUDES, SHARE),
    "states": (lambda: QELMRegressor(2, encoding="state", time=0.25), STATES, SHARE),
    "search": (lambda: QELMRegressorCV(2, **SEARCH), ROWS, SMOOTH),
    "VQC classifier": (lambda: VQCClassifier(2), APART, SIGN),
    "VQC regressor": (lambda: VQCRegressor(2), ROWS, SMOOTH),
    "projected kernel": (kernel("projected", SVC), APART, SIGN),
    "projected regression": (kernel("projected", SVR), ROWS, SMOOTH),
    "fidelity kernel": (kernel("fidelity", SVR, n_uploads=1), ROWS[FEW], SMOOTH[FEW]),
    "series": (lambda: QRCRegressor(3, n_readouts=2, window=4), STEPS, RECALLED),
}


def quantum(model):
    return model[0] if hasattr(model, "steps") else model


def split(kind):
    _, X, y = KINDS[kind]
    cut = N_TRAIN if len(y) == N_ROWS else 20
    return (X[:cut], y[:cut]), (X[cut:], y[cut:])


@cache
def fitted(kind, place):
    model, train = KINDS[kind][0](), split(kind)[0]
    quantum(model).set_params(random_state=0)
    if kind.startswith("VQC") and place != "exact":
        # Training all the way by parameter shifts would take minutes.
        model.fit(*train).set_params(warm_start=True, optimizer="spsa", max_iter=5)
    quantum(model).set_params(**PLACES[place])
    return model.fit(*train)


def moved(model, place):
    model = copy.deepcopy(model)
    quantum(model).set_params(**PLACES[place])
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_a_moved_model_scores_as_one_fitted_where_it_runs(kind, tmp_path):
    test = split(kind)[1]
    at_home = {place: fitted(kind, place).score(*test) for place in PLACES}
    assert min(at_home.values()) > 0.6
    for origin, place in permutations(PLACES, 2):
        model = fitted(kind, origin)
        save_model(model, tmp_path / "model.qxor")
        with warnings.catch_warnings(action="ignore"):
            loaded = load_model(tmp_path / "model.qxor")
        least = at_home[place] - (0.02 if is_classifier(model) else 0.05) - 1e-9
        assert moved(model, place).score(*test) >= least, (origin, place)
        assert moved(loaded, place).score(*test) >= least, (origin, place, "saved")


@pytest.mark.parametrize("kind", KINDS)
def test_eight_threads_share_a_model(kind):
    X, y = (part[:10] for part in split(kind)[1])
    for place in ("exact", "gates"):
        model, alone = (moved(fitted(kind, "exact"), place) for _ in range(2))
        with ThreadPoolExecutor(8) as pool:
            scores = list(pool.map(model.score, [X] * 8, [y] * 8))
        wanted = [alone.score(X, y) for _ in range(8)]
        assert np.mean(scores) == pytest.approx(np.mean(wanted), abs=0.05)
        assert quantum(model).usage_.circuits == quantum(alone).usage_.circuits


def test_the_entangling_kernel_keeps_its_score_under_noise():
    train, test = split("fidelity kernel")
    model = make_pipeline(QuantumKernel(2, random_state=0), SVR(kernel="precomputed", C=10))
    exact = model.fit(*train).score(*test)
    assert exact > 0.9
    assert min(moved(model, place).score(*test) for place in PLACES) > exact - 0.05
