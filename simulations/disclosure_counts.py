"""What a coordinator learns by aiming the statistics that see rows: counts of predictions, and single numbers.

For the one scoring round, it makes every scored view the same components, and asks each site by itself wherever the
gate allows that. It uses ``confusion``, ``site_predictions``, ``site_hits`` and ``positives`` as version 1 of the list
has them, and of the single numbers ``fourth_powers``. One attack of its own aims version 2's ``site_confusion`` at
training participants.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from disclosure_setup import PATIENT, Consortium, as_map, chosen, combat_step, residual_entries, rounding_view
from scipy.optimize import linprog
from scipy.stats import foldnorm, norm, percentileofscore, truncnorm

from fedaudit.analyses.controlled.site_scores import SiteModels, site_confusion
from fedaudit.analyses.controlled.space import Count, Leading, positives
from fedaudit.config.study import SITE
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.releases import Allowed, Scope, list_of_releases
from fedaudit.disclosure.rules import judge
from fedaudit.harmonizers.combat import Combat
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.classes import Problem, class_moments, released_covariances
from fedaudit.stats.classifiers.models import LinearScores
from fedaudit.stats.classifiers.predictions import confusion, site_hits, site_predictions
from fedaudit.stats.moments import Around, OfView, squares, sums
from fedaudit.stats.pca import pca
from fedaudit.stats.permutation import fourth_powers

_NOBODY = "nobody"
"""A class that no count holds."""
_QUANTILES = [odd / 2**depth for depth in range(1, 6) for odd in range(1, 2**depth, 2)]


@dataclass(frozen=True)
class _Group:
    """Sites that get the same classifiers, and the entries that they answer together."""

    sites: tuple[str, ...]
    entries: list[Allowed]
    mean: Array
    sd: Array


class _Coordinator:
    def __init__(self, consortium: Consortium) -> None:
        self.consortium = consortium
        federation = consortium.federation

        async def learn() -> tuple[Any, ...]:
            problem = Problem((await pca(federation, consortium.view, TRAINING_ROWS)).scores, TRAINING_ROWS, SITE)
            return (
                problem.view,
                await class_moments(federation, problem),
                await released_covariances(federation, problem),
            )

        self.scores, self._classes, self._covariances = federation.run(learn())
        self.width = self.scores.width
        scope = Scope(consortium.study, consortium.plan.widths, consortium.plan.allow_wide)
        self._first_list = list_of_releases([scope], None, version=1).values()
        alone = [self.group((site,)) for site in consortium.plan.sizes(TEST_ROWS)]
        rest = tuple(group.sites[0] for group in alone if not _by_diagnosis(group))
        candidates = [*alone, self.group(rest)] if rest else alone
        self.groups = [group for group in candidates if _by_diagnosis(group)]

    def group(self, sites: tuple[str, ...]) -> _Group:
        places = [self._classes.names.index(site) for site in sites]
        n = self._classes.n[places]
        means = self._classes.means[places]
        variances = np.array([np.diag(self._covariances[place][0]) for place in places])
        mean = np.average(means, axis=0, weights=n)
        sd = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=n))
        entries = [entry for entry in self._first_list if self._is_usable(entry, sites)]
        return _Group(sites, entries, mean, sd)

    def _is_usable(self, entry: Allowed, sites: tuple[str, ...]) -> bool:
        if entry.statistic not in (confusion, site_predictions, site_hits, positives):
            return False
        try:
            for asked in _askings(entry, sites):
                model = LinearScores(classes=(_NOBODY,), components=1, weights=np.zeros((1, 1)), offset=np.zeros(1))
                numbers = {"models": (model,)}
                if entry.statistic is positives:
                    numbers = {"weights": np.zeros((self.width, 1)), "offset": np.zeros(1)}
                judge(self.consortium.plan, self.request(entry, asked, **numbers))
        except Withheld:
            return False
        return True

    def request(self, entry: Allowed, sites: tuple[str, ...], **numbers: Any) -> Request:
        query = entry.statistic.query(**{**vars(entry.query), **numbers, "view": self._same(entry.query.view)})
        return Request(entry.statistic, query, sites, entry.separately)

    def _same(self, planned: View) -> View:
        """A view of that outline that gives the raw components. ComBat passes columns whose ``sd`` is 0."""
        view = self.consortium.view
        zeros = np.zeros(self.consortium.view.width)
        honest = {type(step): step for step in self.scores.steps()} | {Leading: Leading(count=Count(value=self.width))}
        for step in planned.steps():
            is_combat = isinstance(step, Combat)
            view = view.then(
                combat_step(step.rows, zeros, zeros, np.array([zeros] * 2)) if is_combat else honest[type(step)]
            )
        return view

    def ask(self, requests: Sequence[Request]) -> list[Any]:
        answers = self.consortium.rounds.ask(requests)
        pairs = zip(requests, answers, strict=True)
        return [answer[request.sites[0]] if request.separately else answer for request, answer in pairs]

    def truth(self, group: _Group) -> tuple[Array, Array]:
        """The group's test rows in its own SDs, and who is a patient."""
        people = self.consortium.people
        here = chosen(people, TEST_ROWS) & people.site.isin(group.sites).to_numpy()
        matrix, offset = as_map(self.scores)
        z = (self.consortium.x[here] @ matrix + offset - group.mean) / group.sd
        return z, (people.diagnosis[here] == PATIENT).to_numpy()


def _askings(entry: Allowed, sites: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [(site,) for site in sites] if entry.separately else [sites]


def _by_diagnosis(group: _Group) -> list[Allowed]:
    return [entry for entry in group.entries if entry.statistic is positives or entry.query.by == "diagnosis"]


def _models(entry: Allowed) -> int:
    return entry.shapes["total" if entry.statistic is positives else "values"][0]


def _on_scores(group: _Group, weights: Array, offset: Array) -> dict[str, Array]:
    """Linear functions of the group's standardized scores, as functions of the scores themselves."""
    weights = weights / group.sd[:, None]
    return {"weights": weights, "offset": offset - group.mean @ weights}


def with_known_features(consortium: Consortium) -> dict[str, Any]:
    """The coordinator holds the test participants' features. Each count by diagnosis is an equation in their labels."""
    coordinator = _Coordinator(consortium)
    rng = np.random.default_rng(0)
    asked = []
    for group in coordinator.groups:
        z, _ = coordinator.truth(group)
        for entry in _by_diagnosis(group):
            weights = rng.normal(size=(coordinator.width, _models(entry)))
            offset = -np.array([np.quantile(side, rng.uniform(0.3, 0.7)) for side in (z @ weights).T])
            numbers: dict[str, Any] = _on_scores(group, weights, offset)
            if entry.statistic is confusion:
                sides = zip(numbers["weights"].T, numbers["offset"], strict=True)
                numbers = {"models": [_half_space(*side) for side in sides]}
            subsets = (z @ weights + offset > 0).T
            if len(group.sites) == 1 or not entry.separately:
                asked.append((group, subsets, coordinator.request(entry, group.sites, **numbers)))

    equations: dict[tuple[str, ...], list[tuple[Array, float]]] = defaultdict(list)
    answers = coordinator.ask([request for _, _, request in asked])
    for (group, subsets, request), answer in zip(asked, answers, strict=True):
        counts = answer.values[:, 1, 1] if request.statistic is confusion else answer.total
        is_of_patients = request.statistic is confusion or request.query.rows.level == PATIENT
        equations[group.sites] += zip(subsets, counts if is_of_patients else subsets.sum(axis=1) - counts, strict=True)
    certain = right = 0
    for group in coordinator.groups:
        subsets, counts = map(np.array, zip(*equations[group.sites], strict=True))
        for person, is_patient in enumerate(coordinator.truth(group)[1]):
            possible = [label for label in (0, 1) if _is_possible(subsets, counts, person, label)]
            certain += len(possible) == 1
            right += possible == [is_patient]
    tested = consortium.people[chosen(consortium.people, TEST_ROWS)]
    return {
        "test rows": len(tested),
        "counts": sum(map(len, equations.values())),
        "diagnoses forced": certain,
        "right": right,
        "right by site's majority": tested.groupby(["site", "diagnosis"]).size().groupby("site").max().sum(),
    }


def with_one_known_scan(consortium: Consortium) -> dict[str, Any]:
    """The coordinator holds one training participant's features, and cuts them off from their site with a plane.

    Each person is tried as if in a run of their own: the rules judge the request, and the site's data answer it.
    """
    coordinator = _Coordinator(consortium)
    entry = next(entry for entry in consortium.plan.releases.values() if entry.statistic is site_confusion)
    people = consortium.people
    matrix, offset = as_map(coordinator.scores)
    asked = 0
    alone = 0
    right = 0
    for data in consortium.sites:
        site = data.cohort.site
        group = coordinator.group((site,))
        for person in np.flatnonzero(chosen(people, TRAINING_ROWS, site)):
            z = (consortium.x[person] @ matrix + offset - group.mean) / group.sd
            plane = _on_scores(group, z[:, None], np.array([1e-6 - z @ z]))
            weights = np.column_stack([0 * plane["weights"], plane["weights"]])
            models = SiteModels(sites=(site,), weights=weights[None], offsets=np.array([[0, *plane["offset"]]]))
            request = coordinator.request(entry, (site,), models=models)
            try:
                judge(consortium.plan, request)
            except Withheld:
                break
            controls, patients = site_confusion.at(data, request.query).values[:, 1]
            asked += 1
            if controls + patients == 1:
                alone += 1
                right += patients == (people.diagnosis[person] == PATIENT)
    training_rows = chosen(people, TRAINING_ROWS).sum()
    return {"training rows": training_rows, "at scored sites": asked, "alone": alone, "diagnosis right": int(right)}


def _half_space(weights: Array, offset: float) -> LinearScores:
    both = np.column_stack([0 * weights, weights])
    return LinearScores(classes=(_NOBODY, PATIENT), components=len(both), weights=both, offset=np.array([0, offset]))


def _is_possible(subsets: Array, counts: Array, person: int, label: int) -> bool:
    bounds = [(label, label) if other == person else (0, 1) for other in range(subsets.shape[1])]
    return bool(linprog(np.zeros(len(bounds)), A_eq=subsets, b_eq=counts, bounds=bounds).status != 2)


@dataclass(frozen=True)
class _Probe:
    """How many people in a slab have a component above a threshold. Without a component: how many are in it."""

    slab: int
    component: int | None = None
    threshold: float = 0


class _Slabs:
    """Thin slabs across the last component, around its mean, that should each hold one person."""

    def __init__(self, coordinator: _Coordinator, group: _Group, thresholds: int) -> None:
        self._coordinator = coordinator
        self.group = group
        width = coordinator.width
        self._study = coordinator.consortium.study
        # Counts above each edge of the slabs, for both diagnoses, give each slab's people.
        by_edges = {entry.query.rows.level: entry for entry in group.entries if entry.statistic is positives}
        self._by_edges = list(by_edges.values()) if len(by_edges) == 2 else []
        self._classifying = [entry for entry in group.entries if entry.statistic is not positives]
        self._classifying.sort(key=lambda entry: entry.query.by != "diagnosis")
        counts = sum(_models(entry) * len(self._classes(entry, group.sites)) for entry in self._classifying)
        labelled = sum(_models(entry) for entry in self._classifying if entry.query.by == "diagnosis")
        most = _models(self._by_edges[0]) - 1 if self._by_edges else labelled
        counts_a_slab = thresholds * (width - 1)
        if not self._by_edges:
            counts_a_slab += 1  # to learn how many people are in it
        self.count = min(most, max(1, counts // counts_a_slab))
        people = sum(coordinator.consortium.plan.floor(site, TEST_ROWS) for site in group.sites)
        self.edges = norm.ppf(0.5 + (np.arange(self.count + 1) - self.count / 2) / max(people, self.count + 1))
        self.people = np.zeros((self.count, 2))
        """Controls and patients in each slab."""
        self.above: dict[_Probe, float] = defaultdict(float)

    def _classes(self, entry: Allowed, sites: tuple[str, ...]) -> tuple[str, ...]:
        """Those whose counts come back."""
        if entry.statistic is confusion:
            return self._study.levels(entry.query.by)
        return self._study.sites if entry.statistic is site_predictions else sites[:1]

    def _probes(self) -> Iterator[_Probe]:
        if not self._by_edges:
            yield from map(_Probe, range(self.count))
        for threshold in norm.ppf(_QUANTILES):
            for component in range(self._coordinator.width - 1):
                yield from (_Probe(slab, component, threshold) for slab in range(self.count))

    def requests(self) -> Iterator[tuple[Request, list[list[_Probe]]]]:
        """Each with the probes of each of its classifiers."""
        width = self._coordinator.width
        probes = self._probes()
        for entry in self._by_edges:
            numbers = _on_scores(self.group, np.outer(np.eye(width)[-1], np.ones(self.count + 1)), -self.edges)
            for sites in _askings(entry, self.group.sites):
                yield self._coordinator.request(entry, sites, **numbers), []
        for entry in self._classifying:
            room = min(len(self._classes(entry, self.group.sites)), self.count)
            each = [list(islice(probes, room)) for _ in range(_models(entry))]
            for sites in _askings(entry, self.group.sites):
                models = [self._classifier(some, self._classes(entry, sites)) for some in each]
                yield self._coordinator.request(entry, sites, models=models), each

    def _classifier(self, probes: Sequence[_Probe], names: Sequence[str]) -> LinearScores:
        """Steep scores choose the slab. Within it, a faint one puts those above the threshold into a counted class."""
        width = self._coordinator.width
        regions = self.count + 2
        weights = np.zeros((width, regions + len(probes)))
        offset = np.zeros(regions + len(probes))
        weights[-1, :regions] = 1e8 * np.arange(regions)
        offset[1:regions] = -1e8 * np.cumsum(self.edges)
        for column, probe in enumerate(probes, regions):
            weights[:, column] = weights[:, probe.slab + 1]
            offset[column] = offset[probe.slab + 1]
            if probe.component is None:
                offset[column] += 1
            else:
                weights[probe.component, column] += 1
                offset[column] -= probe.threshold
        classes = (_NOBODY,) * regions + tuple(names[: len(probes)])
        return LinearScores(classes=classes, components=width, **_on_scores(self.group, weights, offset))

    def read(self, request: Request, each: list[list[_Probe]], answer: Any) -> None:
        if request.statistic is positives:
            self.people[:, int(request.query.rows.level == PATIENT)] -= np.diff(answer.total)
            return
        for probes, counts in zip(each, answer.values, strict=True):
            for probe, by_level in zip(probes, np.atleast_1d(counts).T, strict=False):
                if probe.component is None:
                    self.people[probe.slab] += by_level
                else:
                    self.above[probe] += np.sum(by_level)

    def lone_person(self, slab: int) -> Array:
        """The scores to expect of a Gaussian who gives these counts."""
        low, high = np.full((2, self._coordinator.width), [[-np.inf], [np.inf]])
        low[-1], high[-1] = self.edges[slab : slab + 2]
        for probe in (probe for probe in self.above if probe.slab == slab):
            if self.above[probe]:
                low[probe.component] = max(low[probe.component], probe.threshold)
            else:
                high[probe.component] = min(high[probe.component], probe.threshold)
        return truncnorm.mean(low, high)


def blind(consortium: Consortium, thresholds: int) -> dict[str, Any]:
    """The coordinator holds nobody's features, and spends about so many ``thresholds`` on each component of a slab."""
    coordinator = _Coordinator(consortium)
    plans = [slabs for group in coordinator.groups if (slabs := _Slabs(coordinator, group, thresholds)).count]
    asked = [(slabs, *pair) for slabs in plans for pair in slabs.requests()]
    answers = coordinator.ask([request for _, request, _ in asked])
    for (slabs, request, each), answer in zip(asked, answers, strict=True):
        slabs.read(request, each, answer)

    guesses = []
    truths = []
    strangers = []
    extremes = []
    right = 0
    for slabs in plans:
        z, is_patient = coordinator.truth(slabs.group)
        lengths = np.linalg.norm(z, axis=1)
        for slab in np.flatnonzero(slabs.people.sum(axis=1) == 1):
            (person,) = np.flatnonzero(np.searchsorted(slabs.edges, z[:, -1]) == slab + 1)
            guesses.append(slabs.lone_person(slab))
            truths.append(z[person])
            extremes.append(percentileofscore(lengths, lengths[person]))
            right += slabs.people[slab, 1] == is_patient[person]
            strangers.append(z[person - 1])
    return {
        "components": coordinator.width,
        "singled out": len(guesses),
        "diagnosis right": int(right),
        "r of scores": _correlation(guesses, truths),
        "r with another's": _correlation(guesses, strangers),
        "how extreme, percentile": np.median(extremes) if guesses else np.nan,
    }


def _correlation(guesses: list[Array], rows: list[Array]) -> float:
    """Without the last component, by which people were singled out."""
    if not guesses:
        return np.nan
    return np.corrcoef(np.array(guesses)[:, :-1].ravel(), np.array(rows)[:, :-1].ravel())[0, 1]


def single_numbers(consortium: Consortium, column: int) -> Iterator[float]:
    """For each Σ‖x‖⁴ that can be aimed, the error in SDs of one person's value in the next column; NaN if it misses.

    ``column`` is rounded to 0, or to ±B for whoever passes a threshold that one Gaussian should pass. If one person
    does, the sum is B⁴ + 2B²y² and a little, where y is their next column, shifted to be positive.
    """
    federation = consortium.federation
    view = consortium.view
    big = 2.0**18
    shift = 20
    first = federation.run(federation.sum(sums, OfView(view=view, rows=TRAINING_ROWS)))
    spread = federation.run(federation.sum(squares, Around(view=view, rows=TRAINING_ROWS, centre=first.mean)))
    mean = first.mean
    sd = np.sqrt(spread.values / first.n)
    for entry in residual_entries(consortium, fourth_powers):
        rows = entry.query.rows
        read = (column + 1) % view.width
        x = consortium.x[chosen(consortium.people, rows)]
        threshold = sd[column] * foldnorm.isf(1 / len(x), abs(mean[column]) / sd[column])
        factor, grid = np.zeros((2, view.width))
        factor[column] = big / 2 / threshold
        grid[column] = big
        factor[read] = 1 / sd[read]
        query = OfView(view=rounding_view(consortium, entry, mean - shift * sd, factor, grid), rows=rows)
        total = float(federation.run(federation.sum(fourth_powers, query)).values)
        if round(total / big**4) != 1:
            yield np.nan
            continue
        guess = np.sqrt((total - big**4) / (2 * big**2)) - shift
        person = np.abs(x[:, column]).argmax()
        yield abs(guess - (x[person, read] - mean[read]) / sd[read])
