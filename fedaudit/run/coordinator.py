"""The coordinator, assembled: from a study and a transport to results."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from fedaudit import __version__
from fedaudit.analyses.base import ANALYSES, Finding, chosen_analyses, side_by_side
from fedaudit.analyses.harmonization.fits import Fit, fit_file, write_fit
from fedaudit.analyses.harmonization.study import harmonized, kept_fits
from fedaudit.analyses.private.audit import audit_privately
from fedaudit.analyses.private.sizes import Sizes
from fedaudit.config.study import Study
from fedaudit.core.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.core.views import View
from fedaudit.core.wire import PROTOCOL
from fedaudit.errors import FedauditError, PolicyError, listing
from fedaudit.features.scaling import SCALING_FILE, Scaling
from fedaudit.federation.checkpoint import Checkpoint
from fedaudit.federation.federation import Federation
from fedaudit.federation.rounds import Progress, Rounds
from fedaudit.federation.transport import Suspended, Transport
from fedaudit.privacy.plan import Plan
from fedaudit.report.outputs import write_outputs
from fedaudit.report.results import FeatureSummary, NodeSummary, Provenance, Results, SiteSummary
from fedaudit.run.progress import expected_rounds
from fedaudit.run.scaling import embedding_notes, pool_scaling


@dataclass(frozen=True)
class Harvest:
    """What a run leaves with the coordinator."""

    results: Results
    fits: dict[str, list[Fit]]
    scaling: Scaling | None

    def write(self, folder: Path) -> None:
        write_outputs(self.results, folder)
        for name, fits in self.fits.items():
            for fit in fits:
                write_fit(fit, fit_file(folder, fit.about.features, name))
        if self.scaling:
            self.scaling.write(folder / SCALING_FILE)


def coordinate(
    study: Study,
    transport: Transport,
    keep: Callable[[Harvest], None],
    progress: Progress = lambda *_: None,
    checkpoint: Checkpoint | None = None,
    absent: Collection[str] = (),
) -> Results:
    """Run the audit. ``keep`` gets the results before the nodes do, so that a late failure does not lose them."""
    rounds = Rounds(study, transport, progress, checkpoint, absent)
    try:
        rounds.shake_hands()
        rounds.expected = expected_rounds(study, rounds.plan.widths)
        federation = Federation(rounds)
        federation.notes.update(embedding_notes(study.embedding))
        federation.notes.update(_sitting_out(rounds.plan))
        scaling, views = None, dict[str, list[View]]()
        if study.dp:
            findings, sizes = federation.run(audit_privately(federation))
            sites = _noisy_sites(rounds.plan, sizes)
        else:
            federation.notes.update(_attendance(rounds.plan))
            federation.notes.update(_projections(rounds.plan))
            federation.notes.update(_held_constant(rounds.plan))
            if scaling := pool_scaling(rounds, federation):
                rounds.scale(scaling)
            findings, views = federation.run(_audit(federation))
            sites = _sites(rounds.plan)
        federation.notes.update(
            f"Not computed, because {reason}: {listing(sorted(names), 4, '; ')}."
            for reason, names in federation.omissions.items()
        )
        if not findings:
            raise PolicyError("\n  ".join(["Nothing could be computed:", *sorted(federation.notes)]))
        results = _results(rounds, sites, findings, sorted(federation.notes))
        about = next(iter(rounds.hellos.values())).features
        fits = {
            name: [Fit.pooled(v, study, about[v.features].columns, about[v.features].fingerprint) for v in own]
            for name, own in views.items()
        }
        keep(Harvest(results, fits, scaling))
        rounds.finish(results.model_dump_json().encode(), views)
    except (Suspended, OSError):
        raise  # as after a signal, nodes wait for the run to be resumed
    except Exception as error:
        rounds.abort(str(error) if isinstance(error, FedauditError) else "it failed.")
        raise
    return results


def _sitting_out(plan: Plan) -> list[str]:
    return [f"{site} sits out: {reason}." for site, reason in plan.sitting_out.items()]


def _attendance(plan: Plan) -> list[str]:
    notes = _sitting_out(plan)
    if left_out := sum(count.left_out for count in plan.counts.values()):
        notes.append(f"Participants left out for lack of a study variable or a feature set: {left_out}.")
    if len(plan.members) < 2:
        if left_out and (frames := plan.study.embedding.length):
            notes.append(f"A run needs {frames} frames. If most are shorter, lower frames under [embedding].")
        raise PolicyError("\n  ".join(["Fewer than two sites can take part:", *notes]))
    return notes


def _projections(plan: Plan) -> list[str]:
    return [
        f"{name} was audited in a seeded random projection onto {plan.widths[name]:,} of its "
        f"{plan.full_widths[name]:,} dimensions: max_columns_per_person is {plan.column_cap:g}, and the smallest part "
        f"of the split has {plan.smallest_part:,} people. Its R² is that of the projection, classifiers find less than "
        "on all columns, and no harmonized files or fits are kept."
        for name in plan.study.features
        if plan.widths[name] < plan.full_widths[name]
    ]


def _held_constant(plan: Plan) -> list[str]:
    files = "ComBat's files and fits are exact."
    if others := [name for name, harmonizer in plan.study.harmonizers.items() if harmonizer.method != "combat"]:
        files += f" Those of {listing(others)} are approximate, the more so the more the features depend on it."
    return [
        f"At {listing(plan.lopsided_sites(name), 50)}, some group by {name} has fewer than min_cell people, and "
        f"allow_dominant is false. So the audit's harmonizers treat everyone as having their site's average {name}, "
        f"and the harmonized figures are approximate. {files}"
        for name in plan.held_constant
    ]


async def _audit(federation: Federation) -> tuple[list[Finding], dict[str, list[View]]]:
    study = federation.study
    views: dict[str, list[View]] = defaultdict(list)

    async def for_the_sites(features: str, name: str) -> list[Finding]:
        view = await harmonized(federation, features, *kept_fits(study)[name])
        views[name].append(view)
        return []

    async def if_allowed(name: str) -> Sequence[Finding]:
        federation.require(name)
        return await ANALYSES[name](federation)

    jobs = {f"the analysis {name}": if_allowed(name) for name in chosen_analyses(study)}
    for features in study.features:
        for name in () if federation.is_projected(features) else kept_fits(study):
            jobs[f"the harmonization {name} of {features}"] = for_the_sites(features, name)
    return await side_by_side(federation, jobs), views


def _sites(plan: Plan) -> list[SiteSummary]:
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


def _absent_sites(plan: Plan) -> list[SiteSummary]:
    return [
        SiteSummary(site=site, node=plan.node_of[site], n_train=0, n_test=0, left_out=0, sat_out=reason)
        for site, reason in plan.sitting_out.items()
        if site not in plan.policy
    ]


def _noisy_sites(plan: Plan, sizes: Sizes) -> list[SiteSummary]:
    return [
        SiteSummary(
            site=site, node=plan.node_of[site], n_train=round(train), n_test=round(test), left_out=None, sat_out=None
        )
        for site, train, test in zip(plan.members, sizes.training(1), sizes.tested(1)[0], strict=True)
    ]


def _results(rounds: Rounds, sites: list[SiteSummary], findings: list[Finding], notes: list[str]) -> Results:
    plan, tables = rounds.plan, defaultdict(list)
    for finding in findings:
        tables[finding.table].append(finding.model_dump(mode="json"))
    described = next(iter(rounds.hellos.values())).features
    features = {
        name: FeatureSummary(
            width=described[name].width,
            fingerprint=described[name].fingerprint,
            projected_to=plan.widths[name] if plan.widths[name] < plan.full_widths[name] else None,
        )
        for name in plan.study.features
    }
    return Results(
        rounds=rounds.count + 1,  # with the one that hands these results to the nodes
        n_participants=sum(site.n_train + site.n_test for site in sites if not site.sat_out),
        study=plan.study.model_copy(update={"coordinator": None}),
        sites=sorted([*sites, *_absent_sites(plan)], key=lambda summary: summary.site),
        notes=notes,
        tables=tables,
        provenance=Provenance(
            run=rounds.run,
            finished=datetime.now(UTC),
            protocol=PROTOCOL,
            versions={"fedaudit": __version__, "numpy": version("numpy"), "flwr": version("flwr")},
            features=features,
            nodes={
                node: NodeSummary(
                    policy=hello.policy,
                    bytes_sent=rounds.line.bytes_up[node],
                    bytes_received=rounds.line.bytes_down[node],
                )
                for node, hello in rounds.hellos.items()
            },
        ),
    )
