"""Rules on counts of people: scores of classifiers, tables of head counts, and each site's ``min_count``.

``min_count`` is 1 unless a site raises it, and at 1 it forbids nothing. It keeps a small count from being shown as a
site's own. It does not keep a coordinator from working that count out from the consortium's totals.
"""

from collections.abc import Collection, Iterator

import numpy as np

from fedaudit.disclosure.cells import Grain
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.errors import listing
from fedaudit.protocol.registry import Query, Request, Scoring
from fedaudit.protocol.selection import Selection


def require_enough_people_to_score(plan: Plan, query: Scoring, sites: Collection[str]) -> None:
    """Forbid counting predictions in a group of fewer than ``min_cell`` people.

    The group is the selected people at these ``sites`` together, or each level of them if they are counted by the
    target. For example, a confusion matrix over 3 test patients would show how each of those 3 was classified.

    Where the group spans several parts, and one of them could be scored alone, the others together count as a group
    too. For example, the counts over a site's 8 patients, less those over its 6 test patients, would be those of 2.
    """
    groups = [query.rows]
    if query.by and query.by == plan.study.target:
        groups = [query.rows.where(level) for level in plan.study.levels(query.by)]
    for group in groups:
        for rows in (group, *_left_beside_a_part(plan, group, sites)):
            if _is_too_few(plan, rows, sites):
                text = f"too few participants would be scored ({rows.name} rows of {listing(sites)})"
                raise Withheld(text, Rule.TOO_FEW_SCORED, sites)


def _left_beside_a_part(plan: Plan, rows: Selection, sites: Collection[str]) -> Iterator[Selection]:
    """For each of their parts that is large enough to be scored alone, the rows without it."""
    parts = rows.within(plan.study)
    if len(parts) < 2:
        return
    for part in parts:
        if not _is_too_few(plan, Selection(parts=(part,), level=rows.level), sites):
            yield Selection(parts=tuple(other for other in parts if other != part), level=rows.level)


def _is_too_few(plan: Plan, rows: Selection, sites: Collection[str]) -> bool:
    return plan.is_too_few({site: plan.floor(site, rows) for site in sites})


def require_no_small_count_in_scores(plan: Plan, request: Request, query: Scoring) -> None:
    """Forbid scores by level that can be attributed to a site which has a level of the target under its ``min_count``.

    For example, with a ``min_count`` of 10, a site's own confusion matrix would show that it has 7 test patients.
    """
    is_attributable = request.separately or not plan.hides(request.sites)
    is_by_level = query.by or query.rows.level
    if not (is_attributable and is_by_level):
        return
    for site in request.sites:
        for part in query.rows.within(plan.study):
            require_no_small_count_in_cell(plan, site, part, Grain.BY_LEVEL)


def require_every_site_that_tells_counts(plan: Plan, request: Request) -> None:
    """Forbid a table of head counts over any sites but exactly those that tell the totals of its variables.

    Tables over two sets of sites that differ by one site would give that site's. For example, if A to D tell their
    numbers of women and men and E withholds them, sex by diagnosis is summed over A to D, and over no other set.
    """
    variables = request.query.covariates
    telling = [site for site in plan.members if all(plan.counts[site].totals[name] for name in variables)]
    if set(request.sites) != set(telling):
        text = f"{request.statistic.name} is released only as a sum over all sites that tell those counts"
        raise Withheld(text, Rule.ONLY_AS_TOTAL)


def require_no_small_count_in_table(plan: Plan, request: Request) -> None:
    """Forbid a table of head counts that too few nodes share in, if a site has an entry under its ``min_count``.

    For example, of two nodes each could subtract its own table, and find that the other has 2 female patients.
    """
    if plan.hides(request.sites):
        return
    for site in plan.members:
        if site not in request.sites:
            continue
        for name in request.query.covariates:
            for table in plan.counts[site].crossed.get(name, {}).values():
                if _has_small_count(plan, site, np.ravel(table)):
                    raise _withheld_count(site)


def require_no_small_count_in_cell(plan: Plan, site: str, part: str, grain: Grain) -> None:
    """Forbid a site's own answer by level in a part where any level has fewer people than its ``min_count``.

    An answer comes with its number of people, and the other levels follow by subtraction. For example, with a
    ``min_count`` of 10, a site with 7 training patients releases nothing about its training controls either. The
    census gives such a count as 1, so sums of features are usually stopped earlier, as a cell that is too small.
    """
    if grain is Grain.BY_LEVEL and _has_small_count(plan, site, plan.counts[site].levels[part]):
        raise _withheld_count(site)


def require_no_small_count_through_steps(plan: Plan, query: Query, site: str) -> None:
    """Forbid a site's own answer after a step that shows the sum of a variable whose counts the site withholds.

    For example, the site's mean before and after sex is regressed out gives its share of men, and so its 2 women.
    """
    totals = plan.counts[site].totals
    for step in query.steps():
        for name in step.shows():
            if name in totals and totals[name] is None:
                raise _withheld_count(site)


def _has_small_count(plan: Plan, site: str, counts: Collection[int]) -> bool:
    return any(0 < n < plan.policy[site].min_count for n in counts)


def _withheld_count(site: str) -> Withheld:
    return Withheld(f"it would show a count that {site} withholds", Rule.MIN_COUNT, [site])
