"""The main tables of a paper, laid out wide from a run's long ones. Nothing is estimated here."""

from collections import defaultdict
from dataclasses import replace
from statistics import fmean

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.cohort.compute import CohortEntry, CohortTest
from fedaudit.analyses.controlled.compute import Controlled
from fedaudit.analyses.decoding.compute import Decoding
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.report.paper.wide import WideTable, p_value, places
from fedaudit.results.labels import control_label, projection_label, stamp
from fedaudit.results.schema import Results
from fedaudit.results.words import joined, p_text, percent, state
from fedaudit.stats.classifiers.training import STAND_INS

_CLASSIFIERS = {"lda": "LDA", "logistic": "Logistic", "rbf": "RBF SVM", "qda": "QDA"}
_SPACE = ("Features", "Harmonizer")


def paper_tables(results: Results) -> dict[str, WideTable]:
    """Those that the run has numbers for, by name. Each caption ends with what every output of the run must say."""
    tables = {
        "cohort": _cohort(results),
        "permanova": _permanova(results),
        "classifiers": _classifiers(results),
        "controlled": _controlled(results),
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


def _classifiers(results: Results) -> WideTable:
    rows = sorted(results.rows(Classification), key=lambda row: row.target != SITE)
    chances = dict.fromkeys(f"{percent(row.chance)} for {row.target}" for row in rows)
    caption = (
        "Prediction of held-out participants. Precision, recall and F1 are weighted by support. "
        f"The balanced accuracy of chance is {joined(chances)}."
    )
    if on_stand_ins := dict.fromkeys(_classifier(row) for row in rows if row.trained_on == STAND_INS):
        caption += f" {joined(on_stand_ins)}: trained on rows drawn from the training moments, and so approximate."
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
    return table


def _classifier(row: Classification) -> str:
    return _CLASSIFIERS.get(row.classifier, row.classifier)


def _controlled(results: Results) -> WideTable:
    caption = (
        "Controlled settings: the accuracy and balanced accuracy of LDA, averaged over the comparisons of each kind. "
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
        table.put_percent(name, setting, "Acc.", fmean(row.accuracy for row in distinct))
        table.put_percent(name, setting, "Bal.", fmean(row.balanced_accuracy for row in distinct))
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
