"""Data frames and arrays, as what the readers of files take. They then pass the same checks as files do."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedaudit.errors import InputError, listing
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.limits import check_shape
from fedaudit.inputs.matrices import numbered
from fedaudit.inputs.numbers import Numbers, is_words
from fedaudit.inputs.rows import as_text
from fedaudit.inputs.tables import id_column, label


def _texts(values: Any) -> list[str]:
    return ["" if lacks else as_text(value) for value, lacks in zip(values.tolist(), pd.isna(values), strict=True)]


def _named_ids(frame: Any, source: str) -> tuple[list[str] | None, Any]:
    """The ids in a column or an index that is named so, and the other columns."""
    if frame.index.nlevels > 1 or frame.columns.nlevels > 1:
        raise InputError(f"{source} has a MultiIndex. Give it one row for each participant, and one row of names.")
    if (place := id_column([str(name) for name in frame.columns])) is not None:
        return _texts(frame.iloc[:, place]), frame.iloc[:, np.arange(frame.shape[1]) != place]
    return _texts(frame.index) if id_column([str(frame.index.name)]) == 0 else None, frame


def save_participants(participants: Any, path: Path) -> list[str]:
    """Write the participants file, and return each row's id: its label in the index, if there is no other."""
    if not isinstance(participants, pd.DataFrame):
        raise InputError(f"participants must be a pandas DataFrame (got {type(participants).__name__}).")
    ids, rest = _named_ids(participants, "participants")
    ids = ids or _texts(participants.index)
    rest.set_axis(ids).to_csv(path, sep="\t", index_label="participant_id")
    return ids


def feature_set(features: Any, index: Any, ids: list[str], source: str) -> FeatureSet:
    """``index`` and ``ids`` are those of the participants."""
    if isinstance(features, pd.DataFrame):
        return _from_frame(features, index, ids, source)
    try:
        values = np.asarray(features).astype(np.float64, casting="same_kind", copy=False)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{source} is neither a DataFrame nor an array of real numbers: {error}") from None
    if values.ndim != 2 or len(values) != len(ids):
        raise InputError(
            f"{source} has the shape {values.shape}. An array needs two dimensions, "
            f"and a row for each of the {len(ids)} participants, in their order."
        )
    check_shape(source, *values.shape)
    return FeatureSet(tuple(ids), numbered(values.shape[1]), values)


def _by_index(labels: Any, index: Any, ids: list[str], source: str) -> list[str]:
    """The ids for an index without a name, whose labels may be ids or those of the participants' ``index``."""
    if labels.equals(index):
        return ids
    as_ids = _texts(labels)
    if index.is_unique and (rows := index.get_indexer(labels)).min(initial=0) >= 0:
        joined, others = [ids[row] for row in rows], list(map(canonical, as_ids))
        if others == list(map(canonical, joined)) or not set(others) <= set(map(canonical, ids)):
            return joined
    elif not pd.api.types.is_numeric_dtype(labels):
        return as_ids
    raise InputError(
        f"The index of {source} ({listing(labels[:3])}, …) may hold ids or row numbers. Name it participant_id if "
        "it holds ids. To match rows by position, pass .to_numpy()."
    )


def _from_frame(frame: Any, index: Any, ids: list[str], source: str) -> FeatureSet:
    check_shape(source, *frame.shape)
    own, frame = _named_ids(frame, source)
    own = own or _by_index(frame.index, index, ids, source)
    is_number = np.array([kind.kind in "fiu" for kind in frame.dtypes], bool)
    values, is_feature, numbers = np.empty(frame.shape), is_number.copy(), Numbers(Path(source))
    values[:, is_number] = frame.iloc[:, is_number].to_numpy(np.float64, na_value=np.nan)
    for place in np.flatnonzero(~is_number):
        if not is_words(cells := _texts(frame.iloc[:, place])):
            values[:, place], is_feature[place] = numbers.read(cells), True
    numbers.check()
    columns = tuple(label(str(name)) for name in frame.columns[is_feature])
    return FeatureSet(tuple(own), columns, values[:, is_feature])
