"""Where the regions behind a feature set's columns lie, and which networks they form."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fedaudit.errors import InputError, listing
from fedaudit.inputs.rows import read_rows
from fedaudit.inputs.tables import folded

_A424_NETWORK = 5
"""The column of the A424 atlas's own table that names its seven networks. Its headers repeat."""


def read_atlas(path: Path) -> tuple[Any, Any]:
    """Read an image of labels, and return its 3D array of labels and its affine."""
    import nibabel  # here, so that nodes start without it

    try:
        image: Any = nibabel.load(path)
        return np.rint(image.get_fdata()).astype(int).reshape(image.shape[:3]), image.affine
    except (OSError, EOFError, ValueError, nibabel.filebasedimages.ImageFileError) as error:
        raise InputError(f"Cannot read {path} as a 3D image of labels: {error}") from None


def _matched(regions: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Each region's counterpart among ``known``. Empty if some region has none.

    Regions match by name, or else by the number that ends the name, so that ``Mean_2001`` is the label 2001. Failing
    that, regions numbered 0, 1, 2 and so on take the labels in rising order.
    """
    if set(regions) <= set(known):
        return {region: region for region in regions}
    ends = [re.search(r"\d+$", region) for region in regions]
    numbers = [int(end[0]) for end in ends if end]
    labels = sorted(int(label) for label in known if label.isdecimal())
    if len(set(numbers)) == len(regions) and set(numbers) <= set(labels):
        return dict(zip(regions, map(str, numbers), strict=True))
    if len(regions) == len(labels) and sorted(numbers) == list(range(len(labels))):
        return {region: str(labels[number]) for region, number in zip(regions, numbers, strict=True)}
    return {}


def atlas_labels(columns: Sequence[str], atlas: Path) -> list[int]:
    """Each column's label in the image. Empty if the columns are not its regions."""
    labels = [str(label) for label in np.unique(read_atlas(atlas)[0]) if label > 0]
    return [int(label) for label in _matched(columns, labels).values()]


def networks_of(columns: Sequence[str], path: Path) -> dict[str, list[int]]:
    """The places of each network's columns, which are regions or pairs of them. Empty if the table has others."""
    network_of = _read_networks(path)
    regions_of = [column.split("~") for column in columns]
    regions = sorted(set(chain.from_iterable(regions_of)))
    counterpart = _matched(regions, list(network_of))
    if not counterpart:
        return {}
    places = defaultdict(list)
    for place, column_regions in enumerate(regions_of):
        for network in {network_of[counterpart[region]] for region in column_regions}:
            places[network].append(place)
    return dict(sorted(places.items()))


def _read_networks(path: Path) -> dict[str, str]:
    """Each region's network."""
    rows = [list(map(str.strip, row.cells)) for row in read_rows(path)]
    header = rows[0] if rows else []
    names = [folded(name) for name in header]
    if "region" in names and "network" in names:
        region = names.index("region")
        network = names.index("network")
    elif "aa7" in names:
        region = 0
        network = _A424_NETWORK
    else:
        raise InputError(f"{path} needs the columns region and network. It has {listing(header)}.")
    return {cells[region]: cells[network] for cells in rows[1:] if len(cells) > max(region, network)}
