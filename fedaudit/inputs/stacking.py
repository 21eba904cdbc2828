"""Several tables of rows, such as one from each site, as one participants file and one feature set."""

import csv
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from fedaudit.errors import InputError, listing
from fedaudit.inputs.feature_tables import FeatureSet, read_features
from fedaudit.inputs.ids import positions
from fedaudit.inputs.tables import Table


def stacked(parts: Sequence[FeatureSet], paths: Sequence[Path]) -> FeatureSet:
    """Columns are matched by name."""
    columns, blocks = parts[0].columns, []
    for part, path in zip(parts, paths, strict=True):
        if odd := sorted(set(columns) ^ set(part.columns)):
            raise InputError(f"{paths[0]} and {path} hold different features. Only one of them has {listing(odd)}.")
        place = {name: number for number, name in enumerate(part.columns)}
        blocks.append(part.values[:, [place[name] for name in columns]])
    ids = tuple(participant for part in parts for participant in part.ids)
    positions(ids, f"The stack of {listing(paths)}")
    return FeatureSet(ids, columns, np.vstack(blocks))


def stack_with_variables(paths: Sequence[Path], variables: Collection[str], out: Path) -> tuple[FeatureSet, list[str]]:
    """Write the ``variables`` that all tables have to ``out``. Return the features, and the variables that some lack.

    Each id is prefixed with its table's number, since every site may have a ``sub-01``.
    """
    tables = [Table(path) for path in paths]
    held = {name: [table.column(name) for table in tables] for name in variables}
    common = {name: places for name, places in held.items() if None not in places}
    lines, parts = [["participant_id", *common]], []
    for number, table in enumerate(tables):
        places = [place for own in common.values() if (place := own[number]) is not None]
        rows = [(participant, [row.cell(place) for place in places]) for participant, row in table]
        lines += [[f"{number + 1}:{participant}", *cells] for participant, cells in rows]
        part = read_features(table.path, [participant for participant, _ in rows], variables)
        parts.append(FeatureSet(tuple(f"{number + 1}:{own}" for own in part.ids), part.columns, part.values))
    with out.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(lines)
    return stacked(parts, paths), [name for name in held if name not in common and set(held[name]) != {None}]
