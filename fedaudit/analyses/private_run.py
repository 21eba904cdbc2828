"""A run in ``dp`` mode: the head counts, and then each feature set's centre and analyses."""

from fedaudit.analyses.private_budget import Division
from fedaudit.analyses.private_form import PrivateAnalysis, PrivateSetting
from fedaudit.analyses.registry import chosen_analyses, private_forms
from fedaudit.disclosure.refusals import Withheld
from fedaudit.errors import PolicyError, listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.results.rows import TableRow
from fedaudit.stats.private.centre import find_ball
from fedaudit.stats.private.groups import OVER_LEVELS
from fedaudit.stats.private.sizes import Sizes, count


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
    division = Division(federation.study, analyses.values(), federation.noise_saving)
    sizes = await count(federation, division.counts, division.part_counts)
    forecast = division.forecast(sizes.everyone.sum(OVER_LEVELS).sizes)

    async def audit(features: str) -> list[TableRow]:
        width = federation.view(features).width
        columns = max(one.private_columns(forecast, division.items[one.budget], width) for one in analyses.values())
        ball, spent = await find_ball(federation, features, columns, forecast)
        # Analyses of one item get the same setting, so that what they both need is asked for once.
        settings = {}
        for item, share in division.after_centre(spent).items():
            settings[item] = PrivateSetting(ball, sizes, share, division.items[item], forecast)
        jobs = {}
        for name, analysis in analyses.items():
            setting = settings[analysis.budget]
            jobs[f"the analysis {name} of {features}"] = analysis.compute_privately(federation, setting)
        return await side_by_side(federation, jobs)

    federation.note(
        "noise",
        "Every number, counts included, carries noise. Analyses see each feature set in a random projection, with "
        "each row clipped to the median distance from the consortium's centre. So R² is a clipped one, and accuracies "
        f"are lower than in an exact run. Only {', '.join(private_forms())} have a private form.",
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
