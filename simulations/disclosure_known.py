"""What someone who holds a person's features learns from the moments of an honest run.

A release's members are compared with the other participants of the same sites, whom it does not hold. Each release is
attacked by itself, in the views that no harmonizer has changed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from disclosure_setup import CONTROL, PATIENT, Consortium, as_map, chosen, is_plain
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from fedaudit.protocol.selection import ALL_ROWS, HALVES, TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.protocol.wire import Array
from fedaudit.stats.moments import Linear, Sums, class_scatter, scatter, squares, sums, symmetric

Group = tuple[Selection, str | None]
"""Some rows, at one site or at all."""
People = NDArray[np.bool_]
MEMBERSHIP = "membership"
DIAGNOSIS = "diagnosis"
_WITH_REFERENCE = "membership with a reference sample"
_OF_OTHERS = "diagnosis of others"
_SHUFFLES = 5


class Space:
    """The released moments of either all audited columns or the components."""

    def __init__(self, consortium: Consortium, *, in_components: bool) -> None:
        self.to_space = np.eye(consortium.view.width), np.zeros(consortium.view.width)
        self.sums: dict[Group, Sums] = {}
        self.squares: dict[Group, Array] = {}
        """Around the group's mean."""
        self._scatters: dict[Group, Array] = {}
        self._in_components = in_components
        for request, answer in consortium.rounds.record:
            if request.statistic not in (sums, squares, scatter, class_scatter):
                continue
            view = request.query.view
            rows = request.query.rows
            if not is_plain(view) or in_components != any(isinstance(step, Linear) for step in view.steps()):
                continue
            matrix, offset = as_map(view)
            if isinstance(view.step, Linear):
                self.to_space = matrix, offset
            # A view of all columns only shifts and scales them, which is undone here.
            factor = np.ones(view.width) if in_components else np.diag(matrix)
            shift = 0 if in_components else offset
            by_site = answer if request.separately else {None: answer}
            for site, found in by_site.items():
                if request.statistic is sums:
                    self._keep_widest((rows, site), Sums(n=found.n, total=(found.total - found.n * shift) / factor))
                elif request.statistic is squares:
                    self.squares[rows, site] = found.values / factor**2
                elif in_components or view.step.rows == rows:
                    self._scatters[rows, site] = symmetric(found, view.width) / np.outer(factor, factor)
        for level in (CONTROL, PATIENT):
            everyone, test = (self.sums.get((rows.where(level), None)) for rows in (ALL_ROWS, TEST_ROWS))
            if everyone and test:
                training = Sums(n=everyone.n - test.n, total=everyone.total - test.total)
                self._keep_widest((TRAINING_ROWS.where(level), None), training)

    def _keep_widest(self, group: Group, found: Sums) -> None:
        if group not in self.sums or len(found.total) > len(self.sums[group].total):
            self.sums[group] = found

    def of(self, x: Array) -> Array:
        matrix, offset = self.to_space
        return x @ matrix + offset

    def mean(self, rows: Selection, site: str | None = None) -> Array | None:
        if self._in_components and rows == TRAINING_ROWS and site is None:
            return np.zeros(len(self.to_space[1]))  # components are centred on those rows
        return self.sums[rows, site].mean if (rows, site) in self.sums else None

    def covariance(self, rows: Selection, site: str | None, n: int) -> Array | None:
        mean = self.mean(rows, site)
        if mean is None or (rows, site) not in self._scatters:
            return None
        # Scatters of all columns are around the group's own mean, and those of components around 0.
        return self._scatters[rows, site] / n - (np.outer(mean, mean) if self._in_components else 0)


@dataclass(frozen=True)
class _Figure:
    release: str
    site: str | None
    members: int
    question: str
    auc: float


def worst_releases(consortium: Consortium) -> dict[str, dict[str, Any]]:
    """For membership and for diagnosis, the highest AUC of any release, and what it is once features are shuffled."""
    rng = np.random.default_rng(0)
    real = _measure(consortium, consortium.x)
    by_chance = [_measure(consortium, _shuffled(consortium, rng)) for _ in range(_SHUFFLES)]
    found = {}
    for name, questions in ((MEMBERSHIP, [MEMBERSHIP, _WITH_REFERENCE]), (DIAGNOSIS, [DIAGNOSIS])):
        aucs = _by_release(real, questions)
        found[name] = {
            "AUC": aucs.max(),
            "shuffled": np.mean([_by_release(figures, questions).max() for figures in by_chance]),
            "worst release": aucs.idxmax()[0],
            "worst site": _at_worst_site(real, questions),
            "its shuffled": np.mean([_at_worst_site(figures, questions) for figures in by_chance]),
        }
    found[MEMBERSHIP]["no reference"] = _by_release(real, [MEMBERSHIP]).max()
    found[DIAGNOSIS]["non-members"] = _by_release(real, [_OF_OTHERS])[found[DIAGNOSIS]["worst release"]].item()
    return found


def _measure(consortium: Consortium, x: Array) -> pd.DataFrame:
    """An AUC for each release, site and question, when ``x`` is taken for the participants' features."""
    full = Space(consortium, in_components=False)
    components = Space(consortium, in_components=True)
    people = consortium.people
    scores = components.of(x)
    figures = [*_of_levels(people, components, scores)]
    for rows in (TRAINING_ROWS, TEST_ROWS):
        figures += _of_group(people, full, x, rows, None)
    for rows in (TRAINING_ROWS, HALVES[1]):
        for site in consortium.plan.sizes(rows):
            figures += _of_group(people, components, scores, rows, site)
    return pd.DataFrame(figures).dropna(subset="auc")


def _by_release(figures: pd.DataFrame, questions: list[str]) -> pd.Series:
    """Sites count by their members."""
    asked = figures[figures.question.isin(questions)]
    totals = asked.assign(weighted=asked.auc * asked.members).groupby(["release", "question"])
    aucs = totals.weighted.sum() / totals.members.sum()
    # Members can also stand out by lying further out, since the components were fitted on them.
    return np.maximum(aucs, 1 - aucs) if MEMBERSHIP in questions else aucs


def _at_worst_site(figures: pd.DataFrame, questions: list[str]) -> float:
    return figures.auc[figures.question.isin(questions) & figures.site.notna()].max()


def _shuffled(consortium: Consortium, rng: np.random.Generator) -> Array:
    """The features, dealt out anew within each site. The releases then say nothing about who has which."""
    x = consortium.x.copy()
    for here in consortium.people.groupby("site").indices.values():
        x[here] = x[rng.permutation(here)]
    return x


def _of_group(people: pd.DataFrame, space: Space, x: Array, rows: Selection, site: str | None) -> Iterator[_Figure]:
    members = chosen(people, rows, site)
    # The other half of the training rows shaped the components too, as the probe half did, and the test rows did not.
    others = chosen(people, HALVES[0] if rows.half else ALL_ROWS, site) & ~members
    training = space.covariance(TRAINING_ROWS, None, chosen(people, TRAINING_ROWS).sum())
    mean = space.mean(rows, site)
    if mean is None or training is None:
        return
    whose = f"{'site ' if site else ''}{rows.name}"
    n = int(members.sum())
    gap = _gap(space.mean(rows.where(CONTROL), site), space.mean(rows.where(PATIENT), site))

    means = _Figure(f"{whose} means", site, n, MEMBERSHIP, np.nan)
    yield replace(means, auc=_auc(-_distances(x, mean, np.diag(np.diag(training))), members, others))
    nearer = _nearer_mean(x, mean, members, others)
    yield replace(means, question=_WITH_REFERENCE, auc=_auc(nearer, members, others))
    if gap is not None:
        k = len(gap)
        yield from _diagnosis(means, people, x[:, :k] @ _inverse(training[:k, :k]) @ gap, members, others)

    covariance = space.covariance(rows, site, n)
    if covariance is None:
        return
    covariances = replace(means, release=f"{whose} covariance")
    distances = _distances(x, mean, covariance)
    yield replace(covariances, auc=_auc(-distances, members, others))
    if others.sum() > 2 * len(mean):
        nearer = _distances_from_reference(x, others) / distances
        yield replace(covariances, question=_WITH_REFERENCE, auc=_auc(nearer, members, others))
    if gap is not None and len(gap) == len(mean):
        yield from _diagnosis(covariances, people, x @ _inverse(covariance) @ gap, members, others)


def _of_levels(people: pd.DataFrame, space: Space, x: Array) -> Iterator[_Figure]:
    distances = []
    for level in (CONTROL, PATIENT):
        rows = TRAINING_ROWS.where(level)
        mean = space.mean(rows)
        covariance = space.covariance(rows, None, chosen(people, rows).sum())
        if mean is None or covariance is None:
            return
        distances.append(_distances(x, mean, covariance))
    members = chosen(people, TRAINING_ROWS)
    auc = _auc(-np.minimum(*distances), members, ~members)
    figure = _Figure("covariances by level", None, int(members.sum()), MEMBERSHIP, auc)
    yield figure
    yield from _diagnosis(figure, people, distances[0] / distances[1], members, ~members)


def _gap(controls: Array | None, patients: Array | None) -> Array | None:
    return None if controls is None or patients is None else patients - controls


def _inverse(covariance: Array) -> Array:
    return np.linalg.pinv(covariance, 1e-10, hermitian=True)


def _distances(x: Array, mean: Array, covariance: Array) -> Array:
    """Squared Mahalanobis distances. Outside the span of a singular covariance they are huge."""
    values, vectors = np.linalg.eigh(covariance)
    return (np.square((x - mean) @ vectors) / np.maximum(values, 1e-12 * values[-1])).sum(axis=1)


def _nearer_mean(x: Array, mean: Array, members: People, others: People) -> Array:
    """How much nearer a person is to the released mean than to that of a reference sample, which the attacker holds.

    The sample is the others, less the person. The attacker also knows the covariance of the whole consortium.
    """
    whitening = np.linalg.cholesky(np.linalg.inv(np.cov(x, rowvar=False)))
    sizes = others.sum() - others
    references = (x[others].sum(axis=0) - others[:, None] * x) / sizes[:, None]
    # A mean of fewer people is further from everyone, by this factor.
    to_reference = np.square((x - references) @ whitening).sum(axis=1) / (1 + 1 / sizes)
    return to_reference - np.square((x - mean) @ whitening).sum(axis=1) / (1 + 1 / members.sum())


def _distances_from_reference(x: Array, others: People) -> Array:
    """Squared Mahalanobis distances from the others, less the person (by the Sherman-Morrison formula)."""
    n = others.sum()
    distances = _distances(x, x[others].mean(axis=0), np.cov(x[others], rowvar=False, bias=True))
    distances[others] *= n / (n - 1 - distances[others])
    return distances


def _diagnosis(
    figure: _Figure, people: pd.DataFrame, score: Array, members: People, others: People
) -> Iterator[_Figure]:
    is_patient = (people.diagnosis == PATIENT).to_numpy()
    for question, group in ((DIAGNOSIS, members), (_OF_OTHERS, others)):
        yield replace(figure, question=question, auc=_auc(score, group & is_patient, group & ~is_patient))


def _auc(score: Array, higher: People, lower: People) -> float:
    if not (higher.any() and lower.any()):
        return np.nan
    return float(roc_auc_score(higher[higher | lower], score[higher | lower]))
