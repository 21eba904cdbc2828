"""The rule for categorical covariates, whose products with the features are sums over groups of people.

Multiplying the features by "is a woman" gives the sum over the women. At a site with one woman, that is her row. A
*contrast* is such a group. The target's groups are not treated here, because they are the cells.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules.reach import multiplied_covariates
from fedaudit.inputs.parts import FIT, PROBE
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import Selection

# A table of head counts has three axes: sites, levels of the target, and levels of a covariate.
_TARGET = 1
_COVARIATE = 2


class Contrast(NamedTuple):
    """A group of people whose sum follows from the products with one level of a covariate."""

    description: str
    """What to say if the group is too small."""
    people: Mapping[str, int]
    """How many are in it, at each site that has any."""


def require_large_contrasts(plan: Plan, rows: Selection, covariates: Iterable[str], sites: Collection[str]) -> None:
    """Forbid products with a covariate if, over these sites together, fewer than ``min_cell`` people make a contrast.

    For example, a site with 1 woman among 40 men releases no products with sex of its own. In a pooled sum she is safe
    if other sites have both sexes. Sites that have only women do not help, since their sums can be subtracted.
    """
    for contrast in contrasts(plan, rows, covariates, sites):
        if plan.is_too_few(contrast.people):
            text = f"{contrast.description}; merge rare levels, or take that variable out of the covariates"
            raise Withheld(text, Rule.SMALL_CONTRAST)


def contrasts(plan: Plan, rows: Selection, covariates: Iterable[str], sites: Collection[str]) -> Iterator[Contrast]:
    """All groups whose sums follow from these covariates' products over such rows at these sites, part by part."""
    if not sites:
        return
    study = plan.study
    # Either half follows from the other one, so both count.
    parts = (FIT, PROBE) if rows.half else rows.within(study)
    for name in covariates:
        if name == study.target or not study.levels(name):
            continue
        for part in parts:
            table = np.array([plan.counts[site].crossed[name][part] for site in sites])
            for column, level in enumerate(study.levels(name)):
                description = f"too few {part} participants tell {name} = {level} from the rest"
                for sizes in _contrast_sizes(table, column, by_target=rows.level is not None):
                    people = {site: int(n) for site, n in zip(sites, sizes, strict=True) if n}
                    yield Contrast(description, people)


def _contrast_sizes(table: NDArray[np.int_], column: int, *, by_target: bool) -> Iterator[NDArray[np.int_]]:
    """Each site's number of people in each contrast that one level of a covariate gives.

    With the level "woman", there are three:

    1. The women.
    2. At each site the women or the men, whichever are fewer. They stay once the sites' sums are subtracted.
    3. The same within each site's patients and within its controls. They stay once sums by level are subtracted.

    With ``by_target``, the three are taken for each level of the target apart. All levels count, and not just the one
    that was asked for, since the others are one subtraction away.
    """
    tables = np.split(table, table.shape[_TARGET], axis=_TARGET) if by_target else [table]
    for counts in tables:
        at_level = counts.take(column, axis=_COVARIATE)
        at_other_levels = counts.sum(axis=_COVARIATE) - at_level
        yield at_level.sum(axis=_TARGET)
        yield np.minimum(at_level.sum(axis=_TARGET), at_other_levels.sum(axis=_TARGET))
        yield np.minimum(at_level, at_other_levels).sum(axis=_TARGET)


def sites_that_keep_products(plan: Plan, request: Request) -> frozenset[str]:
    """The sites that do not answer this request by themselves, because of a small contrast.

    They are those that have one, and the smallest others until every contrast has ``min_cell`` people among them. The
    pooled products, less those of all the other sites, would otherwise be the small group's. For a masked sum there are
    no such sites.
    """
    if not request.separately:
        return frozenset()
    rows = request.query.rows
    covariates = tuple(multiplied_covariates(plan, request))
    if (rows, covariates) not in plan.keeping_products:
        plan.keeping_products[rows, covariates] = frozenset(_sites_that_keep(plan, rows, covariates))
    return plan.keeping_products[rows, covariates]


def _sites_that_keep(plan: Plan, rows: Selection, covariates: Iterable[str]) -> set[str]:
    sizes = plan.sizes(rows)
    groups = [contrast.people for contrast in contrasts(plan, rows, covariates, sizes)]
    keeping: set[str] = set()
    for people in groups:
        keeping |= {site for site, n in people.items() if n < plan.min_cell[site]}
    while True:
        exposed = _first_exposed(plan, groups, keeping)
        if exposed is None:
            return keeping
        candidates = [(sizes[site], n, site) for site, n in exposed.items() if site not in keeping]
        if not candidates:
            return set(sizes)
        _, _, smallest = min(candidates)
        keeping.add(smallest)


def _first_exposed(
    plan: Plan, groups: Iterable[Mapping[str, int]], keeping: Collection[str]
) -> Mapping[str, int] | None:
    """The first group that has too few people left once the sites that release their products are subtracted."""
    for people in groups:
        left = {site: n for site, n in people.items() if site in keeping}
        if plan.is_too_few(left):
            return people
    return None
