"""Options and closing words that several commands share."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fedaudit.results.schema import Results

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the report, the tables and results.json.")]
Force = Annotated[bool, typer.Option("--force", help="Replace results that the folder already holds.")]
NoReport = Annotated[
    bool, typer.Option("--no-report", help="Write the results and the tables, but no pages, figures or maps.")
]
InProcess = Annotated[bool, typer.Option("--in-process", help="Skip Flower: the same messages, in one process.")]
SiteFile = Annotated[Path, typer.Argument(metavar="SITE", help="The site file.")]
StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
Device = Annotated[
    str | None,
    typer.Option(
        "--device", metavar="DEVICE", help="cpu, cuda or cuda:N for the models. By default, CUDA if there is one."
    ),
]


def command_line(*arguments: object) -> str:
    """A command that can be pasted into a shell, whatever the names in it."""
    words = ["fedaudit"]
    for word in map(str, arguments):
        # A path that starts with a dash would be read as an option.
        words.append(f"./{word}" if word.startswith("-") else word)
    return shlex.join(words)


def conclude(results: "Results", out: Path, *, report: bool = True) -> None:
    """Print the summary of a run, and where its report is, or its results if no report was drawn."""
    from fedaudit.report.summary import summary

    typer.echo(f"\n{summary(results)}\n")
    if report:
        typer.echo(f"Report: {out / 'report.html'}")
    else:
        typer.echo(f"Results: {out / 'results.json'}")
