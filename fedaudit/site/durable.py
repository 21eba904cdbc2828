"""A node that outlives its process: any message may come to a new one, and any message may come twice.

A new message goes to the message loop, and so through the gate. Its reply, with all further slices, is put into the
journal before it is returned. A message that the journal knows gets the stored bytes, and never reaches the gate.
So one set of masks covers one set of values.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

import fedaudit
from fedaudit.analyses.projections.compute import Ellipse, Plane
from fedaudit.config.site import Site
from fedaudit.disclosure.ledger import LEDGER, Ledger
from fedaudit.disclosure.quota import AnotherRun, hold_list
from fedaudit.disclosure.state import State
from fedaudit.disclosure.tally import Tally
from fedaudit.errors import FedauditError, FederationError, InputError
from fedaudit.protocol import messages
from fedaudit.protocol.keys import load_key
from fedaudit.protocol.replies import AnyReply, Failure, Reason, Reply, Slice
from fedaudit.protocol.wire import Malformed, decode
from fedaudit.site.failures import aborted
from fedaudit.site.journal import Damaged, Index, Journal
from fedaudit.site.loading import load_study
from fedaudit.site.node import SiteNode
from fedaudit.site.outputs import FinishedRun
from fedaudit.site.standing import STANDING, Stage, Standing, Stop
from fedaudit.site.unfinished import alone_in, forget_token
from fedaudit.terminal import Terminal

_STOPS = (Reason.LOCAL, Reason.POLICY, Reason.MESSAGE, Reason.ANOTHER_RUN)
"""The failures that a query can bring about. The others come before anything is computed from the data."""
_MESSAGES_IN_JOURNAL = 4
"""The journal has room for so many of the largest message. Beyond that, the coordinator must shake hands again."""


class DurableNode:
    """A node on disk, as its transports see it. ``DurableNode.open`` gives one.

    Attributes
    ----------
    done
        This process answers nothing more.
    has_results
        It has been given the results.
    is_dismissed
        It has been told that the run has ended, with or without results.
    error
        Why it has stopped, in words for the operator.
    standing
        Where the node stands with the coordinator.
    """

    def __init__(self, site: Site, terminal: Terminal) -> None:
        self.site = site
        self.study = load_study(site)
        self.key = load_key(site.key)
        self.done = False
        self.has_results = False
        self.is_dismissed = False
        self.error: FedauditError | None = None
        self.standing = State(Standing, site.state / STANDING)
        self.standing.content = self.standing.content.in_study(self.study.digest)
        self._terminal = terminal
        self._terms = _hash(self.study.digest, site.policy.model_dump_json(), site.approved_releases)
        self._tally = Tally(site.state, site.out)
        self._journal = Journal(site.state, self.key)
        self._local: SiteNode | None = None

    @classmethod
    @contextmanager
    def open(
        cls, site: Site, terminal: Terminal | None = None, once: bool = False, new_run: bool = False
    ) -> Iterator[Self]:
        """Lock the site's state folder for the block, and take up its run. No data are read until they are needed.

        Parameters
        ----------
        site
            The site file's settings.
        terminal
            Where the reading of the data is shown.
        once
            Whether a clock may have started this process. It then has only the leave that the last one had. Otherwise
            the operator has started it, and so allows one more run.
        new_run
            The operator allows one more run in any case, and accepts a state folder that is older than the ledger.

        Raises
        ------
        Busy
            If another process has the state folder.
        StateIsBehind
            If statistics have left that the state folder does not know of.
        """
        with alone_in(site.state):
            node = cls(site, terminal or Terminal(quiet=True))
            node._check_tally(may_forget=new_run)
            node._take_leave(renew=new_run or not once)
            # A letter from a clock that was ahead would make all later ones look stale.
            if new_run and node.standing.content.latest_letter > time.time_ns():
                node.standing.content.latest_letter = 0
                node.standing.save()
            yield node

    @property
    def stage(self) -> Stage:
        return self.standing.content.stage

    @property
    def local(self) -> SiteNode:
        """The node with its data, at the place in the run where the journal has it."""
        if self._local is None:
            self._terminal.status("Reading the data")
            local = SiteNode.open(self.site, self._terminal)
            local.gate.recall_runs(self._tally.runs_of(self.study))
            self._recall(local)
            local.scaling_hash = self._tally.scaling_of(self.study)
            self._local = local
        return self._local

    def _check_tally(self, may_forget: bool) -> None:
        self._tally.require_current(may_forget=may_forget)
        if self._tally.forgotten:
            Ledger(self.site.out / LEDGER).note(
                f"The operator accepted a state folder that lacks {self._tally.forgotten} rounds of statistics."
            )
            self._journal.clear()
            forget_token(self.site.state)
            self._tally.catch_up()

    def _take_leave(self, renew: bool) -> None:
        if not self.study.dp:
            hold_list(self.site.state, self.study, renew=renew)
        stop = self.standing.content.stop
        if stop and (renew or stop.terms != self._terms):
            self.standing.content.stop = None
            self.standing.save()
        if renew:
            self._tally.renew(self.study)

    def _recall(self, local: SiteNode) -> None:
        index = self._journal.index
        if not index.served:
            return
        if index.basis != self._basis(local):
            self._journal.clear()
            return
        may_use_masks = index.software == _software() and index.releases == self._tally.rounds
        try:
            local.node.recall(self._journal.served(), bytes.fromhex(index.masking_secret) if may_use_masks else None)
        except (Damaged, Malformed):
            self._journal.clear()

    def _basis(self, local: SiteNode) -> str:
        return _hash(self._terms, local.data_hash)

    # During the run

    def handle(self, data: bytes) -> bytes:
        """The reply to one message. It is empty if the coordinator waits for none, or if ``error`` forbids any."""
        if self.done:
            return b""
        try:
            return self._handle(data)
        except FedauditError as error:
            self.done = True
            self.error = error
            return b""

    def _handle(self, data: bytes) -> bytes:
        message = decoded(data)
        if isinstance(message, messages.Dismiss | messages.Abort):
            self._leave(message)
            return b""
        digest = messages.digest(data)
        if digest in self._journal.index.receipts:
            return self._stored_reply(digest) or b""
        if self.stage is Stage.HARMONIZING:
            self._give_up_own_files()
        self._require_leave_for_data()
        stored = self._stored_reply(digest)
        if stored is not None:
            return stored
        stop = self.standing.content.stop
        if stop and stop.message != digest:
            self.done = True
            self.error = AnotherRun(
                "This node has stopped at a failure, and answers nothing else until it is started with --new-run."
            )
            return self.local.gate.failure(Reason.ANOTHER_RUN, str(self.error))
        return self._serve(data, digest, message)

    def _give_up_own_files(self) -> None:
        """Answer as a node that has written them. A journal that is kept for another try would show the failure."""
        self._journal.close()
        forget_token(self.site.state)
        self._close(self.local)

    def _require_leave_for_data(self) -> None:
        """Refuse what would make a second run out of the operator's leave for one."""
        released_from = self._tally.data_of(self.study)
        advice = "To allow a new run, start the node with --new-run."
        if released_from and self.study.dp and self.stage.has_results:
            raise AnotherRun(f"The coordinator has begun another run, which would spend more privacy budget. {advice}")
        data = self.local.data_hash  # Reading the data also empties a journal that was written for others.
        if released_from and data != released_from:
            raise AnotherRun(
                "The site's data have changed since statistics of this study left, so the run cannot go on with them. "
                f"Put them back as they were, or give the run up. {advice}"
            )

    def _stored_reply(self, digest: str) -> bytes | None:
        try:
            return self._journal.reply_to(digest)
        except Damaged:
            # Working the reply out again would use its masks a second time.
            self._forget_handshake()
            return None

    def _forget_handshake(self) -> None:
        self._journal.clear()
        self.local.node.recall((), None)

    def _serve(self, data: bytes, digest: str, message: messages.AnyMessage | None) -> bytes:
        """Work out the reply to a new message, and keep all that a later process needs before it leaves."""
        node = self.local.node
        if self._journal.index.message_bytes + len(data) > _MESSAGES_IN_JOURNAL * node.most_bytes:
            self._forget_handshake()
        first = node.handle(data)
        reply = _read(first)
        if isinstance(message, messages.Greeting) and not isinstance(reply, Failure):
            self._tally.add_run(self.study, message.run)
            self._begin_journal()
        replies = {digest: first}
        last = first
        while isinstance(reply, Slice) and reply.more:
            more = messages.more(digest, len(replies))
            last = replies[messages.digest(more)] = node.handle(more)
            reply = _read(last)
        if isinstance(reply, Failure):
            self._fail(digest, reply.reason)
            return last

        if self.local.scaling_hash:
            self._tally.pin_scaling(self.study, self.local.scaling_hash)
        if isinstance(reply, Slice):
            self._tally.add_round(self.study, self.local.data_hash)
            self._journal.index.releases = self._tally.rounds
        self._journal.add_message(digest, data)
        for asked, given in replies.items():
            self._journal.add_reply(asked, given)
        self._journal.commit()
        self.has_results = node.has_results
        self._reach(Stage.FINISHED if node.is_finished else Stage.RUNNING)
        return first

    def _begin_journal(self) -> None:
        self._journal.clear()
        self._journal.index = Index(
            basis=self._basis(self.local),
            software=_software(),
            releases=self._tally.rounds,
            masking_secret=self.local.gate.masking_secret.hex(),
        )

    def _fail(self, digest: str, reason: Reason) -> None:
        """The journal stays as it was, so that the message can be served once the cause is mended."""
        self.done = self.local.node.done
        self.error = self.local.node.error
        if reason in _STOPS:
            self.standing.content.stop = Stop(message=digest, terms=self._terms)
            self.standing.save()

    def _reach(self, stage: Stage) -> None:
        standing = self.standing.content
        if standing.stage is not stage or standing.stop:
            standing.stage = stage
            standing.stop = None
            self.standing.save()

    def _leave(self, message: messages.Dismiss | messages.Abort) -> None:
        self.done = True
        self.is_dismissed = True
        if isinstance(message, messages.Abort):
            self.error = aborted(message.reason)
        elif not self.stage.has_results:
            self.error = FederationError("The run ended while this node was away.")
        if self.stage.has_results:
            return
        self.standing.content.stage = Stage.FAILED
        self.standing.content.failure = str(self.error)
        self.standing.save()
        self._journal.clear()

    # After the run

    def conclude(self, report: bool = True) -> bool:
        """Once the node has left a finished run, write its harmonized features and its pages, and forget the masks.

        Call it only when no coordinator is waiting for a reply. Returns whether the run is over.

        Raises
        ------
        FedauditError
            If the run has failed, or the files cannot be written. If a disk was the cause, the next call tries again.
        """
        if self.stage is Stage.FAILED:
            raise FederationError(self.standing.content.failure)
        if self.stage not in (Stage.FINISHED, Stage.HARMONIZING):
            return self.stage is Stage.OVER
        forget_token(self.site.state)  # Otherwise the next hello would show whether what follows has failed.
        self._reach(Stage.HARMONIZING)
        local = self.local
        try:
            self._write_own_files(report)
        except FedauditError as error:
            if not isinstance(error.__cause__, OSError):
                self._close(local)
            raise
        self._close(local)
        return True

    def _write_own_files(self, report: bool) -> None:
        local = self.local
        if local.node.error:
            raise local.node.error from local.node.cause
        if local.finished is None:
            raise InputError(
                f"The results are in {self.site.out}, but the site's data, settings or state have changed since the "
                "run. The harmonized features take another run."
            )
        # A fit can fail for some people's values alone, and a node that is called again shows how long it was busy.
        if not self._tally.pin_fits(self.study, _hash_of_fits(local.finished)):
            raise AnotherRun(
                "The coordinator has ended a second run with other fits than the first, and they were not applied. "
                "To allow a new run, start the node with --new-run."
            )
        self._terminal.status("Writing the harmonized features")
        local.write_harmonized()
        if report:
            self._terminal.status("Drawing the report")
            local.write_report()

    def _close(self, local: SiteNode) -> None:
        self._reach(Stage.OVER)
        local.close_run()
        self._journal.close()


def decoded(data: bytes) -> messages.AnyMessage | None:
    """The message, or None if it is none. The message loop then says what is wrong with it."""
    with suppress(Malformed):
        if len(data) <= messages.MOST_BYTES:
            return decode(messages.Message, data).root
    return None


def _read(reply: bytes) -> AnyReply:
    return decode(Reply, reply).root


def _hash_of_fits(finished: FinishedRun) -> str:
    """A hash of all that the site's harmonized features and its pages put its rows through, each in its role."""
    harmonized = {name: [view.key for view in views] for name, views in finished.harmonized_views.items()}
    # The ellipses decide which planes are drawn.
    drawn = [*finished.results.rows(Plane), *finished.results.rows(Ellipse)]
    return _hash(harmonized, [row.model_dump_json() for row in drawn])


def _hash(*terms: object) -> str:
    return hashlib.sha256(repr(terms).encode()).hexdigest()


@cache
def _software() -> str:
    """A hash of the code that works out a node's answers."""
    sources = sorted(Path(fedaudit.__file__).parent.rglob("*.py"))
    code = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return _hash(code.hexdigest(), version("numpy"), version("scipy"))
