"""``fedaudit check``."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedaudit.cli.options import SiteFile, command_line
from fedaudit.terminal import Terminal

if TYPE_CHECKING:
    from fedaudit.config.site import Site
    from fedaudit.config.study import Study
    from fedaudit.site.check.page import Checked

_ABSENCES = "What would be left out, or said of this site"
_CHANGES = "What differs from the approved study"


def check(
    site: SiteFile,
    connect: Annotated[
        bool, typer.Option("--connect", help="Test the address, the CA, the key and the clock instead. No run starts.")
    ] = False,
    each: Annotated[bool, typer.Option("--each", help="Print every entry of the list of releases.")] = False,
) -> None:
    """List every problem with this site's data and the most that could leave, and write the page to sign.

    The node refuses whatever is not on that list. The run is also rehearsed on this machine, with generated stand-ins
    for the other sites. All that needs approval or consent comes last, in one summary.
    Nothing is dialled without --connect.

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
        _conclude(_check_data(settings, study, site, each), site)


def _check_connection(site: "Site") -> None:
    from fedaudit.protocol.keys import load_key
    from fedaudit.site.check.connection import try_connection

    for line in try_connection(site.coordinator, load_key(site.key).public_key()):
        typer.echo(line)


def show_study(site: "Site", study: "Study", site_file: Path) -> None:
    """Print the study's main terms, and how they differ from those that the site has approved."""
    from fedaudit.enrolment.changes import changes_since_approval
    from fedaudit.site.check.layout import bullet

    _show_terms(site, study)
    _show(_CHANGES, map(bullet, changes_since_approval(site, site_file)))


def _show_terms(site: "Site", study: "Study") -> None:
    from fedaudit.enrolment.join import describe_study

    title, *terms = describe_study(study, site.coordinator.address)
    _show(title, [*terms, f"All its terms are in {site.study}."])


def _check_data(site: "Site", study: "Study", site_file: Path, each: bool) -> "Checked":
    from fedaudit.analyses.loading import load_site_plugins
    from fedaudit.config.policy import warnings
    from fedaudit.enrolment.changes import changes_since_approval
    from fedaudit.inputs.cohort import account_of
    from fedaudit.site.check import preview
    from fedaudit.site.check.inspection import inspect_site, notes_on_dominance
    from fedaudit.site.check.layout import bullet
    from fedaudit.site.check.page import Checked
    from fedaudit.site.check.rehearsal import rehearse
    from fedaudit.site.check.upper_bound import describe_list
    from fedaudit.site.earlier_runs import history_of

    load_site_plugins(study, site.plugins)
    with Terminal() as terminal:
        terminal.status("Reading the data")
        data = inspect_site(site, study, terminal)
    _show_terms(site, study)
    _show("How the inputs were read", map(bullet, account_of(data.cohorts).lines()))
    _show("The data, as read", preview.describe_cohorts(study, data.cohorts))
    _show("Notes, which stay here", map(bullet, [*data.notes, *notes_on_dominance(site, study, data)]))

    with Terminal() as terminal:
        rehearsal = rehearse(site.name, study, site.policy, data, lambda *_: terminal.status("Rehearsing the run"))
    absences = preview.describe_absences(rehearsal, study, site.policy, data.cohorts)
    if study.dp:
        _show("What would leave", preview.describe_private_releases(rehearsal, study, site.policy))
        _show(_ABSENCES, absences)
        _show("The privacy budget", map(bullet, preview.budget_statements(site, study)))
    else:
        _show("The most that can leave in one run", describe_list(study, site.policy, data.cohorts, each=each))
        _show_older_approval(site)
        _show(_ABSENCES, absences)
        _show("What this site's policy means", map(bullet, warnings(site.policy)))
    differences = [] if study.dp else history_of(site, study, data.cohorts).differences()
    return Checked(site, study, data.cohorts, rehearsal, changes_since_approval(site, site_file), differences)


def _show_older_approval(site: "Site") -> None:
    from fedaudit.disclosure.releases import latest_version

    if site.approved and site.approved_releases < latest_version():
        _show(f"This site approved version {site.approved_releases} of that list.", ["  Approve again for the rest."])


def _conclude(checked: "Checked", site_file: Path) -> None:
    """Write the steward's page, and sum up all that this site has yet to accept."""
    from fedaudit.disclosure.history.record import as_pending, consent_code
    from fedaudit.enrolment.approval import is_approved, page_fingerprint
    from fedaudit.site.accepting import remember_shown
    from fedaudit.site.check.layout import bullet
    from fedaudit.site.check.page import write_page

    page = write_page(checked)
    fingerprint = page_fingerprint(checked.site, checked.study, as_pending(checked.differences))
    remember_shown(checked.site, fingerprint, checked.differences)
    _show(_CHANGES, map(bullet, checked.changes))
    _show("What differs from other runs, and needs consent", (bullet(each.text) for each in checked.differences))
    sizes = [each.smallest for each in checked.differences if each.smallest]
    if not checked.site.cover_changes and min(sizes, default=math.inf) < checked.site.policy.min_cell:
        typer.echo("With cover_changes = true at the top of the site file, the node tries to avoid such small groups.")
    typer.echo(f"No problems with the data.\nThe page for the data steward is {page}. Fingerprint: {fingerprint}")

    if not is_approved(checked.site, checked.study):
        typer.echo("It is not approved. If this site agrees to all that, ask the coordinator for the code, in a call.")
        typer.echo(f"Next: {command_line('node', site_file)} --approve CODE")
    elif checked.differences:
        code = consent_code(as_pending(checked.differences))
        typer.echo(f"It is approved. Next, if this site consents: {command_line('node', site_file)} --approve {code}")
    else:
        typer.echo(f"It is approved. Next: {command_line('node', site_file)}")


def _show(title: str, lines: Iterable[str]) -> None:
    """Print a section, unless it has no lines."""
    if body := "\n".join(lines):
        typer.echo(f"{title}\n{body}\n")
