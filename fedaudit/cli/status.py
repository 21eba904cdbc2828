from pathlib import Path
from typing import Annotated

import typer


def status(
    out: Annotated[Path, typer.Argument(metavar="DIR", help="The coordinator's output folder.")] = Path("results"),
) -> None:
    """Show who has joined a run, who is awaited and why, and how many rounds are left.

    It changes nothing, and works whether or not `fedaudit serve` is running.

    Example: fedaudit status results
    """
    from fedaudit.coordinator.status import describe_status

    for line in describe_status(out):
        typer.echo(line)
