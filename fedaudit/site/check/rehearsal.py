"""The real run, in this process: this node's data, policy and gate, with stand-ins for the other nodes.

The keys are new, and the ledgers and all other state are in memory. So a rehearsal is no run of this site, and nothing
leaves.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fedaudit.config.embedding import SERIES
from fedaudit.config.policy import Policy
from fedaudit.config.study import Regions, Study
from fedaudit.coordinator.rounds import Progress
from fedaudit.coordinator.run import RunOutput, coordinate
from fedaudit.disclosure.ledger import Entry
from fedaudit.disclosure.releases import latest_version
from fedaudit.errors import FedauditError
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.protocol.keys import new_key, public_line
from fedaudit.results.schema import Results
from fedaudit.site.check.standins import generated, stand_ins
from fedaudit.site.loading import NodeData
from fedaudit.site.node import SiteNode
from fedaudit.stats.krylov import NARROW
from fedaudit.transport.in_process import InProcess

_MOST_COLUMNS = NARROW + 3
"""Beyond ``NARROW`` columns the same statistics are asked for at any width, so more would only take longer."""


@dataclass(frozen=True)
class Rehearsal:
    ledger: list[Entry]
    """This node's."""
    results: Results
    """Their numbers mean nothing, but their notes say who sat out of what."""
    caveats: list[str]
    """A sentence for each feature set that was rehearsed on its first columns alone."""


class _RehearsingNode(SiteNode):
    def embed(self, *_: Any) -> None:
        """A scaling pooled with stand-ins is worth no model's time. The cohorts hold generated embeddings."""
        self.before_scaling = None


class _Computed(FedauditError):
    """Ends a rehearsal before the nodes are given the results, for which they send only a receipt."""

    def __init__(self, results: Results) -> None:
        super().__init__("The rehearsal is over.")
        self.results = results


def rehearse(name: str, study: Study, policy: Policy, data: NodeData, progress: Progress) -> Rehearsal:
    """Run the study with this node's data, and generated sites at all other nodes.

    Parameters
    ----------
    name
        This node's name on the roster.
    study, policy, data
        What this node would serve.
    progress
        It is told of each round.

    Raises
    ------
    FedauditError
        If the run stops, of the class that the real run's error would have.
    """
    widths = {features: len(data.cohorts[0].features[features].columns) for features in study.features}
    caveats = []
    for features, width in widths.items():
        if width > _MOST_COLUMNS:
            caveats.append(f"{features} has {width} columns, and was rehearsed on its first {_MOST_COLUMNS}.")

    nodes = _nodes(name, study, policy, data, widths)
    this_node = nodes[name].node

    def stop(output: RunOutput) -> None:
        raise _Computed(output.results)

    transport = InProcess({node: local.node.handle for node, local in nodes.items()})
    try:
        results = coordinate(this_node.study, transport, stop, progress)
    except _Computed as computed:
        results = computed.results
    except FedauditError as error:
        # Where this node is the cause, it knows more than it told the coordinator.
        cause = this_node.error if this_node.error and not this_node.aborted else error
        sentences = ["In a rehearsal with stand-ins for the other sites, the run stopped.", *caveats, str(cause)]
        raise type(cause)(" ".join(sentences)) from None
    return Rehearsal(nodes[name].ledger.entries(), results, caveats)


def _nodes(name: str, study: Study, policy: Policy, data: NodeData, widths: Mapping[str, int]) -> dict[str, SiteNode]:
    """This node with its own policy, and the others with one that withholds as little as it can."""
    real = [_rehearsable(study, cohort) for cohort in data.cohorts]
    other_sites = [site for site in study.sites if site not in study.nodes[name].sites]
    min_cell = max(study.min_cell, policy.min_cell)
    others = stand_ins(study, other_sites, real, min_cell, _people_needed(study, policy, real, widths))
    cohorts = {cohort.site: cohort for cohort in (*real, *others)}

    keys = {node: new_key() for node in study.nodes}
    roster = {node: member.model_copy(update={"key": public_line(keys[node])}) for node, member in study.nodes.items()}
    study = study.model_copy(update={"nodes": roster, "regions": Regions()})
    willing = Policy(
        allow_wide=True,
        allow_dominant=True,
        allow_full_width=True,
        max_components=max(policy.max_components, study.components),
        honest_nodes=policy.honest_nodes,
    )
    nodes: dict[str, SiteNode] = {}
    for node, member in roster.items():
        nodes[node] = _RehearsingNode(
            node,
            study,
            policy if node == name else willing,
            keys[node],
            None,
            [cohorts[site] for site in member.sites],
            waiting=data.waiting,
            approved_releases=latest_version(),
        )
    return nodes


def _people_needed(study: Study, policy: Policy, real: Sequence[Cohort], widths: Mapping[str, int]) -> int:
    """How many people the stand-ins must have in each part of the split, for this node's feature sets to be audited.

    Without ``allow_wide`` and without a cap on the columns, a feature set needs more people than it has columns.
    The stand-ins are not made to outnumber the columns of one that is wider than ``NARROW``.
    """
    waits_for_scaling = SERIES in real[0].features
    if policy.allow_wide or policy.column_cap or study.dp or waits_for_scaling:
        return 0
    return max((width for width in widths.values() if width <= NARROW), default=0)


def _rehearsable(study: Study, cohort: Cohort) -> Cohort:
    """The cohort with generated rows for embeddings that have none yet, and with wide feature sets cut short."""
    features: dict[str, FeatureSet] = {}
    for name, rows in cohort.features.items():
        if rows.ids != cohort.ids:
            seed = len(study.sites) + study.sites.index(cohort.site)  # the stand-ins have the seeds below
            rows = generated(study, name, [cohort], cohort.ids, seed)
        if name != SERIES:
            rows = replace(rows, columns=rows.columns[:_MOST_COLUMNS], values=rows.values[:, :_MOST_COLUMNS])
        features[name] = rows
    return replace(cohort, features=features)
