"""The arrays of a binary file, by name."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs.limits import check_archive, check_shape, format_of, opened, seekable

ARRAYS = (".npy", ".npz")


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays of an npz file by name, or that of an npy file under ``values``."""
    with opened(path) as packed:
        try:
            file = seekable(path, packed)
            if format_of(path) == ".npy":
                return {"values": _array(file, path)}
            check_archive(path, file)
            with zipfile.ZipFile(file) as archive:
                return {name.removesuffix(".npy"): _array(archive.open(name), path) for name in archive.namelist()}
        except (ValueError, RuntimeError, MemoryError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot read {path} as NumPy arrays: {error}") from None


def _array(file: Any, path: Path) -> NDArray[Any]:
    """The header is checked first, as NumPy would set aside whatever memory it claims."""
    npy: Any = np.lib.format
    if npy.read_magic(file) == (1, 0):
        shape, _, dtype = npy.read_array_header_1_0(file)
    else:
        shape, _, dtype = npy.read_array_header_2_0(file)
    check_shape(path, shape[0] if shape else 1, math.prod(shape[1:]))
    if dtype.hasobject:
        raise InputError(
            f"{path} holds Python objects, and loading those could run code. Save ids as np.array(ids, dtype=str)."
        )
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
