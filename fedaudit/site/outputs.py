"""What a node keeps of a finished run: the consortium's results, and its own fits and harmonized features.

The last round only checks and stores the results. The node puts its rows through the coordinator's fits after it has
left the run: whether that fails, and how long it takes, can depend on one participant's values, so the coordinator must
see neither. The pages are drawn then too, in ``site/pages.py``.
"""

import errno
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedaudit.analyses.projections.compute import Plane
from fedaudit.config.study import Regions, Study
from fedaudit.files import PAGE, RESULTS, replacing
from fedaudit.harmonizers.blend import Blend
from fedaudit.harmonizers.nuisance import Nuisance
from fedaudit.harmonizers.registry import meant_for_sharing
from fedaudit.harmonizers.study import kept_fits
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Malformed
from fedaudit.protocol.work import Work
from fedaudit.report.tables import concluded, write_tables
from fedaudit.results.schema import Results, SharedNoise
from fedaudit.site.harmonized import LocalFit, harmonize_sites, write_harmonized
from fedaudit.site.message_loop import Outcome
from fedaudit.site.other_rows import with_other_rows, write_groups

CONSORTIUM = "consortium"
"""The folder for what every node gets alike. It names no participant."""
_MOST_BYTES_PER_VALUE = 25
"""In a table, as "-1.2345678901234567e-100" and a tab."""


@dataclass(frozen=True)
class FinishedRun:
    """The coordinator's last message, once the node has checked it."""

    results: Results
    members: Sequence[SiteData]
    """The node's sites that took part."""
    harmonized_views: Mapping[str, list[View]]
    """For each harmonizer, its view of each feature set."""
    views: Mapping[str, View]
    """Every view of the run, by its key."""

    def harmonized(self) -> Iterator[tuple[LocalFit, FeatureSet]]:
        """Each fit with the features after it. They are worked out one at a time, since they can be large."""
        if not self.members:
            return
        for harmonizer, views in self.harmonized_views.items():
            for view in views:
                yield with_other_rows(self.members, *harmonize_sites(self.members, view, harmonizer))


def check_outcome(
    outcome: Outcome, study: Study, members: Sequence[SiteData], shared_noise: SharedNoise | None, work: Work
) -> FinishedRun:
    """Check what the coordinator sent against the node's own copy of the study.

    ``shared_noise`` is what the node's own handshake gives. Its pages state that, and never the coordinator's claim.

    Raises
    ------
    Malformed
        If it names a harmonizer that the study does not have, two fits for the same file, a view that the run did
        not have, or another method in the place of ``blend``.
    """
    if not set(outcome.harmonized) <= set(kept_fits(study)):
        raise Malformed("a harmonizer that the study does not name")
    for views in outcome.harmonized.values():
        if len({view.features for view in views}) < len(views):
            raise Malformed("two fits of one harmonizer to one feature set")
    for name, views in outcome.harmonized.items():
        if kept_fits(study)[name][0] in meant_for_sharing(study) and not all(map(_is_blend, views)):
            raise Malformed("another method under the name of a harmonizer whose rows are meant for sharing")
    results = work.of(_read_results, outcome.results, study, shared_noise)
    # A private run has no planes and no fits, so nothing that the coordinator sends has a view evaluated after it.
    usable_views = {} if study.dp else outcome.views
    if members:
        _check_planes(results, usable_views)
    return FinishedRun(results, members, outcome.harmonized, usable_views)


def _read_results(data: bytes, study: Study, shared_noise: SharedNoise | None) -> Results:
    """The results that were sent, with the conclusions that the node itself draws from them."""
    # The node's own copy of the study labels its pages, and no path that the coordinator sent is kept.
    study_without_paths = study.model_copy(update={"coordinator": None, "regions": Regions()})
    sent = Results.model_validate_json(bytes(data))
    provenance = sent.provenance.model_copy(update={"shared_noise": shared_noise})
    return concluded(sent.model_copy(update={"study": study_without_paths, "provenance": provenance}))


def _is_blend(view: View) -> bool:
    return [type(step) for step in view.steps()] in ([Blend], [Blend, Nuisance])


def _check_planes(results: Results, views: Mapping[str, View]) -> None:
    """The site's report places its participants in each plane, through the view that the plane names."""
    for features in results.study.features:
        for plane in results.rows(Plane, features=features):
            view = views.get(plane.view)
            if view is None or view.width != len(plane.axes):
                raise Malformed("a plane of a view that the run does not have")


def write_results(run: FinishedRun, folder: Path) -> None:
    """Write the consortium's results and tables. Nothing here looks at a participant's values."""
    # The pages of an earlier run would pass for this run's, if no new ones were drawn.
    (folder / PAGE).unlink(missing_ok=True)
    (folder / CONSORTIUM / PAGE).unlink(missing_ok=True)
    with replacing(folder / CONSORTIUM / RESULTS) as scratch:
        scratch.write_text(run.results.model_dump_json(indent=1), encoding="utf-8")
    tables = folder / CONSORTIUM / "tables"
    for earlier_table in tables.glob("*.tsv"):
        earlier_table.unlink()
    write_tables(run.results, tables)


def require_room_for_harmonized(run: FinishedRun, folder: Path) -> None:
    """Raise ``OSError`` if the harmonized features may not fit on the disk. It goes by head counts and widths alone."""
    if not run.members:
        return
    widths = {name: len(features.columns) for name, features in run.members[0].cohort.features.items()}
    n_people = sum(len(site.cohort.ids) for site in run.members)
    n_columns = 0
    for views in run.harmonized_views.values():
        for view in views:
            n_columns += widths[view.features]
    if shutil.disk_usage(folder).free < n_people * n_columns * _MOST_BYTES_PER_VALUE:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def write_harmonized_files(run: FinishedRun, folder: Path) -> list[LocalFit]:
    """Write the fits and the harmonized features. Returns the fits, for the report."""
    write_groups([site.cohort for site in run.members], folder)
    fits = []
    for local_fit, harmonized in run.harmonized():
        write_harmonized(local_fit, harmonized, folder)
        fits.append(local_fit)
    return fits
