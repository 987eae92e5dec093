"""The reproduction's main figures, on one screen."""

import pandas as pd

from qxor_qiskit.display import Table
from qxor_qiskit.studies.paper import PaperResults
from qxor_qiskit.studies.tutorial import TutorialResults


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


FOOTNOTE = "* The model's preparation error is a fit to these four published figures."
