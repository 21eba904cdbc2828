from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force, Plugins, ResultsFile, conclude


def report(
    results: ResultsFile,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. By default, beside RESULTS.")] = None,
    force: Force = False,
    plugin: Plugins = None,
) -> None:
    """Rebuild the report, tables and figures from a run's results. No site is contacted.

    Example: fedaudit report audit/results.json --out rebuilt
    """
    from fedaudit.analyses.loading import load_named_plugins
    from fedaudit.files import RESULTS
    from fedaudit.report.outputs import rebuild

    load_named_plugins(plugin or ())
    path = results / RESULTS if results.is_dir() else results
    folder = out or path.parent
    conclude(rebuild(path, folder, force=force), folder)
