from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force, conclude


def report(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="A run's results.json, or the folder it is in.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. By default, beside RESULTS.")] = None,
    force: Force = False,
    plugin: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Import this installed analysis or harmonizer, for its part of the report."),
    ] = None,
) -> None:
    """Rebuild the report, tables and figures from a run's results. No site is contacted.

    Example: fedaudit report audit/results.json --out rebuilt
    """
    from fedaudit.analyses.loading import load_named_plugins
    from fedaudit.report.outputs import RESULTS, rebuild

    load_named_plugins(plugin or ())
    path = results / RESULTS if results.is_dir() else results
    folder = out or path.parent
    conclude(rebuild(path, folder, force=force), folder)
