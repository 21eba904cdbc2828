"""Feature tables that are not a row for each participant and a column for each feature."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.numbers import is_missing
from fedaudit.inputs.tables import folded

_PRINTED_LIST = re.compile(r"\s*(array|tensor|list|c)?[\[({][\s\[]*(np\.float\d+\()?([-+.\d][^\s,]*|nan)[\s,]+[-+.\dn]")
_AROUND_NUMBERS = re.compile(r"(dtype|device|grad_fn)=[^,)]*|np\.float\d+|array|tensor|list|^\s*c|[\[\](){},;]")
_BARE_LIST = re.compile(r"([-+]?\d*\.\d+([eE][-+]?\d+)?[\s,;|]+){2}")
_FEATURE_KEYS = frozenset(
    {"feature", "featurename", "variable", "measure", "metric", "edge", "dimension"}
    | {"region", "regionname", "roi", "roiname", "parcel", "structure", "structname"}
)
_MOST_COLUMNS_OF_A_LONG_TABLE = 12
_HEADERS_COMPARED = 1000


def is_lists(cells: Sequence[Any]) -> bool:
    """Whether a column holds a list of numbers for each participant, be it as a list or printed as text."""
    for cell in cells:
        if isinstance(cell, list | tuple | np.ndarray):
            return True
        if isinstance(cell, str) and not is_missing(cell):
            return bool(_PRINTED_LIST.match(cell) or _BARE_LIST.match(cell))
    return False


def stacked(cells: Sequence[Any], source: str) -> NDArray[np.float64]:
    """A column of lists as a matrix. A missing list is a row of NaN."""
    try:
        vectors = [_vector(cell, source) for cell in cells]
        width = next((len(vector) for vector in vectors if vector is not None), 0)
        rows = [np.full(width, np.nan) if vector is None else vector for vector in vectors]
        return np.array(rows, dtype=np.float64).reshape(len(rows), width)
    except (ValueError, TypeError):
        raise InputError(f"{source} must hold lists of numbers, all of one length.") from None


def _vector(cell: Any, source: str) -> NDArray[np.float64] | None:
    if cell is None or (isinstance(cell, str | float) and is_missing(str(cell))):
        return None
    if not isinstance(cell, str):
        return np.asarray(cell, dtype=np.float64)
    if "..." in cell:
        raise InputError(
            f"{source} holds lists that were cut short with '...' when they were saved as text. "
            "Save them again as Parquet, or with np.savez(file, ids=..., values=...)."
        )
    if cell.count("]") > 2:
        raise InputError(f"{source} holds lists of lists. If these are tokens or windows, pool them into one vector.")
    return np.array(_AROUND_NUMBERS.sub(" ", cell).replace("|", " ").split(), dtype=np.float64)


def refuse_people_as_columns(
    header: Sequence[str], first_column: Sequence[str], ids: Collection[str], source: object
) -> None:
    """Refuse a table whose ``header`` lists participants.

    People and features may both be numbered. A header of bare numbers therefore counts only if the ``first_column``
    has none of the participants' ``ids``.
    """
    wanted = set(map(canonical, ids))
    people = [name for name in header[:_HEADERS_COMPARED] if canonical(name) in wanted]
    if len(people) < 2:
        return
    if all(map(str.isdecimal, people)):
        counts_from_the_start = "1" in header[:3] and "2" in header[:4]
        if counts_from_the_start or not wanted.isdisjoint(map(canonical, first_column)):
            return
    raise InputError(
        f"{source} has a column for each participant ({listing(people, 3)}). Transpose it, so that it has a row for "
        "each participant, with the ids in a column participant_id."
    )


def refuse_long_format(header: Sequence[str], ids: Sequence[str], source: object) -> None:
    """Refuse a narrow table that has a row for each participant and feature."""
    if len(header) > _MOST_COLUMNS_OF_A_LONG_TABLE or not ids:
        return
    rows_each = len(ids) / len(set(ids))
    names = set(map(folded, header))
    names_features = not names.isdisjoint(_FEATURE_KEYS)
    if "site" in names:  # sites that count from the same id repeat it too
        is_long = rows_each >= 2 and names_features and "value" in names
    else:
        is_long = (rows_each >= 2 and names_features) or (rows_each >= 4 and len(header) == 3)
    if is_long:
        raise InputError(
            f"{source} is in long format, with several rows for each participant under {listing(header)}. Give it a "
            "row for each participant and a column for each feature, with pivot in pandas or pivot_wider in R."
        )
