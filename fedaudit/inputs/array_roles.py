"""Which of a file's arrays holds the features, which the ids, and which the names of the columns or regions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.inputs.arrays import ARRAYS, UNNAMED, Arrays, read_arrays
from fedaudit.inputs.connectivity import is_square, pairs_of, pairs_of_block, starts_with_block
from fedaudit.inputs.limits import format_of
from fedaudit.inputs.matrices import numbered
from fedaudit.inputs.netcc import NETCC
from fedaudit.inputs.profiles import Profile
from fedaudit.inputs.rows import as_text
from fedaudit.inputs.tables import folded, id_column, label

_COLUMNS = re.compile(r"columns|(column|feature)names")
_REGIONS = re.compile(r"columns|names|labels|(region|roi|node|parcel)(s|names?|labels?|ids)")
_CONN = {"Z", "names", "names2"}


def split_choice(path: Path) -> tuple[Path, str | None]:
    """The file, and the array that the user chose in it: ``results.mat:Z`` is the array Z of ``results.mat``."""
    file, colon, choice = str(path).rpartition(":")
    if colon and format_of(Path(file)) in (*ARRAYS, *NETCC):
        return Path(file), choice
    return path, None


def holds_arrays(path: Path) -> bool:
    """Whether the path names a binary file of arrays, or an array in one."""
    return format_of(split_choice(path)[0]) in ARRAYS


def read_contents(path: Path) -> Arrays:
    """A file's arrays. Of CONN's results, only the connectivity among the source regions and their names."""
    arrays = read_arrays(path)
    if not arrays.keys() >= _CONN:
        return arrays
    sources = texts(arrays["names"])
    targets = texts(arrays["names2"])
    z = arrays["Z"]
    if z.shape[:2] != (len(sources), len(targets)) or not set(sources) <= set(targets):
        return arrays
    ids = {name: array for name, array in arrays.items() if names_ids(name)}
    return {**ids, "names": arrays["names"], "Z": z[:, [targets.index(source) for source in sources]]}


def texts(array: NDArray[Any]) -> tuple[str, ...]:
    """Ids or names as text, with the number 7.0 as 7."""
    return tuple(label(as_text(value)) for value in array.ravel().tolist())


@lru_cache(maxsize=256)  # every file of a site has the same arrays
def names_ids(name: str) -> bool:
    """Whether an array is named like a column of ids, in the singular or the plural."""
    singular = re.sub(r"(s|list)$", "", _last_word(name))
    return id_column([_last_word(name)]) is not None or id_column([singular]) is not None


def measurements(arrays: Arrays, choice: str | None) -> Arrays:
    """The arrays that may hold features. A ``choice`` is an array's name, or some of the parts between its slashes."""
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "fiu" and array.size}
    if choice in numeric:
        return {choice: numeric[choice]}
    found = {}
    for name, array in numeric.items():
        is_chosen = choice is None or f"/{choice}/" in f"/{name}/"
        is_labels = _REGIONS.fullmatch(_last_word(name)) and max(array.shape, default=1) == array.size
        if is_chosen and not is_labels and not names_ids(name):
            found[name] = array
    return found


def the_one(candidates: Arrays, arrays: Arrays, wanted: str, path: Path) -> str:
    """The name of the only candidate, or of the one that is named ``values``. Otherwise the file is refused."""
    if UNNAMED in candidates:
        return UNNAMED
    if len(candidates) == 1:
        return next(iter(candidates))
    if not candidates:
        raise InputError(f"{path} needs {wanted}. It holds {described(arrays)}.")
    raise InputError(
        f"{path} needs {wanted}, and holds several: {described(candidates)}. "
        f"Choose one by its name after the path, as in {path.name}:{next(iter(candidates))}."
    )


def described(arrays: Arrays) -> str:
    """The arrays in a few words each, for a message."""
    words = []
    for name, array in arrays.items():
        if array.size:
            words.append(f"{name} of shape {array.shape} and type {array.dtype}")
        else:
            words.append(f"{name}, which is empty or an object (in MATLAB, use cellstr or table2array)")
    return listing(words) or "none"


def nearest(names: Sequence[str], values: str) -> list[str]:
    """Those of ``names`` that share most groups with ``values``. So train/ids goes with train/x, and test/ids not."""

    def closeness(name: str) -> tuple[int, bool]:
        groups = name.split("/")[:-1]
        shared = 0
        while shared < len(groups) and groups[: shared + 1] == values.split("/")[: shared + 1]:
            shared += 1
        return shared, shared == len(groups)

    best = max(map(closeness, names), default=None)
    return [name for name in names if closeness(name) == best]


def column_names(arrays: Arrays, values: str) -> tuple[str, ...] | None:
    """The names of the features in the array ``values``, if the file has any."""
    names = nearest([name for name in arrays if _COLUMNS.fullmatch(_last_word(name))], values)
    return texts(arrays[names[0]]) if names else None


def region_names(arrays: Arrays, values: str, n_regions: int, source: object) -> tuple[str, ...] | None:
    """The names of the regions in the array ``values``: an array that is named so, or else any text that fits."""
    named = []
    others = []
    for name, array in arrays.items():
        if array.size != n_regions or names_ids(name):
            continue
        if _REGIONS.fullmatch(_last_word(name)):
            named.append(name)
        elif array.dtype.kind == "U" and len(np.unique(array)) == n_regions:
            others.append(name)
    # Words say more than numbers, which may also be the classes of as many people.
    words = [name for name in named if arrays[name].dtype.kind == "U"]
    numbers = [name for name in named if len(np.unique(arrays[name])) == n_regions]
    found = nearest(words or others or numbers, values)
    found = [name for name in found if _last_word(name) == "regions"] or found
    if len({texts(arrays[name]) for name in found}) > 1:
        raise InputError(f"{source}: each of {listing(found)} may name the regions. Call the right one regions.")
    return texts(arrays[found[0]]) if found else None


def one_persons(arrays: Arrays, choice: str | None, path: Path) -> str:
    """The name of the array that holds the features, among the arrays of one person."""
    candidates = measurements(arrays, choice)
    # A single number beside a vector is a setting, such as the TR.
    longer = {name: array for name, array in candidates.items() if array.size > 1}
    return the_one(longer or candidates, arrays, "one vector or one symmetric matrix of numbers", path)


def profile_of(arrays: Arrays, name: str, source: object) -> Profile:
    """The features in one person's array ``name``."""
    array = arrays[name].squeeze()
    if is_square(array.shape):
        return pairs_of(array, region_names(arrays, name, len(array), source), source)
    if starts_with_block(array):
        return pairs_of_block(array, region_names(arrays, name, min(array.shape), source), source)
    if array.ndim > 1:
        raise InputError(
            f"{source} must hold one vector of numbers, or a symmetric matrix. It holds {arrays[name].shape}. "
            "If these are tokens or windows, pool them into one vector first."
        )
    profile = Profile(numbered(array.size), array.astype(np.float64).ravel(), ("A participant has a vector.",))
    columns = column_names(arrays, name)
    if columns is None:
        return profile
    if len(columns) != array.size:
        raise InputError(f"{source} has {array.size} values, but names {len(columns)} columns.")
    return replace(profile, columns=columns, account=("A participant has a vector of named features.",))


def _last_word(name: str) -> str:
    return folded(name.rpartition("/")[2])
