"""Running a consortium without its reports, and reading what its nodes recorded."""

from contextlib import suppress

import pytest

from fedaudit.coordinator.rounds import Rounds
from fedaudit.coordinator.run import coordinate
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.errors import PolicyError
from fedaudit.protocol.replies import Reply, Slice
from fedaudit.protocol.wire import decode

NEW_SITE = {"allow_wide": False, "max_columns_per_person": 0.05, "allow_dominant": False}
"""The policy of a new site file."""


class _Computed(Exception):
    pass


def keep_one(frame, among, column, rare, common):
    """Leave one person at the level ``rare`` in that group, and return their place."""
    first, *others = frame.index[among & (frame[column] == rare)]
    frame.loc[others, column] = common
    return first


def computed(group):
    """The results of a run that ends before the nodes write their reports, which takes most of its time."""
    found = []

    def keep(output):
        found.append(output.results)
        raise _Computed

    with suppress(_Computed):
        coordinate(group.study, group.transport(), keep)
    return found[0]


def exchanges(group):
    """Each request of an honest run, with its answer."""
    found, ask = [], Rounds.ask

    def recording(rounds, requests):
        answers = ask(rounds, requests)
        found.extend(zip(requests, answers, strict=True))
        return answers

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rounds, "ask", recording)
        computed(group)
    return found


def resume(group, rounds, *nodes):
    """Start these nodes again, or all of them. The next round shakes hands under the same name of the run."""
    group.restart(*nodes)
    rounds._is_connected = False


def ledger_file(group, node="S0"):
    return group.out / f"node-{list(group.nodes).index(node)}/ledger.jsonl"


def ledger(group, node="S0"):
    return read_ledger(ledger_file(group, node))


def disclosures(group, node="S0"):
    return [disclosure for entry in ledger(group, node) for disclosure in entry.disclosures]


def segments(group, node="S0"):
    replies = (decode(Reply, data).root for data in group.sent[node])
    return [segment for reply in replies if isinstance(reply, Slice) for segment in reply.segments]


def refusal(group, rounds, *requests, node="S0", error=PolicyError):
    """Why the node refuses a round. Fails if it does not, or if any statistic leaves it."""
    before = len(segments(group, node))
    with pytest.raises(error, match=f"{node}.* stopped"):
        rounds.ask(requests)
    assert len(segments(group, node)) == before
    last = ledger(group, node)[-1]
    assert last.message == "failure"
    return last.note


def refused_by(group, rounds, *requests, node="S0"):
    """The code of the rule by which the node refuses a round. Fails as ``refusal`` does."""
    refusal(group, rounds, *requests, node=node)
    return group.nodes[node].node.cause.code
