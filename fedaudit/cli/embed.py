import re
from typing import Annotated

import typer

from fedaudit.cli.options import Device, SiteFile
from fedaudit.errors import InputError, listing
from fedaudit.terminal import Terminal


def embed(
    site: SiteFile,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and what the study's length costs. Nothing is written.")
    ] = False,
    device: Device = None,
    shard: Annotated[
        str,
        typer.Option(
            metavar="I/N", show_default=False, help="Fill the cache for the Ith of N shares of the participants."
        ),
    ] = "1/1",
) -> None:
    """Turn this site's scans or time series into embeddings, FNC and ALFF. Nothing leaves the site.

    Example: fedaudit embed kki/site.toml --dry-run

    Example: fedaudit embed kki/site.toml --shard 3/8
    """
    from fedaudit.config.site import read_study
    from fedaudit.embedding.series import FNC
    from fedaudit.files import file_name
    from fedaudit.inputs.feature_tables import write_features
    from fedaudit.site.embedding import SiteRuns
    from fedaudit.site.loading import load_site

    index, shards = _parse_shard(shard)
    settings = load_site(site, device)
    with Terminal() as terminal:
        terminal.status("Looking for runs")
        runs = SiteRuns(settings, read_study(settings), terminal, shard=(index, shards), dry_run=dry_run)
        if not dry_run:
            for note in runs.compute():
                terminal.say(note)
    if runs.without_runs:
        typer.echo(f"No file matches for {listing(runs.without_runs)}.", err=True)
    if dry_run:
        for record in runs.records:
            fate = f"skipped, {record.skipped}" if record.skipped else f"{record.frames} frames"
            typer.echo(f"{record.participant}\t{record.run.bold}\t{fate}")
        return

    usable = {record for record in runs.records if not record.skipped}
    if shards == 1 and not usable:
        raise InputError(f"No run can be used. {runs.quality_file} gives the reasons.")
    extraction = runs.extraction
    typer.echo(
        f"Usable: {len(usable)} of {len(runs.records)} runs, of which {len(usable & extraction.embedded)} were "
        f"embedded now. Quality table: {runs.quality_file}"
    )
    if shards > 1:
        typer.echo("When all shards are done, run this without --shard to write the tables.")
    for name, features in extraction.features().items():
        if name in extraction.waiting:
            typer.echo(
                f"{name}: waits for the consortium's scaling. `fedaudit node` pools it and then embeds the cached "
                "series. To embed offline, the study must name a scaling_file."
            )
        elif shards == 1:
            # As text, the 89,676 columns of A424's FNC would take minutes to write.
            extension = "npz" if name == FNC else "tsv"
            path = settings.out / "features" / file_name(f"{name}.{extension}")
            write_features(features, path)
            typer.echo(f"{name}: {len(features.ids)} participants × {len(features.columns)} in {path}")


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match:
        index, shards = map(int, match.groups())
        if 1 <= index <= shards:
            return index, shards
    raise InputError(f"--shard takes I/N with I from 1 to N, as in 3/8 (got {text!r}).")
