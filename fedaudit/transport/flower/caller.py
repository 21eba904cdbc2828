"""The node's side of calls in segments, which ``segments`` describes."""

import secrets
import time
from collections.abc import Callable

import httpx

from fedaudit.errors import FederationError
from fedaudit.transport.flower.route import Route
from fedaudit.transport.flower.segments import LARGEST_SEGMENT, SEGMENT_HEADER, SIZE_HEADER, Segment

Send = Callable[[httpx.Request], httpx.Response]
_NOT_REACHED = (502, 503, 504)
"""The HTTP statuses that say the SuperLink was not reached."""
_FIRST_SEGMENT = 2**16
_SMALLEST_SEGMENT = 2**12
_QUICK_SECONDS = 2
_SLOW_SECONDS = 6


class Unreachable(FederationError):
    """No request got through for as long as the node was willing to try."""


class _Pace:
    """The bytes of a segment in one direction: as many as get through whole in a few seconds."""

    def __init__(self) -> None:
        self.bytes = _FIRST_SEGMENT

    def note_success(self, moved: int, seconds: float) -> None:
        if moved < self.bytes:
            return  # a short segment, such as a poll that was held, says nothing about the link
        if seconds < _QUICK_SECONDS:
            self.bytes = min(2 * self.bytes, LARGEST_SEGMENT)
        elif seconds > _SLOW_SECONDS:
            self.bytes = max(self.bytes // 2, _SMALLEST_SEGMENT)

    def note_failure(self) -> None:
        self.bytes = max(self.bytes // 4, _SMALLEST_SEGMENT)


class Caller:
    """Makes a node's calls, one at a time.

    Parameters
    ----------
    route
        The way to the coordinator.
    patience
        The seconds to go on trying after a segment has failed. The node may change it between calls.
    most_bytes
        Of a whole response.
    """

    def __init__(self, route: Route, patience: float, most_bytes: int) -> None:
        self.route = route
        self.patience = patience
        self._most_bytes = most_bytes
        self._token = secrets.token_hex(16)
        self._calls = 0
        self._upload = _Pace()
        self._download = _Pace()

    def call(self, request: httpx.Request, send: Send) -> httpx.Response:
        """The whole response to a whole request. ``send`` signs and sends one segment."""
        self._calls += 1
        sent = 0
        content = bytearray()
        while True:
            response, sent = self._next_segment(request, send, sent, len(content))
            if response.status_code == httpx.codes.ACCEPTED and sent < len(request.content):
                continue
            if SIZE_HEADER not in response.headers:
                return response  # the answer to a join, or a refusal by the gateway
            size = self._size_of(response)
            content += response.content
            if len(content) >= size:
                return httpx.Response(response.status_code, content=bytes(content), request=request)
            if not response.content:
                raise FederationError("The coordinator sent an empty part of a response.")

    def _next_segment(self, whole: httpx.Request, send: Send, sent: int, received: int) -> tuple[httpx.Response, int]:
        """Get one segment through. Return its response, and how many bytes of the request have been sent by then."""
        failing_since: float | None = None
        pause = 0.05
        while True:
            body = whole.content[sent : sent + self._upload.bytes]
            segment = Segment(self._token, self._calls, len(whole.content), sent, received, self._download.bytes)
            start = time.monotonic()
            try:
                response = self._send_once(_part_of(whole, segment, body), send)
            except httpx.HTTPError as error:
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since >= self.patience:
                    raise self._unreachable(error) from None
                # A call has a long request or a long response, and never both.
                pace = self._upload if len(body) >= _SMALLEST_SEGMENT else self._download
                pace.note_failure()
                time.sleep(pause)
                pause = min(1.5 * pause, 1)
                continue
            seconds = time.monotonic() - start
            self._upload.note_success(len(body), seconds)
            self._download.note_success(len(response.content), seconds)
            return response, sent + len(body)

    def _send_once(self, request: httpx.Request, send: Send) -> httpx.Response:
        with self.route.diagnosing():
            response = send(request)
        if response.status_code in _NOT_REACHED and SIZE_HEADER not in response.headers:
            raise httpx.NetworkError(f"HTTP {response.status_code}")
        return response

    def _size_of(self, response: httpx.Response) -> int:
        size = response.headers[SIZE_HEADER]
        if not size.isdecimal() or int(size) > self._most_bytes:
            raise FederationError(f"The coordinator sent a response of over {self._most_bytes:,} bytes.")
        return int(size)

    def _unreachable(self, error: httpx.HTTPError) -> Unreachable:
        return Unreachable(
            f"The coordinator at {self.route} did not answer in {self.patience:g} seconds. "
            f"{self.route.about_silence(error)}"
        )


def _part_of(whole: httpx.Request, segment: Segment, body: bytes) -> httpx.Request:
    headers = whole.headers.copy()
    headers["content-length"] = str(len(body))
    headers[SEGMENT_HEADER] = str(segment)
    return httpx.Request(whole.method, whole.url, headers=headers, content=body, extensions=whole.extensions)
