"""Writing files so that a reader never finds half of one."""

import csv
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from fedaudit.errors import InputError

M = TypeVar("M", bound=BaseModel)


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


def read_state(kind: type[M], path: Path) -> M:
    """What a node keeps between runs. No file is a fresh start, and a damaged one never is."""
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return kind()
    except (OSError, ValidationError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is damaged, or from a later fedaudit"
        raise InputError(f"Cannot read {path}: {why}. It records what has left, so restore it from a backup.") from None


def write_state(state: BaseModel, path: Path) -> None:
    """On return it survives a power cut, and only its owner can read it."""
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
