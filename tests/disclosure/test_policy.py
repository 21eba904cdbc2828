"""Each key of a site's policy, in whole runs and at the gate."""

import numpy as np
import pytest

from fedaudit.analyses.cohort.lengths import mean_frames
from fedaudit.analyses.permanova.partition import between_sites
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.disclosure.refusals import Rule
from fedaudit.disclosure.releases import FIRST_ANALYSES
from fedaudit.errors import InputError, PolicyError
from fedaudit.protocol.registry import Query, Request
from fedaudit.protocol.replies import Objection
from fedaudit.protocol.selection import ALL_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.results.notes import NOT_COMPUTED
from fedaudit.stats.covariates import plain_products
from fedaudit.stats.moments import OfView, sums
from tests.consortium import consortium, embeddings, people, table
from tests.disclosure.queries import of_site, reduced, refused_by, scaled
from tests.disclosure.runs import computed, disclosures, resume

FRAME = people(np.random.default_rng(0), (140, 100, 110, 120, 130, 150, 160))
X = embeddings(np.random.default_rng(1), FRAME, 24)
SITES = tuple(FRAME.site.unique())
FULL = Recipe.of("x", 24)


@pytest.mark.parametrize("name", FIRST_ANALYSES)
def test_one_allowed_analysis_runs_whole_and_alone(tmp_path, name):
    """It releases and finds what a study of that analysis does."""
    features, settings = {"x": X[:, :6], "alff": X[:, 6:12]}, {"components": 3, "harmonizers": {}}
    group = consortium(tmp_path / "policy", FRAME, features, policies={"S0": {"analyses": [name]}}, **settings)
    alone = consortium(tmp_path / "study", FRAME, features, analyses=[name], **settings)
    results = computed(group)
    (omitted,) = [note for note in results.coded_notes if note.code == NOT_COMPUTED]
    assert (omitted.reason, omitted.sites) == (Rule.ANALYSIS_NOT_ALLOWED, ("S0",))
    assert f"analysis {name}" not in omitted.text
    assert results.tables.keys() == computed(alone).tables.keys()
    first, second = ([sent.model_dump(exclude={"query"}) for sent in disclosures(run, "S3")] for run in (group, alone))
    assert first == second


@pytest.mark.parametrize(("key", "rule"), [("analyses", Rule.NOT_LISTED), ("features", Rule.FEATURES_NOT_ALLOWED)])
def test_the_gate_refuses_a_forbidden_analysis_or_feature_set(tmp_path, key, rule):
    request = Request(between_sites, OfView(view=scaled(FULL, ALL_ROWS, each_column=False), rows=ALL_ROWS), SITES)
    assert consortium(tmp_path / "allowed", FRAME, X).connect().ask([request])
    group = consortium(tmp_path / "forbidden", FRAME, X, policies={"S0": {key: []}})
    assert refused_by(group, group.connect(), request) is rule


def test_scan_length_belongs_to_the_cohort_analysis(tmp_path):
    request = Request(mean_frames, Query(rows=ALL_ROWS), ("S0",), separately=True)
    cohort, permanova = (
        consortium(tmp_path / name, FRAME, {"alff": X}, policies={"S0": {"analyses": [name]}})
        for name in ("cohort", "permanova")
    )
    assert cohort.connect().ask([request])
    assert refused_by(permanova, permanova.connect(), request) is Rule.NOT_LISTED


def test_a_forbidden_feature_set_is_left_out(tmp_path):
    group = consortium(tmp_path, FRAME, {"x": X, "y": -X}, analyses=["permanova"], policies={"S2": {"features": ["y"]}})
    assert set(table(computed(group), "permanova").features) == {"y"}
    assert {view.split(" > ")[0] for own in disclosures(group, "S2") for view in own.views} == {"y"}


def test_a_misspelt_analysis_lists_the_choices(tmp_path):
    with pytest.raises(InputError, match=r"permanov is none of .*permanova"):
        consortium(tmp_path, FRAME, X, policy={"analyses": ["permanov"]})


def test_a_site_without_releases_of_its_own_is_covered_by_the_smallest_others(tmp_path):
    analyses = ["permanova", "classifiers", "cohort", "controlled", "projections"]
    policies = {"S0": {"allow_site_releases": False}}
    group = consortium(tmp_path, FRAME, X, analyses=analyses, components=4, policies=policies)
    results = computed(group)
    releasing = [site for site in SITES if any(sent.release == "site" for sent in disclosures(group, site))]
    assert releasing == ["S3", "S4", "S5", "S6"]
    assert set(table(results, "classifiers").target) == {"diagnosis"} and len(table(results, "permanova", term="site"))
    assert (Rule.NO_SITE_RELEASES, ("S0",)) in [(note.reason, note.sites) for note in results.coded_notes]
    assert set(table(results, "permanova", term="site").adjusted_for) == {"none"}


@pytest.mark.parametrize(("site", "width", "is_allowed"), [("S1", 5, True), ("S1", 6, False), ("S3", 6, True)])
def test_a_narrower_limit_cannot_be_got_round_by_subtraction(tmp_path, site, width, is_allowed):
    group = consortium(tmp_path, FRAME, X, policies={"S0": {"max_components": 5}})
    request = of_site(sums, reduced(FULL, width), TRAINING_ROWS, site)
    if is_allowed:
        assert group.connect().ask([request])[0][site].total.shape == (width,)
    else:
        assert refused_by(group, group.connect(), request, node=site) is Rule.COVERS_LIMIT


@pytest.mark.parametrize(
    ("limit", "rule"),
    [({"allow_site_releases": False}, Rule.NO_SITE_RELEASES), ({"max_components": 5}, Rule.FULL_WIDTH)],
)
def test_covariates_do_not_solve_for_the_means_of_a_site_and_its_cover(tmp_path, limit, rule):
    """The other sites' means are released. The total and two covariates would give three equations for these three."""
    query = OfView(view=reduced(FULL, 6), rows=TRAINING_ROWS, covariates=("age", "sex"))
    request = Request(plain_products, query, SITES)
    assert consortium(tmp_path / "free", FRAME, X).connect().ask([request])
    group = consortium(tmp_path / "limited", FRAME, X, policies={"S0": limit})
    assert refused_by(group, group.connect(), request) is rule


@pytest.mark.parametrize("cap", [{"max_rounds": 2}, {"max_bytes": 20_000}], ids=str)
def test_caps_hold_also_across_a_restart(tmp_path, cap):
    group = consortium(tmp_path, FRAME, X, analyses=["permanova"], policies={"S0": cap})
    rounds, request = group.connect(), Request(sums, OfView(view=FULL, rows=ALL_ROWS), SITES)
    rounds.ask([request])
    with pytest.raises(PolicyError, match="S0 stopped"):
        for _ in range(10):
            resume(group, rounds, "S0")
            rounds.ask([request])
    *sent, last = read_ledger(tmp_path / "node-0/ledger.jsonl")
    assert next(iter(cap)) in last.note
    assert sum(entry.bytes for entry in sent) <= cap.get("max_bytes", np.inf)
    assert len(disclosures(group)) <= cap.get("max_rounds", np.inf)


@pytest.mark.parametrize(("age", "is_guarded"), [(60, False), (730, True)])
def test_one_extreme_covariate_does_not_give_a_row_away(tmp_path, age, is_guarded):
    frame = FRAME.copy()
    frame.loc[0, "age"] = age
    group = consortium(tmp_path, frame, X, analyses=["permanova", "decoding"], components=4)
    results = computed(group)
    z = np.column_stack([frame.age, frame.sex == "M"])[frame.split == "train"]
    z -= z.mean(axis=0)
    assert (np.diag(z @ np.linalg.pinv(z)).max() > 0.5) == is_guarded
    answered = [sent for sent in disclosures(group) if not sent.declined]
    with_features = [sent for sent in answered if "age" in sent.covariates and sent.views]
    assert bool(with_features) == ("decoding" in results.tables) != is_guarded
    assert (Objection.LEVERAGE in [sent.declined for sent in disclosures(group)]) == is_guarded
    assert any(note.reason == Rule.DECLINED and note.sites == ("S0",) for note in results.coded_notes) == is_guarded
