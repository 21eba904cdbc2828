"""The real run, in this process: this node's data, policy and gate, with stand-ins for the others.

Keys, ledgers and all other state are temporary, so a rehearsal is no run of this site and nothing leaves.
"""

import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedaudit.config.embedding import SERIES
from fedaudit.config.policy import Policy
from fedaudit.config.study import Member, Regions, Study
from fedaudit.coordinator.rounds import Progress
from fedaudit.coordinator.run import RunOutput, coordinate
from fedaudit.disclosure.ledger import Entry, Ledger
from fedaudit.disclosure.releases import latest_version
from fedaudit.errors import FedauditError
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.protocol.keys import new_key, public_line
from fedaudit.results.schema import Results
from fedaudit.site.check.standins import generated, stand_ins
from fedaudit.site.node import SiteNode
from fedaudit.stats.krylov import NARROW
from fedaudit.transport.in_process import InProcess


@dataclass(frozen=True)
class Rehearsal:
    ledger: list[Entry]
    results: Results
    """Their numbers mean nothing, but they say who sat out of what."""
    true_widths: Mapping[int, int]
    """For the width at which a wide feature set was rehearsed, its real one."""


class _Node(SiteNode):
    def embed(self, *_: Any) -> None:
        """A scaling pooled with stand-ins is worth no model's time. The cohorts hold generated embeddings."""
        self.before_scaling = None


class _Computed(FedauditError):
    """Ends a rehearsal before the nodes write their results, for which they send only a receipt."""


def rehearse(name: str, study: Study, policy: Policy, cohorts: Sequence[Cohort], progress: Progress) -> Rehearsal:
    widths = {features: len(cohorts[0].features[features].columns) for features in study.features}
    # Beyond NARROW columns the same statistics are asked for at any width. Each set gets one that shows in shapes.
    cuts = {features: cut for cut, features in enumerate(widths, NARROW + 3) if widths[features] > cut}
    true_widths = {cut: widths[features] for features, cut in cuts.items()}
    own = [_rehearsable(study, cohort, cuts) for cohort in cohorts]
    waits = SERIES in own[0].features
    is_any_width_audited = policy.allow_wide or policy.column_cap or study.dp or waits
    per_part = 0 if is_any_width_audited else max((w for w in widths.values() if w <= NARROW), default=0)
    others = [site for site in study.sites if site not in study.nodes[name].sites]
    everyone = {
        c.site: c for c in [*own, *stand_ins(study, others, own, max(study.min_cell, policy.min_cell), per_part)]
    }

    keys = {node: new_key() for node in study.nodes}
    roster: dict[str, Member] = {
        node: member.model_copy(update={"key": public_line(keys[node])}) for node, member in study.nodes.items()
    }
    study = study.model_copy(update={"nodes": roster, "regions": Regions()})
    willing = Policy(
        allow_wide=True,
        allow_dominant=True,
        allow_full_width=True,
        max_components=max(policy.max_components, study.components),
    )
    computed = []

    def keep(output: RunOutput) -> None:
        computed.append(output.results)
        raise _Computed

    with tempfile.TemporaryDirectory(prefix="fedaudit-") as scratch:
        outs = {node: Path(scratch, str(number)) for number, node in enumerate(roster)}
        waiting: Any = waits or None
        nodes = {
            node: _Node(
                node,
                study,
                policy if node == name else willing,
                keys[node],
                outs[node],
                [everyone[site] for site in member.sites],
                waiting=waiting,
                approved_releases=latest_version(),
            )
            for node, member in roster.items()
        }
        try:
            with suppress(_Computed):
                coordinate(study, InProcess({node: local.node.handle for node, local in nodes.items()}), keep, progress)
        except FedauditError as error:
            cause = error if nodes[name].node.aborted else nodes[name].node.error or error
            why = at_true_widths(str(cause), true_widths)
            raise type(cause)(f"In a rehearsal with stand-ins for the other sites, the run stopped. {why}") from None
        ledger = Ledger(outs[name] / "ledger.jsonl").entries()
    return Rehearsal(ledger, computed[0], true_widths)


def at_true_widths(text: str, true_widths: Mapping[int, int]) -> str:
    return re.sub(r"\d+(?= columns)", lambda found: str(true_widths.get(int(found[0]), found[0])), text)


def _rehearsable(study: Study, cohort: Cohort, cuts: Mapping[str, int]) -> Cohort:
    features: dict[str, FeatureSet] = {}
    for name, own in cohort.features.items():
        if own.ids != cohort.ids:
            own = generated(study, name, [cohort], cohort.ids, len(study.sites) + study.sites.index(cohort.site))
        cut = cuts.get(name)
        features[name] = replace(own, columns=own.columns[:cut], values=own.values[:, :cut])
    return replace(cohort, features=features)
