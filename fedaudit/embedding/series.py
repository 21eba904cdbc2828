"""The hand-made feature sets that region time series give: FNC and ALFF."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.embedding.ahead import read_ahead
from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.timeseries import Series, read_series

FNC, ALFF = "fnc", "alff"
BAND = (0.01, 0.08)

Floats = NDArray[np.float64]


def flat_regions(series: Floats) -> NDArray[np.bool_]:
    return (series == series[0]).all(axis=0)


def fnc(series: Floats) -> Floats:
    """Pearson's r for each pair of regions, as the upper triangle. A flat region gives 0."""
    centred = series - series.mean(axis=0)
    products = centred.T @ centred
    scale = 1 / np.where(flat_regions(series), np.inf, np.sqrt(products.diagonal()))
    return (products * scale * scale[:, None]).take(_upper_triangle(len(scale)))


@lru_cache(maxsize=2)
def _upper_triangle(width: int) -> NDArray[np.intp]:
    return np.flatnonzero(~np.tri(width, dtype=bool))


def alff(series: Floats, tr: float) -> Floats:
    """The mean over 0.01–0.08 Hz of the root of the power spectral density, which scan length does not scale."""
    cosine, sine = _band(len(series), tr) @ (series - series.mean(axis=0))
    return np.sqrt(cosine**2 + sine**2).mean(axis=0)


@lru_cache(maxsize=16)
def _band(frames: int, tr: float) -> Floats:
    """The band's rows of the Fourier transform, scaled to a density. They are few, so this is quicker than an FFT."""
    bins = np.arange(frames // 2 + 1)
    frequencies = bins / (frames * tr)
    # A bin that lies on an edge counts, whichever way its frequency was rounded.
    inside = (frequencies >= BAND[0] - 1e-12) & (frequencies <= BAND[1] + 1e-12)
    if not inside.any():
        raise InputError(f"{frames} frames at a TR of {tr:g} s hold no frequency from {BAND[0]} to {BAND[1]} Hz.")
    angles = 2 * np.pi / frames * (np.outer(bins[inside], np.arange(frames)) % frames)
    sides = np.where(2 * bins[inside] == frames, 1, 2)
    return np.array([np.cos(angles), np.sin(angles)]) * np.sqrt(sides * tr / frames)[:, None]


def column_names(feature_set: str, regions: Sequence[str]) -> tuple[str, ...]:
    """A pair has one name, such as ``2~10``, in whichever order a site's files hold the regions."""
    if feature_set != FNC:
        return tuple(regions)
    pairs = combinations([(len(region) * region.isdecimal(), region) for region in regions], 2)
    return tuple(f"{a[1]}~{b[1]}" if a < b else f"{b[1]}~{a[1]}" for a, b in pairs)


class Regions:
    """Holds every file of a node to the regions of the first, matching by name where files have names."""

    def __init__(self) -> None:
        self.names: tuple[str, ...] = ()
        self._first = Path()
        self._named = False

    def align(self, series: Series, path: Path) -> Floats:
        width = series.values.shape[1]
        if not self.names:
            self.names = series.regions or tuple(str(number + 1) for number in range(width))
            self._first, self._named = path, bool(series.regions)
            if len(set(self.names)) < width:
                raise InputError(f"{path} gives two regions the same name.")
        if width != len(self.names):
            raise InputError(f"{path} has {width} regions, but {self._first} has {len(self.names)}.")
        if not (series.regions and self._named) or series.regions == self.names:
            return series.values
        key = str.casefold if len(set(map(str.casefold, self.names))) == width else str.strip
        place = {key(name): number for number, name in enumerate(series.regions)}
        if absent := [name for name in self.names if key(name) not in place]:
            raise InputError(f"{path} lacks the region {absent[0]}, which {self._first} has.")
        return series.values[:, [place[key(name)] for name in self.names]]


def series_features(
    files: Mapping[str, Sequence[Path]], trs: Mapping[str, float | None], wanted: Collection[str]
) -> tuple[dict[str, FeatureSet], list[str]]:
    """FNC and ALFF of each participant, averaged over their runs, with notes for the operator."""
    regions = Regions()
    rows: dict[str, dict[str, Floats]] = {name: {} for name in wanted}
    notes: list[str] = []
    lengths: dict[str, float] = {}

    def read(participant: str) -> list[Series]:
        return [read_series(path) for path in files[participant]]

    def use(participant: str, series: list[Series]) -> None:
        runs = list(map(regions.align, series, files[participant]))
        lengths[participant] = sum(map(len, runs)) / len(runs)
        if flat := int(np.any([flat_regions(run) for run in runs], axis=0).sum()):
            notes.append(f"Participant {participant} has no signal in {flat} of {len(regions.names)} regions.")
        if FNC in rows:
            rows[FNC][participant] = np.mean([fnc(run) for run in runs], axis=0)
        if ALFF in rows and (tr := trs[participant]):
            try:
                rows[ALFF][participant] = np.mean([alff(run, tr) for run in runs], axis=0)
            except InputError as error:
                raise InputError(f"Participant {participant} has no ALFF: {error}") from None

    # Unpacking and parsing leave the interpreter free, so readers share the cores. A series is too small to count.
    read_ahead(files, lambda _: 0, read, use)
    features = {}
    for name, own in rows.items():
        columns = column_names(name, regions.names)
        values = np.array([*own.values()]).reshape(len(own), len(columns))
        features[name] = FeatureSet(tuple(own), columns, values, frames=np.array([lengths[one] for one in own]))
    return features, notes
