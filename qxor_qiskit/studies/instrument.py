"""The paper's experiment on an instrument: run beside its simulated twin, or typed in by hand."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from qiskit import QuantumCircuit, transpile
from qiskit.quantum_info import PauliList
from scipy.special import ndtr

from qxor_common.checks import check_choice
from qxor_common.progress import Progress, no_progress
from qxor_nmr import NMRDevice
from qxor_nmr.pulse.sequencer import read_circuit
from qxor_nmr.spinq.backend import SpinQBackend
from qxor_nmr.spinq.emulator import Emulator
from qxor_nmr.spinq.gates import gate_target, to_gates
from qxor_nmr.spinq.tasks import check_two_spins
from qxor_nmr.target import build_target
from qxor_qiskit.analysis import state_fit
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.jobs.resuming import resumable
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.models.linear.logistic import logistic_regression
from qxor_qiskit.models.presets import make_xor, xor_vqc
from qxor_qiskit.models.qelm.features import QELMFeatures
from qxor_qiskit.models.vqc.predictors import VQCClassifier
from qxor_qiskit.studies.paper import INPUT_NAMES
from qxor_qiskit.studies.published import PAPER, TUTORIAL_TRAINING_ROWS, XOR_INPUTS, XOR_TARGETS

# Z, X and Y of the readout qubit, in the order of tomography's bases.
_READOUT_PAULIS = PauliList(["ZI", "XI", "YI"])
# For each choice of `qelm`, its attempts in order: True measures the Fourier grid, False every row.
_ATTEMPTS = {"grid": [True], "auto": [True, False], "rows": [False], "none": []}
# The grid is good enough if its error should change at most this share of the labels.
_MOST_IN_DOUBT = 0.03
# The largest of the 48 errors at the check points is about this many standard deviations.
_LARGEST_ERROR = 2.4
ANGLE_COLUMNS = ["step", "gate", "spin", "control", "radians", "degrees", "pulse_µs", "delay_µs"]


@dataclass(frozen=True, eq=False)
class QELMRun:
    """The features of the tutorial's test rows, and which of them a readout got right.

    `check_error` is the Fourier series' largest error at its check points, and `rows_in_doubt` the
    share of labels that errors of that size should change. Both are NaN if no grid was measured.
    """

    features: np.ndarray
    correct: np.ndarray
    check_error: float = np.nan
    rows_in_doubt: float = np.nan
    is_from_grid: bool = False

    @property
    def is_grid_good_enough(self) -> bool:
        return self.rows_in_doubt <= _MOST_IN_DOUBT


@dataclass(frozen=True, eq=False)
class InstrumentResults:
    """`states[axis][source]` holds the readout qubit's matrix for each of the four inputs.

    The sources are "exact", "twin" and "measured", as are the keys of `qelms`. The twin is a
    simulation of the instrument, from its device file.
    """

    backend: SpinQBackend
    vqcs: dict[str, VQCClassifier]
    states: dict[str, dict[str, np.ndarray]]
    qelms: dict[str, QELMRun]

    def truth_table(self) -> pd.DataFrame:
        """For each circuit and input: p(1), and how near the state is to the exact one."""
        rows = []
        for axis, states in self.states.items():
            for index, (name, target) in enumerate(zip(INPUT_NAMES, XOR_TARGETS, strict=True)):
                exact, twin, measured = (states[s][index] for s in ("exact", "twin", "measured"))
                figures = state_fit.figures(np.array([twin, measured]), exact)
                rows.append(
                    {
                        "circuit": axis.title(),
                        "input": name,
                        "target": target,
                        "p1_exact": exact[1, 1].real,
                        "p1_twin": twin[1, 1].real,
                        "p1_measured": measured[1, 1].real,
                        "correct": bool((measured[1, 1].real > 0.5) == target),
                        "root_fidelity_twin": figures["root_fidelity"][0],
                        "root_fidelity": figures["root_fidelity"][1],
                        "purity_twin": figures["purity"][0],
                        "purity": figures["purity"][1],
                        "distance_from_twin": np.linalg.norm(measured - twin, "nuc") / 2,
                    }
                )
        return pd.DataFrame(rows)

    def means(self) -> pd.DataFrame:
        """The paper's Table 11, beside the twin and the measurement."""
        circuits = self.truth_table().groupby("circuit").mean(numeric_only=True)
        rows = [
            {
                "circuit": axis.title(),
                "quantity": "mean " + name.replace("_", " "),
                "published": published,
                "twin": circuits.at[axis.title(), f"{name}_twin"],
                "measured": circuits.at[axis.title(), name],
            }
            for axis in self.states
            for name, published in PAPER[axis].means.items()
        ]
        return pd.DataFrame(rows)

    def density_matrices(self) -> pd.DataFrame:
        """The top row of each matrix, which determines the rest."""
        return pd.DataFrame(
            (axis.title(), name, source, rho[0, 0].real, rho[0, 1].real, rho[0, 1].imag)
            for axis, states in self.states.items()
            for source, matrices in states.items()
            for name, rho in zip(INPUT_NAMES, matrices, strict=True)
        ).set_axis(["circuit", "input", "source", "rho00", "rho01_real", "rho01_imag"], axis=1)

    def qelm_scores(self) -> pd.DataFrame:
        """Test accuracy, and the largest errors of the features."""
        return pd.DataFrame(
            {
                "source": source,
                "test_accuracy": run.correct.mean(),
                "feature_error": np.abs(run.features - self.qelms["exact"].features).max(),
                "distance_from_twin": np.abs(run.features - self.qelms["twin"].features).max(),
                "check_error": run.check_error,
                "rows_in_doubt": run.rows_in_doubt,
            }
            for source, run in self.qelms.items()
        )

    def grid_verdict(self) -> str | None:
        """Whether the measured Fourier grid was good enough, and what followed from that."""
        run = self.qelms.get("measured")
        if run is None or np.isnan(run.check_error):
            return None
        evidence = (
            f"it misses its check points by up to {run.check_error:.3f}, which puts "
            f"{run.rows_in_doubt:.1%} of the labels in doubt, where {_MOST_IN_DOUBT:.0%} is allowed"
        )
        if run.is_grid_good_enough:
            return f"The Fourier grid was good enough: {evidence}."
        sequel = (
            "Measure every row, with --qelm rows"
            if run.is_from_grid
            else "So every row was measured"
        )
        return f"The Fourier grid was not good enough: {evidence}. {sequel}."


class InstrumentProcedure:
    """Trains the paper's VQCs exactly. `plan` and `run` then take them to `backend`.

    `qelm` says what the two-spin QELM measures: "grid", 17 points whose Fourier series gives every
    row; "rows", all 480 of them, which takes the instrument 12 hours; "auto", the grid and
    then the rows only if the grid was not good enough, with a plan for both; or "none".
    `resubmit` is the execution option of that name.
    """

    def __init__(
        self,
        backend: SpinQBackend,
        *,
        qelm: str = "grid",
        resubmit: bool | Callable[[str], bool] = False,
    ) -> None:
        check_choice("qelm", qelm, _ATTEMPTS)
        self._resubmit = resubmit
        self._backend = backend
        self._qelm = qelm
        self._vqcs = {axis: xor_vqc(axis).fit(XOR_INPUTS, XOR_TARGETS) for axis in PAPER}
        self._queries = {
            axis: Query(vqc.circuit_, _READOUT_PAULIS, vqc.query_.inputs, vqc.query_.weights)
            for axis, vqc in self._vqcs.items()
        }
        self._X, self._y = make_xor(random_state=0)

    def plan(self) -> Plan:
        executor = _as_written(self._backend, ExecutionOptions())
        plans = [executor.plan(query, len(XOR_INPUTS)) for query in self._queries.values()]
        for on_grid in _ATTEMPTS[self._qelm]:
            plans.append(self._reservoir(self._backend, None, on_grid).plan_fit(self._X))
        return sum(plans, Plan())

    def run(self, progress: Progress = no_progress) -> InstrumentResults:
        """Measure. After a failure, the same call repeats no task that had finished."""
        model, send = self._backend.model, self._backend.send
        device = self._backend.device.replace(receiver_noise=0.0)
        runs = {"exact": self._measure(None, None)}
        # Behind an emulator, the twin gets the very tasks that the instrument does.
        with Emulator(device, model=model, seed=0) as emulator:
            twin = SpinQBackend(
                "127.0.0.1",
                emulator.port,
                model=model,
                device=device,
                send=send,
                account="twin",
                password="",
            )
            runs["twin"] = self._measure(twin, ExecutionOptions(store=False))
        runs["measured"] = self._measure(
            self._backend, ExecutionOptions(progress=progress, resubmit=self._resubmit)
        )
        states = {
            axis: {source: matrices[axis] for source, (matrices, _) in runs.items()}
            for axis in self._vqcs
        }
        qelms = {source: qelm for source, (_, qelm) in runs.items() if qelm}
        return InstrumentResults(self._backend, self._vqcs, states, qelms)

    def _measure(
        self, backend: SpinQBackend | None, options: ExecutionOptions | None
    ) -> tuple[dict[str, np.ndarray], QELMRun | None]:
        executor = _as_written(backend, options)
        states = {}
        # The QELM is inside the scope too, so that its failure keeps the VQCs' results.
        with resumable():
            for axis, vqc in self._vqcs.items():
                rows = vqc.angles(XOR_INPUTS)
                paulis = executor.expectations(self._queries[axis], rows, vqc.weights_)
                states[axis] = state_fit.nearest_states(state_fit.invert(paulis[..., None]))
            run: QELMRun | None = None
            for on_grid in _ATTEMPTS[self._qelm]:
                if run is None:
                    run = self._classify(self._reservoir(backend, options, on_grid))
                elif not run.is_grid_good_enough:
                    anew = self._classify(self._reservoir(backend, options, on_grid))
                    run = replace(
                        anew, check_error=run.check_error, rows_in_doubt=run.rows_in_doubt
                    )
            return states, run

    def _reservoir(
        self, backend: SpinQBackend | None, options: ExecutionOptions | None, on_grid: bool
    ) -> QELMFeatures:
        return QELMFeatures(
            n_qubits=2,
            scale=False,
            time=1.0,
            trotter_steps="analog" if self._backend.send == "pulses" else "exact",
            measure_once=on_grid,
            backend=backend,
            execution=options,
        )

    def _classify(self, reservoir: QELMFeatures) -> QELMRun:
        train, test = slice(TUTORIAL_TRAINING_ROWS), slice(TUTORIAL_TRAINING_ROWS, None)
        with warnings.catch_warnings():
            # The check error is one of the results, whatever its size.
            warnings.filterwarnings("ignore", "the series measured once")
            features = reservoir.fit_transform(self._X)
        readout = logistic_regression(C=10).fit(features[train], self._y[train])
        correct = readout.predict(features[test]) == self._y[test]
        if not reservoir.measure_once:
            return QELMRun(features[test], correct)
        error = reservoir.series().check_error
        blur = max(error, 1e-12) / _LARGEST_ERROR * np.linalg.norm(readout.coef_)
        in_doubt = ndtr(-np.abs(readout.decision_function(features[test])) / blur).mean()
        return QELMRun(features[test], correct, error, float(in_doubt), is_from_grid=True)


def angle_table(circuit: QuantumCircuit, device: str | NMRDevice = "gemini-lab") -> pd.DataFrame:
    """The gates of a bound circuit as written, each pulse of width |angle| / pi * t_pi.

    Gates of one step can be entered together. Rz takes no pulse, and a CNOT the delay 1 / (2 J).
    """
    device = check_two_spins(NMRDevice.load(device))
    device.check_width(circuit.num_qubits)
    native = transpile(circuit, target=gate_target(build_target(device)), optimization_level=0)
    read_circuit(native, device)
    rows = []
    for gate in to_gates(native):
        spin = device.spins[gate.qubitIndex]
        row: dict[str, object] = {
            "step": gate.timeslot + 1,
            "gate": gate.type,
            "spin": device.spin_names[gate.qubitIndex],
        }
        if gate.type == "CNOT":
            row["control"] = device.spin_names[gate.controlQubit]
            row["delay_µs"] = 1e6 / (2 * abs(device.j_hz(0, 1)))
        else:
            row["radians"], row["degrees"] = np.radians(gate.angle), gate.angle
            row["pulse_µs"] = abs(gate.angle) / 180 * spin.t_pi_s * 1e6 * (gate.type != "Rz")
        rows.append(row)
    return pd.DataFrame(rows, columns=ANGLE_COLUMNS).sort_values(
        ["step", "spin"], ignore_index=True
    )


def _as_written(backend: SpinQBackend | None, options: ExecutionOptions | None) -> Executor:
    """The paper enters each trained angle as it is, with no merging or shortening."""
    return Executor(backend, options=options and replace(options, optimization_level=0))
