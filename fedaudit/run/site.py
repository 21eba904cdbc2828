"""A node, assembled: its data, its gate, and the files that it keeps."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedaudit.analyses.scaling import region_histograms
from fedaudit.config.embedding import SERIES
from fedaudit.config.policy import Policy
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.core.views import SiteData
from fedaudit.data.cohort import Cohort
from fedaudit.errors import InputError, PolicyError, listing
from fedaudit.features.scaling import SCALING_FILE, Scaling
from fedaudit.federation.node import Node, Outcome, Unscaled
from fedaudit.privacy.dp.budget import BUDGET_FILE, Account
from fedaudit.privacy.dp.rules import require_one_pipeline
from fedaudit.privacy.gate import Gate
from fedaudit.privacy.keys import PrivateKey, load_key, parse_public
from fedaudit.privacy.ledger import Ledger
from fedaudit.run.keeping import Keeper, keep_outcome
from fedaudit.run.loading import load_cohorts, load_study, needs_embedding
from fedaudit.terminal import Terminal

if TYPE_CHECKING:
    from fedaudit.run.embedding import SiteRuns


class SiteNode:
    def __init__(
        self,
        name: str,
        study: Study,
        policy: Policy,
        key: PrivateKey,
        out: Path,
        cohorts: Sequence[Cohort],
        notes: Sequence[str] = (),
        waiting: "SiteRuns | None" = None,
        state: Path | None = None,
    ) -> None:
        """``waiting`` holds the runs, if some of their embeddings wait for the consortium's scaling."""
        self.key, self.notes = key, list(notes)
        self._name, self._study, self._out = name, study, out
        self._sites = {c.site: SiteData(c.held_to(max(study.min_cell, policy.min_cell)), study) for c in cohorts}
        self._ledger = Ledger(out / "ledger.jsonl")
        if policy.dp and not study.dp:
            raise PolicyError("This site's policy has [policy.dp], so it serves only studies with [dp].")
        if study.dp:
            require_one_pipeline(cohorts[0].features)
        data = hashlib.sha256(b"".join(cohort.digest() for cohort in cohorts)).hexdigest()
        self._account = Account((state or out) / BUDGET_FILE, study, policy.dp, data) if study.dp else None
        self._gate = Gate(name, study, policy, self._sites, key, self._ledger, self._account)
        unscaled = Unscaled(region_histograms, lambda scaling: self._embed(waiting, scaling)) if waiting else None
        self.node = Node(self._gate, self._sites, self._keep, unscaled)
        self.notes += [note for cohort in cohorts for note in _constant_features(cohort)]

    @classmethod
    def open(cls, site: Site, terminal: Terminal | None = None) -> "SiteNode":
        """Read, check and embed everything that the site file names, before any connection is made."""
        study, key = load_study(site), load_key(site.key)
        roster = {node: parse_public(member.key, node) for node, member in study.nodes.items()}
        if roster[site.name] != key.public_key():
            raise InputError(f"{site.key} is not the key that the roster of {site.study} lists for {site.name}.")
        sites = study.nodes[site.name].sites
        if not needs_embedding(site, study):
            return cls(
                site.name, study, site.policy, key, site.out, *load_cohorts(study, site.data, sites), state=site.state
            )

        from fedaudit.run.embedding import SiteRuns  # a node that brings tables may lack the embed extra

        runs = SiteRuns(site, study, terminal or Terminal(quiet=True))
        skips = runs.compute()
        made, waiting = runs.extraction.features(), runs.extraction.waiting
        # The series decide who takes part, in the place of embeddings that have no rows yet.
        at_hand = made | dict.fromkeys([SERIES, *waiting], runs.extraction.series()) if waiting else made
        cohorts, notes = load_cohorts(study, site.data, sites, at_hand)
        cohorts = [replace(c, features={**c.features, **{name: made[name] for name in waiting}}) for c in cohorts]
        return cls(
            site.name, study, site.policy, key, site.out, cohorts, skips + notes, runs if waiting else None, site.state
        )

    def _embed(self, runs: "SiteRuns", scaling: Scaling) -> None:
        waiting = runs.extraction.waiting
        runs.extraction.adopt(scaling)
        scaling.write(self._out / SCALING_FILE)
        runs.compute()
        made = runs.extraction.features()
        for site, data in self._sites.items():
            ids = data.cohort.ids
            features = {name: data.cohort.features[name] for name in self._study.features}
            features |= {name: made[name].of(ids) for name in waiting}
            # The cells were planned for these people, and the histograms hold them.
            if lost := set(ids) - set(features[waiting[0]].ids):
                raise InputError(
                    f"Participants {listing(sorted(lost))} were counted, and then could not be embedded. "
                    f"{runs.quality_file} says why. Repair or remove their runs, and start again."
                )
            self._sites[site] = SiteData(replace(data.cohort, features=features), self._study)

    def _keep(self, outcome: Outcome) -> None:
        if self._account:
            self._account.close()
        members = [data for site, data in self._sites.items() if site in self._gate.plan.members]
        budget = self._account.statement() if self._account else None
        keep_outcome(outcome, Keeper(self._name, self._study, self._out, members, self.notes, self._ledger, budget))


def _constant_features(cohort: Cohort) -> list[str]:
    return [
        f"At {cohort.site}, these features of {name} are constant: {listing(np.array(features.columns)[flat], 200)}."
        for name, features in cohort.features.items()
        if name != SERIES and len(features.ids) > 1 and (flat := np.ptp(features.values, axis=0) == 0).any()
    ]
