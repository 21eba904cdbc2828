"""What a site lets out."""

from pydantic import Field

from fedaudit.config.base import Settings


class Budget(Settings):
    """Differential privacy for each participant, when one is added or removed."""

    epsilon: float = Field(ge=0.01, le=100)
    delta: float = Field(1e-5, ge=1e-10, le=1e-2)


class Policy(Settings):
    """The site's own limits. A study can tighten them and never loosen them."""

    min_cell: int = Field(5, ge=2)
    """The fewest people that a release, or a difference of releases, may describe."""
    min_count: int = Field(1, ge=1)
    """Head counts by sex, diagnosis and the like are withheld when one of them is smaller."""
    max_components: int = Field(20, ge=1)
    """The most dimensions in a release that can be attributed to one site."""
    allow_full_width: bool = False
    """Lifts ``max_components``. A consortium of two nodes needs it."""
    allow_wide: bool = False
    """Allows feature sets with more columns than the consortium has people. Their sums reveal membership."""
    dp: Budget | None = None
    """Serve only differentially private studies, and no more of them than this covers together."""


def warnings(policy: Policy) -> list[str]:
    """What an operator should know of this policy before a run."""
    wide = (
        "allow_wide is set. From the sums of a feature set with more columns than people, such as fnc, the coordinator "
        "or any site that holds someone's scan can tell almost without error whether that person took part: on "
        "ADHD-200, the membership AUC is above 0.95, where 0.5 is guessing. The leakage analysis measures it for your "
        "participants, and puts it in your report."
    )
    full = "allow_full_width is set. Means and variances of every feature may leave as this node's own, unmasked."
    return [wide] * policy.allow_wide + [full] * policy.allow_full_width
