"""Trying the way to the coordinator without joining, so that a waiting run does not start.

The request names the node's public key and is not signed. The gateway refuses it either way, but differently for
a key that is on its roster, and its answer carries its time.
"""

import ssl
from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from fedaudit.config.address import Address
from fedaudit.config.site import Connection
from fedaudit.errors import FederationError
from fedaudit.protocol.keys import PublicKey
from fedaudit.transport.flower.api import key_header
from fedaudit.transport.flower.certificates import read_certificates

_SECONDS = 10
_MOST_AHEAD, _MOST_BEHIND = 5, 305
"""Seconds by which Flower lets a node's clock differ."""


def try_connection(connection: Connection, key: PublicKey) -> Iterator[str]:
    """Yield a line for each thing that works, and raise at the first that does not."""
    address = Address.parse(connection.address)
    read_certificates(connection.ca)
    tls = ssl.create_default_context(cafile=connection.ca)
    try:
        with (
            httpx.Client(verify=tls, timeout=_SECONDS, trust_env=not address.is_loopback) as client,
            client.stream(
                "POST", f"https://{address}/v1/fleet/pull-object", headers={"flwr-public-key": key_header(key)}
            ) as response,
        ):
            now = datetime.now(UTC)
    except httpx.HTTPError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise FederationError(
                f"{address} answers, but with a certificate that {connection.ca} does not vouch for, or one for "
                f"another address ({error}). Ask the coordinator for the latest invitation."
            ) from None
        raise FederationError(
            f"{address} did not answer ({error}). Is `fedaudit serve` running there, and may this host dial that port?"
        ) from None
    yield f"Address: {address} answers."
    yield f"Certificate: {connection.ca} vouches for it."
    if response.status_code == 403:
        raise FederationError(f"The coordinator at {address} does not have this node's key on its roster.")
    try:
        theirs = parsedate_to_datetime(response.headers.get("date", "")).timestamp()
    except ValueError:
        theirs = None
    if response.status_code != 401 or theirs is None:
        raise FederationError(f"{address} does not answer like `fedaudit serve` (HTTP {response.status_code}).")
    yield "Key: it is on the coordinator's roster."
    # The header's time is cut to whole seconds.
    ahead = now.timestamp() - theirs - 0.5
    difference = f"{abs(ahead):.0f} seconds {'ahead of' if ahead > 0 else 'behind'} the coordinator's"
    if not -_MOST_BEHIND < ahead < _MOST_AHEAD:
        raise FederationError(
            f"This host's clock is {difference}, so the node would be refused. Have both clocks set right."
        )
    yield f"Clock: about {difference}, which will do."
