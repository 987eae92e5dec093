"""What results use to show themselves: a table, the style of plots, and HTML for a notebook.

Importing this module does not import matplotlib.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#6B7480"
METRIC_LABELS = {"accuracy": "accuracy", "r2": "R²"}
_UNIT = re.compile(r"_(µ?s)$")
_LARGEST_ANNOTATED = 4
_LARGEST_LABELLED = 16


@dataclass(frozen=True)
class Table:
    """`name` is the stem of its CSV file, which holds every row at full precision.

    `formats` maps a column to a format spec such as ".3f". The index is not shown.
    """

    name: str
    caption: str
    frame: pd.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)
    max_rows: int = 200

    @property
    def columns(self) -> list[tuple[str, bool]]:
        """Each column's heading, and whether it holds numbers."""
        return [
            (_UNIT.sub(r" (\1)", str(name)).replace("_", " "), dtype.kind in "iufc")
            for name, dtype in self.frame.dtypes.items()
        ]

    @property
    def rows(self) -> list[list[str]]:
        """The first `max_rows` rows as text."""
        return [
            [self._format(name, value) for name, value in row.items()]
            for row in self.frame.head(self.max_rows).to_dict("records")
        ]

    def _format(self, column: str, value: object) -> str:
        if pd.isna(value) is True:
            return ""
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, float | complex):
            return format(value, self.formats.get(column, ".4g"))
        return format(value, self.formats.get(column, "")) if isinstance(value, int) else str(value)


def notebook_html(blocks: Iterable[str | Table]) -> str:
    """Paragraphs and tables, for `_repr_html_`. All text in them is escaped."""
    return "\n".join(
        f"<p>{escape(block)}</p>" if isinstance(block, str) else _table_html(block)
        for block in blocks
    )


def notebook_axes(ax: "Axes | None", size: tuple[float, float]) -> "Axes":
    """`ax`, or else the axes of a new figure that pyplot knows of, so that it is shown."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: object) -> str:
    """Users' text for a label, which matplotlib would read as a formula between dollar signs."""
    return str(text).replace("$", r"\$")


def draw_matrix(axes: "Axes", matrix: ArrayLike) -> "AxesImage":
    """Each element's magnitude as a shade, and in a small matrix its value as text."""
    values = np.asarray(matrix)
    size = len(values)
    image = axes.imshow(np.abs(values), cmap="Blues", vmin=0, vmax=1)
    kets = [f"{index:0{size.bit_length() - 1}b}" for index in range(size)]
    kets = kets if size <= _LARGEST_LABELLED else []
    axes.set_xticks(range(len(kets)), kets, fontsize=8, rotation=90 * (size > _LARGEST_ANNOTATED))
    axes.set_yticks(range(len(kets)), kets, fontsize=8)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(values if size <= _LARGEST_ANNOTATED else []):
        text = f"{value.real:z.2f}" + (f"\n{value.imag:+z.2f}i" if row != column else "")
        color = "white" if abs(value) > 0.6 else "black"
        axes.text(column, row, text, ha="center", va="center", fontsize=8, color=color)
    return image


def _table_html(table: Table) -> str:
    caption = table.caption
    if len(table.frame) > table.max_rows:
        caption += f" The first {table.max_rows} of {len(table.frame):,} rows."
    cells = pd.DataFrame(table.rows, columns=[name for name, _ in table.columns])
    return f"<p>{escape(caption)}</p>\n{cells.to_html(index=False, border=0)}"
