"""The groups that a product of features with a categorical covariate sums over.

Multiplying by "is a woman" gives the sum over the women. At a site with one woman, that is her row.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.inputs.parts import FIT, PROBE
from fedaudit.protocol.selection import Selection


class Contrast(NamedTuple):
    description: str
    people: Mapping[str, int]
    """How many are behind it, at each site that has any."""


def contrasts(plan: Plan, rows: Selection, covariates: Iterable[str], sites: Collection[str]) -> Iterator[Contrast]:
    study = plan.study
    for name in covariates:
        if name == study.target:
            continue  # the cells see to it
        for part in (FIT, PROBE) if rows.half else rows.within(study):
            for place, level in enumerate(study.levels(name) if sites else ()):
                description = f"too few {part} participants tell {name} = {level} from the rest"
                tables = np.array([plan.counts[site].crossed[name][part] for site in sites])
                for counts in _groups(tables, place, by_target=rows.level is not None):
                    yield Contrast(description, {site: int(n) for site, n in zip(sites, counts, strict=True) if n})


def _groups(tables: NDArray[np.int_], place: int, *, by_target: bool) -> Iterator[NDArray[np.int_]]:
    """The people at one level; and, once means by site or by target are subtracted, the minority in each.

    ``tables`` has sites, by levels of the target, by levels of the covariate. With ``by_target``, every level of the
    target counts, since the others are one subtraction away from the one that was asked for.
    """
    for table in np.split(tables, tables.shape[1], axis=1) if by_target else [tables]:
        at_level = table[:, :, place]
        at_others = table.sum(axis=2) - at_level
        yield at_level.sum(axis=1)
        yield np.minimum(at_level.sum(axis=1), at_others.sum(axis=1))
        yield np.minimum(at_level, at_others).sum(axis=1)


def check_contrasts(plan: Plan, groups: Iterable[Contrast]) -> None:
    for description, people in groups:
        if _is_small(plan, people):
            raise Withheld(
                f"{description}; merge rare levels, or take that variable out of the covariates", Rule.SMALL_CONTRAST
            )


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
