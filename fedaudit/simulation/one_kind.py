"""Holding all sites' files to one kind. Each node sees only its own, so that a whole site could differ unnoticed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fedaudit.errors import InputError
from fedaudit.inputs.array_roles import split_choice
from fedaudit.inputs.bids import is_dense_atlas
from fedaudit.inputs.joining import SITE_PLACE
from fedaudit.inputs.kinds import ANY, Surround, require_one_kind
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.patterns import match_files
from fedaudit.inputs.scans import choose_scans
from fedaudit.simulation.pooled import Pooled


def require_one_kind_at_all_sites(pooled: Pooled, people: Mapping[str, Sequence[Participant]]) -> None:
    """Raise ``InputError`` if the files' names say that people differ in task, denoising, atlas or statistic."""
    ids = []
    scans = []
    dense = is_dense_atlas(pooled.imaging.embedding.atlas)
    for at_node in people.values():
        their_ids = [person.id for person in at_node]
        ids += their_ids
        if pooled.imaging.scans:
            with suppress(InputError):  # the node will say what is wrong with its own scans
                scans += choose_scans(pooled.imaging.scans, their_ids, dense)
    require_one_kind(scans)
    if pooled.timeseries:
        require_one_kind(match_files(pooled.timeseries.replace(SITE_PLACE, ANY), ids))
    for source in pooled.features.values():
        # Without {site}, the files of features are found for everyone at once, and checked then.
        if isinstance(source, Path) and "{id}" in str(source) and SITE_PLACE in str(source):
            pattern, _ = split_choice(source)
            surround = Surround(choice=str(source).removeprefix(str(pattern)))
            require_one_kind(match_files(str(pattern).replace(SITE_PLACE, ANY), ids), surround)
