from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import StudyFile, command_line


def admit(
    study: StudyFile,
    requests: Annotated[
        list[Path] | None, typer.Argument(metavar="[REQUEST]...", help="The files that sites have sent.")
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Take this node off the roster first. May be repeated.")
    ] = None,
) -> None:
    """Add sites to a study's roster or remove them, and show the roster.

    Example: fedaudit admit adhd/study.toml kki.request.json nyu.request.json

    Example: fedaudit admit adhd/study.toml --remove nyu
    """
    from fedaudit.enrolment.roster import change_roster, describe_roster

    roster = change_roster(study, requests or [], remove or [])
    typer.echo("\n".join([f"Nodes on the roster: {len(roster)}", *describe_roster(roster)]))
    if len(roster) < 2:
        typer.echo("The study is a draft until it has two nodes.")
    else:
        typer.echo(f"Next, when the roster is complete: {command_line('invite', study)}")
