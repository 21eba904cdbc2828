"""A node, assembled: its data, its gate, and the files that it keeps."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedaudit.analyses.registry import ANALYSES
from fedaudit.config.embedding import SERIES
from fedaudit.config.policy import Policy
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.disclosure.dominance import dominance_notes, dominant_participants
from fedaudit.disclosure.dp.budget import BUDGET_FILE, Account
from fedaudit.disclosure.gate import Gate
from fedaudit.disclosure.history import History
from fedaudit.disclosure.ledger import LEDGER, Ledger, MemoryLedger
from fedaudit.disclosure.quota import Quota
from fedaudit.disclosure.rules.private import require_one_pipeline
from fedaudit.disclosure.state import file_in
from fedaudit.embedding.scaling import SCALING_FILE, Scaling
from fedaudit.errors import InputError, PolicyError, listing
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.feature_tables import LARGEST, FeatureSet
from fedaudit.protocol.design import study_designs
from fedaudit.protocol.keys import PrivateKey, load_key, parse_public
from fedaudit.protocol.registry import Statistic
from fedaudit.protocol.site_data import SiteData
from fedaudit.site.harmonized import LocalFit
from fedaudit.site.loading import as_served, load_study, read_node_data
from fedaudit.site.message_loop import Node, Outcome, explain
from fedaudit.site.outputs import FinishedRun, check_outcome, write_data_files
from fedaudit.site.unfinished import Unfinished
from fedaudit.stats.quartiles import region_histograms
from fedaudit.terminal import Terminal

if TYPE_CHECKING:
    from fedaudit.site.embedding import SiteRuns


class SiteNode:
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
    ) -> None:
        """``waiting`` holds the runs, if some of their embeddings wait for the consortium's scaling."""
        if out is None and state is not None:
            raise ValueError("A node with a state folder keeps its ledger on disk too, so it needs an output folder.")
        if policy.dp and not study.dp:
            raise PolicyError("This site's policy has [policy.dp], so it serves only studies with [dp].")
        if study.dp:
            require_one_pipeline(cohorts[0].features)
        if unknown := [name for name in policy.analyses or () if name not in ANALYSES.choices()]:
            raise InputError(f"The policy's analysis {listing(unknown)} is none of {listing(ANALYSES.choices(), 20)}.")
        state, min_cell = state or out, max(study.min_cell, policy.min_cell)
        cohorts = as_served(cohorts, study, policy)
        self.key, self.notes = key, [*notes, *(note for cohort in cohorts for note in _constant_features(cohort))]
        self._name, self._study, self._out, self._runs = name, study, out, waiting
        self._as_read = {cohort.site: SiteData(cohort, study) for cohort in cohorts}
        self.sites = dict(self._as_read)
        self._policy = policy
        if not study.dp:
            _require_summable(self.sites.values())
            self._check_dominance()
        self.before_scaling: Statistic[Any, Any] | None = None
        self.ledger = self._ledger = MemoryLedger() if out is None else Ledger(out / LEDGER)
        self.finished: FinishedRun | None = None
        self._fits: list[LocalFit] = []
        self._scaling: Scaling | None = None
        data = hashlib.sha256(b"".join(cohort.digest() for cohort in cohorts)).hexdigest()
        self._past: Account | History
        if study.dp:
            self._past = Account(file_in(state, BUDGET_FILE), study, policy.dp, data)
        else:
            self._past = History(state, study, cohorts, min_cell)
            self._past.check()
        self._unfinished = Unfinished(state, data)
        self._quota = Quota(state, study, policy.max_runs)
        token = self._unfinished.token
        self._gate = Gate(
            name, study, policy, self.sites, key, self._ledger, self._past, token, self._quota, approved_releases
        )
        self.node = Node(self._gate, self)

    @classmethod
    def open(cls, site: Site, terminal: Terminal | None = None) -> "SiteNode":
        """Read, check and embed everything that the site file names, before any connection is made."""
        study, key = load_study(site), load_key(site.key)
        roster = {node: parse_public(member.key, node) for node, member in study.nodes.items()}
        if roster[site.name] != key.public_key():
            raise InputError(f"{site.key} is not the key that the roster of {site.study} lists for {site.name}.")
        data = read_node_data(site, study, terminal or Terminal(quiet=True))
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

    def _check_dominance(self) -> None:
        found = dominant_participants(self.sites.values(), self._policy.min_cell)
        self.notes += [note for note in dominance_notes(found, self._policy) if note not in self.notes]

    def begin(self) -> None:
        self.sites.update(self._as_read)
        self.before_scaling = region_histograms if self._runs else None
        self._unfinished.save()

    def embed(self, scaling: Scaling) -> None:
        runs, self.before_scaling = self._runs, None
        assert runs
        runs.extraction.adopt(scaling)
        self._scaling = scaling
        if self._out is not None:
            scaling.write(self._out / SCALING_FILE)
        runs.compute()
        made = runs.extraction.features()
        for site, data in self._as_read.items():
            ids = data.cohort.ids
            features = {name: data.cohort.features[name] for name in self._study.features}
            features |= {name: made[name].of(ids) for name, own in features.items() if own.ids != ids}
            # The cells were planned for these people, and the histograms hold them.
            if lost := {person for own in features.values() for person in set(ids) - set(own.ids)}:
                raise InputError(
                    f"Participants {listing(sorted(lost))} were counted, and then could not be embedded. "
                    f"{runs.quality_file} says why. Repair or remove their runs, and start again."
                )
            self.sites[site] = SiteData(replace(data.cohort, features=features), self._study)
            self.sites[site].hold_constant(self._gate.plan.held_constant)
        self._check_dominance()
        if isinstance(self._past, History):
            self._past.record_embedded(self._gate.plan, [data.cohort for data in self.sites.values()])

    def keep(self, outcome: Outcome) -> None:
        members = [data for site, data in self.sites.items() if site in self._gate.plan.members]
        finished = check_outcome(outcome, self._study, members)
        if self._out is not None:
            self._fits = write_data_files(finished, self._out)
        self.finished = finished

    def harmonized(self) -> dict[tuple[str, str], FeatureSet]:
        """This node's rows after the finished run, by the names of the feature set and of the harmonizer."""
        if self.finished is None:
            return {}
        return {(fit.features, fit.harmonizer): rows for fit, rows in self.finished.harmonized()}

    def write_report(self) -> None:
        """Draw the pages and figures of a node on disk, beside the data files that the last round stored."""
        if self._out is None:
            raise ValueError("A node in memory has no folder of its own. Use write_outputs.")
        self._write_pages(self._out, self._fits)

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
        fits = write_data_files(self.finished, folder)
        if report:
            self._write_pages(folder, fits)

    def _write_pages(self, folder: Path, fits: Sequence[LocalFit]) -> None:
        from fedaudit.site.pages import write_pages  # It imports matplotlib, which no round should wait for.

        if self.finished is None:
            raise ValueError("There is no report before a run has finished.")
        budget = self._past.statement() if isinstance(self._past, Account) else None
        entries = self.ledger.entries()
        try:
            write_pages(
                self.finished, folder, node=self._name, fits=fits, notes=self.notes, ledger=entries, budget=budget
            )
        except Exception as error:
            # The results are the coordinator's, so whatever they hold must end in a message and not in a traceback.
            cause = explain(error)[1]
            raise type(cause)(f"The results are in {folder}, but the report could not be drawn. {cause}") from error

    def forget(self) -> None:
        if isinstance(self._past, Account):
            self._past.close()
        self._quota.close()
        self._unfinished.remove()


def _require_summable(sites: Iterable[SiteData]) -> None:
    """A sum that is too large wraps around in silence, since an error would tell the coordinator about a value."""
    for data in sites:
        for design in study_designs(data.study):
            if np.abs(data.design(design)).max(initial=0) > LARGEST:
                names = listing(design.covariates)
                raise InputError(f"At {data.cohort.site}, {names} has values too large to be summed. Change its unit.")


def _constant_features(cohort: Cohort) -> list[str]:
    return [
        f"At {cohort.site}, these features of {name} are constant: {listing(np.array(features.columns)[flat], 200)}."
        for name, features in cohort.features.items()
        if name != SERIES and len(features.ids) > 1 and (flat := np.ptp(features.values, axis=0) == 0).any()
    ]
