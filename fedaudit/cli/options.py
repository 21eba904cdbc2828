"""Options and closing words that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fedaudit.report.results import Results

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the report, the tables and results.json.")]
Force = Annotated[bool, typer.Option("--force", help="Replace results that the folder already holds.")]
InProcess = Annotated[bool, typer.Option("--in-process", help="Skip Flower: the same messages, in one process.")]
SiteFile = Annotated[Path, typer.Argument(metavar="SITE", help="The site file.")]
Device = Annotated[
    str | None,
    typer.Option(
        "--device", metavar="DEVICE", help="cpu, cuda or cuda:N for the models. By default, CUDA if there is one."
    ),
]


def conclude(results: "Results", out: Path) -> None:
    from fedaudit.report.verdict import summary

    typer.echo(f"\n{summary(results)}\n\nReport: {out / 'report.html'}")
