"""The probes on all columns, of the site and of biology, and the inverted ones."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

from fedaudit.analyses.leakage import wide
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.leakage.wide_statistics import OfRemainders, remainder_lengths
from fedaudit.disclosure.refusals import Rule
from fedaudit.protocol.selection import PROBE_HALF
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.stats.moments import Linear, sums
from fedaudit.verdicts.findings import findings_in
from tests.consortium import consortium, embeddings, one, people, table
from tests.disclosure.queries import Filler, listed, scaled, withheld
from tests.oracles import training

LEAKAGE = {"analyses": ["leakage"], "harmonizers": {}}


def quiet_site_effect(rng, frame, size=0.35, width=80):
    """Thirty loud factors fill the components, and the sites differ beneath them."""
    codes, names = pd.factorize(frame.site)
    x = rng.normal(size=(len(frame), 30)) @ rng.normal(size=(30, width)) + rng.normal(size=(len(frame), width))
    x += 0.03 * np.outer(frame.age, rng.normal(size=width)) + 0.2 * np.outer(frame.sex == "F", rng.normal(size=width))
    return x + size * rng.normal(size=(len(names), width))[codes]


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    rng = np.random.default_rng(0)
    frame = people(rng, (90, 100, 110, 120, 130, 140))
    frame["age"] += 3 * pd.factorize(frame.site)[0]
    x = quiet_site_effect(rng, frame)
    exact = consortium(tmp_path_factory.mktemp("exact"), frame, x, policy={"allow_full_width": True}, **LEAKAGE)
    estimated = consortium(tmp_path_factory.mktemp("estimated"), frame, x, **LEAKAGE)
    is_probe = np.concatenate([cohort.probes for cohort in exact.cohorts])
    return frame, StandardScaler().fit(x[training(frame)]).transform(x), is_probe, exact.run(), estimated.run()


def test_the_exact_probe_and_its_inverse_equal_the_pooled_ones(audited):
    frame, z, is_probe, results, _ = audited
    train = training(frame)
    pca = PCA(20, svd_solver="full").fit(z[train])
    scores = pca.transform(z)
    remainders = z - pca.inverse_transform(scores)
    lda = LinearDiscriminantAnalysis().fit(scores[is_probe], frame.site[is_probe])
    by_components = lda.decision_function(scores[~train]) - np.log(lda.priors_)

    covariance = np.cov(remainders[train].T, bias=True)
    means = pd.DataFrame(remainders[train]).groupby(frame.site[train].to_numpy()).mean().to_numpy().T
    weights = np.linalg.solve(covariance + 0.5 * np.trace(covariance) / 60 * np.eye(80), means)
    by_direction = remainders[~train] @ (weights / np.sqrt((weights * means).sum(axis=0)))
    total = by_components + 8 * by_direction / np.sqrt(np.mean(by_direction**2))

    for probe, chosen in {"wide_lda_heavy": total.argmax(1), "wide_lda_heavy_inverted": total.argmin(1)}.items():
        expected = balanced_accuracy_score(frame.site[~train], lda.classes_[chosen])
        assert one(results, "leakage", probe=probe).balanced_accuracy == pytest.approx(expected, abs=1e-12)
    inverted = balanced_accuracy_score(frame.site[~train], lda.classes_[by_components.argmin(1)])
    assert one(results, "leakage", probe="lda_inverted").balanced_accuracy == pytest.approx(inverted, abs=1e-12)


def test_what_the_components_miss_is_found_exactly_and_by_the_labelled_estimate(audited):
    frame, z, _, exact, estimated = audited
    train = training(frame)

    def found_by(outsider):
        predicted = outsider.fit(z[train], frame.site[train]).predict(z[~train])
        return balanced_accuracy_score(frame.site[~train], predicted)

    by_plain_lda = found_by(LinearDiscriminantAnalysis())
    assert one(exact, "leakage", probe="lda").balanced_accuracy < by_plain_lda - 0.3

    real, estimate = identification(exact, "x", "none"), identification(estimated, "x", "none")
    assert (real.is_estimate, estimate.is_estimate) == (False, True)
    assert real.accuracy > by_plain_lda - 0.1
    # The stand-ins vary along the loud factors, which the real means do not. So the estimate is the lower here.
    assert 2 * estimate.chance < estimate.low < real.accuracy
    assert "components_miss_the_site" in [finding.rule for finding in findings_in(estimated)]


@pytest.mark.parametrize("sites", [2, 5])
def test_the_estimate_is_at_chance_where_the_sites_do_not_differ(tmp_path, rng, sites, monkeypatch):
    frame = people(rng, (600 // sites,) * sites)
    policy = {"allow_full_width": sites == 2}  # two nodes need it for any sum
    monkeypatch.setattr(wide, "_may_release_means", lambda *_: False)
    results = consortium(tmp_path, frame, quiet_site_effect(rng, frame, size=0), policy=policy, **LEAKAGE).run()
    estimates = table(results, "leakage", is_estimate=True)
    assert len(estimates) == 8
    assert estimates.balanced_accuracy.to_numpy() == pytest.approx(1 / sites, abs=0.1)
    assert not identification(results, "x", "none").succeeds


def test_an_accuracy_below_chance_counts_as_a_leak(tmp_path, rng):
    frame = people(rng, (60,) * 4)
    shifts = rng.normal(size=(4, 30))[pd.factorize(frame.site)[0]]
    x = rng.normal(size=shifts.shape) + np.where(training(frame), 1, -1)[:, None] * shifts
    results = consortium(tmp_path, frame, x, **LEAKAGE).run()
    found = identification(results, "x", "none")
    assert one(results, "leakage", probe="lda").balanced_accuracy < 0.05
    assert found.probe.endswith("_inverted") and found.low > 0.8


def test_sites_that_differ_only_in_the_length_of_the_remainder_are_told_apart(tmp_path, rng):
    frame = people(rng, (80,) * 4)
    noise = rng.normal(size=(len(frame), 200)) * np.repeat([0.7, 0.85, 1, 1.2], 80)[:, None]
    x = rng.normal(size=(len(frame), 20)) @ rng.normal(size=(20, 200)) + noise
    accuracy = table(consortium(tmp_path, frame, x, **LEAKAGE).run(), "leakage").set_index("probe").balanced_accuracy
    assert accuracy["qda"] < 0.4 and accuracy["wide_lengths_estimate"] > 0.55


def test_without_their_keys_no_wide_mean_leaves_and_no_whitening_is_sent(tmp_path, rng, monkeypatch):
    frame = people(rng, (60,) * 4)
    group = consortium(tmp_path, frame, embeddings(rng, frame), policy={"allow_wide": False}, **LEAKAGE)

    async def probe(federation):
        each = federation.each
        queries = []

        def recorded(statistic, query, **options):
            queries.append(query)
            return each(statistic, query, **options)

        monkeypatch.setattr(federation, "each", recorded)
        await wide.wide_probes(federation, "x", "none")
        return queries[-1], federation.answered

    scoring, answered = group.compute(probe)
    assert scoring.view.step.probes.wide.remainders.whitening.directions.size == 0
    assert {answer.view.width for answer in answered if answer.statistic is sums and answer.separately} == {20}


@pytest.mark.parametrize(
    ("policy", "statistic", "recipe", "rule"),
    [
        ({}, "sums", "x > Scale", Rule.FULL_WIDTH),
        ({"allow_site_releases": False}, "remainder_lengths", None, Rule.NO_SITE_RELEASES),
    ],
)
def test_the_rules_refuse_what_a_policy_forbids(tmp_path, rng, policy, statistic, recipe, rule):
    frame = people(rng)
    plan = consortium(tmp_path, frame, embeddings(rng, frame), policy=policy, **LEAKAGE).connect().plan
    entry = listed(plan, statistic, recipe)
    assert entry.separately and withheld(plan, Filler(plan).request(entry)).code is rule


def test_lengths_do_not_show_that_the_centre_was_put_on_a_participant(tmp_path, rng):
    frame = people(rng, (20, 20, 20))
    group = consortium(tmp_path, frame, rng.normal(size=(60, 300)), **LEAKAGE)
    data = SiteData(group.cohorts[0], group.study)
    member = data.evaluate(Recipe.of("x", 300))[data.mask(PROBE_HALF)][0]

    def answer(centre):
        columns = scaled(Recipe.of("x", 300), centre=centre)
        view = columns.then(Linear(most=20, weights=np.eye(300)[:, :20]))
        return remainder_lengths.at(data, OfRemainders(view=view, columns=columns, rows=PROBE_HALF))

    on_member, on_stranger = answer(member), answer(rng.normal(size=300))
    assert on_member.mean == pytest.approx(on_stranger.mean, abs=0.1) and on_member.sd < 0.1
    assert (on_member.mean, on_member.sd) == (round(on_member.mean, 2), round(on_member.sd, 2))


@pytest.mark.parametrize("within_sites", [True, False])
def test_biology_is_the_strongest_of_the_pooled_regressions(audited, within_sites):
    frame, z, _, results, _ = audited
    train = training(frame)

    def centred(values, rows):
        values = pd.Series(np.asarray(values, float))
        groups = frame.site[rows].to_numpy() if within_sites else np.zeros(rows.sum())
        return values - values.groupby(groups).transform("mean")

    def best_predictions(truth):
        y = centred(truth[train], train)
        scores = PCA(20, svd_solver="full").fit(z[train]).transform(z)
        tried = [LinearRegression().fit(scores[train], y).predict(scores[~train])]
        tried += [Ridge(penalty * 80).fit(z[train], y).predict(z[~train]) for penalty in (0.1, 1, 10)]
        tried = [centred(predictions, ~train) for predictions in tried]
        correlations = [predictions.corr(centred(truth[~train], ~train)) for predictions in tried]
        return tried[np.argmax(correlations)], correlations

    _, correlations = best_predictions(frame.age)
    age = one(results, "biology", variable="age", within_sites=within_sites)
    assert age.value == pytest.approx(max(correlations) ** 2, abs=1e-6)
    assert correlations[0] ** 2 < age.low < age.value < age.high, "the components understate it"

    predictions, _ = best_predictions(frame.sex == "M")
    sex = one(results, "biology", variable="sex", within_sites=within_sites)
    assert sex.value == pytest.approx(roc_auc_score(frame.sex[~train] == "M", predictions), abs=0.02)
    diagnosis = one(results, "biology", variable="diagnosis", within_sites=within_sites)
    assert diagnosis.low < 0.5 < diagnosis.high


def test_component_scores_get_a_warning_and_still_show_their_site(tmp_path, rng):
    frame = people(rng, (100,) * 4)
    scores = PCA(150).fit_transform(embeddings(rng, frame, 400, site=0.3))
    by_default = consortium(tmp_path / "default", frame, scores, **LEAKAGE).run()
    assert "flat_spectrum" in [note.code for note in by_default.coded_notes]
    assert one(by_default, "leakage", probe="lda").balanced_accuracy < 0.5
    assert identification(by_default, "x", "none").low > 0.7

    as_they_are = consortium(tmp_path / "centred", frame, scores, standardize=False, **LEAKAGE).run()
    assert "flat_spectrum" not in [note.code for note in as_they_are.coded_notes]
    assert one(as_they_are, "leakage", probe="lda").balanced_accuracy > 0.9


def test_a_site_that_only_the_probes_find_is_a_disagreement(tmp_path, rng):
    frame = people(rng, (90,) * 4)
    x = rng.normal(size=(len(frame), 10)) * ([100] * 9 + [1])
    x[:, -1] += 3 * pd.factorize(frame.site)[0]
    for name, features, disagree in [("quiet", x, True), ("loud", x * ([1] * 9 + [100]), False)]:
        results = consortium(tmp_path / name, frame, features, analyses=["leakage", "permanova"], harmonizers={}).run()
        assert ("permanova_and_probes_disagree" in [finding.rule for finding in findings_in(results)]) == disagree


def test_an_approval_of_the_first_version_gets_the_four_classifiers_and_a_note(tmp_path, rng):
    frame = people(rng)
    group = consortium(tmp_path, frame, embeddings(rng, frame), **LEAKAGE)
    group.openers["S0"] = partial(group.openers["S0"], approved_releases=1)
    group.restart("S0")
    results = group.run()
    assert list(table(results, "leakage").probe) == ["lda", "logistic", "rbf", "qda"]
    assert table(results, "biology").empty and table(results, "twin_test").empty
    assert "not_approved" in [note.reason for note in results.coded_notes]
