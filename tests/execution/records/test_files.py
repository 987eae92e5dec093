"""A measurement file is whole, readable without this package, and refused when it is not whole."""

import hashlib
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import Operator, Statevector
from qiskit_aer import AerSimulator
from sklearn.datasets import load_wine

from qxor_qiskit import (
    Measurements,
    QELMClassifier,
    QELMFeatures,
    load_measurements,
    make_xor,
    save_model,
)
from qxor_qiskit.execution.options import ExecutionOptions

X, Y = make_xor(3, random_state=0)


@pytest.fixture(scope="module")
def data():
    where = {"backend": "fake:manila", "execution": ExecutionOptions(rows_per_circuit=1)}
    return QELMClassifier(2).fit(X, Y).set_params(shots=2000, **where).measure(X)


@pytest.fixture
def path(data, tmp_path):
    data.save(tmp_path / "run.qxm")
    return tmp_path / "run.qxm"


def rewritten(path, changes, signed=False):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members |= changes(members)
    if signed:
        others = [(n, one) for n, one in members.items() if n != "sha256.txt"]
        lines = sorted(f"{hashlib.sha256(one).hexdigest()}  {name}\n" for name, one in others)
        members["sha256.txt"] = "".join(lines).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_everything_comes_back(data, path):
    loaded = load_measurements(path)
    assert (loaded.counts(), loaded.usage, loaded.shots) == (data.counts(), data.usage, 2000)
    for name in ("table", "rows", "jobs", "calibration"):
        assert getattr(loaded, name)().equals(getattr(data, name)())
    assert loaded.calls[0].versions.keys() >= {"qxor-qiskit", "qiskit", "qiskit-ibm-runtime"}
    assert loaded.rows().is_reference.sum() == 4
    for ours, theirs in list(zip(loaded.circuits(), data.circuits(), strict=True))[::7]:
        assert ours.count_ops() == theirs.count_ops()
        bare = (one.remove_final_measurements(inplace=False) for one in (ours, theirs))
        assert Operator.equiv(*map(Operator, bare))


def test_the_calibration_is_the_devices(data):
    from qiskit_ibm_runtime.fake_provider import FakeManilaV2

    pair = data.table().qubits[0]
    stated = data.calibration().set_index(["name", "qubits"])
    assert stated.error["cx", pair] == FakeManilaV2().target["cx"][pair].error


def test_numpy_and_json_alone_rebuild_a_circuit_and_its_counts(path):
    archive = np.load(path, allow_pickle=False)
    document = json.loads(archive["record.json"])
    result = document["calls"][0]["queries"][0]["results"][0]
    stored, angles = document["circuits"][result["circuit"]], archive[result["angles"]["array"]][0]
    circuit = QuantumCircuit(stored["n_qubits"])
    for name, values, qubits, _ in stored["gates"]:
        if name != "measure":
            values = [angles[one["column"]] if isinstance(one, dict) else one for one in values]
            getattr(circuit, name)(*values, *qubits)
    bits, counts, sizes = (
        archive[result["outcomes"][n]["array"]] for n in ("bits", "counts", "sizes")
    )
    shares = np.bincount(bits[: sizes[0], 0], counts[: sizes[0]], 4) / 2000
    np.testing.assert_allclose(
        shares, Statevector(circuit).probabilities(result["qubits"]), atol=0.1
    )


def test_any_truncation_or_changed_byte_is_refused_or_harmless(data, path):
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for size in rng.integers(len(whole), size=20):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated, damaged or not a measurement file"):
            load_measurements(path)
    refused = 0
    for place in rng.integers(len(whole), size=60):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            assert load_measurements(path).counts() == data.counts()
        except ValueError as error:
            refused += "damaged" in str(error)
    assert refused > 40


def npy(array):
    np.save(buffer := io.BytesIO(), array, allow_pickle=True)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("changes", "signed", "cause"),
    [
        (lambda m: {"record.json": m["record.json"].replace(b"2000", b"4000")}, False, "altered"),
        (lambda m: {"0.npy": m["1.npy"]}, False, "altered"),
        (
            lambda m: {"record.json": m["record.json"].replace(b'n": 1', b'n": 2', 1)},
            True,
            "upgrade",
        ),
        (lambda m: {"0.npy": npy(np.array([print]))}, True, "not a valid"),
        (
            lambda m: {"0.npy": npy(np.ones(10)).replace(b"(10,), }   ", b"(10**9,), }")},
            True,
            "not a valid",
        ),
        (
            lambda m: {"record.json": b" " * 20_000_000 + m["record.json"]},
            True,
            "unpacks to far more",
        ),
    ],
)
def test_a_changed_file_is_refused(path, changes, signed, cause):
    with pytest.raises(ValueError, match=cause):
        load_measurements(rewritten(path, changes, signed))


def test_other_files_are_neither_read_nor_replaced(data, path, tmp_path):
    save_model(QELMClassifier().fit(X, Y), model := tmp_path / "model.qxor")
    with pytest.raises(ValueError, match="not a measurement file"):
        load_measurements(model)
    with pytest.raises(FileExistsError, match="not a measurement file"):
        data.save(model)
    data.save(path)
    assert sorted(one.name for one in tmp_path.iterdir()) == ["model.qxor", "run.qxm"]


def test_results_of_hardware_are_not_replaced_unasked(data, tmp_path):
    paid = Measurements.from_counts(data.circuits(), data.counts())
    paid.save(path := tmp_path / "paid.qxm")
    with pytest.raises(FileExistsError, match="would be lost"):
        data.save(path)
    (paid + data).save(path)
    data.save(path, overwrite=True)
    assert len(load_measurements(path).calls) == 1


def test_no_text_of_the_backends_options_is_kept(tmp_path):
    backend = AerSimulator()
    backend.options.update_options(token="hunter2")
    QELMFeatures(backend=backend, shots=10).measure(X).save(tmp_path / "run.qxm")
    assert b"hunter2" not in zipfile.ZipFile(tmp_path / "run.qxm").read("record.json")


def test_a_devices_name_stays_text_in_a_notebook():
    circuit = QuantumCircuit(1)
    circuit.measure_all()
    html = Measurements.from_counts([circuit], [{"0": 1}], device="<script>")._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


def test_the_first_released_file_replays():
    data = load_measurements(Path(__file__).with_name("version_1.qxm"))
    X, y = load_wine(return_X_y=True)
    assert data.usage.shots == 3 * 36 * 200
    assert QELMClassifier(4, backend=data).fit(X[::10], y[::10]).score(X[5::10], y[5::10]) > 0.8


def test_another_blas_replays_a_fit_with_principal_components(tmp_path):
    X, y = load_wine(return_X_y=True)
    model = QELMClassifier(4, backend="fake:manila", shots=200).fit(X[::3], y[::3])
    np.save(tmp_path / "expected.npy", model.predict_proba(X[1::3]))
    (model.fit_measurements_ + model.measurements_).save(tmp_path / "run.qxm")
    script = """
import numpy as np
from sklearn.datasets import load_wine
from qxor_qiskit import QELMClassifier
X, y = load_wine(return_X_y=True)
found = QELMClassifier(4, backend="run.qxm").fit(X[::3], y[::3]).predict_proba(X[1::3])
np.testing.assert_allclose(found, np.load("expected.npy"), atol=1e-9)
"""
    other = os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=other, check=True)
