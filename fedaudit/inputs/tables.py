"""Tables with a header and a row for each participant."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from fedaudit.errors import InputError, listing
from fedaudit.files import FORMULA_STARTS
from fedaudit.inputs.numbers import is_missing
from fedaudit.inputs.rows import LOOKAHEAD, Row, read_sheets

ID_HEADERS = (
    *("participantid", "subjectid", "subid", "participant", "subject", "id"),
    "scandirid",  # ADHD-200
    "fileid",  # ABIDE, beside SUB_ID
    "bidsname",  # MRIQC
    "subjid",  # ENIGMA
    "srcsubjectid",  # the NIMH Data Archive
    "subjectkey",
    "participantlabel",
)
"""The folded names of columns that always hold ids. Of several in one table, the earliest here is used."""
_ID_IF_NO_OTHER = re.compile(
    r"sub|subj|subjects|subjectname|eid|ptid|fsid"  # XCP-D writes sub, which is also short for the subiculum
    r"|measure(volume|areamm2|mean|std|nvoxels|nvertices|max|snr)"  # FreeSurfer's asegstats2table
    r"|[lr]h(aparc|baexvivo)(a2009s|a2005s|dktatlas\d*|pial|thresh)?"  # its aparcstats2table
    r"(thickness|thicknessstd|area|volume|meancurv|gauscurv|foldind|curvind)"
)
_ANY_PARCELLATION = re.compile(r"[lr]h\..+\.(thickness|thicknessstd|area|volume|meancurv|gauscurv|foldind|curvind)")
FRACTION = re.compile(r"[-+]?\d*[.,]\d+")
_PUNCTUATION = re.compile(r"[\W_]+")
_ASCII_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())


class NoIdColumnError(InputError):
    """A table has rows, and none of the first is a header with a column of ids."""


def folded(header: str) -> str:
    """A header without its case, spaces and punctuation."""
    if header.isascii():  # several times as fast, and a connectome has tens of thousands of headers
        return header.encode().translate(None, _ASCII_PUNCTUATION).lower().decode()
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKC", header)).casefold()


def label(cell: str) -> str:
    """The text of a cell, without the spaces around it or the apostrophe with which `write_table` guards it."""
    text = unicodedata.normalize("NFC", cell.strip())
    if text.startswith("'") and text[1:].startswith(FORMULA_STARTS):
        return text[1:]
    return text


def id_column(header: Sequence[str], id_header: str | None = None) -> int | None:
    """The place of the column ``id_header``, or else of the first of the usual names for ids that the header has."""
    names = [folded(cell) for cell in header]
    if id_header:
        return names.index(folded(id_header)) if folded(id_header) in names else None
    for name in ID_HEADERS:
        if name in names:
            return names.index(name)
    for place, name in enumerate(names):
        if _ID_IF_NO_OTHER.fullmatch(name):
            return place
    # With an atlas of the user's, only the dots and the place tell FreeSurfer's corner cell from a region's name.
    if header and _ANY_PARCELLATION.fullmatch(header[0].strip()):
        return 0
    return None


def require_ids(ids: Iterable[str], source: object) -> None:
    """Refuse a list of ids in which one is missing."""
    for row, participant in enumerate(ids, 1):
        if is_missing(participant):
            raise InputError(f"{source}, row {row}: the participant's id is missing.")


class Table:
    """A table with one row for each participant. Rows above the header are taken for a title.

    Parameters
    ----------
    path
        Delimited text, a workbook or Parquet.
    id_header
        The name of the column of ids, if it is not one of the usual ones.
    rows
        The table's rows, if they are in memory. Nothing is then opened, and ``path`` only names them in messages.

    Attributes
    ----------
    header, folded
        The names of the columns, as they are written and as `folded` gives them.
    id_column
        The place of the ids.
    """

    def __init__(self, path: Path, id_header: str | None = None, *, rows: Iterator[Row] | None = None) -> None:
        self.path = path
        sheets = read_sheets(path) if rows is None else {"": rows}
        header, self.id_column, self._rows = _find_header(sheets, id_header, path)
        self.header = [label(cell) for cell in header.cells]
        head = list(islice(self._rows, LOOKAHEAD))
        self._rows = chain(iter(head), self._rows)
        if _has_row_names(head, header, self.id_column):
            self.header.insert(0, "")
            self.id_column += 1
        self.folded = [folded(cell) for cell in self.header]

    def column(self, name: str) -> int | None:
        """The place of a column, whatever the case and punctuation of its name. None if there is none."""
        count = self.folded.count(folded(name))
        if count > 1:
            raise InputError(f"{self.path} has {count} columns named {name}. Keep one.")
        return self.folded.index(folded(name)) if count else None

    def __iter__(self) -> Iterator[tuple[str, Row]]:
        """Yield each participant's id and row. The rows can be gone through only once."""
        width = len(self.header)
        named = max(place for place, header in enumerate(self.header) if header) + 1
        for row in self._rows:
            if row.width < named or row.filled > width:
                raise InputError(
                    f"{self.path}, line {row.line}: {row.width} cells under a header of {width}. "
                    "Is the line cut short, or is there a separator inside a value?"
                )
            participant = label(row.cell(self.id_column))
            if is_missing(participant):
                raise InputError(f"{self.path}, line {row.line}: the participant's id is missing.")
            if row.width < width:  # it lacks only columns without a name
                row = Row.of(row.line, chain(row.cells, [""] * width))
            yield participant, row


def _has_row_names(head: Sequence[Row], header: Row, id_place: int) -> bool:
    """Whether each row starts with a name that the header has no cell for, as R's ``write.table`` saves it."""
    if not any(row.filled > header.width for row in head) or any(row.width != header.width + 1 for row in head):
        return False
    if head[0].separator == ",":  # R would have quoted the name, and a decimal comma gives an extra cell too
        return False
    names = [row.cell(0) for row in head]
    ids = [row.cell(id_place + 1) for row in head]
    if len(set(names)) < len(head) or len(set(ids)) <= len(head) / 2:
        return False
    return names == ids or (all(map(str.isdecimal, names)) and not any(map(FRACTION.fullmatch, ids)))


def _find_header(
    sheets: Mapping[str, Iterator[Row]], id_header: str | None, path: Path
) -> tuple[Row, int, Iterator[Row]]:
    """The header of the one sheet that has participants, the place of the ids in it, and the rows below it."""
    found = {}
    first_row = None
    for sheet, rows in sheets.items():
        for row in islice(rows, LOOKAHEAD):
            first_row = first_row or row
            place = id_column(row.cells, id_header)
            names = [cell for cell in row.cells if cell.strip()]
            if place is not None and len(names) > 1:
                found[sheet] = (row, place, rows)
                break
    if not first_row:
        if path.is_fifo():
            raise InputError(f"{path} is a pipe, and tables are read more than once. Save it as a file.")
        raise InputError(f"{path} is empty.")
    if not found:
        raise NoIdColumnError(
            f"{path} has no header with a column {id_header or 'participant_id'} and others beside it. "
            f"Its first row holds: {listing(first_row.cells)}."
        )
    if len(found) > 1:
        raise InputError(f"{path} has participants on the sheets {listing(found)}. Keep them on one sheet.")
    return next(iter(found.values()))
