"""PERMANOVA of other forms of the raw features: with other weights on the columns, or with extreme people clipped."""

from asyncio import gather
from collections.abc import Awaitable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedaudit.analyses.permanova.health.tables import Form, PermanovaOfForm
from fedaudit.analyses.permanova.partition import leverage_squares_of_groups, one_way
from fedaudit.analyses.permanova.shares import compute as shares
from fedaudit.analyses.permanova.shares.compute import Levels
from fedaudit.analyses.permanova.shares.intervals import Share, standardized
from fedaudit.analyses.permanova.trend import Trend, plan_trend_share, trend_of, trend_share
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, if_possible
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.stats.gathering import or_note
from fedaudit.stats.moments import Centred, Scale, scaled_by
from fedaudit.stats.permutation import p_value, plan_spectrum, spectrum

_LARGEST_ERROR = 0.1
"""A clipped share that could be off by more than this is left out."""


class Reweighted(Scale):
    """A second ``Scale`` of the same rows, which may leave out further columns. No sums of its columns are asked."""


@dataclass(frozen=True)
class Columns:
    """The pooled moments of each column of a feature set."""

    view: View
    rows: Selection
    n: int
    mean: Array
    sd: Array

    def site_shares(self, within_sites: Array) -> Array:
        """Site's share of each column's variance, from each column's sum of squares within sites."""
        varies = self.sd > 0
        r2 = np.zeros(len(varies))
        r2[varies] = 1 - within_sites[varies] / (self.n * self.sd[varies] ** 2)
        return r2.clip(0, 1)


def plan_forms(scope: Scope, view: View, rows: Selection) -> Entries:
    """The raw form and the clipped one, a standardized one, and one with fewer columns in their own units."""
    raw = view.planned(Scale, rows=rows, each_column=False)
    yield from shares.plan_intervals(scope, raw, rows)
    yield from plan_trend_share(scope, raw, rows)
    yield from shares.plan_clipping(scope, raw, rows)
    for each_column in (True, False):
        reweighted = view.planned(Reweighted, rows=rows, each_column=each_column)
        yield from plan_spectrum(scope, reweighted, rows)
        yield from shares.plan_intervals(scope, reweighted, rows)
        yield from plan_trend_share(scope, reweighted, rows)


async def raw_form(federation: Federation, data: Centred) -> list[PermanovaOfForm]:
    """The paper's tests of site and of the target again, each with an interval."""
    site, levels = await gather(one_way(federation, data, SITE), _levels(federation, data))
    return await _tests(federation, Form.RAW, data, np.array([site.partial_r2]), levels)


async def reweighted_form(
    federation: Federation, raw: Centred, columns: Columns, form: Form, kept: NDArray[np.bool_], site_shares: Array
) -> list[PermanovaOfForm]:
    """The tests in the ``kept`` columns, all of which vary. Their sums of squares are known column by column."""
    if not kept.any():
        raise Degenerate("no column is complete at all sites")
    factor = np.zeros(len(kept))
    if form.is_standardized:
        factor[kept] = 1 / columns.sd[kept]
    else:
        factor[kept] = 1 / np.sqrt(np.mean(columns.sd[kept] ** 2))
    step = Reweighted(rows=columns.rows, each_column=form.is_standardized, centre=columns.mean, factor=factor)
    data = scaled_by(columns.view, step, columns.n, columns.sd)

    async def tests() -> list[PermanovaOfForm]:
        levels = await _levels(federation, raw)
        if levels:
            varies = columns.sd > 0
            in_own_units = levels.means[:, kept[varies]] * np.sqrt(np.mean(columns.sd[varies] ** 2))
            levels = replace(levels, means=in_own_units * factor[kept])
        weighted_shares = (site_shares * (columns.sd * factor) ** 2)[kept]
        return await _tests(federation, form, data, weighted_shares, levels)

    # The p-values will need the spectrum, and asking for it now saves a round.
    rows, _ = await gather(tests(), spectrum(federation, data))
    return rows


async def _levels(federation: Federation, data: Centred) -> Levels | None:
    if federation.study.continuous_target:
        return await if_possible(trend_of(federation, data))
    return await if_possible(shares.levels_of(federation, data) if federation.study.target else None)


async def _tests(
    federation: Federation, form: Form, data: Centred, site_shares: Array, levels: Levels | None
) -> list[PermanovaOfForm]:
    """The mean of ``site_shares`` is site's R². In a standardized form, they are its shares of the single columns."""
    sizes = list(federation.sizes(data.rows).values())
    site = shares.site_share(federation, data, float(site_shares.mean()))
    tests = [_test(federation, form, data, SITE, sizes, site_shares, site)]
    term = str(federation.study.any_target)
    if isinstance(levels, Trend):
        line = trend_share(federation, data, levels)
        column_shares = levels.between / data.n
        tests.append(_test(federation, form, data, term, levels.groups, column_shares, line, levels.leverage_squares))
    elif levels:
        target = shares.target_share(federation, data, levels)
        tests.append(_test(federation, form, data, term, levels.groups, levels.between / data.n, target))
    return await gather(*tests)


async def _test(
    federation: Federation,
    form: Form,
    data: Centred,
    term: str,
    sizes: list[int],
    column_shares: Array,
    pending_share: Awaitable[Share],
    leverages: float | None = None,
) -> PermanovaOfForm:
    """``leverages`` is the term's Σh², if the sizes of its groups do not give that."""
    what = f"the intervals of the share of {term} in {data.view.features}"
    gram, share = await gather(spectrum(federation, data), or_note(federation, what, pending_share))
    if share and form.is_standardized:
        share = standardized(share, column_shares, data.n)
    r2 = float(column_shares.mean())
    df = len(sizes) - 1
    if leverages is None:
        leverages = leverage_squares_of_groups(sizes, data.n)
    p = p_value(gram, r2 * gram.trace, df, leverages, federation.study.seed)
    return _row(form, data, term, r2, df, p, share)


@dataclass(frozen=True)
class Clipping:
    rows: list[PermanovaOfForm]
    """There are none if some people are too extreme for the result to be accurate."""
    removed: float
    """The share of the variance that clipping takes away."""


async def clipped_form(federation: Federation, data: Centred) -> Clipping:
    """Site's share, and the target's within sites, once each site has clipped its own extreme people."""
    target = federation.study.target
    of_target = shares.clipped_target_sums(federation, data) if target else None
    site, within_sites = await gather(
        shares.clipped_site_share(federation, data),
        or_note(federation, f"the clipped share of {target} in {data.view.features}", of_target),
    )
    removed = float(np.clip(1 - site.total / data.trace, 0, 1))
    if site.too_large_by > _LARGEST_ERROR * site.total:
        return Clipping([], removed)

    site_r2 = site.between / site.total
    rows = [_row(Form.CLIPPED, data, SITE, site_r2, site.df, site.p_value(), site)]
    if within_sites:
        share = shares.share_within_sites(within_sites, site)
        r2 = share.between / share.total
        row = _row(Form.CLIPPED, data, str(target), r2, share.df, share.p_value(), share, after_site=(site_r2, site.df))
        rows.append(row)
    return Clipping(rows, removed)


def _row(
    form: Form,
    data: Centred,
    term: str,
    r2: float,
    df: int,
    p: float,
    share: Share | None,
    after_site: tuple[float, int] | None = None,
) -> PermanovaOfForm:
    """``after_site`` has site's R² and degrees of freedom, if the term is compared within sites."""
    site_r2, site_df = after_site or (0.0, 0)
    total_df = data.n - 1 - site_df
    residual_df = total_df - df
    if df < 1 or residual_df < 1:
        raise Degenerate(f"{term} has {df} degrees of freedom of the {total_df} among these participants")
    unexplained = max(1 - site_r2 - r2, 1e-15)  # keeps F finite when the term explains everything
    adjusted_r2 = 1 - site_r2 - unexplained * total_df / residual_df
    low, high = share.interval_around(adjusted_r2) if share else (None, None)
    return PermanovaOfForm(
        features=data.view.features,
        form=form,
        rows=data.rows.name,
        term=term,
        adjusted_for=SITE if after_site else NONE,
        columns=data.view.width,
        pseudo_f=r2 / df / (unexplained / residual_df),
        r2=r2,
        adjusted_r2=adjusted_r2,
        adjusted_r2_low=low,
        adjusted_r2_high=high,
        p_value=p,
        n=data.n,
        df=df,
    )
