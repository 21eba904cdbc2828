"""The coordinator can subtract the sums of its own node, so that node's people hide nobody."""

import numpy as np
import pytest

from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules.contrasts import require_large_contrasts
from fedaudit.disclosure.rules.covariances import _groups_that_keep_covariance
from fedaudit.disclosure.rules.reach import left_beside_sites
from fedaudit.protocol.selection import Selection
from tests.consortium import consortium, embeddings, people

TRAINING = Selection(parts=("train",))


def test_a_lone_woman_is_not_hidden_by_the_women_at_the_coordinator(tmp_path):
    frame = people(rng := np.random.default_rng(0), (60,) * 4)
    frame.loc[frame.site != "S3", "sex"] = "M"
    frame.loc[frame.index[(frame.site == "S0") & (frame.split == "train")][0], "sex"] = "F"
    x = embeddings(rng, frame, 4)

    def judge(at_coordinator):
        group = consortium(tmp_path / str(at_coordinator), frame, x, at_coordinator=at_coordinator)
        group.connect().ask([])
        plan = group.nodes["S0"].gate.plan
        require_large_contrasts(plan, TRAINING, ["sex"], plan.members)

    judge(at_coordinator=None)
    with pytest.raises(Withheld) as refusal:
        judge(at_coordinator="S3")
    assert refusal.value.code is Rule.SMALL_CONTRAST


def test_the_coordinators_site_covers_no_small_sites_covariance():
    sizes = {"A": 40, "B": 70, "C": 90, "D": 200}
    assert _groups_that_keep_covariance(sizes, 60) == {"A", "B"}
    assert _groups_that_keep_covariance(sizes, 60, known={"B"}) == {"A", "B", "C"}


@pytest.mark.parametrize(("at_coordinator", "left"), [(None, 21), ("S3", 1)])
def test_the_coordinators_patients_do_not_stay_beside_the_sites(tmp_path, rng, at_coordinator, left):
    frame = people(rng, (60,) * 4).assign(diagnosis="control", split="train")
    frame.loc[[frame.index[frame.site == "S0"][0], *frame.index[frame.site == "S3"][:20]], "diagnosis"] = "patient"
    plan = consortium(tmp_path, frame, embeddings(rng, frame, 4), at_coordinator=at_coordinator).connect().plan
    assert left_beside_sites(plan, TRAINING)["patient"] == left
