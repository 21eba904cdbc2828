"""The figures of how each site differs from the others."""

import math

from fedaudit.analyses.projections.profiles import SiteProfile
from fedaudit.plots.canvas import Charts, Key
from fedaudit.plots.rows import CHANCE, INTERVAL, Mark, Panel, row_chart
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, ratio


def profile_charts(results: Results) -> Charts:
    def ratios(title: str, values: dict[str, tuple[float, float, float]]) -> Panel:
        marks = {
            ("", site): Mark(math.log2(value), f"{ratio(value)} ×", math.log2(low), math.log2(high))
            for site, (value, low, high) in values.items()
        }
        limits = min(-1, *(mark.low or 0 for mark in marks.values())), max(1, *(m.high or 0 for m in marks.values()))
        return Panel(title, marks, limits=limits, line=0, tick=_power_of_two, least_step=1)

    for features in results.study.features:
        if rows := results.rows(SiteProfile, features=features):
            apart = {
                ("", r.site): Mark(r.distance, decimal(r.distance, 1), r.distance_low, r.distance_high) for r in rows
            }
            panels = [
                ratios("amplitude", {r.site: (r.amplitude, r.amplitude_low, r.amplitude_high) for r in rows}),
                ratios("spread", {r.site: (r.spread, r.spread_low, r.spread_high) for r in rows}),
                Panel("SDs from the nearest site", apart, limits=(0, max(1, *(r.distance_high for r in rows)))),
            ]
            key = [INTERVAL, Key("the median site", "line", dashes=CHANCE.dashes)]
            yield features, row_chart(f"How each site stands out in {features}", panels, key)


def _power_of_two(exponent: float) -> str:
    return f"{2**exponent:g}" if exponent >= 0 else f"1/{2**-exponent:g}"
