"""The coordinator, assembled: from a study and a transport to results."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from fedaudit import __version__
from fedaudit.analyses.classifiers.saving import TrainedClassifiers
from fedaudit.analyses.loading import plugins_of
from fedaudit.config.study import Study
from fedaudit.coordinator.checkpoint import Checkpoint
from fedaudit.coordinator.modes import Outcome, mode_of
from fedaudit.coordinator.progress import expected_rounds
from fedaudit.coordinator.rounds import Progress, Rounds
from fedaudit.coordinator.scaling import note_embedding
from fedaudit.disclosure.dp.promise import shared_noise
from fedaudit.disclosure.plan import Plan
from fedaudit.embedding.scaling import SCALING_FILE, Scaling
from fedaudit.errors import FedauditError, PolicyError
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.fits import Fit, fit_file, write_fit
from fedaudit.protocol.replies import FeatureDescription
from fedaudit.protocol.wire import PROTOCOL
from fedaudit.report.outputs import write_outputs
from fedaudit.results.notes import Note
from fedaudit.results.schema import FeatureSummary, NodeSummary, Provenance, Results, SiteSummary
from fedaudit.stats.classifiers.saved import SavedClassifiers, classifiers_file, write_classifiers
from fedaudit.transport.base import Suspended, Transport


@dataclass(frozen=True)
class RunOutput:
    """What a run leaves with the coordinator."""

    results: Results
    fits: dict[str, list[Fit]]
    scaling: Scaling | None
    classifiers: Sequence[SavedClassifiers] = ()

    def write(self, folder: Path, report: bool = True) -> None:
        """Write the results, tables, fits and classifiers, and the report unless ``report`` is false."""
        write_outputs(self.results, folder, report)
        for name, fits in self.fits.items():
            for fit in fits:
                write_fit(fit, fit_file(folder, fit.about.features, name))
        for saved in self.classifiers:
            write_classifiers(saved, classifiers_file(folder, saved.about))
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
    """Run the audit, from the handshake to the nodes' receipts for the results.

    Parameters
    ----------
    study
        What to run. Its plug-ins must have been loaded.
    transport
        The way to the nodes.
    keep
        Gets the results before the nodes do, so that a late failure does not lose them.
    progress
        Told of each round.
    checkpoint
        Where answers are stored, so that a run that is cut off can be resumed.
    absent
        The nodes to go on without.
    """
    rounds = Rounds(study, transport, progress, checkpoint, absent)
    try:
        rounds.shake_hands()
        rounds.expected = expected_rounds(study, rounds.plan.widths)
        federation = Federation(rounds)
        note_embedding(federation)
        _note_who_sits_out(federation, rounds.plan)
        run_rounds = mode_of(study)
        outcome = run_rounds(rounds, federation)
        if not outcome.rows:
            raise PolicyError("\n  ".join(["Nothing could be computed:", *(note.text for note in federation.notes)]))
        results = _results(rounds, outcome, federation.notes)
        keep(RunOutput(results, _fits(rounds, outcome), outcome.scaling, _classifiers(rounds, federation)))
        rounds.finish(results.model_dump_json().encode(), outcome.harmonized)
    except (Suspended, OSError):
        raise  # as after a signal, nodes wait for the run to be resumed
    except Exception as error:
        rounds.abort(error if isinstance(error, FedauditError) else FedauditError("it failed."))
        raise
    return results


def _note_who_sits_out(federation: Federation, plan: Plan) -> None:
    for site, reason in plan.excluded.items():
        federation.note("sits_out", f"{site} sits out: {reason}.", sites=[site], reason=reason)


def _described_features(rounds: Rounds) -> Mapping[str, FeatureDescription]:
    """The handshake has checked that all nodes describe their feature sets alike, so any one of them will do."""
    return next(iter(rounds.hellos.values())).features


def _fits(rounds: Rounds, outcome: Outcome) -> dict[str, list[Fit]]:
    fits = defaultdict(list)
    for name, views in outcome.harmonized.items():
        for view in views:
            described = _described_features(rounds)[view.features]
            fits[name].append(Fit.pooled(view, rounds.study, described.columns, described.fingerprint))
    return dict(fits)


def _classifiers(rounds: Rounds, federation: Federation) -> list[SavedClassifiers]:
    trained = [kept for kept in federation.kept if isinstance(kept, TrainedClassifiers)]
    saved = [each.saved(rounds.study, _described_features(rounds)) for each in trained]
    return [each for each in saved if each]


def _results(rounds: Rounds, outcome: Outcome, notes: list[Note]) -> Results:
    tables = defaultdict(list)
    for row in outcome.rows:
        tables[row.table].append(row.model_dump(mode="json"))
    sites = [*outcome.sites, *_absent_sites(rounds.plan)]
    return Results(
        rounds=rounds.count + 1,  # with the one that hands these results to the nodes
        n_participants=sum(site.n_train + site.n_test for site in sites if not site.sat_out),
        study=rounds.plan.study.model_copy(update={"coordinator": None}),
        sites=sorted(sites, key=lambda summary: summary.site),
        notes=[note.text for note in notes],
        coded_notes=notes,
        tables=tables,
        provenance=_provenance(rounds),
    )


def _absent_sites(plan: Plan) -> list[SiteSummary]:
    return [
        SiteSummary(site=site, node=plan.node_of[site], n_train=0, n_test=0, left_out=0, sat_out=reason)
        for site, reason in plan.sitting_out.items()
        if site not in plan.policy
    ]


def _provenance(rounds: Rounds) -> Provenance:
    plan = rounds.plan
    features = {}
    for name in plan.study.features:
        described = _described_features(rounds)[name]
        is_projected = plan.widths[name] < plan.full_widths[name]
        features[name] = FeatureSummary(
            width=described.width,
            fingerprint=described.fingerprint,
            projected_to=plan.widths[name] if is_projected else None,
        )
    nodes = {}
    for node, hello in rounds.hellos.items():
        nodes[node] = NodeSummary(
            policy=hello.policy,
            bytes_sent=rounds.channel.bytes_up[node],
            bytes_received=rounds.channel.bytes_down[node],
        )
    return Provenance(
        run=rounds.run,
        finished=datetime.now(UTC),
        protocol=PROTOCOL,
        versions={"fedaudit": __version__, "numpy": version("numpy"), "flwr": version("flwr")},
        features=features,
        nodes=nodes,
        plugins=plugins_of(plan.study),
        shared_noise=shared_noise(plan),
    )
