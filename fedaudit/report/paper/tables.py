"""The main tables of a paper, laid out wide from a run's long ones. Nothing is estimated here."""

from collections import defaultdict
from dataclasses import replace
from statistics import median

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.cohort.compute import CohortEntry, CohortTest
from fedaudit.analyses.controlled.compute import Controlled
from fedaudit.analyses.controlled.unseen import UnseenSite, who_is_scored
from fedaudit.analyses.decoding.compute import Decoding
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.variance.tables import Variance
from fedaudit.analyses.regression.compute import TargetRegression
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.report.paper.wide import WideTable, p_value, places
from fedaudit.results.labels import control_label, projection_label, stamp
from fedaudit.results.schema import Results
from fedaudit.results.words import joined, p_text, percent, state
from fedaudit.stats.classifiers.training import STAND_INS
from fedaudit.verdicts.comparison import Evidence
from fedaudit.verdicts.order import RULE, Order
from fedaudit.verdicts.ranking import ranking

_CLASSIFIERS = {"lda": "LDA", "logistic": "Logistic", "rbf": "RBF SVM", "qda": "QDA"}
_SPACE = ("Features", "Harmonizer")


def paper_tables(results: Results) -> dict[str, WideTable]:
    """Those that the run has numbers for, by name. Each caption ends with what every output of the run must say."""
    tables = {
        "cohort": _cohort(results),
        "permanova": _permanova(results),
        "variance": _variance(results),
        "ranking": _ranking(results),
        "classifiers": _classifiers(results),
        "regression": _regression(results),
        "controlled": _controlled(results),
        "unseen_sites": _unseen_sites(results),
        "decoding": _decoding(results),
        "controlled_pairs": _controlled_pairs(results),
    }
    labelled = {}
    for name, table in tables.items():
        if table.rows:
            labels = [] if name == "cohort" else _labels_of_features(results)
            labelled[name] = replace(table, caption=" ".join(filter(None, [table.caption, *labels, stamp(results)])))
    return labelled


def _labels_of_features(results: Results) -> list[str | None]:
    labels = []
    for features in results.study.features:
        labels += [control_label(results.study, features), projection_label(results, features)]
    return labels


def _cohort(results: Results) -> WideTable:
    tests = [f"{row.variable}, {p_text(row.p_value)} ({row.test})" for row in results.rows(CohortTest, across=SITE)]
    caption = "Participants by site."
    if tests:
        caption += f" Differences across sites: {'; '.join(tests)}."
    table = WideTable(caption, ("Site",))
    entries = results.rows(CohortEntry, by=SITE)
    for site in results.sites:
        if entries and not site.sat_out:
            table.put((site.site,), "", "n", site.n_train + site.n_test, places(0))
    for entry in entries:
        if entry.level is None:
            table.put((entry.group,), entry.variable, "Mean", entry.mean, places(2))
            table.put((entry.group,), entry.variable, "SD", entry.sd, places(2))
        else:
            table.put((entry.group,), entry.variable, entry.level, entry.n, places(0))
    return table


def _permanova(results: Results) -> WideTable:
    rows = results.rows(Permanova, adjusted_for=NONE)
    methods = dict.fromkeys(row.p_method for row in rows if row.p_value is not None)
    caption = f"One-way PERMANOVA on Euclidean distances. P-values: {joined(methods) or 'none'}."
    table = WideTable(caption, (*_SPACE, "Rows"))
    for row in rows:
        name = (row.features, row.harmonization, row.rows)
        table.put(name, "", "n", row.n, places(0))
        table.put(name, row.term, "Pseudo-F", row.pseudo_f, places(2))
        table.put_percent(name, row.term, "R²", row.r2, digits=2)
        table.put_percent(name, row.term, "Adj. R²", row.adjusted_r2, digits=2)
        table.put(name, row.term, "p", row.p_value, p_value)
    return table


def _variance(results: Results) -> WideTable:
    rows = results.rows(Variance)
    caption = "The share of the raw features' variance that each term explains, as adjusted R²."
    if aliased := dict.fromkeys(row.term for row in rows if row.aliased):
        caption += f" Given the others, nothing can be told of {joined(aliased)}."
    table = WideTable(caption, ("Term",))
    for row in rows:
        column = "Alone" if row.adjusted_for == NONE else "Given the others"
        table.put_percent((row.term,), row.features, column, None if row.aliased else row.adjusted_r2, digits=2)
    return table


def _ranking(results: Results) -> WideTable:
    order = Order(Evidence(results))
    ranked = [place for place in ranking(results, order) if place.rank]
    table = WideTable(f"Ranking. {RULE} {ranked[0].rests_on if ranked else ''}", _SPACE)
    for place in ranked:
        name = (place.features, place.harmonization)
        table.put(name, "", "Rank", place.rank, places(0))
        for variable, score in order.evidence.scores[place.space].items():
            group = f"{variable} ({order.evidence.metrics[variable]})"
            for column, share in (("Value", score.value), ("Low", score.low), ("High", score.high)):
                table.put_percent(name, group, column, share)
    scores = order.evidence.all_scores
    table.caption += " Low and high bound a 95 % interval."
    if given := dict.fromkeys(score.variable for score in scores if score.is_given):
        table.caption += f" A harmonizer was given {joined(given)}, so a gain there does not count."
    if any(score.is_estimate for score in scores):
        table.caption += " Some values are estimates."
    return table


def _classifiers(results: Results) -> WideTable:
    rows = sorted(results.rows(Classification), key=lambda row: row.target != SITE)
    chances = dict.fromkeys(f"{percent(row.chance)} for {row.target}" for row in rows)
    caption = (
        "Prediction of held-out participants. Precision, recall and F1 are weighted by support. "
        f"The balanced accuracy of chance is {joined(chances)}."
    )
    if on_stand_ins := dict.fromkeys(_classifier(row) for row in rows if row.trained_on == STAND_INS):
        caption += f" {joined(on_stand_ins)}: trained on rows drawn from the training moments, and so approximate."
    if any(row.auc is not None for row in rows):
        caption += " The AUC is approximate."
    if any(row.artefact for row in rows):
        caption += " An accuracy below chance after a harmonizer is an artefact of its fit, and still tells the site."
    table = WideTable(caption, ("Target", "Features", "Classifier"))
    for row in rows:
        name = (row.target, row.features, _classifier(row))
        group = state(row.harmonization)
        table.put_percent(name, group, "Acc.", row.accuracy)
        table.put_percent(name, group, "Bal.", row.balanced_accuracy)
        table.put_percent(name, group, "Prec.", row.precision)
        table.put_percent(name, group, "Recall", row.recall)
        table.put_percent(name, group, "F1", row.f1)
        table.put(name, group, "AUC", row.auc, places(2))
    return table


def _classifier(row: Classification) -> str:
    return _CLASSIFIERS.get(row.classifier, row.classifier)


def _regression(results: Results) -> WideTable:
    caption = (
        f"Ridge regression of {results.study.any_target} in held-out participants, beside the site's name alone. "
        "Low and high bound an approximate 95 % interval."
    )
    table = WideTable(caption, _SPACE)
    for row in results.rows(TargetRegression):
        groups = {
            "R²": {"Value": row.r2, "Low": row.r2_low, "High": row.r2_high, "Site only": row.site_only_r2},
            "r within sites": {
                "Value": row.r_within_sites,
                "Low": row.r_within_sites_low,
                "High": row.r_within_sites_high,
            },
            "RMSE": {"Value": row.rmse, "Site only": row.site_only_rmse},
        }
        for group, values in groups.items():
            for column, value in values.items():
                table.put((row.features, row.harmonization), group, column, value, places(3))
    return table


def _controlled(results: Results) -> WideTable:
    caption = (
        "Controlled settings: the median accuracy and balanced accuracy of LDA, over the comparisons of each kind. "
        "Those share participants, and are not independent."
    )
    table = WideTable(caption, _SPACE)
    alike = defaultdict(list)
    for row in results.rows(Controlled):
        alike[row.features, row.harmonization, row.setting].append(row)
    for (features, harmonization, setting), rows in alike.items():
        # The setting within a site is the same in every pair that the site is in.
        distinct = {(row.first, row.second): row for row in rows}.values()
        name = (features, harmonization)
        table.put_percent(name, setting, "Acc.", median(row.accuracy for row in distinct))
        table.put_percent(name, setting, "Bal.", median(row.balanced_accuracy for row in distinct))
        table.put(name, setting, "Count", len(distinct), places(0))
    return table


def _controlled_pairs(results: Results) -> WideTable:
    levels = results.study.levels(results.study.target)
    caption = "Controlled settings: the accuracy of LDA (%) for each pair of sites."
    if levels:
        caption += f" In a confounded setting, the site that is named first gives the level {levels[0]}."
    table = WideTable(caption, (*_SPACE, "Site A", "Site B"))
    for row in sorted(results.rows(Controlled), key=lambda row: results.study.features.index(row.features)):
        sides = {}
        for level in levels:
            for letters, sites in (("A", row.site_a), ("B", row.site_b), ("A and B", f"{row.site_a} and {row.site_b}")):
                sides[f"{level} at {sites}"] = (level, letters)
        first_level, first_sites = sides[row.first]
        second_level, second_sites = sides[row.second]
        group = row.setting
        if first_level == second_level:
            column = first_level
        else:
            column = first_sites if first_sites == second_sites else f"{first_sites} v. {second_sites}"
            if len(levels) > 2:
                group += f", {second_level}"
        table.put(
            (row.features, row.harmonization, row.site_a, row.site_b), group, column, 100 * row.accuracy, places(1)
        )
    return table


def _unseen_sites(results: Results) -> WideTable:
    rows = results.rows(UnseenSite)
    caption = (
        f"LDA for {results.study.target}, trained without a site and scored on {who_is_scored(results)}. "
        "The AUC of all sites is the mean of their own."
    )
    if still_in := dict.fromkeys(row.still_in for row in rows if row.still_in):
        caption += f" Some values are approximate, since the site had a share in: {'; '.join(still_in)}."
    table = WideTable(caption, ("Features", "Site left out"))
    for row in rows:
        name = (row.features, row.site or "(all sites)")
        group = state(row.harmonization)
        table.put(name, "", "n", row.n_test, places(0))
        table.put_percent(name, group, "Acc.", row.accuracy)
        table.put_percent(name, group, "Bal.", row.balanced_accuracy)
        table.put(name, group, "AUC", row.auc, places(2))
    return table


def _decoding(results: Results) -> WideTable:
    caption = (
        "Ridge decoding in held-out participants: the mean and SD of R² over the target's columns, and the mean R² "
        "of the site's name alone."
    )
    table = WideTable(caption, ("Features", "Target"))
    for row in results.rows(Decoding):
        name = (row.features, row.target)
        group = state(row.harmonization)
        table.put(name, "", "Columns", row.n_targets, places(0))
        table.put(name, group, "Mean", row.r2_mean, places(3))
        table.put(name, group, "SD", row.r2_sd if row.n_targets > 1 else None, places(3))
        table.put(name, group, "Site only", row.site_only_r2_mean, places(3))
    return table
