"""A run in ``dp`` mode: which analyses it does, and how its budget is divided among them."""

from collections.abc import Iterable

from fedaudit.analyses.private_form import BudgetItem, PrivateAnalysis, PrivateSetting
from fedaudit.analyses.registry import chosen_analyses, private_forms
from fedaudit.disclosure.refusals import Withheld
from fedaudit.errors import PolicyError, listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.results.rows import TableRow
from fedaudit.stats.private.sizes import Sizes, count
from fedaudit.stats.private.sketch import centred_sketch

_COUNTS = BudgetItem(weight=5, part_counts={})
"""Each site's people at each level. Every analysis needs them."""
_CENTRES = BudgetItem(weight=12, part_counts={})
"""The centre of each feature set, which every analysis needs too."""


async def audit_privately(federation: Federation) -> tuple[list[TableRow], Sizes]:
    """Run the private forms of the study's analyses, and spend the study's whole budget on them.

    Returns
    -------
    rows : list of TableRow
        The rows of all their tables.
    sizes : Sizes
        The noisy head counts.
    """
    analyses = _possible_analyses(federation)
    shares = _shares([_COUNTS, _CENTRES, *(analysis.budget for analysis in analyses.values())])
    sizes = await count(federation, shares[_COUNTS], _shares_for_counting_parts(shares))
    n_feature_sets = len(federation.study.features)

    async def audit(features: str) -> list[TableRow]:
        n_people = sizes.everyone.sum(1).sizes.sum()
        centre = await centred_sketch(federation, features, n_people, shares[_CENTRES] / n_feature_sets)
        # Analyses of one item get the same setting, so that what they both need is asked for once.
        settings = {item: PrivateSetting(centre, sizes, share / n_feature_sets) for item, share in shares.items()}
        jobs = {}
        for name, analysis in analyses.items():
            setting = settings[analysis.budget]
            jobs[f"the analysis {name} of {features}"] = analysis.compute_privately(federation, setting)
        return await side_by_side(federation, jobs)

    federation.note(
        "noise",
        "Every number, counts included, carries noise. Analyses see each feature set as unit vectors in at most 32 "
        f"dimensions, so R² and accuracies are not those of an exact run. Only {', '.join(private_forms())} have a "
        "private form.",
    )
    audits = {f"the audit of {features}": audit(features) for features in federation.study.features}
    return await side_by_side(federation, audits), sizes


def _possible_analyses(federation: Federation) -> dict[str, PrivateAnalysis]:
    """The study's analyses that can be done. It raises if there are none, before anything is spent."""
    possible = {}
    reasons = []
    for name in chosen_analyses(federation.study):
        analysis = private_forms()[name]
        try:
            federation.require(name)
            analysis.check_private(federation)
        except (Withheld, Degenerate) as reason:
            federation.omit(f"the analysis {name}", reason)
            reasons.append(str(reason))
        else:
            possible[name] = analysis
    if not possible:
        raise PolicyError(f"No analysis can be done, because {listing(dict.fromkeys(reasons))}.")
    return possible


def _shares(items: Iterable[BudgetItem]) -> dict[BudgetItem, float]:
    """Each item's share of the run's μ². They add up to 1."""
    weights = {item: item.weight for item in items}
    total = sum(weights.values())
    return {item: weight / total for item, weight in weights.items()}


def _shares_for_counting_parts(shares: dict[BudgetItem, float]) -> dict[str, float]:
    of_part: dict[str, float] = {}
    for item, share in shares.items():
        for part, fraction in item.part_counts.items():
            of_part[part] = of_part.get(part, 0) + fraction * share
    return of_part
