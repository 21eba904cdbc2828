"""The effective rank of each feature set, from the eigenvalues that its PERMANOVA needs anyway."""

from asyncio import gather

from fedaudit.analyses.permanova.compute import allowed_rows
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import if_possible
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.results.rows import TableRow
from fedaudit.stats.krylov import NARROW
from fedaudit.stats.moments import centred
from fedaudit.stats.permutation import is_spectrum_borrowed, spectrum

FEW_DIRECTIONS = 5
SMALL_SHARE = 1 / 4
"""Features have collapsed if their effective rank is under both `FEW_DIRECTIONS` and this share of the highest."""


class EffectiveRank(TableRow):
    """In how many directions the raw features vary. λ are the eigenvalues of their covariance over all sites."""

    table = "effective_rank"
    features: str
    rows: str
    highest_rank: int
    """The audited columns, or the people less one if they are fewer."""
    effective_rank: float
    """(Σλ)² / Σλ²: as many directions, all of equal variance, would hold the variance as unevenly."""
    first_share: float
    """The share of the variance in the first principal component."""
    is_estimate: bool
    """Whether the features are too wide for their whole covariance, or that of the training rows stood in."""
    is_projected: bool
    """Whether these are the figures of a random projection, which has a lower effective rank than its source."""
    collapsed: bool | None
    """None if a projection leaves too few columns to tell."""


async def effective_ranks(federation: Federation) -> list[EffectiveRank]:
    """A row for each feature set. Where there is none, the PERMANOVA has already left a note."""
    rows = await gather(*(if_possible(_effective_rank(federation, name)) for name in federation.study.features))
    return [row for row in rows if row]


async def _effective_rank(federation: Federation, features: str) -> EffectiveRank:
    view = federation.view(features)
    data = await centred(federation, view, allowed_rows(federation, view, ALL_ROWS))
    eigenvalues = await spectrum(federation, data)
    highest = min(view.width, data.n - 1)
    # An estimate of Σλ² can stray past what is possible.
    rank = min(max(eigenvalues.trace**2 / eigenvalues.squares, 1), highest)
    is_projected = federation.is_projected(features)
    return EffectiveRank(
        features=features,
        rows=data.rows.name,
        highest_rank=highest,
        effective_rank=rank,
        first_share=float(eigenvalues.leading[0] / eigenvalues.trace),
        is_estimate=data.view.width > NARROW or is_spectrum_borrowed(data.rows, federation.allow_wide),
        is_projected=is_projected,
        collapsed=_has_collapsed(rank, highest, is_projected),
    )


def _has_collapsed(rank: float, highest: int, is_projected: bool) -> bool | None:
    if rank >= FEW_DIRECTIONS:
        return False
    if rank < SMALL_SHARE * highest:
        return True
    return None if is_projected else False
