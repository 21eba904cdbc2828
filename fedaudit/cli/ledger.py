from pathlib import Path
from typing import Annotated

import typer


def ledger(
    source: Annotated[Path, typer.Argument(metavar="SITE", help="The site file, or a ledger.jsonl.")],
    each: Annotated[bool, typer.Option("--each", help="List every message, and not a summary of each run.")] = False,
) -> None:
    """Say in plain words all that has left a site, and verify that the record is whole.

    Example: fedaudit ledger kki/site.toml

    Example: fedaudit ledger audit/sites/KKI/ledger.jsonl --each
    """
    from fedaudit.config.base import load
    from fedaudit.config.site import Site
    from fedaudit.disclosure.ledger import LEDGER
    from fedaudit.site.ledger_text import describe_ledger

    for line in describe_ledger(source if source.suffix == ".jsonl" else load(Site, source).out / LEDGER, each):
        typer.echo(line)
