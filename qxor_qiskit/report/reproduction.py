"""The report of `qxor reproduce`, and its summary. The sections on the paper are in `paper`."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure as Drawing

from qxor_qiskit.display import COLORS, GREY, Table
from qxor_qiskit.report.page import Figure, Section, new_figure, plot_circuit
from qxor_qiskit.studies.noise_aware import STUDY_DRIFT_HZ, compare_losses
from qxor_qiskit.studies.paper import PaperResults
from qxor_qiskit.studies.published import TUTORIAL_GRID
from qxor_qiskit.studies.rotation_axis import LEVELS, compare_axes
from qxor_qiskit.studies.tutorial import TutorialResults

FOOTNOTE = "* The model's preparation error is a fit to these four published figures."
# For each error: the axis label, and the factor to that label's unit.
_ERRORS = {
    "detuning_hz": ("Detuning (±Hz)", 1),
    "drift_hz": ("Random drift (Hz, rms)", 1),
    "pulse_error": ("Pulse error (±%)", 100),
}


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


def rotation_axis_section(study: pd.DataFrame) -> Section:
    table = compare_axes(study)
    differences = dict.fromkeys(("difference", "difference_at_seed_0"), "+.4f")
    return Section(
        "Beyond the paper: Ry against Rx",
        [
            "The paper measured a higher fidelity with Rx, from one set of weights for each axis. "
            f"Here each axis is trained from {study.seed.nunique()} seeds, since each seed finds "
            "another solution, and is simulated with one error added at a time. The measure is "
            "the infidelity (one minus the squared fidelity) of the qubit that is read.",
            " ".join(_verdict(pulses, table[table.pulses == pulses]) for pulses in LEVELS),
            "Detuning treats x and y alike, but the circuit does not: the input pulses and the "
            "CNOT turn about x, and the compiler merges an Rx weight with the input's pulse.",
            Figure(
                "The mean over seeds and its 95% interval. Above zero, Rx is better.",
                _plot_differences(table),
            ),
            Table(
                "rotation_axis",
                "Mean infidelities. The margin is half the 95% interval of the difference, for "
                "that row alone; all rows share their seeds. Seed 0 gives the paper's weights.",
                table,
                {"size": "g", **dict.fromkeys(("ry", "rx", "margin"), ".4f"), **differences},
            ),
        ],
    )


def noise_aware_section(study: pd.DataFrame) -> Section:
    table = compare_losses(study)
    losses = dict.fromkeys(("transferred_loss", "noise_aware_loss"), ".2e")
    return Section(
        "Beyond the paper: noise-aware training",
        [
            "The simulated device is given 5% pulse error and 40 Hz detuning. The published "
            "weights, trained without noise, are compared with weights trained against this "
            f"device at drifts of 0 and ±{STUDY_DRIFT_HZ:g} Hz. Both are tested at other drifts. "
            f"Noise-aware training divides the loss by {table.ratio.min():.1f} to "
            f"{table.ratio.max():.0f}. No weights can undo imperfect preparation or relaxation, "
            "so the gain is least where the transferred loss is already low.",
            Figure("Loss at drifts that were not trained on.", _plot_losses(study)),
            Table(
                "noise_aware",
                "Mean squared error, averaged over the test drifts. The least ratio is that of "
                "the least favourable drift.",
                table,
                {**losses, "ratio": ".1f", "least_ratio": ".1f"},
            ),
        ],
    )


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


def _verdict(pulses: str, rows: pd.DataFrame) -> str:
    wins = rows.winner.value_counts()
    return (
        f"With pulses {pulses}, Rx wins in {wins.get('Rx', 0)} of {len(rows)} conditions and Ry in "
        f"{wins.get('Ry', 0)}"
        + (
            f"; in {wins['neither']} the seeds differ too much to tell."
            if "neither" in wins
            else "."
        )
    )


def _plot_differences(table: pd.DataFrame) -> Drawing:
    figure, axes = new_figure(1, len(_ERRORS), size=(9, 3.3), sharey=True)
    for axis, (error, (label, unit)) in zip(axes, _ERRORS.items(), strict=True):
        axis.axhline(0, color=GREY, linewidth=0.8)
        for pulses, color in zip(LEVELS, COLORS, strict=False):
            rows = table[(table.pulses == pulses) & table.error.isin(["none", error])]
            sizes, mean, margin = rows["size"] * unit, rows.difference, rows.margin
            axis.plot(sizes, mean, "o-", color=color, label=f"Pulses {pulses}")
            axis.fill_between(sizes, mean - margin, mean + margin, color=color, alpha=0.2, lw=0)
        axis.set_xlabel(label)
    axes[0].set_ylabel("Infidelity, Ry minus Rx")
    axes[0].legend(frameon=False, loc="lower left")
    return figure


def _plot_losses(study: pd.DataFrame) -> Drawing:
    figure, axes = new_figure(1, len(LEVELS), size=(9, 3.3), sharey=True)
    for axis, pulses in zip(axes, LEVELS, strict=True):
        for rotation, color in zip(("ry", "rx"), COLORS, strict=False):
            rows = study[(study.pulses == pulses) & (study.rotation == rotation)]
            for kind, style in (("transferred", "o--"), ("noise-aware", "s-")):
                losses = rows[kind.replace("-", "_") + "_loss"]
                label = f"{rotation.title()}, {kind}"
                axis.semilogy(rows.drift_hz, losses, style, color=color, label=label)
        axis.set(title=f"Pulses {pulses}", xlabel="Drift (Hz)")
    axes[0].set_ylabel("Mean squared error")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
