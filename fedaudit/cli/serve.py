from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.invite import invite_again
from fedaudit.cli.options import Force, Mailbox, NoReport, Once, Out, StudyFile, conclude, goes_on, when_busy
from fedaudit.terminal import Terminal


def serve(
    study: StudyFile,
    out: Out = Path("results"),
    force: Force = False,
    without: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Go on without this node, if the others' policies allow.")
    ] = None,
    no_report: NoReport = False,
    mailbox: Mailbox = None,
    once: Once = False,
    invite: Annotated[
        bool, typer.Option("--invite", help="First write the invitation anew, and show its approval code.")
    ] = False,
) -> None:
    """Coordinate an audit: wait for the roster's nodes, run the study, and write the report.

    After an interruption, the same command resumes the run.

    Example: fedaudit serve study/study.toml --out results

    Example: fedaudit serve study/study.toml --without north

    Example: fedaudit serve study/study.toml --mailbox /shared/audit --once
    """
    from fedaudit.coordinator.serve import serve_study
    from fedaudit.transport.post import Waiting

    if invite:
        invite_again(study)
    try:
        with when_busy(once), Terminal() as terminal:
            results = serve_study(
                study,
                out,
                terminal,
                force=force,
                without=without or (),
                report=not no_report,
                mailbox=mailbox,
                once=once,
            )
    except Waiting as waiting:
        goes_on(str(waiting))
    conclude(results, out, report=not no_report)
