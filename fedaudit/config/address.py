"""Where nodes dial the coordinator."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self

_FORM = re.compile(
    r"""
    (?:https://)?
    (?: \[(?P<ipv6>[0-9a-f:]+)\] | (?P<host>[a-z0-9_.-]{1,253}) )
    (?: :(?P<port>[0-9]{1,5}) )?
    /?
    """,
    re.VERBOSE,
)
_EXPECTED = "the address must be host:port, as in audit.example.org:9443"


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int = 0) -> Self:
        """Read ``host:port`` or ``[IPv6]:port``. Without ``default_port``, the text must give a port."""
        parts = _FORM.fullmatch(text.strip().lower())
        if not parts:
            raise ValueError(_EXPECTED)
        port = int(parts["port"] or default_port)
        if not 1 <= port <= 65535:
            raise ValueError(_EXPECTED)
        return cls(parts["ipv6"] or parts["host"], port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"
