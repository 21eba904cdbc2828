"""The commands. Heavy imports happen inside each one, so that help is quick."""

import importlib
import logging
import os
import pkgutil
import signal
import sys
from typing import Annotated

import typer

from fedaudit import __version__
from fedaudit.errors import FedauditError, InputError
from fedaudit.processes import end_with_parent
from fedaudit.terminal import ERROR

_EMBED_EXTRA = ("huggingface_hub", "isal", "pooch", "safetensors", "torch")

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
for _module in pkgutil.iter_modules(__path__):
    if _command := getattr(importlib.import_module(f"{__name__}.{_module.name}"), _module.name, None):
        app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fedaudit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Measure how strongly brain features encode the scanner, while every row stays at its site."""


def _run() -> None:
    try:
        app(prog_name="fedaudit")
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _EMBED_EXTRA:
            raise
        raise InputError(
            f"Scans and models need {package}, which is not installed. "
            "In fedaudit's source folder, run: pip install '.[embed]'"
        ) from None


def main() -> None:
    if os.environ.get("FEDAUDIT_DEBUG"):
        logging.basicConfig()
        logging.getLogger("fedaudit").setLevel(logging.DEBUG)
    # Leaving by an exception runs the clean-up that a plain SIGTERM or SIGHUP would skip.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    end_with_parent()
    try:
        _run()
    except Exception as error:
        logging.getLogger(__name__).debug("The command failed.", exc_info=True)
        bug = f"{type(error).__name__}: {error}\nThis is a bug in fedaudit. FEDAUDIT_DEBUG=1 shows where."
        typer.echo(f"{ERROR}{error if isinstance(error, FedauditError | OSError) else bug}", err=True)
        sys.exit(error.exit_code if isinstance(error, FedauditError) else 1)
    except SystemExit as stopped:
        if isinstance(stopped.code, int) and stopped.code > 128:
            typer.echo("Interrupted.", err=True)
        raise
