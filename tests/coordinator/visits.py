"""A consortium on disk whose parties never live at the same time: each visit is a command with fresh objects."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from threadpoolctl import threadpool_limits
from typer.main import get_command

from fedaudit.cli import app
from fedaudit.coordinator import serve
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.errors import FedauditError
from fedaudit.simulation.deployment import Deployment, write_deployment
from fedaudit.simulation.pooled import Pooled
from fedaudit.site.durable import DurableNode
from fedaudit.site.loading import load_site
from fedaudit.transport import post
from tests.consortium import embeddings, people, write_pooled

GOES_ON = 5
_APP = get_command(app)  # Typer's own runner would build it for every call.


def pooled_data(folder, only=("permanova",), study=None):
    rng = np.random.default_rng(0)
    frame = people(rng, (40, 47, 53))
    write_pooled(folder, frame, embeddings(rng, frame, 12))
    if study:
        (folder / "settings.toml").write_text(study)
    settings = folder / "settings.toml" if study else None
    return Pooled(folder / "participants.tsv", features={"x": folder / "x.tsv"}, only=list(only), study=settings)


@dataclass(frozen=True)
class Ended:
    status: int
    text: str
    error: FedauditError | None = None


def command(*arguments):
    with threadpool_limits(1):  # as in a simulation, so that sums are rounded alike
        result = CliRunner().invoke(_APP, [str(argument) for argument in arguments])
    if isinstance(result.exception, FedauditError):
        return Ended(result.exception.exit_code, f"{result.output}{result.exception}", result.exception)
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return Ended(result.exit_code, result.output)


def answer(site_file, message):
    """The reply of a new ``fedaudit node --once`` to one message. Raises the node's error if it has none."""
    with DurableNode.open(load_site(site_file), once=True) as node:
        reply = node.handle(message)
    if node.error and not reply:
        raise node.error
    return reply


def conclude(site_file):
    with DurableNode.open(load_site(site_file), once=True) as node:
        return node.conclude(report=False)


class MemoryLink:
    """A network on which each message reaches a new ``DurableNode``, if its node is among those ``present``."""

    def __init__(self, site_files):
        self.site_files = site_files
        self.present = set()
        self.pending = {}
        self.carry = lambda node, message, deliver: deliver(message)
        """Brings a message to a node and its reply back. It returns None for a reply that is lost."""

    def send(self, nodes, message):
        self.pending |= dict.fromkeys(nodes, message)

    def collect(self, seconds):
        replies = []
        for node in sorted(self.present & set(self.pending)):
            reply = self.carry(node, self.pending[node], lambda data, node=node: self._answer(node, data))
            if reply is not None:
                del self.pending[node]
                replies.append((node, reply))
        return replies

    def _answer(self, node, message):
        try:
            return answer(self.site_files[node], message)
        except FedauditError:
            return b""

    def online(self):
        return set(self.present)


@dataclass
class Parties:
    folder: Path
    files: Deployment
    link: MemoryLink
    trips: int = 0
    by_mail: list = field(default_factory=list)

    @classmethod
    def of(cls, folder, monkeypatch, pooled=None, online=()):
        """The nodes that are not ``online`` use the mailbox."""
        folder.mkdir(exist_ok=True)
        files = write_deployment(pooled or pooled_data(folder), folder, folder / "sites", lambda _: None)
        link = MemoryLink(files.site_files)
        link.present = set(online)

        def serving(study, settings):
            link.pending.clear()
            return nullcontext(link)

        monkeypatch.setattr(serve, "serving", serving)
        monkeypatch.setattr(post, "GRACE_SECONDS", 0)
        return cls(folder, files, link, by_mail=[node for node in files.site_files if node not in online])

    @property
    def mailbox(self):
        return self.folder / "mailbox"

    @property
    def out(self):
        return self.folder / "out"

    def state(self, node):
        return self.files.site_files[node].parent / "state"

    def letter(self, direction, node):
        (path,) = self.mailbox.glob(f"{direction}-{node}-*")
        return path

    def serve(self, *options):
        routes = ("--mailbox", self.mailbox) if self.by_mail else ()
        return command("serve", self.files.study_file, "--out", self.out, "--once", "--no-report", *routes, *options)

    def node(self, name, *options):
        site_file = self.files.site_files[name]
        return command("node", site_file, "--mailbox", self.mailbox, "--once", "--no-report", *options)

    def trip(self):
        """The coordinator, and then each node of the mailbox. Returns their exit statuses."""
        self.trips += 1
        return [self.serve().status, *(self.node(name).status for name in self.by_mail)]

    def go(self, trips):
        for _ in range(trips):
            assert set(self.trip()) == {GOES_ON}

    def finish(self):
        """Go on to the end, and return what a run must agree on with any other."""
        for _ in range(40):
            statuses = set(self.trip())
            assert statuses <= {0, GOES_ON}, self.serve().text
            if statuses == {0}:
                for name in self.link.present:
                    assert conclude(self.files.site_files[name])
                return products(self.out, self.folder / "sites")
        raise AssertionError(self.serve().text)

    def ledger(self, node):
        return read_ledger(self.folder / "sites" / node / "ledger.jsonl")

    def released(self, node):
        return [disclosure for entry in self.ledger(node) for disclosure in entry.disclosures]

    def handshakes(self, node):
        return sum(entry.message == "hello" for entry in self.ledger(node))


def products(out, sites):
    tables = {path.name: path.read_bytes() for path in (out / "tables").iterdir()}
    harmonized = {path.relative_to(sites): path.read_bytes() for path in sites.glob("*/harmonized/*")}
    assert "permanova.tsv" in tables
    return tables, harmonized
