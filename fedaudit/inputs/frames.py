"""Data frames and arrays, turned into what the readers of files take."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedaudit.config.study import SITE
from fedaudit.errors import InputError, listing
from fedaudit.inputs.array_features import from_stack
from fedaudit.inputs.columns import assembled
from fedaudit.inputs.feature_tables import skipped_columns
from fedaudit.inputs.headers import ID, find_column, never_features
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.in_memory import FeaturesInMemory, TableInMemory
from fedaudit.inputs.limits import check_shape
from fedaudit.inputs.matrices import Matrix, numbered
from fedaudit.inputs.numbers import Numbers
from fedaudit.inputs.rows import as_text
from fedaudit.inputs.tables import id_column, label, require_ids

_PARTICIPANTS = "participants"


def participants_table(participants: Any, id_header: str | None = None) -> tuple[TableInMemory, list[str]]:
    """Turn a data frame of participants into a table. ``id_header`` is the user's name for the ids, if any.

    Returns
    -------
    table : TableInMemory
        What a participants file would hold.
    ids : list of str
        The id of each row: from the id column, or else from the index.
    """
    if not isinstance(participants, pd.DataFrame):
        raise InputError(f"participants must be a pandas DataFrame (got {type(participants).__name__}).")
    check_shape(_PARTICIPANTS, *participants.shape)
    participants = _with_usual_ids(participants, id_header)
    ids, variables = _split_off_ids(participants, _PARTICIPANTS)
    if ids is None:
        ids = _texts(participants.index)
    # The column of ids keeps its name, which may be that of the study's groups.
    names = [str(name) for name in (*participants.columns.difference(variables.columns), participants.index.name)]
    own_header = next((name for name in names if id_column([name]) is not None), ID)
    header = [id_header or own_header, *map(str, variables.columns)]
    columns = [_as_printed(column) for _, column in variables.items()]
    rows = zip(ids, *columns, strict=True)
    return TableInMemory(_PARTICIPANTS, [header, *rows]), ids


def features_table(
    features: Any,
    index: Any,
    ids: list[str],
    name: str,
    columns: Mapping[str, str] = {},
    sites: Sequence[str] = (),
    occasions: Mapping[str, Sequence[str]] = {},
) -> FeaturesInMemory:
    """Give each row of a data frame or an array its participant's id.

    Parameters
    ----------
    features : pandas.DataFrame or array
        A data frame is joined by its ids, or else by its index. An array is joined by position.
    index : pandas.Index
        The index of the participants' data frame.
    ids
        The participants' ids, in the order of ``index``.
    name
        What messages call these features.
    columns
        The user's headers for the ids, the site and the variables.
    sites, occasions
        The participants' sites and their columns of sessions, in the order of ``index``, if ids repeat. Rows that are
        joined by position or by the index get theirs.
    """
    if isinstance(features, pd.DataFrame):
        features = _with_usual_ids(features, columns.get(ID))
        skipped = skipped_columns([*never_features(), *columns.values()])
        matrix = _from_frame(features, index, ids, name, skipped)
    else:
        values = _from_array(features, len(ids), name)
        if values.ndim == 3:
            matrix = from_stack(values, ids, None, name)
        else:
            matrix = Matrix(tuple(ids), numbered(values.shape[1]), values)
    labels = {SITE: sites, **occasions} if sites else occasions
    places = _participants_rows(features, index) if labels else None
    if places is not None:
        given = {header: tuple(cells[place] for place in places) for header, cells in labels.items()}
        matrix = matrix._replace(labels={**given, **matrix.labels})
    return FeaturesInMemory(name, matrix._replace(ids=tuple(map(label, matrix.ids))))


def _with_usual_ids(frame: Any, id_header: str | None) -> Any:
    """The frame with ``id_header`` renamed to ``participant_id``, and an index of sites and ids turned into columns."""
    levels = [str(name) for name in frame.index.names]
    has_id_level = id_column(levels, id_header) is not None
    if has_id_level and len(levels) == 2 and find_column(levels, SITE, {}, "The index") is not None:
        frame = frame.reset_index(allow_duplicates=True)
    if not id_header:
        return frame
    place = id_column([str(column) for column in frame.columns], id_header)
    if place is not None:
        others = frame.drop(columns=ID, errors="ignore") if frame.columns[place] != ID else frame
        return others.rename(columns={frame.columns[place]: ID})
    return frame.rename_axis(ID) if has_id_level and len(levels) == 1 else frame


def _participants_rows(features: Any, index: Any) -> Sequence[int] | None:
    """The participants' row for each one that is joined by position or by their ``index``. None for rows with ids."""
    if not isinstance(features, pd.DataFrame):
        return range(len(index))
    own_ids, _ = _split_off_ids(features, "features")
    if own_ids is not None:
        return None
    if features.index.equals(index):
        return range(len(index))
    if not index.is_unique or not features.index.isin(index).all():
        return None
    return list(index.get_indexer(features.index))


def _from_array(features: Any, n_participants: int, name: str) -> NDArray[np.float64]:
    try:
        values = np.asarray(features).astype(np.float64, casting="same_kind", copy=False)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is neither a DataFrame nor an array of real numbers: {error}") from None
    if values.ndim == 3:  # a connectivity matrix for each participant
        return values
    if values.ndim != 2 or len(values) != n_participants:
        raise InputError(
            f"{name} has the shape {values.shape}. An array needs two dimensions, "
            f"and a row for each of the {n_participants} participants, in their order."
        )
    check_shape(name, *values.shape)
    return values


def _from_frame(frame: Any, index: Any, ids: list[str], name: str, skipped: Collection[str]) -> Matrix:
    """The ``skipped`` and columns of words are passed over. Numbers as text are read as a file's would be."""
    check_shape(name, *frame.shape)
    row_ids, frame = _split_off_ids(frame, name)
    if not row_ids:
        row_ids = _ids_by_index(frame.index, index, ids, name)
    else:
        require_ids(map(label, row_ids), name)

    is_numeric = np.array([dtype.kind in "fiu" for dtype in frame.dtypes], bool)
    numeric = frame.iloc[:, is_numeric].to_numpy(np.float64, na_value=np.nan)
    others = {}
    for place in np.flatnonzero(~is_numeric).tolist():
        column = frame.iloc[:, place]
        others[place] = column.astype(object).where(column.notna(), None).tolist()
    header = [label(str(column)) for column in frame.columns]
    return assembled(row_ids, header, numeric, others, Numbers(Path(name), unreadable=np.inf), skipped)


def _split_off_ids(frame: Any, name: str) -> tuple[list[str] | None, Any]:
    """The ids in a column or an index that is named like an id, or None if there is neither; and the other columns."""
    if frame.index.nlevels > 1 or frame.columns.nlevels > 1:
        raise InputError(f"{name} has a MultiIndex. Give it one row for each participant, and one row of names.")
    place = id_column([str(column) for column in frame.columns])
    if place is not None:
        is_other = np.arange(frame.shape[1]) != place
        return _texts(frame.iloc[:, place]), frame.iloc[:, is_other]
    if id_column([str(frame.index.name)]) is not None:
        return _texts(frame.index), frame
    return None, frame


def _ids_by_index(labels: Any, index: Any, ids: list[str], name: str) -> list[str]:
    """The ids for an index without a name, whose ``labels`` may be ids or labels of the participants' ``index``.

    Suppose that the participants have the ids 1, 2, 3 and the index 0, 1, 2. Then the labels 1, 2 are the first two
    people if they are ids, and the last two if they are row numbers. Such a frame is refused, and not guessed at.
    """
    if labels.equals(index):
        return ids
    if index.is_unique and (index.get_indexer(labels) >= 0).all():
        by_index = [ids[row] for row in index.get_indexer(labels)]
        as_ids = [canonical(text) for text in _texts(labels)]
        both_ways_agree = as_ids == [canonical(participant) for participant in by_index]
        may_be_ids = set(as_ids) <= set(map(canonical, ids))
        if both_ways_agree or not may_be_ids:
            return by_index
    elif not pd.api.types.is_numeric_dtype(labels):
        require_ids(map(label, _texts(labels)), name)
        return _texts(labels)
    raise InputError(
        f"The index of {name} ({listing(labels[:3])}, …) may hold ids or row numbers. Name it participant_id if "
        "it holds ids. To match rows by position, pass .to_numpy()."
    )


def _texts(values: Any) -> list[str]:
    """The cells of a column or an index as text, with the number 7.0 as 7. A missing one is empty."""
    cells = zip(values.tolist(), pd.isna(values), strict=True)
    return ["" if is_absent else as_text(value) for value, is_absent in cells]


def _as_printed(column: Any) -> list[str]:
    """The cells as pandas would save them: an age of 23.1 in single precision is 23.1, and not 23.100000381."""
    cells = zip(column.array, pd.isna(column), strict=True)
    return ["" if is_absent else str(value) for value, is_absent in cells]
