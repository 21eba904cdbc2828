"""Sessions, families, batches and missing values, from the participants file to the verdict. All data are synthetic."""

import numpy as np
import pandas as pd
import pytest

import fedaudit
from fedaudit.errors import InputError
from fedaudit.inputs.cohort import account_of
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.simulation.mapping import GivenMapping
from fedaudit.simulation.partition import partition_by_site
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.reading import read_nodes
from fedaudit.terminal import Terminal
from tests.designs import sessions, write_sessions

QUICK = {"harmonizers": {}, "components": 5, "synthetic": True}
BY_PERSON = {"groups": "participant_id"}


def read(folder, frame, x, features=None, **study):
    """The cohorts by site, and the account."""
    write_sessions(folder, frame, x)
    pooled = Pooled(folder / "participants.tsv", features={"x": features or folder / "x.tsv"}, overrides=study)
    partition = partition_by_site(pooled, lambda _: None)
    cohorts = [cohort for data in read_nodes(partition, Terminal(quiet=True)).values() for cohort in data.cohorts]
    account = partition.account.merged([partition.account, account_of(cohorts)])
    return {cohort.site: cohort for cohort in cohorts}, account


def codes(account):
    return [caution.code for caution in account.cautions]


def row_ids(frame):
    return frame.participant_id + "_" + frame.session_id


def site_r2(x, sites):
    centred = x - x.mean(axis=0)
    means = pd.DataFrame(centred).groupby(np.asarray(sites)).transform("mean").to_numpy()
    return (means**2).sum() / (centred**2).sum()


# Groups


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    frame, x = sessions(np.random.default_rng(0), per_person=(1, 2, 4))
    study = {**QUICK, **BY_PERSON, "harmonizers": {"combat": {}}}
    result = fedaudit.audit(frame, {"x": x}, analyses=["permanova"], study=study)
    folder = result.save(tmp_path_factory.mktemp("groups"), report=False).parent
    table = pd.concat(pd.read_csv(path, sep="\t") for path in folder.glob("sites/*/groups.tsv"))
    return frame, x, result, table.set_index("participant_id").loc[row_ids(frame)]


def test_the_audit_is_the_pooled_one_of_one_row_a_person(audited):
    frame, x, result, table = audited
    is_audited = (table.audited == "yes").to_numpy()
    assert frame.participant_id[is_audited].tolist() == frame.participant_id.unique().tolist()
    assert (table.groupby("group").part.nunique() == 1).all()
    (row,) = (
        result.tables["permanova"].query("term == 'site' and rows == 'all' and adjusted_for == 'none'").itertuples()
    )
    assert row.r2 == pytest.approx(site_r2(x[is_audited], frame.site[is_audited]), rel=1e-8)
    assert result.verdicts.outcome["x"] == "no_site_effect"
    assert "90 participants" in str(result) and "One row of each group" in str(result)


def test_the_other_rows_get_their_sites_harmonization(audited):
    frame, x, result, table = audited
    harmonized = result.harmonized("x")
    assert harmonized.index.tolist() == row_ids(frame).tolist()
    # ComBat is affine in a feature and the covariates, so the audited rows give the map of all others.
    here = (frame.site == "S2").to_numpy()
    is_audited = (table.audited == "yes").to_numpy()[here]
    z = np.column_stack([np.ones(len(x)), x[:, 3], frame.age, frame.sex == "F"])[here]
    y = harmonized.to_numpy()[here, 3]
    weights = np.linalg.lstsq(z[is_audited], y[is_audited])[0]
    np.testing.assert_allclose(z @ weights, y, atol=1e-8)
    assert not np.allclose(y, x[here, 3])


def test_the_draw_depends_on_the_seed_and_on_neither_values_nor_order(tmp_path):
    rng = np.random.default_rng(1)
    frame, x = sessions(rng)
    first, _ = read(tmp_path, frame, x, **BY_PERSON)
    changed = frame.assign(diagnosis=rng.permutation(frame.diagnosis)).sample(frac=1, random_state=0)
    second, _ = read(tmp_path, changed, rng.normal(size=x.shape), **BY_PERSON)
    reseeded, _ = read(tmp_path, frame, x, seed=1, **BY_PERSON)
    assert first["S0"].ids == second["S0"].ids != reseeded["S0"].ids
    assert {row_id[-1] for row_id in first["S0"].ids} == {"1", "2", "3"}


def test_a_person_is_left_out_only_if_no_row_is_complete(tmp_path):
    frame, x = sessions(np.random.default_rng(2))
    frame.loc[[0, 1, 2, 3, 4], "age"] = np.nan
    cohorts, _ = read(tmp_path, frame, x, **BY_PERSON)
    assert (len(cohorts["S0"].ids), cohorts["S0"].left_out) == (29, 1)
    assert "sub-0002_ses-03" in cohorts["S0"].ids


@pytest.mark.parametrize("form", ["column without zeros", "names of scans", "a file for each"])
def test_sessions_are_joined_however_the_features_name_them(tmp_path, form):
    frame, x = sessions(np.random.default_rng(3), people=8)
    table = pd.DataFrame(x).add_prefix("f")
    path = tmp_path / "other.csv"
    if form == "column without zeros":
        table = table.assign(subject=frame.participant_id.str[4:], ses=frame.session_id.str[-1])
        table[::-1].to_csv(path, index=False)
    elif form == "names of scans":
        table.assign(bids_name=row_ids(frame) + "_task-rest_bold").to_csv(path, index=False)
    else:
        for row, (person, session) in enumerate(zip(frame.participant_id, frame.session_id, strict=True)):
            (tmp_path / person / session).mkdir(parents=True)
            np.save(tmp_path / person / session / f"{person}_{session}_cls.npy", x[row])
        path = tmp_path / "sub-*/ses-*/{id}_cls.npy"
    cohorts, _ = read(tmp_path, frame, x, features=path, **BY_PERSON)
    expected = pd.DataFrame(x, index=row_ids(frame))
    for cohort in cohorts.values():
        assert (len(cohort.ids), len(cohort.others.ids)) == (8, 16)
        for rows in (cohort, cohort.others):
            np.testing.assert_allclose(rows.features["x"].values, expected.loc[list(rows.ids)])


def test_sessions_that_cannot_be_told_apart_are_refused(tmp_path):
    frame, x = sessions(np.random.default_rng(3), people=8)
    with pytest.raises(InputError, match='groups = "participant_id"'):
        read(tmp_path, frame, x)
    with pytest.raises(InputError, match="a column session or run"):
        read(tmp_path, frame.drop(columns="session_id"), x, **BY_PERSON)
    pd.DataFrame(x, index=frame.participant_id).to_csv(tmp_path / "plain.csv")
    with pytest.raises(InputError, match="which session"):
        read(tmp_path, frame, x, features=tmp_path / "plain.csv", **BY_PERSON)
    with pytest.raises(InputError, match="no column family"):
        read(tmp_path, frame, x, groups="family")


def test_families_in_any_spelling_and_people_without_one(tmp_path):
    frame, x = sessions(np.random.default_rng(4), per_person=(2, 2, 2))
    family = [f"Fam{number // 4}" for number in range(len(frame))]
    family[:8] = ["fam0", " FAM0", "", "Fam0", "", "", "n/a", ""]
    frame["family"] = family
    cohorts, _ = read(tmp_path, frame, x, groups="family")
    assert [len(cohort.ids) for cohort in cohorts.values()] == [16, 15, 15]
    frame.loc[1, "family"] = "Fam9"
    with pytest.raises(InputError, match="must be in one group"):
        read(tmp_path, frame, x, groups="family")


def test_a_split_column_cannot_divide_a_group(tmp_path):
    frame, x = sessions(np.random.default_rng(5))
    frame["split"] = np.where(frame.session_id == "ses-01", "test", "train")
    cohorts, account = read(tmp_path, frame, x, **BY_PERSON)
    assert [part == "test" for part in cohorts["S0"].parts] == [name.endswith("01") for name in cohorts["S0"].ids]
    assert "split differs within 90 groups" in account.cautions[0].text


def test_values_at_two_sites_are_local_numbers_or_people_who_travelled(tmp_path):
    frame, x = sessions(np.random.default_rng(6))
    numbered = frame.assign(person=np.arange(len(frame)) // 3 % 30)
    cohorts, _ = read(tmp_path, numbered, x, groups="person")
    assert [len(cohort.ids) for cohort in cohorts.values()] == [30, 30, 30]
    with pytest.raises(InputError, match="may not guess"):
        read(tmp_path, numbered, x, groups="person", dp={"epsilon": 4, "delta": 1e-5})

    travelled = numbered.assign(age=20 + numbered.person, sex=np.where(numbered.person % 2, "F", "M"))
    cohorts, _ = read(tmp_path, travelled, x, groups="person")
    assert sorted(int(group) for cohort in cohorts.values() for group in cohort.groups) == list(range(30))


def test_in_a_private_study_one_group_moves_no_other(tmp_path):
    frame, x = sessions(np.random.default_rng(7))
    study = {"dp": {"epsilon": 4, "delta": 1e-5}, **BY_PERSON}
    before = read(tmp_path, frame, x, **study)[0]["S0"]
    after = read(tmp_path, frame[3:], x[3:], **study)[0]["S0"]
    places = [set(zip(cohort.ids, cohort.parts, strict=True)) for cohort in (before, after)]
    assert places[1] < places[0] and len(places[1]) == 29


def test_in_a_private_study_one_familys_second_session_redraws_no_other_family(tmp_path):
    frame, x = sessions(np.random.default_rng(20), per_person=(2, 2), people=60)
    frame["family"] = frame.index // 6
    # Only the first family has second sessions, so without it no id needs to name a session.
    with_it = ((frame.session_id == "ses-01") | (frame.family == 0)).to_numpy()
    without_it = with_it & (frame.family != 0).to_numpy()
    audited = []
    for rows in (with_it, without_it):
        cohorts, _ = read(tmp_path, frame[rows], x[rows], groups="family", dp={"epsilon": 4, "delta": 1e-5})
        audited.append(set(cohorts["S0"].features["x"].values[:, 0]))
    assert len(audited[1]) == 19 and audited[1] < audited[0]


def test_logarithms_of_the_audited_rows_owe_nothing_to_the_others(tmp_path):
    frame, x = sessions(np.random.default_rng(8))
    x = np.exp(x)
    x[:9, 0] = 0
    first = read(tmp_path, frame, x, logs=["x"], **BY_PERSON)[0]["S0"]
    others = pd.Index(row_ids(frame)).get_indexer(first.others.ids)
    np.testing.assert_allclose(first.others.features["x"].values[:, 1], np.log(x[others, 1]))
    x[others] **= 2
    second = read(tmp_path, frame, x, logs=["x"], **BY_PERSON)[0]["S0"]
    np.testing.assert_array_equal(first.features["x"].values, second.features["x"].values)


def test_an_embedding_made_during_the_run_reaches_the_other_rows_that_it_has(tmp_path):
    frame, x = sessions(np.random.default_rng(8))
    others = read(tmp_path, frame, x, **BY_PERSON)[0]["S0"].others
    embedded = FeatureSet(others.ids[:0:-1], ("e",), np.arange(59.0, 0, -1)[:, None])
    after = others.with_features({"model": embedded})
    assert (after.ids, after.groups) == (others.ids[1:], others.groups[1:])
    np.testing.assert_array_equal(after.features["model"].values[:, 0], np.arange(1, 60))
    np.testing.assert_array_equal(after.features["x"].values, others.features["x"].values[1:])
    np.testing.assert_array_equal(after.variables["age"], others.variables["age"][1:])


# Undeclared groups


def test_undeclared_sessions_stand_above_the_verdict_and_name_nobody(tmp_path):
    frame, x = sessions(np.random.default_rng(9))
    frame = frame.drop(columns="session_id").assign(participant_id=[f"scan{row:04d}" for row in range(len(frame))])
    result = fedaudit.audit(frame, {"x": x}, analyses=["permanova"], study=QUICK)
    assert result.verdicts.outcome["x"] != "no_site_effect"
    assert "counted as independent" in result.verdicts.alarms["x"][0]
    page = result.save(tmp_path).read_text()
    for text, verdict in ((str(result), "\nx: "), (page, '<section class="card')):
        assert text.index("nearly the same") < text.index(verdict)
    assert "undeclared_groups" in set(result.tables["findings"].rule)
    assert "scan0" not in (tmp_path / "results.json").read_text()


@pytest.mark.parametrize(
    ("name", "is_warned_of"),
    [
        (lambda person, visit: f"sub-{person:02d}_ses-{visit}", True),
        (lambda person, visit: f"sub-{chr(65 + person % 26) * (1 + person // 26)}_ses-{'abc'[visit]}", True),
        (lambda person, visit: f"{person:07d}_run{visit}" if visit else f"{person:07d}", True),
        (lambda person, visit: f"P{person}_{visit}", True),
        (lambda person, visit: f"{person}{'abc'[visit]}", True),
        (lambda person, visit: f"S{person // 30}_{person % 30 * 3 + visit}", False),
        (lambda person, visit: f"site{person // 30}_scan{person % 30 * 3 + visit:02d}", False),
        (lambda person, visit: f"sub-CT{person * 3 + visit:02d}", False),
        (lambda person, visit: f"{person * 3 + visit}", False),
    ],
)
def test_ids_that_suggest_sessions(tmp_path, name, is_warned_of):
    frame, x = sessions(np.random.default_rng(10), correlation=0)
    frame = frame.drop(columns="session_id").assign(participant_id=[name(*divmod(row, 3)) for row in range(len(frame))])
    assert ("undeclared_groups" in codes(read(tmp_path, frame, x)[1])) == is_warned_of


def test_a_column_of_families_is_warned_of_until_it_is_declared(tmp_path):
    frame, x = sessions(np.random.default_rng(11), correlation=0)
    frame["Family_ID"] = np.arange(len(frame)) // 6
    frame["twin"] = np.resize(["yes", "no"], len(frame))
    assert codes(read(tmp_path, frame, x, **BY_PERSON)[1]) == ["groups", "undeclared_groups"]
    assert codes(read(tmp_path, frame, x, groups="family_id")[1]) == ["groups"]


def test_no_site_of_fcon1000_is_warned_of(shared):
    path = shared / "data/fcon1000/fcon1000.csv"
    mapping = GivenMapping({"codes": {"sex": {"0": "F", "1": "M"}}})
    partition = partition_by_site(Pooled(path, features={"x": path}, mapping=mapping), lambda _: None)
    cohorts = [cohort for data in read_nodes(partition, Terminal(quiet=True)).values() for cohort in data.cohorts]
    assert len(cohorts) == 23 and not codes(partition.account) and not codes(account_of(cohorts))


# Batches


def with_scanners(seed):
    frame, x = sessions(np.random.default_rng(seed), per_person=(1, 1, 1), people=40)
    frame["scanner"] = np.where((frame.site != "S2") & (frame.index % 40 < 18), "Trio", "Prisma")
    return frame, x


def test_scanners_count_as_sites_and_stay_apart_between_hospitals():
    frame, x = with_scanners(12)
    x += (frame.scanner == "Trio").to_numpy()[:, None]
    result = fedaudit.audit(frame, {"x": x}, analyses=["permanova"], study={**QUICK, "batch": "scanner"})
    (row,) = (
        result.tables["permanova"].query("term == 'site' and rows == 'all' and adjusted_for == 'none'").itertuples()
    )
    assert row.r2 == pytest.approx(site_r2(x, frame.site + frame.scanner), rel=1e-8)
    assert "at 5 sites" in str(result)


def test_batches_of_sites_that_share_ids_and_of_a_file_without_sites(tmp_path):
    frame, x = with_scanners(13)
    cohorts, _ = read(tmp_path, frame.drop(columns="site"), x, batch="scanner")
    assert {site: len(cohort.ids) for site, cohort in cohorts.items()} == {"Prisma": 84, "Trio": 36}

    frame["participant_id"] = frame.index % 40
    frame.loc[0, "scanner"] = ""
    cohorts, account = read(tmp_path, frame, x, batch="scanner")
    assert list(cohorts) == ["S0 / Prisma", "S0 / Trio", "S1 / Prisma", "S1 / Trio", "S2"]
    np.testing.assert_allclose(cohorts["S1 / Trio"].features["x"].values[0], x[40])
    assert len(cohorts["S0 / Trio"].ids) == 17 and codes(account) == ["missing_values"]


def test_a_roster_that_lacks_a_batch_is_refused(tmp_path):
    frame, x = with_scanners(14)
    nodes = {"a": {"sites": ["S0 / Trio"]}, "b": {"sites": ["S1", "S2"]}}
    with pytest.raises(InputError, match='"S0 / Prisma", "S0 / Trio"'):
        read(tmp_path, frame, x, batch="scanner", nodes=nodes)


# Missing values


def with_score(seed, people=60):
    rng = np.random.default_rng(seed)
    frame, x = sessions(rng, per_person=(1, 1, 1), people=people)
    frame["score"] = rng.normal(np.where(frame.site == "S0", 40, 70), 5).round(1)
    frame.loc[(frame.index % 3 == 0) | (frame.site == "S2"), "score"] = np.nan
    frame["split"] = np.where(frame.index % 4 == 0, "test", "train")
    return frame, x


IMPUTE = {"variables": {"score": {"missing": "impute"}}}


def test_leaving_many_out_is_said_before_the_verdict():
    frame, x = with_score(15)
    study = {**QUICK, "variables": {"score": {}}}
    result = fedaudit.audit(frame, {"x": x}, analyses=["permanova"], study=study)
    assert str(result).index("100 of 180 participants (56%)") < str(result).index("\nx: ")
    assert "many_left_out" in set(result.tables["findings"].rule)
    assert any("(56%) lack score" in note and "still leave out 60" in note for note in result.notes)


def test_a_site_imputes_from_its_own_training_rows(tmp_path):
    frame, x = with_score(16, people=600)
    cohorts, account = read(tmp_path, frame, x, **IMPUTE)
    assert [(len(cohort.ids), cohort.left_out) for cohort in cohorts.values()] == [(600, 0), (600, 0), (0, 600)]
    assert account.imputed == {"score": 400}
    given = frame.set_index("participant_id").score[list(cohorts["S0"].ids)].to_numpy()
    values = cohorts["S0"].variables["score"]
    drawn = values[np.isnan(given)]
    np.testing.assert_array_equal(values[~np.isnan(given)], given[~np.isnan(given)])
    # No two are alike, so no constant can be taken off to leave only those who have the variable.
    assert len(set(drawn)) == 200
    assert drawn.mean() == pytest.approx(40, abs=1.2) and drawn.std() == pytest.approx(5, abs=0.9)

    frame.loc[frame.split == "test", "score"] += 100
    frame["diagnosis"] = frame.diagnosis[::-1].to_numpy()
    again, _ = read(tmp_path, frame[::-1], -x, **IMPUTE)
    np.testing.assert_array_equal(again["S0"].variables["score"][np.isnan(given)], drawn)


def test_the_account_explains_more_draws_than_groups_that_lack_the_variable(tmp_path):
    frame, x = sessions(np.random.default_rng(21), per_person=(2, 2))
    frame["score"] = np.where((frame.index < 12) | (frame.index % 2 == 0), np.nan, frame.index)
    x[13] = np.nan
    _, account = read(tmp_path, frame, x, **IMPUTE, **BY_PERSON)
    assert "6 of 60 participants (10%) lack score in every row." in str(account)
    assert "Imputed for lack of score: 7 of the audited rows, counted after those below were left out." in str(account)


def test_levels_are_imputed_by_their_shares(tmp_path):
    frame, x = with_score(17, people=600)
    frame["hand"] = np.where(frame.score.isna(), "", np.where(frame.index % 5 == 0, "left", "right"))
    cohorts, _ = read(tmp_path, frame, x, variables={"hand": {"levels": ["left", "right"], "missing": "impute"}})
    assert np.mean(cohorts["S0"].variables["hand"] == "left") == pytest.approx(0.2, abs=0.03)
    assert set(cohorts["S0"].variables["hand"]) == {"left", "right"}


def test_nothing_is_imputed_from_fewer_than_min_cell(tmp_path):
    frame, x = with_score(18)
    donors = frame.index[(frame.site == "S2") & (frame.split == "train")]
    frame.loc[donors[:4], "score"] = [1, 2, 3, 4]
    assert len(read(tmp_path, frame, x, **IMPUTE)[0]["S2"].ids) == 4
    frame.loc[donors[4], "score"] = 5
    cohort = read(tmp_path, frame, x, **IMPUTE)[0]["S2"]
    assert len(cohort.held_to(5).ids) == 60
    with pytest.raises(InputError, match="from 5 people"):
        cohort.held_to(6)
    assert len(read(tmp_path, frame, x, min_cell=6, **IMPUTE)[0]["S2"].ids) == 5


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({**IMPUTE, "target": "score"}, "never imputed"),
        ({"variables": {"diagnosis": {"levels": ["control", "patient"], "missing": "impute"}}}, "never imputed"),
        ({**IMPUTE, "dp": {"epsilon": 4, "delta": 1e-5}}, "no private form"),
        ({"groups": "site"}, "a column of its own"),
        ({"batch": "scanner"}, "no column scanner"),
    ],
)
def test_designs_that_cannot_be_had_are_refused(tmp_path, study, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, *with_score(19), **study)
