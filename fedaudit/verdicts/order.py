"""The rule that puts feature sets and harmonizers in order."""

from collections.abc import Callable, Sequence
from functools import partial

from fedaudit.analyses.leakage.space import Space
from fedaudit.config.study import SITE
from fedaudit.results.words import decimal, joined, p_text, percent
from fedaudit.verdicts.comparison import Evidence, Signs

RULE = (
    "Keeping more biology ranks higher, and among equals so does giving less of the site away; "
    "those that this run cannot tell apart share a rank."
)

_Criterion = Callable[[Space, Space], str | None]
"""Says of the second space why it is behind the first, if by this criterion it is."""


class Order:
    """The spaces of a run, in ranks.

    Of two spaces, one is *ahead* by the first criterion that tells them apart. The first rank is those that nothing is
    ahead of, the second those that nothing else is ahead of, and so on.

    Attributes
    ----------
    ranks : dict
        The rank of each space whose site was measured. Ranks run 1, 2, 3, however many share one.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._criteria: list[_Criterion] = [
            self._shows_less_biology,
            self._loses_biology,
            *(partial(self._keeps_less_of, variable) for variable in evidence.variables),
            self._gives_more_site_away,
        ]
        self.ranks: dict[Space, int] = {}
        left = list(evidence.scores)
        while left:
            rank = max(self.ranks.values(), default=0) + 1
            self.ranks |= dict.fromkeys(self._leaders(left), rank)
            left = [space for space in left if space not in self.ranks]

    def why_behind(self, leader: Space, space: Space, criteria: int | None = None) -> str | None:
        """Why the space is behind the leader, if it is. ``criteria`` limits that to the first so many."""
        for criterion in self._criteria[:criteria]:
            if reason := criterion(leader, space):
                return reason
            if criterion(space, leader):
                return None
        return None

    def name(self, space: Space) -> str:
        """As in "fnc after combat", or "raw fnc" where harmonized spaces are ranked too."""
        is_beside_harmonized = any(other != other.raw for other in self.ranks)
        return f"raw {space}" if space == space.raw and is_beside_harmonized else str(space)

    def best_of(self, features: str) -> list[Space]:
        """The spaces of one feature set that have its best rank."""
        ranks = {space: rank for space, rank in self.ranks.items() if space.features == features}
        return [space for space, rank in ranks.items() if rank == min(ranks.values())]

    def _leaders(self, spaces: Sequence[Space]) -> list[Space]:
        """Those that none of the others is ahead of.

        Leads can go round in a circle: A keeps clearly more biology than C, B lies between them, and each hides the
        site better than the one before. The last criteria are then left out until some spaces lead, and those few are
        compared again by all criteria.
        """
        for criteria in range(len(self._criteria), 0, -1):
            leaders = [one for one in spaces if not any(self.why_behind(other, one, criteria) for other in spaces)]
            if leaders:
                break
        return leaders if len(leaders) == len(spaces) else self._leaders(leaders)

    def _shows_less_biology(self, leader: Space, space: Space) -> str | None:
        signs = self.evidence.signs(space)
        if signs >= self.evidence.signs(leader):
            return None
        return "no biology was found in it" if signs is Signs.NONE else "its signs of biology are weaker"

    def _loses_biology(self, leader: Space, space: Space) -> str | None:
        if leader.features != space.features or self.evidence.losses(leader):
            return None
        lost = self.evidence.losses(space)
        return f"it loses some of {joined(lost)}" if lost else None

    def _keeps_less_of(self, variable: str, leader: Space, space: Space) -> str | None:
        if not self.evidence.keeps_more(variable, leader, space):
            return None
        kept, more = (self.evidence.counted(one)[variable] for one in (space, leader))
        return f"it keeps less of {variable} ({kept.metric} {decimal(kept.value)} against {decimal(more.value)})"

    def _gives_more_site_away(self, leader: Space, space: Space) -> str | None:
        test = self.evidence.lead(SITE, space, leader)
        if test is None:
            return None
        found, less = (percent(self.evidence.scores[one][SITE].value) for one in (space, leader))
        return f"it gives more of the site away ({found} against {less}, {p_text(test.p_holm)})"
