"""The figures of who is at each site, and of which sites differ."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from fedaudit.analyses.cohort.compute import CohortEntry, CohortPair
from fedaudit.analyses.cohort.lengths import ScanLength
from fedaudit.config.study import SITE
from fedaudit.plots.charts import Chart
from fedaudit.plots.matrices import Cell, matrix_figure
from fedaudit.plots.rows import Mark, Panel, Row, row_figure
from fedaudit.plots.theme import SKY
from fedaudit.plots.ticks import in_percent
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, percent

_STAR_THRESHOLDS = (0.05, 0.01, 0.001)


def charts(results: Results) -> Iterator[Chart]:
    """One figure that describes each site, and one of the pairs of sites that differ."""
    yield from _cohort_chart(results)
    yield from _pairs_chart(results)


def _cohort_chart(results: Results) -> Iterator[Chart]:
    variable_panels = []
    for variable in results.study.variables:
        entries = results.rows(CohortEntry, by=SITE, variable=variable)
        variable_panels.append(_mean_panel(variable, entries))
        levels = results.study.levels(variable)
        if len(levels) == 2:
            # The share of one level tells that of the other.
            levels = levels[1:]
        variable_panels += [_share_panel(variable, level, entries) for level in levels]
    if not any(panel.marks for panel in variable_panels):
        return
    sizes = {site.site: site.n_train + site.n_test for site in results.sites if not site.sat_out}
    frames = {row.site: row.frames for row in results.rows(ScanLength)}
    panels = [_count_panel("participants", sizes), *variable_panels, _count_panel("frames in a run", frames)]
    yield Chart("cohort", "", row_figure("Who is at each site", panels))


def _count_panel(title: str, counts: Mapping[str, int]) -> Panel:
    marks = {Row(site): Mark(count, str(count), colour=SKY) for site, count in counts.items()}
    return Panel(title, marks, "bars")


def _mean_panel(variable: str, entries: Sequence[CohortEntry]) -> Panel:
    """The panel is empty, and so is not drawn, if the variable is categorical."""
    marks = {}
    for entry in entries:
        if entry.mean is not None and entry.sd is not None:
            low = entry.mean - entry.sd
            high = entry.mean + entry.sd
            marks[Row(entry.group)] = Mark(entry.mean, decimal(entry.mean, 1), low, high)
    return Panel(f"{variable}, mean ± SD", marks)


def _share_panel(variable: str, level: str, entries: Sequence[CohortEntry]) -> Panel:
    site_totals: Counter[str] = Counter()
    for entry in entries:
        site_totals[entry.group] += entry.n or 0
    marks = {}
    for entry in entries:
        if entry.level == level and entry.n is not None:
            share = entry.n / site_totals[entry.group]
            marks[Row(entry.group)] = Mark(share, percent(share), colour=SKY)
    return Panel(f"{variable}: {level}", marks, "bars", limits=(0, 1), tick_label=in_percent)


def _pairs_chart(results: Results) -> Iterator[Chart]:
    pairs = results.rows(CohortPair)
    sites = sorted({pair.site_a for pair in pairs} | {pair.site_b for pair in pairs})
    cells_by_variable: dict[str, dict[tuple[int, int], Cell]] = {pair.variable: {} for pair in pairs}
    for pair in pairs:
        stars = sum(pair.p_bonferroni <= threshold for threshold in _STAR_THRESHOLDS)
        if stars:
            a = sites.index(pair.site_a)
            b = sites.index(pair.site_b)
            cells = cells_by_variable[pair.variable]
            cells[a, b] = cells[b, a] = Cell(stars / len(_STAR_THRESHOLDS), "*" * stars)
    matrices = {variable: cells for variable, cells in cells_by_variable.items() if cells}
    if len(sites) > 2 and matrices:
        title = "Pairs of sites that differ: light to dark, corrected p ≤ 0.05 (*), 0.01 (**) and 0.001 (***)"
        yield Chart("pairs", "", matrix_figure(title, sites, matrices))
