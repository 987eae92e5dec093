import json

import numpy as np
import pytest

from qxor_qiskit import Prices, compare_plans, xor_vqc
from tests.conformance.strict import StrictBackend, make_target

X, Y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 2), [0, 1, 1, 0] * 2


def test_each_row_is_that_backends_plan_and_the_model_stays_as_it_was():
    model = xor_vqc(backend="aer", shots=100, max_iter=1).fit(X, Y)
    usage, strict = model.usage_, StrictBackend()
    backends = {
        "ibm": "fake:manila",
        "strict": strict,
        "tiny": StrictBackend(make_target(1, ["r"])),
    }
    table = compare_plans(model, X, backends=backends, prices={"ibm": Prices(per_second=2)})

    assert (model.backend, model.usage_, strict.events) == ("aer", usage, [])
    plan = model.set_params(backend="fake:manila").plan_predict(X)
    assert table.loc["ibm", ["shots", "cost"]].tolist() == [plan.shots, 2 * plan.device_seconds]
    assert np.isnan(table.cost["strict"])
    assert "has 2 qubits" in table.problem["tiny"]
    assert compare_plans(model, X, Y, backends=["aer"]).circuits["aer"] == usage.circuits


@pytest.mark.parametrize("name", ["fake:manila", "rehearse:fake:manila"])
def test_a_simulated_device_is_planned_with_the_shots_of_its_original(name):
    model = xor_vqc(max_iter=1).fit(X, Y)
    table = compare_plans(model, X, backends=[name, "aer"], prices={name: Prices(per_second=2)})
    assert (model.shots, table.shots.tolist()) == (None, [len(X) * 1024, 0])
    # IBM's 2 s a job, and at least 250 µs a shot.
    assert table.cost[name] / 2 == pytest.approx(2 + len(X) * 1024 * 250e-6, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backends": "aer"}, "a list or a dict"),
        ({"backends": ["aer", "aer"]}, "the same name"),
        ({"backends": ["aer"], "prices": {"nmr": Prices()}}, "keys among aer"),
        ({"backends": ["aer", "nmr"], "X": np.ones((2, 5))}, "5 features"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare_plans(xor_vqc(max_iter=1).fit(X, Y), **{"X": X, **arguments})


def test_the_command(qxor, tmp_path):
    model, data = tmp_path / "model.qxor", tmp_path / "data.csv"
    np.savetxt(data, np.column_stack([X, Y]), delimiter=",", header="a,b,y", comments="")
    assert not qxor("fit", data, "--target", "y", "--output", model).code
    command = ("plan", model, data, "--shots", 100, "--backend", "fake:manila")

    shown = qxor(*command, "--backend", "fake:nowhere", "--price", "fake:manila:per_shot=0.01").out
    circuits = int(shown.split("fake:manila")[1].split()[0])
    assert circuits >= 3 * len(X)
    assert f"{circuits:.2f} USD" in shown
    assert "fake:nowhere: there is no fake device" in shown
    (row,) = json.loads(qxor(*command, "--target", "y", "--set", "prices.per_job=2", "--json").out)
    assert (row["shots"], row["cost"]) == (len(X) * 300, 2)
    (row,) = json.loads(qxor("plan", model, data, "--backend", "fake:manila", "--json").out)
    assert 32 * row["circuits"] <= row["shots"] < 4096 * row["circuits"]
    assert row["device_seconds"] > row["shots"] * 250e-6
    assert qxor("plan", model, data, "--backend", "exact").out.split()[-1] == "nothing"
    assert "`--price` must be" in qxor(*command, "--price", "per_shot=1").err
