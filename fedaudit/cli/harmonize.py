"""``fedaudit harmonize``."""

from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force
from fedaudit.errors import InputError


def harmonize(
    fit: Annotated[Path, typer.Argument(metavar="FIT", help="A file from a run's fits folder.")],
    participants: Annotated[Path, typer.Option(metavar="FILE", help="Their ids, sites and covariates.")],
    features: Annotated[Path, typer.Option(metavar="FILE", help="Their feature table.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The harmonized table to write: .tsv or .npz.")],
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Their site, if the file does not say.")] = None,
    enrol: Annotated[
        Path | None,
        typer.Option(metavar="NEW_FIT", help="Learn any new site, or blend's newcomers, and save the fit with them."),
    ] = None,
    mapping: Annotated[
        Path | None, typer.Option(metavar="SITE", help="A site file whose [data.columns] and [data.codes] apply.")
    ] = None,
    plugin: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --enrol: the installed plug-in that the fit may run.")
    ] = None,
    force: Force = False,
) -> None:
    """Apply a run's saved harmonization to new participants. Nothing leaves this machine.

    Example: fedaudit harmonize out/fits/alff_combat.npz --participants new.tsv --features alff.tsv --out clean.tsv
    """
    from fedaudit.config.base import validate
    from fedaudit.config.site import Data, read_mapping
    from fedaudit.site.harmonize import apply_fit

    if out.suffix not in (".tsv", ".npz") or out == enrol:
        raise InputError(f"--out takes a file of its own that ends in .tsv or .npz (got {out}).")
    for path in (out, enrol):
        if path and path.exists() and not force:
            raise InputError(f"{path} exists. Choose another name, or give --force.")
    settings = read_mapping(mapping, ("columns", "codes", "sites"))
    data = validate(Data, {**settings, "participants": participants.absolute()}, mapping)
    if site in data.sites:
        data = data.of(site).model_copy(update={"participants": data.participants})
    apply_fit(fit, data, features, out, site=site, enrol=enrol, plugin=plugin, say=typer.echo)
