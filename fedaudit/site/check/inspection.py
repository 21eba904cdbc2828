"""Everything that a node would read, with all its problems at once. Nothing at the site is changed."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.disclosure.dominance import dominance_notes, dominant_participants
from fedaudit.enrolment.approval import site_approval_code
from fedaudit.enrolment.join import require_place
from fedaudit.errors import Problems
from fedaudit.protocol.site_data import SiteData
from fedaudit.site.earlier_runs import with_cover
from fedaudit.site.loading import Extracted, NodeData, as_served, load_cohorts, needs_embedding
from fedaudit.site.people import secret_for_imputing
from fedaudit.terminal import Terminal


def inspect_site(site: Site, study: Study, terminal: Terminal) -> NodeData:
    """Check a node's files and folders, and read its data.

    Returns
    -------
    NodeData
        The cohorts as the node would serve them, and the notes that its operator would get.

    Raises
    ------
    InputError
        With every problem that was found.
    """
    problems = Problems()
    _check_setup(site, study, problems)

    extracted = Extracted()
    readable = study
    if needs_embedding(site, study):
        # Should the scans fail, the participants and the feature tables are still worth checking.
        tables = tuple(name for name in study.features if name in site.data.features)
        readable = study.model_copy(update={"features": tables})
        with problems.noting():
            extracted = _extract_without_a_trace(site, study, terminal)
            readable = study
    with problems.noting():
        sites = study.nodes[site.name].sites
        secret = secret_for_imputing(site, study)
        cohorts, notes = load_cohorts(readable, site.data, sites, extracted.at_hand, secret=secret)
        if not any(cohort.ids for cohort in cohorts):
            problems.add("\n  ".join(["Nobody is left who has every variable and feature set.", *notes[:3]]))
    problems.raise_any()
    data = with_cover(site, study, extracted.node_data(cohorts, notes))
    return replace(data, cohorts=as_served(data.cohorts, study, site.policy))


def notes_on_dominance(site: Site, study: Study, data: NodeData) -> list[str]:
    """What the node would say of participants who dominate a sum. Raises ``PolicyError`` if it would not start."""
    if study.dp:
        return []  # each person's share of a sum is clipped
    sites = [SiteData(cohort, study) for cohort in data.cohorts]
    return dominance_notes(dominant_participants(sites, site.policy.min_cell), site.policy)


def _check_setup(site: Site, study: Study, problems: Problems) -> None:
    """The node's place on the roster, the files behind its approval code, its key and its output folder."""
    with problems.noting():
        require_place(site, study)
    with problems.noting():
        site_approval_code(site, study)
    if site.key.exists() and site.key.stat().st_mode & 0o077:
        problems.add(f"Other users may be able to read the private key {site.key}. Give it the mode 600.")
    nearest = next(folder for folder in (site.out, *site.out.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        problems.add(f"The output folder {site.out} cannot be written, so the node could keep no ledger.")


def _extract_without_a_trace(site: Site, study: Study, terminal: Terminal) -> Extracted:
    from fedaudit.site.embedding import SiteRuns  # a node that brings tables may lack the embed extra

    terminal.say("What `fedaudit embed` has not cached is computed now, and is not kept.")
    runs = SiteRuns(site, study, terminal, dry_run=True)
    with tempfile.TemporaryDirectory(prefix="fedaudit-") as scratch:
        runs.quality_file = Path(scratch) / runs.quality_file.name
        return runs.extract()
