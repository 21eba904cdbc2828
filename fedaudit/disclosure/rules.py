"""The rules of release. Each gate enforces them, and the coordinator consults them so as not to ask in vain."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from fedaudit.config.embedding import SERIES
from fedaudit.disclosure.cells import Cells, Grain
from fedaudit.disclosure.contrasts import check_contrasts, contrasts, sites_that_cover
from fedaudit.disclosure.dp.rules import judge_private
from fedaudit.disclosure.limits import UNLIMITED
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import key_of
from fedaudit.errors import listing
from fedaudit.inputs.parts import has_halves
from fedaudit.protocol.design import design_columns
from fedaudit.protocol.registry import Query, Release, Request, Scoring
from fedaudit.protocol.selection import HALVES, TRAINING_ROWS, Selection
from fedaudit.protocol.views import Step

PEOPLE_PER_DIMENSION = 3
"""A site or a level of the target releases its own covariance only if it has this many."""


def judge(plan: Plan, request: Request) -> Release:
    """The class in which a request's answer would be seen. Raises ``Withheld`` if it may not be."""
    if plan.study.dp:
        _check_features(plan, request)
        return judge_private(plan, request)
    widths = tuple(stage.width for view in request.query.views() for stage in view.lineage())
    entry = key_of(request.statistic, request.query, request.separately)
    kind = entry, widths, request.sites, request.excused
    if kind not in plan.rulings:
        try:
            _check_features(plan, request)
            _check_listed(plan, request)
            plan.rulings[kind] = judge_listed(plan, request)
        except Withheld as reason:
            plan.rulings[kind] = reason.copy()
    if not isinstance(ruling := plan.rulings[kind], Release):
        raise ruling.copy()
    return ruling


def _check_features(plan: Plan, request: Request) -> None:
    for view in request.query.views():
        # Region series serve only to scale what the study's models read.
        names = plan.study.embedding.models if view.features == SERIES else [view.features]
        if sites := plan.forbidding("features", names):
            raise Withheld(
                f"the policy of {listing(sites)} does not allow {listing(names)}", Rule.FEATURES_NOT_ALLOWED, sites
            )


def _check_listed(plan: Plan, request: Request) -> None:
    """Shapes are checked on the answer, and counts by the ``Quota``."""
    entry = plan.releases.get(key_of(request.statistic, request.query, request.separately))
    if entry is None or not set(request.sites) <= set(entry.sites or request.sites):
        raise Withheld(
            f"such a query of {request.statistic.name} is not on the study's list of releases", Rule.NOT_LISTED
        )
    widest = {stage.outline: stage.width for view in entry.query.views() for stage in view.lineage()}
    for view in request.query.views():
        if any(not 0 < stage.width <= widest[stage.outline] for stage in view.lineage()):
            raise Withheld(
                f"{view.describe()} does not have a width that the study's list of releases allows",
                Rule.WIDTH_NOT_LISTED,
            )


def judge_listed(plan: Plan, request: Request) -> Release:
    """What the policies and the head counts make of a request that is on the list."""
    query, declared = request.query, request.statistic.release
    probes = _check_halves(plan, query)
    holders = plan.sizes(query.rows)
    if not request.sites or len(holders.keys() & request.sites) < len(request.sites):
        raise Withheld(f"no site that takes part has such participants ({query.rows.name})", Rule.NOBODY_SELECTED)
    _check_views(plan, request)
    if isinstance(query, Scoring):
        _check_scoring(plan, request, query)
        return declared
    if declared is Release.COUNTS:
        _check_head_counts(plan, request)
        return declared

    is_total = not request.separately and len(request.sites) == len(holders)
    if not is_total and (declared is Release.POOLED or not request.separately):
        raise Withheld(f"{request.statistic.name} is released only as a sum over all sites", Rule.ONLY_AS_TOTAL)
    grains = _grains(plan, query)
    groups = list(contrasts(plan, query.rows, multiplied(plan, request), holders))
    is_hidden = (
        is_total
        and all(_hides_means(plan, request, sites) for sites in (holders, probes))
        and all(_hides(plan, group.people, request.excused) for group in groups)
        and _is_spread(plan, grains, request.excused)
    )
    if is_total:
        check_contrasts(plan, groups)
    if is_hidden:
        _check_pooled(plan, request, grains)
        return Release.POOLED
    _check_width(plan, request)
    for site in request.sites:
        _check_site(plan, request, site, grains)
    return Release.SITE


def multiplied(plan: Plan, request: Request) -> list[str]:
    """The covariates whose products with the features the answer holds."""
    names = list(request.query.covariates)
    stages = [stage for view in request.query.views() for stage in view.lineage()]
    for stage in stages if request.statistic.multiplies else ():
        held = plan.held_constant if stage.reweighed_stages() else ()
        names += [name for name in stage.step.design().covariates if name not in held] if stage.step else []
    return list(dict.fromkeys(names))


def _hides(plan: Plan, sites: Collection[str], excused: Collection[str]) -> bool:
    """Whether a sum over these sites is nobody's own. One whose share a harmonizer shrinks hides nobody.

    A reference site cannot be excused, since it alone can check that the harmonizer does not shrink all the others.
    """
    if any(harmonizer.reference in excused for harmonizer in plan.study.harmonizers.values()):
        return False
    weighty = [site for site in sites if site not in excused]
    return plan.hides(weighty) and (bool(weighty) or not sites)


def _check_head_counts(plan: Plan, request: Request) -> None:
    """They are summed over one fixed set of sites. Two sets that differ by a site would give that site's."""
    names = request.query.covariates
    telling = [site for site in plan.members if all(plan.counts[site].totals[name] for name in names)]
    if set(request.sites) != set(telling):
        raise Withheld(
            f"{request.statistic.name} is released only as a sum over all sites that tell those counts",
            Rule.ONLY_AS_TOTAL,
        )
    for site in () if plan.hides(telling) else telling:
        tables = [table for name in names for table in plan.counts[site].crossed.get(name, {}).values()]
        if any(0 < n < plan.policy[site].min_count for n in np.ravel(tables)):
            raise Withheld(f"it would show a count that {site} withholds", Rule.MIN_COUNT, [site])


def _check_scoring(plan: Plan, request: Request, query: Scoring) -> None:
    if not request.separately and set(request.sites) != plan.sizes(query.rows).keys():
        raise Withheld(f"{request.statistic.name} is released only as a sum over all sites", Rule.ONLY_AS_TOTAL)
    is_attributable = request.separately or not plan.hides(request.sites)
    by = query.by
    if is_attributable and (by or query.rows.level):
        _check_min_count(plan, request.sites, query.rows.within(plan.study))
    cells = [query.rows]
    if by and by == plan.study.target:
        cells = [query.rows.where(level) for level in plan.study.levels(by)]
    for sites in [[site] for site in request.sites] if request.separately else [request.sites]:
        for cell in cells:
            people = {site: plan.floor(site, cell) for site in sites}
            if any(n and sum(people.values()) < plan.min_cell[site] for site, n in people.items()):
                raise Withheld(
                    f"too few participants would be scored ({cell.name} rows of {listing(sites)})",
                    Rule.TOO_FEW_SCORED,
                    sites,
                )
        check_contrasts(plan, contrasts(plan, query.rows, [by] if by else [], sites))


def _steps(query: Query) -> list[Step]:
    return [step for view in query.views() for step in view.steps()]


def _check_halves(plan: Plan, query: Query) -> Collection[str]:
    """The sites whose probe half the answer tells about.

    That half has ``min_cell`` people and at most half of each level. So a combination of its sum with the cells of
    the training rows keeps, of each level, either those in it or the no fewer others: ``min_cell`` in all.
    """
    if not (halves := [rows for rows in query.selections() if rows.half]):
        return ()
    if not has_halves(plan.study) or any(rows.where(None) not in HALVES for rows in halves):
        raise Withheld("the study has no such half", Rule.NO_SUCH_HALF)
    has_target_products = query.rows.half and plan.study.target in query.covariates
    has_target_in_a_step = any(plan.study.target in step.design().covariates for step in _steps(query))
    if has_target_products or has_target_in_a_step:
        raise Withheld(
            f"no harmonizer with {plan.study.target} among its covariates is fitted on a half of the rows",
            Rule.HALF_WITH_TARGET,
        )
    if any(rows.level for rows in halves):
        raise Withheld(
            f'a half of the training rows is not divided by {plan.study.target} unless protocol = "disjoint"',
            Rule.HALF_BY_LEVEL,
        )
    probes = plan.sizes(HALVES[1])
    if small := [site for site, n in probes.items() if n < plan.min_cell[site]]:
        raise Withheld(f"{listing(small)} has too few participants to halve its training rows", Rule.SMALL_HALF, small)
    return probes


def _grains(plan: Plan, query: Query) -> dict[str, Grain]:
    """How finely the answer tells people apart, in each part of the split that it tells about.

    A step's fitted rows count too. Their residuals sum to about zero, which leaves a sum over the others.
    """
    grains = dict.fromkeys(plan.parts, Grain.NONE)
    for place, rows in enumerate(query.selections()):
        by_level = rows.level is not None or (place == 0 and plan.study.target in query.covariates)
        for part in rows.within(plan.study):
            grains[part] = max(grains[part], Grain.BY_LEVEL if by_level else Grain.WHOLE)
    return {part: grain for part, grain in grains.items() if grain}


def _is_harmonized(query: Query) -> bool:
    return any(step.reweighs for step in _steps(query))


def _cells(plan: Plan, query: Query, part: str) -> Cells:
    return plan.harmonized_cells[part] if _is_harmonized(query) else plan.cells[part]


def _too_few(plan: Plan, part: str, grain: Grain) -> str:
    return f"too few {part} participants" + f" in a level of {plan.study.target}" * (grain is Grain.BY_LEVEL)


def _check_pooled(plan: Plan, request: Request, grains: Mapping[str, Grain]) -> None:
    query = request.query
    for part, grain in grains.items():
        if plan.cells[part].pooled < grain:
            raise Withheld(f"the consortium has {_too_few(plan, part, grain)}", Rule.SMALL_POOLED_CELL)
        if _cells(plan, query, part).pooled < grain:
            small = [site for site in plan.members if plan.people(site, part).finest() < grain]
            small = [site for site in small if site in plan.strict] or small
            raise Withheld(
                f"{listing(small)} has {_too_few(plan, part, grain)}, and a harmonizer could bring their sum out of "
                "the pooled one; that site can accept this with allow_dominant = true",
                Rule.STEERABLE_CELL,
                small,
            )
    if _is_harmonized(query):
        _check_steerable_contrasts(plan, request)
    if request.statistic.is_covariance:
        _check_fitted_cells(plan, query)
    if (level := query.rows.level) is None:
        return
    by_part = [_levels_beside_others(plan, rows) for rows in _parts(plan, query.rows) if plan.sizes(rows.where(None))]
    _check_covariance(plan, request, level, {name: min(own[name] for own in by_part) for name in by_part[0]})
    if not query.views() and 0 < _levels_beside_others(plan, query.rows)[level] < max(plan.min_cell.values()):
        raise Withheld(
            f"beside the sites' own means, it would single out a few people at the level {level}",
            Rule.LEVEL_BESIDE_SITES,
        )


def _check_steerable_contrasts(plan: Plan, request: Request) -> None:
    """A coordinator can steer a harmonizer until a pooled sum is one site's. So it must be safe as that site's own."""
    for site in plan.strict:
        for description, people in contrasts(plan, request.query.rows, multiplied(plan, request), [site]):
            if 0 < sum(people.values()) < plan.min_cell[site]:
                raise Withheld(
                    f"at {site} {description}, and a harmonizer could bring their sum out of the pooled one; "
                    "that site can accept this with allow_dominant = true",
                    Rule.STEERABLE_CONTRAST,
                    [site],
                )


def _check_fitted_cells(plan: Plan, query: Query) -> None:
    """A pooled covariance shows how far each site's fit lies from that site's mean, and so the rows in between."""
    for rows in query.selections()[1:]:
        grain = Grain.BY_LEVEL if rows.level else Grain.WHOLE
        for site in plan.strict:
            for part in rows.within(plan.study):
                if plan.people(site, part).finest() < grain:
                    raise Withheld(
                        f"{site} has {_too_few(plan, part, grain)} for a covariance after a fit on them",
                        Rule.SMALL_FITTED_CELL,
                        [site],
                    )


def _check_width(plan: Plan, request: Request) -> None:
    width = max((view.narrowest for view in request.query.views()), default=0)
    if width and request.statistic.release is not Release.SITE:
        width = UNLIMITED  # it was not made to be a site's own, in any space
    for site in request.sites:
        limit = plan.limits[site]
        if limit.refusal and width > limit.width:
            raise limit.refusal.copy()


def _check_site(plan: Plan, request: Request, site: str, grains: Mapping[str, Grain]) -> None:
    query = request.query
    for part, grain in _grains_at_site(plan, request, grains).items():
        if _cells(plan, query, part).sites[site] < grain:
            raise Withheld(
                f"{site} has {_too_few(plan, part, grain)} for a release of its own, "
                "or its cell covers another site's small one",
                Rule.SMALL_SITE_CELL,
                [site],
            )
        if grain is Grain.BY_LEVEL:
            _check_min_count(plan, [site], [part])
    shown = [name for step in _steps(query) for name in step.shows()]
    if any(plan.counts[site].totals.get(name, ()) is None for name in shown):
        raise Withheld(f"it would show a count that {site} withholds", Rule.MIN_COUNT, [site])
    if request.separately and query.rows.level:
        _check_columns_by_level(plan, query, site)
    check_contrasts(plan, contrasts(plan, query.rows, multiplied(plan, request), [site]))
    covering = sites_that_cover(plan, query.rows, multiplied(plan, request)) if request.separately else set()
    if site in covering:
        raise Withheld(
            f"{site} covers another site that has too few participants at a level of a covariate",
            Rule.COVERS_CONTRAST,
            [site],
        )
    # Covariances over different unions of parts, as in folds, give that of each part.
    by_part = [plan.sizes(rows) for rows in _parts(plan, query.rows)]
    sizes = {holder: min(own[holder] for own in by_part if holder in own) for holder in plan.sizes(query.rows)}
    _check_covariance(plan, request, site, sizes, covering)


def _grains_at_site(plan: Plan, request: Request, grains: Mapping[str, Grain]) -> Mapping[str, Grain]:
    """The cells that a site needs for a release of its own.

    A cohort table's row, over all of a site's people, may leave whatever the size of its parts. In return, nothing may
    show the sum of a covariate over one part unless every part is a cell. A site's mean after a harmonizer shows that
    sum, so where the list has such means it is the cohort table that gives way.
    """
    query, whole = request.query, dict.fromkeys(plan.parts, Grain.WHOLE)
    if any(step.shows() for step in _steps(query)):
        return whole | dict(grains)
    if not _is_spread(plan, whole):
        return grains
    if not query.views() and grains == whole and not plan.harmonized_by_site.intersection(query.covariates):
        return {}
    if request.separately and not all(map(plan.study.levels, query.covariates)):
        return whole | dict(grains)
    return grains


def _check_columns_by_level(plan: Plan, query: Query, site: str) -> None:
    """A site's means by diagnosis tell a known participant's diagnosis as the consortium's do, from fewer people."""
    cap, people = plan.policy[site].column_cap, plan.floor(site, query.rows.where(None))
    has_one_level = plan.floor(site, query.rows) == people
    if cap and not has_one_level and any(view.width > cap * people for view in query.views()):
        raise Withheld(
            f"{site} has too few participants for so many columns, by its max_columns_per_person",
            Rule.COLUMNS_PER_PERSON,
            [site],
        )


def _parts(plan: Plan, rows: Selection) -> list[Selection]:
    return [*HALVES] if rows.half else [Selection(parts=(p,), level=rows.level) for p in rows.within(plan.study)]


def _check_min_count(plan: Plan, sites: Iterable[str], parts: Collection[str]) -> None:
    for site in sites:
        if any(0 < n < plan.policy[site].min_count for part in parts for n in plan.counts[site].levels[part]):
            raise Withheld(f"it would show a count that {site} withholds", Rule.MIN_COUNT, [site])


def _hides_means(plan: Plan, request: Request, sites: Collection[str]) -> bool:
    """Whether the differently weighted sums of these sites' means, which covariates give, leave each mean unknown."""
    query, study = request.query, plan.study
    if not query.views():
        return plan.hides(sites)
    # The target's plain sums are known, so its products within sites give those between sites too.
    weights = [name for name in query.covariates if request.statistic.weighs_sites or name == study.target]
    equations, width = len(design_columns(study.variables, weights)), max(view.narrowest for view in query.views())
    reduced = min(plan.policy[site].max_components for site in plan.members)
    # The means of sites with a wider limit may be known, and then hide nobody.
    limits = {site: plan.limits[site].width for site in sites}
    groups = ([site for site in sites if limits[site] <= limit] for limit in {*limits.values()} if limit < width)
    is_covered = not equations or all(plan.hides(group, equations) for group in groups)
    return is_covered and plan.hides(sites, equations * (width > reduced))


def _check_views(plan: Plan, request: Request) -> None:
    query = request.query
    fewest = plan.smallest_part
    if query.rows.half:
        fewest = min(fewest, *filter(None, (sum(plan.sizes(half).values()) for half in HALVES)))
    for view in [] if plan.allow_wide else query.views():
        unwilling = [site for site in plan.members if not plan.policy[site].allow_wide]
        if plan.widths[view.features] >= fewest:
            raise Withheld(
                f"{view.features} has {plan.widths[view.features]} columns and a part of the split has {fewest} "
                f"people, so its sums show who took part; allow_wide is not set at {listing(unwilling)}",
                Rule.WIDE_FEATURES,
                unwilling,
            )
        # Covariances over two sets of rows give those over their difference, such as the test rows or one fold.
        if request.statistic.is_covariance and view.width > plan.study.components and query.rows != TRAINING_ROWS:
            raise Withheld(
                f"covariances of more than {plan.study.components} columns leave for the training rows alone; "
                f"allow_wide is not set at {listing(unwilling)}",
                Rule.WIDE_COVARIANCE,
                unwilling,
            )
    for rows in request.query.selections()[1:]:
        if refusal := too_few_to_fit(plan, request.sites, rows):
            raise refusal


def too_few_to_fit(plan: Plan, sites: Iterable[str], rows: Selection) -> Withheld | None:
    small = [site for site in sites if plan.floor(site, rows) < plan.min_cell[site]]
    return (
        Withheld(f"{listing(small)} would be fitted on too few participants ({rows.name})", Rule.TOO_FEW_TO_FIT, small)
        if small
        else None
    )


def _is_spread(plan: Plan, grains: Mapping[str, Grain], excused: Collection[str] = ()) -> bool:
    """Whether enough nodes share in each pooled cell. Every level counts: the others are one subtraction away."""
    return all(
        _hides(plan, plan.sizes(Selection(parts=(part,), level=level)), excused)
        for part, grain in grains.items()
        for level in (plan.study.levels(plan.study.target) if grain is Grain.BY_LEVEL else [None])
    )


def _levels_beside_others(plan: Plan, rows: Selection) -> dict[str, int]:
    """How many people stay in each level's sum when whole sites' sums are added or subtracted at will."""
    levels = plan.study.levels(plan.study.target)
    table = np.array([[plan.floor(site, rows.where(level)) for level in levels] for site in plan.members])
    return dict(zip(levels, np.minimum(table, table.sum(axis=1, keepdims=True) - table).sum(axis=0), strict=True))


def _check_covariance(
    plan: Plan, request: Request, name: str, sizes: Mapping[str, int], withheld: Collection[str] = ()
) -> None:
    """The group ``name`` must be large enough, and so must what is left of the total after all the large ones.

    ``withheld`` are the groups that keep their covariance for another reason.
    """
    if not (request.statistic.is_covariance and request.statistic.release is Release.SITE):
        return
    width = max(view.width for view in request.query.views())
    needed = PEOPLE_PER_DIMENSION * width
    if plan.column_cap:
        # Beside another group's covariance, each entry tells about a known person as one column of a mean does.
        needed = max(needed, round(width * (width + 1) / 2 / plan.column_cap))
    held_back = sum(sizes[group] for group in withheld)
    for group in sorted(sizes.keys() - withheld, key=lambda group: (sizes[group], group)):
        if sizes[group] >= needed and not 0 < held_back < needed:
            return
        if group == name:
            raise Withheld(
                f"the covariance of {name} would rest on, or expose, fewer than {needed} participants",
                Rule.SMALL_COVARIANCE,
                [name] if name in plan.members else [],
            )
        held_back += sizes[group]
