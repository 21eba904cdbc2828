"""The sentences under a verdict, which give the numbers that it rests on."""

from collections.abc import Iterator

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.leakage.twins import TwinTest
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.health.tables import PermanovaOfForm
from fedaudit.analyses.permanova.significance import ends, with_interval
from fedaudit.analyses.permanova.variance.findings import confounds_of, in_words, larger_than_site
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.harmonizers.study import harmonizations
from fedaudit.results.labels import projection_label
from fedaudit.results.schema import Results
from fedaudit.results.words import between, decimal, joined, p_text, percent
from fedaudit.verdicts.holding import (
    at_unseen_sites,
    model_holds_within_sites,
    raw_regression,
    target_within_sites,
    within_sites,
)

_TWIN_TEST = {
    "remains": "A real site effect remains beyond the location and scale that ComBat removes (twin test, {p}).",
    "not_detected": "No site effect was detected beyond the location and scale that ComBat removes (twin test, {p}). "
    "A harmonizer's own error can still mark the sites.",
    "cannot_tell": "The twin test cannot tell whether a site effect remains beyond location and scale.",
}


def about_the_variance(results: Results, features: str) -> list[str]:
    """The first of the details, on which the verdict's outcome rests."""
    sentences = []
    if projection := projection_label(results, features):
        sentences.append(projection)
    sentences += _variance(results, features)
    sentences += larger_than_site(results, features)
    for term in (SITE, results.study.any_target):
        sentences += map(in_words, confounds_of(results, features, term)[:1] if term else [])
    return sentences


def details(results: Results, features: str) -> list[str]:
    sentences = about_the_variance(results, features)
    sentences += _identifiability(results, features)
    sentences += _twin_test(results, features)
    sentences += _accuracy(results, features)
    sentences += _unseen_sites(results, features)
    sentences += _regression(results, features)
    return sentences


def share_in_words(row: Permanova | PermanovaOfForm, of_what: str = "") -> str:
    """As in "4.7 % of the variance (4.3 to 5.2 %; p < 0.0001)"."""
    uncertainty = p_text(row.p_value)
    if row.adjusted_r2_low is not None:
        uncertainty = f"{between(*ends(row))}; {uncertainty}"
    return f"{percent(row.adjusted_r2)}{of_what} ({uncertainty})"


def _variance(results: Results, features: str) -> Iterator[str]:
    site = with_interval(results, features, SITE)
    if site is None:
        return
    sentence = f"Site explains {share_in_words(site, ' of the variance')}"
    target = with_interval(results, features, results.study.any_target)
    if target:
        sentence += f", and {target.term} {share_in_words(target)}"
    yield f"{sentence}."


def _identifiability(results: Results, features: str) -> Iterator[str]:
    """By the strongest of all probes, before and after each harmonizer."""
    probe = identification(results, features, NONE)
    if probe is None:
        return
    label = "estimated; " if probe.is_estimate else ""
    score = str(probe) if results.study.dp else f"{percent(probe.accuracy)} ({label}chance {percent(probe.chance)})"
    if probe.succeeds:
        sentence = f"A classifier tells the site with a balanced accuracy of {score}."
    else:
        sentence = f"No classifier told the site reliably: the best reached {score}. A stronger one might."

    identifiable = []
    for harmonizer in harmonizations(results.study)[1:]:
        harmonized = identification(results, features, harmonizer)
        if harmonized and harmonized.succeeds:
            identifiable.append(f"{percent(harmonized.accuracy)} after {harmonizer}")
    if identifiable:
        start = "It still reaches" if probe.succeeds else "Harmonizing itself marks the sites: one reaches"
        sentence += f" {start} {joined(identifiable)}."
    yield sentence


def _twin_test(results: Results, features: str) -> Iterator[str]:
    """Whether a real difference is left once each site's location and scale are gone. A probe cannot tell that."""
    probe = identification(results, features, NONE)
    for row in results.rows(TwinTest, features=features):
        if row.outcome == "remains" or (probe and probe.succeeds):
            yield _TWIN_TEST[row.outcome].format(p=p_text(row.p_value))


def _accuracy(results: Results, features: str) -> Iterator[str]:
    within = within_sites(results, features)
    for row in results.rows(Classification, features=features, harmonization=NONE, classifier="lda"):
        if row.site_only_balanced is None:  # the row that predicts the site itself
            continue
        sentence = f"For {row.target}, LDA has a balanced accuracy of {percent(row.balanced_accuracy)}"
        if results.study.dp:
            sentence += f" ({between(row.balanced_accuracy_low, row.balanced_accuracy_high)})"
        if within:
            sentence += f", and within sites {percent(within.within_sites)}"
        yield f"{sentence}. The site label alone gets {percent(row.site_only_balanced)}.{_stronger(results, features)}"


def _unseen_sites(results: Results, features: str) -> Iterator[str]:
    row = at_unseen_sites(results, features)
    if row and row.auc is not None:
        label = "approximate; " if row.form == "approximate" else ""
        yield (
            f"At sites that it has not seen, LDA tells {results.study.target} with an AUC of {decimal(row.auc)} "
            f"({label}{decimal(row.auc_low)} to {decimal(row.auc_high)}; chance 0.50)."
        )


def _regression(results: Results, features: str) -> Iterator[str]:
    row = raw_regression(results, features)
    if row is None:
        return
    sentence = f"For {row.target}, ridge regression has an R² of {decimal(row.r2)}"
    if row.r_within_sites is not None:
        sentence += f", and within sites a correlation of {decimal(row.r_within_sites)}"
    if row.left_out_r2 is not None:
        sentence += f". At sites that it has not seen, its R² is {decimal(row.left_out_r2)}"
    if row.site_only_r2 is not None:
        sentence += f". The site label alone gets {decimal(row.site_only_r2)}"
    yield f"{sentence}.{_stronger(results, features)}"


def _stronger(results: Results, features: str) -> str:
    """What to add where only the leakage analysis's probe tells the target within sites."""
    strongest = target_within_sites(results, features)
    if strongest is None or model_holds_within_sites(results, features):
        return ""
    return f" A stronger probe does tell it within sites ({strongest.metric} {decimal(strongest.value)})."
