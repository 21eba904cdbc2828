"""All that leaves a node is within the list that ``fedaudit check`` prints, whatever the other sites are like."""

import re
from collections import defaultdict

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from fedaudit.config.policy import Policy
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import FIRST_ANALYSES
from fedaudit.disclosure.rules import judge
from fedaudit.errors import PolicyError
from fedaudit.federation import federation
from fedaudit.protocol.wire import size_of
from fedaudit.site.check.upper_bound import describe_list, upper_bound
from tests.consortium import consortium, embeddings, people
from tests.disclosure.runs import computed, disclosures, ledger, segments

SEEDS = range(24)
HARMONIZERS = [
    {},
    {"method": "covbat"},
    {"method": "align", "components": 4},
    {"reference": "S1"},
    {"fit_on": "control"},
    {"knots": {"age": [25, 40, 55]}, "empirical_bayes": "none"},
]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def some(rng, names, count):
    return rng.choice(names, count, replace=False).tolist()


def generated_study(rng, seed):
    protocol = pick(rng, "inductive", "inductive", "transductive", "disjoint")
    return {
        "components": pick(rng, 2, 3),
        "protocol": protocol,
        "folds": pick(rng, None, None, 3),
        "final_fit": pick(rng, False, True),
        "harmonizers": {"h": HARMONIZERS[seed % len(HARMONIZERS)]},
        "analyses": pick(rng, [], some(rng, FIRST_ANALYSES, 2), some(rng, FIRST_ANALYSES, 4)),
    }


def generated_policies(rng, nodes):
    """The consortium's habit, from which one node departs in one key."""
    common = {
        "allow_wide": pick(rng, False, True),
        "allow_full_width": pick(rng, False, True) or len(nodes) < 3,
        "max_columns_per_person": pick(rng, None, 0.1, 0.5),
    }
    departure = pick(
        rng,
        {"allow_wide": not common["allow_wide"]},
        {"allow_full_width": not common["allow_full_width"]},
        {"max_columns_per_person": 0.05, "allow_wide": False},
        {"min_cell": 12},
        {"analyses": some(rng, FIRST_ANALYSES, 5)},
        {"features": ["x"]},
        {"allow_site_releases": False},
    )
    return dict.fromkeys(nodes, common) | {pick(rng, *nodes): common | departure}


def generated(folder, seed):
    rng = np.random.default_rng(seed)
    frame = people(rng, rng.integers(24, 90, rng.integers(3, 7)))
    sites = frame.site.unique().tolist()
    nodes = max(2, len(sites) - pick(rng, 0, 0, 1, 2))
    hosts = {f"N{number}": sites[number::nodes] for number in range(nodes)}
    widths = {"x": 2050 if seed % 5 == 4 else pick(rng, 2, 9, 40)} | pick(rng, {}, {"alff": 5})
    features = {name: embeddings(rng, frame, width) for name, width in widths.items()}
    policies = generated_policies(rng, list(hosts))
    return consortium(folder, frame, features, hosts, policies=policies, **generated_study(rng, seed)), widths


def policy_of(group, node):
    return next(argument for argument in group.openers[node].args if isinstance(argument, Policy))


def beyond(entries, answers):
    """The answers that are left over when each takes a place of its own among the entries that it fits."""
    if not (entries and answers):
        return answers
    by_query = defaultdict(list)
    for column, entry in enumerate(entries):
        views = [view.describe() for view in entry.query.views()]
        by_query[entry.statistic.name, *views, entry.query.rows.name, entry.separately].append(column)
    table = np.zeros((len(answers), len(entries)), bool)
    for row, (disclosure, is_own) in enumerate(answers):
        for column in by_query[disclosure.statistic, *disclosure.views, disclosure.rows, is_own]:
            table[row, column] = entries[column].holds(disclosure.shapes)
    places = csr_array(np.repeat(table, [entry.times for entry in entries], axis=1))
    taken = maximum_bipartite_matching(places, perm_type="column")
    return [answer for answer, place in zip(answers, taken, strict=True) if place < 0]


def answers_of(group, node, site):
    """The node's shares of sums and this site's own answers, each with whether it is the latter."""
    firsts = [segment for segment in segments(group, node) if segment.start == 0]
    pairs = zip(disclosures(group, node), firsts, strict=True)
    return [(disclosure, segment.site == site) for disclosure, segment in pairs if segment.site in (None, site)]


@pytest.fixture
def withheld(monkeypatch):
    """The rules by which the coordinator did not ask something. Not every such refusal becomes a note."""
    reasons = set()

    def recording(plan, request):
        try:
            return judge(plan, request)
        except Withheld as reason:
            reasons.add(reason.code)
            raise

    monkeypatch.setattr(federation, "judge", recording)
    return reasons


@pytest.mark.parametrize("seed", SEEDS)
def test_an_honest_run_stays_within_the_list_and_is_never_stopped_by_it(tmp_path, withheld, seed):
    group, widths = generated(tmp_path, seed)
    try:
        withheld |= {note.reason for note in computed(group).coded_notes}
    except PolicyError as error:
        assert str(error).startswith(("Nothing could be computed", "Fewer than two sites"))
        assert "list of releases" not in str(error)
    assert not withheld & {Rule.NOT_LISTED, Rule.WIDTH_NOT_LISTED}
    for node, member in group.study.nodes.items():
        assert "failure" not in [entry.message for entry in ledger(group, node)]
        entries = upper_bound(group.study, policy_of(group, node), widths, member.sites)
        for site in member.sites:
            assert not beyond(entries, answers_of(group, node, site))


def test_the_printed_list_announces_all_that_leaves_among_sites_with_default_policies(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame)
    x[:, 0] *= 1000  # Column names leave only if the health check has a column to name.
    group = consortium(tmp_path, frame, x, components=3, policy={"allow_wide": False})
    policy = policy_of(group, "S0")
    printed = "\n".join(describe_list(group.study, policy, group.cohorts[:1], each=False))
    computed(group)
    assert {sent.statistic for sent in disclosures(group)} <= set(re.findall(r"^    (\w+)$", printed, re.MULTILINE))
    most = int(re.search(r"at most ([\d,]+) numbers", printed)[1].replace(",", ""))
    assert most / 2 < sum(size_of(segment.layout) for segment in segments(group)) <= most
    assert re.search(r"counts of predictions hold at most [\d,]+ bits", printed)

    answers, sites = answers_of(group, "S0", "S0"), ["S0"]
    assert beyond(upper_bound(group.study, policy, {"x": 29}, sites), answers), "a narrower list does not hold them"
    assert beyond(upper_bound(group.study, policy, {"x": 30}, sites), 2 * answers), "and none holds them twice"
