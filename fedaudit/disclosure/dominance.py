"""Participants who dominate a site's sums. The means and covariances of their group are then nearly their own row.

Head counts cannot show this, so each node looks at its own data before anything leaves. In every group whose moments
can be asked for, it names whoever holds

- over half of the variance of all columns of a feature set together, as a scan at another scale does;
- over 90 % of one column, or of a combination of columns, as where a column is 0 for all others;
- over half of a continuous covariate, of its splines, or of a combination of the variables, as an age of 999 does.

A share counts only where chance does not explain it: see ``leverage``. The names go to the node's operator alone.

This is a rule of thumb. It misses two or three people who dominate together, and skips groups of under five.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.leverage import column_shares, is_beyond_chance, leverages, shares_over
from fedaudit.errors import PolicyError, listing
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.logs import beside_row_levels, is_logged
from fedaudit.inputs.parts import has_halves, parts_of
from fedaudit.protocol.design import Design, all_columns, study_designs
from fedaudit.protocol.moments import centred
from fedaudit.protocol.selection import ALL_ROWS, HALVES, Selection, disjoint_split
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Array

_MOST_SHARE = 0.5
"""The most that one person may hold of all features together, or of a covariate."""
_MOST_COLUMN_SHARE = 0.9
"""The most that one person may hold of one column of features, or of a combination of such columns."""
_SMALLEST_GROUP = 5


@dataclass(frozen=True)
class Dominant:
    """One finding. It is for the site's operator alone, since it names a participant."""

    participant: str
    site: str
    group: str
    share: float
    what: str

    def __str__(self) -> str:
        return (
            f"Participant {self.participant} holds {self.share:.0%} of the variance of {self.what} "
            f"among {self.group} participants at {self.site}."
        )


class _Group(NamedTuple):
    name: str
    rows: Selection
    mask: NDArray[np.bool_]


class _Share(NamedTuple):
    row: int
    """The person's position in their group."""
    share: float
    subject: str
    """The feature set or the variables. A person is named once for each subject."""
    what: str
    """What the person dominates, in words."""


def dominant_participants(sites: Iterable[SiteData], min_cell: int) -> list[Dominant]:
    """Everyone who dominates some sum at these sites.

    Parameters
    ----------
    sites
        The data of a node's sites.
    min_cell
        That of the node's policy. The study's holds if it is larger.

    Returns
    -------
    list of Dominant
        Each person once for each feature set or covariate, with the group in which their share is largest.
    """
    found = []
    for data in sites:
        found += _dominant_at(data, max(min_cell, data.study.min_cell))
    return found


def dominance_notes(found: Sequence[Dominant], policy: Policy) -> list[str]:
    """What the operator is told about these findings: one note, or none if there are none.

    Raises
    ------
    PolicyError
        If there is any finding, and the policy says ``allow_dominant = false``. The node then does not start.
    """
    if not found:
        return []
    consequence = "Sums over their group are nearly their own values, and the coordinator could read those from them."
    remedy = (
        "Check their data. Then take them out of the participants file, or winsorize those values, or accept it "
        "with allow_dominant = true under [policy]."
    )
    lines = [*map(str, found), consequence]
    if policy.allow_dominant is False:
        heading = "The node stops, because single participants dominate its sums."
        raise PolicyError("\n  ".join([heading, *lines, remedy]))
    if policy.allow_dominant is None:
        lines.append(remedy)
    return [" ".join(lines)]


def outweighs_consortium(data: SiteData, design: Design, asked: Sequence[Selection], people: int) -> bool:
    """Whether someone here is so extreme in a continuous covariate as to dominate even a pooled product with it.

    That is so if they would hold over half of its variance among the whole consortium, supposing that everyone else
    varies as the others at this site do. For example, among 21 people one has a share of 0.95, and so weighs as much
    as 380 of the others. That outweighs a consortium of 200, and not one of 500.

    Parameters
    ----------
    data
        The site's data.
    design
        The covariates by which the features would be multiplied.
    asked
        The rows that the query selects, and those on which its steps are fitted.
    people
        The consortium's people in the smallest part of the split.
    """
    covariates = _continuous_columns(data, design)
    for group in _groups(data):
        is_asked = any(_tells_about(rows, group.rows, data.study) for rows in asked)
        # All rows are always checked, because a part can be too small for anyone to stand out in it.
        if not is_asked and group.rows != ALL_ROWS:
            continue
        others = int(group.mask.sum()) - 1
        for share in shares_over(_MOST_SHARE, covariates[group.mask]).values():
            if share * others > (1 - share) * people:
                return True
    return False


def _tells_about(asked: Selection, group: Selection, study: Study) -> bool:
    """Whether sums over the ``asked`` rows, beside coarser ones, can give those over the group."""
    if group.half and not asked.half:
        return False
    if group.level and not asked.level:
        return False
    return set(group.within(study)) <= set(asked.within(study))


def _groups(data: SiteData) -> Iterator[_Group]:
    """The groups whose moments a query can ask for, or that are the difference of two such."""
    study = data.study
    parts = [Selection(parts=(part,)) for part in parts_of(study)]
    named = {"all": ALL_ROWS}
    named |= {f"the {rows.name}": rows for rows in parts}
    if has_halves(study):
        named |= {f"the {rows.name}": rows for rows in HALVES}
    for level in study.levels(study.target):
        named |= {f"the {level} {rows.name}": rows.where(level) for rows in parts}
    for name, rows in named.items():
        mask = data.mask(rows)
        if mask.sum() >= _SMALLEST_GROUP:
            yield _Group(name, rows, mask)
    if data.reserved.any():
        # No selection names the reserve. Its moments follow from a fit on all rows, and so do those of the rest.
        yield _Group("the reserved", ALL_ROWS, data.reserved)
        unreserved = data.mask(disjoint_split(study).harmonize) & ~data.reserved
        if unreserved.sum() >= _SMALLEST_GROUP:
            yield _Group("the unreserved fit", ALL_ROWS, unreserved)


def _dominant_at(data: SiteData, min_cell: int) -> list[Dominant]:
    found: dict[tuple[int, str], Dominant] = {}
    for group in _groups(data):
        people = np.flatnonzero(group.mask)
        for row, share, subject, what in _shares_in(data, group.mask, min_cell):
            person = int(people[row])
            earlier = found.get((person, subject))
            if earlier is None or share > earlier.share:
                found[person, subject] = Dominant(data.cohort.ids[person], data.cohort.site, group.name, share, what)
    return [found[key] for key in sorted(found)]


def _shares_in(data: SiteData, mask: NDArray[np.bool_], min_cell: int) -> Iterator[_Share]:
    """All that is too large in one group."""
    for name in data.study.features:
        features = data.cohort.features[name]
        # Embeddings that wait for the consortium's scaling have no rows yet.
        if features.ids == data.cohort.ids:
            yield from _in_features(name, features, mask)
    in_covariates = list(_in_covariates(data, mask))
    yield from in_covariates
    named_already = {share.row for share in in_covariates}
    for share in _in_variables_together(data, mask, min_cell):
        if share.row not in named_already:
            yield share


def _in_features(name: str, features: FeatureSet, mask: NDArray[np.bool_]) -> Iterator[_Share]:
    """In single columns, in all columns together, and in any combination where there are more people than columns."""
    values = features.values[mask]
    n, width = values.shape
    _, deviations = centred(values)
    squares = deviations**2

    of_columns = column_shares(squares)
    if is_logged(features.fingerprint):
        # A zero is filled in from its row's level. Less that level, a column can again vary for one person alone.
        of_columns = np.maximum(of_columns, column_shares(beside_row_levels(values) ** 2))
    dominates_column = (of_columns > _MOST_COLUMN_SHARE) & is_beyond_chance(of_columns, n, tries=width)
    for row in np.flatnonzero(dominates_column.any(axis=1)):
        columns = listing(np.array(features.columns)[dominates_column[row]], 3)
        yield _Share(int(row), float(of_columns[row].max()), name, f"{columns} in {name}")

    of_all = column_shares(squares.sum(axis=1, keepdims=True))[:, 0]
    for row in np.flatnonzero((of_all > _MOST_SHARE) & is_beyond_chance(of_all, n)):
        yield _Share(int(row), float(of_all[row]), f"all of {name}", name)

    if n > width + 2:
        for person, share in shares_over(_MOST_COLUMN_SHARE, values).items():
            if not dominates_column[person].any():
                yield _Share(person, share, name, f"a combination of the columns of {name}")


def _in_covariates(data: SiteData, mask: NDArray[np.bool_]) -> Iterator[_Share]:
    """In the continuous columns of each design that the study uses."""
    for design in study_designs(data.study):
        names = listing(name for name in design.covariates if not data.study.levels(name))
        what = f"{names}, with the study's splines" if design.splines else names
        for row, share in shares_over(_MOST_SHARE, _continuous_columns(data, design)[mask]).items():
            yield _Share(row, share, names, what)


def _in_variables_together(data: SiteData, mask: NDArray[np.bool_], min_cell: int) -> Iterator[_Share]:
    """Those whom the variables single out only together, as when sex and medication agree for all but a few people."""
    study = data.study
    design = Design(tuple(study.variables))
    columns = data.design(design)[mask]
    indicators = columns[:, ~_is_continuous(study, design)]
    shares = shares_over(_MOST_SHARE, columns) | _set_apart(indicators, min_cell)
    # The head counts show the people in a small cell, so the rules of release see to them.
    is_left_to_the_rules = _is_in_a_small_cell(data, mask, min_cell)
    for row, share in shares.items():
        if not is_left_to_the_rules[row]:
            yield _Share(row, share, "all variables", f"a combination of {listing(study.variables)}")


def _set_apart(indicators: Array, min_cell: int) -> dict[int, float]:
    """The people in a small group with the same levels, if some combination of the columns marks that group alone.

    That is so exactly if the group's leverages, in a model with an intercept, add up to 1.
    """
    alike = _people_alike(indicators)
    centred_leverage, _ = leverages(indicators)
    leverage = centred_leverage + 1 / len(indicators)
    is_apart = (alike < min_cell) & (alike * leverage > 1 - 1e-8)
    return {int(row): float(leverage[row]) for row in np.flatnonzero(is_apart)}


def _is_in_a_small_cell(data: SiteData, mask: NDArray[np.bool_], min_cell: int) -> NDArray[np.bool_]:
    """Who shares their level of some variable, and their level of the target, with too few others."""
    study = data.study
    variables = data.cohort.variables
    is_small = np.zeros(mask.sum(), bool)
    for name in study.variables:
        if study.levels(name):
            labels = np.column_stack([variables[name], variables[study.target or name]])
            is_small |= _people_alike(labels[mask]) < min_cell
    return is_small


def _people_alike(rows: Array) -> NDArray[np.intp]:
    """For each person, how many people have the very same row, that person included."""
    _, pattern, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    return counts[pattern.ravel()]


def _is_continuous(study: Study, design: Design) -> NDArray[np.bool_]:
    return np.array([level is None for _, level in all_columns(study, design)], bool)


def _continuous_columns(data: SiteData, design: Design) -> Array:
    """The design less its categorical columns, which the head counts settle."""
    return data.design(design)[:, _is_continuous(data.study, design)]
