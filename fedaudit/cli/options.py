"""Options and closing words that several commands share."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from fedaudit.errors import RUN_GOES_ON, Busy
from fedaudit.terminal import Terminal

if TYPE_CHECKING:
    from fedaudit.results.schema import Results

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the report, the tables and results.json.")]
Force = Annotated[bool, typer.Option("--force", help="Replace results that the folder already holds.")]
NoReport = Annotated[
    bool, typer.Option("--no-report", help="Write the results and the tables, but no pages, figures or maps.")
]
InProcess = Annotated[bool, typer.Option("--in-process", help="Skip Flower: the same messages, in one process.")]
Mailbox = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Pass messages as files in this folder: a shared drive or a stick.")
]
Once = Annotated[
    bool,
    typer.Option("--once", help="Do what can be done now. Exit with 5 while the run goes on, and 0 once it is over."),
]
SiteFile = Annotated[Path, typer.Argument(metavar="SITE", help="The site file.")]
StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
ResultsFile = Annotated[Path, typer.Argument(metavar="RESULTS", help="A run's results.json, or the folder it is in.")]
Plugins = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Import this installed analysis or harmonizer, for its part of the report."),
]
Device = Annotated[
    str | None,
    typer.Option(
        "--device", metavar="DEVICE", help="cpu, cuda or cuda:N for the models. By default, CUDA if there is one."
    ),
]


def analyses_in(only: str | None) -> list[str]:
    """The names in the value of ``--only``."""
    return (only or "").replace(",", " ").casefold().split()


def command_line(*arguments: object) -> str:
    """A command that can be pasted into a shell, whatever the names in it."""
    words = ["fedaudit"]
    for word in map(str, arguments):
        # A path that starts with a dash would be read as an option.
        words.append(f"./{word}" if word.startswith("-") else word)
    return shlex.join(words)


def goes_on(text: str) -> NoReturn:
    """End a command with ``--once`` in a run that is not over. That is no error, so ``--quiet`` keeps cron silent."""
    Terminal().say(text)
    raise typer.Exit(RUN_GOES_ON)


@contextmanager
def when_busy(once: bool) -> Iterator[None]:
    """With ``--once``, the last call may still be at work when the next one comes. The run then simply goes on."""
    try:
        yield
    except Busy as error:
        if not once:
            raise
        goes_on(str(error))


def conclude(results: "Results", out: Path, *, report: bool = True) -> None:
    """Print the summary of a run, and where its report is, or its results if no report was drawn."""
    from fedaudit.files import PAGE, RESULTS
    from fedaudit.report.summary import summary

    typer.echo(f"\n{summary(results)}\n")
    if report:
        typer.echo(f"Report: {out / PAGE}")
    else:
        typer.echo(f"Results: {out / RESULTS}")
