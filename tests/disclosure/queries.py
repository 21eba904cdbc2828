"""Queries that are on the list of releases, with numbers of a test's choosing."""

import numpy as np
import pytest

from fedaudit.analyses.controlled.site_scores import SiteModels, SiteOffsets
from fedaudit.analyses.controlled.space import Count, Leading
from fedaudit.analyses.leakage.demographics import NaiveBayes
from fedaudit.analyses.leakage.wide_statistics import Probes, SiteRemainders, Whitening, WideProbe, WideProbes
from fedaudit.analyses.permanova.partition import TwoModels
from fedaudit.analyses.permanova.shares.sums import Consortium
from fedaudit.analyses.permanova.trend import Spread
from fedaudit.analyses.regression.left_out import Training
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.rules import judge
from fedaudit.harmonizers.combat import Combat
from fedaudit.protocol.design import Design, all_columns
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.stats.classifiers.models import LinearScores, QuadraticScores, SupportVectors
from fedaudit.stats.covariates import CovariateModel
from fedaudit.stats.moments import Linear, OfView, Scale
from fedaudit.stats.quartiles import EDGES, Division
from tests.disclosure.runs import refusal


def scaled(view, rows=TRAINING_ROWS, each_column=True, centre=0, factor=1):
    """After the step that standardizes. By default its numbers change nothing."""
    zeros = np.zeros(view.width)
    return view.then(Scale(rows=rows, each_column=each_column, centre=zeros + centre, factor=zeros + factor))


def reduced(view, kept, components=20):
    """The first ``kept`` columns, in the place of the principal components of a study with ``components``."""
    return scaled(view).then(Linear(most=components, weights=np.eye(view.width)[:, :kept]))


def leading(view):
    """All columns of a reduced view, after the step that a site's means by level need."""
    return view.then(Leading(count=Count(value=view.width)))


def after_combat(view, rows=TRAINING_ROWS, sd=1, alpha=0, age=0, sex=0, reference=None):
    """``age`` and ``sex`` are those covariates' slopes."""
    zeros = np.zeros(view.width)
    model = CovariateModel(covariates=("age", "sex"), alpha=zeros + alpha, beta=np.array([zeros + age, zeros + sex]))
    options = {"empirical_bayes": "parametric", "mean_only": False, "reference": reference}
    return view.then(Combat(rows=rows, model=model, sd=zeros + sd, **options))


def of_site(statistic, view, rows, site):
    return Request(statistic, OfView(view=view, rows=rows), (site,), separately=True)


def pooled(plan, statistic, view, rows, **options):
    return Request(statistic, OfView(view=view, rows=rows), tuple(plan.sizes(rows)), **options)


def listed(plan, statistic, recipe=None, **fields):
    """The first entry with this statistic's name, this description of its view, and these fields in its query."""
    for entry in plan.releases.values():
        has_recipe = recipe is None or recipe in [view.describe() for view in entry.query.views()]
        has_fields = all(getattr(entry.query, name, None) == value for name, value in fields.items())
        if entry.statistic.name == statistic and has_recipe and has_fields:
            return entry
    raise LookupError(f"The list has no {statistic} of {recipe} with {fields}.")


def is_allowed(plan, request):
    try:
        judge(plan, request)
    except Withheld:
        return False
    return True


def withheld(plan, request):
    """The refusal with which the rules meet a request. Fails if they allow it."""
    with pytest.raises(Withheld) as caught:
        judge(plan, request)
    return caught.value


def refused_by(group, rounds, request, node="S0"):
    """The rule by which a node's gate refuses a request. Fails if it does not, or if its ledger has another reason."""
    reason = withheld(rounds.plan, request)
    assert str(reason) in refusal(group, rounds, request, node=node)
    return reason.code


class Filler:
    """Fills the list's templates. Each view keeps its first numbers, as a node demands.

    Every array is Gaussian, times one of ``sizes``.
    """

    def __init__(self, plan, seed=0, sizes=(1,)):
        self._plan, self._study = plan, plan.study
        self._rng, self._sizes = np.random.default_rng(seed), sizes
        self._views = {}

    def request(self, entry, **given):
        sites = entry.sites or tuple(self._plan.sizes(entry.query.rows))
        return Request(entry.statistic, self.query(entry, **given), sites, entry.separately)

    def allowed_requests(self):
        """One for each entry that the rules let through."""
        requests = map(self.request, self._plan.releases.values())
        return [request for request in requests if is_allowed(self._plan, request)]

    def query(self, entry, **given):
        fields = dict(vars(entry.query))
        fields |= {name: self.view(value) for name, value in fields.items() if isinstance(value, Recipe)}
        return entry.statistic.query(**fields | self._query_numbers(entry, fields.get("view")) | given)

    def view(self, planned):
        if planned.parent is None:
            return planned
        if planned.outline not in self._views:
            parent = self.view(planned.parent)
            numbers = self._step_numbers(planned.step, parent, planned.width)
            self._views[planned.outline] = parent.then(type(planned.step)(**vars(planned.step) | numbers))
        return self._views[planned.outline]

    def _draw(self, *shape):
        return self._rng.choice(self._sizes) * self._rng.normal(size=shape)

    def _step_numbers(self, step, parent, after):
        before = parent.width
        match type(step).__name__:
            case "WithProbes":
                return {"probes": Probes(narrow=self._classifiers(None, before, 4), wide=self._wide_probes(parent, 4))}
            case "Scale" | "Reweighted":
                return {"centre": self._draw(before), "factor": self._draw(before)}
            case "Linear" | "Predicted":
                return {"weights": self._draw(before, after)}
            case "Leading":
                return {"count": Count(value=after)}
            case "TargetPrediction":
                return {"weights": self._draw(before)}
            case "Residual" | "LessLevelMeans" | "LessTrend" | "Nuisance":
                return {"model": self._model(step.model.design, before)}
            case "Combat" | "Plugin":
                return {"model": self._model(step.model.design, before), "sd": np.abs(self._draw(before))}
            case "Blend":
                k = min(step.most, before)
                root = self._rng.normal(size=(k, 3 * k))
                return {
                    "model": self._model(step.model.design, before),
                    "mean": self._draw(before),
                    "sd": np.abs(self._draw(before)),
                    "directions": np.linalg.qr(self._rng.normal(size=(before, before)))[0][:, :k],
                    "covariance": root @ root.T * np.abs(self._draw()),
                }
            case "Leace":
                maps = {"to_gaps": self._draw(before, step.most), "from_gaps": self._draw(step.most, before)}
                return {"model": self._model(step.model.design, before), **maps}
            case "Rescore":
                k = min(step.most, before)
                root = self._rng.normal(size=(k, 3 * k))
                return {
                    "model": self._model(step.model.design, before),
                    "to_scores": self._draw(before, k),
                    "from_scores": self._draw(k, before),
                    "covariance": root @ root.T * np.abs(self._draw()) / k,
                }
        return {}

    def _model(self, design, width):
        columns = len(all_columns(self._study, design))
        return CovariateModel(**design._asdict(), alpha=self._draw(width), beta=self._draw(columns, width))

    def _query_numbers(self, entry, view):
        query, shapes, study = entry.query, entry.shapes, self._study
        match entry.statistic.name:
            case "squares":
                return {"centre": self._draw(view.width)}
            case "column_names" | "region_columns":
                return {"positions": self._rng.integers(0, 2 * view.width, 5).astype(float)}
            case "left_out_errors":
                vectors = {"scatter": self._draw(view.width), "products": self._draw(view.width)}
                return {"training": Training(n=500, mean=self._draw(), penalty=np.abs(self._draw()), **vectors)}
            case "trend_influence":
                return {"spread": Spread(centre=self._draw(), squares=np.abs(self._draw()))}
            case "scatter_product":
                return {"directions": self._draw(view.width, query.block)}
            case "squared_errors":
                return {"weights": self._draw(view.width, query.target.width)}
            case "prediction_errors":
                return {"weights": self._draw(view.width, *shapes["errors"]), "offset": self._draw(*shapes["errors"])}
            case "positives":
                return {"weights": self._draw(view.width, *shapes["total"]), "offset": self._draw(*shapes["total"])}
            case "confusion" | "site_predictions" | "site_hits":
                return {"models": self._classifiers(query.by, view.width, shapes["values"][0])}
            case "score_squares":
                return {"directions": self._draw(view.width, len(study.sites))}
            case "score_bins":
                models, classes, _, bins = shapes["values"]
                edges = self._draw(models, classes, bins - 1)
                return {"models": self._classifiers(query.by, view.width, models), "edges": edges}
            case "site_confusion" | "site_auc":
                sites, levels = len(study.sites), len(study.levels(query.by))
                numbers = {"weights": self._draw(sites, view.width, levels), "offsets": self._draw(sites, levels)}
                return {"models": SiteModels(sites=study.sites, **numbers)}
            case "site_positives":
                shifts = SiteOffsets(sites=study.sites, offsets=self._draw(len(study.sites), *shapes["total"]))
                return {"weights": self._draw(view.width, *shapes["total"]), "shifts": shifts}
            case "within_site_separation":
                return {"models": self._classifiers(query.by, view.width, 1)}
            case "site_majority":
                return {"overall": self._draw(len(study.levels(query.by)))}
            case "demographic_predictions":
                counts = {"sex": np.abs(self._draw(len(study.sites), 2))}
                moments = {"age": self._draw(len(study.sites), 3)}
                return {"model": NaiveBayes(sites=study.sites, counts=counts, moments=moments)}
            case "site_influence" | "clipped_sites":
                return {"consortium": Consortium(n=1 + abs(float(self._draw())))}
            case "level_influence":
                return {"leverages": self._draw(len(study.levels(study.target)))}
            case "leverage_squares":
                q = len(all_columns(study, Design(query.covariates)))
                models = TwoModels(within=self._draw(q, q), overall=self._draw(q, q), centre=self._draw(q), n=None)
                return {"models": models}
            case "region_histograms" if query.is_fine:
                bins = self._rng.integers(1, len(EDGES), (shapes["counts"][0], 3))
                return {"divided": Division(bins=bins.tolist())}
        return {}

    def _wide_probes(self, view, count):
        width, sites = view.parent.width, len(self._study.sites)
        linear_and_quadratic = self._classifiers(None, view.width, 2)
        probes = [
            WideProbe(
                narrow=linear_and_quadratic[number % 2], direction_weight=self._draw(), length_weight=self._draw()
            )
            for number in range(count)
        ]
        remainders = SiteRemainders(
            directions=self._draw(width, sites),
            whitening=Whitening(directions=self._draw(width, 2), shrinkage=self._draw(2)),
            log_length_means=self._draw(sites),
            log_length_sds=self._draw(sites),
        )
        return WideProbes(probes=probes, remainders=remainders)

    def _classifiers(self, by, width, count):
        """The three kinds in turn."""
        classes = self._study.levels(by) or self._study.sites
        k = len(classes)
        common = {"classes": classes, "components": width, "noise": abs(float(self._draw()))}
        kinds = [
            LinearScores(**common, weights=self._draw(width, k), offset=self._draw(k)),
            QuadraticScores(
                **common, means=self._draw(k, width), whitenings=self._draw(k, width, width), offset=self._draw(k)
            ),
            SupportVectors(
                **common,
                gamma=abs(float(self._draw())),
                counts=[2] * k,
                vectors=self._draw(2 * k, width),
                coefficients=self._draw(k - 1, 2 * k),
                intercepts=self._draw(k * (k - 1) // 2),
            ),
        ]
        return [kinds[number % len(kinds)] for number in range(count)]
