"""Holding all time series of a node to one order of regions."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, Problems
from fedaudit.inputs import orientation
from fedaudit.inputs.scans import BoldRun
from fedaudit.inputs.timeseries import Series, read_series


class RegionOrder:
    """The regions of one file, to which a node's other files are held. They are matched by name if they have names."""

    def __init__(self, series: Series, path: Path) -> None:
        width = series.values.shape[1]
        self.names = series.regions or tuple(str(number + 1) for number in range(width))
        self.account = series.account
        self._path = path
        self._frames = len(series.values)
        self._has_header = bool(series.regions)
        if len(set(self.names)) < width:
            raise InputError(f"{path} gives two regions the same name.")

    @classmethod
    def of_first_readable(cls, runs: Iterable[BoldRun]) -> "RegionOrder":
        """Take the order from the first of ``runs`` that can be used. If none can, say what is wrong with each."""
        problems = Problems()
        for run in runs:
            with problems.noting():
                return cls(read_series(run.bold, run.tr), run.bold)
        raise problems.error()

    def align(self, series: Series, path: Path) -> NDArray[np.float64]:
        """The values of ``series``, which was read from ``path``, with their columns in this order."""
        width = series.values.shape[1]
        if width != len(self.names):
            if len(series.values) == self._frames and not orientation.names_regions(series.regions):
                raise InputError(
                    f"{path} has {width} regions, but {self._path} has {len(self.names)}. Both have {self._frames} "
                    "rows. If they have a row for each region, save them with a row for each frame."
                )
            raise InputError(f"{path} has {width} regions, but {self._path} has {len(self.names)}.")
        if not series.regions or not self._has_header or series.regions == self.names:
            return series.values
        # Case is ignored, unless it is all that tells two regions apart.
        case_matters = len({name.casefold() for name in self.names}) < width
        key = str.strip if case_matters else str.casefold
        places = {key(name): place for place, name in enumerate(series.regions)}
        for name in self.names:
            if key(name) not in places:
                raise InputError(f"{path} lacks the region {name}, which {self._path} has.")
        return series.values[:, [places[key(name)] for name in self.names]]
