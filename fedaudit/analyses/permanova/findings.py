"""Findings about the variance that site explains."""

from collections.abc import Iterator

from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.permanova.significance import is_significant, one_way, unequal_spread
from fedaudit.analyses.projections.findings import side_of
from fedaudit.analyses.projections.profiles import SiteProfile
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.errors import listing
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.schema import Results
from fedaudit.results.words import p_text, percent, ratio


@finding_rule(
    "serious",
    title="The shape of the scans gives the site away",
    action="Give encoders one length at all sites, with frames under [embedding], and run the audit again. Until then, "
    "a site effect in an embedding may be nothing but scan length.",
)
def shape(results: Results) -> Iterator[Observation]:
    for features, model in results.study.embedding.models.items():
        if not model.noise:
            continue
        site = one_way(results, features, SITE)
        probe = identification(results, features, NONE)
        if site and is_significant(site):
            evidence = f"site explains {percent(site.adjusted_r2)} of the variance ({p_text(site.p_value)})"
        elif probe and probe.succeeds:
            evidence = f"the site is identified with a balanced accuracy of {probe}"
        else:
            continue
        yield Observation(f"The model saw only noise of each scan's shape, yet {evidence}.", features, NONE)


@finding_rule(
    "caution",
    title="Sites differ in spread",
    action="Removing each site's mean will not be enough, and non-linear models can still see the site. Look for sites "
    "with shorter scans, more motion or extreme participants. PERMANOVA can mistake unequal spread for a shift.",
)
def spread(results: Results) -> Iterator[Observation]:
    for features in results.study.features:
        row = unequal_spread(results, features)
        if row is None:
            continue
        text = (
            f"Site explains {percent(row.r2)} of the variance in people's distance from their site's mean "
            f"({p_text(row.p_value)})."
        )
        unusual = []
        for profile in results.rows(SiteProfile, features=features):
            if side_of(profile.spread_low, profile.spread_high):
                unusual.append(f"{profile.site} {ratio(profile.spread)}")
        if unusual:
            text += f" As a multiple of the median site's spread: {listing(unusual)}."
        yield Observation(text, features, NONE)


RULES = (shape, spread)
