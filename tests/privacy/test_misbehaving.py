"""A coordinator that breaks the protocol is refused, the ledger says why, and no statistic leaves for it."""

import json

import numpy as np
import pytest

from fedaudit.analyses.cohort import variable_moments
from fedaudit.analyses.moments import Around, Linear, OfView, scatter, squares, sums
from fedaudit.core import wire
from fedaudit.core.registry import Query, Request
from fedaudit.core.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS
from fedaudit.core.views import Recipe
from fedaudit.core.wire import decode, encode
from fedaudit.errors import FederationError, PolicyError
from fedaudit.federation import messages
from fedaudit.privacy.ledger import read_ledger
from fedaudit.privacy.replies import Failure, Hello, Reply, Slice
from tests.consortium import consortium, embeddings, people

X = Recipe.of("x", 10)
SITES = ("S0", "S1", "S2", "S3")


@pytest.fixture
def group(tmp_path, rng):
    """S0 has one patient."""
    frame = people(rng)
    frame.loc[(frame.site == "S0") & (frame.index != 0), "diagnosis"] = "control"
    frame.loc[0, "diagnosis"] = "patient"
    return consortium(tmp_path, frame, embeddings(rng, frame, 10))


def tell(group, message, node="S0"):
    return decode(Reply, group.nodes[node].node.handle(message if isinstance(message, bytes) else encode(message))).root


def ask(number=4, statistic="sums", rows=ALL_ROWS, sites=SITES, separately=False, query=None):
    query = query or encode(OfView(view=X, rows=rows))
    question = messages.Question(statistic=statistic, query=query, sites=sites, separately=separately, bound=None)
    return messages.Ask(number=number, views=(), questions=(question,))


def query_with(**rows):
    header = json.dumps({"rows": {"parts": ["train", "test"], **rows}, "view": X.key}).encode()
    return wire._PREFIX.pack(wire.PROTOCOL, len(header)) + header


def assert_refused(group, reply, why, released=0):
    entries = read_ledger(group.out / "node-0/ledger.jsonl")
    assert isinstance(reply, Failure) and entries[-1].message == "failure" and why in entries[-1].note
    assert sum(len(entry.disclosures) for entry in entries) == released
    assert group.nodes["S0"].node.handle(encode(ask(5))) == b"", "and nothing more leaves"


@pytest.mark.parametrize(
    ("message", "why"),
    [
        (ask(statistic="rows"), "unknown statistic"),
        (ask(query=query_with(ids=["sub-P00000X"])), "not a valid"),
        (ask(query=query_with(parts=["sub-P00000X"])), "no such part"),
        (ask(rows=ALL_ROWS.where("patient"), sites=("S0",), separately=True), "S0 has too few"),
        (ask(rows=ALL_ROWS.where("patient"), sites=("S0",)), "S0 has too few"),
        (ask(statistic="scatter", separately=True), "only as a sum over all"),
        (ask(statistic="scatter", sites=("S0",)), "only as a sum over all"),
        (ask(number=5), "out of turn"),
        (encode(ask()) + bytes(messages.MOST_BYTES), "it has over 16,000,000 bytes"),
    ],
    ids=[
        "unknown statistic",
        "by id",
        "id as a part",
        "subset of one",
        "sum of one",
        "unmasked",
        "masked with nobody",
        "skipped round",
        "oversized",
    ],
)
def test_a_request(group, message, why):
    group.connect()
    assert_refused(group, tell(group, message), why)


def test_two_subsets_that_differ_by_one(group):
    group.connect()
    assert isinstance(tell(group, ask(sites=("S0",), separately=True)), Slice)
    without_the_patient = ask(5, rows=ALL_ROWS.where("control"), sites=("S0",), separately=True)
    assert_refused(group, tell(group, without_the_patient), "S0 has too few", released=1)


def test_the_age_of_the_only_test_participant(tmp_path, rng):
    frame = people(rng)
    frame.loc[(frame.site == "S0") & (frame.index != 2), "split"] = "train"
    group = consortium(tmp_path, frame, embeddings(rng, frame, 10))
    group.connect()
    everyone, training = (encode(Query(rows=rows, covariates=("age",))) for rows in (ALL_ROWS, TRAINING_ROWS))
    own = {"statistic": variable_moments.name, "sites": ("S0",), "separately": True}
    assert isinstance(tell(group, ask(query=everyone, **own)), Slice)
    assert_refused(group, tell(group, ask(5, query=training, **own)), "S0 has too few test", released=1)


@pytest.mark.parametrize("where", ["step", "query"])
def test_arrays_with_more_axes_do_not_turn_a_sum_into_rows(group, where):
    view = X.then(Linear(weights=np.tile(np.eye(10), (40, 1, 1, 1)), offset=np.zeros(1)))
    statistic, query = {
        "step": (sums, OfView(view=view, rows=ALL_ROWS)),
        "query": (squares, Around(view=X, rows=ALL_ROWS, centre=np.zeros((1, 1, 10)))),
    }[where]
    with pytest.raises(PolicyError):
        group.connect().ask([Request(statistic, query, ("S0",), separately=True)])
    assert_refused(group, decode(Reply, group.sent["S0"][-1]).root, "shape")


def test_a_replayed_round(group):
    group.connect()
    assert isinstance(tell(group, ask()), Slice)
    assert_refused(group, tell(group, ask()), "replayed", released=1)


def test_pieces_without_end(group, monkeypatch):
    group.connect()
    monkeypatch.setattr(group.nodes["S0"].node, "_most_bytes", 2500)
    *_, last = [tell(group, messages.Piece(data=bytes(1000), last=False)) for _ in range(3)]
    assert_refused(group, last, "over 2,500 bytes")


@pytest.mark.parametrize(
    ("trick", "why"),
    [("swapped key", "not signed with its key"), ("shrunken roster", "The roster is"), ("old hello", "earlier hello")],
)
def test_a_handshake(group, trick, why):
    invitation = messages.Invite(run="0" * 32)
    hellos = {node: tell(group, invitation, node) for node in group.nodes}
    if trick == "swapped key":
        forged = decode(Hello, hellos["S1"].content).model_copy(update={"masking_key": bytes(range(32))})
        hellos["S1"] = hellos["S1"].model_copy(update={"content": encode(forged)})
    elif trick == "shrunken roster":
        del hellos["S1"]
    else:
        tell(group, invitation)
    assert_refused(group, tell(group, messages.Introduce(hellos=hellos)), why)


def test_a_roster_that_is_shrunk_openly(group):
    assert_refused(group, tell(group, messages.Invite(run="0" * 32, absent=("S1",))), "min_nodes is not set")


@pytest.mark.parametrize("fault", ["not finite", "too long", "too short", "another shape", "oversized"])
def test_the_coordinator_checks_replies_too(group, monkeypatch, fault):
    rounds, handle = group.connect(), group.nodes["S3"].node.handle

    def spoilt(data):
        (segment,) = (reply := decode(Reply, handle(data)).root).segments
        change = {
            "not finite": {"data": np.full(11, np.nan).tobytes()},
            "too long": {"data": segment.data * 2},
            "too short": {"data": segment.data[:32]},
            "another shape": {"layout": {"values": (5, 11)}},
        }.get(fault, {})
        spoilt = encode(reply.model_copy(update={"segments": (segment.model_copy(update=change),)}))
        return spoilt + bytes(messages.MOST_BYTES * (fault == "oversized"))

    monkeypatch.setattr(group.nodes["S3"].node, "handle", spoilt)
    own = Request(sums, OfView(view=X, rows=TEST_ROWS), ("S3",), separately=True)
    with pytest.raises(FederationError, match="sent a reply that cannot be used"):
        rounds.ask([own if fault == "not finite" else Request(scatter, OfView(view=X, rows=ALL_ROWS), SITES)])
