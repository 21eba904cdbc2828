"""Which proxy the environment names for an address.

httpx can read the same variables, but it fails on entries of ``no_proxy`` that other programs accept, and on a proxy
that it would never use. Here only the one proxy that applies has to be valid.
"""

import ipaddress
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import httpx

from fedaudit.config.address import Address
from fedaudit.errors import InputError


def proxy_for(address: Address) -> httpx.Proxy | None:
    """The proxy of ``https_proxy``, or else of ``all_proxy``. Loopback, and what ``no_proxy`` lists, have none."""
    proxies = getproxies_environment()
    scheme = "https" if "https" in proxies else "all"
    if scheme not in proxies or address.is_loopback or _is_listed(address, proxies.get("no", "")):
        return None
    url = proxies[scheme]
    try:
        proxy = httpx.Proxy(url if "://" in url else f"http://{url}")
    except (ValueError, httpx.InvalidURL):
        proxy = None
    # An unescaped "/", "?" or "#" in a password makes the parser take the start of the password for a port.
    if proxy is None or not proxy.url.host or proxy.url.raw_path != b"/" or proxy.url.fragment:
        # The value is not shown, since it may hold a password.
        raise InputError(
            f"The variable {scheme}_proxy or {scheme.upper()}_PROXY must look like http://user:password@host:port, "
            "with http, https, socks5 or socks5h. Write special characters of a password as %2F and the like."
        )
    return proxy


def _is_listed(address: Address, no_proxy: str) -> bool:
    """Whether ``no_proxy`` has the address's name, a domain above it, its number or its network."""
    if proxy_bypass_environment(str(address), {"no": no_proxy.replace("*.", ".")}):
        return True
    return any(_is_in_network(address.host, entry.strip()) for entry in no_proxy.split(","))


def _is_in_network(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:  # one of them is a name
        return False
