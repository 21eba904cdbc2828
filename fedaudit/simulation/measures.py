"""The measures of scans that a simulation declares by itself: those that everybody with a scan has."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from fedaudit.config.study import Study, Variable
from fedaudit.embedding.motion import motion_beside
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.errors import InputError
from fedaudit.inputs.bids import is_dense_atlas
from fedaudit.inputs.joining import ids_by_site, pattern_at
from fedaudit.inputs.participants import Participant, ParticipantsFile
from fedaudit.inputs.patterns import find_files
from fedaudit.results.words import joined
from fedaudit.simulation.pooled import Pooled


def with_scan_measures(
    study: Study,
    pooled: Pooled,
    files: Sequence[ParticipantsFile],
    people: Sequence[Participant],
    say: Callable[[str], None],
) -> Study:
    """The study with mean motion, frames and TR among its variables, as far as that leaves nobody out.

    A study that declares variables of its own is left as it is. So is a private one, and one that rehearses a policy,
    since no real site would add any.
    """
    if study.dp or pooled.policy or pooled.settings().get("variables"):
        return study
    names = []
    for name in _of_everybody(study, pooled, people):
        # A column of that name would take the place of the scans, and may hold anything.
        has_column = name != "tr" and any(file.column(name) is not None for file in files)
        if name not in study.variables and not has_column:
            names.append(name)
    if not names:
        return study
    say(f"The scans give everybody's {joined(names)}, so the variables include that.")
    return study.model_copy(update={"variables": study.variables | dict.fromkeys(names, Variable())})


def _of_everybody(study: Study, pooled: Pooled, people: Sequence[Participant]) -> Iterator[str]:
    from_runs = {FNC, ALFF, *study.embedding.models}.intersection(study.features).difference(pooled.features)
    if not from_runs:
        return
    if _has_motion(study, pooled, people):
        yield "mean_fd"
    yield "frames"
    # Someone without a TR has no ALFF, and is left out for that. Otherwise the participants file must give it.
    if ALFF in from_runs or all(person.values.get("tr") for person in people):
        yield "tr"


def _has_motion(study: Study, pooled: Pooled, people: Sequence[Participant]) -> bool:
    """Whether every run has a table of motion that fits it. No scan is read beyond its header."""
    try:
        motions = _of_scans(study, pooled, people) if pooled.imaging.scans else _of_series(pooled, people)
        first = next(motions, None)
        return first is not None and None not in motions
    except InputError:
        return False  # the node that reads those files will say what is wrong with them


def _of_series(pooled: Pooled, people: Sequence[Participant]) -> Iterator[float | None]:
    for site, ids in ids_by_site(people).items():
        files = find_files(pattern_at(str(pooled.timeseries), site), list(ids), Path.cwd())
        yield from map(motion_beside, chain.from_iterable(files.values()))


def _of_scans(study: Study, pooled: Pooled, people: Sequence[Participant]) -> Iterator[float | None]:
    # Here, so that a simulation with tables starts without nilearn.
    from fedaudit.embedding.scans.exclusion import checked_motion
    from fedaudit.embedding.scans.nifti import Bold
    from fedaudit.inputs.cifti import open_cifti
    from fedaudit.site.scan_source import find_scans

    assert pooled.imaging.scans
    is_dense = is_dense_atlas(pooled.imaging.embedding.atlas)
    without_limit = study.embedding.preprocessing.model_copy(update={"max_mean_fd": None})
    for run in chain.from_iterable(find_scans(pooled.imaging.scans, people, is_dense).values()):
        if is_dense:
            with open_cifti(run.bold, "dtseries") as cifti:
                length = len(cifti.rows)
        else:
            length = Bold(run.bold).length
        yield checked_motion(run, length, without_limit)
