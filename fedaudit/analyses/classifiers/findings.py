"""Findings about accuracies that would mislead."""

from collections.abc import Iterator

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.classifiers.shortcut import Shortcut
from fedaudit.config.harmonizers import NONE
from fedaudit.harmonizers.registry import meant_for_sharing
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.schema import Results
from fedaudit.results.words import after, between, joined, percent


@finding_rule(
    "serious",
    title="The accuracy for {target} rests on the site",
    action="Report the accuracy within sites, and not the overall one. Do not expect it to hold at a new site.",
)
def shortcut(results: Results) -> Iterator[Observation]:
    for row in results.rows(Shortcut):
        accuracy = f"The accuracy for {results.study.target}{after(row.harmonization)}"
        if row.overall_low <= 0.5:
            continue
        if row.within_sites is None or row.within_sites_low is None or row.within_sites_high is None:
            text = f"{accuracy} cannot be told from a shortcut through site: no site has two of its levels."
        elif row.overall > row.within_sites_high:
            extent = "partly a shortcut" if row.within_sites_low > 0.5 else "a shortcut"
            text = (
                f"{accuracy} is {extent} through site: "
                f"{percent(row.overall)} balanced, but {percent(row.within_sites)} within sites (chance 50 %)."
            )
        else:
            continue
        yield Observation(text, row.features, row.harmonization)


@finding_rule(
    "serious",
    title="The site label alone predicts {target} as well as the features do",
    action="Quote that baseline beside any accuracy. Beating chance is no evidence here that the features carry "
    "{target}.",
)
def baseline(results: Results) -> Iterator[Observation]:
    for row in results.rows(Classification, harmonization=NONE, classifier="lda"):
        site_alone = row.site_only_balanced or 0
        margin = row.balanced_accuracy - row.balanced_accuracy_low
        features_beat_chance = row.balanced_accuracy_low > row.chance
        site_beats_chance = site_alone >= row.chance + margin
        if features_beat_chance and site_beats_chance and site_alone >= row.balanced_accuracy_low:
            yield Observation(
                f"LDA has a balanced accuracy of {percent(row.balanced_accuracy)} "
                f"({between(row.balanced_accuracy_low, row.balanced_accuracy_high)}), "
                f"and the site label alone {percent(row.site_only_balanced)}.",
                row.features,
                NONE,
            )


@finding_rule(
    "serious",
    title="Harmonizing costs accuracy for {target} within sites",
    action="Do not use this harmonizer before predicting {target}. If the sites differ in their share of patients, try "
    "fitting it on controls alone, with fit_on.",
)
def biology_lost(results: Results) -> Iterator[Observation]:
    nuisance = joined(results.study.nuisance)
    proviso = ""
    if nuisance:
        proviso = f" That also removes {nuisance}, so the loss is intended as far as the accuracy came from there."
    for row in results.rows(Shortcut):
        for raw in results.rows(Shortcut, features=row.features, harmonization=NONE):
            if row.within_sites_high is not None and row.within_sites_high < (raw.within_sites_low or 0):
                yield Observation(
                    f"Within sites, the balanced accuracy falls from {percent(raw.within_sites)} "
                    f"to {percent(row.within_sites)}{after(row.harmonization)}.{proviso}",
                    row.features,
                    row.harmonization,
                )


@finding_rule(
    "caution",
    title="An accuracy below chance is no success",
    action="Do not quote it. Judge harmonizers under the disjoint protocol, and share rows only after blend.",
)
def artefact(results: Results) -> Iterator[Observation]:
    rows = results.rows(Classification, artefact=True)
    for features, name in dict.fromkeys((row.features, row.harmonization) for row in rows):
        if name in meant_for_sharing(results.study):
            why = "these classifiers also learn from the reserve, which gives the site away and is never shared"
        else:
            why = "it is a leak too, since a classifier that is reliably wrong can be turned round"
        yield Observation(f"Accuracy below chance{after(name)} is an artefact of the fit: {why}.", features, name)


RULES = (shortcut, baseline, biology_lost, artefact)
