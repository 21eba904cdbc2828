"""What a node must remember between runs: its history, its quota, its privacy budget and its unfinished run."""

from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel

from fedaudit.files import read_state, write_state

Content = TypeVar("Content", bound=BaseModel)


class State(Generic[Content]):
    """One record, which is read once and saved after every change.

    Parameters
    ----------
    kind
        The model of the record. Without a file, the record starts as ``kind()``.
    path
        Its file. None is for a simulated node, whose record lasts only as long as this object.
    """

    def __init__(self, kind: type[Content], path: Path | None) -> None:
        self.path = path
        self.content = kind() if path is None else read_state(kind, path)

    def save(self) -> None:
        """Put the record on disk, so that it survives a power cut. If that fails, the error stops the reply."""
        if self.path is not None:
            write_state(self.content, self.path)


def file_in(folder: Path | None, name: str) -> Path | None:
    """The path of a file in a node's state folder, or None for a node that has no folder."""
    return None if folder is None else folder / name
