"""The files that a real consortium would have, made from pooled data: a study, a CA, and a folder for each node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedaudit.analyses.loading import plugins_of
from fedaudit.config.base import load, save
from fedaudit.config.policy import HolderPolicy, Policy
from fedaudit.config.site import Connection, Data, Site, read_study
from fedaudit.config.study import Coordinator, Study
from fedaudit.disclosure.releases import latest_version
from fedaudit.embedding.scaling import Scaling
from fedaudit.enrolment.approval import site_approval_code
from fedaudit.errors import InputError
from fedaudit.files import Exact, file_name, write_table
from fedaudit.inputs.account import Account
from fedaudit.inputs.feature_tables import write_features
from fedaudit.inputs.joining import BySite, rows_of, shared_ids
from fedaudit.inputs.participants import Participant
from fedaudit.processes import free_port
from fedaudit.protocol.keys import load_key, public_line, save_key
from fedaudit.simulation.consortium import Consortium, at_node
from fedaudit.simulation.partition import Partition, partition_by_site
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.reading import local_embedding, runs_by_node
from fedaudit.site.node import SiteNode
from fedaudit.site.people import as_in_a_file
from fedaudit.terminal import Terminal
from fedaudit.transport.flower.certificates import issue

LOOPBACK = "127.0.0.1"
_MOST_PROCESSES = 100


@dataclass(frozen=True)
class Deployment:
    """Files for ``fedaudit serve`` and ``fedaudit node``. Every site has approved the study."""

    study: Study
    study_file: Path
    site_files: dict[str, Path]
    """By node."""
    account: Account
    """How the user's participants files and tables were read. The nodes get tidy copies of them."""
    is_held: bool
    """Whether the nodes are to have the holder's policy, which their files cannot state."""

    def open(self) -> Consortium:
        """Start the nodes in this process from their files, as ``fedaudit node`` would. They write as they run."""
        nodes = {name: SiteNode.open(load(Site, path)) for name, path in self.site_files.items()}
        return Consortium(self.study, nodes)


def write_deployment(pooled: Pooled, folder: Path, outs: Path, say: Callable[[str], None]) -> Deployment:
    """Divide pooled data by site, and write all that a coordinator and its nodes need to meet on loopback.

    Parameters
    ----------
    pooled
        The data, and what the user has said of the study.
    folder
        It gets the study file, the certificates, and for each node its key, its site file and its data.
    outs
        Each node's output folder is in this one.
    say
        It is told what was assumed, and who is left out.
    """
    partition = partition_by_site(pooled, say)
    if len(partition.study.nodes) > _MOST_PROCESSES:
        raise InputError(
            f"A simulation starts at most {_MOST_PROCESSES} nodes as processes, and this one has "
            f"{len(partition.study.nodes)}. Give --in-process."
        )
    tls = issue(folder, LOOPBACK)
    coordinator = Coordinator(host=LOOPBACK, port=free_port(), certificate=tls.certificate, key=tls.key)
    study = partition.study.model_copy(update={"coordinator": coordinator})
    study_file = folder / "study.toml"
    save(study, study_file)
    scaling_file = study.embedding.scaling_file
    if pooled.study and scaling_file:
        Scaling.read(pooled.study.with_name(scaling_file)).write(folder / scaling_file)

    site_files = {}
    for number, node in enumerate(study.nodes):
        home = folder / f"node-{number}"
        home.mkdir()
        save_key(partition.keys[node], home / "node.key")
        site = Site(
            name=node,
            key=home / "node.key",
            study=study_file,
            out=outs / file_name(node),
            coordinator=Connection(address=f"{LOOPBACK}:{coordinator.port}", ca=tls.ca),
            data=_write_data(partition, node, home),
            scans=pooled.imaging.scans,
            embedding=local_embedding(partition, folder / "cache"),
            policy=_for_a_site_file(partition.policy),
            approved_releases=latest_version(),
            plugins=[plugin.name for plugin in plugins_of(study)],
        )
        approved = site.model_copy(update={"approved": site_approval_code(site, study)})
        site_files[node] = home / "site.toml"
        save(approved, site_files[node])
    return Deployment(study, study_file, site_files, partition.account, isinstance(partition.policy, HolderPolicy))


def is_deployed(site: Site) -> bool:
    """Whether a site file is one that `write_deployment` made, and so lies beside the keys of all the roster's nodes.

    The address alone would not tell. A real site dials its own machine too, through a tunnel or at the coordinator's.
    """
    at_hand = {public_line(load_key(path)) for path in site.study.parent.glob("node-*/node.key")}
    roster = {member.key for member in read_study(site).nodes.values()}
    return site.coordinator.address.startswith(f"{LOOPBACK}:") and roster <= at_hand


def _for_a_site_file(policy: Policy) -> Policy:
    """In the place of the holder's policy, a file gets a real site's that allows sums of any width."""
    if isinstance(policy, HolderPolicy):
        return Policy(allow_wide=True, allow_full_width=True, max_components=policy.max_components)
    return policy


def fill_the_cache(deployment: Deployment, terminal: Terminal) -> None:
    """Embed one node's runs at a time, with every core, before the nodes start as processes.

    With an empty cache they would each hold a scan in memory at once, and none would show its progress.
    """
    sites = [load(Site, path) for path in deployment.site_files.values()]
    for node, runs in runs_by_node(sites, deployment.study, {}, terminal):
        with at_node(node):
            notes = runs.compute()
        for note in notes:
            terminal.say(f"{node}: {note}")


def _write_data(partition: Partition, node: str, home: Path) -> Data:
    """Write a node's participants and its rows of each table. Time series stay where they are."""
    participants = home / "participants.tsv"
    _write_participants(partition.study, partition.people[node], participants)
    files = {}
    for number, (name, rows) in enumerate(partition.tables_of(node).items()):
        files[name] = _write_rows(rows, partition.people[node], home / f"features-{number}")
    return Data(participants=participants, features=files, timeseries=partition.pooled.timeseries, folder=Path.cwd())


def _write_rows(by_site: BySite, people: Sequence[Participant], stem: Path) -> Path:
    """Write the rows of a node's sites to one file: arrays, or a table with a column site if the sites share ids."""
    path = stem.with_suffix(".tsv" if shared_ids(people) else ".npz")
    rows = rows_of(people, by_site)
    write_features(rows, path, rows.labels)
    return path


def _write_participants(study: Study, people: Sequence[Participant], path: Path) -> None:
    records = [as_in_a_file(study, person) for person in people]
    headers = list(dict.fromkeys(header for record in records for header in record))
    rows: list[list[object]] = [[*headers]]
    for record in records:
        values = map(record.get, headers)
        rows.append([Exact([value]) if isinstance(value, float) else value or "" for value in values])
    write_table(path, rows)
