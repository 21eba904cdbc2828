from typing import Annotated

import typer

from fedaudit.cli.options import SiteFile, command_line


def consent(
    site: SiteFile,
    code: Annotated[str, typer.Argument(metavar="CODE", help="The consent code that the node gave when it stopped.")],
) -> None:
    """Accept that a run's sums can be subtracted from those of an earlier run.

    A node stops when the participants, the split or the consortium differ from an earlier run, and says
    what the difference would show. This accepts those differences and no others, and notes it in the ledger.

    Example: fedaudit consent kki/site.toml 3FA94C07
    """
    from fedaudit.disclosure import history
    from fedaudit.disclosure.ledger import LEDGER, Ledger
    from fedaudit.site.loading import load_site
    from fedaudit.site.unfinished import alone_in

    settings = load_site(site)
    with alone_in(settings.state):
        accepted = history.consent(settings.state, code, Ledger(settings.out / LEDGER))
    typer.echo("\n  ".join(["Accepted:", *accepted]) + f"\nNext: {command_line('node', site)}")
