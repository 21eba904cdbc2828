"""Findings about how the sites' data differ."""

from collections.abc import Iterator
from typing import Literal

from fedaudit.analyses.projections.profiles import SiteProfile
from fedaudit.config.harmonizers import NONE
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, ratio

_FACTOR = 2
"""How many times the other sites' amplitude, spread or distance makes a site stand out."""


def side_of(low: float, high: float) -> Literal["above", "below"] | None:
    """On which side of the usual range a ratio's whole interval lies, or None if part of it is within that range."""
    if low > _FACTOR:
        return "above"
    if high < 1 / _FACTOR:
        return "below"
    return None


def _is_rescaled(row: SiteProfile) -> bool:
    """A gain moves the spread too. An offset would move the amplitude alone."""
    side = side_of(row.amplitude_low, row.amplitude_high)
    return side is not None and side == side_of(row.spread_low, row.spread_high)


@finding_rule(
    "serious",
    title="Amplitude differs by site",
    action="Ask each site named to check its units and intensity normalization, and the extreme participants that its "
    "own report lists. Repair the cause, or scale each scan, and run the audit again.",
    evidence="sites",
)
def amplitude(results: Results) -> Iterator[Observation]:
    for row in filter(_is_rescaled, results.rows(SiteProfile)):
        yield Observation(
            f"The amplitude at {row.site} is about {ratio(row.amplitude)} times that of the median site "
            f"({ratio(row.amplitude_low)} to {ratio(row.amplitude_high)}).",
            row.features,
            NONE,
            row.site,
        )


@finding_rule(
    "serious",
    title="A site lies far from all the others",
    action="Compare its scanner, protocol and preprocessing with the others', and repeat key analyses without it.",
    evidence="sites",
)
def outlier(results: Results) -> Iterator[Observation]:
    for row in results.rows(SiteProfile):
        if row.usual_distance is not None and row.distance_low > max(_FACTOR * row.usual_distance, 1):
            yield Observation(
                f"{row.site} lies {decimal(row.distance, 1)} standard deviations "
                f"({decimal(row.distance_low, 1)} to {decimal(row.distance_high, 1)}) from the nearest site. "
                f"The others are typically {decimal(row.usual_distance, 1)} apart.",
                row.features,
                NONE,
                row.site,
            )


RULES = (amplitude, outlier)
