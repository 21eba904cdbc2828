"""Results as tab-separated tables and brain maps."""

import math
from pathlib import Path

import numpy as np

from fedaudit.analyses.decoding import Decoded, Decoding
from fedaudit.data.regions import read_atlas
from fedaudit.files import file_name, write_table
from fedaudit.report.comparison import Comparison, comparisons
from fedaudit.report.results import Results

_MAPPED_SHARE = 0.3


def write_tables(results: Results, folder: Path) -> None:
    tables = results.tables | {Comparison.table: [row.model_dump() for row in comparisons(results)]}
    for name, rows in tables.items():
        if rows and name != Decoded.table:
            columns = [column for column, value in rows[0].items() if not isinstance(value, list)]
            write_table(folder / f"{name}.tsv", [columns, *([row[column] for column in columns] for row in rows)])
    for decoded in results.rows(Decoded):
        decodings = results.rows(Decoding, target=decoded.target)
        values = {f"{row.features}:{row.harmonization}": row.r2 for row in decodings}
        values |= {f"site only:{row.harmonization}": row.site_only_r2 for row in decodings}
        path = folder / file_name(f"decoding_{decoded.target}.tsv")
        write_table(path, [["column", *values], *zip(decoded.columns, *values.values(), strict=True)])


def write_maps(results: Results, folder: Path) -> None:
    """For each decoding of regions, an image with the R² of the best 30 % of them, and 0 elsewhere."""
    if not (atlas := results.study.regions.atlas):
        return
    import nibabel  # here, so that nodes start without it

    labels, affine = read_atlas(atlas)
    for decoded in (own for own in results.rows(Decoded) if own.labels):
        for row in results.rows(Decoding, target=decoded.target):
            ranked = sorted((r2, label) for r2, label in zip(row.r2, decoded.labels, strict=True) if r2 is not None)
            volume = np.zeros(labels.shape, np.float32)
            for r2, label in ranked[-math.ceil(_MAPPED_SHARE * len(ranked)) :]:
                volume[labels == label] = r2
            folder.mkdir(exist_ok=True)
            name = file_name(f"{decoded.target}_from_{row.features}_{row.harmonization}.nii.gz")
            nibabel.save(nibabel.Nifti1Image(volume, affine), folder / name)
