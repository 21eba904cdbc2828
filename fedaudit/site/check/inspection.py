"""Everything that a node would read, with all its problems at once. Nothing at the site is changed."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from fedaudit.config.embedding import SERIES
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.enrolment.approval import site_approval_code
from fedaudit.enrolment.join import require_place
from fedaudit.errors import Problems
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.site.loading import load_cohorts, needs_embedding
from fedaudit.terminal import Terminal


@dataclass(frozen=True)
class Inspection:
    cohorts: list[Cohort]
    """Embeddings that wait for the consortium's scaling have columns, and no rows."""
    notes: list[str]


def inspect_site(site: Site, study: Study, terminal: Terminal) -> Inspection:
    problems = Problems()
    with problems.noting():
        require_place(site, study)
    with problems.noting():
        site_approval_code(site, study)
    if site.key.exists() and site.key.stat().st_mode & 0o077:
        problems.add(f"Other users may be able to read the private key {site.key}. Give it the mode 600.")
    nearest = next(folder for folder in (site.out, *site.out.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        problems.add(f"The output folder {site.out} cannot be written, so the node could keep no ledger.")

    made: dict[str, FeatureSet] = {}
    skips: list[str] = []
    at_hand, checked = made, study
    if needs_embedding(site, study):
        # Should the scans fail, the participants and the feature tables are still worth checking.
        checked = study.model_copy(
            update={"features": tuple(name for name in study.features if name in site.data.features)}
        )
        with problems.noting():
            made, at_hand, skips = _embedded(site, study, terminal)
            checked = study
    with problems.noting():
        cohorts, notes = load_cohorts(checked, site.data, study.nodes[site.name].sites, at_hand)
        if not any(cohort.ids for cohort in cohorts):
            problems.add("\n  ".join(["Nobody is left who has every variable and feature set.", *notes[:3]]))
    problems.raise_any()
    waiting = {name: own for name, own in made.items() if own is not at_hand[name]}
    return Inspection([replace(cohort, features={**cohort.features, **waiting}) for cohort in cohorts], skips + notes)


def _embedded(
    site: Site, study: Study, terminal: Terminal
) -> tuple[dict[str, FeatureSet], dict[str, FeatureSet], list[str]]:
    """The feature sets; the same with the series in the place of those that wait; and notes."""
    from fedaudit.site.embedding import SiteRuns  # a node that brings tables may lack the embed extra

    terminal.say("What `fedaudit embed` has not cached is computed now, and is not kept.")
    runs = SiteRuns(site, study, terminal, dry_run=True)
    with tempfile.TemporaryDirectory(prefix="fedaudit-") as scratch:
        runs.quality_file = Path(scratch) / runs.quality_file.name
        skips = runs.compute()
    made, waiting = runs.extraction.features(), runs.extraction.waiting
    series = dict.fromkeys([SERIES, *waiting], runs.extraction.series()) if waiting else {}
    return made, made | series, skips
