"""The figures of who is at each site."""

from collections.abc import Iterator

from fedaudit.analyses.cohort.compute import CohortEntry, CohortPair
from fedaudit.analyses.cohort.lengths import ScanLength
from fedaudit.config.study import SITE
from fedaudit.plots.canvas import SKY, Charts
from fedaudit.plots.charts import Chart
from fedaudit.plots.matrices import matrix_chart
from fedaudit.plots.rows import Mark, Panel, in_percent, row_chart
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, percent


def cohort_chart(results: Results) -> Charts:
    panels = []
    for variable in results.study.variables:
        entries = results.rows(CohortEntry, by=SITE, variable=variable)
        means = {
            ("", e.group): Mark(e.mean, decimal(e.mean, 1), e.mean - e.sd, e.mean + e.sd)
            for e in entries
            if e.mean is not None and e.sd is not None
        }
        panels.append(Panel(f"{variable}, mean ± SD", means))
        totals = {e.group: sum(other.n or 0 for other in entries if other.group == e.group) for e in entries}
        levels = results.study.levels(variable)
        for level in levels[len(levels) == 2 :]:
            shares = {e.group: e.n / totals[e.group] for e in entries if e.level == level and e.n is not None}
            marks = {("", site): Mark(share, percent(share), colour=SKY) for site, share in shares.items()}
            panels.append(Panel(f"{variable}: {level}", marks, "bars", (0, 1), tick=in_percent))
    if any(panel.marks for panel in panels):
        sizes = {site.site: site.n_train + site.n_test for site in results.sites if not site.sat_out}
        people = Panel("participants", {("", s): Mark(n, str(n), colour=SKY) for s, n in sizes.items()}, "bars")
        lengths = {("", row.site): Mark(row.frames, str(row.frames), colour=SKY) for row in results.rows(ScanLength)}
        yield "", row_chart("Who is at each site", [people, *panels, Panel("frames in a run", lengths, "bars")])


def pair_chart(results: Results) -> Charts:
    rows, matrices = results.rows(CohortPair), {}
    sites = sorted({site for row in rows for site in (row.site_a, row.site_b)})
    for variable in dict.fromkeys(row.variable for row in rows):
        matrices[variable] = {
            (sites.index(a), sites.index(b)): (stars / 3, "*" * stars)
            for row in rows
            if row.variable == variable and (stars := sum(row.p_bonferroni <= p for p in (0.05, 0.01, 0.001)))
            for a, b in ((row.site_a, row.site_b), (row.site_b, row.site_a))
        }
    if len(sites) > 2 and (matrices := {variable: cells for variable, cells in matrices.items() if cells}):
        title = "Pairs of sites that differ: light to dark, corrected p ≤ 0.05 (*), 0.01 (**) and 0.001 (***)"
        yield "", matrix_chart(title, sites, matrices)


def charts(results: Results) -> Iterator[Chart]:
    for subject, figure in cohort_chart(results):
        yield Chart("cohort", subject, figure)
    for subject, figure in pair_chart(results):
        yield Chart("pairs", subject, figure)
