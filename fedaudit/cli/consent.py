from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import SiteFile, command_line


def consent(
    site: SiteFile,
    code: Annotated[str, typer.Argument(metavar="CODE", help="The consent code that the check or the node gave.")],
) -> None:
    """Accept that a run's sums can be subtracted from those of an earlier run.

    When the participants, the split or the consortium differ from an earlier run, `fedaudit check` says what the
    difference would show, and the node does not start. This accepts those differences and no others, once and for all
    later runs, and notes it in the ledger.

    Example: fedaudit consent kki/site.toml 3FA94C07
    """
    give_consent(site, code)
    typer.echo(f"Next: {command_line('node', site)}")


def give_consent(site_file: Path, code: str) -> None:
    from fedaudit.site import accepting

    accepted = accepting.consent(site_file, code)
    typer.echo("\n  ".join(["Accepted:", *accepted]) if accepted else "That was accepted before.")
