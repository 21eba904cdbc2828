"""The rows of a group that were not audited. After the run they are harmonized with their site's parameters."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedaudit.config.study import SITE
from fedaudit.files import write_table
from fedaudit.harmonizers.fits import Fit, person_key
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.ids import canonical
from fedaudit.protocol.site_data import SiteData
from fedaudit.site.harmonized import LocalFit

GROUPS_TABLE = "groups.tsv"


def with_other_rows(
    sites: Sequence[SiteData], local_fit: LocalFit, harmonized: FeatureSet
) -> tuple[LocalFit, FeatureSet]:
    """Add the other rows to what `harmonize_sites` gave for the audited ones.

    ``blend`` gets none. Its rows are made to be shared, and a person's second row would tell the site of the first.
    """
    with_others = [site for site in sites if site.cohort.others.ids]
    if not with_others:
        return local_fit, harmonized
    fit = local_fit.fit
    if fit.keeps_reserve:
        return replace(local_fit, fit=_with_whole_groups_reserved(fit, with_others)), harmonized

    input_order = np.argsort(harmonized.order)
    ids = list(harmonized.ids)
    row_sites = list(harmonized.labels[SITE])
    blocks = [harmonized.values]
    for site in with_others:
        others = site.cohort.others
        features = others.features[local_fit.features]
        x = features.values.take(features.order, axis=1)
        blocks.append(fit.apply(site.cohort.site, x, fit.design(others.variables, len(x))).take(input_order, axis=1))
        ids += others.ids
        row_sites += [site.cohort.site] * len(x)
    rows = sorted(range(len(ids)), key=lambda row: (row_sites[row], canonical(ids[row])))
    labels = {SITE: tuple(row_sites[row] for row in rows)}
    everyone = FeatureSet(tuple(ids[row] for row in rows), harmonized.columns, np.vstack(blocks)[rows], labels=labels)
    return local_fit, everyone


def _with_whole_groups_reserved(fit: Fit, sites: Sequence[SiteData]) -> Fit:
    """So that neither an export nor ``fedaudit harmonize`` hands out another row of someone in the reserve."""
    rolls = dict(fit.rolls)
    for site in sites:
        cohort = site.cohort
        reserved_groups = set(np.array(cohort.groups)[site.reserved].tolist())
        keys = set(rolls[cohort.site].reserved)
        for row_id, group in zip(cohort.others.ids, cohort.others.groups, strict=True):
            if group in reserved_groups:
                keys.add(person_key(cohort.site, row_id))
        rolls[cohort.site] = rolls[cohort.site].model_copy(update={"reserved": frozenset(keys)})
    return replace(fit, rolls=rolls)


def write_groups(cohorts: Sequence[Cohort], folder: Path) -> None:
    """If there are groups, write that of each row, its part of the split, and whether the row was audited."""
    rows: list[list[object]] = []
    for cohort in cohorts:
        if not cohort.groups:
            continue
        part_of = dict(zip(cohort.groups, cohort.parts.tolist(), strict=True))
        for members, audited in ((cohort, "yes"), (cohort.others, "no")):
            for row_id, group in zip(members.ids, members.groups, strict=True):
                rows.append([row_id, cohort.site, group, part_of[group], audited])
    if rows:
        write_table(folder / GROUPS_TABLE, [["participant_id", SITE, "group", "part", "audited"], *rows])
    else:
        (folder / GROUPS_TABLE).unlink(missing_ok=True)
