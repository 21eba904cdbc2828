"""The arrays of a binary file, by name."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs.binary.allowance import Allowance
from fedaudit.inputs.binary.hdf5 import read_hdf5
from fedaudit.inputs.binary.matlab import read_matlab
from fedaudit.inputs.binary.npy import read_npy, read_npz
from fedaudit.inputs.binary.tensors import read_safetensors, read_torch
from fedaudit.inputs.limits import format_of, opened, seekable

Arrays = dict[str, NDArray[Any]]
UNNAMED = "values"
"""The name of an array that is alone in its file and has none."""

_FORMATS: dict[str, tuple[str, Callable[[IO[bytes], Allowance], Any]]] = {
    ".npy": ("NumPy arrays", read_npy),
    ".npz": ("NumPy arrays", read_npz),
    ".mat": ("a MATLAB file (if it is text, name it .txt)", read_matlab),
    ".h5": ("HDF5", read_hdf5),
    ".hdf5": ("HDF5", read_hdf5),
    ".hdf": ("HDF5", read_hdf5),
    ".safetensors": ("safetensors", read_safetensors),
    ".pt": ("torch's tensors", read_torch),
    ".pth": ("torch's tensors", read_torch),
}
ARRAYS = tuple(_FORMATS)
"""The extensions of the files that hold arrays."""


def read_arrays(path: Path) -> Arrays:
    """Read all arrays of a file, with their axes as the program that saved them shows them.

    Members of groups, structs and dicts are named like ``group/member``. The items of a list or a cell array are
    stacked along a new first axis if they are alike. Text is an array of ``str``. Anything else is an empty array.

    Raises
    ------
    InputError
        The file is damaged, is past a limit, points to other files, or could run code.
    """
    description, read = _FORMATS[format_of(path)]
    with opened(path) as file:
        try:
            content = read(seekable(path, file), Allowance(path))
            return {name or UNNAMED: array for name, array in _named("", content)}
        except (InputError, MemoryError):
            raise
        except Exception as error:  # these libraries fail in many ways on a damaged file
            raise InputError(f"Cannot read {path} as {description}: {error}") from None


def _named(name: str, content: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(content, np.ndarray) and content.dtype.names:
        content = {field: content[field] for field in content.dtype.names}
    elif isinstance(content, np.ndarray) and content.dtype.hasobject:
        content = list(content.ravel())
    if isinstance(content, Mapping):
        for key, member in content.items():
            yield from _named(f"{name}/{key}" if name else str(key), member)
    elif isinstance(content, list):
        yield from _stacked(name, content)
    else:
        yield name, _plain(content)


def _stacked(name: str, items: list[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    """A list of records, such as ``[{"id": ..., "cls": ...}, ...]``, gives an array for each of their fields."""
    records = [dict(_named(name, item)) for item in items]
    if not records or any(record.keys() != records[0].keys() for record in records):
        yield name, np.empty(0)
        return
    for field in records[0]:
        arrays = [record[field].squeeze() for record in records]
        if len({array.shape for array in arrays}) == 1:
            yield field, np.stack(arrays)
        else:
            yield from ((f"{field}[{place}]", array) for place, array in enumerate(arrays))


def _plain(content: Any) -> NDArray[Any]:
    array = np.asarray(content)
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "replace")
    return np.empty(0) if array.dtype.hasobject else array
