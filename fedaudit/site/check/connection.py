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
# Seconds by which Flower lets a node's clock differ from the coordinator's.
_MOST_AHEAD = 5
_MOST_BEHIND = 305


def try_connection(connection: Connection, key: PublicKey) -> Iterator[str]:
    """Yield a line for each thing that works, and raise at the first that does not."""
    address = Address.parse(connection.address)
    response = _knock(connection, address, key)
    now = datetime.now(UTC)
    yield f"Address: {address} answers."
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


def _knock(connection: Connection, address: Address, key: PublicKey) -> httpx.Response:
    """Send the unsigned request. The answer's status and headers are read, and its body is not."""
    read_certificates(connection.ca)  # for its clear error, if the file holds none
    tls = ssl.create_default_context(cafile=connection.ca)
    url = f"https://{address}/v1/fleet/pull-object"
    try:
        with (
            httpx.Client(verify=tls, timeout=_SECONDS, trust_env=not address.is_loopback) as client,
            client.stream("POST", url, headers={"flwr-public-key": key_header(key)}) as response,
        ):
            return response
    except httpx.HTTPError as error:
        if _is_about_the_certificate(error):
            raise FederationError(
                f"{address} answers, but with a certificate that {connection.ca} does not vouch for, or one for "
                f"another address ({error}). Ask the coordinator for the latest invitation."
            ) from None
        raise FederationError(
            f"{address} did not answer ({error}). Is `fedaudit serve` running there, and may this host dial that port?"
        ) from None


def _is_about_the_certificate(error: BaseException | None) -> bool:
    """httpx has one error for every failure to connect, and keeps the one from TLS among its causes."""
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return True
        error = error.__cause__ or error.__context__
    return False


def _time_of(response: httpx.Response) -> float | None:
    """The coordinator's time. The header cuts it to whole seconds, so half a second is added."""
    try:
        return parsedate_to_datetime(response.headers.get("date", "")).timestamp() + 0.5
    except ValueError:
        return None
