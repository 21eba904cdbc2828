"""Findings about accuracies that would mislead."""

from collections.abc import Iterator

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.classifiers.shortcut import Shortcut
from fedaudit.config.harmonizers import NONE
from fedaudit.results.rules import Hit, rule
from fedaudit.results.schema import Results
from fedaudit.results.words import after, between, percent


@rule(
    "serious",
    "classifiers",
    "The accuracy for {target} rests on the site",
    "Report the accuracy within sites, and not the overall one. Do not expect it to hold at a new site.",
)
def shortcut(results: Results) -> Iterator[Hit]:
    for row in results.rows(Shortcut):
        accuracy = f"The accuracy for {results.study.target}{after(row.harmonization)}"
        if row.overall_low <= 0.5:
            continue
        if row.within_sites is None or row.within_sites_low is None or row.within_sites_high is None:
            text = f"{accuracy} cannot be told from a shortcut through site: no site has two of its levels."
        elif row.overall > row.within_sites_high:
            text = (
                f"{accuracy} is {'partly ' * (row.within_sites_low > 0.5)}a shortcut through site: "
                f"{percent(row.overall)} balanced, but {percent(row.within_sites)} within sites (chance 50 %)."
            )
        else:
            continue
        yield Hit(text, row.features, row.harmonization)


@rule(
    "serious",
    "classifiers",
    "The site label alone predicts {target} as well as the features do",
    "Quote that baseline beside any accuracy. Beating chance is no evidence here that the features carry {target}.",
)
def baseline(results: Results) -> Iterator[Hit]:
    for row in results.rows(Classification, harmonization=NONE, classifier="lda"):
        low, margin = row.balanced_accuracy_low, row.balanced_accuracy - row.balanced_accuracy_low
        if row.chance < low and max(low, row.chance + margin) <= (row.site_only_balanced or 0):
            yield Hit(
                f"LDA has a balanced accuracy of {percent(row.balanced_accuracy)} "
                f"({between(row.balanced_accuracy_low, row.balanced_accuracy_high)}), "
                f"and the site label alone {percent(row.site_only_balanced)}.",
                row.features,
                NONE,
            )


@rule(
    "serious",
    "classifiers",
    "Harmonizing costs accuracy for {target} within sites",
    "Do not use this harmonizer before predicting {target}. If the sites differ in their share of patients, try "
    "fitting it on controls alone, with fit_on.",
)
def biology_lost(results: Results) -> Iterator[Hit]:
    for row in results.rows(Shortcut):
        for raw in results.rows(Shortcut, features=row.features, harmonization=NONE):
            if row.within_sites_high is not None and row.within_sites_high < (raw.within_sites_low or 0):
                yield Hit(
                    f"Within sites, the balanced accuracy falls from {percent(raw.within_sites)} "
                    f"to {percent(row.within_sites)}{after(row.harmonization)}.",
                    row.features,
                    row.harmonization,
                )


@rule(
    "caution",
    "classifiers",
    "An accuracy below chance is an artefact",
    "Do not quote it as success. Judge harmonizers under the disjoint protocol.",
)
def artefact(results: Results) -> Iterator[Hit]:
    rows = results.rows(Classification, artefact=True)
    for features, name in dict.fromkeys((row.features, row.harmonization) for row in rows):
        text = f"Accuracy below chance{after(name)} is an artefact of the fit, and no sign of success."
        yield Hit(text, features, name)
