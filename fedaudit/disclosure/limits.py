"""In how many columns each site may be described by itself.

A pooled total, less all the other sites' own sums, is a site's own sum. So a limit in one site's policy protects
nothing unless other sites keep it too. The smallest other sites take it on, until enough nodes share it.

For example, of five sites A to E, on five nodes and in order of size, only E lacks ``allow_full_width``. A and B then
keep E's limit of 20 columns as well. The total less C and D is a sum over three nodes, and so is nobody's own.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from fedaudit.config.policy import Policy
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.errors import listing

NOTHING = -1
"""The limit of a site that releases nothing of its own, not even sums of covariates, which have no feature columns."""
UNLIMITED = 2**31


class Limit(NamedTuple):
    """The most columns in an answer that can be attributed to a site."""

    width: int
    refusal: Withheld | None
    """Why a wider answer is withheld. It is None where the width is unlimited."""


def plan_limits(
    sites: Sequence[str], policies: Mapping[str, Policy], hides: Callable[[Collection[str]], bool]
) -> dict[str, Limit]:
    """Each site's limit: that of its own policy, or a stricter one that it keeps for another site's sake.

    Parameters
    ----------
    sites
        Those that take part, in the order in which they are made to take on another site's limit.
    policies
        The policy of each site.
    hides
        Tells whether a sum over some sites is nobody's own.
    """
    limits = {site: _limit_of_policy(site, policies[site]) for site in sites}
    for width in sorted({limit.width for limit in limits.values()}):
        keeping = [site for site in sites if limits[site].width <= width]
        others = [site for site in sites if limits[site].width > width]
        shared_limit = _limit_for_the_sake_of(keeping, width)
        for site in others:
            if hides(keeping):
                break
            keeping.append(site)
            limits[site] = shared_limit
    return limits


def _limit_of_policy(site: str, policy: Policy) -> Limit:
    if not policy.allow_site_releases:
        text = f"the policy of {site} allows no release that can be attributed to it"
        return Limit(NOTHING, Withheld(text, Rule.NO_SITE_RELEASES, [site]))
    if policy.allow_full_width:
        return Limit(UNLIMITED, None)
    text = f"its sums could be attributed to {site}, whose policy does not set allow_full_width"
    return Limit(policy.max_components, Withheld(text, Rule.FULL_WIDTH, [site]))


def _limit_for_the_sake_of(sites: Sequence[str], width: int) -> Limit:
    setting = "allow_site_releases" if width == NOTHING else "allow_full_width"
    text = f"the sums of {listing(sites)}, where {setting} is off, would follow by subtraction"
    return Limit(width, Withheld(text, Rule.COVERS_LIMIT, sites))
