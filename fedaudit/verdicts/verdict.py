"""Results in words: can each feature set be trusted across these sites?"""

from collections.abc import Iterator
from enum import StrEnum
from typing import Literal

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.classifiers.shortcut import Shortcut
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.significance import ends, is_significant, one_way, unequal_spread
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.errors import listing
from fedaudit.harmonizers.study import harmonizations
from fedaudit.results.findings import Finding
from fedaudit.results.labels import control_label, projection_label
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.results.words import between, p_text, percent
from fedaudit.verdicts.findings import findings_in

_CLEARLY = 0.05
"""How far above chance a probe's interval must lie to overrule tests that found nothing."""
_DISTRUST = "Do not trust a result for {target} from these features unless it holds within sites."
_HOLDS = "Do not pool these features as they are. They do tell {target} within sites, so compare people there."
_DOES_NOT_HOLD = (
    "Do not trust a result for {target} from these features. Within sites, LDA did not reliably beat chance."
)


class Outcome(StrEnum):
    SITE_OUTWEIGHS = "site_outweighs"
    TARGET_OUTWEIGHS = "target_outweighs"
    TOO_CLOSE = "too_close"
    """There is a site effect, and noise makes its interval overlap that of the target."""
    SITE_EFFECT = "site_effect"
    """There is a site effect, and no result for the target to weigh it against."""
    SPREAD_ONLY = "spread_only"
    NO_SITE_EFFECT = "no_site_effect"
    IDENTIFIABLE = "identifiable"
    """There is no PERMANOVA, and a probe tells the site."""
    UNDECIDED = "undecided"


_Tone = Literal["serious", "caution", "fine", "unknown"]
_WORDS: dict[Outcome, tuple[_Tone, str, str]] = {
    Outcome.SITE_OUTWEIGHS: ("serious", "Site outweighs {target}.", _DISTRUST),
    Outcome.TARGET_OUTWEIGHS: (
        "caution",
        "The sites differ, but {target} explains more.",
        "These features can be used across sites, with site in the model.",
    ),
    Outcome.TOO_CLOSE: (
        "serious",
        "The sites differ. The noise leaves open whether {target} explains more.",
        _DISTRUST,
    ),
    Outcome.SITE_EFFECT: (
        "serious",
        "The sites differ. There is no {target} to weigh that against.",
        "Do not pool these features without accounting for site.",
    ),
    Outcome.SPREAD_ONLY: (
        "caution",
        "The sites differ in spread, with no difference detected in their means.",
        "Linear models are little affected. Non-linear ones can learn the site.",
    ),
    Outcome.NO_SITE_EFFECT: (
        "fine",
        "No difference between the sites' means was detected.",
        "This run gives no reason to distrust these features across sites. It cannot rule out a small effect.",
    ),
    Outcome.IDENTIFIABLE: (
        "caution",
        "The site can be identified.",
        "Whoever holds these features can often tell where a participant was scanned.",
    ),
    Outcome.UNDECIDED: (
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
    details: list[str]
    alarms: list[str]
    """The findings that make an accuracy misleading."""


def verdicts(results: Results) -> list[Verdict]:
    found = findings_in(results)
    return [_verdict(results, name, [c for c in found if c.features == name]) for name in results.study.features]


def _outcome(results: Results, features: str) -> Outcome:
    site, biology = (one_way(results, features, term) for term in (SITE, results.study.target))
    probe = identification(results, features, NONE)
    if site is None or site.p_value is None:
        return Outcome.IDENTIFIABLE if probe and probe.succeeds else Outcome.UNDECIDED
    if not is_significant(site):
        if unequal_spread(results, features):
            return Outcome.SPREAD_ONLY
        if probe and probe.low > probe.chance + _CLEARLY:
            return Outcome.IDENTIFIABLE
        return Outcome.NO_SITE_EFFECT
    if biology is None:
        return Outcome.SITE_EFFECT
    (site_low, site_high), (target_low, target_high) = ends(site), ends(biology)
    if site_low > target_high:
        return Outcome.SITE_OUTWEIGHS
    return Outcome.TARGET_OUTWEIGHS if target_low >= site_high else Outcome.TOO_CLOSE


def _advice(results: Results, features: str, outcome: Outcome, found: list[Finding]) -> tuple[_Tone, str]:
    """The outcome's own, unless the other analyses have more to say."""
    (tone, _, advice), rules = _WORDS[outcome], {(concern.rule, concern.harmonization) for concern in found}
    given_site = results.rows(Permanova, features=features, term=results.study.target, adjusted_for=SITE)
    is_borrowed = outcome is Outcome.TARGET_OUTWEIGHS and not any(map(is_significant, given_site))
    if is_borrowed or any(rule == "shortcut" for rule, _ in rules):
        tone, advice = "serious", _DISTRUST
    if advice == _DISTRUST and (within := _within_sites(results, features)):
        return tone, _HOLDS if within.within_sites_low and within.within_sites_low > 0.5 else _DOES_NOT_HOLD
    if tone == "fine" and ("identifiable", NONE) in rules:
        return "caution", "A classifier still told the site, by a narrow margin. Keep site in your models."
    if tone == "fine" and projection_label(results, features):
        return (
            "unknown",
            "This does not clear them: a site effect can lie in the columns that the projection mixes away.",
        )
    if tone == "fine" and results.study.dp and (site := one_way(results, features, SITE)):
        return "unknown", f"This does not clear them: the noise could hide a site effect of {percent(ends(site)[1])}."
    return tone, advice


def _within_sites(results: Results, features: str) -> Shortcut | None:
    rows = results.rows(Shortcut, features=features, harmonization=NONE)
    return next((row for row in rows if row.within_sites is not None), None)


def _verdict(results: Results, features: str, found: list[Finding]) -> Verdict:
    outcome, target = _outcome(results, features), results.study.target or "diagnosis"
    tone, advice = _advice(results, features, outcome, found)
    return Verdict(
        features=features,
        outcome=outcome,
        headline=_WORDS[outcome][1].format(target=target),
        advice=advice.format(target=target),
        tone=tone,
        control=control_label(results.study, features),
        details=[
            *filter(None, [projection_label(results, features)]),
            *_variance(results, features),
            *_identifiability(results, features),
            *_accuracy(results, features),
        ],
        alarms=[concern.statement for concern in found if concern.rule in ("shortcut", "artefact")],
    )


def _variance(results: Results, features: str) -> Iterator[str]:
    def beside(row: Permanova) -> str:
        return f"{between(*ends(row))}; " * bool(results.study.dp) + p_text(row.p_value)

    site, biology = (one_way(results, features, term) for term in (SITE, results.study.target))
    if site:
        other = f", and {biology.term} {percent(biology.adjusted_r2)} ({beside(biology)})" if biology else ""
        yield f"Site explains {percent(site.adjusted_r2)} of the variance ({beside(site)}){other}."


def _identifiability(results: Results, features: str) -> Iterator[str]:
    if probe := identification(results, features, NONE):
        score = str(probe) if results.study.dp else f"{percent(probe.accuracy)} (chance {percent(probe.chance)})"
        yield (
            f"A classifier tells the site with a balanced accuracy of {score}."
            if probe.succeeds
            else f"No classifier told the site reliably: the best reached {score}. A stronger one might."
        )
    probes = {name: identification(results, features, name) for name in harmonizations(results.study)[1:]}
    if left := [f"{name} {percent(own.accuracy)}" for name, own in probes.items() if own and own.succeeds]:
        yield f"Harmonized, the site is identifiable, partly from the fit itself: {listing(left)}."


def _accuracy(results: Results, features: str) -> Iterator[str]:
    within = _within_sites(results, features)
    for row in results.rows(Classification, features=features, harmonization=NONE, classifier="lda"):
        if row.site_only_balanced is not None:
            noise = f" ({between(row.balanced_accuracy_low, row.balanced_accuracy_high)})" * bool(results.study.dp)
            yield (
                f"For {row.target}, LDA has a balanced accuracy of {percent(row.balanced_accuracy)}{noise}"
                + (f", and within sites {percent(within.within_sites)}" if within else "")
                + f". The site label alone gets {percent(row.site_only_balanced)}."
            )
