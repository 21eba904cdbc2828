"""The transport of a real coordinator. It holds messages until nodes come for them, by network or by mailbox."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from fedaudit.errors import RUN_GOES_ON, FedauditError, listing
from fedaudit.protocol.messages import digest
from fedaudit.transport.base import Link, Lost, Suspended
from fedaudit.transport.letters import Unreadable
from fedaudit.transport.mailbox import CoordinatorMailbox
from fedaudit.transport.outbox import Ending, Outbox
from fedaudit.transport.turn import Turn

GRACE_SECONDS = 5.0
"""How long ``--once`` listens for nodes that are dialling."""
RETRY_SECONDS = 10.0
"""After a node has failed at a message, it is not sent again for this long."""
FAREWELL_SECONDS = 20.0
POLL_SECONDS = 1.0
_OR_WITHOUT = "`fedaudit serve --without NODE` goes on without it, if the other sites' policies allow."


class Waiting(Suspended):
    """All that can be done now is done, and the run goes on when more nodes have answered."""

    exit_code = RUN_GOES_ON


@dataclass(frozen=True)
class Routes:
    """The ways to the nodes."""

    listen: Callable[[], Link | None]
    """Gives the network, always the same one, or None if there is none. It is called only when it is needed."""
    mailbox: CoordinatorMailbox | None = None


class Post:
    """A ``Transport`` for nodes that need not be there together.

    Parameters
    ----------
    outbox
        Where messages and replies are kept.
    routes
        How they travel. Each node may take either route, and change it at any time.
    once
        Whether to raise ``Waiting`` instead of waiting for a node that is not online.
    timeout
        Seconds without any reply after which the run is suspended. A mailbox is waited for without end.
    say
        Told who is awaited, whenever that changes for another reason than an ordinary reply.
    """

    keeps_messages = True

    def __init__(
        self, outbox: Outbox, routes: Routes, *, once: bool, timeout: float, say: Callable[[str], None] = lambda _: None
    ) -> None:
        self._outbox = outbox
        self._routes = routes
        self._once = once
        self._timeout = timeout
        self._say = say
        self._said = ""
        self._enclosed: list[bytes] = []
        self._round: tuple[int, int | None, str] = (0, None, "")
        self._link: Link | None = None
        self._listening_since = 0.0
        self._last_reply = time.monotonic()
        self._offered: set[str] = set()
        """The nodes for which the link has their next message."""
        self._failed_at: dict[str, float] = {}
        self._dismissed: set[str] = set()
        for known in outbox.record.nodes.values():
            known.is_online = False
        messages = outbox.messages()
        self._turn = Turn(outbox, messages) if messages else None

    def note_round(self, number: int, total: int | None, purpose: str) -> None:
        """Learn what the next messages are for, which ``fedaudit status`` shows."""
        self._round = number, total, purpose

    def catch_up(self, nodes: Collection[str]) -> None:
        """Wait for the replies that an earlier process was waiting for. Until they are in, nothing need be computed."""
        if self._turn and set(nodes) == set(self._outbox.record.nodes):
            self._wait(self._turn)

    # The methods of a ``Transport``

    def enclose(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        self._enclosed.append(message)
        return iter(())

    def exchange(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        messages = [*self._enclosed, message]
        self._enclosed = []
        name = digest(message)
        turn = self._turn
        if turn is None or turn.digests[-1] != name:
            is_answered = all(self._outbox.has_reply(name, node) for node in nodes)
            turn = None if is_answered else self._begin(nodes, messages)
        if turn:
            self._wait(turn)
            if turn.breaches:
                yield from turn.breaches.items()
                return
        for node in nodes:
            reply = self._outbox.reply(name, node)
            if reply is None:
                raise Lost(f"The stored reply of {node} is damaged.")
            yield node, reply

    def recover(self, nodes: Collection[str], lost: Lost) -> None:
        """The new handshake waits for the nodes as any message does."""
        self._enclosed = []

    def farewell(self, message: bytes, failure: FedauditError | None = None) -> None:
        """Put the last messages on disk. ``hand_over`` delivers them."""
        ending = Ending(exit_code=failure.exit_code, failure=str(failure)) if failure else Ending()
        enclosed = [] if failure else self._enclosed
        self._begin(list(self._outbox.record.nodes), [*enclosed, message], ending)
        self._enclosed = []

    def hand_over(self) -> list[str]:
        """Deliver the last messages. Returns the nodes whose receipt is yet to come by mailbox.

        The run does not wait for those receipts, since each would cost a trip.
        """
        turn = self._turn
        if turn is None:
            return []
        self._wait(turn)
        for node in turn.breaches:
            self._say(f"{node} could not take the results, because it has lost or changed what it had of the run.")
        if self._outbox.record.ending and self._outbox.record.ending.failure:
            self._write_letters(turn, list(self._outbox.record.nodes))
        self._dismiss_those_online(turn)
        return turn.awaited

    # One turn

    def _begin(self, nodes: Collection[str], messages: list[bytes], ending: Ending | None = None) -> Turn:
        record = self._outbox.record
        record.round, record.most_rounds, record.purpose = self._round
        self._outbox.begin(nodes, messages, ending)
        self._turn = Turn(self._outbox, messages)
        self._offered.clear()
        self._failed_at.clear()
        self._dismissed.clear()
        return self._turn

    def _wait(self, turn: Turn) -> None:
        """Return when all have replied, or one has broken the turn off."""
        self._outbox.record.has_mailbox = self._routes.mailbox is not None
        self._last_reply = time.monotonic()
        last_saved = time.monotonic()
        while True:
            self._read_letters(turn)
            self._write_letters(turn, turn.awaited)
            awaited = self._needed(turn)
            link = self._link_for(awaited)
            if link:
                self._use_link(link, turn)
                awaited = self._needed(turn)
            # The replies are on disk already. Saving the record after each of them would hold up the others.
            if not awaited or not link or self._once or time.monotonic() - last_saved >= POLL_SECONDS / 2:
                self._save_record(turn)
                last_saved = time.monotonic()
            if not awaited:
                return
            self._tell_who_is_away(awaited)
            self._require_patience(awaited, is_listening=link is not None)
            if not link:
                time.sleep(POLL_SECONDS)

    def _save_record(self, turn: Turn) -> None:
        awaited = set(turn.awaited)
        for node, known in self._outbox.record.nodes.items():
            known.is_awaited = node in awaited
        self._outbox.save()

    def _needed(self, turn: Turn) -> list[str]:
        """The nodes without which the coordinator cannot go on."""
        record = self._outbox.record
        if not record.ending:
            return [] if turn.breaches else turn.awaited
        if not self._routes.mailbox:
            return turn.awaited
        return [node for node in turn.awaited if record.nodes[node].route != "mailbox"]

    def _take(self, turn: Turn, node: str, reply: bytes, route: Literal["network", "mailbox"]) -> bool:
        """Take one reply, and say whether the node can go on to its next message."""
        known = self._outbox.record.nodes[node]
        known.route = route
        known.heard = datetime.now(UTC).replace(microsecond=0)
        reason = turn.accept(node, reply)
        known.trouble = reason or ""
        if reason or node in turn.breaches:
            return False
        known.has_joined = True
        self._last_reply = time.monotonic()
        return True

    def _tell_who_is_away(self, awaited: list[str]) -> None:
        known = self._outbox.record.nodes
        away = [node for node in awaited if not known[node].is_online and not known[node].trouble]
        sentences = [f"Waiting for {listing(away, 50)}."] if away else []
        sentences += [f"Waiting for {node}: {known[node].trouble}." for node in awaited if known[node].trouble]
        text = " ".join(sentences)
        if text and text != self._said:
            self._say(text)
        self._said = text

    def _require_patience(self, awaited: list[str], is_listening: bool) -> None:
        record = self._outbox.record
        known = [record.nodes[node] for node in awaited]
        now = time.monotonic()
        if self._once:
            is_any_at_work = any(node.is_online and not node.trouble for node in known)
            may_yet_dial = now - max(self._listening_since, self._last_reply) < GRACE_SECONDS
            if not is_listening or not (is_any_at_work or may_yet_dial):
                raise Waiting(f"The run goes on. Round {record.round} waits for {listing(awaited, 50)}.")
        elif self._routes.mailbox:
            return
        if now - self._last_reply > self._timeout:
            verb = "answer" if any(node.has_joined for node in known) else "join"
            advice = "The results are stored." if record.ending else _OR_WITHOUT
            raise Suspended(f"{listing(awaited, 50)} did not {verb} within {self._timeout:g} seconds. {advice}")

    # By mailbox

    def _read_letters(self, turn: Turn) -> None:
        mailbox = self._routes.mailbox
        if mailbox is None:
            return
        record = self._outbox.record
        for node in turn.awaited:
            try:
                replies = mailbox.collect(node, bytes.fromhex(record.secret), turn.subject)
            except Unreadable as refusal:
                record.nodes[node].trouble = f"its file in the mailbox {refusal}"
                continue
            for reply in (replies or [])[turn.replies_of(node) :]:
                self._offered.discard(node)
                if not self._take(turn, node, reply, "mailbox") or node not in turn.awaited:
                    break

    def _write_letters(self, turn: Turn, nodes: list[str]) -> None:
        mailbox = self._routes.mailbox
        if mailbox is None:
            return
        record = self._outbox.record
        try:
            for node in nodes:
                mailbox.send(node, bytes.fromhex(record.secret), turn.subject, record.stamp, turn.messages)
        except OSError as error:
            raise Suspended(f"Cannot write to the mailbox {mailbox.folder}: {error.strerror}.") from None

    # By network

    def _link_for(self, awaited: list[str]) -> Link | None:
        """Listening takes seconds, so ``--once`` does not for nodes that are known to use the mailbox."""
        known = self._outbox.record.nodes
        is_all_by_mail = all(known[node].route == "mailbox" for node in awaited)
        if not awaited or (self._once and self._routes.mailbox and is_all_by_mail):
            return None
        if self._link is None:
            self._link = self._routes.listen()
            self._listening_since = time.monotonic()
        return self._link

    def _use_link(self, link: Link, turn: Turn) -> None:
        """Send what is due, and take what has come."""
        with _suspending():
            self._offer(link, turn, turn.awaited)
            has_replies = False
            for node, reply in link.collect(POLL_SECONDS):
                has_replies = True
                if node not in self._offered:
                    continue
                if node not in turn.awaited:
                    self._dismissed.add(node)  # Nothing else is sent to a node that is not awaited.
                    continue
                self._offered.discard(node)
                if not reply or not self._take(turn, node, reply, "network"):
                    self._failed_at[node] = time.monotonic()
                elif self._outbox.record.ending and node not in turn.awaited:
                    self._offer(link, turn, [node])  # Its dismissal need not wait for the others' receipts.
                self._outbox.record.nodes[node].is_online = True
            if not has_replies:
                online = link.online()
                for node, known in self._outbox.record.nodes.items():
                    known.is_online = node in online

    def _offer(self, link: Link, turn: Turn, nodes: list[str]) -> None:
        """Nodes that are at the same place get their message in one upload."""
        by_place: dict[int, list[str]] = {}
        for node in nodes:
            if node not in self._offered and self._may_try_again(node):
                by_place.setdefault(turn.replies_of(node), []).append(node)
        for together in by_place.values():
            link.send(together, turn.next_message(together[0]))
            self._offered.update(together)

    def _may_try_again(self, node: str) -> bool:
        """A node that has failed leaves, and may have its message as soon as it is back. One that stays must wait."""
        failed_at = self._failed_at.get(node)
        if failed_at is None or not self._outbox.record.nodes[node].is_online:
            return True
        return time.monotonic() - failed_at > RETRY_SECONDS

    def _dismiss_those_online(self, turn: Turn) -> None:
        link = self._link
        if link is None:
            return
        with _suspending():
            staying = link.online() & (set(self._outbox.record.nodes) - set(turn.awaited) - self._dismissed)
            if staying - self._offered:
                link.send(sorted(staying - self._offered), turn.messages[-1])
            deadline = time.monotonic() + FAREWELL_SECONDS
            while staying and time.monotonic() < deadline:
                staying -= {node for node, _ in link.collect(POLL_SECONDS / 5)}
                staying &= link.online()


@contextmanager
def _suspending() -> Iterator[None]:
    """A network that fails must not end the run."""
    try:
        yield
    except FedauditError:
        raise
    except Exception as error:
        raise Suspended(f"The connection to the nodes failed: {error!r}.") from error
