"""From scans to embeddings, in batches that span scans."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from fedaudit.embedding.encoders.encoder import Array, Encoder, Scan
from fedaudit.embedding.encoders.memory import as_memory_error
from fedaudit.errors import InputError

Key = TypeVar("Key")


@dataclass
class _PendingScan(Generic[Key]):
    """A scan whose windows are on their way through the encoder. ``rows`` receives their embeddings."""

    key: Key
    windows: int = 0
    rows: list[Array] = field(default_factory=list)
    error: InputError | None = None

    def outcome(self) -> Array | InputError:
        if self.error:
            return self.error
        if not self.rows:
            return InputError("The encoder found no window in the scan. Check the scan's length.")
        if not np.isfinite(self.rows).all():
            return InputError("The embedding is not finite. Check the scan's scaling, and the weights.")
        return np.asarray(np.mean(self.rows, axis=0, dtype=np.float64), np.float32)


class _Batch:
    """Windows that wait for the encoder, each with the list that receives its embedding."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.size = encoder.batch_size
        self.windows: list[Array] = []
        self.targets: list[list[Array]] = []

    def add(self, window: Array, target: list[Array]) -> None:
        if self.windows and window.shape != self.windows[0].shape:
            self.flush()
        self.windows.append(window)
        self.targets.append(target)
        if len(self.windows) >= self.size:
            self.flush()

    def flush(self) -> None:
        while self.windows:
            count = min(self.size, len(self.windows))
            try:
                rows = self.encoder.encode(np.stack(self.windows[:count]))
            except MemoryError:
                if count == 1:
                    raise InputError(
                        "One window does not fit in memory. Free some, or choose another device."
                    ) from None
                self.size = count // 2
                continue
            if rows.shape != (count, self.encoder.width):
                raise InputError(
                    f"The encoder returned the shape {rows.shape}, not {(count, self.encoder.width)}. "
                    "Its encode() must give one row of its width for each window."
                )
            for target, row in zip(self.targets, rows, strict=False):
                target.append(row)
            del self.windows[:count], self.targets[:count]


def embed_scans(
    encoder: Encoder, scans: Iterable[tuple[Key, Scan]], tr_of: Callable[[Key], float | None] = lambda key: None
) -> Iterator[tuple[Key, Array | InputError]]:
    """Embed scans lazily and in order. A batch that does not fit in memory is halved from then on.

    Parameters
    ----------
    encoder
        The model.
    scans
        Pairs of a key, which is only handed back, and a scan. One scan is held at a time.
    tr_of
        Gives the seconds between the frames of the scan with that key, for an encoder that needs them.

    Yields
    ------
    tuple
        The key, and either the float32 mean over the scan's windows or the reason why it has none. A bad
        scan thus does not stop the others; a fault of the encoder itself is raised.
    """
    batch = _Batch(encoder)
    waiting: deque[_PendingScan[Key]] = deque()
    for key, scan in scans:
        pending = _PendingScan(key)
        waiting.append(pending)
        for window in _windows(encoder, scan, tr_of(key), pending):
            batch.add(window, pending.rows)
        # Otherwise this scan would stay in memory while the next is read.
        del scan
        while waiting and len(waiting[0].rows) == waiting[0].windows:
            done = waiting.popleft()
            yield done.key, done.outcome()
    batch.flush()
    for done in waiting:
        yield done.key, done.outcome()


def windows_of(encoder: Any, scan: Scan, tr: float | None) -> Iterable[Array]:
    """The scan's windows. Only an encoder that asks for the TR is given it."""
    if not getattr(encoder, "needs_tr", False):
        return encoder.windows(scan)
    if not tr:
        raise InputError("The model needs the seconds between frames, and they are unknown for this run.")
    return encoder.windows(scan, tr)


def _windows(encoder: Encoder, scan: Scan, tr: float | None, pending: _PendingScan[Key]) -> Iterator[Array]:
    try:
        with as_memory_error():
            for window in windows_of(encoder, scan, tr):
                pending.windows += 1
                yield window
    except InputError as error:
        # The traceback would keep the scan alive.
        pending.error = InputError(str(error))
