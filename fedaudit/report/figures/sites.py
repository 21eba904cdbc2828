"""The figures of how the sites' features differ."""

import math

from fedaudit.analyses.permanova import Permanova
from fedaudit.analyses.profiles import SiteProfile
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.report.drawing.canvas import ORANGE, SKY, Charts, Key
from fedaudit.report.drawing.rows import CHANCE, INTERVAL, Mark, Panel, Row, in_percent, row_chart
from fedaudit.report.results import Results
from fedaudit.report.significance import ends
from fedaudit.report.words import decimal, percent, ratio, state


def variance_chart(results: Results) -> Charts:
    if not (rows := results.rows(Permanova)):
        return
    marks: dict[str, dict[Row, Mark]] = {row.term: {} for row in rows}
    for row in rows:
        label = f"{state(row.harmonization)}, {row.rows} rows{', given the rest' * (row.adjusted_for != NONE)}"
        colour = ORANGE if row.term == SITE else SKY
        marks[row.term][row.features, label] = Mark(
            row.adjusted_r2, percent(row.adjusted_r2), row.adjusted_r2_low, row.adjusted_r2_high, colour=colour
        )
    shares = [end for row in rows for end in ends(row)]
    limits = min(0, *shares), max(0.01, *shares)
    panels = [Panel(term, own, "bars", limits, tick=in_percent) for term, own in marks.items()]
    yield (
        "",
        row_chart(
            "Variance explained (adjusted R²)",
            panels,
            [Key("95 % interval of the noise", "line")] * bool(results.study.dp),
        ),
    )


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
