"""The paper's part of the reproduction report, and where this run differs from the paper."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Drawing
from qiskit.quantum_info import state_fidelity

from qxor_nmr import plot_pulses
from qxor_qiskit.analysis.state_fit import bloch_vectors
from qxor_qiskit.display import COLORS, Table, draw_matrix
from qxor_qiskit.report.page import Figure, Section, new_figure, plot_circuit
from qxor_qiskit.report.tomography import plot_bloch_spheres
from qxor_qiskit.studies.paper import INPUT_NAMES, SHOTS, AxisRun, PaperResults
from qxor_qiskit.studies.published import PAPER, STOPPING_LOSS


def paper_sections(results: PaperResults) -> list[Section]:
    return [
        _training(results),
        _transfer(results),
        _tomography(results),
        Section("Where the paper and this run differ", discrepancies(results)),
    ]


def discrepancies(results: PaperResults) -> list[str]:
    ry, rx = results.runs["ry"], results.runs["rx"]
    stops = [np.argmax(np.array(run.model.loss_curve_) < STOPPING_LOSS) for run in (ry, rx)]
    printed, exact = PAPER["ry"].outputs or (), ry.outputs["exact"]
    squared = [_squared_fidelity_of_published(axis, run) for axis, run in results.runs.items()]
    lowest = np.linalg.eigvalsh(PAPER["rx"].density_matrices)[:, 0]
    negative = " and ".join(np.array(INPUT_NAMES)[lowest < 0])
    means = results.means().set_index(["quantity", "circuit"])["without_shots"]
    fidelity, purity = means["mean root fidelity"], means["mean purity"]
    residuals = [
        (PAPER[axis].density_matrices - [state.ideal.data for state in run.states])[:, 0]
        for axis, run in results.runs.items()
    ]
    scatter = np.sqrt(np.mean(np.abs(residuals) ** 2) * 2 / 3)
    return [
        f"Stopping. The paper says that training ends at a loss of {STOPPING_LOSS:g}. That "
        f"happens at step {stops[0]} for Ry and step {stops[1]} for Rx, but its tables hold the "
        "values of step 200, so this run takes all 200.",
        f"Table 4 prints {printed[2]} and {printed[3]} for inputs 10 and 11. The paper's own "
        f"weights give {exact[2]:.4f} and {exact[3]:.4f}.",
        "θ2 does nothing. It turns the unread qubit after the CNOT, so it keeps its initial value, "
        f"{ry.model.weights_[2]:.6f} for Ry and {rx.model.weights_[2]:.6f} for Rx.",
        "Fidelity. The matrices of Tables 5 and 9 have a mean squared fidelity, which is Qiskit's "
        f"convention, of {squared[0]:.3f} (Ry) and {squared[1]:.3f} (Rx). It is their roots, "
        f"{np.sqrt(squared[0]):.3f} and {np.sqrt(squared[1]):.3f}, that lie near Table 11.",
        f"In Table 9, the measured matrices for inputs {negative} have a negative eigenvalue "
        f"(down to {lowest.min():.4f}), which linear inversion allows. The default estimate here "
        "is always physical. The table's ideal matrix for input 11 lacks a factor of i.",
        "Table 7 does not state its noise. One depolarising error is fitted here to the mean of "
        "its two noisy losses, so agreement with them confirms nothing. The degradation factors "
        "differ mainly because the noiseless losses that they divide by do.",
        "Rx against Ry. The paper puts Rx ahead and credits detuning, but an offset along z treats "
        "the x and y axes alike. Without shot noise, the model gives a root fidelity of "
        f"{fidelity['Ry']:.2%} for Ry and {fidelity['Rx']:.2%} for Rx, and a purity of "
        f"{purity['Ry']:.2%} and {purity['Rx']:.2%}. Nothing was tuned to either ranking. The "
        f"paper's measured elements scatter by {scatter:.2f} around the ideal ones, which is "
        "more than the differences that it ranks.",
        "Measuring Y. The paper writes the change of basis with H acting first. S† must act "
        "first, then H, as it does here.",
    ]


def _training(results: PaperResults) -> Section:
    curves = results.loss_curves()
    return Section(
        "Paper: a VQC learns XOR's truth table",
        [
            "Two qubits take the input bits. A rotation on each, a CNOT and another rotation on "
            "each follow, and qubit 1 is read. Training is 200 steps of gradient descent at rate "
            "0.4 on the mean squared error, from the weights that seed 0 draws.",
            *(
                Figure(f"The {axis.title()} circuit.", plot_circuit(run.model.circuit_, (6, 1.8)))
                for axis, run in results.runs.items()
            ),
            Table(
                "weights",
                "Paper, Tables 3 and 8: trained weights in radians, and the pulses that play them.",
                results.weights(),
                {"published": ".6f", "measured": ".6f", "degrees": ".2f", "pulse_µs": ".1f"},
            ),
            Figure("Training loss, with and without gate noise.", _plot_losses(curves)),
            Table("loss_curves", "The loss curves.", curves, max_rows=5),
            Table(
                "losses",
                f"Paper, Table 7. The gate noise is a fit to this table: {results.gate_error:.2%} "
                "depolarising error after every gate.",
                results.losses(),
                {"published": ".3g", "measured": ".3g"},
            ),
        ],
    )


def _transfer(results: PaperResults) -> Section:
    device = results.device
    truth = results.truth_tables()
    parameters = pd.DataFrame(device.parameter_table())
    return Section(
        "Paper: the trained circuits on the NMR model",
        [
            f"The machine is a pulse-level simulation of the device file {device.name!r}. Gates "
            "are played one at a time, as written. Detuning, J coupling and relaxation act "
            f"throughout. {device.provenance.note}",
            Table(
                "device",
                "The device's parameters, and where each comes from.",
                parameters,
                {"value": ".6g"},
            ),
            *(
                Figure(
                    f"The pulses of the {axis.title()} circuit for input {INPUT_NAMES[-1]}. The "
                    "long gap is the J-coupling delay of the CNOT, whose z rotations turn the "
                    "axes of the pulses after it.",
                    plot_pulses(run.pulses[-1], device),
                )
                for axis, run in results.runs.items()
            ),
            Table(
                "truth_tables",
                f"Paper, Table 4: probability of reading 1. Aer and NMR take {SHOTS} shots. The "
                "last column is from Tables 5 and 9.",
                truth,
                dict.fromkeys(truth.columns[3:], ".4f") | {"published_machine": ".2f"},
            ),
        ],
    )


def _tomography(results: PaperResults) -> Section:
    matrices = {"measured": results.density_matrices(), "ideal": results.ideal_matrices()}
    fidelities, means = results.fidelities(), results.means()
    spheres = {
        f"{axis.title()}, input {name}": {
            "ideal": bloch_vectors(state.ideal.data[None], 0)[0],
            "NMR model": state.bloch_vector,
            "published": published,
        }
        for axis, run in results.runs.items()
        for name, state, published in zip(
            INPUT_NAMES, run.states, bloch_vectors(PAPER[axis].density_matrices, 0), strict=True
        )
    }
    return Section(
        "Paper: tomography of the readout qubit",
        [
            f"Each state is estimated from {SHOTS} shots in each of three bases on the NMR model. "
            "Errors are standard errors from those shots.",
            *(
                Figure(
                    f"Density matrices of the {axis.title()} circuit. Shade is magnitude.",
                    _plot_matrices(axis, run),
                )
                for axis, run in results.runs.items()
            ),
            *(
                Table(
                    f"{kind}_matrices",
                    f"Paper, Tables 5 and 9: the top row of each {kind} density matrix.",
                    frame,
                    dict.fromkeys(frame.columns[2:], "z.2f"),
                )
                for kind, frame in matrices.items()
            ),
            Figure("The readout qubit on the Bloch sphere.", plot_bloch_spheres(spheres)),
            Table(
                "fidelity_and_purity",
                "Paper, Tables 6 and 10. Its fidelities follow the root convention.",
                fidelities,
                dict.fromkeys(fidelities.columns[2:], ".2%"),
            ),
            Table(
                "mean_fidelity_and_purity",
                "Paper, Table 11. The device's preparation error is a fit to this table.",
                means,
                dict.fromkeys(means.columns[2:], ".2%"),
            ),
        ],
    )


def _plot_losses(curves: pd.DataFrame) -> Drawing:
    figure, axes = new_figure(size=(7, 3.8))
    for axis, color in zip(PAPER, COLORS, strict=False):
        name = axis.title()
        axes.plot(curves[axis], color=color, label=name)
        axes.plot(curves[f"{axis}_with_noise"], "--", color=color, label=f"{name}, gate noise")
    axes.axhline(STOPPING_LOSS, color="0.6", lw=0.8, ls=":", label="the paper's stopping rule")
    axes.set(xlabel="step", ylabel="mean squared error", yscale="log")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _plot_matrices(axis: str, run: AxisRun) -> Drawing:
    rows = {
        "ideal": [state.ideal.data for state in run.states],
        "NMR model": [state.density_matrix.data for state in run.states],
        "published": list(PAPER[axis].density_matrices),
    }
    figure, grid = new_figure(len(rows), len(INPUT_NAMES), size=(6.6, 4.6))
    for panels, (source, matrices) in zip(grid, rows.items(), strict=True):
        panels[0].set_ylabel(source)
        for axes, matrix in zip(panels, matrices, strict=True):
            draw_matrix(axes, matrix)
    for axes, name in zip(grid[0], INPUT_NAMES, strict=True):
        axes.set_title(f"input {name}", fontsize=10)
    return figure


def _squared_fidelity_of_published(axis: str, run: AxisRun) -> float:
    pairs = zip(PAPER[axis].density_matrices, run.states, strict=True)
    return float(np.mean([state_fidelity(m, state.ideal, validate=False) for m, state in pairs]))
