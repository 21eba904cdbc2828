"""Where each command takes a mapping of headers and codes, so that a refusal can show what to write there."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import tomli_w


@dataclass(frozen=True)
class MappingPlace:
    """The place of the table ``[data]``, for one command."""

    phrase: str
    is_python: bool = False
    """The mapping is a dict, and no TOML file."""
    scope: tuple[str, ...] = ()
    """The keys that lead from ``[data]`` to one site's own settings, if those are meant."""

    @property
    def opening(self) -> str:
        """The phrase at the start of a sentence."""
        return self.phrase[0].upper() + self.phrase[1:]

    def of_site(self, site: str) -> Self:
        """The same place, for the participants file that ``site`` has to itself."""
        return replace(self, scope=("sites", site))

    def showing(self, keys: Sequence[str], entries: Mapping[str, str]) -> str:
        """The end of a sentence that says where to write, and then the lines that put ``entries`` under ``keys``."""
        settings: dict[str, Any] = dict(entries)
        for key in reversed([*self.scope, *keys]):
            settings = {key: settings}
        lines = f"data={settings!r}" if self.is_python else tomli_w.dumps({"data": settings}).strip()
        return f"{self.phrase}:\n{textwrap.indent(lines, '    ')}"


SITE_FILE = MappingPlace("in the site file")
SITE_OPTION = MappingPlace("in a file that you give as --site FILE")
MAPPING_OPTION = MappingPlace("in a file that you give as --mapping FILE")
DATA_ARGUMENT = MappingPlace("in the argument data", is_python=True)
