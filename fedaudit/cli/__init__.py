"""The commands. Heavy imports happen inside each one, so that help is quick."""

import importlib
import io
import logging
import os
import signal
import sys
from typing import Annotated

import typer

from fedaudit import __version__
from fedaudit.cli import init
from fedaudit.cli.helping import PLAIN, Command
from fedaudit.errors import FedauditError, InputError
from fedaudit.processes import end_with_parent
from fedaudit.terminal import ERROR, set_verbosity

_COMMANDS = (
    *("demo", "simulate", "report", "probe"),
    *("admit", "invite", "serve"),
    *("join", "check", "approve", "node", "consent", "ledger"),
    *("fetch", "embed", "harmonize", "export"),
)
"""Each is the function of that name in the module of that name. Help lists them in this order."""
_EMBED_EXTRA = ("huggingface_hub", "pooch", "safetensors", "torch")

_EXIT_CODES = """\
Exit status:
  0      done
  1      another failure; --verbose shows where
  2      a file, setting or argument cannot be used
  3      the other side is unreachable or lost, or disagrees about the study
  4      a site's policy forbids it, or it lacks the operator's approval or consent
  128+n  stopped by signal n"""

app = typer.Typer(**PLAIN, epilog=_EXIT_CODES)
for _name in _COMMANDS:
    app.command(cls=Command)(getattr(importlib.import_module(f"{__name__}.{_name}"), _name))
app.add_typer(_init := typer.Typer(**PLAIN, callback=init.init), name="init")
for _command in init.SUBCOMMANDS:
    _init.command(cls=Command)(_command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fedaudit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="No progress or notes: only results and errors.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Timed lines, details and tracebacks.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Measure how strongly brain features encode the scanner, while every row stays at its site.

    Example: fedaudit demo

    Example: fedaudit --quiet node kki/site.toml

    Example: fedaudit simulate --help
    """
    if quiet and verbose:
        raise InputError("Give --quiet or --verbose, not both.")
    set_verbosity(quiet=quiet, verbose=verbose or bool(os.environ.get("FEDAUDIT_DEBUG")))


def _run() -> None:
    try:
        app(prog_name="fedaudit")
    except UnicodeEncodeError as error:
        raise InputError(f"This system's locale cannot write {error.object!r}. Set PYTHONUTF8=1.") from None
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _EMBED_EXTRA:
            raise
        raise InputError(
            f"Scans and models need {package}, which is not installed. "
            "In fedaudit's source folder, run: pip install '.[embed]'"
        ) from None


def main() -> None:
    # Leaving by an exception runs the clean-up that a plain SIGTERM or SIGHUP would skip.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    end_with_parent()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run()
    except Exception as error:
        logging.getLogger(__name__).debug("The command failed.", exc_info=True)
        bug = f"{type(error).__name__}: {error}\nThis is a bug in fedaudit. `fedaudit --verbose` shows where."
        typer.echo(f"{ERROR}{error if isinstance(error, FedauditError | OSError) else bug}", err=True)
        sys.exit(error.exit_code if isinstance(error, FedauditError) else 1)
    except SystemExit as stopped:
        if isinstance(stopped.code, int) and stopped.code > 128:
            typer.echo("Interrupted.", err=True)
        raise
