"""Finding each participant's BOLD runs, without opening an image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedaudit.config.scans import LONGEST_TR, SHORTEST_TR, Scans
from fedaudit.errors import InputError, listing
from fedaudit.inputs import bids
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.joined_runs import without_joined_runs
from fedaudit.inputs.kinds import File, require_one_kind, require_runs
from fedaudit.inputs.patterns import match_files

_DERIVATIVES = ("sub-{id}/func/sub-*_bold{ending}*", "sub-{id}/ses-*/func/sub-*_bold{ending}*")
_SELECTORS = {"task": "task", "ses": "session", "space": "space", "res": "resolution", "desc": "desc"}
# Sessions and acquisitions may be labelled differently from one person to the next. These may not.
_SITE_WIDE = ("task", "space", "cohort", "res", "den", "desc")
_TEMPLATE = "MNI152"
_SURFACES = ("fsLR", "dhcpAsym", "dhcpSym", "fsaverage")


class UnusableScan(InputError):
    """One run is damaged or excluded. The caller records ``reason`` and goes on with the others."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@dataclass(frozen=True)
class BoldRun:
    """A run in the sense of BIDS: one 4D scan, dense series or ready time series, and the files that go with it."""

    bold: Path
    space: str
    mask: Path | None = None
    confounds: Path | None = None
    tr: float | None = None
    """Seconds, from the sidecar or the site's file. None leaves it to the image's header."""
    denoised: bool = False


def find_runs(scans: Scans, ids: Sequence[str], dense: bool = False) -> dict[str, list[BoldRun]]:
    """List the runs of each participant, in order of name.

    Parameters
    ----------
    scans
        The site file's ``[scans]``.
    ids
        The participants. Someone without a scan gets an empty list.
    dense
        Take dense CIFTI series, and not NIfTI scans. fMRIPrep writes both into one folder.

    Raises
    ------
    InputError
        No scan matches, none is in MNI space, or they are of several kinds and the site file does not choose one.
    """
    masks = _find_masks(scans, ids)
    runs: dict[str, list[BoldRun]] = {person: [] for person in ids}
    for file in choose_scans(scans, ids, dense):
        runs[file.participant].append(_with_its_files(file.path, scans, masks.get(file.participant, [])))
    return runs


def choose_scans(scans: Scans, ids: Sequence[str], dense: bool = False) -> list[File]:
    """The scans that the site file selects, which must be of one kind."""
    if dense and scans.mask:
        raise InputError("Dense CIFTI series hold only the brain, and take no mask. Take mask out of the site file.")
    masks = _find_masks(scans, ids)
    files = {file.path: file for file in _matching(scans, ids, dense)}
    scan_paths = [path for path, file in sorted(files.items()) if path not in masks.get(file.participant, ())]
    if not scan_paths:
        raise _no_scan(scans, ids, dense)
    chosen = _select(scan_paths, scans)
    if not dense:
        chosen = _in_template_space(chosen, scans)
    _require_one_kind(chosen, _SITE_WIDE, "The scans")
    of_person: dict[str, list[File]] = {person: [] for person in ids}
    for path in chosen:
        of_person[files[path].participant].append(files[path])
    taken = []
    for person, theirs in of_person.items():
        _require_repeats([file.path for file in theirs], person)
        taken += without_joined_runs(theirs)
    # The site file can choose among the entities of BIDS. Whatever else the names differ in takes a pattern.
    require_runs(taken)
    if scans.pattern:
        require_one_kind(taken)
    return taken


def _patterns(scans: Scans, dense: bool) -> list[str]:
    if scans.pattern:
        return [scans.pattern]
    return [pattern.replace("{ending}", bids.DENSE if dense else ".nii") for pattern in _DERIVATIVES]


def _matching(scans: Scans, ids: Sequence[str], dense: bool) -> list[File]:
    is_wanted = bids.is_dense if dense else bids.is_nifti
    files = []
    for pattern in _patterns(scans, dense):
        files += [file for file in match_files(pattern, ids, scans.folder) if is_wanted(file.path)]
    return files


def _no_scan(scans: Scans, ids: Sequence[str], dense: bool) -> InputError:
    """Say that nothing matches, or that what does match needs other settings."""
    if scans.pattern and bids.cifti_kind(Path(scans.pattern)) == "ptseries":
        return InputError("Parcellated series are ready already. Give their pattern as timeseries, and not as scans.")
    if others := _matching(scans, ids, not dense):
        if dense:
            return InputError(
                f"The atlas is a CIFTI file, but the scans are NIfTI, such as {others[0].path}. "
                "Use an atlas in MNI space, or give dense series."
            )
        return InputError(
            f"The scans are dense CIFTI series, such as {others[0].path}, and need a CIFTI atlas. Under [embedding], "
            'name it in the study, as in atlas = "Glasser", and set atlas to its .dlabel.nii file in the site file.'
        )
    return InputError(
        f"No {'dense CIFTI series' if dense else 'NIfTI scan'} in {scans.folder} matches "
        f"{' or '.join(_patterns(scans, dense))} for any participant ({listing(ids, 3)}). Check folder and pattern; "
        "an fMRIPrep or XCP-D folder is the one that holds the sub-* folders."
    )


def _setting(key: str) -> str:
    """The site file's name for a BIDS entity."""
    return _SELECTORS.get(key, f"entities.{key}")


def _values(paths: Iterable[Path], key: str) -> list[str]:
    """The values of an entity, quoted as they are typed in TOML. There, "" selects the files that lack it."""
    return sorted({f'"{bids.entities(path).get(key, "")}"' for path in paths})


def _select(paths: list[Path], scans: Scans) -> list[Path]:
    """Keep the scans that have the task, session and other entities that the site file asks for."""
    wanted = {key: getattr(scans, name) for key, name in _SELECTORS.items()}
    wanted.update(scans.entities.items())
    if _space_is_stated(paths, scans):
        del wanted["space"]
    for key, value in wanted.items():
        if value is None:
            continue
        label = _label(value.removeprefix(f"{key}-"))
        kept = [path for path in paths if _label(bids.entities(path).get(key, "")) == label]
        if not kept:
            raise InputError(
                f'No scan has {_setting(key)} = "{value}". The choices are {listing(_values(paths, key))}.'
            )
        paths = kept
    return paths


def _label(value: str) -> str:
    """TOML reads ``session = 1`` as a number, which cannot carry the zero of ``ses-01``."""
    return canonical(value) if value.isdecimal() else value


def _space_is_stated(paths: Iterable[Path], scans: Scans) -> bool:
    # In fMRIPrep's output a name without a space means the scanner's own space, whatever the site states.
    return scans.pattern is not None and not any("space" in bids.entities(path) for path in paths)


def _in_template_space(paths: list[Path], scans: Scans) -> list[Path]:
    if _space_is_stated(paths, scans):
        if scans.space is None:
            raise InputError(
                "The scans' names do not tell their template. State it, as in space = "
                '"MNI152NLin6Asym" (FSL) or "MNI152NLin2009cAsym" (fMRIPrep).'
            )
        kept = paths if scans.space.startswith(_TEMPLATE) else []
        spaces = [f'"{scans.space}"']
    else:
        kept = [path for path in paths if bids.entities(path).get("space", "").startswith(_TEMPLATE)]
        spaces = _values(paths, "space")
    if not kept:
        named = listing(spaces).replace('""', "native")
        raise InputError(
            f"The scans are in space {named}, but the atlas and the models need one whose name starts with "
            f"{_TEMPLATE}, such as MNI152NLin2009cAsym. Select such scans, or normalize them first."
        )
    return kept


def _require_one_kind(paths: Sequence[Path], keys: Iterable[str], whose: str) -> None:
    """Raise if the scans differ in any of the entities ``keys``, and say how to choose among them."""
    lines = []
    for key in keys:
        values = _values(paths, key)
        if len(values) > 1:
            lines.append(f"  {_setting(key)} = {' or '.join(values)}")
    if lines:
        raise InputError("\n".join([f"{whose} are of several kinds. Choose in the site file:", *lines]))


def _require_repeats(paths: list[Path], person: str) -> None:
    """Check that one person's scans are repeats of one measurement, each present once."""
    keys = {key for path in paths for key in bids.entities(path)}
    _require_one_kind(paths, sorted(keys - bids.REPEATS), f"The scans of {person}")
    names = [path.with_name(bids.stem(path)) for path in paths]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"{twice[0]} is there as both .nii and .nii.gz. Remove one, or use a pattern that matches one."
        )


def _find_masks(scans: Scans, ids: Sequence[str]) -> dict[str, list[Path]]:
    if scans.mask is None:
        return {}
    if "{id}" in scans.mask:
        masks: dict[str, list[Path]] = {}
        for file in match_files(scans.mask, ids, scans.folder):
            if bids.is_nifti(file.path):
                masks.setdefault(file.participant, []).append(file.path)
        return masks
    common = scans.folder / Path(scans.mask).expanduser()
    if not common.is_file():
        raise InputError(f"The mask {common} does not exist. Name one file, or a pattern with {{id}} in it.")
    return {person: [common] for person in ids}


def _mask_of(bold: Path, masks: list[Path]) -> Path:
    """The one mask whose name contradicts the scan's in no entity. Among several, one in the scan's folder wins."""
    of_scan = bids.entities(bold)

    def fits(mask: Path) -> bool:
        of_mask = bids.entities(mask)
        shared = (of_scan.keys() & of_mask.keys()) - {"desc"}
        return all(of_scan[key] == of_mask[key] for key in shared)

    fitting = [mask for mask in masks if fits(mask)]
    if len(fitting) > 1:
        fitting = [mask for mask in fitting if mask.parent == bold.parent] or fitting
    if len(fitting) != 1:
        raise InputError(
            f"The mask pattern must give one mask for {bold}, but gives {listing(fitting) or 'none'}. "
            "Change the pattern, or add the mask."
        )
    return fitting[0]


def _sidecar_tr(bold: Path) -> float | None:
    path = bids.sidecar(bold)
    if path is None:
        return None
    value = bids.read_sidecar(path).get("RepetitionTime")
    try:
        tr = None if value is None else float(value)
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read RepetitionTime from {path} ({error}). Repair or remove it.") from None
    if tr is not None and not SHORTEST_TR <= tr <= LONGEST_TR:
        raise InputError(
            f"{path} gives RepetitionTime {value}. It must be in seconds, {SHORTEST_TR:g} to {LONGEST_TR:g}."
        )
    return tr


def _surface_space(bold: Path, scans: Scans) -> str:
    """The template of a dense series, in fixed words because it leaves the site. The HCP's names give none."""
    named = bids.entities(bold).get("space", scans.space or "fsLR")
    space = named if named in _SURFACES else "another surface"
    return f"{space} (MSMAll)" if "_MSMAll" in bold.name else space


def _with_its_files(bold: Path, scans: Scans, masks: list[Path]) -> BoldRun:
    if bids.is_dense(bold):
        space = _surface_space(bold, scans)
        mask = None
    else:
        space = bids.entities(bold).get("space", scans.space or "")
        mask = bids.brain_mask(bold) if scans.mask is None else _mask_of(bold, masks)
    return BoldRun(
        bold=bold,
        space=space,
        mask=mask,
        confounds=bids.confounds(bold),
        tr=_sidecar_tr(bold) or scans.tr,
        denoised=scans.denoised or bool(bids.denoising(bold)),
    )
