"""Trying the way to the coordinator without joining, so that a waiting run does not start.

The request names the node's public key and is not signed. The gateway refuses it either way, but differently for
a key that is on its roster, and its answer carries its time.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from fedaudit.config.site import Connection
from fedaudit.errors import FederationError
from fedaudit.protocol.keys import PublicKey
from fedaudit.transport.flower.api import key_header
from fedaudit.transport.flower.route import Route

_SECONDS = 10
# Seconds by which Flower lets a node's clock differ from the coordinator's.
_MOST_AHEAD = 5
_MOST_BEHIND = 305


def try_connection(connection: Connection, key: PublicKey) -> Iterator[str]:
    """Yield a line for each thing that works, and raise at the first that does not."""
    route = Route(connection)
    address = route.address
    response = _knock(route, key)
    now = datetime.now(UTC)
    yield f"Address: {route} answers."
    yield f"Certificate: {connection.ca} vouches for it."

    if response.status_code == httpx.codes.FORBIDDEN:
        raise FederationError(f"The coordinator at {address} does not have this node's key on its roster.")
    their_time = _time_of(response)
    if response.status_code != httpx.codes.UNAUTHORIZED or their_time is None:
        raise FederationError(f"{address} does not answer like `fedaudit serve` (HTTP {response.status_code}).")
    yield "Key: it is on the coordinator's roster."

    ahead = now.timestamp() - their_time
    direction = "ahead of" if ahead > 0 else "behind"
    difference = f"{abs(ahead):.0f} seconds {direction} the coordinator's"
    if not -_MOST_BEHIND < ahead < _MOST_AHEAD:
        raise FederationError(
            f"This host's clock is {difference}, so the node would be refused. Have both clocks set right."
        )
    yield f"Clock: about {difference}, which will do."


def _knock(route: Route, key: PublicKey) -> httpx.Response:
    """Send the unsigned request. The answer's status and headers are read, and its body is not."""
    url = f"https://{route.address}/v1/fleet/pull-object"
    try:
        with (
            route.diagnosing(),
            route.client(httpx.Timeout(_SECONDS)) as client,
            client.stream("POST", url, headers={"flwr-public-key": key_header(key)}) as response,
        ):
            return response
    except httpx.HTTPError as error:
        raise FederationError(f"{route} did not answer. {route.about_silence(error)}") from None


def _time_of(response: httpx.Response) -> float | None:
    """The coordinator's time. The header cuts it to whole seconds, so half a second is added."""
    try:
        return parsedate_to_datetime(response.headers.get("date", "")).timestamp() + 0.5
    except ValueError:
        return None
