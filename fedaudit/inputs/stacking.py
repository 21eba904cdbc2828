"""Several tables of rows, such as one from each site, as one table of participants and one matrix of features."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedaudit.errors import InputError, listing
from fedaudit.inputs.feature_tables import FeatureSet, read_features
from fedaudit.inputs.ids import positions
from fedaudit.inputs.in_memory import FeaturesInMemory, TableInMemory
from fedaudit.inputs.matrices import Matrix
from fedaudit.inputs.tables import Table

_STACK = "the tables, stacked"


@dataclass(frozen=True)
class Stack:
    participants: TableInMemory
    """With the variables that all tables have."""
    features: FeaturesInMemory
    dropped: list[str]
    """The variables that only some of the tables have."""


def stack_features(parts: Sequence[FeatureSet], paths: Sequence[Path]) -> FeaturesInMemory:
    """Put the feature sets that were read from ``paths`` under one another. Columns are matched by name."""
    columns = parts[0].columns
    blocks = []
    ids: list[str] = []
    for part, path in zip(parts, paths, strict=True):
        if unmatched := sorted(set(columns) ^ set(part.columns)):
            raise InputError(
                f"{paths[0]} and {path} hold different features. Only one of them has {listing(unmatched)}."
            )
        place_of = {name: place for place, name in enumerate(part.columns)}
        blocks.append(part.values[:, [place_of[name] for name in columns]])
        ids += part.ids
    positions(ids, f"The stack of {listing(paths)}")
    return FeaturesInMemory(_STACK, Matrix(tuple(ids), columns, np.vstack(blocks)))


def stack_with_variables(paths: Sequence[Path], variables: Collection[str]) -> Stack:
    """Stack tables that hold some of the ``variables`` beside their features.

    Every site may have a ``sub-01``, so each id gets its table's number in front: ``1:sub-01`` and ``2:sub-01``.
    """
    tables = [Table(path) for path in paths]
    common = []
    dropped = []
    for name in dict.fromkeys(variables):
        is_held = [table.column(name) is not None for table in tables]
        if all(is_held):
            common.append(name)
        elif any(is_held):
            dropped.append(name)

    lines = [["participant_id", *common]]
    parts = []
    for number, table in enumerate(tables, 1):
        places = [place for place in map(table.column, common) if place is not None]
        ids = []
        for participant, row in table:
            ids.append(participant)
            lines.append([f"{number}:{participant}", *map(row.cell, places)])
        part = read_features(table.path, ids, variables)
        parts.append(replace(part, ids=tuple(f"{number}:{participant}" for participant in part.ids)))
    return Stack(TableInMemory(_STACK, lines), stack_features(parts, paths), dropped)
