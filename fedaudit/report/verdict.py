"""Results in words."""

from dataclasses import dataclass
from enum import StrEnum

from fedaudit.analyses.classifiers.evaluation import Classification, Shortcut
from fedaudit.analyses.permanova import Permanova
from fedaudit.analyses.permutation import DRAWS
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.report.results import Results

ALPHA = 0.01


class Outcome(StrEnum):
    SITE_OUTWEIGHS = "site_outweighs"
    TARGET_OUTWEIGHS = "target_outweighs"
    SITE_EFFECT = "site_effect"
    """There is a site effect, and no result for the target to weigh it against."""
    NO_SITE_EFFECT = "no_site_effect"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Verdict:
    features: str
    outcome: Outcome
    headline: str
    details: list[str]
    alarms: list[str]


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{round(100 * fraction, 1) + 0.0:.1f}\N{NO-BREAK SPACE}%"


def p_text(p: float) -> str:
    return "p < 0.0001" if p < 10 / (1 + DRAWS) else f"p = {p:.2g}"


def verdicts(results: Results) -> list[Verdict]:
    return [_verdict(results, features) for features in results.study.features]


def _verdict(results: Results, features: str) -> Verdict:
    """Site outweighs the target if its term is significant and its adjusted R² is the larger."""
    target = results.study.target
    terms = {
        row.term: row
        for row in results.rows(Permanova, features=features, harmonization=NONE, adjusted_for=NONE)
        if row.rows != "test"
    }
    site, biology = terms.get(SITE), terms.get(target or "")
    if site is None or site.p_value is None:
        outcome, headline = Outcome.UNDECIDED, "No verdict without a PERMANOVA of site."
    elif site.p_value > ALPHA:
        outcome, headline = Outcome.NO_SITE_EFFECT, "No difference between the sites' means was detected."
    elif biology is None:
        outcome, headline = (
            Outcome.SITE_EFFECT,
            "The sites differ. There is no diagnosis to weigh that against.",
        )
    elif site.adjusted_r2 > biology.adjusted_r2:
        outcome, headline = Outcome.SITE_OUTWEIGHS, f"Site outweighs {target}."
    else:
        outcome, headline = Outcome.TARGET_OUTWEIGHS, f"The sites differ, but {target} explains more."
    shares = [f"{row.term} {percent(row.adjusted_r2)} ({p_text(row.p_value or 1)})" for row in terms.values()]
    details = [f"Variance explained (adjusted R²): {', '.join(shares)}."] if shares else []
    return Verdict(features, outcome, headline, details + _accuracies(results, features), _alarms(results, features))


def _alarms(results: Results, features: str) -> list[str]:
    """An accuracy is a shortcut if it beats chance, and lies above the interval of the accuracy within sites."""
    target, alarms = results.study.target, []
    for row in results.rows(Shortcut, features=features):
        accuracy = f"The accuracy for {target}{_after(row.harmonization)}"
        if row.overall_low <= 0.5:
            continue
        if row.within_sites is None or row.within_sites_low is None or row.within_sites_high is None:
            alarms.append(f"{accuracy} cannot be told from a shortcut through site: no site has two of its levels.")
        elif row.overall > row.within_sites_high:
            alarms.append(
                f"{accuracy} is {'partly ' * (row.within_sites_low > 0.5)}a shortcut through site: "
                f"{percent(row.overall)} balanced, but {percent(row.within_sites)} within sites (chance 50 %)."
            )
    for name in dict.fromkeys(
        row.harmonization for row in results.rows(Classification, features=features, artefact=True)
    ):
        alarms.append(f"Accuracy below chance{_after(name)} is an artefact of the fit, and no sign of success.")
    return alarms


def _after(harmonization: str) -> str:
    return "" if harmonization == NONE else f" after {harmonization}"


def _accuracies(results: Results, features: str) -> list[str]:
    sentences = []
    for row in results.rows(Classification, features=features, target=SITE, classifier="lda"):
        sentences.append(
            f"LDA tells the site{_after(row.harmonization)} with a balanced accuracy of "
            f"{percent(row.balanced_accuracy)} (chance {percent(row.chance)})."
        )
    for row in results.rows(Classification, features=features, harmonization=NONE, classifier="lda"):
        if row.site_only is not None:
            sentences.append(
                f"LDA gets {row.target} right for {percent(row.accuracy)} of test participants; "
                f"the site label alone gets {percent(row.site_only)}."
            )
    return sentences


def summary(results: Results) -> str:
    """The closing words in the terminal."""
    taking_part = sum(site.sat_out is None for site in results.sites)
    lines = [
        f"{'SYNTHETIC DATA. ' * results.study.synthetic}{results.n_participants} participants at {taking_part} sites, "
        f"{results.rounds} rounds."
    ]
    for verdict in verdicts(results):
        lines += [
            "",
            f"{verdict.features}: {verdict.headline}",
            *(f"  {detail}" for detail in verdict.alarms + verdict.details),
        ]
    if results.notes:
        lines += ["", "Notes:", *(f"  {note}" for note in results.notes)]
    return "\n".join(lines).replace("\N{NO-BREAK SPACE}", " ")
