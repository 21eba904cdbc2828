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

    The node then serves that study, and refuses any other.

    Example: fedaudit approve kki/site.toml 7QHD-M2XA-K5RW-ZB3F-T6NE-YC4J-UV2L-PG7S
    """
    from fedaudit.config.policy import warnings
    from fedaudit.enrolment.join import approve_study
    from fedaudit.site.loading import load_site

    study = approve_study(site, " ".join(code))
    for warning in warnings(load_site(site).policy):
        typer.echo(warning)
    typer.echo(f"Approved: {study.name}, with {len(study.nodes)} nodes.\nNext: {command_line('node', site)}")
