"""The groups that a product of features with a categorical covariate sums over.

Multiplying by "is a woman" gives the sum over the women. At a site with one woman, that is her row.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fedaudit.core.selection import Selection
from fedaudit.data.parts import FIT, PROBE
from fedaudit.privacy.plan import Plan, Withheld


class Contrast(NamedTuple):
    description: str
    people: Mapping[str, int]
    """How many are behind it, at each site that has any."""


def contrasts(plan: Plan, rows: Selection, covariates: Iterable[str], sites: Collection[str]) -> Iterator[Contrast]:
    """The people at each level; and, once means by site or by target are subtracted, the minority in each."""
    study = plan.study
    targets = [place for place, level in enumerate(study.levels(study.target)) if rows.level in (None, level)]
    for name in covariates:
        if name == study.target:
            continue  # the cells see to it
        for part in (FIT, PROBE) if rows.half else rows.within(study):
            for place, level in enumerate(study.levels(name)):
                # Sites, by levels of the target, by levels of the covariate.
                tables = np.array([plan.counts[site].crossed[name][part] for site in sites])[:, targets or [0]]
                at_level = tables[:, :, place]
                at_others = tables.sum(axis=2) - at_level
                everyone_at_level = at_level.sum(axis=1)
                minority_of_site = np.minimum(everyone_at_level, at_others.sum(axis=1))
                minorities_by_target = np.minimum(at_level, at_others).sum(axis=1)
                description = f"too few {part} participants tell {name} = {level} from the rest"
                for people in (everyone_at_level, minority_of_site, minorities_by_target):
                    yield Contrast(description, {site: int(n) for site, n in zip(sites, people, strict=True) if n})


def check_contrasts(plan: Plan, groups: Iterable[Contrast]) -> None:
    for description, people in groups:
        if _is_small(plan, people):
            raise Withheld(f"{description}; merge rare levels, or take that variable out of the covariates")


def sites_that_cover(plan: Plan, rows: Selection, covariates: Iterable[str]) -> set[str]:
    """The sites that keep such products to themselves: those with a small group, and the smallest others.

    The pooled products, less those of all other sites, would otherwise be that small group's.
    """
    sizes = plan.sizes(rows)
    groups = [group.people for group in contrasts(plan, rows, covariates, sizes)]
    keeping = {site for people in groups for site, n in people.items() if n < plan.min_cell[site]}
    while exposed := [people for people in groups if _is_small(plan, _only(people, keeping))]:
        if not (others := exposed[0].keys() - keeping):
            return set(sizes)
        keeping.add(min(others, key=lambda site: (sizes[site], exposed[0][site], site)))
    return keeping


def _only(people: Mapping[str, int], sites: Collection[str]) -> dict[str, int]:
    return {site: n for site, n in people.items() if site in sites}


def _is_small(plan: Plan, people: Mapping[str, int]) -> bool:
    return any(sum(people.values()) < plan.min_cell[site] for site in people)
