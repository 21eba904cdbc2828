from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedaudit.cli.approve import accept_code
from fedaudit.cli.options import Device, Mailbox, NoReport, Once, SiteFile, goes_on, when_busy
from fedaudit.terminal import Terminal, record_event

if TYPE_CHECKING:
    from fedaudit.config.site import Site
    from fedaudit.site.durable import DurableNode

NewRun = Annotated[
    bool, typer.Option("--new-run", help="Allow the coordinator one more run. With --once, nothing else does.")
]
Approve = Annotated[
    str | None,
    typer.Option(metavar="CODE", help="First approve the study, or what differs from earlier runs, with this code."),
]


def node(
    site: SiteFile,
    device: Device = None,
    no_report: NoReport = False,
    mailbox: Mailbox = None,
    once: Once = False,
    new_run: NewRun = False,
    approve: Approve = None,
) -> None:
    """Take part in an audit: read and embed this site's data, dial the coordinator, and answer with sums.

    A node may be stopped at any time. The same command goes on where it was.

    Example: fedaudit node kki/site.toml

    Example: fedaudit node kki/site.toml --mailbox /media/stick --once
    """
    from fedaudit.site.loading import load_site

    if approve:
        accept_code(site, approve)
    take_part(load_site(site, device), report=not no_report, mailbox=mailbox, once=once, new_run=new_run)


def take_part(
    settings: "Site", *, report: bool, mailbox: Path | None = None, once: bool = False, new_run: bool = False
) -> "DurableNode":
    """Serve a run to its end, and return the node that did."""
    from fedaudit.site.durable import DurableNode
    from fedaudit.site.standing import Stage

    with when_busy(once), Terminal() as terminal, DurableNode.open(settings, terminal, once, new_run) as running:
        # If the node's own files could not be written, a restart for that reason must not show at the coordinator.
        if once or running.stage is not Stage.HARMONIZING:
            _attend(running, mailbox, once, terminal)
        was_over = running.stage is Stage.OVER
        is_over = running.conclude(report=report)
        if is_over and not was_over:
            _show_remarks(running, terminal)
    if not is_over:
        goes_on("The run goes on." if running.stage is Stage.RUNNING else "The run has not begun.")
    _show_ending(running, "report" if report else "results")
    return running


def _attend(running: "DurableNode", mailbox: Path | None, once: bool, terminal: Terminal) -> None:
    from fedaudit.site.by_mail import serve_by_mail
    from fedaudit.site.standing import Stage

    # Faults in the data show before the run. Later, cron's calls read the data only if there is a message.
    if not once or running.stage is Stage.NONE:
        _show_data(running, terminal)
    # A node that has its results needs the coordinator no more, and only offers it a receipt.
    is_brief = once or running.stage is Stage.FINISHED
    if mailbox:
        serve_by_mail(running, mailbox, terminal.status, is_brief)
    else:
        from fedaudit.transport.flower.client import serve_node

        serve_node(running, running.site.coordinator, running.key, terminal.status, is_brief)


def _show_data(running: "DurableNode", terminal: Terminal) -> None:
    from fedaudit.config.policy import warnings

    local = running.local
    terminal.say(str(local.account))
    record_event(account=local.account.model_dump(), notes=local.notes)
    for note in (*local.notes, *warnings(running.site.policy)):
        terminal.say(note)


def _show_remarks(running: "DurableNode", terminal: Terminal) -> None:
    from fedaudit.site.failures import after_the_run
    from fedaudit.site.remarks import as_notes

    with after_the_run("The run is over."):
        remarks = running.local.remarks()
        record_event(remarks=[remark.model_dump() for remark in remarks])
        for note in as_notes(remarks):
            terminal.say(note)


def _show_ending(running: "DurableNode", written: str) -> None:
    from fedaudit.disclosure.ledger import LEDGER, read_ledger
    from fedaudit.disclosure.summary import last_run, summarize
    from fedaudit.site.failures import after_the_run

    out = running.site.out
    with after_the_run("The run is over."):
        summary = summarize(last_run(read_ledger(out / LEDGER)))
        typer.echo(f"{summary.traffic()} {summary.comparison()}")
        typer.echo(f"The run is complete. This site's {written} and ledger are in {out}.")
