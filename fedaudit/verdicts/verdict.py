"""Results in words: can each feature set be trusted across these sites?"""

from enum import StrEnum
from typing import Literal, NamedTuple

from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.leakage.twins import TwinTest
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.health.tables import Form
from fedaudit.analyses.permanova.significance import (
    ends,
    in_form,
    is_significant,
    lies_above,
    one_way,
    unequal_spread,
    with_interval,
)
from fedaudit.analyses.permanova.variance.findings import confounds_of, unchecked_variables
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.results.design import signs_of_undeclared_groups
from fedaudit.results.findings import Finding
from fedaudit.results.labels import control_label, projection_label
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.results.words import joined, percent
from fedaudit.verdicts.caveats import caveat, doubt_about, health_of
from fedaudit.verdicts.comparison import Evidence
from fedaudit.verdicts.details import details
from fedaudit.verdicts.findings import findings_in
from fedaudit.verdicts.holding import Holding, holding
from fedaudit.verdicts.order import Order
from fedaudit.verdicts.ranking import standing

_DISTRUST = "Do not trust a result for {target} from these features unless it holds within sites."
_POOL = "They can be pooled, with site in the model and in the splits."
_CHECK_FIRST = "This run could not check whether that is due to {unchecked}. Rule that out before you pool them."
_BY_HOLDING = {
    Holding.AT_UNSEEN_SITES: "They tell {target} within sites, also at sites that the model has not seen. " + _POOL,
    Holding.WITHIN_SITES_ONLY: "They do tell {target} within sites, so compare people there. Do not count on that at a "
    "new site: left-out sites did not confirm it.",
    Holding.WITHIN_SITES: "They do tell {target} within sites, so compare people there, with site in the model. "
    "This run does not show whether that holds at a new site.",
    Holding.MIXED: "The evidence for {target} is mixed, so any effect is weak. They beat chance at unseen sites, "
    "but not in the test rows within sites. Confirm a result before you trust it.",
    Holding.NOT_WITHIN_SITES: "Do not trust a result for {target} from these features. Within sites, they did not "
    "reliably beat chance.",
}
_STILL_TOLD = {
    Holding.AT_UNSEEN_SITES: " Yet {target} is told even at unseen sites.",
    Holding.WITHIN_SITES_ONLY: " Yet {target} is told within sites.",
    Holding.WITHIN_SITES: " Yet {target} is told within sites.",
}
"""A share of the variance says little about what a model can learn, so the headline says both."""
_CONFOUNDED = (
    "Much of {target}'s share goes with {confounds}. Adjust for that before you trust a result for {target}, even one "
    "that holds within sites."
)
_INFLATED = "Quote the result within sites, since the overall one owes some of its size to the site."
_SHORTCUTS = ("shortcut", "slope_shortcut")


class Outcome(StrEnum):
    SITE_OUTWEIGHS = "site_outweighs"
    TARGET_OUTWEIGHS = "target_outweighs"
    TOO_CLOSE = "too_close"
    """There is a site effect, and the intervals leave open whether it or the target's is the larger."""
    SITE_EFFECT = "site_effect"
    """There is a site effect, and no result for the target to weigh it against."""
    SPREAD_ONLY = "spread_only"
    NO_SITE_EFFECT = "no_site_effect"
    IDENTIFIABLE = "identifiable"
    """There is no PERMANOVA, and a probe tells the site."""
    UNDECIDED = "undecided"
    INCONCLUSIVE = "inconclusive"
    """The health check of the features contradicts their PERMANOVA, or leaves its all-clear no ground."""


_Tone = Literal["serious", "caution", "fine", "unknown"]


class _Wording(NamedTuple):
    tone: _Tone
    headline: str
    advice: str


_WORDING = {
    Outcome.SITE_OUTWEIGHS: _Wording("serious", "Site outweighs {target}.", _DISTRUST),
    Outcome.TARGET_OUTWEIGHS: _Wording(
        "caution",
        "The sites differ, but {target} explains more.",
        "These features can be used across sites, with site in the model.",
    ),
    Outcome.TOO_CLOSE: _Wording(
        "serious",
        "The sites differ. This run cannot tell whether site or {target} explains more.",
        _DISTRUST,
    ),
    Outcome.SITE_EFFECT: _Wording(
        "serious",
        "The sites differ. There is no {target} to weigh that against.",
        "Do not pool these features without accounting for site.",
    ),
    Outcome.SPREAD_ONLY: _Wording(
        "caution",
        "The sites differ in spread, with no difference detected in their means.",
        "Linear models are little affected. Non-linear ones can learn the site.",
    ),
    Outcome.NO_SITE_EFFECT: _Wording(
        "fine",
        "No difference between the sites' means was detected.",
        "This run gives no reason to distrust these features across sites. It cannot rule out a small effect.",
    ),
    Outcome.IDENTIFIABLE: _Wording(
        "caution",
        "The site can be identified.",
        "Whoever holds these features can often tell where a participant was scanned.",
    ),
    Outcome.UNDECIDED: _Wording(
        "unknown",
        "No verdict without a PERMANOVA of site.",
        "This does not show that the features are free of site.",
    ),
}


class Verdict(TableRow):
    table = "verdicts"
    features: str
    outcome: Outcome
    headline: str
    advice: str
    control: str | None
    """What kind of control the feature set is, if it is one."""
    tone: _Tone
    caveat: str | None = None
    """What the health check of the features found, or could not check. It is the last of the details too."""
    standing: str | None = None
    """Where it ranks among the other feature sets, each with its best harmonizer."""
    details: list[str]
    alarms: list[str]
    """The findings that make an accuracy misleading."""


def verdicts(results: Results) -> list[Verdict]:
    """One verdict for each feature set."""
    findings = findings_in(results)
    order = Order(Evidence(results))
    rows = []
    for features in results.study.features:
        about_them = [finding for finding in findings if finding.features == features]
        rows.append(_verdict(results, features, about_them, order))
    return rows


def _verdict(results: Results, features: str, findings: list[Finding], order: Order) -> Verdict:
    outcome = _outcome(results, features)
    tone, headline, advice = _wording(results, features, outcome, findings)

    doubt = doubt_about(results, features, is_all_clear=outcome is Outcome.NO_SITE_EFFECT)
    if doubt:
        outcome = Outcome.INCONCLUSIVE
        tone = "serious"
        headline, advice = doubt
    alarms = [finding.statement for finding in findings if finding.rule in (*_SHORTCUTS, "artefact")]
    if signs_of_undeclared_groups(results):
        tone = "serious"
        advice = "Do not trust this verdict until the rows that belong together are declared as groups."
        alarms.insert(0, "Some rows seem to be one person's sessions or one family, and were counted as independent.")
    its_caveat = caveat(results, features, findings, doubt)
    return Verdict(
        features=features,
        outcome=outcome,
        headline=headline,
        advice=advice,
        tone=tone,
        control=control_label(results.study, features),
        caveat=its_caveat,
        standing=standing(order, features),
        details=details(results, features) + ([its_caveat] if its_caveat else []),
        alarms=alarms,
    )


def _wording(results: Results, features: str, outcome: Outcome, findings: list[Finding]) -> _Wording:
    """The outcome in words, with what is known of confounds and of how far the target is told."""
    target = results.study.any_target or "diagnosis"
    headline = _WORDING[outcome].headline
    if outcome is Outcome.SITE_EFFECT and results.study.any_target:
        headline = "The sites differ. The share of {target} was not measured, and the notes say why."

    tone, advice = _advice(results, features, outcome, findings)
    unchecked = joined(unchecked_variables(results, features))
    if unchecked:
        advice = advice.replace(_POOL, _CHECK_FIRST)
    confounds = joined(row.variable for row in confounds_of(results, features, target))
    is_distrusted_anyway = advice == _BY_HOLDING[Holding.NOT_WITHIN_SITES]
    if confounds and not is_distrusted_anyway:
        tone = "serious"
        advice = _CONFOUNDED
    elif outcome is Outcome.SITE_OUTWEIGHS:
        headline += _STILL_TOLD.get(holding(results, features), "")
    advice = advice.format(target=target, confounds=confounds, unchecked=unchecked)
    return _Wording(tone, headline.format(target=target), advice)


def _outcome(results: Results, features: str) -> Outcome:
    """The outcome rests on the PERMANOVA of the raw features. A probe decides only where that finds nothing."""
    site = one_way(results, features, SITE)
    target = one_way(results, features, results.study.any_target)
    probe = identification(results, features, NONE)

    if site is None or site.p_value is None:
        return Outcome.IDENTIFIABLE if probe and probe.succeeds else Outcome.UNDECIDED
    if not is_significant(site):
        if unequal_spread(results, features):
            return Outcome.SPREAD_ONLY
        if probe and probe.succeeds_clearly:
            return Outcome.IDENTIFIABLE
        return Outcome.NO_SITE_EFFECT
    if target is None:
        return Outcome.SITE_EFFECT
    if results.study.dp:
        return _larger_through_noise(site, target)
    return _larger(results, features, site, target)


def _larger(results: Results, features: str, site: Permanova, target: Permanova) -> Outcome:
    """The term with the larger share outweighs the other, unless other people could well have reversed that."""
    if site.adjusted_r2 > target.adjusted_r2:
        is_sure = not is_significant(target) or _is_surely_larger(results, features, SITE, target.term)
        return Outcome.SITE_OUTWEIGHS if is_sure else Outcome.TOO_CLOSE
    is_sure = _is_surely_larger(results, features, target.term, SITE)
    return Outcome.TARGET_OUTWEIGHS if is_sure else Outcome.TOO_CLOSE


def _is_surely_larger(results: Results, features: str, term: str, other: str) -> bool:
    """Where a few people widen the raw intervals, the clipped form can settle it."""
    row, other_row = (with_interval(results, features, name) for name in (term, other))
    if row and other_row and lies_above(row, other_row):
        return True
    health = health_of(results, features)
    row, other_row = (in_form(results, features, Form.CLIPPED, name) for name in (term, other))
    return bool(health and health.rests_on_few_people and row and other_row and lies_above(row, other_row))


def _larger_through_noise(site: Permanova, target: Permanova) -> Outcome:
    if lies_above(site, target):
        return Outcome.SITE_OUTWEIGHS
    if lies_above(target, site):
        return Outcome.TARGET_OUTWEIGHS
    return Outcome.TOO_CLOSE


def _advice(results: Results, features: str, outcome: Outcome, findings: list[Finding]) -> tuple[_Tone, str]:
    """The tone and the advice that go with the outcome, unless the other analyses have more to say."""
    tone = _WORDING[outcome].tone
    advice = _WORDING[outcome].advice

    is_shortcut = any(finding.rule in _SHORTCUTS for finding in findings)
    if is_shortcut or (outcome is Outcome.TARGET_OUTWEIGHS and not _target_holds_given_site(results, features)):
        tone = "serious"
        advice = _DISTRUST

    holds = holding(results, features)
    if holds is Holding.AT_UNSEEN_SITES and is_shortcut:
        return tone, f"{_BY_HOLDING[holds]} {_INFLATED}"
    if holds is Holding.AT_UNSEEN_SITES and tone == "serious":
        return "caution", _BY_HOLDING[holds]
    if advice == _DISTRUST:
        return tone, _BY_HOLDING.get(holds, advice)
    if tone == "fine":
        return _doubt_about_an_all_clear(results, features, findings) or (tone, advice)
    return tone, advice


def _target_holds_given_site(results: Results, features: str) -> bool:
    """If it does not, the target's share of the variance may be the site's under another name."""
    given_site = results.rows(Permanova, features=features, term=results.study.any_target, adjusted_for=SITE)
    return any(is_significant(row) for row in given_site)


def _doubt_about_an_all_clear(results: Results, features: str, findings: list[Finding]) -> tuple[_Tone, str] | None:
    if any(finding.rule == "identifiable" for finding in findings):
        return "caution", "A classifier still told the site, by a narrow margin. Keep site in your models."
    if results.rows(TwinTest, features=features, outcome="remains"):
        return "caution", "The twin test still found that the sites differ. Non-linear models can learn the site."
    if projection_label(results, features):
        advice = "This does not clear them: a site effect can lie in the columns that the projection mixes away."
        return "unknown", advice
    site = one_way(results, features, SITE)
    if results.study.dp and site:
        _, largest_effect = ends(site)
        return "unknown", f"This does not clear them: the noise could hide a site effect of {percent(largest_effect)}."
    health = health_of(results, features)
    if health and health.missing_columns is None:
        return "unknown", "This does not clear them: the health check of their columns was not made."
    if health and health.missing_columns:
        return "caution", "Some sites lack columns, which a model can learn. Drop those at every site."
    return None
