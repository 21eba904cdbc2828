"""One file with everyone's features: a table in text, a workbook or Parquet."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import eq
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.inputs.bookkeeping import bookkeeping_columns
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.layouts import is_lists, refuse_long_format, refuse_people_as_columns, stacked
from fedaudit.inputs.limits import format_of
from fedaudit.inputs.numbers import MISSING_CODES, Numbers, is_missing, is_value, is_words
from fedaudit.inputs.rows import LOOKAHEAD, PARQUET, as_text, read_parquet, read_sheets
from fedaudit.inputs.tables import NoIdColumnError, Table, folded, id_column, label

_CELLS_AT_ONCE = 250_000
_SHOWN = 3
_NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
_NAME_THE_IDS = "Name the column of ids participant_id, or as the participants file's column of ids is named."


class Matrix(NamedTuple):
    ids: tuple[str, ...]
    columns: tuple[str, ...]
    values: NDArray[np.float64]
    """Not finite where a cell is not a number."""
    account: tuple[str, ...] = ()
    """Sentences on how it was read."""
    labels: Mapping[str, tuple[str, ...]] = {}
    """The columns that were passed over, by their headers, with a cell for each row."""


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


def trimmed(matrix: Matrix, skipped: Collection[str]) -> Matrix:
    """Drop the ``skipped`` columns, those that count the rows, and then the empty rows, and account for what is left.

    With nothing to drop, nothing is copied.
    """
    ids, columns, values, account, labels = matrix
    dropped = {place for place, name in enumerate(columns) if folded(name) in skipped}
    counters = [place for place in bookkeeping_columns(ids, columns, values) if place not in dropped]
    passed_over = [*labels, *(columns[place] for place in sorted(dropped))]
    if counters:
        names = listing(columns[place] for place in counters)
        account += (f"Passed over, as row numbers or ids: {names}.",)
    if passed_over:
        account += (f"Passed over: {listing((name or 'a column without a name' for name in passed_over), 12)}.",)
    dropped.update(counters)
    if dropped:
        labels = {**labels, **{columns[place]: tuple(map(as_text, values[:, place].tolist())) for place in dropped}}
        places = [place for place in range(len(columns)) if place not in dropped]
        columns = tuple(columns[place] for place in places)
        values = values[:, places]
    count = "1 feature" if len(columns) == 1 else f"{len(columns):,} features"
    matrix = Matrix(ids, columns, values, (*account, f"{count}: {listing(columns, _SHOWN)}."), labels)

    empty = _is_empty(values)
    if not empty.any():
        return matrix
    kept = np.flatnonzero(~empty).tolist()
    return matrix._replace(ids=tuple(ids[row] for row in kept), values=values[kept], labels=labels_at(matrix, kept))


def labels_at(matrix: Matrix, rows: Sequence[int]) -> dict[str, tuple[str, ...]]:
    """The labels of some rows."""
    labels = {}
    for header, cells in matrix.labels.items():
        labels[header] = tuple(cells[row] for row in rows)
    return labels


def _is_empty(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether all of a row is missing. The first column settles it for nearly all rows."""

    def all_missing(block: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.asarray((np.isnan(block) | np.isin(block, MISSING_CODES)).all(axis=1))

    empty = all_missing(values[:, :1])
    empty[empty] = all_missing(values[empty])
    return empty


def numbered(width: int) -> tuple[str, ...]:
    """The names of columns that have none. They are those that pandas gives, so its tables match bare arrays."""
    return tuple(map(str, range(width)))


def assembled(
    ids: Sequence[str],
    header: Sequence[str],
    numeric: NDArray[np.float64],
    others: Mapping[int, Sequence[Any]],
    numbers: Numbers,
    skipped: Collection[str] = (),
) -> Matrix:
    """Decide what each column of a table is, be it from text, a workbook, Parquet or a data frame.

    Parameters
    ----------
    ids
        The id of each row.
    header
        The names of the columns, without that of the ids.
    numeric
        The columns that are known to be numbers, in their order.
    others
        The cells of all other columns, by their places in ``header``. They are words, lists, or numbers as text.
    numbers
        The reader of this table's numbers.
    skipped
        The folded names of columns that are no features.
    """
    source = numbers.path
    refuse_long_format(["participant_id", *header], ids, source)
    has_numbers = np.flatnonzero(~_is_empty(numeric))
    names = {place: [name] for place, name in enumerate(header) if place not in others}
    places = list(names)
    blocks = [numeric]
    labels = {}
    account: tuple[str, ...] = ()
    for place, values in others.items():
        name = header[place]
        if folded(name) not in skipped and is_lists(values):
            if account:
                raise InputError(f"{source} has more than one column of lists. Give each embedding a file of its own.")
            blocks.append(stacked(values, f"{source}, column {name}"))
            names[place] = list(numbered(blocks[-1].shape[1]))
            account = (f"The column {name} holds a list of numbers for each participant.",)
        else:
            cells = [as_text(value) for value in values]
            if folded(name) in skipped or _is_remark(cells, has_numbers) or _are_ids(cells, ids):
                labels[name] = tuple(map(label, cells))
                continue
            blocks.append(numbers.read(cells)[:, None])
            names[place] = [name]
        places += [place] * len(names[place])
    numbers.check()
    if len(blocks) > 1:
        numeric = np.hstack(blocks)[:, np.argsort(places, kind="stable")]
    columns = tuple(chain.from_iterable(names[place] for place in sorted(names)))
    return Matrix(tuple(ids), columns, numeric, account, labels)


def _is_remark(cells: Sequence[str], rows_with_numbers: Iterable[int]) -> bool:
    """Whether a column holds words. In a row without features, the remark on why it has none may hold digits."""
    return is_words(cells) or is_words([cells[row] for row in rows_with_numbers])


def _are_ids(cells: Sequence[str], ids: Sequence[str]) -> bool:
    """Whether a column of text repeats the ids, as where FreeSurfer's tables were pasted side by side."""
    return not all(map(is_value, cells)) and all(map(eq, map(canonical, cells), map(canonical, ids)))


def _open_table(path: Path, ids: Collection[str], id_header: str | None) -> Table:
    if id_header:
        with suppress(NoIdColumnError):
            return Table(path, id_header)
    try:
        return Table(path)
    except NoIdColumnError as error:
        for rows in read_sheets(path).values():
            for row in islice(rows, _SHOWN):
                refuse_people_as_columns([label(cell) for cell in row.cells], (), ids, path)
        raise InputError(f"{error} {_NAME_THE_IDS}") from None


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

    header = list(table.header)
    id_header = header.pop(table.id_column)
    places_in_header = (text_places - (text_places > table.id_column)).tolist()
    others = {place: texts[number :: len(text_places)] for number, place in enumerate(places_in_header)}
    return _with_id_header(assembled(ids, header, np.vstack(blocks), others, numbers, skipped), id_header)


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
    ids = _ids(columns.pop(id_place).to_pylist(), path)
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


def _ids(values: Sequence[object], path: Path) -> tuple[str, ...]:
    ids = tuple(label(as_text(value)) for value in values)
    for row, participant in enumerate(ids, 1):
        if is_missing(participant):
            raise InputError(f"{path}, row {row}: the participant's id is missing.")
    return ids
