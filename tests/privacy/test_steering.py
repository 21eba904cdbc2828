"""The pooled part of a harmonizer is the coordinator's word. It can silence no site, and single out no person."""

from dataclasses import replace

import numpy as np
import pytest

from fedaudit.analyses.moments import scatter, sums
from fedaudit.core.selection import TRAINING_ROWS
from fedaudit.core.views import Recipe
from fedaudit.federation.answers import Refusal
from fedaudit.privacy.replies import Objection
from tests.consortium import consortium, embeddings, people
from tests.oracles import pooled_combat, training
from tests.privacy.queries import after_combat, of_site, pooled, reduced, scaled
from tests.privacy.runs import NEW_SITE, keep_one, refusal, segments

SIZES = (150, 160, 170, 180, 190)
FULL = Recipe.of("x", 6)


def scatter_after(plan, view):
    return pooled(plan, scatter, scaled(view), TRAINING_ROWS)


def test_a_plausible_fit_is_answered(tmp_path, rng):
    frame = people(rng, SIZES)
    rounds = consortium(tmp_path, frame, embeddings(rng, frame, 6)).connect()
    (answer,) = rounds.ask([scatter_after(rounds.plan, after_combat(FULL))])
    assert answer.values.shape == (21,)


def test_a_huge_slope_does_not_leave_one_site_alone_in_a_masked_sum(tmp_path, rng):
    """It would shrink every site where sex varies to nothing. S0 has men only."""
    frame = people(rng, SIZES)
    frame.loc[frame.site == "S0", "sex"] = "M"
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6))
    rounds = group.connect()
    request = scatter_after(rounds.plan, after_combat(FULL, sex=1e6))
    (answer,) = rounds.ask([request])
    assert answer == Refusal(objections=dict.fromkeys(["S1", "S2", "S3", "S4"], Objection.WEIGHT))

    rounds.ask([request])
    first, second = segments(group, "S1")
    assert len(first.data) == len(segments(group, "S0")[0].data) and first.data != second.data
    assert "attributed to" in refusal(group, rounds, replace(request, excused=tuple(answer.objections)))


def test_a_tiny_sd_does_not_leave_the_reference_site_alone_in_a_masked_sum(tmp_path, rng):
    frame = people(rng, SIZES)
    settings = {"harmonizers": {"combat": {"reference": "S0"}}, "policies": {"S0": {"allow_full_width": True}}}
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6), **settings)
    rounds = group.connect()
    request = scatter_after(rounds.plan, after_combat(FULL, sd=1e-9, reference="S0"))
    assert rounds.ask([request]) == [Refusal(objections={"S0": Objection.WEIGHT})]
    assert "attributed to" in refusal(group, rounds, replace(request, excused=("S0",)), node="S1")


@pytest.mark.parametrize(("allow_dominant", "is_hidden"), [(False, True), (True, False)])
def test_a_sites_fit_does_not_depend_on_who_its_only_woman_is(tmp_path, rng, allow_dominant, is_hidden):
    """Its scale holds the products of sex with the features, which are her row."""
    frame = people(rng, SIZES)
    x = embeddings(rng, frame, 6)
    here = (frame.site == "S0") & (frame.split == "train")
    woman = keep_one(frame, here, "sex", "F", "M")
    man = frame.index[here & (frame.diagnosis == frame.diagnosis[woman]) & (frame.index != woman)][0]
    other = frame.copy()
    other.loc[[woman, man], "sex"] = ["M", "F"]

    means = []
    for name, who in (("first", frame), ("second", other)):
        policy = {"allow_dominant": allow_dominant}
        rounds = consortium(tmp_path / name, who, x, policy=policy, analyses=["projections"]).connect()
        view = reduced(after_combat(FULL, sex=1), 6)
        means.append(rounds.ask([of_site(sums, view, TRAINING_ROWS, "S0")])[0]["S0"].mean)
    assert np.allclose(*means, rtol=0, atol=1e-12) == is_hidden


def test_such_a_site_still_gets_exactly_harmonized_files(tmp_path, rng):
    frame = people(rng, SIZES)
    keep_one(frame, (frame.site == "S0") & (frame.split == "train"), "sex", "F", "M")
    x = embeddings(rng, frame, 6)
    group = consortium(tmp_path, frame, x, policy=NEW_SITE, analyses=["permanova"])
    results = group.run()
    assert any("S0" in note and "sex" in note for note in results.notes)
    np.testing.assert_allclose(group.harmonized(frame), pooled_combat(x, frame, training(frame)), atol=1e-6)
