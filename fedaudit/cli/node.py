import typer

from fedaudit.cli.options import Device, NoReport, SiteFile
from fedaudit.terminal import Terminal, record_event


def node(site: SiteFile, device: Device = None, no_report: NoReport = False) -> None:
    """Take part in an audit: read and embed this site's data, dial the coordinator, and answer with sums.

    Example: fedaudit node kki/site.toml
    """
    from fedaudit.config.policy import warnings
    from fedaudit.disclosure.summary import last_run, summarize
    from fedaudit.site.loading import load_site
    from fedaudit.site.node import SiteNode, after_the_run
    from fedaudit.site.remarks import as_notes
    from fedaudit.site.unfinished import alone_in
    from fedaudit.transport.flower.client import serve_node

    settings = load_site(site, device)
    with alone_in(settings.state), Terminal() as terminal:
        terminal.status("Reading the data")
        local = SiteNode.open(settings, terminal)
        terminal.say(str(local.account))
        record_event(account=local.account.model_dump())
        for note in (*local.notes, *warnings(settings.policy)):
            terminal.say(note)
        serve_node(local.node, settings.coordinator, local.key, terminal.status)
        with after_the_run("The run is over."):
            terminal.status("Writing the harmonized features")
            local.write_harmonized()
            remarks = local.remarks()
            record_event(remarks=[remark.model_dump() for remark in remarks])
            for note in as_notes(remarks):
                terminal.say(note)
            if not no_report:
                terminal.status("Drawing the report")
                local.write_report()
    with after_the_run("The run is over."):
        summary = summarize(last_run(local.ledger.entries()))
        typer.echo(f"{summary.traffic()} {summary.comparison()}")
        written = "results" if no_report else "report"
        typer.echo(f"The run is complete. This site's {written} and ledger are in {settings.out}.")
