"""What the coordinator asks for the intervals of shares, and for the clipped form."""

from asyncio import gather
from dataclasses import dataclass, replace

import numpy as np

from fedaudit.analyses.permanova.shares import sums as shares
from fedaudit.analyses.permanova.shares.intervals import Share
from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.design import Design
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.stats.covariates import CovariateModel
from fedaudit.stats.moments import Centred, OfView, single_numbers, sums
from fedaudit.stats.permutation import Spectrum, spectrum


def plan_intervals(scope: Scope, view: View, rows: Selection) -> Entries:
    """What ``site_share`` and ``target_share`` ask of a centred view."""
    yield allow(shares.site_influence, single_numbers(shares.SiteInfluence), view=view, rows=rows)
    if target := scope.study.target:
        residuals = view.planned(shares.LessLevelMeans, rows=rows, model=CovariateModel.planned(Design((target,))))
        shapes = single_numbers(shares.Influence)
        yield allow(shares.level_influence, shapes, view=view, residuals=residuals, rows=rows, covariates=(target,))


def plan_clipping(scope: Scope, view: View, rows: Selection) -> Entries:
    """What ``clipped_site_share`` and ``clipped_target_sums`` ask of a centred view."""
    yield allow(shares.clipped_sites, single_numbers(shares.ClippedSites), view=view, rows=rows)
    if target := scope.study.target:
        shapes = single_numbers(shares.ClippedLevels)
        yield allow(shares.clipped_levels, shapes, view=view, rows=rows, covariates=(target,))


@dataclass(frozen=True)
class Levels:
    """The consortium's size and mean at each of the study's levels of the target. Both are 0 where it has nobody."""

    sizes: Array
    means: Array

    @property
    def between(self) -> Array:
        """Each column's sum of squares between the levels."""
        return self.sizes @ self.means**2

    @property
    def groups(self) -> list[int]:
        """The sizes of the levels that occur."""
        return [round(size) for size in self.sizes if size]


async def levels_of(federation: Federation, data: Centred) -> Levels:
    """From the sums by level that the plain PERMANOVA asks, so nothing more leaves."""
    present = federation.levels(data.rows)
    if len(present) < 2:
        raise Degenerate("the target has one level")
    queries = [OfView(view=data.view, rows=data.rows.where(level)) for level in present]
    groups = await gather(*(federation.sum(sums, query) for query in queries))
    names = federation.study.levels(federation.study.target)
    sizes = np.zeros(len(names))
    means = np.zeros((len(names), data.view.width))
    for level, group in zip(present, groups, strict=True):
        sizes[names.index(level)] = round(group.n)
        means[names.index(level)] = group.mean
    return Levels(sizes, means)


async def site_share(federation: Federation, data: Centred, r2: float) -> Share:
    """Site's share of centred features, whose R² is known."""
    df = _site_df(federation, data)
    influence = await federation.sum(shares.site_influence, _among_sites(data))
    return Share(r2 * data.trace, data.trace, influence, influence.chance_variance, df)


async def target_share(federation: Federation, data: Centred, levels: Levels) -> Share:
    """The target's share of centred features, whose means by level are known."""
    covariates = (str(federation.study.target),)
    first, others = levels.means[0], levels.means[1:]
    model = CovariateModel(covariates=covariates, alpha=first, beta=others - first)
    query = shares.AmongLevels(
        view=data.view,
        residuals=data.view.then(shares.LessLevelMeans(rows=data.rows, model=model)),
        rows=data.rows,
        covariates=covariates,
        leverages=np.array([shares.leverage(size, data.n) for size in levels.sizes]),
    )
    influence, gram = await gather(federation.sum(shares.level_influence, query), spectrum(federation, data))
    return share_of_levels(levels, influence, gram)


def share_of_levels(levels: Levels, influence: shares.Influence, gram: Spectrum) -> Share:
    """No site holds a whole level, so the variance by chance comes from the consortium's spectrum, less the effect."""
    df = len(levels.groups) - 1
    between = float(levels.between.sum())
    effect_per_person = max(between - influence.chance, 0) / gram.n
    of_all = shares.unbiased_trace_of_square(gram.n, gram.trace, gram.squares, gram.diagonal_squares)
    if_spread_evenly = (influence.chance / df) ** 2 / levels.means.shape[1]
    within_levels = max(of_all - effect_per_person**2 / df, if_spread_evenly)
    return Share(between, gram.trace, influence, 2 * df * within_levels, df)


async def clipped_site_share(federation: Federation, data: Centred) -> Share:
    """Site's share once each site has clipped its own extreme people."""
    df = _site_df(federation, data)
    return share_of_clipped_sites(await federation.sum(shares.clipped_sites, _among_sites(data)), data.n, df)


def share_of_clipped_sites(total: shares.ClippedSites, n: int, df: int) -> Share:
    """It is exact unless people were clipped at two sites or more, and then the error has a bound.

    Clipping moves the consortium's mean by the sum of the sites' changes D, over n. That takes ‖ΣD‖² / n off the sum of
    squares between sites. Each site has taken off its own ‖D‖² / n, and Cauchy's inequality bounds the cross products.
    """
    cross_products = max(total.moved**2 - total.moved_squared, 0)
    rounding = 2 * 10.0 ** (1 - shares.DIGITS) * total.moved**2
    error = (cross_products + rounding) / n
    between = max(total.between, 0)
    if total.within <= 0:
        raise Degenerate("nothing varies within sites")
    return Share(between, between + total.within, total, total.chance_variance, df, error, error)


async def clipped_target_sums(federation: Federation, data: Centred) -> shares.ClippedLevels:
    """The target is compared within sites, because its clipped means over all sites may not leave."""
    query = OfView(view=data.view, rows=data.rows, covariates=(str(federation.study.target),))
    total = await federation.sum(shares.clipped_levels, query)
    if total.df < 0.5:
        raise Degenerate("no site has enough people at two levels of the target")
    return total


def share_within_sites(total: shares.ClippedLevels, site: Share) -> Share:
    """The target's share of the clipped rows. What varies between sites is part of its rest."""
    influence = total.model_copy(update={"ww": total.ww + site.influence.bb})
    share = Share(total.between, site.total, influence, total.chance_variance, round(total.df))
    error = total.between * site.too_large_by / site.total
    return replace(share, too_large_by=error, too_small_by=error)


def _among_sites(data: Centred) -> shares.AmongSites:
    return shares.AmongSites(view=data.view, rows=data.rows, consortium=shares.Consortium(n=data.n))


def _site_df(federation: Federation, data: Centred) -> int:
    df = len(federation.sizes(data.rows)) - 1
    if df < 1:
        raise Degenerate(f"{SITE} has no degrees of freedom")
    return df
