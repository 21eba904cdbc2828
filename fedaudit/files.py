"""Writing files so that a reader never finds half of one."""

import csv
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote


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


def file_name(text: str) -> str:
    """Make one path component of a user's label. Different labels give different names."""
    name = "".join(char if char.isalnum() or char == " " else quote(char, safe="") for char in text)
    return "%2E" + name[1:] if name.startswith(".") else name


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write tab-separated rows for people to read, the first of them the header."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return "n/a" if value is None else str(value)
