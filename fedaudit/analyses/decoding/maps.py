"""Decoding on the brain: an image of the best regions' R², and nilearn's picture of it."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedaudit.analyses.decoding.compute import Decoded, Decoding
from fedaudit.errors import printable
from fedaudit.files import file_name
from fedaudit.inputs.regions import read_atlas
from fedaudit.plots.charts import Chart, style, to_svg
from fedaudit.plots.theme import WIDTH
from fedaudit.results.labels import stamp
from fedaudit.results.schema import Results
from fedaudit.results.words import state

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHARE_SHOWN = 0.3
_HEIGHT = 180


@dataclass(frozen=True)
class BrainMap:
    """The picture of one decoding."""

    title: str
    svg: bytes


def has_atlas(results: Results) -> bool:
    """Whether the study's atlas is on this machine. Without it there are no maps."""
    atlas = results.study.regions.atlas
    return atlas is not None and atlas.is_file()


def write_maps(results: Results, folder: Path) -> list[BrainMap]:
    """For each decoding of regions, write an image with the R² of the best 30 % of them, and its picture."""
    if not has_atlas(results):
        return []
    maps = []
    for row, image in _images(results):
        name, title = _name_and_title(row)
        with style():
            svg = to_svg(_glass_brain(image, f"R² of {title}"), stamp(results)).encode()
        folder.mkdir(exist_ok=True)
        image.to_filename(folder / file_name(f"{name}.nii.gz"))
        (folder / file_name(f"{name}.svg")).write_bytes(svg)
        maps.append(BrainMap(title, svg))
    return maps


def map_charts(results: Results) -> Iterator[Chart]:
    """The pictures of `write_maps`, as charts of the group "map"."""
    if has_atlas(results):
        for row, image in _images(results):
            name, title = _name_and_title(row)
            yield Chart("map", name, _glass_brain(image, f"R² of {title}"))


def _name_and_title(row: Decoding) -> tuple[str, str]:
    name = f"{row.target}_from_{row.features}_{row.harmonization}"
    return name, printable(f"{row.target} from {row.features}, {state(row.harmonization)}")


def _images(results: Results) -> Iterator[tuple[Decoding, Any]]:
    """Each decoding of regions, with a NIfTI image that holds the R² of its best regions and 0 elsewhere."""
    import nibabel  # Imported here so that nodes start without it.

    assert results.study.regions.atlas
    atlas, affine = read_atlas(results.study.regions.atlas)
    for decoded in results.rows(Decoded):
        if not decoded.labels:
            continue
        for row in results.rows(Decoding, target=decoded.target):
            ranked = sorted((r2, label) for r2, label in zip(row.r2, decoded.labels, strict=True) if r2 is not None)
            n_shown = math.ceil(_SHARE_SHOWN * len(ranked))
            volume = np.zeros(atlas.shape, np.float32)
            for r2, label in ranked[-n_shown:]:
                volume[atlas == label] = r2
            yield row, nibabel.Nifti1Image(volume, affine)


def _glass_brain(image: Any, title: str) -> "Figure":
    """The outline ships with nilearn, so nothing is downloaded. An R² under 0 is no success, and is not drawn."""
    # Imported here because they take seconds, and most runs have no map.
    from nilearn.image import new_img_like
    from nilearn.plotting import plot_glass_brain

    from fedaudit.plots.sheet import Sheet

    values = np.maximum(image.get_fdata(), 0)
    shown = values[values > 0] if values.any() else np.array([0.01])
    # The scale starts below the lowest value, whose colour would otherwise be too pale to see.
    scale_start = max(shown.min() - 0.25 * np.ptp(shown) - 0.005, 0)
    sheet = Sheet(title, _HEIGHT)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*[Ee]mpty mask")
        plot_glass_brain(
            new_img_like(image, values),
            display_mode="lyrz",
            figure=sheet.figure,
            axes=sheet.axes(0, 0, WIDTH - 10, _HEIGHT),
            threshold=1e-9,
            cmap="YlOrRd",
            vmin=scale_start,
            vmax=shown.max(),
            colorbar=True,
            resampling_interpolation="nearest",
        )
    return sheet.figure
