"""Rules for a masked sum that hides every site. Its total must still not single out a few people.

Two of them guard against steering. The pooled part of a harmonizer is the coordinator's word, and crafted numbers
can weigh the sites so that a pooled sum is mostly one site's. So for a strict site, a harmonized sum must be as safe
as if the site released it. A site that leaves ``allow_dominant`` unset has only the weaker protection of ``cells``,
which counts each harmonized version as one more equation. A site that sets it to true has neither.
"""

from fedaudit.disclosure.cells import Grain
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules.contrasts import contrasts
from fedaudit.disclosure.rules.reach import (
    further_variables,
    grain_of,
    is_harmonized,
    left_beside_sites,
    multiplied_covariates,
    too_few_people,
)
from fedaudit.errors import listing
from fedaudit.protocol.registry import Query, Request

_REMEDY = "that site can accept this with allow_dominant = true"
_WITHIN_SITES = "within_site_products"
"""The statistic that takes its products around each site's own means."""
_CLIPPING = ("clipped_sites", "clipped_levels")
"""The statistics of rows whose extreme people are clipped."""


def require_pooled_cell(plan: Plan, part: str, grain: Grain) -> None:
    """Forbid a pooled sum that divides a part more finely than the plan of cells allows.

    For example, if the whole consortium has 3 test patients, the test rows' sums leave only as a whole. The sum over
    the test controls is withheld too, since the whole less the controls is those 3.
    """
    if plan.cells[part].pooled < grain:
        raise Withheld(f"the consortium has {too_few_people(plan, part, grain)}", Rule.SMALL_POOLED_CELL)


def require_cell_safe_from_steering(plan: Plan, query: Query, part: str, grain: Grain) -> None:
    """Forbid a harmonized pooled sum from which a crafted harmonizer could bring out a site's small cell.

    For example, a strict site has 1 training patient. The raw sum over all sites' patients may leave, but no
    harmonized one, however many other sites there are.
    """
    if not is_harmonized(query) or plan.harmonized_cells[part].pooled >= grain:
        return
    small = [site for site in plan.members if plan.people(site, part).finest() < grain]
    small_and_strict = [site for site in small if site in plan.strict]
    named = small_and_strict or small
    text = (
        f"{listing(named)} has {too_few_people(plan, part, grain)}, and a harmonizer could bring their sum out of "
        f"the pooled one; {_REMEDY}"
    )
    raise Withheld(text, Rule.STEERABLE_CELL, named)


def require_contrasts_safe_from_steering(plan: Plan, request: Request) -> None:
    """Forbid harmonized products with a covariate if a strict site has a small group at one of its levels.

    For example, a strict site has 1 woman. The pooled products of the raw features with sex may leave, but those of
    the harmonized features could be steered until they are her row.
    """
    if not is_harmonized(request.query):
        return
    covariates = multiplied_covariates(plan, request)
    for site in plan.strict:
        for contrast in contrasts(plan, request.query.rows, covariates, [site]):
            if plan.is_too_few(contrast.people):
                text = (
                    f"at {site} {contrast.description}, and a harmonizer could bring their sum out of "
                    f"the pooled one; {_REMEDY}"
                )
                raise Withheld(text, Rule.STEERABLE_CONTRAST, [site])


def require_cells_for_fitted_rows(plan: Plan, request: Request) -> None:
    """Forbid a pooled covariance after a step that is fitted on rows in which a strict site has a small group.

    The covariance shows how far each site's fit lies from that site's mean, and so tells about the rows in between.
    For example, each site is centred on its controls' mean, and one has 30 controls and 1 patient. The gap between its
    controls' mean and its whole mean points at that patient.
    """
    if not request.statistic.is_covariance:
        return
    for rows in request.query.fitted_rows():
        grain = grain_of(rows)
        for site in plan.strict:
            for part in rows.within(plan.study):
                if plan.people(site, part).finest() < grain:
                    text = f"{site} has {too_few_people(plan, part, grain)} for a covariance after a fit on them"
                    raise Withheld(text, Rule.SMALL_FITTED_CELL, [site])


def require_people_to_centre_at_each_site(plan: Plan, request: Request) -> None:
    """Forbid products with a covariate around each site's means, if a site has under ``min_cell`` of the rows.

    The plain products less these weigh each site's sum by its mean of the covariate. For example, one site has a single
    test participant, and at every other site half of the test participants are patients. That difference, less half
    the pooled sum, is then half of that person's row. Rows of one level are left to ``too_few_to_fit``.
    """
    query = request.query
    if request.statistic.name != _WITHIN_SITES or not query.covariates or query.rows.level:
        return
    small = [site for site, n in plan.sizes(query.rows).items() if n < plan.min_cell[site]]
    if small:
        text = f"{listing(small)} has too few {query.rows.name} participants to compare them with each other"
        raise Withheld(text, Rule.TOO_FEW_TO_CENTRE, small)


def require_large_parts_where_sites_are_weighed(plan: Plan, request: Request) -> None:
    """Forbid products over several parts that weigh sites unequally, if a strict site has a part under ``min_cell``.

    Those are plain products, and products with the target within sites. If the other sites have about the same mean of
    the covariate, they cancel, however many they are. For example, half of every other site are patients. The products
    then give this site's sum over all rows. Less its own sum over the training rows, that is its one test participant.

    Products with a further variable within sites count too. Its values may vary at this site alone, as the lengths of
    scans can. Those over all rows, less those over the training rows, are then that person's.
    """
    query = request.query
    parts = query.rows.within(plan.study)
    can_cancel = plan.study.target in query.covariates or bool(further_variables(plan.study, query.covariates))
    weighs_sites = request.statistic.weighs_sites or (request.statistic.name == _WITHIN_SITES and can_cancel)
    if len(parts) < 2 or not weighs_sites:
        return
    for site in plan.strict:
        for part in parts:
            if plan.people(site, part).finest() is Grain.NONE:
                text = (
                    f"{site} has too few {part} participants, and products with covariates could bring their sum out "
                    f"of the pooled one; {_REMEDY}"
                )
                raise Withheld(text, Rule.WEIGHS_SMALL_PART, [site])


def require_no_clipping_at_strict_sites(plan: Plan, request: Request) -> None:
    """Forbid the numbers of the clipped form if any site is strict.

    Beside the plain sums, they are about the clipped people alone. For example, if one person is clipped, they show how
    far out that person lies, and can show their level of the target. An honest coordinator learns that too.
    """
    if request.statistic.name in _CLIPPING and plan.strict:
        text = (
            f"beside the plain sums it could describe one extreme person at {listing(plan.strict)}; "
            "a site can accept this with allow_dominant = true"
        )
        raise Withheld(text, Rule.CLIPPED_PEOPLE, plan.strict)


def require_level_safe_beside_sites(plan: Plan, query: Query) -> None:
    """Forbid a level's pooled sum of covariates if, less the sums of whole sites, it would rest on too few people.

    Too few is under the largest ``min_cell`` of any site. The rule is for queries without features, such as the cohort
    table's, whose rows for whole sites can leave without being cells. For example, three sites have only patients,
    and the others have 1 patient in all. The patients' total age, less those three sites' total ages, is that person's.
    """
    level = query.rows.level
    if level is None or query.views():
        return
    left = left_beside_sites(plan, query.rows)[level]
    if 0 < left < max(plan.min_cell.values()):
        text = f"beside the sites' own means, it would single out a few people at the level {level}"
        raise Withheld(text, Rule.LEVEL_BESIDE_SITES)
