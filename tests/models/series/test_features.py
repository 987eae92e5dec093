import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import DensityMatrix, Pauli, SparsePauliOp
from qiskit_aer.noise import amplitude_damping_error
from scipy.linalg import expm

from qxor_qiskit import Budget, BudgetExceeded, ExecutionOptions, NMRBackend, NMRDevice, rehearsal
from qxor_qiskit.circuits.encoding import repeat_columns
from qxor_qiskit.models.series.features import QRCFeatures

U = np.random.default_rng(0).uniform(-1, 1, (12, 2))
ONE = U[:, :1]
SMALL = {"n_qubits": 3, "n_readouts": 2, "random_state": 0}


def test_fujii_and_nakajima_by_hand():
    hamiltonian = SparsePauliOp(
        ["IXX", "XIX", "XXI", "IIZ", "IZI", "ZII"], [0.3, -0.5, 0.8, 1, 1, 1]
    )
    names, half_step = ["IIZ", "XYI", "ZIZ"], expm(-1.5j * hamiltonian.to_matrix())
    rho, expected = np.diag(np.eye(8, dtype=complex)[0]), []
    for u in ONE[:, 0]:
        fed = np.array([np.cos(u / 2), np.sin(u / 2)])
        rho = np.kron(np.einsum("iaja->ij", rho.reshape(4, 2, 4, 2)), np.outer(fed, fed))
        for _ in range(2):
            rho = half_step @ rho @ half_step.conj().T
            expected += [np.trace(rho @ Pauli(name).to_matrix()).real for name in names]
    model = QRCFeatures(
        **SMALL, reservoir=hamiltonian, time=3, trotter_steps="exact", observables=names
    ).set_params(scale=False, alpha=1, settle=0)
    np.testing.assert_allclose(model.fit_transform(ONE).ravel(), expected, atol=1e-12)
    assert list(model.get_feature_names_out()[[0, 4]]) == ["Z0 @0", "Y1 X2 @1"]


def test_trotter_steps_follow_the_strength_of_a_users_hamiltonian():
    strong = SparsePauliOp(["IXX", "XXI", "IIZ", "IZI", "ZII"], [3, 8, 5, 5, 5])
    found, expected = (
        QRCFeatures(**SMALL, reservoir=strong, time=0.5, trotter_steps=steps, settle=0)
        for steps in ("auto", "exact")
    )
    np.testing.assert_allclose(found.fit_transform(ONE), expected.fit_transform(ONE), atol=0.1)


def damped():
    circuit = real_amplitudes(3, reps=1, insert_barriers=True).assign_parameters(np.arange(6.0))
    circuit.append(amplitude_damping_error(0.3), [1])
    return circuit


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_qubits": 4, "reservoir": "random", "input_qubits": [2, 1]},
        {"n_qubits": 4, "encoding": zz_feature_map(2), "disorder": 0.5, "reservoir": "ring"},
        {"reservoir": damped(), "encoding": "dense"},
        {"reservoir": repeat_columns(zz_feature_map(4, reps=1), 2)},
        {"n_qubits": 9, "n_readouts": 1, "settle": 0},
    ],
)
def test_features_are_those_of_qiskits_density_matrix(settings):
    model = QRCFeatures(**{"settle": 2, "random_state": 0, "n_readouts": 2} | settings).fit(U)
    width, paulis = model.circuit_.num_qubits, model.query_.observables
    rows = U[: 2 if width > 7 else 3]
    angles = model.angles(rows)
    state, expected = DensityMatrix.from_label("0" * width), []
    for row in [*np.zeros((model.settle, angles.shape[1])), *angles]:
        circuit = model.circuit_.assign_parameters(row)
        for step in circuit.data:
            if step.name == "barrier":
                expected.append([state.expectation_value(pauli).real for pauli in paulis])
            else:
                state = state.evolve(step.operation, [circuit.find_bit(q)[0] for q in step.qubits])
    expected = np.reshape(expected, (model.settle + len(rows), -1))[model.settle :]
    np.testing.assert_allclose(model.transform(rows), expected, atol=1e-11)


@pytest.mark.parametrize("shots", [None, 100])
def test_no_feature_depends_on_a_later_step(shots):
    long = np.random.default_rng(1).normal(size=(4500, 1))
    changed = np.vstack([long[:4200], -long[4200:]])
    first, second = (
        QRCFeatures(**SMALL, shots=shots).fit(long).transform(rows) for rows in (long, changed)
    )
    np.testing.assert_array_equal(first[:4200], second[:4200])
    assert abs(first[4200] - second[4200]).max() > 0.01


def test_a_series_goes_on_after_earlier_steps():
    model = QRCFeatures(**SMALL).fit(ONE)
    np.testing.assert_allclose(model.transform(ONE[7:], after=ONE[:7]), model.transform(ONE)[7:])


def test_several_series_each_start_from_rest():
    model = QRCFeatures(**SMALL).fit([ONE[:5], ONE[5:]])
    _, second = model.transform([ONE[:5], ONE[5:]])
    np.testing.assert_array_equal(second, model.transform(ONE[5:]))
    assert model.transform(ONE.reshape(3, 4, 1)).shape == (3, 4, 36)


@pytest.mark.parametrize("settle", [0, 100])
def test_aer_differs_by_the_stated_window_error(settle):
    model = QRCFeatures(**SMALL, settle=settle, window=3).fit(ONE)
    exact, error = model.transform(ONE), model.window_error(ONE)
    plan, replayed = model.set_params(backend="aer").plan_predict(ONE), model.transform(ONE)
    assert abs(replayed - exact).max() == pytest.approx(error, abs=1e-9)
    assert error > 0.01
    assert model.usage_ == plan
    assert plan.circuits == 12 * 2 * 3


def test_the_chosen_window_is_within_shot_noise_and_its_error():
    model = QRCFeatures(**SMALL).fit(ONE)
    exact = model.transform(ONE)
    errors = model.set_params(backend="aer", shots=4000).transform(ONE) - exact
    assert abs(errors).max() < model.window_error(ONE) + 4 / 4000**0.5
    assert np.sqrt(np.mean(errors**2)) < 0.01 + 1 / 4000**0.5


def test_a_rehearsal_plays_the_resets():
    model = QRCFeatures(**SMALL, window=2, settle=0).fit(ONE)
    exact = model.transform(ONE[:2])
    # At its stated noise, Manila's other qubits lose a third of their signal while one is reset.
    device = rehearsal("fake:manila", noise_scale=0.5)
    errors = model.set_params(backend=device).transform(ONE[:2]) - exact
    assert 0.001 < np.sqrt(np.mean(errors**2)) < 0.3 * exact.std()


def test_shots_alone_have_the_noise_of_counts():
    model = QRCFeatures(**SMALL, scale=False).fit(ONE)
    steady = np.zeros((4000, 1))
    exact = model.transform(steady)[-1]
    sampled = model.set_params(shots=50).transform(steady)
    np.testing.assert_allclose(sampled.mean(axis=0), exact, atol=0.01)
    np.testing.assert_allclose(sampled.var(axis=0), (1 - exact**2) / 50, atol=0.002)
    z0, z1, both = (
        list(model.get_feature_names_out()).index(f"{n} @0") for n in ("Z0", "Z1", "Z0 Z1")
    )
    shared = np.cov(sampled[:, z0], sampled[:, both])[0, 1]
    assert shared == pytest.approx((exact[z1] - exact[z0] * exact[both]) / 50, abs=0.001)
    assert model.usage_ == model.plan_predict(steady)


def test_a_budget_stops_a_replay_before_any_job():
    options = ExecutionOptions(budget=Budget(circuits=71))
    model = QRCFeatures(**SMALL, window=2, shots=10, execution=options)
    assert model.plan_fit(ONE).circuits == 72
    with pytest.raises(BudgetExceeded):
        model.fit_transform(ONE)
    assert model.usage_.circuits == 0


def test_one_spin_follows_the_bloch_equations():
    spin = {"nucleus": "1H", "larmor_hz": 40e6, "t_pi_s": 20e-6, "t1_s": 4.0, "t2_s": 0.02}
    backend = NMRBackend(NMRDevice(name="one", spins=[spin]))
    model = QRCFeatures(backend=backend, scale=False, alpha=1, time=1.0, n_readouts=1, settle=0)
    along_z, expected = 1.0, []
    for angle in 0.8 + ONE[:, 0]:
        along_z = 1 - (1 - along_z) * np.exp(-1.0 / 4.0)
        expected.append([along_z * np.sin(angle), 0])
        along_z *= np.cos(angle)
    np.testing.assert_allclose(model.fit_transform(ONE), expected, atol=1e-3)
    assert model.usage_.device_seconds == pytest.approx(12, abs=0.01)


def test_capacity_of_a_shift_register():
    shift = QuantumCircuit(4)
    shift.swap([2, 1, 0], [3, 2, 1])
    settings = {"reservoir": shift, "n_readouts": 1, "observables": ["X1", "X2", "X3", "X1 X2"]}
    model = QRCFeatures(**settings, alpha=0.1, random_state=0).fit(ONE)
    found = model.capacity(2000, max_delay=5)
    np.testing.assert_allclose(found.by_delay, [1, 1, 1, 0, 0, 0], atol=0.01)
    assert [bar.get_height() for bar in found.plot(Figure().add_subplot()).patches] == [
        *found.by_delay
    ]
    assert (found.memory, found.nonlinear) == pytest.approx((3, 1), abs=0.02)


def with_index(*days):
    return pd.DataFrame(ONE[: len(days)], index=pd.to_datetime([f"2020-01-{day}" for day in days]))


@pytest.mark.parametrize(
    ("settings", "series", "message"),
    [
        ({}, np.where(np.arange(12)[:, None] == 7, np.nan, ONE), "gap .* at step 7"),
        ({}, with_index(10, 11, 12, 15, 16), "gap: 2020-01-15 00:00:00 follows 2020-01-12"),
        ({}, with_index(12, 11, 10), "must rise"),
        ({}, [ONE, U], "has 2 features"),
        ({"n_qubits": 13}, ONE, "at most 12 qubits"),
        ({"n_qubits": 30, "shots": 10}, ONE, "at most 12 qubits"),
        ({"n_qubits": 2, "input_qubits": [0, 1]}, ONE, "Some qubits must remember"),
        ({"n_qubits": 3, "input_qubits": [3]}, ONE, "`input_qubits` must be qubits below 3"),
        ({"n_readouts": 0}, ONE, "`n_readouts` must be a positive integer"),
        ({"reservoir": "random", "time": 3}, ONE, "`time` has no effect"),
        ({"backend": "nmr", "hx": 1}, ONE, "`hx` has no effect on the NMR model"),
        ({"n_qubits": 3, "backend": "aer", "time": 0.05}, ONE, "forgets too slowly"),
    ],
)
def test_refusals(settings, series, message):
    with pytest.raises(ValueError, match=message):
        QRCFeatures(**settings).fit(series)


def test_a_molecule_and_a_circuit_are_not_swapped():
    with pytest.raises(ValueError, match="call `fit` again with this backend"):
        QRCFeatures(2).fit(ONE).set_params(backend="nmr").transform(ONE)
    with pytest.raises(ValueError, match="the molecule that it was fitted on"):
        QRCFeatures(backend="nmr").fit(ONE).set_params(backend=None).transform(ONE)
