import json

import pytest

from qxor_qiskit import NMRBackend, get_backend
from tests.conformance.strict import StrictBackend


def test_names(tmp_path):
    NMRBackend("ideal").device.replace(name="mine").save(tmp_path / "Lab.toml")
    assert get_backend("exact") is None
    assert get_backend(f"nmr:{tmp_path / 'Lab.toml'}").device.name == "mine"
    assert "ecr" in get_backend("Fake:Sherbrooke").target
    assert len(get_backend("fake:all-to-all:4").target["rzz"]) == 12
    assert type(get_backend("python:tests.conformance.strict:StrictBackend")) is StrictBackend


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("torino", "must be one of exact, approximate"),
        ("exact:fast", "nothing after it"),
        ("aer:gpu", "aer:METHOD"),
        ("fake:torrino", "did you mean fake:torino"),
        ("fake:all-to-all:many", "positive integer"),
        ("ibm", "ibm:NAME"),
        ("spinq", "(?i)host"),
        ("python:nowhere", "python:MODULE:NAME"),
        ("python:tests.conformance.strict:Missing", "cannot load the backend"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(ValueError, match=message):
        get_backend(name)


def test_the_command_lists_names_that_work(qxor):
    assert "nmr:gemini-lab" in qxor("backends").out
    names = [row["name"] for row in json.loads(qxor("backends", "--all", "--json").out)]
    assert {"fake:torino", "fake:lima", "ibm:NAME"} <= set(names)
    assert get_backend("fake:lima").num_qubits == 5


def test_a_factory_that_needs_arguments_gets_a_message():
    with pytest.raises(ValueError, match="must work without arguments"):
        get_backend("python:qxor_qiskit:rehearsal")
