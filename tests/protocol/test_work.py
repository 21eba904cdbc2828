"""Nodes in one process share their common work, and each still decides as it would alone."""

import numpy as np
import pytest

from fedaudit.coordinator.rounds import Rounds
from fedaudit.coordinator.run import coordinate
from fedaudit.disclosure import gate
from fedaudit.errors import FederationError, PolicyError
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.work import SharedWork, Work
from fedaudit.simulation.consortium import Consortium, node_opener
from fedaudit.site.loading import NodeData
from fedaudit.stats.moments import OfView, sums
from tests.consortium import consortium, embeddings, people

FRAME = people(np.random.default_rng(0))
X = embeddings(np.random.default_rng(1), FRAME, 6)


@pytest.fixture
def made(tmp_path):
    return consortium(tmp_path, FRAME, X, components=3, analyses=["cohort", "permanova"])


def in_memory(made, work, studies=None):
    """The same nodes again, with this ``work``. ``studies`` gives some of them another copy of the study."""
    nodes = {}
    for cohort in made.cohorts:
        name = cohort.site
        study = (studies or {}).get(name, made.study)
        start = node_opener(name, study, made.nodes[name].policy, made.nodes[name].key, NodeData([cohort]))
        nodes[name] = start(work=work)
    return Consortium(made.study, nodes)


def test_a_result_serves_only_the_very_same_call_until_another_message_comes():
    work = SharedWork()
    work.turn_to(b"one")
    numbers = [2, 1]
    first = work.of(sorted, numbers)
    assert work.of(sorted, numbers) is first
    assert work.of(sorted, [2, 1]) is not first
    assert work.of(list, numbers) == [2, 1]
    # Each list is gone after its call, so the next one would get its id if the work did not keep it.
    assert [work.of(sum, [number]) for number in range(5)] == [0, 1, 2, 3, 4]
    work.turn_to(b"two")
    assert work.of(sorted, numbers) is not first


def test_the_results_and_the_ledgers_are_those_of_nodes_that_work_alone(made, monkeypatch):
    monkeypatch.setattr(gate, "SLICE_BYTES", 3000)  # so that messages come in pieces
    outcomes = []
    for work, plans in ((Work(), 4), (SharedWork(), 1)):
        group = in_memory(made, work)
        coordinate(made.study, group.transport(), lambda _: None)
        assert len({id(node.gate.plan) for node in group.nodes.values()}) == plans
        disclosures = [entry.disclosures for node in group.nodes.values() for entry in node.ledger.entries()]
        outcomes.append((disclosures, [node.finished.results.tables for node in group.nodes.values()]))
    assert outcomes[0] == outcomes[1]


def test_a_node_with_another_study_does_not_go_by_the_others_check(made):
    group = in_memory(made, SharedWork(), {"S2": made.study.model_copy(update={"seed": 99})})
    with pytest.raises(FederationError, match=r"^S2 stopped"):
        Rounds(made.study, group.transport()).shake_hands()


def test_every_node_refuses_what_the_first_refuses(made):
    group = in_memory(made, SharedWork())
    rounds = Rounds(made.study, group.transport())
    rounds.shake_hands()
    without_one = Request(sums, OfView(view=Recipe.of("x", 6), rows=ALL_ROWS), ("S0", "S1", "S2"))
    with pytest.raises(PolicyError):
        rounds.ask([without_one])
    assert {node.node.cause.code for node in group.nodes.values()} == {"only_as_total"}


def test_a_hello_holds_a_hash_of_the_roster_and_the_ledger_the_roster_itself(made):
    rounds = made.connect()
    assert len(rounds.hellos["S0"].terms["nodes"]) == 64
    assert made.nodes["S0"].ledger.entries()[0].content["terms"] == made.study.terms()


def test_nodes_with_different_rosters_disagree_even_if_the_greeting_names_no_study(made):
    optional = made.study.nodes["S3"].model_copy(update={"optional": True})
    other = made.study.model_copy(update={"nodes": made.study.nodes | {"S3": optional}})
    group = in_memory(made, SharedWork(), {"S2": other})
    rounds = Rounds(made.study, group.transport())
    rounds._greeting = rounds._greeting.model_copy(update={"terms": None})
    with pytest.raises(FederationError, match=r"the study's nodes is .* at S2"):
        rounds.shake_hands()
