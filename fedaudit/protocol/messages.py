"""Every kind of message that a coordinator can send. They hold names and numbers, never code.

A run goes ``Greeting``, ``Introduce``, any number of ``Ask`` and ``Scale``, ``Finish`` and ``Dismiss``. ``Piece``
and ``More`` carry what is too large for one message, and ``Abort`` ends a run early.

No two messages of a run are equal, so a node knows a repeated one by its hash.
"""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, RootModel

from fedaudit.embedding.scaling import Scaling
from fedaudit.protocol.replies import Signed
from fedaudit.protocol.wire import Blob, Model, encode

MOST_BYTES = 16_000_000
"""Of one message, in either direction. Anything larger travels in pieces or slices."""


class Greeting(Model):
    """Starts a handshake, at any time. A run that is resumed keeps its name."""

    kind: Literal["invite"] = "invite"
    run: str = Field(pattern=r"^[0-9a-f]{32}$")
    absent: tuple[str, ...] = ()
    """Nodes of the roster that the run goes without."""
    handshake: str = ""
    """Random, to tell a new handshake from a repeat of the last greeting."""
    terms: dict[str, Any] | None = None
    """The coordinator's copy of the study. A node that has another says so at once, and the others need not stop."""
    version: str | None = None
    """The coordinator's release of fedaudit, likewise."""


class Sequel(Model):
    """A message that continues what a greeting began."""

    after: str | None = None
    """The hash of the messages since the greeting. A node that has had others asks for a new handshake."""


class Introduce(Sequel):
    """Passes every node's hello on to all nodes. Each answers with its census."""

    kind: Literal["introduce"] = "introduce"
    hellos: dict[str, Signed]


class Planned(Sequel):
    """A message that comes after the handshake. The first of them ends it, which saves a round."""

    censuses: dict[str, Signed] | None = None
    """In that first one, every node's head counts. All nodes derive the same plan from them."""


class Definition(Model):
    """A view, as one more step after a view that the node already knows."""

    parent: str
    step: str
    arguments: Blob


class Question(Model):
    """A ``Request`` as it travels: the statistic by its name, and the query encoded."""

    statistic: str
    query: Blob
    sites: tuple[str, ...]
    separately: bool
    bound: PositiveFloat | None
    excused: tuple[str, ...] = ()
    tolerance: float = 0


class Ask(Planned):
    """One round of questions, with the views in them that the nodes do not know yet."""

    kind: Literal["ask"] = "ask"
    number: int
    """Its place among the messages since the greeting."""
    views: tuple[Definition, ...]
    questions: tuple[Question, ...]


class Scale(Planned):
    """The consortium's scaling, with which nodes can make the embeddings that waited for it."""

    kind: Literal["scale"] = "scale"
    scaling: Scaling


class Finish(Planned):
    """Hands the consortium's results to the nodes."""

    kind: Literal["finish"] = "finish"
    views: tuple[Definition, ...]
    harmonized: dict[str, tuple[str, ...]]
    """For each harmonizer, the views that sites may keep as files."""
    results: Blob


class Dismiss(Model):
    """Every node has its results."""

    kind: Literal["dismiss"] = "dismiss"


class Abort(Model):
    """The coordinator gives the run up."""

    kind: Literal["abort"] = "abort"
    reason: str


class Piece(Model):
    """Part of a message that is too large to send at once."""

    kind: Literal["piece"] = "piece"
    data: Blob
    last: bool
    of: str = ""
    """The hash of the whole message."""
    start: int = 0
    """Where in that message it belongs."""


class More(Model):
    """Asks for the next slice of a round's answers."""

    kind: Literal["more"] = "more"
    of: str = ""
    """The hash of the message that the first slice answered."""
    slice: int = 1
    """How many slices have come."""


AnyMessage = Greeting | Introduce | Ask | Scale | Finish | Dismiss | Abort | Piece | More


class Message(RootModel[Annotated[AnyMessage, Field(discriminator="kind")]]):
    """Any message from a coordinator, for decoding: ``decode(Message, data).root``."""


def extended(transcript: bytes, message: bytes | bytearray) -> bytes:
    """The hash of a run's messages, with one more."""
    return hashlib.sha256(transcript + hashlib.sha256(message).digest()).digest()


def digest(message: bytes | bytearray) -> str:
    """The hash by which one message is known."""
    return hashlib.sha256(message).hexdigest()


def more(answered: str, slices: int) -> bytes:
    """The message that asks for the next slice, when so many have come for the message with the hash ``answered``."""
    return encode(More(of=answered, slice=slices))


def in_pieces(message: bytes, most_bytes: int) -> Iterator[tuple[bytes, bool]]:
    """The message itself, or its pieces if it is larger than ``most_bytes``. Each comes with whether it is the last."""
    if len(message) <= most_bytes:
        yield message, True
        return
    whole = digest(message)
    for start in range(0, len(message), most_bytes):
        is_last = start + most_bytes >= len(message)
        yield encode(Piece(data=message[start : start + most_bytes], last=is_last, of=whole, start=start)), is_last
