"""A file of features for each participant: a vector, or a connectivity matrix."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedaudit.errors import InputError, listing
from fedaudit.inputs import array_roles as roles
from fedaudit.inputs.arrays import ARRAYS
from fedaudit.inputs.connectivity import FEWEST_REGIONS
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.kinds import Surround
from fedaudit.inputs.limits import format_of
from fedaudit.inputs.matrices import Matrix, numbered
from fedaudit.inputs.netcc import is_netcc, read_netcc
from fedaudit.inputs.numbers import Numbers, is_value
from fedaudit.inputs.patterns import files_account, find_files
from fedaudit.inputs.profiles import Profile, Runs, joined
from fedaudit.inputs.rows import read_rows
from fedaudit.inputs.series_layout import is_header
from fedaudit.inputs.square_text import read_square
from fedaudit.inputs.tables import folded, id_column, label
from fedaudit.inputs.unmatched import no_file_matches


def read_vectors(source: Path, ids: Sequence[str], skipped: Collection[str]) -> Matrix:
    """A row for each of ``ids`` who has a file. Several files of one person are runs, and are averaged.

    Parameters
    ----------
    source
        A glob with ``{id}`` in it. For binary files and AFNI's, ``:name`` after it chooses one of their arrays.
    ids
        The participants.
    skipped
        The folded names of columns that are no features.
    """
    pattern, choice = roles.split_choice(source)
    # The folders that exist are taken as they are spelt, so that a [ in one of them is no wildcard.
    folder = next(parent for parent in pattern.parents if "{id}" not in str(parent) and parent.is_dir())
    inside = str(pattern.relative_to(folder))
    surround = Surround(folder, str(source).removeprefix(str(pattern)))
    files = find_files(inside, ids, folder, surround)
    if not files:
        raise no_file_matches(inside, ids, folder, surround)

    def read(path: Path, participant: str) -> Profile:
        if format_of(path) in ARRAYS:
            return _from_arrays(path, participant, choice)
        rows = [row.cells[: row.filled] for row in read_rows(path)]
        if rows and is_netcc(rows[0]):
            return read_netcc(rows, choice, path)
        if choice:
            raise InputError(f"{path} does not name its matrices as AFNI does. Give the pattern without :{choice}.")
        return _from_rows(rows, path, participant, skipped)

    def people() -> Iterator[tuple[str, Runs]]:
        for participant, paths in files.items():
            yield participant, [(path, read(path, participant)) for path in paths]

    matrix = joined(people(), len(files))
    return matrix._replace(account=(files_account(files), *matrix.account))


def _from_arrays(path: Path, participant: str, choice: str | None) -> Profile:
    arrays = roles.read_contents(path)
    named = [roles.texts(array)[0] for name, array in arrays.items() if roles.names_ids(name) and array.size == 1]
    if named:
        _require_own(named, participant, path)
    name = roles.one_persons(arrays, choice, path)
    profile = roles.profile_of(arrays, name, path)
    if len(arrays) == 1 or len(roles.measurements(arrays, None)) == 1:
        return profile
    return replace(profile, account=(f"Of the arrays in a file, {name} is read.", *profile.account))


def _from_rows(rows: list[list[str]], path: Path, participant: str, skipped: Collection[str]) -> Profile:
    if rows and all(len(row) == 1 for row in rows):
        column = [row[0] for row in rows]
        has_header = not is_value(column[0])
        rows = [column[1:] if has_header else column]
    if len(rows) >= FEWEST_REGIONS and (square := read_square(rows, path)):
        return square

    account = ["A participant has a vector of named features."]
    if len(rows) == 1:
        rows.insert(0, list(numbered(len(rows[0]))))
        account = ["A participant has a vector."]
    elif len(rows) != 2 or len(rows[0]) != len(rows[1]) or not is_header(*rows):
        raise _no_features(rows, path)
    header, cells = rows
    id_place = id_column(header)
    if id_place is not None:
        _require_own([cells[id_place]], participant, path)
    places = [place for place, name in enumerate(header) if place != id_place and folded(name) not in skipped]
    if passed_over := [label(name) for name in header if label(name) and folded(name) in skipped]:
        account.append(f"Passed over: {listing(passed_over)}.")
    numbers = Numbers(path, unreadable=np.inf)
    values = numbers.read([cells[place] for place in places])
    numbers.check()
    return Profile(tuple(label(header[place]) for place in places), values, tuple(account))


def _require_own(named: Sequence[str], participant: str, path: Path) -> None:
    """Refuse a file whose ids, of which it may hold several kinds, are all someone else's."""
    if canonical(participant) not in map(canonical, named):
        raise InputError(f"{path} is named for participant {participant}, but holds the id {listing(named)}.")


def _no_features(rows: list[list[str]], path: Path) -> InputError:
    found = f"{len(rows)} rows"
    if rows:
        found += f", of {listing(dict.fromkeys(map(len, rows)))} cells"
    return InputError(
        f"{path} must hold one row or one column of numbers, with or without a header, or a symmetric matrix. "
        f"It has {found}. Give a time series as such (--timeseries), and pool tokens or windows into one vector."
    )
