"""In how many dimensions each site may be described by itself.

A pooled total less all the other sites' own sums is a site's own. So where a site's policy sets a limit, the
smallest other sites take it on too, until the sum over all of them is nobody's own.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from fedaudit.config.policy import Policy
from fedaudit.errors import listing

NOTHING, UNLIMITED = -1, 2**31


class Limit(NamedTuple):
    width: int
    why: str


def _own_limit(site: str, policy: Policy) -> Limit:
    if not policy.allow_site_releases:
        return Limit(NOTHING, f"the policy of {site} allows no release that can be attributed to it")
    if policy.allow_full_width:
        return Limit(UNLIMITED, "")
    return Limit(
        policy.max_components, f"its sums could be attributed to {site}, whose policy does not set allow_full_width"
    )


def plan_limits(
    sites: Sequence[str], policies: Mapping[str, Policy], hides: Callable[[Collection[str]], bool]
) -> dict[str, Limit]:
    """``sites`` come in the order in which they are taken as cover."""
    limits = {site: _own_limit(site, policies[site]) for site in sites}
    for width in sorted({limit.width for limit in limits.values()}):
        group = [site for site in sites if limits[site].width <= width]
        key = "allow_site_releases" if width == NOTHING else "allow_full_width"
        why = f"the sums of {listing(group)}, where {key} is off, would follow by subtraction"
        for site in (site for site in sites if limits[site].width > width):
            if hides(group):
                break
            group.append(site)
            limits[site] = Limit(width, why)
    return limits
