"""``fedaudit check``."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedaudit.cli.options import SiteFile, command_line
from fedaudit.terminal import Terminal

if TYPE_CHECKING:
    from fedaudit.config.site import Site
    from fedaudit.config.study import Study

_ABSENCES = "What would be left out, or said of this site"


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
        _check_connection(settings)
    else:
        _check_data(settings, study, each)
        _say_what_is_next(settings, study, site)


def _check_connection(site: "Site") -> None:
    from fedaudit.protocol.keys import load_key
    from fedaudit.site.check.connection import try_connection

    for line in try_connection(site.coordinator, load_key(site.key).public_key()):
        typer.echo(line)


def _check_data(site: "Site", study: "Study", each: bool) -> None:
    from fedaudit.analyses.loading import load_site_plugins
    from fedaudit.config.policy import warnings
    from fedaudit.enrolment.join import describe_study
    from fedaudit.inputs.cohort import account_of
    from fedaudit.site.check import preview
    from fedaudit.site.check.inspection import inspect_site, notes_on_dominance
    from fedaudit.site.check.layout import bullet
    from fedaudit.site.check.rehearsal import rehearse
    from fedaudit.site.check.upper_bound import describe_list

    load_site_plugins(study, site.plugins)
    with Terminal() as terminal:
        terminal.status("Reading the data")
        data = inspect_site(site, study, terminal)
    title, *terms = describe_study(study, site.coordinator.address)
    _show(title, terms)
    _show("How the inputs were read", map(bullet, account_of(data.cohorts).lines()))
    _show("The data, as read", preview.describe_cohorts(study, data.cohorts))
    _show("Notes, which stay here", map(bullet, [*data.notes, *notes_on_dominance(site, study, data)]))

    with Terminal() as terminal:
        rehearsal = rehearse(site.name, study, site.policy, data, lambda *_: terminal.status("Rehearsing the run"))
    absences = preview.describe_absences(rehearsal, study, site.policy, data.cohorts)
    if study.dp:
        _show("What would leave", preview.describe_private_releases(rehearsal))
        _show(_ABSENCES, absences)
        _show("The privacy budget", preview.describe_budget(site, study))
    else:
        _show("The most that can leave in one run", describe_list(study, site.policy, data.cohorts, each=each))
        _show_older_approval(site)
        _show(_ABSENCES, absences)
        _show("What this site's policy means", map(bullet, warnings(site.policy)))
        _show("What the node will ask consent for", preview.describe_objections(site, study, data.cohorts))


def _show_older_approval(site: "Site") -> None:
    from fedaudit.disclosure.releases import latest_version

    if site.approved and site.approved_releases < latest_version():
        _show(f"This site approved version {site.approved_releases} of that list.", ["  Approve again for the rest."])


def _say_what_is_next(site: "Site", study: "Study", site_file: Path) -> None:
    from fedaudit.enrolment.approval import is_same_code, site_approval_code

    approval_code = site_approval_code(site, study)
    typer.echo(f"No problems with the data.\nApproval code: {approval_code}")
    if is_same_code(site.approved or "", approval_code):
        typer.echo(f"It is approved. Next: {command_line('node', site_file)}")
    else:
        typer.echo(f"It is not approved. Next, if this site agrees: {command_line('approve', site_file, 'CODE')}")


def _show(title: str, lines: Iterable[str]) -> None:
    """Print a section, unless it has no lines."""
    if body := "\n".join(lines):
        typer.echo(f"{title}\n{body}\n")
