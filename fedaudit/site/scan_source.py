"""From the scans that a site file names to a source of series. The atlas decides between NIfTI and CIFTI."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from fedaudit.config.scans import Preprocessing, Scans
from fedaudit.embedding.cache import Cache
from fedaudit.embedding.encoders.encoder import Input
from fedaudit.embedding.scans import Atlas, DenseAtlas, DenseFiles, ScanFiles, load_atlas, load_dense_atlas
from fedaudit.embedding.sources import Source
from fedaudit.errors import InputError
from fedaudit.inputs.bids import is_dense_atlas
from fedaudit.inputs.joining import SITE_PLACE, ids_by_site, pattern_at
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.scans import BoldRun, find_runs
from fedaudit.site.loading import DataSettings, scans_of, stated_trs

_FILES_WITH = {"volume": "NIfTI scans", "grayordinates": "CIFTI scans (.dtseries.nii, with a .dlabel.nii atlas)"}


def load_own_atlas(image: Path, coordinates: Path | None) -> Atlas | DenseAtlas:
    """Read the atlas that a site file points to."""
    return load_dense_atlas(image, coordinates) if is_dense_atlas(image) else load_atlas(image, coordinates)


def require_input(site: DataSettings, model: str, wanted: Input) -> None:
    """Refuse a model that reads more than the site's files hold. All files give region series."""
    if wanted == "regions":
        return
    if not scans_of(site):
        files = "Ready time series"
    elif is_dense_atlas(site.embedding.atlas):
        files = _FILES_WITH["grayordinates"]
    else:
        files = _FILES_WITH["volume"]
    if files != _FILES_WITH[wanted]:
        raise InputError(
            f"{files} cannot feed {model}, which reads the whole brain as its {wanted}. "
            f"Give {_FILES_WITH[wanted]}, or take that model out of the study."
        )


def open_scans(
    site: DataSettings,
    scans: Scans,
    people: Sequence[Participant],
    get_atlas: Callable[[], Atlas | DenseAtlas],
    preprocessing: Preprocessing,
    cache: Cache,
) -> Source:
    """Find everyone's runs. The atlas is asked for only then, so that scans of the wrong kind are named first."""
    runs = find_scans(scans, people, is_dense_atlas(site.embedding.atlas))
    if site.data.timeseries:
        trs = stated_trs(site.data, people)
        for person, theirs in runs.items():
            runs[person] = [replace(run, tr=run.tr or trs[person] or None) for run in theirs]
    atlas = get_atlas()
    if isinstance(atlas, DenseAtlas):
        return DenseFiles(runs, atlas, preprocessing, cache)
    return ScanFiles(runs, atlas, preprocessing, cache)


def find_scans(scans: Scans, people: Sequence[Participant], dense: bool) -> dict[str, list[BoldRun]]:
    """Each participant's runs. With ``{site}`` in the pattern, they are looked for site by site."""
    if not scans.pattern or SITE_PLACE not in scans.pattern:
        return find_runs(scans, [person.id for person in people], dense)
    runs: dict[str, list[BoldRun]] = {}
    for site, ids in ids_by_site(people).items():
        at_site = scans.model_copy(update={"pattern": pattern_at(scans.pattern, site)})
        runs |= find_runs(at_site, list(ids), dense)
    return runs
