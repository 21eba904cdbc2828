"""Rules on which people, and which sites, a request selects."""

from collections.abc import Iterable

from fedaudit.disclosure.plan import FEWEST_TO_FIT, Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules.reach import halves_used
from fedaudit.errors import listing
from fedaudit.inputs.parts import has_halves
from fedaudit.protocol.registry import Query, Release, Request
from fedaudit.protocol.selection import HALVES, PROBE_HALF, Selection


def require_known_halves(plan: Plan, query: Query) -> None:
    """Forbid any half but the two halves of the training rows, and those too in a study that does not halve them.

    For example, there is no half of the test rows, and a study with five folds has no halves at all.
    """
    for half in halves_used(query):
        if not has_halves(plan.study) or half.where(None) not in HALVES:
            raise Withheld("the study has no such half", Rule.NO_SUCH_HALF)


def require_halves_without_target(plan: Plan, query: Query) -> None:
    """Forbid the target as a covariate of a half's sums, and as a covariate of any step in a query that uses a half.

    Either would give the sum over the half's patients, which ``require_undivided_halves`` forbids. For example, a
    harmonizer that preserves diagnosis has a scale at each site that depends on the mean of the patients it was
    fitted on.
    """
    if not halves_used(query):
        return
    target = plan.study.target
    multiplies_half_by_target = query.rows.half and target in query.covariates
    has_target_in_a_step = any(target in step.design().covariates for step in query.steps())
    if multiplies_half_by_target or has_target_in_a_step:
        text = f"no harmonizer with {target} among its covariates is fitted on a half of the rows"
        raise Withheld(text, Rule.HALF_WITH_TARGET)


def require_undivided_halves(plan: Plan, query: Query) -> None:
    """Forbid a half by level of the target.

    The cells are planned for the training rows as a whole, and do not see to small groups within a half. For example,
    a site's 6 training patients are a cell, but the 3 of them in the probe half would not be one.
    """
    if any(half.level for half in halves_used(query)):
        text = f'a half of the training rows is not divided by {plan.study.target} unless protocol = "disjoint"'
        raise Withheld(text, Rule.HALF_BY_LEVEL)


def require_large_probe_halves(plan: Plan, query: Query) -> None:
    """Forbid any use of either half if some site's probe half has people, but fewer than its ``min_cell``.

    Each half is the training rows less the other, so the smaller one decides. For example, 10 training rows that are
    halved into 6 and 4 would give the sum over those 4.

    The probe half holds at most half of each level. So a combination of its sum with the cells of the training rows
    keeps, of each level, either those in the probe half or the no fewer others. That makes ``min_cell`` in all.
    """
    if not halves_used(query):
        return
    small = [site for site, n in plan.sizes(PROBE_HALF).items() if n < plan.min_cell[site]]
    if small:
        text = f"{listing(small)} has too few participants to halve its training rows"
        raise Withheld(text, Rule.SMALL_HALF, small)


def require_people_at_each_site(plan: Plan, request: Request) -> None:
    """Forbid a request that asks no site, asks one twice, or asks one that sits out or has none of the selected people.

    The later rules count sites to decide whether a sum hides each of them. For example, the patients' sum over three
    sites is one site's own if the other two have no patients.
    """
    rows = request.query.rows
    with_people = set(request.sites) & set(plan.sites_with(rows))
    if not request.sites or len(with_people) < len(request.sites):
        raise Withheld(f"no site that takes part has such participants ({rows.name})", Rule.NOBODY_SELECTED)


def require_enough_people_to_fit(plan: Plan, request: Request) -> None:
    """Forbid a step that a site would fit on fewer than its ``min_cell`` people.

    Whatever comes out of the step tells about the people who fitted it. For example, if a harmonizer is fitted on the
    controls and a site has 2 of them, the site's mean before and after harmonizing gives the mean of those 2.
    """
    for rows in request.query.fitted_rows():
        refusal = too_few_to_fit(plan, request.sites, rows)
        if refusal:
            raise refusal


def too_few_to_fit(plan: Plan, sites: Iterable[str], rows: Selection) -> Withheld | None:
    """Why these sites cannot each fit a step on these rows, or None if they can."""
    small = [site for site in sites if plan.floor(site, rows) < max(plan.min_cell[site], FEWEST_TO_FIT)]
    if not small:
        return None
    text = f"{listing(small)} would be fitted on too few participants ({rows.name})"
    return Withheld(text, Rule.TOO_FEW_TO_FIT, small)


def require_sum_over_all_sites(plan: Plan, request: Request) -> None:
    """Forbid a masked sum that leaves out a site with such people.

    For example, the sum over sites A to E, less the sum over A to D, would be E's own.
    """
    if set(request.sites) != set(plan.sites_with(request.query.rows)):
        raise _only_as_total(request)


def require_statistic_for_single_sites(request: Request) -> None:
    """Forbid asking each site for its own value of a statistic that is declared ``Release.POOLED``.

    For example, ``sums`` is declared ``Release.SITE`` and can be had from one site, and ``scatter`` cannot.
    """
    if request.statistic.release is Release.POOLED:
        raise _only_as_total(request)


def _only_as_total(request: Request) -> Withheld:
    return Withheld(f"{request.statistic.name} is released only as a sum over all sites", Rule.ONLY_AS_TOTAL)
