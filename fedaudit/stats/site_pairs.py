"""Which pairs of sites are compared. Their number grows with the square of the sites', so it is limited."""

from collections.abc import Collection
from itertools import combinations

from fedaudit.federation.federation import Federation
from fedaudit.protocol.selection import ALL_ROWS

MOST_SITES = 40
"""Up to so many sites, results hold every pair of them."""


def compared_pairs(federation: Federation, sites: Collection[str]) -> list[tuple[str, str]]:
    """Every pair of these sites. In a large consortium, those that the study names, or else those of the largest."""
    if len(federation.sites) <= MOST_SITES:
        return list(combinations(sites, 2))
    named = {frozenset(pair) for pair in federation.study.pairs}
    among = [site for site in compared_sites(federation) if site in sites]
    return [pair for pair in combinations(among, 2) if not named or frozenset(pair) in named]


def compared_sites(federation: Federation) -> list[str]:
    """The sites that ``compared_pairs`` draws on, in the study's order. A note says if they are not all."""
    if len(federation.sites) <= MOST_SITES:
        return list(federation.sites)
    if federation.study.pairs:
        kept = {site for pair in federation.study.pairs for site in pair}
        which = "the pairs that the study names"
    else:
        sizes = federation.sizes(ALL_ROWS)
        kept = set(sorted(sizes, key=sizes.__getitem__, reverse=True)[:MOST_SITES])
        which = f'the {MOST_SITES} largest sites. To compare others, name them in the study, as pairs = [["A", "B"]]'
    federation.note(
        "pairs_limited",
        f"With more than {MOST_SITES} sites, the tables cohort_pairs, site_distances, controlled and "
        f"leave_one_site_out hold only {which}.",
    )
    return [site for site in federation.sites if site in kept]
