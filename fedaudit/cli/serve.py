from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force, NoReport, Out, StudyFile, conclude
from fedaudit.terminal import Terminal


def serve(
    study: StudyFile,
    out: Out = Path("results"),
    force: Force = False,
    without: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Go on without this node, if the others' policies allow.")
    ] = None,
    no_report: NoReport = False,
) -> None:
    """Coordinate an audit: wait for the roster's nodes, run the study, and write the report.

    After an interruption, the same command resumes the run.

    Example: fedaudit serve study/study.toml --out results

    Example: fedaudit serve study/study.toml --without north
    """
    from fedaudit.coordinator.serve import serve_study

    with Terminal() as terminal:
        results = serve_study(study, out, terminal, force=force, without=without or (), report=not no_report)
    conclude(results, out, report=not no_report)
