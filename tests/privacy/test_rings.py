import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedaudit.privacy.masking import Masks
from fedaudit.privacy.rings import BoundedRing, Overflow, WideRing


def masked_shares(ring, shares, transcripts=None):
    masks = {f"N{number}": Masks(f"N{number}") for number in range(len(shares))}
    sent = []
    for number, (node, own) in enumerate(masks.items()):
        own.agree({peer: other.public for peer, other in masks.items()})
        own.begin_round(transcripts[number] if transcripts else b"round")
        sent.append(ring.from_bytes(own.hide(ring.embed(np.array(shares[number], float)), ring, masks.keys() - {node})))
    return sent


@given(st.lists(st.floats(-1e36, 1e36), min_size=2, max_size=6))
def test_the_wide_ring_adds_exactly(values):
    ring = WideRing(len(values))
    total = ring.read(sum(masked_shares(ring, [[value] for value in values])))
    assert total[0] == pytest.approx(math.fsum(values), rel=1e-15, abs=1e-37)


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=6), st.sampled_from([1e-12, 1, 1e12]))
def test_the_bounded_ring_is_good_to_sixteen_digits_of_its_bound(values, bound):
    ring = BoundedRing(bound, len(values))
    total = ring.read(sum(masked_shares(ring, [[value * bound] for value in values])))
    assert total[0] == pytest.approx(math.fsum(value * bound for value in values), rel=1e-15, abs=1e-16 * bound)


@pytest.mark.parametrize(
    ("ring", "value"),
    [(WideRing(3), 1e38), (WideRing(3), np.nan), (BoundedRing(5, 3), -5.1), (BoundedRing(5, 3), np.inf)],
)
def test_overflow_is_an_error(ring, value):
    with pytest.raises(Overflow):
        ring.embed(np.array([0, value]))


def test_nothing_is_unmasked_when_a_node_is_missing_or_was_told_something_else():
    ring, zeros = BoundedRing(1, 3), np.zeros((3, 200))
    assert not ring.read(sum(masked_shares(ring, zeros))).any()
    assert ring.read(sum(masked_shares(ring, zeros)[:2])).std() > 1
    assert ring.read(sum(masked_shares(ring, zeros, [b"a", b"a", b"b"]))).std() > 1


def test_masks_differ_between_rounds_and_within_one():
    ring, own = BoundedRing(1, 2), Masks("A")
    own.agree({"B": Masks("B").public})
    words = []
    for transcript in (b"a", b"b"):
        own.begin_round(transcript)
        for _ in range(2):
            words += list(ring.from_bytes(own.hide(ring.embed(np.zeros(50)), ring, ["B"])))
    assert len(set(words)) == 200
