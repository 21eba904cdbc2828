"""What each column of a feature table is: a feature, a list of features, or a label."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import eq
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.layouts import is_lists, refuse_long_format, stacked
from fedaudit.inputs.matrices import Matrix, is_empty, numbered
from fedaudit.inputs.numbers import Numbers, is_missing, is_value, is_words
from fedaudit.inputs.repeats import names_occasion
from fedaudit.inputs.rows import as_text
from fedaudit.inputs.tables import folded, label

_NAME = re.compile(r"[^\W\d_][\w -]*|\d+(_[^\W\d_]+){2}\w*")
"""Such as ``m06`` or ``2_year_follow_up``, and unlike the damaged numbers ``2.5 mm`` and ``tensor(3)``."""


def assembled(
    ids: Sequence[str],
    header: Sequence[str],
    numeric: NDArray[np.float64],
    others: Mapping[int, Sequence[Any]],
    numbers: Numbers,
    skipped: Collection[str] = (),
) -> Matrix:
    """Decide what each column of a table is, be it from text, a workbook, Parquet or a data frame.

    Parameters
    ----------
    ids
        The id of each row.
    header
        The names of the columns, without that of the ids.
    numeric
        The columns that are known to be numbers, in their order.
    others
        The cells of all other columns, by their places in ``header``. They are words, lists, or numbers as text.
    numbers
        The reader of this table's numbers.
    skipped
        The folded names of columns that are no features.
    """
    source = numbers.path
    refuse_long_format(["participant_id", *header], ids, source)
    has_numbers = np.flatnonzero(~is_empty(numeric))
    places = [place for place in range(len(header)) if place not in others]
    names = [header[place] for place in places]
    blocks = [numeric]
    labels = {}
    account: tuple[str, ...] = ()
    for place, values in others.items():
        name = header[place]
        if folded(name) not in skipped and is_lists(values):
            if account:
                raise InputError(f"{source} has more than one column of lists. Give each embedding a file of its own.")
            blocks.append(stacked(values, f"{source}, column {name}"))
            names += numbered(blocks[-1].shape[1])
            account = (f"The column {name} holds a list of numbers for each participant.",)
        else:
            cells = [as_text(value) for value in values]
            if (
                folded(name) in skipped
                or _is_remark(cells, has_numbers)
                or _are_names(name, cells)
                or _are_ids(cells, ids)
            ):
                labels[name] = tuple(map(label, cells))
                continue
            blocks.append(numbers.read(cells)[:, None])
            names.append(name)
        places += [place] * blocks[-1].shape[1]
    numbers.check()
    if len(blocks) > 1:
        order = np.argsort(places, kind="stable")
        numeric = np.hstack(blocks)[:, order]
        names = [names[column] for column in order]
    return Matrix(tuple(ids), tuple(names), numeric, account, labels)


def _is_remark(cells: Sequence[str], rows_with_numbers: Iterable[int]) -> bool:
    """Whether a column holds words. In a row without features, the remark on why it has none may hold digits."""
    return is_words(cells) or is_words([cells[row] for row in rows_with_numbers])


def _are_names(header: str, cells: Sequence[str]) -> bool:
    """Whether a column holds no number, but names with digits in them, as those of visits and scanners are."""
    filled = [cell.strip() for cell in cells if not is_missing(cell)]
    if not filled or any(map(is_value, filled)):
        return False
    return names_occasion(header) or all(map(_NAME.fullmatch, filled))


def _are_ids(cells: Sequence[str], ids: Sequence[str]) -> bool:
    """Whether a column of text repeats the ids, as where FreeSurfer's tables were pasted side by side."""
    return not all(map(is_value, cells)) and all(map(eq, map(canonical, cells), map(canonical, ids)))
