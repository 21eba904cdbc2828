"""A node's way to the coordinator, with or without a proxy, and whose fault it is when that way is blocked."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import socksio

from fedaudit.config.address import Address
from fedaudit.config.site import Connection
from fedaudit.errors import FederationError
from fedaudit.transport.flower.certificates import read_certificates
from fedaudit.transport.flower.proxies import proxy_for

_PASSWORD = (
    "wants a user name and a password, or other ones. Give them as in https_proxy=http://user:password@host:port."
)
_FORBIDDEN = (
    "does not let this host dial {address}. Many proxies allow port 443 alone: have that address allowed, or ask the "
    "coordinator to listen on port 443."
)
_PROXY_REFUSALS = {
    "407": _PASSWORD,
    "401": _PASSWORD,
    "Invalid username/password": _PASSWORD,
    "from proxy server, but got": _PASSWORD,
    "403": _FORBIDDEN,
    "405": _FORBIDDEN,
    "not allowed by ruleset": _FORBIDDEN,
}
"""What no second try would change, by httpx's words for it. It has no codes for a proxy's answers."""
_UNKNOWN_ISSUER = (2, 7, 18, 19, 20, 21)
"""OpenSSL's codes for a certificate that the trusted CA has not signed."""


class Route:
    """The coordinator's address, the CA that must vouch for it, and the proxy that the environment names for it."""

    def __init__(self, connection: Connection) -> None:
        self.address = Address.parse(connection.address)
        self._ca = connection.ca
        read_certificates(self._ca)  # for its clear error, if the file holds none
        self._proxy = proxy_for(self.address)

    def __str__(self) -> str:
        return f"{self.address} through {self._proxy_name}" if self._proxy else str(self.address)

    @property
    def _proxy_name(self) -> str:
        """httpx keeps the user name and the password apart from this URL."""
        assert self._proxy
        return f"the proxy {self._proxy.url}"

    def client(self, timeout: httpx.Timeout) -> httpx.Client:
        """An HTTP client for this way. It follows no redirect, so a coordinator cannot send a node elsewhere."""
        tls = ssl.create_default_context(cafile=self._ca)
        return httpx.Client(verify=tls, proxy=self._proxy, timeout=timeout, trust_env=False)

    @contextmanager
    def diagnosing(self) -> Iterator[None]:
        """Raise a ``FederationError`` for a fault that will last. Any other is left as an error of httpx."""
        try:
            yield
        except socksio.ProtocolError as error:  # httpx lets this one through when a SOCKS proxy hangs up
            raise httpx.ProxyError(str(error)) from error
        except httpx.ProxyError as error:
            for words, advice in _PROXY_REFUSALS.items():
                if words in str(error):
                    told = advice.format(address=self.address)
                    raise FederationError(f"Stopped by {self._proxy_name} ({_first_words(error)}). It {told}") from None
            raise
        except httpx.ConnectError as error:
            if rejection := _certificate_error(error):
                raise FederationError(self._about_the_certificate(rejection)) from None
            raise

    def about_silence(self, error: httpx.HTTPError) -> str:
        """What to look into, when the last try at this way ended with ``error``."""
        if self._proxy and isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return f"No connection came about with {self._proxy_name} ({error}). Is that the right proxy?"
        return (
            f"The last try ended with: {_first_words(error)}. "
            "Is `fedaudit serve` running there, and may this host dial that port?"
        )

    def _about_the_certificate(self, error: ssl.SSLCertVerificationError) -> str:
        found = f"The certificate of {self} is one that {self._ca} does not vouch for ({error.verify_message})."
        if error.verify_code not in _UNKNOWN_ISSUER:
            return f"{found} Ask the coordinator for the latest invitation, and check this host's clock."
        suspect = self._proxy_name if self._proxy else "a proxy or a firewall"
        return (
            f"{found} Either {suspect} intercepts TLS, and must be told to leave that address alone, or the "
            "coordinator has a new CA, and must send a new invitation."
        )


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    """httpx has one error for every failure to connect, and keeps the one from TLS among its causes."""
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error


def _first_words(error: Exception) -> str:
    """The start of an error's first line. A proxy chooses those words, and they reach the operator's terminal."""
    line = str(error).partition("\n")[0][:120]
    return "".join(char for char in line if char.isprintable()).rstrip(".") or type(error).__name__
