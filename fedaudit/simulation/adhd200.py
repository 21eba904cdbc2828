"""The real example: ADHD-200's ready series, embedded by ACTION's pretrained models."""

import csv
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from glob import escape
from pathlib import Path

from fedaudit.config.base import validate
from fedaudit.config.site import Imaging
from fedaudit.errors import InputError, listing
from fedaudit.files import write_table
from fedaudit.simulation.pooled import Pooled

_TRS = {
    "KKI": 2.5,
    "NYU": 2.0,
    "NeuroIMAGE": 1.96,
    "OHSU": 2.5,
    "Peking_1": 2.0,
    "Peking_2": 2.0,
    "Peking_3": 2.0,
    "Pittsburgh": 1.5,
    "WashU": 2.5,
}
_SEXES = {"0": "F", "1": "M"}
_DIAGNOSES = {"0": "control", "1": "patient", "2": "patient", "3": "patient"}
_TABLES = {f"{site}_phenotypic.csv": site for site in _TRS}
# "sfnwmrda" marks the series that were band-pass filtered.
_FIRST_RUN = re.compile(r"sfnwmrda(?P<id>\d{7})_session_\d_rest_1_aal_TCs\.1D(\.gz)?")
MODELS: dict[str, dict[str, str | bool]] = {
    "transformer": {"name": "action_transformer"},
    "transformer_untrained": {"name": "action_transformer", "untrained": True},
    "gcn": {"name": "action_gcn"},
    "gcn_untrained": {"name": "action_gcn", "untrained": True},
    "abs_r": {"name": "action_gcn", "layer": "input"},
}
_STUDY = {
    "name": "ADHD-200 through ACTION's pretrained models",
    "features": [*MODELS, "fnc"],
    "analyses": ["cohort", "permanova", "classifiers"],
    "embedding": {"atlas": "AAL116", "frames": "native", "scaling": "none", "models": MODELS},
}


def prepare(data: Path, weights: Mapping[str, Path], folder: Path, only: Sequence[str] = ()) -> Pooled:
    """Put each participant's first run and a table of participants into an empty ``folder``.

    Parameters
    ----------
    data
        The Athena pipeline's archive of AAL series, or a folder with its files at any depth.
    weights
        The checkpoint or its folder, by the name of the model.
    folder
        It must last as long as the audit.
    only
        The analyses to run, in the place of the example's.
    """
    series = folder / "timeseries"
    series.mkdir()
    copied = _copy_from_folder(data, folder) if data.is_dir() else _copy_from_archive(data, folder)
    if absent := [name for name in _TABLES if name not in copied]:
        raise InputError(
            f"{data} lacks {listing(absent)}. Give ADHD200_AAL_TCs_filtfix.tar.gz, or its unpacked folder."
        )

    with_runs = _keep_first_runs([folder / name for name in copied], series)
    rows = [["participant_id", "site", "age", "sex", "diagnosis", "tr"]]
    for name, site in _TABLES.items():
        people = [row for row in _participants(folder / name, site) if row[0] in with_runs]
        if not people:
            raise InputError(f"{data} has no file sfnwmrda…_rest_1_aal_TCs.1D for anyone at {site}. Is it complete?")
        rows += people
    write_table(folder / "participants.tsv", rows)

    local = {}
    for name, model in MODELS.items():
        if not model.get("untrained"):
            local[name] = {"weights": weights[str(model["name"])].absolute()}
    return Pooled(
        folder / "participants.tsv",
        timeseries=f"{escape(str(series))}/sfnwmrda{{id}}_*",
        only=only,
        imaging=validate(Imaging, {"embedding": {"models": local}}, None),
        overrides=_STUDY,
    )


def _is_wanted(name: str) -> bool:
    return name in _TABLES or bool(_FIRST_RUN.fullmatch(name))


def _copy_from_folder(data: Path, folder: Path) -> set[str]:
    wanted = [path for path in data.rglob("*") if _is_wanted(path.name) and path.is_file()]
    for path in wanted:
        shutil.copyfile(path, folder / path.name)
    return {path.name for path in wanted}


def _copy_from_archive(data: Path, folder: Path) -> set[str]:
    """Only a member's own name is used, so no path or link in the archive leads anywhere."""
    copied = set()
    try:
        with tarfile.open(data, "r|*") as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                content = archive.extractfile(member) if member.isfile() and _is_wanted(name) else None
                if content:
                    (folder / name).write_bytes(content.read())
                    copied.add(name)
    except (OSError, tarfile.TarError) as error:
        raise InputError(
            f"Cannot unpack {data}: {error}. If it is incomplete, delete it and download it again."
        ) from None
    return copied


def _keep_first_runs(files: Iterable[Path], series: Path) -> set[str]:
    """Move the run of each participant's earliest session into ``series``, and return their ids."""
    ids = set()
    for file in sorted(files):
        match = _FIRST_RUN.fullmatch(file.name)
        if match and match["id"] not in ids and file.stat().st_size:
            file.rename(series / file.name)
            ids.add(match["id"])
    return ids


def _participants(table: Path, site: str) -> Iterator[list[str]]:
    """A site's own table, with its codes spelt out. Its first column has the ids, without their leading zeros."""
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.DictReader(file)
        if not {"Age", "Gender", "DX"} <= set(rows.fieldnames or ()):
            raise InputError(f"{table.name} lacks one of the columns Age, Gender and DX. Is it the published table?")
        for row in rows:
            participant = next(iter(row.values())).zfill(7)
            sex = _SEXES.get(row["Gender"], "n/a")
            diagnosis = _DIAGNOSES.get(row["DX"], "n/a")
            yield [participant, site, row["Age"], sex, diagnosis, str(_TRS[site])]
