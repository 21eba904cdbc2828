"""Findings about who took part, and about the length of their scans."""

from collections.abc import Iterator

from fedaudit.analyses.cohort.compute import CohortEntry, CohortTest
from fedaudit.analyses.cohort.lengths import ScanLength
from fedaudit.analyses.permanova.significance import is_significant
from fedaudit.config.study import SITE
from fedaudit.results.design import heavy_loss, signs_of_undeclared_groups
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, p_text

_CONFOUNDED = 0.2
"""The Cramér's V or η between site and the target from which the two count as confounded."""
_UNMATCHED = 0.3
"""The same between site and any other variable."""
_LONGER = 1.2
"""How many times the shortest site's scan length the longest must have, for length to differ."""


def _imbalance(results: Results, variable: str, least_effect: float) -> Iterator[Observation]:
    """The ways in which the sites differ in a variable: by a test, and by having only one of its levels."""
    for test in results.rows(CohortTest, variable=variable, across=SITE):
        if is_significant(test) and test.effect_size >= least_effect:
            measure = "η" if test.test == "ANOVA" else "Cramér's V"
            yield Observation(
                f"Sites differ in {variable}: {measure} = {decimal(test.effect_size)}, {p_text(test.p_value)}."
            )

    levels_at: dict[str, list[str]] = {}
    all_levels = set()
    for entry in results.rows(CohortEntry, by=SITE, variable=variable):
        if entry.level is not None and entry.n:
            levels_at.setdefault(entry.group, []).append(entry.level)
            all_levels.add(entry.level)
    for site, levels in levels_at.items():
        if len(levels) == 1 and len(all_levels) > 1:
            yield Observation(f"At {site}, everyone's {variable} is {levels[0]}.", site=site)


@finding_rule(
    "serious",
    title="Site is confounded with {target}",
    action="Compare people within sites, or put site in every model, and test predictions on sites that they were not "
    "trained on. A site where everyone has the same {target} says nothing about it. Harmonizing does not repair this: "
    "with the site's mean it removes part of the effect of {target}.",
)
def confounded(results: Results) -> Iterator[Observation]:
    if target := results.study.any_target:
        yield from _imbalance(results, target, _CONFOUNDED)


@finding_rule(
    "caution",
    title="Sites recruited different people",
    action="Part of what tells the sites apart may be biology. Keep these variables as covariates, and read the share "
    "of variance that site explains given them.",
)
def unmatched(results: Results) -> Iterator[Observation]:
    study = results.study
    for variable in study.variables:
        if variable not in (study.any_target, *study.nuisance, *study.scan_measures):
            yield from _imbalance(results, variable, _UNMATCHED)


@finding_rule(
    "caution",
    title="Not every site took part",
    action="Nothing in this report speaks for a site that sat out. If it is too small, add participants there, or "
    "merge it with a site that shares its scanner. If its policy stands in the way, ask its data steward.",
    evidence="sites",
)
def sat_out(results: Results) -> Iterator[Observation]:
    for site in results.sites:
        if site.sat_out:
            yield Observation(f"{site.site} sat out: {site.sat_out}.", site=site.site)


@finding_rule(
    "caution",
    title="Scan length differs by site",
    action="Length alone can tell a site: shorter scans give noisier FNC and ALFF, and encoders see it directly. Give "
    "encoders one length, with frames under [embedding]. For FNC and ALFF, cut the runs to one length and audit again.",
)
def length(results: Results) -> Iterator[Observation]:
    rows = sorted(results.rows(ScanLength), key=lambda row: row.frames)
    if rows and rows[-1].frames > _LONGER * rows[0].frames:
        yield Observation(
            f"Runs have {rows[0].frames} frames on average at {rows[0].site}, and {rows[-1].frames} at {rows[-1].site}."
        )


@finding_rule(
    "caution",
    title="Encoders got scans at their native length",
    action="Give them one length at all sites, with frames under [embedding], or add a noise control to measure what "
    "length gives away.",
    evidence="methods",
)
def native_length(results: Results) -> Iterator[Observation]:
    settings = results.study.embedding
    if settings.models and settings.length is None:
        yield Observation("Even a small difference in length between sites can identify them.")


@finding_rule(
    "serious",
    title="Rows may not be independent",
    action="If some rows are one person's sessions or one family, name the column that groups them in the study, and "
    "audit again. Until then, a site effect may be nothing but the same people counted several times.",
    evidence="sites",
)
def undeclared_groups(results: Results) -> Iterator[Observation]:
    yield from map(Observation, signs_of_undeclared_groups(results))


@finding_rule(
    "caution",
    title="Many participants were left out",
    action="The results speak only for the others. Take a variable that many lack out of the study, or set "
    'missing = "impute" in its table. Each site\'s own report says what its people lack.',
    evidence="sites",
)
def many_left_out(results: Results) -> Iterator[Observation]:
    if loss := heavy_loss(results):
        yield Observation(loss)


RULES = (undeclared_groups, many_left_out, confounded, unmatched, sat_out, length, native_length)
