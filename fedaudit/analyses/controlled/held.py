"""Sites whose own means and covariances the coordinator holds, so that it can fit anything on any of them by itself.

It turns each site's moments into made-up rows that have exactly those moments. A harmonizer's own code then runs on
them, and asks no site anything.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Allowed, allow
from fedaudit.federation.federation import Federation
from fedaudit.protocol.design import Design, all_columns
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.registry import Group, Q, Query, R, Release, Statistic, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, View
from fedaudit.protocol.wire import Array, Result
from fedaudit.stats.covariates import Regression
from fedaudit.stats.ungated import Ungated


class OwnMoments(Result):
    n: float
    mean: Array
    axes: Array
    """A matrix A such that AᵀA is the scatter around the mean."""


@statistic(Release.SITE, is_covariance=True)
def own_moments(group: Group, query: Regression) -> OwnMoments:
    """The mean and the covariance of all covariates and features in one group of one site. Discloses both."""
    columns = group.design().beside(group.features(query.view))
    return OwnMoments(n=group.n, mean=columns.mean, axes=columns.axes())


def allow_own_moments(study: Study, view: View, rows: Selection, design: Design) -> Allowed:
    width = len(all_columns(study, design)) + view.width
    shapes = {"n": (), "mean": (width,), "axes": (width, width)}
    return allow(own_moments, shapes, separately=True, view=view, rows=rows, **design._asdict())


@dataclass(frozen=True)
class HeldSite:
    """Made-up rows that have, at each level of the target, the moments of one site's people."""

    levels: NDArray[np.str_]
    covariates: Array
    features: Array

    @classmethod
    def of(cls, by_level: Mapping[str, OwnMoments], width: int) -> "HeldSite":
        """``width`` is the number of features, which are the last columns."""
        rows = np.vstack([_rows_with(moments) for moments in by_level.values()])
        levels = np.repeat(list(by_level), [round(moments.n) for moments in by_level.values()])
        return cls(levels, rows[:, :-width], rows[:, -width:])

    def mask(self, rows: Selection) -> NDArray[np.bool_]:
        return np.full(len(self.levels), True) if rows.level is None else self.levels == rows.level


def _rows_with(moments: OwnMoments) -> Array:
    """Each axis is spread over the rows by a cosine. The cosines sum to zero, and are orthonormal."""
    n = round(moments.n)
    frequencies = np.arange(1, len(moments.axes) + 1)
    cosines = np.sqrt(2 / n) * np.cos(np.pi * np.outer(np.arange(n) + 0.5, frequencies) / n)
    return moments.mean + cosines @ moments.axes


class HeldFederation(Ungated):
    """A consortium of held sites. It answers at once, and no rule applies, since nothing more leaves any site.

    Its notes are not read: the fits of the whole consortium have given theirs already.

    Parameters
    ----------
    real
        The consortium that released the moments.
    features
        The name of the feature set that the rows have.
    design
        The covariates that the rows have.
    sites
        Those that take part. A selection takes all their rows, or all at one level.
    """

    def __init__(self, real: Federation, features: str, design: Design, sites: Mapping[str, HeldSite]) -> None:
        self._begin(real.study, tuple(sites))
        self._plan = real._plan
        self._design = design
        self._held = sites
        self._rows = {(site, real.view(features).key): held.features for site, held in sites.items()}

    def sizes(self, rows: Selection) -> dict[str, int]:
        counts = {site: int(held.mask(rows).sum()) for site, held in self._held.items()}
        return {site: n for site, n in counts.items() if n}

    def _compute(self, site: str, statistic: Statistic[Q, R], query: Q) -> R:
        return statistic.compute(_HeldGroup(self, site, query), query)

    def everyone(self, view: View) -> tuple[Array, NDArray[np.str_]]:
        """The made-up rows of all its sites in a view, and their levels."""
        x = np.vstack([self.features(site, view) for site in self.sites])
        return x, np.concatenate([held.levels for held in self._held.values()])

    def features(self, site: str, view: View) -> Array:
        """One site's made-up rows in a view. Each step does to them what it does at the site."""
        if (site, view.key) not in self._rows:
            assert view.parent and view.step
            x = self.features(site, view.parent)
            z = self.covariates(site, view.step.design())
            fitted = None
            if rows := view.step.fitted_on():
                chosen = self.mask(site, rows)
                fitted = FittedRows(site, Moments.of(x[chosen]), Moments.of(z[chosen]))
            self._rows[site, view.key] = view.step.affine(view.parent.width, fitted)(x, z)
        return self._rows[site, view.key]

    def covariates(self, site: str, design: Design) -> Array:
        """One site's made-up covariates: all of them, or some without their splines."""
        held = self._held[site].covariates
        if design == self._design:
            return held
        assert not design.splines
        columns = all_columns(self.study, self._design)
        return held[:, [columns.index(column) for column in all_columns(self.study, design)]]

    def mask(self, site: str, rows: Selection) -> NDArray[np.bool_]:
        return self._held[site].mask(rows)


class _HeldGroup:
    """What a statistic is handed in the place of a ``Group``."""

    def __init__(self, federation: HeldFederation, site: str, query: Query) -> None:
        self._federation = federation
        self._query = query
        self._chosen = federation.mask(site, query.rows)
        self.study = federation.study
        self.site = site
        self.n = int(self._chosen.sum())

    def features(self, view: View) -> Moments:
        return Moments.of(self._federation.features(self.site, view)[self._chosen])

    def design(self) -> Moments:
        return Moments.of(self._federation.covariates(self.site, self._query.design())[self._chosen])
