"""Decoding on the brain: an image of the best regions' R², and nilearn's picture of it."""

import io
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedaudit.analyses.decoding.compute import Decoded, Decoding
from fedaudit.files import file_name
from fedaudit.inputs.regions import read_atlas
from fedaudit.results.labels import stamp
from fedaudit.results.schema import Results
from fedaudit.results.words import printable, state

_SHARE = 0.3
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "fedaudit", "text.parse_math": False, "font.size": 9}


@dataclass(frozen=True)
class BrainMap:
    title: str
    svg: bytes


def has_atlas(results: Results) -> bool:
    atlas = results.study.regions.atlas
    return atlas is not None and atlas.is_file()


def write_maps(results: Results, folder: Path) -> list[BrainMap]:
    """For each decoding of regions, an image with the R² of the best 30 % of them and 0 elsewhere, and its picture."""
    maps = []
    for row, image in _images(results) if has_atlas(results) else ():
        name = f"{row.target}_from_{row.features}_{row.harmonization}"
        title = printable(f"{row.target} from {row.features}, {state(row.harmonization)}")
        maps.append(BrainMap(title, _glass_brain(image, title, stamp(results.study))))
        folder.mkdir(exist_ok=True)
        image.to_filename(folder / file_name(f"{name}.nii.gz"))
        (folder / file_name(f"{name}.svg")).write_bytes(maps[-1].svg)
    return maps


def _images(results: Results) -> Iterator[tuple[Decoding, Any]]:
    import nibabel  # here, so that nodes start without it

    assert results.study.regions.atlas
    labels, affine = read_atlas(results.study.regions.atlas)
    for decoded in (own for own in results.rows(Decoded) if own.labels):
        for row in results.rows(Decoding, target=decoded.target):
            ranked = sorted((r2, label) for r2, label in zip(row.r2, decoded.labels, strict=True) if r2 is not None)
            volume = np.zeros(labels.shape, np.float32)
            for r2, label in ranked[-math.ceil(_SHARE * len(ranked)) :]:
                volume[labels == label] = r2
            yield row, nibabel.Nifti1Image(volume, affine)


def _glass_brain(image: Any, title: str, corner: str) -> bytes:
    """The outline ships with nilearn, so nothing is downloaded. An R² under 0 is no success, and is not drawn."""
    import matplotlib  # here, because they take seconds and most runs have no map
    from matplotlib.figure import Figure
    from nilearn.image import new_img_like
    from nilearn.plotting import plot_glass_brain

    values = np.maximum(image.get_fdata(), 0)
    shown = values[values > 0] if values.any() else np.array([0.01])
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        warnings.filterwarnings("ignore", ".*[Ee]mpty mask")
        figure = Figure(figsize=(9.6, 2.7), facecolor="white")
        plot_glass_brain(
            new_img_like(image, values),
            display_mode="lyrz",
            figure=figure,
            axes=(0, 0.06, 0.98, 0.83),
            threshold=1e-9,
            cmap="YlOrRd",
            vmin=max(shown.min() - 0.25 * np.ptp(shown) - 0.005, 0),
            vmax=shown.max(),
            colorbar=True,
            resampling_interpolation="nearest",
        )
        figure.text(0.003, 0.93, f"R² of {title}", fontsize=11, fontweight="bold")
        figure.text(0.997, 0.01, corner, ha="right")
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()
