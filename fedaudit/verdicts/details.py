"""The sentences under a verdict, which give the numbers that it rests on."""

from collections.abc import Iterator

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.classifiers.shortcut import Shortcut
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.health.tables import PermanovaOfForm
from fedaudit.analyses.permanova.significance import ends, with_interval
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.errors import listing
from fedaudit.harmonizers.study import harmonizations
from fedaudit.results.labels import projection_label
from fedaudit.results.schema import Results
from fedaudit.results.words import between, p_text, percent


def details(results: Results, features: str) -> list[str]:
    sentences = []
    if projection := projection_label(results, features):
        sentences.append(projection)
    sentences += _variance(results, features)
    sentences += _identifiability(results, features)
    sentences += _identifiability_after_harmonizing(results, features)
    sentences += _accuracy(results, features)
    return sentences


def within_sites(results: Results, features: str) -> Shortcut | None:
    """The raw features' accuracy for the target within sites, if it could be measured."""
    for row in results.rows(Shortcut, features=features, harmonization=NONE):
        if row.within_sites is not None:
            return row
    return None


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
    target = with_interval(results, features, results.study.target)
    if target:
        sentence += f", and {target.term} {share_in_words(target)}"
    yield f"{sentence}."


def _identifiability(results: Results, features: str) -> Iterator[str]:
    probe = identification(results, features, NONE)
    if probe is None:
        return
    score = str(probe) if results.study.dp else f"{percent(probe.accuracy)} (chance {percent(probe.chance)})"
    if probe.succeeds:
        yield f"A classifier tells the site with a balanced accuracy of {score}."
    else:
        yield f"No classifier told the site reliably: the best reached {score}. A stronger one might."


def _identifiability_after_harmonizing(results: Results, features: str) -> Iterator[str]:
    identifiable = []
    for harmonizer in harmonizations(results.study)[1:]:
        probe = identification(results, features, harmonizer)
        if probe and probe.succeeds:
            identifiable.append(f"{harmonizer} {percent(probe.accuracy)}")
    if identifiable:
        yield f"Harmonized, the site is identifiable, partly from the fit itself: {listing(identifiable)}."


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
        yield f"{sentence}. The site label alone gets {percent(row.site_only_balanced)}."
