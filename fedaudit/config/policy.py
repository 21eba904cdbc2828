"""What a site lets out."""

from pydantic import Field

from fedaudit.config.base import Settings


class Budget(Settings):
    """Differential privacy for each participant, when one is added or removed."""

    epsilon: float = Field(ge=0.01, le=100)
    delta: float = Field(1e-5, ge=1e-10, le=1e-2)


class Policy(Settings):
    """The site's own limits. A study can tighten them and never loosen them."""

    analyses: tuple[str, ...] | None = None
    """The only analyses that the site takes part in. One that a site forbids is computed for nobody."""
    features: tuple[str, ...] | None = None
    """The only feature sets, likewise."""
    min_nodes: int | None = Field(None, ge=2)
    """The fewest nodes that a run may go on with. By default, none of the roster may be absent."""
    min_cell: int = Field(5, ge=2)
    """The fewest people that a release, or a difference of releases, may describe."""
    min_count: int = Field(1, ge=1)
    """Head counts by sex, diagnosis and the like are withheld when one of them is smaller."""
    allow_site_releases: bool = True
    """Without it, only head counts and counts of predictions can be attributed to the site."""
    max_components: int = Field(20, ge=1)
    """The most dimensions in a release that can be attributed to one site."""
    allow_full_width: bool = False
    """Lifts ``max_components``. A consortium of two nodes needs it."""
    allow_wide: bool = False
    """Allows feature sets with more columns than the consortium has people. Their sums reveal membership."""
    max_rounds: int = Field(200, ge=1)
    """Rounds of statistics in a run, those that are repeated after a fault included."""
    max_bytes: int = Field(10_000_000_000, ge=1)
    """What a run may send."""
    dp: Budget | None = None
    """Serve only differentially private studies, and no more of them than this covers together."""


def warnings(policy: Policy) -> list[str]:
    """What an operator should know of this policy before a run."""
    wide = (
        "allow_wide is set. From the sums of a feature set with more columns than people, such as fnc, the coordinator "
        "or any site that holds someone's scan can tell almost without error whether that person took part: on "
        "ADHD-200, the membership AUC is above 0.95, where 0.5 is guessing. They can also tell that person's "
        "diagnosis. Narrower feature sets disclose both too, less surely. The leakage analysis measures membership for "
        "your participants, and puts it in your report."
    )
    full = "allow_full_width is set. Means and variances of every feature may leave as this node's own, unmasked."
    return [wide] * policy.allow_wide + [full] * policy.allow_full_width
