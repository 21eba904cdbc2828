"""Every kind of message that a coordinator can send. They hold names and numbers, never code.

A run goes ``Greeting``, ``Introduce``, any number of ``Ask`` and ``Scale``, ``Finish`` and ``Dismiss``. ``Piece``
and ``More`` carry what is too large for one message, and ``Abort`` ends a run early.
"""

import hashlib
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, RootModel

from fedaudit.embedding.scaling import Scaling
from fedaudit.protocol.replies import Signed
from fedaudit.protocol.wire import Blob, Model

MOST_BYTES = 16_000_000
"""Of one message, in either direction. Anything larger travels in pieces or slices."""


class Greeting(Model):
    """Starts a handshake, at any time. A run that is resumed keeps its name."""

    kind: Literal["invite"] = "invite"
    run: str = Field(pattern=r"^[0-9a-f]{32}$")
    absent: tuple[str, ...] = ()
    """Nodes of the roster that the run goes without."""


class Introduce(Model):
    """Passes every node's hello on to all nodes. Each answers with its census."""

    kind: Literal["introduce"] = "introduce"
    hellos: dict[str, Signed]


class Planned(Model):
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


class More(Model):
    """Asks for the next slice of a round's answers."""

    kind: Literal["more"] = "more"


AnyMessage = Greeting | Introduce | Ask | Scale | Finish | Dismiss | Abort | Piece | More


class Message(RootModel[Annotated[AnyMessage, Field(discriminator="kind")]]):
    """Any message from a coordinator, for decoding: ``decode(Message, data).root``."""


def extended(transcript: bytes, message: bytes | bytearray) -> bytes:
    """The hash of a run's messages, with one more."""
    return hashlib.sha256(transcript + hashlib.sha256(message).digest()).digest()
