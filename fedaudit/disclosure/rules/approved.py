"""Rules that hold a request to what the sites approved: their policies' feature sets, and the list of releases."""

from collections.abc import Hashable

from fedaudit.config.embedding import SERIES
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import Allowed
from fedaudit.errors import listing
from fedaudit.protocol.registry import Request


def require_allowed_features(plan: Plan, request: Request) -> None:
    """Forbid a feature set that any site's policy leaves out.

    It is then computed for nobody, since a sum without that site, beside one with it, would show the site's share.
    For example, if one site says ``features = ["alff"]``, no site answers anything about ``fnc``.
    """
    for view in request.query.views():
        # Region series serve only to scale what the study's models read, so they go with any of those models.
        names = plan.study.embedding.models if view.features == SERIES else [view.features]
        sites = plan.forbidding("features", names)
        if sites:
            text = f"the policy of {listing(sites)} does not allow {listing(names)}"
            raise Withheld(text, Rule.FEATURES_NOT_ALLOWED, sites)


def require_listed_query(plan: Plan, request: Request) -> None:
    """Forbid a query that is not on the study's list of releases.

    The list fixes the statistic, the rows, the covariates, the steps of each view and all their options. It leaves
    only numbers to the coordinator, such as the weights of a projection. For example, a study that runs the cohort
    analysis alone has no confusion matrix on its list. Some entries are also limited to certain sites.
    """
    entry = _entry_for(plan, request)
    if entry is None or (entry.sites and not set(request.sites) <= set(entry.sites)):
        text = f"such a query of {request.statistic.name} is not on the study's list of releases"
        raise Withheld(text, Rule.NOT_LISTED)


def require_listed_widths(plan: Plan, request: Request) -> None:
    """Forbid a view that, after any of its steps, has more columns than the list says, or none.

    The coordinator's numbers set a step's width. For example, where the list has 20 principal components, a matrix of
    weights with 21 columns is refused, and one with 12 passes.
    """
    entry = _entry_for(plan, request)
    assert entry, "the rule before this one has found it"
    widest: dict[Hashable, int] = {}
    for view in entry.query.views():
        widest |= {stage.outline: stage.width for stage in view.lineage()}
    for view in request.query.views():
        for stage in view.lineage():
            if not 0 < stage.width <= widest[stage.outline]:
                text = f"{view.describe()} does not have a width that the study's list of releases allows"
                raise Withheld(text, Rule.WIDTH_NOT_LISTED)


def _entry_for(plan: Plan, request: Request) -> Allowed | None:
    return plan.releases.get(request.key)
