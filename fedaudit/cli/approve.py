from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import SiteFile, command_line


def approve(
    site: SiteFile,
    code: Annotated[
        list[str],
        typer.Argument(
            metavar="CODE",
            help="The approval code, as you got it from the coordinator by another channel than the invitation.",
        ),
    ],
) -> None:
    """Record that this site agrees to the study, its roster and its coordinator.

    The node then serves that study, and refuses any other. This also accepts the differences from earlier runs that
    `fedaudit check` has put on the study's page.

    Example: fedaudit approve kki/site.toml 7QHD-M2XA-K5RW-ZB3F-T6NE-YC4J-UV2L-PG7S
    """
    from fedaudit.config.policy import warnings
    from fedaudit.site.loading import load_site

    _approve(site, " ".join(code))
    for warning in warnings(load_site(site).policy):
        typer.echo(warning)
    typer.echo(f"Next: {command_line('node', site)}")


def accept_code(site_file: Path, code: str) -> None:
    """Take an approval code or a consent code, for ``fedaudit node --approve``. A repeat accepts nothing more."""
    from fedaudit.cli.consent import give_consent
    from fedaudit.config.site import read_study
    from fedaudit.disclosure.history.record import is_consent_code
    from fedaudit.enrolment.approval import is_approved
    from fedaudit.enrolment.join import require_code
    from fedaudit.site.loading import load_site

    site = load_site(site_file)
    study = read_study(site)
    if not is_approved(site, study):
        _approve(site_file, code)
    elif is_consent_code(code):
        give_consent(site_file, code)
    else:
        require_code(site, study, code)


def _approve(site_file: Path, code: str) -> None:
    from fedaudit.site import accepting

    study, *differences = accepting.approve(site_file, code)
    typer.echo("\n  ".join([f"Approved: {study}", *differences]))
