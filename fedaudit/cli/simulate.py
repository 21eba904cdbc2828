"""``fedaudit simulate``."""

from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Device, Force, InProcess, NoReport, Out, analyses_in, conclude
from fedaudit.errors import InputError
from fedaudit.terminal import Terminal


def simulate(
    participants: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            help="participant_id, site, age, sex, diagnosis; optionally tr and split. "
            "For several files, a glob or a path with {site} in it.",
        ),
    ],
    out: Out,
    timeseries: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="A glob with {id} in it. Gives fnc and alff.")
    ] = None,
    features: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="A feature table. May be repeated.")
    ] = None,
    study: Annotated[Path | None, typer.Option(metavar="FILE", help="Study settings other than the defaults.")] = None,
    only: Annotated[str, typer.Option(metavar="ANALYSIS,...", help="Run these analyses alone.")] = "",
    scans: Annotated[
        str | None,
        typer.Option(metavar="DIR|PATTERN", help="Scans: fMRIPrep or XCP-D output, or a glob with {id} in it."),
    ] = None,
    site: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A site file's [data] headers and codes, its [scans] and [embedding], and a [policy] to rehearse.",
        ),
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep series and embeddings here, for the next run.")
    ] = None,
    device: Device = None,
    in_process: InProcess = False,
    force: Force = False,
    no_report: NoReport = False,
    manuscript: Annotated[
        bool, typer.Option("--manuscript", help="Also write figures as PDF and PNG, and tables as LaTeX and CSV.")
    ] = False,
) -> None:
    """Split a pooled data set by site, and audit it with one process for each site.

    Example: fedaudit simulate --participants participants.tsv --features brainlm=embeddings.tsv --out audit
    """
    from fedaudit.config.base import read_toml
    from fedaudit.simulation import simulate as simulation
    from fedaudit.simulation.mapping import GivenMapping
    from fedaudit.simulation.policy import policy_in
    from fedaudit.simulation.pooled import Pooled, imaging_of

    pooled = Pooled(
        participants,
        timeseries=timeseries,
        features=_feature_tables(features or []),
        study=study,
        only=analyses_in(only),
        imaging=imaging_of(site, scans, cache, device),
        mapping=GivenMapping(read_toml(site).get("data", {}), site) if site else GivenMapping(),
        policy=policy_in(site) if site else None,
    )
    report = not no_report
    with Terminal() as terminal:
        results = simulation.simulate(
            pooled, out, terminal, in_process=in_process, force=force, report=report, manuscript=manuscript
        )
    conclude(results, out, report=report)


def _feature_tables(options: list[str]) -> dict[str, Path]:
    """The file of each feature set, from the values of ``--features``."""
    tables = {}
    for option in options:
        name, _, file = option.partition("=")
        name = name.strip()
        if not name or not file or name in tables:
            raise InputError(f"--features takes NAME=FILE, with each name once (got {option!r}).")
        tables[name] = Path(file).expanduser()
    return tables
