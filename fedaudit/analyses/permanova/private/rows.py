"""The private form of PERMANOVA: what it asks of the sites, and its rows."""

from asyncio import gather

import numpy as np
from pydantic import Field

from fedaudit.analyses.permanova.private import between, design
from fedaudit.analyses.permanova.private.between import Spread
from fedaudit.analyses.permanova.private.design import Design, sensitivity_of_offsets
from fedaudit.analyses.permanova.private.estimates import private_permanova, sharpened, total_squares
from fedaudit.analyses.private_form import BudgetItem, PrivateSetting
from fedaudit.config.study import SITE
from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.results.rows import TableRow
from fedaudit.stats.moments import Values
from fedaudit.stats.private import groups
from fedaudit.stats.private.groups import OVER_LEVELS, OVER_SITES, Noisy
from fedaudit.stats.private.space import Ball, Space

BUDGET = BudgetItem(weight=43, part_counts={})

_R2_PER_OFFSET = 1.2
"""Clipped rows are a little shorter than the radius, so R² is a little more than the sites' mean squared offset."""
_LARGEST_EXPECTED = 0.7


class Offset(Space):
    bound: float = Field(ge=0.05, le=1)


@statistic(Release.PRIVATE, sensitivity=1, serves=("permanova",))
def private_offset(rows: Rows, query: Offset) -> Values:
    """One number: n‖m‖², where m is the site's mean of clipped rows d. Beyond a bound h it grows as n(2h‖m‖ − h²).

    That is the largest Σ(2u·d − ‖u‖²) over all u up to length h. One person adds one term of at most 2h + h² in size,
    and the number is divided by that.
    """
    length_of_sum = np.linalg.norm(query.clipped(rows).sum(axis=0))
    best = min(length_of_sum / max(rows.n, 1), query.bound)
    offset = 2 * best * length_of_sum - rows.n * best**2
    return Values(values=np.array([offset / sensitivity_of_offsets(query.bound)]))


@statistic(Release.PRIVATE, sensitivity=1, serves=("permanova",))
def private_squares(rows: Rows, query: Space) -> Values:
    """One number: Σ‖d‖² of clipped rows d."""
    return Values(values=np.array([np.square(query.clipped(rows)).sum()]))


async def permanovas(federation: Federation, setting: PrivateSetting) -> list[TableRow]:
    """A PERMANOVA of site and one of the target."""
    study = federation.study
    features = setting.ball.view.features
    width = federation.view(features).width
    expected = await _first_look(federation, setting)
    chosen = Design.best(setting.forecast, setting.share, width, expected, setting.ball.columns)
    ball = setting.ball.narrowed(chosen.columns).scaled(chosen.reach)
    by_site = setting.sizes.everyone.sum(OVER_LEVELS)
    n = by_site.sizes.sum()

    async def spread_of_rows() -> tuple[Noisy, Spread]:
        query = Space(**vars(ball), rows=ALL_ROWS, share=design.FOR_SQUARES * setting.share)
        squares, scatter = await gather(
            groups.total(federation, private_squares, query),
            groups.scatter(federation, ball, ALL_ROWS, design.FOR_SCATTER * setting.share),
        )
        squares = sharpened(squares, by_site, chosen.mean_square)
        return squares, Spread.of(squares, scatter, n)

    if chosen.is_pooled:
        (squares, spread), level_sums, offsets = await gather(
            spread_of_rows(),
            groups.level_sums(federation, ball, ALL_ROWS, (design.FOR_SUMS - design.FOR_OFFSETS) * setting.share),
            _offsets(federation, ball, chosen.bound, design.FOR_OFFSETS * setting.share),
        )
        of_site = between.from_offsets(offsets, chosen.bound, level_sums, by_site, spread, study.seed)
    else:
        (squares, spread), sums = await gather(
            spread_of_rows(),
            groups.site_sums(federation, ball, ALL_ROWS, design.FOR_SUMS * setting.share, by_level=True),
        )
        level_sums = sums.sum(OVER_SITES)
        of_site = between.from_sums(sums.sum(OVER_LEVELS), by_site, spread, study.seed)

    terms = {SITE: of_site}
    if len(study.levels(study.target)) > 1:
        by_level = setting.sizes.everyone.sum(OVER_SITES)
        terms[str(study.target)] = between.from_sums(level_sums, by_level, spread, study.seed)
    total = total_squares(squares, level_sums, n)
    return [private_permanova(features, term, of_term, total, n, chosen) for term, of_term in terms.items()]


async def _first_look(federation: Federation, setting: PrivateSetting) -> float:
    """The site effect to design for: a modest one, unless a cheap look shows that the sites lie far apart."""
    offsets = await _offsets(federation, setting.ball, design.LEAST_BOUND, design.FOR_FIRST_LOOK * setting.share)
    surely = (offsets.values.item() - offsets.variance**0.5) / setting.forecast.sizes.sum()
    beyond_the_centres_error = surely - setting.forecast.centre_error(setting.ball.columns)
    return float(np.clip(_R2_PER_OFFSET * beyond_the_centres_error, design.MODEST, _LARGEST_EXPECTED))


async def _offsets(federation: Federation, ball: Ball, bound: float, share: float) -> Noisy:
    """The total of the sites' single numbers."""
    answer = await groups.total(
        federation, private_offset, Offset(**vars(ball), rows=ALL_ROWS, bound=bound, share=share)
    )
    scale = sensitivity_of_offsets(bound)
    return Noisy(scale * answer.values, scale**2 * answer.variance)
