"""Results in words: can each feature set be trusted across these sites?"""

import textwrap
from enum import StrEnum
from typing import Literal

from fedaudit.analyses.base import Finding
from fedaudit.analyses.classifiers.evaluation import Classification
from fedaudit.analyses.permanova import Permanova
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.errors import listing
from fedaudit.report.findings import Concern, concerns
from fedaudit.report.identification import identification
from fedaudit.report.labels import control_label, privacy_label
from fedaudit.report.results import Results
from fedaudit.report.significance import is_significant, one_way, unequal_spread
from fedaudit.report.words import p_text, percent, printable

_CLEARLY = 0.05
"""How far above chance a probe's interval must lie to overrule tests that found nothing."""
_MOST_NOTES = 4


class Outcome(StrEnum):
    SITE_OUTWEIGHS = "site_outweighs"
    TARGET_OUTWEIGHS = "target_outweighs"
    SITE_EFFECT = "site_effect"
    """There is a site effect, and no result for the target to weigh it against."""
    SPREAD_ONLY = "spread_only"
    NO_SITE_EFFECT = "no_site_effect"
    IDENTIFIABLE = "identifiable"
    """There is no PERMANOVA, and a probe tells the site."""
    UNDECIDED = "undecided"


_Tone = Literal["serious", "caution", "fine", "unknown"]
_WORDS: dict[Outcome, tuple[_Tone, str, str]] = {
    Outcome.SITE_OUTWEIGHS: (
        "serious",
        "Site outweighs {target}.",
        "Do not trust a result for {target} from these features unless it holds within sites.",
    ),
    Outcome.TARGET_OUTWEIGHS: (
        "caution",
        "The sites differ, but {target} explains more.",
        "These features can be used across sites, with site in the model.",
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


class Verdict(Finding):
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
    found = concerns(results)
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
    return Outcome.SITE_OUTWEIGHS if site.adjusted_r2 > biology.adjusted_r2 else Outcome.TARGET_OUTWEIGHS


def _verdict(results: Results, features: str, found: list[Concern]) -> Verdict:
    outcome, target = _outcome(results, features), results.study.target or "diagnosis"
    tone, headline, advice = _WORDS[outcome]
    given_site = results.rows(Permanova, features=features, term=target, adjusted_for=SITE)
    is_borrowed = outcome is Outcome.TARGET_OUTWEIGHS and not any(map(is_significant, given_site))
    if is_borrowed or any(concern.rule == "shortcut" for concern in found):
        tone, _, advice = _WORDS[Outcome.SITE_OUTWEIGHS]
    return Verdict(
        features=features,
        outcome=outcome,
        headline=headline.format(target=target),
        advice=advice.format(target=target),
        tone=tone,
        control=control_label(results.study, features),
        details=_details(results, features),
        alarms=[concern.statement for concern in found if concern.rule in ("shortcut", "artefact")],
    )


def _details(results: Results, features: str) -> list[str]:
    site, biology = (one_way(results, features, term) for term in (SITE, results.study.target))
    sentences = []
    if site:
        other = f", and {biology.term} {percent(biology.adjusted_r2)} ({p_text(biology.p_value)})" if biology else ""
        sentences.append(f"Site explains {percent(site.adjusted_r2)} of the variance ({p_text(site.p_value)}){other}.")
    if probe := identification(results, features, NONE):
        score = f"{percent(probe.accuracy)} (chance {percent(probe.chance)})"
        sentences.append(
            f"A classifier tells the site with a balanced accuracy of {score}."
            if probe.succeeds
            else f"No classifier told the site reliably: the best reached {score}."
        )
    for row in results.rows(Classification, features=features, harmonization=NONE, classifier="lda"):
        if row.site_only_balanced is not None:
            sentences.append(
                f"For {row.target}, LDA reaches {percent(row.balanced_accuracy)}, "
                f"and the site label alone {percent(row.site_only_balanced)}."
            )
    return sentences


def summary(results: Results) -> str:
    """The closing words in the terminal."""
    absent = [site.site for site in results.sites if site.sat_out]
    lines = [
        f"{'SYNTHETIC DATA. ' * results.study.synthetic}{results.n_participants} participants at "
        f"{len(results.sites) - len(absent)} sites, {results.rounds} rounds."
        + f" Sat out: {listing(absent)}."
        * bool(absent),
        *filter(None, [privacy_label(results.study)]),
    ]
    for verdict in verdicts(results):
        own = filter(None, [verdict.control, *verdict.alarms, *verdict.details])
        lines += ["", f"{verdict.features}: {verdict.headline}", *(f"  {sentence}" for sentence in own)]
    if found := concerns(results):
        lines += ["", "Findings (the report says what to do about each):"]
        for title in dict.fromkeys(concern.title for concern in found):
            alike = [concern for concern in found if concern.title == title]
            names = dict.fromkeys(filter(None, (concern.site or concern.features for concern in alike)))
            is_all = all(concern.site or concern.features for concern in alike)
            lines.append(f"  {title}: {listing(names, 4)}." if is_all else f"  {title}. {alike[0].statement}")
    if notes := sorted(results.notes, key=lambda note: not note.startswith("Not computed")):
        lines += ["", "Notes:" if len(notes) <= _MOST_NOTES else f"Notes ({_MOST_NOTES} of {len(notes)}):"]
        lines += [f"  {textwrap.shorten(note, 230, placeholder=' …')}" for note in notes[:_MOST_NOTES]]
    return "\n".join(map(printable, lines)).replace("\N{NO-BREAK SPACE}", " ")
