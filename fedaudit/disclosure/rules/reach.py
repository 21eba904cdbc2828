"""What an answer tells about, which can be more than its query selects. The rules ask these questions of a request."""

from collections.abc import Iterable

from fedaudit.config.study import Study
from fedaudit.disclosure.cells import Grain
from fedaudit.disclosure.plan import Plan
from fedaudit.protocol.registry import Query, Request
from fedaudit.protocol.selection import HALVES, Selection


def grains_shown(plan: Plan, query: Query) -> dict[str, Grain]:
    """How finely the answer tells people apart, in each part of the split that it tells about.

    It tells them apart by level if it selects one level, or has the target among its covariates. The rows on which a
    step is fitted count too: their residuals sum to about zero, which leaves a sum over the other rows.

    For example, the test rows' mean, after a harmonizer that is fitted on the training controls, shows the test rows
    as a whole and the training rows by level.
    """
    own_grain = grain_of(query.rows)
    if plan.study.target in query.covariates:
        own_grain = Grain.BY_LEVEL
    grains = dict.fromkeys(plan.parts, Grain.NONE)
    for part in query.rows.within(plan.study):
        grains[part] = own_grain
    for rows in query.fitted_rows():
        for part in rows.within(plan.study):
            grains[part] = max(grains[part], grain_of(rows))
    return {part: grain for part, grain in grains.items() if grain is not Grain.NONE}


def grain_of(rows: Selection) -> Grain:
    """The grain that a plain sum over these rows needs."""
    return Grain.WHOLE if rows.level is None else Grain.BY_LEVEL


def multiplied_covariates(plan: Plan, request: Request) -> list[str]:
    """The covariates whose products with the features the answer holds.

    They are the query's own covariates, and those of its steps if the statistic squares or multiplies features. For
    example, after a step that turns x into x − β · sex, the sum of squares holds the term −2β Σ x · sex. From a
    harmonizer on, a covariate in ``plan.held_constant`` is the same for everyone at a site, and so adds no such term.
    """
    names = list(request.query.covariates)
    if request.statistic.multiplies:
        for view in request.query.views():
            for stage in view.lineage():
                if stage.step is None:
                    continue
                constant = plan.held_constant if stage.is_harmonized else ()
                names += [name for name in stage.step.design().covariates if name not in constant]
    return list(dict.fromkeys(names))


def further_variables(study: Study, names: Iterable[str]) -> list[str]:
    """Those that are neither covariates nor a target with levels. A continuous target always counts as one."""
    usual = {*study.covariates, study.target} - {study.continuous_target}
    return [name for name in names if name not in usual]


def is_harmonized(query: Query) -> bool:
    """Whether any view has a step that scales the features differently at each site."""
    return any(view.is_harmonized for view in query.views())


def halves_used(query: Query) -> list[Selection]:
    """The halves that the query selects, or on which its steps are fitted."""
    return [rows for rows in query.selections() if rows.half]


def pieces_of(plan: Plan, rows: Selection) -> list[Selection]:
    """The smallest groups whose sums can follow from sums over such rows: each of their parts, or both halves.

    For example, sums over the training rows of five different folds give the sum over each single fold.
    """
    if rows.half:
        return list(HALVES)
    return [Selection(parts=(part,), level=rows.level) for part in rows.within(plan.study)]


def left_beside_sites(plan: Plan, rows: Selection) -> dict[str, int]:
    """For each level of the target, the fewest people who stay in its pooled sum if whole sites' sums are subtracted.

    At each site either the people at that level stay or, once the site's sum is subtracted, all its other people do.
    For example, a site with 30 patients and 2 controls adds 2 to the patients' number, and 2 to the controls'.
    The people at the coordinator's own node count only if no others stay.
    """
    everyone = staying_at(plan, rows, plan.members)
    unknown = staying_at(plan, rows, set(plan.members) - plan.at_coordinator)
    return {level: unknown[level] or everyone[level] for level in everyone}


def staying_at(plan: Plan, rows: Selection, sites: Iterable[str]) -> dict[str, int]:
    """What these sites add to ``left_beside_sites``."""
    levels = plan.study.levels(plan.study.target)
    left = dict.fromkeys(levels, 0)
    for site in sites:
        people = {level: plan.floor(site, rows.where(level)) for level in levels}
        for level, at_level in people.items():
            at_other_levels = sum(people.values()) - at_level
            left[level] += min(at_level, at_other_levels)
    return left


def too_few_people(plan: Plan, part: str, grain: Grain) -> str:
    """The words for a cell that is too small, as in "too few test participants in a level of diagnosis"."""
    if grain is Grain.BY_LEVEL:
        return f"too few {part} participants in a level of {plan.study.target}"
    return f"too few {part} participants"
