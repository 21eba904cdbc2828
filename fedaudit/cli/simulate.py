from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force, InProcess, Out, conclude
from fedaudit.errors import InputError
from fedaudit.terminal import Terminal


def simulate(
    participants: Annotated[
        Path,
        typer.Option(metavar="FILE", help="participant_id, site, age, sex, diagnosis; optionally tr and split."),
    ],
    out: Out,
    timeseries: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="A glob with {id} in it. Gives fnc and alff.")
    ] = None,
    features: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="A feature table. May be repeated.")
    ] = None,
    study: Annotated[Path | None, typer.Option(metavar="FILE", help="Study settings other than the defaults.")] = None,
    only: Annotated[str, typer.Option(metavar="ANALYSIS,...", help="Run these analyses alone.")] = "",
    in_process: InProcess = False,
    force: Force = False,
) -> None:
    """Split a pooled data set by site, and audit it with one process for each.

    Example: fedaudit simulate --participants participants.tsv --features brainlm=embeddings.tsv --out audit
    """
    from fedaudit.run import simulation
    from fedaudit.run.pooled import Pooled

    tables = {}
    for pair in features or []:
        name, _, file = pair.partition("=")
        if not name.strip() or not file or name.strip() in tables:
            raise InputError(f"--features takes NAME=FILE, with each name once (got {pair!r}).")
        tables[name.strip()] = Path(file).expanduser()
    pooled = Pooled(participants, timeseries, tables, study, only.replace(",", " ").casefold().split())
    with Terminal() as terminal:
        results = simulation.simulate(pooled, out, terminal, in_process=in_process, force=force)
    conclude(results, out)
