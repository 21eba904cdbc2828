"""Everyone's features in one table: text, a workbook or Parquet."""

import re
from collections.abc import Collection
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from fedaudit.errors import InputError, listing
from fedaudit.inputs.columns import assembled
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.layouts import refuse_people_as_columns
from fedaudit.inputs.limits import format_of
from fedaudit.inputs.matrices import Matrix, trimmed
from fedaudit.inputs.numbers import Numbers, is_value
from fedaudit.inputs.rows import LOOKAHEAD, PARQUET, Row, as_text, read_parquet, read_sheets
from fedaudit.inputs.tables import FRACTION, NoIdColumnError, Table, id_column, label, require_ids

_CELLS_AT_ONCE = 50_000
_TITLE_AND_HEADER = 3
_NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
_NAME_THE_IDS = "Name the column of ids participant_id, or as the participants file's column of ids is named."


def read_matrix(path: Path, skipped: Collection[str], ids: Collection[str], id_header: str | None = None) -> Matrix:
    """Read a file's features.

    Parameters
    ----------
    path
        The table.
    skipped
        The folded names of columns that are no features.
    ids
        The participants, by which a table in another layout is recognized.
    id_header
        The name of the column of ids, if the table has it. Otherwise the usual names are tried.
    """
    if format_of(path) in PARQUET:
        return trimmed(_from_parquet(path, skipped, ids, id_header), skipped)
    return trimmed(_from_table(_open_table(path, ids, id_header), skipped), skipped)


def _open_table(path: Path, ids: Collection[str], id_header: str | None) -> Table:
    if id_header:
        with suppress(NoIdColumnError):
            return Table(path, id_header)
    try:
        return Table(path)
    except NoIdColumnError as error:
        for rows in read_sheets(path).values():
            for row in islice(rows, _TITLE_AND_HEADER):
                refuse_people_as_columns([label(cell) for cell in row.cells], (), ids, path)
        if table := _with_ids_in_front(path, ids):
            return table
        raise InputError(f"{error} {_NAME_THE_IDS}") from None


def _with_ids_in_front(path: Path, ids: Collection[str]) -> Table | None:
    """The table, if its first column holds ids under an unknown header or none, as row names of R and pandas do.

    Bare numbers are never taken for ids in this way, because they may be row numbers.
    """
    sheets = list(read_sheets(path).values())
    head = list(islice(sheets[0], LOOKAHEAD))
    if len(sheets) > 1 or len(head) < 2:
        return None
    header, *rows = head
    names = [""] * (rows[0].width - header.width) + header.cells
    if len(names) != rows[0].width or len(names) < 2 or any(map(FRACTION.fullmatch, names)):
        return None
    wanted = set(map(canonical, ids))
    first_cells = [label(row.cell(0)) for row in rows]
    if any(map(is_value, first_cells)) or wanted.isdisjoint(map(canonical, first_cells)):
        return None
    if canonical(names[0]) in wanted:  # the table has no header
        return None
    names[0] = label(names[0]) or "of row names"  # the account then says "the column of row names"
    return Table(path, names[0], rows=chain([Row.of(header.line, names)], rows, sheets[0]))


def _from_table(table: Table, skipped: Collection[str]) -> Matrix:
    """Parse the columns that are surely numbers in bulk. Keep the others as text, until all their cells are known."""
    from fedaudit.inputs.cells import Cells  # here, so that commands that read no table start without Arrow

    rest = iter(table)
    head = list(islice(rest, LOOKAHEAD))
    longest = max((row for _, row in head), key=lambda row: len(row.text), default=None)
    is_numeric = np.zeros(len(table.header), bool)
    if longest:
        sample = zip(table.folded, longest.cells, strict=False)
        is_numeric[:] = [name not in skipped and bool(_NUMBER.fullmatch(cell)) for name, cell in sample]
    is_id = np.arange(len(table.header)) == table.id_column
    numeric_places = np.flatnonzero(is_numeric & ~is_id)
    text_places = np.flatnonzero(~is_numeric & ~is_id)
    rows = chain(iter(head), rest)
    del head, longest  # tens of megabytes in a wide table

    numbers = Numbers(table.path, unreadable=np.inf)
    ids = []
    texts = []
    blocks = [np.empty((0, len(numeric_places)))]
    while batch := list(islice(rows, 1 + _CELLS_AT_ONCE // len(table.header))):
        ids += [participant for participant, _ in batch]
        cells = Cells([row for _, row in batch])
        texts += cells.at(text_places).to_pylist()
        blocks.append(numbers.read_arrow(cells.at(numeric_places)).reshape(len(batch), len(numeric_places)))

    values = np.vstack(blocks)
    del blocks
    header = list(table.header)
    id_header = header.pop(table.id_column)
    places_in_header = (text_places - (text_places > table.id_column)).tolist()
    others = {place: texts[number :: len(text_places)] for number, place in enumerate(places_in_header)}
    return _with_id_header(assembled(ids, header, values, others, numbers, skipped), id_header)


def _from_parquet(path: Path, skipped: Collection[str], wanted: Collection[str], id_header: str | None) -> Matrix:
    from pyarrow import types

    table = read_parquet(path)
    header = [label(name) for name in table.column_names]
    id_place = id_column(header, id_header)
    if id_place is None:
        id_place = id_column(header)
    if id_place is None:
        refuse_people_as_columns(header, (), wanted, path)
        raise InputError(f"{path} has no column participant_id. Its columns are {listing(header)}. {_NAME_THE_IDS}")
    columns = table.columns
    ids = [label(as_text(value)) for value in columns.pop(id_place).to_pylist()]
    require_ids(ids, path)
    id_header = header.pop(id_place)
    blocks = [np.empty((len(ids), 0))]
    others = {}
    for place, column in enumerate(columns):
        if types.is_floating(column.type) or types.is_integer(column.type):
            blocks.append(column.to_numpy())
        else:
            others[place] = column.to_numpy() if types.is_nested(column.type) else column.to_pylist()
    numbers = Numbers(path, unreadable=np.inf)
    return _with_id_header(assembled(ids, header, np.column_stack(blocks), others, numbers, skipped), id_header)


def _with_id_header(matrix: Matrix, id_header: str) -> Matrix:
    return matrix._replace(account=(f"The ids are in the column {id_header}.", *matrix.account))
