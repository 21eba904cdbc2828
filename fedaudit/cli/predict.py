"""``fedaudit predict``."""

from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force
from fedaudit.errors import InputError


def predict(
    saved: Annotated[Path, typer.Argument(metavar="CLASSIFIERS", help="A file from a run's fits/classifiers folder.")],
    participants: Annotated[Path, typer.Option(metavar="FILE", help="Their ids, sites and covariates.")],
    features: Annotated[Path, typer.Option(metavar="FILE", help="Their feature table, before any harmonizer.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table of predictions to write: .tsv.")],
    classifier: Annotated[str, typer.Option(metavar="NAME", help="lda, logistic, rbf or qda.")] = "lda",
    fit: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A site's fit of the harmonizer. By default, those in the run's folder."),
    ] = None,
    mapping: Annotated[
        Path | None, typer.Option(metavar="SITE", help="A site file whose [data.columns] and [data.codes] apply.")
    ] = None,
    force: Force = False,
) -> None:
    """Apply a run's saved classifier of the target to participants. Nothing leaves this machine.

    Example: fedaudit predict out/fits/classifiers/alff_none.npz --participants new.tsv --features alff.tsv --out p.tsv
    """
    from fedaudit.config.base import validate
    from fedaudit.config.site import Data, read_mapping
    from fedaudit.files import write_table
    from fedaudit.inputs.advice import MAPPING_OPTION
    from fedaudit.site.predict import Newcomers, predictions

    if out.suffix != ".tsv" or out.resolve() in (participants.resolve(), features.resolve()):
        raise InputError(f"--out takes a file of its own that ends in .tsv (got {out}).")
    if out.exists() and not force:
        raise InputError(f"{out} exists. Choose another name, or give --force.")
    settings = read_mapping(mapping, ("columns", "codes"))
    data = validate(Data, {**settings, "participants": participants.absolute()}, mapping)
    newcomers = Newcomers(data, MAPPING_OPTION, features)
    columns = predictions(saved, newcomers, classifier=classifier, fits=fit or (), say=typer.echo)
    rows = list(zip(*columns.values(), strict=True))
    write_table(out, [list(columns), *rows])
    typer.echo(f"Wrote {len(rows)} predictions to {out}.")
