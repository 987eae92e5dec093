"""Rings and other graphs on a heavy-hex chip."""

import numpy as np
import pytest

from qxor_qiskit import Executor, QELMFeatures, device_graph, get_backend
from tests.execution.queries import two_qubit_steps


@pytest.fixture(scope="module")
def fez():
    return Executor(get_backend("fake:fez"))


def compiled(executor, reservoir, width):
    model = QELMFeatures(width, reservoir=reservoir, trotter_steps=1, observables="same-axis-pairs")
    return executor.transpile(model.fit(np.eye(width)).query_)


@pytest.mark.parametrize(("shape", "width"), [("ring", 24), ("ring", 100), ("graph", 60)])
def test_it_takes_no_swaps_and_no_broken_coupler(fez, shape, width):
    reservoir = shape if shape == "ring" else device_graph(fez.backend, width)
    circuit = compiled(fez, reservoir, width)
    pairs = [tuple(circuit.find_bit(q).index for q in s.qubits) for s in two_qubit_steps(circuit)]
    assert len(pairs) == 2 * (width if shape == "ring" else len(reservoir))
    assert max(fez.target["cz"][pair].error for pair in pairs) < 1


def test_a_ring_that_does_not_fit_is_told_which_do(fez):
    with pytest.warns(UserWarning, match="No ring of 14 .* fit are 12, 20, 24"):
        compiled(fez, "ring", 14)


@pytest.mark.parametrize(("backend", "width"), [("fake:manila", 6), ("aer", 3), ("exact", 3)])
def test_a_graph_needs_a_device_that_has_it(backend, width):
    with pytest.raises(ValueError, match=r"coupling map|working couplers"):
        device_graph(backend, width)
