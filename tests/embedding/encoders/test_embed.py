import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedaudit.embedding.encoders import embed_scans, noise_scan
from fedaudit.errors import InputError


class Means:
    """Windows of four frames, or one shorter; the embedding is a window's mean."""

    input, width = "regions", 2

    def __init__(self, batch_size=4, room=99, **arguments):
        self.batch_size, self.room, self.batches = batch_size, room, []
        self.fingerprint = {name: str(value) for name, value in arguments.items()}

    def windows(self, scan):
        for start in range(0, len(scan), 4):
            if (scan[start : start + 4] == -1).any():
                raise InputError("damaged")
            yield scan[start : start + 4].copy()

    def encode(self, windows):
        self.batches.append(len(windows))
        if len(windows) > self.room:
            raise MemoryError
        return windows.mean(axis=1)


@given(st.lists(st.sampled_from([2, 3, 4, 8, 20]), max_size=8), st.integers(1, 9), st.integers(1, 9))
def test_batching_changes_neither_results_nor_order(lengths, batch_size, room):
    scans = [noise_scan((length, 2), seed)[:] for seed, length in enumerate(lengths)]
    results = list(embed_scans(Means(batch_size, room), enumerate(scans)))
    assert [key for key, _ in results] == list(range(len(scans)))
    for key, embedding in results:
        np.testing.assert_allclose(embedding, scans[key].mean(axis=0), atol=1e-6)


def test_batches_span_scans_and_stay_small_after_memory_ran_out():
    encoder = Means(batch_size=8, room=3)
    list(embed_scans(encoder, enumerate(np.ones((11, 4, 2)))))
    assert encoder.batches == [8, 4, 2, 2, 2, 2, 2, 1]


def test_a_fault_of_the_encoder_stops_the_work():
    with pytest.raises(InputError, match="One window does not fit"):
        list(embed_scans(Means(room=0), enumerate(np.ones((5, 4, 2)))))
    with pytest.raises(InputError, match=r"\(1, 3\), not \(1, 2\)"):
        list(embed_scans(Means(), enumerate(np.ones((1, 4, 3)))))


def test_a_bad_scan_does_not_lose_the_others():
    good, damaged = np.ones((8, 2)), np.ones((8, 2))
    damaged[-1] = -1
    scans = {"a": good, "damaged": damaged, "empty": good[:0], "nan": good * np.nan, "b": 2 * good}
    results = dict(embed_scans(Means(), scans.items()))
    assert (results["a"].tolist(), results["b"].tolist()) == ([1, 1], [2, 2])
    for key, text in {"damaged": "damaged", "empty": "no window", "nan": "not finite"}.items():
        assert isinstance(results[key], InputError)
        assert text in str(results[key])


def test_results_come_early_and_a_scan_is_let_go_before_the_next_is_read():
    seen = []

    def read(value):
        assert all(reference() is None for reference in seen)
        scan = np.full((4, 2), float(value))
        seen.append(weakref.ref(scan))
        return scan

    results = embed_scans(Means(batch_size=2), ((value, read(value)) for value in (1, -1, 2, 3, 4)))
    assert next(results)[0] == 1
    assert len(seen) == 3
    assert [key for key, _ in results] == [-1, 2, 3, 4]


def test_noise_depends_on_the_seed_and_not_on_the_slicing():
    scan = noise_scan((50, 400), seed=7)
    whole = scan[:]
    assert (whole.shape, whole.dtype, len(scan)) == (scan.shape, np.float32, 50)
    np.testing.assert_array_equal(noise_scan((50, 400), seed=7)[40:99], whole[40:])
    assert (whole.mean(), whole.std()) == pytest.approx((0, 1), abs=0.03)
    frames = np.concatenate([whole, noise_scan((50, 400), seed=8)[:]])
    assert np.abs(np.corrcoef(frames) - np.eye(100)).max() < 0.3
