"""What the audit asks of a model. Built-in models and plug-ins meet the same protocol."""

from collections.abc import Iterable
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Input = Literal["regions", "volume", "grayordinates"]
VOLUME_SHAPE = (91, 109, 91)
"""One frame on the standard 2 mm MNI grid."""


class Scan(Protocol):
    """One BOLD run in float32, frames first: an array, a memory map, or anything that slices like one.

    ``regions``
        Shape (frames, regions), already scaled.
    ``volume``
        Shape (frames, 91, 109, 91) on the 2 mm LAS grid, exactly 0 outside the brain. A long one does
        not fit in memory, so read a few frames at a time.
    ``grayordinates``
        Shape (frames, grayordinates), from a dense CIFTI series, in the order of the atlas's grayordinates.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, frames: slice, /) -> Array: ...


class Encoder(Protocol):
    """A frozen model. The embedding of a scan is the mean of its windows' embeddings.

    A plug-in need not inherit from this class. Any object with these four attributes and two methods will do.

    Notes
    -----
    Another package offers an encoder by declaring a factory, such as a class, in its ``pyproject.toml``::

        [project.entry-points."fedaudit.encoders"]
        spread = "my_lab:Spread"

    The factory is called once, with three keywords:

    ``weights``
        The path that the site file gives, or None.
    ``coordinates``
        The atlas's regions in MNI millimetres, of shape (regions, 3), in the order of a scan's columns. None if
        the site has ready series and no atlas image.
    ``device``
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.

    The study says only ``name = "plugin"``. Each site's own file says ``plugin = "spread"``, so a coordinator cannot
    choose the code that a site runs.

    A model that reads a whole run yields it as its one window. These members are optional:

    ``needs_tr = True``
        `windows` is then called as ``windows(scan, tr)``, with the seconds between the frames that it is given.
    ``layer_widths`` and ``encode_layers(windows)``
        The width of each layer by its name, and each layer's rows by the same names. The last layer is what `encode`
        gives. All layers that a study names come from one call. One named ``"input"`` counts as the model's own input.
    ``methods_sentence``
        One line for the methods paragraph. It leaves the site with the fingerprint.
    ``device``
        The device that the model chose, to be shown to the operator.
    ``untrained(seed, coordinates, device)``, on the factory
        Makes the same architecture with random weights, which must be the same at every site for one seed.

    Examples
    --------
    This encoder gives each region's standard deviation within windows of 50 frames.

    >>> import numpy as np
    >>> from fedaudit import InputError
    >>> class Spread:
    ...     input = "regions"
    ...     batch_size = 64
    ...
    ...     def __init__(self, weights, coordinates, device):
    ...         self.width = len(coordinates)
    ...         self.fingerprint = {"architecture": "spread 1", "windows": "50 frames"}
    ...
    ...     def windows(self, scan):
    ...         if len(scan) < 50:
    ...             raise InputError("The scan has fewer than 50 frames.")
    ...         for start in range(0, len(scan) - 49, 50):
    ...             yield scan[start : start + 50]
    ...
    ...     def encode(self, windows):
    ...         return windows.std(axis=1)

    Try it as a site would use it, on two regions that swing by ±1 and ±3. A scan that is refused stops no other.

    >>> from fedaudit.embedding.encoders import embed_scans
    >>> encoder = Spread(weights=None, coordinates=np.zeros((2, 3)), device="cpu")
    >>> scan = np.tile(np.float32([[1, 3], [-1, -3]]), (60, 1))
    >>> for key, outcome in embed_scans(encoder, [("short", scan[:10]), ("whole", scan)]):
    ...     print(key, outcome)
    short The scan has fewer than 50 frames.
    whole [1. 3.]
    """

    @property
    def input(self) -> Input:
        """The kind of `Scan` that the model reads: ``"regions"``, ``"volume"`` or ``"grayordinates"``."""

    @property
    def width(self) -> int:
        """The length of an embedding."""

    @property
    def batch_size(self) -> int:
        """The most windows worth encoding at once."""

    @property
    def fingerprint(self) -> dict[str, str]:
        """All that decides the embedding of a given scan, such as a hash of the weights.

        Cached embeddings are used again for as long as it stays the same. It leaves the site, to be compared with the
        other sites', so it must hold no path, no device and nothing private.
        """

    def windows(self, scan: Scan) -> Iterable[Array]:
        """Cut a scan into the pieces that the model reads.

        Parameters
        ----------
        scan
            One run, of the kind that `input` names. It must be left unchanged.

        Returns
        -------
        iterable of ndarray
            The windows, ready for `encode`.

        Raises
        ------
        InputError
            The scan cannot be used. It is skipped, and the message goes into the site's quality table.
        """

    def encode(self, windows: Array) -> Array:
        """Embed a batch of windows.

        Parameters
        ----------
        windows
            Up to `batch_size` windows of one shape, stacked along a new first axis. They may be from several scans.

        Returns
        -------
        ndarray
            Shape (windows, width).

        Raises
        ------
        MemoryError
            The batch is too large. It is tried again with half as many windows.
        """
