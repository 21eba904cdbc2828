"""Tables with a header and a row for each participant."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from fedaudit.errors import InputError, listing
from fedaudit.files import FORMULA_STARTS
from fedaudit.inputs.numbers import is_missing
from fedaudit.inputs.rows import LOOKAHEAD, Row, read_sheets

ID_HEADERS = ("participantid", "subjectid", "subid", "participant", "subject", "id")
_PUNCTUATION = re.compile(r"[\W_]+")


def folded(header: str) -> str:
    """A header without its case, spaces and punctuation."""
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKC", header)).casefold()


def label(cell: str) -> str:
    """The text of a cell, without the spaces around it or the apostrophe with which `write_table` guards it."""
    text = unicodedata.normalize("NFC", cell.strip())
    if text.startswith("'") and text[1:].startswith(FORMULA_STARTS):
        return text[1:]
    return text


def id_column(header: Sequence[str], id_header: str | None = None) -> int | None:
    names = [folded(cell) for cell in header]
    wanted = (folded(id_header),) if id_header else ID_HEADERS
    return next((names.index(name) for name in wanted if name in names), None)


class Table:
    """A table with one row for each participant. Rows above the header are taken for a title."""

    def __init__(self, path: Path, id_header: str | None = None) -> None:
        self.path = path
        tables, first = {}, None
        for sheet, rows in read_sheets(path).items():
            for row in islice(rows, LOOKAHEAD):
                first = first or row
                place = id_column(row.cells, id_header)
                if place is not None and sum(bool(cell.strip()) for cell in row.cells) > 1:
                    tables[sheet] = row, place, rows
                    break
        if not first:
            why = "is a pipe, and tables are read more than once. Save it as a file" if path.is_fifo() else "is empty"
            raise InputError(f"{path} {why}.")
        if not tables:
            raise InputError(
                f"{path} has no header with a column {id_header or 'participant_id'} and others beside it. "
                f"Its first row holds: {listing(first.cells)}."
            )
        if len(tables) > 1:
            raise InputError(f"{path} has participants on the sheets {listing(tables)}. Keep them on one sheet.")
        ((header, self.id_column, self._rows),) = tables.values()
        self.header = [label(cell) for cell in header.cells]
        self.folded = [folded(cell) for cell in self.header]

    def column(self, name: str) -> int | None:
        if (count := self.folded.count(folded(name))) > 1:
            raise InputError(f"{self.path} has {count} columns named {name}. Keep one.")
        return self.folded.index(folded(name)) if count else None

    def __iter__(self) -> Iterator[tuple[str, Row]]:
        """Each participant's id and row, once."""
        width = len(self.header)
        named = max(place for place, header in enumerate(self.header) if header) + 1
        for row in self._rows:
            if row.width < named or row.filled > width:
                raise InputError(
                    f"{self.path}, line {row.line}: {row.width} cells under a header of {width}. "
                    "Is the line cut short, or is there a separator inside a value?"
                )
            if is_missing(participant := label(row.cell(self.id_column))):
                raise InputError(f"{self.path}, line {row.line}: the participant's id is missing.")
            yield participant, row if row.width >= width else Row.of(row.line, chain(row.cells, [""] * width))
