"""MATLAB's files. SciPy reads those up to v7, and v7.3 is HDF5."""

import struct
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from isal import isal_zlib

from fedaudit.inputs.binary.allowance import Allowance
from fedaudit.inputs.binary.hdf5 import read_hdf5
from fedaudit.inputs.limits import MIB

_HEADER_BYTES = 128
# The types of an element, and the classes of an array, in MathWorks's "MAT-File Format".
_MATRIX = 14
_COMPRESSED = 15
_PLAIN_TYPES = (1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18)
_CONTAINER_CLASSES = (1, 2, 3, 16, 17)
_SPARSE_CLASS = 5
_OPAQUE_CLASS = 17
_COMPLEX_FLAG = 0x800


def read_matlab(file: IO[bytes], allowance: Allowance) -> Any:
    from scipy.io import matlab

    generation, _ = matlab.matfile_version(file)
    if generation == 2:
        return read_hdf5(file, allowance)
    if generation == 1:
        header = file.read(_HEADER_BYTES)
        byte_order = "<" if header.endswith(b"IM") else ">"
        _check_elements(memoryview(file.read()), byte_order, allowance)
    else:
        for _, shape, _ in matlab.whosmat(file):
            allowance.claim(shape, 8)
    with warnings.catch_warnings(action="error", category=matlab.MatReadWarning):
        variables = matlab.loadmat(file)
    return {name: _content(value, allowance) for name, value in variables.items() if not name.startswith("__")}


def _content(value: Any, allowance: Allowance) -> Any:
    """Structs become dicts, and cells lists. Objects, such as tables and strings, are not read."""
    from scipy import sparse

    if sparse.issparse(value):
        allowance.claim(value.shape, 8)
        matrix = value.tocsc()
        matrix.check_format()
        return matrix.toarray()
    if type(value) is not np.ndarray:
        return None
    if value.dtype.names:
        fields = {name: _content(value[name], allowance) for name in value.dtype.names}
        return {name: cells[0] for name, cells in fields.items()} if value.size == 1 else fields
    if value.dtype.hasobject:
        return [_content(cell, allowance) for cell in value.ravel(order="F")]
    return value


def _check_elements(content: memoryview, byte_order: str, allowance: Allowance) -> None:
    """Go through the file's tags. SciPy trusts them: it sets aside what they claim, and crashes on an unknown type."""
    for kind, body in _elements(content, byte_order):
        if kind == _COMPRESSED:
            kind, body = next(_elements(_inflated(body, allowance), byte_order))
        if kind == _MATRIX:
            _check_array(body, byte_order, allowance)


def _check_array(body: memoryview, byte_order: str, allowance: Allowance) -> None:
    parts = list(_elements(body, byte_order))
    if not parts:
        return
    (flags,) = struct.unpack_from(f"{byte_order}I", parts[0][1])
    array_class = flags & 0xFF
    is_container = array_class in _CONTAINER_CLASSES
    if array_class != _OPAQUE_CLASS:
        shape = np.frombuffer(parts[1][1], f"{byte_order}u4").tolist()
        allowance.claim(shape, 8 if is_container else 0)
    if not is_container:
        n_parts = 6 if array_class == _SPARSE_CLASS else 4
        if flags & _COMPLEX_FLAG:
            n_parts += 1
        if len(parts) != n_parts:
            raise ValueError("an array is damaged")
    for kind, part in parts:
        if kind == _MATRIX and is_container:
            _check_array(part, byte_order, allowance)
        elif kind not in _PLAIN_TYPES:
            raise ValueError("an array is damaged")


def _elements(content: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    """The type and the bytes of each element."""
    start = 0
    while start + 8 <= len(content):
        kind, size = struct.unpack_from(f"{byte_order}II", content, start)
        if kind >> 16:  # a small element, whose type and size share four bytes
            yield kind & 0xFFFF, content[start + 4 : start + 4 + (kind >> 16)]
            start += 8
            continue
        body = content[start + 8 : start + 8 + size]
        if len(body) < size and kind != _MATRIX:
            raise ValueError("it is cut short")
        yield kind, body
        padding = 0 if kind == _COMPRESSED else -size % 8
        start += 8 + size + padding


def _inflated(packed: memoryview, allowance: Allowance) -> memoryview:
    inflater = isal_zlib.decompressobj()
    unpacked = bytearray()
    step = MIB // 64  # which cannot unpack to much more than 16 MiB
    for start in range(0, len(packed), step):
        block = inflater.decompress(packed[start : start + step])
        allowance.claim_bytes(len(block))
        unpacked += block
    return memoryview(unpacked)
