"""Findings about who took part."""

from collections.abc import Iterator

from fedaudit.analyses.cohort.compute import CohortEntry, CohortTest
from fedaudit.analyses.permanova.significance import is_significant
from fedaudit.config.study import SITE
from fedaudit.results.rules import Hit, rule
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, p_text

_CONFOUNDED, _UNMATCHED = 0.2, 0.3
"""Cramér's V or η, for the target and for the other variables."""


def _imbalance(results: Results, variable: str, least: float) -> Iterator[Hit]:
    for test in results.rows(CohortTest, variable=variable, across=SITE):
        if is_significant(test) and test.effect_size >= least:
            measure = "η" if test.test == "ANOVA" else "Cramér's V"
            yield Hit(f"Sites differ in {variable}: {measure} = {decimal(test.effect_size)}, {p_text(test.p_value)}.")
    present: dict[str, list[str]] = {}
    for entry in results.rows(CohortEntry, by=SITE, variable=variable):
        if entry.level is not None and entry.n:
            present.setdefault(entry.group, []).append(entry.level)
    if len({level for levels in present.values() for level in levels}) > 1:
        for site, levels in present.items():
            if len(levels) == 1:
                yield Hit(f"At {site}, everyone's {variable} is {levels[0]}.", site=site)


@rule(
    "serious",
    "cohort",
    "Site is confounded with {target}",
    "Compare groups within sites, or put site in every model, and test classifiers on sites that they were not "
    "trained on. A site with one group says nothing about {target}. Harmonizing does not repair this: with the "
    "site's mean it removes part of the difference between groups.",
)
def confounded(results: Results) -> Iterator[Hit]:
    if target := results.study.target:
        yield from _imbalance(results, target, _CONFOUNDED)


@rule(
    "caution",
    "cohort",
    "Sites recruited different people",
    "Part of what tells the sites apart may be biology. Keep these variables as covariates, and read the share of "
    "variance that site explains given them.",
)
def unmatched(results: Results) -> Iterator[Hit]:
    for variable in results.study.variables:
        if variable != results.study.target:
            yield from _imbalance(results, variable, _UNMATCHED)


@rule(
    "caution",
    "sites",
    "Not every site took part",
    "Nothing in this report speaks for a site that sat out. If it is too small, add participants there, or merge it "
    "with a site that shares its scanner. If its policy stands in the way, ask its data steward.",
)
def sat_out(results: Results) -> Iterator[Hit]:
    for site in results.sites:
        if site.sat_out:
            yield Hit(f"{site.site} sat out: {site.sat_out}.", site=site.site)
