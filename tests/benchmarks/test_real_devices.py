"""The reader of IBM's calibration files, on a made-up one."""

import pytest
from qiskit.providers.fake_provider import GenericBackendV2

from benchmarks.accuracy.real_devices import with_calibration

CSV = """\
Qubit,T1 (us),T2 (us),Readout assignment error,Prob meas0 prep1,Prob meas1 prep0,\
Readout length (ns),ID error,Single-qubit gate length (ns),√x (sx) error,Pauli-X error,\
Gate length (ns),CZ error
1,50,,0.04,0.07,0.01,1560,0.001,24,0.002,0.003,0:68;2:84,0:0.03;2:0.005
"""


def test_a_calibration_file_replaces_the_snapshots_figures(tmp_path):
    (path := tmp_path / "calibration.csv").write_text(CSV, encoding="utf-8")
    snapshot = GenericBackendV2(3, ["cz", "rz", "sx", "x"], seed=0)
    noise = with_calibration(snapshot, path).noise
    gate, qubit = noise.target["cz"][1, 2], noise.target.qubit_properties[1]
    assert (gate.error, gate.duration, qubit.t1) == pytest.approx((0.005, 84e-9, 50e-6))
    assert noise.target["sx"][1,].error == 0.002 != snapshot.target["sx"][1,].error
    assert noise.confusions[1].tolist() == [[0.99, 0.07], [0.01, 1 - 0.07]]
    assert noise.confusions[0][1, 0] == snapshot.target["measure"][0,].error
