"""The `qxor` command."""

import io
import os
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from qxor_qiskit import __version__
from qxor_qiskit.cli import backends, calibrate, fit, instrument, predict, start, study, tomography
from qxor_qiskit.cli.common import note
from qxor_qiskit.cli.groups import as_command

_DEVICES = "Choose and use a device"
_NMR = "The NMR machine"

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # A traceback with local variables could show a password.
    pretty_exceptions_enable=False,
)


def _add(panel: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=panel)(as_command(command))


_add("Start here", start.example, start.reproduce)
_add("Train and predict", fit.fit, predict.predict, fit.compare, fit.series)
_add("Look inside a model", tomography.tomography, tomography.export)
_add(_DEVICES, backends.backends, backends.plan, backends.measure, backends.collect, backends.jobs)
_add(_NMR, calibrate.calibrate, calibrate.fit_device, instrument.emulate, instrument.contact)
_add(_NMR, instrument.experiment, instrument.angles, instrument.pulses)
app.add_typer(study.app, name="study", rich_help_panel=_DEVICES)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"qxor-qiskit {__version__}")
        raise typer.Exit


@app.callback()
def qxor(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Train quantum models, and run them exactly, on simulators or on hardware."""


def main(args: list[str] | None = None) -> None:
    """Run a command. Bad input or a failed job is one line, unless QXOR_DEBUG is set."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column's name may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), backends.keeping_paid_records():
            warnings.showwarning = lambda message, *_: note(f"Warning: {message}")
            app(args, prog_name="qxor")
    except Exception as error:
        from qiskit.exceptions import QiskitError

        is_expected = isinstance(error, ValueError | OSError | RuntimeError | QiskitError)
        if not is_expected or os.environ.get("QXOR_DEBUG"):
            raise
        note("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())]))
        try:
            sys.stdout.flush()
        except OSError:
            # Or Python would try to write the rest as it exits, and print a second error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
