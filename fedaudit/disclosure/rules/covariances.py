"""Rules for the covariance of one site, or of one level of the target.

The covariance of n people in k columns shows the space that their rows span, unless n is well above k. So a group
needs 3k people, and under a cap on columns usually many more. Since the total is known too, the groups that keep their
covariances must together have that many people as well.

These rules apply to statistics that are declared ``is_covariance`` and ``of_one_group``, as every plug-in's covariance
is. Other covariances are limited by the rules in ``columns`` alone.
"""

from collections.abc import Collection, Mapping

from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules.contrasts import sites_that_keep_products
from fedaudit.disclosure.rules.reach import left_beside_sites, pieces_of, staying_at
from fedaudit.disclosure.rules.variables import columns_of_query
from fedaudit.inputs.reserve import FEWEST
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import Selection

PEOPLE_PER_DIMENSION = 3
"""A site or a level of the target releases its own covariance only if it has this many people for each column."""


def require_enough_people_at_site(plan: Plan, request: Request, site: str) -> None:
    """Forbid a site's covariance if the site has too few people, or is needed to cover sites that have.

    For example, 20 columns take 60 people. Of sites with 40, 70, 90 and 200, the first has too few. The second keeps
    its covariance too, or the total less the other three would be the first's. With folds, each site is counted
    by its smallest fold.

    After ``blend`` has aligned components, a site is counted by the smallest reserve that it may have. Its covariances
    before and after would give its map, and so the covariance of those few people. A large site can have a small
    reserve, which it kept from an earlier run.

    A site that answers for one level must pass at each of its levels. For example, its covariance of everyone, less
    that of its 288 controls, would be that of its 12 patients.

    Whoever holds all the rows already gets ``own_moments`` of any number of people, to fit again without each site.
    """
    if plan.is_held and request.statistic.name == "own_moments":
        return
    if not _is_covariance_of_a_group(request):
        return
    rows = request.query.rows
    groups = [rows]
    if request.separately and rows.level:
        groups = [rows.where(level) for level in plan.study.levels(plan.study.target)]
    needed = _people_needed(plan, request)
    keeping_products = sites_that_keep_products(plan, request)
    for group in groups:
        sizes = _smallest_pieces(plan, request, group)
        already = sizes.keys() & keeping_products
        if site in _groups_that_keep_covariance(sizes, needed, already, plan.at_coordinator):
            raise Withheld(_too_few(site, needed), Rule.SMALL_COVARIANCE, [site])


def _smallest_pieces(plan: Plan, request: Request, rows: Selection) -> dict[str, int]:
    """For each site that has such rows, the fewest of them whose covariance can follow."""
    in_pieces = [plan.sizes(piece) for piece in pieces_of(plan, rows)]
    sizes = {}
    for site in plan.sites_with(rows):
        sizes[site] = min(in_piece[site] for in_piece in in_pieces if site in in_piece)
    if any(step.aligns_reserve() for step in request.query.steps()):
        for site, n in sizes.items():
            sizes[site] = min(n, max(plan.min_cell[site], FEWEST))
    return sizes


def require_enough_people_at_level(plan: Plan, request: Request) -> None:
    """Forbid a level's pooled covariance if the level has too few people, or is needed to cover levels that have.

    Only those count who stay in the sum when whole sites are subtracted from it. For example, 20 columns take 60
    people. If each of four sites has 50 patients and 10 controls, 40 people stay, and so the covariance of neither
    level leaves.
    """
    rows = request.query.rows
    if rows.level is None or not _is_covariance_of_a_group(request):
        return
    pieces = [piece for piece in pieces_of(plan, rows) if plan.sites_with(piece.where(None))]
    left_in_pieces = [left_beside_sites(plan, piece) for piece in pieces]
    sizes = {}
    for level in plan.study.levels(plan.study.target):
        sizes[level] = min(left[level] for left in left_in_pieces)
    needed = _people_needed(plan, request)
    elsewhere = [staying_at(plan, piece, set(plan.members) - plan.at_coordinator) for piece in pieces]
    known = [level for level in sizes if not all(staying[level] for staying in elsewhere)]
    if rows.level in _groups_that_keep_covariance(sizes, needed, known=known):
        raise Withheld(_too_few(rows.level, needed), Rule.SMALL_COVARIANCE)


def _is_covariance_of_a_group(request: Request) -> bool:
    return request.statistic.is_covariance and request.statistic.of_one_group


def _people_needed(plan: Plan, request: Request) -> int:
    """Three for each column, and under a cap on columns enough for each entry to count as a column.

    Beside another group's covariance, each entry tells about a known person as one column of a mean does. For example,
    20 columns have 210 entries, which at 0.05 columns for each person take 4,200 people.

    The query's covariates are columns too. For example, the products of 11 covariates with the features, and the mean,
    would give the rows of 12 people to whoever knows their covariates.
    """
    width = max(view.width for view in request.query.views())
    width += columns_of_query(plan, request)
    needed = PEOPLE_PER_DIMENSION * width
    if plan.column_cap:
        entries = width * (width + 1) / 2
        needed = max(needed, round(entries / plan.column_cap))
    return needed


def _groups_that_keep_covariance(
    sizes: Mapping[str, int], needed: int, already: Collection[str] = (), known: Collection[str] = ()
) -> set[str]:
    """The groups that are too small, and the smallest others until those together have ``needed`` people.

    ``already`` are the groups that keep their covariances for another reason. The coordinator can subtract the
    ``known`` ones, so those cover nobody.
    """
    keeping = set(already)
    people_kept = sum(sizes[kept] for kept in keeping)
    unknown_kept = sum(sizes[kept] for kept in keeping if kept not in known)
    for group in sorted(sizes.keys() - keeping, key=lambda group: (sizes[group], group)):
        needs_cover = 0 < people_kept < needed or 0 < unknown_kept < needed
        if sizes[group] >= needed and not needs_cover:
            break
        keeping.add(group)
        people_kept += sizes[group]
        if group not in known:
            unknown_kept += sizes[group]
    return keeping


def _too_few(group: str, needed: int) -> str:
    return f"the covariance of {group} would rest on, or expose, fewer than {needed} participants"
