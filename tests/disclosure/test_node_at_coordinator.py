"""The coordinator can subtract the sums of its own node, so that node's people hide nobody."""

import numpy as np
import pytest

from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules.contrasts import require_large_contrasts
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
