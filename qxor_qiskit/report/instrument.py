"""Tables and figures for a run on an instrument."""

import matplotlib.figure
import numpy as np
import pandas as pd

from qxor_qiskit.display import COLORS, GREY, Table
from qxor_qiskit.models.presets import make_xor
from qxor_qiskit.report.page import Figure, Section, new_figure
from qxor_qiskit.studies.instrument import InstrumentResults, angle_table
from qxor_qiskit.studies.paper import INPUT_NAMES
from qxor_qiskit.studies.published import TUTORIAL_TRAINING_ROWS

ANGLE_FORMATS = {"radians": ".6f", "degrees": ".2f", "pulse_µs": ".2f", "delay_µs": ".1f"}


def summary_tables(results: InstrumentResults) -> list[Table]:
    tables = [
        _table(
            "truth_table",
            "The probability of reading 1, the readout qubit's fidelity to the exact state and "
            "its purity, and its trace distance from the twin.",
            results.truth_table().drop(columns=["root_fidelity_twin", "purity_twin"]),
        ),
        _table("means", "Means over the four inputs, beside the paper's.", results.means()),
    ]
    if results.qelms:
        caption = (
            "The two-spin QELM on the tutorial's test rows, with the largest error of a feature "
            "against the exact one, against the twin's, and at the check points."
        )
        tables.append(_table("qelm", caption, results.qelm_scores()))
    return tables


def instrument_sections(results: InstrumentResults, *, emulated: bool) -> list[Section]:
    backend = results.backend
    origin = (
        "'Measured' here is a simulation too: it came from the emulator over a socket."
        if emulated
        else f"'Measured' is what {backend.name} returned."
    )
    truth_table, means, *qelm = summary_tables(results)
    transfer: list[str | Table] = [
        f"Both classifiers were trained exactly, and their angles sent as {backend.send}. "
        f"{origin} The twin plays the same tasks on a simulation of device {backend.device.name!r}."
    ]
    # On a shared channel a gate is no plain pulse, and so has no width to list.
    if backend.device.n_spins == 2 and not backend.device.shares_channels:
        circuits = {axis.title(): vqc.bind([1, 1]) for axis, vqc in results.vqcs.items()}
        frames = {name: angle_table(circuit, backend.device) for name, circuit in circuits.items()}
        angles = pd.concat(frames, names=["circuit"]).reset_index("circuit")
        caption = "The circuits for input 11. For a bit that is 0, its Rx in step 1 is left out."
        transfer.append(Table("angles", caption, angles, ANGLE_FORMATS))
    sections = [
        Section("Transfer", transfer),
        Section(
            "Four inputs and tomography",
            [
                truth_table,
                means,
                Figure("The Bloch vector of the readout qubit.", _bloch_components(results)),
                _table(
                    "density_matrices",
                    "The readout qubit's matrices: the nearest physical state to each measurement.",
                    results.density_matrices(),
                ),
            ],
        ),
    ]
    if qelm:
        method = (
            "The six weight-one Paulis after the Ising reservoir at t = 1, with a logistic readout "
            "trained on each source's own features. Where there is a check error, they were "
            "measured on a 3 x 3 grid of inputs, whose Fourier series gives every row, and on "
            "further points that check the series."
        )
        figure = Figure("The test rows, and their six features.", _qelm_figure(results))
        sections.append(
            Section(
                "Two-spin QELM", [method, *qelm, *filter(None, [results.grid_verdict()]), figure]
            )
        )
    return sections


def _table(name: str, caption: str, frame: pd.DataFrame) -> Table:
    return Table(name, caption, frame, dict.fromkeys(frame.select_dtypes("float"), "z.4f"))


def _bloch_components(results: InstrumentResults) -> matplotlib.figure.Figure:
    figure, grid = new_figure(len(results.states), 3, size=(9, 4.6), sharex=True, sharey="col")
    places = np.arange(len(INPUT_NAMES))
    for row, (axis, states) in zip(grid, results.states.items(), strict=True):
        for shift, color, (source, rho) in zip(
            (-1, 0, 1), (GREY, *COLORS), states.items(), strict=False
        ):
            x, y, z = 2 * rho[:, 1, 0].real, 2 * rho[:, 1, 0].imag, 2 * rho[:, 0, 0].real - 1
            for axes, name, values in zip(row, "XYZ", (x, y, z), strict=True):
                axes.bar(places + 0.27 * shift, values, 0.25, color=color, label=source)
                axes.axhline(0, color="black", linewidth=0.6)
                axes.set(title=f"{axis.title()} circuit, ⟨{name}⟩", xticks=places)
    for axes in grid[-1]:
        axes.set(xticklabels=INPUT_NAMES, xlabel="Input")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def _qelm_figure(results: InstrumentResults) -> matplotlib.figure.Figure:
    X, y = (part[TUTORIAL_TRAINING_ROWS:] for part in make_xor(random_state=0))
    figure, (rows, features) = new_figure(1, 2, size=(9, 4))
    wrong = X[~results.qelms["measured"].correct]
    rows.scatter(*X.T, c=np.where(y, COLORS[2], COLORS[3]), s=10)
    rows.scatter(*wrong.T, s=70, facecolors="none", edgecolors="black")
    rows.set(xlabel="$x_1$", ylabel="$x_2$", title="Circled: misclassified as measured")
    exact = results.qelms["exact"].features
    features.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    for source, color, size in (("twin", COLORS[0], 12), ("measured", COLORS[1], 2)):
        features.scatter(exact, results.qelms[source].features, s=size, color=color, label=source)
    features.set(xlabel="Exact feature", ylabel="Feature")
    features.legend(markerscale=2)
    return figure
