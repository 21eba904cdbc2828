"""The coordinator, assembled: from a study and a transport to results."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from fedaudit import __version__
from fedaudit.analyses.base import ANALYSES, Finding, chosen_analyses, side_by_side
from fedaudit.analyses.harmonization.fits import Fit, fit_file, write_fit
from fedaudit.analyses.harmonization.study import harmonized, kept_fits
from fedaudit.config.study import Study
from fedaudit.core.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.core.views import View
from fedaudit.core.wire import PROTOCOL
from fedaudit.errors import FedauditError, PolicyError, listing
from fedaudit.features.scaling import SCALING_FILE, Scaling
from fedaudit.federation.federation import Federation
from fedaudit.federation.rounds import Progress, Rounds
from fedaudit.federation.transport import Transport
from fedaudit.privacy.plan import Plan
from fedaudit.report.outputs import write_outputs
from fedaudit.report.results import FeatureSummary, NodeSummary, Provenance, Results, SiteSummary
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
    study: Study, transport: Transport, keep: Callable[[Harvest], None], progress: Progress = lambda *_: None
) -> Results:
    """Run the audit. ``keep`` gets the results before the nodes do, so that a late failure does not lose them."""
    rounds = Rounds(study, transport, progress)
    try:
        rounds.shake_hands()
        federation = Federation(rounds)
        federation.notes.update(_attendance(rounds.plan), embedding_notes(study.embedding))
        if scaling := pool_scaling(rounds, federation):
            rounds.scale(scaling)
        findings, views = federation.run(_audit(federation))
        federation.notes.update(
            f"Not computed, because {reason}: {listing(sorted(names), 4, '; ')}."
            for reason, names in federation.omissions.items()
        )
        if not findings:
            raise PolicyError("\n  ".join(["Nothing could be computed:", *sorted(federation.notes)]))
        results = _results(rounds, findings, sorted(federation.notes))
        about = next(iter(rounds.hellos.values())).features
        fits = {
            name: [Fit.pooled(v, study, about[v.features].columns, about[v.features].fingerprint) for v in own]
            for name, own in views.items()
        }
        keep(Harvest(results, fits, scaling))
        rounds.finish(results.model_dump_json().encode(), views)
    except BaseException as error:
        rounds.abort(str(error) if isinstance(error, FedauditError) else "it was interrupted, or it failed.")
        raise
    return results


def _attendance(plan: Plan) -> list[str]:
    notes = [f"{site} sits out: {reason}." for site, reason in plan.sitting_out.items()]
    if left_out := sum(count.left_out for count in plan.counts.values()):
        notes.append(f"Participants left out for lack of a study variable or a feature set: {left_out}.")
    if len(plan.members) < 2:
        if left_out and (frames := plan.study.embedding.length):
            notes.append(f"A run needs {frames} frames. If most are shorter, lower frames under [embedding].")
        raise PolicyError("\n  ".join(["Fewer than two sites can take part:", *notes]))
    return notes


async def _audit(federation: Federation) -> tuple[list[Finding], dict[str, list[View]]]:
    study = federation.study
    views: dict[str, list[View]] = defaultdict(list)

    async def for_the_sites(features: str, name: str) -> list[Finding]:
        view = await harmonized(federation, features, *kept_fits(study)[name])
        views[name].append(view)
        return []

    jobs = {f"the analysis {name}": ANALYSES[name](federation) for name in chosen_analyses(study)}
    for features in study.features:
        for name in kept_fits(study):
            jobs[f"the harmonization {name} of {features}"] = for_the_sites(features, name)
    return await side_by_side(federation, jobs), views


def _results(rounds: Rounds, findings: list[Finding], notes: list[str]) -> Results:
    plan, tables = rounds.plan, defaultdict(list)
    for finding in findings:
        tables[finding.table].append(finding.model_dump(mode="json"))
    features = {name: next(iter(rounds.hellos.values())).features[name] for name in plan.study.features}
    return Results(
        rounds=rounds.count + 1,  # with the one that hands these results to the nodes
        n_participants=plan.n,
        study=plan.study.model_copy(update={"coordinator": None}),
        sites=[
            SiteSummary(
                site=site,
                node=plan.node_of[site],
                n_train=plan.floor(site, TRAINING_ROWS),
                n_test=plan.floor(site, TEST_ROWS),
                left_out=plan.counts[site].left_out,
                sat_out=plan.sitting_out.get(site),
            )
            for site in plan.study.sites
        ],
        notes=notes,
        tables=tables,
        provenance=Provenance(
            run=rounds.run,
            finished=datetime.now(UTC),
            protocol=PROTOCOL,
            versions={"fedaudit": __version__, "numpy": version("numpy"), "flwr": version("flwr")},
            features={name: FeatureSummary(width=f.width, fingerprint=f.fingerprint) for name, f in features.items()},
            nodes={
                node: NodeSummary(
                    policy=hello.policy,
                    bytes_sent=rounds.bytes_up[node],
                    bytes_received=rounds.bytes_down[node],
                )
                for node, hello in rounds.hellos.items()
            },
        ),
    )
