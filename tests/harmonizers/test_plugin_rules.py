"""A plug-in passes the rules of the built-in methods, whatever numbers the coordinator chooses."""

from dataclasses import replace

import numpy as np
import pytest

from fedaudit.federation.federation import Refusal
from fedaudit.harmonizers.plugin import Plugin
from fedaudit.harmonizers.registry import HARMONIZERS
from fedaudit.protocol.registry import EXCEPTIONS
from fedaudit.protocol.replies import Objection
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.stats.covariates import CovariateModel
from fedaudit.stats.moments import scatter
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import Filler, after_combat, is_allowed, pooled, scaled
from tests.disclosure.twins import difference, twins
from tests.plugins import install

SIZES = (90, 160, 170, 180, 190)
WIDTH = 6
FULL = Recipe.of("x", WIDTH)
STUDY = {"harmonizers": {"mine": {"method": "mine"}}}
CODE = """
import numpy as np
from fedaudit.extend.harmonizers import LocationScaleHarmonizer

class Mine(LocationScaleHarmonizer):
    description = "a test"

    def estimate(self, site):
        return site.mean, {scale}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(scale="np.sqrt(site.variance)"):
        install(tmp_path, monkeypatch, CODE.format(scale=scale), "fedaudit.harmonizers", "mine", "Mine")
        HARMONIZERS.load("mine")

    return load


def connect(folder, rng, frame=None):
    frame = people(rng, SIZES) if frame is None else frame
    return consortium(folder, frame, embeddings(rng, frame, WIDTH), **STUDY).connect()


def after_plugin(sd=1, sex=0, method="mine", mean_only=False):
    zeros = np.zeros(WIDTH)
    model = CovariateModel(covariates=("age", "sex"), alpha=zeros, beta=np.array([zeros, zeros + sex]))
    return FULL.then(Plugin(rows=TRAINING_ROWS, model=model, sd=zeros + sd, method=method, mean_only=mean_only))


def scatter_after(plan, view):
    return pooled(plan, scatter, scaled(view), TRAINING_ROWS)


def test_the_list_of_releases_is_that_of_combat(tmp_path, rng, load):
    load()
    frame = people(rng, SIZES)
    x = embeddings(rng, frame, WIDTH)

    def releases(name, harmonizer):
        plan = consortium(tmp_path / name, frame, x, harmonizers={"mine": harmonizer}).connect().plan
        return [(e.statistic.name, e.query.rows, e.separately, e.shapes, e.times) for e in plan.releases.values()]

    assert releases("plugin", {"method": "mine"}) == releases("combat", {"empirical_bayes": "none"})


def test_only_the_stage_that_the_study_names_is_allowed(tmp_path, rng, load):
    load()
    plan = connect(tmp_path, rng).plan
    assert is_allowed(plan, scatter_after(plan, after_plugin()))
    for view in (after_plugin(method="other"), after_plugin(mean_only=True), after_combat(FULL)):
        assert not is_allowed(plan, scatter_after(plan, view))


def test_a_huge_slope_does_not_leave_one_site_alone_in_a_masked_sum(tmp_path, rng, load):
    load()
    frame = people(rng, SIZES)
    frame.loc[frame.site == "S0", "sex"] = "M"
    rounds = connect(tmp_path, rng, frame)
    (answer,) = rounds.ask([scatter_after(rounds.plan, after_plugin(sex=1e6))])
    assert answer == Refusal(objections=dict.fromkeys(["S1", "S2", "S3", "S4"], Objection.WEIGHT))


@pytest.mark.parametrize(("sd", "is_answered"), [(1, True), (1e-9, False)])
def test_a_tiny_sd_does_not_leave_a_site_that_keeps_its_scale_alone(tmp_path, rng, load, sd, is_answered):
    """The plug-in leaves the scale of S0, the one small site. Being excused must not bring its share into the sum."""
    load("np.sqrt(site.variance) if site.n > 70 else 1")
    rounds = connect(tmp_path, rng)
    request = scatter_after(rounds.plan, after_plugin(sd=sd))
    for asked in (request, replace(request, excused=("S0",))):
        (answer,) = rounds.ask([asked])
        if is_answered:
            assert answer.values.shape == (21,)
        else:
            assert answer == Refusal(objections={"S0": Objection.RANGE})


def test_a_site_where_the_plug_in_fails_declines_and_tells_only_its_operator(tmp_path, rng, load, caplog):
    load("np.sqrt(site.variance) if site.n > 70 else site.a_private_word")
    frame = people(rng, SIZES)
    group = consortium(tmp_path, frame, embeddings(rng, frame, WIDTH), **STUDY)
    rounds = group.connect()
    requests = [request for request in Filler(rounds.plan).allowed_requests() if "S0" in request.sites]
    harmonized = [r for r in requests if any(isinstance(step, Plugin) for step in r.query.steps())]
    assert len(harmonized) > 20
    for answer in rounds.ask(harmonized):
        assert answer.objections["S0"] is Objection.RANGE
    assert "a_private_word" in caplog.text
    assert not any(b"a_private_word" in reply for reply in group.sent["S0"])


@pytest.mark.parametrize("seed", range(3))
def test_cohorts_with_the_same_moments_give_the_same_answers(tmp_path, rng, load, seed):
    load()
    frame = people(rng, (100, 110))
    first, second = twins(tmp_path, frame, {"x": embeddings(rng, frame, WIDTH)}, **STUDY)
    plan = first.connect().plan
    filler = Filler(plan, seed)
    sites = [SiteData(group.cohorts[0], plan.study) for group in (first, second)]
    entries = [entry for entry in plan.releases.values() if entry.statistic.name not in EXCEPTIONS]
    queries = [(entry.statistic, filler.query(entry)) for entry in entries]
    assert any(isinstance(step, Plugin) for _, query in queries for view in query.views() for step in view.steps())
    for statistic, query in queries:
        assert difference(*(statistic.at(site, query) for site in sites)) < 1e-8
