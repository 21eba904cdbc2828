"""The health check of the features, against scikit-bio on the pooled rows."""

from functools import partial

import numpy as np
import pytest

from fedaudit.analyses.permanova.health.missing import MOST_GAPS, gaps, listed_gaps
from fedaudit.analyses.permanova.health.names import AtPositions, column_names
from fedaudit.embedding import series
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import ALL_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.report.sections import sections
from fedaudit.stats.moments import OfView
from fedaudit.verdicts.findings import findings_in
from fedaudit.verdicts.verdict import Outcome, verdicts
from tests.consortium import consortium, one, people, table
from tests.disclosure.queries import refused_by, scaled
from tests.disclosure.runs import disclosures
from tests.oracles import pooled_permanova

NEW_STATISTICS = {"gaps", "column_names", "region_columns"}
NEW_STATISTICS |= {"site_influence", "level_influence", "clipped_sites", "clipped_levels"}


@pytest.fixture
def frame(rng):
    return people(rng, (30, 30, 30))


def group_of(folder, frame, x, names=None, **options):
    if names:
        x = FeatureSet(tuple(frame.participant_id), tuple(names), x)
    return consortium(folder, frame, x, analyses=["permanova"], harmonizers={}, **options)


def audited(folder, frame, x, names=None, **options):
    results = group_of(folder, frame, x, names, **options).run()
    (verdict,) = verdicts(results)
    return results, verdict


def named(results, problem):
    rows = table(results, "health_columns", problem=problem)
    return dict(zip(rows["name"], rows.sites.fillna(""), strict=True))


def assert_pooled(results, form, x, frame):
    for term in ("site", "diagnosis"):
        row = one(results, "permanova_forms", form=form, term=term)
        assert row.pseudo_f == pytest.approx(pooled_permanova(x, frame[term])[0], rel=1e-8)


def standardized(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def mixed_units(rng, frame, shift=0.2):
    thickness = rng.normal(2.5, 0.1, (len(frame), 6)) + shift * (frame.site == "S1").to_numpy()[:, None]
    head_size = rng.normal(1.5e6, 1.5e5, len(frame))
    return np.column_stack([thickness, head_size]), [*(f"thickness_{k}" for k in range(6)), "<b>eTIV"]


def connectivity(rng, frame, n_regions, lacking):
    """The last region is flat for the people who are ``lacking`` it. Also says which columns do not involve it."""
    rows = []
    for lacks in lacking:
        signal = rng.normal(size=(50, n_regions)) + rng.normal(size=(50, 1))
        if lacks:
            signal[:, -1] = 0
        rows.append(series.fnc(signal))
    regions = [f"roi{k}" for k in range(n_regions - 1)] + ["pole"]
    names = series.column_names(series.FNC, regions)
    return np.array(rows), names, np.array(["pole" not in name for name in names])


def first_at(frame, site, count):
    return ((frame.site == site) & (frame.groupby("site").cumcount() < count)).to_numpy()


@pytest.mark.parametrize("policy", [{}, {"allow_wide": False, "analyses": ["permanova"]}])
def test_mixed_units_get_no_all_clear(tmp_path, rng, frame, policy):
    x, names = mixed_units(rng, frame)
    results, verdict = audited(tmp_path, frame, x, names, policy=policy)
    assert one(results, "permanova", rows="all", term="site", adjusted_for="none").p_value > 0.01
    assert_pooled(results, "standardized", standardized(x), frame)
    assert verdict.outcome is Outcome.INCONCLUSIVE
    assert list(named(results, "dominant")) == ["<b>eTIV"] and "<b>eTIV" in verdict.caveat
    assert "&lt;b&gt;eTIV" in sections(results, [], {})["permanova"].html


def test_mixed_units_keep_an_all_clear_if_both_forms_agree(tmp_path, rng, frame):
    x, names = mixed_units(rng, frame, shift=0)
    results, verdict = audited(tmp_path, frame, x, names)
    assert verdict.outcome is Outcome.NO_SITE_EFFECT and "eTIV" in verdict.caveat
    true_p = pooled_permanova(standardized(x), frame.site, 4999)[1]
    assert one(results, "permanova_forms", form="standardized", term="site").p_value == pytest.approx(true_p, abs=0.03)


def test_a_site_effect_in_a_minority_of_small_columns_is_found(tmp_path, rng, frame):
    x = rng.normal(size=(len(frame), 12)) * ([300] * 8 + [0.1] * 4)
    x[frame.site == "S0", 8:] += 0.3
    results, verdict = audited(tmp_path, frame, x)
    assert verdict.outcome is Outcome.INCONCLUSIVE
    assert set(named(results, "dominant")) <= {f"f{k:05d}" for k in range(8)}


@pytest.mark.parametrize(("n_regions", "n_lacking"), [(8, 30), (8, 20), (65, 20)])
def test_a_missing_region_is_named_as_the_cause(tmp_path, rng, frame, n_regions, n_lacking):
    x, names, is_shared = connectivity(rng, frame, n_regions, first_at(frame, "S2", n_lacking))
    results, verdict = audited(tmp_path, frame, x, names)
    assert one(results, "permanova", rows="all", term="site", adjusted_for="none").p_value <= 0.01
    assert_pooled(results, "shared", x[:, is_shared], frame)
    assert_pooled(results, "shared_standardized", standardized(x[:, is_shared]), frame)
    assert named(results, "missing") == {"pole": "S2"}
    assert verdict.outcome is Outcome.INCONCLUSIVE and verdict.headline.startswith("Missing regions")


def test_a_site_effect_beside_a_missing_region_stands_with_a_caveat(tmp_path, rng, frame):
    x, names, _ = connectivity(rng, frame, 8, first_at(frame, "S2", 30))
    x[frame.site == "S0"] += 0.2
    _, verdict = audited(tmp_path, frame, x, names)
    assert verdict.outcome is Outcome.SITE_OUTWEIGHS and "region pole at S2" in verdict.caveat


@pytest.mark.parametrize(("n_lacking", "filling"), [(30, 0), (30, 7.25), (15, 0)])
def test_a_filled_column_is_named_with_its_site(tmp_path, rng, frame, n_lacking, filling):
    x = rng.normal(5000, 400, (len(frame), 6)).round()
    x[first_at(frame, "S1", n_lacking), 2] = filling
    x[:, 5] = 0
    results, verdict = audited(tmp_path, frame, x)
    assert named(results, "missing") == {"f00002": "S1"}
    assert_pooled(results, "shared", x[:, [0, 1, 3, 4]], frame)
    assert verdict.outcome is Outcome.INCONCLUSIVE


@pytest.mark.parametrize(("n_lacking", "form"), [(30, "shared"), (20, "worst_case")])
def test_more_missing_columns_than_a_site_can_list(tmp_path, rng, frame, n_lacking, form):
    x, _, is_shared = connectivity(rng, frame, 40, first_at(frame, "S2", n_lacking))
    results, verdict = audited(tmp_path, frame, x)
    health = one(results, "health")
    assert health.missing_columns + health.unlisted_columns == 39 > MOST_GAPS
    assert_pooled(results, form, x[:, is_shared], frame)
    assert verdict.outcome is Outcome.INCONCLUSIVE


def test_one_extreme_person_takes_away_an_all_clear(tmp_path, rng, frame):
    x = rng.normal(size=(len(frame), 10)) + (frame.site == "S0").to_numpy()[:, None]
    x[40] *= 1000
    results, verdict = audited(tmp_path, frame, x)
    lengths = np.square(x - x.mean(axis=0)).sum(axis=1)
    assert one(results, "health").effective_people == pytest.approx(lengths.sum() ** 2 / (lengths @ lengths))
    assert verdict.outcome is Outcome.INCONCLUSIVE
    assert "dominant_people" in [finding.rule for finding in findings_in(results)]
    assert "sub-P" not in results.model_dump_json()


HEALTHY = {
    "normal": lambda rng, n: rng.normal(size=(n, 20)),
    "volumes": lambda rng, n: rng.normal(5000, [600, 400, 450, 350, 150, 200, 90], (n, 7)),
    "rounded": lambda rng, n: rng.normal(0, 0.2, (n, 80)).round(1),
    "counts": lambda rng, n: rng.poisson(1.0, (n, 10)).astype(float),
    "sparse": lambda rng, n: np.maximum(rng.normal(np.linspace(-2.2, 0.5, 60), size=(n, 60)), 0),
}


@pytest.mark.parametrize("kind", HEALTHY)
def test_healthy_features_get_no_caveat(tmp_path, rng, frame, kind):
    _, verdict = audited(tmp_path, frame, HEALTHY[kind](rng, len(frame)))
    assert (verdict.outcome, verdict.caveat, verdict.tone) == (Outcome.NO_SITE_EFFECT, None, "fine")


def test_a_site_that_approved_the_first_list_releases_nothing_new(tmp_path, rng, frame):
    group = group_of(tmp_path, frame, *mixed_units(rng, frame))
    group.openers["S0"] = partial(group.openers["S0"], approved_releases=1)
    group.restart("S0")
    results = group.run()
    sent = disclosures(group, "S1")
    assert not NEW_STATISTICS & {answer.statistic for answer in sent}
    assert not any("Reweighted" in view for answer in sent for view in answer.views)
    assert "not_approved" in [note.reason for note in results.coded_notes]
    (verdict,) = verdicts(results)
    assert verdict.outcome is Outcome.INCONCLUSIVE and "not checked" in verdict.caveat


def test_a_projection_is_said_to_be_unchecked(tmp_path, rng, frame):
    policy = {"allow_wide": False, "max_columns_per_person": 0.2}
    results, verdict = audited(tmp_path, frame, rng.normal(size=(len(frame), 20)), policy=policy)
    assert set(table(results, "permanova_forms").form) == {"raw", "clipped"} and "projection" in verdict.caveat


def test_a_site_without_releases_of_its_own_is_not_named(tmp_path, rng, frame):
    x = rng.normal(50, 4, (len(frame), 6))
    x[frame.site == "S1", 2] = 0
    results, verdict = audited(tmp_path, frame, x, policy={"allow_site_releases": False})
    assert named(results, "missing") == {"f00002": ""}
    assert verdict.outcome is Outcome.INCONCLUSIVE and one(results, "health").not_checked


@pytest.mark.parametrize(
    ("n_lacking", "policy", "is_listed"),
    [
        (4, {}, False),
        (5, {}, True),
        (7, {"min_count": 8}, False),
        (8, {"min_count": 8}, True),
        (6, {"min_cell": 7}, False),
    ],
)
def test_a_site_does_not_tell_what_a_small_group_lacks(tmp_path, rng, frame, n_lacking, policy, is_listed):
    x, names, _ = connectivity(rng, frame, 5, first_at(frame, "S2", n_lacking))
    rounds = group_of(tmp_path, frame, x, names, policy=policy).connect()
    (answer,) = rounds.ask([Request(gaps, OfView(view=Recipe.of("x", 10), rows=ALL_ROWS), ("S2",), separately=True)])
    assert (answer["S2"].positions >= 0).any() == is_listed and answer["S2"].unlisted == 0


def test_small_groups_that_lack_different_regions_do_not_add_up(tmp_path, rng, frame):
    x, names, _ = connectivity(rng, frame, 5, first_at(frame, "S2", 4))
    lacking = set.intersection(*(set(name.split("~")) for name in np.array(names)[(x == 0).any(axis=0)]))
    another = next(region for region in names[0].split("~") if region not in lacking)
    x[-1, [another in name.split("~") for name in names]] = 0
    assert (x[frame.site == "S2"] == 0).sum(axis=0).max() == 5
    rounds = group_of(tmp_path, frame, x, names).connect()
    (answer,) = rounds.ask([Request(gaps, OfView(view=Recipe.of("x", 10), rows=ALL_ROWS), ("S2",), separately=True)])
    assert not (answer["S2"].positions >= 0).any() and answer["S2"].unlisted == 0


def test_a_site_under_its_min_count_lists_nothing_and_counts_as_unchecked(tmp_path, rng, frame):
    x, names, _ = connectivity(rng, frame, 5, first_at(frame, "S2", 30))
    group = group_of(tmp_path, frame, x, names, policies={"S2": {"min_count": 31}})
    listed = group.compute(lambda federation: listed_gaps(federation, federation.view("x")))
    assert not listed.sites_at and "S2" in listed.silent and listed.unlisted == 0


def test_gaps_cannot_be_aimed_with_a_step(tmp_path, rng, frame):
    group = group_of(tmp_path, frame, rng.normal(size=(len(frame), 4)))
    view = scaled(Recipe.of("x", 4), ALL_ROWS, each_column=False, centre=1)
    request = Request(gaps, OfView(view=view, rows=ALL_ROWS), ("S0",), separately=True)
    assert refused_by(group, group.connect(), request) == "not_listed"


def test_a_name_that_is_a_fraction_does_not_leave(tmp_path, rng, frame):
    x = rng.normal(size=(len(frame), 3))
    group = group_of(tmp_path, frame, x, ["0.731", "2,5", "7412"])
    query = AtPositions(view=Recipe.of("x", 3), rows=TRAINING_ROWS, positions=np.arange(3.0))
    (answer,) = group.connect().ask([Request(column_names, query, group.study.sites)])
    assert (answer.values[:3] > 0.5).any(axis=1).tolist() == [False, False, True]


@pytest.mark.parametrize("allow_wide", [True, False])
def test_the_check_adds_no_round_to_an_audit(tmp_path, rng, frame, allow_wide):
    x, names, _ = connectivity(rng, frame, 6, first_at(frame, "S2", 10))
    features = FeatureSet(tuple(frame.participant_id), names, x)
    rounds = []
    settings = {"policy": {"allow_wide": allow_wide}, "analyses": ["permanova", "classifiers"]}
    for version in (1, 2):
        group = consortium(tmp_path / str(version), frame, features, **settings)
        group.openers["S0"] = partial(group.openers["S0"], approved_releases=version)
        group.restart("S0")
        results = group.run()
        rounds.append(results.rounds)
    assert named(results, "missing") == {"pole": "S2"} and rounds[0] == rounds[1]
