"""The gateway's side of calls in segments, which ``segments`` describes."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass

from fedaudit.transport.flower.segments import Segment


@dataclass(frozen=True)
class Answer:
    """The SuperLink's response to a call."""

    status: int
    content: bytes = b""

    @property
    def ok(self) -> bool:
        return self.status == 200


class OutOfPlace(Exception):
    """A segment belongs to a call that is over, or would leave a gap in its request."""


class Session:
    """What the gateway keeps of a node that has joined: the answer to its join, and its latest call."""

    def __init__(self, join: Segment, answer: Answer) -> None:
        self.answer_to_join = answer
        self._token = join.token
        self._call = join.call
        self._request = bytearray()
        self._answer: asyncio.Task[Answer] | None = None

    def has(self, segment: Segment) -> bool:
        """Whether the segment comes from the process that joined."""
        return secrets.compare_digest(segment.token, self._token)

    async def take(
        self, segment: Segment, body: bytes, forward: Callable[[bytes], Coroutine[None, None, Answer]]
    ) -> Answer | None:
        """Add a segment. Return None while the request lacks some, and then the answer, however often it is asked for.

        ``forward`` gets each request once. It goes on if the node's connection breaks, so that the answer is kept.
        """
        if segment.call < self._call:
            raise OutOfPlace
        if segment.call > self._call:
            self.drop_call()
            self._call = segment.call
        if self._answer is None:
            known = len(self._request)
            if segment.sent > known or segment.sent + len(body) > segment.size:
                raise OutOfPlace
            self._request += body[known - segment.sent :]
            if len(self._request) < segment.size:
                return None
            self._answer = asyncio.create_task(forward(bytes(self._request)))
            self._request = bytearray()
        answer = self._answer
        await asyncio.wait([answer])
        if answer.cancelled():
            raise OutOfPlace
        return answer.result()

    def drop_call(self) -> None:
        """Forget the latest call. If it is a poll that is being held, it takes no message any more."""
        if self._answer:
            self._answer.cancel()
        self._answer = None
        self._request = bytearray()
