"""The views that a site has worked out, kept within a limit on memory."""

from collections import OrderedDict
from collections.abc import Callable

from fedaudit.protocol.wire import Array

_LARGE_ROOM = 400_000_000
"""Bytes for a site's large views and for three times its data: as it is, mixed, and as a view under way."""
_SMALL_ROOM = 64_000_000
"""Bytes for its small views. Those are used again and again, so large views never push them out."""
_LARGEST_SMALL_VIEW = _SMALL_ROOM / 8


class ViewCache:
    """Keeps the arrays that were used last. Whatever it drops can be computed again, to the same bits.

    Parameters
    ----------
    data_bytes
        The size of the site's feature sets.
    """

    def __init__(self, data_bytes: int) -> None:
        self._large = _LeastRecentlyUsed(max(_LARGE_ROOM - 3 * data_bytes, 0))
        self._small = _LeastRecentlyUsed(_SMALL_ROOM)
        self._kept: dict[str, Array] = {}

    def keep(self, key: str, compute: Callable[[], Array]) -> Array:
        """As ``get``, for an array that never makes room for another, because all others are computed from it."""
        if key not in self._kept:
            self._kept[key] = compute()
            self._kept[key].flags.writeable = False
        return self._kept[key]

    def get(self, key: str, size: int, compute: Callable[[], Array]) -> Array:
        """The read-only array under this key, which has about ``size`` bytes. It is computed if it is not kept."""
        arrays = self._large if size > _LARGEST_SMALL_VIEW else self._small
        if key not in arrays:
            arrays.make_room(0)  # an array that exceeds the room by itself must not stay while the next is computed
            array = compute()
            array.flags.writeable = False
            arrays.make_room(size)
            arrays.add(key, array)
        arrays.move_to_end(key)
        return arrays[key]

    def drop_large(self) -> None:
        """Drop the large arrays, also those that ``keep`` holds."""
        self._large.clear()
        self._kept = {key: array for key, array in self._kept.items() if array.nbytes <= _LARGEST_SMALL_VIEW}

    def clear(self) -> None:
        self._large.clear()
        self._small.clear()
        self._kept.clear()


class _LeastRecentlyUsed(OrderedDict[str, Array]):
    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room
        self._held = 0

    def make_room(self, size: int) -> None:
        """Drop the oldest arrays until one of this size fits, or none is left."""
        while self and self._held + size > self._room:
            _, oldest = self.popitem(last=False)
            self._held -= oldest.nbytes

    def add(self, key: str, array: Array) -> None:
        self[key] = array
        self._held += array.nbytes

    def clear(self) -> None:
        super().clear()
        self._held = 0
