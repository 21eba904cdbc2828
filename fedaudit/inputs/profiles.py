"""The features of one person's one run, and the matrix that everyone's make together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.inputs.limits import check_shape
from fedaudit.inputs.matrices import Matrix
from fedaudit.inputs.numbers import codes_as_nan


@dataclass(frozen=True)
class Profile:
    """The features of one run."""

    columns: tuple[str, ...]
    values: NDArray[np.float64]
    account: tuple[str, ...]
    """How it was read."""
    absent_regions: tuple[str, ...] = ()
    """The regions of a connectivity matrix that are n/a throughout."""
    is_absent: NDArray[np.bool_] | None = None
    """Which columns are pairs with such a region."""


Runs = Sequence[tuple[object, Profile]]
"""One person's profiles, each after what messages call it."""


def joined(people: Iterable[tuple[str, Runs]], n_people: int) -> Matrix:
    """A row for each person who has any number, with features matched by name and runs averaged.

    A region that is n/a in one run is taken from the others. If it is n/a in all, its pairs are 0, as they are for
    such a region of a time series.
    """
    first: tuple[object, Profile] | None = None
    ids = []
    rows = []
    account: dict[str, None] = {}  # a set that keeps its order
    absent_regions: set[str] = set()
    for participant, runs in people:
        if first is None:
            first = runs[0]
            check_shape(str(first[0]), n_people, len(first[1].columns))
        if all(np.isnan(profile.values).all() for _, profile in runs):
            continue
        ids.append(participant)
        rows.append(_mean(runs, *first))
        absent_regions |= set.intersection(*(set(profile.absent_regions) for _, profile in runs))
        for _, profile in runs:
            account |= dict.fromkeys(profile.account)
    columns = first[1].columns if first else ()
    sentences = list(account)
    if absent_regions:
        sentences.append(
            f"Some participants have n/a for the regions {listing(sorted(absent_regions))}. Their pairs count as 0, "
            "which can look like a site effect. To audit the other regions alone, delete these at every site."
        )
    return Matrix(tuple(ids), columns, np.array(rows).reshape(len(ids), len(columns)), tuple(sentences))


def _mean(runs: Runs, first_source: object, first: Profile) -> NDArray[np.float64]:
    """The mean of the runs, in the order of the columns of ``first``."""
    (source, profile), *other_runs = runs
    if not other_runs and profile.is_absent is None:
        return profile.values[_order(profile.columns, source, first.columns, first_source)]
    total = np.zeros(len(first.columns))
    count = np.zeros(len(first.columns))
    for source, profile in runs:
        order = _order(profile.columns, source, first.columns, first_source)
        values = codes_as_nan(profile.values)
        is_present = np.ones(len(values), bool) if profile.is_absent is None else ~profile.is_absent
        total += np.where(is_present, values, 0)[order]
        count += is_present[order]
    return total / np.maximum(count, 1)


def _order(names: Sequence[str], source: object, wanted: Sequence[str], first_source: object) -> slice | list[int]:
    """Where each of the ``wanted`` features is among ``names``."""
    if names == wanted:
        return slice(None)
    if len(names) != len(wanted):
        unmatched = sorted(set(names) ^ set(wanted))
        raise InputError(
            f"{source} has {len(names)} features, but {first_source} has {len(wanted)}. "
            f"Only one of them has {listing(unmatched, 3)}."
        )
    place = {name: number for number, name in enumerate(names)}
    if absent := [name for name in wanted if name not in place]:
        raise InputError(f"{source} lacks the feature {absent[0]}, which {first_source} has.")
    return [place[name] for name in wanted]
