"""A coordinator that breaks the protocol is refused, the ledger says why, and no statistic leaves for it."""

import json
from dataclasses import replace

import numpy as np
import pytest

from fedaudit.analyses.cohort.compute import variable_moments
from fedaudit.coordinator.rounds import _question
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.disclosure.refusals import Rule
from fedaudit.errors import FederationError
from fedaudit.protocol import messages, wire
from fedaudit.protocol.registry import Query, Request
from fedaudit.protocol.replies import Failure, Hello, Reason, Reply, Slice
from fedaudit.protocol.selection import ALL_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.wire import Malformed, decode, encode
from fedaudit.site.message_loop import OutOfTurn, TooLarge, UnknownName
from fedaudit.stats.moments import Around, Linear, OfView, scatter, squares, sums
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import Filler, leading, listed, of_site, reduced, scaled
from tests.disclosure.runs import refused_by

X = Recipe.of("x", 10)
SITES = ("S0", "S1", "S2", "S3")
REDUCED = reduced(X, 10)
TOTAL = Request(sums, OfView(view=X, rows=ALL_ROWS), SITES)
SCATTER = Request(scatter, OfView(view=REDUCED, rows=TRAINING_ROWS), SITES)
PATIENTS = TRAINING_ROWS.where("patient")


@pytest.fixture
def group(tmp_path, rng):
    """S0 has one patient."""
    frame = people(rng)
    frame.loc[(frame.site == "S0") & (frame.index != 0), "diagnosis"] = "control"
    frame.loc[0, "diagnosis"] = "patient"
    return consortium(tmp_path, frame, embeddings(rng, frame, 10))


def tell(group, message, node="S0"):
    return decode(Reply, group.nodes[node].node.handle(message if isinstance(message, bytes) else encode(message))).root


def connected(group):
    """After the handshake and one honest round, in which the node has learnt the views that these tests use."""
    group.connect().ask([of_site(sums, REDUCED, TRAINING_ROWS, "S3")])
    return group


def ask(request=TOTAL, number=4, **changes):
    step = leading(REDUCED).step
    view = messages.Definition(parent=REDUCED.key, step=type(step).__name__, arguments=encode(step))
    return messages.Ask(number=number, views=(view,), questions=(_question(request).model_copy(update=changes),))


def query_with(**rows):
    header = json.dumps({"rows": {"parts": ["train", "test"], **rows}, "view": X.key}).encode()
    return wire._PREFIX.pack(wire.PROTOCOL, len(header)) + header


def assert_refused(group, reply, why, released=0):
    """``why`` is the code of a rule, or the type of the node's error where the message is at fault."""
    entries = read_ledger(group.out / "node-0/ledger.jsonl")
    cause = group.nodes["S0"].node.cause
    assert (cause.code if isinstance(why, Rule) else type(cause)) is why
    assert isinstance(reply, Failure) and entries[-1].message == "failure" and str(cause) in entries[-1].note
    assert sum(len(entry.disclosures) for entry in entries) == released
    assert group.nodes["S0"].node.handle(encode(ask(number=5))) == b"", "and nothing more leaves"


@pytest.mark.parametrize(
    ("message", "why"),
    [
        (ask(statistic="rows"), UnknownName),
        (ask(query=query_with(ids=["sub-P00000X"])), Malformed),
        (ask(query=query_with(parts=["sub-P00000X"])), Rule.NOT_LISTED),
        (ask(of_site(sums, leading(REDUCED), PATIENTS, "S0")), Rule.SMALL_SITE_CELL),
        (ask(Request(sums, OfView(view=REDUCED, rows=PATIENTS), ("S0",))), Rule.ONLY_AS_TOTAL),
        (ask(SCATTER, separately=True), Rule.NOT_LISTED),
        (ask(SCATTER, sites=("S0",)), Rule.ONLY_AS_TOTAL),
        (ask(number=5), OutOfTurn),
        (encode(ask()) + bytes(messages.MOST_BYTES), TooLarge),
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
    assert_refused(group, tell(connected(group), message), why)


def test_two_subsets_that_differ_by_one(group):
    assert isinstance(tell(connected(group), ask(of_site(sums, REDUCED, TRAINING_ROWS, "S0"))), Slice)
    without_the_patient = of_site(sums, leading(REDUCED), TRAINING_ROWS.where("control"), "S0")
    assert_refused(group, tell(group, ask(without_the_patient, 5)), Rule.SMALL_SITE_CELL, released=1)


def test_the_age_of_the_only_test_participant(tmp_path, rng):
    """The list has a site's ages over all rows, and its training rows' mean of features less age times a slope."""
    frame = people(rng)
    frame.loc[(frame.site == "S0") & (frame.index != 2), "split"] = "train"
    group = consortium(tmp_path, frame, embeddings(rng, frame, 10), harmonizers={})
    rounds = group.connect()
    everyone = Request(variable_moments, Query(rows=ALL_ROWS, covariates=("age",)), ("S0",), separately=True)
    assert rounds.ask([everyone])[0]["S0"].n == 40
    training = Filler(rounds.plan).request(
        listed(rounds.plan, "sums", "x > Scale > Linear > Residual", rows=TRAINING_ROWS)
    )
    assert rounds.ask([replace(training, sites=("S3",))])
    assert refused_by(group, rounds, replace(training, sites=("S0",))) is Rule.SMALL_SITE_CELL


@pytest.mark.parametrize("where", ["step", "query"])
def test_arrays_with_more_axes_do_not_turn_a_sum_into_rows(group, where):
    if where == "step":
        step = Linear.model_construct(most=20, weights=np.tile(np.eye(10), (40, 1, 1)))
        view = messages.Definition(parent=scaled(X).key, step="Linear", arguments=encode(step))
        message = ask().model_copy(update={"views": (view,)})
    else:
        query = Around.model_construct(view=REDUCED, rows=TRAINING_ROWS, centre=np.zeros((1, 1, 10)))
        message = ask(Request(squares, query, ("S0",), separately=True))
    assert_refused(group, tell(connected(group), message), Malformed)


def test_a_replayed_round(group):
    assert isinstance(tell(connected(group), ask()), Slice)
    assert_refused(group, tell(group, ask()), OutOfTurn, released=1)


def test_pieces_without_end(group, monkeypatch):
    group.connect()
    monkeypatch.setattr(group.nodes["S0"].node, "most_bytes", 2500)
    *_, last = [tell(group, messages.Piece(data=bytes(1000), last=False, start=at)) for at in (0, 1000, 2000)]
    assert_refused(group, last, TooLarge)


@pytest.mark.parametrize(
    ("trick", "why"),
    [("swapped key", "not signed with its key"), ("shrunken roster", "The roster is"), ("old hello", "earlier hello")],
)
def test_a_handshake(group, trick, why):
    greeting = messages.Greeting(run="0" * 32)
    hellos = {node: tell(group, greeting, node) for node in group.nodes}
    if trick == "swapped key":
        forged = decode(Hello, hellos["S1"].content).model_copy(update={"masking_key": bytes(range(32))})
        hellos["S1"] = hellos["S1"].model_copy(update={"content": encode(forged)})
    elif trick == "shrunken roster":
        del hellos["S1"]
    else:
        tell(group, greeting)
    reply = tell(group, messages.Introduce(hellos=hellos))
    assert reply.reason is Reason.HANDSHAKE and why in str(group.nodes["S0"].node.error)
    assert_refused(group, reply, FederationError)


def test_a_roster_that_is_shrunk_openly(group):
    assert_refused(group, tell(group, messages.Greeting(run="0" * 32, absent=("S1",))), Rule.ROSTER_INCOMPLETE)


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
    own = of_site(sums, REDUCED, TRAINING_ROWS, "S3")
    with pytest.raises(FederationError, match="sent a reply that cannot be used"):
        rounds.ask([own if fault == "not finite" else SCATTER])
