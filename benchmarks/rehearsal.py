"""Noisy devices, rehearsed and on Aer: `python -m benchmarks.rehearsal`.

Our times include loading the device and transpiling. Aer's leave out all set-up: it is given our
transpiled circuits, and the noise of their qubits alone. It is spared idle decay. It runs a few
circuits, and in its trajectory methods a few shots, and its time is scaled up. The fastest of its
methods counts. Both run each row on one place of the chip, unless a line says otherwise.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.primitives import BackendEstimatorV2
from qiskit.quantum_info import SparsePauliOp
from qiskit.result import sampled_expectation_value
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, PauliLindbladError, depolarizing_error

from benchmarks.measure import in_new_process, peak_bytes, timed
from benchmarks.tables import duration, markdown, megabytes, rounded
from qxor_qiskit import (
    ExecutionOptions,
    Executor,
    QELMFeatures,
    Query,
    VQCClassifier,
    get_backend,
    rehearsal,
)

SHOTS = 1024
ONE_PLACE = ExecutionOptions(rows_per_circuit=1)
# Above this, a density matrix is timed on the first part of the circuit.
_WHOLE_QUBITS = 8
Line = tuple[str, float, str, float | None, str]


def _model(width: int, steps: int, n_rows: int) -> tuple[Query, np.ndarray]:
    rows = np.random.default_rng(0).uniform(-1.5, 1.5, (n_rows, width))
    return QELMFeatures(width, trotter_steps=steps, scale=False).fit(rows).query_, rows


def _ours(
    device: str, query: Query, rows: np.ndarray, options: ExecutionOptions | None = ONE_PLACE
) -> tuple[np.ndarray, float]:
    return timed(lambda: Executor(device, SHOTS, 0, options).expectations(query, rows))


def _check(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
    if (gap := np.abs(ours - theirs).max()) > tolerance:
        raise AssertionError(f"the results differ by {gap:.4f}, over {tolerance:.4f}")


def estimator_line() -> Line:
    query, rows = _model(4, 8, 1000)
    values, seconds = _ours("fake:manila", query, rows)
    backend, few = get_backend("fake:manila"), rows[:10]
    qubits = Executor(backend).transpile(query).layout.initial_index_layout(filter_ancillas=True)
    circuit = transpile(query.circuit, backend, initial_layout=qubits, seed_transpiler=0)
    observables = [SparsePauliOp(pauli).apply_layout(circuit.layout) for pauli in query.observables]
    estimator = BackendEstimatorV2(backend=backend, options={"default_precision": SHOTS**-0.5})

    def run(some: np.ndarray) -> np.ndarray:
        pub = (circuit, observables, {query.inputs: some[:, np.newaxis]})
        return estimator.run([pub]).result()[0].data.evs

    run(few[:1])
    theirs, peer = timed(lambda: run(few))
    _check(values[: len(few)], theirs, 5 * (2 / SHOTS) ** 0.5)
    title = "4 qubits, 8 steps, FakeManilaV2, 1,000 rows"
    return title, seconds, "BackendEstimatorV2", peer * len(rows) / len(few), "50x"


def _aer_seconds(query: Query, values: np.ndarray) -> tuple[str, float]:
    """Aer's fastest method, and its time for one circuit. It must agree with the rehearsal."""
    twin, parameters = rehearsal("fake:torino"), (*query.inputs, *query.weights)
    width = query.circuit.num_qubits
    each_z = SparsePauliOp.from_sparse_list([("Z", [q], 1) for q in range(width)], width).paulis
    read = Query(query.circuit, each_z, parameters)
    expected = Executor(twin).expectations(read, [values])[0]
    circuit = Executor(twin).transpile(read)
    circuit = circuit.assign_parameters(dict(zip(parameters, values, strict=True)))
    used = {circuit.find_bit(qubit).index for step in circuit.data for qubit in step.qubits}
    aer = AerSimulator(noise_model=twin.noise.aer_model(used), max_parallel_experiments=0)

    def slope(run: Callable[[int], object], few: int, more: int) -> float:
        """Seconds for each further unit, without what Aer spends on every job."""
        base = min(timed(partial(run, few))[1] for _ in range(2))
        # A smaller difference would drown in the scatter of that cost.
        while (seconds := timed(partial(run, more))[1]) < 1.5 * base:
            more *= 3
        return (seconds - base) / (more - few)

    def run(method: str, shots: int, copies: int = 1) -> None:
        result = aer.run([circuit] * copies, method=method, shots=shots, seed_simulator=0).result()
        found = [sampled_expectation_value(result.get_counts(0), z.to_label()) for z in each_z]
        _check(expected, np.array(found), 5 * shots**-0.5)

    def run_first(count: int) -> None:
        last = [step for step in circuit.data if step.name == "measure"]
        gates = [step for step in circuit.data if step.name != "measure"][:count]
        part = QuantumCircuit.from_instructions(gates + last, qubits=circuit.qubits)
        aer.run(part, method="density_matrix", shots=SHOTS).result()

    # Enough to stand out from what a job costs.
    shots, copies = (1000, 150) if circuit.size() < 300 else (24, 20)
    times = {
        method: SHOTS * slope(partial(run, method), 2, shots)
        for method in ("statevector", "matrix_product_state")
    }
    if width <= _WHOLE_QUBITS:
        times["density_matrix"] = slope(
            lambda count: run("density_matrix", SHOTS, count), 2, copies
        )
    else:
        times["density_matrix"] = len(circuit) * slope(run_first, 60, 160)
    fastest = min(times, key=times.__getitem__)
    return f"Aer, {fastest}", times[fastest]


def aer_line(width: int, target: str) -> Line:
    query, rows = _model(width, 8, 1000)
    seconds = _ours("fake:torino", query, rows)[1]
    peer, each = _aer_seconds(query, rows[0])
    title = f"{width} qubits, 8 steps, FakeTorino, 1,000 rows"
    return title, seconds, peer, 3 * len(rows) * each, target


def packed_line(width: int = 8) -> Line:
    query, rows = _model(width, 8, 1000)
    seconds = _ours("fake:torino", query, rows, options=None)[1]
    return f"{width} qubits as above, on as many places as by default", seconds, "", None, ""


def training_lines() -> Iterator[Line]:
    X = np.random.default_rng(0).normal(size=(100, 8))
    model = VQCClassifier(8, max_iter=1, random_state=0).fit(X, np.arange(100) % 2)
    query, rows, weights = model.query_, model.angles(X), model.weights_
    peer, each = _aer_seconds(query, np.concatenate([rows[0], weights]))
    for shots in (SHOTS, None):
        executor = Executor(rehearsal("fake:torino"), shots, 0, ONE_PLACE)
        circuits = executor.plan(query, len(rows), gradient=True).circuits
        start = time.perf_counter()
        values, pullback = executor.differentiate(query, rows, weights)
        pullback(values)
        title = f"A VQC training step, 8 qubits, 100 rows, {shots or 'no'} shots"
        yield title, time.perf_counter() - start, f"Shifts on {peer}", circuits * each, "100x"


def wide_line(device: str) -> Line:
    seconds = _ours(f"fake:{device}", *_model(100, 4, 200))[1]
    title = f"100 qubits, 4 steps, Fake{device.title()}, 200 rows, in {megabytes(peak_bytes())}"
    return title, seconds, "", None, "60 s, 2,000 MB"


def pauli_prop_line(width: int = 12, error: float = 0.01) -> Line:
    """It takes Pauli noise only, and draws no shots. Both carry an observable back just once."""
    from pauli_prop import propagate_through_circuit

    query, rows = _model(width, 8, 1000)
    noise = NoiseModel(basis_gates=["u", "rzz"])
    noise.add_all_qubit_quantum_error(depolarizing_error(error, 2), "rzz")
    twin = rehearsal(AerSimulator(noise_model=noise, basis_gates=["u", "rzz"]))
    values, seconds = timed(lambda: Executor(twin).expectations(query, rows))

    labels = [a + b for a in "IXYZ" for b in "IXYZ"][1:]
    channel = PauliLindbladError(labels, [-np.log1p(-error) / 16] * 15)
    gates = [step for step in query.normal_circuit.data if not step.is_parameterized()]
    body = QuantumCircuit.from_instructions(gates, qubits=query.normal_circuit.qubits)
    noisy = QuantumCircuit(width)
    for step in transpile(body, basis_gates=["rz", "rx", "rzz"], optimization_level=0).data:
        noisy.append(step.operation, step.qubits)
        if step.name == "rzz":
            noisy.append(channel, step.qubits)

    def run(column: int, cut: float) -> np.ndarray:
        observable = SparsePauliOp(query.observables[column])
        terms, _ = propagate_through_circuit(observable, noisy, 2_000_000, cut, "h")
        # After Ry(x), a qubit's Bloch vector has no Y.
        terms = terms[~(terms.paulis.x & terms.paulis.z).any(axis=1)]
        logs = np.log(np.hstack([np.sin(rows), np.cos(rows)]).astype(complex))
        return (np.exp(logs @ np.hstack([terms.paulis.x, terms.paulis.z]).T) @ terms.coeffs).real

    # The coarsest cut that is as accurate as ours, for a qubit a quarter along the chain.
    column = 3 * (width // 4)
    for cut in (1e-4, 3e-5, 1e-5, 3e-6):
        theirs, peer = timed(lambda cut=cut: run(column, cut))
        if np.abs(theirs - values[:, column]).max() < 1e-3:
            break
    _check(values[:, column], theirs, 1e-3)
    title = f"{width} qubits, 8 steps, depolarising noise, 1,000 rows, no shots"
    return title, seconds, "pauli-prop", peer * len(query.observables), ""


def main() -> None:
    # Imports count for neither side.
    _ours("fake:lima", *_model(2, 1, 1))
    lines = [estimator_line(), aer_line(8, "100x"), packed_line(), aer_line(12, "1,000x, 20 s")]
    lines += [in_new_process(wide_line, device) for device in ("torino", "sherbrooke")]
    lines += training_lines()
    if find_spec("pauli_prop"):
        lines.append(pauli_prop_line())
    rows = [
        (title, duration(ours), peer, *_against(ours, theirs), target)
        for title, ours, peer, theirs, target in lines
    ]
    print(markdown(("Work", "Rehearsal", "Peer", "Its time", "Ratio", "Target"), rows))


def _against(ours: float, theirs: float | None) -> tuple[str, str]:
    return ("", "") if theirs is None else (duration(theirs), f"{rounded(theirs / ours)}x")


if __name__ == "__main__":
    main()
