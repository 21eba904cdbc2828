"""The health check of each raw feature set, in the rounds of its PERMANOVA."""

from asyncio import gather
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedaudit.analyses.permanova.compute import allowed_rows
from fedaudit.analyses.permanova.health import scales
from fedaudit.analyses.permanova.health.forms import (
    Clipping,
    Columns,
    clipped_form,
    plan_forms,
    raw_form,
    reweighted_form,
)
from fedaudit.analyses.permanova.health.missing import ListedGaps, lacking_somewhere, listed_gaps, plan_gaps
from fedaudit.analyses.permanova.health.names import MOST_NAMES, names_at, plan_names
from fedaudit.analyses.permanova.health.tables import Flagged, Form, Health, PermanovaOfForm
from fedaudit.analyses.permanova.partition import one_way
from fedaudit.analyses.permanova.significance import ALPHA, is_significant
from fedaudit.config.study import SITE
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.releases import Entries, Scope, releases_of
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate, if_possible, side_by_side
from fedaudit.protocol.selection import ALL_ROWS, TRAINING_ROWS, Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.covariates import Regression, WithinSites, allow_within_site_products, within_site_products
from fedaudit.stats.gathering import or_note
from fedaudit.stats.moments import Centred, centred, mean_and_sd
from fedaudit.stats.permutation import p_value, spectrum

_LIST_VERSION = 2
_MOST_DOMINANT_NAMES = 8


@releases_of("permanova", version=_LIST_VERSION)
def releases(scope: Scope) -> Entries:
    """What the check asks beyond the plain PERMANOVA."""
    for features in scope.study.features:
        view = scope.view(features)
        yield from plan_gaps(view)
        yield from plan_names(view)
        for rows in (ALL_ROWS, TRAINING_ROWS):
            yield allow_within_site_products(scope.study, view, rows)
            yield from plan_forms(scope, view, rows)


@dataclass(frozen=True)
class _ColumnCheck:
    """What was found about the columns, as far as they could be checked."""

    dominant: dict[int, float] | None = None
    """Each dominant column's share of the variance, the largest first."""
    missing: int | None = None
    unlisted: int | None = None
    rows: list[TableRow] = field(default_factory=list)
    not_checked: str | None = None


async def health(federation: Federation) -> list[TableRow]:
    """Give the PERMANOVA of the raw features intervals, look for what could make it mislead, and repeat it without.

    Returns
    -------
    list of TableRow
        For each feature set a ``Health``, a ``PermanovaOfForm`` for each form and term, and a ``Flagged`` for each
        column or region that is named.
    """
    jobs = {f"the health check of {name}": _check(federation, name) for name in federation.study.features}
    return await side_by_side(federation, jobs)


async def _check(federation: Federation, features: str) -> list[TableRow]:
    view = federation.view(features)
    rows = allowed_rows(federation, view, ALL_ROWS)
    # The survey needs no means, and asking for it now saves rounds.
    data, _ = await gather(centred(federation, view, rows), if_possible(_survey(federation, view, rows)))
    columns = Columns(view, rows, *await mean_and_sd(federation, view, rows))
    if data.n - len(federation.sizes(rows)) < 2:
        raise Degenerate("there are hardly more participants than sites")
    gram, found, people = await gather(
        spectrum(federation, data),
        _check_columns_if_allowed(federation, columns, data),
        or_note(federation, f"the intervals and the clipped form of {features}", _check_people(federation, data)),
    )
    raw, clipping = people or ([], None)
    summary = Health(
        features=features,
        rows=rows.name,
        n=data.n,
        effective_people=gram.trace**2 / gram.diagonal_squares,
        columns=data.view.width,
        dominant_columns=None if found.dominant is None else len(found.dominant),
        dominant_share=None if found.dominant is None else sum(found.dominant.values()),
        missing_columns=found.missing,
        unlisted_columns=found.unlisted,
        not_checked=found.not_checked,
        clipped_share=clipping.removed if clipping else None,
    )
    return [summary, *raw, *(clipping.rows if clipping else []), *found.rows]


async def _check_people(federation: Federation, data: Centred) -> tuple[list[PermanovaOfForm], Clipping | None]:
    """How far the shares depend on who was sampled: the raw form with its intervals, and the clipped form."""
    federation.require_approval(_LIST_VERSION)
    what = f"the clipped form of {data.view.features}"
    return await gather(raw_form(federation, data), or_note(federation, what, clipped_form(federation, data)))


@once
async def _survey(federation: Federation, view: View, rows: Selection) -> tuple[WithinSites, ListedGaps]:
    """Each column's pooled variance within sites, and what each site lacks."""
    if federation.is_projected(view.features):
        raise Degenerate("a projection mixes the columns")
    federation.require_approval(_LIST_VERSION)
    query = Regression(view=view, rows=rows)
    # If this one is withheld, the sites' lists would leave for nothing.
    if refusal := federation.refusal(within_site_products, query):
        raise refusal
    if view.features in federation.study.embedding.models:
        # The node has made every column of an embedding itself. A 0 there is a unit at rest, and no missing value.
        within = await federation.sum(within_site_products, query)
        no_gaps = ListedGaps({}, np.zeros(view.width, bool), unlisted=0, is_sparse=False, silent=[])
        return within.model_copy(update={"flat": np.zeros(view.width)}), no_gaps
    within, gaps = await gather(federation.sum(within_site_products, query), listed_gaps(federation, view))
    return within, gaps


async def _check_columns_if_allowed(federation: Federation, columns: Columns, data: Centred) -> _ColumnCheck:
    features = columns.view.features
    if federation.is_projected(features):
        return _ColumnCheck(not_checked="Mixed units and missing columns cannot be checked in a projection.")
    try:
        return await _check_columns(federation, columns, data)
    except Withheld as refusal:
        federation.omit(f"the health check of the columns of {features}", refusal)
        return _ColumnCheck(
            dominant=_dominant(columns.sd**2, hides_an_effect=False),
            not_checked=f"Missing columns and the standardized features were not checked, because {refusal}.",
        )


async def _check_columns(federation: Federation, columns: Columns, data: Centred) -> _ColumnCheck:
    view = columns.view
    within, gaps = await _survey(federation, view, columns.rows)
    site_shares = columns.site_shares(within.xx)
    sizes = list(federation.sizes(columns.rows).values())
    is_missing = lacking_somewhere(columns, within.flat > 0.5, gaps, sizes)
    forms, kept = _forms(columns.sd > 0, is_missing, gaps.unlisted, site_shares)
    jobs = [reweighted_form(federation, data, columns, form, kept, site_shares) for form in forms]
    tested: list[PermanovaOfForm] = []
    for rows in await gather(*map(if_possible, jobs)):
        tested += rows or []

    # A column that some site lacks has a large variance for that reason, and not for its units.
    variances = np.where(is_missing, 0, columns.sd**2)
    dominant = _dominant(variances, await _is_hidden_by_scale(federation, data, tested))
    flagged = await _named(federation, view, dominant, _missing_positions(gaps, is_missing))

    not_checked = None
    if gaps.silent:
        not_checked = f"The rules of release keep {listing(gaps.silent)} from listing what only some people there lack."
    return _ColumnCheck(dominant, int(is_missing.sum()), gaps.unlisted, [*tested, *flagged], not_checked)


def _forms(
    varies: NDArray[np.bool_], is_missing: NDArray[np.bool_], unlisted: int, site_shares: Array
) -> tuple[list[Form], NDArray[np.bool_]]:
    """The forms to test, and the columns that they keep."""
    kept = varies & ~is_missing
    if unlisted:
        most_different_first = np.argsort(-site_shares * kept, kind="stable")
        kept[most_different_first[:unlisted]] = False
        return [Form.WORST_CASE, Form.WORST_CASE_STANDARDIZED], kept
    if is_missing.any():
        return [Form.SHARED, Form.SHARED_STANDARDIZED], kept
    return [Form.STANDARDIZED], kept


async def _is_hidden_by_scale(federation: Federation, data: Centred, tested: list[PermanovaOfForm]) -> bool:
    """Whether the sites differ in the standardized features, and not in the raw ones."""
    standardized = [row for row in tested if row.term == SITE and row.form.is_standardized]
    if not any(map(is_significant, standardized)):
        return False
    # The plain PERMANOVA has asked for both of these.
    site = await one_way(federation, data, SITE)
    gram = await spectrum(federation, data)
    return p_value(gram, site.partial_r2 * gram.trace, site.df, site.leverage_squares, federation.study.seed) > ALPHA


def _dominant(variances: Array, hides_an_effect: bool) -> dict[int, float]:
    """The largest columns and their shares, if their scale is far from the others' or hides a site effect in those."""
    if scales.are_far_apart(variances) or (hides_an_effect and scales.are_unequal(variances)):
        shares = variances / variances.sum()
        return {int(column): float(shares[column]) for column in scales.largest_columns(variances)}
    return {}


def _missing_positions(gaps: ListedGaps, is_missing: NDArray[np.bool_]) -> dict[int, list[str]]:
    """The missing regions and then the missing columns, each with the sites that list it."""
    if not is_missing.any():
        return {}
    width = len(is_missing)
    positions = {position: sites for position, sites in gaps.sites_at.items() if position >= width}
    columns = np.flatnonzero(is_missing).tolist()
    positions |= {column: gaps.sites_at[column] for column in columns if column in gaps.sites_at}
    positions |= {column: [] for column in columns if column not in gaps.sites_at and not gaps.in_regions[column]}
    return positions


async def _named(
    federation: Federation, view: View, dominant: dict[int, float], missing: dict[int, list[str]]
) -> list[Flagged]:
    """The first few of each kind, by name."""
    first_dominant = list(dominant)[:_MOST_DOMINANT_NAMES]
    first_missing = list(missing)[: MOST_NAMES - len(first_dominant)]
    names = await names_at(federation, view, {*first_dominant, *first_missing})
    rows = []
    for position in first_dominant:
        rows.append(
            Flagged(
                features=view.features,
                problem="dominant",
                kind="column",
                name=names[position],
                variance_share=dominant[position],
                sites=None,
            )
        )
    for position in first_missing:
        rows.append(
            Flagged(
                features=view.features,
                problem="missing",
                kind="column" if position < view.width else "region",
                name=names[position],
                variance_share=None,
                sites=", ".join(missing[position]) or None,
            )
        )
    return rows
