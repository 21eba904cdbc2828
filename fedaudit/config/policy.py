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
    """Allows sums that show who took part: of any number of columns, and covariances of the test rows too."""
    max_columns_per_person: float | None = Field(None, gt=0, le=1)
    """A wider feature set is audited in a projection. The people are those in the smallest part of the split."""
    allow_dominant: bool | None = None
    """Whether the node runs although one participant dominates some of its sums. Unset, it warns."""
    max_runs: int | None = Field(None, ge=1)
    """Runs of one approved study. Each may release all that is on its list again."""
    max_rounds: int = Field(200, ge=1)
    """Rounds of statistics in a run, those that are repeated after a fault included."""
    max_bytes: int = Field(10_000_000_000, ge=1)
    """What a run may send."""
    dp: Budget | None = None
    """Serve only differentially private studies, and no more of them than this covers together."""

    @property
    def column_cap(self) -> float | None:
        """``allow_wide`` lifts it."""
        return None if self.allow_wide else self.max_columns_per_person


def warnings(policy: Policy) -> list[str]:
    """What an operator should know of this policy before a run."""
    found = []
    if policy.allow_wide:
        found.append(
            "allow_wide is set. The coordinator, or a site, that holds someone's scan can tell from the sums whether "
            "that person took part, and their diagnosis. With more columns than people, as in fnc, it is almost never "
            "wrong. With about as many, a participant whose values stand out can be read from the sums without their "
            "scan. The leakage analysis estimates the first risk, and puts it in your report."
        )
    elif policy.max_columns_per_person is None:
        found.append(
            "max_columns_per_person is not set. The more columns a feature set has for each participant, the more "
            "surely someone who holds a person's scan can tell that they took part, and their diagnosis. New site "
            "files set it to 0.05."
        )
    if policy.allow_dominant is None and not policy.dp:
        found.append(
            "allow_dominant is not set. The node runs although one participant dominates a sum. And if fewer than "
            "min_cell people here share a level of a covariate, a dishonest coordinator can get their mean through a "
            "harmonizer. New site files set it to false, which prevents both."
        )
    if policy.allow_full_width:
        found.append(
            "allow_full_width is set. Means and covariances of every feature may leave as this node's own, unmasked."
        )
    return found
