"""Participants who dominate a site's sums. Means and covariances of their group are then nearly their own row.

A person's share is the part of the group's sum of squares that goes when they are taken out. It counts only where
chance does not explain it: among five people and 6,000 columns, someone has most of some column.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.errors import PolicyError, listing
from fedaudit.inputs.parts import has_halves, parts_of
from fedaudit.protocol.design import Design, all_columns, study_designs
from fedaudit.protocol.moments import centred
from fedaudit.protocol.selection import ALL_ROWS, HALVES, Selection
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Array

_MOST_SHARE = 0.5
"""Of all features together, or of a covariate."""
_MOST_COLUMN_SHARE = 0.9
_CHANCE = 1e-3
"""How often, at most and roughly, Gaussian values lead to a finding in one group."""
_FEWEST = 5


@dataclass(frozen=True)
class Dominant:
    """For the site's operator alone: it names a participant."""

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


class _Share(NamedTuple):
    place: int
    """The person's place in their group."""
    share: float
    subject: str
    """The feature set or the variables."""
    what: str
    """What the person dominates, in words."""


def dominant_participants(sites: Iterable[SiteData], min_cell: int) -> list[Dominant]:
    """``min_cell`` is the policy's. The study's holds if it is larger."""
    return [person for data in sites for person in _dominant_at(data, max(min_cell, data.study.min_cell))]


def _dominant_at(data: SiteData, min_cell: int) -> list[Dominant]:
    """Each person once for each feature set or covariate, in the group that they dominate most."""
    found: dict[tuple[int, str], Dominant] = {}
    for group, rows in _groups(data):
        chosen = data.mask(rows)
        shares = [
            *_in_features(data, chosen),
            *_in_covariates(data, chosen),
            *_in_all_variables(data, chosen, min_cell),
        ]
        for place, share, subject, what in shares:
            person = int(np.flatnonzero(chosen)[place])
            if (person, subject) not in found or share > found[person, subject].share:
                found[person, subject] = Dominant(data.cohort.ids[person], data.cohort.site, group, share, what)
    return [found[key] for key in sorted(found)]


def dominance_notes(found: Sequence[Dominant], policy: Policy) -> list[str]:
    """What the operator is told. Raises ``PolicyError`` instead if the policy forbids going on."""
    if not found:
        return []
    consequence = "Sums over their group are nearly their own values, and the coordinator could read those from them."
    remedy = (
        "Check their data. Then take them out of the participants file, or winsorize those values, or accept it "
        "with allow_dominant = true under [policy]."
    )
    lines = [*map(str, found), consequence]
    if policy.allow_dominant is False:
        raise PolicyError(
            "\n  ".join(["The node stops, because single participants dominate its sums.", *lines, remedy])
        )
    return lines if policy.allow_dominant else [*lines, remedy]


def outweighs_consortium(data: SiteData, design: Design, asked: Sequence[Selection], people: int) -> bool:
    """Whether someone's leverage would be over a half among that many people, if they vary as those here do."""
    for _, rows in _groups(data):
        # All rows are always checked, because a part can be too small for anyone to stand out in it.
        if rows != ALL_ROWS and not any(_tells_about(selection, rows, data.study) for selection in asked):
            continue
        chosen = data.mask(rows)
        n = int(chosen.sum())
        for _, share in _leveraged(_continuous(data, design)[chosen]):
            if share * (n - 1) > (1 - share) * people:
                return True
    return False


def _tells_about(asked: Selection, group: Selection, study: Study) -> bool:
    """Whether sums over the ``asked`` rows, beside coarser ones, can give those over the group."""
    if (group.half and not asked.half) or (group.level and not asked.level):
        return False
    return set(group.within(study)) <= set(asked.within(study))


def _groups(data: SiteData) -> Iterator[tuple[str, Selection]]:
    """Those whose moments a query can ask for, or that are the difference of two such."""
    study = data.study
    parts = [Selection(parts=(part,)) for part in parts_of(study)]
    groups = {"all": ALL_ROWS} | {f"the {rows.name}": rows for rows in parts}
    groups |= {f"the {rows.name}": rows for rows in HALVES if has_halves(study)}
    for level in study.levels(study.target):
        groups |= {f"the {level} {rows.name}": rows.where(level) for rows in parts}
    for name, rows in groups.items():
        if data.mask(rows).sum() >= _FEWEST:
            yield name, rows


def _in_features(data: SiteData, chosen: NDArray[np.bool_]) -> Iterator[_Share]:
    """In one column, in all together, and in any direction where there are more people than columns."""
    for name in data.study.features:
        features = data.cohort.features[name]
        if features.ids != data.cohort.ids:
            continue  # embeddings that wait for the consortium's scaling
        values = features.values[chosen]
        squares = centred(values)[1] ** 2
        n, width = squares.shape
        shares = _shares(squares)
        is_dominated = (shares > _MOST_COLUMN_SHARE) & _is_beyond_chance(shares, n, tries=width)
        for place in np.flatnonzero(is_dominated.any(axis=1)):
            columns = listing(np.array(features.columns)[is_dominated[place]], 3)
            yield _Share(int(place), float(shares[place].max()), name, f"{columns} in {name}")
        whole = _shares(squares.sum(axis=1, keepdims=True))[:, 0]
        for place in np.flatnonzero((whole > _MOST_SHARE) & _is_beyond_chance(whole, n)):
            yield _Share(int(place), float(whole[place]), f"all of {name}", name)
        for person, share in _leveraged(values) if n > width + 2 else ():
            if share > _MOST_COLUMN_SHARE and not is_dominated[person].any():
                yield _Share(person, share, name, f"a combination of the columns of {name}")


def _in_covariates(data: SiteData, chosen: NDArray[np.bool_]) -> Iterator[_Share]:
    for design in study_designs(data.study):
        names = listing(name for name in design.covariates if not data.study.levels(name))
        for person, share in _leveraged(_continuous(data, design)[chosen]):
            yield _Share(person, share, names, f"{names}, with the study's splines" if design.splines else names)


def _in_all_variables(data: SiteData, chosen: NDArray[np.bool_], min_cell: int) -> Iterator[_Share]:
    """Those whom the variables single out only together, as when sex and medication agree for all but a few people."""
    study = data.study
    everything = Design(tuple(study.variables))
    z = data.design(everything)[chosen]
    shares = dict(_leveraged(z)) | _set_apart(z[:, ~_is_continuous(study, everything)], min_cell)
    explained = {found.place for found in _in_covariates(data, chosen)}
    explained |= set(np.flatnonzero(_is_in_a_small_cell(data, chosen, min_cell)))
    names = listing(study.variables)
    for person in shares.keys() - explained:
        yield _Share(person, shares[person], "all variables", f"a combination of {names}")


def _set_apart(indicators: Array, min_cell: int) -> dict[int, float]:
    """The people in a small group with the same levels, if some combination of the columns marks that group alone."""
    _, pattern, counts = np.unique(indicators, axis=0, return_inverse=True, return_counts=True)
    alike = counts[pattern.ravel()]
    leverages = _leverages(indicators)[0] + 1 / len(indicators)
    is_apart = (alike < min_cell) & (alike * leverages > 1 - 1e-8)
    return {int(place): float(leverages[place]) for place in np.flatnonzero(is_apart)}


def _is_in_a_small_cell(data: SiteData, chosen: NDArray[np.bool_], min_cell: int) -> NDArray[np.bool_]:
    """The head counts show these people, so the rules of release see to them."""
    study, variables = data.study, data.cohort.variables
    is_small = np.zeros(chosen.sum(), bool)
    for name in filter(study.levels, study.variables):
        labels = np.column_stack([variables[name], variables[study.target or name]])[chosen]
        _, cell, counts = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
        is_small |= counts[cell.ravel()] < min_cell
    return is_small


def _is_continuous(study: Study, design: Design) -> NDArray[np.bool_]:
    return np.array([level is None for _, level in all_columns(study, design)], bool)


def _continuous(data: SiteData, design: Design) -> Array:
    """The design less its categorical columns, which the head counts settle."""
    return data.design(design)[:, _is_continuous(data.study, design)]


def _leveraged(z: Array) -> list[tuple[int, float]]:
    """Those who hold most of the variance in some combination of these columns, with that share."""
    n, (leverages, rank) = len(z), _leverages(z)
    shares = np.minimum(leverages * n / (n - 1), 1)
    is_dominant = (shares > _MOST_SHARE) & _is_beyond_chance(shares, n, rank=rank)
    return [(int(place), float(shares[place])) for place in np.flatnonzero(is_dominant)]


def _leverages(z: Array) -> tuple[Array, int]:
    """Each person's leverage in the centred columns, and their rank."""
    deviations = centred(z)[1]
    lengths = np.linalg.norm(deviations, axis=0)
    basis, sizes, _ = np.linalg.svd(deviations[:, lengths > 0] / lengths[lengths > 0], full_matrices=False)
    rank = int(np.sum(sizes > 1e-8))
    return np.square(basis[:, :rank]).sum(axis=1), rank


def _shares(squares: Array) -> Array:
    n, totals = len(squares), squares.sum(axis=0)
    return np.minimum(squares * (n / (n - 1) / np.where(totals > 0, totals, np.inf)), 1)


def _is_beyond_chance(shares: Array, n: int, *, rank: int = 1, tries: int = 1) -> NDArray[np.bool_]:
    """A Gaussian's share has a beta distribution. This bounds its tail, over all people and ``tries`` columns."""
    freedom = n - 1 - rank
    if freedom < 1:
        return np.zeros(shares.shape, bool)
    log_chances = math.log(n * tries) + (rank - 1) / 2 * math.log(n)
    return shares > 1 - math.exp(2 * (math.log(_CHANCE) - log_chances) / freedom)
