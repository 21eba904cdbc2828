"""The coordinator, assembled: from a study and a transport to results."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from fedaudit import __version__
from fedaudit.analyses.private_run import audit_privately
from fedaudit.analyses.registry import ANALYSES, chosen_analyses
from fedaudit.config.study import Study
from fedaudit.coordinator.checkpoint import Checkpoint
from fedaudit.coordinator.progress import expected_rounds
from fedaudit.coordinator.rounds import Progress, Rounds
from fedaudit.coordinator.scaling import note_embedding, pool_scaling
from fedaudit.disclosure.plan import Plan
from fedaudit.embedding.scaling import SCALING_FILE, Scaling
from fedaudit.errors import FedauditError, PolicyError, listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import side_by_side
from fedaudit.harmonizers.fits import Fit, fit_file, write_fit
from fedaudit.harmonizers.study import harmonized, kept_fits
from fedaudit.harmonizers.wording import exactness_of_files
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import PROTOCOL
from fedaudit.report.outputs import write_outputs
from fedaudit.results.notes import Note
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import FeatureSummary, NodeSummary, Provenance, Results, SiteSummary
from fedaudit.stats.private.sizes import Sizes
from fedaudit.transport.base import Suspended, Transport


@dataclass(frozen=True)
class RunOutput:
    """What a run leaves with the coordinator."""

    results: Results
    fits: dict[str, list[Fit]]
    scaling: Scaling | None

    def write(self, folder: Path, report: bool = True) -> None:
        """Write the results, tables and fits, and the report unless ``report`` is false."""
        write_outputs(self.results, folder, report)
        for name, fits in self.fits.items():
            for fit in fits:
                write_fit(fit, fit_file(folder, fit.about.features, name))
        if self.scaling:
            self.scaling.write(folder / SCALING_FILE)


def coordinate(
    study: Study,
    transport: Transport,
    keep: Callable[[RunOutput], None],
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
        note_embedding(federation)
        _note_who_sits_out(federation, rounds.plan)
        scaling, views = None, dict[str, list[View]]()
        if study.dp:
            findings, sizes = federation.run(audit_privately(federation))
            sites = _noisy_sites(rounds.plan, sizes)
        else:
            _check_attendance(federation, rounds.plan)
            _note_projections(federation, rounds.plan)
            _note_covariates_held_constant(federation, rounds.plan)
            if scaling := pool_scaling(rounds, federation):
                rounds.scale(scaling)
            findings, views = federation.run(_audit(federation))
            sites = _sites(rounds.plan)
        if not findings:
            raise PolicyError("\n  ".join(["Nothing could be computed:", *(note.text for note in federation.notes)]))
        results = _results(rounds, sites, findings, federation.notes)
        about = next(iter(rounds.hellos.values())).features
        fits = {
            name: [Fit.pooled(v, study, about[v.features].columns, about[v.features].fingerprint) for v in own]
            for name, own in views.items()
        }
        keep(RunOutput(results, fits, scaling))
        rounds.finish(results.model_dump_json().encode(), views)
    except (Suspended, OSError):
        raise  # as after a signal, nodes wait for the run to be resumed
    except Exception as error:
        rounds.abort(str(error) if isinstance(error, FedauditError) else "it failed.")
        raise
    return results


def _note_who_sits_out(federation: Federation, plan: Plan) -> None:
    for site, reason in plan.sitting_out.items():
        federation.note("sits_out", f"{site} sits out: {reason}.", sites=[site])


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


async def _audit(federation: Federation) -> tuple[list[TableRow], dict[str, list[View]]]:
    study = federation.study
    views: dict[str, list[View]] = defaultdict(list)

    async def for_the_sites(features: str, name: str) -> list[TableRow]:
        view = await harmonized(federation, features, *kept_fits(study)[name])
        views[name].append(view)
        return []

    async def if_allowed(name: str) -> Sequence[TableRow]:
        federation.require(name)
        return await ANALYSES[name].compute(federation)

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


def _results(rounds: Rounds, sites: list[SiteSummary], findings: list[TableRow], notes: list[Note]) -> Results:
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
        notes=[note.text for note in notes],
        coded_notes=notes,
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
                    bytes_sent=rounds.channel.bytes_up[node],
                    bytes_received=rounds.channel.bytes_down[node],
                )
                for node, hello in rounds.hellos.items()
            },
        ),
    )
