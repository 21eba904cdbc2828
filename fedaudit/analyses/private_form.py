"""What an analysis needs in order to run in ``dp`` mode as well."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedaudit.analyses.base import BuiltInAnalysis
from fedaudit.federation.federation import Federation
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.stats.private.forecast import Forecast
from fedaudit.stats.private.models import COLUMNS
from fedaudit.stats.private.sizes import Sizes
from fedaudit.stats.private.space import Ball


@dataclass(frozen=True, eq=False)
class BudgetItem:
    """One of the things among which a run's privacy budget is divided.

    Analyses that work from the same releases have the same item, and it is paid for once.
    """

    weight: float
    """Its claim on the budget. Items of weights 40 and 10 get four fifths and one fifth."""
    part_counts: Mapping[str, float]
    """The share of the item that goes to counting the people in each part of the split that it uses."""
    rests_on_own_answers: bool = False
    """Most of it goes to answers that are each site's own, whose noise cannot be shared."""


@dataclass(frozen=True, eq=False)
class PrivateSetting:
    """What the analyses of one budget item are given for one feature set."""

    ball: Ball
    """The projected feature set, with its noisy centre and radius."""
    sizes: Sizes
    """The noisy head counts."""
    share: float
    """The item's share of the run's μ², for this feature set. What its part counts cost is still in it."""
    planned_share: float
    """The same, before the centre was found. Finding it may have cost more or less than planned."""
    forecast: Forecast


class PrivateAnalysis(BuiltInAnalysis):
    """An analysis that also has a private form."""

    budget: BudgetItem

    def check_private(self, federation: Federation) -> None:
        """Raise ``Degenerate`` if the private form cannot be done. This is asked before any budget is spent."""

    def private_columns(self, forecast: Forecast, share: float, width: int) -> int:
        """In how many columns it works best, with this share of the budget for a feature set of this width."""
        return COLUMNS

    @abstractmethod
    async def compute_privately(self, federation: Federation, setting: PrivateSetting) -> Sequence[TableRow]:
        """The rows of its tables for one feature set, from noisy statistics alone."""

    @abstractmethod
    def private_methods(self, results: Results) -> Iterable[str]:
        """Sentences for the methods paragraph of a run in ``dp`` mode."""
