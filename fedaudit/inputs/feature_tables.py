"""Feature sets, and the files that hold them: one table, one array, or a file for each participant."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.files import Exact, replacing, write_rows
from fedaudit.inputs.array_features import read_array_features
from fedaudit.inputs.array_roles import holds_arrays
from fedaudit.inputs.ids import canonical, positions
from fedaudit.inputs.layouts import refuse_people_as_columns
from fedaudit.inputs.matrices import Matrix, trimmed
from fedaudit.inputs.numbers import MISSING_CODES
from fedaudit.inputs.scan_names import by_participant
from fedaudit.inputs.table_features import read_matrix
from fedaudit.inputs.tables import ID_HEADERS, folded
from fedaudit.inputs.vectors import read_vectors

_NEVER_FEATURES = (
    *("site", "age", "sex", "diagnosis", "split"),
    *("session_id", "session", "ses", "run_id", "run", "task", "acq", "space"),  # these tell a person's scans apart
    *("", "Unnamed: 0", "__index_level_0__"),  # a row number or a trailing separator, and pandas's names for it
)
LARGEST = 1e15
"""Sums of squares of larger values would not fit the ring that they are masked in."""


@dataclass(frozen=True)
class FeatureSet:
    """A matrix with a row for each participant and a column for each feature."""

    ids: tuple[str, ...]
    columns: tuple[str, ...]
    values: NDArray[np.float64]
    """A row for each id."""
    fingerprint: dict[str, str] = field(default_factory=dict)
    """How the features were made. It must be the same at every site."""
    frames: NDArray[np.float64] | None = None
    """The mean length of each person's runs, if the features were made here from whole ones."""
    account: tuple[str, ...] = ()
    """Sentences for the operator on how it was read. They name no participant, and never leave the site."""
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The cells of the columns that were passed over. `of` drops them."""

    @cached_property
    def order(self) -> NDArray[np.intp]:
        """Sorts the columns by name. Views hold them so, and sites need not store them in the same order."""
        return np.array(sorted(range(len(self.columns)), key=self.columns.__getitem__), np.intp)

    @cached_property
    def columns_hash(self) -> str:
        """Lets sites check that they have the same columns, in whatever order."""
        return hashlib.sha256(json.dumps(sorted(self.columns)).encode()).hexdigest()[:16]

    @cached_property
    def _place_of(self) -> dict[str, int]:
        """Kept, because each of hundreds of sites takes its rows from one pooled set."""
        return positions(self.ids, "The feature set")

    def of(self, ids: Sequence[str]) -> "FeatureSet":
        """The rows of those of ``ids`` that it holds, in their order and spelling."""
        place = self._place_of
        held = tuple(participant for participant in ids if canonical(participant) in place)
        rows = [place[canonical(participant)] for participant in held]
        frames = None if self.frames is None else self.frames[rows]
        return replace(self, ids=held, values=self.values[rows], frames=frames, labels={})


def read_features(
    path: Path, ids: Sequence[str], not_features: Collection[str] = (), id_header: str | None = None
) -> FeatureSet:
    """Read and check one feature set.

    Parameters
    ----------
    path
        A table or an array. With ``{id}`` in it, it is a glob for each participant's files.
    ids
        The participants whose rows are wanted. Someone with no row, or an empty one, is absent from the result.
    not_features
        Columns to pass over, so that one table can hold covariates too.
    id_header
        What the site calls its column of ids. A table that has no such column is read under the usual names.

    Raises
    ------
    InputError
        The file cannot be read, has none of the participants, or has a cell that is no usable number.
    """
    return usable(all_rows(path, ids, not_features, id_header), ids, path)


def all_rows(path: Path, ids: Sequence[str], not_features: Collection[str], id_header: str | None = None) -> FeatureSet:
    """What `read_features` reads, before `usable` checks it: in the file's order, and with ids that repeat."""
    skipped = skipped_columns(not_features)
    if "{id}" in str(path):
        return _feature_set(trimmed(read_vectors(path, ids, skipped), skipped))
    if holds_arrays(path):
        return _of_participants(trimmed(read_array_features(path, ids), skipped), ids, path)
    return _of_participants(read_matrix(path, skipped, ids, id_header), ids, path)


def all_rows_in(matrix: Matrix, ids: Sequence[str], not_features: Collection[str], source: object) -> FeatureSet:
    """Do what `all_rows` does, to a matrix in memory."""
    return _of_participants(trimmed(matrix, skipped_columns(not_features)), ids, source)


def _of_participants(matrix: Matrix, ids: Sequence[str], source: object) -> FeatureSet:
    refuse_people_as_columns(matrix.columns, matrix.ids, ids, source)
    return _feature_set(by_participant(matrix, ids, source))


def _feature_set(matrix: Matrix) -> FeatureSet:
    return FeatureSet(matrix.ids, matrix.columns, matrix.values, account=matrix.account, labels=matrix.labels)


def skipped_columns(not_features: Collection[str]) -> set[str]:
    """The folded names of ``not_features``, and of the columns that are never features."""
    return {folded(name) for name in (*not_features, *_NEVER_FEATURES, *ID_HEADERS)}


def usable(features: FeatureSet, ids: Sequence[str], source: object) -> FeatureSet:
    """The rows of ``ids``, if every cell of them is a number. Messages begin with ``source``."""
    positions(features.ids, source)  # refuses an id that occurs twice
    if not features.columns:
        raise InputError(f"{source} has no feature columns.")
    if twice := [name for name, count in Counter(features.columns).items() if count > 1]:
        raise InputError(f"{source} has more than one column named {listing(twice)}.")
    found = features.of(ids)
    if not found.ids:
        raise InputError(
            f"{source} has features for none of the participants. Its ids are {listing(features.ids, 3) or 'none'}; "
            f"the participants are {listing(ids, 3)}."
        )
    in_range = (found.values >= -LARGEST) & (found.values <= LARGEST)  # NaN is not
    unusable = np.argwhere(~in_range | np.isin(found.values, MISSING_CODES))
    if len(unusable):
        row, column = unusable[0]
        count = f" ({len(unusable)} such cells in all)" if len(unusable) > 1 else ""
        raise InputError(
            f"{source}: participant {found.ids[row]} has no usable number in column {found.columns[column]}"
            f"{count}. The cell is empty, text, a missing-value "
            f"code, written with a thousands separator, or beyond ±{LARGEST:g}. Correct it, delete the row to leave "
            "this person out, or delete the column at every site."
        )
    return found


def write_features(features: FeatureSet, path: Path, beside: Mapping[str, Sequence[str]] | None = None) -> None:
    """Write a file that `read_features` reads back to the last bit: NumPy arrays for ``.npz``, or else a table.

    A table also gets the columns of ``beside``.
    """
    with replacing(path) as scratch, scratch.open("wb") as file:
        if path.suffix == ".npz":
            np.savez(file, ids=np.array(features.ids, str), columns=features.columns, values=features.values)
        else:
            write_text(features, file, beside)


def write_text(features: FeatureSet, file: IO[bytes], beside: Mapping[str, Sequence[str]] | None = None) -> None:
    """Write a tab-separated table, with the columns of ``beside`` between the ids and the features."""
    labels = {"participant_id": features.ids, **(beside or {})}
    write_rows(file, [[*labels, *features.columns]])
    for values, *texts in zip(features.values, *labels.values(), strict=True):
        write_rows(file, [[*texts, Exact(values.tolist())]])
