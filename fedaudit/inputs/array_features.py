"""Everyone's features in one binary file: a matrix or a stack of matrices with ids, or an array under each id."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.inputs import array_roles as roles
from fedaudit.inputs.arrays import UNNAMED, Arrays
from fedaudit.inputs.connectivity import is_connectivity, is_square, pairs_of
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.matrices import Matrix, numbered
from fedaudit.inputs.profiles import Runs, joined
from fedaudit.inputs.rows import read_rows
from fedaudit.inputs.tables import id_column, require_ids

_WANTED = "one matrix of numbers with a row for each id, or one stack of symmetric matrices"


def read_array_features(source: Path, participants: Sequence[str]) -> Matrix:
    """Read the rows of a binary file, in its order.

    Parameters
    ----------
    source
        The file, or ``file:name`` for one of its arrays.
    participants
        Used only to tell whether the names of the arrays are ids.
    """
    path, choice = roles.split_choice(source)
    arrays = roles.read_contents(path)
    keyed = _by_participant(roles.measurements(arrays, choice), participants)
    id_names = [name for name in arrays if roles.names_ids(name) and arrays[name].size]
    beside = path.with_name(re.sub(r"\.\w+(\.gz)?$", ".ids.txt", path.name, flags=re.IGNORECASE))
    lists_everyone = beside.exists() or any(arrays[name].size > 1 for name in id_names)
    if keyed and (len(keyed) > 1 or not lists_everyone):
        return _from_keys(keyed, arrays, path)

    if id_names:
        name = _values_name(arrays, choice, {arrays[name].size for name in id_names}, path)
        ids_name = _ids_name(arrays, id_names, name, path)
        ids = roles.texts(arrays[ids_name])
        require_ids(ids, path)
        origin = f"the array {ids_name}"
    elif beside.exists():
        ids = _ids_beside(beside)
        name = _values_name(arrays, choice, {len(ids)}, path)
        origin = "the list beside the file"
    else:
        raise InputError(
            f"{path} has no ids, and rows are never matched by position. List them in {beside}, one a line, "
            f"or save them in the file as an array named ids. It holds {roles.described(arrays)}."
        )
    matrix = _from_listed(arrays, name, ids, path)
    account = [f"The features are the array {name}, and the ids {origin}."]
    if others := sorted(roles.measurements(arrays, None).keys() - {name}):
        account.append(f"Other arrays are passed over: {listing(others)}.")
    return matrix._replace(account=(*account, *matrix.account))


def from_stack(stack: NDArray[Any], ids: Sequence[str], regions: Sequence[str] | None, source: object) -> Matrix:
    """The features of a symmetric matrix for each of ``ids``. The people are along the first axis or the last."""
    ways = {"first": stack, "last": np.moveaxis(stack, -1, 0)}
    ways = {axis: view for axis, view in ways.items() if len(view) == len(ids) and is_square(view.shape[1:])}
    if not ways:
        raise InputError(
            f"{source} has the shape {stack.shape}, which is no square matrix for each of {len(ids)} participants. "
            "If it holds tokens or windows, pool them into one vector for each participant."
        )
    if len(ways) > 1:  # as many people as regions
        ways = {axis: view for axis, view in ways.items() if all(map(is_connectivity, view))} or ways
    axis, matrices = next(iter(ways.items()))

    def people() -> Iterator[tuple[str, Runs]]:
        for participant, matrix in zip(ids, matrices, strict=True):
            where = f"The matrix of {participant} in {source}"
            yield participant, [(where, pairs_of(matrix, regions, where))]

    pairs = joined(people(), len(ids))
    layout = f"The participants are along the {axis} axis of a stack of matrices."
    return pairs._replace(account=(layout, *pairs.account))


def _values_name(arrays: Arrays, choice: str | None, counts: set[int], path: Path) -> str:
    """The name of the array with the features, in a file that lists one of these ``counts`` of ids."""
    candidates = {}
    for name, array in roles.measurements(arrays, choice).items():
        shape = _without_single_axes(array).shape
        if len(shape) == 2 or (len(shape) == 3 and (is_square(shape[1:]) or is_square(shape[:2]))):
            candidates[name] = array
    if UNNAMED not in candidates:
        # MATLAB saves a variable such as age as a matrix of one column.
        candidates = {name: array for name, array in candidates.items() if max(array.shape) < array.size} or candidates
        candidates = {name: array for name, array in candidates.items() if counts & set(array.shape)} or candidates
    return roles.the_one(candidates, arrays, _WANTED, path)


def _without_single_axes(array: NDArray[Any]) -> NDArray[Any]:
    """Without the axes of length 1 between the first and the last, which batches of one person leave behind."""
    return array.squeeze(tuple(axis for axis in range(1, array.ndim - 1) if array.shape[axis] == 1))


def _ids_name(arrays: Arrays, id_names: list[str], values: str, path: Path) -> str:
    names = roles.nearest(id_names, values)
    if len(names) == 1:
        return names[0]
    readings = {tuple(map(canonical, roles.texts(arrays[name]))) for name in names}
    if len(readings) > 1:
        raise InputError(f"{path} has different ids in {listing(names)}. Keep those of the participants file.")
    return names[0]


def _from_listed(arrays: Arrays, name: str, ids: tuple[str, ...], path: Path) -> Matrix:
    values = _without_single_axes(arrays[name])
    if values.ndim == 3:
        return from_stack(values, ids, roles.region_names(arrays, name, values.shape[1], path), path)
    layout = "row"
    if len(values) != len(ids) and values.shape[1] == len(ids):
        layout = "column"
        values = values.T
    columns = roles.column_names(arrays, name) or numbered(values.shape[1])
    if values.shape != (len(ids), len(columns)):
        raise InputError(f"{path} has {len(ids)} ids and {len(columns)} columns, but values of {values.shape}.")
    account = (f"Each participant has a {layout} of the array.",)
    return Matrix(ids, columns, values.astype(np.float64, copy=False), account)


def _by_participant(arrays: Arrays, participants: Sequence[str]) -> dict[str, dict[str, str]]:
    """For each participant in the arrays' names, those names and what follows the id in them.

    In ``layers/12/sub-01``, 12 may be an id too. The ids are at the depth that tells most people apart.
    """
    listed = {canonical(participant): participant for participant in participants}
    depths: dict[int, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for name in arrays:
        parts = name.split("/")
        for depth, part in enumerate(parts):
            # A field of a MATLAB struct cannot be called sub-01.
            participant = listed.get(canonical(part)) or listed.get(canonical(part.replace("sub_", "sub-")))
            if participant:
                depths[depth][participant][name] = "/".join(parts[depth + 1 :])
    return max(depths.values(), key=len, default={})


def _from_keys(keyed: dict[str, dict[str, str]], arrays: Arrays, path: Path) -> Matrix:
    """Each person must have one array, and of the same kind."""
    kinds = set()
    chosen = {}
    for participant, kind_of in keyed.items():
        names = [name for name in kind_of if arrays[name].size > 1] or list(kind_of)
        if len(names) > 1:
            differing = set(names[0].split("/")) - set(names[1].split("/"))
            raise InputError(
                f"{path} holds several arrays for {participant}: {listing(names)}. Choose among them after the path, "
                f"as in {path.name}:{min(differing, default=names[0])}."
            )
        chosen[participant] = names[0]
        kinds.add(kind_of[names[0]])
    if len(kinds) > 1:
        raise InputError(
            f"{path} holds unlike arrays for its participants: {listing(sorted(kinds))}. Choose one kind after the "
            f"path, as in {path.name}:{max(kinds)}."
        )
    # Labels are in a person's own group, or above it.
    labels: dict[str, Arrays] = defaultdict(dict)
    for name in arrays.keys() - roles.measurements(arrays, None).keys():
        labels[name.rpartition("/")[0]][name] = arrays[name]

    def people() -> Iterator[tuple[str, Runs]]:
        for participant, name in chosen.items():
            visible = {name: arrays[name]}
            groups = name.split("/")
            for depth in range(len(groups)):
                visible |= labels.get("/".join(groups[:depth]), {})
            where = f"{path}:{name}"
            yield participant, [(where, roles.profile_of(visible, name, where))]

    matrix = joined(people(), len(chosen))
    kind = kinds.pop()
    origin = f"The features are the array {kind} under each id." if kind else "The names of the arrays are the ids."
    return matrix._replace(account=(origin, *matrix.account))


def _ids_beside(path: Path) -> tuple[str, ...]:
    cells = [" ".join(row.cells) for row in read_rows(path)]
    has_header = id_column(cells[:1]) is not None
    ids = roles.texts(np.array(cells[1:] if has_header else cells))
    require_ids(ids, path)
    return ids
