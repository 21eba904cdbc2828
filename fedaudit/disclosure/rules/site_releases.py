"""Rules for an answer that can be attributed to a site."""

from typing import Any

from fedaudit.disclosure.cells import Grain
from fedaudit.disclosure.limits import UNLIMITED
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules.contrasts import sites_that_keep_products
from fedaudit.disclosure.rules.hiding import hides_in_each_cell
from fedaudit.disclosure.rules.reach import grains_shown, is_harmonized, too_few_people
from fedaudit.protocol.registry import OF_ONE_LENGTH, Query, Release, Request, Statistic

_OF_AN_UNSEEN_SITE = "site_confusion"


def is_held_to_site_limits(statistic: Statistic[Any, Any]) -> bool:
    """Whether a site's ``allow_site_releases`` and ``max_components`` decide on its own answer with this statistic.

    Counts of predictions are exempt, but for those of an unseen site, which can reach its training participants.
    """
    return statistic.release is Release.SITE or statistic.name == _OF_AN_UNSEEN_SITE


def require_width_within_limits(plan: Plan, request: Request) -> None:
    """Forbid an answer about more columns than a site's limit, which ``limits`` derives from the policies.

    A site's limit is its ``max_components``. ``allow_full_width`` lifts it, and without ``allow_site_releases`` nothing
    passes. A site may also keep another site's stricter limit. For example, by default a site's mean leaves in 20
    principal components, and not in all 116 columns.

    A statistic of features that is declared ``Release.POOLED`` comes here when its sum hides too little, as with two
    nodes. It was not made to be a site's own at any width, so it always needs ``allow_full_width``.

    An answer that only points at columns, such as those that the site lacks, holds no sum and so has no width. One
    about the length of each row has the width 1, however many columns the rows have.
    """
    views = request.query.views()
    if not views or request.statistic.points_at_columns:
        width = 0
    elif request.statistic.name in OF_ONE_LENGTH:
        width = 1
    elif is_held_to_site_limits(request.statistic):
        width = max(view.narrowest for view in views)
    else:
        width = UNLIMITED
    for site in request.sites:
        limit = plan.limits[site]
        if limit.refusal and width > limit.width:
            raise limit.refusal.copy()


def require_means_behind_steps(plan: Plan, query: Query) -> None:
    """Forbid a step that is made from every site's mean in all columns, as LEACE's map is, unless those may leave.

    No honest coordinator could have its numbers. For example, a made-up map that changes nothing would only bring each
    site's mean in 20 more columns.
    """
    widths = []
    for view in query.views():
        widths += [stage.width for stage in view.lineage() if stage.step and stage.step.needs_site_means]
    if not widths:
        return
    for limit in plan.limits.values():
        if limit.refusal and max(widths) > limit.width:
            raise limit.refusal.copy()


def require_site_cell(plan: Plan, query: Query, site: str, part: str, grain: Grain) -> None:
    """Forbid a site's own sum that divides a part more finely than the plan of cells allows at that site.

    For example, a site with 7 training controls and 2 patients releases the mean of all 9, and of neither level. The
    smallest other site that has both levels then does the same. Otherwise the pooled sum over the patients, less
    those of all other sites, would be the sum over those 2.
    """
    cells = plan.harmonized_cells[part] if is_harmonized(query) else plan.cells[part]
    if cells.sites[site] < grain:
        text = (
            f"{site} has {too_few_people(plan, part, grain)} for a release of its own, "
            "or its cell covers another site's small one"
        )
        raise Withheld(text, Rule.SMALL_SITE_CELL, [site])


def require_site_is_no_cover(plan: Plan, request: Request, site: str) -> None:
    """Forbid a site's own products with a covariate if they are needed to cover another site's small group.

    For example, site A has 1 woman. The pooled products with sex, less those of all other sites, would be her row. So
    the smallest other site with both sexes keeps its products too.
    """
    if site in sites_that_keep_products(plan, request):
        text = f"{site} covers another site that has too few participants at a level of a covariate"
        raise Withheld(text, Rule.COVERS_CONTRAST, [site])


def grains_needed(plan: Plan, request: Request) -> dict[str, Grain]:
    """In which parts, and how finely, a site must have cells to release this answer.

    Usually they are just those that the answer tells about. The cohort table is the exception. Its row for a site, such
    as the mean age of all its people, may leave although a part there is too small to be a cell. In return, the sum of
    a covariate over some of the parts may leave only if every part is a cell. For example, at a site with 1 test
    participant, the total age of all less that of the training rows would be that person's age.
    """
    query = request.query
    shown = grains_shown(plan, query)
    every_part_whole = dict.fromkeys(plan.parts, Grain.WHOLE)

    # The site's mean after such a step gives the sum of a covariate over the selected rows.
    if any(step.shows() for step in query.steps()):
        return every_part_whole | shown

    # Where the pooled sums of single parts can be attributed to sites, the cohort table gets no exception.
    if not hides_in_each_cell(plan, every_part_whole):
        return shown

    # A site's mean after a harmonizer roughly shows its covariates' sums too. Then it is the table that gives way.
    is_cohort_row = not query.views() and shown == every_part_whole
    if is_cohort_row and plan.harmonized_by_site.isdisjoint(query.covariates):
        return {}

    # The sums of a categorical covariate are head counts, which are known. Those of a continuous one are not.
    has_continuous_covariate = any(not plan.study.levels(name) for name in query.covariates)
    if request.separately and has_continuous_covariate:
        return every_part_whole | shown
    return shown
