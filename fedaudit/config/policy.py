"""What a site lets out."""

from pydantic import Field

from fedaudit.config.base import Settings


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
