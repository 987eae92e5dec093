"""The rules under "How it chooses" in docs/tuning.md."""

from types import SimpleNamespace

import numpy as np
import pytest

from qxor_qiskit import QELMClassifierCV, QELMRegressorCV
from qxor_qiskit.models.qelm.search import selection

ONE_QUBIT = {
    "n_qubits": 1,
    "scale": False,
    "encoding": "angle",
    "observables": "weight-one",
    "time": 0.0,
}
RNG = np.random.default_rng(0)
INTEGERS = RNG.integers(-8, 9, (100, 1))
SINE = np.sin(INTEGERS[:, 0]) + RNG.normal(0, 0.3, 100)


def test_target_shots_add_their_variance_through_the_readout():
    clean, noisy = (
        QELMRegressorCV(**ONE_QUBIT, alpha=1.0, target_shots=shots).fit(INTEGERS, SINE)
        for shots in (10**12, 16)
    )
    variance = np.sum(noisy.readout_.coef_**2) / 16
    assert clean.best_score_ - noisy.best_score_ == pytest.approx(variance / SINE.var())


@pytest.mark.parametrize(("small", "wins"), [(1.04, True), (1.06, False)])
def test_a_large_alpha_must_win_by_five_percent_for_each_doubling(small, wins):
    # On integers, this alpha gives the features of alpha = 1, which fit the sine best.
    large = 1 + 2 * np.pi
    search = QELMRegressorCV(**ONE_QUBIT, alpha=(small, large)).fit(INTEGERS, SINE)
    r2 = dict(zip(search.cv_results_["alpha"], search.cv_results_["r2"], strict=True))
    ratio = (1 - r2[small]) / (1 - r2[large])
    assert ratio > 1.05
    assert (ratio < 1.05 ** np.log2(large / small)) == wins
    assert search.best_params_["alpha"] == (small if wins else large)


def test_rising_values_of_C_are_tried_until_the_error_has_risen_twice():
    noise = np.random.default_rng(0).normal(size=(40, 4))
    settings = ONE_QUBIT | {"n_qubits": 4, "alpha": 1.0}
    results = QELMClassifierCV(**settings).fit(noise, np.arange(40) % 2).cv_results_
    assert results["C"] == [0.1, 0.3, 1.0]
    assert results["brier"] == sorted(results["brier"])


@pytest.mark.parametrize(
    ("excess", "standard_error", "is_tie"),
    [(0.015, 0, True), (0.025, 0, False), (0.04, 0.1, True), (0.06, 0.1, False)],
)
def test_a_tie_is_two_percent_or_half_a_standard_error(excess, standard_error, is_tie):
    ones, signs = np.ones(16), (-1) ** np.arange(16)
    dear, cheap = (
        selection.ScoredChoice(SimpleNamespace(alpha=1.0, cost=cost), errors, {})
        for cost, errors in [(2, ones), (1, 1 + excess + 4 * standard_error * signs)]
    )
    chosen = selection.choose([dear, cheap], selection.HeldOut(ones, ones, ones, None))
    assert chosen is (cheap if is_tie else dear)


def test_screening_keeps_a_cheaper_circuit_that_could_tie():
    best, as_dear, cheaper, cheapest = pool = [
        selection.Screened(error, SimpleNamespace(cost=cost), None)
        for error, cost in [(1.0, 9), (1.01, 9), (1.05, 3), (1.5, 1)]
    ]
    assert selection.finalists(pool, 1, every_kind=False) == [best, cheaper]
    assert selection.finalists(pool, 2, every_kind=True) == [best, as_dear, cheaper, cheapest]
