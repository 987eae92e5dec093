"""What a calibration found, and the device that follows from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from uncertainties import UFloat, nominal_value

from qxor_common.checks import check_choice
from qxor_nmr._util import html_table, pyplot_axes
from qxor_nmr.calibration.least_squares import CalibrationError, Fit
from qxor_nmr.device import NMRDevice, Provenance
from qxor_nmr.molecule import RELAXATION_LIMITS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_COLUMNS = 3


@dataclass(frozen=True)
class Finding:
    """A measured device-file key of one spin or pair, and what the controller believed before.

    `value` is None for a relaxation time that is too long to measure.
    """

    key: str
    spins: tuple[int, ...]
    value: UFloat | None
    before: float | None = None


@dataclass(frozen=True)
class Calibration:
    """What `calibrate` found.

    Attributes
    ----------
    device : NMRDevice
        The machine under its new beliefs.
    findings : tuple of Finding
        The measured values, which `table` lists and `value` looks up.
    fits : dict
        The fitted curves, by title.
    notes : tuple of str
        What could not be measured, and any drift that was seen.
    """

    device: NMRDevice
    findings: tuple[Finding, ...]
    fits: Mapping[str, Fit]
    notes: tuple[str, ...] = ()

    def value(self, key: str, *spins: int) -> UFloat | None:
        """A measured value with its standard error, such as `value("j_hz", 0, 1)`.

        Parameters
        ----------
        key : str
            A key of a device file.
        *spins : int

        Returns
        -------
        UFloat or None
            None for a relaxation time that was too long to measure.
        """
        for finding in self.findings:
            if (finding.key, set(finding.spins)) == (key, set(spins)):
                return finding.value
        raise KeyError(f"`{key}` was not measured on spins {list(spins)}")

    def table(self) -> "DataFrame":
        """One row for each finding.

        Returns
        -------
        DataFrame
        """
        from pandas import DataFrame

        rows = [
            (label(self.device, *f.spins), f.key, f.before)
            + ((None, None) if f.value is None else (f.value.n, f.value.s))
            for f in self.findings
        ]
        numbers = ["before", "value", "standard_error"]
        table = DataFrame(rows, columns=["spins", "key", *numbers])
        return table.astype(dict.fromkeys(numbers, float))

    def _repr_html_(self) -> str:
        # Each value is rounded to its error.
        values = ["" if f.value is None else f"{f.value:.2uP}" for f in self.findings]
        table = self.table().drop(columns="standard_error").assign(value=values)
        return html_table(f"Calibration of {self.device.name}", table, self.notes)

    def plot(self, ax: "Axes | None" = None, title: str | None = None) -> "Axes":
        """Draw one measured curve with its fit. `figure` draws them all.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure is made.
        title : str, optional
            One of the keys of `fits`. By default the first.

        Returns
        -------
        Axes
        """
        check_choice("title", title := title or next(iter(self.fits)), self.fits)
        self.fits[title].draw(ax := ax or pyplot_axes())
        ax.set_title(title, parse_math=False)
        return ax

    def figure(self) -> "Figure":
        """Every curve with its fit.

        Returns
        -------
        Figure
        """
        from matplotlib.figure import Figure

        rows = -(-len(self.fits) // _COLUMNS)
        # Fixed margins: a layout engine would take longer than the calibration.
        figure = Figure(figsize=(4 * _COLUMNS, 2.9 * rows))
        margins = {"left": 0.06, "right": 0.98, "top": 1 - 0.12 / rows, "bottom": 0.19 / rows}
        grid = figure.add_gridspec(rows, _COLUMNS, wspace=0.28, hspace=0.5, **margins)
        for index, (title, fit) in enumerate(self.fits.items()):
            axes = figure.add_subplot(grid[index])
            fit.draw(axes)
            axes.set_title(title, fontsize="medium", parse_math=False, y=1)
        return figure


def label(device: NMRDevice, *spins: int) -> str:
    """Names spins for a reader: "0 (1H)", or "0-1 (1H-31P)"."""
    return f"{'-'.join(map(str, spins))} ({'-'.join(device.spins[k].nucleus for k in spins)})"


def measured_device(device: NMRDevice, findings: Iterable[Finding]) -> NMRDevice:
    """`device` with the measured keys overwritten, and marked as fitted.

    Relaxation times that break T2* <= T2 <= 2 T1 within their errors are moved to the limit.
    """
    found = {(finding.key, finding.spins): finding.value for finding in findings}
    spins = []
    for index, spin in enumerate(device.spins):
        own = {key: value for (key, where), value in found.items() if where == (index,)}
        keys = {key: None if value is None else value.n for key, value in own.items()}
        limit = None
        for key, factor in RELAXATION_LIMITS:
            if (time := own.get(key, getattr(spin, key))) is None:
                continue
            if limit is not None and nominal_value(excess := time - limit) > 0:
                if key in own and excess.n > 4 * excess.s + 0.05 * nominal_value(limit):
                    raise CalibrationError(
                        f"spin {label(device, index)}: `{key}` came out as {time:.2uP}, but cannot "
                        f"exceed {nominal_value(limit):.3g} s (T2* <= T2 <= 2 T1)"
                    )
                keys[key], time = nominal_value(limit), limit
            limit = factor * time
        spins.append(spin.replace(**keys))
    couplings = [
        coupling
        if (j := found.get(("j_hz", coupling.spins))) is None
        else coupling.replace(j_hz=j.n)
        for coupling in device.couplings
    ]
    fitted = {key for key, _ in found}
    return device.replace(spins=spins, couplings=couplings, provenance=refitted(device, fitted))


def refitted(device: NMRDevice, keys: set[str]) -> Provenance:
    """The device's provenance once `keys` have been fitted anew."""
    old = device.provenance
    return Provenance(
        published=tuple(key for key in old.published if key.partition("[")[0] not in keys),
        assumed=tuple(key for key in old.assumed if key.partition("[")[0] not in keys),
        fitted=tuple(sorted(keys.union(old.fitted))),
        note=f"Fitted to measurements: {', '.join(sorted(keys))}. "
        f"Every other key is as it was in device {device.name!r}.",
    )
