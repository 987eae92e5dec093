import base64
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import skops.io
from sklearn import cluster, ensemble, neighbors, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from qxor_qiskit import QELMClassifier, QELMClassifierCV, load_model, make_xor, save_model
from qxor_qiskit.io.model_file import document as files

X, Y = make_xor(10, random_state=0)


@pytest.fixture
def path(tmp_path):
    save_model(QELMClassifier().fit(X, Y), tmp_path / "model.qxor")
    return tmp_path / "model.qxor"


def rewrite(path, change):
    """Change the file and give it a matching checksum."""
    document = json.loads(path.read_text())
    del document["sha256"]
    change(document)
    path.write_text(json.dumps({**document, "sha256": files._checksum(document)}))


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file(path, kept):
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(ValueError, match="truncated"):
        load_model(path)


def test_any_altered_byte(path):
    content = path.read_bytes()
    original = json.loads(content)
    for place in np.random.default_rng(0).integers(len(content), size=200):
        altered = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        path.write_bytes(altered)
        try:
            load_model(path)
        except ValueError as error:
            message = str(error)
        else:
            # The last of a float's 17 digits need not change its value.
            assert json.loads(altered) == original
            continue
        assert "damaged" in message or "not a model file" in message


def test_a_newer_version(path):
    path.write_text(path.read_text().replace('"version": 3', '"version": 4'))
    with pytest.raises(ValueError, match=r"version 4, newer .* upgrade"):
        load_model(path)


@pytest.mark.parametrize("content", [b"x,y\n1,2\n", b"[1]", b"{}", pickle.dumps({}), b"[" * 10**5])
def test_another_kind_of_file(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="not a model file"):
        load_model(path)


def test_an_editors_line_endings_and_indentation_do_no_harm(path):
    expected = load_model(path).predict_proba(X)
    text = json.dumps(json.loads(path.read_text()), indent=2).replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    np.testing.assert_array_equal(load_model(path).predict_proba(X), expected)


def test_a_file_cannot_choose_a_backend(path):
    rewrite(path, lambda document: document["parameters"].update(backend="python:math:pi"))
    assert load_model(path).backend is None


def gates(document):
    return document["fitted"]["query_"]["value"]["circuit"]["value"]["gates"]


def as_skops(value):
    return {"type": "skops", "value": base64.b64encode(skops.io.dumps(value)).decode()}


def broken_tree():
    tree = DecisionTreeClassifier().fit(X, Y)
    tree.tree_.children_left[0] = 10**6
    return tree


OBJECTS = {"shape": [1], "dtype": "O", "order": "C", "data": "AAAAAAAAAAA="}


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.update(estimator="builtins.print"),
        lambda file: file["fitted"].update(readout_={"type": "builtins.print", "value": []}),
        lambda file: file["fitted"].update(readout_=as_skops(FunctionTransformer(print))),
        lambda file: file["fitted"].update(readout_=as_skops(broken_tree())),
        lambda file: file["fitted"].update(classes_={"type": "array", "value": OBJECTS}),
        lambda file: file["fitted"].update(backend="aer"),
        lambda file: file["fitted"].pop("query_"),
        lambda file: gates(file).append(["measure", [], [0]]),
        lambda file: gates(file).append(["rx", [{"formula": "print(1)", "of": []}], [0]]),
        lambda file: gates(file).append(["rx", [{"formula": "9**9**9", "of": []}], [0]]),
        lambda file: gates(file).append(["rx", [{"formula": "_0", "of": [["x", 10**12]]}], [0]]),
    ],
)
def test_names_in_a_file_are_never_called(path, change, capsys):
    rewrite(path, change)
    with pytest.raises(ValueError, match="not a valid model file"):
        load_model(path)
    assert not capsys.readouterr().out


def shorter(array):
    return array[:-1].copy()


def narrower(array):
    return array[:, :-1].copy()


def wider(array):
    return np.tile(array, (1, 50))


def far(array):
    return array + 10**8


def wide_trees(trees):
    rows = np.pad(X, ((0, 0), (10**4, 0)))
    trees = trees.copy()
    for place in [(-1, 0)] if isinstance(trees, np.ndarray) else [-1]:
        trees[place] = clone(trees[place]).set_params(max_features=None).fit(rows, Y)
    return trees


SVMS = [svm.SVC(), svm.NuSVC(), svm.SVR(), svm.NuSVR(), svm.OneClassSVM()]
BOOSTING = ensemble.GradientBoostingRegressor(n_estimators=2)
HISTOGRAMS = ensemble.HistGradientBoostingRegressor(max_iter=1, min_samples_leaf=2)
NEIGHBOURS = neighbors.KNeighborsClassifier(algorithm="brute")
CALIBRATED = CalibratedClassifierCV(svm.SVC(), method="isotonic", cv=2)
# An estimator, where to find one of its attributes, and what happens to that.
DAMAGE = [
    *[(one, "support_", lambda array: np.tile(array, 10**4)) for one in SVMS],
    *[(one, "_dual_coef_", narrower) for one in SVMS],
    (svm.SVC(), "support_vectors_", shorter),
    (svm.SVC(), "support_vectors_", narrower),
    (svm.SVC(), "_intercept_", shorter),
    (svm.SVC(), "_n_support", lambda counts: counts + np.int32([10**8, -(10**8)])),
    (svm.SVR(), "_n_support", lambda counts: np.tile(counts, 500)),
    (svm.SVC(), "_probA", lambda _: np.ones(1)),
    (svm.SVC(kernel="precomputed"), "support_", far),
    (BOOSTING, "estimators_", wider),
    (BOOSTING, "estimators_", wide_trees),
    (BOOSTING, "init_.constant_", lambda constant: constant[:0]),
    (ensemble.RandomForestClassifier(2, bootstrap=False), "estimators_", wide_trees),
    (ensemble.IsolationForest(n_estimators=2), "estimators_", wide_trees),
    (
        HISTOGRAMS,
        "_predictors",
        lambda stages: stages[0][0].nodes["is_categorical"].fill(1) or stages,
    ),
    (NEIGHBOURS, "_y", far),
    (NEIGHBOURS, "_y", shorter),
    (NEIGHBOURS, "_fit_X", narrower),
    (cluster.KMeans(2), "cluster_centers_", narrower),
    (CALIBRATED, "_svc.support_", shorter),
    (CALIBRATED, "_isotonic.y_thresholds_", shorter),
]
LOAD_EACH = """
import sys
from qxor_qiskit import load_model
for path in sys.argv[1:]:
    try:
        print(type(load_model(path).readout_).__name__)
    except ValueError as error:
        print("refused" if "not a valid model file" in str(error) else error)
"""


def test_arrays_that_compiled_code_would_overrun_are_refused(path):
    def saved(readout):
        paths.append(copy := path.with_name(f"{len(paths)}.qxor"))
        copy.write_bytes(path.read_bytes())
        rewrite(copy, lambda file: file["fitted"].update(readout_=as_skops(readout)))

    paths, expected = [], []
    for estimator, place, change in DAMAGE:
        model = clone(estimator).fit(X @ X.T if "precomputed" in repr(estimator) else X, Y)
        if type(model).__name__ not in expected:
            saved(model)
            expected.append(type(model).__name__)
        owner, _, name = place.rpartition(".")
        if estimator is CALIBRATED:
            [first, _] = model.calibrated_classifiers_
            part = first.estimator if owner == "_svc" else first.calibrators[0]
        else:
            part = getattr(model, owner) if owner else model
        setattr(part, name, change(getattr(part, name)))
        saved(model)
        expected.append("refused")
    printed = subprocess.check_output([sys.executable, "-c", LOAD_EACH, *paths], text=True)
    assert printed.splitlines() == expected


def test_a_readout_that_holds_code_is_refused_and_the_old_file_survives(path):
    before = path.read_bytes()
    readout = make_pipeline(FunctionTransformer(lambda x: x), LogisticRegression())
    with pytest.raises(ValueError, match=r"Cannot save the model's `readout_`.*lambda"):
        save_model(QELMClassifier(readout=readout).fit(X, Y), path)
    assert path.read_bytes() == before


def test_a_setting_that_only_shaped_the_fit_does_not_block_saving(path):
    class Halves:
        def split(self, X, y):
            yield np.arange(0, len(X), 2), np.arange(1, len(X), 2)

    model = QELMClassifierCV(alpha=1, time=1, C=1, cv=Halves()).fit(X, Y)
    with pytest.warns(UserWarning, match="`cv` is left out"):
        save_model(model, path)
    np.testing.assert_array_equal(load_model(path).predict_proba(X), model.predict_proba(X))


def test_only_fitted_estimators_of_this_package_are_saved(path):
    with pytest.raises(NotFittedError):
        save_model(QELMClassifier(), path)
    with pytest.raises(NotFittedError, match="`time` has changed"):
        save_model(QELMClassifier().fit(X, Y).set_params(time=1.0), path)
    with pytest.raises(ValueError, match="`model` must be an estimator of this package"):
        save_model(LogisticRegression().fit(X, Y), path)
