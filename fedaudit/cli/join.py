from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import SiteFile, command_line


def join(
    site: SiteFile,
    invitation: Annotated[Path, typer.Argument(metavar="INVITATION", help="The file that the coordinator has sent.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier, different invitation.")] = False,
    then_check: Annotated[
        bool, typer.Option("--check", help="Then check the site, as the command check does.")
    ] = False,
) -> None:
    """Unpack an invitation into this site's folder. That approves nothing, and nothing leaves.

    It shows how the invitation differs from the one that this site has approved.

    Example: fedaudit join kki/site.toml invitation.json --check
    """
    from fedaudit.cli.check import check, show_study
    from fedaudit.config.site import read_study
    from fedaudit.enrolment.join import join_study
    from fedaudit.site.loading import load_site

    todo = join_study(site, invitation, force=force)
    if todo:
        typer.echo("\n  ".join([f"In {site}:", *todo]))
    if then_check:
        check(site)
        return
    settings = load_site(site)
    show_study(settings, read_study(settings), site)
    typer.echo(f"Next: say in the site file where the features are, then run {command_line('check', site)}")
