"""Rules on the number of columns for each person.

Someone who holds a person's features can tell from means and covariances whether that person took part, and at which
level of the target. The more columns there are for each person, the surer they can be. These rules keep that small.
They do not remove it.

Two more limits on columns are elsewhere. ``Plan.widths`` applies ``max_columns_per_person`` to whole feature sets, and
``site_releases.require_width_within_limits`` applies ``max_components`` to a site's own answers. Columns of variables
are counted in ``variables``.
"""

from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.errors import listing
from fedaudit.protocol.registry import Query, Request
from fedaudit.protocol.selection import HALVES, TRAINING_ROWS


def require_fewer_columns_than_people(plan: Plan, query: Query) -> None:
    """Forbid a feature set with as many columns as the smallest part has people, unless all sites set ``allow_wide``.

    People are counted over the whole consortium, and a half counts as a part where the query selects one. Columns are
    those in which the set is audited, before any step. For example, with 535 training and 232 test participants a set
    of 116 columns passes, and nothing leaves of one with 232.
    """
    if plan.allow_wide:
        return
    group_sizes = [plan.smallest_part]
    if query.rows.half:
        group_sizes += [plan.total(half) for half in HALVES if plan.total(half)]
    fewest = min(group_sizes)
    for view in query.views():
        width = plan.widths[view.features]
        if width >= fewest:
            sites = _without_allow_wide(plan)
            text = (
                f"{view.features} has {width} columns and a part of the split has {fewest} people, "
                f"so its sums show who took part; allow_wide is not set at {listing(sites)}"
            )
            raise Withheld(text, Rule.WIDE_FEATURES, sites)


def require_training_rows_for_wide_covariance(plan: Plan, request: Request) -> None:
    """Forbid a wide covariance of any rows but the training rows, unless all sites set ``allow_wide``.

    A covariance is wide if it has more columns than the study's ``components``. Covariances over two sets of rows give
    the one over their difference. For example, 116 columns over all rows and over the training rows would give the
    covariance of the test rows, who are fewer and so easier to recognize.
    """
    query = request.query
    if plan.allow_wide or not request.statistic.is_covariance or query.rows == TRAINING_ROWS:
        return
    if any(view.width > plan.study.components for view in query.views()):
        sites = _without_allow_wide(plan)
        text = (
            f"covariances of more than {plan.study.components} columns leave for the training rows alone; "
            f"allow_wide is not set at {listing(sites)}"
        )
        raise Withheld(text, Rule.WIDE_COVARIANCE, sites)


def require_few_columns_by_level(plan: Plan, request: Request, site: str) -> None:
    """Forbid a site's own answer for one level if it has more columns than the site's cap allows for its people.

    A site's means by diagnosis tell a known participant's diagnosis as the consortium's do, but from fewer people. For
    example, with ``max_columns_per_person = 0.05``, a site with 100 training rows releases its patients' mean in at
    most 5 columns. A site that has only one level is exempt, since that mean is just the site's mean.
    """
    rows = request.query.rows
    cap = plan.policy[site].column_cap
    if not (request.separately and rows.level and cap):
        return
    people = plan.floor(site, rows.where(None))
    has_one_level = plan.floor(site, rows) == people
    if not has_one_level and any(view.width > cap * people for view in request.query.views()):
        text = f"{site} has too few participants for so many columns, by its max_columns_per_person"
        raise Withheld(text, Rule.COLUMNS_PER_PERSON, [site])


def _without_allow_wide(plan: Plan) -> list[str]:
    return [site for site in plan.members if not plan.policy[site].allow_wide]
