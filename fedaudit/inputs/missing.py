"""Variables that some people lack: what leaving them out costs, and how a site imputes instead.

A missing value is drawn at random, by the mean and SD of the site's training rows, or by their shares of the levels.
One constant for all would not do. Were everyone in a cell but one person given the same known value, the products of
the variable with the features, less that value times the cell's sum, would be that person's features. After a draw
everyone has a value of their own, as the rules of release assume.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean, stdev

from fedaudit.config.policy import Policy
from fedaudit.config.study import SITE, Study, Variable
from fedaudit.errors import listing
from fedaudit.inputs.account import MISSING_VALUES, Caution
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.participants import Participant

MANY = 0.05
"""The share of people whose loss is worth a caution."""


def fewest_donors(study: Study) -> int:
    """How many of a site's training rows must have a variable, for the site to impute it."""
    return max(study.min_cell, Policy().min_cell)


@dataclass(frozen=True)
class Donors:
    """The values that a site's training rows have of one variable."""

    name: str
    values: tuple[str | float, ...]
    """Sorted."""

    @classmethod
    def among(cls, name: str, training: Sequence[Participant]) -> "Donors":
        values = [person.values.get(name) for person in training]
        return cls(name, tuple(sorted(value for value in values if value is not None)))

    def fill(self, study: Study, people: Sequence[Participant], secret: bytes) -> list[Participant]:
        """The people, with a drawn value for each who lacks the variable. No feature and no label has a say.

        Without the node's ``secret``, whoever guesses the donors' values can repeat the draws. Counts of levels are
        easily guessed, and a released mean would confirm a guess of a few whole numbers.
        """
        # If one donor withdraws, all draws are new, and so their change does not show that person's value.
        seed = hashlib.sha256(secret + repr((study.seed, self.name, self.values)).encode()).digest()
        lacking = [row for row, person in enumerate(people) if person.values.get(self.name) is None]
        uniforms = [_uniform(seed, people[row].id) for row in lacking]
        filled = list(people)
        for row, value in zip(lacking, self._quantiles(study.variables[self.name], uniforms), strict=True):
            filled[row] = replace(people[row], values={**people[row].values, self.name: value})
        return filled

    def _quantiles(self, variable: Variable, uniforms: Sequence[float]) -> Sequence[str | float]:
        if variable.levels:
            return [self.values[int(uniform * len(self.values))] for uniform in uniforms]
        numbers = [float(value) for value in self.values]
        mean = fmean(numbers)
        sd = stdev(numbers)
        values = [mean + sd * NormalDist().inv_cdf(uniform) for uniform in uniforms]
        if variable.range:
            # The donors' own extremes would be two people's values.
            lowest, highest = variable.range
            values = [min(max(value, lowest), highest) for value in values]
        return values


def _uniform(seed: bytes, participant: str) -> float:
    """A number strictly between 0 and 1."""
    digest = hashlib.sha256(seed + canonical(participant).encode()).digest()
    return (int.from_bytes(digest[:6]) + 0.5) / 2**48


def costs_of_missing(study: Study, people: Sequence[Participant]) -> Iterator[Caution]:
    """A caution for each variable that many lack. The participants files tell it, before any feature is read."""
    rows_of = defaultdict(list)
    for person in people:
        if person.values[SITE] is not None:
            rows_of[str(person.values[SITE]), person.unit].append(person)
    sizes = Counter(site for site, _ in rows_of)
    for name in study.variables:
        if name == "tr":
            continue  # the site file or the scans may yet give it, as they do any variable that has no column
        # A group lacks a variable only if all its rows do, since another row can stand for it.
        gaps = Counter(site for (site, _), rows in rows_of.items() if all(_is_empty(row, name) for row in rows))
        if not gaps or gaps.total() < MANY * len(rows_of):
            continue
        bare = sorted(site for site in gaps if sizes[site] - gaps[site] < fewest_donors(study))
        lack = f"lack {name} in every row" if study.groups else f"lack {name}"
        count = f"{gaps.total()} of {len(rows_of)} participants ({gaps.total() / len(rows_of):.0%}) {lack}."
        consequence = _consequence(study, name, bare, sum(gaps[site] for site in bare), gaps.total())
        yield Caution(MISSING_VALUES, f"{count} {consequence}")


def _is_empty(person: Participant, name: str) -> bool:
    """Whether their file has a column for the variable, and no value in it."""
    return name in person.values and person.values[name] is None


def _consequence(study: Study, name: str, bare: Sequence[str], n_at_bare: int, n_lacking: int) -> str:
    """``bare`` are the sites at which too few have the variable to impute it."""
    where = f"At {listing(bare, 20)} too few have it to impute from"
    if name in study.imputed:
        sentence = "Their sites draw a value for them, so its effect is underestimated and only partly adjusted for."
        return f"{sentence} {where}, so {n_at_bare} are left out all the same." if bare else sentence
    sentence = "They are left out of every analysis"
    if name == study.any_target:
        return f"{sentence}: the target is never imputed."
    sentence += f". To keep them, take {name} out of the study."
    if study.dp or n_at_bare == n_lacking:
        return sentence
    sentence += f' Or set missing = "impute" under [variables.{name}].'
    return f"{sentence} {where}, so that would still leave out {n_at_bare}." if bare else sentence
