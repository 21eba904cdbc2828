from pathlib import Path
from typing import Annotated

import typer


def flower(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The app's folder.")]) -> None:
    """Write a stock Flower app, for a consortium that runs a SuperLink and SuperNodes already.

    A stock SuperNode runs whatever code it is sent. `fedaudit node` does not, and needs no app.

    Example: fedaudit init flower app
    """
    from fedaudit.flower_app.run_config import write_project

    path = write_project(folder)
    typer.echo(f"Next: set study and out in {path}, then start the app with `flwr run`.")
