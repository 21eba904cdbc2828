"""The rules of ``dp`` mode, in which every answer has noise.

No head counts leave in this mode, so there are no cells, and ``min_cell`` protects nobody. The noise does, and these
rules see to it that one person cannot move an answer by more than the noise was made for. Whether the site's budget
still covers an answer is checked by its account, in ``dp.budget``.
"""

from collections.abc import Mapping

from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules.approved import require_allowed_features
from fedaudit.errors import InputError, listing
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.protocol.registry import Release, Request
from fedaudit.protocol.views import View


def judge_private(plan: Plan, request: Request) -> Release:
    """Apply the rules of ``dp`` mode. Raises ``Withheld`` for the first one that the request breaks."""
    require_allowed_features(plan, request)
    require_private_statistic(request)
    require_allowed_analysis(plan, request)
    require_site_releases(plan)
    require_whole_parts_of_every_site(plan, request)
    require_plain_sum_of_shared_noise(plan, request)
    for view in request.query.views():
        require_public_steps(view)
        require_one_step(view)
    return Release.PRIVATE


def require_private_statistic(request: Request) -> None:
    """Forbid a statistic that declares no bound on how far one person can move it, such as a plain sum."""
    if request.statistic.release is not Release.PRIVATE:
        raise Withheld(f"{request.statistic.name} has no private form", Rule.NO_PRIVATE_FORM)


def require_allowed_analysis(plan: Plan, request: Request) -> None:
    """Forbid a statistic that serves only analyses which the study does not run, or which a site's policy leaves out.

    For example, a study of PERMANOVA alone gets no gradients. A statistic that names no analyses serves them all.
    """
    name = request.statistic.name
    served = request.statistic.serves
    if not served:
        return
    if plan.study.analyses and set(served).isdisjoint(plan.study.analyses):
        raise Withheld(f"{name} serves no analysis of the study", Rule.SERVES_NO_ANALYSIS)
    sites = plan.forbidding("analyses", served)
    if sites:
        text = f"{name} serves no analysis that the policy of {listing(sites)} allows"
        raise Withheld(text, Rule.ANALYSIS_NOT_ALLOWED, sites)


def require_site_releases(plan: Plan) -> None:
    """Forbid everything if any site's policy turns ``allow_site_releases`` off.

    Even with shared noise, each site's noisy head counts are its own.
    """
    sites = [site for site in plan.members if not plan.policy[site].allow_site_releases]
    if sites:
        text = f"dp mode needs releases that are a site's own, and {listing(sites)} lacks allow_site_releases"
        raise Withheld(text, Rule.NO_SITE_RELEASES, sites)


def require_whole_parts_of_every_site(plan: Plan, request: Request) -> None:
    """Forbid a request unless it asks every site, about whole parts, and without covariates.

    The budget is kept for each part of the split. For example, the test rows can be selected, and the test patients
    cannot.
    """
    query = request.query
    selects_whole_parts = query.rows.within(plan.study) and query.rows.level is None and query.rows.half is None
    if not selects_whole_parts or request.sites != plan.members or query.covariates:
        text = "a private statistic is asked of every site, about whole parts of the split"
        raise Withheld(text, Rule.NOT_WHOLE_PARTS)


def require_plain_sum_of_shared_noise(plan: Plan, request: Request) -> None:
    """Forbid a masked sum unless the study shares its noise, and forbid one that names a bound.

    A bound sets how finely each share is rounded. The coordinator could choose it so that the total tells more than the
    sum of the noisy values.
    """
    assert plan.study.dp
    if request.separately:
        return
    if plan.study.dp.noise != "shared" or request.bound is not None:
        raise Withheld("a private sum is masked only with shared noise, and has no bound", Rule.NOT_SHARED)


def require_public_steps(view: View) -> None:
    """Forbid any step but a ``PublicStep``, whose result for one person depends on no other person.

    For example, ComBat subtracts the site's mean. One person could then move everybody's values at once.
    """
    for step in view.steps():
        if not step.is_public:
            text = f"through the step {type(step).__name__}, one participant could move the others"
            raise Withheld(text, Rule.STEP_NOT_PUBLIC)


def require_one_step(view: View) -> None:
    """Forbid a view without a step, or with several.

    A wide or deep view could be sized so that a node runs out of memory above some head count, which would tell that
    count without noise.
    """
    if len(view.steps()) != 1:
        raise Withheld("a private statistic sees features through one public step", Rule.NOT_ONE_STEP)


def require_one_pipeline(features: Mapping[str, FeatureSet]) -> None:
    """Keep a node from starting if its runs differ in their template or their denoising.

    A feature set's fingerprint leaves in the hello, without noise, and lists each template and denoising that any one
    run has. So it could tell of a single run.
    """
    for name, feature_set in features.items():
        for fact in ("template", "denoising"):
            values = feature_set.fingerprint.get(fact, "")
            if ", " in values:
                raise InputError(
                    f"The runs behind {name} differ in their {fact} ({values}). The handshake would "
                    "tell of a single such run, so a study with [dp] needs them alike. Redo or remove the odd ones."
                )
