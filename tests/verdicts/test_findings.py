"""Consortia whose truth is known, judged by the files that a reader gets."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedaudit.analyses.cohort.lengths import mean_frames
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.registry import ANALYSES
from fedaudit.config.embedding import Embedding
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.rules import judge
from fedaudit.protocol.registry import Query, Request
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS
from fedaudit.report.outputs import write_outputs
from fedaudit.report.summary import summary
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal
from fedaudit.verdicts.findings import findings_in
from fedaudit.verdicts.holding import at_unseen_sites
from fedaudit.verdicts.verdict import verdicts
from tests.consortium import consortium, embeddings, people, table
from tests.report.conftest import changed

QUICK = {"components": 8, "analyses": ["cohort", "permanova", "projections", "classifiers"], "harmonizers": {}}


def cohort(rng, shares=(0.5,) * 4, n=150):
    frame = people(rng, [n] * len(shares)).drop(columns="split")
    frame["diagnosis"] = np.where(frame.index % n < n * np.repeat(shares, n), "patient", "control")
    return frame


def rescaled(frame, x, **gains):
    return x * frame.site.map(lambda site: gains.get(site, 1)).to_numpy()[:, None]


def sites_named(results, rule):
    return [concern.site for concern in findings_in(results) if concern.rule == rule]


@pytest.mark.parametrize(
    ("truth", "outcome", "headline", "rules"),
    [
        ("clean", "no_site_effect", "No difference between the sites", set()),
        ("site effect only", "site_outweighs", "Site outweighs diagnosis", {"identifiable"}),
        (
            "confounded",
            "site_outweighs",
            "Site outweighs diagnosis",
            {"confounded", "shortcut", "baseline", "identifiable"},
        ),
        (
            "spread only",
            "spread_only",
            "The sites differ in spread",
            {"spread", "identifiable", "permanova_and_probes_disagree"},
        ),
    ],
)
def test_known_truths(tmp_path, rng, truth, outcome, headline, rules):
    frame = cohort(rng, (0.15, 0.2, 0.8, 0.85) if truth == "confounded" else (0.5,) * 4)
    has_site = truth in ("site effect only", "confounded")
    x = embeddings(rng, frame, site=0.8 * has_site, diagnosis=0.4 * (not has_site), spread=0)
    if truth == "spread only":
        x = rescaled(frame, x - x.mean(axis=0), S0=0.6, S3=1.5)
    write_outputs(consortium(tmp_path, frame, x, **QUICK).run(), tmp_path)

    page, stored = (tmp_path / "report.html").read_text(), json.loads((tmp_path / "results.json").read_text())["tables"]
    assert headline in page and ("site outweighs" in page.lower()) == has_site
    assert pd.read_csv(tmp_path / "tables/verdicts.tsv", sep="\t").outcome.tolist() == [outcome]
    assert set(pd.read_csv(tmp_path / "tables/findings.tsv", sep="\t").rule) == rules
    assert [row["outcome"] for row in stored["verdicts"]] == [outcome]
    assert {row["rule"] for row in stored["findings"]} == rules and page.count("What to do.") == len(rules)


@pytest.mark.parametrize("n_sites", [2, 3, 5])
def test_a_site_with_a_tenth_of_the_amplitude_is_named(tmp_path, rng, n_sites):
    """Field case 20. The ratio comes from 8 components of 30 features, and is checked against all of them."""
    frame = cohort(rng, (0.5,) * n_sites, 60)
    x = rescaled(frame, 6 + embeddings(rng, frame, site=0.2), S1=0.1)
    settings = QUICK | {"analyses": ["projections"], "policy": {"allow_full_width": True}}
    results = consortium(tmp_path, frame, x, **settings).run_and_report()
    assert sites_named(results, "amplitude") == ["S1"] and "Amplitude differs by site: S1" in summary(results)
    truth = pd.Series(np.square(x).mean(axis=1)).groupby(frame.site).mean() ** 0.5
    np.testing.assert_allclose(
        table(results, "site_profiles").amplitude, truth / np.sort(truth)[n_sites // 2], rtol=0.1
    )
    assert "The amplitude at S1" in (tmp_path / "node-1/report.html").read_text()
    assert "The amplitude at S1" not in (tmp_path / "node-0/report.html").read_text()
    assert not sites_named(changed(results, "site_profiles", amplitude_high=0.51), "amplitude")


def test_an_offset_makes_an_outlier_and_no_amplitude(tmp_path, rng):
    frame = cohort(rng, (0.5,) * 5, 60)
    x = embeddings(rng, frame, site=0.3, spread=0) + np.outer(frame.site == "S2", 5 * rng.normal(size=30))
    results = consortium(tmp_path, frame, x, **QUICK | {"analyses": ["projections"]}).run()
    assert sites_named(results, "outlier") == ["S2"] and not sites_named(results, "amplitude")
    assert table(results, "site_profiles", site="S2").amplitude_low.item() > 2


def test_a_diagnosis_that_is_only_the_site_is_not_trusted(tmp_path, rng):
    frame = cohort(rng, (0, 0, 0, 1, 1, 1), 40)
    x = embeddings(rng, frame, site=0, diagnosis=1, spread=0)
    results = consortium(tmp_path, frame, x, **QUICK | {"analyses": ["permanova", "cohort"]}).run()
    rows = [row | {"adjusted_r2": 0.2 + 0.1 * (row["term"] != "site")} for row in results.tables["permanova"]]
    (verdict,) = verdicts(results.model_copy(update={"tables": {"permanova": rows}}))
    assert verdict.outcome == "target_outweighs" and verdict.advice.startswith("Do not trust")
    assert sites_named(results, "confounded") == [None, *frame.site.unique()]


@pytest.mark.parametrize(("low", "advice"), [(0.51, "They do tell diagnosis within"), (0.5, "did not reliably beat")])
def test_the_advice_says_whether_the_accuracy_holds_within_sites(audit, low, advice):
    results = changed(audit.results, "shortcut", within_sites=0.6, within_sites_low=low, within_sites_high=0.7)
    results = changed(results, "unseen_sites", auc_low=0.5)
    assert all(advice in v.advice and "within sites 60.0" in v.details[-2] for v in verdicts(results))


@pytest.mark.parametrize(("low", "tone", "advice"), [(0.51, "caution", "can be pooled"), (0.5, "serious", "new site")])
def test_features_that_hold_at_unseen_sites_can_be_pooled(audit, low, tone, advice):
    results = changed(audit.results, "shortcut", within_sites=0.9, within_sites_low=0.8, within_sites_high=1)
    for verdict in verdicts(changed(results, "unseen_sites", auc_low=low)):
        assert verdict.outcome == "site_outweighs" and verdict.tone == tone and advice in verdict.advice


@pytest.mark.parametrize(("components", "words"), [(5, "did not confirm"), (2, "does not show")])
def test_failing_at_unseen_sites_counts_only_with_all_components(audit, components, words):
    results = changed(audit.results, "shortcut", within_sites=0.9, within_sites_low=0.8, within_sites_high=1)
    results = changed(results, "unseen_sites", auc_low=0.4, form="approximate", components=components)
    assert all(words in verdict.advice for verdict in verdicts(results))


def test_features_with_fewer_columns_than_components_can_fail_at_unseen_sites(tmp_path):
    rng = np.random.default_rng(0)
    frame = cohort(rng)
    x = rng.normal(size=(len(frame), 4)) + 3 * rng.normal(size=(4, 4))[pd.factorize(frame.site)[0]]
    settings = {"components": 8, "analyses": ["permanova", "classifiers", "controlled"], "harmonizers": {}}
    results = consortium(tmp_path, frame, x, **settings).run()
    unseen = at_unseen_sites(results, "x")
    assert (unseen.form, unseen.components) == ("approximate", 4) and unseen.auc_low < 0.5
    (verdict,) = verdicts(changed(results, "shortcut", within_sites=0.9, within_sites_low=0.8, within_sites_high=1))
    assert "did not confirm" in verdict.advice


def test_features_are_not_called_poolable_where_a_confound_could_not_be_checked(audit):
    results = changed(audit.results, "shortcut", within_sites=0.9, within_sites_low=0.8, within_sites_high=1)
    results = changed(results, "unseen_sites", auc_low=0.51)
    without_age = [row for row in results.tables["variance"] if row["term"] != "age"]
    for verdict in verdicts(results.model_copy(update={"tables": results.tables | {"variance": without_age}})):
        assert "can be pooled" not in verdict.advice and "due to age." in verdict.advice


def test_unseen_sites_alone_do_not_overrule_the_test_rows(audit):
    results = changed(changed(audit.results, "shortcut", within_sites_low=0.4), "biology", low=0)
    for verdict in verdicts(changed(results, "unseen_sites", auc_low=0.51)):
        assert verdict.tone == "serious" and "mixed" in verdict.advice and "Yet" not in verdict.headline


@pytest.mark.parametrize(
    ("low", "outcome", "tone"),
    [(0.25, "no_site_effect", "fine"), (0.27, "no_site_effect", "caution"), (0.31, "identifiable", "caution")],
)
def test_no_all_clear_stands_beside_a_probe_that_succeeds(audit, low, outcome, tone):
    results = changed(changed(audit.results, "permanova", p_value=0.5), "dispersion", p_value=0.5)
    results = changed(results, "permanova_forms", p_value=0.5)
    found = verdicts(changed(results, "identifiability", balanced_accuracy_low=low))
    assert {(verdict.outcome, verdict.tone) for verdict in found} == {(outcome, tone)}


def test_rules_follow_the_intervals_and_not_the_estimates(audit):
    def rules(name, **columns):
        return {concern.rule for concern in findings_in(changed(audit.results, name, **columns))}

    probes = {"identifiable", "still_identifiable"}
    assert probes <= rules("identifiability", balanced_accuracy=0.3, balanced_accuracy_low=0.26)
    assert not probes & rules("identifiability", balanced_accuracy=0.9, balanced_accuracy_low=0.25)
    assert "membership" in rules("membership", auc=0.8, auc_low=0.71) - rules("membership", auc=0.9, auc_low=0.69)
    assert "unmatched" in rules("cohort_tests", effect_size=0.4, p_value=0.009)
    assert not {"unmatched", "confounded"} & rules("cohort_tests", effect_size=0.4, p_value=0.02)
    assert "sat_out" in rules("cohort")


@pytest.mark.parametrize(("high", "is_lost"), [(0.69, True), (0.71, False)])
def test_lost_biology_needs_intervals_that_are_apart(audit, high, is_lost):
    ends = {"none": (0.7, 0.8, 0.9), "combat": (0.5, 0.6, high)}
    names = ("within_sites_low", "within_sites", "within_sites_high")
    rows = [r | dict(zip(names, ends[r["harmonization"]], strict=True)) for r in audit.results.tables["shortcut"]]
    assert bool(sites_named(audit.results.model_copy(update={"tables": {"shortcut": rows}}), "biology_lost")) == is_lost


def test_picking_the_best_classifier_widens_its_interval(audit):
    results = audit.results.model_copy(update={"tables": {"classifiers": audit.results.tables["classifiers"]}})
    rows = table(results, "classifiers", features="alff", harmonization="none", target="site")
    best, found = rows.loc[rows.balanced_accuracy.idxmax()], identification(results, "alff", "none")
    assert found.accuracy - found.low == pytest.approx(
        2.4977 / 1.96 * (found.accuracy - best.balanced_accuracy_low), 1e-3
    )


@pytest.mark.parametrize(("frames", "rules"), [("native", {"shape", "native_length"}), (100, {"shape"})])
def test_what_encoders_see_of_scan_length(audit, frames, rules):
    embedding = Embedding(models={"noise": {"noise": True}}, frames=frames)
    study = audit.results.study.model_copy(update={"features": ("noise",), "embedding": embedding})
    results = changed(audit.results, "permanova", features="noise").model_copy(update={"study": study})
    assert {concern.rule for concern in findings_in(results)} & {"shape", "native_length"} == rules
    assert "noise is a control" in summary(results)
    assert not sites_named(changed(results, "permanova", p_value=0.5), "shape")


@pytest.mark.parametrize(("longest", "is_found"), [(58, False), (62, True)])
def test_scan_length_is_each_sites_mean(tmp_path, rng, longest, is_found):
    frame = people(rng, (24, 24, 24))
    frame["frames"] = frame.site.map({"S0": 50, "S1": 55, "S2": longest}) + np.tile([-3, 0, 3], 24)
    for person in frame.itertuples():
        np.savetxt(tmp_path / f"{person.participant_id}.txt", rng.normal(size=(person.frames, 3)))
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "participants.csv", index=False)
    pooled = Pooled(tmp_path / "participants.csv", f"{tmp_path}/{{id}}.txt", only=["cohort"])
    results = simulate(pooled, tmp_path / "out", Terminal(quiet=True), in_process=True)
    assert table(results, "scan_lengths").frames.tolist() == [50, 55, longest]
    assert bool(sites_named(results, "length")) == is_found
    assert "S1<td>52<td>55<td>58" in (tmp_path / "out/sites/S1/report.html").read_text()


def test_scan_length_cannot_be_asked_of_a_part_of_a_site(tmp_path, rng):
    frame = people(rng)
    plan = consortium(tmp_path, frame, {"alff": embeddings(rng, frame)}).connect().plan
    assert judge(plan, Request(mean_frames, Query(rows=ALL_ROWS), ("S0",), separately=True))
    with pytest.raises(Withheld, match="not on the study's list"):
        judge(plan, Request(mean_frames, Query(rows=TEST_ROWS), ("S0",), separately=True))


def test_the_manual_has_every_rule_and_no_other():
    manual = (Path(__file__).parents[2] / "docs/report.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \| (serious|caution) \|", manual, re.M)
    rules = [rule for name in ANALYSES.built_in for rule in ANALYSES[name].rules]
    assert dict(listed) == {rule.name: rule.severity for rule in rules}
