"""Each key of a site's policy, in whole runs and at the gate."""

import numpy as np
import pytest

from fedaudit.analyses.covariates import plain_products
from fedaudit.analyses.lengths import Everyone, mean_frames
from fedaudit.analyses.moments import Linear, OfView, sums
from fedaudit.analyses.permanova import between_sites
from fedaudit.core.registry import STATISTICS, Request
from fedaudit.core.selection import ALL_ROWS, TRAINING_ROWS
from fedaudit.core.views import Recipe
from fedaudit.errors import InputError, PolicyError
from fedaudit.privacy.ledger import read_ledger
from tests.consortium import consortium, embeddings, people, table

FRAME = people(np.random.default_rng(0), (140, 100, 110, 120, 130, 150, 160))
X = embeddings(np.random.default_rng(1), FRAME, 24)
SITES = tuple(FRAME.site.unique())


def disclosures(folder, node):
    return [own for entry in read_ledger(folder / f"node-{node}/ledger.jsonl") for own in entry.disclosures]


def reduced(width):
    return Recipe.of("x", 24).then(Linear(weights=np.eye(24)[:, :width], offset=np.zeros(width)))


@pytest.mark.parametrize(
    "name", ["classifiers", "cohort", "controlled", "decoding", "leakage", "permanova", "projections"]
)
def test_one_allowed_analysis_runs_whole_and_alone(tmp_path, name):
    features = {"x": X[:, :6], "alff": X[:, 6:12]}
    results = consortium(
        tmp_path, FRAME, features, components=3, harmonizers={}, policies={"S0": {"analyses": [name]}}
    ).run()
    (omitted,) = [note for note in results.notes if note.startswith("Not computed")]
    assert "the policy of S0 does not allow it" in omitted and f"analysis {name}" not in omitted
    assert all(name in (STATISTICS[own.statistic].serves or [name]) for own in disclosures(tmp_path, 3))


def test_the_gate_refuses_a_forbidden_analysis_or_feature_set(tmp_path):
    request = Request(between_sites, OfView(view=Recipe.of("x", 24), rows=ALL_ROWS), SITES)
    for key, why in {"analyses": "serves no analysis", "features": "does not allow x"}.items():
        group = consortium(tmp_path / key, FRAME, X, policies={"S0": {key: []}})
        with pytest.raises(PolicyError):
            group.connect().ask([request])
        assert why in str(group.nodes["S0"].node.error) and not disclosures(tmp_path / key, 0)


def test_scan_length_belongs_to_the_cohort_analysis(tmp_path):
    group = consortium(tmp_path, FRAME, X, policies={"S0": {"analyses": ["permanova"]}})
    with pytest.raises(PolicyError):
        group.connect().ask([Request(mean_frames, Everyone(rows=ALL_ROWS), ("S0",), separately=True)])


def test_a_forbidden_feature_set_is_left_out(tmp_path):
    group = consortium(tmp_path, FRAME, {"x": X, "y": -X}, analyses=["permanova"], policies={"S2": {"features": ["y"]}})
    assert set(table(group.run(), "permanova").features) == {"y"}
    assert {view.split(" > ")[0] for own in disclosures(tmp_path, 2) for view in own.views} == {"y"}


def test_a_misspelt_analysis_lists_the_choices(tmp_path):
    with pytest.raises(InputError, match=r"permanov is none of .*permanova"):
        consortium(tmp_path, FRAME, X, policy={"analyses": ["permanov"]})


def test_a_site_without_releases_of_its_own_is_covered_by_the_smallest_others(tmp_path):
    analyses = ["permanova", "classifiers", "cohort", "controlled", "projections"]
    results = consortium(
        tmp_path, FRAME, X, analyses=analyses, components=4, policies={"S0": {"allow_site_releases": False}}
    ).run()
    own = {node for node in range(7) if any(d.release == "site" for d in disclosures(tmp_path, node))}
    assert own == {3, 4, 5, 6}
    assert set(table(results, "classifiers").target) == {"diagnosis"} and len(table(results, "permanova", term="site"))
    assert any("the policy of S0 allows no release" in note for note in results.notes)
    assert set(table(results, "permanova", term="site").adjusted_for) == {"none"}


@pytest.mark.parametrize(("site", "width", "is_allowed"), [("S1", 5, True), ("S1", 6, False), ("S3", 6, True)])
def test_a_narrower_limit_cannot_be_got_round_by_subtraction(tmp_path, site, width, is_allowed):
    group = consortium(tmp_path, FRAME, X, policies={"S0": {"max_components": 5}})
    request = Request(sums, OfView(view=reduced(width), rows=TRAINING_ROWS), (site,), separately=True)
    if is_allowed:
        assert group.connect().ask([request])[0][site].total.shape == (width,)
    else:
        with pytest.raises(PolicyError):
            group.connect().ask([request])
        assert "would follow by subtraction" in str(group.nodes[site].node.error)


@pytest.mark.parametrize("limit", [{"allow_site_releases": False}, {"max_components": 5}], ids=str)
def test_covariates_do_not_solve_for_the_means_of_a_site_and_its_cover(tmp_path, limit):
    """The other sites' means are released. The total and two covariates would give three equations for these three."""
    group = consortium(tmp_path, FRAME, X, policies={"S0": limit})
    query = OfView(view=reduced(6), rows=ALL_ROWS, covariates=("sex", "diagnosis"))
    with pytest.raises(PolicyError):
        group.connect().ask([Request(plain_products, query, SITES)])
    assert not disclosures(tmp_path, 0)


@pytest.mark.parametrize("cap", [{"max_rounds": 2}, {"max_bytes": 20_000}], ids=str)
def test_caps_hold_also_across_a_restart(tmp_path, cap):
    group = consortium(tmp_path, FRAME, X, analyses=["permanova"], policies={"S0": cap})
    rounds, request = group.connect(), Request(sums, OfView(view=Recipe.of("x", 24), rows=ALL_ROWS), SITES)
    rounds.ask([request])
    with pytest.raises(PolicyError, match="S0 stopped"):
        for _ in range(10):
            group.restart("S0")
            rounds._is_connected = False
            rounds.ask([request])
    *sent, refusal = read_ledger(tmp_path / "node-0/ledger.jsonl")
    assert next(iter(cap)) in refusal.note
    assert sum(entry.bytes for entry in sent) <= cap.get("max_bytes", np.inf)
    assert len(disclosures(tmp_path, 0)) <= cap.get("max_rounds", np.inf)


@pytest.mark.parametrize(("age", "is_guarded"), [(60, False), (730, True)])
def test_one_extreme_covariate_does_not_give_a_row_away(tmp_path, age, is_guarded):
    frame = FRAME.copy()
    frame.loc[0, "age"] = age
    results = consortium(tmp_path, frame, X, analyses=["permanova", "decoding"], components=4).run()
    z = np.column_stack([frame.age, frame.sex == "M"])[frame.split == "train"]
    z -= z.mean(axis=0)
    assert (np.diag(z @ np.linalg.pinv(z)).max() > 0.5) == is_guarded
    with_features = [own for own in disclosures(tmp_path, 0) if "age" in own.covariates and own.views]
    assert bool(with_features) == ("decoding" in results.tables) != is_guarded
    assert any("so extreme in age" in note for note in results.notes) == is_guarded
