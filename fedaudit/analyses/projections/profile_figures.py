"""The figures of how each site differs from the others."""

import math
from collections.abc import Iterator, Mapping, Sequence

from fedaudit.analyses.projections.profiles import SiteProfile
from fedaudit.plots.charts import Chart
from fedaudit.plots.legend import Key
from fedaudit.plots.rows import CHANCE, INTERVAL, Mark, Panel, Row, row_figure
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, ratio

_KEYS = (INTERVAL, Key("the median site", linestyle=CHANCE.linestyle))


def profile_charts(results: Results) -> Iterator[Chart]:
    """For each feature set, one figure of the sites' amplitudes, spreads and distances from the nearest site."""
    for features in results.study.features:
        rows = results.rows(SiteProfile, features=features)
        if not rows:
            continue
        amplitudes = {row.site: (row.amplitude, row.amplitude_low, row.amplitude_high) for row in rows}
        spreads = {row.site: (row.spread, row.spread_low, row.spread_high) for row in rows}
        panels = [_ratio_panel("amplitude", amplitudes), _ratio_panel("spread", spreads), _distance_panel(rows)]
        yield Chart("sites", features, row_figure(f"How each site stands out in {features}", panels, _KEYS))


def _ratio_panel(title: str, ratios: Mapping[str, tuple[float, float, float]]) -> Panel:
    """Each site's ratio to the median site, with its interval, on a logarithmic axis from at least 1/2 to 2."""
    marks = {}
    exponents = [-1.0, 1.0]
    for site, (value, low, high) in ratios.items():
        marks[Row(site)] = Mark(math.log2(value), f"{ratio(value)} ×", math.log2(low), math.log2(high))
        exponents += [math.log2(low), math.log2(high)]
    limits = (min(exponents), max(exponents))
    return Panel(title, marks, limits=limits, reference=0, tick_label=_power_of_two, whole_ticks=True)


def _power_of_two(exponent: float) -> str:
    if exponent < 0:
        return f"1/{2**-exponent:g}"
    return f"{2**exponent:g}"


def _distance_panel(rows: Sequence[SiteProfile]) -> Panel:
    marks = {}
    for row in rows:
        marks[Row(row.site)] = Mark(row.distance, decimal(row.distance, 1), row.distance_low, row.distance_high)
    farthest = max(row.distance_high for row in rows)
    return Panel("SDs from the nearest site", marks, limits=(0, max(1, farthest)))
