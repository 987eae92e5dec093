"""The paper's experiment: train a VQC on XOR's truth table, then run it on the NMR model."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from qiskit import transpile
from qiskit.providers import BackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from scipy.optimize import brentq

from qxor_common.progress import Progress, as_progress
from qxor_nmr import NMRBackend, NMRDevice, PulseSequence
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.analysis.tomography import TomographyResult, tomography
from qxor_qiskit.execution.by_name import rehearsal
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.models.presets import xor_vqc
from qxor_qiskit.models.vqc.predictors import VQCClassifier
from qxor_qiskit.studies.published import PAPER, READOUT_QUBIT, XOR_INPUTS, XOR_TARGETS

SHOTS = 4096
INPUT_NAMES = [f"{x0}{x1}" for x0, x1 in XOR_INPUTS]
# The paper plays each gate as it is written.
_AS_WRITTEN = ExecutionOptions(optimization_level=0)


@dataclass(frozen=True, eq=False)
class AxisRun:
    """Everything measured for one rotation axis. Lists follow `XOR_INPUTS`.

    `states` come from sampled tomography on the NMR model, and `ensemble_states` from the same
    without shot noise.
    """

    model: VQCClassifier
    noisy_loss_curve: list[float]
    outputs: dict[str, FloatArray]
    states: list[TomographyResult]
    ensemble_states: list[TomographyResult]
    pulses: list[PulseSequence]


@dataclass(frozen=True, eq=False)
class PaperResults:
    """The runs for "ry" and "rx". `gate_error` is fitted to the paper's Table 7."""

    runs: dict[str, AxisRun]
    device: NMRDevice
    gate_error: float

    def weights(self) -> pd.DataFrame:
        """Tables 3 and 8, with the width of the pulse that plays each weight."""
        rows = []
        for axis, run in self.runs.items():
            for index, angle in enumerate(run.model.weights_):
                spin = self.device.spins[index % 2]
                rows.append(
                    {
                        "circuit": axis.title(),
                        "weight": f"θ{index}",
                        "published": PAPER[axis].weights[index],
                        "measured": angle,
                        "degrees": np.degrees(angle),
                        "spin": spin.nucleus,
                        "pulse_µs": abs(angle) / np.pi * spin.t_pi_s * 1e6,
                    }
                )
        return pd.DataFrame(rows)

    def losses(self) -> pd.DataFrame:
        """Table 7 and the degradation factors."""
        rows = []
        for axis, run in self.runs.items():
            paper, loss, noisy = PAPER[axis], run.model.loss_curve_[-1], run.noisy_loss_curve[-1]
            rows += [
                (axis.title(), "final loss", paper.loss, loss),
                (axis.title(), "final loss with gate noise (fitted)", paper.noisy_loss, noisy),
                (axis.title(), "degradation factor (fitted)", paper.degradation, noisy / loss),
            ]
        return pd.DataFrame(rows, columns=["circuit", "quantity", "published", "measured"])

    def loss_curves(self) -> pd.DataFrame:
        curves = {}
        for axis, run in self.runs.items():
            curves[axis], curves[f"{axis}_with_noise"] = run.model.loss_curve_, run.noisy_loss_curve
        return pd.DataFrame(curves).rename_axis("step").reset_index()

    def truth_tables(self) -> pd.DataFrame:
        """Table 4, and p(1) on each backend beside what the paper's machine gave."""
        return self._per_input(
            lambda axis, run: {
                "target": XOR_TARGETS,
                "published_exact": PAPER[axis].outputs or np.nan,
                **run.outputs,
                "published_machine": PAPER[axis].density_matrices[:, 1, 1].real,
            }
        )

    def density_matrices(self) -> pd.DataFrame:
        """The measured half of Tables 5 and 9."""
        return self._per_input(
            lambda axis, run: (
                _top_rows("published", PAPER[axis].density_matrices)
                | _top_rows("measured", [state.density_matrix.data for state in run.states])
            )
        )

    def ideal_matrices(self) -> pd.DataFrame:
        """The reference half of Tables 5 and 9."""
        return self._per_input(
            lambda axis, run: (
                _top_rows("published", PAPER[axis].reference_matrices)
                | _top_rows("exact", [state.ideal.data for state in run.states])
            )
        )

    def fidelities(self) -> pd.DataFrame:
        """Tables 6 and 10."""
        return self._per_input(
            lambda axis, run: {
                "published_fidelity": PAPER[axis].fidelities,
                **_figures(run.states, "root_fidelity", "root_fidelity_error", "fidelity"),
                "published_purity": PAPER[axis].purities,
                **_figures(run.states, "purity", "purity_error"),
            }
        ).rename(columns={"fidelity": "squared_fidelity"})

    def means(self) -> pd.DataFrame:
        """Table 11."""
        rows = []
        for axis, run in self.runs.items():
            for name, published in PAPER[axis].means.items():
                values, errors = _figures(run.states, name, f"{name}_error").values()
                rows.append(
                    {
                        "circuit": axis.title(),
                        "quantity": "mean " + name.replace("_", " "),
                        "published": published,
                        "measured": values.mean(),
                        "standard_error": np.linalg.norm(errors) / len(errors),
                        "without_shots": _figures(run.ensemble_states, name)[name].mean(),
                    }
                )
        return pd.DataFrame(rows)

    def _per_input(self, columns: Callable[[str, AxisRun], dict[str, object]]) -> pd.DataFrame:
        frames = [
            pd.DataFrame({"circuit": axis.title(), "input": INPUT_NAMES, **columns(axis, run)})
            for axis, run in self.runs.items()
        ]
        return pd.concat(frames, ignore_index=True)


def reproduce_paper(
    device: str | NMRDevice = "gemini-lab", random_state: int = 0, progress: Progress | bool = False
) -> PaperResults:
    """Run the paper's procedure in simulation.

    Parameters
    ----------
    device : str or NMRDevice
        The NMR machine to simulate.
    random_state : int
        Seeds the shots, not the weights.
    progress : bool or callable
        True shows how far it is.
        A function is called with the stage, the steps done and the steps in all.

    Returns
    -------
    PaperResults
        Its `runs` hold the model, outputs, states and pulses for "ry" and "rx". Its methods give
        the paper's tables.

    Examples
    --------
    >>> reproduce_paper().runs["ry"].model.weights_.round(6)
    array([3.19229 , 6.131568, 3.787274, 3.142093])
    """
    progress = as_progress(progress)
    backend, rng = NMRBackend(device, seed=random_state), np.random.default_rng(random_state)
    models = {axis: xor_vqc(axis).fit(XOR_INPUTS, XOR_TARGETS) for axis in PAPER}
    # Noise moves the trained weights, so the error is fitted again to the models that it gave.
    first_error = _fit_gate_error(models)
    gate_error = _fit_gate_error(_train_under_noise(first_error, "Fitting gate noise", progress))
    noisy = _train_under_noise(gate_error, "Training under gate noise", progress)
    runs = {}
    for axis, model in models.items():
        sampled = {"shots": SHOTS, "random_state": int(rng.integers(2**32))}
        outputs = {
            "exact": _outputs(model),
            "Aer": _outputs(model, **sampled),
            "NMR_model": _outputs(model, backend=backend, execution=_AS_WRITTEN, **sampled),
        }
        circuits = [model.bind(row) for row in XOR_INPUTS]
        how: dict[str, Any] = {"qubits": [READOUT_QUBIT], "execution": _AS_WRITTEN}
        seeds = rng.integers(2**32, size=len(circuits)).tolist()
        runs[axis] = AxisRun(
            model,
            noisy[axis].loss_curve_,
            outputs,
            [
                tomography(circuit, backend, shots=SHOTS, random_state=seed, **how)
                for circuit, seed in zip(circuits, seeds, strict=True)
            ],
            [tomography(circuit, backend, **how) for circuit in circuits],
            [backend.pulse_sequence(transpile(c, backend, optimization_level=0)) for c in circuits],
        )
    return PaperResults(runs, backend.device, gate_error)


def _outputs(model: VQCClassifier, **where: object) -> FloatArray:
    return copy.copy(model).set_params(**where).predict_proba(XOR_INPUTS)[:, 1]


def _gate_noise(error: float) -> BackendV2:
    noise = NoiseModel(basis_gates=["rx", "ry", "cx"])
    noise.add_all_qubit_quantum_error(depolarizing_error(error, 1), ["rx", "ry"])
    noise.add_all_qubit_quantum_error(depolarizing_error(error, 2), ["cx"])
    return rehearsal(AerSimulator(noise_model=noise))


def _train_under_noise(error: float, stage: str, progress: Progress) -> dict[str, VQCClassifier]:
    backend = _gate_noise(error)
    models = {axis: xor_vqc(axis, backend=backend, execution=_AS_WRITTEN) for axis in PAPER}
    steps, total = count(1), sum(model.max_iter + 1 for model in models.values())
    for model in models.values():
        model.set_params(callback=lambda *_: progress(stage, next(steps), total))
        model.fit(XOR_INPUTS, XOR_TARGETS)
    return models


def _fit_gate_error(models: dict[str, VQCClassifier]) -> float:
    """The depolarising error at which the trained circuits have Table 7's mean noisy loss."""
    target = np.mean([paper.noisy_loss for paper in PAPER.values()])

    def excess(error: float) -> float:
        where = {"backend": _gate_noise(error), "execution": _AS_WRITTEN}
        residuals = [_outputs(model, **where) - XOR_TARGETS for model in models.values()]
        return float(np.mean(np.square(residuals)) - target)

    return brentq(excess, 1e-3, 0.1, xtol=1e-5)


def _figures(states: list[TomographyResult], *names: str) -> dict[str, FloatArray]:
    return {name: np.array([getattr(state, name) for state in states]) for name in names}


def _top_rows(source: str, matrices: ArrayLike) -> dict[str, object]:
    top = np.asarray(matrices)[:, 0]
    return {f"{source}_rho00": top[:, 0].real, f"{source}_rho01": top[:, 1]}
