from pathlib import Path
from typing import Annotated

import typer


def ledger(
    source: Annotated[Path, typer.Argument(metavar="SITE", help="The site file, or a ledger.jsonl.")],
    each: Annotated[bool, typer.Option("--each", help="List every message, and not a summary of each run.")] = False,
    outgoing: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Describe this letter to the coordinator, or the one in this mailbox."),
    ] = None,
) -> None:
    """Say in plain words all that has left a site, and verify that the record is whole.

    Example: fedaudit ledger kki/site.toml

    Example: fedaudit ledger audit/sites/KKI/ledger.jsonl --each

    Example: fedaudit ledger kki/site.toml --outgoing /media/stick
    """
    from fedaudit.config.base import load
    from fedaudit.config.site import Site
    from fedaudit.disclosure.ledger import LEDGER
    from fedaudit.errors import InputError
    from fedaudit.site.ledger_text import describe_ledger
    from fedaudit.site.outgoing import describe_outgoing

    if source.suffix == ".jsonl":
        if outgoing:
            raise InputError("--outgoing needs the site file, since only the node's key opens a letter.")
        lines = describe_ledger(source, each)
    else:
        site = load(Site, source)
        lines = describe_outgoing(site, outgoing) if outgoing else describe_ledger(site.out / LEDGER, each)
    for line in lines:
        typer.echo(line)
