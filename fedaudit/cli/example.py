"""``fedaudit example``."""

from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force, InProcess, NoReport, Out, analyses_in, conclude
from fedaudit.terminal import Terminal


def example(
    out: Out = Path("fedaudit-example"),
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Your copy of ADHD200_AAL_TCs_filtfix.tar.gz, or of its unpacked folder."),
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder with your copies of ACTION's two checkpoints.")
    ] = None,
    only: Annotated[str, typer.Option(metavar="ANALYSIS,...", help="Run these analyses instead.")] = "",
    in_process: InProcess = False,
    force: Force = False,
    no_report: NoReport = False,
) -> None:
    """Audit two pretrained models on ADHD-200. Downloads the weights and the data, and needs the embed extra.

    Example: fedaudit example --out adhd200
    """
    from fedaudit.config.models import ACTION_MODELS
    from fedaudit.processes import scratch_folder
    from fedaudit.simulation.adhd200 import prepare
    from fedaudit.simulation.simulate import simulate

    checkpoints = {name: _local_or_fetched(name, weights) for name in ACTION_MODELS}
    archive = _local_or_fetched("adhd200", data)
    report = not no_report
    with Terminal() as terminal, scratch_folder() as folder:
        terminal.status("Collecting each participant's first run")
        pooled = prepare(archive, checkpoints, folder, analyses_in(only))
        results = simulate(pooled, out, terminal, in_process=in_process, force=force, report=report)
    conclude(results, out, report=report)


def _local_or_fetched(name: str, local: Path | None) -> Path:
    """Show an item's licence, and return the user's copy, or else its one file in the user's cache."""
    from fedaudit.embedding.encoders.fetch import CATALOGUE, fetch

    item = CATALOGUE[name]
    typer.echo(f"{item.title}\n  Licence: {item.licence}", err=True)
    if local:
        return local.expanduser()
    return fetch(name, progress=True) / item.files[0].name
