from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force, Out, conclude
from fedaudit.terminal import Terminal


def serve(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    out: Out = Path("results"),
    force: Force = False,
) -> None:
    """Coordinate an audit: wait for the roster's nodes, run the study, and write the report."""
    from fedaudit.run.serving import serve_study

    with Terminal() as terminal:
        results = serve_study(study, out, terminal, force=force)
    conclude(results, out)
