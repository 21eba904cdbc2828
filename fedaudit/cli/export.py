"""``fedaudit export``."""

from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import SiteFile
from fedaudit.errors import InputError


def export(
    context: typer.Context,
    site: SiteFile,
    features: Annotated[str, typer.Argument(metavar="FEATURES", help="One of the study's feature sets.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .tsv table to write. A .json beside it describes it.")],
    harmonizer: Annotated[
        str, typer.Option(metavar="NAME", help="One of the study's harmonizers. Left out, its blend if it has one.")
    ] = "combat",
    columns: Annotated[
        str, typer.Option(metavar="NAME,...", help="site and study variables to write, unprotected; or none.")
    ] = "site",
    clip: Annotated[
        float | None, typer.Option(metavar="NORM", help="Scale longer rows down to this public Euclidean norm.")
    ] = None,
    epsilon: Annotated[
        float | None, typer.Option(metavar="NUMBER", help="Add Gaussian noise for this epsilon a row. Needs --clip.")
    ] = None,
    delta: Annotated[float | None, typer.Option(metavar="NUMBER", help="With --epsilon. Default: 1e-5")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the files if they exist.")] = False,
) -> None:
    """Write this site's harmonized rows for sharing, shuffled and under fresh random ids.

    These are participants' rows, which no audit lets out. The command sends nothing, and is recorded in the site's
    ledger. `fedaudit probe` shows what the rows give away.

    Example: fedaudit export kki/site.toml brainlm --out kki.tsv

    Example: fedaudit export kki/site.toml brainlm --columns site,diagnosis --clip 20 --epsilon 8 --out kki.tsv
    """
    from fedaudit.config.base import validate
    from fedaudit.config.policy import Budget
    from fedaudit.site.export import Export, export_rows
    from fedaudit.site.loading import load_site

    budget = None
    if epsilon is not None:
        given = {"epsilon": epsilon} if delta is None else {"epsilon": epsilon, "delta": delta}
        budget = validate(Budget, given, None)
    elif delta is not None:
        raise InputError("--delta needs --epsilon.")
    source = context.get_parameter_source("harmonizer")
    is_chosen = source is not None and source.name != "DEFAULT"
    settings = Export(
        features=features.strip(),
        harmonizer=harmonizer.strip() if is_chosen else None,
        columns=_column_names(columns),
        clip=clip,
        budget=budget,
    )
    export_rows(load_site(site), settings, out, typer.echo, force=force)


def _column_names(option: str) -> list[str]:
    if option.strip().casefold() == "none":
        return []
    names = [part.strip() for part in option.split(",")]
    return list(dict.fromkeys(name for name in names if name))
