"""What each simulated node does before a run: it embeds its runs, and joins its people to their features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from fedaudit.config.embedding import LocalEmbedding
from fedaudit.config.scans import Scans
from fedaudit.config.site import Data
from fedaudit.config.study import Study
from fedaudit.inputs.account import Account
from fedaudit.inputs.participants import Participant
from fedaudit.simulation.consortium import Consortium, at_node, site_folder
from fedaudit.simulation.partition import Partition
from fedaudit.site.loading import DataSettings, Extracted, NodeData, load_cohorts, needs_embedding
from fedaudit.terminal import Terminal

if TYPE_CHECKING:
    from fedaudit.site.embedding import SiteRuns

_WHERE_SETTINGS_GO = "\nIn a simulation, a site file's [scans] and [embedding] go in --site FILE."


@dataclass(frozen=True)
class Workspace:
    """The folders that a simulation needs if it reads scans or runs a model."""

    out: Path
    """The output folder. Each node's QC table goes into its own folder there."""
    cache: Path
    """For series and embeddings, unless the user names another."""


@dataclass(frozen=True)
class _SimulatedSite:
    """What a site file would say of a node's data."""

    name: str
    study: Path
    out: Path
    data: Data
    scans: Scans | None
    embedding: LocalEmbedding


def consortium_of(partition: Partition, terminal: Terminal, workspace: Workspace | None = None) -> Consortium:
    """Make the nodes of a partition in this process. Only scans and models need a ``workspace``."""
    data = read_nodes(partition, terminal, workspace)
    consortium = Consortium.of(partition.study, partition.policy, partition.keys, data)
    consortium.cautions = account_of_run(partition, consortium).cautions
    return consortium


def account_of_run(partition: Partition, consortium: Consortium) -> Account:
    """How all inputs of a simulation in this process were read."""
    return Account.merged([partition.account, *(local.account for local in consortium.nodes.values())])


def read_nodes(partition: Partition, terminal: Terminal, workspace: Workspace | None = None) -> dict[str, NodeData]:
    """Each node's cohorts, by its name. Only scans and models need a ``workspace``."""
    study = partition.study
    extracted = dict.fromkeys(study.nodes, Extracted())
    if workspace:
        sites = [_simulated_site(partition, node, workspace) for node in study.nodes]
        for node, runs in runs_by_node(sites, study, partition.people, terminal):
            with at_node(node):
                extracted[node] = runs.extract()
            for note in extracted[node].notes:
                terminal.say(f"{node}: {note}")

    data = {}
    settings = _data_settings(partition)
    with threadpool_limits(1):
        for number, (node, member) in enumerate(study.nodes.items(), 1):
            from_runs = extracted.pop(node)
            tables = partition.tables_of(node)
            people = partition.people[node]
            with at_node(node):
                cohorts, notes = load_cohorts(study, settings, member.sites, from_runs.at_hand, people, tables)
            cohorts[0] = cohorts[0].told(Account(participants=partition.account.participants))
            data[node] = from_runs.node_data(cohorts, notes)
            terminal.progress("Nodes that have read their data", number, len(study.nodes))
    return data


def runs_by_node(
    sites: Sequence[DataSettings], study: Study, people: Mapping[str, Sequence[Participant]], terminal: Terminal
) -> Iterator[tuple[str, "SiteRuns"]]:
    """Each node's name and runs, or nothing if the study needs no scan and no model.

    A node that has no entry in ``people`` reads its participants file.
    """
    if not needs_embedding(sites[0], study):
        return
    from fedaudit.site.embedding import SiteRuns  # a simulation with tables may lack the embed extra

    # Every site says what the study's length costs it before any of them spends time on a model.
    surveyed = {}
    for site in sites:
        with at_node(site.name, _WHERE_SETTINGS_GO):
            surveyed[site.name] = SiteRuns(site, study, terminal, people=people.get(site.name))
    for site in sites:
        yield site.name, surveyed.pop(site.name)  # so that its models can be freed


def local_embedding(partition: Partition, default_cache: Path) -> LocalEmbedding:
    """The table ``[embedding]`` of every simulated site."""
    given = partition.pooled.imaging.embedding
    return given.model_copy(update={"cache": given.cache or default_cache})


def _simulated_site(partition: Partition, node: str, workspace: Workspace) -> _SimulatedSite:
    return _SimulatedSite(
        name=node,
        study=partition.pooled.study or Path("study.toml"),  # a scaling file is looked for beside it
        out=site_folder(workspace.out, node),
        data=_data_settings(partition),
        scans=partition.pooled.imaging.scans,
        embedding=local_embedding(partition, workspace.cache),
    )


def _data_settings(partition: Partition) -> Data:
    """The table ``[data]`` of every simulated site. The feature tables in it have been read, and are only named."""
    tables = {name: Path(str(partition.pooled.features[name])) for name in partition.tables}
    return Data(features=tables, timeseries=partition.pooled.timeseries, folder=Path.cwd())
