"""Report sections for what the paper leaves open: Ry against Rx, and noise-aware training."""

import pandas as pd
from matplotlib.figure import Figure as Drawing

from qxor_common.progress import Progress, no_progress
from qxor_qiskit.display import COLORS, GREY, Table
from qxor_qiskit.report.page import Figure, Section, new_figure
from qxor_qiskit.studies.noise_aware import STUDY_DRIFT_HZ, compare_losses, noise_aware_study
from qxor_qiskit.studies.rotation_axis import LEVELS, compare_axes, rotation_axis_study

# For each error: the axis label, and the factor to that label's unit.
_ERRORS = {
    "detuning_hz": ("Detuning (±Hz)", 1),
    "drift_hz": ("Random drift (Hz, rms)", 1),
    "pulse_error": ("Pulse error (±%)", 100),
}


def nmr_study_sections(progress: Progress = no_progress) -> list[Section]:
    """Run both studies on the "gemini-lab" model, and describe what they found."""
    return [
        rotation_axis_section(rotation_axis_study(progress=progress)),
        noise_aware_section(noise_aware_study(progress=progress)),
    ]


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
