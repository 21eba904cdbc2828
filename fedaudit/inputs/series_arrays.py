"""Finding the time series among the arrays of a binary file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.inputs.arrays import Arrays, read_arrays
from fedaudit.inputs.tables import folded, label

_DPABI = "roisignals"
_USUAL_NAMES = (_DPABI, "timeseries", "timecourses", "ts", "tc")
_CONN_CONFOUND = re.compile(r"Gr[ae]y Matter|White Matter|CSF|realignment|scrubbing|QC_.*|QA_.*|Effect of .*")


@dataclass(frozen=True)
class SeriesArray:
    values: NDArray[np.float64]
    regions: tuple[str, ...] | None
    has_frames_as_rows: bool
    """Whether the file shows that. If not, ``values`` are as they were stored."""
    account: str


def read_series_array(path: Path) -> SeriesArray:
    """Take the file's one matrix, or among several the one that is named as a series, with its regions' names."""
    arrays = read_arrays(path)
    if _is_conn(arrays):
        return _from_conn(arrays, path)
    name = _name_of_the_series(arrays, path)
    values = arrays[name].squeeze().astype(np.float64)
    rows, columns = values.shape
    for_columns = _labels(arrays, columns)
    for_rows = _labels(arrays, rows)
    if for_columns and not for_rows:
        return SeriesArray(values, for_columns, True, "The series are arrays, with a name for each column.")
    if for_rows and not for_columns:
        account = "The series are arrays with a name for each row, so rows are taken as regions."
        return SeriesArray(np.ascontiguousarray(values.T), for_rows, True, account)
    account = "The series are arrays without names, and rows are taken as frames."
    return SeriesArray(values, None, folded(name) == _DPABI, account)


def _name_of_the_series(arrays: Arrays, path: Path) -> str:
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "fiu"}
    matrices = [name for name, array in numeric.items() if array.squeeze().ndim == 2]
    if len(matrices) > 1:
        matrices = [name for name in matrices if folded(name.rpartition("/")[2]) in _USUAL_NAMES]
    if len(matrices) != 1:
        found = listing(f"{name} {array.shape}" for name, array in numeric.items())
        raise InputError(
            f"{path} must hold one matrix of frames by regions. It holds {found or 'no numbers'}. "
            "Save the series alone, or under the name timeseries."
        )
    return matrices[0]


def _labels(arrays: Arrays, count: int) -> tuple[str, ...] | None:
    """The file's list of ``count`` names, if it has just one."""
    lists = [array for array in arrays.values() if array.dtype.kind == "U" and array.size == count]
    return tuple(map(label, lists[0].ravel().tolist())) if len(lists) == 1 else None


def _is_conn(arrays: Arrays) -> bool:
    variables = {name.partition("[")[0] for name in arrays}
    has_conn_variables = not variables.isdisjoint({"xyz", "conditionweights"})
    return "names" in arrays and "data" in variables and (has_conn_variables or "data[0]" in arrays)


def _from_conn(arrays: Arrays, path: Path) -> SeriesArray:
    """CONN keeps a cell for each region and each confound, with the frames of all conditions."""
    cells = _cells(arrays, "data")
    names = arrays["names"].ravel().tolist()
    if len(names) != len(cells):
        raise InputError(f"{path} has {len(names)} names for {len(cells)} cells of data. Save the series as a matrix.")
    signals = []
    regions = []
    for name, cell in zip(map(str, names), cells, strict=True):
        if cell.size and not _CONN_CONFOUND.fullmatch(name):
            signals.append(cell.reshape(len(np.atleast_1d(cell)), -1)[:, 0])  # the mean, before any further components
            regions.append(label(name))
    if len(set(map(len, signals))) != 1:
        raise InputError(f"{path} has no regions with the same number of frames. Save the series as a matrix.")
    values = np.column_stack(signals).astype(np.float64)
    account = "The series are CONN's. Its tissue signals and confounds are passed over."
    weights = _cells(arrays, "conditionweights")
    if weights and weights[0].size == len(values):
        values = values[weights[0].ravel() > 0]
        account += " So are frames outside the condition."
    return SeriesArray(values, tuple(regions), True, account)


def _cells(arrays: Arrays, variable: str) -> list[NDArray[Any]]:
    """The items of a MATLAB cell array, which `read_arrays` has stacked if they are alike and numbered if not."""
    if variable in arrays:
        return list(arrays[variable])
    return [array for name, array in arrays.items() if re.fullmatch(rf"{variable}\[\d+\]", name)]
