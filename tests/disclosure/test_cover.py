"""With ``cover_changes``, no runs differ by a small group. pandas counts the groups, from the cohorts as served."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedaudit.config.site import read_study
from fedaudit.disclosure.history import Change, History
from fedaudit.inputs.reserve import reserved
from fedaudit.site.earlier_runs import history_of, with_cover
from fedaudit.site.loading import NodeData, as_served, load_cohorts, load_site
from tests.enrolment.conftest import SITE, STUDY, edit, here, invite_again, joined  # noqa: F401

MIN_CELL = 5
pytestmark = pytest.mark.usefixtures("joined")


def newcomers(rng, first, n):
    return pd.DataFrame(
        {
            "participant_id": [f"p{number}" for number in range(first, first + n)],
            "age": rng.integers(20, 60, n),
            "sex": rng.choice(["F", "M"], n),
            "diagnosis": rng.choice(["control", "patient"], n),
        }
    )


def start(rng, **terms):
    edit(STUDY, **{"analyses": ["permanova", "leakage"], **terms})
    invite_again()
    ids = [f"p{number}" for number in range(400)]
    pd.DataFrame(rng.normal(size=(400, 2)), pd.Index(ids, name="participant_id"), ["a", "b"]).to_csv("x.tsv", sep="\t")


def serve(frame):
    """Put a run on record. Returns who was in it and where, and what its operator was asked."""
    frame.to_csv("S0.csv", index=False)
    site = load_site(Path(SITE))
    study = read_study(site)
    data = with_cover(site, study, NodeData(*load_cohorts(study, site.data, ["S0"])))
    (cohort,) = as_served(data.cohorts, study, site.policy)
    differences = history_of(site, study, [cohort]).differences()
    History(site.state, study, [cohort], MIN_CELL).record()
    served = pd.DataFrame({"part": cohort.parts, "probe": cohort.probes, **cohort.variables}, cohort.ids)
    served["reserved"] = reserved(cohort, study)
    assert 2 * served.probe.sum() <= (served.part != "test").sum(), "other nodes would refuse these head counts"
    return served, differences


def traces(runs):
    """For each person, the size of the group that no combination of these runs' sums can part."""
    first_age = pd.concat(runs).groupby(level=0).age.first()
    marked = [run.assign(age=run.age == first_age[run.index]) for run in runs]
    table = pd.concat(marked, axis=1, keys=range(len(runs))).astype(str).fillna("absent")
    labels = table.agg("|".join, axis=1)
    return labels.map(labels.value_counts())


def test_a_withdrawal_takes_four_others_along_and_moves_nobody(rng):
    start(rng)
    frame = newcomers(rng, 0, 200)
    before, _ = serve(frame)
    after, (difference,) = serve(frame.drop(index=7))
    gone = before.drop(index=after.index)
    assert len(gone) == MIN_CELL and "p7" in gone.index and len(gone.drop(columns="age").drop_duplicates()) == 1
    pd.testing.assert_frame_equal(after, before.loc[after.index])
    assert (difference.change, difference.smallest) == (Change.PEOPLE, MIN_CELL)


def test_the_reserve_of_blend_stays_as_it_was(rng):
    start(rng, harmonizers={"blend": {"method": "blend"}})
    frame = newcomers(rng, 0, 200)
    before, _ = serve(frame)
    leaving = before.index[before.part == "test"][0]
    after, (difference,) = serve(frame[frame.participant_id != leaving])
    assert list(after.index[after.reserved]) == list(before.index[before.reserved]) != []
    assert (difference.change, difference.smallest) == (Change.PEOPLE, MIN_CELL)

    edit(SITE, cover_changes=False)
    _, differences = serve(pd.concat([frame, newcomers(rng, 200, 60)]))
    assert Change.RESERVE in {difference.change for difference in differences}


def test_without_cover_a_withdrawal_shows_one_person(rng):
    start(rng)
    edit(SITE, cover_changes=False)
    frame = newcomers(rng, 0, 200)
    before, _ = serve(frame)
    after, differences = serve(frame.drop(index=7))
    assert traces([before, after]).min() == 1 == min(difference.smallest for difference in differences)


def test_a_group_that_was_small_already_goes_as_a_whole_and_its_size_is_told(rng):
    start(rng, analyses=["permanova"])
    frame = newcomers(rng, 0, 60).assign(sex="M", diagnosis="control", split=["train"] * 40 + ["test"] * 20)
    frame.loc[57:, "sex"] = "F"
    serve(frame)
    after, (difference,) = serve(frame.drop(index=59))
    assert len(after) == 57 and difference.smallest == 3


def test_a_split_column_is_kept_to(rng):
    start(rng)
    frame = newcomers(rng, 0, 240).assign(split=rng.choice(["train", "test"], 240))
    before, _ = serve(frame[:180])
    frame.loc[3, "split"] = {"train": "test", "test": "train"}[frame.split[3]]
    after, _ = serve(frame)
    assert (after.part == frame.set_index("participant_id").split[after.index]).all()
    assert "p3" not in after.index and len(after.index.difference(before.index)) > 30


def test_another_seed_is_not_overruled(rng):
    start(rng)
    frame = newcomers(rng, 0, 200)
    serve(frame)
    edit(STUDY, seed=1)
    invite_again()
    after, differences = serve(frame)
    assert len(after) == 200 and [difference.change for difference in differences] == [Change.SPLIT]


def test_an_optional_node_has_no_small_group_from_its_first_run(rng):
    edit(STUDY, "nodes", "n0", optional=True)
    start(rng)
    frame = newcomers(rng, 0, 50)
    served, (difference,) = serve(frame)
    assert difference.change is Change.ALONE and difference.smallest == traces([served]).min() >= MIN_CELL
    assert len(served) == 50 and set(served.part) == {"train", "test"}


@pytest.mark.parametrize(
    "terms",
    [{}, *(pytest.param(terms, marks=pytest.mark.slow) for terms in ({"folds": 3}, {"protocol": "disjoint"}))],
    ids=str,
)
def test_random_changes_never_part_a_small_group_and_a_restart_changes_nothing(rng, terms):
    start(rng, **terms)
    frame = newcomers(rng, 0, 180)
    runs = [serve(frame)[0]]
    for step in range(8):
        frame = frame.drop(index=rng.choice(frame.index, rng.integers(0, 3), replace=False))
        frame.loc[rng.choice(frame.index, rng.integers(0, 2)), "age"] = 99
        frame = pd.concat([frame, newcomers(rng, 180 + 25 * step, rng.integers(0, 25))], ignore_index=True)
        served, differences = serve(frame)
        before = traces(runs)
        runs.append(served)
        after = traces(runs)
        small = after[after < MIN_CELL]
        assert (before.reindex(small.index) == small).all(), "a small group was as small before"
        changed = served.index.symmetric_difference(runs[-2].index)
        if len(changed):
            assert min(difference.smallest for difference in differences) <= after[changed].min()

        again, asked = serve(frame)
        pd.testing.assert_frame_equal(again, served)
        assert not asked
    assert len(runs[-1].index.difference(runs[0].index)) > 40, "newcomers do get in"
    assert np.isin(runs[0].index, runs[-1].index).mean() > 0.4
