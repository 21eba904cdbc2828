"""NumPy's files."""

import threading
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs.binary.allowance import Allowance
from fedaudit.inputs.limits import check_archive

ONE_AT_A_TIME = threading.Lock()
"""NumPy reads a header with Python's parser, which in Python 3.11 can fail if two threads use it at once."""


def read_npy(file: IO[bytes], allowance: Allowance) -> NDArray[Any]:
    with ONE_AT_A_TIME:
        return _read_npy(file, allowance)


def _read_npy(file: IO[bytes], allowance: Allowance) -> NDArray[Any]:
    """The header is checked first, as NumPy would set aside whatever memory it claims."""
    npy: Any = np.lib.format
    if npy.read_magic(file) == (1, 0):
        shape, _, dtype = npy.read_array_header_1_0(file)
    else:
        shape, _, dtype = npy.read_array_header_2_0(file)
    allowance.claim(shape, dtype.itemsize)
    if dtype.hasobject:
        raise InputError(
            f"{allowance.path} holds Python objects, and loading those could run code. "
            "Save ids as np.array(ids, dtype=str), and a dict as np.savez(file, **arrays)."
        )
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def read_npz(file: IO[bytes], allowance: Allowance) -> dict[str, NDArray[Any]]:
    check_archive(allowance.path, file)
    with zipfile.ZipFile(file) as archive:
        return {name.removesuffix(".npy"): read_npy(archive.open(name), allowance) for name in archive.namelist()}
