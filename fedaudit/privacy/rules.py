"""The rules of release. Each gate enforces them, and the coordinator consults them so as not to ask in vain."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from fedaudit.config.embedding import SERIES
from fedaudit.core.registry import Query, Release, Request
from fedaudit.core.selection import HALVES, Selection
from fedaudit.core.views import Step, design_columns
from fedaudit.data.parts import FIT, PROBE, has_halves
from fedaudit.errors import listing
from fedaudit.privacy.cells import Grain
from fedaudit.privacy.dp.rules import judge_private
from fedaudit.privacy.limits import UNLIMITED
from fedaudit.privacy.plan import Plan, Withheld

UNKNOWNS_PER_SUM = 3
"""A non-linear map of n people in k dimensions may have n × k / 3 sums. With n × k, they can be solved for the rows."""


def judge(plan: Plan, request: Request) -> Release:
    """The class in which a request's answer would be seen. Raises ``Withheld`` if it may not be."""
    query = request.query
    views = tuple(view.outline for view in query.views())
    kind = request.statistic.name, query.rows, query.covariates, views, request.sites, request.separately
    if kind not in plan.rulings:
        try:
            plan.rulings[kind] = _judge(plan, request)
        except Withheld as reason:
            plan.rulings[kind] = str(reason)
    if not isinstance(ruling := plan.rulings[kind], Release):
        raise Withheld(ruling)
    return ruling


def _judge(plan: Plan, request: Request) -> Release:
    query, declared, study = request.query, request.statistic.release, plan.study
    _check_allowed(plan, request)
    if study.dp:
        return judge_private(plan, request)
    if declared is Release.PRIVATE:
        raise Withheld(f"{request.statistic.name} belongs to dp mode")
    if query.rows.level not in (None, *study.levels(study.target)):
        raise Withheld("the study has no such level")
    if not set(query.covariates) <= set(study.variables):
        raise Withheld("the study has no such covariate")
    probes = _check_halves(plan, query)
    holders = plan.sizes(query.rows)
    if not request.sites or len(holders.keys() & request.sites) < len(request.sites):
        raise Withheld(f"no site that takes part has such participants ({query.rows.name})")
    _check_views(plan, request)
    if declared is Release.COUNTS:
        if request.separately or not plan.hides(request.sites):
            _check_min_count(plan, request.sites, query.rows.within(study))
        return declared

    is_total = not request.separately and len(request.sites) == len(holders)
    if declared is Release.POOLED and not is_total:
        raise Withheld(f"{request.statistic.name} is released only as a sum over all sites")
    grains, contrasts = _grains(plan, query), list(_contrasts(plan, query, holders))
    is_hidden = all(_hides_means(plan, request, sites) for sites in (holders, probes))
    if is_total and is_hidden and all(plan.hides(people) for _, people in contrasts) and _is_spread(plan, grains):
        _check_pooled(plan, request, grains)
        _check_contrasts(plan, contrasts)
        return Release.POOLED
    _check_width(plan, request)
    for site in request.sites:
        _check_site(plan, request, site, grains)
    sizes = [holders[site] for site in request.sites]
    _check_solvable(query, min(sizes) if request.separately else sum(sizes))
    return Release.SITE


def _check_allowed(plan: Plan, request: Request) -> None:
    serves = request.statistic.serves
    if serves and (sites := plan.forbidding("analyses", serves)):
        raise Withheld(f"{request.statistic.name} serves no analysis that the policy of {listing(sites)} allows")
    for view in request.query.views():
        # Region series serve only to scale what the study's models read.
        names = plan.study.embedding.models if view.features == SERIES else [view.features]
        if sites := plan.forbidding("features", names):
            raise Withheld(f"the policy of {listing(sites)} does not allow {listing(names)}")


def _steps(query: Query) -> list[Step]:
    return [stage.step for view in query.views() for stage in view.lineage() if stage.step]


def _selections(query: Query) -> list[Selection]:
    return [query.rows, *filter(None, (step.fitted_on() for step in _steps(query)))]


def _check_halves(plan: Plan, query: Query) -> Collection[str]:
    """The sites whose probe half the answer tells about.

    That half has ``min_cell`` people and at most half of each level. So a combination of its sum with the cells of
    the training rows keeps, of each level, either those in it or the no fewer others: ``min_cell`` in all.
    """
    if not (halves := [rows for rows in _selections(query) if rows.half]):
        return ()
    if not has_halves(plan.study) or any(rows.where(None) not in HALVES for rows in halves):
        raise Withheld("the study has no such half")
    if any(rows.level for rows in halves) or (query.rows.half and plan.study.target in query.covariates):
        raise Withheld(
            f'a half of the training rows is not divided by {plan.study.target} unless protocol = "disjoint"'
        )
    probes = plan.sizes(HALVES[1])
    if small := [site for site, n in probes.items() if n < plan.min_cell[site]]:
        raise Withheld(f"{listing(small)} has too few participants to halve its training rows")
    return probes


def _grains(plan: Plan, query: Query) -> dict[str, Grain]:
    """How finely the answer tells people apart, in each part of the split that it tells about.

    A step's fitted rows count too. Their residuals sum to about zero, which leaves a sum over the others.
    """
    grains = dict.fromkeys(plan.parts, Grain.NONE)
    for place, rows in enumerate(_selections(query)):
        by_level = rows.level is not None or (place == 0 and plan.study.target in query.covariates)
        for part in rows.within(plan.study):
            grains[part] = max(grains[part], Grain.BY_LEVEL if by_level else Grain.WHOLE)
    return {part: grain for part, grain in grains.items() if grain}


def _too_few(plan: Plan, part: str, grain: Grain) -> str:
    return f"too few {part} participants" + f" in a level of {plan.study.target}" * (grain is Grain.BY_LEVEL)


def _check_pooled(plan: Plan, request: Request, grains: Mapping[str, Grain]) -> None:
    query = request.query
    for part, grain in grains.items():
        if plan.cells[part].pooled < grain:
            raise Withheld(f"the consortium has {_too_few(plan, part, grain)}")
    _check_solvable(query, sum(plan.sizes(query.rows).values()))
    if (level := query.rows.level) is None:
        return
    by_part = [_levels_beside_others(plan, rows) for rows in _parts(plan, query.rows) if plan.sizes(rows.where(None))]
    _check_covariance(request, level, {name: min(own[name] for own in by_part) for name in by_part[0]})
    if not query.views() and 0 < _levels_beside_others(plan, query.rows)[level] < max(plan.min_cell.values()):
        raise Withheld(f"beside the sites' own means, it would single out a few people at the level {level}")


def _check_width(plan: Plan, request: Request) -> None:
    width = max((view.narrowest for view in request.query.views()), default=0)
    if width and request.statistic.release is not Release.SITE:
        width = UNLIMITED  # it was not made to be a site's own, in any space
    for site in request.sites:
        if width > plan.limits[site].width:
            raise Withheld(plan.limits[site].why)


def _check_site(plan: Plan, request: Request, site: str, grains: Mapping[str, Grain]) -> None:
    query, whole = request.query, dict.fromkeys(plan.parts, Grain.WHOLE)
    # A cohort table's row, over all of a site's people, may leave whatever the size of its parts. In return, nothing
    # may show the sum of a covariate over one part unless every part is a cell.
    if _is_spread(plan, whole):
        is_own = request.separately or len(request.sites) < len(plan.members)
        if not query.views() and grains == whole:
            grains = {}
        elif is_own and not all(map(plan.study.levels, query.covariates)):
            grains = whole | dict(grains)
    if shown := [name for step in _steps(query) for name in step.shows()]:
        grains = whole | dict(grains)
        if any(plan.counts[site].totals.get(name, ()) is None for name in shown):
            raise Withheld(f"it would show a count that {site} withholds")
    for part, grain in grains.items():
        if plan.cells[part].sites[site] < grain:
            raise Withheld(
                f"{site} has {_too_few(plan, part, grain)} for a release of its own, "
                "or its cell covers another site's small one"
            )
        if grain is Grain.BY_LEVEL:
            _check_min_count(plan, [site], [part])
    _check_contrasts(plan, _contrasts(plan, query, [site]))
    # Covariances over different unions of parts, as in folds, give that of each part.
    by_part = [plan.sizes(rows) for rows in _parts(plan, query.rows)]
    sizes = {holder: min(own[holder] for own in by_part if holder in own) for holder in plan.sizes(query.rows)}
    _check_covariance(request, site, sizes)


def _parts(plan: Plan, rows: Selection) -> list[Selection]:
    return [*HALVES] if rows.half else [Selection(parts=(p,), level=rows.level) for p in rows.within(plan.study)]


def _check_min_count(plan: Plan, sites: Iterable[str], parts: Collection[str]) -> None:
    for site in sites:
        if any(0 < n < plan.policy[site].min_count for part in parts for n in plan.counts[site].levels[part]):
            raise Withheld(f"it would show a count that {site} withholds")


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
    # Sums over all rows and over training rows give those over test rows, so the smallest part decides.
    groups = [*(Selection(parts=(part,)) for part in plan.parts), *(HALVES if request.query.rows.half else ())]
    fewest = min(filter(None, (sum(plan.sizes(rows).values()) for rows in groups)))
    for view in request.query.views():
        unwilling = [site for site in plan.members if not plan.policy[site].allow_wide]
        if unwilling and plan.widths[view.features] >= fewest:
            raise Withheld(
                f"{view.features} has {plan.widths[view.features]} columns and a part of the split has {fewest} "
                f"people, so its sums show who took part; allow_wide is not set at {listing(unwilling)}"
            )
    for rows in _selections(request.query)[1:]:
        if small := [site for site in request.sites if plan.floor(site, rows) < plan.min_cell[site]]:
            raise Withheld(f"{listing(small)} would be fitted on too few participants ({rows.name})")


def _is_spread(plan: Plan, grains: Mapping[str, Grain]) -> bool:
    """Whether enough nodes share in each pooled cell. Every level counts: the others are one subtraction away."""
    return all(
        plan.hides(plan.sizes(Selection(parts=(part,), level=level)))
        for part, grain in grains.items()
        for level in (plan.study.levels(plan.study.target) if grain is Grain.BY_LEVEL else [None])
    )


Contrast = tuple[str, Mapping[str, int]]
"""A description, and how many people at each site are behind it."""


def _contrasts(plan: Plan, query: Query, sites: Collection[str]) -> Iterator[Contrast]:
    """The groups that a product with a categorical covariate sums over.

    They are the people at a level; and, after means by site or by target are subtracted, the minority in each.
    """
    study = plan.study
    targets = [place for place, level in enumerate(study.levels(study.target)) if query.rows.level in (None, level)]
    for name in (name for name in query.covariates if name != study.target):
        for part in (FIT, PROBE) if query.rows.half else query.rows.within(study):
            for place, level in enumerate(study.levels(name)):
                tables = np.array([plan.counts[site].crossed[name][part] for site in sites])[:, targets or [0]]
                at, other = tables[:, :, place], tables.sum(axis=2) - tables[:, :, place]
                for people in (at.sum(1), np.minimum(at.sum(1), other.sum(1)), np.minimum(at, other).sum(1)):
                    text = f"too few {part} participants tell {name} = {level} from the rest"
                    yield text, {site: int(n) for site, n in zip(sites, people, strict=True) if n}


def _check_contrasts(plan: Plan, contrasts: Iterable[Contrast]) -> None:
    for text, people in contrasts:
        if any(sum(people.values()) < plan.min_cell[site] for site in people):
            raise Withheld(f"{text}; merge rare levels, or take that variable out of the covariates")


def _check_solvable(query: Query, n: int) -> None:
    for view in query.views():
        if view.width > max(view.narrowest, n * view.narrowest // UNKNOWNS_PER_SUM):
            raise Withheld(f"{view.width} sums over {n} participants could be solved for their rows")


def _levels_beside_others(plan: Plan, rows: Selection) -> dict[str, int]:
    """How many people stay in each level's sum when whole sites' sums are added or subtracted at will."""
    levels = plan.study.levels(plan.study.target)
    table = np.array([[plan.floor(site, rows.where(level)) for level in levels] for site in plan.members])
    return dict(zip(levels, np.minimum(table, table.sum(axis=1, keepdims=True) - table).sum(axis=0), strict=True))


def _check_covariance(request: Request, name: str, sizes: Mapping[str, int]) -> None:
    """The group ``name`` must be large enough, and so must what is left of the total after all the large ones."""
    needed = request.statistic.rows_per_dimension * max((view.width for view in request.query.views()), default=0)
    held_back = 0
    for group in sorted(sizes, key=lambda group: (sizes[group], group)):
        if sizes[group] >= needed and not 0 < held_back < needed:
            return
        if group == name:
            raise Withheld(f"the covariance of {name} would rest on, or expose, fewer than {needed} participants")
        held_back += sizes[group]
