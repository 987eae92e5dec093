"""A record answers as its backend did. Expected values come from the counts, or from the call."""

import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import random_density_matrix
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from qxor_qiskit import (
    ExecutionOptions,
    NotMeasured,
    QELMClassifier,
    QELMClassifierCV,
    QELMFeatures,
    QELMRegressor,
    QRCRegressor,
    QuantumKernel,
    VQCClassifier,
    get_backend,
    load_measurements,
    load_model,
    make_xor,
    save_model,
    tomography,
)
from qxor_qiskit.execution import calls

pytestmark = pytest.mark.filterwarnings("ignore::qxor_qiskit.WeakSignalWarning")

MANILA = get_backend("fake:manila")
X, Y = make_xor(6, noise=0.2, random_state=0)
NEW = make_xor(5, noise=0.2, random_state=1)[0]
NEW[3] = NEW[0]
WAVE = np.sin(np.arange(40) / 3)[:, None]
STATES = [random_density_matrix(2, seed=seed) for seed in range(8)]
MITIGATED = ExecutionOptions(readout_mitigation=True, zero_noise_factors=(1, 3))
QRC = {"n_qubits": 2, "n_readouts": 1, "window": 3, "settle": 1}
# Each with its training data, new rows, and the method that gives numbers.
CASES = {
    "classifier": (QELMClassifier(2), X, Y, NEW, "decision_function"),
    "regressor": (QELMRegressor(2), X, X[:, 0], NEW, "predict"),
    "times": (QELMRegressor(2, time=[0.3, 0.6]), X, X[:, 0], NEW, "predict"),
    "strings": (QELMClassifier(2, observables="probabilities"), X, Y, NEW, "predict_proba"),
    "states": (QELMRegressor(2, encoding="state"), STATES, np.arange(8.0), STATES[:3], "predict"),
    "once": (QELMRegressor(2, measure_once=True), X, X[:, 0], NEW, "predict"),
    "vqc": (VQCClassifier(2, max_iter=2), X, Y, NEW, "predict_proba"),
    "fidelity": (QuantumKernel(2), X[::4], None, NEW[:4], "transform"),
    "projected": (QuantumKernel(2, kind="projected"), X, None, NEW, "transform"),
    "series": (QRCRegressor(**QRC), WAVE, None, WAVE[5:15], "predict"),
}
PLACES = {
    "aer": {"backend": "aer", "shots": 100},
    "fake": {"backend": MANILA, "shots": 300, "execution": ExecutionOptions(max_shots=130)},
    "mitigated": {"backend": MANILA, "shots": 300, "execution": MITIGATED},
    "packed": {"backend": MANILA, "shots": 99, "execution": ExecutionOptions(rows_per_circuit=2)},
    "no shots": {"backend": MANILA},
}


def through_a_file(data, folder):
    data.save(folder / "run.qxm")
    return load_measurements(folder / "run.qxm")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("case", CASES)
def test_a_moved_model_replays_exactly(case, place, tmp_path):
    model, X, y, new, method = CASES[case]
    model = clone(model).set_params(random_state=0).fit(X, y).set_params(**PLACES[place])
    original = getattr(model, method)(new)
    model.set_params(backend=through_a_file(model.measurements_, tmp_path))
    np.testing.assert_array_equal(getattr(model, method)(new), original)
    assert model.usage_.circuits == 0


@pytest.mark.parametrize("case", CASES)
def test_a_fit_replays_exactly_and_outlasts_later_calls(case, tmp_path):
    model, X, y, new, method = CASES[case]
    model = clone(model).set_params(**PLACES["fake"])
    model.fit_transform(X) if case == "fidelity" else model.fit(X, y)
    original = getattr(model, method)(new)
    data = through_a_file(model.fit_measurements_ + model.measurements_, tmp_path)
    again = clone(model).set_params(backend=data).fit(X, y)
    np.testing.assert_array_equal(getattr(again, method)(new), original)


@pytest.mark.parametrize("case", CASES)
def test_measure_holds_what_a_prediction_needs_and_costs_its_plan(case):
    model, X, y, new, method = CASES[case]
    model = clone(model).set_params(random_state=0).fit(X, y).set_params(**PLACES["fake"])
    plan, data = model.plan_predict(new), model.measure(new)
    assert data.usage == plan == model.usage_
    assert sum(sum(one.values()) for one in data.counts()) == plan.shots
    assert np.isfinite(getattr(model.set_params(backend=data), method)(new)).all()


def test_adaptive_shots_and_a_forecast_replay_exactly():
    options = ExecutionOptions(adaptive_shots=True)
    rows = np.random.default_rng(0).normal(0, 0.3, (40, 2)).repeat(2, axis=0)
    model = QELMClassifier(2).fit(X, Y).set_params(backend=MANILA, shots=512, execution=options)
    original = model.predict(rows)
    assert len(model.measurements_.calls[0].queries) == 4
    np.testing.assert_array_equal(
        model.set_params(backend=model.measurements_).predict(rows), original
    )
    with pytest.raises(NotMeasured, match="keep the `adaptive_shots`"):
        model.predict_proba(rows)
    series = QRCRegressor(**QRC).fit(WAVE).set_params(backend=MANILA, shots=500)
    original = series.forecast(3)
    np.testing.assert_array_equal(
        series.set_params(backend=series.measurements_).forecast(3), original
    )


@pytest.mark.parametrize("where", [PLACES["aer"], PLACES["mitigated"], {"backend": "nmr"}])
def test_tomography_replays_exactly(where, tmp_path):
    circuit = QuantumCircuit(2)
    circuit.h(0), circuit.cx(0, 1), circuit.ry(0.4, 1)
    state = tomography(circuit, **where)
    data = through_a_file(state.measurements_, tmp_path)
    again = tomography(circuit, data, execution=where.get("execution"))
    np.testing.assert_array_equal(again.density_matrix.data, state.density_matrix.data)
    assert again.fidelity_error == state.fidelity_error
    assert tomography(circuit, data, qubits=[1]).fidelity > 0.95


@pytest.fixture(scope="module")
def iris():
    X, y = load_iris(return_X_y=True)
    model = QELMClassifier(random_state=0).fit(X, y).set_params(backend=MANILA, shots=1000)
    return model, X, y, model.measure(X)


def test_any_rows_in_any_order_get_their_own_values(iris):
    model, X, _, data = iris
    replay = (
        clone(model).set_params(backend=None, shots=None).fit(*iris[1:3]).set_params(backend=data)
    )
    whole, some = replay.predict_proba(X), np.random.default_rng(0).permutation(100)[:7]
    np.testing.assert_allclose(replay.predict_proba(X[some]), whole[some], atol=1e-12)
    assert replay.adaptation_.n_rows == 32
    assert not np.allclose(replay.set_params(adapt=False).predict_proba(X), whole)


def test_other_observables_equal_a_direct_count(iris):
    _, X, _, data = iris
    features = QELMFeatures(alpha=1.4, time=0.25, trotter_steps=1, backend=data)
    found = features.set_params(observables=["X0 X1 X3"]).fit_transform(X[:50])[:, 0]
    table = data.table()
    counts = [data.counts()[at] for at in table.index[table.basis == "X0 X1 X2 X3"][:3]]
    direct = [sum(n * (-1) ** (k[0] + k[2:]).count("1") for k, n in c.items()) for c in counts]
    np.testing.assert_array_equal(found[:3], np.array(direct) / 1000)
    with pytest.raises(NotMeasured, match="cannot give X0 Z1"):
        features.set_params(observables=["X0 Z1"]).fit_transform(X)


def test_fewer_shots_scatter_as_a_draw_without_replacement(iris):
    _, X, _, data = iris
    features = QELMFeatures(alpha=1.4, time=0.25, trotter_steps=1, backend=data).fit(X)
    whole, few = features.transform(X), features.set_params(shots=100).estimate(X)
    assert np.allclose(few.values * 50, np.round(few.values * 50))
    assert np.std((few.values - whole) / np.sqrt((1 - whole**2) / 100)) == pytest.approx(
        0.9**0.5, abs=0.05
    )
    np.testing.assert_allclose(few.standard_errors, np.sqrt((1 - few.values**2) / 100))
    np.testing.assert_array_equal(features.transform(X[5:9]), few.values[5:9])
    with pytest.raises(NotMeasured, match="only 1,000 shots"):
        features.set_params(shots=1001).transform(X)


def test_mitigation_can_be_left_out_but_not_made_up(iris):
    features = QELMFeatures(2, **PLACES["mitigated"]).fit(X)
    mitigated, data = features.transform(X), features.measurements_
    raw = features.set_params(backend=data, execution=None).transform(X)
    plain = data.table().query("noise_factor == 1 and basis == 'Z0 Z1'").index
    # The chip has room for the row twice.
    np.testing.assert_allclose(raw[:, 2], data.expectations(["Z0", "Z2"]).loc[plain].mean(axis=1))
    assert not np.allclose(raw, mitigated)
    for options, cause in [
        ({"readout_mitigation": True}, "no calibration"),
        ({"zero_noise_factors": (1, 3)}, "noise factor 3"),
        ({"optimization_level": 0}, "measured with None"),
    ]:
        with pytest.raises(NotMeasured, match=cause):
            clone(iris[0]).set_params(backend=iris[3], execution=ExecutionOptions(**options)).fit(
                *iris[1:3]
            )


def test_cross_validation_reuses_the_scaling_and_the_random_reservoir():
    X, y = load_wine(return_X_y=True)
    model = QELMClassifier(5, disorder=0.2, backend=MANILA, shots=400)
    data = model.measure(X)
    assert data.usage.shots == model.plan_fit(X).shots
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert cross_val_score(model.set_params(backend=data), X, y, error_score="raise").mean() > 0.9
    with pytest.raises(NotMeasured, match="or scaling differ"):
        model.set_params(scale="whiten").fit(X, y)


def test_a_gram_matrix_serves_any_split():
    kernel = QuantumKernel(2, n_uploads=1, backend="aer", shots=500, random_state=0)
    kernel.set_params(backend=kernel.measure(X), shots=None)
    pipeline = make_pipeline(kernel, SVC(kernel="precomputed", C=10))
    assert cross_val_score(pipeline, X[::-1], Y[::-1], cv=3, error_score="raise").mean() > 0.9
    np.testing.assert_allclose(kernel.fit_transform(X)[:3], kernel.transform(X[:3]), atol=0.1)


def test_a_search_replays():
    search = QELMClassifierCV(2, alpha=[1, 2], time=[0], backend="aer", shots=200).fit(X, Y)
    again = clone(search).set_params(backend=search.fit_measurements_).fit(X, Y)
    np.testing.assert_array_equal(again.readout_.coef_, search.readout_.coef_)


def test_joined_calls_are_each_corrected_by_their_own_reference_rows():
    model = QELMRegressor(2).fit(X, X[:, 0]).set_params(shots=500)
    first = model.set_params(backend=MANILA).predict(X)
    one = model.measurements_
    second = model.set_params(backend="fake:lima").predict(NEW)
    model.set_params(backend=sum([one, model.measurements_, one]))
    assert len(model.backend.calls) == 2
    np.testing.assert_allclose(model.predict(np.vstack([NEW, X])), [*second, *first], atol=1e-12)


def test_joined_shots_add_up_but_none_counts_twice():
    features = QELMFeatures(2, backend="aer", shots=10).fit(X)
    first, one = features.transform(X), features.measurements_
    second, two = features.set_params(shots=90).transform(X), features.measurements_
    for data, shots in [(one + two, None), (two + one, None), (one + two, 100)]:
        features.set_params(backend=data, shots=shots)
        np.testing.assert_allclose(features.transform(X), 0.1 * first + 0.9 * second, atol=1e-12)
    seeded = QELMFeatures(2, backend="aer", shots=10, random_state=0)
    assert (seeded.measure(X) + seeded.measure(X)).usage.shots == 3 * 10 * len(X)
    with pytest.raises(NotMeasured, match="different devices"):
        features.set_params(backend=one + seeded.set_params(backend=MANILA).measure(X)).transform(X)


def test_corrected_calls_on_the_same_rows_are_pooled_by_their_shots():
    model, found, records = QELMRegressor(2).fit(X, X[:, 0]), [], []
    for backend, shots in [(MANILA, 100), ("fake:lima", 300)]:
        found.append(model.set_params(backend=backend, shots=shots).predict(X))
        records.append(model.measurements_)
    pooled = model.set_params(backend=sum(records), shots=None).predict(X)
    np.testing.assert_allclose(pooled, 0.25 * found[0] + 0.75 * found[1], atol=1e-12)


def test_a_fit_on_joined_records_takes_the_scaling_of_its_own_rows():
    model = QELMClassifier(2, backend="aer", shots=100)
    data = model.measure(NEW) + model.measure(X)
    assert model.set_params(backend=data).fit(X, Y).score(X, Y) > 0.8
    with pytest.raises(NotMeasured, match="single precision"):
        model.predict(X + 1e-6)


def test_what_is_missing_is_named(iris):
    model, X, y, data = iris
    with pytest.raises(NotMeasured, match="lacks 1 of these 3 rows, from row 2"):
        clone(model).set_params(backend=data).fit(np.vstack([X[[0, 60]], X[1] + 1e-4]), [0, 1, 0])
    with pytest.raises(NotMeasured, match="another model's"):
        QELMClassifier(reservoir="ring", backend=data).fit(X, y)
    moved = QELMClassifier().fit(X, y).set_params(backend=clone(model).measure(X))
    with pytest.raises(NotMeasured, match="no reference rows"):
        moved.predict(X)
    assert moved.set_params(adapt=False).score(X, y) > 0.8
    with pytest.raises(ValueError, match="exact engine measures nothing"):
        QELMClassifier().measure(X)
    with pytest.raises(NotFittedError, match="depend on its fit"):
        VQCClassifier(backend="aer").measure(X)


def test_records_survive_a_pickle_but_stay_out_of_model_files(tmp_path):
    model = QELMClassifier(2, backend="aer", shots=50).fit(X, Y)
    model.predict(NEW)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.fit_measurements_.counts() == model.fit_measurements_.counts()
    assert model.set_params(C=1).fit_measurements_.usage.circuits == 3 * len(X)
    save_model(model.set_params(C=30.0), tmp_path / "m.qxor")
    loaded = load_model(tmp_path / "m.qxor", "aer")
    assert (loaded.measurements_, loaded.fit_measurements_) == (None, None)


def test_a_large_simulation_keeps_nothing_unless_it_is_asked_to(monkeypatch):
    features = QELMFeatures(2, backend="aer", shots=50).fit(X)
    features.transform(X[:1])
    monkeypatch.setattr(calls, "SIMULATED_BYTES", 500)
    features.transform(X)
    assert features.measurements_ is None
    assert len(features.measure(X).counts()) == 3 * len(X)
