"""Signs that rows which count as independent people are one person's sessions, or one family.

They are looked for at the site, and never leave it. Finding none does not show that the rows are independent.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import SITE
from fedaudit.errors import listing
from fedaudit.inputs.account import UNDECLARED_GROUPS, Caution
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.numbers import is_missing
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.tables import ID_HEADERS, folded

_REMEDY = "If so, p-values are far too small and accuracies too high. Name the column that groups them in the study"

_NAMED_ENDING = re.compile(
    r"(.*\d|.+?(?=_ses-))[-_. ]*(?:ses|session|visit|run|wave|timepoint)(?:[-_ ]?\d+|-[a-z]+\d*)(?:[-_].*)?",
    re.IGNORECASE,
)
_BARE_ENDING = re.compile(r"(.*\d)(?:(?:[-_.]|[-_.]?(?:scan|rest|mr|tp|[vt])[-_]?)0?\d|[-_]?[a-f])", re.IGNORECASE)
_GROUPING_HEADER = re.compile(
    r"(rel)?(subj|subject|person|patient|individual|family|fam|household|twin|twinpair|pair|sibship|mother)"
    r"(id|no|nr|num|number|code|label)?|fid|guid"
)
_FEWEST_STEMS = 3
"""With fewer sets than this, ids such as S1_1 and S1_2 only count the people of the site S1."""
_LARGEST_SET = 30
"""A value that more rows have is a category, such as "yes" under a header "twin"."""

_FEWEST_ROWS = 16
_MOST_PROBED = 200
_LARGEST_SQUARABLE = 1e150
_MOST_COLUMNS = 512
_NEAR = 10
_FAR = 30
_RARE = 0.01
"""How often an independent row has a neighbour so close that it counts as a near copy."""
_TELLING_SHARE = 0.1
_TELLING_COUNT = 8


def signs_in_ids(people: Sequence[Participant]) -> Iterator[Caution]:
    """A caution if ids differ only in an ending such as ``_ses-2`` or ``_run2``, and are not in one group."""
    sets = _sets_by_stem(_NAMED_ENDING, people)
    if not sets:
        sets = _sets_by_stem(_BARE_ENDING, people)
        # Ids such as A1_9 and A1_10 count people, and hexadecimal ones share a stem by chance.
        sizes = [len(rows) for rows in sets]
        if len(sizes) < _FEWEST_STEMS or max(sizes) >= 9 or sum(sizes) < _TELLING_SHARE * len(people):
            return
    text = (
        f"{sum(map(len, sets))} rows have ids that differ only in their ending, and may be sessions of {len(sets)} "
        f'people. {_REMEDY}: groups = "COLUMN".'
    )
    yield _caution(text, sets)


def signs_in_column(header: str, cells: Sequence[str], people: Sequence[Participant]) -> Iterator[Caution]:
    """A caution if a column such as ``family_id`` has one value in rows that are not in one group."""
    values = [None if is_missing(cell) else canonical(cell).casefold() for cell in cells]
    is_category = len(set(values) - {None}) <= _FEWEST_STEMS + 1
    sets = [] if is_category else _sets(people, values)
    if sets:
        text = (
            f"{sum(map(len, sets))} rows share their {header} with another, and may be sessions or relatives. "
            f'{_REMEDY}: groups = "{header}".'
        )
        yield _caution(text, sets)


def may_group(header: str) -> bool:
    """Whether a column of this name usually says which rows are one person or one family."""
    return folded(header) in ID_HEADERS or bool(_GROUPING_HEADER.fullmatch(folded(header)))


def signs_in_features(name: str, features: FeatureSet, site: str) -> Iterator[Caution]:
    """A caution if many of a site's rows have a near copy."""
    pairs, n_probed = near_copies(features.values)
    if len(pairs) >= max(_TELLING_COUNT, _TELLING_SHARE * n_probed):
        text = (
            f"Many rows of {name} are nearly the same as another, and may be sessions or twins. "
            f'{_REMEDY}: groups = "COLUMN".'
        )
        example = " and ".join(features.ids[row] for row in pairs[0])
        yield Caution(UNDECLARED_GROUPS, text, (site,), example, features=name)


def near_copies(values: NDArray[np.float64]) -> tuple[list[tuple[int, int]], int]:
    """Rows whose nearest neighbour is far nearer than their tenth, each with that neighbour; and how many were tried.

    Where independent rows fill m dimensions, the chance that the nearest is within r times the distance of the k-th is
    under k·rᵐ. The farther neighbours tell m, so it does not matter how strongly the columns correlate. At most 200
    rows are compared with all others, in at most 512 columns, so the time grows in proportion to the people.
    """
    n = len(values)
    if n < _FEWEST_ROWS or not values.size:
        return [], 0
    directions = _directions(values[:, :: math.ceil(values.shape[1] / _MOST_COLUMNS)])
    probed = np.unique(np.linspace(0, n - 1, _MOST_PROBED).astype(int))
    near = min(_NEAR, n // 4)
    far = min(_FAR, n // 2)
    squares = 2 - 2 * directions[probed] @ directions.T
    squares[np.arange(len(probed)), probed] = np.inf
    nearest = squares.argmin(axis=1)
    squares.partition(far, axis=1)
    distances = np.sqrt(np.sort(squares[:, :far], axis=1).clip(0), dtype=np.float64)

    # Features with few values give many equal rows, whose distances say nothing.
    is_usable = distances[:, near - 1] > 1e-2
    if not is_usable.any():
        return [], len(probed)
    distances = distances[is_usable]
    log_ratios = np.log(distances[:, -1:] / distances[:, near - 1 : -1])
    # The estimate of Levina and Bickel (2004), with the nearer neighbours censored.
    exposure = np.mean(log_ratios.sum(axis=1) + (near - 1) * log_ratios[:, 0])
    dimensions = min((far - near) / max(exposure, 1e-9), directions.shape[1] - 1)
    chance = near * (distances[:, 0] / distances[:, near - 1]) ** dimensions
    rows = np.flatnonzero(is_usable)[chance < _RARE]
    return list(zip(probed[rows].tolist(), nearest[rows].tolist(), strict=True)), len(probed)


def _directions(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """Rows of length 1, of the standardized columns that have more than a few values."""
    values = values[:, np.all(np.abs(values) < _LARGEST_SQUARABLE, axis=0)]
    sample = np.sort(values[:: math.ceil(len(values) / _MOST_PROBED)], axis=0)
    n_values = 1 + np.count_nonzero(np.diff(sample, axis=0), axis=0)
    columns = np.flatnonzero(n_values > len(sample) // _NEAR + 1)
    x = values.take(columns, axis=1)
    x -= sample[:, columns].mean(axis=0)
    x /= sample[:, columns].std(axis=0)
    # One outlying value would otherwise decide a row's direction.
    directions = np.clip(x, -3, 3, out=x).astype(np.float32)
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-12)
    return directions


def _sets_by_stem(ending: re.Pattern[str], people: Sequence[Participant]) -> list[list[Participant]]:
    """The rows whose ids are the same without such an ending. A first session often has none."""
    matches = [ending.fullmatch(person.id) for person in people]
    if not any(matches):
        return []
    stems = [match[1] if match else person.id for match, person in zip(matches, people, strict=True)]
    return _sets(people, map(canonical, stems))


def _sets(people: Sequence[Participant], values: Iterable[str | None]) -> list[list[Participant]]:
    """The rows that share a site and a value, wherever they are counted as several people."""
    rows = defaultdict(list)
    for person, value in zip(people, values, strict=True):
        if value is not None and person.values[SITE] is not None:
            rows[person.values[SITE], value].append(person)
    return [
        each for each in rows.values() if 1 < len(each) <= _LARGEST_SET and len({person.unit for person in each}) > 1
    ]


def _caution(text: str, sets: Sequence[Sequence[Participant]]) -> Caution:
    sites = sorted({str(rows[0].values[SITE]) for rows in sets})
    return Caution(UNDECLARED_GROUPS, text, tuple(sites), listing((person.id for person in sets[0]), 3))
