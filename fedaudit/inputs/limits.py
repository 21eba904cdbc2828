"""How large an input may be, and opening a file so that it cannot unpack to more."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from isal import igzip, isal_zlib

from fedaudit.errors import InputError

MIB = 2**20
MOST_BYTES = 4096 * MIB
MOST_ROWS = 1_000_000
MOST_COLUMNS = 1_000_000
MOST_CELLS = 250_000_000
MOST_EXPANSION = 100
"""Measurements pack to a half or a tenth of their size, and a decompression bomb to a thousandth."""
_ANY_EXPANSION = 16 * MIB
"""Up to this size, a file may unpack to any multiple of its own."""
INFLATING: Any = isal_zlib.error
"""What a damaged gzip stream raises. The stubs declare this class as an instance."""


def check_bytes(path: Path, unpacked: int, packed: int, most: int = MOST_BYTES) -> None:
    if unpacked > most:
        raise InputError(f"{path} holds more than {most // MIB:,} MiB, the limit for such a file.")
    if unpacked > max(_ANY_EXPANSION, MOST_EXPANSION * packed):
        raise InputError(
            f"{path} unpacks to more than {MOST_EXPANSION} times its size, which is the limit. "
            "If it is sound, save it without compression."
        )


def check_shape(path: Path | str, rows: int, columns: int, most: int = MOST_CELLS) -> None:
    """Hold a table to the limits. A header is none of its ``rows``."""
    if rows > MOST_ROWS or columns > MOST_COLUMNS or rows * columns > most:
        raise InputError(f"{path} has {rows:,} rows and {columns:,} columns, or more. {_limits(most)}")


def check_lines(path: Path, lines: int, most: int = MOST_CELLS) -> None:
    """Hold a file whose columns are not yet known to the limit on rows. Its first line may be a header."""
    if lines - 1 > MOST_ROWS:
        raise InputError(f"{path} has more than {MOST_ROWS:,} rows, counting empty ones. {_limits(most)}")


def _limits(cells: int) -> str:
    return f"The limits for such a file are {MOST_ROWS:,} rows, {MOST_COLUMNS:,} columns and {cells:,} cells."


def check_archive(path: Path, file: IO[bytes], most: int = MOST_BYTES) -> None:
    """Hold a zip file to the limits by its directory. No member can give more bytes than it declares there."""
    with zipfile.ZipFile(file) as archive:
        check_bytes(path, sum(member.file_size for member in archive.infolist()), path.stat().st_size, most)
    file.seek(0)


def format_of(path: Path) -> str:
    """The extension in lower case, before any ``.gz``."""
    return Path(path.name.casefold().removesuffix(".gz")).suffix


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked as they are read if its name ends in ``.gz``."""
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            check_bytes(path, size, size)
            if path.suffix.casefold() == ".gz":
                yield io.BufferedReader(_Unpacking(path, file), MIB // 4)
            else:
                yield file
    except (OSError, EOFError, INFLATING) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def count_lines(path: Path) -> int:
    """Count a large file's lines, so that it can be refused before it is parsed. A small file gives 0."""
    lines = 0
    if path.stat().st_size > 2 * MIB:
        with opened(path) as file:
            while block := file.read(MIB):
                lines += block.count(b"\n")
                check_lines(path, lines)
    return lines


def seekable(path: Path, file: IO[bytes], most: int = MOST_BYTES) -> IO[bytes]:
    """The file itself if it can seek, or else a copy in memory of at most ``most`` bytes."""
    if file.seekable():
        return file
    whole = io.BytesIO()
    while block := file.read(MIB):
        whole.write(block)
        check_bytes(path, whole.tell(), whole.tell(), most)
    whole.seek(0)
    return whole


class _ShortReads(io.RawIOBase):
    """Short reads, so that the position in the packed file tells how much of it has been unpacked."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file: Any = file

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(memoryview(buffer)[: MIB // 8])


class _Unpacking(io.RawIOBase):
    """A gzip stream that is held to the limits while it is read."""

    def __init__(self, path: Path, packed: IO[bytes]) -> None:
        self._path = path
        self._packed = packed
        # ISA-L inflates two to three times as fast as zlib.
        self._unpacked = igzip.IGzipFile(fileobj=_ShortReads(packed))
        self._bytes_unpacked = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto(buffer)
        self._bytes_unpacked += count
        check_bytes(self._path, self._bytes_unpacked, self._packed.tell())
        return count
