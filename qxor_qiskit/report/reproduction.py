"""The reproduction report's opening: the tutorial's section, and a summary of both publications."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure as Drawing

from qxor_qiskit.display import COLORS, GREY, Table
from qxor_qiskit.report.page import Figure, Section, new_figure, plot_circuit
from qxor_qiskit.studies.paper import PaperResults
from qxor_qiskit.studies.published import TUTORIAL_GRID
from qxor_qiskit.studies.tutorial import TutorialResults

FOOTNOTE = "* The model's preparation error is a fit to these four published figures."


def tutorial_section(results: TutorialResults) -> Section:
    data = results.dataset
    counts = data["split"].value_counts()
    dataset, axes = new_figure(size=(4.8, 4.2))
    _scatter(axes, data, size=14)
    axes.set_ylabel("$x_2$")
    dataset.legend(loc="outside upper center", ncols=2, frameon=False)
    return Section(
        "Tutorial: a QELM learns continuous XOR",
        [
            f"The data are {len(data)} points in four Gaussian clusters: {counts['train']} for "
            f"training and {counts['test']} for tests. Each coordinate turns two of four qubits. "
            "A fixed Ising chain (J = 1, hx = 0.9, hz = 0.8, t = 2) mixes them, and logistic "
            "regression reads X, Y and Z of each qubit.",
            Figure("The dataset. No straight line separates the classes.", dataset),
            Table("dataset", "The dataset.", data, {"x1": ".3f", "x2": ".3f"}, max_rows=5),
            Table(
                "tutorial_accuracy",
                "Tutorial: test accuracy. The first three rows are its ablation.",
                results.accuracies,
                {"published": ".3f", "measured": ".3f"},
            ),
            Figure(
                "Decision regions on the 200 x 200 grid. Without the reservoir, no feature "
                "depends on both coordinates.",
                _plot_regions(results),
            ),
            Figure(
                "The QELM's circuit, drawn with one Trotter step in place of eight.",
                plot_circuit(results.one_step_circuit, (8, 3.2)),
            ),
        ],
    )


def summary_table(tutorial: TutorialResults, paper: PaperResults) -> Table:
    accuracies = tutorial.accuracies.dropna(subset="published")
    rows: list[tuple[str, ...]] = [
        ("Tutorial", f"test accuracy, {row.model}", f"{row.published:.3f}", f"{row.measured:.3f}")
        for row in accuracies.itertuples()
    ]
    weights, losses, means = paper.weights(), paper.losses(), paper.means()
    for circuit in weights["circuit"].unique():
        shown = [
            (weights[weights["weight"] == "θ0"].assign(quantity="trained weight θ0"), "", ".6f"),
            (losses[losses["quantity"] == "final loss"], "", ".2e"),
            (means, ", NMR model*", ".2%"),
        ]
        rows += [
            (
                f"Paper, {circuit}",
                row.quantity + place,
                *(format(one, spec) for one in (row.published, row.measured)),
            )
            for frame, place, spec in shown
            for row in frame[frame["circuit"] == circuit].itertuples()
        ]
    frame = pd.DataFrame(rows, columns=["source", "quantity", "published", "measured"])
    return Table("summary", "The two publications' main figures, and ours.", frame)


def _plot_regions(results: TutorialResults) -> Drawing:
    figure, panels = new_figure(1, len(results.regions), size=(10, 3.7), sharey=True)
    accuracy = results.accuracies.set_index("model")["measured"]
    shades = ListedColormap([color + "33" for color in COLORS[:2]])
    limits = TUTORIAL_GRID[[0, -1]].tolist()
    for axes, (name, probability) in zip(panels, results.regions.items(), strict=True):
        axes.imshow(probability > 0.5, shades, vmin=0, vmax=1, origin="lower", extent=limits * 2)
        axes.contour(TUTORIAL_GRID, TUTORIAL_GRID, probability, [0.5], colors=GREY, linewidths=1)
        _scatter(axes, results.dataset, size=6)
        axes.set_title(f"{name}: {accuracy[name]:.3f}", fontsize=11)
    panels[0].set_ylabel("$x_2$")
    return figure


def _scatter(axes: Axes, data: pd.DataFrame, size: float) -> None:
    for (label, points), marker in zip(data.groupby("label"), "so", strict=True):
        axes.scatter(points["x1"], points["x2"], size, marker=marker, lw=0, label=f"class {label}")
    axes.set(xlabel="$x_1$", aspect="equal")
