"""The one way in for tables and time series: delimited text, workbooks and Parquet, as rows of text."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fedaudit.errors import InputError, listing
from fedaudit.inputs.limits import (
    MIB,
    MOST_CELLS,
    check_archive,
    check_bytes,
    check_lines,
    check_shape,
    count_lines,
    format_of,
    opened,
    seekable,
)

LOOKAHEAD = 20
"""How many rows are looked at to find a file's separator and header."""
PARQUET = (".parquet", ".pq")
_LONGEST_LINE = 32 * MIB
# A workbook is XML, and about a hundred times slower to read than text.
_WORKBOOK_BYTES = 256 * MIB
_WORKBOOK_CELLS = 5_000_000
_PARQUET_ROWS_AT_ONCE = 256
_UNIT_SEPARATOR = "\x1f"
_QUOTED_CELL = re.compile(r'"[^"]*"')


class Row:
    """One line of a table.

    Its cells stay one string until they are asked for, as making a string of each costs more than parsing it.
    """

    def __init__(self, line: int, text: str, separator: str) -> None:
        self.line = line
        self.text = text
        self.separator = separator
        self.width = text.count(separator) + 1
        self.filled = self.width
        """The number of cells up to the last that holds anything."""
        if not text[-1:].isalnum():
            kept = text.rstrip().rstrip(f"{separator} \t\N{NO-BREAK SPACE}")
            self.filled = self.width - text.count(separator, len(kept)) if kept else 0

    @classmethod
    def of(cls, line: int, cells: Iterable[str]) -> "Row":
        """A row of cells that are already split."""
        return cls(line, _UNIT_SEPARATOR.join(cells), _UNIT_SEPARATOR)

    @cached_property
    def cells(self) -> list[str]:
        return self.text.split(self.separator)

    def cell(self, place: int) -> str:
        """One cell without the spaces around it. The cells after it are not split."""
        return self.text.split(self.separator, place + 1)[place].strip()


def read_sheets(path: Path) -> dict[str, Iterator[Row]]:
    """The rows that hold anything, for each sheet. Only a workbook has more than one."""
    kind = format_of(path)
    if kind in (".xlsx", ".xlsm"):
        return _workbook(path)
    if kind in (".xls", ".ods", ".mat", ".pt", ".pkl", ".h5", ".rds", ".sav", ".npy", ".npz"):
        raise InputError(f"{path} cannot be read as a table. Save it as CSV, TSV, xlsx or Parquet.")
    return {"": _parquet(path) if kind in PARQUET else _text(path)}


def read_rows(path: Path) -> Iterator[Row]:
    """The rows that hold anything, of a file with one sheet."""
    sheets = read_sheets(path)
    if len(sheets) > 1:
        raise InputError(f"{path} has the sheets {listing(sheets)}. Keep one.")
    return next(iter(sheets.values()), iter(()))


def as_text(value: object) -> str:
    """A typed cell as a text file would hold it. An id that was stored as the number 7.0 is 7."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def _text(path: Path) -> Iterator[Row]:
    """Cells are split at tabs, semicolons, commas or, failing those, spaces."""
    rest = _lines(path)
    head = list(islice(rest, LOOKAHEAD))
    separator = _separator([text for _, text in head])
    lines = chain(head, rest)
    line_count = count_lines(path) if len(head) == LOOKAHEAD else 0
    csv.field_size_limit(_LONGEST_LINE)  # one quoted cell may hold a whole embedding
    widest = 0
    for line, text in lines:
        if '"' in text:
            # A quoted cell may go on over the next lines.
            record = chain([text], (more for _, more in lines))
            try:
                cells = next(csv.reader(record, delimiter=separator or " ", skipinitialspace=True, strict=True))
            except csv.Error as error:
                raise InputError(f"{path}, line {line}: a quote is out of place or never closed ({error}).") from None
            row = Row.of(line, cells)
        elif separator:
            row = Row(line, text.rstrip("\n"), separator)
        else:
            row = Row.of(line, text.split())
        if row.width > widest or line * widest > MOST_CELLS:
            widest = max(widest, row.width)
            check_shape(path, max(line, line_count) - 1, widest)
        if row.filled:
            yield row


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with opened(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig") as reader:
        try:
            for line, text in enumerate(iter(partial(reader.readline, _LONGEST_LINE), ""), 1):
                if len(text) == _LONGEST_LINE:
                    raise InputError(f"{path}, line {line} is longer than the limit of {_LONGEST_LINE // MIB} MiB.")
                check_lines(path, line)
                yield line, text
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def _separator(head: list[str]) -> str | None:
    """The separator that most of a file's first lines hold outside quotes. None stands for spaces."""
    lines = [_QUOTED_CELL.sub("", line) for line in head if not line.isspace()]
    later_half = lines[len(lines) // 2 :]  # in case a long title fills the first
    for sample in (lines, later_half):
        for mark in "\t;,":  # commas come last because they also serve as decimal marks
            if sum(mark in line for line in sample) > len(sample) / 2:
                return mark
    return None


def _workbook(path: Path) -> dict[str, Iterator[Row]]:
    import openpyxl

    with opened(path) as packed, warnings.catch_warnings(action="ignore"):  # about styles, which are not read
        try:
            file = seekable(path, packed, _WORKBOOK_BYTES)
            check_archive(path, file, _WORKBOOK_BYTES)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = {sheet.title: _sheet(path, sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
        except InputError:
            raise
        except Exception as error:  # openpyxl has no error of its own for a damaged file
            raise InputError(f"Cannot read {path} as a workbook: {error}. Save it as xlsx with no password.") from None
    return {title: iter(rows) for title, rows in sheets.items() if rows}


def _sheet(path: Path, sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # the size that a sheet declares is often wrong
    lines = []
    widest = 0
    for line, values in enumerate(sheet.values, 1):
        widest = max(widest, len(values))
        check_lines(path, line, _WORKBOOK_CELLS)
        if values:
            lines.append((line, values))
            check_shape(path, len(lines) - 1, widest, _WORKBOOK_CELLS)
    rows = []
    for line, values in lines:
        padding = [""] * (widest - len(values))
        rows.append(Row.of(line, [*map(as_text, values), *padding]))
    return [row for row in rows if row.filled]


def read_parquet(path: Path) -> Any:
    """Read a Parquet file as an Arrow table, if its metadata show that it is within the limits."""
    import pyarrow
    import pyarrow.parquet

    with opened(path) as file:
        try:
            parquet = pyarrow.parquet.ParquetFile(seekable(path, file), pre_buffer=False)
            metadata = parquet.metadata
            groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
            cells = 0  # counted one by one, since a column of lists holds many in each row
            for group in groups:
                cells += sum(group.column(place).num_values for place in range(metadata.num_columns))
            check_shape(path, metadata.num_rows, cells // max(metadata.num_rows, 1))
            check_bytes(path, sum(group.total_byte_size for group in groups), path.stat().st_size)
            return parquet.read(use_threads=False)
        except pyarrow.ArrowException as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow

    table = read_parquet(path)
    # A column of lists is an embedding, and no variable.
    places = [place for place, kind in enumerate(table.schema.types) if not pyarrow.types.is_nested(kind)]
    table = table.select(places)
    yield Row.of(1, table.column_names)
    for start in range(0, len(table), _PARQUET_ROWS_AT_ONCE):
        columns = [column.to_pylist() for column in table.slice(start, _PARQUET_ROWS_AT_ONCE).columns]
        for line, values in enumerate(zip(*columns, strict=True), start + 2):
            row = Row.of(line, map(as_text, values))
            if row.filled:
                yield row
