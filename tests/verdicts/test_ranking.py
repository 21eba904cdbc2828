"""The ranking, for results whose numbers are set by the test and for real runs."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

from fedaudit.analyses.leakage.space import Space
from fedaudit.config.harmonizers import Harmonizer
from fedaudit.report.summary import summary
from fedaudit.report.tables import concluded, write_tables
from fedaudit.verdicts.choices import choices
from fedaudit.verdicts.comparison import Evidence
from fedaudit.verdicts.order import Order
from fedaudit.verdicts.ranking import ranking
from fedaudit.verdicts.verdict import verdicts
from tests.consortium import consortium, embeddings, people


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Biology with little site, the same with much, a copy of that, and noise."""
    rng = np.random.default_rng(0)
    frame = people(rng, (150,) * 4)
    clean = embeddings(rng, frame, 8, site=0, diagnosis=0.8, spread=0)
    marked = clean + 1.5 * rng.normal(size=(4, 8))[pd.factorize(frame.site)[0]]
    features = {"noise": rng.normal(size=clean.shape), "marked": marked, "copy": marked.copy(), "clean": clean}
    settings = {"analyses": ["permanova", "classifiers", "leakage"], "harmonizers": {}, "components": 4}
    return consortium(tmp_path_factory.mktemp("ranking"), frame, features, **settings).run()


def with_tables(results, *names):
    return results.model_copy(update={"tables": {name: results.tables[name] for name in names}})


def ranks(results):
    return {str(place.space): place.rank for place in ranking(results)}


def with_scores(results, **spaces):
    """For each space, as in x or x_combat: the site's accuracy ± 0.02, and the AUC for diagnosis and for sex ± 0.03."""
    named = {Space(*f"{name}_none".split("_")[:2]): scores for name, scores in spaces.items()}
    tables = {"identifiability": [], "biology": []}
    for space, (site, *aucs) in named.items():
        limits = {"balanced_accuracy_low": site - 0.02, "balanced_accuracy_high": site + 0.02}
        row = {**space._asdict(), "balanced_accuracy": site, **limits}
        tables["identifiability"].append(results.tables["identifiability"][0] | row)
        for variable, auc in zip(("diagnosis", "sex"), aucs, strict=False):
            is_given = variable == "sex" and space != space.raw
            row = {**space._asdict(), "variable": variable, "value": auc, "low": auc - 0.03, "high": auc + 0.03}
            tables["biology"].append(results.tables["biology"][0] | row | {"is_covariate": is_given})
    harmonizers = {space.harmonization: Harmonizer() for space in named if space != space.raw}
    features = tuple(dict.fromkeys(space.features for space in named))
    study = results.study.model_copy(update={"features": features, "harmonizers": harmonizers})
    return results.model_copy(update={"study": study, "tables": tables})


@pytest.mark.parametrize(
    ("tables", "is_paired"),
    [
        (None, True),
        (("identifiability", "biology"), False),
        (("permanova", "classifiers", "shortcut"), False),
        (("permanova", "permanova_forms"), False),
    ],
)
def test_biology_with_little_site_wins_copies_tie_and_noise_is_last(results, tables, is_paired):
    results = with_tables(results, *tables) if tables else results
    assert ranks(results) == {"clean": 1, "marked": 2, "copy": 2, "noise": 3}
    assert {row.is_paired for row in Evidence(results).differences} == {is_paired}
    assert all(("conservative" in place.rests_on) != is_paired for place in ranking(results))


def test_without_a_target_the_share_of_age_keeps_noise_from_winning(results):
    results = with_tables(results, "permanova", "permanova_forms", "variance")
    study = results.study.model_copy(update={"target": None})
    assert ranks(results.model_copy(update={"study": study}))["noise"] == 3


def test_a_ranking_without_any_biology_says_so(results):
    site_alone = with_tables(results, "identifiability")
    assert ranks(site_alone)["noise"] == 1 and "on the site alone" in summary(site_alone)
    assert not ranking(with_tables(results, "biology"))


def test_the_tables_the_summary_and_the_verdicts_have_it(results, tmp_path):
    write_tables(concluded(results), tmp_path)
    table = pd.read_csv(tmp_path / "ranking.tsv", sep="\t")
    assert list(table.columns[:3]) == ["features", "harmonization", "rank"] and list(table["rank"]) == [1, 2, 2, 3]
    tests = pd.read_csv(tmp_path / "comparisons.tsv", sep="\t")
    assert len(tests) == 6 * 4 and not tests.query("features == 'marked' and other_features == 'copy'").is_clear.any()
    np.testing.assert_allclose(tests.p_holm, multipletests(tests.p_value, method="holm")[1])
    assert ": clean ranks first." in summary(results)
    assert len({verdict.standing for verdict in verdicts(results)}) == 4


@pytest.mark.parametrize(
    ("spaces", "expected"),
    [
        ({"x": (0.8, 0.8), "x_combat": (0.5, 0.8)}, [2, 1]),
        ({"x": (0.8, 0.8), "x_combat": (0.79, 0.81)}, [1, 1]),
        ({"x": (0.8, 0.8), "x_combat": (0.25, 0.5)}, [1, 2]),
        ({"x": (0.8, 0.55), "x_combat": (0.25, 0.525)}, [1, 2]),
        ({"x": (0.8, 0.8), "x_combat": (0.25, 0.76)}, [1, 2]),
        ({"x": (0.9, 0.54), "noise": (0.25, 0.52)}, [1, 2]),
        ({"x": (0.9, 0.58), "noise": (0.25, 0.535)}, [1, 2]),
        ({"x": (0.9, 0.7, 0.9), "y": (0.3, 0.9, 0.6)}, [2, 1]),
        ({"x": (0.6, 0.8, 0.6), "x_combat": (0.6, 0.8, 0.9)}, [1, 1]),
        ({"x": (0.9, 0.6), "x_combat": (0.9, 0.6), "n": (0.25, 0.5, 0.5), "n_combat": (0.25, 0.5, 0.9)}, [1, 1, 2, 2]),
        ({"a": (0.9, 0.8), "b": (0.7, 0.75), "c": (0.5, 0.7)}, [2, 1, 3]),
    ],
    ids=[
        *("less site", "a tie", "biology destroyed", "weak biology destroyed", "biology lost in part"),
        *("weak biology against noise", "lucky noise"),
        *("the target first", "a given variable", "written into noise", "a circle"),
    ],
)
def test_the_rule(results, spaces, expected):
    found = ranks(with_scores(results, **spaces))
    assert [found[name.replace("_", " after ")] for name in spaces] == expected


def test_a_space_that_was_not_probed_has_a_row_and_no_rank(results):
    assert ranks(with_scores(results, x=(0.8, 0.8), x_combat=(0.5, 0.8), y=(0.8, 0.8)))["y after combat"] is None


@pytest.mark.parametrize("seed", range(60))
def test_whatever_the_scores_ties_are_ties_and_the_choice_has_its_sets_best_rank(results, seed):
    rng = np.random.default_rng(seed)
    names = [f"{features}{ending}" for features in "xy" for ending in ("", "_combat", "_other")]
    results = with_scores(results, **{name: rng.uniform([0.25, 0.5, 0.5], [0.6, 0.7, 0.7]) for name in names})
    order = Order(Evidence(results))
    assert len(order.ranks) == 6
    for one in order.ranks:
        assert not any(order.why_behind(one, other) for other, rank in order.ranks.items() if rank == order.ranks[one])
    for choice in choices(results):
        if choice.purpose == "modelling":
            assert Space(choice.features, choice.harmonization) in order.best_of(choice.features)


def test_a_private_run_is_ranked_by_conservative_intervals(private):
    places = ranking(private.results)
    assert len(places) == 2 and all(place.rank and "conservative" in place.rests_on for place in places)


def test_a_target_that_is_only_a_nuisance_is_no_merit_of_the_raw_features(tmp_path, rng):
    frame = people(rng, (150,) * 4)
    frame["fd"] = rng.normal(size=len(frame)) + 2 * (frame.diagnosis == "patient")
    x = embeddings(rng, frame, 8, site=1, diagnosis=0) + np.outer(frame.fd, rng.normal(size=8))
    settings = {"analyses": ["permanova", "leakage"], "components": 4, "policy": {"allow_full_width": True}}
    results = consortium(tmp_path, frame, x, nuisance=["fd"], **settings).run()
    raw, harmonized = (told["diagnosis"] for told in Evidence(results).scores.values())
    assert harmonized.high < raw.low and ranks(results) == {"x after combat": 1, "x": 2}
    assert choices(results)[0].harmonization == "combat" and "goes with fd" in verdicts(results)[0].advice


def test_a_tie_names_a_difference_that_only_the_correction_leaves_open(results):
    x, y = ranking(with_scores(results, x=(0.5, 0.8, 0.6), y=(0.543, 0.8, 0.6)))
    assert x.rank == y.rank == 1 and "may give less of the site away than y" in x.reason and "may" not in y.reason
