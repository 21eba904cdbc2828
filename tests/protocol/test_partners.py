"""With whom each node masks, and what that means for nodes that side with the coordinator."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from fedaudit.config.policy import HolderPolicy
from fedaudit.config.study import Study
from fedaudit.coordinator.rounds import Rounds
from fedaudit.inputs.cohort import assemble
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.participants import Participant
from fedaudit.protocol.partners import circle_of, partners_of
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.simulation.consortium import Consortium, with_new_keys
from fedaudit.site.loading import NodeData
from fedaudit.stats.moments import sums
from tests.consortium import column_names, embeddings, people
from tests.disclosure.queries import Filler, pooled

VARIABLES = {"age": {}, "sex": {"levels": ["F", "M"]}, "diagnosis": {"levels": ["control", "patient"]}}


def study_of(n, at_coordinator=(), **settings):
    nodes = {
        f"N{number}": {"sites": [f"S{number}"], "key": f"key {number}", "at_coordinator": number in at_coordinator}
        for number in range(n)
    }
    return Study.model_validate({"features": ["x"], "variables": VARIABLES, "nodes": nodes, **settings})


def graph(study, in_sum):
    circle = circle_of(study)
    return {node: partners_of(node, in_sum, circle) for node in in_sum}


def groups_left(partners, colluding):
    """Into how many groups the other nodes fall. The coordinator can read the total of each."""
    honest = [node for node in partners if node not in colluding]
    count, _ = connected_components(np.array([[other in partners[node] for other in honest] for node in honest]))
    return count


@pytest.mark.parametrize(
    ("n", "settings"), [(2, {}), (17, {}), (33, {}), (60, {"dp": {"epsilon": 1, "noise": "shared"}})]
)
def test_all_pairs_mask_in_a_small_consortium_and_with_shared_noise(n, settings):
    study = study_of(n, **settings)
    assert graph(study, study.nodes) == {node: study.nodes.keys() - {node} for node in study.nodes}


@pytest.mark.parametrize("size", [3, 33, 34, 50, 120])
def test_partners_are_mutual_whichever_nodes_share_in_the_sum(rng, size):
    study = study_of(120)
    partners = graph(study, set(rng.choice(list(study.nodes), size, replace=False)))
    assert {len(its) for its in partners.values()} == {min(size - 1, 32)}
    assert all(node in partners[other] for node in partners for other in partners[node])


@pytest.mark.parametrize("size", [40, 80])
def test_it_takes_32_nodes_to_cut_the_circle(rng, size):
    study = study_of(120)
    in_sum = set(rng.choice(list(study.nodes), size, replace=False))
    partners = graph(study, in_sum)
    closed = [node for node in circle_of(study) if node in in_sum]
    # The best that they can do is to stand in two rows, with their victims between them.
    for victims in (1, 4):
        rows = {*closed[:16], *closed[16 + victims : 32 + victims]}
        assert groups_left(partners, rows) == 2
        assert all(groups_left(partners, rows - {honest}) == 1 for honest in rows)


def test_the_coordinators_own_nodes_count_as_nobodys_neighbours():
    study = study_of(90, at_coordinator=range(40))
    known = {f"N{number}" for number in range(40)}
    partners = graph(study, study.nodes)
    assert all(len(partners[node] - known) == 32 for node in study.nodes.keys() - known)
    assert all(node in partners[other] for node in partners for other in partners[node])


def test_the_circle_follows_from_the_roster_alone():
    study = study_of(50)
    reordered = study.model_copy(update={"nodes": dict(reversed(study.nodes.items())), "seed": 7})
    assert circle_of(reordered) == circle_of(study)
    other_key = study.nodes["N0"].model_copy(update={"key": "another"})
    rekeyed = study.model_copy(update={"nodes": study.nodes | {"N0": other_key}})
    assert graph(rekeyed, study.nodes)["N1"] != graph(study, study.nodes)["N1"]


def test_the_masks_of_many_nodes_cancel_also_where_some_have_no_share(rng):
    frame = people(rng, [36] * 38)
    frame.loc[frame.site.isin(["S3", "S4", "S20"]), "diagnosis"] = "control"
    x = embeddings(rng, frame, 4)
    sites = list(frame.site.unique())
    roster, keys = with_new_keys({site: {"sites": [site]} for site in sites})
    study = Study.model_validate({"features": ["x"], "variables": VARIABLES, "nodes": roster, "harmonizers": {}})
    everyone = [Participant(row.pop("participant_id"), row) for row in frame.to_dict("records")]
    features = {"x": FeatureSet(tuple(frame.participant_id), column_names(x), x)}
    data = {site: NodeData([assemble(study, site, everyone, features)]) for site in sites}
    group = Consortium.of(study, HolderPolicy(), keys, data)
    rounds = Rounds(study, group.transport())
    rounds.shake_hands()

    filler = Filler(rounds.plan)
    entries = [entry for entry in rounds.plan.releases.values() if entry.statistic is sums and not entry.separately]
    of_patients = next(entry for entry in entries if entry.query.rows.level == "patient")
    requests = [pooled(rounds.plan, sums, Recipe.of("x", 4), ALL_ROWS), filler.request(of_patients)]
    assert [len(request.sites) for request in requests] == [38, 35]
    for request, answer in zip(requests, rounds.ask(requests), strict=True):
        shares = [sums.at(group.nodes[site].sites[site], request.query).total for site in request.sites]
        np.testing.assert_allclose(answer.total, np.sum(shares, axis=0), rtol=1e-10)
    assert [one.masked_with for one in group.nodes["S0"].ledger.entries()[-1].disclosures] == [32, 32]
