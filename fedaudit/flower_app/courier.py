"""At the SuperLink: the letters of the coordinator's mailbox go to the SuperNodes, and their answers come back.

A SuperNode says itself whose letters it takes. That need not be checked, since only the site's key opens a letter or
seals an answer.
"""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedaudit.config.study import Study
from fedaudit.files import replacing
from fedaudit.flower_app.parcel import Parcel
from fedaudit.protocol.keys import parse_public
from fedaudit.transport.letters import Unreadable, path_of, read_sealed
from fedaudit.transport.mailbox import Appearance, appearance

_PAUSE_SECONDS = 20
"""After a reply that did not help. It doubles with each try, up to ``_SILENCE_SECONDS``."""
_SILENCE_SECONDS = 600
"""Without a reply, until a message counts as lost. It doubles with each try, since a node may work for hours."""


@dataclass
class _Errand:
    """One thing to take to one SuperNode, until it has had its effect."""

    supernode: int
    node: str | None
    """Whose letter it is. None stands for the question whose letters the SuperNode takes."""
    letter: Appearance
    tries: int = 0
    next_try: float = 0
    has_reply: bool = False


class Courier:
    """Carries letters between the ``mailbox`` of a ``study`` and the SuperNodes of a ``grid``."""

    def __init__(self, grid: Grid, study: Study, mailbox: Path, say: Callable[[str], None]) -> None:
        self._grid = grid
        self._say = say
        keys = {node: parse_public(member.key, node) for node, member in study.nodes.items()}
        self._letters = {node: path_of(mailbox, "coordinator", node, key) for node, key in keys.items()}
        self._answers = {node: path_of(mailbox, "node", node, key) for node, key in keys.items()}
        self._nodes: dict[int, str] = {}
        """The node of the roster that each SuperNode takes letters for."""
        self._errands: dict[int, _Errand] = {}
        """The latest errand of each SuperNode that is online."""
        self._under_way: dict[str, _Errand] = {}
        """By the ids of their messages."""

    @property
    def is_idle(self) -> bool:
        """Whether every SuperNode that is online has replied to its latest errand."""
        return all(errand.has_reply for errand in self._errands.values())

    def do_rounds(self, awaited: Collection[str]) -> None:
        """Take in what has come, and send what is due. A letter is sent again only to the ``awaited`` nodes."""
        if self._under_way:
            for reply in self._grid.pull_messages(list(self._under_way)):
                self._receive(reply)
        errands = [self._errand_of(supernode) for supernode in self._grid.get_node_ids()]
        self._errands = {errand.supernode: errand for errand in errands if errand}
        found = {errand.node for errand in self._errands.values()}
        is_any_missing = not found.issuperset(awaited)
        for errand in self._errands.values():
            is_still_needed = errand.node in awaited if errand.node else is_any_missing
            if errand.tries == 0 or (is_still_needed and time.monotonic() >= errand.next_try):
                self._send(errand)

    def _errand_of(self, supernode: int) -> _Errand | None:
        """What there is for a SuperNode now. It is the same errand for as long as its letter stays the same."""
        node = self._nodes.get(supernode)
        letter = appearance(self._letters[node]) if node else None
        if node and not letter:
            return None
        latest = self._errands.get(supernode)
        if latest and (latest.node, latest.letter) == (node, letter):
            return latest
        return _Errand(supernode, node, letter)

    def _send(self, errand: _Errand) -> None:
        try:
            parcel = Parcel(read_sealed(self._letters[errand.node])) if errand.node else Parcel()
        except (FileNotFoundError, Unreadable):
            return  # Someone has taken or replaced it in a shared mailbox, and the coordinator will write it again.
        message = Message(parcel.packed(), errand.supernode, MessageType.QUERY)
        errand.next_try = time.monotonic() + _SILENCE_SECONDS * 2**errand.tries
        errand.tries += 1
        for message_id in self._grid.push_messages([message]):
            if message_id:
                self._under_way[message_id] = errand

    def _receive(self, reply: Message) -> None:
        errand = self._under_way.pop(reply.metadata.reply_to_message_id, None)
        if errand is None or errand is not self._errands.get(errand.supernode):
            return  # It answers a letter that has been replaced.
        errand.has_reply = True
        errand.next_try = time.monotonic() + min(_PAUSE_SECONDS * 2 ** (errand.tries - 1), _SILENCE_SECONDS)
        who = f"SuperNode {errand.supernode}"
        if reply.has_error():
            # Flower's reason can be the text of an exception at that site, so only its code is shown.
            self._say(f"{who} is offline, or cannot run the app (Flower's error {reply.error.code}).")
            return
        parcel = Parcel.unpacked(reply.content)
        node = next((node for node, path in self._letters.items() if path.name == parcel.address), None)
        if node and node != errand.node:
            self._nodes[errand.supernode] = node
            self._say(f"{who} takes the letters of {node}.")
        elif node and parcel.letter:
            with replacing(self._answers[node]) as scratch:
                scratch.write_bytes(parcel.letter)
        elif errand.node:
            self._say(f"{errand.node} wrote no answer. The log of {who} says why.")
        else:
            self._say(f"{who} serves no site of this study. If it should, its own log says why.")
