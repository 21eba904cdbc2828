"""What a site has already computed, by the content that it came from. Jobs may share it, and be killed."""

import hashlib
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.files import replacing
from fedaudit.inputs.binary.npy import ONE_AT_A_TIME

FORMAT = "v1"


def key_of(*facts: object) -> str:
    """Hash anything that JSON can hold. Stored caches depend on the facts' order and spelling."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Cache:
    """A folder with one ``.npz`` file of named arrays for each key."""

    folder: Path
    read_only: bool = False

    def get(self, key: str) -> dict[str, NDArray[Any]] | None:
        """The arrays under ``key``, or None. An entry that is damaged fails its checksum, and counts as missing."""
        try:
            with self._path(key).open("rb") as file, ONE_AT_A_TIME:
                return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return None

    def put(self, key: str, **arrays: Any) -> None:
        if not self.read_only:
            with replacing(self._path(key)) as scratch:
                np.savez(scratch, **arrays)

    def content(self, path: Path) -> str | None:
        """A file's SHA-256, worked out anew only when the file was touched. None if it cannot be read."""
        try:
            status = path.stat()
            stamp = key_of(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if known := self.get(stamp):
                return str(known["sha256"])
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return None
        self.put(stamp, sha256=digest)
        return digest

    def _path(self, key: str) -> Path:
        return self.folder / FORMAT / key[:2] / f"{key}.npz"


class NoCache(Cache):
    """Keeps nothing, and so need not hash any file."""

    def __init__(self) -> None:
        super().__init__(Path(), read_only=True)

    def get(self, key: str) -> None:
        return None

    def content(self, path: Path) -> None:
        return None
