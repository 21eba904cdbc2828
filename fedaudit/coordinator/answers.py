"""Putting one round's answers together from segments, as they arrive."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    """The running total of one request. Only when every node's share is in do the masks cancel.

    A node sends its share as a flat array, cut into segments. A segment's ``site`` is None if it belongs to a masked
    share of the sum, and the site's name if the request asks each site separately.
    """

    def __init__(self, request: Request, node_of: Mapping[str, str]) -> None:
        self._request = request
        self._name = request.statistic.name
        self._ring = ring_for(request)
        self._layout: Layout | None = None
        """The shapes of the answer's arrays. The first segment sets them, and all others must agree."""
        self._received: dict[tuple[str, str | None], int] = {}
        """How many values have come so far, for each node and site that is expected to send any."""
        for site in request.sites:
            self._received[node_of[site], site if request.separately else None] = 0
        self._chunks: dict[str | None, dict[int, Elements]] = defaultdict(dict)
        """The totals so far, by site and then by the position at which a segment starts."""
        self._objections: dict[str, Objection] = {}

    def decline(self, declined: Declined) -> None:
        if declined.site not in self._request.sites:
            raise Malformed("a site declines what it was not asked")
        self._objections[declined.site] = declined.objection

    def add(self, node: str, segment: Segment) -> None:
        """Add a node's next segment. Raises ``Malformed`` if it does not continue where the last one ended."""
        self._layout = self._layout or segment.layout
        if self._received.get((node, segment.site)) != segment.start or segment.layout != self._layout:
            raise Malformed(f"a misplaced or misshapen answer to {self._name}")
        values = self._ring.from_bytes(segment.data) if segment.site is None else np.frombuffer(segment.data, "<f8")
        self._received[node, segment.site] += len(values)
        if not segment.start + len(values) <= size_of(self._layout) <= _MOST_VALUES:
            raise Malformed(f"an oversized answer to {self._name}")
        chunks = self._chunks[segment.site]
        if segment.start not in chunks:
            chunks[segment.start] = values.copy()
        elif len(values) == len(chunks[segment.start]):
            chunks[segment.start] += values
        else:
            raise Malformed(f"a misshapen answer to {self._name}")

    def result(self) -> Any:
        """The statistic's result; or a dict of one for each site, if they were asked separately; or a ``Refusal``."""
        if self._objections:
            return Refusal(objections=dict(sorted(self._objections.items())))
        layout = self._layout
        if layout is None or any(count != size_of(layout) for count in self._received.values()):
            raise Malformed(f"an incomplete answer to {self._name}")
        kind = self._request.statistic.result
        if self._request.separately:
            return {site: unflatten(kind, layout, self._take_values(site)) for site in self._request.sites}
        total = self._take_values(None)
        if np.abs(total).max(initial=0) > _LARGEST_SUM:
            raise FederationError(
                f"The sum of {self._name} is too large to be exact. Are all variables on a sane scale?"
            )
        return unflatten(kind, layout, total)

    def _take_values(self, site: str | None) -> NDArray[np.float64]:
        """Join the chunks of a site, or of the sum, into one array of floats, and free them."""
        chunks = self._chunks.pop(site).values()
        read = self._ring.read if site is None else np.asarray
        return np.concatenate([read(chunk) for chunk in chunks])
