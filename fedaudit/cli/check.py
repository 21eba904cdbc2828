from typing import Annotated

import typer

from fedaudit.cli.options import SiteFile, command_line
from fedaudit.terminal import Terminal


def check(
    site: SiteFile,
    connect: Annotated[
        bool, typer.Option("--connect", help="Test the address, the CA, the key and the clock instead. No run starts.")
    ] = False,
    each: Annotated[bool, typer.Option("--each", help="Print every entry of the list of releases.")] = False,
) -> None:
    """List every problem with this site's data, and the most that could leave in a run.

    The node refuses whatever is not on that list. The run is also rehearsed on this machine, with generated stand-ins
    for the other sites.
    Nothing is dialled without --connect, and nothing is written.

    Example: fedaudit check kki/site.toml

    Example: fedaudit check kki/site.toml --connect
    """
    from fedaudit.config.site import read_study
    from fedaudit.site.loading import load_site

    settings = load_site(site)
    study = read_study(settings)
    if connect:
        from fedaudit.protocol.keys import load_key
        from fedaudit.site.check.connection import try_connection

        for line in try_connection(settings.coordinator, load_key(settings.key).public_key()):
            typer.echo(line)
        return

    from fedaudit.analyses.loading import load_site_plugins
    from fedaudit.config.policy import warnings
    from fedaudit.disclosure.dominance import dominance_notes, dominant_participants
    from fedaudit.disclosure.history import History
    from fedaudit.disclosure.releases import latest_version
    from fedaudit.enrolment.approval import is_same_code, site_approval_code
    from fedaudit.enrolment.join import describe_study
    from fedaudit.protocol.site_data import SiteData
    from fedaudit.site.check import preview
    from fedaudit.site.check.inspection import inspect_site
    from fedaudit.site.check.rehearsal import rehearse
    from fedaudit.site.check.upper_bound import describe_list

    load_site_plugins(study, settings.plugins)

    def show(title: str, *lines: str) -> None:
        if lines:
            typer.echo("\n".join([title, *lines, ""]))

    with Terminal() as terminal:
        terminal.status("Reading the data")
        found = inspect_site(settings, study, terminal)
    show(*describe_study(study, settings.coordinator.address))
    show("The data, as read", *preview.describe_cohorts(study, found.cohorts))
    sites = [] if study.dp else [SiteData(cohort, study) for cohort in found.cohorts]
    dominant = dominant_participants(sites, settings.policy.min_cell)
    show("Notes, which stay here", *map(preview.bullet, [*found.notes, *dominance_notes(dominant, settings.policy)]))
    with Terminal() as terminal:
        rehearsal = rehearse(
            settings.name, study, settings.policy, found.cohorts, lambda *_: terminal.status("Rehearsing the run")
        )
    if study.dp:
        show("What would leave", *preview.describe_private_releases(rehearsal))
    else:
        show("The most that can leave in one run", *describe_list(study, settings.policy, found.cohorts, each=each))
        if settings.approved and settings.approved_releases < latest_version():
            show(
                f"This site approved version {settings.approved_releases} of that list.",
                "  Approve again for the rest.",
            )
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
    approval_code = site_approval_code(settings, study)
    typer.echo(f"No problems with the data.\nApproval code: {approval_code}")
    if is_same_code(settings.approved or "", approval_code):
        typer.echo(f"It is approved. Next: {command_line('node', site)}")
    else:
        typer.echo(f"It is not approved. Next, if this site agrees: {command_line('approve', site, 'CODE')}")
