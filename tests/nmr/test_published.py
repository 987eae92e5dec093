"""The published experiments on "gemini-lab", through the estimators."""

import numpy as np
import pytest

from qxor_qiskit import NMRBackend, make_xor, tomography, xor_qelm, xor_vqc
from qxor_qiskit.execution.options import ExecutionOptions
from tests.nmr.systems import XOR_INPUTS

TABLE_11 = {"ry": (0.9885, 0.9516), "rx": (0.9935, 0.9743)}


@pytest.mark.parametrize("rotation", TABLE_11)
@pytest.mark.parametrize("execution", [None, ExecutionOptions(optimization_level=0)])
def test_one_profile_gives_table_11_as_written_and_as_compiled(rotation, execution):
    backend = NMRBackend()
    vqc = xor_vqc(rotation=rotation).fit(XOR_INPUTS, [0, 1, 1, 0])
    vqc.set_params(backend=backend, execution=execution)
    assert vqc.predict(XOR_INPUTS).tolist() == [0, 1, 1, 0]
    states = [tomography(vqc.bind(x), backend, qubits=[1], execution=execution) for x in XOR_INPUTS]
    root_fidelity, purity = TABLE_11[rotation]
    assert np.mean([s.root_fidelity for s in states]) == pytest.approx(root_fidelity, abs=0.01)
    assert np.mean([s.purity for s in states]) == pytest.approx(purity, abs=0.03)


@pytest.mark.parametrize("steps", ["analog", 8])
def test_the_two_spin_qelm_learns_xor(steps):
    X, y = make_xor(random_state=0)
    qelm = xor_qelm(n_qubits=2, time=1, trotter_steps=steps, backend=NMRBackend())
    assert qelm.fit(X[:288], y[:288]).score(X[288:], y[288:]) >= 0.95
