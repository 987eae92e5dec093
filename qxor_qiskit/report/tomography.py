"""Density matrices and Bloch spheres."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from qxor_qiskit.analysis.state_fit import bloch_vectors
from qxor_qiskit.analysis.tomography import TomographyResult, merit_table
from qxor_qiskit.display import COLORS, GREY, Table, draw_matrix, plain
from qxor_qiskit.report.page import Figure, Section, new_figure

# Looking from between +x and +y, a little from above: screen right and screen up.
_AZIMUTH, _ELEVATION = np.radians(25), np.radians(20)
_VIEW = np.array(
    [
        [-np.sin(_AZIMUTH), np.cos(_AZIMUTH), 0],
        [
            -np.cos(_AZIMUTH) * np.sin(_ELEVATION),
            -np.sin(_AZIMUTH) * np.sin(_ELEVATION),
            np.cos(_ELEVATION),
        ],
    ]
)


def plot_bloch_spheres(spheres: Mapping[str, Mapping[str, ArrayLike]]) -> Drawing:
    """One sphere for each title, with an arrow for each named Bloch vector."""
    columns = min(4, len(spheres))
    rows = -(-len(spheres) // columns)
    size = (max(3.4, 2.3 * columns), 2.5 * rows + 0.4)
    figure, grid = new_figure(rows, columns, size=size, squeeze=False)
    colors: dict[str, str] = {}
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, (title, vectors) in zip(grid.flat, spheres.items(), strict=False):
        _draw_sphere(axes)
        axes.set_title(plain(title), fontsize=10)
        for name, vector in vectors.items():
            color = colors.setdefault(name, COLORS[len(colors) % len(COLORS)])
            x, y = _VIEW @ np.asarray(vector)
            axes.plot([0, x], [0, y], color=color, lw=1.6, marker="o", markevery=[1], ms=4)
    handles = [Line2D([], [], color=color, label=name) for name, color in colors.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    return figure


def _draw_sphere(axes: Axes) -> None:
    turn = np.linspace(0, 2 * np.pi, 100)
    axes.plot(np.cos(turn), np.sin(turn), color=GREY, lw=0.8)
    axes.plot(*_VIEW @ [np.cos(turn), np.sin(turn), 0 * turn], color=GREY, lw=0.5)
    ends = {"x": (1, 0, 0), "y": (0, 1, 0), "|0⟩": (0, 0, 1), "|1⟩": (0, 0, -1)}
    for name, end in ends.items():
        point = _VIEW @ end
        axes.plot([0, point[0]], [0, point[1]], color=GREY, lw=0.5, ls=":")
        label = point + 0.2 * point / np.linalg.norm(point)
        axes.text(label[0], label[1], name, ha="center", va="center", fontsize=9, color=GREY)
    axes.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")


def tomography_section(state: TomographyResult) -> Section:
    """The figures of merit, the density matrix and each qubit's Bloch sphere."""
    vectors = np.atleast_2d(state.bloch_vector)
    spheres = {}
    for index, qubit in enumerate(state.qubits):
        [ideal] = bloch_vectors(state.ideal.data[None], index)
        spheres[f"qubit {qubit}"] = {"ideal": ideal, "measured": vectors[index]}

    figure, (left, right) = new_figure(1, 2, size=(8, 3.8))
    draw_matrix(left, state.ideal.data)
    figure.colorbar(draw_matrix(right, state.density_matrix.data), label="magnitude")
    left.set_title("ideal")
    right.set_title("measured")
    qubits = ", ".join(map(str, state.qubits))
    elements = pd.DataFrame(
        [(*at, z.real, z.imag) for at, z in np.ndenumerate(state.density_matrix.data)],
        columns=["row", "column", "real", "imaginary"],
    )
    return Section(
        f"The state of qubit{'s' * (len(state.qubits) > 1)} {qubits}",
        [
            merit_table(state),
            Figure(f"Density matrices. Qubit {state.qubits[0]} is the rightmost bit.", figure),
            Figure(
                "Bloch vectors. An entangled or noisy qubit's is short.",
                plot_bloch_spheres(spheres),
            ),
            Table(
                "density_matrix",
                "The measured density matrix.",
                elements,
                {"real": "z.4f", "imaginary": "z.4f"},
                max_rows=16,
            ),
        ],
    )
