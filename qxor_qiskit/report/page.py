"""One self-contained HTML page of text, tables and figures, with the tables also as CSV."""

import base64
import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.figure
from qiskit.circuit import QuantumCircuit

from qxor_common.files import write_atomically
from qxor_common.progress import Progress, no_progress
from qxor_qiskit import __version__
from qxor_qiskit.display import COLORS, Table
from qxor_qiskit.io.writing import to_csv

_DPI = 150
_OWNED = re.compile(rb'<meta name="qxor-files" content="([^"]*)">')
_CSS_PIXELS_PER_INCH = 100


@dataclass(frozen=True)
class Figure:
    caption: str
    figure: matplotlib.figure.Figure


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs (plain text, never markup), tables and figures."""

    title: str
    blocks: Sequence[str | Table | Figure]

    @property
    def tables(self) -> list[Table]:
        return [block for block in self.blocks if isinstance(block, Table)]


def new_figure(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (6.4, 4.0), **subplots: Any
) -> tuple[matplotlib.figure.Figure, Any]:
    """A figure and its axes, as `pyplot.subplots` returns them, but with no global state."""
    figure = matplotlib.figure.Figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, **subplots)
    for axis in figure.axes:
        axis.set_prop_cycle(color=COLORS)
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_circuit(circuit: QuantumCircuit, size: tuple[float, float]) -> matplotlib.figure.Figure:
    figure, axes = new_figure(size=size)
    circuit.draw("mpl", ax=axes, fold=-1)
    return figure


def png(figure: matplotlib.figure.Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    return buffer.getvalue()


def write_report(
    folder: str | os.PathLike[str],
    title: str,
    sections: Sequence[Section],
    progress: Progress = no_progress,
) -> Path:
    """Write `report.html`, and a CSV file for each table, into `folder`. Returns the page.

    Files of earlier reports are replaced. Where another file has one of the names, it stays, and
    the report's own gets the prefix "qxor-".
    """
    blocks = [block for section in sections for block in section.blocks]
    figures = [block.figure for block in blocks if isinstance(block, Figure)]
    images = {}
    for done, figure in enumerate(figures, 1):
        images[figure] = base64.b64encode(png(figure)).decode()
        progress("Drawing figures", done, len(figures))

    target = Path(folder)
    target.mkdir(parents=True, exist_ok=True)
    earlier = _earlier_files(target)

    def free_name(name: str) -> str:
        is_taken = (target / name).exists() and name not in earlier
        return free_name(f"qxor-{name}") if is_taken else name

    page = free_name("report.html")
    tables = [table for section in sections for table in section.tables]
    files = {table.name: free_name(f"{table.name}.csv") for table in tables}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    html = environment.get_template("page.html").render(
        title=title,
        sections=sections,
        images=images,
        pixels_per_inch=_CSS_PIXELS_PER_INCH,
        version=__version__,
        files=files,
        owned=sorted({page, *files.values(), *earlier}),
    )
    write_atomically(target / page, html)
    for table in tables:
        write_atomically(target / files[table.name], to_csv(table.frame))
    return target / page


def _earlier_files(folder: Path) -> set[str]:
    """The files in `folder` that its reports list as their own."""
    lists = (_OWNED.search(page.read_bytes()) for page in folder.glob("*report.html"))
    names = {name for found in lists if found for name in found[1].decode().split("/")}
    return {name for name in names if (folder / name).exists()}
