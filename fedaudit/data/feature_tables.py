"""Feature tables: an id column and numeric columns, as text or as an npz archive."""

import hashlib
import json
import zipfile
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.data.ids import canonical, positions
from fedaudit.data.tables import Numbers, Table, folded, is_missing
from fedaudit.errors import InputError, listing
from fedaudit.files import replacing

LARGEST = 1e15
"""Sums of squares of larger values would not fit the ring that they are masked in."""


@dataclass(frozen=True)
class FeatureSet:
    ids: tuple[str, ...]
    columns: tuple[str, ...]
    values: NDArray[np.float64]
    """A row for each id."""
    fingerprint: dict[str, str] = field(default_factory=dict)
    """How the features were made. It must be the same at every site."""

    @property
    def order(self) -> list[int]:
        """Sorts the columns by name. Views hold them so, and sites need not store them in the same order."""
        return sorted(range(len(self.columns)), key=self.columns.__getitem__)

    @property
    def columns_hash(self) -> str:
        return hashlib.sha256(json.dumps(sorted(self.columns)).encode()).hexdigest()[:16]

    def of(self, ids: Sequence[str]) -> "FeatureSet":
        """The rows of those of ``ids`` that it holds, in their order and spelling."""
        place = positions(self.ids, "The feature set")
        held = tuple(participant for participant in ids if canonical(participant) in place)
        rows = [place[canonical(participant)] for participant in held]
        return FeatureSet(held, self.columns, self.values[rows], self.fingerprint)


def read_features(path: Path, ids: Sequence[str], not_features: Collection[str] = ()) -> FeatureSet:
    """The rows of ``ids``. Someone with no row, or an empty one, is absent from the result.

    Columns named in ``not_features`` are passed over, so that one table can hold covariates too.
    """
    features = _read_archive(path) if path.suffix == ".npz" else _read_text(path, not_features)
    positions(features.ids, path)
    if not features.columns:
        raise InputError(f"{path} has no feature columns.")
    if twice := [name for name, count in Counter(features.columns).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {listing(twice)}.")
    found = features.of(ids)
    if not found.ids:
        raise InputError(
            f"{path} has features for none of the participants. Its ids are {listing(features.ids, 3)}; "
            f"the participants are {listing(ids, 3)}."
        )
    if len(bad := np.argwhere(~(np.abs(found.values) <= LARGEST) | np.isin(found.values, (-999, -9999)))):
        row, column = bad[0]
        raise InputError(
            f"{path}: participant {found.ids[row]} has no usable number in column {found.columns[column]}"
            f"{f' ({len(bad)} such cells in all)' if len(bad) > 1 else ''}. The cell is empty, text, a missing-value "
            f"code, or beyond ±{LARGEST:g}. Fill it in, delete the row to leave this person out, "
            "or delete the column at every site."
        )
    return found


def _read_text(path: Path, not_features: Collection[str]) -> FeatureSet:
    table = Table(path)
    skipped = {folded(name) for name in not_features}
    # A column without a header is a row number or a trailing separator.
    places = [
        place
        for place, header in enumerate(table.header)
        if header and place != table.id_column and folded(header) not in skipped and header != "Unnamed: 0"
    ]
    numbers = Numbers(path)
    ids, rows = [], []
    for participant, row in table:
        cells = [row.cells[place] for place in places]
        if not all(map(is_missing, cells)):
            ids.append(participant)
            rows.append(numbers.read(cells))
    numbers.check()
    values = np.array(rows).reshape(len(ids), len(places))
    return FeatureSet(tuple(ids), tuple(table.header[place] for place in places), values)


def _read_archive(path: Path) -> FeatureSet:
    try:
        with np.load(path, allow_pickle=False) as archive:
            ids, columns = (tuple(archive[key].astype(str).tolist()) for key in ("ids", "columns"))
            values = archive["values"].astype(np.float64)
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as an archive of ids, columns and values: {error}") from None
    if values.shape != (len(ids), len(columns)):
        raise InputError(f"{path} has {len(ids)} ids and {len(columns)} columns, but values of {values.shape}.")
    return FeatureSet(ids, columns, values)


def write_features(features: FeatureSet, path: Path) -> None:
    """Write a table that ``read_features`` reads back to the last bit."""
    with replacing(path) as scratch:
        if path.suffix == ".npz":
            np.savez(scratch, ids=np.array(features.ids, str), columns=features.columns, values=features.values)
            return
        with scratch.open("w", encoding="utf-8", newline="") as file:
            file.write("\t".join(map(_quoted, ("participant_id", *features.columns))) + "\n")
            for participant, row in zip(features.ids, features.values, strict=True):
                file.write("\t".join([_quoted(participant), *map(repr, row.tolist())]) + "\n")


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in '"\t\r\n') else text
