"""The two ways of running a study after the handshake: with exact statistics, or with noisy ones."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fedaudit.analyses.private_run import audit_privately
from fedaudit.analyses.registry import ANALYSES, chosen_analyses
from fedaudit.config.study import Study
from fedaudit.coordinator.rounds import Rounds
from fedaudit.coordinator.scaling import pool_scaling
from fedaudit.disclosure.plan import Plan
from fedaudit.embedding.scaling import Scaling
from fedaudit.errors import PolicyError, listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import side_by_side
from fedaudit.harmonizers.study import harmonized, kept_fits
from fedaudit.harmonizers.wording import exactness_of_files
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import View
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import SiteSummary
from fedaudit.stats.private.sizes import Sizes


@dataclass(frozen=True)
class Outcome:
    """What the rounds of either mode give."""

    rows: list[TableRow]
    sites: list[SiteSummary]
    """Those that answered the handshake."""
    harmonized: dict[str, list[View]] = field(default_factory=dict)
    """For each fit that the sites keep, its view of each feature set."""
    scaling: Scaling | None = None


Mode = Callable[[Rounds, Federation], Outcome]


def mode_of(study: Study) -> Mode:
    return _run_privately if study.dp else _run_exactly


def _run_privately(rounds: Rounds, federation: Federation) -> Outcome:
    rows, sizes = federation.run(audit_privately(federation))
    return Outcome(rows, _noisy_sites(rounds.plan, sizes))


def _run_exactly(rounds: Rounds, federation: Federation) -> Outcome:
    _check_attendance(federation, rounds.plan)
    _note_projections(federation, rounds.plan)
    _note_continuous_target(federation)
    _note_covariates_held_constant(federation, rounds.plan)
    scaling = pool_scaling(rounds, federation)
    if scaling:
        rounds.scale(scaling)
    rows, views = federation.run(_audit(federation))
    return Outcome(rows, _counted_sites(rounds.plan), views, scaling)


async def _audit(federation: Federation) -> tuple[list[TableRow], dict[str, list[View]]]:
    """Run the study's analyses, and in the same rounds fit the harmonizers that the sites keep."""
    study = federation.study
    views: dict[str, list[View]] = defaultdict(list)

    async def analyse(name: str) -> Sequence[TableRow]:
        federation.require(name)
        return await ANALYSES[name].compute(federation)

    async def fit_for_the_sites(features: str, name: str) -> list[TableRow]:
        harmonizer, rows = kept_fits(study)[name]
        view = await harmonized(federation, features, harmonizer, rows)
        views[name].append(view)
        return []

    jobs = {f"the analysis {name}": analyse(name) for name in chosen_analyses(study)}
    for features in study.features:
        if federation.is_projected(features):
            continue
        for name in kept_fits(study):
            jobs[f"the harmonization {name} of {features}"] = fit_for_the_sites(features, name)
    return await side_by_side(federation, jobs), views


def _check_attendance(federation: Federation, plan: Plan) -> None:
    """Note how many people were left out, and stop the run if fewer than two sites remain."""
    left_out = sum(count.left_out for count in plan.counts.values())
    if left_out:
        federation.note("left_out", f"Participants left out for lack of a study variable or a feature set: {left_out}.")
    if len(plan.members) >= 2:
        return
    causes = [note.text for note in federation.notes if note.code == "sits_out"]
    causes += [note.text for note in federation.notes if note.code == "left_out"]
    frames = plan.study.embedding.length
    if left_out and frames:
        causes.append(f"A run needs {frames} frames. If most are shorter, lower frames under [embedding].")
    raise PolicyError("\n  ".join(["Fewer than two sites can take part:", *causes]))


def _note_continuous_target(federation: Federation) -> None:
    study = federation.study
    if target := study.continuous_target:
        text = (
            f"The target {target} is continuous, so the regression analysis predicts it. What needs its groups is left "
            "out: classifiers of it, the controlled settings, means by group, and its clipped share. A split that "
            "fedaudit draws is at random within each site, without strata."
        )
        if study.harmonizers and target not in study.covariates:
            text += f" Harmonizers are not given {target}, which would write it into the features."
        federation.note("continuous_target", text)


def _note_projections(federation: Federation, plan: Plan) -> None:
    for name in plan.study.features:
        if federation.is_projected(name):
            federation.note(
                "projected",
                f"{name} was audited in a seeded random projection onto {plan.widths[name]:,} of its "
                f"{plan.full_widths[name]:,} dimensions: max_columns_per_person is {plan.column_cap:g}, and the "
                f"smallest part of the split has {plan.smallest_part:,} people. Its R² is that of the projection, "
                "classifiers find less than on all columns, and no harmonized files or fits are kept.",
            )


def _note_covariates_held_constant(federation: Federation, plan: Plan) -> None:
    for name in plan.held_constant:
        sites = plan.lopsided_sites(name)
        federation.note(
            "held_constant",
            f"At {listing(sites, 50)}, some group by {name} has fewer than min_cell people, and allow_dominant is "
            f"false. So the audit's harmonizers treat everyone as having their site's average {name}, and the "
            f"harmonized figures are approximate. {exactness_of_files(plan.study)}",
            sites=sites,
        )


def _counted_sites(plan: Plan) -> list[SiteSummary]:
    return [
        SiteSummary(
            site=site,
            node=plan.node_of[site],
            n_train=plan.floor(site, TRAINING_ROWS),
            n_test=plan.floor(site, TEST_ROWS),
            left_out=plan.counts[site].left_out,
            sat_out=plan.sitting_out.get(site),
        )
        for site in plan.study.sites
        if site in plan.counts
    ]


def _noisy_sites(plan: Plan, sizes: Sizes) -> list[SiteSummary]:
    over_levels = 1
    n_train = sizes.training(over_levels)
    n_test, _ = sizes.tested(over_levels)
    return [
        SiteSummary(
            site=site, node=plan.node_of[site], n_train=round(train), n_test=round(test), left_out=None, sat_out=None
        )
        for site, train, test in zip(plan.members, n_train, n_test, strict=True)
    ]
