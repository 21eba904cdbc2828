"""Participants files under the headers and codes that their makers gave them."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedaudit
from fedaudit.cli import app
from fedaudit.errors import InputError
from fedaudit.simulation.mapping import GivenMapping
from fedaudit.simulation.partition import partition_by_site
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.probe import Shared, _pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal
from tests.consortium import column_names, embeddings, people
from tests.oracles import pooled_permanova

ABIDE = {"participant_id": "SUB_ID", "site": "SITE_ID", "age": "AGE_AT_SCAN", "sex": "SEX", "diagnosis": "DX_GROUP"}
ADHD_200 = {"participant_id": "ScanDir ID", "site": "Site", "age": "Age", "sex": "Gender", "diagnosis": "DX"}
BIDS = {"sex": "gender", "diagnosis": "group"}
UNHEARD_OF = {"participant_id": "Nr", "site": "Ort", "age": "Alter", "sex": "Geschlecht", "diagnosis": "Befund"}
CODES = {"sex": {"1": "M", "2": "F"}, "diagnosis": {"1": "patient", "2": "control"}}
SITE_ROW = "harmonization == 'none' and rows == 'all' and term == 'site' and adjusted_for == 'none'"


@pytest.fixture
def tidy(rng):
    frame = people(rng, (40, 47, 53)).drop(columns="split").assign(participant_id=range(501, 641))
    x = embeddings(rng, frame, width=4)
    return frame, x


def coded(tidy, headers):
    """One table with the variables in numbers, and the features."""
    frame, x = tidy
    frame = frame.assign(sex=frame.sex.map({"M": 1, "F": 2}), diagnosis=1 + (frame.diagnosis == "control"))
    return frame.rename(columns=headers).join(pd.DataFrame(x, columns=column_names(x)))


def partition(path, said=None, **data):
    pooled = Pooled(path, features={"x": path}, mapping=GivenMapping(data))
    return partition_by_site(pooled, [].append if said is None else said.append)


def variables_of(read):
    return [dict(person.values) for person in read.everyone]


@pytest.mark.parametrize(("headers", "columns"), [(ABIDE, {}), (ADHD_200, {}), (BIDS, {}), (UNHEARD_OF, UNHEARD_OF)])
def test_one_table_under_its_own_headers_is_the_tidy_one(tmp_path, tidy, headers, columns):
    frame, x = tidy
    coded(tidy, headers).to_csv(tmp_path / "p.csv", index=False)
    read = partition(tmp_path / "p.csv", columns=columns, codes=CODES)
    assert variables_of(read) == frame.drop(columns="participant_id").to_dict("records")
    np.testing.assert_allclose(read.tables["x"]["S0"].values, x, rtol=1e-15)
    account = " ".join(read.account.participants)
    assert all(f"from {header}" in account for header in headers.values())
    assert "1 is M, 2 is F" in account and "140 rows" in account

    table = coded(tidy, headers)
    result = fedaudit.audit(table, {"x": table}, analyses=["permanova"], data={"columns": columns, "codes": CODES})
    found = result.tables["permanova"].query(SITE_ROW).pseudo_f.item()
    assert found == pytest.approx(pooled_permanova(x, frame.site)[0], rel=1e-9)


def test_the_lines_that_a_refusal_shows_are_the_way_out(tmp_path, tidy):
    coded(tidy, ABIDE).to_csv(path := tmp_path / "p.csv", index=False)
    command = ["simulate", "--participants", path, "--features", f"x={path}", "--out", tmp_path / "out"]
    command += ["--in-process", "--no-report", "--only", "permanova"]
    with pytest.raises(InputError, match="--site FILE") as refusal:
        CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    _, lines = str(refusal.value).split("\n", 1)
    (tmp_path / "site.toml").write_text(lines.replace("?", "M", 1).replace("?", "F"))
    CliRunner().invoke(app, list(map(str, [*command, "--site", tmp_path / "site.toml"])), catch_exceptions=False)
    found = fedaudit.load(tmp_path / "out").tables["permanova"].query(SITE_ROW).pseudo_f.item()
    assert found == pytest.approx(pooled_permanova(tidy[1], tidy[0].site)[0], rel=1e-9)


def test_python_is_shown_an_argument(tidy):
    with pytest.raises(InputError, match=r"data=\{'codes': \{'sex': \{'1': '\?', '2': '\?'"):
        fedaudit.audit(coded(tidy, ABIDE), {"x": tidy[1]})


def test_two_columns_that_could_be_meant_need_a_choice(tmp_path, tidy):
    coded(tidy, ABIDE).assign(group="cohort A").to_csv(path := tmp_path / "p.csv", index=False)
    with pytest.raises(InputError, match="diagnosis could be any of the columns DX_GROUP, group"):
        partition(path, codes=CODES)
    assert partition(path, codes=CODES, columns={"diagnosis": "DX_GROUP"}).study.target == "diagnosis"
    without = partition(path, codes=CODES, columns={"diagnosis": ""})
    assert without.study.target is None
    assert without.tables["x"]["S0"].columns == column_names(tidy[1])


def test_a_variables_own_name_comes_before_the_usual_headers(tmp_path, tidy):
    coded(tidy, {}).assign(gender="unsaid", group="A").to_csv(path := tmp_path / "p.csv", index=False)
    read = partition(path, codes=CODES)
    assert [person.values["sex"] for person in read.everyone] == tidy[0].sex.tolist()


@pytest.mark.parametrize("group", ["n/a", "control"])
def test_a_group_that_divides_nobody_is_no_diagnosis(tmp_path, tidy, group):
    coded(tidy, BIDS).assign(group=group).to_csv(tmp_path / "p.csv", index=False)
    read = partition(tmp_path / "p.csv", said := [], codes={"sex": CODES["sex"]})
    assert read.study.target is None and "only site is audited" in said[0]


def test_a_diagnosis_that_is_not_recognized_is_listed(tmp_path, tidy):
    tidy[0].rename(columns={"diagnosis": "Befund"}).assign(f=tidy[1][:, 0]).to_csv(tmp_path / "p.csv", index=False)
    read = partition(tmp_path / "p.csv")
    assert read.study.target is None
    assert any("not used" in sentence and "Befund" in sentence for sentence in read.account.participants)


@pytest.mark.parametrize("meanings", [{"2": "control"}, {"1": "?", "2": "control"}])
def test_a_code_without_a_meaning_does_not_become_a_level(tmp_path, tidy, meanings):
    coded(tidy, ABIDE).to_csv(tmp_path / "p.csv", index=False)
    with pytest.raises(InputError, match="codes 1 of diagnosis"):
        partition(tmp_path / "p.csv", codes=CODES | {"diagnosis": meanings})


@pytest.mark.parametrize("participants", ["{site}_p.csv", "*_p.csv"])
def test_several_participants_files(tmp_path, tidy, participants):
    table = coded(tidy, ABIDE)
    table.to_csv(tmp_path / "x.csv", index=False)
    for site, rows in table.groupby("SITE_ID"):
        rows.to_csv(tmp_path / f"{site}_p.csv", index=False)
    mapping = GivenMapping({"codes": CODES})
    read = partition_by_site(
        Pooled(tmp_path / participants, features={"x": tmp_path / "x.csv"}, mapping=mapping), print
    )
    columns = ["site", "age", "sex", "diagnosis"]
    assert pd.DataFrame(variables_of(read))[columns].equals(tidy[0][columns])


def test_a_site_may_have_its_own_codes_and_tr(tmp_path, tidy):
    table = coded(tidy, ABIDE)
    table.to_csv(tmp_path / "x.csv", index=False)
    table.query("SITE_ID != 'S2'").to_csv(tmp_path / "most.csv", index=False)
    table.query("SITE_ID == 'S2'").eval("SEX = 2 - SEX").to_csv(tmp_path / "last.csv", index=False)
    own = {"participants": "last.csv", "codes": {"sex": {"0": "F", "1": "M"}}, "tr": 2.5}
    mapping = GivenMapping({"codes": CODES, "tr": 2, "sites": {"S2": own}}, tmp_path / "site.toml")
    read = partition_by_site(Pooled(tmp_path / "most.csv", features={"x": tmp_path / "x.csv"}, mapping=mapping), print)
    assert [person.values["sex"] for person in read.everyone] == tidy[0].sex.tolist()
    assert [person.values["tr"] for person in read.everyone] == [2] * 87 + [2.5] * 53


def test_probe_takes_the_mapping_for_a_table_from_each_site(tmp_path, tidy):
    paths = []
    for site, rows in coded(tidy, UNHEARD_OF).groupby("Ort"):
        paths.append(tmp_path / f"{site}.csv")
        rows.to_csv(paths[-1], index=False)
    columns = "\n".join(f'{name} = "{header}"' for name, header in UNHEARD_OF.items())
    (tmp_path / "m.toml").write_text(f'[data.columns]\n{columns}\n[data.codes.sex]\n1 = "M"\n2 = "F"')
    read = partition_by_site(_pooled(Shared("x", paths, mapping=tmp_path / "m.toml"), Terminal(quiet=True)), print)
    assert [person.values["sex"] for person in read.everyone] == tidy[0].sex.tolist()
    np.testing.assert_allclose(read.tables["x"]["S0"].values, tidy[1], rtol=1e-15)


def test_adhd200s_phenotype_files_give_the_tables_of_the_tidy_file(shared, tmp_path, rng):
    folder = shared / "data" / "adhd200"
    tidy = pd.read_csv(folder / "participants.tsv", sep="\t", dtype=str, keep_default_na=False)
    files = sorted((folder / "phenotypes").iterdir())
    own = pd.concat(pd.read_csv(file, dtype=str, index_col=0) for file in files)
    own = own.rename(index=int).loc[tidy.participant_id.astype(int)]
    # The two sources contradict each other on a few people, who get no features. The tidy one also rounds ages.
    has_other_sex = (own.Gender.map({"0": "F", "1": "M"}) != tidy.sex.to_numpy()) & own.Gender.notna()
    has_other_age = abs(own.Age.astype(float) - tidy.age.to_numpy(float)) > 0.005
    assert (has_other_sex.sum(), has_other_age.sum()) == (8, 3)
    alike = own.index[~has_other_sex & ~has_other_age].rename("participant_id")
    tidy = tidy.assign(age=own.Age.to_numpy()).drop(columns=["tr", "split"])
    tidy.to_csv(tmp_path / "tidy.tsv", sep="\t", index=False)
    x = rng.normal(size=(len(alike), 6))
    pd.DataFrame(x, alike, column_names(x)).to_csv(tmp_path / "x.csv")
    codes = {"sex": {0: "F", 1: "M"}, "diagnosis": {0: "control", 1: "patient", 2: "patient", 3: "patient"}}

    def tables(participants, **data):
        pooled = Pooled(participants, features={"x": tmp_path / "x.csv"}, mapping=GivenMapping(data))
        results = simulate(pooled, tmp_path / "out", Terminal(quiet=True), in_process=True, force=True, report=False)
        assert results.n_participants == 756
        return {name: pd.DataFrame(rows) for name, rows in results.tables.items()}

    expected = tables(tmp_path / "tidy.tsv")
    found = tables(folder / "phenotypes" / "{site}_phenotypic.csv", codes=codes)
    assert found.keys() == expected.keys()
    for name, table in expected.items():
        pd.testing.assert_frame_equal(found[name], table, rtol=1e-9, atol=0, obj=name)


def test_fcon1000_needs_only_its_codes_of_sex(shared):
    path = shared / "data" / "fcon1000" / "fcon1000.csv"
    with pytest.raises(InputError, match=r"\[data.codes.sex\]"):
        partition(path)
    read = partition(path, codes={"sex": {0: "F", 1: "M"}})
    table = pd.read_csv(path)
    assert len(read.everyone) == len(table) and set(read.study.sites) == set(table.site)
    assert set(read.tables["x"]["Oulu"].columns) == set(table.columns) - {"sub_id", "age", "sex", "site"}
