"""Reading NIfTI files: small ones whole, and scans a frame at a time."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from fedaudit.config.scans import LONGEST_TR, SHORTEST_TR
from fedaudit.embedding.scans.grid import Grid
from fedaudit.inputs.limits import INFLATING
from fedaudit.inputs.scans import UnusableScan

_DAMAGE = (OSError, EOFError, ValueError, ImageFileError, HeaderDataError, zlib.error, INFLATING)
# By the time bits of xyzt_units. Many tools leave the unit unset (0) and mean seconds.
_UNITS = {0: (1, "(no unit)"), 8: (1, "s"), 16: (1e-3, "ms"), 24: (1e-6, "µs")}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise UnusableScan(path, "the file is missing, a link to nothing, or not readable by you") from None
    except _DAMAGE as error:
        raise UnusableScan(path, f"the file is truncated or corrupt ({error}); copy it again") from None


def _open(path: Path) -> tuple[Any, Grid]:
    with _reading(path):
        image = nib.load(path)
    if not isinstance(image, nib.Nifti1Image) or image.get_data_dtype().kind not in "iuf":
        raise UnusableScan(path, "the file is not a NIfTI volume of real numbers")
    affine = np.asarray(image.affine)
    placed = image.header["sform_code"] or image.header["qform_code"]
    if not (placed and np.isfinite(affine).all() and np.linalg.det(affine)):
        raise UnusableScan(path, "the header has no usable sform or qform, so left and right are unknown")
    return image, Grid.of(image.shape, affine)


def read_volume(path: Path) -> tuple[NDArray[np.float64], Grid]:
    """Read a mask or an atlas as one vector, with NaN as 0."""
    image, grid = _open(path)
    if len(image.shape) < 3 or np.prod(image.shape) != grid.size:
        raise UnusableScan(path, f"one 3D volume is needed, but the image has shape {image.shape}")
    with _reading(path):
        return np.nan_to_num(image.get_fdata().ravel(order="F")), grid


class Bold:
    """A 4D scan, of which only the header is read until its frames are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._image, self.grid = _open(path)
        if len(self._image.shape) != 4 or min(self._image.shape) < 1:
            raise UnusableScan(path, f"a 4D scan is needed, but the image has shape {self._image.shape}")
        self.length = int(self._image.shape[3])

    def tr(self) -> float:
        """The header's repetition time in seconds."""
        value = float(self._image.header["pixdim"][4])
        code = int(self._image.header["xyzt_units"]) & 0b111000
        factor, unit = _UNITS.get(code, (0, "(not a time)"))
        # 1 without a unit is what writers put when they were never told the TR.
        is_placeholder = value == 1 and code == 0
        if is_placeholder or not SHORTEST_TR <= value * factor <= LONGEST_TR:
            raise UnusableScan(
                self.path,
                f"the header's TR of {value:g} {unit} is not credible; "
                "set tr in the site file, or RepetitionTime in a JSON sidecar",
            )
        return round(value * factor, 6)

    def frames(self, skip: int) -> Iterator[NDArray[np.floating]]:
        """Yield each frame after the first ``skip`` as a vector, in one pass over the file."""
        stored = self._image.dataobj
        size = self.grid.size * stored.dtype.itemsize
        # Inflating is most of the work, and ISA-L does it faster than zlib.
        opener: Any = igzip.open if self.path.suffix.lower() == ".gz" else open
        with _reading(self.path), opener(self.path, "rb") as stream:
            stream.seek(stored.offset)
            for number in range(self.length):
                data = stream.read(size)
                if len(data) < size:
                    raise EOFError(f"it ends in frame {number + 1} of {self.length}")
                if number >= skip:
                    frame = np.frombuffer(data, stored.dtype)
                    if (stored.slope, stored.inter) == (1, 0):
                        yield frame.astype(np.result_type(frame, np.float32), copy=False)
                    else:
                        yield frame * np.float64(stored.slope) + stored.inter
            # gzip verifies its checksum only at the end. Without this, a flipped bit would pass for signal.
            stream.read()
