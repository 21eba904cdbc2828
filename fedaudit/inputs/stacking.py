"""Several tables of rows, such as one from each site, as one table of participants and one matrix of features."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedaudit.config.site import Data
from fedaudit.config.study import SITE
from fedaudit.errors import InputError, listing
from fedaudit.inputs.advice import MAPPING_OPTION
from fedaudit.inputs.feature_tables import FeatureSet, all_rows
from fedaudit.inputs.headers import ID, usual_among
from fedaudit.inputs.in_memory import FeaturesInMemory, TableInMemory
from fedaudit.inputs.joining import in_order_of, sites_of_rows
from fedaudit.inputs.matrices import Matrix
from fedaudit.inputs.participants import ParticipantsFile

_STACK = "the tables, stacked"


@dataclass(frozen=True)
class Stack:
    participants: TableInMemory
    """With the variables that all tables have."""
    features: FeaturesInMemory
    dropped: list[str]
    """The variables that only some of the tables have."""


def stack_features(parts: Sequence[FeatureSet], paths: Sequence[Path], data: Data) -> FeaturesInMemory:
    """Put the rows that were read from ``paths`` under one another. Columns are matched by name.

    The stack says the site of its rows if every table does.
    """
    columns = parts[0].columns
    blocks = []
    ids: list[str] = []
    sites: list[str] = []
    for part, path in zip(parts, paths, strict=True):
        if unmatched := sorted(set(columns) ^ set(part.columns)):
            raise InputError(
                f"{paths[0]} and {path} hold different features. Only one of them has {listing(unmatched)}."
            )
        blocks.append(in_order_of(columns, part))
        ids += part.ids
        sites += sites_of_rows(part, data, path) or ()
    labels = {SITE: tuple(sites)} if len(sites) == len(ids) else {}
    # Reading the stack will count its features. What was passed over is known only here.
    account = tuple(dict.fromkeys(sentence for part in parts for sentence in part.account))
    return FeaturesInMemory(
        f"The stack of {listing(paths)}", Matrix(tuple(ids), columns, np.vstack(blocks), account, labels)
    )


def stack_with_variables(paths: Sequence[Path], variables: Collection[str], data: Data) -> Stack:
    """Stack tables that hold some of the ``variables`` beside their features, under the headers that ``data`` gives.

    Every site may have a ``sub-01``, so each id gets its table's number in front: ``1:sub-01`` and ``2:sub-01``.
    """
    files = [ParticipantsFile(data.model_copy(update={"participants": path}), where=MAPPING_OPTION) for path in paths]
    common = []
    dropped = []
    for name in dict.fromkeys(variables):
        is_held = [file.column(name) is not None for file in files]
        if all(is_held):
            common.append(name)
        elif any(is_held):
            dropped.append(name)

    # The stack has the first table's headers, so that the user's mapping holds for it too.
    first = files[0]
    header = [first.table.header[place] for place in (first.table.id_column, *_places(first, common))]
    lines = [header]
    parts = []
    for number, file in enumerate(files, 1):
        places = _places(file, common)
        for participant, row in file.rows:
            lines.append([f"{number}:{participant}", *map(row.cell, places)])
        ids = [participant for participant, _ in file.rows]
        not_features = [*variables, *data.columns.values(), *usual_among(file.table.header)]
        part = all_rows(file.table.path, ids, not_features, data.columns.get(ID))
        parts.append(replace(part, ids=tuple(f"{number}:{participant}" for participant in part.ids)))
    return Stack(TableInMemory(_STACK, lines), stack_features(parts, paths, data), dropped)


def _places(file: ParticipantsFile, names: Sequence[str]) -> list[int]:
    return [place for place in map(file.column, names) if place is not None]
