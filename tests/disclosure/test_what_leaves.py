"""Tests on the bytes that nodes hand to the transport."""

import hashlib
import json
import struct

import numpy as np
import pytest
from scipy import stats

from fedaudit.errors import FederationError, InputError
from fedaudit.harmonizers import combat
from fedaudit.protocol.replies import Reply, Slice
from fedaudit.protocol.wire import decode
from tests.consortium import consortium, embeddings, people

# Each site's size, and the size of each of its parts, is a number that no other dimension has.
SIZES = (101, 107, 113, 119)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    rng = np.random.default_rng(0)
    frame = people(rng, SIZES)
    x = embeddings(rng, frame, 25)
    group = consortium(tmp_path_factory.mktemp("run"), frame, x)
    group.run()
    return frame, x, group


def segments(replies):
    slices = (decode(Reply, data).root for data in replies)
    return [segment for reply in slices if isinstance(reply, Slice) for segment in reply.segments]


def test_no_id_and_no_value_of_a_row_leaves(finished):
    frame, x, group = finished
    everything = b"".join(data for replies in group.sent.values() for data in replies)
    assert not any(participant[4:].encode() in everything for participant in frame.participant_id)
    at_every_offset = [np.frombuffer(everything, "<u8", (len(everything) - start) // 8, start) for start in range(8)]
    assert not any(np.isin(x.view("<u8"), words).any() for words in at_every_offset)
    assert struct.pack("<d", (frame.split[frame.site == "S0"] == "train").sum()) in everything, "the search can find"


def test_no_array_has_a_row_for_each_participant(finished):
    frame, _, group = finished
    for site, own in frame.groupby("site"):
        counts = {len(own), *own.split.value_counts(), *own[own.split == "train"].diagnosis.value_counts()}
        dimensions = {n for segment in segments(group.sent[site]) for shape in segment.layout.values() for n in shape}
        assert 25 in dimensions and not dimensions & counts


def test_a_single_masked_reply_is_noise(finished):
    masked = b"".join(segment.data for segment in segments(finished[2].sent["S0"]) if segment.site is None)
    # Unmasked, the high bytes of nearly every value would be 0 or 255.
    for place in np.frombuffer(masked[: len(masked) // 32 * 32], np.uint8).reshape(-1, 32).T:
        assert stats.chisquare(np.bincount(place, minlength=256)).pvalue > 1e-9


def test_what_leaves_unmasked_is_in_the_reduced_space(finished):
    disclosures = [
        d for line in (finished[2].out / "node-0/ledger.jsonl").open() for d in json.loads(line)["disclosures"]
    ]
    unmasked = [d for d in disclosures if not d["masked_with"]]
    assert unmasked and all(d["release"] in ("site", "counts") for d in unmasked)
    # What sees all columns has a fixed size, and holds no sum of any column.
    fixed_shapes = {
        "gaps": {"positions": [32], "unlisted": [], "is_sparse": []},
        "remainder_lengths": {"mean": [], "sd": []},
        "wide_hits": {"values": [4, 2]},
    }
    of_all_columns = [d for d in unmasked if not all("Linear" in view for view in d["views"])]
    assert {d["statistic"] for d in of_all_columns} == fixed_shapes.keys()
    assert all(d["shapes"] == fixed_shapes[d["statistic"]] for d in of_all_columns)
    assert all(d["masked_with"] == 3 for d in disclosures if d["release"] == "pooled")


def test_the_ledger_lists_every_message_in_a_chain(finished):
    group = finished[2]
    lines = (group.out / "node-0/ledger.jsonl").read_bytes().splitlines(keepends=True)
    entries = [json.loads(line) for line in lines]
    assert [entry["sha256"] for entry in entries] == [hashlib.sha256(data).hexdigest() for data in group.sent["S0"]]
    assert [entry["previous"] for entry in entries] == ["", *(hashlib.sha256(line).hexdigest() for line in lines[:-1])]
    assert sum(len(entry["disclosures"]) for entry in entries) == len(segments(group.sent["S0"]))


def test_an_exception_text_stays_at_the_site(tmp_path, rng, monkeypatch):
    def fail(*_):
        raise RuntimeError("cannot handle sub-SECRET")

    monkeypatch.setattr(combat.Combat, "learn", fail)
    frame = people(rng)
    group = consortium(tmp_path, frame, embeddings(rng, frame))
    with pytest.raises(FederationError, match=r"S0, S1, S2, S3 stopped: something failed there") as caught:
        group.run()
    assert "SECRET" in str(group.nodes["S0"].node.error)
    assert "SECRET" not in str(caught.value) and b"SECRET" not in b"".join(group.sent["S0"])


def test_nothing_leaves_if_the_ledger_cannot_be_written(tmp_path, rng):
    frame = people(rng)
    group = consortium(tmp_path, frame, embeddings(rng, frame))
    (tmp_path / "node-0/ledger.jsonl").unlink()
    (tmp_path / "node-0/ledger.jsonl").mkdir()
    with pytest.raises(InputError, match="Cannot write the ledger"):
        group.run()
    assert not group.sent["S0"]
