"""Putting one round's answers together from segments, as they arrive."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedaudit.errors import FederationError
from fedaudit.federation.federation import Refusal
from fedaudit.protocol.registry import Request
from fedaudit.protocol.replies import Declined, Objection, Segment
from fedaudit.protocol.rings import Elements, ring_for
from fedaudit.protocol.wire import Layout, Malformed, size_of, unflatten

_MOST_VALUES = 2**28
_LARGEST_SUM = 2.0**120
"""A sum that has wrapped around in the wide ring is nearly always larger."""


class Answer:
    """The running total of one request. Only when every node's share is in do the masks cancel."""

    def __init__(self, request: Request, node_of: Mapping[str, str]) -> None:
        self._request, self._ring = request, ring_for(request)
        self._layout: Layout | None = None
        self._received = {(node_of[site], site if request.separately else None): 0 for site in request.sites}
        self._chunks: dict[str | None, dict[int, Elements]] = defaultdict(dict)
        self._objections: dict[str, Objection] = {}

    def decline(self, declined: Declined) -> None:
        if declined.site not in self._request.sites:
            raise Malformed("a site declines what it was not asked")
        self._objections[declined.site] = declined.objection

    def add(self, node: str, segment: Segment) -> None:
        self._layout = self._layout or segment.layout
        if self._received.get((node, segment.site)) != segment.start or segment.layout != self._layout:
            raise Malformed(f"a misplaced or misshapen answer to {self._request.statistic.name}")
        values = self._ring.from_bytes(segment.data) if segment.site is None else np.frombuffer(segment.data, "<f8")
        self._received[node, segment.site] += len(values)
        if not segment.start + len(values) <= size_of(self._layout) <= _MOST_VALUES:
            raise Malformed(f"an oversized answer to {self._request.statistic.name}")
        chunks = self._chunks[segment.site]
        if segment.start in chunks:
            if len(values) != len(chunks[segment.start]):
                raise Malformed(f"a misshapen answer to {self._request.statistic.name}")
            chunks[segment.start] += values
        else:
            chunks[segment.start] = values.copy()

    def result(self) -> Any:
        """The statistic's result type; or, if it was asked separately, one for each site; or a ``Refusal``."""
        if self._objections:
            return Refusal(objections=dict(sorted(self._objections.items())))
        layout, kind = self._layout, self._request.statistic.result
        if layout is None or any(count != size_of(layout) for count in self._received.values()):
            raise Malformed(f"an incomplete answer to {self._request.statistic.name}")
        read = np.asarray if self._request.separately else self._ring.read
        joined = {site: np.concatenate([*map(read, chunks.values())]) for site, chunks in self._chunks.items()}
        self._chunks.clear()
        if not self._request.separately and np.abs(joined[None]).max(initial=0) > _LARGEST_SUM:
            name = self._request.statistic.name
            raise FederationError(f"The sum of {name} is too large to be exact. Are all variables on a sane scale?")
        if self._request.separately:
            return {site: unflatten(kind, layout, joined[site]) for site in self._request.sites}
        return unflatten(kind, layout, joined[None])
