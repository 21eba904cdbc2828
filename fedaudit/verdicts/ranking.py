"""The ranking as a table: each feature set and harmonizer, its rank, and what that rests on."""

from collections.abc import Sequence

from fedaudit.analyses.leakage.space import Space, all_spaces
from fedaudit.config.study import SITE
from fedaudit.errors import listing
from fedaudit.results.labels import projection_label
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.results.words import joined, p_text
from fedaudit.verdicts.comparison import Evidence, Signs
from fedaudit.verdicts.differences import LEVEL
from fedaudit.verdicts.order import Order
from fedaudit.verdicts.scores import Source

_MOST_NAMED = 3
_SITE_BY = {
    Source.LEAKAGE: "the strongest probe's balanced accuracy",
    Source.CLASSIFIERS: "the best classifier's balanced accuracy, which can miss what a harmonizer leaves",
    Source.PERMANOVA: "its adjusted R² in the raw features",
}


class Place(TableRow):
    """One feature set, raw or after one harmonizer. A value is None where it was not measured."""

    table = "ranking"
    features: str
    harmonization: str
    rank: int | None
    site_found: float | None
    site_found_low: float | None
    site_found_high: float | None
    target_kept: float | None
    age_kept: float | None
    sex_kept: float | None
    reason: str
    rests_on: str
    """The measures and the tests, which are the same in all rows."""

    @property
    def space(self) -> Space:
        return Space(self.features, self.harmonization)


def ranking(results: Results, order: Order | None = None) -> list[Place]:
    """A row for each space, by rank and within one in the study's order. There are none if no site was measured."""
    order = order or Order(Evidence(results))
    if not order.ranks:
        return []
    basis = rests_on(results, order.evidence)
    unranked = [space for space in all_spaces(results.study) if space not in order.ranks]
    rows = []
    for space in [*order.ranks, *unranked]:
        scores = order.evidence.counted(space)
        values = {name: score.value for name, score in scores.items()}
        site = scores.get(SITE)
        rows.append(
            Place(
                **space._asdict(),
                rank=order.ranks.get(space),
                site_found=values.get(SITE),
                site_found_low=site.low if site else None,
                site_found_high=site.high if site else None,
                target_kept=values.get(results.study.any_target or ""),
                age_kept=values.get("age"),
                sex_kept=values.get("sex"),
                reason=reason(order, space),
                rests_on=basis,
            )
        )
    return rows


def reason(order: Order, space: Space) -> str:
    """Why a space has its rank: the nearest that is ahead of it, or for the first rank those that share it."""
    if space not in order.ranks:
        return f"Not ranked: the {order.evidence.source.value} analysis has no comparable measure of its site."
    rank = order.ranks[space]
    if rank == 1:
        tied = [other for other, its_rank in order.ranks.items() if its_rank == 1 and other != space]
        if tied:
            return f"Cannot be told apart from {_few([order.name(other) for other in tied])}.{_edge(order, space)}"
        return "Nothing is ahead of it." if len(order.ranks) > 1 else "There is nothing to compare it with."
    for leader in sorted(order.ranks, key=lambda other: (-order.ranks[other], other.features != space.features)):
        why = order.why_behind(leader, space)
        if why and order.ranks[leader] < rank:
            return f"Behind {order.name(leader)}: {why}."
    return "The leads among several go round in a circle, so biology alone decided."


def _edge(order: Order, space: Space) -> str:
    """Its surest advantage within its rank, if one would be clear were it the run's only test."""
    evidence = order.evidence
    for row in sorted(evidence.differences, key=lambda row: row.p_value):
        higher, lower = row.higher_first
        better, worse = (lower, higher) if row.measure == SITE else (higher, lower)
        if row.p_value > LEVEL or better != space or order.ranks[worse] != order.ranks[space]:
            continue
        uncorrected = f"than {order.name(worse)} ({p_text(row.p_value)} before correction)"
        if row.measure == SITE:
            return f" It may give less of the site away {uncorrected}."
        if row.is_large and not evidence.scores[space][row.measure].is_given:
            return f" It may keep more of {row.measure} {uncorrected}."
    return ""


def _few(names: Sequence[str]) -> str:
    return joined(names) if len(names) <= _MOST_NAMED else listing(names, _MOST_NAMED - 1)


def rests_on(results: Results, evidence: Evidence) -> str:
    """The measures behind a ranking, and the kind of its tests."""
    sentences = [f"Site is {_SITE_BY[evidence.source]}.", _biology_by(results, evidence)]
    paired = {row.is_paired for row in evidence.differences}
    if paired == {True}:
        sentences.append("Tests are paired, with Holm's correction.")
    elif paired:
        which = "Some tests" if True in paired else "The tests"
        sentences.append(f"{which} are unpaired and conservative, with Holm's correction, so ties are likelier.")
    if projected := [name for name in results.study.features if projection_label(results, name)]:
        sentences.append(f"Only a random projection was seen of {joined(projected)}.")
    return " ".join(sentences)


def _biology_by(results: Results, evidence: Evidence) -> str:
    target = results.study.any_target
    signs = max(map(evidence.signs, evidence.scores))
    if signs is Signs.NONE:
        return "No biology was found in any, so the site alone decides, and pure noise would come first."
    if results.study.dp:
        return f"Biology is only whether {target} shows at all, across sites, where the site can stand in for it."
    if not evidence.variables:
        return "Biology is only whether some has a significant share of the raw features' variance within sites."
    measures = [f"{name} ({evidence.metrics[name]})" for name in evidence.variables]
    sentence = f"Biology is {', then '.join(measures)}, within sites."
    if given := dict.fromkeys(score.variable for score in evidence.all_scores if score.is_given):
        sentence += f" Harmonizers were given {joined(given)}, so they count there as no better than raw."
    if evidence.with_nuisance:
        sentence += (
            f" In {joined(evidence.with_nuisance)}, much of {target} goes with the nuisance, so the raw features count "
            "there as no better than their best harmonizer."
        )
    return sentence


def best_in_words(order: Order) -> str:
    """The answer to "which is best?", for a run with two ranked spaces or more."""
    first = [order.name(space) for space, rank in order.ranks.items() if rank == 1]
    if len(first) == len(order.ranks):
        return f"This run cannot tell {_few(first)} apart."
    on_what = " on the site alone" if not any(map(order.evidence.signs, order.ranks)) else ""
    if len(first) == 1:
        return f"{first[0]} ranks first{on_what}."
    return f"{_few(first)} share the first rank{on_what}."


def standing(order: Order, features: str) -> str | None:
    """Where a feature set stands among the others, each at its best. None if there are no others."""
    best = {space.features: order.ranks[space] for space in reversed(order.ranks)}
    if features not in best or len(best) < 2:
        return None
    others = [name for name in reversed(best) if name != features]
    groups = {
        "behind": [name for name in others if best[name] < best[features]],
        "level with": [name for name in others if best[name] == best[features]],
        "ahead of": [name for name in others if best[name] > best[features]],
    }
    clauses = [f"{words} {_few(names)}" for words, names in groups.items() if names]
    return f"Ranks {'; '.join(clauses)}."
