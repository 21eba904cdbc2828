"""Reading CIFTI-2 files through nibabel. Their axes are told apart by kind, never by their order or their length."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from nibabel.cifti2.cifti2 import Cifti2Image
from nibabel.cifti2.cifti2_axes import BrainModelAxis, LabelAxis, ParcelsAxis, ScalarAxis, SeriesAxis
from numpy.typing import NDArray

from fedaudit.config.scans import LONGEST_TR, SHORTEST_TR
from fedaudit.errors import InputError
from fedaudit.inputs.limits import check_bytes, check_shape, opened, seekable
from fedaudit.inputs.scans import UnusableScan
from fedaudit.inputs.tables import label

Kind = Literal["dtseries", "ptseries", "dlabel"]
_AXES: dict[Kind, tuple[type, type]] = {
    "dtseries": (SeriesAxis, BrainModelAxis),
    "ptseries": (SeriesAxis, ParcelsAxis),
    "dlabel": (LabelAxis, BrainModelAxis),
}
_WORDS: dict[type, str] = {
    SeriesAxis: "frames",
    BrainModelAxis: "grayordinates",
    ParcelsAxis: "parcels",
    LabelAxis: "label maps",
    ScalarAxis: "scalar maps",
}
_ADVICE: dict[tuple[type, ...], str] = {
    (SeriesAxis, BrainModelAxis): " To read dense series, end the pattern in .dtseries.nii.",
    (SeriesAxis, ParcelsAxis): " To read parcellated series, give them as timeseries.",
}
# What Workbench writes when it was never told the TR.
_PLACEHOLDER_TR = 1.0
_ROUNDING_OF_A_TR = 0.01


class Cifti:
    """An open file, seen as rows of frames or of label maps, and columns of grayordinates or of parcels."""

    def __init__(self, path: Path, image: Any, kind: Kind) -> None:
        self.path = path
        self._stored = image.dataobj
        axes = [image.header.get_axis(number) for number in range(image.ndim)]
        found = tuple(map(type, axes))
        wanted = _AXES[kind]
        if found not in (wanted, wanted[::-1]):
            raise UnusableScan(
                path,
                f"it holds {' by '.join(_WORDS[axis] for axis in found)}, where a .{kind}.nii file has "
                f"{' by '.join(_WORDS[axis] for axis in wanted)}.{_ADVICE.get(found, '')}".removesuffix("."),
            )
        if tuple(map(len, axes)) != self._stored.shape:
            raise ValueError("its axes do not fit its data")
        if self._stored.dtype.kind not in "iuf":
            raise UnusableScan(path, "the file does not hold real numbers")
        self._is_transposed = found != wanted
        self.rows, self.columns = axes[::-1] if self._is_transposed else axes

    def values(self, columns: slice = slice(None)) -> NDArray[np.float64]:
        """Read these columns, with all their rows."""
        with _reading(self.path):
            stored = self._stored[columns, :].T if self._is_transposed else self._stored[:, columns]
        return np.array(stored, np.float64, order="C")

    def tr(self, stated: float | None) -> float:
        """The seconds between frames, by the series axis. The ``stated`` TR counts only where that is unset."""
        step = round(float(self.rows.step), 6)
        unit = str(self.rows.unit).lower()
        is_credible = unit == "second" and SHORTEST_TR <= step <= LONGEST_TR
        if stated and (not is_credible or step == _PLACEHOLDER_TR):
            return stated
        if not is_credible:
            raise UnusableScan(
                self.path, f"the series axis has a step of {step:g} {unit}, which is no TR; set tr in the site file"
            )
        if stated and not math.isclose(stated, step, rel_tol=_ROUNDING_OF_A_TR):
            raise UnusableScan(
                self.path,
                f"the series axis gives a TR of {step:g} s, but the sidecar, the site file or the participants' "
                f"column tr gives {stated:g} s; correct whichever is wrong",
            )
        return step


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # nibabel and its XML parser fail in many ways on a damaged file
        raise UnusableScan(
            path,
            f"the file is truncated, corrupt or not CIFTI-2 ({error}); "
            "copy it again, or convert CIFTI-1 with wb_command -file-convert",
        ) from None


@contextmanager
def open_cifti(path: Path, kind: Kind) -> Iterator[Cifti]:
    """Read the header of a file of this kind. Raises ``InputError`` if it is damaged, too large or of another kind."""
    with opened(path) as file:
        with _reading(path):
            stream: Any = seekable(path, file)
            holder = Cifti2Image.make_file_map({"image": stream})
            image: Any = Cifti2Image.from_file_map(holder, mmap=False)
            declared = math.prod(image.shape) * image.get_data_dtype().itemsize
            check_bytes(path, declared, declared)
            cifti = Cifti(path, image, kind)
        yield cifti


def read_parcellated(path: Path, stated_tr: float | None) -> tuple[tuple[str, ...], NDArray[np.float64], float]:
    """The parcels' names, their series as (frames, parcels), and the TR."""
    with open_cifti(path, "ptseries") as cifti:
        check_shape(path, len(cifti.rows), len(cifti.columns))
        return tuple(label(str(name)) for name in cifti.columns.name), cifti.values(), cifti.tr(stated_tr)
