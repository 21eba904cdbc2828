"""The one way in for delimited text: participants files, feature tables and time series."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing

MISSING = frozenset({"", "n/a", "na", "nan", "#n/a", "null", "-999", "-9999", "-999.0", "-9999.0"})
_ID_HEADERS = ("participantid", "subjectid", "subid", "participant", "subject", "id")
_LOOKAHEAD = 20


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in MISSING


def folded(header: str) -> str:
    """A header without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", header).casefold()


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


def read_rows(path: Path) -> Iterator[Row]:
    """The rows that hold anything. Cells are split at tabs, semicolons, commas or, failing those, spaces."""
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            head = list(islice(file, _LOOKAHEAD))
            lines = chain(head, file)
            delimiter = _delimiter(head)
            split = (
                csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if delimiter else map(str.split, lines)
            )
            for line, cells in enumerate(split, 1):
                if any(map(str.strip, cells)):
                    yield Row(line, cells)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _delimiter(head: list[str]) -> str | None:
    lines = [re.sub(r'"[^"]*"', "", line) for line in head if line.strip()]
    # Commas come last because they also serve as decimal marks.
    return next((mark for mark in "\t;," if 2 * sum(mark in line for line in lines) > len(lines)), None)


class Table:
    """A table with one row for each participant. Rows above the header are taken for a title."""

    def __init__(self, path: Path, id_header: str | None = None) -> None:
        self.path = path
        rows = read_rows(path)
        head = list(islice(rows, _LOOKAHEAD))
        if not head:
            raise InputError(f"{path} is empty.")
        wanted = (folded(id_header),) if id_header else _ID_HEADERS
        for place, row in enumerate(head):
            names = [folded(cell) for cell in row.cells]
            if sum(map(bool, names)) > 1 and (found := [name for name in wanted if name in names]):
                self.header = [cell.strip() for cell in row.cells]
                self.id_column = names.index(found[0])
                self._rows = chain(head[place + 1 :], rows)
                return
        raise InputError(
            f"{path} has no header with a column {id_header or 'participant_id'} and others beside it. "
            f"Its first row holds: {listing(head[0].cells)}."
        )

    def column(self, name: str) -> int | None:
        found = [place for place, header in enumerate(self.header) if folded(header) == folded(name)]
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {name}. Keep one.")
        return found[0] if found else None

    def __iter__(self) -> Iterator[tuple[str, Row]]:
        """Each participant's id and row, once."""
        width = len(self.header)
        named = max(place for place, header in enumerate(self.header) if header) + 1
        for row in self._rows:
            if len(row.cells) < named or any(map(str.strip, row.cells[width:])):
                raise InputError(
                    f"{self.path}, line {row.line}: {len(row.cells)} cells under a header of {width}. "
                    "Is the line cut short, or is there a separator inside a value?"
                )
            if is_missing(participant := row.cells[self.id_column].strip()):
                raise InputError(f"{self.path}, line {row.line}: the participant's id is missing.")
            yield participant, Row(row.line, row.cells + [""] * (width - len(row.cells)))


class Numbers:
    """Reads the numbers of one file, whose decimal mark is a point or a comma throughout."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._point = self._comma = self._doubtful = ""

    def read(self, cells: Sequence[str]) -> NDArray[np.float64]:
        """The cells as numbers, with NaN for any that is missing or not a number."""
        try:
            values = np.array(cells, dtype=np.float64)
        except ValueError:
            values = np.array([self._read(cell.strip()) for cell in cells])
        self._point = self._point or next((cell for cell in cells if re.search(r"\.\d", cell)), "")
        return values

    def _read(self, cell: str) -> float:
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
            self._doubtful = cell
        elif re.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?", cell):
            self._comma = cell
        try:
            return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            return np.nan

    def check(self) -> None:
        """Refuse the file if a comma in it may have separated thousands."""
        if self._point and (comma := self._comma or self._doubtful):
            raise InputError(
                f"{self._path} has numbers with a comma ({comma}) and with a point ({self._point}). "
                "Use one decimal mark, and no thousands separator."
            )
        if self._doubtful and not self._comma:
            raise InputError(
                f"{self._path}: the comma in {self._doubtful} may be a decimal mark or a thousands separator. "
                "Save the file with decimal points and no thousands separator."
            )
