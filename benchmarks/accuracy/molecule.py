"""Simulated molecules: Bell pairs on four carbons, and reservoirs of two and nine spins.

    python -m benchmarks.accuracy.molecule [gates] [reservoirs] [speed]

Times are CPU seconds, and pulses are designed afresh. The series is NARMA10, driven by
0.1 (1 + sin(2.11 w) sin(3.73 w) sin(4.11 w)) with w = 2 pi k / 100, or by inputs uniform on
[0, 0.5]. It has 100 steps of washout, 400 to train and 100 to test, and the error is the mean
squared error over the variance of the test targets.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from itertools import combinations
from time import process_time
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.quantum_info import partial_trace
from sklearn.linear_model import RidgeCV

from benchmarks.tables import duration, markdown
from qxor_nmr import NMRBackend, NMRDevice, Pulse, PulseSequence
from qxor_qiskit import QRCFeatures, QRCRegressor

WASHOUT, N_FITTED, N_STEPS = 100, 500, 600
_ANGLES = 2 * np.pi * np.arange(N_STEPS) / 100
SINES = 0.1 * (1 + np.sin(2.11 * _ANGLES) * np.sin(3.73 * _ANGLES) * np.sin(4.11 * _ANGLES))
RANDOM = np.random.default_rng(0).uniform(0, 0.5, N_STEPS)
# The qubit for H, and then CNOTs along the chain. They rely on the other spins being in 0.
BY_HAND = {
    (0, 2): [(0, "01 12 01"), (1, "10 12 21"), (2, "21 10 21")],
    (1, 3): [(1, "12 23 12"), (2, "21 23 32"), (3, "32 21 32")],
    (0, 3): [(1, "10 12 21 23 32"), (1, "12 10 23 01 32"), (0, "01 12 01 23 32")],
}


def narma10(u: np.ndarray) -> np.ndarray:
    y = np.zeros(len(u) + 1)
    for t in range(9, len(u)):
        y[t + 1] = 0.3 * y[t] + 0.05 * y[t] * y[t - 9 : t + 1].sum() + 1.5 * u[t - 9] * u[t] + 0.1
    return y[1:]


def error(predicted: np.ndarray, y: np.ndarray) -> float:
    return float(np.mean((predicted - y)[N_FITTED:] ** 2) / y[N_FITTED:].var())


def reservoir_error(u: np.ndarray, device: str) -> float:
    y, model = narma10(u), QRCRegressor(backend=f"nmr:{device}", washout=WASHOUT, random_state=0)
    return error(model.fit(u[:N_FITTED, None], y[:N_FITTED]).predict(u[:, None]), y)


def ridge_error(u: np.ndarray) -> float:
    past, y = np.lib.stride_tricks.sliding_window_view(np.pad(u, (19, 0)), 20), narma10(u)
    ridge = RidgeCV(np.logspace(-12, 0, 13)).fit(past[WASHOUT:N_FITTED], y[WASHOUT:N_FITTED])
    return error(ridge.predict(past), y)


def timed(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, float]:
    start = process_time()
    return function(*args, **options), process_time() - start


def reservoirs() -> None:
    rows = [["Ridge on 20 past inputs", *(f"{ridge_error(u):.2g}" for u in (SINES, RANDOM))]]
    for device in ("gemini-lab", "gemini-lab-measured", "hypothetical-9"):
        rows.append([device, *(f"{reservoir_error(u, device):.2g}" for u in (SINES, RANDOM))])
    print(markdown(["Model", "Sines", "Random"], rows))


def gates() -> None:
    backend, rows = NMRBackend("hypothetical-4"), []

    def compiled(first: int, cnots: str, level: int = 1) -> QuantumCircuit:
        circuit = QuantumCircuit(4)
        circuit.h(first)
        for control, target in cnots.split():
            circuit.cx(int(control), int(target))
        return transpile(circuit, backend, initial_layout=range(4), optimization_level=level)

    def fidelity(native: QuantumCircuit, pair: tuple[int, int]) -> float:
        state = partial_trace(backend.density_matrix(native), list({0, 1, 2, 3} - {*pair})).data
        return state[np.ix_([0, 3], [0, 3])].sum().real / 2

    for a, b in combinations(range(4), 2):
        native, seconds = timed(compiled, a, f"{a}{b}")
        ours = min(fidelity(compiled(a, f"{a}{b}", level), (a, b)) for level in (1, 2, 3))
        routes = [(b, f"{b}{a}"), *BY_HAND.get((a, b), [])]
        best = max(fidelity(compiled(*route), (a, b)) for route in routes)
        played = duration(backend.pulse_sequence(native).duration_s)
        rows.append([f"{a}, {b}", duration(seconds), played, f"{ours:.3f}", f"{best:.3f}"])
    print(markdown(["Spins", "Compiling", "Pulses", "Worst of levels 1 to 3", "By hand"], rows))


def speed() -> None:
    backend, pulse = NMRBackend("hypothetical-4"), PulseSequence([[Pulse(12.5e-6)]])
    backend.density_matrix(pulse)  # loads the kernels
    fid, seconds = timed(backend.free_induction_decay, pulse, initial="thermal")
    print(f"The default spectrum of four carbons: {duration(seconds + timed(fid.spectrum)[1])}")

    model = QRCFeatures(backend="nmr:hypothetical-9", settle=0).fit(SINES[:, None])
    model.transform(SINES[:2, None])
    ours = timed(model.transform, SINES[:20, None])[1] / 20
    step_s, short_s = model.plan_predict(SINES[:1, None]).device_seconds, 0.01
    theirs = _qutip_seconds(NMRDevice.load("hypothetical-9"), short_s) * step_s / short_s
    print(f"A step of nine spins: {duration(ours)}, and {duration(theirs)} in QuTiP")


def _qutip_seconds(device: NMRDevice, delay_s: float) -> float:
    """`mesolve` for a delay alone, in the frames that suit it best: there only J is left."""
    import qutip

    def on(spin: int, operator: Any) -> Any:
        return qutip.expand_operator(operator, [2] * device.n_spins, spin).to("csr")

    z = [on(k, qutip.sigmaz()) for k in range(device.n_spins)]
    hamiltonian = sum(np.pi / 2 * c.j_hz * z[c.spins[0]] * z[c.spins[1]] for c in device.couplings)
    spins: Any = list(enumerate(device.spins))
    jumps = [on(k, qutip.destroy(2)) / np.sqrt(spin.t1_s) for k, spin in spins]
    jumps += [z[k] * np.sqrt((1 / spin.t2_s - 0.5 / spin.t1_s) / 2) for k, spin in spins]
    start = qutip.ket2dm(qutip.tensor([qutip.spin_coherent(0.5, 0.8, 0)] * device.n_spins))
    solver = qutip.MESolver(hamiltonian, jumps)
    return timed(solver.run, start, [0, delay_s])[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["QXOR_PULSE_CACHE"] = folder
        parts = {"gates": gates, "reservoirs": reservoirs, "speed": speed}
        for name in sys.argv[1:] or parts:
            parts[name]()
