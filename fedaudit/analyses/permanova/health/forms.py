"""PERMANOVA with other weights on the columns. Its sums of squares are those of the columns, weighted and added up."""

from asyncio import gather
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedaudit.analyses.permanova.health.tables import Form, PermanovaOfForm
from fedaudit.analyses.permanova.partition import leverage_squares_of_groups
from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.stats.moments import Centred, OfView, Scale, sums
from fedaudit.stats.permutation import Spectrum, p_value, plan_spectrum, spectrum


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


@dataclass(frozen=True)
class Term:
    """The site or the target."""

    name: str
    r2: Array
    """Its share of each column's variance."""
    sizes: list[int]
    """Of its groups."""


def site_term(federation: Federation, columns: Columns, within_sites: Array) -> Term:
    """From each column's sum of squares within sites."""
    varies = columns.sd > 0
    r2 = np.zeros(len(varies))
    r2[varies] = 1 - within_sites[varies] / (columns.n * columns.sd[varies] ** 2)
    return Term(SITE, r2.clip(0, 1), list(federation.sizes(columns.rows).values()))


async def target_term(federation: Federation, columns: Columns, data: Centred) -> Term:
    """From the sums by level that the plain PERMANOVA asks of ``data``, so nothing more leaves."""
    queries = [OfView(view=data.view, rows=data.rows.where(level)) for level in federation.levels(data.rows)]
    groups = await gather(*(federation.sum(sums, query) for query in queries))
    if len(groups) < 2:
        raise Degenerate("the target has one level")
    varies = columns.sd > 0
    variances = columns.sd[varies] ** 2
    r2 = np.zeros(len(varies))
    r2[varies] = sum(group.total * group.mean for group in groups) / (data.n * variances / variances.mean())
    return Term(str(federation.study.target), r2, [round(group.n) for group in groups])


def plan_forms(scope: Scope, view: View, rows: Selection) -> Entries:
    """One standardized form, and one in the columns' own units."""
    for each_column in (True, False):
        yield from plan_spectrum(scope, view.planned(Reweighted, rows=rows, each_column=each_column), rows)


@dataclass(frozen=True)
class Weighting:
    """One form of a feature set, with all that a test of any term needs."""

    form: Form
    columns: Columns
    variances: Array
    """Each column's variance in this form, or 0 if it is left out."""
    gram: Spectrum

    def permanova(self, term: Term, seed: int) -> PermanovaOfForm:
        n = self.columns.n
        df = len(term.sizes) - 1
        residual_df = n - 1 - df
        r2 = float(np.average(term.r2, weights=self.variances))
        r2 = min(r2, 1 - 1e-15)  # keeps F finite when the term explains everything
        leverages = leverage_squares_of_groups(term.sizes, n)
        return PermanovaOfForm(
            features=self.columns.view.features,
            form=self.form,
            rows=self.columns.rows.name,
            term=term.name,
            columns=int(np.count_nonzero(self.variances)),
            pseudo_f=r2 / df / ((1 - r2) / residual_df),
            r2=r2,
            adjusted_r2=1 - (1 - r2) * (n - 1) / residual_df,
            p_value=p_value(self.gram, r2 * self.gram.trace, df, leverages, seed),
            n=n,
            df=df,
        )


async def weighting(federation: Federation, columns: Columns, form: Form, kept: NDArray[np.bool_]) -> Weighting:
    """Ask for the spectrum of a form that has the ``kept`` columns, all of which vary."""
    if not kept.any():
        raise Degenerate("no column is complete at all sites")
    factor = np.zeros(len(kept))
    if form.is_standardized:
        factor[kept] = 1 / columns.sd[kept]
    else:
        factor[kept] = 1 / np.sqrt(np.mean(columns.sd[kept] ** 2))
    step = Reweighted(rows=columns.rows, each_column=form.is_standardized, centre=columns.mean, factor=factor)
    view = columns.view.then(step)
    data = Centred(view, columns.rows, columns.n, trace=float(columns.n * view.width))
    return Weighting(form, columns, (columns.sd * factor) ** 2, await spectrum(federation, data))
