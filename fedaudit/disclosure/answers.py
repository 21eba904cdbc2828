"""An answer on its way out of the gate, and how a large one is cut to fit into messages. No rule is in this module."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from fedaudit.protocol.registry import Release, Request
from fedaudit.protocol.replies import Objection
from fedaudit.protocol.rings import Floats, ring_for
from fedaudit.protocol.wire import Layout

_BYTES_OF_A_FLOAT = 8


@dataclass(frozen=True)
class Answer:
    """One site's own answer to a request, or this node's share of a sum, before it is masked."""

    question: int
    """The place of the request in its round."""
    request: Request
    release: Release
    layout: Layout
    """The names and shapes of the statistic's fields. The values are those fields, laid end to end."""
    values: dict[str, Floats]
    """For each site behind the answer. There are several if the node hosts several sites of a sum."""
    objections: dict[str, Objection]
    """Of the sites that decline. If there is any, random bytes leave in place of the values."""

    @property
    def length(self) -> int:
        """The number of values, which is the same for each site."""
        return len(next(iter(self.values.values())))

    @property
    def bytes_each(self) -> int:
        """What one value takes in a message."""
        if self.request.separately:
            return _BYTES_OF_A_FLOAT
        return ring_for(self.request).bytes_each


@dataclass(frozen=True)
class Chunk:
    """The values of an answer from ``start`` up to ``stop``."""

    answer: Answer
    start: int
    stop: int

    @property
    def values(self) -> dict[str, Floats]:
        return {site: values[self.start : self.stop] for site, values in self.answer.values.items()}

    @property
    def bytes(self) -> int:
        return (self.stop - self.start) * self.answer.bytes_each


def cut_into_chunks(answer: Answer, most_bytes: int) -> Iterator[Chunk]:
    """Chunks of at most ``most_bytes`` each. An answer without values gives one empty chunk."""
    step = most_bytes // answer.bytes_each
    for start in range(0, max(answer.length, 1), step):
        yield Chunk(answer, start, min(start + step, answer.length))


def take_chunks(waiting: deque[Chunk], most_bytes: int) -> list[Chunk]:
    """Take from the front of ``waiting`` as many chunks as fit into one message, and at least one if there is any."""
    taken: list[Chunk] = []
    room = most_bytes
    while waiting:
        if taken and waiting[0].bytes > room:
            break
        taken.append(waiting.popleft())
        room -= taken[-1].bytes
    return taken
