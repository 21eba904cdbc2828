from pathlib import Path
from typing import Annotated

import typer

from fedaudit.errors import InputError, listing


def fetch(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="atlas, adhd200, or a model's name. Without one, all are listed."),
    ] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Another folder than the user's cache, as for an offline site.")
    ] = None,
) -> None:
    """Download weights, the atlas or the example's data from their publishers, and show their licences.

    Example: fedaudit fetch atlas old_13M
    """
    from fedaudit.embedding.encoders.fetch import CATALOGUE
    from fedaudit.embedding.encoders.fetch import fetch as download

    unknown = [name for name in names or [] if name not in CATALOGUE]
    if unknown:
        raise InputError(f"There is no {listing(unknown)} to fetch. Choose from {listing(CATALOGUE)}.")
    for name in names or CATALOGUE:
        typer.echo(f"{name}: {CATALOGUE[name].title}\n  Licence: {CATALOGUE[name].licence}")
        if names:
            typer.echo(f"  Stored in {download(name, to, progress=True)}")
    if not names:
        typer.echo("\nNothing was downloaded. Name what you need, as in: fedaudit fetch atlas old_13M")
    elif to:
        typer.echo(f"\nIn the site file, set fetched under [embedding] to {to}, or to a copy of it.")
