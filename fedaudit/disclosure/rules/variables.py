"""Rules on the number of variables that are multiplied with the features.

Each column of variables is one more equation for people's rows. For example, with 24 columns and 24 test participants,
whoever knows their variables could solve the products of all rows, less those of the training rows, for their features.
So a group needs three people for each column.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator

from fedaudit.config.study import Study
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules.reach import is_harmonized, multiplied_covariates, pieces_of
from fedaudit.protocol.design import Design, design_columns, harmonizer_design
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import Selection

_PEOPLE_PER_COLUMN = 3
_USUAL_MODEL = 2
"""A harmonizer may model this many columns, such as age and sex, in any group that is large enough to leave."""
_REMEDY = "give the study fewer covariates, other variables, levels or knots"


def require_few_variables(plan: Plan, request: Request) -> None:
    """Forbid products with variables, unless each group that they are about has three people for each column.

    People are counted over the consortium. Those at the coordinator's own node count only if there are no others, since
    it can subtract their share.
    """
    columns = _columns_multiplied(plan, request)
    for rows in _groups(plan, request):
        sizes = plan.sizes(rows)
        unknown = sum(n for site, n in sizes.items() if site not in plan.at_coordinator)
        people = unknown or sum(sizes.values())
        if 0 < people < _PEOPLE_PER_COLUMN * columns:
            raise Withheld(_too_many("the consortium", people, rows, columns), Rule.MANY_VARIABLES)


def require_few_variables_safe_from_steering(plan: Plan, request: Request) -> None:
    """Forbid products of harmonized features with the query's variables, if a strict site has too few people for them.

    Each harmonizer weighs the sites differently. For example, of three sites, the raw products and those after two
    harmonizers give each site's own.
    """
    query = request.query
    if not (query.covariates and is_harmonized(query)):
        return
    _require_people_at_strict_sites(plan, pieces_of(plan, query.rows), columns_of_query(plan, request))


def require_small_models_at_strict_sites(plan: Plan, request: Request) -> None:
    """Forbid an answer after a harmonizer whose model has too many columns for a strict site's people.

    A site's scale depends on the variance of x − zβ, and the coordinator chooses β. For example, with 15 columns and 16
    people it can make zβ zero for all but one person. The site's means and variances after the harmonizer then give
    that person's features.

    One such site stops the answers of all sites, since the total less the others' would be its own.
    """
    columns = _columns_modelled(plan, request)
    if columns <= _USUAL_MODEL:
        return
    groups = list(request.query.fitted_rows())
    if request.statistic.multiplies:
        groups.append(request.query.rows)
    for group in groups:
        _require_people_at_strict_sites(plan, _pieces_at_every_level(plan, group), columns, at_least=_USUAL_MODEL)


def _require_people_at_strict_sites(plan: Plan, pieces: Iterable[Selection], columns: int, at_least: int = 0) -> None:
    """Raise if a strict site has under three people for each column in one of the pieces.

    ``at_least`` only words the refusal. It is how many columns the caller lets pass in any group.
    """
    for rows in pieces:
        for site, people in plan.sizes(rows).items():
            if site in plan.strict and people < _PEOPLE_PER_COLUMN * columns:
                raise Withheld(_too_many(site, people, rows, columns, at_least), Rule.MANY_VARIABLES, [site])


def columns_of_query(plan: Plan, request: Request) -> int:
    """The columns that count for the query's own variables and splines."""
    return _columns_counted(plan.study, request.query.covariates, [request.query.design()])


def _columns_multiplied(plan: Plan, request: Request) -> int:
    """The columns that count for all the variables and splines whose products with the features the answer holds."""
    query = request.query
    if plan.is_held or not query.views():
        return 0
    designs = [query.design()]
    if request.statistic.multiplies:
        designs += [step.design() for step in query.steps()]
    return _columns_counted(plan.study, multiplied_covariates(plan, request), designs)


def _columns_modelled(plan: Plan, request: Request) -> int:
    """The columns that count for the steps' models, if a site is weighed by them or sends its own variance after them.

    A variable that the sites hold constant adds none after a harmonizer, but a reference site's variance has it.
    """
    query = request.query
    if is_harmonized(query):
        constant = plan.held_constant
    elif request.separately and request.statistic.multiplies:
        constant = ()
    else:
        return 0
    designs = [step.design() for step in query.steps()]
    modelled = {name for design in designs for name in design.covariates}
    columns = _columns_counted(plan.study, modelled, designs)
    return columns - sum(_widths_of_variables(plan.study, modelled.intersection(constant)).values())


def _columns_counted(study: Study, variables: Collection[str], designs: Iterable[Design]) -> int:
    """The columns of these variables and of the designs' splines, and of all that come earlier in the study's order.

    So whatever passes is the target or among the first few of that order, however many queries there are. For example,
    the spline of a second harmonizer counts together with that of the first, if their knots differ.
    """
    counted = _widths_of_variables(study, variables) | _widths_of_splines(study, designs)
    in_order = _widths_in_order(study)
    last = max((place for place, term in enumerate(in_order) if term in counted), default=0)
    counted |= dict(list(in_order.items())[:last])
    return sum(counted.values())


def _widths_in_order(study: Study) -> dict[Hashable, int]:
    """The covariates, the nuisance, each harmonizer's splines, and then the other variables.

    The target is left out. Many queries have it alone, and it counts only in those that have it.
    """
    widths = _widths_of_variables(study, [*study.covariates, *study.nuisance])
    widths |= _widths_of_splines(study, [harmonizer_design(study, name) for name in study.harmonizers])
    widths |= _widths_of_variables(study, study.variables)
    widths.pop(study.any_target, None)
    return widths


def _widths_of_variables(study: Study, names: Iterable[str]) -> dict[Hashable, int]:
    return {name: len(design_columns(study.variables, [name])) for name in names}


def _widths_of_splines(study: Study, designs: Iterable[Design]) -> dict[Hashable, int]:
    """How many terms each spline adds. A spline is known by its covariate and its knots."""
    widths: dict[Hashable, int] = {}
    for design in designs:
        columns = design_columns(study.variables, design.covariates)
        for column, knots in design.splines:
            widths[columns[column], knots] = len(knots) - 2
    return widths


def _groups(plan: Plan, request: Request) -> Iterator[Selection]:
    """The smallest groups whose products can follow from the answer.

    If the query multiplies its own variables at one level of the target, every level counts. For example, the products
    of all training rows, less those of the controls, are those of the patients.
    """
    query = request.query
    for rows in query.selections():
        yield from pieces_of(plan, rows.where(None))
    if query.covariates and query.rows.level:
        yield from _pieces_at_every_level(plan, query.rows)


def _pieces_at_every_level(plan: Plan, rows: Selection) -> Iterator[Selection]:
    """The pieces of these rows. If they are of one level of the target, those of the others follow by subtraction."""
    if rows.level is None:
        yield from pieces_of(plan, rows)
        return
    for level in plan.study.levels(plan.study.target):
        yield from pieces_of(plan, rows.where(level))


def _too_many(holder: str, people: int, rows: Selection, columns: int, at_least: int = 0) -> str:
    allowed = max(people // _PEOPLE_PER_COLUMN, at_least)
    return (
        f"{holder} has {people} participants to count in the group '{rows.name}', which allows at most "
        f"{allowed} columns of variables, and this takes {columns}; {_REMEDY}"
    )
