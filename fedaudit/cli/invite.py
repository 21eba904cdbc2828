from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import StudyFile


def invite(
    study: StudyFile,
    requests: Annotated[
        list[Path] | None, typer.Argument(metavar="[REQUEST]...", help="Admit the sites that sent these files first.")
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST[:PORT]", help="What sites dial, if not the certificate's host and the study's port."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier, different invitation.")] = False,
) -> None:
    """Write the one invitation for all sites, and show its approval code.

    It holds the address, the CA, the study and the roster, and no secret.

    Example: fedaudit invite adhd/study.toml kki.request.json nyu.request.json

    Example: fedaudit invite adhd/study.toml --force
    """
    from fedaudit.disclosure.plan import MIN_NODES
    from fedaudit.enrolment.invite import write_invitation
    from fedaudit.enrolment.join import describe_study
    from fedaudit.enrolment.letters import INVITATION_FILE
    from fedaudit.enrolment.roster import change_roster

    if requests:
        change_roster(study, requests, remove=[])
    agreed, invitation, code = write_invitation(study, address, force=force)
    typer.echo("\n".join(describe_study(agreed, invitation.address)))
    if agreed.independent_nodes < MIN_NODES:
        typer.echo(
            f"With fewer than {MIN_NODES} nodes besides the coordinator's own, masks hide no site's sums. "
            "Little can be computed unless the sites' policies allow that."
        )
    typer.echo(f"Approval code: {code}")
    typer.echo(f"Next: send {study.with_name(INVITATION_FILE)} to every site, and the code by another channel.")


def invite_again(study: Path) -> None:
    """Write the invitation for the study as it is now. Sites go on dialling what the last one said."""
    from fedaudit.enrolment.invite import earlier_address

    invite(study, address=earlier_address(study), force=True)
