from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import SiteFile, command_line


def join(
    site: SiteFile,
    invitation: Annotated[Path, typer.Argument(metavar="INVITATION", help="The file that the coordinator has sent.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier, different invitation.")] = False,
) -> None:
    """Unpack an invitation into this site's folder. That approves nothing, and nothing leaves.

    Example: fedaudit join kki/site.toml invitation.json
    """
    from fedaudit.config.site import read_study
    from fedaudit.enrolment.approval import site_approval_code
    from fedaudit.enrolment.join import describe_study, join_study
    from fedaudit.site.loading import load_site

    todo = join_study(site, invitation, force=force)
    settings = load_site(site)
    study = read_study(settings)
    typer.echo("\n".join(describe_study(study, settings.coordinator.address)))
    typer.echo(f"All its terms are in {settings.study}.\nApproval code: {site_approval_code(settings, study)}")
    if todo:
        typer.echo("\n  ".join([f"In {site}:", *todo]))
    typer.echo(f"Next: say in the site file where the features are, then run {command_line('check', site)}")
