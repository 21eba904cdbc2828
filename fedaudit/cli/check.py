from typing import Annotated

import typer

from fedaudit.cli.options import SiteFile, command_line
from fedaudit.terminal import Terminal


def check(
    site: SiteFile,
    connect: Annotated[
        bool, typer.Option("--connect", help="Test the address, the CA, the key and the clock instead. No run starts.")
    ] = False,
) -> None:
    """List every problem with this site's data, and preview all that would leave.

    The preview comes from a rehearsal of the run on this machine, with generated stand-ins for the other sites.
    Nothing is dialled without --connect, and nothing is written.

    Example: fedaudit check kki/site.toml

    Example: fedaudit check kki/site.toml --connect
    """
    from fedaudit.run.loading import load_site, read_study

    settings = load_site(site)
    study = read_study(settings)
    if connect:
        from fedaudit.privacy.keys import load_key
        from fedaudit.run.check.connection import try_connection

        for line in try_connection(settings.coordinator, load_key(settings.key).public_key()):
            typer.echo(line)
        return

    from fedaudit.config.policy import warnings
    from fedaudit.privacy.history import History
    from fedaudit.run.approval import is_same, site_fingerprint
    from fedaudit.run.check import preview
    from fedaudit.run.check.inspection import inspect_site
    from fedaudit.run.check.rehearsal import rehearse
    from fedaudit.run.enrolment.joining import describe_study

    def show(title: str, *lines: str) -> None:
        if lines:
            typer.echo("\n".join([title, *lines, ""]))

    with Terminal() as terminal:
        terminal.status("Reading the data")
        found = inspect_site(settings, study, terminal)
    show(*describe_study(study, settings.coordinator.address))
    show("The data, as read", *preview.describe_cohorts(study, found.cohorts))
    show("Notes, which stay here", *map(preview.bullet, found.notes))
    with Terminal() as terminal:
        rehearsal = rehearse(
            settings.name, study, settings.policy, found.cohorts, lambda *_: terminal.status("Rehearsing the run")
        )
    show("What would leave", *preview.describe_releases(rehearsal))
    show(
        "What would be left out, or said of this site",
        *preview.describe_absences(rehearsal, study, settings.policy, found.cohorts),
    )
    show("The privacy budget", *preview.describe_budget(settings, study))
    show("What this site's policy means", *map(preview.bullet, [] if study.dp else warnings(settings.policy)))
    if not study.dp:
        min_cell = max(study.min_cell, settings.policy.min_cell)
        history = History(settings.state, study, [cohort.held_to(min_cell) for cohort in found.cohorts], min_cell)
        show("What the node will ask consent for", *map(preview.bullet, history.objections().values()))
    fingerprint = site_fingerprint(settings, study)
    typer.echo(f"No problems with the data.\nFingerprint: {fingerprint}")
    if is_same(settings.approved or "", fingerprint):
        typer.echo(f"It is approved. Next: {command_line('node', site)}")
    else:
        typer.echo(f"It is not approved. Next, if this site agrees: {command_line('approve', site, 'FINGERPRINT')}")
