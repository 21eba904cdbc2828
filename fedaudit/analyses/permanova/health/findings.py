"""Findings about the health of the features."""

from collections.abc import Iterator

from fedaudit.analyses.permanova.health.tables import Flagged, Health
from fedaudit.config.harmonizers import NONE
from fedaudit.errors import listing
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.schema import Results
from fedaudit.results.words import percent

_MOST_NAMED = 4


@finding_rule(
    "serious",
    title="Some sites lack columns or regions",
    action="A value that is missing and stored as 0 looks like a site effect, and no harmonizer can restore it. Check "
    "that all sites name their columns alike and cover the same regions. Drop the others at every site, and run the "
    "audit again. Until then, do not use their harmonized values: where only some of a site's people have the 0, "
    "harmonizing draws every site's values towards it.",
)
def missing_columns(results: Results) -> Iterator[Observation]:
    for health in results.rows(Health):
        if not health.missing_columns:
            continue
        named = []
        for row in results.rows(Flagged, features=health.features, problem="missing"):
            name = f"region {row.name}" if row.kind == "region" else row.name
            named.append(f"{name} at {row.sites}" if row.sites else name)
        at_least = "At least " if health.unlisted_columns else ""
        verb = "is" if health.missing_columns == 1 else "are"
        statement = (
            f"{at_least}{health.missing_columns:,} of the {health.columns:,} columns {verb} constant at a site, or 0 "
            f"for a group of people there: {_first_few(named)}."
        )
        yield Observation(statement, health.features, NONE)


@finding_rule(
    "caution",
    title="Some columns outweigh the others",
    action="The raw PERMANOVA says little about the other columns. Read the standardized one beside it, or audit "
    "measures with different units as separate feature sets.",
)
def dominant_columns(results: Results) -> Iterator[Observation]:
    for health in results.rows(Health):
        if not health.dominant_columns:
            continue
        verb = "holds" if health.dominant_columns == 1 else "hold"
        statement = (
            f"{health.dominant_columns:,} of the {health.columns:,} columns {verb} {percent(health.dominant_share)} "
            "of the variance"
        )
        if health.missing_columns:
            statement += " of those that no site lacks"
        named = [row.name for row in results.rows(Flagged, features=health.features, problem="dominant")]
        if named:
            statement += f": {_first_few(named)}"
        yield Observation(f"{statement}.", health.features, NONE)


@finding_rule(
    "caution",
    title="A few people hold most of the variance",
    action="Shares of variance mostly describe those people, and can hide or inflate a site effect. Read the clipped "
    "form beside the raw one. Each site's own report names its extreme participants. Look for scans or sites on "
    "another scale, correct or exclude them, and run the audit again.",
)
def dominant_people(results: Results) -> Iterator[Observation]:
    for health in results.rows(Health):
        if health.rests_on_few_people:
            if health.has_few_effective_people:
                evidence = f"in effect on {health.effective_people:.0f} of the {health.n:,}"
            else:
                evidence = f"clipping the extreme ones takes away {percent(health.clipped_share)} of it"
            yield Observation(f"The variance rests on a few people: {evidence}.", health.features, NONE)


def _first_few(names: list[str]) -> str:
    """The table of names is itself cut short, so the others are not counted."""
    text = listing(names[:_MOST_NAMED], between="; ")
    return f"{text}; and others" if len(names) > _MOST_NAMED else text


RULES = (missing_columns, dominant_columns, dominant_people)
