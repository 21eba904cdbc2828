"""Tables and features that are in memory. They pass through the same readers as files, and so the same checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedaudit.inputs.matrices import Matrix
from fedaudit.inputs.rows import Row
from fedaudit.inputs.tables import Table


@dataclass(frozen=True)
class TableInMemory:
    """What a participants file would hold."""

    name: str
    """What messages call it, in the place of a path."""
    lines: Sequence[Sequence[str]]
    """The header and then the rows, with each cell as text."""


@dataclass(frozen=True)
class FeaturesInMemory:
    """What a feature table would hold. Nothing in it has been checked yet."""

    name: str
    """What messages call it, in the place of a path."""
    matrix: Matrix

    def __str__(self) -> str:
        return self.name


def open_table(source: Path | TableInMemory, id_header: str | None = None) -> Table:
    """A table that can be read once, from a file or from memory."""
    if isinstance(source, Path):
        return Table(source, id_header)
    rows = (Row.of(number, cells) for number, cells in enumerate(source.lines, 1))
    return Table(Path(source.name), id_header, rows=(row for row in rows if row.filled))
