from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.flower import flower
from fedaudit.cli.options import command_line


def study(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The study's folder. Its name becomes the study's.")],
    address: Annotated[
        str, typer.Argument(metavar="HOST[:PORT]", help="What sites will dial. The port is 9443 unless you give one.")
    ],
) -> None:
    """Start a study: an annotated study file, a certificate and its CA.

    No file is ever replaced. To use your institution's certificate, first put it in the folder as server.pem, with
    server.key and ca.pem.

    Example: fedaudit init study adhd audit.example.org:9443
    """
    from fedaudit.enrolment.new_study import STUDY_FILE, create_study, parse_address

    create_study(folder, parse_address(address), typer.echo)
    typer.echo(f"Next: edit it, then invite the sites with {command_line('invite', folder / STUDY_FILE, 'REQUEST...')}")


def site(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The node's folder. Its name becomes the node's.")],
    participants: Annotated[
        list[str],
        typer.Argument(
            metavar="[SITE=]FILE...", help="Each site's participants file, or one whose site column names them."
        ),
    ],
) -> None:
    """Start a site: a private key, an annotated site file, and the request to send.

    Columns are guessed for you to confirm, and numeric codes are listed for you to fill in. No file is ever replaced.

    Example: fedaudit init site kki KKI=KKI_phenotypic.csv

    Example: fedaudit init site peking Peking_1=first.csv Peking_2=second.csv
    """
    from fedaudit.enrolment.new_site import create_site

    request = create_site(folder, participants, typer.echo)
    typer.echo(f"Next: send {request} to the coordinator. It holds those names and the public key.")


def init() -> None:
    """Set up a study's folder, a site's, or that of a stock Flower app.

    Example: fedaudit init study adhd audit.example.org:9443

    Example: fedaudit init site kki KKI=KKI_phenotypic.csv
    """


SUBCOMMANDS = (study, site, flower)
