"""Apart from the noised values, a node's bytes are the same whoever its participants are."""

import json
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fedaudit.analyses.projections.compute import Plane
from fedaudit.analyses.registry import ANALYSES, chosen_analyses, private_forms
from fedaudit.config.scans import Preprocessing
from fedaudit.disclosure.dp import budget
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules import judge, judge_private
from fedaudit.embedding.scans import fingerprint_facts
from fedaudit.errors import InputError, PolicyError
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.scans import BoldRun
from fedaudit.protocol.registry import STATISTICS, Query, Release, Request
from fedaudit.protocol.replies import Reply, Signed, Slice
from fedaudit.protocol.selection import ALL_ROWS, HALVES, Selection
from fedaudit.protocol.views import STEPS, Recipe
from fedaudit.protocol.wire import Malformed, decode
from fedaudit.results.schema import Results
from fedaudit.site.message_loop import Outcome
from fedaudit.stats.moments import Linear
from fedaudit.stats.private.groups import private_counts, private_sums
from fedaudit.stats.private.space import Projection
from tests.consortium import column_names, consortium, embeddings, people
from tests.disclosure.dp import oracles
from tests.disclosure.dp.conftest import projected, request, results_of

DP = {"epsilon": 4}
HOSTS = {"N": ["S0", "S1"], "M": ["S2"]}


def small(folder, rng, **settings):
    frame = people(rng, (9, 9, 9))
    return consortium(folder, frame, embeddings(rng, frame, 3), **{"hosts": HOSTS, "dp": DP, **settings})


def rule_against(judging, plan, asked):
    with pytest.raises(Withheld) as caught:
        judging(plan, asked)
    return caught.value.code


def test_with_the_noised_values_blanked_nothing_tells_two_cohorts_apart(tmp_path, rng, monkeypatch):
    """The second has an empty site, a site of one, and rows that overflow."""
    blank, seen = np.random.default_rng(1).normal(5, 1, 10_000), []
    monkeypatch.setattr(budget, "noised", lambda values, noise: blank[: len(values)])
    for name, sizes in (("usual", (30, 40, 50)), ("odd", (0, 1, 9))):
        frame = people(rng, sizes)
        x = rng.normal(size=(len(frame), 33))
        if name == "odd":
            x[:3] = [[1e308], [np.nan], [0]]
        group = consortium(tmp_path / name, frame, x, hosts=HOSTS, dp=DP, policy={"dp": DP})
        results = results_of(group)
        seen.append(([without_keys(reply) for node in HOSTS for reply in group.sent[node]], results.tables))
    assert seen[0] == seen[1] and len(seen[0][0]) > 40


def without_keys(data):
    """Less what is drawn afresh for each consortium and run."""
    reply = decode(Reply, data).root
    if not isinstance(reply, Signed):
        return data
    content, _ = json.JSONDecoder().raw_decode(reply.content[6:].decode("latin-1"))
    content.get("terms", {}).pop("nodes", None)
    return len(reply.content), {
        key: value for key, value in content.items() if key not in ("run", "transcript", "token")
    }


def test_all_that_a_run_sends_is_noised_listed_and_within_the_study(tmp_path, rng, monkeypatch):
    calls, noised = [], budget.noised

    def spy(values, noise):
        calls.append((values, noise.sd, noised(values, noise)))
        return calls[-1][2]

    monkeypatch.setattr(budget, "noised", spy)
    group = small(tmp_path, rng)
    results_of(group)
    # Two single numbers can come out equal, so each value has a list of the SDs with which it was drawn.
    sds_of = defaultdict(list)
    for _, sd, out in calls:
        sds_of[out.tobytes()].append(sd)
    errors = np.concatenate([(out - values) / sd for values, sd, out in calls])
    assert abs(errors.std() - 1) < 0.05
    parts, costs, used = {"all": [0, 1, 2], "train": [0, 1], "fit": [0], "probe": [1], "test": [2]}, {}, set()
    for number, node in enumerate(HOSTS):
        entries = [json.loads(line) for line in (tmp_path / f"node-{number}/ledger.jsonl").read_text().splitlines()]
        assert entries[1]["content"]["sites"] == {}
        listed = [disclosure for entry in entries for disclosure in entry["disclosures"]]
        replies = [decode(Reply, data).root for data in group.sent[node]]
        segments = [segment for reply in replies if isinstance(reply, Slice) for segment in reply.segments]
        for segment, disclosure in zip(segments, listed, strict=True):
            assert (disclosure["release"], disclosure["people"]) == ("private", {segment.site: None})
            used.add(name := disclosure["statistic"])
            mu = STATISTICS[name].sensitivity / sds_of[segment.data].pop(0)
            costs.setdefault(segment.site, np.zeros(3))[parts[disclosure["rows"]]] += mu**2
    assert used == {name for name, own in STATISTICS.items() if own.release is Release.PRIVATE} - {"private_gains"}
    assert [oracles.epsilon(cost**0.5, 1e-5) for own in costs.values() for cost in own] == pytest.approx([3.96] * 9)


def test_the_gate_refuses_every_exact_statistic_and_every_other_step(tmp_path, rng):
    group = small(tmp_path, rng)
    plan, root = group.connect().plan, Recipe.of("x", 3)
    for name, statistic in STATISTICS.items():
        if statistic.release is not Release.PRIVATE:
            asked = Request(statistic, Query(rows=ALL_ROWS), group.study.sites, separately=True)
            assert rule_against(judge, plan, asked) is Rule.NO_PRIVATE_FORM, name
    for name, step in STEPS.items():
        if not step.is_public:
            view = Recipe("key", "x", 3, root, step.model_construct()).then(Projection())
            asked = request(
                group.study, private_sums, rows=ALL_ROWS, share=1, view=view, centre=[0], radius=1, by_level=False
            )
            assert rule_against(judge_private, plan, asked) is Rule.STEP_NOT_PUBLIC, name


def test_a_private_study_of_one_analysis_refuses_what_serves_the_others(tmp_path, rng):
    plan = small(tmp_path, rng, analyses=["permanova"]).connect().plan
    asked = Request(STATISTICS["private_hits"], Query(rows=ALL_ROWS), plan.members, separately=True)
    assert rule_against(judge, plan, asked) is Rule.SERVES_NO_ANALYSIS


@pytest.mark.parametrize(
    ("query", "asking"),
    [
        ({"rows": ALL_ROWS.where("patient")}, {}),
        ({"rows": ALL_ROWS.where("")}, {}),
        ({"rows": HALVES[0]}, {}),
        ({"rows": Selection(parts=())}, {}),
        ({"covariates": ("age",)}, {}),
        ({"view": Recipe.of("x", 3)}, {}),
        ({"view": projected(3).then(Projection())}, {}),
        ({}, {"sites": ("S0",)}),
        ({}, {"sites": ("S0", "S0", "S1", "S2")}),
    ],
)
def test_a_node_refuses_a_crafted_request_and_the_rest_of_its_round(tmp_path, rng, query, asking):
    group = small(tmp_path, rng)
    usual = {
        "rows": ALL_ROWS,
        "share": 0.1,
        "view": projected(3),
        "centre": np.zeros(3),
        "radius": 1,
        "by_level": False,
    }
    crafted = replace(request(group.study, private_sums, **usual | query), **asking)
    with pytest.raises(PolicyError):
        group.connect().ask([request(group.study, private_sums, **usual), crafted])
    assert group.nodes["N"].node.cause.code is (Rule.NOT_ONE_STEP if "view" in query else Rule.NOT_WHOLE_PARTS)
    assert not list(tmp_path.rglob("budget.json"))


def test_an_exact_study_has_no_private_statistics(tmp_path, rng):
    group = small(tmp_path, rng, dp=None)
    with pytest.raises(PolicyError):
        group.connect().ask([request(group.study, private_counts, rows=ALL_ROWS, share=1)])
    assert group.nodes["N"].node.cause.code is Rule.NOT_LISTED


def test_what_has_no_private_form_is_refused_by_name(tmp_path, rng):
    study = small(tmp_path, rng).study
    exact = ANALYSES.keys() - private_forms().keys()
    assert "cohort" in exact
    for name in exact:
        with pytest.raises(InputError, match=f"{name} has no private form"):
            chosen_analyses(study.model_copy(update={"analyses": ("permanova", name)}))
    for key, value in {"folds": 3, "final_fit": True, "protocol": "inductive", "harmonizers": {"combat": {}}}.items():
        with pytest.raises(ValueError, match=f"no private form.*: .*{key.removesuffix('s')}"):
            small(tmp_path, rng, **{key: value})


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"test_fraction": 0, "analyses": ["leakage"]}, "no test rows"),
        ({"policies": {"M": {"analyses": ["cohort"]}}}, "the policy of S2 does not allow"),
        ({"policies": {"M": {"allow_site_releases": False}}}, "S2 lacks allow_site_releases"),
    ],
)
def test_a_study_that_can_yield_nothing_spends_nothing(tmp_path, rng, settings, why):
    with pytest.raises(PolicyError, match=why):
        small(tmp_path, rng, **settings).run()
    assert not list(tmp_path.rglob("budget.json"))


def test_an_analysis_that_a_site_forbids_is_not_done(tmp_path, rng):
    results = results_of(small(tmp_path, rng, dp={"epsilon": 100}, policies={"M": {"analyses": ["permanova"]}}))
    assert "permanova" in results.tables and not {"classifiers", "leakage"} & results.tables.keys()
    assert "private_hits" not in (tmp_path / "node-1/ledger.jsonl").read_text()


def test_a_node_that_is_absent_is_no_class_and_spends_nothing(tmp_path, rng):
    group = small(tmp_path, rng, hosts=None, policy={"min_nodes": 2}, analyses=["leakage"])
    results = results_of(group, absent=["S0"])
    assert {tuple(row["labels"]) for row in results.tables["leakage"]} == {("S1", "S2")}
    assert sorted(path.parent.name for path in tmp_path.rglob("budget.json")) == ["node-1", "node-2"]


def test_a_fingerprint_that_would_tell_of_one_run_stops_the_node(tmp_path, rng):
    frame = people(rng, (9, 9))
    x, runs = embeddings(rng, frame, 3), [BoldRun(tmp_path, space) for space in ("MNI152NLin6Asym", "MNI152Lin")]
    facts = fingerprint_facts(runs, SimpleNamespace(sha256=""), Preprocessing())
    with pytest.raises(InputError, match="differ in their template"):
        consortium(tmp_path, frame, FeatureSet(tuple(frame.participant_id), column_names(x), x, facts), dp=DP)


@pytest.mark.parametrize("by", ["harmonized", "plane"])
def test_the_last_message_cannot_have_a_view_evaluated(tmp_path, rng, monkeypatch, by):
    group = small(tmp_path, rng, dp={"epsilon": 100}, analyses=["permanova"])
    results = results_of(group)
    view = Recipe.of("x", 3).then(Linear(most=2, weights=np.ones((3, 2))))
    plane = dict.fromkeys(Plane.model_fields) | {"features": "x", "view": view.key, "axes": ["a", "b"]}
    if by == "plane":
        monkeypatch.setattr(Results, "rows", only_this_plane(Plane.model_construct(**plane)))
    outcome = Outcome(
        results=results.model_dump_json().encode(),
        harmonized={"location": [view]} if by == "harmonized" else {},
        views={view.key: view},
    )
    with pytest.raises(Malformed, match="plane" if by == "plane" else "harmonizer"):
        group.nodes["N"].store(outcome)
    with pytest.raises(Malformed, match="not public"):
        group.nodes["N"].sites["S0"].evaluate(view)


def only_this_plane(plane):
    rows = Results.rows
    return lambda results, kind, **wanted: [plane] if kind is Plane else rows(results, kind, **wanted)
