"""How well site and the target are predicted from the features."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fedaudit.analyses.classifiers import compute, findings, labels, private_rows
from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.classifiers.private_rows import MODELS_BUDGET, require_test_rows
from fedaudit.analyses.classifiers.shortcut import Shortcut
from fedaudit.analyses.private_form import PrivateAnalysis, PrivateSetting
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.plots.charts import Chart
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.results.words import joined, terms_of
from fedaudit.stats.pca import Component

_FULL_NAMES = {
    "lda": "linear discriminant analysis (LDA)",
    "logistic": "logistic regression",
    "rbf": "a least-squares approximation of an RBF-kernel machine",
    "qda": "quadratic discriminant analysis",
}
"""That of rbf is for stored results in which it was not trained on stand-ins."""


class ClassifiersAnalysis(PrivateAnalysis):
    title = "Classifiers"
    tables = (Classification, Shortcut, Component)
    rules = findings.RULES
    budget = MODELS_BUDGET

    def releases(self, scope: Scope) -> Entries:
        return compute.releases(scope)

    async def compute(self, federation: Federation) -> Sequence[TableRow]:
        return await compute.classifiers(federation)

    def charts(self, results: Results) -> Iterable[Chart]:
        from fedaudit.analyses.classifiers.figures import charts

        return charts(results)

    def check_private(self, federation: Federation) -> None:
        require_test_rows(federation)

    async def compute_privately(self, federation: Federation, setting: PrivateSetting) -> Sequence[TableRow]:
        return await private_rows.classifications(federation, setting)

    def methods(self, results: Results) -> Iterator[str]:
        rows = results.rows(Classification)
        if not rows:
            return
        study = results.study
        names = dict(_FULL_NAMES)
        if labels.used_stand_ins(results):
            names["rbf"] = "an RBF-kernel SVM"
        used = dict.fromkeys(names.get(row.classifier, row.classifier) for row in rows)
        verb = "were" if study.target else "was"
        scaled = "standardized" if study.standardize else "centred"
        sentence = (
            f"From up to {study.components} principal components of the {scaled} features, {terms_of(study)} "
            f"{verb} predicted by {joined(used)}, and scored on test participants with 95 % Wilson intervals"
        )
        if study.target:
            sentence += f", beside {study.target} predicted from the site label alone"
        yield f"{sentence}."
        if any(row.auc is not None for row in rows):
            yield "The area under the ROC curve (AUC) was approximated from counts of the scores in ten bins."
        if labels.used_stand_ins(results):
            yield labels.STAND_IN_METHODS

    def private_methods(self, results: Results) -> Iterator[str]:
        if results.rows(Classification):
            yield labels.PRIVATE_METHODS

    def section_values(self, results: Results) -> Mapping[str, Any]:
        return {"training": labels.training_label(results)}
