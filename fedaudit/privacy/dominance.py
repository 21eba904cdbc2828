"""Participants who dominate a site's sums. Means and covariances of their group are then nearly their own row.

A person's share is the part of the group's sum of squares that goes when they are taken out. It counts only where
chance does not explain it: among five people and 6,000 columns, someone has most of some column.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.policy import Policy
from fedaudit.core.design import Design, all_columns, study_designs
from fedaudit.core.moments import centred
from fedaudit.core.site_data import SiteData
from fedaudit.core.wire import Array
from fedaudit.errors import PolicyError, listing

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


def dominant_participants(sites: Iterable[SiteData]) -> list[Dominant]:
    return [person for data in sites for person in _dominant_at(data)]


def _dominant_at(data: SiteData) -> list[Dominant]:
    """Each person once for each feature set or covariate, in the group that they dominate most."""
    found: dict[tuple[int, str], Dominant] = {}
    for group, chosen in _groups(data):
        for place, share, subject, what in _dominant_in(data, chosen):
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


def outweighs_consortium(data: SiteData, design: Design, people: int) -> bool:
    """Whether someone's leverage would be over a half among that many people, if they vary as those here do."""
    for _, chosen in _groups(data):
        n = int(chosen.sum())
        for _, share in _leveraged(_continuous(data, design)[chosen]):
            if share * (n - 1) > (1 - share) * people:
                return True
    return False


def _groups(data: SiteData) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    parts = data.cohort.parts
    groups = {"all": np.ones(len(parts), bool)} | {f"the {part}": parts == part for part in np.unique(parts)}
    return ((name, chosen) for name, chosen in groups.items() if chosen.sum() >= _FEWEST)


def _dominant_in(data: SiteData, chosen: NDArray[np.bool_]) -> Iterator[tuple[int, float, str, str]]:
    """Each one's place in the group, their share, the feature set or the covariates, and what they dominate."""
    for name in data.study.features:
        features = data.cohort.features[name]
        if features.ids != data.cohort.ids:
            continue  # embeddings that wait for the consortium's scaling
        squares = centred(features.values[chosen])[1] ** 2
        n, width = squares.shape
        shares = _shares(squares)
        is_dominated = (shares > _MOST_COLUMN_SHARE) & _is_beyond_chance(shares, n, tries=width)
        for place in np.flatnonzero(is_dominated.any(axis=1)):
            columns = listing(np.array(features.columns)[is_dominated[place]], 3)
            yield int(place), float(shares[place].max()), name, f"{columns} in {name}"
        whole = _shares(squares.sum(axis=1, keepdims=True))[:, 0]
        for place in np.flatnonzero((whole > _MOST_SHARE) & _is_beyond_chance(whole, n)):
            yield int(place), float(whole[place]), f"all of {name}", name
    for design in study_designs(data.study):
        names = listing(name for name in design.covariates if not data.study.levels(name))
        for person, share in _leveraged(_continuous(data, design)[chosen]):
            yield person, share, names, f"{names}, with the study's splines" if design.splines else names


def _continuous(data: SiteData, design: Design) -> Array:
    """The design less its categorical columns, which the head counts settle."""
    is_continuous = np.array([level is None for _, level in all_columns(data.study, design)], bool)
    return data.design(design)[:, is_continuous]


def _leveraged(z: Array) -> list[tuple[int, float]]:
    """Those who hold most of the variance in some combination of these columns, with that share."""
    deviations = centred(z)[1]
    lengths = np.linalg.norm(deviations, axis=0)
    if not lengths.any():
        return []
    basis, sizes, _ = np.linalg.svd(deviations[:, lengths > 0] / lengths[lengths > 0], full_matrices=False)
    n, rank = len(z), int(np.sum(sizes > 1e-8))
    shares = np.minimum(np.square(basis[:, :rank]).sum(axis=1) * n / (n - 1), 1)
    is_dominant = (shares > _MOST_SHARE) & _is_beyond_chance(shares, n, rank=rank)
    return [(int(place), float(shares[place])) for place in np.flatnonzero(is_dominant)]


def _shares(squares: Array) -> Array:
    n, totals = len(squares), squares.sum(axis=0)
    return np.minimum(squares * (n / (n - 1) / np.where(totals > 0, totals, np.inf)), 1)


def _is_beyond_chance(shares: Array, n: int, *, rank: int = 1, tries: int = 1) -> NDArray[np.bool_]:
    """A Gaussian's share has a beta distribution. This bounds its tail, over all people and ``tries`` columns."""
    freedom = n - 1 - rank
    if freedom < 1:
        return np.zeros(shares.shape, bool)
    chances = n * tries * math.sqrt(n) ** (rank - 1)
    return shares > 1 - (_CHANCE / chances) ** (2 / freedom)
