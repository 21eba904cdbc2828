"""The commands. Heavy imports happen inside each one, so that help is quick."""

import importlib
import io
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_type_hints

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from fedaudit import __version__
from fedaudit.cli import init
from fedaudit.errors import FedauditError, InputError, out_of_memory
from fedaudit.processes import end_with_parent
from fedaudit.terminal import ERROR, record_event, set_verbosity

if TYPE_CHECKING:
    import click

_PANELS = {
    "To begin": ("demo", "example", "simulate"),
    "For the coordinator": ("plan", "admit", "invite", "serve", "status", "report"),
    "For a site": ("join", "fetch", "embed", "check", "approve", "node", "consent", "ledger"),
    "With the results": ("manuscript", "probe", "harmonize", "predict", "export"),
}
"""The commands, as the help lists them. Each is the function of that name in the module of that name."""
_EMBED_EXTRA = ("huggingface_hub", "pooch", "safetensors", "torch")
_VERBOSITY_FLAGS = ("-q", "--quiet", "-v", "--verbose")

# Typer keeps a line break of an epilog only where it has an empty line.
_EXIT_CODES = """\
Exit status:

- 0: done

- 1: another failure; --verbose shows where

- 2: a file, setting or argument cannot be used

- 3: the other side is unreachable or lost, or disagrees about the study

- 4: a site's policy forbids it, or it lacks the operator's approval or consent

- 5: with --once, the run goes on

- 128+n: stopped by signal n"""


class _RootGroup(TyperGroup):
    def parse_args(self, ctx: "click.Context", args: list[str]) -> list[str]:
        """Move --quiet and --verbose to the front, so that they may also be given after the command."""
        end = args.index("--") if "--" in args else len(args)
        flags = [word for word in args[:end] if word in _VERBOSITY_FLAGS]
        others = [word for word in args[:end] if word not in _VERBOSITY_FLAGS]
        return super().parse_args(ctx, [*flags, *others, *args[end:]])


class _Command(TyperCommand):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Give the arguments their help back. Typer 0.20 loses it under click 8.5."""
        super().__init__(*args, **kwargs)
        annotations = get_type_hints(self.callback, include_extras=True)
        for parameter in self.params:
            if isinstance(parameter, TyperArgument):
                _, declared = get_args(annotations[str(parameter.name)])
                parameter.help = declared.help

    def parse_args(self, ctx: "click.Context", args: list[str]) -> list[str]:
        """Warn of a list such as --only that is given twice. Click would drop the first without a word."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in dict.fromkeys(given):
            is_a_list = str(option.metavar).endswith(",...")
            if is_a_list and given.count(option) > 1:
                text = f"Only the last {option.opts[0]} counts. Give it once, with commas between the names."
                typer.echo(text, err=True)
        return super().parse_args(ctx, args)


def _build_app() -> typer.Typer:
    root = typer.Typer(
        cls=_RootGroup,
        epilog=_EXIT_CODES,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        # Markdown joins the lines of a docstring's paragraph, and leaves a [table] of a TOML file as it is written.
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for panel, names in _PANELS.items():
        for name in names:
            module = importlib.import_module(f"{__name__}.{name}")
            root.command(cls=_Command, rich_help_panel=panel)(getattr(module, name))
    init_group = typer.Typer(callback=init.init, no_args_is_help=True)
    for command in init.SUBCOMMANDS:
        init_group.command(cls=_Command)(command)
    root.add_typer(init_group, name="init", rich_help_panel="To begin")
    return root


app = _build_app()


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


def _run(command: typer.Typer) -> None:
    """Run the command, and explain the failures that come from how the system is set up."""
    try:
        command(prog_name="fedaudit")
    except UnicodeEncodeError as error:
        raise InputError(f"This system's locale cannot write {error.object!r}. Set PYTHONUTF8=1.") from None
    except MemoryError as error:
        raise out_of_memory(error) from None
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in _EMBED_EXTRA:
            raise
        raise InputError(
            f"Scans and models need {package}, which is not installed. "
            "In fedaudit's source folder, run: pip install '.[embed]'"
        ) from None


def _message_for(error: Exception) -> str:
    if isinstance(error, FedauditError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}\nThis is a bug in fedaudit. `fedaudit --verbose` shows where."


def main(was_interrupted: Callable[[], bool] = lambda: False, command: typer.Typer | None = None) -> None:
    """Run the command line, or else ``command``. A failure ends as one message and an exit code, without a traceback.

    An error that follows a signal is only the signal's doing, so it is left to the caller.
    """
    end_with_parent()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(command or app)
    except Exception as error:
        if was_interrupted():
            raise
        logging.getLogger(__name__).debug("The command failed.", exc_info=True)
        message = _message_for(error)
        exit_code = error.exit_code if isinstance(error, FedauditError) else 1
        record_event(error=message, kind=type(error).__name__, exit_code=exit_code)
        with suppress(OSError):  # A log on a full disk must not change the exit status.
            typer.echo(f"{ERROR}{message}", err=True)
        sys.exit(exit_code)
