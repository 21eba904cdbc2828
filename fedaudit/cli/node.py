from pathlib import Path
from typing import Annotated

import typer

from fedaudit.terminal import Terminal


def node(site: Annotated[Path, typer.Argument(metavar="SITE", help="The site file.")]) -> None:
    """Take part in an audit: read this site's data, dial the coordinator, and answer with sums."""
    from fedaudit.config.base import load
    from fedaudit.config.site import Site
    from fedaudit.federation.flower.client import serve_node
    from fedaudit.run.site import SiteNode

    settings = load(Site, site)
    with Terminal() as terminal:
        terminal.status("Reading the data")
        local = SiteNode.open(settings)
        for note in local.notes:
            terminal.say(note)
        serve_node(local.node, settings.coordinator, local.key, terminal.status)
    typer.echo(f"The run is complete. This site's report and ledger are in {settings.out}.")
