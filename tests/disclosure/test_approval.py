"""The approved study, and the approved version of the list, fix what a node answers."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from fedaudit.analyses.base import BuiltInAnalysis
from fedaudit.analyses.registry import ANALYSES, add_built_in
from fedaudit.disclosure import releases
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import TEST_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.results.rows import TableRow
from fedaudit.stats.moments import Around, allow_squares, squares
from tests.consortium import consortium, embeddings, one, people
from tests.disclosure.queries import Filler, listed
from tests.disclosure.runs import computed, disclosures, refused_by

FRAME = people(np.random.default_rng(0), (60, 66, 72))
X = embeddings(np.random.default_rng(1), FRAME, 4)
ADDED = Around(view=Recipe.of("x", 4), rows=TEST_ROWS.where("patient"), centre=np.zeros(4))


def small(folder, **settings):
    return consortium(folder, FRAME, X, **{"components": 2, "harmonizers": {}, **settings})


@pytest.mark.parametrize("name", ["class_scatter", "confusion", "scatter", "fourth_powers"])
def test_a_study_of_the_cohort_alone_answers_nothing_about_features(tmp_path, name):
    whole = small(tmp_path / "whole").connect()
    request = Filler(whole.plan).request(listed(whole.plan, name))
    assert whole.ask([request])
    group = small(tmp_path / "cohort", analyses=["cohort"])
    assert refused_by(group, group.connect(), request) == "not_listed"


@pytest.mark.parametrize(
    "option",
    [{"reference": "S0"}, {"knots": {"age": [20, 59, 60]}}, {"fit_on": "control"}, {"mean_only": True}],
    ids=lambda option: next(iter(option)),
)
def test_a_harmonizers_options_come_from_the_study_and_not_from_a_query(tmp_path, option):
    policy = {"allow_full_width": True}
    other = small(tmp_path / "other", harmonizers={"combat": option}, policy=policy).connect()
    request = Filler(other.plan).request(listed(other.plan, "tail_weight", "x > Combat > Scale > Linear"))
    request = replace(request, sites=("S0",))
    assert other.ask([request])
    group = small(tmp_path / "plain", harmonizers={"combat": {}}, policy=policy)
    assert refused_by(group, group.connect(), request) == "not_listed"


class Power(TableRow):
    table = "power"
    total: float


class PowerAnalysis(BuiltInAnalysis):
    title = "Power"
    tables = (Power,)
    list_version = releases.latest_version() + 1

    def __init__(self):
        """It has no folder, and so no section."""

    def releases(self, scope):
        return [allow_squares(ADDED.view, ADDED.rows)]

    async def compute(self, federation):
        return [Power(total=(await federation.sum(squares, ADDED)).values.sum())]


@pytest.fixture
def later_analysis(monkeypatch):
    monkeypatch.setattr(ANALYSES, "_built_in", dict(ANALYSES._built_in))
    monkeypatch.setattr(releases, "_DECLARATIONS", list(releases._DECLARATIONS))
    add_built_in("power", PowerAnalysis())


def with_an_old_approval(group):
    group.openers["S0"] = partial(group.openers["S0"], approved_releases=1)
    group.restart("S0")
    return group


@pytest.mark.usefixtures("later_analysis")
def test_a_study_of_all_analyses_does_not_approve_one_that_is_added_later(tmp_path):
    group = with_an_old_approval(small(tmp_path))
    results = computed(group)
    assert "power" not in results.tables and "permanova" in results.tables
    assert [note.code for note in results.coded_notes if note.reason == "not_approved"] == ["not_computed"]
    assert ("squares", "test, patient") not in [(sent.statistic, sent.rows) for sent in disclosures(group, "S1")]


@pytest.mark.usefixtures("later_analysis")
def test_a_node_refuses_what_a_later_version_adds(tmp_path):
    group = with_an_old_approval(small(tmp_path))
    request = Request(squares, ADDED, group.study.sites)
    assert refused_by(group, group.connect(), request) == "not_listed"


@pytest.mark.usefixtures("later_analysis")
def test_a_later_analysis_runs_once_all_have_approved_it(tmp_path):
    patients = X[(FRAME.split == "test") & (FRAME.diagnosis == "patient")]
    results = computed(small(tmp_path, analyses=["power"]))
    assert one(results, "power").total == pytest.approx(np.square(patients).sum())


def test_a_new_analysis_cannot_join_the_first_version():
    with pytest.raises(TypeError, match="Give it a later version"):
        releases.releases_of("power")
