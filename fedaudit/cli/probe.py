"""``fedaudit probe``."""

from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force, Out, conclude
from fedaudit.terminal import Terminal


def probe(
    tables: Annotated[
        list[Path], typer.Argument(metavar="TABLE...", help="Rows of features: one table, or one from each site.")
    ],
    out: Out,
    participants: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Each id's site, and optionally age, sex and diagnosis, if TABLE lacks them."
        ),
    ] = None,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="What the report calls the features.")] = "rows",
    study: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings such as the seed or variables.")] = None,
    mapping: Annotated[
        Path | None, typer.Option(metavar="SITE", help="A site file whose [data.columns] and [data.codes] apply.")
    ] = None,
    force: Force = False,
) -> None:
    """Measure how well the site can be told from rows that are shared, or are about to be.

    The rows are judged as they are, by the leakage analysis and by five probes that need the rows themselves. Each
    probe is also scored inverted, since an accuracy below chance is a leak too. Nothing leaves this machine.

    Example: fedaudit probe north.tsv east.tsv south.tsv --out probed

    Example: fedaudit probe embeddings.npz --participants participants.tsv --out probed
    """
    from fedaudit.simulation.probe import Shared, probe_rows

    with Terminal() as terminal:
        results = probe_rows(Shared(name.strip(), tables, participants, study, mapping), out, terminal, force=force)
    conclude(results, out)
