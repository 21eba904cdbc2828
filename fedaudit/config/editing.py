"""Changing a user's TOML file so that its comments and its order survive."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from fedaudit.config.base import read_text, read_toml
from fedaudit.errors import InputError
from fedaudit.files import replacing


@contextmanager
def editing(path: Path) -> Iterator[Any]:
    """Yield the document, and save it if the block succeeds."""
    read_toml(path)  # so that a syntax error reads the same from every command
    document = tomlkit.parse(read_text(path))
    yield document
    with replacing(path.resolve()) as scratch:
        scratch.write_text(tomlkit.dumps(document), encoding="utf-8")
        shutil.copymode(path, scratch)


def table_at(document: Any, *keys: str) -> Any:
    """The table that ``keys`` lead to, which is added if it is absent."""
    table = document
    for key in keys:
        if key not in table:
            if isinstance(table, tomlkit.items.InlineTable):
                table[key] = tomlkit.inline_table()
            else:
                # A super table has no header of its own: the file gets [nodes.north], and no empty [nodes].
                table[key] = tomlkit.table(is_super_table=key != keys[-1])
        table = table[key]
        if not isinstance(table, dict):
            raise InputError(f"{'.'.join(keys)} must be a table.")
    return table
