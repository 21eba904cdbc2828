"""The rules of release: whether a request may be answered. Read this file from the top to see all of them, in order.

A node's gate calls ``judge`` on every request before it computes anything. The coordinator calls it too, so as not to
ask in vain. A rule is a function whose name starts with ``require``. It returns if the request passes, and otherwise
raises ``Withheld`` with a code from ``refusals.Rule``. Its docstring says what it forbids and why.

The rules look only at the request and at the ``Plan``: the study, the sites' policies and their signed head counts.
They never see a feature value, so a refusal tells nothing new about anyone.

In exact mode, an answer that passes is of one of three classes:

``Release.POOLED``
    The node sends a masked share, and only the sum over all sites can be read.
``Release.SITE``
    The answer can be attributed to a site, because the site sends it unmasked or too few others share in the sum.
``Release.COUNTS``
    The answer holds numbers of people, such as right and wrong predictions, for one site or summed over sites.

In ``dp`` mode every answer is ``Release.PRIVATE``: it has noise. ``rules.private`` has those rules.

Passing the rules is not the only condition. The gate also checks the answer's shape against the list of releases, and
``quota`` how often it was asked. A site may decline after a look at its own data (``objections``). Before any of
that, a node looks for people who dominate its sums (``dominance``), and compares the run with earlier ones
(``history``). What a statistic is able to compute at all is fixed in ``protocol.registry``. The hello and the head
counts (``census``) leave before there is a plan, and are not judged here.

Words
-----
part
    Each site divides its people once into parts that do not overlap: training and test rows, or folds.
half
    The leakage analysis divides the training rows once more, into a fit half and a probe half.
target, level
    The target is the study's main variable, such as diagnosis. Its levels are its values, such as patient and control.
cell
    One site's people in one part, or those of them at one level, if ``cells`` has found their sum safe to show.
grain
    How finely a part may be divided: by level, only as a whole, or not at all.
view, step
    A view is a feature set after some steps, such as harmonizing, scaling and projecting.
strict site
    A site whose policy says ``allow_dominant = false``, as a new site file does. Some rules protect only such sites.
"""

from collections.abc import Hashable

from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.rules import approved, columns, counts, covariances, pooled, rows, site_releases, variables
from fedaudit.disclosure.rules.contrasts import require_large_contrasts
from fedaudit.disclosure.rules.hiding import hides_every_site
from fedaudit.disclosure.rules.private import judge_private
from fedaudit.disclosure.rules.reach import grains_shown, multiplied_covariates
from fedaudit.disclosure.rules.rows import too_few_to_fit
from fedaudit.disclosure.rules.site_releases import is_held_to_site_limits
from fedaudit.protocol.registry import Release, Request, Scoring

__all__ = ["is_held_to_site_limits", "judge", "judge_listed", "judge_private", "too_few_to_fit"]


def judge(plan: Plan, request: Request) -> Release:
    """Decide whether a request may be answered, by the rules of the study's mode.

    Parameters
    ----------
    plan
        What all parties agreed on in the handshake.
    request
        A statistic, its query, and the sites that are asked.

    Returns
    -------
    Release
        The class in which the answer would be seen.

    Raises
    ------
    Withheld
        For the first rule that the request breaks.
    """
    if plan.study.dp:
        return judge_private(plan, request)
    return _judge_exact(plan, request)


def _judge_exact(plan: Plan, request: Request) -> Release:
    """Apply the rules of exact mode. The plan remembers the outcome for each kind of request."""
    kind = _kind_of(request)
    if kind not in plan.rulings:
        try:
            plan.rulings[kind] = _apply_all_rules(plan, request)
        except Withheld as refusal:
            plan.rulings[kind] = refusal.copy()
    ruling = plan.rulings[kind]
    if isinstance(ruling, Withheld):
        raise ruling.copy()
    return ruling


def _apply_all_rules(plan: Plan, request: Request) -> Release:
    """First of all, the request must be one that the sites approved."""
    approved.require_allowed_features(plan, request)
    approved.require_listed_query(plan, request)
    approved.require_listed_widths(plan, request)
    return judge_listed(plan, request)


def judge_listed(plan: Plan, request: Request) -> Release:
    """Judge a request that is on the study's list of releases, by the policies and the head counts."""
    query = request.query

    # These rules hold for every request.
    rows.require_known_halves(plan, query)
    rows.require_halves_without_target(plan, query)
    rows.require_undivided_halves(plan, query)
    rows.require_large_probe_halves(plan, query)
    rows.require_people_at_each_site(plan, request)
    columns.require_fewer_columns_than_people(plan, query)
    columns.require_training_rows_for_wide_covariance(plan, request)
    variables.require_few_variables(plan, request)
    variables.require_small_models_at_strict_sites(plan, request)
    rows.require_enough_people_to_fit(plan, request)
    site_releases.require_means_behind_steps(plan, query)

    # What a classifier makes of the rows, and tables of head counts, have rules of their own.
    if isinstance(query, Scoring):
        _apply_rules_of_scoring(plan, request, query)
        return request.statistic.release
    if request.statistic.release is Release.COUNTS:
        counts.require_every_site_that_tells_counts(plan, request)
        counts.require_no_small_count_in_table(plan, request)
        return Release.COUNTS

    # All else is a sum over people, as means and covariances are.
    if request.separately:
        rows.require_statistic_for_single_sites(request)
        _apply_rules_of_site_releases(plan, request)
        return Release.SITE

    rows.require_sum_over_all_sites(plan, request)
    pooled.require_no_clipping_at_strict_sites(plan, request)
    require_large_contrasts(plan, query.rows, multiplied_covariates(plan, request), plan.sites_with(query.rows))
    if hides_every_site(plan, request):
        _apply_rules_of_pooled_sums(plan, request)
        return Release.POOLED

    # Masks do not help where too few nodes share in the sum. It must then be safe as each site's own.
    _apply_rules_of_site_releases(plan, request)
    variables.require_few_variables_safe_from_steering(plan, request)
    return Release.SITE


def _apply_rules_of_scoring(plan: Plan, request: Request, query: Scoring) -> None:
    """For the outcome of the coordinator's classifiers, which keeps the class that its statistic declares.

    The cells do not apply to it, even if it can be attributed to a site. A site's limits on releases of its own apply
    only to a statistic that is declared ``Release.SITE``, as a site's AUC is, and to its counts as an unseen site.
    """
    counted_together: list[tuple[str, ...]]
    if request.separately:
        counted_together = [(site,) for site in request.sites]
    else:
        rows.require_sum_over_all_sites(plan, request)
        counted_together = [request.sites]
    if is_held_to_site_limits(request.statistic):
        site_releases.require_width_within_limits(plan, request)
    counts.require_no_small_count_in_scores(plan, request, query)
    for sites in counted_together:
        counts.require_enough_people_to_score(plan, query, sites)
        if query.by:
            require_large_contrasts(plan, query.rows, [query.by], sites)


def _apply_rules_of_pooled_sums(plan: Plan, request: Request) -> None:
    """For a masked sum in which enough nodes share."""
    for part, grain in grains_shown(plan, request.query).items():
        pooled.require_pooled_cell(plan, part, grain)
        pooled.require_cell_safe_from_steering(plan, request.query, part, grain)
    pooled.require_contrasts_safe_from_steering(plan, request)
    variables.require_few_variables_safe_from_steering(plan, request)
    pooled.require_cells_for_fitted_rows(plan, request)
    pooled.require_people_to_centre_at_each_site(plan, request)
    pooled.require_large_parts_where_sites_are_weighed(plan, request)
    covariances.require_enough_people_at_level(plan, request)
    pooled.require_level_safe_beside_sites(plan, request.query)


def _apply_rules_of_site_releases(plan: Plan, request: Request) -> None:
    """For an answer that can be attributed to a site. Every site that is asked must pass."""
    query = request.query
    covariates = multiplied_covariates(plan, request)
    site_releases.require_width_within_limits(plan, request)
    grains = site_releases.grains_needed(plan, request)
    for site in request.sites:
        for part, grain in grains.items():
            site_releases.require_site_cell(plan, query, site, part, grain)
            counts.require_no_small_count_in_cell(plan, site, part, grain)
        counts.require_no_small_count_through_steps(plan, query, site)
        columns.require_few_columns_by_level(plan, request, site)
        require_large_contrasts(plan, query.rows, covariates, [site])
        site_releases.require_site_is_no_cover(plan, request, site)
        covariances.require_enough_people_at_site(plan, request, site)


def _kind_of(request: Request) -> Hashable:
    """All of a request that the rules look at. Requests that differ only in the coordinator's numbers are one kind."""
    widths: list[int] = []
    for view in request.query.views():
        widths += [stage.width for stage in view.lineage()]
    return request.key, tuple(widths), request.sites, request.excused
