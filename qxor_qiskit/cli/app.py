"""The `qxor` command."""

import os
import sys
from typing import Annotated

import typer

from .. import __version__
from .common import note

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # A traceback with local variables could show a password.
    pretty_exceptions_enable=False,
)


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
    """Train quantum classifiers, and run them exactly, on simulators or on hardware."""


def main(args: list[str] | None = None) -> None:
    """Run a command. An error in what the user gave is one line, unless QXOR_DEBUG is set."""
    try:
        app(args, prog_name="qxor")
    except (ValueError, OSError, RuntimeError) as error:
        if os.environ.get("QXOR_DEBUG"):
            raise
        note(f"Error: {error}")
        sys.exit(1)
