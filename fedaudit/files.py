"""Writing files, state and tables so that a reader never finds half of one."""

import fcntl
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, TypeAdapter, ValidationError

from fedaudit.errors import InputError

M = TypeVar("M", bound=BaseModel)

PAGE = "report.html"
RESULTS = "results.json"
"""Their names in any output folder. They stand here so that a node need not import the report to know them."""
FORMULA_STARTS = ("=", "+", "-", "@")
"""A spreadsheet runs a cell that starts with one of these."""
_NEEDS_QUOTES = re.compile(r'["\t\r\n]')
# Like repr, JSON holds the fewest digits that give a number back. Pydantic writes it five times as fast.
_AS_JSON = TypeAdapter(list[float], config={"ser_json_inf_nan": "constants"})


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(6)}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def try_lock(path: Path) -> IO[bytes] | None:
    """Lock a file until the result is closed or the process ends. Returns None if another process has it.

    Whoever has the lock may delete the file.
    """
    while True:
        file = path.open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        if os.fstat(file.fileno()).st_nlink:
            return file
        file.close()


def read_state(kind: type[M], path: Path) -> M:
    """Read what a node keeps between runs. A missing file means a fresh start, and a damaged one is an error."""
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return kind()
    except (OSError, ValidationError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is damaged, or from a later fedaudit"
        raise InputError(f"Cannot read {path}: {why}. It records what has left, so restore it from a backup.") from None


def write_state(state: BaseModel, path: Path) -> None:
    """Write what a node keeps between runs. On return the file survives a power cut. Only its owner can read it."""
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            scratch.chmod(0o600)
            file.write(state.model_dump_json().encode())
            file.flush()
            os.fsync(file.fileno())
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Nothing leaves unrecorded.") from None


def file_name(text: str) -> str:
    """Make one path component of a user's label. Different labels give different names."""
    name = "".join(char if char.isalnum() or char == " " else quote(char, safe="") for char in text)
    if name.startswith("."):
        return "%2E" + name[1:]
    return name


@dataclass(frozen=True)
class Exact:
    """One or more numbers in a row of a table, each in a cell of its own, that must be read back to the last bit."""

    numbers: list[float]


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write a tab-separated file in UTF-8.

    Parameters
    ----------
    path
        The file. It appears whole or not at all.
    rows
        The header, and then the rows. A cell's type decides how it is written:

        - ``None`` is ``n/a``.
        - A float has 12 significant digits. Wrap numbers in `Exact` if a program is to read them back.
        - Text that a spreadsheet would run as a formula gets an apostrophe in front, which fedaudit's readers take
          off again. So pass -1.5 as a number: the text ``"-1.5"`` is written as ``'-1.5``.
    """
    with replacing(path) as scratch, scratch.open("wb") as file:
        write_rows(file, rows)


def write_rows(file: IO[bytes], rows: Iterable[Iterable[object]]) -> None:
    """Do what `write_table` does, to a file that is already open."""
    # The csv module would take the numbers of an Exact one at a time, and a row of FNC has up to 89,676.
    for row in rows:
        file.write(b"\t".join(map(_encoded, row)) + b"\n")


def _encoded(cell: object) -> bytes:
    if cell is None:
        return b"n/a"
    if isinstance(cell, Exact):
        return _AS_JSON.dump_json(cell.numbers).strip(b"[]").replace(b",", b"\t")
    if isinstance(cell, float):
        return f"{cell:.12g}".encode()
    text = str(cell)
    if isinstance(cell, str) and text.startswith(FORMULA_STARTS):
        text = "'" + text
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()
