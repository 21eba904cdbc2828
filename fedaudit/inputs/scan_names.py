"""Tables whose rows are named after scans, as MRIQC, FreeSurfer and ABIDE name them."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from fedaudit.errors import InputError, listing
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.matrices import Matrix, labels_at
from fedaudit.inputs.numbers import codes_as_nan
from fedaudit.inputs.tables import folded

_PARTICIPANT = re.compile(
    r"(?:^|[/\\])(sub-[A-Za-z0-9]+)(?=[_./\\]|$)"  # sub-01_task-rest_bold, or the folder freesurfer/sub-01/
    r"|^[A-Za-z]\w*_(00\d{5})$"  # ABIDE's FILE_ID: Pitt_0050003
    r"|^([^/]+)/$"  # a folder, as `ls -d */` lists it for FreeSurfer
)
_SESSION = re.compile(r"(?:^|[/\\])(sub-[A-Za-z0-9]+_ses-[A-Za-z0-9]+)(?=[_./\\]|$)")
_RUN = re.compile(r"_(run|dir)-[A-Za-z0-9]+")
_TASK = re.compile(r"_(task-[A-Za-z0-9]+)")


def by_participant(matrix: Matrix, ids: Collection[str], source: object) -> Matrix:
    """Put the participant's id in the place of each scan's name, if no row bears one of ``ids`` as it is.

    Rows that differ only in their run or phase direction are averaged.

    Raises
    ------
    InputError
        A participant's rows differ in anything else, or the rows are of several tasks.
    """
    wanted = set(map(canonical, ids))
    if not wanted.isdisjoint(map(canonical, matrix.ids)):
        return matrix
    # Several sites may each have a sub-01.
    sites = next((cells for header, cells in matrix.labels.items() if folded(header).startswith("site")), None)
    rows_of: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, name in enumerate(matrix.ids):
        match = _SESSION.search(name)
        if not (match and canonical(match[1]) in wanted):
            match = _PARTICIPANT.search(name)
        if match and canonical(participant := match[match.lastindex or 0]) in wanted:
            rows_of[participant, sites[row] if sites else ""].append(row)
    if not rows_of:
        return matrix

    tasks = set()
    for (participant, _), rows in rows_of.items():
        names = [matrix.ids[row] for row in rows]
        _require_runs(participant, names, source)
        tasks.update(_TASK.findall(names[0]))
    if len(tasks) > 1:
        raise InputError(f"{source} has rows of {listing(sorted(tasks))}. Keep the rows of one task.")

    account = [*matrix.account, "Each row names a scan, and the participant's id is taken from that name."]
    if any(len(rows) > 1 for rows in rows_of.values()):
        account.append("Rows that differ only in their run or phase direction are averaged.")
    values = codes_as_nan(matrix.values)
    means = np.array([values[rows].mean(axis=0) for rows in rows_of.values()])
    labels = labels_at(matrix, [rows[0] for rows in rows_of.values()])
    participants = tuple(participant for participant, _ in rows_of)
    return Matrix(participants, matrix.columns, means, tuple(account), labels)


def _require_runs(participant: str, names: Sequence[str], source: object) -> None:
    if len(set(names)) < len(names):
        raise InputError(f"{source} lists a scan of {participant} twice: {listing(names, 3)}. Keep one row of it.")
    kinds = list(dict.fromkeys(_RUN.sub("", name) for name in names))
    if len(kinds) > 1:
        differences = sorted(set(kinds[0].split("_")) ^ set(kinds[1].split("_")))
        raise InputError(
            f"{source} has rows for {participant} that differ in {listing(differences)}. Only runs and phase "
            "directions are averaged. Keep the rows of one kind of scan."
        )
