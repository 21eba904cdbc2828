"""Whether a masked sum is nobody's own.

Masks hide each node's share, but not the total. If too few nodes make up a total, or anything that can be worked out
from it, one of them can subtract its share and read another's. Such a sum is not refused here. It is judged as if
each site released its own share.
"""

from collections.abc import Collection, Mapping

from fedaudit.disclosure.cells import Grain
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.rules.contrasts import contrasts
from fedaudit.disclosure.rules.reach import grains_shown, halves_used, multiplied_covariates
from fedaudit.protocol.design import design_columns
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import PROBE_HALF, Selection


def hides_every_site(plan: Plan, request: Request) -> bool:
    """Whether enough nodes share in the sum, and in each smaller sum that follows from it.

    Enough is three, besides any node at the coordinator: see ``Plan.hides``. For example, of five sites only two have
    women. The products of the features with sex hold the sum over the women, which then hides neither of the two.
    """
    query = request.query
    sites = plan.sites_with(query.rows)
    if not _hides_site_means(plan, request, sites):
        return False
    if halves_used(query) and not _hides_site_means(plan, request, plan.sites_with(PROBE_HALF)):
        return False
    if any(step.weighs_reserve for step in query.steps()) and not _hides_reserves(plan, request.excused):
        return False
    for contrast in contrasts(plan, query.rows, multiplied_covariates(plan, request), sites):
        if not _hides_without_excused(plan, contrast.people.keys(), request.excused):
            return False
    return hides_in_each_cell(plan, grains_shown(plan, query), request.excused)


def hides_in_each_cell(plan: Plan, grains: Mapping[str, Grain], excused: Collection[str] = ()) -> bool:
    """Whether enough nodes share in the pooled sum of each of these parts, or of each level within them.

    Every level counts, and not just the one asked for: the whole part less its controls is its patients.
    """
    for part, grain in grains.items():
        whole_part = Selection(parts=(part,))
        groups = [whole_part]
        if grain is Grain.BY_LEVEL:
            groups = [whole_part.where(level) for level in plan.study.levels(plan.study.target)]
        for rows in groups:
            if not _hides_without_excused(plan, plan.sites_with(rows), excused):
                return False
    return True


def _hides_without_excused(plan: Plan, sites: Collection[str], excused: Collection[str]) -> bool:
    """Whether a sum over these sites is nobody's own, although a harmonizer shrinks the shares of the excused ones.

    A share that is shrunk to nearly nothing hides nobody. A harmonizer's reference site cannot be excused at all,
    since it alone can check that the harmonizer does not shrink all the others.
    """
    if any(site in excused for site in plan.reference_sites):
        return False
    with_weight = [site for site in sites if site not in excused]
    if sites and not with_weight:
        return False
    return plan.hides(with_weight)


def _hides_reserves(plan: Plan, excused: Collection[str]) -> bool:
    """Whether enough nodes are sure to have a reserve. A sum after ``blend`` holds the sum over those reserves."""
    return bool(plan.sites_with_reserve) and _hides_without_excused(plan, plan.sites_with_reserve, excused)


def _hides_site_means(plan: Plan, request: Request, sites: Collection[str]) -> bool:
    """Whether these sites' means stay unknown, in more columns than each may release by itself.

    A plain sum is one equation for the sites' means. Each column of covariates can give one more, in which the sites
    have other weights. So q such columns take 3 + q sites whose means are unknown. For example, full-width products
    with age and sex, not centred within sites, take five.

    If a site has a part under ``min_cell``, that holds at any width. Its sum over all rows, less its own sum over the
    training rows, would be that of its few test participants.
    """
    if not plan.hides(sites):
        return False
    views = request.query.views()
    equations = _further_equations(plan, request)
    if not views or equations == 0:
        return True
    width = max(view.narrowest for view in views)
    fewest_components = min(plan.policy[site].max_components for site in plan.members)
    must_stay_unknown = width > fewest_components or _has_small_part(plan, request.query.rows)
    if must_stay_unknown and not plan.hides(sites, equations):
        return False
    return _hides_limited_sites(plan, sites, width, equations)


def _has_small_part(plan: Plan, rows: Selection) -> bool:
    """Whether some site has people, but fewer than its ``min_cell``, in one of the parts that make up these rows."""
    for part in rows.within(plan.study):
        if any(plan.people(site, part).finest() is Grain.NONE for site in plan.members):
            return True
    return False


def _hides_limited_sites(plan: Plan, sites: Collection[str], width: int, equations: int) -> bool:
    """Whether the sites that may not release ``width`` columns by themselves hide each other against the equations.

    A site with a wider limit may have released its mean, and then hides nobody.
    """
    limits = {site: plan.limits[site].width for site in sites}
    for limit in set(limits.values()):
        as_strict = [site for site in sites if limits[site] <= limit]
        if limit < width and not plan.hides(as_strict, equations):
            return False
    return True


def _further_equations(plan: Plan, request: Request) -> int:
    """How many differently weighted sums of the sites' means the answer gives, beside the plain one."""
    covariates = request.query.covariates
    if not request.statistic.weighs_sites:
        # The plain sums of the target's levels are known, so its products within sites give those between sites too.
        covariates = tuple(name for name in covariates if name == plan.study.target)
    return len(design_columns(plan.study.variables, covariates))
