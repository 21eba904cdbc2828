"""HDF5 files, which include MATLAB's v7.3."""

import math
from typing import IO, Any

import numpy as np

from fedaudit.errors import InputError
from fedaudit.inputs.binary.allowance import Allowance

_MATLAB_INTERNALS = ("#refs#", "#subsystem#")
_BYTES_OF_A_NODE = 256
"""Less than a group or a dataset takes in memory. Counting it ends a walk through links that fan out for ever."""


def read_hdf5(file: IO[bytes], allowance: Allowance) -> Any:
    import h5py

    with h5py.File(file, "r") as root:
        return _content(root, allowance)


def _content(node: Any, allowance: Allowance) -> Any:
    import h5py

    allowance.claim_bytes(_BYTES_OF_A_NODE)
    if "pandas_type" in node.attrs:
        raise InputError(f"{allowance.path} is in pandas's own layout of HDF5. Save the table with to_parquet.")
    if "MATLAB_object_decode" in node.attrs or "MATLAB_empty" in node.attrs:
        return None
    if isinstance(node, h5py.Dataset):
        return _dataset(node, allowance)
    if not isinstance(node, h5py.Group):
        return None
    members = {}
    for name in node:
        link = node.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            raise _points_elsewhere(name, allowance)
        # A soft link is a second name for something that is read under its first.
        if isinstance(link, h5py.HardLink) and name not in _MATLAB_INTERNALS:
            members[name] = _content(node[name], allowance)
    if "MATLAB_sparse" in node.attrs:
        return _dense(members, int(node.attrs["MATLAB_sparse"]), allowance)
    return members


def _dataset(dataset: Any, allowance: Allowance) -> Any:
    import h5py

    if dataset.external or dataset.is_virtual:
        raise _points_elsewhere(dataset.name, allowance)
    if dataset.shape is None:
        return None
    allowance.claim(dataset.shape, dataset.dtype.itemsize)
    if dataset.chunks:  # a chunk is unpacked whole, even if it is larger than the array
        allowance.claim_bytes(max(0, math.prod(dataset.chunks) - dataset.size) * dataset.dtype.itemsize)
    values = np.asarray(dataset[()])
    if h5py.check_ref_dtype(dataset.dtype):  # MATLAB's cells, and the fields of its arrays of structs
        return [_content(dataset.file[reference], allowance) for reference in values.ravel()]
    matlab_class = dataset.attrs.get("MATLAB_class")
    if matlab_class is None:
        return values
    values = values.T  # MATLAB stores columns first
    if matlab_class in (b"char", "char"):
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
    return values


def _dense(members: dict[str, Any], n_rows: int, allowance: Allowance) -> Any:
    """A sparse matrix of MATLAB's, with its zeros written out."""
    entries_in_column = np.diff(members["jc"].astype(np.int64))
    rows = members.get("ir", np.empty(0, int))
    shape = (n_rows, len(entries_in_column))
    allowance.claim(shape, 8)
    if entries_in_column.sum() != len(rows):
        raise ValueError("a sparse matrix is damaged")
    matrix = np.zeros(shape)
    matrix[rows, np.repeat(np.arange(shape[1]), entries_in_column)] = members.get("data", 0)
    return matrix


def _points_elsewhere(name: str, allowance: Allowance) -> InputError:
    return InputError(
        f"{allowance.path} keeps {name} in another file, and only the files that you name are read. "
        "Give that file, or save a copy that holds the data itself."
    )
