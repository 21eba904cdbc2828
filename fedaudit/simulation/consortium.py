"""A consortium whose nodes all live in this process.

The nodes, gates and masks are those of a real run, and the same bytes pass between them and the coordinator. There is
no certificate and no port, and nothing is written until ``write_sites`` is called.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from fedaudit.config.policy import HolderPolicy, Policy
from fedaudit.config.study import Study
from fedaudit.coordinator.rounds import Progress
from fedaudit.coordinator.run import RunOutput, coordinate
from fedaudit.disclosure.ledger import LEDGER, MemoryLedger
from fedaudit.disclosure.releases import latest_version
from fedaudit.errors import InputError
from fedaudit.files import PAGE, RESULTS, file_name
from fedaudit.inputs.account import Caution
from fedaudit.processes import CORES, collecting_seldom
from fedaudit.protocol.keys import PrivateKey, new_key, public_line
from fedaudit.protocol.work import SharedWork
from fedaudit.report.figures import figures
from fedaudit.report.outputs import write_text
from fedaudit.report.pages import consortium_page
from fedaudit.results.schema import Results, read_results
from fedaudit.simulation.cautions import with_cautions
from fedaudit.site.loading import NodeData
from fedaudit.site.node import SiteNode
from fedaudit.site.outputs import CONSORTIUM, write_harmonized_files
from fedaudit.site.remarks import Remark, as_notes
from fedaudit.transport.in_process import InProcess

SITES = "sites"
"""The folder of a simulation's output that has a folder for each node."""
MOST_NODES_WITH_COPIES = 100
"""The results and the pages grow with the number of sites, so a copy for each site would grow with its square."""
_VALUES_WORTH_A_THREAD = 500_000
"""At one node. With fewer, most of a node's time goes to Python itself, in which threads only take turns."""


@dataclass(frozen=True)
class NodeRemarks:
    """What one node has to say of its harmonized values, or why it has none."""

    remarks: list[Remark]
    failure: str | None = None


def notes_from(nodes: Iterable[NodeRemarks]) -> list[str]:
    """One note for each kind of remark over all these nodes, and then the failures."""
    remarks: list[Remark] = []
    failures = []
    for node in nodes:
        remarks += node.remarks
        if node.failure:
            failures.append(node.failure)
    return [*as_notes(remarks), *failures]


@dataclass
class Consortium:
    """The nodes of a study, ready for one run."""

    study: Study
    nodes: dict[str, SiteNode]
    cautions: tuple[Caution, ...] = field(default=(), kw_only=True)
    """What the inputs showed. Whoever simulates gets it among the notes of the results."""

    @classmethod
    def of(
        cls, study: Study, policy: Policy, keys: Mapping[str, PrivateKey], data: Mapping[str, NodeData]
    ) -> "Consortium":
        """Make a node for each member of the roster.

        Parameters
        ----------
        study
            Its roster holds the public halves of ``keys``. See `with_new_keys`.
        policy
            Every node's.
        keys, data
            Each node's private key and cohorts, by its name.
        """
        nodes = {}
        work = SharedWork()
        with threadpool_limits(1):
            for name in study.nodes:
                with at_node(name):
                    nodes[name] = node_opener(name, study, policy, keys[name], data[name])(work=work)
        return cls(study, nodes)

    @property
    def is_held(self) -> bool:
        """Whether the nodes have the holder's policy."""
        return all(isinstance(local.policy, HolderPolicy) for local in self.nodes.values())

    def transport(self) -> InProcess:
        return InProcess({name: local.node.handle for name, local in self.nodes.items()}, self._threads())

    def _threads(self) -> int:
        """How many nodes work at once."""
        values = 0
        for local in self.nodes.values():
            for data in local.sites.values():
                values += sum(features.values.size for features in data.cohort.features.values())
        return CORES if values >= _VALUES_WORTH_A_THREAD * len(self.nodes) else 1

    def run(self, progress: Progress = lambda *_: None) -> RunOutput:
        """Run the study, and return what the coordinator is left with.

        Raises
        ------
        FedauditError
            If the run fails. Where a node is the cause, this is the node's own error. A real coordinator never sees
            that, but whoever simulates holds every site's data.
        """
        # SciPy has a BLAS of its own, which the limit on threads reaches only if it is loaded already.
        import scipy.linalg  # noqa: F401

        outputs: list[RunOutput] = []
        try:
            # With one thread, sums are rounded as in a simulation with processes.
            with threadpool_limits(1), collecting_seldom():
                coordinate(self.study, self.transport(), outputs.append, progress)
        finally:
            self._raise_what_stopped_a_node()
        self.write_harmonized()
        return replace(outputs[0], results=with_cautions(outputs[0].results, self.cautions))

    def write_harmonized(self) -> None:
        """Do what each node on disk does once it has left a run whose results it stored."""
        for local in self.nodes.values():
            if local.is_on_disk and local.finished:
                local.write_harmonized()

    def write_sites(self, folder: Path, report: bool = True) -> None:
        """After a run, write every node's files."""
        for name in self.nodes:
            self.write_site(name, folder, report)

    def write_site(self, name: str, folder: Path, report: bool) -> None:
        """Write what a node would have in its own output folder, under ``folder``/sites.

        With more than `MOST_NODES_WITH_COPIES`, that is only its ledger, its fits and its harmonized rows.
        """
        if len(self.nodes) <= MOST_NODES_WITH_COPIES:
            self.nodes[name].write_outputs(site_folder(folder, name), report=report)
        else:
            _write_own_files(self.nodes[name], site_folder(folder, name))

    def notes_for_operators(self) -> list[str]:
        """What each node would tell its operator of its data, such as who dominates a sum. The holder has none."""
        if self.is_held:
            return []
        return [f"{name}: {note}" for name, local in self.nodes.items() for note in local.notes]

    def notes_on_harmonized(self) -> list[str]:
        """After a run, what the nodes have to say of their harmonized values, in one note for all sites."""
        return notes_from(map(self.remarks_at, self.nodes))

    def remarks_at(self, name: str) -> NodeRemarks:
        try:
            return NodeRemarks(self.nodes[name].remarks())
        except InputError as error:  # a plug-in may fail at one site, and the run's results still stand
            return NodeRemarks([], failure=f"At {name}: {error}")

    def _raise_what_stopped_a_node(self) -> None:
        for name, local in self.nodes.items():
            error = local.node.error
            if error and not local.node.aborted:
                raise type(error)(f"At {name}: {error}") from None


def _write_own_files(local: SiteNode, folder: Path) -> None:
    assert isinstance(local.ledger, MemoryLedger)
    local.ledger.write(folder / LEDGER)
    if local.finished:
        write_harmonized_files(local.finished, folder)


def write_consortium_pages(results: Results, folder: Path) -> None:
    """Give each node that has the results under ``folder``/sites the consortium's report, unless it drew its own."""
    copies = sorted((folder / SITES).glob(f"*/{CONSORTIUM}/{RESULTS}"))
    if copies and results.is_held:
        page = consortium_page(read_results(copies[0]), figures(results))
        for copy in copies:
            write_text(copy.with_name(PAGE), page)


def with_new_keys(nodes: Mapping[str, Mapping[str, Any]]) -> tuple[dict[str, Any], dict[str, PrivateKey]]:
    """Make a key for each of a study's ``[nodes]``. Return those tables with the public keys, and the private keys."""
    keys = {name: new_key() for name in nodes}
    roster = {name: {**member, "key": public_line(keys[name])} for name, member in nodes.items()}
    return roster, keys


def node_opener(
    name: str, study: Study, policy: Policy, key: PrivateKey, data: NodeData, out: Path | None = None
) -> "partial[SiteNode]":
    """A function that starts this node, whose operator has approved the study.

    Without ``out`` the node keeps its ledger and all other state in memory. With it they are on disk, and calling
    the function again is a restart.
    """
    return partial(
        SiteNode,
        name,
        study,
        policy,
        key,
        out,
        data.cohorts,
        notes=data.notes,
        waiting=data.waiting,
        approved_releases=latest_version(),
    )


def site_folder(folder: Path, node: str) -> Path:
    """Where a node's own files go, in the output folder of a simulation."""
    return folder / SITES / file_name(node)


@contextmanager
def at_node(node: str, advice: str = "") -> Iterator[None]:
    """Put the node's name in front of an ``InputError`` from the block, and ``advice`` after it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"At {node}: {error}{advice}") from None
