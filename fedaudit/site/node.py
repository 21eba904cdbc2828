"""A node, assembled: its data, its mode of privacy, its gate, and the files that it keeps."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedaudit.analyses.registry import ANALYSES
from fedaudit.config.policy import HolderPolicy, Policy
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.mode import PrivateMode
from fedaudit.disclosure.dp.promise import shared_noise
from fedaudit.disclosure.exact import ExactMode
from fedaudit.disclosure.gate import Gate
from fedaudit.disclosure.ledger import LEDGER, Ledger, MemoryLedger
from fedaudit.disclosure.mode import Mode
from fedaudit.disclosure.quota import AnotherRun
from fedaudit.embedding.scaling import SCALING_FILE, Scaling
from fedaudit.errors import InputError, listing
from fedaudit.inputs.cohort import Cohort, account_of
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.protocol.keys import PrivateKey, load_key, parse_public
from fedaudit.protocol.registry import Statistic
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Malformed
from fedaudit.protocol.work import Work
from fedaudit.site.earlier_runs import after_earlier_runs
from fedaudit.site.failures import after_the_run
from fedaudit.site.harmonized import LocalFit
from fedaudit.site.loading import as_served, load_study, read_node_data
from fedaudit.site.message_loop import Node, Outcome
from fedaudit.site.outputs import (
    FinishedRun,
    check_outcome,
    require_room_for_harmonized,
    write_harmonized_files,
    write_results,
)
from fedaudit.site.remarks import Remark, as_notes, notes_on_constant_features
from fedaudit.site.unfinished import Unfinished
from fedaudit.stats.quartiles import region_histograms
from fedaudit.terminal import Terminal

if TYPE_CHECKING:
    from fedaudit.site.embedding import SiteRuns


class SiteNode:
    """One node, ready to serve one run. A transport hands the coordinator's messages to its ``node.handle``.

    A real node comes from ``SiteNode.open``. It is on disk: its ledger and its state are saved before each reply
    leaves, and the last round stores the results. Once it has left the run, ``write_harmonized`` writes its own
    features and fits, and ``write_report`` draws its pages.

    A node with ``out=None`` is for simulations. It has the same gate, but keeps its ledger and its state in memory, so
    it knows nothing of earlier runs, and it writes nothing until ``write_outputs`` is called.

    Parameters
    ----------
    name
        The node's name on the study's roster.
    study, policy
        What it serves, and on which terms.
    key
        Its private key.
    out
        The folder for its ledger and its results, or None for a node in memory.
    cohorts
        The participants and features of each site that it hosts.
    notes
        What the operator should know from the reading of the data.
    waiting
        The site's scans, if some of their embeddings wait for the consortium's scaling.
    state
        The folder for what it must remember between runs. By default it is ``out``.
    approved_releases
        The version of the list of releases that the site has approved.
    work
        A ``SharedWork`` that all nodes of a simulation get, if they are in one process.

    Attributes
    ----------
    node
        The message loop.
    gate
        What makes its replies.
    ledger
        The record of what has left.
    data_hash
        A hash of all that a statistic can see.
    scaling_hash
        That of the one scaling with which the node embeds its series, once it has been sent any.
    finished
        The run's results, once the last round has brought them, and None before.
    """

    def __init__(
        self,
        name: str,
        study: Study,
        policy: Policy,
        key: PrivateKey,
        out: Path | None,
        cohorts: Sequence[Cohort],
        notes: Sequence[str] = (),
        waiting: "SiteRuns | None" = None,
        state: Path | None = None,
        approved_releases: int = 1,
        work: Work | None = None,
    ) -> None:
        if out is None and state is not None:
            raise ValueError("A node with a state folder keeps its ledger on disk too, so it needs an output folder.")
        _require_known_analyses(policy)
        state = state or out
        cohorts = as_served(cohorts, study, policy)
        self.data_hash = hashlib.sha256(b"".join(cohort.digest() for cohort in cohorts)).hexdigest()

        self.key = key
        self._name = name
        self._study = study
        self.policy = policy
        self._out = out
        self._work = work or Work()
        self.account = account_of(cohorts)
        self._notes_on_data = [*notes, *notes_on_constant_features(cohorts)]

        # The gate shares the dictionary `sites`, in which embeddings may later take the place of region series.
        self._sites_as_read = {cohort.site: SiteData(cohort, study) for cohort in cohorts}
        self.sites = dict(self._sites_as_read)
        self._waiting_scans = waiting
        self._scaling: Scaling | None = None
        self.scaling_hash: str | None = None
        self.before_scaling: Statistic[Any, Any] | None = None

        self.finished: FinishedRun | None = None
        self._stored_fits: list[LocalFit] | None = None

        # This is the one place where a node chooses its mode.
        self._mode: Mode
        if study.dp:
            self._mode = PrivateMode(study, policy, self.sites, state, self.data_hash)
        else:
            self._mode = ExactMode(study, policy, self.sites, state)
        self.ledger = MemoryLedger() if out is None else Ledger(out / LEDGER)
        self._unfinished = Unfinished(state, self.data_hash)
        self.gate = Gate(
            name,
            study,
            policy,
            self.sites,
            mode=self._mode,
            ledger=self.ledger,
            key=key,
            token=self._unfinished.token,
            approved_releases=approved_releases,
            work=self._work,
        )
        self.node = Node(self.gate, self, self._work)

    @classmethod
    def open(cls, site: Site, terminal: Terminal | None = None) -> "SiteNode":
        """A node on disk. All that the site file names is read, checked and embedded before any connection is made."""
        study = load_study(site)
        key = load_key(site.key)
        roster = {node: parse_public(member.key, node) for node, member in study.nodes.items()}
        if roster[site.name] != key.public_key():
            raise InputError(f"{site.key} is not the key that the roster of {site.study} lists for {site.name}.")
        data = after_earlier_runs(site, study, read_node_data(site, study, terminal or Terminal(quiet=True)))
        return cls(
            site.name,
            study,
            site.policy,
            key,
            site.out,
            data.cohorts,
            notes=data.notes,
            waiting=data.waiting,
            state=site.state,
            approved_releases=site.approved_releases,
        )

    @property
    def notes(self) -> list[str]:
        """What the operator should know of the data. They may name participants, and never leave the node."""
        return [*self._notes_on_data, *self._mode.notes]

    # During the run: the message loop calls these, and `message_loop.Host` describes them.

    def begin(self) -> None:
        self.sites.update(self._sites_as_read)
        self.before_scaling = region_histograms if self._waiting_scans else None
        self._unfinished.save()

    def embed(self, scaling: Scaling) -> None:
        scans = self._waiting_scans
        assert scans
        # Another scaling gives other features. A query that the quota takes for a repeat would get a new answer.
        if self.scaling_hash not in (None, scaling.sha256):
            raise AnotherRun(
                "The coordinator has sent another scaling than before. "
                "To serve that as a new run, start the node again with --new-run."
            )
        self.scaling_hash = scaling.sha256
        self.before_scaling = None
        scans.extraction.adopt(scaling)
        self._scaling = scaling
        if self._out is not None:
            scaling.write(self._out / SCALING_FILE)
        scans.compute()
        embedded = scans.extraction.features()
        for site, data in self._sites_as_read.items():
            cohort = _with_embeddings(data.cohort, self._study, embedded, scans)
            self.sites[site] = SiteData(cohort, self._study)
        self._mode.adopt_embeddings(self.gate.plan, self.sites)

    def store(self, outcome: Outcome) -> None:
        members = [data for site, data in self.sites.items() if site in self.gate.plan.members]
        noise = self._work.of(shared_noise, self.gate.plan)
        finished = check_outcome(outcome, self._study, members, noise, self._work)
        if finished.results.is_held and not isinstance(self.policy, HolderPolicy):
            # The pages of such results have no warnings for a steward.
            raise Malformed("results that claim that the coordinator holds all the rows")
        if self._out is not None:
            write_results(finished, self._out)
            require_room_for_harmonized(finished, self._out)
        self.finished = finished
        self._stored_fits = None

    def close_run(self) -> None:
        self._mode.close_run()
        self._unfinished.remove()

    # After the run: the node's owner calls these.

    @property
    def is_on_disk(self) -> bool:
        return self._out is not None

    def remarks(self) -> list[Remark]:
        """What the operator should know of the harmonized values, after the finished run. It never leaves the node."""
        if self.finished is None:
            return []
        fits = self._stored_fits
        if fits is None:
            fits = [fit for fit, _ in self.finished.harmonized()]
        return [remark for fit in fits for remark in fit.remarks]

    def write_harmonized(self) -> list[LocalFit]:
        """Write the fits and harmonized features of a node on disk, once. Call it after the node has left the run."""
        finished, folder = self._finished_on_disk()
        if self._stored_fits is None:
            with after_the_run(f"The results are in {folder}, but the harmonized features could not be written."):
                self._stored_fits = write_harmonized_files(finished, folder)
        return self._stored_fits

    def write_report(self) -> None:
        """Draw the pages and figures of a node on disk. They show its fits, so those are written first."""
        finished, folder = self._finished_on_disk()
        self._write_pages(finished, folder, self.write_harmonized())

    def _finished_on_disk(self) -> tuple[FinishedRun, Path]:
        if self._out is None:
            raise ValueError("A node in memory has no folder of its own. Use write_outputs.")
        if self.finished is None:
            raise ValueError("There is nothing to write before a run has finished.")
        return self.finished, self._out

    def write_outputs(self, folder: Path, report: bool = True) -> None:
        """Write into ``folder`` what a node in memory would have written if it had been on disk.

        That is the ledger and, if the run has finished, the fits, the harmonized features, the consortium's results
        and tables, and the pages and figures unless ``report`` is false.
        """
        if not isinstance(self.ledger, MemoryLedger):
            raise ValueError("A node on disk has written its data files already. Use write_report.")
        self.ledger.write(folder / LEDGER)
        if self._scaling is not None:
            self._scaling.write(folder / SCALING_FILE)
        if self.finished is None:
            return
        write_results(self.finished, folder)
        self._stored_fits = write_harmonized_files(self.finished, folder)
        if report:
            self._write_pages(self.finished, folder, self._stored_fits)

    def _write_pages(self, finished: FinishedRun, folder: Path, fits: Sequence[LocalFit]) -> None:
        from fedaudit.site.pages import write_pages  # Neither a node's start nor a round should wait for this import.

        with after_the_run(f"The results are in {folder}, but the report could not be drawn."):
            write_pages(
                finished,
                folder,
                node=self._name,
                fits=fits,
                notes=[*self.notes, *as_notes(self.remarks())],
                account=self.account,
                ledger=self.ledger.entries(),
                budget=self._mode.budget_statement(),
            )


def _require_known_analyses(policy: Policy) -> None:
    if not policy.analyses:
        return
    choices = ANALYSES.choices()
    unknown = [name for name in policy.analyses if name not in choices]
    if unknown:
        raise InputError(f"The policy's analysis {listing(unknown)} is none of {listing(choices, 20)}.")


def _with_embeddings(cohort: Cohort, study: Study, embedded: dict[str, FeatureSet], scans: "SiteRuns") -> Cohort:
    """The cohort with the study's feature sets alone, among them those that had no rows before the scaling."""
    features = {}
    lost: set[str] = set()
    for name in study.features:
        features[name] = cohort.features[name]
        if features[name].ids != cohort.ids:
            features[name] = embedded[name].of(cohort.ids)
        lost |= set(cohort.ids) - set(features[name].ids)
    # The cells were planned for these people, and the histograms hold them, so the run cannot go on without any.
    if lost:
        raise InputError(
            f"Participants {listing(sorted(lost))} were counted, and then could not be embedded. "
            f"{scans.quality_file} says why. Repair or remove their runs, and start again."
        )
    made_now = {name: embedded[name] for name in features if features[name] is not cohort.features[name]}
    return replace(cohort, features=features, others=cohort.others.with_features(made_now))
