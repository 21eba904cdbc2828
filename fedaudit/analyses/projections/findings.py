"""Findings about how the sites' data differ."""

from collections.abc import Iterator

from fedaudit.analyses.cohort.lengths import ScanLength
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.permanova.significance import is_significant, one_way, unequal_spread
from fedaudit.analyses.projections.profiles import SiteProfile
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.errors import listing
from fedaudit.results.rules import Hit, rule
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, p_text, percent, ratio

_FACTOR = 2
"""How many times the other sites' amplitude, spread or distance makes a site stand out."""
_LONGER = 1.2


def _side(low: float, high: float) -> int:
    """-1 or 1 if a ratio's whole interval lies beyond the factor, and otherwise 0."""
    return (low > _FACTOR) - (high < 1 / _FACTOR)


def _is_rescaled(row: SiteProfile) -> bool:
    """A gain moves the spread too. An offset would move the amplitude alone."""
    return _side(row.amplitude_low, row.amplitude_high) == _side(row.spread_low, row.spread_high) != 0


@rule(
    "serious",
    "sites",
    "Amplitude differs by site",
    "Ask each site named to check its units and intensity normalization, and the extreme participants that its own "
    "report lists. Repair the cause, or scale each scan, and run the audit again.",
)
def amplitude(results: Results) -> Iterator[Hit]:
    for row in filter(_is_rescaled, results.rows(SiteProfile)):
        yield Hit(
            f"The amplitude at {row.site} is about {ratio(row.amplitude)} times that of the median site "
            f"({ratio(row.amplitude_low)} to {ratio(row.amplitude_high)}).",
            row.features,
            NONE,
            row.site,
        )


@rule(
    "serious",
    "sites",
    "A site lies far from all the others",
    "Compare its scanner, protocol and preprocessing with the others', and repeat key analyses without it.",
)
def outlier(results: Results) -> Iterator[Hit]:
    for row in results.rows(SiteProfile):
        if row.usual_distance is not None and row.distance_low > max(_FACTOR * row.usual_distance, 1):
            yield Hit(
                f"{row.site} lies {decimal(row.distance, 1)} standard deviations "
                f"({decimal(row.distance_low, 1)} to {decimal(row.distance_high, 1)}) from the nearest site. "
                f"The others are typically {decimal(row.usual_distance, 1)} apart.",
                row.features,
                NONE,
                row.site,
            )


@rule(
    "serious",
    "variance",
    "The shape of the scans gives the site away",
    "Give encoders one length at all sites, with frames under [embedding], and run the audit again. Until then, a "
    "site effect in an embedding may be nothing but scan length.",
)
def shape(results: Results) -> Iterator[Hit]:
    for name, model in results.study.embedding.models.items():
        site, found = one_way(results, name, SITE), identification(results, name, NONE)
        if model.noise and site and is_significant(site):
            text = f"site explains {percent(site.adjusted_r2)} of the variance ({p_text(site.p_value)})"
        elif model.noise and found and found.succeeds:
            text = f"the site is identified with a balanced accuracy of {found}"
        else:
            continue
        yield Hit(f"The model saw only noise of each scan's shape, yet {text}.", name, NONE)


@rule(
    "caution",
    "variance",
    "Sites differ in spread",
    "Removing each site's mean will not be enough, and non-linear models can still see the site. Look for sites with "
    "shorter scans, more motion or extreme participants. PERMANOVA can mistake unequal spread for a shift.",
)
def spread(results: Results) -> Iterator[Hit]:
    for features in results.study.features:
        if row := unequal_spread(results, features):
            text = (
                f"Site explains {percent(row.r2)} of the variance in people's distance from their site's mean "
                f"({p_text(row.p_value)})."
            )
            profiles = results.rows(SiteProfile, features=features)
            if named := [f"{p.site} {ratio(p.spread)}" for p in profiles if _side(p.spread_low, p.spread_high)]:
                text += f" As a multiple of the median site's spread: {listing(named)}."
            yield Hit(text, features, NONE)


@rule(
    "caution",
    "cohort",
    "Scan length differs by site",
    "Length alone can tell a site: shorter scans give noisier FNC and ALFF, and encoders see it directly. Give "
    "encoders one length, with frames under [embedding]. For FNC and ALFF, cut the runs to one length and audit again.",
)
def length(results: Results) -> Iterator[Hit]:
    rows = sorted(results.rows(ScanLength), key=lambda row: row.frames)
    if rows and rows[-1].frames > _LONGER * rows[0].frames:
        yield Hit(
            f"Runs have {rows[0].frames} frames on average at {rows[0].site}, and {rows[-1].frames} at {rows[-1].site}."
        )


@rule(
    "caution",
    "methods",
    "Encoders got scans at their native length",
    "Give them one length at all sites, with frames under [embedding], or add a noise control to measure what length "
    "gives away.",
)
def native_length(results: Results) -> Iterator[Hit]:
    settings = results.study.embedding
    if settings.models and settings.length is None:
        yield Hit("Even a small difference in length between sites can identify them.")
