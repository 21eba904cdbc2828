"""``fedaudit manuscript``."""

from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force, Plugins, ResultsFile


def manuscript(
    results: ResultsFile,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. By default, into manuscript beside RESULTS.")
    ] = None,
    force: Force = False,
    plugin: Plugins = None,
) -> None:
    """Write a run's figures as PDF and PNG, and its main tables, laid out wide, as LaTeX and CSV.

    Results hold no person, so the projections are ellipses. For points, give --manuscript to simulate.

    Example: fedaudit manuscript audit --out paper
    """
    from fedaudit.analyses.loading import load_named_plugins
    from fedaudit.files import RESULTS
    from fedaudit.report.paper.files import MANUSCRIPT, save_manuscript
    from fedaudit.results.schema import read_results

    load_named_plugins(plugin or ())
    path = results / RESULTS if results.is_dir() else results
    folder = out or path.parent / MANUSCRIPT
    save_manuscript(read_results(path), folder, force=force)
    typer.echo(f"Figures and tables: {folder}")
