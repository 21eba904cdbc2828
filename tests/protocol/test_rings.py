import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedaudit.protocol.masking import Masks
from fedaudit.protocol.rings import BoundedRing, WideRing, embed_blurred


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
    ring = WideRing()
    total = ring.read(sum(masked_shares(ring, [[value] for value in values])))
    assert total[0] == pytest.approx(math.fsum(values), rel=1e-15, abs=1e-37)


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=6), st.sampled_from([1e-12, 1, 1e12]))
def test_the_bounded_ring_is_good_to_sixteen_digits_of_its_bound(values, bound):
    ring = BoundedRing(bound, len(values))
    total = ring.read(sum(masked_shares(ring, [[value * bound] for value in values])))
    assert total[0] == pytest.approx(math.fsum(value * bound for value in values), rel=1e-15, abs=1e-16 * bound)


@pytest.mark.parametrize(
    ("ring", "large"),
    [
        (BoundedRing(1, 2), 5),
        (BoundedRing(1, 2), 1e9),
        (BoundedRing(1, 2), 1e308),
        (WideRing(), 3e38),
        (WideRing(), 1e308),
    ],
)
def test_shares_that_are_too_large_wrap_around_and_leave_the_total_right(ring, large):
    """Neither an error nor the total shows that a share was beyond the bound."""
    assert ring.read(sum(masked_shares(ring, [[large], [0.25], [-large]]))) == [0.25]


@given(st.floats(-22, 0), st.integers(2, 6), st.integers(0, 99))
def test_a_ring_with_a_tolerance_keeps_it_and_wastes_no_byte(exponent, terms, seed):
    rng = np.random.default_rng(seed)
    tolerance = 2 ** (2.4 * exponent)
    ring = BoundedRing(1, terms, tolerance)
    shares = rng.uniform(-1, 1, (terms, 2000))
    total = sum(ring.from_bytes(ring.to_bytes(embed_blurred(ring, share, rng))) for share in shares)
    assert len(ring.to_bytes(total)) == 2000 * ring.bytes_each
    errors = ring.read(total) - shares.sum(axis=0)
    assert errors.std() < max(1.1 * tolerance, 2e-15)
    assert ring.bytes_each == 1 or errors.std() > 0.9 * tolerance / 256


@pytest.mark.parametrize("tolerance", [1, 1e-2, 1e-4, 1e-7, 1e-9, 1e-11, 1e-14])
def test_a_smaller_ring_sends_the_lowest_bytes_of_what_the_largest_would(rng, tolerance):
    """So it gives a coordinator no new tool, whatever the values' size."""
    small = BoundedRing(1, 4, tolerance)
    largest = BoundedRing(256 ** (8 - small.bytes_each), 4)
    values = np.concatenate([rng.normal(size=500) * 10 ** rng.uniform(-20, 40, 500), np.arange(9.0)])
    of_small, of_largest = (
        ring.to_bytes(embed_blurred(ring, values, np.random.default_rng(0))) for ring in (small, largest)
    )
    assert len(of_small) < len(of_largest) and of_largest.startswith(of_small)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-7, 1e-9])
def test_masks_fill_a_smaller_ring_and_cancel_in_it(tolerance):
    ring = BoundedRing(1, 3, tolerance)
    sent = masked_shares(ring, np.full((3, 40_000), -0.25))
    assert (ring.read(sum(sent)) == -0.75).all()
    for of_one_place in np.frombuffer(ring.to_bytes(sent[0]), np.uint8).reshape(ring.bytes_each, -1):
        assert np.bincount(of_one_place[-10_000:], minlength=256).min() > 5


def test_the_noise_of_many_nodes_does_not_wrap_a_total_that_keeps_its_bound(rng):
    ring = BoundedRing(1, 256, tolerance=200)
    total = sum(embed_blurred(ring, np.full(1000, 0.999), rng) for _ in range(256))
    assert ring.read(total).mean() == pytest.approx(0.999 * 256, rel=0.01)


@pytest.mark.parametrize("ring", [BoundedRing(2**63, 2), BoundedRing(2**15, 2, 100)])
@pytest.mark.parametrize("shares", [(3, 3), (5, 1), (6, 0), (4.4, 1.6)])
def test_a_coarse_total_does_not_show_how_it_was_divided(rng, ring, shares):
    """Rounded plainly to multiples of 4, these would add up to 8, 4, 8 and 4."""
    assert ring.resolution == 4
    totals = ring.read(sum(embed_blurred(ring, np.full(100_000, float(share)), rng) for share in shares))
    assert totals.mean() == pytest.approx(6, abs=0.2)
    assert totals.std() == pytest.approx(4 * 2.35 * math.sqrt(2), rel=0.01)


def test_a_wrapped_total_does_not_show_how_it_was_divided():
    ring = BoundedRing(1, 2)
    totals = [ring.read(sum(masked_shares(ring, [[share], [21 - share]])))[0] for share in (0, 0.5, 4, 10.5, 300)]
    assert totals == [21 - 3 * 8] * 5


@pytest.mark.parametrize("ring", [WideRing(), BoundedRing(2**20, 3)])
def test_blurring_leaves_counts_and_zeros_exact(rng, ring):
    counts = np.array([0, 1, -7, 535, 2**20], float)
    assert (ring.read(embed_blurred(ring, counts, rng)) == counts).all()


def test_blurring_changes_no_more_than_the_fifteenth_digit(rng):
    ring, values = WideRing(), rng.normal(size=1000) * 10 ** rng.uniform(-9, 9, 1000)
    errors = np.abs(ring.read(embed_blurred(ring, values, rng)) / values - 1)
    assert 1e-16 < np.median(errors) < errors.max() < 2e-15


@pytest.mark.parametrize("ring", [WideRing(), BoundedRing(2**60, 2)])
def test_blurring_fills_the_digits_that_rounding_left_empty(rng, ring):
    """Floats of this size are multiples of 32, so the total's last five bits would be the small share."""
    large, small = 2.0**57 + 32 * rng.integers(1000, size=2000), 1.0 * rng.integers(32, size=2000)

    def last_bits(total):
        return ring.read(total - ring.embed(np.full(2000, 2.0**57))) % 32

    assert (last_bits(ring.embed(large) + ring.embed(small)) == small).all()
    blurred = embed_blurred(ring, large, rng) + embed_blurred(ring, small, rng)
    assert abs(np.corrcoef(last_bits(blurred), small)[0, 1]) < 0.1


@pytest.mark.parametrize("size", [2.0**100, 2.0**200, 1e300])
@pytest.mark.parametrize("ring", [WideRing(), BoundedRing(1, 3)])
def test_a_share_far_too_large_for_the_ring_does_not_leave_the_others_showing(rng, ring, size):
    """It is a multiple of the ring's span, or has empty digits where the small share lies."""
    large, small = size * rng.uniform(1, 2, 2000), rng.uniform(-1, 1, 2000)
    rest = embed_blurred(ring, large, rng) + embed_blurred(ring, small, rng) - ring.embed(large)
    assert abs(np.corrcoef(ring.read(rest), small)[0, 1]) < 0.1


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
