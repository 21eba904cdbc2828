"""Findings about pretrained models."""

from collections.abc import Iterator

from fedaudit.analyses.permanova.pretraining.comparison import comparisons
from fedaudit.analyses.permanova.pretraining.rank import EffectiveRank
from fedaudit.config.harmonizers import NONE
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, percent


@finding_rule(
    "caution",
    title="Pretraining added to the site effect",
    action="Do not assume that pretrained features are more robust to the site than simpler ones. Report results for "
    "the untrained control and the model's input too. Controls with more seeds show how much random weights vary.",
)
def pretraining(results: Results) -> Iterator[Observation]:
    for comparison in comparisons(results):
        if comparison.adds_site_effect:
            yield Observation(comparison.statement, comparison.pretrained.features, NONE)


@finding_rule(
    "caution",
    title="An embedding has collapsed",
    action="Its shares of variance describe only those few directions, and classifiers can still use the others. Check "
    "that the model gets the atlas, the scaling and the TR that it was trained on, or audit an earlier layer.",
)
def collapsed(results: Results) -> Iterator[Observation]:
    models = results.study.embedding.models
    for row in results.rows(EffectiveRank, collapsed=True):
        if row.features not in models or not models[row.features].is_pretrained:
            continue
        where = "In a random projection, its" if row.is_projected else "Its"
        about = "about " if row.is_estimate else ""
        yield Observation(
            f"{where} effective rank is {about}{decimal(row.effective_rank, 1)} of a possible {row.highest_rank}, and "
            f"the first component holds {about}{percent(row.first_share)} of the variance.",
            row.features,
            NONE,
        )


RULES = (pretraining, collapsed)
