"""How a node's calls to the SuperLink outlast a slow or broken link.

Flower makes each call one HTTP request, which has to get through whole, and which must not be made twice: a second
``pull-messages`` would not bring the message that the first one took. So a node numbers its calls, and sends each in
segments. The gateway puts a call together, passes it on once, and keeps the response until the node's next call.
Any segment can therefore be tried again. A small call is one segment, and looks like Flower's own but for a header.

``caller`` is the node's side of this, and ``session`` the gateway's.
"""

from dataclasses import astuple, dataclass
from typing import Self

SEGMENT_HEADER = "fedaudit-segment"
"""In a request, a ``Segment``."""
SIZE_HEADER = "fedaudit-size"
"""In a response, the bytes of the whole response. The body is a part of them."""
LARGEST_SEGMENT = 2**21


@dataclass(frozen=True)
class Segment:
    """The place of one HTTP request in a call."""

    token: str
    """Random, and new for each start of a node. Once a join has succeeded with it, the gateway knows the node by it."""
    call: int
    """The call's number. Later calls have higher ones."""
    size: int
    """The bytes of the call's whole request."""
    sent: int
    """How many of those come before this segment's body."""
    received: int
    """The bytes of the response that the node has."""
    wanted: int
    """The most bytes of the response that it wants now."""

    def __str__(self) -> str:
        return " ".join(str(field) for field in astuple(self))

    @classmethod
    def parse(cls, header: str) -> Self:
        """Raises ``ValueError`` for anything that ``str`` would not have written."""
        token, *numbers = header.split(" ")
        if len(numbers) != 5 or not header.isascii() or not all(number.isdecimal() for number in numbers):
            raise ValueError("not a segment")
        return cls(token, *(int(number) for number in numbers))
