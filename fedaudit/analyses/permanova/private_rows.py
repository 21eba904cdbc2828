"""The private form of PERMANOVA: what it asks of the sites, and its rows."""

from asyncio import gather

from fedaudit.analyses.permanova.private import private_permanova
from fedaudit.analyses.private_form import BudgetItem, PrivateSetting
from fedaudit.config.study import SITE
from fedaudit.federation.federation import Federation
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.results.rows import TableRow
from fedaudit.stats.private import groups

BUDGET = BudgetItem(weight=43, part_counts={})
_SCATTER = 0.15
"""The part of PERMANOVA's share that bounds the covariance under the null. That gains more power than it costs."""
_LEVELS_AXIS = 1
_SITES_AXIS = 0


async def permanovas(federation: Federation, setting: PrivateSetting) -> list[TableRow]:
    """A PERMANOVA of site and one of the target, both from the same noisy sums by site and level."""
    study = federation.study
    sums, scatter = await gather(
        groups.sums(federation, setting.centre, ALL_ROWS, (1 - _SCATTER) * setting.share, by_level=True),
        groups.scatter(federation, setting.centre, ALL_ROWS, _SCATTER * setting.share),
    )

    def permanova_of(term: str, summed_over: int) -> TableRow:
        features = setting.centre.view.features
        counts = setting.sizes.everyone.sum(summed_over)
        return private_permanova(features, term, sums.sum(summed_over), counts, scatter, study.seed)

    rows = [permanova_of(SITE, summed_over=_LEVELS_AXIS)]
    if study.target:
        rows.append(permanova_of(study.target, summed_over=_SITES_AXIS))
    return rows
